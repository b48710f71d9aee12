//! `keep-needed`: `--as-needed` would drop a shared library that the program needs.

#[cfg(test)]
mod tests;

use super::{Proposal, Rule};
use crate::base::text::{os, show, unicode};
use crate::device::libraries::{self, exists_for_constructors, is_of_torch, may_exist_for_constructors};
use crate::facts::Context;
use crate::facts::advice::{self, LinkItems};
use crate::facts::needs::{Need, Wanted};
use crate::facts::placement::with_run_path;
use crate::plan::change::Keep;
use crate::plan::{Change, LastingFix, Repair};
use crate::resolve::{Input, Library, Resolution};
use serde_json::{Value, json};

pub(super) const RULE: Rule = Rule { repair, ..Rule::named("keep-needed") };

fn repair<'a>(context: &Context<'a, '_>) -> Proposal<'a> {
    if !context.may_gain_libraries() {
        return Ok(None);
    }
    let link = context.link;
    let mut dropped: Vec<_> = link.dropped_libraries().collect();
    // A library that only leads to another is not kept if that other can be.
    dropped.sort_by_key(|(_, library)| !exists_for_constructors(library.soname()));
    let repair = dropped.iter().find_map(|(input, library)| {
        let input = &link.inputs.files[*input];
        for_a_symbol(context, input).or_else(|| for_constructors(context, input, library))
    });
    Ok(repair)
}

fn for_a_symbol<'a>(context: &Context<'a, '_>, input: &Input<'a>) -> Option<Repair<'a>> {
    let (link, file) = (context.link, input.file);
    let wanted = Wanted::new(context.needs().iter().filter(|need| need.concerns(file, link)));
    let need = wanted.met_by(file, link.store)?;
    // The user's own definitions win, once library-order has repeated their library.
    let is_mocked = |need: &&Need| need.own.is_some_and(|own| !own.is(file) && need.concerns(own, link));
    if libraries::of_input(file, link.store).is_some()
        && Wanted::new(context.needs().iter().filter(is_mocked)).met_by(file, link.store).is_some()
    {
        return None;
    }
    // Then repeating it later is the smaller change, which is library-order's to make.
    if need.entry > input.entry && Change::keep_library(link, input).harm(link).is_some() {
        return None;
    }
    let repair = keep(context, input, &need.describe(), need.evidence(file), advice::meet(context, need, file))
        .with_warning(advice::incomplete_user(context, need, file));
    Some(repair.resting_on(need.premise()))
}

fn for_constructors<'a>(context: &Context<'a, '_>, input: &Input<'a>, library: &Library<'a>) -> Option<Repair<'a>> {
    let soname = unloaded_registrar(context, library)?;
    let uses_torch = uses_torch(context.link);
    if context.link.line.options.shared && !uses_torch {
        tracing::debug!("{} stays dropped: the output uses nothing of its family", library.label());
        return None;
    }
    let why = format!("the constructors of {} register kernels", show(os(soname)));
    let evidence = json!({ "library": unicode(library.file.name()), "constructors_of": unicode(os(soname)) });
    let fix = advice::append(context, &LinkItems::kept(context, library.file), None);
    let repair = keep(context, input, &why, evidence, fix);
    // A program that has done without torch has no way yet to find it at load.
    Some(if uses_torch { repair } else { with_run_path(context, &[library.file], repair) })
}

/// Whether a symbol that the link refers to comes from one of torch's shared libraries.
fn uses_torch(link: &Resolution) -> bool {
    let used = link.symbols().filter(|(_, state)| state.users.is_some());
    let mut definers = used.filter_map(|(name, _)| link.definer(name)).map(|index| &link.units[index]);
    definers.any(|definer| definer.is_shared() && is_of_torch(definer.soname()))
}

/// The library, itself or a dependency, whose constructors would otherwise not run.
fn unloaded_registrar<'a>(context: &Context<'a, '_>, library: &Library<'a>) -> Option<&'a [u8]> {
    if !may_exist_for_constructors(library.soname()) {
        return None;
    }
    let process = context.link.process();
    let loaded = process.libraries.iter().map(Library::soname).chain(process.lost.iter().map(|&(_, soname)| soname));
    let loaded: Vec<_> = loaded.collect();
    let mut reached = std::iter::once(library.soname()).chain(library.dynamic.needed.iter().copied());
    reached.find(|soname| exists_for_constructors(soname) && !loaded.contains(soname))
}

fn keep<'a>(
    context: &Context<'a, '_>,
    input: &Input<'a>,
    why: &str,
    evidence: Value,
    lasting_fix: LastingFix,
) -> Repair<'a> {
    let link = context.link;
    let mut change = Change::keep_library(link, input);
    if change.harm(link).is_some() {
        change = Change::add_library(link, input.file, input.entry, Keep::Always);
    }
    Repair::new(
        format!("kept {}, which --as-needed would drop although {why}", input.file.label()),
        evidence,
        vec![change],
        lasting_fix,
    )
}
