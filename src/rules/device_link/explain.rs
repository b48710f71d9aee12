//! Why a device link cannot be made, and what to change.

use super::select::needs_of;
use crate::base::text::{brief_list, count, demangle, list, os, show};
use crate::base::{Arch, Diagnostic, Severity, Version};
use crate::device::Module;
use crate::device::module::{LINKED_CODE, MODULE_CODE};
use crate::device::registration::module_name;
use crate::facts::Context;
use crate::formats::{Elf, Source};
use crate::plan::DeviceLinkFailure;
use crate::resolve::Library;
use crate::toolkit::Toolkit;
use std::collections::BTreeSet;

/// More lines of evidence than this would bury the advice.
const MAX_LINES: usize = 10;

fn first_lines(lines: impl IntoIterator<Item = String>) -> Vec<String> {
    let mut lines = lines.into_iter();
    let mut first: Vec<_> = lines.by_ref().take(MAX_LINES).collect();
    first.extend(Some(lines.count()).filter(|&rest| rest > 0).map(|rest| format!("and {rest} more")));
    first
}

pub(super) fn no_common_architecture(modules: &[Module]) -> Diagnostic {
    // One module of each kind comes first, so that the odd one out is never cut off.
    let mut seen = std::collections::HashSet::new();
    let images = |module: &Module| list(module.fatbin.images.iter().map(|image| image.name()));
    let (examples, others): (Vec<_>, Vec<_>) = modules.iter().partition(|module| seen.insert(images(module)));
    Diagnostic::error("modules that share device symbols have no architecture in common")
        .details(first_lines(examples.into_iter().chain(others).map(Module::inventory)))
        .help("compile them with the same -arch or -gencode flags (CUDA_ARCHITECTURES in CMake)")
}

/// The warning for a module that may have code for more architectures than cudald can see.
pub(super) fn partly_unknown(modules: &[Module]) -> Option<Diagnostic> {
    let (module, unknown) = modules.iter().find_map(|module| Some((module, module.fatbin.unknown?)))?;
    Some(
        Diagnostic::warning(format!("{} has {unknown}", module.label()))
            .detail("the device link is only for the architectures that cudald can read")
            .help("for any others, add the output of nvcc -dlink to this link"),
    )
}

pub(super) fn no_toolkit(context: &Context, module: &Module, rejected: Vec<String>) -> Diagnostic {
    Diagnostic::error(format!("{} needs a device link, and no CUDA compiler was found", module.label()))
        .detail(format!("looked in: {}", context.machine.places_searched()))
        .details(rejected)
        .help("set CUDALD_TOOLKIT to a directory that has bin/nvcc")
        .help("or install one: pip install 'cuda-toolkit[nvcc,cudart,cccl,crt,nvvm]', or conda's cuda-nvcc")
}

pub(super) fn old_toolkits(module: &Module, version: Version, toolkits: &[&Toolkit]) -> Diagnostic {
    Diagnostic::error(format!("{} was compiled by CUDA {version}, which is newer than the toolkit", module.label()))
        .details(toolkits.iter().map(|toolkit| format!("found {}", toolkit.label())))
        .detail("nvlink must be at least as new as every module, minor version included")
        .help(format!("set CUDALD_TOOLKIT to CUDA {version} or later, or recompile it with the older toolkit"))
}

pub(super) fn dropped_architectures(toolkit: &Toolkit, targets: &[Arch], modules: &[Module]) -> Diagnostic {
    let is_old = |module: &&Module| !module.fatbin.sass_archs().any(|arch| toolkit.version.links(arch));
    Diagnostic::error(format!(
        "{} has dropped {}, and the modules have nothing else in common",
        toolkit.label(),
        list(targets)
    ))
    .details(first_lines(modules.iter().filter(is_old).map(Module::inventory)))
    .help(format!(
        "set CUDALD_TOOLKIT to an older toolkit, or recompile for {} or later",
        toolkit.version.oldest_arch()
    ))
}

pub(super) fn hidden_module(library: &Library, id: &[u8]) -> Diagnostic {
    Diagnostic::error(format!("{} has no device link, and cannot be given one from outside", library.label()))
        .detail(format!("it does not export __fatbinwrap{}, the record of {}", show(os(id)), module_name(id)))
        .help("link that library itself through cudald")
}

pub(super) fn clashing_ids(first: &Module, second: &Module) -> Diagnostic {
    let (a, b, id) = (first.source.label(), second.source.label(), show(os(first.id)));
    if let Some(library) = [first, second].into_iter().find(|module| !module.elf.is_relocatable()) {
        return Diagnostic::error(format!("{a} and {b} both hold {}", module_name(first.id)))
            .detail(format!(
                "{} has no device link, and one device link cannot serve both copies",
                library.source.label()
            ))
            .help("link that library itself through cudald");
    }
    Diagnostic::error(format!("{a} and {b} have the same module id, {id}"))
        .detail("nvcc makes it from the source's path and first symbol, or from -frandom-seed")
        .help("if they are the same code, link it once; if not, rename a file or give each its own -frandom-seed")
}

pub(super) fn deferred(context: &Context, modules: &[Module], failure: &DeviceLinkFailure) -> Diagnostic {
    let output = show(&context.link.line.options.output);
    Diagnostic::new(
        Severity::Note,
        format!("{output} is left without a device link, because it has undefined device symbols"),
    )
    .details(first_lines(undefined_symbols(modules, failure).iter().map(|(_, line)| line.clone())))
    .detail("a later device link must cover it; a program linked through cudald gets one")
}

/// Each symbol once, with a line that names its user.
fn undefined_symbols<'f>(modules: &[Module], failure: &'f DeviceLinkFailure) -> Vec<(&'f [u8], String)> {
    let mut seen = std::collections::HashSet::new();
    let symbols = failure.undefined.iter().map(|(symbol, _)| symbol).filter(|symbol| seen.insert(*symbol));
    let describe = |symbol: &'f Vec<u8>| {
        let needs_it = |module: &&Module| needs_of(module, std::slice::from_ref(failure)).any(|it| it == symbol);
        let users = brief_list(modules.iter().filter(needs_it).map(Module::label));
        (symbol.as_slice(), format!("{} is needed by {users}", demangle(symbol)))
    };
    symbols.map(describe).collect()
}

pub(crate) fn failed(
    context: &Context,
    modules: &[Module],
    failure: &DeviceLinkFailure,
    toolkit: &Toolkit,
) -> Diagnostic {
    if let Some(symbol) = failure.duplicates.first() {
        let definers = modules.iter().filter(|module| module.symbols().defines(symbol));
        return Diagnostic::error(format!("the device symbol {} is defined more than once", demangle(symbol)))
            .details(first_lines(definers.map(|module| format!("defined in {}", module.label()))))
            .help("define it in one file; in a header, make it inline or static");
    }
    if let Some(finding) = too_many_registers(modules, failure) {
        return finding;
    }
    let undefined = undefined_symbols(modules, failure);
    if undefined.is_empty() {
        return Diagnostic::error(format!(
            "the device link of {} failed",
            brief_list(modules.iter().map(Module::label))
        ))
        .details(first_lines(failure.output.iter().cloned()))
        .help(format!("it used {}; set CUDALD_TOOLKIT to try another", toolkit.label()));
    }
    let mut diagnostic = Diagnostic::error(count(undefined.len(), "undefined device symbol"));
    for (symbol, line) in undefined.into_iter().take(MAX_LINES) {
        let (whereabouts, advice) = whereabouts(context, modules, symbol);
        diagnostic = diagnostic.detail(line).details(whereabouts.map(|it| format!("  {it}")));
        for line in advice {
            if !diagnostic.help.iter().any(|known| known == line) {
                diagnostic = diagnostic.help(*line);
            }
        }
    }
    diagnostic
}

/// A kernel, the registers that it may use, a function that it calls, and the registers of that.
type Overrun<'f> = (&'f str, u32, &'f str, u32);

fn overruns(failure: &DeviceLinkFailure) -> impl Iterator<Item = Overrun<'_>> {
    failure.output.iter().filter_map(|line| {
        let [_, kernel, limit, callee, used] = line.split('\'').collect::<Vec<_>>()[..] else { return None };
        let number = |text: &str, start| text.strip_prefix(start)?.split(' ').next()?.parse().ok();
        Some((kernel, number(limit, " with max regcount of ")?, callee, number(used, " with regcount of ")?))
    })
}

/// Whether [`failed`] knows more of this failure than nvlink has said.
pub(crate) fn is_known(failure: &DeviceLinkFailure) -> bool {
    !failure.undefined.is_empty() || !failure.duplicates.is_empty() || overruns(failure).next().is_some()
}

/// ptxas compiles each module alone, so a function cannot know the limit of a kernel in another.
fn too_many_registers(modules: &[Module], failure: &DeviceLinkFailure) -> Option<Diagnostic> {
    let limit = overruns(failure).map(|(_, limit, ..)| limit).min()?;
    let file_of = |name: &str| modules.iter().find(|it| it.symbols().defines(name.as_bytes())).map(Module::label);
    let named = |name: &str| match file_of(name) {
        Some(file) => format!("{} in {file}", demangle(name.as_bytes())),
        None => demangle(name.as_bytes()),
    };
    let lines = overruns(failure).map(|(kernel, limit, callee, used)| {
        format!("{} may use {limit}, and calls {}, which uses {used}", named(kernel), named(callee))
    });
    let files: BTreeSet<_> = overruns(failure).filter_map(|(_, _, callee, _)| file_of(callee)).collect();
    let files = if files.is_empty() { "the function's file".into() } else { brief_list(files) };
    Some(
        Diagnostic::error("a device function needs more registers than the kernel that calls it may use")
            .details(first_lines(BTreeSet::from_iter(lines)))
            .help(format!("compile {files} with -maxrregcount={limit}"))
            .help("or compile and link both with -dlto, or relax the kernel's __launch_bounds__ or -maxrregcount"),
    )
}

/// Where an undefined device symbol is after all, found by its host twin or its module.
fn whereabouts(context: &Context, modules: &[Module], symbol: &[u8]) -> (Option<String>, &'static [&'static str]) {
    if let Some(module) = modules.iter().find(|module| module.symbols().unique.contains(symbol)) {
        let advice = &["compile the defining file for the architectures of its users"];
        return (Some(format!("it is defined, but not for this architecture: {}", module.inventory())), advice);
    }
    let link = context.link;
    let has_twin = |elf: Elf| elf.all_symbols().any(|it| it.name == symbol && it.is_defined());
    let dropped = link.dropped_libraries().map(|(_, library)| library);
    for library in link.process().libraries.iter().cloned().chain(dropped) {
        let modules = Module::all_in(Source::whole(library.file), library.elf).unwrap_or_default();
        if has_twin(library.elf) || modules.iter().any(|module| module.symbols().defines(symbol)) {
            let advice = &[
                "device calls cannot cross into a shared library: link its objects or a static library instead",
                "if this link is meant to device-link that library too, link the library with CUDALD_DISABLE=device-link",
            ];
            return (Some(format!("it is defined only in the shared library {}", library.label())), advice);
        }
    }
    let archives = link.inputs.files.iter().filter_map(|input| crate::formats::Archive::parse(input.file));
    let members = archives.flat_map(|archive| archive.members(link.store)).flatten();
    let sources = link.objects().map(|(_, unit)| unit.source).chain(members);
    let objects = sources.filter_map(|source| Some((source, source.elf()?)));
    match objects.filter(|(_, elf)| elf.section(MODULE_CODE).is_none()).find(|(_, elf)| has_twin(*elf)) {
        Some((source, elf)) if elf.section(LINKED_CODE).is_some() => (
            Some(format!("it is defined in {}, which was compiled without -rdc=true", source.label())),
            &["compile the defining file with -rdc=true (CUDA_SEPARABLE_COMPILATION in CMake)"],
        ),
        Some((source, _)) => (
            Some(format!("{} defines it for the host only", source.label())),
            &["mark the definition __device__, and compile its file as CUDA with -rdc=true"],
        ),
        None => (None, &["add the object or static library that defines it, compiled with -rdc=true"]),
    }
}
