//! `host-libraries`: the libraries around CUDA's are absent, hidden from the linker or too old.
//!
//! Each repair follows a link that has failed with the matching complaint.

mod cxx_runtime;

pub(crate) use cxx_runtime::in_process;

use super::{Proposal, Rule};
use crate::base::Diagnostic;
use crate::base::text::{base_name, brief_list, os, path, prefixed, show, unicode};
use crate::cmdline::Flavor;
use crate::device::libraries::{self, CudaLibrary};
use crate::facts::Context;
use crate::facts::advice::{self, LinkItems};
use crate::plan::{Doubt, Edit, Repair};
use crate::resolve::Library;
use serde_json::json;

pub(super) const RULE: Rule = Rule { repair, review: newer_c_headers, ..Rule::named("host-libraries") };

fn repair<'a>(context: &Context<'a, '_>) -> Proposal<'a> {
    if context.is_probe() {
        return Ok(None);
    }
    match show_system_libraries(context).or_else(|| excuse_driver(context)) {
        Some(repair) => Ok(Some(repair)),
        None => cxx_runtime::replace_older(context),
    }
}

/// nvcc defines `_GNU_SOURCE`, under which the headers of glibc 2.38 and later rename these functions.
fn newer_c_headers(context: &Context) -> Vec<Diagnostic> {
    let link = context.link;
    let finding = ["strtol", "strtoul", "strtoll", "strtoull", "sscanf", "fscanf"].into_iter().find_map(|function| {
        let state = link.symbol(format!("__isoc23_{function}").as_bytes());
        let user = link.units[state.users.filter(|_| state.definition.is_none())?.0 as usize].source.label();
        let finding = Diagnostic::on_failure(format!("{user} was compiled for a newer glibc than this link has"))
            .detail(format!("it needs __isoc23_{function}, which came with glibc 2.38"))
            .help("give nvcc, with -ccbin, the compiler that does this link, so that both use one sysroot");
        Some(finding)
    });
    Vec::from_iter(finding)
}

/// Only GNU ld opens the dependencies of shared libraries, to see that they lack nothing.
fn follows_dependencies(context: &Context) -> bool {
    let (flavor, options) = (context.link.line.flavor, &context.link.line.options);
    flavor == Flavor::Bfd && !options.allow_shlib_undefined && (!options.shared || options.forbid_shlib_undefined)
}

fn undefined_references(failure: &str) -> impl Iterator<Item = &str> {
    failure.lines().filter(|line| line.contains("undefined reference to"))
}

/// conda's Python passes `-B compiler_compat`, whose linker does not look where the loader does.
fn show_system_libraries<'a>(context: &Context<'a, '_>) -> Option<Repair<'a>> {
    let (link, options) = (context.link, &context.link.line.options);
    // A compiler driver turns each -B into a -L as well.
    let linker_dir = options.library_dirs.iter().find(|dir| dir.ends_with("compiler_compat"))?;
    let is_at_risk = follows_dependencies(context) && link.kept_libraries().next().is_some();
    let failure =
        is_at_risk.then(|| context.failure(Doubt::Whether("conda's linker finds the system's libraries")))??;
    undefined_references(failure).next()?;
    let mut sonames = failure.lines().filter_map(|line| line.split_once(", needed by ")?.0.rsplit(' ').next());
    let system_dirs = context.machine.system_dirs(link.target());
    let (soname, dir) = sonames.find_map(|soname| {
        let mut dirs =
            system_dirs.iter().filter(|dir| !options.rpath_links.iter().any(|known| known == dir.as_os_str()));
        Some((
            soname,
            dirs.find(|dir| link.store.open(&dir.join(soname)).is_ok_and(|file| context.suits_machine(file)))?,
        ))
    })?;
    Some(Repair {
        summary: format!(
            "added -rpath-link {}: the linker in {} does not find {}",
            show(dir),
            show(linker_dir),
            show(soname)
        ),
        evidence: json!({ "library": unicode(dir.join(soname)), "linker_dir": unicode(linker_dir) }),
        edits: vec![Edit::insert(link.line.args.len(), vec!["-rpath-link".into(), dir.into()])],
        lasting_fix: advice::append(context, &LinkItems::flags([prefixed("-Wl,-rpath-link,", dir)]), None),
        warning: None,
    })
}

/// A Jetson's driver needs libraries that a container is given only when it runs with the GPU.
fn excuse_driver<'a>(context: &Context<'a, '_>) -> Option<Repair<'a>> {
    let process = follows_dependencies(context).then(|| context.link.process())?;
    let is_driver = |library: &&Library| libraries::of_file(path(library.soname())).is_some_and(CudaLibrary::is_driver);
    let driver_above = |index: usize| process.ancestry(index).find(is_driver);
    let lost: Vec<_> = process.lost.iter().filter(|&&(user, _)| driver_above(user).is_some()).collect();
    let driver = driver_above(lost.first()?.0)?;
    let failure = context.failure(Doubt::Whether("the linker misses the driver's own libraries"))?;
    // The flag excuses every shared library, so it must hide no other's fault.
    let parts = process.libraries.iter().enumerate().filter(|&(index, _)| driver_above(index).is_some());
    let names: Vec<_> = parts.map(|(_, part)| format!("{}: undefined", show(os(base_name(&part.file.path))))).collect();
    let mut blames_driver = undefined_references(failure).map(|line| names.iter().any(|name| line.contains(name)));
    // A dry run has no messages.
    if !(blames_driver.next().unwrap_or(failure.is_empty()) && blames_driver.all(|blames| blames)) {
        return None;
    }
    let absent = || lost.iter().map(|(_, soname)| show(os(soname)));
    Some(Repair {
        summary: format!(
            "added --allow-shlib-undefined: the driver {} needs {}, which only a machine with its GPU has",
            driver.label(),
            brief_list(absent())
        ),
        evidence: json!({ "library": unicode(driver.file.name()), "not_found": Vec::from_iter(absent()) }),
        edits: vec![Edit::insert(context.link.line.args.len(), vec!["--allow-shlib-undefined".into()])],
        lasting_fix: advice::append(context, &LinkItems::flags(["-Wl,--allow-shlib-undefined"]), None),
        warning: None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::facts::fake::{Binary, FakeMachine};

    #[test]
    fn renamed_functions_show_newer_headers() {
        let machine = FakeMachine::default()
            .file("kernel.o", Binary::object().needs("__isoc23_strtol"))
            .file("old.so", Binary::shared("libc.so.6").defines("strtol"))
            .file("new.so", Binary::shared("libc.so.6").defines("__isoc23_strtol"));
        assert!(machine.reviewed(RULE.review, "kernel.o old.so").contains("kernel.o was compiled for a newer glibc"));
        assert_eq!(machine.reviewed(RULE.review, "kernel.o new.so"), "");
    }
}
