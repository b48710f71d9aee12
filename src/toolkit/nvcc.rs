//! A CUDA compiler, as it describes itself.

use super::profile::{NVCC_VARIABLES, Profile};
use crate::base::Version;
use crate::base::text::base_name;
use crate::base::text::{os, path, show};
use crate::formats::File;
use crate::host::system::system_dirs;
use crate::host::{Target, process};
use anyhow::{Context, Result};
use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

/// A working nvcc.
#[derive(Debug)]
pub(crate) struct Toolkit {
    pub nvcc: PathBuf,
    pub version: Version,
    /// All of `nvcc --version`, which identifies the build.
    pub banner: Vec<u8>,
    profile: Profile,
}

impl Toolkit {
    /// Asks `nvcc` about itself. It compiles nothing.
    pub(crate) fn probe(nvcc: &Path) -> Result<Self> {
        let run = |args: &[&str]| {
            let mut command = process::helper(nvcc);
            for name in NVCC_VARIABLES {
                command.env_remove(name);
            }
            process::ask(command.args(args)).with_context(|| format!("cannot run {}", show(nvcc)))
        };
        let banner = run(&["--version"])?.stdout;
        let version =
            Version::from_banner(&banner).with_context(|| format!("{} --version names no release", show(nvcc)))?;
        let is_program = || File::open(nvcc).is_ok_and(|file| file.data().starts_with(b"\x7fELF"));
        let profile = match nvcc.parent().filter(|_| version.is_tested() && is_program()).and_then(Profile::read) {
            Some(profile) => profile,
            // A file of no known kind makes nvcc print its profile and stop.
            None => Profile::from_listing(&run(&["-v", "profile"])?.stderr),
        };
        Ok(Self { nvcc: nvcc.to_owned(), version, banner, profile })
    }

    /// One that is never run, for tests in memory.
    #[cfg(test)]
    pub(crate) fn in_memory(nvcc: &Path, version: Version) -> Self {
        Self { nvcc: nvcc.to_owned(), version, banner: Vec::new(), profile: Profile::default() }
    }

    /// One of the settings in its profile.
    pub(crate) fn setting(&self, name: &str) -> Option<&[u8]> {
        self.profile.get(name)
    }

    /// The directory of the real nvcc, which `self.nvcc` may be a wrapper for.
    pub(crate) fn bin_dir(&self) -> &Path {
        self.setting("_HERE_").map(path).or(self.nvcc.parent()).unwrap_or(Path::new(""))
    }

    /// One of the programs that nvcc runs.
    pub(crate) fn program(&self, name: &str) -> Option<PathBuf> {
        let search = crate::base::text::split_dirs(self.setting("PATH").unwrap_or_default());
        let dirs = std::iter::once(self.bin_dir()).chain(search);
        dirs.map(|dir| dir.join(name)).find(|program| program.is_file())
    }

    /// The variables by which nvcc's commands find their programs and libraries.
    pub(crate) fn environment(&self) -> Vec<(OsString, OsString)> {
        let setting = |name| os(self.setting(name).unwrap_or_default());
        let search = [self.bin_dir().as_os_str(), setting("PATH")].join(os(b":"));
        vec![("PATH".into(), search), ("LD_LIBRARY_PATH".into(), setting("LD_LIBRARY_PATH").into())]
    }

    /// The words of a setting. Profiles quote whole words, with no escapes.
    pub(crate) fn words(&self, name: &str) -> Vec<OsString> {
        let parts = self.setting(name).unwrap_or_default().split(|&byte| byte == b'"');
        let words = parts
            .enumerate()
            .flat_map(|(index, part)| part.split(move |byte| index % 2 == 0 && byte.is_ascii_whitespace()));
        words.filter(|word| !word.is_empty()).map(|word| os(word).to_owned()).collect()
    }

    /// The directories in which nvcc has its linkers look for libraries.
    pub(crate) fn library_dirs(&self) -> Vec<PathBuf> {
        let words = self.words("LIBRARIES");
        let dirs = words.iter().filter_map(|word| word.as_bytes().strip_prefix(b"-L"));
        dirs.map(|dir| path(dir).to_owned()).collect()
    }

    /// For a cross link, its directory below `targets`. A toolkit without that folder has one set
    /// of headers for every processor.
    pub(crate) fn cross_target_dir(&self, target: Target) -> Result<Option<&'static str>> {
        let targets = self.bin_dir().join("../targets");
        if target == Target::HOST || !targets.is_dir() {
            return Ok(None);
        }
        let names = target.toolkit_dirs();
        let found = names.iter().copied().find(|name| targets.join(name).join("include").is_dir());
        found.map(Some).with_context(|| {
            format!(
                "this link is for {}, and {} has no targets/{}; install its cross packages, or set CUDALD_TOOLKIT to a toolkit that has them",
                target.name(),
                self.label(),
                names.join(" or targets/"),
            )
        })
    }

    /// Its libcudadevrt.a. pip's profile names a lib64 that is not there.
    pub(crate) fn device_runtime(&self) -> Option<PathBuf> {
        let mut dirs = self.library_dirs();
        dirs.push(self.bin_dir().join("../lib"));
        dirs.iter().find_map(|dir| dir.join("libcudadevrt.a").canonicalize().ok())
    }

    /// The libnvvm that device LTO needs, if it is not in `nvvm`, where nvlink is told to look.
    /// PyPI's and Debian's packages keep it with their other libraries.
    pub(crate) fn misplaced_libnvvm(&self, nvvm: &Path) -> Option<PathBuf> {
        let mut dirs = self.library_dirs();
        dirs.push(self.bin_dir().join("../lib"));
        let files = dirs.iter().chain(system_dirs()).flat_map(|dir| dir.read_dir().into_iter().flatten().flatten());
        let mut libraries = files.map(|file| file.path()).filter(|file| base_name(file).starts_with(b"libnvvm.so"));
        (!nvvm.join("lib64/libnvvm.so").exists()).then(|| libraries.next())?
    }

    /// `CUDA 12.8 (/usr/local/cuda/bin/nvcc)`
    pub(crate) fn label(&self) -> String {
        format!("CUDA {} ({})", self.version, show(&self.nvcc))
    }
}
