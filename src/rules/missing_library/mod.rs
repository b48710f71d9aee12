//! `missing-library`: a needed symbol is defined by a library that is not on the line.

mod explain;
#[cfg(test)]
mod tests;

use super::{Proposal, Rule};
use crate::base::settings::LibraryForm;
use crate::base::text::size;
use crate::cmdline::Item;
use crate::device::libraries::{self, CudaLibrary, LIBRARIES, suggest};
use crate::facts::needs::{Need, Wanted};
use crate::facts::placement::with_run_path;
use crate::facts::supply::{Kinds, is_archive};
use crate::facts::{Context, advice};
use crate::formats::File;
use crate::plan::{Change, Repair};
use crate::resolve::Resolution;
use crate::toolkit::install::distinct;
use std::collections::HashSet;
use std::path::Path;

pub(super) const RULE: Rule = Rule { repair, review: explain::explain_all, ..Rule::named("missing-library") };

/// Taking this much from an archive draws a remark on what it costs.
const LARGE_ADDITION: u64 = 10_000_000;

/// What CUDA's libraries and nvcc's objects need of the host, users first. The start-up
/// object serves a raw `ld -shared` line, for which a device link calls `atexit`.
const SYSTEM_SHARED: &str = "libstdc++.so libstdc++.so.6 libm.so.6 libgcc_s.so.1 libdl.so.2 \
    librt.so.1 libpthread.so.0 libc.so.6 libc_nonshared.a libgcc.a crtbeginS.o";
const SYSTEM_STATIC: &str = "libstdc++.a libm.a libm-*.a libdl.a librt.a libpthread.a";

/// The needs that it is cudald's business to meet.
pub(super) fn open_needs<'c, 'a>(
    context: &'c Context<'a, '_>,
) -> impl DoubleEndedIterator<Item = &'c Need<'a>> + Clone {
    let options = &context.link.line.options;
    context.needs().iter().filter(move |need| {
        let is_intended = match need.of_library {
            true => options.shared || options.allow_shlib_undefined,
            false => options.ignore_unresolved && !options.shared,
        };
        need.is_ours() && !is_intended && !libraries::is_registration_symbol(need.symbol)
    })
}

/// A shared library that names the driver cannot be loaded on a machine without one.
pub(super) fn must_not_add(context: &Context, library: &CudaLibrary) -> bool {
    let options = &context.link.line.options;
    library.is_driver() && options.shared && !options.no_undefined
}

/// A plug-in may take CUDA from its program, which a library of another release would replace. The
/// line has to show the release, by device code or by another library of CUDA's.
pub(super) fn may_be_left_to_program(context: &Context) -> bool {
    let (link, options) = (context.link, &context.link.line.options);
    options.shared
        && !options.no_undefined
        && context.wanted_major().is_none()
        && context.cuda_inputs().all(|(library, _)| library.is_driver())
        && !link.symbols().any(|(name, state)| state.users.is_some() && name.starts_with(b"__cudaRegister"))
}

fn repair<'a>(context: &Context<'a, '_>) -> Proposal<'a> {
    if open_needs(context).next().is_none() || !context.may_gain_libraries() || may_be_left_to_program(context) {
        return Ok(None);
    }
    let is_likely = |need: &Need, library: &CudaLibrary| {
        let companions = need.user_library().map_or(&[][..], |user| user.companions);
        companions.contains(&library.name) || suggest(need.symbol).contains(&library)
    };
    let chosen = context.settings.libraries;
    let found = from_dependencies(context)
        .or_else(|| from_cuda(context, chosen, is_likely))
        .or_else(|| from_system(context))
        .or_else(|| from_cuda(context, chosen, |need, _| need.user_library().is_some()));
    let Some((file, need)) = found else { return Ok(None) };
    // The user's own definitions win over those of a library that the line does not even name.
    let mocked = Wanted::new(open_needs(context).filter(|need| need.own.is_some())).met_by(file, context.link.store);
    Ok(Some(match mocked.and_then(|need| Some((need.own?, need))) {
        Some((own, need)) => super::library_order::repeat_or_group(context, own, need),
        None => add(context, chosen, file, need),
    }))
}

type Found<'c, 'a> = Option<(&'a File, &'c Need<'a>)>;

/// "DSO missing from command line": the very file that is loaded anyway.
fn from_dependencies<'c, 'a>(context: &'c Context<'a, '_>) -> Found<'c, 'a> {
    let is_on_line = |file: &File| context.link.inputs.files.iter().any(|input| input.file.is(file));
    let providers = open_needs(context).filter_map(|need| Some((need.indirect?, need)));
    let mut fitting = providers
        .filter(|(file, need)| !is_on_line(file) && need.in_cuda_link && libraries::is_cuda_symbol(need.symbol));
    fitting.next_back()
}

fn from_cuda<'c, 'a>(
    context: &'c Context<'a, '_>,
    form: Option<LibraryForm>,
    may_define: impl Fn(&Need, &CudaLibrary) -> bool,
) -> Found<'c, 'a> {
    LIBRARIES.iter().filter(|library| !must_not_add(context, library)).find_map(|library| {
        let needs = open_needs(context).filter(|need| may_define(need, library));
        let first = needs.clone().next()?;
        if context.present(library).is_some() {
            return None;
        }
        let near = first.user_library().and_then(|_| context.real_dir(first.user.file));
        let wanted = Wanted::new(needs.clone());
        let first_of = |kinds| {
            let mut suppliers = context.suppliers(library, kinds, near.clone());
            suppliers.find_map(|file| Some((file, wanted.met_by(file, context.link.store)?)))
        };
        let kinds = kinds(context, form, library, needs);
        let found = first_of(kinds)?;
        // Static libraries may call their companions by names that the shared forms keep to themselves.
        let may_fall_short = kinds == Kinds::SharedThenStatic && first.user_library().is_some();
        let archive = if may_fall_short { first_of(Kinds::Static) } else { None };
        archive.filter(|(archive, _)| meets_more(context, archive, found.0)).or(Some(found))
    })
}

/// Whether `file` defines a symbol that CUDA's libraries need and `other` lacks.
fn meets_more<'a>(context: &Context<'a, '_>, file: &'a File, other: &'a File) -> bool {
    let offered: HashSet<_> = other.definitions(context.link.store).into_iter().collect();
    let of_cuda_libraries = open_needs(context).filter(|need| need.user_library().is_some());
    let rest = Wanted::new(of_cuda_libraries.filter(|need| !offered.contains(need.symbol)));
    rest.met_by(file, context.link.store).is_some()
}

fn from_system<'c, 'a>(context: &'c Context<'a, '_>) -> Found<'c, 'a> {
    let (runtimes, zlib) = match is_fully_static(context) {
        true => (SYSTEM_STATIC, "libz.a"),
        false => (SYSTEM_SHARED, "libz.so.1"),
    };
    // Static cuDNN needs zlib. A user's own call to it is the linker's business.
    first_to_meet(context, runtimes, |need| need.of_cuda_code)
        .or_else(|| first_to_meet(context, zlib, |need| need.user_library().is_some()))
}

/// The first of the space-separated system libraries `names` that meets a need which `counts`.
fn first_to_meet<'c, 'a>(context: &'c Context<'a, '_>, names: &str, counts: fn(&&Need) -> bool) -> Found<'c, 'a> {
    let link = context.link;
    open_needs(context).find(counts)?;
    let wanted = Wanted::new(open_needs(context).filter(counts));
    let (machine, search) = (context.machine, &link.inputs.search);
    let system = machine.system_dirs(link.target()).into_iter().map(|dir| search.in_sysroot(&dir));
    let compilers =
        machine.glob(&search.in_sysroot(Path::new("/usr/lib")), &format!("gcc*/{}-*/*", link.target().name()));
    let dirs = search.dirs().iter().cloned().chain(system).chain(compilers);
    let dirs = distinct(dirs.filter_map(|dir| machine.real_path(&dir)));
    names.split(' ').find_map(|name| {
        let paths = dirs.iter().filter_map(|dir| match name.contains('*') {
            true => machine.glob(dir, name).into_iter().next(),
            false => Some(dir.join(name)),
        });
        let file = paths.filter_map(|path| link.store.open(&path).ok()).find(|file| context.suits_machine(file))?;
        let is_on_line = link.inputs.files.iter().any(|input| input.file.is(file));
        if is_on_line { None } else { Some((file, wanted.met_by(file, link.store)?)) }
    })
}

fn is_fully_static(context: &Context) -> bool {
    let entries = &context.link.line.entries;
    entries.iter().all(|entry| entry.state.static_only || !matches!(entry.item, Item::Input(_)))
}

fn kinds<'c, 'a: 'c>(
    context: &Context,
    form: Option<LibraryForm>,
    library: &CudaLibrary,
    mut needs: impl Iterator<Item = &'c Need<'a>> + Clone,
) -> Kinds {
    let mut chosen = context.cuda_inputs().filter(|(named, _)| !named.is_driver() && !named.is_always_static());
    if is_fully_static(context) {
        Kinds::Static
    } else if library.is_driver() || needs.clone().any(|need| need.of_library) || context.lost_soname(library).is_some()
    {
        Kinds::Shared
    } else if form == Some(LibraryForm::Shared) {
        Kinds::SharedThenStatic
    } else if form == Some(LibraryForm::Static)
        || needs.any(|need| need.user_library().is_some_and(|user| !user.is_always_static()))
        || chosen.next().is_some_and(|(_, file)| is_archive(file))
    {
        Kinds::StaticThenShared
    } else {
        Kinds::SharedThenStatic
    }
}

fn add<'a>(context: &Context<'a, '_>, form: Option<LibraryForm>, file: &'a File, need: &Need<'a>) -> Repair<'a> {
    let link = context.link;
    let change = Change::add_library(link, file, need.entry, need.keep());
    let mut summary = format!("added {}: {}", file.label(), need.describe());
    let mut evidence = need.evidence(file);
    let may_be_large = is_archive(file) && file.data().len() as u64 >= LARGE_ADDITION;
    let bytes = if may_be_large { cost(link, file, &change) } else { 0 };
    if bytes >= LARGE_ADDITION {
        let has_shared_form = libraries::of_file(&file.path).is_some_and(|library| !library.is_always_static());
        let has_choice = has_shared_form && form != Some(LibraryForm::Shared) && !is_fully_static(context);
        let alternative = if has_choice { "; CUDALD_LIBRARIES=shared prefers its shared form" } else { "" };
        summary += &format!(" (brings in {}{alternative})", size(bytes));
        evidence["bytes_added"] = bytes.into();
    }
    let repair = Repair::new(summary, evidence, vec![change], advice::meet(context, need, file))
        .with_warning(advice::incomplete_user(context, need, file));
    with_run_path(context, &[file], repair.resting_on(need.premise()))
}

/// The size of the members that the link would take from `archive` after `change`.
fn cost<'a>(link: &Resolution<'a>, archive: &File, change: &Change<'a>) -> u64 {
    let units = change.preview(link).map(|after| after.units).unwrap_or_default();
    let taken = units.iter().filter(|unit| unit.source.file.is(archive));
    taken.map(|unit| unit.source.data.len() as u64).sum()
}
