//! Static libraries, ordinary and thin.

use super::kind::why_unreadable;
use super::thin::ThinArchive;
use super::{Elf, File, FileKind, Store};
use crate::base::text::{base_name, os, path, show};
use foldhash::HashSet;
use object::read::archive::{ArchiveFile, ArchiveMember, ArchiveOffset};
use std::path::{Path, PathBuf};

/// A parsed archive. Parsing reads only the first headers.
#[derive(Clone, Copy)]
pub struct Archive<'a> {
    pub file: &'a File,
    parsed: ArchiveFile<'a>,
    thin: Option<ThinArchive<'a>>,
}

/// A whole file or an archive member: the bytes of one object, and where they came from.
#[derive(Clone, Copy)]
pub struct Source<'a> {
    pub file: &'a File,
    pub member: Option<Member<'a>>,
    pub data: &'a [u8],
}

/// A member's place in its archive. Names need not be unique; offsets are.
#[derive(Clone, Copy)]
pub struct Member<'a> {
    pub name: &'a [u8],
    /// The offset of its header, as the index gives it.
    pub offset: u64,
}

impl<'a> Source<'a> {
    /// A whole file.
    pub fn whole(file: &'a File) -> Self {
        Self { file, member: None, data: file.data() }
    }

    /// Its headers and symbols. For LLVM bitcode, those of an outline: see [`Elf::is_bitcode`].
    pub(crate) fn elf(&self) -> Option<Elf<'a>> {
        match FileKind::of(self.data) {
            FileKind::Bitcode => self.file.outline(self.member_offset(), self.data),
            _ => Elf::parse(self.data),
        }
    }

    /// [`Self::label`], with the reason why cudald cannot use these bytes as an input.
    pub(crate) fn label_as_unreadable(&self) -> String {
        format!("{} ({})", self.label(), why_unreadable(self.data))
    }

    /// `lib.a(member.o)`, as linkers write it.
    pub fn label(&self) -> String {
        match self.member {
            Some(member) => format!("{}({})", self.file.label(), show(os(member.name))),
            None => self.file.label(),
        }
    }

    /// The name of the member or file.
    pub fn name(&self) -> &'a [u8] {
        self.member.map_or(base_name(&self.file.path), |member| member.name)
    }

    /// Tells apart the objects of one file: [`Member::offset`], or zero for a whole file.
    pub(crate) fn member_offset(&self) -> u64 {
        self.member.map_or(0, |member| member.offset)
    }

    /// The file that holds these bytes and no others, which a thin archive's member has too.
    pub fn own_path(&self) -> Option<PathBuf> {
        match self.member {
            None => Some(self.file.path.clone()),
            Some(member) => Archive::parse(self.file)?.thin_member_path(member.name),
        }
    }

    /// Where the bytes start in [`Self::file`]. A thin archive's member has no such place.
    pub fn offset(&self) -> usize {
        self.data.as_ptr().addr().wrapping_sub(self.file.data().as_ptr().addr())
    }

    /// The path of its file and the offset of its member, to sort or hash it by.
    pub(crate) fn place(&self) -> (&'a Path, Option<u64>) {
        (&self.file.path, self.member.map(|member| member.offset))
    }

    /// Whether both are the same bytes of the same file.
    pub fn is(&self, other: &Source) -> bool {
        self.file.is(other.file) && self.member_offset() == other.member_offset()
    }
}

impl<'a> Archive<'a> {
    /// `None` if `file` is no archive.
    pub fn parse(file: &'a File) -> Option<Self> {
        let parsed = ArchiveFile::parse(file.data()).ok()?;
        Some(Self { file, parsed, thin: ThinArchive::parse(file.data()) })
    }

    /// Whether the members are separate files.
    pub fn is_thin(&self) -> bool {
        self.parsed.is_thin()
    }

    /// Each defined symbol with the offset of its member; `None` without an index.
    pub fn index(&self) -> Option<impl Iterator<Item = (&'a [u8], u64)> + use<'a>> {
        let symbols = self.parsed.symbols().ok()??.map_while(Result::ok);
        Some(symbols.map(|symbol| (symbol.name(), symbol.offset().0)))
    }

    /// The index, or what it would be if the archive had one.
    pub fn definitions(&self, store: &'a Store) -> Vec<(&'a [u8], u64)> {
        if let Some(index) = self.index() {
            return index.collect();
        }
        self.offsets().flat_map(|offset| self.defined_by(offset, store)).collect()
    }

    /// As [`Self::definitions`], for a linker that reads the members themselves. An `ar` without
    /// LLVM's plugin leaves bitcode out of the index.
    pub(crate) fn definitions_with_bitcode(&self, store: &'a Store) -> Vec<(&'a [u8], u64)> {
        let mut definitions = self.definitions(store);
        let indexed: HashSet<_> = definitions.chunk_by(|a, b| a.1 == b.1).map(|run| run[0].1).collect();
        let is_bitcode = |source: Source| FileKind::of(source.data) == FileKind::Bitcode;
        let left_out = self.offsets().filter(|offset| !indexed.contains(offset));
        let bitcode = left_out.filter(|&offset| self.member(offset, store).is_some_and(is_bitcode));
        let known = definitions.len();
        definitions.extend(bitcode.flat_map(|offset| self.defined_by(offset, store)));
        if definitions.len() > known {
            definitions.sort_by_key(|&(_, offset)| offset);
        }
        definitions
    }

    fn defined_by(&self, offset: u64, store: &'a Store) -> impl Iterator<Item = (&'a [u8], u64)> + use<'a> {
        let symbols = self.member(offset, store).and_then(|source| source.elf()).into_iter().flat_map(Elf::symbols);
        symbols.filter(|symbol| symbol.is_defined()).map(move |symbol| (symbol.name, offset))
    }

    /// The member at `offset`; `None` if it is cut off or, in a thin archive, gone. One that a thin
    /// archive takes from another archive comes as a member of that.
    pub fn member(&self, offset: u64, store: &'a Store) -> Option<Source<'a>> {
        let (name, data) = match self.thin {
            Some(thin) => {
                let member = thin.member(offset)?;
                let file = store.open(&self.thin_member_path(member.path)?).ok()?;
                if let Some(offset) = member.nested_at {
                    // `ar` flattens a thin archive that it is given, so one here could only be a cycle.
                    return Self::parse(file).filter(|nested| !nested.is_thin())?.member(offset, store);
                }
                (member.path, file.data())
            }
            None => {
                let member = self.parsed.member(ArchiveOffset(offset)).ok()?;
                (member.name(), member.data(self.file.data()).ok()?)
            }
        };
        Some(Source { file: self.file, member: Some(Member { name, offset }), data })
    }

    /// Every member in order, each as [`Self::member`] gives it.
    pub fn members(self, store: &'a Store) -> impl Iterator<Item = Option<Source<'a>>> {
        self.offsets().map(move |offset| self.member(offset, store))
    }

    /// The file that a thin archive names for each member; `None` for a damaged header.
    pub(crate) fn member_files(self) -> impl Iterator<Item = Option<PathBuf>> {
        self.offsets().map(move |offset| self.thin_member_path(self.thin?.member(offset)?.path))
    }

    /// The offset of every member. A damaged header gives one at which there is none.
    pub(crate) fn offsets(self) -> impl Iterator<Item = u64> {
        let start = self.file.data().as_ptr().addr();
        let offset = move |member: ArchiveMember| Some((std::ptr::from_ref(member.header()?).addr() - start) as u64);
        let ordinary = self.thin.is_none().then(|| self.parsed.members()).into_iter().flatten();
        let ordinary = ordinary.map(move |member| member.ok().and_then(offset).unwrap_or(u64::MAX));
        ordinary.chain(self.thin.into_iter().flat_map(ThinArchive::offsets))
    }

    fn thin_member_path(&self, name: &[u8]) -> Option<PathBuf> {
        self.is_thin().then(|| self.file.path.with_file_name(path(name)))
    }
}
