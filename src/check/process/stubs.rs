//! NVIDIA's stubs, where the loader may take them for the real libraries.

use super::Loaded;
use crate::base::text::{show, split_dirs};
use crate::check::finding::{Finding, says};
use crate::device::libraries;
use crate::resolve::{Library, Process};
use crate::rules::is_stubs_dir;
use std::os::unix::ffi::OsStrExt;

const KIND: &str = "driver-stub";

pub(super) fn faults(loaded: &Loaded) -> Vec<Finding> {
    let real = loaded.process.libraries.iter().filter(|library| !is_stub(library));
    let mut findings: Vec<_> = real.filter_map(|library| in_run_path(library, loaded)).collect();
    if findings.is_empty() {
        findings.extend(found_elsewhere(&loaded.process));
    }
    findings
}

fn is_stub(library: &Library) -> bool {
    libraries::of_file(&library.file.path).is_some() && libraries::is_stub(library.elf)
}

/// A stub that the loader finds by other ways than a run path, such as `LD_LIBRARY_PATH`.
fn found_elsewhere(process: &Process) -> Option<Finding> {
    let stub = process.libraries.iter().find(|library| is_stub(library)).filter(|stub| stub.parent.is_some())?;
    let finding = says(format!("{} loads the stub {}", process.libraries[0].label(), stub.label()))
        .detail("a stub fails every call; cuInit returns 34")
        .help("take its directory out of LD_LIBRARY_PATH and ld.so.conf, and remove links to it");
    Some(Finding::fault(KIND, finding))
}

fn in_run_path(library: &Library, loaded: &Loaded) -> Option<Finding> {
    let lists = [library.dynamic.rpath, library.dynamic.runpath];
    let stubs = lists.into_iter().flatten().flat_map(split_dirs).find(|entry| {
        let dirs = loaded.opener.loader.run_path(Some(entry.as_os_str().as_bytes()), library);
        dirs.iter().any(|dir| is_stubs_dir(dir, &loaded.discovery))
    })?;
    let finding = says(format!("{} has {} in its run path", library.label(), show(stubs)))
        .detail("a stub that is loaded from there fails every call; cuInit returns 34")
        .help("give the stubs directory to -L only, or link through cudald");
    Some(Finding::fault(KIND, finding))
}
