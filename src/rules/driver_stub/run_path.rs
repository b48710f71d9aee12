//! NVIDIA's stubs in the output's run path.

use crate::base::Diagnostic;
use crate::base::text::{base_name, list, os, path, show, unicode};
use crate::device::libraries::is_stub;
use crate::device::traits::Trait;
use crate::facts::placement::{implied_rpath, is_padded_by_cmake};
use crate::facts::{Context, Machine, advice};
use crate::formats::Elf;
use crate::plan::{Edit, Finding, Repair};
use crate::resolve::expand_origin;
use crate::toolkit::install::distinct;
use serde_json::json;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

/// One of NVIDIA's stubs.
struct Stub {
    path: PathBuf,
    /// It is called as its soname is. NVIDIA's are not, until somebody adds a link.
    is_loadable: bool,
}

fn stubs_in(dir: &Path, machine: &dyn Machine) -> Vec<Stub> {
    let files = if dir.ends_with("stubs") { machine.libraries_in(dir) } else { &[] };
    let stubs = files.iter().filter(|file| !file.is_static).filter_map(|file| {
        let data = machine.read(&file.path)?;
        let elf = Elf::parse(&data).filter(|&elf| is_stub(elf))?;
        let is_loadable = elf.dynamic().soname.is_none_or(|soname| soname == base_name(&file.path));
        Some(Stub { path: file.path.clone(), is_loadable })
    });
    stubs.collect()
}

/// Whether `dir` holds NVIDIA's stubs, or is absent here and would hold them on another machine.
pub(crate) fn is_stubs_dir(dir: &Path, machine: &dyn Machine) -> bool {
    let named_for_cuda = || memchr::memmem::find(dir.as_os_str().as_bytes(), b"cuda").is_some();
    !stubs_in(dir, machine).is_empty() || dir.ends_with("stubs") && !machine.exists(dir) && named_for_cuda()
}

/// Whether an object lies in a directory whose name ends in `suffix`, as those of a build system's target do.
fn has_object_in(context: &Context, suffix: &str) -> bool {
    let mut dirs = context.named_paths().filter(|path| path.is_relative()).flat_map(|path| path.ancestors().skip(1));
    dirs.any(|dir| base_name(dir).ends_with(suffix.as_bytes()))
}

/// Whether the entry `dir` of the `-rpath` value `list` is to go.
fn must_go(context: &Context, list: &OsStr, dir: &Path) -> bool {
    let dir = expand_origin(dir, &context.link.line.options.output);
    let stubs = stubs_in(&dir, context.machine);
    if stubs.is_empty() {
        return false;
    }
    // At install, CMake looks for its very text, and Meson for the room that it has reserved.
    if is_padded_by_cmake(list) || has_object_in(context, ".p") {
        tracing::debug!("{} stays in the run path, which the build system rewrites at install", show(&dir));
        return false;
    }
    let serves_another_library = context.link.process().libraries.iter().any(|library| {
        let file = context.link.store.open(&dir.join(path(library.soname())));
        file.is_ok_and(|file| Elf::parse(file.data()).is_some_and(|elf| !is_stub(elf)))
    });
    // CMake adds the directory unasked, and to the build tree's files only, which do not travel.
    let does_harm = !has_object_in(context, "CMakeFiles") || stubs.iter().any(|stub| stub.is_loadable);
    does_harm && !serves_another_library
}

pub(super) fn remove_stubs<'a>(context: &Context) -> Option<Repair<'a>> {
    let line = &context.link.line;
    let implied = implied_rpath(context).map(|value| (value, line.args.len()..line.args.len()));
    let mut removed = Vec::new();
    let mut edits = Vec::new();
    for (value, span) in line.options.rpaths.iter().chain(&implied) {
        let entries = value.as_bytes().split(|&byte| byte == b':');
        let (stubs, kept): (Vec<_>, Vec<_>) = entries.partition(|dir| must_go(context, value, path(dir)));
        if !stubs.is_empty() {
            removed.extend(stubs.into_iter().map(|dir| path(dir).to_owned()));
            // Without any -rpath left, GNU ld would go back to LD_RUN_PATH.
            let is_needed = !kept.is_empty() || context.machine.variable("LD_RUN_PATH").is_some();
            let rest = is_needed.then(|| vec!["-rpath".into(), os(&kept.join(&b':')).into()]);
            edits.push(Edit { range: span.clone(), with: rest.unwrap_or_default() });
        }
    }
    let removed = distinct(removed);
    Some(
        Repair::new(
            format!(
                "took {} out of the run path: a stub loads, and then fails every call",
                list(removed.iter().map(show))
            ),
            json!({ "rpath_removed": removed.iter().map(unicode).collect::<Vec<_>>() }),
            edits,
            advice::keep_out_of_run_path(removed.first()?),
        )
        .changing(&[Trait::RunPath]),
    )
}

/// Warns of a stub that the output would load from a run path which had to stay.
pub(super) fn review(context: &Context) -> Vec<Finding> {
    let link = context.link;
    let sonames: Vec<_> = link.process().libraries.iter().map(|library| library.soname()).collect();
    let is_loaded = |stub: &Stub| {
        let name = base_name(&stub.path);
        // The runtime opens the driver by itself.
        let is_wanted = sonames.contains(&name) || name == b"libcuda.so.1" && context.cuda_inputs().next().is_some();
        let first = link.rpath_dirs().map(|dir| dir.join(path(name))).find(|file| context.machine.exists(file));
        stub.is_loadable
            && is_wanted
            && first.is_some_and(|first| context.machine.real_path(&first) == context.machine.real_path(&stub.path))
    };
    let stub = link.rpath_dirs().flat_map(|dir| stubs_in(&dir, context.machine)).find(is_loaded);
    let finding = stub.filter(|_| !context.is_probe()).map(|stub| {
        let fix = advice::keep_out_of_run_path(stub.path.parent().unwrap_or(&stub.path));
        Diagnostic::warning(format!(
            "{} would load the stub {}, which fails every call",
            show(&link.line.options.output),
            show(&stub.path)
        ))
        .detail("that directory stays in the run path, because the install step or another library needs it there")
        .help(format!("delete {}; the linker does not need that name", show(&stub.path)))
        .help(format!("or, in CMake, {}", fix.cmake))
    });
    crate::rules::certain(finding)
}
