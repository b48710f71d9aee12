//! From the arguments of `cudald check` to the files to check: directories are walked, packages unpacked.

mod unpack;

use super::home::{Package, Tree};
use crate::formats::{File, Store};
use crate::host::Target;
use crate::host::jobs::Workers;
use crate::host::scratch::Scratch;
use anyhow::Result;
use glob::Pattern;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use unpack::{Format, Unpacked};
use walkdir::WalkDir;

/// Enough of a file to hold an ELF header's `e_machine`.
const HEAD_SIZE: u64 = 20;

/// A file to check.
pub(crate) struct Subject {
    pub path: PathBuf,
    pub(super) package: Option<Arc<Package>>,
    /// The files of the directory or package in which it was found.
    pub(super) tree: Option<Arc<Tree>>,
}

impl Subject {
    /// What the user calls it.
    pub(crate) fn name(&self) -> PathBuf {
        self.name_of(&self.path)
    }

    /// What the user calls this file or one that it loads.
    pub(super) fn name_of(&self, path: &Path) -> PathBuf {
        self.name_in_package(path).unwrap_or_else(|| path.to_owned())
    }

    fn name_in_package(&self, path: &Path) -> Option<PathBuf> {
        let package = self.package.as_ref()?;
        Some(package.file.join(path.strip_prefix(&package.dir).ok()?))
    }

    /// Opens this file or one that it loads, under the name that messages should give it.
    pub(super) fn open<'a>(&self, path: &Path, store: &'a Store) -> io::Result<&'a File> {
        match self.name_in_package(path) {
            Some(name) => Ok(store.insert(File::open(path)?.planned_at(path, name))),
            None => store.open(path),
        }
    }
}

/// All that the arguments stand for.
#[derive(Default)]
pub(crate) struct Subjects {
    pub files: Vec<Subject>,
    /// What could not be walked or unpacked, and why.
    pub refused: Vec<(PathBuf, anyhow::Error)>,
    /// How many files in directories and packages are of no kind that is checked.
    pub passed_over: usize,
    /// How many files and packages `--exclude` has left out.
    pub excluded: usize,
    /// Whether an argument was a directory or a package.
    pub has_container: bool,
    exclusions: Vec<Pattern>,
    /// How many bytes one package may unpack to.
    limit: u64,
    scratch: Scratch,
}

impl Subjects {
    pub(crate) fn gather(arguments: &[PathBuf], exclusions: &[Pattern], limit: u64) -> Self {
        let mut subjects = Self { exclusions: exclusions.to_vec(), limit, ..Self::default() };
        for path in arguments {
            if path.is_dir() {
                subjects.add_directory(path);
            } else if subjects.is_excluded(path, path.parent().unwrap_or(path)) {
                subjects.excluded += 1;
            } else if let Some(format) = Format::of(path) {
                subjects.add_package(path, format);
            } else {
                subjects.files.push(Subject { path: path.clone(), package: None, tree: None });
            }
        }
        subjects
    }

    /// A pattern is tried on each run of names below the `argument`. Only one with a `/` sees the argument itself,
    /// so that `*old*` does not leave out all of `folder`.
    fn is_excluded(&self, name: &Path, argument: &Path) -> bool {
        self.exclusions.iter().any(|pattern| {
            let seen = if pattern.as_str().contains('/') { name } else { name.strip_prefix(argument).unwrap_or(name) };
            let names: Vec<_> = seen.components().collect();
            let mut runs = (0..names.len()).flat_map(|first| (first..names.len()).map(move |last| first..=last));
            runs.any(|run| pattern.matches(&PathBuf::from_iter(&names[run]).to_string_lossy()))
        })
    }

    /// Adds the `files` of one argument. Those that are left out may still be loaded by the others.
    fn add_all(&mut self, files: Vec<PathBuf>, argument: &Path, package: Option<&Arc<Package>>) {
        let tree = Arc::new(Tree::of(files.clone()));
        for path in files {
            let subject = Subject { path, package: package.cloned(), tree: Some(tree.clone()) };
            match self.is_excluded(&subject.name(), argument) {
                true => self.excluded += 1,
                false => self.files.push(subject),
            }
        }
    }

    /// Symbolic links are not followed: most lead to a library that is there under its own name.
    fn add_directory(&mut self, dir: &Path) {
        self.has_container = true;
        let mut paths = Vec::new();
        for entry in WalkDir::new(dir).sort_by_file_name() {
            match entry {
                Ok(entry) if entry.file_type().is_file() => paths.push(entry.into_path()),
                Ok(_) => {}
                Err(error) if error.path().is_some_and(|path| self.is_excluded(path, dir)) => {}
                Err(error) => self.refused.push((error.path().unwrap_or(dir).to_owned(), error.into())),
            }
        }
        // A file that cannot be opened is kept, so that its error is reported.
        let is_wanted = |at: usize| {
            let head = std::fs::File::open(&paths[at]).and_then(|mut file| read_head(&mut file));
            head.map_or(true, |head| is_checked(&head))
        };
        let wanted = Workers::acquire(paths.len()).map(paths.len(), is_wanted);
        let mut files = Vec::new();
        for (path, is_wanted) in paths.into_iter().zip(wanted) {
            match Format::of(&path) {
                Some(_) if self.is_excluded(&path, dir) => self.excluded += 1,
                Some(format) => self.add_package(&path, format),
                None if is_wanted => files.push(path),
                None => self.passed_over += 1,
            }
        }
        self.add_all(files, dir, None);
    }

    fn add_package(&mut self, file: &Path, format: Format) {
        self.has_container = true;
        let unpacked = || -> Result<_> {
            let dir = self.scratch.subdir()?;
            Ok((unpack::unpack(file, format, &dir, self.limit)?, dir))
        };
        match unpacked() {
            Ok((Unpacked { files, passed_over, requirements }, dir)) => {
                self.passed_over += passed_over;
                let package =
                    Package { file: file.to_owned(), dir, is_wheel: matches!(format, Format::Wheel), requirements };
                self.add_all(files, file, Some(&Arc::new(package)));
            }
            Err(error) => self.refused.push((file.to_owned(), error)),
        }
    }
}

fn read_head(file: &mut impl Read) -> io::Result<Vec<u8>> {
    let mut head = Vec::new();
    file.take(HEAD_SIZE).read_to_end(&mut head)?;
    Ok(head)
}

/// Whether a file that starts with `head` is an archive, or ELF for a processor that CUDA supports.
fn is_checked(head: &[u8]) -> bool {
    match head {
        [0x7f, b'E', b'L', b'F', 2, 1, .., low, high] if head.len() as u64 == HEAD_SIZE => {
            Target::of(u16::from_le_bytes([*low, *high])).is_some()
        }
        _ => head.starts_with(b"!<arch>\n") || head.starts_with(b"!<thin>\n"),
    }
}
