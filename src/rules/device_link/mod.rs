//! `device-link`: relocatable device code needs a device link that covers exactly its modules.

mod absent;
mod claim;
pub(crate) mod explain;
pub(crate) mod fit;
pub(crate) mod job;
mod lasting;
mod position;
mod prebuilt;
mod select;
pub(crate) mod targets;
#[cfg(test)]
mod tests;

use super::{Proposal, Rule, resting_on};
use crate::base::Diagnostic;
use crate::base::text::{brief_list, count, list, unicode};
use crate::device::{Module, objects, router};
use crate::facts::Context;
use crate::plan::{Change, DeviceJob, Repair};
use fit::Misfit;
use select::{Selection, own_object};
use serde_json::json;
use std::collections::BTreeSet;
use targets::choice::{Loss, Wishes};

pub(super) const RULE: Rule = Rule { repair, review: position::review, ..Rule::named("device-link") };

fn repair<'a>(context: &Context<'a, '_>) -> Proposal<'a> {
    // The linker's refusal of a device link is a fault of its own, which a sound registration does not refute.
    if let Some((premise, refused)) = position::refused_links(context) {
        return resting_on(premise, propose(context, refused));
    }
    if let unlisted @ [_, ..] = &fit::without_listed_gpus(context)[..] {
        return Ok(propose(context, unlisted.to_vec())?.map(discarding_kernels));
    }
    match propose(context, Vec::new()) {
        Ok(None) => Ok(None),
        proposal => resting_on(context.unregistered(), proposal),
    }
}

/// Replaces device links for another rule. If that cannot be done, `fault` is said, and the other repairs stand.
pub(super) fn replace<'a>(context: &Context<'a, '_>, misfits: Vec<Misfit<'a>>, fault: Diagnostic) -> Proposal<'a> {
    if !context.settings.enables(RULE.name) {
        return Err(fault.into());
    }
    propose(context, misfits).map_err(|obstacle| {
        let Diagnostic { message, details, .. } = obstacle.diagnostic;
        fault.detail(format!("cudald cannot replace it: {message}")).details(details).into()
    })
}

/// `repair`, whose device links need not have all the code of those that they replace.
pub(super) fn discarding_kernels(mut repair: Repair) -> Repair {
    repair.changes.push(Change::discard_kernels());
    repair
}

/// `misfits` are device links that have to be replaced in any case.
fn propose<'a>(context: &Context<'a, '_>, misfits: Vec<Misfit<'a>>) -> Proposal<'a> {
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
    let selection = select::select(context, misfits)?;
    if selection.modules.is_empty() && selection.replaced.is_empty() {
        return Ok(None);
    }
    if let Some(repair) = prebuilt::match_runtime(context, &selection.modules)? {
        return Ok(Some(repair));
    }
    // A library that brings a device link is the final one, and nothing later will mend it.
    let may_defer = context.link.line.options.shared && selection.replaced.is_empty();
    let wishes = Wishes::of(context, selection.replaced.iter().flat_map(|(old, _)| old.targets()));
    let (mut jobs, mut dropped, mut loss) = (Vec::new(), BTreeSet::new(), Loss::default());
    for mut group in targets::partition(context, &selection.modules, &wishes)? {
        dropped.extend(group.choice.dropped.drain(..));
        loss.join(std::mem::take(&mut group.choice.loss));
        jobs.push(job::job(context, group, may_defer)?);
    }
    let mut repair = inject(context, &selection, jobs)?;
    if !dropped.is_empty() {
        repair.summary += &format!("; that toolkit has dropped {}", list(&dropped));
    }
    if let Some(text) = loss.describe() {
        repair.summary += &format!("; {text}");
    }
    repair.evidence["lost_architectures"] = loss.targets.union(&dropped).map(ToString::to_string).collect();
    Ok(Some(repair))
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
) -> Result<Repair<'a>, Diagnostic> {
    let link = context.link;
    let replaced = || selection.replaced.iter().map(|(existing, _)| existing);
    let (alone, merged): (Vec<_>, Vec<_>) = replaced().partition(|it| own_object(it).is_some());
    let [alone, merged] = [alone, merged].map(|all| all.into_iter().map(|it| &it.unit).collect::<Vec<_>>());
    let removal = Change::leave_out(link, &alone, &merged)?;

    let labels = |modules: &[Module]| by_name(modules).iter().map(Module::label).collect::<Vec<_>>();
    let reasons = selection.replaced.iter().map(|(it, why)| format!("{}, which {why}", it.unit.source.label()));
    let mut parts: Vec<_> = reasons.clone().map(|reason| format!("left out {reason}")).collect();
    parts.extend(jobs.iter().map(|job| {
        let (number, modules) = (count(job.modules.len(), "module"), brief_list(labels(&job.modules)));
        format!("device-linked {number} ({modules}) for {} with CUDA {}", list(&job.targets), job.toolkit.version)
    }));
    let targets: BTreeSet<_> = jobs.iter().flat_map(|job| &job.targets).collect();
    let evidence = json!({
        "modules": labels(&selection.modules),
        "device_only": labels(&selection.device_only),
        "architectures": targets.iter().map(ToString::to_string).collect::<Vec<_>>(),
        "replaced": reasons.collect::<Vec<_>>(),
        "toolkit": jobs.first().map(|job| unicode(&job.toolkit.nvcc)),
    });
    let lasting_fix =
        lasting::device_links(context, &jobs, &replaced().map(|old| old.unit.source.label()).collect::<Vec<_>>());
    // The modules of shared libraries call the device link from there.
    let borrowed = selection.modules.iter().filter(|it| !it.elf.is_relocatable() && objects::is_identifier(it.id));
    let functions: Vec<_> = borrowed.map(|module| router::function(module.id)).collect();
    let mut changes = vec![removal, Change::add_device_links(link, jobs)];
    if !functions.is_empty() {
        changes.extend(Change::export(link, &functions));
    }
    let warning = explain::partly_unknown(&selection.modules).or_else(|| prebuilt::note(&selection.modules));
    Ok(Repair::new(parts.join("; "), evidence, changes, lasting_fix).with_warning(warning))
}
