//! The only way from a rule to the world outside the link's own files.

use crate::base::{Version, settings};
use crate::host::{Target, system};
use crate::toolkit::compiler::HostCompiler;
use crate::toolkit::discovery::LibraryFile;
use crate::toolkit::install::{self, Install};
use crate::toolkit::{Discovery, Toolkit};
use std::ffi::OsString;
use std::path::{Path, PathBuf};

/// The environment, the file system and what is installed. [`Discovery`] answers for the real
/// machine, and tests for one in memory.
pub(crate) trait Machine {
    /// The command that compiles C, assembly and gcc's `-flto` objects for `target`.
    fn host_compiler(&self, _target: Target) -> anyhow::Result<Vec<OsString>> {
        Ok(vec!["g++".into()])
    }
    /// An environment variable that is set to something.
    fn variable(&self, name: &str) -> Option<OsString>;
    /// The absolute path without symbolic links; `None` if nothing is there.
    fn real_path(&self, path: &Path) -> Option<PathBuf>;
    /// The contents of a small file. Large ones are for the link's store, which maps them.
    fn read(&self, path: &Path) -> Option<Vec<u8>>;
    /// The files and directories below `base` that match `pattern`, highest version first.
    fn glob(&self, base: &Path, pattern: &str) -> Vec<PathBuf>;
    /// The directories that the loader of a `target` machine searches without being told.
    fn system_dirs(&self, target: Target) -> Vec<PathBuf>;
    /// Whether `dir` holds the system's or the host compiler's libraries, whatever else it holds.
    fn is_system_dir(&self, dir: &Path) -> bool;

    /// The installs in order of preference, starting with those around `library_dirs`.
    fn installs(&self, library_dirs: Vec<PathBuf>) -> Box<dyn Iterator<Item = Install> + '_>;
    /// Whether the user has named the one toolkit to use.
    fn is_pinned(&self) -> bool;
    /// Where installs are sought, for messages.
    fn places_searched(&self) -> String;
    /// The directories in which an install may keep its libraries for `target`, stubs aside.
    fn library_dirs(&self, install: &Install, target: Target) -> Vec<PathBuf>;
    /// The CUDA libraries in `dir`.
    fn libraries_in(&self, dir: &Path) -> &[LibraryFile];
    /// The CUDA major version of the libraries in `dir`, and the whole release if known.
    fn release_in(&self, dir: &Path) -> (Option<u32>, Option<Version>);
    /// The same for one file of the CUDA runtime.
    fn runtime_version(&self, runtime: &Path) -> (Option<u32>, Option<Version>);
    /// The CUDA major version that a library was built for.
    fn major_of(&self, library: &Path) -> Option<u32>;
    /// The compiler of an install, or why it does not work; `None` if it has none.
    fn toolkit_of(&self, install: &Install) -> Option<Result<&Toolkit, &String>>;
    /// A toolkit's libcudadevrt.a for its own host. Rules ask `Context::device_runtime`, which minds the target.
    fn device_runtime(&self, toolkit: &Toolkit) -> Option<PathBuf>;

    /// Whether a file or directory is there.
    fn exists(&self, path: &Path) -> bool {
        self.real_path(path).is_some()
    }

    /// The text of the header `name` that goes with the libraries in `library_dir`.
    fn header_near(&self, library_dir: &Path, name: &str) -> Option<Vec<u8>> {
        install::possible_include_dirs(library_dir).find_map(|dir| self.read(&dir.join(name)))
    }

    /// Whether this machine's loader searches the real path `dir` without being told.
    fn is_loader_dir(&self, dir: &Path) -> bool {
        self.system_dirs(Target::HOST).iter().any(|known| self.real_path(known).is_some_and(|known| known == dir))
    }
}

impl Machine for Discovery {
    fn host_compiler(&self, target: Target) -> anyhow::Result<Vec<OsString>> {
        let HostCompiler { program, alias } = HostCompiler::for_target(target)?;
        let flag = alias.map(|_| format!("--target={}", target.multiarch()).into());
        Ok([program.into()].into_iter().chain(flag).collect())
    }

    fn variable(&self, name: &str) -> Option<OsString> {
        settings::variable(name)
    }

    fn real_path(&self, path: &Path) -> Option<PathBuf> {
        path.canonicalize().ok()
    }

    fn read(&self, path: &Path) -> Option<Vec<u8>> {
        crate::host::read_file(path)
    }

    fn glob(&self, base: &Path, pattern: &str) -> Vec<PathBuf> {
        install::glob_below(base, pattern)
    }

    fn system_dirs(&self, target: Target) -> Vec<PathBuf> {
        if target == Target::HOST {
            return system::system_dirs().to_vec();
        }
        let multiarch = ["/lib", "/usr/lib"].map(|dir| Path::new(dir).join(target.multiarch()));
        multiarch.into_iter().chain(["/lib64", "/usr/lib64", "/lib", "/usr/lib"].map(PathBuf::from)).collect()
    }

    fn is_system_dir(&self, dir: &Path) -> bool {
        system::is_system_dir(dir)
    }

    fn installs(&self, library_dirs: Vec<PathBuf>) -> Box<dyn Iterator<Item = Install> + '_> {
        Box::new(self.installs(library_dirs))
    }

    fn is_pinned(&self) -> bool {
        self.is_pinned()
    }

    fn places_searched(&self) -> String {
        self.places_searched()
    }

    fn library_dirs(&self, install: &Install, target: Target) -> Vec<PathBuf> {
        install.library_dirs_for(target)
    }

    fn libraries_in(&self, dir: &Path) -> &[LibraryFile] {
        self.libraries_in(dir)
    }

    fn release_in(&self, dir: &Path) -> (Option<u32>, Option<Version>) {
        self.release_in(dir)
    }

    fn runtime_version(&self, runtime: &Path) -> (Option<u32>, Option<Version>) {
        install::runtime_version(runtime)
    }

    fn major_of(&self, library: &Path) -> Option<u32> {
        self.major_of(library)
    }

    fn toolkit_of(&self, install: &Install) -> Option<Result<&Toolkit, &String>> {
        Some(self.toolkit(&install.nvcc()?))
    }

    fn device_runtime(&self, toolkit: &Toolkit) -> Option<PathBuf> {
        toolkit.device_runtime()
    }
}
