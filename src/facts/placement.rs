//! When a shared library gets a run path: a repair brings it in, and the loader would not find it.

use super::Context;
use crate::base::text::{base_name, path, show, split_dirs, unicode};
use crate::base::{Diagnostic, Severity};
use crate::device::libraries::{self, CudaLibrary};
use crate::formats::names::is_system_file;
use crate::formats::{Contents, File};
use crate::plan::change::RunPath;
use crate::plan::{Change, Repair};
use crate::resolve::Library;
use crate::toolkit::install::distinct;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

impl<'a, 'r> Context<'a, 'r> {
    pub(crate) fn run_path(&self) -> RunPath<'r, 'a> {
        let library_path = self.machine.variable("LD_LIBRARY_PATH").unwrap_or_default();
        let system_dirs = self.machine.system_dirs(self.link.target());
        RunPath {
            link: self.link,
            from_environment: self.machine.variable("LD_RUN_PATH"),
            library_path: split_dirs(library_path.as_bytes()).map(PathBuf::from).collect(),
            system_dirs: system_dirs.iter().map(|dir| self.link.inputs.search.in_sysroot(dir)).collect(),
        }
    }
}

/// The entries that the output's run path lacks to load `file`.
pub(crate) fn missing_rpath(context: &Context, file: &File) -> Vec<PathBuf> {
    let Some((dir, soname)) = rpath_for(context, file) else { return Vec::new() };
    let (run_path, soname) = (context.run_path(), soname.as_os_str().as_bytes());
    if run_path.library(soname).is_some() { Vec::new() } else { run_path.entries_for(soname, dir) }
}

/// The run path that a user of `file` needs, and the name that is sought there. The driver, the C
/// library and all else in a sysroot get none: they come from the machine that runs the program.
pub(crate) fn rpath_for<'a>(context: &Context, file: &'a File) -> Option<(PathBuf, &'a Path)> {
    let (link, machine) = (context.link, context.machine);
    let Contents::Shared(elf) = file.contents() else {
        return None;
    };
    if context.settings.omits_run_path {
        return None;
    }
    let soname = path(Library::new(file, elf).soname());
    // A conda prefix's lib/ holds only links, and a libstdc++ that must not be picked up.
    let homes = [context.real_dir(file)?, machine.real_path(file.path.parent()?)?];
    let dir = homes.into_iter().find(|dir| machine.exists(&dir.join(soname)))?;
    let sysroot = Some(&link.line.options.sysroot).filter(|root| !root.as_os_str().is_empty());
    let sysroot = sysroot.and_then(|root| machine.real_path(root)).filter(|root| root.parent().is_some());
    let is_of_the_machine = libraries::of_file(&file.path).is_some_and(CudaLibrary::is_driver)
        || is_system_file(soname.as_os_str().as_bytes())
        || machine.is_loader_dir(&dir)
        || machine.exists(&dir.join("libc.so.6"))
        || sysroot.is_some_and(|root| dir.starts_with(root));
    // A colon would split the entry in two.
    let can_be_named = !dir.as_os_str().as_bytes().contains(&b':');
    (!is_of_the_machine && !dir.ends_with("stubs") && can_be_named).then_some((dir, soname))
}

/// Makes `repair` add the run path that `files` need, if any, and say so.
pub(crate) fn with_run_path<'a>(context: &Context, files: &[&File], mut repair: Repair<'a>) -> Repair<'a> {
    let dirs = distinct(files.iter().flat_map(|file| missing_rpath(context, file)));
    if !dirs.is_empty() {
        let list = dirs.iter().map(|dir| dir.as_os_str()).collect::<Vec<_>>().join(OsStr::new(":"));
        repair.summary += &format!("; added {} to the run path", show(&list));
        repair.evidence["rpath"] = unicode(&list).into();
        repair.changes.push(Change::add_run_path(&context.run_path(), &dirs));
        if is_for_a_wheel(context) {
            repair.remarks.push(
                Diagnostic::new(
                    Severity::Note,
                    "the added run path is this machine's, so a wheel should not be published with it",
                )
                .help("build with CUDALD_RUN_PATH=0, and let auditwheel or the package's imports supply the libraries"),
            );
        }
    }
    repair
}

/// Whether pip, build, uv, cibuildwheel or setuptools is making a Python package.
fn is_for_a_wheel(context: &Context) -> bool {
    let marks = ["PEP517_BUILD_BACKEND", "_PYPROJECT_HOOKS_BUILD_BACKEND", "PIP_BUILD_TRACKER", "CIBUILDWHEEL"];
    let lies_below = |path: &Path, prefix: &[u8]| path.ancestors().any(|dir| base_name(dir).starts_with(prefix));
    marks.iter().any(|name| context.machine.variable(name).is_some())
        || context.machine.variable("VIRTUAL_ENV").is_some_and(|of_uv| lies_below(of_uv.as_ref(), b"builds-v"))
        || lies_below(&context.link.line.options.output, b"lib.linux-")
}
