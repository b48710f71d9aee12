//! The linked files of a directory, a package or an environment. One may load another, or supply its symbols.

use crate::base::text::base_name;
use crate::formats::exports::{Exports, Reference};
use crate::formats::{Elf, File};
use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use walkdir::WalkDir;

pub(in crate::check) struct Tree {
    root: PathBuf,
    /// The files, if they are known. Otherwise the libraries below `root` are taken.
    given: Option<Vec<PathBuf>>,
    index: OnceLock<Index>,
}

#[derive(Default)]
struct Index {
    /// Each file with its soname, or else its file name.
    files: Vec<(PathBuf, Vec<u8>)>,
    by_name: HashMap<Vec<u8>, Vec<usize>>,
    needed: HashSet<Vec<u8>>,
}

impl Tree {
    pub(in crate::check) fn of(files: Vec<PathBuf>) -> Self {
        Self { root: PathBuf::new(), given: Some(files), index: OnceLock::new() }
    }

    pub(super) fn below(root: &Path) -> Self {
        Self { root: root.to_owned(), given: None, index: OnceLock::new() }
    }

    /// Most checks never need it.
    fn index(&self) -> &Index {
        self.index.get_or_init(|| {
            let walk = || {
                let entries = WalkDir::new(&self.root).sort_by_file_name().into_iter().flatten();
                let paths = entries.filter(|entry| entry.file_type().is_file()).map(|entry| entry.into_path());
                paths.filter(|path| memchr::memmem::find(base_name(path), b".so").is_some()).collect()
            };
            let mut index = Index::default();
            for path in self.given.clone().unwrap_or_else(walk) {
                let Ok(file) = File::open(&path) else { continue };
                let Some(elf) = Elf::parse(file.data()).filter(|elf| !elf.is_relocatable()) else { continue };
                let dynamic = elf.dynamic();
                let name = dynamic.soname.unwrap_or(base_name(&path)).to_vec();
                index.needed.extend(dynamic.needed.into_iter().map(Vec::from));
                index.by_name.entry(name.clone()).or_default().push(index.files.len());
                index.files.push((path, name));
            }
            index
        })
    }

    /// Whether one of its files names `soname` as a dependency.
    pub(in crate::check) fn needs(&self, soname: &[u8]) -> bool {
        self.index().needed.contains(soname)
    }

    /// The library `soname` whose path has the most in common with that of `user`.
    pub(in crate::check) fn nearest(&self, soname: &[u8], user: &Path) -> Option<&Path> {
        let index = self.index();
        let paths = index.by_name.get(soname)?.iter().map(|&at| index.files[at].0.as_path());
        paths.max_by_key(|path| path.components().zip(user.components()).take_while(|(its, own)| its == own).count())
    }

    /// For each of `references`, the first file that defines it and whose name is not among `loaded`.
    pub(in crate::check) fn suppliers(&self, references: &[Reference], loaded: &[&[u8]]) -> Vec<Option<&Path>> {
        let mut suppliers = vec![None; references.len()];
        for (path, _) in self.index().files.iter().filter(|(_, name)| !loaded.contains(&name.as_slice())) {
            let Ok(file) = File::open(path) else { continue };
            let exports = Elf::parse(file.data()).map(Exports::of).unwrap_or_default();
            for (reference, supplier) in references.iter().zip(&mut suppliers) {
                if supplier.is_none() && exports.meets(reference) {
                    *supplier = Some(path.as_path());
                }
            }
        }
        suppliers
    }
}
