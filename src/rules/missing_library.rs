//! `missing-library`: a needed symbol is defined by a library that is not on the line.

use super::needs::{Need, Wanted};
use super::placement::{after_user, append_rpath, missing_rpath, spell};
use super::supply::{Kinds, home_of};
use super::{Context, Proposal, Rule};
use crate::cuda::install::matches;
use crate::cuda::libraries::{self, CudaLibrary, LIBRARIES, is_registration_symbol, suggest};
use crate::frontend::Item;
use crate::inputs::{Contents, File, is_system_input, system_dirs};
use crate::plan::{LastingFix, Repair};
use crate::report::Diagnostic;
use crate::text::{base_name, os, show, size, unicode};
use std::path::Path;

pub const RULE: Rule = Rule { repair, review, ..Rule::named("missing-library") };

/// An archive of this size draws a remark on what it costs.
const LARGE_ARCHIVE: usize = 50_000_000;

/// What CUDA's libraries and nvcc's objects need of the host, users first. The start-up
/// object serves a raw `ld -shared` line, for which a device link calls `atexit`.
const SYSTEM_SHARED: &str = "libstdc++.so libstdc++.so.6 libm.so.6 libgcc_s.so.1 libdl.so.2 \
    librt.so.1 libpthread.so.0 libc.so.6 libc_nonshared.a libgcc.a crtbeginS.o crtendS.o";
const SYSTEM_STATIC: &str = "libstdc++.a libm.a libm-*.a libdl.a librt.a libpthread.a";

/// The needs that it is cudald's business to meet.
fn open_needs<'c, 'a>(context: &'c Context<'a, '_>) -> impl Iterator<Item = &'c Need<'a>> + Clone {
    let options = &context.link.line.options;
    context.needs().iter().filter(move |need| {
        let is_intended = match need.of_library {
            true => options.shared || options.allow_shlib_undefined,
            false => options.ignore_unresolved && !options.shared,
        };
        need.is_ours() && !is_intended && !is_registration_symbol(need.symbol)
    })
}

/// A shared library that names the driver cannot be loaded on a machine without one.
fn must_not_add(context: &Context, library: &CudaLibrary) -> bool {
    let options = &context.link.line.options;
    library.is_driver() && options.shared && !options.no_undefined
}

fn repair<'a>(context: &Context<'a, '_>) -> Proposal<'a> {
    if open_needs(context).next().is_none() {
        return Ok(None);
    }
    let is_likely = |need: &Need, library: &CudaLibrary| {
        let companions = need.user_library().map_or(&[][..], |user| user.companions);
        companions.contains(&library.name) || suggest(need.symbol).contains(&library)
    };
    let found = from_dependencies(context)
        .or_else(|| from_cuda(context, is_likely))
        .or_else(|| from_system(context))
        .or_else(|| from_cuda(context, |need, _| need.user_library().is_some()));
    Ok(found.map(|(file, need)| add(context, file, need)))
}

type Found<'c, 'a> = Option<(&'a File, &'c Need<'a>)>;

/// "DSO missing from command line": the very file that is loaded anyway.
fn from_dependencies<'c, 'a>(context: &'c Context<'a, '_>) -> Found<'c, 'a> {
    let is_on_line = |file: &File| context.link.inputs.files.iter().any(|input| input.file.is(file));
    let providers = open_needs(context).filter_map(|need| Some((need.indirect?, need)));
    let is_fitting = |(file, need): &(&File, &Need)| {
        let is_system = is_system_input(&crate::frontend::Name::Path(file.path.clone()));
        !is_on_line(file) && (is_system || libraries::is_cuda_symbol(need.symbol))
    };
    providers.filter(is_fitting).last()
}

fn from_cuda<'c, 'a>(context: &'c Context<'a, '_>, may_define: impl Fn(&Need, &CudaLibrary) -> bool) -> Found<'c, 'a> {
    LIBRARIES.iter().filter(|library| !must_not_add(context, library)).find_map(|library| {
        let needs = open_needs(context).filter(|need| may_define(need, library));
        let first = needs.clone().next().filter(|_| context.present(library).is_none())?;
        let near = first.user_library().and_then(|_| home_of(first.user.file));
        let wanted = Wanted::new(needs.clone());
        let mut suppliers = context.suppliers(library, kinds(context, needs), near);
        suppliers.find_map(|file| Some((file, wanted.met_by(file, context.link.store)?)))
    })
}

fn from_system<'c, 'a>(context: &'c Context<'a, '_>) -> Found<'c, 'a> {
    let link = context.link;
    let wanted = Wanted::new(open_needs(context).filter(|need| need.of_cuda_code));
    let compilers = matches(Path::new("/usr/lib/gcc"), &format!("{}-*/*", std::env::consts::ARCH));
    let dirs = link.inputs.search.dirs().iter().chain(system_dirs()).chain(&compilers);
    let names = if is_fully_static(context) { SYSTEM_STATIC } else { SYSTEM_SHARED };
    names.split(' ').find_map(|name| {
        let paths = dirs.clone().filter_map(|dir| match name.contains('*') {
            true => glob::glob(dir.join(name).to_str()?).ok()?.next()?.ok(),
            false => Some(dir.join(name)),
        });
        let file = paths.filter_map(|path| link.store.open(&path).ok()).next()?;
        let is_on_line = link.inputs.files.iter().any(|input| input.file.is(file));
        Some((file, wanted.met_by(file, link.store).filter(|_| !is_on_line)?))
    })
}

fn is_fully_static(context: &Context) -> bool {
    let entries = &context.link.line.entries;
    entries.iter().all(|entry| entry.state.static_only || !matches!(entry.item, Item::Input(_)))
}

fn kinds<'c, 'a: 'c>(context: &Context, mut needs: impl Iterator<Item = &'c Need<'a>> + Clone) -> Kinds {
    let is_archive = |file: &File| matches!(file.contents(), Contents::Archive(_));
    // Some libraries come in no other kind, so they say nothing of the user's taste.
    let only_static = ["cudadevrt", "culibos", "nvshmem_device"];
    let mut chosen = context.cuda_inputs().filter(|(it, _)| !it.is_driver() && !only_static.contains(&it.name));
    if is_fully_static(context) {
        Kinds::Static
    } else if needs.clone().any(|need| need.of_library) {
        Kinds::Shared
    } else if needs.any(|need| need.user_library().is_some_and(|it| !only_static.contains(&it.name)))
        || chosen.next().is_some_and(|(_, file)| is_archive(file))
    {
        Kinds::StaticThenShared
    } else {
        Kinds::SharedThenStatic
    }
}

fn add<'a>(context: &Context<'a, '_>, file: &'a File, need: &Need<'a>) -> Repair<'a> {
    let link = context.link;
    let edit = after_user(link, need.entry, |at| spell(file, at.state, need.of_library));
    let rpath = missing_rpath(link, file);
    let mut summary = format!("added {}: {}", show(&file.path), need.describe());
    let mut evidence = need.evidence(file);
    evidence["rpath"] = rpath.as_ref().map(unicode).into();
    if file.data().len() >= LARGE_ARCHIVE && matches!(file.contents(), Contents::Archive(_)) {
        let bytes = cost(context, file, edit.range.start);
        summary += &format!(" (brings in {}; its shared form would not)", size(bytes));
        evidence["bytes_added"] = bytes.into();
    }
    let stem = libraries::split_file_name(base_name(&file.path)).map(|(stem, _)| show(os(stem)));
    let flag = stem.as_ref().map_or(show(&file.path), |stem| format!("-l{stem}"));
    let target = stem.filter(|_| libraries::of_file(&file.path).is_some());
    let target = target.map_or(flag.clone(), |stem| format!("CUDA::{}", cmake_name(&stem)));
    Repair {
        summary,
        evidence,
        edits: std::iter::once(edit).chain(rpath.map(|dir| append_rpath(link, &dir))).collect(),
        lasting_fix: LastingFix {
            cmake: format!("target_link_libraries(<target> PRIVATE {target})"),
            bazel: format!("add {flag} to linkopts, or depend on a cc_import of it"),
            make: format!("add {flag} to LDLIBS, after {}", show(&need.user.file.path)),
        },
        warning: None,
    }
}

/// The name of a library's target in CMake's CUDAToolkit package.
pub fn cmake_name(name: &str) -> &str {
    match name {
        "cuda" => "cuda_driver",
        "nvidia-ml" => "nvml",
        "cufile" => "cuFile",
        other => other,
    }
}

/// The size of the members that the link would take from `archive` if it stood at `at`.
fn cost(context: &Context, archive: &File, at: usize) -> u64 {
    let mut args = context.link.line.args.clone();
    args.insert(at, archive.path.clone().into());
    let units = context.link.with_args(args).map(|trial| trial.units).unwrap_or_default();
    let taken = units.iter().filter(|unit| unit.source.file.is(archive));
    taken.map(|unit| unit.source.data.len() as u64).sum()
}

/// One finding for each library whose symbols stay unresolved.
fn review(context: &Context) -> Vec<Diagnostic> {
    let mut by_library: Vec<(&'static CudaLibrary, Vec<&Need>)> = Vec::new();
    for need in open_needs(context) {
        let Some(&library) = suggest(need.symbol).first() else { continue };
        match by_library.iter_mut().find(|(known, _)| *known == library) {
            Some((_, needs)) => needs.push(need),
            None => by_library.push((library, vec![need])),
        }
    }
    by_library.iter().filter_map(|(library, needs)| explain(context, library, needs)).collect()
}

fn explain<'a>(context: &Context<'a, '_>, library: &'static CudaLibrary, needs: &[&Need<'a>]) -> Option<Diagnostic> {
    let options = &context.link.line.options;
    let wanted = Wanted::new(needs.iter().copied());
    let suppliers = || context.suppliers(library, Kinds::SharedThenStatic, None);
    let provider = suppliers().find_map(|file| Some((file, wanted.met_by(file, context.link.store)?)));
    let need = provider.map_or(needs[0], |(_, need)| need);
    let (name, what) = (library.name, need.describe());
    let present = context.present(library);
    // Another rule would have used it, had that not been turned off.
    if present.is_some_and(|file| wanted.met_by(file, context.link.store).is_some()) && !need.of_library {
        return None;
    }
    let finding = match (present, provider) {
        (Some(file), _) => Diagnostic::warning(format!("{what}, which {} does not provide", show(&file.path)))
            .details(
                provider.map(|(other, _)| format!("{} has it, but a process must not mix the two", show(&other.path))),
            )
            .help(format!("link the lib{name} of the toolkit whose headers compiled {}", need.user.label())),
        (None, Some(_)) if must_not_add(context, library) => {
            Diagnostic::warning(format!("{what}, which is in the driver's lib{name}"))
                .detail("it is not added: the library would then not load on a machine without a driver")
                .help(format!("pass -l{name} if that is what you want"))
        }
        (None, _) => Diagnostic::warning(format!("{what}, which lib{name} would define; none that does was found"))
            .details(context.searched_for(library))
            .help(format!("install lib{name}, or set CUDALD_TOOLKIT to an install that has it")),
    };
    if !options.shared || options.no_undefined {
        let will_fail = !need.of_library || context.link.line.flavor == crate::resolve::Flavor::Bfd;
        let severity = if will_fail { crate::report::Severity::Error } else { finding.severity };
        return Some(Diagnostic { severity, only_on_failure: will_fail, ..finding });
    }
    // A plug-in may expect a name that merely looks like CUDA's from the program that loads it.
    (provider.is_some() || suppliers().next().is_none() || need.symbol.starts_with(b"__")).then_some(finding)
}
