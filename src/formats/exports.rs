//! The dynamic symbols of a linked file, looked up as glibc's loader does: through the file's own
//! hash table, and by version.

use super::Elf;
use object::LittleEndian as LE;
use object::SymbolIndex;
use object::elf::{self, FileHeader64};
use object::read::elf::{FileHeader, GnuHashTable, HashTable, Sym, SymbolTable, Version, VersionIndex, VersionTable};

type Header = FileHeader64<LE>;

/// The first version that a file defines. A reference without a version may bind to it even if it is hidden.
const OLDEST_VERSION: u16 = 2;

/// A symbol that a file wants from the process.
#[derive(Clone, Copy)]
pub(crate) struct Reference<'a> {
    pub index: usize,
    pub name: &'a [u8],
    version: Option<Version<'a>>,
    hash: u32,
}

impl<'a> Reference<'a> {
    /// A reference to `name` without a version.
    pub(crate) fn to(name: &'a [u8]) -> Self {
        Self { index: 0, name, version: None, hash: elf::gnu_hash(name) }
    }

    pub(crate) fn version(&self) -> Option<&'a [u8]> {
        self.version.map(|version| version.name())
    }

    /// The soname of the library that had its version at the link.
    pub(crate) fn library(&self) -> Option<&'a [u8]> {
        self.version?.file()
    }
}

/// One file's dynamic symbols.
#[derive(Default)]
pub(crate) struct Exports<'a> {
    symbols: SymbolTable<'a, Header>,
    versions: VersionTable<'a, Header>,
    gnu_hash: Option<GnuHashTable<'a, Header>>,
    sysv_hash: Option<HashTable<'a, Header>>,
}

impl<'a> Exports<'a> {
    pub(crate) fn of(file: Elf<'a>) -> Self {
        let read = || -> object::read::Result<Self> {
            let sections = Header::parse(file.data)?.sections(LE, file.data)?;
            Ok(Self {
                symbols: sections.symbols(LE, file.data, elf::SHT_DYNSYM)?,
                versions: sections.versions(LE, file.data)?.unwrap_or_default(),
                gnu_hash: sections.gnu_hash(LE, file.data)?.map(|(table, _)| table),
                sysv_hash: sections.hash(LE, file.data)?.map(|(table, _)| table),
            })
        };
        read().unwrap_or_default()
    }

    /// The symbol at `index`, as something to look up.
    pub(crate) fn reference(&self, index: usize) -> Option<Reference<'a>> {
        let name = self.symbols.symbol_name(LE, self.symbols.symbol(SymbolIndex(index)).ok()?).ok()?;
        Some(Reference { index, version: self.version_at(SymbolIndex(index)).copied(), ..Reference::to(name) })
    }

    /// The undefined symbols that are not weak.
    pub(crate) fn needs(&self) -> impl Iterator<Item = Reference<'a>> {
        let is_needed = |symbol: &elf::Sym64<LE>| symbol.is_undefined(LE) && symbol.st_bind() == elf::STB_GLOBAL;
        let needed = self.symbols.enumerate().filter(move |(_, symbol)| is_needed(symbol));
        needed.filter_map(|(index, _)| self.reference(index.0))
    }

    /// Whether the loader would bind `reference` to a symbol of this file.
    pub(crate) fn meets(&self, reference: &Reference) -> bool {
        let find = |version| self.find(reference, version, &self.versions);
        match &reference.version {
            // A definition without a version meets any.
            Some(version) => {
                find(Some(version)).is_some() || find(None).is_some_and(|index| self.version_at(index).is_none())
            }
            None => {
                let oldest = self.versions.version(VersionIndex(OLDEST_VERSION));
                find(None).is_some() || oldest.ok().flatten().is_some_and(|oldest| find(Some(oldest)).is_some())
            }
        }
    }

    /// Some version in which it defines the name of `reference`.
    pub(crate) fn version_of(&self, reference: &Reference) -> Option<&'a [u8]> {
        Some(self.version_at(self.find(reference, None, &VersionTable::default())?)?.name())
    }

    fn version_at(&self, index: SymbolIndex) -> Option<&Version<'a>> {
        self.versions.version(self.versions.version_index(LE, index)).ok()?
    }

    fn find(
        &self,
        reference: &Reference,
        version: Option<&Version>,
        versions: &VersionTable<'a, Header>,
    ) -> Option<SymbolIndex> {
        let Reference { name, hash, .. } = *reference;
        let (index, symbol) = match &self.gnu_hash {
            Some(table) => table.find(LE, name, hash, version, &self.symbols, versions)?,
            None => self.sysv_hash.as_ref()?.find(LE, name, elf::hash(name), version, &self.symbols, versions)?,
        };
        (!symbol.is_undefined(LE) && !symbol.is_local()).then_some(index)
    }
}
