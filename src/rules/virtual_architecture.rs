//! `virtual-architecture`: a device link gives all its kernels the lowest virtual architecture of its
//! modules. Host code that asks the runtime for it, as CUB's does, then picks the wrong tuning.

use super::Rule;
use crate::base::text::brief_list;
use crate::base::{Arch, Diagnostic, Severity, Version};
use crate::device::Module;
use crate::device::cubin::virtual_architecture;
use crate::device::fatbin::{Image, Kind};
use crate::device::module::{common_targets, is_device_runtime};
use crate::facts::Context;
use crate::facts::survey::DeviceLink;
use crate::plan::Finding;

pub(crate) const RULE: Rule = Rule { review, ..Rule::named("virtual-architecture") };

/// The kernel whose virtual architecture CUB, and so Thrust, asks for.
const CUB_PROBE: &[u8] = b"11EmptyKernel";
/// CUDA 12 lowers no link for this architecture or a later one.
const BLACKWELL: u32 = 100;

fn review(context: &Context) -> Vec<Finding> {
    let survey = context.survey();
    let finding = |link: &DeviceLink| {
        let modules: Vec<_> = link.covers.iter().filter_map(|id| survey.module(id)).collect();
        lowered(link, &modules).into_iter().find_map(|(target, lowest)| describe(&modules, target, lowest))
    };
    super::certain(survey.links.iter().filter(|link| link.covers.len() > 1).filter_map(finding))
}

fn is_from_cuda_13(modules: &[&Module]) -> bool {
    modules.iter().any(|module| module.fatbin.toolkit_at_least() >= Some(Version::new(13, 0)))
}

/// The targets of `link` whose virtual architecture is lower, each with that.
fn lowered(link: &DeviceLink, modules: &[&Module]) -> Vec<(Arch, u32)> {
    let is_lower = |&(target, lowest): &(Arch, u32)| lowest < target.number;
    if let [fatbin] = &link.fatbins[..] {
        let read = |image: &Image| Some((image.arch, virtual_architecture(&image.code().ok()?)?));
        return fatbin
            .images
            .iter()
            .filter(|image| image.kind == Kind::Sass)
            .filter_map(read)
            .filter(is_lower)
            .collect();
    }
    if !link.fatbins.is_empty() || !link.unit.source.file.is_artifact() {
        return Vec::new();
    }
    // cudald's own device link is not made yet.
    let predict = |target: Arch| {
        let images = modules.iter().filter_map(|module| module.fatbin.best_for(target));
        Some((target, images.map(|image| image.arch.number).min()?))
    };
    // libcudadevrt has every architecture, and no say in the targets.
    let own = modules.iter().filter(|module| !is_device_runtime(module.id));
    let predicted = common_targets(own.map(|module| &module.fatbin)).into_iter().filter_map(predict);
    predicted.filter(is_lower).filter(|(target, _)| target.number < BLACKWELL || is_from_cuda_13(modules)).collect()
}

/// Lowering alone harms nothing, so this wants a module that uses CUB, or a sign of a mistake.
fn describe(modules: &[&Module], target: Arch, lowest: u32) -> Option<Diagnostic> {
    let compiled_for = |module: &Module| {
        let image = module.fatbin.best_for(target)?;
        let in_cubin = (image.kind == Kind::Sass).then(|| virtual_architecture(&image.code().ok()?)).flatten();
        Some(in_cubin.unwrap_or(image.arch.number))
    };
    let uses_cub = |module: &&&Module| {
        module.elf.all_symbols().any(|symbol| memchr::memmem::find(symbol.name, CUB_PROBE).is_some())
    };
    // Its machine code is for an earlier generation of GPUs, and only its PTX lets it in.
    let is_for_other_gpus = |module: &&Module| {
        let image = module.fatbin.best_for(target).filter(|image| image.kind == Kind::Ptx);
        image.is_some_and(|image| image.arch.number == lowest) && module.fatbin.sass_archs().next().is_some()
    };
    let is_higher = |module: &&&Module| !is_device_runtime(module.id) && compiled_for(module) > Some(lowest);
    let mut victims: Vec<_> = modules.iter().filter(uses_cub).filter(is_higher).collect();
    let (severity, effect) = if !victims.is_empty() {
        (
            Severity::Warning,
            "CUB and Thrust then launch them with the tuning of another GPU, and may fail or miscompute",
        )
    } else if modules.iter().any(is_for_other_gpus) && is_from_cuda_13(modules) {
        victims = modules.iter().filter(is_higher).filter(|module| !module.symbols().kernels.is_empty()).collect();
        (Severity::Note, "that misleads any host code that goes by cudaFuncAttributes::ptxVersion, as CUB does")
    } else {
        return None;
    };
    let mut labels: Vec<_> = victims.iter().map(|module| module.label()).collect();
    labels.sort();
    let cause = modules.iter().find(|module| compiled_for(module) == Some(lowest));
    let name = target.short_name();
    (!labels.is_empty()).then(|| {
        let kernels = brief_list(labels);
        let message = format!("the device link for {target} lowers the virtual architecture of the kernels in {kernels} to compute_{lowest}");
        Diagnostic::new(severity, message)
            .details(cause.map(|module| module.inventory()))
            .detail(effect)
            .help(format!("compile every module with -gencode=arch=compute_{name},code=sm_{name}, or those that use CUB without -rdc"))
    })
}

#[cfg(test)]
mod tests {
    use crate::device::samples::{device_link, fatbin, module};
    use crate::facts::fake::FakeMachine;

    /// What is said of an sm_86 module with this host symbol, beside one for `other`.
    fn said(host_symbol: &str, other: u32) -> String {
        FakeMachine::default()
            .file("a.o", module("_a", &fatbin(86, 86, "first", 1, false), host_symbol))
            .file("b.o", module("_b", &fatbin(other, other, "second", 1, false), "plain"))
            .file("dlink.o", device_link(&["_a", "_b"], &fatbin(86, other, "first", 1, false)))
            .reviewed(super::review, "dlink.o a.o b.o")
    }

    #[test]
    fn warns_only_where_cub_is_misled() {
        let probe = "_ZN3cub11EmptyKernelIvEEvv";
        assert!(said(probe, 80).contains("kernels in a.o to compute_80\n  b.o has sm_80"));
        assert_eq!(said(probe, 86), "");
        assert_eq!(said("launch", 80), "");
    }
}
