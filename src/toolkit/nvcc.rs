//! A CUDA compiler, as it describes itself.

use super::compiler::HostCompiler;
use super::listing::Listing;
use crate::base::Version;
use crate::base::text::{base_name, path, prefixed, show};
use crate::host::scratch::Scratch;
use crate::host::system::system_dirs;
use crate::host::{Target, process, tool};
use anyhow::{Context, Result};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;

/// Variables through which a user's compile settings would change a device link of cudald's.
const VARIABLES: [&str; 7] = [
    "NVCC_APPEND_FLAGS",
    "NVCC_PREPEND_FLAGS",
    "NVLINK_FLAGS",
    "PTXAS_FLAGS",
    "LIBRARIES",
    "INCLUDES",
    "SYSTEM_INCLUDES",
];

/// A working nvcc.
#[derive(Debug)]
pub(crate) struct Toolkit {
    pub nvcc: PathBuf,
    pub version: Version,
    /// All of `nvcc --version`, which identifies the build.
    pub banner: Vec<u8>,
    /// nvcc runs the host compiler before it lists its settings, so it is asked only when they are needed.
    profile: OnceLock<Listing>,
}

/// The command for an nvcc that does cudald's own work.
pub(crate) fn command(nvcc: &Path) -> Command {
    let mut command = process::helper(nvcc);
    for name in VARIABLES {
        command.env_remove(name);
    }
    command
}

impl Toolkit {
    /// Asks `nvcc` for its release.
    pub(crate) fn probe(nvcc: &Path) -> Result<Self> {
        let run = process::ask(command(nvcc).arg("--version"));
        let banner = run.with_context(|| format!("cannot run {}", show(nvcc)))?.stdout;
        let version =
            Version::from_banner(&banner).with_context(|| format!("{} --version names no release", show(nvcc)))?;
        Ok(Self { nvcc: nvcc.to_owned(), version, banner, profile: OnceLock::new() })
    }

    /// One that is never run, for tests in memory.
    #[cfg(test)]
    pub(crate) fn in_memory(nvcc: &Path, version: Version) -> Self {
        Self { nvcc: nvcc.to_owned(), version, banner: Vec::new(), profile: Listing::default().into() }
    }

    /// One of the settings in its nvcc.profile.
    fn setting(&self, name: &str) -> Option<&[u8]> {
        let ask = || {
            let compiler = HostCompiler::for_target(Target::HOST).map(|it| prefixed("-ccbin=", it.program));
            let mut nvcc = command(&self.nvcc);
            // A file of no known kind makes nvcc print its settings and stop.
            nvcc.args(compiler.ok()).args(["-v", "profile"]);
            let scratch = Scratch::default();
            let run = scratch.path().ok().and_then(|dir| process::capture(nvcc.env("TMPDIR", dir)).ok());
            Listing::parse(&run.map(|run| run.stderr).unwrap_or_default())
        };
        self.profile.get_or_init(ask).setting(name).map(OsStrExt::as_bytes)
    }

    /// The directory of the real nvcc, which `self.nvcc` may be a wrapper for.
    pub(crate) fn bin_dir(&self) -> &Path {
        let dir = self.nvcc.parent().unwrap_or(Path::new(""));
        if dir.join("nvcc.profile").exists() && !tool::is_wrapper(&self.nvcc) {
            return dir;
        }
        self.setting("_HERE_").map_or(dir, path)
    }

    /// The directories in which nvcc has its linkers look for libraries, then the one that pip's profile misses.
    fn library_dirs(&self) -> Vec<PathBuf> {
        // Profiles quote whole words, with no escapes.
        let parts = self.setting("LIBRARIES").unwrap_or_default().split(|&byte| byte == b'"').enumerate();
        let words =
            parts.flat_map(|(index, part)| part.split(move |byte| index % 2 == 0 && byte.is_ascii_whitespace()));
        let dirs = words.filter_map(|word| word.strip_prefix(b"-L")).map(|dir| path(dir).to_owned());
        dirs.chain([self.bin_dir().join("../lib")]).collect()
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

    /// Its libcudadevrt.a.
    pub(crate) fn device_runtime(&self) -> Option<PathBuf> {
        let find = |dir: PathBuf| dir.join("libcudadevrt.a").canonicalize().ok();
        let mut usual = ["../lib64", "../lib"].into_iter().map(|dir| self.bin_dir().join(dir));
        usual.find_map(find).or_else(|| self.library_dirs().into_iter().find_map(find))
    }

    /// The libnvvm that device LTO needs, if it is not in `nvvm`, where nvlink is told to look.
    /// PyPI's and Debian's packages keep it with their other libraries.
    pub(crate) fn misplaced_libnvvm(&self, nvvm: &Path) -> Option<PathBuf> {
        if nvvm.join("lib64/libnvvm.so").exists() {
            return None;
        }
        let dirs = self.library_dirs();
        let files = dirs.iter().chain(system_dirs()).flat_map(|dir| dir.read_dir().into_iter().flatten().flatten());
        files.map(|file| file.path()).find(|file| base_name(file).starts_with(b"libnvvm.so"))
    }

    /// `CUDA 12.8 (/usr/local/cuda/bin/nvcc)`
    pub(crate) fn label(&self) -> String {
        format!("CUDA {} ({})", self.version, show(&self.nvcc))
    }
}
