//! The faults of an executable or shared library, together with what it loads.

mod loading;
mod missing;
mod near_miss;
mod opener;
mod parts;
mod stubs;
mod symbols;
mod versions;

pub(super) use missing::{Missing, not_found};

use super::device::{Code, Trap, lost_code};
use super::facts::{Facts, is_nvidias};
use super::home::Environment;
use super::{Checker, Finding, Subject, Survey, driver};
use crate::device::registration::{self, Fault};
use crate::formats::exports::{Exports, Reference};
use crate::formats::{Store, tables};
use crate::resolve::{Library, Process};
use crate::rules::{runtime_version, shared_modules, shared_state, weak_runtime};
use crate::toolkit::Discovery;
use foldhash::HashMap;
use opener::Opener;
use std::path::Path;
use std::sync::Arc;

/// A file as the loader would have it.
struct Loaded<'a, 'o> {
    opener: Opener<'a, 'o>,
    /// The file comes first.
    process: Process<'a>,
    /// Those of each library in `process`, and then of the opener's global scope.
    exports: Vec<Exports<'a>>,
    /// Whether any library in `process` has to do with CUDA.
    has_cuda: bool,
    discovery: Discovery,
}

impl<'a> Loaded<'a, '_> {
    /// The files that go with `exports`.
    fn scope(&self) -> impl Iterator<Item = &Library<'a>> {
        self.process.libraries.iter().chain(self.opener.global_scope())
    }

    /// How a library other than the first came to be loaded, as a line of detail.
    fn route(&self, index: usize) -> Option<String> {
        (index > 0)
            .then(|| format!("loaded by {}", self.process.chain(self.process.libraries[index].parent.unwrap_or(0))))
    }
}

pub(super) fn survey<'a>(root: Library<'a>, subject: &Subject, checker: &Checker, store: &'a Store) -> Survey {
    let request = &checker.request;
    let environment = if subject.package.is_none() { checker.environment_of(&subject.path) } else { None };
    let open = |path: &Path| subject.open(path, store).ok();
    let opener = Opener::new(&root, subject, environment.as_deref(), request, store, &open);
    let process = opener.start(root);
    let facts_of = |library: &Library| checker.facts.get(&library.file.path, || Facts::of(&Code::of(library), request));
    let facts: Vec<_> = process.libraries.iter().map(facts_of).collect();
    let loaded = Loaded {
        exports: process.libraries.iter().chain(opener.global_scope()).map(|it| Exports::of(it.elf)).collect(),
        has_cuda: facts.iter().any(|it| it.uses_cuda) || process.lost.iter().any(|(_, soname)| is_nvidias(soname)),
        discovery: Discovery::new(request.toolkit.clone()),
        opener,
        process,
    };
    let process = &loaded.process;
    let mut findings = loading::faults(&loaded);
    findings.extend(registration_faults(process, |index| facts[index].misfit.clone()));
    findings.extend(process.libraries.iter().filter_map(lost_code));
    findings.extend(versions::unmet(&loaded));
    findings.extend(symbols::unresolved(&loaded));
    findings.extend(stubs::faults(&loaded));
    findings.extend(parts::faults(&loaded));
    findings.extend(sprung_traps(&loaded, &facts));
    let by_rule = [
        ("runtime-version", Vec::from_iter(runtime_version::two_majors(process, None, ""))),
        ("weak-runtime", Vec::from_iter(weak_runtime::in_process(process))),
        ("shared-state", shared_state::in_process(process)),
    ];
    for (kind, found) in by_rule {
        findings.extend(found.into_iter().map(|finding| Finding::graded(kind, finding)));
    }
    let missing = missing::sort_out(&loaded, &mut findings);
    let driver = request.driver.or_else(|| installed_driver(&loaded, &missing));
    Survey { facts, findings, missing, driver }
}

impl Checker {
    fn environment_of(&self, file: &Path) -> Option<Arc<Environment>> {
        let dir = file.parent().filter(|dir| !dir.as_os_str().is_empty()).unwrap_or(Path::new("."));
        let root = self.environment_roots.get(dir, || Environment::root_above(dir));
        root.as_deref().map(|root| self.environments.get(root, || Environment::at(root)))
    }
}

/// The driver that the process has loaded, or that the runtime would open.
fn installed_driver(loaded: &Loaded, missing: &[Missing]) -> Option<u32> {
    let Loaded { opener, process, .. } = loaded;
    // Some Python packages have a library for each CUDA release, and choose one whose runtime is installed.
    let is_spare = opener.is_pythons() && missing.iter().any(|it| it.is_cudas);
    if !loaded.has_cuda || opener.package().is_some() || is_spare {
        return None;
    }
    let linked = process.libraries.iter().find(|library| library.soname() == driver::SONAME).cloned();
    driver::installed_at(&linked.or_else(|| opener.find(process, driver::SONAME, 0))?.file.path)
}

/// Whether the kernels of every module in `process` register. Of the files' code, it reads the first's only.
pub(crate) fn registers(process: &Process) -> bool {
    let misfit = |index: usize| if index == 0 { Code::of(&process.libraries[0]).misfit() } else { None };
    registration_faults(process, misfit).is_empty()
}

/// `misfit` gives that of the library with an index.
fn registration_faults(process: &Process, misfit: impl Fn(usize) -> Option<Finding>) -> Vec<Finding> {
    let files = registration::in_process(&Vec::from_iter(process.libraries.iter().map(|library| library.elf)));
    let faults = registration::faults(&files).into_iter().map(|(fault, ids)| {
        let kind = if matches!(fault, Fault::Shared { .. }) { "shared-modules" } else { "device-link" };
        Finding::fault(kind, shared_modules::describe(fault, &ids, |at| process.libraries[at].label()))
    });
    let self_contained = files.iter().enumerate().filter(|(_, file)| file.holds.is_subset(&file.covers));
    faults.chain(self_contained.filter_map(|(index, _)| misfit(index))).collect()
}

/// The traps that their own file uses, or that the loader binds another file to.
fn sprung_traps(loaded: &Loaded, facts: &[Arc<Facts>]) -> Vec<Finding> {
    let libraries = &loaded.process.libraries;
    let mut findings = Vec::new();
    for (index, facts) in facts.iter().enumerate() {
        let (mut used, mut exported) = (Vec::new(), HashMap::default());
        for trap in &facts.traps {
            let reference = Reference::to(&trap.symbol);
            let is_exported = loaded.exports[index].meets(&reference);
            if is_exported && loaded.exports[..index].iter().any(|earlier| earlier.meets(&reference)) {
                continue;
            }
            match &trap.user {
                Some(user) => used.push((trap, user.clone())),
                None if is_exported => _ = exported.insert(trap.symbol.as_slice(), trap),
                None => {}
            }
        }
        for (other, library) in libraries.iter().enumerate() {
            if exported.is_empty() || other == index {
                continue;
            }
            for import in tables::imports(library.elf) {
                let Some(&trap) = exported.get(import.name) else { continue };
                if trap.is_used_by(library.elf, &import, &loaded.exports[other]) {
                    exported.remove(import.name);
                    used.push((trap, library.label()));
                }
            }
        }
        used.sort_by_key(|(trap, _)| trap.cause);
        let by_cause = used.chunk_by(|first, second| first.0.cause == second.0.cause);
        findings.extend(by_cause.filter_map(|used| Trap::describe(&libraries[index].label(), used)));
    }
    findings
}
