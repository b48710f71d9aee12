//! `library-path`: a CUDA library is named, on the line or by a shared library, and not found.

use super::placement::{after_user, append_rpath, missing_rpath, spell, under};
use super::supply::{Kinds, home_of};
use super::{Context, Proposal, Rule};
use crate::cuda::libraries::{self, CudaLibrary};
use crate::frontend::{Item, Name};
use crate::inputs::{Contents, File, Library};
use crate::plan::{Edit, LastingFix, Repair};
use crate::report::Diagnostic;
use crate::resolve::Flavor;
use crate::text::{base_name, os, path, prefixed, show, unicode};
use serde_json::json;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

pub const RULE: Rule = Rule { repair, review, ..Rule::named("library-path") };

fn repair<'a>(context: &Context<'a, '_>) -> Proposal<'a> {
    if context.link.inputs.missing.is_empty() {
        return Ok(lost_dependencies(context).find_map(|lost| supply_dependency(context, lost)));
    }
    Ok(unfound(context).find_map(|(entry, name, library)| supply_input(context, entry, name, library)))
}

fn review(context: &Context) -> Vec<Diagnostic> {
    let explain = |message: String, library: &CudaLibrary| {
        Diagnostic::on_failure(message)
            .details(context.searched_for(library))
            .help("install it, or set CUDALD_TOOLKIT to an install that has it")
    };
    let inputs = unfound(context)
        .map(|(_, name, library)| explain(format!("-l{} is in none of the CUDA installs found", show(name)), library));
    let dependencies = lost_dependencies(context).map(|(user, soname, library)| {
        let chain = context.link.process().chain(user);
        explain(format!("{chain} needs {}, which is not found", show(os(soname))), library)
    });
    inputs.chain(dependencies).collect()
}

fn unfound<'r>(context: &Context<'_, 'r>) -> impl Iterator<Item = (usize, &'r OsStr, &'static CudaLibrary)> {
    context.link.inputs.missing.iter().filter_map(|(entry, name)| match name {
        Name::Library(text) => Some((*entry, text.as_os_str(), libraries::named_by(name)?)),
        Name::Path(_) => None,
    })
}

type Lost<'a> = (usize, &'a [u8], &'static CudaLibrary);

/// A shared library's own dependencies are found when a program is linked against it. Only
/// GNU ld wants the driver then; any other linker leaves it to the machine that has the GPU.
fn lost_dependencies<'a>(context: &Context<'a, '_>) -> impl Iterator<Item = Lost<'a>> {
    let line = &context.link.line;
    let applies = !line.options.shared && !line.options.allow_shlib_undefined;
    let lost = context.link.process().lost.iter().filter(move |_| applies);
    let lost = lost.filter_map(|&(user, soname)| Some((user, soname, libraries::of_file(path(soname))?)));
    lost.filter(|&(user, _, library)| {
        let calls_it = || {
            let mut symbols = context.link.process().libraries[user].elf.symbols();
            symbols.any(|it| it.is_needed() && libraries::suggest(it.name).contains(&library))
        };
        !library.is_driver() || line.flavor == Flavor::Bfd && calls_it()
    })
}

fn supply_input<'a>(
    context: &Context<'a, '_>,
    entry: usize,
    name: &OsStr,
    library: &'static CudaLibrary,
) -> Option<Repair<'a>> {
    let link = context.link;
    let entry = &link.line.entries[entry];
    let exact = name.as_bytes().strip_prefix(b":");
    let is_static = entry.state.static_only || memchr::memmem::find(name.as_bytes(), b"_static").is_some();
    let kinds = if is_static { Kinds::Static } else { Kinds::SharedThenStatic };
    let in_script = entry.item != Item::Input(Name::Library(name.into()));
    let file = context.suppliers(library, kinds, None).find(|file| {
        let file_name = base_name(&file.path);
        let stem = libraries::split_file_name(file_name).map(|(stem, _)| stem);
        exact.map_or(stem == Some(name.as_bytes()) || name == library.name, |exact| exact == file_name)
    })?;
    let edit = match in_script {
        true => Edit::insert(entry.span.start, vec![prefixed("-L", file.path.parent()?).into()]),
        false => Edit { range: entry.span.clone(), with: vec![file.path.clone().into()] },
    };
    let summary = format!("-l{} is not on the search path; using {}", show(name), show(&file.path));
    // A directory that has been added already did not help.
    let is_new = !in_script || !link.line.options.library_dirs.iter().any(|dir| file.path.starts_with(dir));
    is_new.then(|| finish(context, file, edit, summary, json!(unicode(prefixed("-l", name)))))
}

fn supply_dependency<'a>(context: &Context<'a, '_>, (user, soname, library): Lost<'a>) -> Option<Repair<'a>> {
    let link = context.link;
    let process = link.process();
    let has_soname =
        |file: &&File| matches!(file.contents(), Contents::Shared(elf) if Library::new(file, elf).soname() == soname);
    // The soname says which release is wanted, so every install is a candidate.
    let mut homes = std::iter::once(home_of(process.libraries[user].file)?)
        .chain(context.installs().flat_map(|install| install.library_dirs()));
    let file = homes.find_map(|home| context.suppliers(library, Kinds::Shared, Some(home)).find(has_soname))?;
    let last_library = link.kept_libraries().map(|unit| link.inputs.files[unit.input].entry);
    let last_library = last_library.filter(|&entry| match &link.line.entries[entry].item {
        Item::Input(name) => !crate::inputs::is_system_input(name),
        _ => true,
    });
    // A RUNPATH serves only the output's own dependencies, so the library has to become one.
    let edit = after_user(link, last_library.max()?, |at| match library.is_driver() {
        true => under(&["--as-needed"], spell(file, at.state, false)),
        false => spell(file, at.state, true),
    });
    let summary = format!(
        "{} needs {}, which is not found; using {}",
        process.libraries[user].label(),
        show(os(soname)),
        show(&file.path)
    );
    Some(finish(context, file, edit, summary, json!(unicode(os(soname)))))
}

fn finish<'a>(
    context: &Context<'a, '_>,
    file: &File,
    edit: Edit<'a>,
    summary: String,
    wanted: serde_json::Value,
) -> Repair<'a> {
    let rpath = missing_rpath(context.link, file);
    let dir = show(file.path.parent().unwrap_or(&file.path));
    let name = libraries::of_file(&file.path).map_or("cudart", |library| library.name);
    Repair {
        summary,
        evidence: json!({ "wanted": wanted, "library": unicode(&file.path), "rpath": rpath.as_ref().map(unicode) }),
        edits: std::iter::once(edit).chain(rpath.map(|dir| append_rpath(context.link, &dir))).collect(),
        lasting_fix: LastingFix {
            cmake: format!("find_package(CUDAToolkit) and link CUDA::{}", super::missing_library::cmake_name(name)),
            bazel: format!("depend on a cc_import of {}", show(&file.path)),
            make: format!("add -L{dir} to LDFLAGS"),
        },
        warning: None,
    }
}
