//! Supplying, from a program's link, the device link that a shared library lacks.

use crate::base::text::{list, unicode};
use crate::base::{Diagnostic, Severity};
use crate::device::Module;
use crate::device::libraries::{self, is_registration_symbol};
use crate::device::module::module_ids;
use crate::facts::Context;
use crate::facts::supply::Kinds;
use crate::formats::Archive;
use crate::plan::change::front;
use crate::plan::{Change, LastingFix, Repair};
use crate::rules::Proposal;
use serde_json::json;
use std::collections::BTreeSet;

/// One module of each shared library.
fn in_libraries<'m, 'a>(modules: &'m [Module<'a>]) -> impl Iterator<Item = &'m Module<'a>> {
    let mut seen = BTreeSet::new();
    modules.iter().filter(move |module| !module.elf.is_relocatable() && seen.insert(module.source.data.as_ptr()))
}

/// The note for the libraries among the sources of `modules`.
pub(super) fn note(modules: &[Module]) -> Option<Diagnostic> {
    // A library that cudald has given a device link works by itself.
    let unlinked = in_libraries(modules).filter(|module| module_ids(module.elf).1.is_empty());
    let libraries: BTreeSet<_> = unlinked.map(|module| module.source.label()).collect();
    (!libraries.is_empty()).then(|| {
        let names = list(libraries);
        Diagnostic::new(Severity::Note, format!("this link supplies the device link that {names} lacks"))
            .detail("the library itself still fails in any other program, as when Python opens it alone")
            .help(format!(
                "link {names} again, through cudald: the lasting cure is a device link in the library's own link"
            ))
    })
}

/// A library with a static runtime of its own crashes at load on a device link that was
/// registered with the shared one.
pub(super) fn match_runtime<'a>(context: &Context<'a, '_>, modules: &[Module<'a>]) -> Proposal<'a> {
    let has_own_runtime = |module: &&Module| {
        let mut needed = module.elf.symbols().filter(|symbol| symbol.is_needed());
        !needed.any(|symbol| symbol.name.starts_with(b"__cuda") && !is_registration_symbol(symbol.name))
    };
    let (Some(module), Some(runtime)) = (in_libraries(modules).find(has_own_runtime), libraries::named(b"cudart"))
    else {
        return Ok(None);
    };
    let library = module.source.label();
    let impossible = |reason: String| {
        Diagnostic::error(format!("{library} has no device link, and cannot be given one from this link"))
            .detail(format!("it holds the static CUDA runtime, and {reason}"))
            .help("link that library itself through cudald, or this program with -lcudart_static")
    };
    let archive = match context.cuda_inputs().find(|(it, _)| *it == runtime) {
        Some((_, file)) if Archive::parse(file).is_some() => return Ok(None),
        Some((_, file)) => return Err(impossible(format!("would crash on one that uses {}", file.label())).into()),
        None => context.suppliers(runtime, Kinds::Static, None).next(),
    };
    let archive = archive.ok_or_else(|| impossible("no libcudart_static.a is found".into()))?;
    Ok(Some(Repair::new(
        format!("added {}: the device link for {library} must use the static runtime", archive.label()),
        json!({ "library": unicode(archive.name()), "needed_by": library }),
        vec![Change::add_library_before(context.link, archive, front(context.link))],
        LastingFix::new(
            "set CUDA_RESOLVE_DEVICE_SYMBOLS on the shared library",
            "give the shared library a device link of its own",
            "add the output of nvcc -dlink to the shared library's link",
        ),
    )))
}
