//! The libraries that the loader does not find.

use super::Loaded;
use super::opener::{is_of_driver, is_of_framework};
use crate::base::text::{brief_list, count, os, quote, show, split_dirs};
use crate::check::facts::is_nvidias;
use crate::check::finding::{Finding, says};
use crate::formats::tables;
use std::collections::{BTreeMap, BTreeSet};

/// How many libraries a note explains one by one.
const MOST_EXPLAINED: usize = 12;

/// A library that was not found, and so not checked.
pub(in crate::check) struct Missing {
    pub soname: String,
    /// It is NVIDIA's or a framework's, and not the driver's.
    pub is_cudas: bool,
    user: String,
    /// The program that therefore does not start.
    program: Option<String>,
    help: Option<String>,
}

/// Returns the lost libraries of which nothing more is known. For the others it adds a finding, if one is due.
pub(super) fn sort_out(loaded: &Loaded, findings: &mut Vec<Finding>) -> Vec<Missing> {
    let Loaded { opener, process, .. } = loaded;
    let (mut missing, mut declared) = (Vec::new(), Vec::new());
    let root = &process.libraries[0];
    for &(index, soname) in &process.lost {
        let (user, name) = (&process.libraries[index], show(os(soname)));
        let is_cudas = !is_of_driver(soname) && (is_nvidias(soname) || is_of_framework(soname));
        if is_of_driver(soname) && opener.request.driver.is_some() {
            continue;
        }
        if let Some(requirement) = opener.requirement_for(soname) {
            declared.push(format!("{name} ({})", show(&requirement.name)));
            continue;
        }
        if is_cudas
            && let Some((package, required)) = opener.environment.and_then(|it| it.promise_of(soname, &user.file.path))
        {
            let finding = says(format!("{name} is not found, although {} requires {}", show(package), show(required)))
                .detail(format!("{} needs it, and so does not load", user.label()))
                .help(format!("install the release of {} that {} asks for", show(required), show(package)));
            findings.push(Finding::fault("not-found", finding));
        }
        let program = (tables::is_program(root.elf) && opener.package().is_none()).then(|| root.label());
        missing.push(Missing {
            soname: name,
            is_cudas,
            user: user.label(),
            program,
            help: cure(loaded, index, soname),
        });
    }
    if !declared.is_empty() {
        let message = format!("left to the package's dependencies: {}", brief_list(declared));
        findings.push(Finding::note("dependency", says(message)));
    }
    missing
}

fn cure(loaded: &Loaded, user: usize, soname: &[u8]) -> Option<String> {
    let Loaded { opener, process, .. } = loaded;
    let (library, name) = (&process.libraries[user], show(os(soname)));
    if is_of_driver(soname) {
        return Some(format!("{name} comes with the driver; --driver RELEASE stands for it"));
    }
    if let Some(path) = opener.tree().and_then(|tree| tree.nearest(soname, &library.file.path)) {
        let path = opener.subject.name_of(path);
        return Some(format!("no run path of {} leads to {}", library.label(), show(path)));
    }
    if opener.package().is_some() {
        let mut run_path = [library.dynamic.rpath, library.dynamic.runpath].into_iter().flatten().flat_map(split_dirs);
        let outside = run_path.find(|dir| dir.is_absolute());
        let why = outside.map(|dir| format!("; the run path {} leads nowhere once it is installed", show(dir)));
        return Some(format!("bundle {name}, or declare the package that has it{}", why.unwrap_or_default()));
    }
    if !is_nvidias(soname) {
        return None;
    }
    let mut dirs = loaded.discovery.installs(Vec::new()).flat_map(|install| install.library_dirs());
    let dir = if opener.is_local() { dirs.find(|dir| dir.join(os(soname)).is_file()) } else { None };
    Some(match dir.map(quote) {
        Some(dir) if is_nvidias(library.soname()) => format!("set LD_LIBRARY_PATH={dir}"),
        Some(dir) => format!("link {} with -Wl,-rpath,{dir}, or set LD_LIBRARY_PATH={dir}", library.label()),
        None => format!("install {name}, and put its directory in the run path or in LD_LIBRARY_PATH"),
    })
}

/// One note for all that is `missing`.
pub(in crate::check) fn not_found<'m>(missing: impl IntoIterator<Item = &'m Missing>) -> Option<Finding> {
    let (mut order, mut by_name) = (Vec::new(), BTreeMap::<_, Vec<_>>::new());
    for library in missing {
        let same = by_name.entry(&library.soname).or_default();
        if same.is_empty() {
            order.push(library);
        }
        same.push(library);
    }
    order.first()?;
    order.sort_by_key(|library| !library.is_cudas);
    let names = brief_list(order.iter().map(|library| &library.soname));
    let mut finding = says(format!("not found here, and so not checked: {names}"));
    for Missing { soname, user, program, help, .. } in order.iter().take(MOST_EXPLAINED) {
        let users: BTreeSet<_> = by_name[soname].iter().map(|library| &library.user).collect();
        let others =
            if users.len() > 1 { format!(" and {}", count(users.len() - 1, "other file")) } else { String::new() };
        let outcome = program.as_ref().map(|program| format!(", so {program} does not start")).unwrap_or_default();
        finding = finding.detail(format!("{soname} is needed by {user}{others}{outcome}"));
        if let Some(help) = help.as_ref().filter(|help| !finding.help.contains(help)) {
            finding = finding.help(help);
        }
    }
    Some(Finding::gap("not-found", finding))
}
