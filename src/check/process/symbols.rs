//! References that nothing in a process meets.

use super::{Loaded, near_miss};
use crate::base::text::{brief_list, demangle, os, path, show, starts_with_any};
use crate::check::driver;
use crate::check::facts::is_nvidias;
use crate::check::finding::{Finding, says};
use crate::device::libraries::{self, CudaLibrary};
use crate::formats::exports::Reference;
use crate::formats::tables;
use crate::resolve::Library;
use crate::resolve::dependencies::unbound;
use crate::rules::{lazy_binding, string_abi};
use crate::toolkit::headers::version_introducing;
use std::collections::BTreeMap;

const KIND: &str = "unresolved";
const PYTHON: &str = "Py _Py";
/// What the symbols start with that other programs lend to their modules: Node.js, R, Ruby, Lua, Julia, Perl,
/// Tcl, Erlang and OCaml.
const OTHER_HOSTS: &str =
    "napi_ node_ uv_ _ZN2v8 _ZNK2v8 _ZN4node Rf_ R_ rb_ ruby_ lua jl_ ijl_ Perl_ PL_ Tcl_ enif_ caml_";

fn names<'a>(references: impl IntoIterator<Item = &'a Reference<'a>>) -> String {
    brief_list(references.into_iter().map(|reference| match reference.version() {
        Some(version) if !libraries::is_cuda_symbol(reference.name) => {
            format!("{}@{}", demangle(reference.name), show(os(version)))
        }
        _ => demangle(reference.name),
    }))
}

pub(super) fn unresolved(loaded: &Loaded) -> Vec<Finding> {
    let process = &loaded.process;
    let mut findings = Vec::new();
    let users = if loaded.has_cuda { process.libraries.len() } else { 1 };
    for (user, library) in process.libraries.iter().enumerate().take(users) {
        let mut references = unbound(library.elf, user, &loaded.exports);
        references.retain(|reference| !is_explained(loaded, user, reference));
        references.sort_by_key(|reference| reference.name);
        let wanted: Vec<_> = references.iter().map(|reference| reference.name).collect();
        let files = loaded.scope().map(|library| library.file);
        let other_abi = string_abi::among(&library.label(), &wanted, files, loaded.opener.store);
        let is_other_abi = other_abi.is_some();
        findings.extend(other_abi.map(|finding| Finding::fault("string-abi", finding)));
        if !loaded.has_cuda {
            break;
        }
        let (mut by_supplier, mut others) = (BTreeMap::<_, Vec<_>>::new(), Vec::new());
        for reference in references.into_iter().filter(|reference| !may_be_in_lost(loaded, library, reference)) {
            match libraries::is_cuda_symbol(reference.name) {
                true => by_supplier.entry(supplier(&reference).map(|it| it.name)).or_default().push(reference),
                false => others.push(reference),
            }
        }
        findings.extend(by_supplier.values().map(|references| of_cuda(loaded, user, references)));
        if !is_other_abi {
            findings.extend(of_others(loaded, user, others));
        }
    }
    findings
}

fn supplier(reference: &Reference) -> Option<&'static CudaLibrary> {
    libraries::suggest(reference.name).first().copied()
}

/// Whether another finding covers it, or the program that opens the file supplies it.
fn is_explained(loaded: &Loaded, user: usize, reference: &Reference) -> bool {
    let Loaded { opener, process, .. } = loaded;
    let is_of_host = starts_with_any(reference.name, OTHER_HOSTS)
        || !opener.has_interpreter && starts_with_any(reference.name, PYTHON);
    let provider = reference.library().and_then(|soname| process.libraries.iter().find(|it| it.soname() == soname));
    let lacks_version = |provider: &Library| {
        let defined = tables::versions_defined(provider.elf);
        !defined.is_empty() && reference.version().is_some_and(|version| !defined.contains(&version))
    };
    reference.name.starts_with(libraries::REGISTER_PREFIX)
        || is_of_host && !tables::is_program(process.libraries[0].elf)
        || provider.is_some_and(lacks_version)
        || opener.is_substitute(&process.libraries[user])
}

/// Whether a library that was not found may define it.
fn may_be_in_lost(loaded: &Loaded, user: &Library, reference: &Reference) -> bool {
    let mut lost = loaded.process.lost.iter().map(|&(_, soname)| soname);
    if let Some(soname) = reference.library() {
        return lost.any(|lost| lost == soname);
    }
    // These export their own C functions, and all else only to each other.
    let is_plain = |library: &CudaLibrary| {
        library.is_driver()
            || !is_nvidias(user.soname())
                && (library.is_numbered_as_cuda() || matches!(library.name, "cufft" | "curand" | "cusparse" | "nccl"))
    };
    lost.any(|soname| match libraries::of_file(path(soname)) {
        Some(library) if libraries::is_cuda_symbol(reference.name) => {
            libraries::suggest(reference.name).contains(&library)
        }
        Some(library) => !is_plain(library),
        None => true,
    })
}

/// The finding for `references`, which all look like one CUDA library's.
fn of_cuda(loaded: &Loaded, user: usize, references: &[Reference]) -> Finding {
    let library = &loaded.process.libraries[user];
    let (label, names) = (library.label(), names(references));
    let symbols: Vec<_> = references.iter().map(|reference| reference.name).collect();
    let supplier = references.first().and_then(supplier);
    let found = loaded.scope().find(|it| supplier.is_some() && libraries::of_file(path(it.soname())) == supplier);
    let help = match (supplier, found) {
        (Some(supplier), Some(found)) if supplier.name == "cuda" => return old_driver(loaded, user, found, &symbols),
        (_, None) if opens_driver(library, &symbols) && binds_at_load(library, &symbols) => {
            return Finding::fault("lazy-binding", lazy_binding::describe(&label, &symbols));
        }
        (_, None) if opens_driver(library, &symbols) => {
            let message = format!("{label} must open the driver's library before it calls {names}");
            return Finding::note("lazy-binding", says(message));
        }
        (_, Some(found)) => format!("{} is too old; load the release that it was built for", found.label()),
        (Some(supplier), None) => format!("add -l{} to its link", supplier.name),
        (None, None) => "link it through cudald, with every object that its device link covers".into(),
    };
    let finding =
        says(format!("{label} needs {names}, which nothing that it loads defines")).details(loaded.route(user));
    Finding::fault(KIND, finding.help(help))
}

/// Whether `user` seems to leave `symbols` undefined on purpose, as go-nvml does.
fn opens_driver(user: &Library, symbols: &[&[u8]]) -> bool {
    symbols.iter().all(|symbol| lazy_binding::is_drivers(symbol))
        && user.elf.symbols().any(|symbol| symbol.name == b"dlopen")
}

fn binds_at_load(user: &Library, symbols: &[&[u8]]) -> bool {
    tables::binds_now(user.elf)
        || tables::imports(user.elf).any(|import| !import.is_call && symbols.contains(&import.name))
}

fn old_driver(loaded: &Loaded, user: usize, driver: &Library, symbols: &[&[u8]]) -> Finding {
    let from_headers = || {
        let mut includes = loaded
            .discovery
            .installs(Vec::new())
            .flat_map(|install| install.library_dirs())
            .map(|dir| dir.join("../include"));
        includes.find_map(|dir| symbols.iter().filter_map(|symbol| version_introducing(symbol, &dir)).max())
    };
    let release = symbols.iter().filter_map(|symbol| driver::release_of(symbol)).max().or_else(from_headers);
    let release = release.map_or("the CUDA release of the headers".into(), |it| format!("CUDA {it}"));
    let finding =
        says(format!("the driver {} lacks {}", driver.label(), brief_list(symbols.iter().map(|it| demangle(it)))))
            .detail(format!("needed by {}", loaded.process.chain(user)))
            .help(format!("install a driver that supports {release}, or compile with older headers"));
    Finding::fault(driver::KIND, finding)
}

/// The findings for references that are not CUDA's.
fn of_others(loaded: &Loaded, user: usize, references: Vec<Reference>) -> Vec<Finding> {
    let Loaded { opener, process, .. } = loaded;
    let label = process.libraries[user].label();
    let is_program = tables::is_program(process.libraries[0].elf);
    // A file nearby may be the program that opens this one, or be opened before it with RTLD_GLOBAL.
    let suppliers = match opener.tree() {
        Some(tree) if !is_program && !references.is_empty() => {
            tree.suppliers(&references, &Vec::from_iter(loaded.scope().map(Library::soname)))
        }
        _ => vec![None; references.len()],
    };
    let (lent, unmet): (Vec<_>, Vec<_>) = references.iter().zip(suppliers).partition(|(_, path)| path.is_some());
    let mut findings = Vec::new();
    if let Some((_, Some(path))) = lent.first() {
        let finding =
            says(format!("{label} needs {}, and loads nothing that defines it", names(lent.iter().map(|it| it.0))))
                .detail(format!("{} does, so that must be loaded first", show(opener.subject.name_of(path))));
        findings.push(Finding::gap(KIND, finding));
    }
    let unmet: Vec<_> = unmet.into_iter().map(|(reference, _)| reference).collect();
    if unmet.is_empty() {
        return findings;
    }
    let finding = says(format!("{label} needs {}, which nothing that it loads defines", names(unmet.iter().copied())))
        .details(loaded.route(user));
    let is_of_substitute = |reference: &&Reference| {
        loaded.scope().any(|library| Some(library.soname()) == reference.library() && opener.is_substitute(library))
    };
    findings.push(match unmet.iter().take(3).find_map(|reference| near_miss::find(loaded, reference)) {
        _ if unmet.iter().all(is_of_substitute) => {
            Finding::gap(KIND, finding.detail("the machine on which the package is installed may have it"))
        }
        Some((other, name)) => Finding::fault(
            KIND,
            finding
                .detail(format!(
                    "{} has {name} instead, so it is another release than {label} was built for",
                    other.label()
                ))
                .help(format!("build {label} against it, or install the release that it was built for")),
        ),
        None if is_program => {
            Finding::fault(KIND, finding.help("load the releases of its libraries that it was built for"))
        }
        None => Finding::fault(
            KIND,
            finding.help(
                "link it with the library that defines that, or check it in one directory with the program that does",
            ),
        ),
    });
    findings
}
