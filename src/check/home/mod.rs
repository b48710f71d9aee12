//! Where a file lives: its package, its Python or conda environment, and the files around it.

mod environment;
mod requirements;
mod tree;

pub(super) use environment::Environment;
pub(super) use requirements::Requirement;
pub(super) use tree::Tree;

use crate::base::Version;
use std::path::PathBuf;

/// A wheel or a conda package, unpacked.
pub(super) struct Package {
    pub file: PathBuf,
    pub dir: PathBuf,
    pub is_wheel: bool,
    pub requirements: Vec<Requirement>,
}

impl Package {
    /// The oldest glibc that a wheel's `manylinux` tags promise to work with.
    pub(super) fn promised_glibc(&self) -> Option<Version> {
        let name = self.file.file_name()?.to_str()?.strip_suffix(".whl")?;
        let glibc = |tag: &str| match tag.strip_prefix("manylinux")?.split('_').collect::<Vec<_>>()[..] {
            ["1", ..] => Some(Version::new(2, 5)),
            ["2010", ..] => Some(Version::new(2, 12)),
            ["2014", ..] => Some(Version::new(2, 17)),
            ["", major, minor, ..] => Some(Version::new(major.parse().ok()?, minor.parse().ok()?)),
            _ => None,
        };
        name.rsplit('-').next()?.split('.').filter_map(glibc).min()
    }
}
