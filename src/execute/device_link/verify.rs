//! Checking a device link's result. nvlink exits 0 on several mistakes.

use crate::base::text::{demangle, os, show};
use crate::device::fatbin::{Image, Kind};
use crate::device::module::{device_linked_fatbins, is_device_runtime, module_ids};
use crate::device::symbols::DeviceSymbols;
use crate::formats::Elf;
use crate::host::jobs::Workers;
use crate::plan::{DeviceJob, Origin};
use anyhow::{Context, Result, bail, ensure};
use foldhash::HashSet;

/// Fails unless `object` covers the job's modules, with their kernels for every target.
pub(super) fn verify(job: &DeviceJob, object: &[u8]) -> Result<()> {
    let elf = Elf::parse(object).context("the result is not an object")?;
    let fatbins = device_linked_fatbins(elf);
    ensure!(!fatbins.is_empty(), "the result has no fatbin");
    // What nvlink leaves out of the user's own device link, nvcc would leave out too.
    let Origin::Injected(recipe) = &job.origin else { return Ok(()) };
    ensure!(elf.machine() == job.target.machine(), "the host compiler did not compile for {}", job.target.name());
    let (_, mut covered) = module_ids(elf);
    covered.sort_unstable();
    for module in &job.modules {
        ensure!(covered.binary_search(&module.id).is_ok(), "the result lacks {}", module.label());
    }
    let is_ours = |id: &[u8]| job.modules.binary_search_by_key(&id, |module| module.id).is_ok();
    if let Some(id) = covered.iter().find(|id| !is_ours(id) && !is_device_runtime(id)) {
        bail!("the result has the unexpected module {}", show(os(id)));
    }
    if fatbins.iter().any(|fatbin| fatbin.unknown.is_some()) {
        return Ok(());
    }
    let targets = &job.targets;
    let kernels_for = |index: usize| {
        let is_it = |image: &&Image| image.kind == Kind::Sass && image.arch == targets[index];
        let images = fatbins.iter().map(|fatbin| fatbin.images.iter().find(is_it));
        images.map(|image| image.map(DeviceSymbols::kernels_of)).collect::<Option<Vec<_>>>()
    };
    for (&target, linked) in targets.iter().zip(Workers::acquire(targets.len()).map(targets.len(), kernels_for)) {
        let linked = linked.with_context(|| format!("the result lacks {target}"))?;
        let linked: HashSet<_> = linked.iter().flatten().collect();
        // The user's own options, such as -kernels-used, may drop any kernel.
        if !recipe.options.is_empty() {
            continue;
        }
        let is_lost = |kernel: &&Vec<u8>| {
            !linked.contains(kernel) && recipe.keep_only_launched.as_ref().is_none_or(|it| it.contains(*kernel))
        };
        for module in &job.modules {
            // nvlink skips in silence what it cannot read, and the driver would prefer the incomplete cubin.
            if module.fatbin.unknown.is_some()
                && let Some(kernel) = module.symbols().kernels.iter().find(is_lost)
            {
                bail!("the result lacks {} for {target}, and {}", demangle(kernel), module.inventory());
            }
            let Some(image) = module.fatbin.best_for(target) else { continue };
            // A kernel may exist for some architectures only, so a loss is confirmed.
            if module.symbols().kernels.iter().any(|kernel| is_lost(&kernel))
                && let Some(kernel) = DeviceSymbols::kernels_of(image).iter().find(is_lost)
            {
                bail!("the result lacks {} of {} for {target}", demangle(kernel), module.label());
            }
        }
    }
    Ok(())
}
