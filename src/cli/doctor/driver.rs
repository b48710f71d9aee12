//! NVIDIA's driver, and whether it is new enough for a toolkit.

use crate::base::settings::variable;
use crate::base::text::{base_name, show, split_dirs};
use crate::base::{Diagnostic, Version};
use crate::host::system::system_dirs;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

/// The driver that programs would load.
pub(super) struct Driver {
    pub file: PathBuf,
    /// Such as 570. The file's name does not give it on Jetson and under WSL.
    pub release: Option<u32>,
}

/// The oldest driver that runs machine code from `toolkit`.
pub(super) fn needed_by(toolkit: Version) -> Option<u32> {
    match toolkit.major {
        11 => Some(450),
        12 => Some(525),
        13 => Some(580),
        _ => None,
    }
}

impl Driver {
    pub(super) fn find() -> Option<Self> {
        let search = variable("LD_LIBRARY_PATH").unwrap_or_default();
        let mut dirs = split_dirs(search.as_bytes()).chain(system_dirs().iter().map(AsRef::as_ref));
        let file = dirs.find_map(|dir| dir.join("libcuda.so.1").canonicalize().ok())?;
        let version = base_name(&file).strip_prefix(b"libcuda.so.").and_then(Version::parse);
        Some(Self { release: version.map(|version| version.major).filter(|&major| major > 1), file })
    }

    /// A warning if programs that `toolkit` builds would not run.
    pub(super) fn too_old_for(&self, toolkit: Version) -> Option<Diagnostic> {
        let (release, needed) = (self.release?, needed_by(toolkit)?);
        (release < needed).then(|| {
            Diagnostic::warning(format!(
                "programs built with CUDA {toolkit} need driver {needed}, and this one is {release}"
            ))
            .detail(format!("they link, but {} cannot run them", show(&self.file)))
            .help("install a newer driver, or build with an older toolkit")
        })
    }
}
