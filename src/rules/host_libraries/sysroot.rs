//! Parts of the C library from a sysroot that the link does not use. A build system finds conda's while
//! the system's compiler links, and their scripts name files by paths that hold only inside the sysroot.

use crate::base::Diagnostic;
use crate::base::text::{base_name, extension, list, os, prefixed, quote, show, unicode};
use crate::cmdline::{Entry, Item, Name, is_system_input};
use crate::facts::Context;
use crate::facts::advice::cmake_word;
use crate::formats::File;
use crate::formats::names::split_file_name;
use crate::plan::{Change, LastingFix, Premise, Repair};
use crate::rules::Proposal;
use serde_json::json;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

/// The files that `entry` may mean, if it names a library of the system: first the one that it does mean.
fn candidates<'a>(context: &Context<'a, '_>, entry: &Entry) -> Vec<&'a File> {
    let link = context.link;
    let (given, stem) = match &entry.item {
        Item::Input(name) if !is_system_input(name) => return Vec::new(),
        Item::Input(Name::Path(path)) => (Some(path), split_file_name(base_name(path)).map(|(stem, _)| stem)),
        Item::Input(Name::Library(name)) => (None, Some(name.as_bytes())),
        _ => return Vec::new(),
    };
    let is_static = entry.state.static_only || given.is_some_and(|path| extension(path.as_ref()) == b"a");
    let searched = stem.into_iter().flat_map(|stem| link.inputs.search.candidates(os(stem), is_static));
    given.cloned().into_iter().chain(searched).filter_map(|path| link.store.open(&path).ok()).collect()
}

/// A script that names a file which is not found, that file, and the sysroot which has it.
fn misplaced<'a, 'r>(context: &Context<'a, 'r>) -> Option<(&'a File, &'r Path, PathBuf)> {
    context.link.inputs.missing.iter().find_map(|(entry, name)| {
        let Name::Path(absent) = name else { return None };
        let script = *candidates(context, &context.link.line.entries[*entry]).first()?;
        let (inside, dir) = (absent.strip_prefix("/").ok()?, context.real_dir(script)?);
        let root = dir.ancestors().find(|root| context.machine.exists(&root.join(inside)))?;
        Some((script, absent.as_path(), root.to_owned()))
    })
}

/// Takes all of the C library from where the compiler's start-up files come from. Parts of two do not work together.
pub(super) fn leave<'a>(context: &Context<'a, '_>) -> Proposal<'a> {
    let link = context.link;
    let Some((script, absent, root)) = misplaced(context) else { return Ok(None) };
    if !context.has_cuda() {
        return Ok(None);
    }
    let name = show(absent);
    let premise =
        Premise::link_fails("the linker finds what the sysroot's scripts name", move |text| text.contains(&name));
    let fault = format!("{} names {}, which is only in the sysroot {}", script.label(), show(absent), show(&root));
    let give_up = |why: String| {
        let help = "link with the compiler that belongs to that sysroot, or keep the sysroot out of -L and -rpath";
        Err(premise.finding(Diagnostic::on_failure(&fault).detail(why).help(help)))
    };
    let is_inside = |file: &File| context.real_dir(file).is_some_and(|dir| dir.starts_with(&root));
    if context.run_path().library(b"libc.so.6").is_some_and(is_inside) {
        return give_up("the run path leads to that sysroot's C library, with which this loader would crash".into());
    }
    let (mut replacements, mut names) = (Vec::new(), Vec::new());
    for (index, entry) in link.line.entries.iter().enumerate() {
        let files = candidates(context, entry);
        let Some(old) = files.first().filter(|old| is_inside(old)) else { continue };
        let Some(&new) = files.iter().find(|file| !is_inside(file)) else {
            return give_up(format!("the link's own directories have nothing in the place of {}", old.label()));
        };
        replacements.push((index, vec![new]));
        names.extend(split_file_name(base_name(&old.path)).map(|(stem, _)| show(prefixed("-l", os(stem)))));
    }
    names.sort();
    names.dedup();
    let dir = script.path.parent().unwrap_or(&root);
    let by_hand = format!("name nothing in {}, by -L or by path; `{}` is enough", quote(dir), names.join(" "));
    let in_cmake =
        format!("add `list(APPEND CMAKE_IGNORE_PATH {})` before project(), and configure afresh", cmake_word(dir));
    let repair = Repair::new(
        format!("took {} from the system, as the compiler does: {fault}", list(&names)),
        json!({ "replaced": unicode(script.name()), "sysroot": unicode(&root) }),
        vec![Change::supply_unfound(link, replacements)],
        LastingFix::new(in_cmake, &by_hand, &by_hand),
    );
    Ok(Some(repair.resting_on(premise)))
}
