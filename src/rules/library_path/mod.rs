//! `library-path`: a CUDA library is named, on the line or by a shared library, and not found.

mod dependency;
#[cfg(test)]
mod tests;

use super::{Proposal, Rule, Stage, certain};
use crate::base::Diagnostic;
use crate::base::text::{base_name, demangle, list, prefixed, show, unicode};
use crate::cmdline::{Item, Name};
use crate::device::libraries::{self, CudaLibrary, Retired};
use crate::facts::Context;
use crate::facts::advice::{self, LinkItems};
use crate::facts::placement::with_run_path;
use crate::facts::supply::Kinds;
use crate::formats::names::split_file_name;
use crate::formats::{Contents, File};
use crate::plan::{Change, Finding, Premise, Repair};
use crate::resolve::Library;
use serde_json::json;
use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

pub(super) const RULE: Rule = Rule { stage: Stage::Find, repair, review, ..Rule::named("library-path") };

/// An `-l` that leads nowhere, with all the entries of the line that have it.
struct Unfound<'r> {
    name: &'r OsStr,
    library: &'static CudaLibrary,
    kinds: Kinds,
    /// It is a linker script that names it.
    in_script: bool,
    entries: Vec<usize>,
}

fn repair<'a>(context: &Context<'a, '_>) -> Proposal<'a> {
    if context.link.inputs.missing.is_empty() {
        return Ok(if context.is_probe() { None } else { dependency::repair(context) });
    }
    let unfound = unfound(context);
    let found = unfound.iter().find_map(|input| supply(context, input));
    // Which symbols a retired library leaves open shows only once the others are found.
    let repair = found.or_else(|| unfound.iter().find_map(|input| succeed(context, input)));
    if context.link.linker().is_certain() {
        return Ok(repair);
    }
    // A script in the linker's place may add directories.
    Ok(repair.map(|repair| repair.resting_on(Premise::link_fails("this linker finds CUDA's libraries", |_| true))))
}

fn review(context: &Context) -> Vec<Finding> {
    if context.is_probe() {
        return Vec::new();
    }
    let inputs = unfound(context).into_iter().map(|input| {
        let finding = Diagnostic::on_failure(format!("-l{} is in none of the CUDA installs found", show(input.name)));
        let needed = orphans(context, &input, &[]).first().map(|symbol| format!("the link needs {}", demangle(symbol)));
        let finding = if retired(&input).is_some() { finding.details(needed) } else { finding };
        context.explain_absence(finding, input.library, input.name.as_bytes())
    });
    certain(inputs.chain(dependency::review(context)))
}

fn unfound<'r>(context: &Context<'_, 'r>) -> Vec<Unfound<'r>> {
    let link = context.link;
    let mut all: Vec<Unfound> = Vec::new();
    for (index, missing) in &link.inputs.missing {
        let (Name::Library(name), Some(library)) = (missing, libraries::named_by(missing)) else { continue };
        let entry = &link.line.entries[*index];
        let is_static = entry.state.static_only || memchr::memmem::find(name.as_bytes(), b"_static").is_some();
        let kinds = if is_static { Kinds::Static } else { Kinds::SharedThenStatic };
        let in_script = entry.item != Item::Input(missing.clone());
        match all.iter_mut().find(|known| (known.name, known.kinds, known.in_script) == (name, kinds, in_script)) {
            Some(known) => known.entries.push(*index),
            None => all.push(Unfound { name, library, kinds, in_script, entries: vec![*index] }),
        }
    }
    all.retain(|input| may_be_sought(context, input.library));
    all
}

fn may_be_sought(context: &Context, library: &CudaLibrary) -> bool {
    if context.is_probe() {
        tracing::debug!("lib{} is not found, and a configure probe is asking", library.name);
        return context.is_probe_of_cuda_source() && (library.is_runtime() || library.name == "cudadevrt");
    }
    !library.is_part_of_cusolver() || context.cuda_inputs().any(|(named, _)| named.name == "cusolver")
}

fn supply<'a>(context: &Context<'a, '_>, input: &Unfound) -> Option<Repair<'a>> {
    let Unfound { name, library, .. } = *input;
    let exact = name.as_bytes().strip_prefix(b":");
    let file = context.suppliers(library, input.kinds, None).find(|file| {
        let file_name = base_name(&file.path);
        let stem = split_file_name(file_name).map(|(stem, _)| stem);
        exact.map_or(stem == Some(name.as_bytes()) || name == library.name, |exact| {
            exact == file_name || soname_of(file) == Some(exact)
        })
    })?;
    let summary = format!("-l{} is not on the search path; using {}", show(name), file.label());
    let mut repair = substitute(context, input, &[file], summary);
    if input.in_script {
        let (line, dir) = (&context.link.line, file.path.parent()?);
        // A directory that has been added already did not help.
        if line.options.library_dirs.iter().any(|known| known == dir) {
            return None;
        }
        let flag = prefixed("-L", dir);
        repair.changes = vec![Change::search_last(context.link, dir)];
        repair.lasting_fix =
            advice::append(context, &LinkItems::flags([flag]).and(LinkItems::of(context, &[file])), None);
    }
    Some(with_run_path(context, &[file], repair))
}

fn retired(input: &Unfound) -> Option<&'static Retired> {
    libraries::retired(input.name.as_bytes())
}

/// Replaces a library that CUDA no longer has by those of its successors that the link needs.
fn succeed<'a>(context: &Context<'a, '_>, input: &Unfound) -> Option<Repair<'a>> {
    if input.in_script {
        return None;
    }
    let retired = retired(input)?;
    let is_needed =
        |file: &&'a File| file.definitions(context.link.store).into_iter().any(|name| is_open(context, name));
    let successors = retired.successors.iter().filter_map(|name| libraries::named(name.as_bytes()));
    let suppliers = || successors.clone().map(|library| context.suppliers(library, input.kinds, None));
    let files: Vec<_> = suppliers().filter_map(|mut files| files.find(is_needed)).collect();
    // It has no prefix, so only a successor can tell which of the open symbols were its own.
    let may_be_needed = input.library.is_part_of_cusolver()
        && suppliers().flatten().next().is_none()
        && context.needs().iter().any(|need| need.user_library().is_some());
    if may_be_needed || !orphans(context, input, &files).is_empty() {
        return None;
    }
    let outcome = match files.as_slice() {
        [] => "left it out, since nothing needs it".into(),
        files => format!("using {}", list(files.iter().map(|file| file.label()))),
    };
    let summary = format!("-l{} is not found, and lib{} {}; {outcome}", show(input.name), retired.name, retired.fate);
    Some(with_run_path(context, &files, substitute(context, input, &files, summary)))
}

fn is_open(context: &Context, symbol: &[u8]) -> bool {
    let state = context.link.symbol(symbol);
    state.users.is_some() && state.definition.is_none()
}

/// The undefined symbols that look like those of `input`, and that none of `files` defines.
fn orphans<'a>(context: &Context<'a, '_>, input: &Unfound, files: &[&'a File]) -> BTreeSet<&'a [u8]> {
    let names = context.link.symbols().map(|(name, _)| name).filter(|name| is_open(context, name));
    let mut orphans: BTreeSet<_> = names.filter(|name| libraries::suggest(name).contains(&input.library)).collect();
    for name in files.iter().flat_map(|file| file.definitions(context.link.store)) {
        orphans.remove(name);
    }
    orphans
}

/// Puts `files` in the place of each mention of `input`.
fn substitute<'a>(context: &Context, input: &Unfound, files: &[&'a File], summary: String) -> Repair<'a> {
    let wanted = prefixed("-l", input.name);
    Repair::new(
        summary,
        json!({ "wanted": unicode(&wanted), "library": files.first().map(|file| unicode(file.name())) }),
        vec![Change::supply_unfound(context.link, input.entries.iter().map(|&entry| (entry, files.to_vec())))],
        advice::replace(&wanted, &LinkItems::of(context, files)),
    )
}

fn soname_of(file: &File) -> Option<&[u8]> {
    match file.contents() {
        Contents::Shared(elf) => Some(Library::new(file, elf).soname()),
        _ => None,
    }
}
