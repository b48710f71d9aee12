//! References that nothing in a process meets.

use super::Finding;
use crate::base::Diagnostic;
use crate::base::text::{brief_list, demangle, path};
use crate::device::libraries;
use crate::formats::tables;
use crate::resolve::{Library, Process};
use crate::rules::lazy_binding;
use crate::toolkit::Discovery;
use crate::toolkit::headers::version_introducing;
use std::collections::{BTreeMap, BTreeSet};

/// Whether `user` seems to leave `symbols` undefined on purpose, as go-nvml does.
fn opens_driver(user: &Library, symbols: &[&[u8]]) -> bool {
    symbols.iter().all(|symbol| lazy_binding::is_drivers(symbol))
        && user.elf.symbols().any(|symbol| symbol.name == b"dlopen")
}

fn binds_at_load(user: &Library, symbols: &[&[u8]]) -> bool {
    tables::binds_now(user.elf)
        || tables::imports(user.elf).any(|import| !import.is_call && symbols.contains(&import.name))
}

/// The CUDA symbols that nothing in the process defines.
pub(super) fn cuda_symbols(process: &Process, discovery: &Discovery) -> Vec<Finding> {
    let mut wanted: BTreeMap<&[u8], BTreeSet<usize>> = BTreeMap::new();
    for (index, library) in process.libraries.iter().enumerate() {
        let needed = library.elf.symbols().filter(|symbol| symbol.is_needed() && !symbol.weak);
        for symbol in needed.filter(|symbol| libraries::is_cuda_symbol(symbol.name)) {
            wanted.entry(symbol.name).or_default().insert(index);
        }
    }
    for library in &process.libraries {
        library.elf.symbols().filter(|symbol| symbol.is_defined()).for_each(|symbol| _ = wanted.remove(symbol.name));
    }
    let lost: Vec<_> = process.lost.iter().map(|(_, soname)| libraries::of_file(path(soname))).collect();
    let mut by_user: BTreeMap<_, Vec<&[u8]>> = BTreeMap::new();
    for (symbol, users) in wanted {
        let suppliers = libraries::suggest(symbol);
        let may_be_in_lost = lost.iter().any(|it| it.is_none_or(|library| suppliers.contains(&library)));
        // A missing device link has its own finding.
        if !may_be_in_lost && !symbol.starts_with(libraries::REGISTER_PREFIX) {
            let supplier = suppliers.first().map(|library| library.name);
            users.into_iter().for_each(|user| by_user.entry((user, supplier)).or_default().push(symbol));
        }
    }
    let describe = |((user, supplier), symbols): ((usize, Option<&str>), Vec<&[u8]>)| {
        let library = &process.libraries[user];
        let (user, names) = (process.chain(user), brief_list(symbols.iter().map(|symbol| demangle(symbol))));
        let is_supplier =
            |it: &&Library| libraries::of_file(path(it.soname())).is_some_and(|it| Some(it.name) == supplier);
        match (supplier, process.libraries.iter().find(is_supplier)) {
            (Some("cuda"), Some(driver)) => {
                let mut includes =
                    discovery.installs(Vec::new()).flat_map(|it| it.library_dirs()).map(|it| it.join("../include"));
                let version =
                    includes.find_map(|dir| symbols.iter().filter_map(|it| version_introducing(it, &dir)).max());
                let release = version.map_or("the CUDA release of the headers".into(), |it| format!("CUDA {it}"));
                let finding = Diagnostic::error(format!("the driver {} lacks {names}", driver.label()))
                    .detail(format!("needed by {user}"))
                    .help(format!("install a driver that supports {release}, or compile with older headers"));
                Finding::fault("driver-version", finding)
            }
            (_, None) if opens_driver(library, &symbols) => match binds_at_load(library, &symbols) {
                true => Finding::fault("lazy-binding", lazy_binding::describe(&library.label(), &symbols)),
                false => Finding::note(
                    "lazy-binding",
                    format!("{user} must open the driver's library before it calls {names}"),
                ),
            },
            (_, loaded) => Finding::fault(
                "unresolved",
                Diagnostic::error(format!("{user} needs {names}, which nothing that it loads defines")).help(
                    match (supplier, loaded) {
                        (_, Some(loaded)) => {
                            format!("{} is too old; load the release that it was built for", loaded.label())
                        }
                        (Some(name), None) => format!("add -l{name} to its link, or link it through cudald"),
                        (None, None) => "link it through cudald, with every object that its device link covers".into(),
                    },
                ),
            ),
        }
    };
    by_user.into_iter().map(describe).collect()
}
