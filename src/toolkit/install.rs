//! One installation of CUDA software, and where each packaging keeps its libraries.

use crate::base::Version;
use crate::base::text::{base_name, show};
use crate::base::version::leading_number;
use crate::host::Target;
use memchr::memmem::find;
use std::fs;
use std::path::{Path, PathBuf};

/// A directory tree with CUDA libraries, a compiler, or both.
#[derive(Clone, Debug)]
pub(crate) struct Install {
    pub root: PathBuf,
    /// How it was found, for messages.
    pub origin: String,
}

impl Install {
    /// The install at `root`, or the ones that an HPC SDK or a Python `nvidia` folder holds.
    pub(crate) fn at(root: &Path, origin: &str) -> Vec<Self> {
        let Ok(root) = root.canonicalize() else {
            return Vec::new();
        };
        let nested = match base_name(&root) {
            b"compilers" => "../cuda/[0-9]*",
            b"nvidia" => "cu[0-9]*",
            b"cuda" => "[0-9]*.[0-9]*",
            _ => "cuda/[0-9]*",
        };
        let mut roots = matches(&root, nested);
        roots.push(root);
        let install = |root: PathBuf| Self { root: root.canonicalize().unwrap_or(root), origin: origin.to_owned() };
        roots.into_iter().map(install).collect()
    }

    /// The install that a library directory belongs to.
    pub(crate) fn around(library_dir: &Path, origin: &str) -> Vec<Self> {
        let Ok(mut dir) = library_dir.canonicalize() else {
            return Vec::new();
        };
        if dir.ends_with("stubs") {
            dir.pop();
        }
        if base_name(&dir).ends_with(b"-linux-gnu") {
            dir.pop();
        }
        if !(dir.ends_with("lib") || dir.ends_with("lib64")) {
            return Vec::new();
        }
        dir.pop();
        if dir.parent().is_some_and(|dir| dir.ends_with("targets")) {
            dir.pop();
            dir.pop();
        }
        if dir.ends_with("extras/CUPTI") {
            dir.pop();
            dir.pop();
        }
        // The HPC SDK keeps its other libraries beside the toolkit of the same version.
        let in_sdk = |version: &Path| {
            let kind = version.parent().filter(|kind| kind.ends_with("math_libs") || kind.ends_with("comm_libs"))?;
            Some(kind.with_file_name("cuda").join(version.file_name()?)).filter(|toolkit| toolkit.is_dir())
        };
        let toolkit = dir.ancestors().take(2).find_map(in_sdk);
        let dir = toolkit.unwrap_or(dir);
        Self::at(&dir, origin)
    }

    /// Its nvcc, which must not be called through a symbolic link.
    pub(crate) fn nvcc(&self) -> Option<PathBuf> {
        let nvcc = self.root.join("bin/nvcc").canonicalize().ok()?;
        (nvcc.is_file() && !crate::host::tool::is_cudald(&nvcc)).then_some(nvcc)
    }

    /// The directories that hold its libraries, stubs aside.
    pub(crate) fn library_dirs(&self) -> Vec<PathBuf> {
        self.library_dirs_for(Target::HOST)
    }

    /// The directories that may hold its libraries for `target`, stubs aside.
    pub(crate) fn library_dirs_for(&self, target: Target) -> Vec<PathBuf> {
        let root = &self.root;
        let mut prefixes = vec![root.clone(), root.join("extras/CUPTI"), root.join("nvvm")];
        match root.parent().map(base_name) {
            Some(b"cuda") => {
                let beside = |name| root.join(name).join(root.file_name().unwrap_or_default());
                prefixes.push(beside("../../math_libs"));
                prefixes.extend(matches(&beside("../../comm_libs"), "*"));
            }
            Some(b"nvidia") => prefixes
                .extend(packages_of_pip(&root.join(".."), &root.file_name().unwrap_or_default().to_string_lossy())),
            _ if root.ends_with("nvidia") => prefixes.extend(packages_of_pip(root, "cu12")),
            _ => {}
        }
        let of_target = target.toolkit_dirs().iter().map(|name| format!("targets/{name}/lib"));
        let below: Vec<_> =
            of_target.chain([format!("lib/{}", target.multiarch()), "lib64".into(), "lib".into()]).collect();
        let candidates = prefixes.iter().flat_map(|prefix| below.iter().map(|dir| prefix.join(dir)));
        // pip's TensorRT has no `lib`.
        let tensorrt = prefixes.iter().filter(|prefix| prefix.ends_with("tensorrt_libs")).cloned();
        distinct(candidates.chain(tensorrt).filter_map(|dir| dir.canonicalize().ok()))
    }

    /// Its root and how it was found.
    pub(crate) fn label(&self) -> String {
        format!("{} ({})", show(&self.root), self.origin)
    }
}

/// pip gives each package a folder: in `nvidia`, there again under the `release` (`cu13`), or beside `nvidia`.
fn packages_of_pip(nvidia: &Path, release: &str) -> Vec<PathBuf> {
    let packages = matches(nvidia, "*");
    let of_release: Vec<_> = packages.iter().map(|package| package.join(release)).filter(|dir| dir.is_dir()).collect();
    let beside = ["../cutensor", "../tensorrt_libs"].map(|name| nvidia.join(name));
    packages.into_iter().chain(of_release).chain(beside).collect()
}

/// The directories that may hold the headers of the libraries in `library_dir`, nearest first.
pub(crate) fn include_dirs_near(library_dir: &Path) -> impl Iterator<Item = PathBuf> {
    possible_include_dirs(library_dir).filter(|dir| dir.is_dir())
}

/// As [`include_dirs_near`], whether they exist or not.
pub(crate) fn possible_include_dirs(library_dir: &Path) -> impl Iterator<Item = PathBuf> {
    let levels = 2 + usize::from(library_dir.ends_with("stubs"));
    library_dir.ancestors().skip(1).take(levels).map(|dir| dir.join("include"))
}

/// The release of a CUDA runtime library: its major version, and all of it if known.
pub(crate) fn runtime_version(library: &Path) -> (Option<u32>, Option<Version>) {
    let real = library.canonicalize().unwrap_or_default();
    let digits = version_suffix(&real);
    let major = leading_number(digits).map(|(major, _)| major);
    // The soname of every 11.x is 11.0; only a third number shows a real version.
    let named = if digits.split(|&byte| byte == b'.').count() > 2 { Version::parse(digits) } else { None };
    let from_header = || {
        let header = include_dirs_near(real.parent()?).find_map(|dir| fs::read(dir.join("cuda_runtime_api.h")).ok())?;
        let marker = b"#define CUDART_VERSION";
        let value = header[find(&header, marker)? + marker.len()..].trim_ascii_start();
        let version = Version::from_header(leading_number(value)?.0);
        major.is_none_or(|major| major == version.major).then_some(version)
    };
    let version = named.or_else(from_header);
    (major.or(version.map(|version| version.major)), version)
}

/// What follows `.so.` in the name of a shared library.
pub(crate) fn version_suffix(library: &Path) -> &[u8] {
    let name = base_name(library);
    find(name, b".so.").map_or(&[], |at| &name[at + 4..])
}

/// The directories below `base` that match a glob, highest version first.
pub(crate) fn matches(base: &Path, pattern: &str) -> Vec<PathBuf> {
    glob_below(base, pattern).into_iter().filter(|path| path.is_dir()).collect()
}

/// As [`matches`], with files too.
pub(crate) fn glob_below(base: &Path, pattern: &str) -> Vec<PathBuf> {
    let base = glob::Pattern::escape(&base.to_string_lossy());
    let found = glob::glob(&format!("{}/{pattern}", base.trim_end_matches('/')));
    let mut paths: Vec<_> = found.into_iter().flatten().flatten().collect();
    paths.sort_by_cached_key(|path| std::cmp::Reverse(numbers_in(path)));
    paths
}

/// The numbers in a path, which order versions where text would put 9 after 12.
pub(crate) fn numbers_in(path: &Path) -> Vec<u64> {
    let text = path.to_string_lossy();
    text.split(|c: char| !c.is_ascii_digit()).filter_map(|digits| digits.parse().ok()).collect()
}

/// The paths in order, each once.
pub(crate) fn distinct(paths: impl IntoIterator<Item = PathBuf>) -> Vec<PathBuf> {
    let mut seen = std::collections::HashSet::new();
    paths.into_iter().filter(|path| seen.insert(path.clone())).collect()
}
