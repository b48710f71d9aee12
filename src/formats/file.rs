//! Files, opened once and mapped, so that only the pages that are looked at get read.

use super::bitcode::Bitcode;
use super::{Archive, Elf, Source};
use crate::base::text::show;
use elsa::sync::{FrozenMap, FrozenVec};
use memmap2::{Mmap, MmapOptions};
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

#[derive(PartialEq, Eq)]
enum Identity {
    Inode { device: u64, number: u64 },
    InMemory(PathBuf),
}

/// An open input.
pub struct File {
    pub path: PathBuf,
    pub modified: SystemTime,
    identity: Identity,
    bytes: Bytes,
    /// What messages call a file that cudald makes, whose path means nothing to the user.
    origin: Option<PathBuf>,
    /// The ELF outlines for its bitcode, by the offset of the member.
    outlines: FrozenMap<u64, Vec<u8>>,
}

/// What a file holds.
pub enum Contents<'a> {
    /// An ELF object, or the outline for LLVM bitcode.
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
        let identity = Identity::Inode { device: meta.dev(), number: meta.ino() };
        Ok(Self::new(path, meta.modified()?, identity, bytes))
    }

    fn new(path: &Path, modified: SystemTime, identity: Identity, bytes: Bytes) -> Self {
        Self { path: path.to_owned(), modified, identity, bytes, origin: None, outlines: Default::default() }
    }

    /// A file that exists in memory only.
    pub(crate) fn in_memory(path: &Path, bytes: Vec<u8>) -> Self {
        Self::new(path, SystemTime::UNIX_EPOCH, Identity::InMemory(path.to_owned()), Bytes::Read(bytes))
    }

    /// A copy in memory with some bytes changed, each run at its offset. Only changed pages are copied.
    pub(crate) fn patched(&self, patches: &[(usize, Vec<u8>)]) -> io::Result<Self> {
        let apply = |data: &mut [u8]| {
            patches.iter().try_for_each(|(offset, bytes)| {
                let place = data.get_mut(*offset..).and_then(|rest| rest.get_mut(..bytes.len()));
                place.map(|place| place.copy_from_slice(bytes)).ok_or_else(|| io::Error::other("it is too short"))
            })
        };
        let mut copy = Self::in_memory(&self.path, Vec::new());
        copy.bytes = if matches!(self.bytes, Bytes::Mapped(_)) && self.origin.is_none() {
            // SAFETY: as in `open`. Writes to a private mapping never reach the file.
            let mut map = unsafe { MmapOptions::new().map_copy(&fs::File::open(&self.path)?)? };
            apply(&mut map)?;
            Bytes::Mapped(map.make_read_only()?)
        } else {
            let mut data = self.data().to_vec();
            apply(&mut data)?;
            Bytes::Read(data)
        };
        Ok(copy)
    }

    /// The same bytes, as the file that cudald will make at `path` and that messages call `origin`.
    pub(crate) fn planned_at(self, path: &Path, origin: PathBuf) -> Self {
        Self { path: path.to_owned(), identity: Identity::InMemory(path.to_owned()), origin: Some(origin), ..self }
    }

    /// The same file, which messages call `name`.
    pub(crate) fn called(self, name: PathBuf) -> Self {
        Self { origin: Some(name), ..self }
    }

    /// Whether cudald makes it, as opposed to the user's build.
    pub(crate) fn is_artifact(&self) -> bool {
        self.origin.is_some()
    }

    /// The path by which the user knows it.
    pub(crate) fn name(&self) -> &Path {
        self.origin.as_deref().unwrap_or(&self.path)
    }

    /// [`Self::name`], for messages.
    pub(crate) fn label(&self) -> String {
        show(self.name())
    }

    /// The bytes of the file.
    pub fn data(&self) -> &[u8] {
        match &self.bytes {
            Bytes::Read(bytes) => bytes,
            Bytes::Mapped(map) => map,
        }
    }

    /// Frees the memory behind `part`, which is read from the disk again if it is needed.
    pub(crate) fn release(&self, part: &[u8]) {
        if let (Bytes::Mapped(map), Identity::Inode { .. }) = (&self.bytes, &self.identity)
            && map.as_ptr_range().contains(&part.as_ptr())
        {
            let offset = part.as_ptr().addr() - map.as_ptr().addr();
            // SAFETY: a file that was opened as it is has no changed pages, so the same bytes come back.
            let _ = unsafe { map.unchecked_advise_range(memmap2::UncheckedAdvice::DontNeed, offset, part.len()) };
        }
    }

    /// Whether both are one file, by whatever paths.
    pub fn is(&self, other: &File) -> bool {
        self.identity == other.identity
    }

    /// The outline for the bitcode `data`, which is this file or its member at `offset`.
    pub(super) fn outline(&self, offset: u64, data: &[u8]) -> Option<Elf<'_>> {
        let make = || Some(self.outlines.insert(offset, Bitcode::parse(data).ok()?.outline().ok()?));
        Elf::parse(self.outlines.get(&offset).or_else(make)?)
    }

    /// The symbols that it offers to a link.
    pub(crate) fn definitions<'a>(&'a self, store: &'a Store) -> Vec<&'a [u8]> {
        match self.contents() {
            Contents::Archive(archive) => archive.definitions(store).iter().map(|&(name, _)| name).collect(),
            Contents::Shared(elf) | Contents::Object(elf) => elf
                .symbols()
                .filter(|symbol| symbol.is_defined() && !symbol.versioned)
                .map(|symbol| symbol.name)
                .collect(),
            Contents::Other => Vec::new(),
        }
    }

    /// Parses the headers.
    pub fn contents(&self) -> Contents<'_> {
        match Source::whole(self).elf() {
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
    /// It holds what was put into it, and never looks at the disk.
    is_sealed: bool,
}

impl Store {
    /// Opens `path`, or returns it if it is open already.
    pub fn open(&self, path: &Path) -> io::Result<&File> {
        match self.files.get(path) {
            Some(file) => Ok(file),
            None if self.is_sealed => Err(io::ErrorKind::NotFound.into()),
            None => Ok(self.files.insert(path.to_owned(), Box::new(File::open(path)?))),
        }
    }

    /// One for tests in memory.
    #[cfg(test)]
    pub(crate) fn sealed() -> Self {
        Self { is_sealed: true, ..Self::default() }
    }

    /// Whether the files of this machine are out of its reach.
    pub(crate) fn is_sealed(&self) -> bool {
        self.is_sealed
    }

    /// Makes [`Self::open`] find `file` under its path.
    pub(crate) fn insert(&self, file: File) -> &File {
        self.files.insert(file.path.clone(), Box::new(file))
    }

    /// Keeps a name alive as long as the files.
    pub fn keep(&self, name: impl Into<Vec<u8>>) -> &[u8] {
        self.names.push_get(name.into())
    }
}
