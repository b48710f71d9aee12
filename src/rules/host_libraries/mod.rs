//! `host-libraries`: the libraries around CUDA's are absent, hidden from the linker or too old.
//!
//! Each repair follows a link that has failed with the matching complaint.

mod cxx_runtime;
mod sysroot;

use super::{Proposal, Rule, Stage};
use crate::base::Diagnostic;
use crate::base::text::{base_name, brief_list, os, path, prefixed, show, unicode};
use crate::cmdline::Flavor;
use crate::device::libraries::{self, CudaLibrary};
use crate::facts::Context;
use crate::facts::advice::{self, LinkItems};
use crate::plan::{Change, Finding, Premise, Repair};
use crate::resolve::Library;
use serde_json::json;
use std::path::PathBuf;

pub(super) const RULE: Rule =
    Rule { stage: Stage::Find, repair, review: newer_c_headers, ..Rule::named("host-libraries") };

fn repair<'a>(context: &Context<'a, '_>) -> Proposal<'a> {
    if context.is_probe() {
        return Ok(None);
    }
    if !context.link.inputs.missing.is_empty() {
        return sysroot::leave(context);
    }
    match show_system_libraries(context).or_else(|| excuse_driver(context)) {
        Some(repair) => Ok(Some(repair)),
        None => cxx_runtime::replace_older(context),
    }
}

/// nvcc defines `_GNU_SOURCE`, under which the headers of glibc 2.38 and later rename these functions.
fn newer_c_headers(context: &Context) -> Vec<Finding> {
    let link = context.link;
    if !link.inputs.missing.is_empty() {
        return Vec::new();
    }
    let finding = ["strtol", "strtoul", "strtoll", "strtoull", "sscanf", "fscanf"].into_iter().find_map(|function| {
        let state = link.symbol(format!("__isoc23_{function}").as_bytes());
        let (Some((user, _)), None) = (state.users, state.definition) else { return None };
        let user = link.units[user as usize].source.label();
        let finding = Diagnostic::on_failure(format!("{user} was compiled for a newer glibc than this link has"))
            .detail(format!("it needs __isoc23_{function}, which came with glibc 2.38"))
            .help("give nvcc, with -ccbin, the compiler that does this link, so that both use one sysroot");
        Some(finding)
    });
    super::certain(finding)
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
    if !follows_dependencies(context) {
        return None;
    }
    let mut dirs = context.machine.system_dirs(link.target());
    dirs.retain(|dir| !options.rpath_links.iter().any(|known| known == dir.as_os_str()));
    let is_on_line = |soname: &[u8]| link.kept_libraries().any(|library| library.soname() == soname);
    let needed = link.process().libraries.iter().flat_map(|library| &library.dynamic.needed);
    let (soname, dir, premise) = needed.filter(|soname| !is_on_line(soname)).find_map(|&soname| {
        let has_it = |dir: &&PathBuf| link.store.open(&dir.join(os(soname))).is_ok_and(|it| context.suits_machine(it));
        let (dir, complaint) = (dirs.iter().find(has_it)?, format!(" {}, needed by ", show(os(soname))));
        let premise = Premise::link_fails("conda's linker finds the system's libraries", move |messages| {
            messages.contains(&complaint) && undefined_references(messages).next().is_some()
        });
        Some((os(soname), dir, context.unless_refuted(premise)?))
    })?;
    Some(
        Repair::new(
            format!(
                "added -rpath-link {}: the linker in {} does not find {}",
                show(dir),
                show(linker_dir),
                show(soname)
            ),
            json!({ "library": unicode(dir.join(soname)), "linker_dir": unicode(linker_dir) }),
            vec![Change::add_options(link, vec!["-rpath-link".into(), dir.into()])],
            advice::append(context, &LinkItems::flags([prefixed("-Wl,-rpath-link,", dir)]), None),
        )
        .resting_on(premise),
    )
}

/// A Jetson's driver needs libraries that a container is given only when it runs with the GPU.
fn excuse_driver<'a>(context: &Context<'a, '_>) -> Option<Repair<'a>> {
    let process = follows_dependencies(context).then(|| context.link.process())?;
    let is_driver = |library: &&Library| libraries::of_file(path(library.soname())).is_some_and(CudaLibrary::is_driver);
    let driver_above = |index: usize| process.ancestry(index).find(is_driver);
    let lost: Vec<_> = process.lost.iter().filter(|&&(user, _)| driver_above(user).is_some()).collect();
    let driver = driver_above(lost.first()?.0)?;
    // The flag excuses every shared library, so it must hide no other's fault.
    let parts = process.libraries.iter().enumerate().filter(|&(index, _)| driver_above(index).is_some());
    let names: Vec<_> = parts.map(|(_, part)| format!("{}: undefined", show(os(base_name(&part.file.path))))).collect();
    let premise = context.unless_refuted(Premise::link_fails(
        "the linker misses the driver's own libraries",
        move |messages| {
            let mut lines = undefined_references(messages).peekable();
            lines.peek().is_some() && lines.all(|line| names.iter().any(|name| line.contains(name)))
        },
    ))?;
    let absent = || lost.iter().map(|(_, soname)| show(os(soname)));
    Some(
        Repair::new(
            format!(
                "added --allow-shlib-undefined: the driver {} needs {}, which only a machine with its GPU has",
                driver.label(),
                brief_list(absent())
            ),
            json!({ "library": unicode(driver.file.name()), "not_found": Vec::from_iter(absent()) }),
            vec![Change::add_options(context.link, vec!["--allow-shlib-undefined".into()])],
            advice::append(context, &LinkItems::flags(["-Wl,--allow-shlib-undefined"]), None),
        )
        .resting_on(premise),
    )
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
