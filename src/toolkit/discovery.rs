//! Finding CUDA on this machine. Each source is consulted only if the earlier ones fall short.

use super::install::{Install, matches, numbers_in, runtime_version, version_suffix};
use super::nvcc::Toolkit;
use crate::base::text::{base_name, list, show};
use crate::base::version::{Version, leading_number};
use crate::device::libraries::{self, CudaLibrary};
use crate::host::system::is_system_dir;
use elsa::FrozenMap;
use std::cell::OnceCell;
use std::collections::HashSet;
use std::env;
use std::path::{Path, PathBuf};

/// The origin of an install that the link's own libraries or `-L` options point to.
pub(crate) const FROM_LINE: &str = "link line";

const ROOT_VARIABLES: &[&str] = &[
    "CUDA_HOME",
    "CUDA_PATH",
    "CUDA_ROOT",
    "CUDAToolkit_ROOT",
    "CUDA_TOOLKIT_ROOT_DIR",
    "NVHPC_ROOT",
    "CONDA_PREFIX",
    "CUDNN_ROOT",
    "NCCL_ROOT",
    "NVSHMEM_HOME",
];

const USUAL_PLACES: &[&str] =
    &["/usr/local/cuda", "/usr/local/cuda-*", "/opt/cuda", "/usr", "/opt/nvidia/hpc_sdk/Linux_*/*/cuda/[0-9]*"];

const PYTHON_PACKAGES: &str = "lib/python3*/*-packages/nvidia";

/// A CUDA library in a directory.
#[derive(Debug)]
pub(crate) struct LibraryFile {
    pub library: &'static CudaLibrary,
    pub path: PathBuf,
    pub is_static: bool,
}

/// The installs of this machine, and what has been learnt about them.
#[derive(Default)]
pub(crate) struct Discovery {
    /// `CUDALD_TOOLKIT`
    only: Option<PathBuf>,
    stages: [OnceCell<Vec<Install>>; 3],
    listings: FrozenMap<PathBuf, Vec<LibraryFile>>,
    toolkits: FrozenMap<PathBuf, Box<Result<Toolkit, String>>>,
}

impl Discovery {
    /// With `only`, that install is the only one.
    pub(crate) fn new(only: Option<PathBuf>) -> Self {
        Self { only, ..Self::default() }
    }

    /// Whether the user has named the one toolkit to use.
    pub(crate) fn is_pinned(&self) -> bool {
        self.only.is_some()
    }

    /// The installs in order of preference, starting with those around `library_dirs`.
    pub(crate) fn installs(&self, library_dirs: Vec<PathBuf>) -> impl Iterator<Item = Install> {
        let pinned = self.only.iter().flat_map(|root| {
            let found = Install::at(root, "CUDALD_TOOLKIT");
            // It may name pip's target folder, which holds `nvidia/`.
            found.into_iter().chain(Install::at(&root.join("nvidia"), "CUDALD_TOOLKIT"))
        });
        let from_line = library_dirs.into_iter().flat_map(|dir| Install::around(&dir, FROM_LINE));
        let finders: [fn() -> Vec<Install>; 3] = [from_variables, from_path, from_usual_places];
        let stages = self.stages.iter().zip(finders);
        let others = from_line.chain(stages.flat_map(|(stage, find)| stage.get_or_init(find).clone()));
        let mut seen = HashSet::new();
        let all = pinned.chain(self.only.is_none().then_some(others).into_iter().flatten());
        all.filter(move |install| seen.insert(install.root.clone()))
    }

    /// Where [`Self::installs`] looks, for messages.
    pub(crate) fn places_searched(&self) -> String {
        match &self.only {
            Some(root) => format!("{} (CUDALD_TOOLKIT)", show(root)),
            None => format!(
                "the link's library directories, {}, CUDACXX, PATH, LD_LIBRARY_PATH, {}, \
                 cudald's own prefix, Python's packages and Spack's",
                list(ROOT_VARIABLES),
                list(USUAL_PLACES)
            ),
        }
    }

    /// The CUDA libraries in `dir`. Of several files of one kind, the usual one comes first.
    pub(crate) fn libraries_in(&self, dir: &Path) -> &[LibraryFile] {
        self.listings.get(dir).unwrap_or_else(|| {
            let paths = dir.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
            let mut files: Vec<_> = paths
                .filter_map(|path| {
                    Some(LibraryFile {
                        library: libraries::of_file(&path)?,
                        is_static: base_name(&path).ends_with(b".a"),
                        path,
                    })
                })
                .collect();
            files.sort_by_cached_key(|file| {
                let newest_first = std::cmp::Reverse(numbers_in(&file.path));
                (base_name(&file.path).len(), newest_first, file.path.clone())
            });
            self.listings.insert(dir.to_owned(), files)
        })
    }

    /// The CUDA major version of the libraries in `dir`, and the whole release if known.
    pub(crate) fn release_in(&self, dir: &Path) -> (Option<u32>, Option<Version>) {
        let files = self.libraries_in(dir);
        let runtimes = files.iter().filter(|file| file.library.is_runtime());
        let of_runtime = runtimes.map(|file| runtime_version(&file.path)).find(|(major, _)| major.is_some());
        of_runtime.unwrap_or_else(|| (files.iter().find_map(|file| major_in_name(&file.path)), None))
    }

    /// The CUDA major version that the library at `path` was built for.
    pub(crate) fn major_of(&self, path: &Path) -> Option<u32> {
        major_in_name(path).or_else(|| {
            let dir = path.canonicalize().ok()?.parent()?.to_owned();
            let is_stranger = libraries::of_file(path)?.ships_apart() && is_system_dir(&dir);
            if is_stranger { None } else { self.release_in(&dir).0 }
        })
    }

    /// Asks an nvcc about itself, once.
    pub(crate) fn toolkit(&self, nvcc: &Path) -> Result<&Toolkit, &String> {
        let probe = || Box::new(Toolkit::probe(nvcc).map_err(|error| format!("{error:#}")));
        let known = self.toolkits.get(nvcc);
        known.unwrap_or_else(|| self.toolkits.insert(nvcc.to_owned(), probe())).as_ref()
    }
}

/// The CUDA major version that the name of a shared library, or a soname, gives away.
pub(crate) fn major_in_name(path: &Path) -> Option<u32> {
    libraries::of_file(path).filter(|library| library.is_numbered_as_cuda())?;
    let real = if path.is_symlink() { path.canonicalize().ok() } else { None };
    Some(leading_number(version_suffix(real.as_deref().unwrap_or(path)))?.0)
}

fn variable(name: &str) -> Option<PathBuf> {
    env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from)
}

fn dirs_in(name: &str) -> Vec<PathBuf> {
    env::split_paths(&env::var_os(name).unwrap_or_default()).filter(|dir| dir.is_absolute()).collect()
}

fn of_nvcc(nvcc: &Path, origin: &str) -> Vec<Install> {
    match nvcc.canonicalize() {
        Ok(real) if !crate::host::tool::is_cudald(&real) => Install::at(&real.with_file_name(".."), origin),
        _ => Vec::new(),
    }
}

fn matching(base: &Path, pattern: &str, origin: &str) -> Vec<Install> {
    matches(base, pattern).iter().flat_map(|root| Install::at(root, origin)).collect()
}

fn from_variables() -> Vec<Install> {
    let roots = ROOT_VARIABLES.iter().filter_map(|name| Some(Install::at(&variable(name)?, name)));
    roots.chain(variable("CUDACXX").map(|nvcc| of_nvcc(&nvcc, "CUDACXX"))).flatten().collect()
}

fn from_path() -> Vec<Install> {
    let compilers = dirs_in("PATH").into_iter().flat_map(|dir| of_nvcc(&dir.join("nvcc"), "PATH"));
    let loaded = dirs_in("LD_LIBRARY_PATH").into_iter();
    compilers.chain(loaded.flat_map(|dir| Install::around(&dir, "LD_LIBRARY_PATH"))).collect()
}

fn from_usual_places() -> Vec<Install> {
    let root = Path::new("/");
    let in_home = |dir| variable("HOME").map(|home| home.join(dir));
    let mut found: Vec<_> = USUAL_PLACES.iter().flat_map(|place| matching(root, &place[1..], "usual place")).collect();
    // Called by its path, cudald may lie in an environment that no variable names.
    let own_prefix = env::current_exe()
        .ok()
        .and_then(|program| Some(program.parent().filter(|dir| dir.ends_with("bin"))?.parent()?.to_owned()));
    found.extend(own_prefix.iter().flat_map(|prefix| Install::at(prefix, "beside cudald")));
    let prefixes = ["VIRTUAL_ENV", "CONDA_PREFIX"].map(variable).into_iter().chain([own_prefix]).flatten();
    let on_path = dirs_in("PATH").into_iter().map(|bin| bin.with_file_name(""));
    for prefix in prefixes.chain(on_path).chain(in_home(".local")) {
        found.extend(matching(&prefix, PYTHON_PACKAGES, "pip"));
    }
    found.extend(dirs_in("PYTHONPATH").iter().flat_map(|dir| matching(dir, "nvidia", "pip")));
    for spack in [variable("SPACK_ROOT"), in_home("spack"), Some("/opt/spack".into())] {
        for pattern in ["opt/spack/*/cuda-*", "opt/spack/*/*/cuda-*"] {
            found.extend(spack.iter().flat_map(|spack| matching(spack, pattern, "Spack")));
        }
    }
    found
}
