//! `library-order`: a library stands before its user, where GNU ld and gold do not look back.

use super::needs::{Need, Wanted};
use super::placement::{after_user, spell};
use super::{Context, Proposal, Rule};
use crate::cuda::libraries;
use crate::frontend::Entry;
use crate::inputs::{Contents, File};
use crate::plan::{LastingFix, Repair};
use crate::resolve::Flavor;
use crate::text::{list, show};
use std::ffi::OsString;

pub const RULE: Rule = Rule { repair, ..Rule::named("library-order") };

fn repair<'a>(context: &Context<'a, '_>) -> Proposal<'a> {
    let link = context.link;
    if !matches!(link.line.flavor, Flavor::Bfd | Flavor::Gold) {
        return Ok(None);
    }
    for input in link.inputs.files.iter().filter(|input| !input.lazy) {
        let is_cuda = libraries::of_file(&input.file.path).is_some();
        let is_system = match &link.line.entries[input.entry].item {
            crate::frontend::Item::Input(name) => crate::inputs::is_system_input(name),
            _ => false,
        };
        let concerns = |need: &&Need| {
            let fits = is_cuda || is_system && need.of_cuda_code || libraries::is_cuda_symbol(need.symbol);
            fits && need.entry > input.entry && link.slot(need.symbol).definition.is_none()
        };
        if let Some(need) = Wanted::new(context.needs().iter().filter(concerns)).met_by(input.file, link.store) {
            return Ok(Some(repeat(context, input.file, need)));
        }
    }
    Ok(None)
}

fn repeat<'a>(context: &Context<'a, '_>, library: &'a File, need: &Need<'a>) -> Repair<'a> {
    let link = context.link;
    let is_archive = |file: &File| matches!(file.contents(), Contents::Archive(_));
    let times = |file: &File| link.inputs.files.iter().filter(|input| input.file.is(file)).count();
    // Two archives that have both been repeated and still need each other form a cycle.
    let is_cycle = is_archive(library) && times(library) > 1 && times(need.user.file) > 1;
    let mut files = vec![library];
    for input in link.inputs.files.iter().filter(|_| is_cycle) {
        let belongs = libraries::of_file(&input.file.path).is_some() || input.file.is(need.user.file);
        if belongs && is_archive(input.file) && !files.iter().any(|file| file.is(input.file)) {
            files.push(input.file);
        }
    }
    let spelling = |at: &Entry| -> Vec<OsString> {
        let paths = files.iter().flat_map(|file| spell(file, at.state, need.of_library));
        let brackets = ["--start-group", "--end-group"].map(|it| (is_cycle && !at.in_group).then(|| it.into()));
        let [open, close] = brackets;
        open.into_iter().chain(paths).chain(close).collect()
    };
    let (name, user) = (show(&library.path), show(&need.user.file.path));
    Repair {
        summary: match is_cycle {
            true => format!("grouped {}, which need each other", list(files.iter().map(|it| show(&it.path)))),
            false => format!("repeated {name}, which stands too early: {}", need.describe()),
        },
        evidence: need.evidence(library),
        edits: vec![after_user(link, need.entry, spelling)],
        lasting_fix: LastingFix {
            cmake: format!("target_link_libraries(<the target that makes {user}> PUBLIC {name})"),
            bazel: format!("put {name} in the deps of the rule that makes {user}"),
            make: format!("name {name} after {user}, in LDLIBS and not in LDFLAGS"),
        },
        warning: None,
    }
}
