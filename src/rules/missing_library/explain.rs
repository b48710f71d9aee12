//! What `missing-library` says of the CUDA symbols that it could not supply.

use super::{may_be_left_to_program, must_not_add, open_needs};
use crate::base::{Diagnostic, Severity};
use crate::cmdline::Flavor;
use crate::device::libraries::{CudaLibrary, suggest};
use crate::facts::Context;
use crate::facts::needs::{Need, Wanted};
use crate::facts::supply::{Kinds, is_archive};
use crate::formats::File;
use crate::plan::Finding;

/// One finding for each library whose symbols stay unresolved.
pub(super) fn explain_all(context: &Context) -> Vec<Finding> {
    let mut by_library: Vec<(&'static CudaLibrary, Vec<&Need>)> = Vec::new();
    for need in open_needs(context) {
        let Some(&library) = suggest(need.symbol).first() else { continue };
        match by_library.iter_mut().find(|(known, _)| *known == library) {
            Some((_, needs)) => needs.push(need),
            None => by_library.push((library, vec![need])),
        }
    }
    by_library.retain(|(library, _)| {
        context.may_gain_libraries() && (library.is_driver() || !may_be_left_to_program(context))
    });
    by_library.iter().filter_map(|(library, needs)| explain(context, library, needs)).collect()
}

fn explain<'a>(context: &Context<'a, '_>, library: &'static CudaLibrary, needs: &[&Need<'a>]) -> Option<Finding> {
    let link = context.link;
    let wanted = Wanted::new(needs.iter().copied());
    let present = context.present(library);
    // Another rule would have used it, had that not been turned off.
    if present.and_then(|file| wanted.met_by(file, link.store)).is_some_and(|need| !need.of_library) {
        return None;
    }
    let files = || context.suppliers(library, Kinds::SharedThenStatic, None);
    let provider = files().find_map(|file| Some((file, wanted.met_by(file, link.store)?)));
    let will_link = link.line.options.shared && !link.line.options.no_undefined;
    let will_fail = |need: &Need| !will_link && (!need.of_library || link.line.flavor == Flavor::Bfd);
    let need = match provider {
        Some((_, need)) => need,
        None => needs.iter().find(|need| is_genuine(context, library, need, will_fail(need)))?,
    };
    let finding = match (present, provider.map(|(file, _)| file)) {
        (Some(file), other) => not_provided(library, need, file, other),
        (None, _) if must_not_add(context, library) => {
            Diagnostic::warning(format!("{}, which is in the driver's lib{}", need.describe(), library.name))
                .detail("it is not added: the library would then not load on a machine without a driver")
                .help(format!("pass -l{} if that is what you want", library.name))
        }
        (None, Some(file)) => wrong_kind(library, need, file),
        (None, None) => not_found(context, library, need),
    };
    let will_fail = will_fail(need);
    let severity = if will_fail { Severity::Error } else { Severity::Warning };
    Some(need.premise().finding(Diagnostic { severity, only_on_failure: will_fail, ..finding }))
}

/// Whether a symbol that no file defines is to be taken for CUDA's all the same. A plug-in may expect
/// a name that merely looks like CUDA's from the program that loads it, so a link that succeeds needs more proof.
fn is_genuine(context: &Context, library: &'static CudaLibrary, need: &Need, will_fail: bool) -> bool {
    let is_absent = || context.suppliers(library, Kinds::SharedThenStatic, None).next().is_none();
    need.symbol.starts_with(b"__")
        || need.user_library().is_some()
        || will_fail && need.in_cuda_link
        || (will_fail || need.in_cuda_link) && !library.has_common_prefix() && is_absent()
        || is_declared(context, library, need)
}

/// Whether the toolkit's headers declare the symbol.
fn is_declared(context: &Context, library: &CudaLibrary, need: &Need) -> bool {
    let header = match library.name {
        "cuda" => "cuda.h",
        "cudart" => "cuda_runtime_api.h",
        _ => return false,
    };
    let name = need.symbol.strip_suffix(b"_ptsz").or(need.symbol.strip_suffix(b"_ptds")).unwrap_or(need.symbol);
    let dirs = context.installs().flat_map(|install| context.machine.library_dirs(&install, context.link.target()));
    dirs.filter_map(|dir| context.machine.header_near(&dir, header)).any(|text| has_word(&text, name))
}

fn has_word(text: &[u8], word: &[u8]) -> bool {
    let is_break = |at: usize| text.get(at).is_none_or(|&byte| !byte.is_ascii_alphanumeric() && byte != b'_');
    memchr::memmem::find_iter(text, word).any(|at| is_break(at.wrapping_sub(1)) && is_break(at + word.len()))
}

fn not_provided(library: &CudaLibrary, need: &Need, file: &File, other: Option<&File>) -> Diagnostic {
    let (name, user) = (library.name, need.user.label());
    let finding = Diagnostic::warning(format!("{}, which {} does not provide", need.describe(), file.label()));
    match other {
        Some(_) if need.of_library && is_archive(file) => finding
            .detail("a static library does not offer its symbols to shared ones")
            .help(format!("link {user} with lib{name}, or link the shared lib{name} here")),
        Some(other) => finding
            .detail(format!("{} has it, but a process must not mix the two", other.label()))
            .help(format!("link the lib{name} of the toolkit whose headers compiled {user}")),
        None => {
            finding.help(format!("if it is CUDA's, link the lib{name} of the toolkit whose headers compiled {user}"))
        }
    }
}

fn wrong_kind(library: &CudaLibrary, need: &Need, file: &File) -> Diagnostic {
    let kind = if is_archive(file) { "shared" } else { "static" };
    Diagnostic::warning(format!("{}, and this link needs a {kind} lib{} for it", need.describe(), library.name))
        .detail(format!("only {} was found", file.label()))
}

fn not_found(context: &Context, library: &'static CudaLibrary, need: &Need) -> Diagnostic {
    let name = library.name;
    let message = format!("{}, which lib{name} would define; none that does was found", need.describe());
    context.explain_absence(Diagnostic::warning(message), library, name.as_bytes())
}
