//! Files, opened once and mapped, so that only the pages that are looked at get read.

use super::{Archive, Elf};
use elsa::{FrozenMap, FrozenVec};
use memmap2::Mmap;
use std::fs;
use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

/// Below this, reading is cheaper than mapping.
const SMALL_FILE: u64 = 16 * 1024;

enum Bytes {
    Read(Vec<u8>),
    Mapped(Mmap),
}

/// An open input.
pub struct File {
    pub path: PathBuf,
    pub modified: SystemTime,
    identity: (u64, u64),
    bytes: Bytes,
}

/// What a file holds.
pub enum Contents<'a> {
    Object(Elf<'a>),
    Shared(Elf<'a>),
    Archive(Archive<'a>),
    /// A linker script, or something that cudald cannot read.
    Other,
}

impl File {
    /// Opens a regular file. Even opening a pipe would disturb its writer.
    pub fn open(path: &Path) -> io::Result<Self> {
        let meta = fs::metadata(path)?;
        if !meta.is_file() {
            return Err(io::Error::other("not a regular file"));
        }
        let file = fs::File::open(path)?;
        let mapped = (meta.len() > SMALL_FILE).then(|| {
            // SAFETY: a mapping is unsound only if the file changes while it is read, and a
            // build that rewrites a link's inputs during the link breaks the linker too.
            unsafe { Mmap::map(&file) }
        });
        let bytes = match mapped {
            Some(Ok(map)) => Bytes::Mapped(map),
            _ => {
                let mut bytes = Vec::new();
                bytes.try_reserve_exact(meta.len() as usize)?;
                file.take(meta.len()).read_to_end(&mut bytes)?;
                Bytes::Read(bytes)
            }
        };
        Ok(Self { path: path.to_owned(), modified: meta.modified()?, identity: (meta.dev(), meta.ino()), bytes })
    }

    /// The bytes of the file.
    pub fn data(&self) -> &[u8] {
        match &self.bytes {
            Bytes::Read(bytes) => bytes,
            Bytes::Mapped(map) => map,
        }
    }

    /// Whether both are one file, by whatever paths.
    pub fn is(&self, other: &File) -> bool {
        self.identity == other.identity
    }

    /// Parses the headers.
    pub fn contents(&self) -> Contents<'_> {
        match Elf::parse(self.data()) {
            Some(elf) if elf.is_relocatable() => Contents::Object(elf),
            Some(elf) if elf.is_dynamic() => Contents::Shared(elf),
            Some(_) => Contents::Other,
            None => Archive::parse(self).map_or(Contents::Other, Contents::Archive),
        }
    }
}

/// Owns every file and name that the analysis borrows.
#[derive(Default)]
pub struct Store {
    files: FrozenMap<PathBuf, Box<File>>,
    names: FrozenVec<Vec<u8>>,
}

impl Store {
    /// Opens `path`, or returns it if it is open already.
    pub fn open(&self, path: &Path) -> io::Result<&File> {
        match self.files.get(path) {
            Some(file) => Ok(file),
            None => Ok(self.files.insert(path.to_owned(), Box::new(File::open(path)?))),
        }
    }

    /// Keeps a name alive as long as the files.
    pub fn keep(&self, name: impl Into<Vec<u8>>) -> &[u8] {
        self.names.push_get(name.into())
    }
}
