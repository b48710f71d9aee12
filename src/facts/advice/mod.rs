//! Lasting fixes, as each build system spells them. What is to be pasted stands in backticks.

mod cmake_targets;
mod derived;
mod words;

pub(crate) use cmake_targets::cmake_target;
pub(crate) use derived::{DeviceLinkStep, with_device_links};
pub(crate) use words::{bazel_word, cmake_word, make_word};

use super::Context;
use super::needs::Need;
use super::placement::{missing_rpath, rpath_for};
use crate::base::Diagnostic;
use crate::base::text::{base_name, brief_list, list, os, prefixed, quote, show};
use crate::device::libraries;
use crate::formats::names::{is_system_file, split_file_name};
use crate::formats::{Contents, File, Source};
use crate::plan::LastingFix;
use cmake_targets::{target_of_library, target_of_object};
use derived::with_flags;
use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

const FIND_TOOLKIT: &str = "`find_package(CUDAToolkit REQUIRED)`";
/// From `targets/x86_64-linux/lib/libx.so` up to the toolkit.
const DEEPEST_LIBRARY: usize = 4;
/// The libraries for which CMake 3.25 and later define `CUDA::NAME` and `CUDA::NAME_static`.
const CMAKE_TARGETS: &[&str] = &[
    "cublas", "cublasLt", "cudart", "cufft", "cufftw", "culibos", "curand", "cusolver", "cusparse", "nppc", "nppial",
    "nppicc", "nppidei", "nppif", "nppig", "nppim", "nppist", "nppisu", "nppitc", "npps", "nvjpeg",
];

/// Some libraries, as a build names them.
#[derive(Default)]
pub(crate) struct LinkItems {
    /// For a compiler driver.
    flags: Vec<OsString>,
    /// For CMake, which works out run paths by itself.
    cmake: Vec<OsString>,
}

impl LinkItems {
    /// Flags that are the same everywhere.
    pub(crate) fn flags(flags: impl IntoIterator<Item = impl Into<OsString>>) -> Self {
        let flags: Vec<_> = flags.into_iter().map(Into::into).collect();
        Self { cmake: flags.clone(), flags }
    }

    /// `files` in their order, with the run path that they need.
    pub(crate) fn of(context: &Context, files: &[&File]) -> Self {
        let mut items = Self::default();
        for file in files {
            let path = full_path(context, file);
            let flag = match split_file_name(base_name(&path)) {
                Some((name, _)) if is_system_file(base_name(&path)) => prefixed("-l", os(name)),
                _ => path.clone().into(),
            };
            items.cmake.extend(cmake_items(context, &path).unwrap_or_else(|| vec![flag.clone()]));
            items.flags.extend([flag].into_iter().chain(run_path_flags(context, file)));
        }
        items
    }

    /// `file` for the link of another output, whose run path is unknown.
    fn for_another_link(context: &Context, file: &File) -> Self {
        let mut items = Self::of(context, &[file]);
        if missing_rpath(context, file).is_empty()
            && let Some((dir, _)) = rpath_for(context, file)
        {
            items.flags.extend(linker_flags(&["-rpath".as_ref(), dir.as_ref()]));
        }
        items
    }

    /// A shared library that stays although no object uses it.
    pub(crate) fn kept(context: &Context, file: &File) -> Self {
        let path = full_path(context, file);
        let flags =
            linker_flags(&["--push-state".as_ref(), "--no-as-needed".as_ref(), path.as_ref(), "--pop-state".as_ref()]);
        Self::flags(flags.into_iter().chain(run_path_flags(context, file)))
    }

    /// Archives that need each other.
    pub(crate) fn group(context: &Context, archives: &[&File]) -> Self {
        let paths = archives.iter().map(|file| full_path(context, file).into_os_string());
        let args: Vec<_> = ["--start-group".into()].into_iter().chain(paths).chain(["--end-group".into()]).collect();
        Self::flags(linker_flags(&args.iter().map(OsString::as_os_str).collect::<Vec<_>>()))
    }

    /// These, and then `more`.
    pub(crate) fn and(self, more: Self) -> Self {
        Self { flags: [self.flags, more.flags].concat(), cmake: [self.cmake, more.cmake].concat() }
    }

    fn for_cmake(&self) -> String {
        self.cmake.iter().map(cmake_word).collect::<Vec<_>>().join(" ")
    }

    fn for_bazel(&self) -> String {
        list(self.flags.iter().map(bazel_word))
    }

    fn for_make(&self) -> String {
        self.flags.iter().map(make_word).collect::<Vec<_>>().join(" ")
    }

    fn needs_cmake_package(&self) -> bool {
        self.cmake.iter().any(|item| item.as_bytes().starts_with(b"CUDA::"))
    }
}

/// Link `items` after `user`, which is an input of this link, or else after all inputs.
pub(crate) fn append(context: &Context, items: &LinkItems, user: Option<&File>) -> LastingFix {
    // CMake and Bazel put what an archive of the project depends on behind the output's own items.
    let own_archive = user.filter(|user| matches!(user.contents(), Contents::Archive(_)) && user.name().is_relative());
    match own_archive {
        Some(archive) => {
            append_to(items, &target_of_library(context, archive.name()), "INTERFACE_LINK_LIBRARIES", archive.name())
        }
        None => append_to(items, &cmake_target(context), "LINK_LIBRARIES", &context.link.line.options.output),
    }
}

/// Link `file` for `need`: into the shared library whose need that is, or else into the output.
pub(crate) fn meet(context: &Context, need: &Need, file: &File) -> LastingFix {
    let user = need.user.file;
    match (need.of_library, need.user_library()) {
        (false, _) => append(context, &LinkItems::of(context, &[file]), Some(user)),
        (true, Some(_)) => append(context, &LinkItems::kept(context, file), None),
        (true, None) => append_to(
            &LinkItems::for_another_link(context, file),
            &target_of_library(context, user.name()),
            "LINK_LIBRARIES",
            user.name(),
        ),
    }
}

/// Says that a shared library, for which this link makes up by linking `file`, is still broken by itself.
pub(crate) fn link_again(context: &Context, library: &File, file: &File) -> Option<Diagnostic> {
    let name = library.label();
    let flags = LinkItems::for_another_link(context, file).flags.iter().map(quote).collect::<Vec<_>>().join(" ");
    libraries::of_input(library, context.link.store).is_none().then(|| {
        Diagnostic::warning(format!("{name} itself stays incomplete"))
            .detail("it fails in any program that does not make up for it, as when Python opens it alone")
            .help(format!("link {name} again, through cudald or with {flags}"))
    })
}

/// As [`link_again`], if `need` is a shared library's.
pub(crate) fn incomplete_user(context: &Context, need: &Need, file: &File) -> Option<Diagnostic> {
    if need.of_library { link_again(context, need.user.file, file) } else { None }
}

/// Link `items` in the place of `old`, which is an argument of this link. With no items, leave it out.
pub(crate) fn replace(old: &OsStr, items: &LinkItems) -> LastingFix {
    // CMake's users write `cudart` for `-lcudart`.
    let in_cmake =
        os(old.as_bytes().strip_prefix(b"-l").filter(|name| !name.starts_with(b":")).unwrap_or(old.as_bytes()));
    let change = |old: String, new: String, place: &str| {
        if new.is_empty() {
            format!("remove `{old}` from {place}")
        } else {
            format!("replace `{old}` by `{new}` in {place}")
        }
    };
    let package = if items.needs_cmake_package() { format!("add {FIND_TOOLKIT}, and ") } else { String::new() };
    let fix = LastingFix::new(
        package + &change(cmake_word(in_cmake), items.for_cmake(), "target_link_libraries"),
        change(bazel_word(old), items.for_bazel(), "linkopts"),
        change(make_word(old), items.for_make(), "LDLIBS"),
    );
    with_flags(fix, Some(old), &items.flags, "that had it")
}

/// Give nvcc `flag` when it compiles `objects`.
pub(crate) fn compile_with(context: &Context, objects: &[Source], flag: &str) -> LastingFix {
    let names = brief_list(objects.iter().map(Source::label));
    let targets: BTreeSet<_> = objects.iter().map(|&object| target_of_object(context, object)).collect();
    let command = |target| format!("`target_compile_options({target} PRIVATE $<$<COMPILE_LANGUAGE:CUDA>:{flag}>)`");
    LastingFix::new(
        format!("add {} for {names}", Vec::from_iter(targets.iter().map(command)).join(" and ")),
        format!("append `\"{flag}\"` to the copts of the rule that compiles {names}"),
        format!("append `{flag}` to the nvcc command that compiles {names}"),
    )
}

/// Keep `dir` out of the run path.
pub(crate) fn keep_out_of_run_path(dir: &Path) -> LastingFix {
    let flag = prefixed("-Wl,-rpath,", dir);
    let fix = LastingFix::new(
        // CMake puts the directory of each shared library into the run path, except for the platform's own.
        format!(
            "add `list(APPEND CMAKE_PLATFORM_IMPLICIT_LINK_DIRECTORIES {})`, and name that directory in no RPATH setting",
            cmake_word(dir)
        ),
        format!("remove `{}` from linkopts; -L is enough for a stub", bazel_word(&flag)),
        format!("remove `{}` from LDFLAGS; -L is enough for a stub", make_word(&flag)),
    );
    with_flags(fix, Some(&flag), &[], "")
}

/// Unlike `target_link_libraries`, `set_property` suits projects that use either of that command's signatures.
fn append_to(items: &LinkItems, target: &str, property: &str, made: &Path) -> LastingFix {
    let package = if items.needs_cmake_package() { format!("{FIND_TOOLKIT} and ") } else { String::new() };
    let (name, is_archive) = (show(os(base_name(made))), property.starts_with("INTERFACE"));
    let link = if is_archive { format!("the links that use {name}") } else { format!("the link of {name}") };
    let fix = LastingFix::new(
        format!("add {package}`set_property(TARGET {target} APPEND PROPERTY {property} {})`", items.for_cmake()),
        format!("append `{}` to the linkopts of the rule that makes {name}", items.for_bazel()),
        format!("append `{}` to LDLIBS in {link}", items.for_make()),
    );
    with_flags(fix, None, &items.flags, &format!("that {} {name}", if is_archive { "uses" } else { "makes" }))
}

fn full_path(context: &Context, file: &File) -> PathBuf {
    let path = file.name();
    // Only the directory is resolved: the file's real name changes with every release.
    let dir = Path::new(".").join(path).parent().and_then(|dir| context.machine.real_path(dir));
    dir.map_or(path.to_owned(), |dir| dir.join(os(base_name(path))))
}

fn run_path_flags(context: &Context, file: &File) -> Vec<OsString> {
    let dirs = missing_rpath(context, file);
    if dirs.is_empty() {
        return Vec::new();
    }
    linker_flags(&Vec::from_iter(context.run_path().options_to_add(&dirs).iter().map(OsString::as_os_str)))
}

/// Arguments for the linker, through a compiler driver. They go into one word if they can, because CMake reorders words.
fn linker_flags(args: &[&OsStr]) -> Vec<OsString> {
    if args.iter().any(|arg| arg.as_bytes().contains(&b',')) {
        return args.iter().flat_map(|&arg| ["-Xlinker".into(), arg.into()]).collect();
    }
    vec![prefixed("-Wl,", args.join(",".as_ref()))]
}

/// How CMake should name the library at `path`, if it has a better way than the path.
fn cmake_items(context: &Context, path: &Path) -> Option<Vec<OsString>> {
    let library = libraries::of_file(path)?;
    let (stem, ending) = split_file_name(base_name(path))?;
    if library.is_driver() && ending == b"so" {
        // By its path or by its target, the stub's directory would enter the run path.
        return Some(vec![prefixed("-L", path.parent()?), prefixed("-l", os(stem))]);
    }
    // CMake finds a library only by its plain name, and only in the toolkit around nvcc.
    let mut roots = path.ancestors().skip(1).take(DEEPEST_LIBRARY);
    let is_found = matches!(ending, b"so" | b"a") && roots.any(|root| context.machine.exists(&root.join("bin/nvcc")));
    (is_found && CMAKE_TARGETS.contains(&library.name)).then(|| vec![prefixed("CUDA::", os(stem))])
}
