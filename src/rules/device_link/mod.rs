//! `device-link`: relocatable device code needs a device link that covers exactly its modules.

mod absent;
mod claim;
pub(crate) mod explain;
mod fit;
pub(crate) mod job;
mod lasting;
mod position;
mod prebuilt;
mod select;
mod targets;
#[cfg(test)]
mod tests;

use super::{Proposal, Rule, resting_on};
use crate::base::text::{brief_list, count, list, unicode};
use crate::base::{Arch, Diagnostic};
use crate::device::Module;
use crate::facts::Context;
use crate::facts::survey::DeviceLink;
use crate::plan::{Change, DeviceJob, Repair};
use select::{Selection, without_modules};
use serde_json::json;

pub(super) const RULE: Rule = Rule { repair, review: position::review, ..Rule::named("device-link") };

fn repair<'a>(context: &Context<'a, '_>) -> Proposal<'a> {
    // The linker's refusal of a device link is a fault of its own, which a sound registration does not refute.
    if let Some((premise, refused)) = position::refused_links(context) {
        return resting_on(premise, propose(context, refused));
    }
    match propose(context, Vec::new()) {
        Ok(None) => Ok(None),
        proposal => resting_on(context.unregistered(), proposal),
    }
}

/// `refused` are device links that have to be replaced in any case.
fn propose<'a>(context: &Context<'a, '_>, refused: Vec<DeviceLink<'a>>) -> Proposal<'a> {
    let survey = context.survey();
    if let Some(damage) = survey.damage.first() {
        // With a device link of its own the program may be sound, in a format yet unknown.
        return if survey.links.is_empty() {
            Err(Diagnostic::error(damage).help("recompile it").into())
        } else {
            Ok(None)
        };
    }
    if let Some(repair) = claim::repair(context).or_else(|| absent::supply(context)) {
        return Ok(Some(repair));
    }
    let selection = select::select(context, refused)?;
    if selection.modules.is_empty() && selection.replaced.is_empty() {
        return Ok(None);
    }
    if let Some(repair) = prebuilt::match_runtime(context, &selection.modules)? {
        return Ok(Some(repair));
    }
    // A library that brings a device link is the final one, and nothing later will mend it.
    let may_defer = context.link.line.options.shared && selection.replaced.is_empty();
    let (mut jobs, mut dropped) = (Vec::new(), Vec::new());
    for modules in targets::partition(context, &selection.modules)? {
        jobs.push(job::job(context, modules, may_defer, &mut dropped)?);
    }
    Ok(Some(inject(context, &selection, jobs, &dropped)?))
}

/// The order for messages. That of ids depends on where the sources were compiled.
fn by_name<'a>(modules: &[Module<'a>]) -> Vec<Module<'a>> {
    let mut modules = modules.to_vec();
    modules.sort_by_cached_key(Module::label);
    modules
}

fn inject<'a>(
    context: &Context<'a, '_>,
    selection: &Selection<'a>,
    jobs: Vec<DeviceJob<'a>>,
    dropped: &[Arch],
) -> Result<Repair<'a>, Diagnostic> {
    let link = context.link;
    let replaced = || selection.replaced.iter().map(|(existing, _)| existing);
    let (alone, merged): (Vec<_>, Vec<_>) = replaced().partition(|it| without_modules(it).is_some());
    let [alone, merged] = [alone, merged].map(|all| all.into_iter().map(|it| &it.unit).collect::<Vec<_>>());
    let removal = Change::leave_out(link, &alone, &merged)?;

    let labels = |modules: &[Module]| by_name(modules).iter().map(Module::label).collect::<Vec<_>>();
    let reasons = selection.replaced.iter().map(|(it, why)| format!("{}, which {why}", it.unit.source.label()));
    let mut parts: Vec<_> = reasons.clone().map(|reason| format!("left out {reason}")).collect();
    parts.extend(jobs.iter().map(|job| {
        let (number, modules) = (count(job.modules.len(), "module"), brief_list(labels(&job.modules)));
        format!("device-linked {number} ({modules}) for {} with CUDA {}", list(&job.targets), job.toolkit.version)
    }));
    parts.extend((!dropped.is_empty()).then(|| format!("that toolkit has dropped {}", list(dropped))));
    let mut targets: Vec<_> = jobs.iter().flat_map(|job| &job.targets).collect();
    targets.sort();
    let evidence = json!({
        "modules": labels(&selection.modules),
        "device_only": labels(&selection.device_only),
        "architectures": targets.iter().map(ToString::to_string).collect::<Vec<_>>(),
        "replaced": reasons.collect::<Vec<_>>(),
        "toolkit": jobs.first().map(|job| unicode(&job.toolkit.nvcc)),
    });
    let lasting_fix =
        lasting::device_links(context, &jobs, &replaced().map(|old| old.unit.source.label()).collect::<Vec<_>>());
    let changes = vec![removal, Change::add_device_links(link, jobs)];
    Ok(Repair::new(parts.join("; "), evidence, changes, lasting_fix).with_warning(prebuilt::note(&selection.modules)))
}
