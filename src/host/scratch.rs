//! Directories that only this user can write to.

use super::process::Temporary;
use anyhow::{Context, Result};
use std::cell::{Cell, OnceCell};
use std::fs::{self, DirBuilder, Permissions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

/// A temporary directory, made when first needed.
#[derive(Default)]
pub(crate) struct Scratch {
    dir: OnceCell<Temporary>,
    /// Passes over a `TMPDIR` whose name would break the tool that gets to see it.
    suits: Option<fn(&Path) -> bool>,
    subdirs: Cell<usize>,
}

impl Scratch {
    /// One whose path satisfies `suits`.
    pub(crate) fn such_that(suits: fn(&Path) -> bool) -> Self {
        Self { suits: Some(suits), ..Self::default() }
    }

    /// One that takes the place `dir`, within that of the cudald which started this one.
    pub(crate) fn at(dir: PathBuf) -> Result<Self> {
        let made = Temporary::new(|| fs::create_dir_all(&dir).map(|()| dir));
        Ok(Self { dir: made.context("cannot make a temporary directory")?.into(), ..Self::default() })
    }

    /// The directory, if it has been made.
    pub(crate) fn existing(&self) -> Option<&Path> {
        self.dir.get().map(Temporary::path)
    }

    /// The directory.
    pub(crate) fn path(&self) -> Result<&Path> {
        if let Some(dir) = self.existing() {
            return Ok(dir);
        }
        // Linkers write its path into dependency files, each in its own way unless it is canonical.
        let preferred = std::env::temp_dir().canonicalize().ok();
        let preferred = preferred.filter(|dir| self.suits.is_none_or(|suits| suits(dir)));
        let create = |base: &Path| {
            let mut builder = tempfile::Builder::new();
            builder.prefix("cudald-").permissions(Permissions::from_mode(0o700));
            Temporary::new(|| Ok(builder.tempdir_in(base)?.keep()))
        };
        let made = preferred.and_then(|base| create(&base).ok());
        let made = made.map_or_else(|| create(Path::new("/tmp")), Ok);
        let made = made.context("cannot make a temporary directory in TMPDIR or /tmp")?;
        Ok(self.dir.get_or_init(|| made).path())
    }

    /// A new name within it.
    pub(crate) fn reserve(&self) -> Result<PathBuf> {
        self.subdirs.set(self.subdirs.get() + 1);
        Ok(self.path()?.join(self.subdirs.get().to_string()))
    }

    /// A new, empty directory within it.
    pub(crate) fn subdir(&self) -> Result<PathBuf> {
        let dir = self.reserve()?;
        fs::create_dir(&dir).context("cannot make a temporary directory")?;
        Ok(dir)
    }
}

/// This process's user.
pub(crate) fn user_id() -> u32 {
    // SAFETY: `geteuid` has no preconditions and cannot fail.
    unsafe { libc::geteuid() }
}

/// Makes `root/name` if need be, and fails unless nobody else can put files there.
pub(crate) fn private_dir(root: &Path, name: &str) -> io::Result<PathBuf> {
    let dir = root.join(name);
    let meta = fs::symlink_metadata(&dir).or_else(|_| {
        DirBuilder::new().recursive(true).mode(0o700).create(&dir)?;
        fs::symlink_metadata(&dir)
    })?;
    let outer = fs::metadata(root)?;
    let others_can_swap_it = outer.mode() & 0o1002 == 0o0002 || ![0, user_id()].contains(&outer.uid());
    if !meta.is_dir() || meta.uid() != user_id() || meta.mode() & 0o022 != 0 || others_can_swap_it {
        return Err(io::Error::other("other users can write to it"));
    }
    Ok(dir)
}

/// Whether the file system of `dir` has next to no room left.
pub(crate) fn is_full(dir: &Path) -> bool {
    const NEXT_TO_NOTHING: u64 = 1 << 20;
    rustix::fs::statvfs(dir)
        .is_ok_and(|disk| disk.f_blocks > 0 && disk.f_bavail.saturating_mul(disk.f_frsize) < NEXT_TO_NOTHING)
}
