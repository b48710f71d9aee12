//! Finding the toolkits and programs that tests need.

use std::path::{Path, PathBuf};
use std::process::Command;

/// As `-fuse-ld` names them.
pub const LINKERS: [&str; 4] = ["bfd", "gold", "lld", "mold"];
/// The toolkits that `scripts/fetch` puts into `.toolkits`.
pub const TOOLKITS: [&str; 4] = ["pip-13.0", "conda-12.1", "conda-12.8", "conda-13.2"];
const OTHER_FOLDERS: [&str; 3] = ["nvshmem", "tools", "bazel"];

pub fn project_dir() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

fn fetched(folder: &str) -> Option<PathBuf> {
    let dir = project_dir().join(".toolkits").join(folder);
    dir.join(".complete").exists().then(|| dir.canonicalize().unwrap())
}

/// A toolkit to test with.
pub struct Cuda {
    /// Holds `bin/nvcc`.
    pub root: PathBuf,
    pub lib: PathBuf,
    pub include: PathBuf,
}

impl Cuda {
    /// One of [`TOOLKITS`].
    pub fn named(name: &str) -> Option<Self> {
        let dir = fetched(name)?;
        Self::at(if name.starts_with("pip") { dir.join("nvidia/cu13") } else { dir })
    }

    /// PyPI's if it has been fetched, else the installed one.
    pub fn usual() -> Option<Self> {
        let installed = || Self::at(which::which("nvcc").ok()?.canonicalize().ok()?.parent()?.parent()?.to_owned());
        Self::named(TOOLKITS[0]).or_else(installed)
    }

    fn at(root: PathBuf) -> Option<Self> {
        let arch = std::env::consts::ARCH;
        let dirs = [&format!("targets/{arch}-linux/lib"), "lib64", &format!("lib/{arch}-linux-gnu"), "lib"];
        let lib = dirs.iter().map(|dir| root.join(dir)).find(|dir| dir.join("libcudart_static.a").exists())?;
        let include = Some(lib.with_file_name("include")).filter(|dir| dir.exists()).unwrap_or(root.join("include"));
        Some(Self { root, lib, include })
    }

    /// The shared runtime, by the name that every layout has.
    pub fn shared_runtime(&self) -> PathBuf {
        (11..20).map(|major| self.lib.join(format!("libcudart.so.{major}"))).find(|path| path.exists()).unwrap()
    }
}

pub fn first_missing(needs: &[String]) -> Option<String> {
    let is_there = |need: &str| match need {
        "nvcc" => Cuda::usual().is_some(),
        "gpu" => Command::new("nvidia-smi").arg("-L").output().is_ok_and(|run| run.stdout.starts_with(b"GPU")),
        _ if TOOLKITS.contains(&need) || OTHER_FOLDERS.contains(&need) => fetched(need).is_some(),
        _ => which::which(need).is_ok(),
    };
    needs.iter().map(String::as_str).chain(["nvcc", "g++"]).find(|need| !is_there(need)).map(str::to_owned)
}
