//! NVIDIA's stubs in the output's run path.

use crate::base::Diagnostic;
use crate::base::text::{base_name, list, show, unicode};
use crate::device::libraries::is_stub;
use crate::facts::{Context, Machine, advice};
use crate::formats::Elf;
use crate::plan::{Change, Finding, Repair};
use crate::toolkit::install::distinct;
use serde_json::json;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

/// Whether `dir` holds NVIDIA's stubs, or is absent here and would hold them on another machine.
pub(crate) fn is_stubs_dir(dir: &Path, machine: &dyn Machine) -> bool {
    if !dir.ends_with("stubs") {
        return false;
    }
    if !machine.exists(dir) {
        return memchr::memmem::find(dir.as_os_str().as_bytes(), b"cuda").is_some();
    }
    let shared = machine.libraries_in(dir).iter().filter(|file| !file.is_static);
    shared.filter_map(|file| machine.read(&file.path)).any(|data| Elf::parse(&data).is_some_and(is_stub))
}

/// Meson keeps the objects of a target in a directory `NAME.p`.
fn is_mesons(context: &Context) -> bool {
    let mut dirs = context.named_paths().filter(|path| path.is_relative()).flat_map(|path| path.ancestors().skip(1));
    dirs.any(|dir| base_name(dir).ends_with(b".p"))
}

/// The change that takes the stubs out, with their directories; or why they stay.
fn removal<'a>(context: &Context<'a, '_>) -> Option<Result<(Change<'a>, Vec<PathBuf>), String>> {
    let (change, dirs) = Change::remove_stubs(&context.run_path())?;
    if is_mesons(context) {
        return Some(Err("break Meson's install, which needs the room that it has reserved".into()));
    }
    Some(change.harm(context.link).map_or(Ok((change, distinct(dirs))), |harm| Err(harm.to_string())))
}

pub(super) fn remove_stubs<'a>(context: &Context<'a, '_>) -> Option<Repair<'a>> {
    let (change, removed) = removal(context)?.ok()?;
    Some(Repair::new(
        format!("took {} out of the run path: a stub loads, and then fails every call", list(removed.iter().map(show))),
        json!({ "rpath_removed": removed.iter().map(unicode).collect::<Vec<_>>() }),
        vec![change],
        advice::keep_out_of_run_path(removed.first()?),
    ))
}

/// Warns of a stub that the output can load from a run path which had to stay.
pub(super) fn review(context: &Context) -> Vec<Finding> {
    let Some(stub) = context.run_path().stub() else { return Vec::new() };
    if context.is_probe() {
        return Vec::new();
    }
    let (output, name) = (show(&context.link.line.options.output), stub.label());
    let why = match removal(context) {
        Some(Err(harm)) => format!("that directory stays in the run path: taking it out would {harm}"),
        _ => "only LD_LIBRARY_PATH keeps it from being loaded here".into(),
    };
    let fix = advice::keep_out_of_run_path(stub.path.parent().unwrap_or(&stub.path));
    let warning = Diagnostic::warning(format!("{output} would load the stub {name}, which fails every call"))
        .detail(why)
        .help(format!("delete {name}; the linker does not need that name"))
        .help(format!("or, in CMake, {}", fix.cmake));
    vec![warning.into()]
}
