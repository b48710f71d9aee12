//! Where each linker looks for `-l` libraries.

use crate::base::text::{os, path};
use crate::cmdline::{Flavor, Options};
use crate::host::Target;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

/// The directories that `-l` searches, in order.
#[derive(Clone, Debug)]
pub struct SearchPath {
    dirs: Vec<PathBuf>,
    /// How many of `dirs` come before the linker's own.
    explicit: usize,
    sysroot: PathBuf,
    flavor: Flavor,
}

impl SearchPath {
    /// Every `-L` applies to every `-l`, wherever it stands.
    pub fn new(options: &Options, flavor: Flavor) -> Self {
        Self::for_target(options, flavor, options.machine.and_then(Target::of).unwrap_or(Target::HOST))
    }

    /// As [`Self::new`], where the inputs tell the target. A cross linker's own directories are its target's.
    pub(super) fn for_target(options: &Options, flavor: Flavor, target: Target) -> Self {
        let mut search = Self { dirs: Vec::new(), explicit: 0, sysroot: options.sysroot.clone(), flavor };
        for dir in &options.library_dirs {
            search.add(dir);
        }
        if !options.no_default_dirs {
            let defaults = usual_dirs(flavor, target).map(|dir| search.in_sysroot(&dir));
            search.dirs.extend(defaults.collect::<Vec<_>>());
        }
        search
    }

    /// Adds a directory from `-L` or `SEARCH_DIR`.
    pub fn add(&mut self, dir: &Path) {
        self.dirs.insert(self.explicit, self.expand_sysroot(dir));
        self.explicit += 1;
    }

    /// Adds directories that the linker says it has of its own.
    pub(super) fn add_built_in(&mut self, dirs: &[PathBuf]) {
        for dir in dirs {
            let dir = self.expand_sysroot(dir);
            if !self.dirs.contains(&dir) {
                self.dirs.push(dir);
            }
        }
    }

    /// All directories.
    pub fn dirs(&self) -> &[PathBuf] {
        &self.dirs
    }

    /// The paths that `-l<name>` may mean, best first.
    pub fn candidates(&self, name: &OsStr, static_only: bool) -> impl Iterator<Item = PathBuf> {
        let file_name = |suffix: &[u8]| [b"lib", name.as_bytes(), suffix].concat();
        let file_names = match name.as_bytes().strip_prefix(b":") {
            Some(exact) => vec![exact.to_vec()],
            None if static_only => vec![file_name(b".a")],
            None => vec![file_name(b".so"), file_name(b".a")],
        };
        let absolute = (self.flavor == Flavor::Gold && Path::new(name).is_absolute()).then(|| name.into());
        let searched = self.dirs.iter().flat_map(move |dir| {
            // Not `Path::join`: `-l:/abs` is still searched for below each directory.
            let below = |name: &Vec<u8>| [dir.as_os_str().as_bytes(), b"/", name].concat();
            let paths: Vec<_> = file_names.iter().map(below).collect();
            paths.into_iter().map(|bytes| path(&bytes).to_owned())
        });
        absolute.into_iter().chain(searched)
    }

    /// Replaces a leading `=` or `$SYSROOT`, where the linker does.
    pub fn expand_sysroot(&self, name: &Path) -> PathBuf {
        let bytes = name.as_os_str().as_bytes();
        let marks: &[&[u8]] = match self.flavor {
            Flavor::Bfd | Flavor::Mold => &[b"=", b"$SYSROOT"],
            Flavor::Lld => &[b"="],
            Flavor::Gold => &[],
        };
        match marks.iter().find_map(|mark| bytes.strip_prefix(*mark)) {
            Some(rest) => self.in_sysroot(path(rest)),
            None => name.to_owned(),
        }
    }

    /// An absolute path, as seen from inside the sysroot.
    pub fn in_sysroot(&self, absolute: &Path) -> PathBuf {
        let sysroot = self.sysroot.as_os_str().as_bytes();
        let mut joined = os(sysroot.strip_suffix(b"/").unwrap_or(sysroot)).to_owned();
        joined.push(absolute);
        joined.into()
    }

    /// Whether `file` lies in the sysroot, which makes absolute paths in it relative to that.
    pub fn is_sysrooted(&self, file: &Path) -> bool {
        let inside = |root: PathBuf| file.canonicalize().is_ok_and(|file| file.starts_with(root));
        self.sysroot.canonicalize().is_ok_and(inside)
    }
}

/// What GNU ld and gold search when built as distributions build them. lld and mold have none.
fn usual_dirs(flavor: Flavor, target: Target) -> impl Iterator<Item = PathBuf> {
    let dirs: &[&str] = match flavor {
        Flavor::Bfd => &[
            "/usr/local/lib/*",
            "/lib/*",
            "/usr/lib/*",
            "/usr/local/lib64",
            "/lib64",
            "/usr/lib64",
            "/usr/local/lib",
            "/lib",
            "/usr/lib",
            "/usr/*/lib64",
            "/usr/*/lib",
        ],
        Flavor::Gold => &["/lib/*", "/usr/lib/*", "/lib", "/usr/lib", "/lib64", "/usr/lib64"],
        Flavor::Lld | Flavor::Mold => &[],
    };
    let multiarch = target.multiarch();
    dirs.iter().map(move |dir| dir.replace('*', &multiarch).into())
}
