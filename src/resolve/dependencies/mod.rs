//! The shared libraries that a process ends up with, found as the dynamic loader finds them.

mod binding;
mod loader;

pub(crate) use binding::unbound;
pub(crate) use loader::{Loader, Open, Surroundings};

use super::SearchPath;
use crate::base::text::{base_name, os};
use crate::formats::{Dynamic, Elf, File, Store};
use std::collections::HashSet;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

/// A linked file in a process.
#[derive(Clone)]
pub struct Library<'a> {
    pub file: &'a File,
    pub elf: Elf<'a>,
    pub dynamic: Dynamic<'a>,
    /// The library that brought it in; `None` if it was asked for directly.
    pub parent: Option<usize>,
}

impl<'a> Library<'a> {
    /// A library that was asked for directly.
    pub fn new(file: &'a File, elf: Elf<'a>) -> Self {
        Self { file, elf, dynamic: elf.dynamic(), parent: None }
    }

    /// The name by which other files ask for it.
    pub fn soname(&self) -> &'a [u8] {
        self.dynamic.soname.unwrap_or(base_name(&self.file.path))
    }

    /// Its path, for messages.
    pub fn label(&self) -> String {
        self.file.label()
    }
}

/// Replaces a leading `$ORIGIN` by the directory of `file`.
pub(crate) fn expand_origin(dir: &Path, file: &Path) -> PathBuf {
    let bytes = dir.as_os_str().as_bytes();
    match bytes.strip_prefix(b"$ORIGIN").or(bytes.strip_prefix(b"${ORIGIN}")) {
        Some(rest) => {
            let origin = file.parent().filter(|dir| !dir.as_os_str().is_empty());
            let mut expanded = origin.unwrap_or(Path::new(".")).as_os_str().to_owned();
            expanded.push(os(rest));
            expanded.into()
        }
        None => dir.to_owned(),
    }
}

/// Some libraries and all that they depend on.
#[derive(Clone, Default)]
pub struct Process<'a> {
    /// In the order in which the loader searches them for symbols.
    pub libraries: Vec<Library<'a>>,
    /// Dependencies that were not found, each with the library that has it.
    pub lost: Vec<(usize, &'a [u8])>,
}

/// What a link knows about dependencies that the loader would not.
#[derive(Default)]
pub struct Hints<'a, 's> {
    /// Libraries on the line, which satisfy a dependency by name.
    pub at_hand: Vec<Library<'a>>,
    /// Searched before all else.
    pub dirs: Vec<PathBuf>,
    pub search: Option<&'s SearchPath>,
}

impl<'a> Process<'a> {
    /// Follows `DT_NEEDED` from `roots`, breadth first, as a link does.
    pub fn load(roots: Vec<Library<'a>>, hints: &Hints<'a, '_>, store: &'a Store) -> Self {
        let Some(first) = roots.first() else {
            return Self::default();
        };
        let sysroot = hints.search.map(|search| search.in_sysroot(Path::new("/"))).unwrap_or_default();
        let open = |path: &Path| store.open(path).ok();
        let loader = Loader::for_link(&sysroot, first.elf, hints.dirs.clone(), &open);
        Self::follow(roots, &[], |process, soname, user| {
            let at_hand = hints.at_hand.iter().find(|library| library.soname() == soname);
            at_hand.cloned().or_else(|| loader.find(process, soname, user))
        })
    }

    /// Follows `DT_NEEDED` from `roots`, after the libraries `preloaded`. `find` gets a soname and its user.
    pub(crate) fn follow(
        roots: Vec<Library<'a>>,
        preloaded: &[&'a [u8]],
        find: impl Fn(&Self, &[u8], usize) -> Option<Library<'a>>,
    ) -> Self {
        let mut seen: HashSet<_> = roots.iter().map(Library::soname).collect();
        let mut process = Self { libraries: roots, lost: Vec::new() };
        let mut next = 0;
        while let Some(user) = process.libraries.get(next) {
            let first = if next == 0 { preloaded } else { &[] };
            for soname in [first, &user.dynamic.needed].concat() {
                if !seen.insert(soname) {
                    continue;
                }
                match find(&process, soname, next) {
                    Some(found) if process.libraries.iter().any(|library| library.file.is(found.file)) => {}
                    Some(found) => {
                        seen.extend(found.dynamic.soname);
                        process.libraries.push(Library { parent: Some(next), ..found });
                    }
                    None => process.lost.push((next, soname)),
                }
            }
            next += 1;
        }
        process
    }

    /// The libraries that name `soname` as a dependency.
    pub fn users_of(&self, soname: &[u8]) -> impl Iterator<Item = &Library<'a>> {
        self.libraries.iter().filter(move |library| library.dynamic.needed.contains(&soname))
    }

    /// A library, the one that brought it in, and so on up to one that was asked for directly.
    pub fn ancestry(&self, index: usize) -> impl Iterator<Item = &Library<'a>> {
        let parent = |library: &&Library| library.parent.map(|index| &self.libraries[index]);
        std::iter::successors(self.libraries.get(index), parent)
    }

    /// How a library got here: `liba.so -> libb.so`.
    pub fn chain(&self, index: usize) -> String {
        let mut labels: Vec<_> = self.ancestry(index).map(Library::label).collect();
        labels.reverse();
        labels.join(" -> ")
    }
}
