//! The faults of an executable or shared library, together with what it loads.

use super::code::Code;
use super::{Finding, Request, loading, offloaded, unresolved};
use crate::base::Diagnostic;
use crate::base::settings::variable;
use crate::base::text::{show, split_dirs};
use crate::device::libraries;
use crate::device::registration::{self, Fault};
use crate::formats::Store;
use crate::resolve::dependencies::Loader;
use crate::resolve::{Library, Process};
use crate::rules::{
    host_libraries, is_stubs_dir, runtime_version, shared_modules, shared_state, string_abi, weak_runtime,
};
use crate::toolkit::Discovery;
use std::os::unix::ffi::{OsStrExt, OsStringExt};

/// The libraries in `LD_PRELOAD`, which says nothing of the machine in a sysroot.
pub(super) fn preloaded<'a>(request: &Request, store: &'a Store) -> Vec<&'a [u8]> {
    let list = variable("LD_PRELOAD").filter(|_| request.sysroot.as_os_str().is_empty()).unwrap_or_default();
    store.keep(list.into_vec()).split(|byte| b" :".contains(byte)).filter(|name| !name.is_empty()).collect()
}

/// The code of each file in `process`, and the findings.
pub(super) fn audit<'a>(
    process: &Process<'a>,
    loader: &Loader,
    request: &Request,
    store: &'a Store,
) -> (Vec<Code<'a>>, Vec<Finding>) {
    let discovery = Discovery::new(request.toolkit.clone());
    let code: Vec<_> = process.libraries.iter().map(code_of).collect();
    let mut findings = loading::audit(process);
    findings.extend(registration_faults(process, &code));
    findings.extend(process.libraries.iter().filter_map(offloaded::lost));
    findings.extend(unresolved::cuda_symbols(process, &discovery));
    let real = process.libraries.iter().filter(|library| !is_stub(library));
    findings.extend(real.filter_map(|library| stubs_in_run_path(library, loader, &discovery)));
    findings.extend(loaded_stub(process).filter(|_| findings.iter().all(|found| found.kind != "driver-stub")));
    let by_rule = [
        ("runtime-version", Vec::from_iter(runtime_version::two_majors(process, None, ""))),
        ("weak-runtime", Vec::from_iter(weak_runtime::in_process(process))),
        ("shared-state", shared_state::in_process(process)),
        ("string-abi", Vec::from_iter(string_abi::in_process(process, store))),
        ("host-libraries", Vec::from_iter(host_libraries::in_process(process))),
    ];
    for (kind, found) in by_rule {
        findings.extend(found.into_iter().map(|finding| Finding::graded(kind, finding)));
    }
    (code, findings)
}

/// Whether the kernels of every module in `process` register. Of the files' code, it reads the first's only.
pub(crate) fn registers(process: &Process) -> bool {
    registration_faults(process, &Vec::from_iter(process.libraries.first().map(code_of))).is_empty()
}

fn code_of<'a>(library: &Library<'a>) -> Code<'a> {
    let mut code = Code::new(library.file);
    code.add(library.elf, || library.label());
    code
}

fn registration_faults(process: &Process, code: &[Code]) -> Vec<Finding> {
    let files = registration::in_process(&Vec::from_iter(process.libraries.iter().map(|library| library.elf)));
    let faults = registration::faults(&files).into_iter().map(|(fault, ids)| {
        let kind = if matches!(fault, Fault::Shared { .. }) { "shared-modules" } else { "device-link" };
        Finding::fault(kind, shared_modules::describe(fault, &ids, |at| process.libraries[at].label()))
    });
    let self_contained = code.iter().zip(&files).filter(|(_, file)| file.holds.is_subset(&file.covers));
    faults.chain(self_contained.filter_map(|(code, _)| code.misfit())).collect()
}

fn is_stub(library: &&Library) -> bool {
    libraries::of_file(&library.file.path).is_some() && libraries::is_stub(library.elf)
}

/// A stub that the loader finds by other ways than a run path, such as `LD_LIBRARY_PATH`.
fn loaded_stub(process: &Process) -> Option<Finding> {
    let stub = process.libraries.iter().find(is_stub).filter(|stub| stub.parent.is_some())?;
    let finding = Diagnostic::error(format!("{} loads the stub {}", process.libraries[0].label(), stub.label()))
        .detail("a stub fails every call; cuInit returns 34")
        .help("take its directory out of LD_LIBRARY_PATH and ld.so.conf, and remove links to it");
    Some(Finding::fault("driver-stub", finding))
}

fn stubs_in_run_path(library: &Library, loader: &Loader, discovery: &Discovery) -> Option<Finding> {
    let lists = [library.dynamic.rpath, library.dynamic.runpath];
    let stubs = lists.into_iter().flatten().flat_map(split_dirs).find(|entry| {
        let dirs = loader.run_path(Some(entry.as_os_str().as_bytes()), library);
        dirs.iter().any(|dir| is_stubs_dir(dir, discovery))
    })?;
    let finding = Diagnostic::error(format!("{} has {} in its run path", library.label(), show(stubs)))
        .detail("a stub that is loaded from there fails every call; cuInit returns 34")
        .help("give the stubs directory to -L only, or link through cudald");
    Some(Finding::fault("driver-stub", finding))
}
