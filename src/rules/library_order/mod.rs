//! `library-order`: a library stands before its user, where GNU ld and gold do not look back.

#[cfg(test)]
mod tests;

use super::{Proposal, Rule};
use crate::base::text::list;
use crate::cmdline::Flavor;
use crate::device::libraries::{self, LIBRARIES};
use crate::facts::Context;
use crate::facts::advice::{self, LinkItems};
use crate::facts::needs::{self, Need, Wanted};
use crate::formats::{Contents, File};
use crate::plan::{Change, Repair};
use crate::resolve::{Input, Resolution};
use std::collections::BTreeSet;

pub(super) const RULE: Rule = Rule { repair, ..Rule::named("library-order") };

fn repair<'a>(context: &Context<'a, '_>) -> Proposal<'a> {
    let link = context.link;
    if !matches!(link.line.flavor, Flavor::Bfd | Flavor::Gold)
        || context.needs().is_empty()
        || !context.may_gain_libraries()
    {
        return Ok(None);
    }
    let is_library = |input: &&Input| !matches!(input.file.contents(), Contents::Object(_));
    let mut inputs: Vec<_> = link.inputs.files.iter().filter(is_library).collect();
    // A library that is repeated before its users are would have to be repeated again.
    inputs.sort_by_cached_key(|input| {
        let library = libraries::of_file(&input.file.path);
        library.map(|library| LIBRARIES.iter().position(|known| known == library))
    });
    Ok(inputs.into_iter().find_map(|input| {
        let comes_too_late = |need: &&Need| {
            need.entry > input.entry && need.concerns(input.file, link) && link.symbol(need.symbol).definition.is_none()
        };
        let need = Wanted::new(context.needs().iter().filter(comes_too_late)).met_by(input.file, link.store)?;
        Some(repeat_or_group(context, input.file, need))
    }))
}

pub(super) fn repeat_or_group<'a>(context: &Context<'a, '_>, library: &'a File, need: &Need<'a>) -> Repair<'a> {
    let link = context.link;
    let mut change = Change::add_library(link, library, need.entry, need.keep());
    let mut summary = format!("repeated {}, which stands too early: {}", library.label(), need.describe());
    let mut lasting_fix = advice::meet(context, need, library);
    let cycle = cycle_through(link, library, need.user.file);
    if !cycle.is_empty() && leaves_needs(link, &change, &cycle) {
        change = Change::add_group(link, &cycle, need.entry);
        summary = format!("grouped {}, which need each other", list(cycle.iter().map(|file| file.label())));
        lasting_fix = advice::append(context, &LinkItems::group(context, &cycle), None);
    }
    let warning = advice::incomplete_user(context, need, library);
    Repair::new(summary, need.evidence(library), vec![change], lasting_fix)
        .with_warning(warning)
        .resting_on(need.premise())
}

/// The archives by which `library` leads to `user`, both included; none if it does not.
fn cycle_through<'a>(link: &Resolution<'a>, library: &File, user: &File) -> Vec<&'a File> {
    let inputs = &link.inputs.files;
    let index_of = |file: &File| inputs.iter().position(|input| input.file.is(file));
    let mut calls = BTreeSet::new();
    for unit in link.objects().map(|(_, unit)| unit).filter(|unit| unit.source.member.is_some()) {
        let definers =
            unit.elf.symbols().filter(|symbol| symbol.is_needed()).filter_map(|symbol| link.definer(symbol.name));
        let members = definers.map(|index| &link.units[index]).filter(|definer| definer.source.member.is_some());
        calls.extend(members.map(|definer| (unit.input, definer.input)));
    }
    let first_mention = |input: usize| index_of(inputs[input].file);
    let calls = calls.into_iter().filter_map(|(from, to)| first_mention(from).zip(first_mention(to)));
    let forwards: Vec<_> = calls.collect();
    let backwards: Vec<_> = forwards.iter().map(|&(from, to)| (to, from)).collect();
    let (called, calling) = (reached(index_of(library), &forwards), reached(index_of(user), &backwards));
    called.intersection(&calling).map(|&input| inputs[input].file).collect()
}

fn reached(start: Option<usize>, edges: &[(usize, usize)]) -> BTreeSet<usize> {
    let (mut seen, mut pending) = (BTreeSet::new(), Vec::from_iter(start));
    while let Some(next) = pending.pop() {
        if seen.insert(next) {
            pending.extend(edges.iter().filter(|edge| edge.0 == next).map(|edge| edge.1));
        }
    }
    seen
}

/// Whether one of `archives` would still be needed after `change`.
fn leaves_needs<'a>(link: &Resolution<'a>, change: &Change<'a>, archives: &[&'a File]) -> bool {
    change.preview(link).is_some_and(|changed| {
        let needs = needs::find(&changed);
        let wanted = Wanted::new(&needs);
        archives.iter().any(|archive| wanted.met_by(archive, link.store).is_some())
    })
}
