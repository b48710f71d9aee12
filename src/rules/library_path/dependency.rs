//! A CUDA library that a shared library depends on, and that is not found.

use super::soname_of;
use crate::base::Diagnostic;
use crate::base::text::{os, path, show, unicode};
use crate::cmdline::Flavor;
use crate::device::libraries::{self, CudaLibrary};
use crate::facts::Context;
use crate::facts::advice::{self, LinkItems};
use crate::facts::placement::with_run_path;
use crate::facts::supply::Kinds;
use crate::formats::File;
use crate::formats::names::split_file_name;
use crate::plan::change::Keep;
use crate::plan::{Change, Repair};
use crate::resolve::{Hints, Input, Library, Process};
use serde_json::json;

struct MissingDependency<'a> {
    soname: &'a [u8],
    library: &'static CudaLibrary,
    user: &'a File,
    /// The library on the line that leads to `user`.
    root: &'a File,
    chain: String,
}

pub(super) fn repair<'a>(context: &Context<'a, '_>) -> Option<Repair<'a>> {
    let mut missing = missing_at_link(context).into_iter().chain(missing_at_load(context));
    missing.find_map(|dependency| supply(context, dependency))
}

pub(super) fn review(context: &Context) -> Vec<Diagnostic> {
    let explain = |MissingDependency { chain, soname, library, .. }| {
        let finding = Diagnostic::on_failure(format!("{chain} needs {}, which is not found", show(os(soname))));
        context.explain_absence(finding, library, split_file_name(soname).map_or(soname, |(name, _)| name))
    };
    missing_at_link(context).into_iter().map(explain).collect()
}

/// A shared library's own dependencies are found when a program is linked against it. Only
/// GNU ld wants the driver then; any other linker leaves it to the machine that has the GPU.
fn missing_at_link<'a>(context: &Context<'a, '_>) -> Vec<MissingDependency<'a>> {
    let (line, process) = (&context.link.line, context.link.process());
    let mut missing = missing_in(process);
    missing.retain(|MissingDependency { soname, library, .. }| {
        let is_called = || {
            let mut symbols = process.users_of(soname).flat_map(|user| user.elf.symbols());
            symbols.any(|symbol| symbol.is_needed() && libraries::suggest(symbol.name).contains(library))
        };
        let applies = !line.options.shared && !line.options.allow_shlib_undefined;
        applies && (!library.is_driver() || line.flavor == Flavor::Bfd && is_called())
    });
    missing
}

/// What the libraries that cudald has added need and the loader will not find, although the
/// linker does: a RUNPATH serves only the output's own dependencies.
fn missing_at_load<'a>(context: &Context<'a, '_>) -> Vec<MissingDependency<'a>> {
    let link = context.link;
    let is_added = |file: &File| {
        let mut mentions = link.inputs.files.iter().filter(|input| input.file.is(file));
        let args_of = |input: &Input| &link.line.args[link.line.entries[input.entry].span.clone()];
        mentions.all(|input| !args_of(input).iter().all(|arg| context.original.contains(arg)))
    };
    if link.line.args == context.original {
        return Vec::new();
    }
    let roots = link.kept_libraries().map(|unit| Library::new(unit.source.file, unit.elf));
    let mut missing = missing_in(&Process::load(roots.collect(), &Hints::default(), link.store));
    missing.retain(|dependency| !dependency.library.is_driver() && is_added(dependency.root));
    missing
}

fn missing_in<'a>(process: &Process<'a>) -> Vec<MissingDependency<'a>> {
    let missing = process.lost.iter().filter_map(|&(user, soname)| {
        Some(MissingDependency {
            soname,
            library: libraries::of_file(path(soname))?,
            user: process.libraries[user].file,
            root: process.ancestry(user).last()?.file,
            chain: process.chain(user),
        })
    });
    missing.collect()
}

fn supply<'a>(context: &Context<'a, '_>, dependency: MissingDependency<'a>) -> Option<Repair<'a>> {
    let MissingDependency { soname, library, user, root, .. } = dependency;
    let link = context.link;
    let beside_user = context.files_in(&context.real_dir(user)?, library, Kinds::Shared);
    // The soname says which release is wanted, so every install is a candidate.
    let mut files = beside_user.into_iter().chain(context.all_files(library, Kinds::Shared));
    let file = files.find(|file| soname_of(file) == Some(soname))?;
    let entry = link.inputs.files.iter().find(|input| input.file.is(root)).map_or(0, |input| input.entry);
    // A RUNPATH serves only the output's own dependencies, so the library has to become one.
    let change = Change::add_library(link, file, entry, if library.is_driver() { Keep::IfUsed } else { Keep::Always });
    let items = if library.is_driver() { LinkItems::of(context, &[file]) } else { LinkItems::kept(context, file) };
    let repair = Repair::new(
        format!("{} needs {}, which is not found; using {}", user.label(), show(os(soname)), file.label()),
        json!({ "wanted": unicode(os(soname)), "library": unicode(file.name()) }),
        vec![change],
        advice::append(context, &items, None),
    )
    .with_warning(if library.is_driver() { None } else { advice::link_again(context, user, file) });
    Some(with_run_path(context, &[file], repair))
}
