//! From the arguments of `cudald check` to the files to audit: directories are walked, packages unpacked.

mod unpack;

use crate::formats::{File, Store};
use crate::host::Target;
use crate::host::scratch::Scratch;
use anyhow::Result;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use unpack::Format;
use walkdir::WalkDir;

/// Enough of a file to hold an ELF header's `e_machine`.
const HEAD_SIZE: u64 = 20;

/// A file to audit.
pub(crate) struct Subject {
    pub path: PathBuf,
    /// The directory that its package was unpacked into, and the package.
    package: Option<(PathBuf, PathBuf)>,
}

impl Subject {
    /// What the user calls it.
    pub(crate) fn name(&self) -> PathBuf {
        self.name_in_package(&self.path).unwrap_or_else(|| self.path.clone())
    }

    fn name_in_package(&self, path: &Path) -> Option<PathBuf> {
        let (dir, package) = self.package.as_ref()?;
        Some(package.join(path.strip_prefix(dir).ok()?))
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
    /// How many files in directories and packages are of no kind that is audited.
    pub passed_over: usize,
    /// Whether an argument was a directory or a package.
    pub has_container: bool,
    scratch: Scratch,
}

impl Subjects {
    /// Each package may unpack to `limit` bytes.
    pub(crate) fn gather(arguments: &[PathBuf], limit: u64) -> Self {
        let mut subjects = Self::default();
        for path in arguments {
            if path.is_dir() {
                subjects.add_directory(path, limit);
            } else if let Some(format) = Format::of(path) {
                subjects.add_package(path, format, limit);
            } else {
                subjects.files.push(Subject { path: path.clone(), package: None });
            }
        }
        subjects
    }

    /// Symbolic links are not followed: most lead to a library that is there under its own name.
    fn add_directory(&mut self, dir: &Path, limit: u64) {
        self.has_container = true;
        for entry in WalkDir::new(dir).sort_by_file_name() {
            let path = match entry {
                Ok(entry) if entry.file_type().is_file() => entry.into_path(),
                Ok(_) => continue,
                Err(error) => {
                    self.refused.push((error.path().unwrap_or(dir).to_owned(), error.into()));
                    continue;
                }
            };
            match (Format::of(&path), std::fs::File::open(&path).and_then(|mut file| read_head(&mut file))) {
                (Some(format), _) => self.add_package(&path, format, limit),
                (_, Ok(head)) if !is_audited(&head) => self.passed_over += 1,
                _ => self.files.push(Subject { path, package: None }),
            }
        }
    }

    fn add_package(&mut self, package: &Path, format: Format, limit: u64) {
        self.has_container = true;
        let unpacked = || -> Result<_> {
            let dir = self.scratch.subdir()?;
            Ok((unpack::unpack(package, format, &dir, limit)?, dir))
        };
        match unpacked() {
            Ok((contents, dir)) => {
                self.passed_over += contents.passed_over;
                let subject = |path| Subject { path, package: Some((dir.clone(), package.to_owned())) };
                self.files.extend(contents.files.into_iter().map(subject));
            }
            Err(error) => self.refused.push((package.to_owned(), error)),
        }
    }
}

fn read_head(file: &mut impl Read) -> io::Result<Vec<u8>> {
    let mut head = Vec::new();
    file.take(HEAD_SIZE).read_to_end(&mut head)?;
    Ok(head)
}

/// Whether a file that starts with `head` is an archive, or ELF for a processor that CUDA supports.
fn is_audited(head: &[u8]) -> bool {
    match head {
        [0x7f, b'E', b'L', b'F', 2, 1, .., low, high] if head.len() as u64 == HEAD_SIZE => {
            Target::of(u16::from_le_bytes([*low, *high])).is_some()
        }
        _ => head.starts_with(b"!<arch>\n") || head.starts_with(b"!<thin>\n"),
    }
}
