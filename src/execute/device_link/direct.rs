//! The direct engine: the toolkit's own nvlink and registration stub, without nvcc's detour through hex text.
//!
//! nvcc has the host compiler assemble the fatbin from a listing. Here the registration stub is compiled
//! around a placeholder, and the fatbin put in afterwards. That depends only on the form of nvcc's commands
//! and of the listing. Where the stub's compile has further effects, it runs as nvcc lists it.

use super::site::{Linked, Site};
use super::task::{Outcome, Task};
use super::{pack, schedule, stub};
use crate::device::fatbin;
use crate::host::jobs::Workers;
use crate::plan::{DeviceJob, Evidence};
use anyhow::{Result, ensure};
use std::cmp::Reverse;
use std::sync::OnceLock;

/// How many architectures came from the cache.
pub(super) const CUBINS_REUSED: &str = "cubins_reused";

/// Runs `tasks`, one for each of the site's nvlink commands, and makes the object. Returns nvlink's messages too.
pub(super) fn link(
    site: &Site,
    job: &DeviceJob,
    mut tasks: Vec<Task>,
    mut is_stub_ours: bool,
    evidence: &mut Evidence,
) -> Result<(Linked, Vec<u8>)> {
    // nvlink will probably list these modules, so the stub can compile while it runs.
    let ids: Vec<_> = job.modules.iter().map(|module| module.id).chain(job.runtime_module).collect();
    let (guess, early_stub) = (stub::module_list(&ids), OnceLock::new());
    let compile_early = || early_stub.get_or_init(|| stub::for_modules(site, &guess));
    let is_debug = stub::has_debug_information(site);
    if is_stub_ours && !is_debug && stub::may_warn(site) {
        is_stub_ours = compile_early().is_ok();
    }
    let is_early = is_stub_ours && !is_debug;
    let packs_apart = is_early && pack::has_separate_entries(site);
    tasks.iter_mut().for_each(|task| task.packs = packs_apart);

    let mut runs = run_all(site, job, &tasks, || _ = is_early.then(compile_early))?;
    // nvcc stops at the first architecture that fails, but a rule wants to know all that is wrong.
    let messages = runs.iter().flat_map(|run| &run.messages).copied().collect();
    if runs.iter().any(|run| !run.succeeded) {
        return Ok((Linked::Failed, messages));
    }
    let reused = runs.iter().filter(|run| run.is_reused).count();
    if reused > 0 {
        evidence.insert(CUBINS_REUSED.into(), reused.into());
    }
    let modules = std::mem::take(&mut runs[0].modules);
    ensure!(runs[1..].iter().all(|run| run.modules == modules), "the targets differ in their modules");

    site.progress.begin("packing the cubins", 0);
    if !is_early {
        return Ok((with_full_listing(site, &modules, is_stub_ours)?, messages));
    }
    let (start, entries) = if packs_apart {
        let entries = Vec::from_iter(runs.iter().flat_map(|run| run.entry.pieces()));
        (fatbin::header(entries.iter().map(|piece| piece.len()).sum()), entries)
    } else {
        let mut command = site.commands.fatbinary.clone();
        command.retain(|word| !super::site::starts_with(word, pack::LISTING));
        (pack::create(site, &command, &site.own_file("linked.fatbin"))?, Vec::new())
    };
    let pieces = [&[&start[..]], &entries[..]].concat();
    let compiled = match early_stub.into_inner() {
        Some(compiled) if modules == guess => compiled?,
        _ => stub::for_modules(site, &modules)?,
    };
    let linked = stub::write_object(site, &compiled, &pieces)?;
    // The kernel frees the cubins' files when they are unmapped, for which the host link need not wait.
    let _ = std::thread::Builder::new().spawn(|| drop(runs));
    Ok((linked, messages))
}

/// Runs the longest first, and returns the outcomes in the order of `tasks`. A spare worker does `meanwhile`.
fn run_all(site: &Site, job: &DeviceJob, tasks: &[Task], meanwhile: impl Fn() + Sync) -> Result<Vec<Outcome>> {
    let selections = site.commands.nvlink_lines().filter_map(|line| line.selection());
    let mut order: Vec<_> = selections.map(|selection| schedule::cost(&job.modules, selection)).enumerate().collect();
    order.sort_by_key(|&(_, cost)| Reverse(cost));
    let weight = |&(index, cost): &(usize, usize)| schedule::workers(site.toolkit.version, tasks[index].target, cost);
    // The stub takes as long as a small link's nvlink, and is nothing beside a large one's, so it starts first.
    let weights: Vec<_> = std::iter::once(1).chain(order.iter().map(weight)).collect();
    let workers = Workers::acquire(weights.iter().sum());

    site.progress.begin("running nvlink for each architecture", tasks.len());
    let results = workers.map_weighted(&weights, |place| {
        if place == 0 && workers.count > 1 {
            meanwhile();
        }
        let (index, _) = order[place.checked_sub(1)?];
        Some((index, tasks[index].run(site)))
    });
    let mut results: Vec<_> = results.into_iter().flatten().collect();
    results.sort_by_key(|&(index, _)| index);
    results.into_iter().map(|(_, outcome)| outcome).collect()
}

/// Has fatbinary write the listing of all cubins. The stub's debug information needs its size and its lines.
fn with_full_listing(site: &Site, modules: &[u8], is_stub_ours: bool) -> Result<Linked> {
    stub::write_module_list(site, modules)?;
    let write_listing = || pack::create(site, &site.commands.fatbinary, &site.own_file("linked.fatbin"));
    let fatbin = write_listing()?;
    if is_stub_ours {
        stub::shorten_listing(site)?;
        match stub::reuse_or_compile(site, None, || Ok(site.commands.stub.clone())) {
            Ok(compiled) => return stub::write_object(site, &compiled, &[&fatbin]),
            Err(_) => write_listing()?,
        };
    }
    Ok(Linked::Sources)
}
