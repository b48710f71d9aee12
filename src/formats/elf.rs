//! A view of a 64-bit little-endian ELF file, the only kind that CUDA hosts and GPUs use.

use super::bitcode::OUTLINE_ABI;
use memchr::memmem::Finder;
use object::elf::{self, FileHeader64, Rela64, SectionHeader64, Sym64};
use object::read::elf::{Dyn, FileHeader, SectionHeader, SectionTable, Sym, SymbolTable};
use object::{LittleEndian as LE, SectionIndex};

type Header = FileHeader64<LE>;

const GCC_SYMBOLS: &[u8] = b".gnu.lto_.symtab";
/// The bitcode in an object from `clang -ffat-lto-objects`.
const LLVM_FAT_CODE: &[u8] = b".llvm.lto";
const SHN_LARGE_COMMON: u16 = 0xff02;

/// Whether a file defines a symbol or only mentions it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Presence {
    Undefined,
    Common,
    Defined,
}

/// An entry of a symbol table.
#[derive(Clone, Copy, Debug)]
pub struct Symbol<'a> {
    pub name: &'a [u8],
    pub presence: Presence,
    pub local: bool,
    pub weak: bool,
    /// `STT_*`
    pub kind: u8,
    /// `st_other`
    pub other: u8,
    pub section: Option<usize>,
    pub value: u64,
    /// In a shared library: a reference to one version, or a definition that only such a
    /// reference can reach.
    pub versioned: bool,
}

impl Symbol<'_> {
    /// Whether it is invisible outside the linked file.
    pub fn is_hidden(&self) -> bool {
        matches!(self.other & 3, elf::STV_HIDDEN | elf::STV_INTERNAL)
    }

    /// Whether it is code.
    pub fn is_function(&self) -> bool {
        matches!(self.kind, elf::STT_FUNC | elf::STT_GNU_IFUNC)
    }

    /// Whether it is a reference that must be satisfied.
    pub fn is_needed(&self) -> bool {
        self.presence == Presence::Undefined && !self.weak
    }

    /// Whether it is a definition, tentative or not.
    pub fn is_defined(&self) -> bool {
        self.presence != Presence::Undefined
    }
}

/// A section and its contents.
#[derive(Clone, Copy)]
pub struct Section<'a> {
    pub index: usize,
    pub name: &'a [u8],
    pub data: &'a [u8],
    pub header: &'a SectionHeader64<LE>,
}

impl Section<'_> {
    /// Where it is loaded; zero in an object.
    pub fn address(&self) -> u64 {
        self.header.sh_addr(LE)
    }

    /// Where it starts in the file.
    pub(crate) fn offset(&self) -> usize {
        self.header.sh_offset(LE) as usize
    }
}

/// What a linked file asks of the dynamic loader.
#[derive(Clone, Default)]
pub struct Dynamic<'a> {
    pub soname: Option<&'a [u8]>,
    pub needed: Vec<&'a [u8]>,
    pub rpath: Option<&'a [u8]>,
    pub runpath: Option<&'a [u8]>,
}

/// A parsed ELF file. Parsing reads only the headers.
#[derive(Clone, Copy)]
pub struct Elf<'a> {
    pub data: &'a [u8],
    header: &'a Header,
    sections: SectionTable<'a, Header>,
    symbols: SymbolTable<'a, Header>,
    ignores_gcc_lto: bool,
}

impl<'a> Elf<'a> {
    /// `None` for anything else, and for a file whose tables are cut off.
    pub fn parse(data: &'a [u8]) -> Option<Self> {
        let header = Header::parse(data).ok()?;
        let sections = header.sections(header.endian().ok()?, data).ok()?;
        let is_cubin = header.e_machine(LE) == elf::EM_CUDA;
        let table = match header.e_type(LE) {
            elf::ET_DYN | elf::ET_EXEC if !is_cubin => elf::SHT_DYNSYM,
            _ => elf::SHT_SYMTAB,
        };
        let symbols = sections.symbols(LE, data, table).ok()?;
        Some(Self { data, header, sections, symbols, ignores_gcc_lto: false })
    }

    /// `e_machine`
    pub fn machine(&self) -> u16 {
        self.header.e_machine(LE)
    }

    /// `e_version`
    pub fn version(&self) -> u32 {
        self.header.e_version(LE)
    }

    /// Whether it is an object that has yet to be linked.
    pub fn is_relocatable(&self) -> bool {
        self.header.e_type(LE) == elf::ET_REL
    }

    /// Whether it is a shared library or a position-independent executable.
    pub fn is_dynamic(&self) -> bool {
        self.header.e_type(LE) == elf::ET_DYN && !self.sections.is_empty()
    }

    /// Every section.
    pub fn sections(self) -> impl Iterator<Item = Section<'a>> {
        (1..self.sections.len()).filter_map(move |index| self.section_at(index))
    }

    /// The section with this index.
    pub fn section_at(&self, index: usize) -> Option<Section<'a>> {
        let header = self.sections.section(SectionIndex(index)).ok()?;
        Some(Section {
            index,
            name: self.sections.section_name(LE, header).ok()?,
            data: header.data(LE, self.data).ok()?,
            header,
        })
    }

    /// The first section with this name.
    pub fn section(&self, name: &[u8]) -> Option<Section<'a>> {
        self.section_at(self.sections.section_by_name(LE, name)?.0.0)
    }

    /// Each table of relocations, with the index of the section it applies to (zero at load).
    pub fn relocations(self) -> impl Iterator<Item = (usize, &'a [Rela64<LE>])> {
        self.sections.iter().filter_map(move |header| {
            let (entries, _) = header.rela(LE, self.data).ok()??;
            Some((header.sh_info(LE) as usize, entries))
        })
    }

    /// The symbol that a relocation names.
    pub fn symbol_at(&self, index: usize) -> Option<Symbol<'a>> {
        self.convert(index, self.symbols.symbols().get(index)?)
    }

    /// Local symbols too.
    pub fn all_symbols(self) -> impl Iterator<Item = Symbol<'a>> {
        (1..self.symbols.len()).filter_map(move |index| self.symbol_at(index))
    }

    /// The symbols that a link sees. Those of a `gcc -flto` object lie in a table of its own.
    pub fn symbols(self) -> impl Iterator<Item = Symbol<'a>> {
        let versions = match self.sections.gnu_versym(LE, self.data) {
            Ok(Some((versions, _))) => versions,
            _ => &[],
        };
        let mut globals = self.symbols.symbols().iter().enumerate().filter(|(_, raw)| !raw.is_local());
        let mut of_gcc = Vec::new().into_iter();
        // This runs on every symbol of a link, where `flat_map` would copy a large iterator each time.
        std::iter::from_fn(move || {
            loop {
                if let Some(symbol) = of_gcc.next() {
                    return Some(symbol);
                }
                let (index, raw) = globals.next()?;
                let Some(mut symbol) = self.convert(index, raw) else { continue };
                if symbol.name == b"__gnu_lto_slim" && !self.ignores_gcc_lto {
                    of_gcc = self.gcc_symbol_tables().flat_map(gcc_symbols).collect::<Vec<_>>().into_iter();
                    continue;
                }
                let version = versions.get(index).map_or(0, |version| version.0.get(LE));
                symbol.versioned = match symbol.presence {
                    Presence::Undefined => version > elf::VER_NDX_GLOBAL,
                    _ => version & elf::VERSYM_HIDDEN != 0,
                };
                return Some(symbol);
            }
        })
    }

    /// Whether it holds gcc's intermediate code, which the linker's plugin compiles.
    pub fn is_gcc_lto(&self) -> bool {
        self.gcc_symbol_tables().next().is_some()
    }

    /// Whether it holds intermediate code, gcc's or LLVM's. Any of its references may be optimised away.
    pub(crate) fn is_lto(&self) -> bool {
        self.is_bitcode() || !self.ignores_gcc_lto && self.is_gcc_lto() || self.section(LLVM_FAT_CODE).is_some()
    }

    /// As a linker without gcc's plugin sees it: a slim `-flto` object then defines and needs nothing.
    pub(crate) fn without_gcc_plugin(self) -> Self {
        Self { ignores_gcc_lto: true, ..self }
    }

    /// Whether it stands in for LLVM bitcode. It then has the symbols alone, and its bytes are not the file's.
    pub(crate) fn is_bitcode(&self) -> bool {
        [self.header.e_ident.os_abi, self.header.e_ident.abi_version] == OUTLINE_ABI
    }

    /// Whether some section's name holds `text`. Most files are ruled out without looking at a section.
    pub(crate) fn has_section_with(&self, text: &Finder) -> bool {
        let names = self.header.shstrndx(LE, self.data).ok().and_then(|index| self.section_at(index as usize));
        names.is_some_and(|names| text.find(names.data).is_some())
            && self.sections().any(|section| text.find(section.name).is_some())
    }

    /// How many entries the symbol table has.
    pub(crate) fn symbol_count(&self) -> usize {
        self.symbols.len()
    }

    /// The names that a shared library takes from others. GNU's hash table has them sorted before
    /// all that it exports, which spares reading a large table.
    pub(crate) fn imports(self) -> impl Iterator<Item = &'a [u8]> {
        let hashed = self.sections.gnu_hash_header(LE, self.data).ok().flatten();
        let first_export = hashed.map(|header| header.symbol_base.get(LE) as usize);
        // GNU ld writes an empty hash table as if the exports began at once.
        let count = first_export.filter(|&first| first > 1).unwrap_or(usize::MAX);
        let undefined = self.symbols.iter().take(count).filter(|raw| raw.is_undefined(LE));
        undefined.filter_map(move |raw| self.symbols.symbol_name(LE, raw).ok())
    }

    fn gcc_symbol_tables(self) -> impl Iterator<Item = &'a [u8]> {
        let tables = self.sections().filter(|section| section.name.starts_with(GCC_SYMBOLS));
        tables.map(|section| section.data)
    }

    /// As [`Self::all_symbols`], each with its entry in the table.
    pub(crate) fn symbol_entries(self) -> impl Iterator<Item = (Symbol<'a>, &'a Sym64<LE>)> {
        self.symbols.enumerate().skip(1).filter_map(move |(index, raw)| Some((self.convert(index.0, raw)?, raw)))
    }

    pub(crate) fn header(&self) -> &'a Header {
        self.header
    }

    /// The table of sections, with the null entry.
    pub(crate) fn section_headers(&self) -> &'a [SectionHeader64<LE>] {
        self.sections.iter().as_slice()
    }

    /// The file offset of something borrowed from this file.
    pub fn offset_of<T>(&self, part: &'a T) -> usize {
        std::ptr::from_ref(part).addr() - self.data.as_ptr().addr()
    }

    /// The dynamic section; empty if there is none.
    pub fn dynamic(&self) -> Dynamic<'a> {
        let mut dynamic = Dynamic::default();
        let Ok(Some((entries, link))) = self.sections.dynamic(LE, self.data) else {
            return dynamic;
        };
        let strings = self.sections.strings(LE, self.data, link).unwrap_or_default();
        for entry in entries {
            let text = || entry.string(LE, strings).ok();
            match entry.tag32(LE) {
                Some(elf::DT_NULL) => break,
                Some(elf::DT_NEEDED) => dynamic.needed.extend(text()),
                Some(elf::DT_SONAME) => dynamic.soname = text(),
                Some(elf::DT_RPATH) => dynamic.rpath = text(),
                Some(elf::DT_RUNPATH) => dynamic.runpath = text(),
                _ => {}
            }
        }
        dynamic
    }

    fn convert(&self, index: usize, raw: &'a Sym64<LE>) -> Option<Symbol<'a>> {
        let section = self.symbols.symbol_section(LE, raw, object::SymbolIndex(index));
        Some(Symbol {
            name: self.symbols.symbol_name(LE, raw).ok()?,
            presence: match raw.st_shndx(LE) {
                elf::SHN_UNDEF => Presence::Undefined,
                elf::SHN_COMMON | SHN_LARGE_COMMON => Presence::Common,
                _ => Presence::Defined,
            },
            local: raw.is_local(),
            weak: raw.is_weak(),
            kind: raw.st_type(),
            other: raw.st_other,
            section: section.ok().flatten().map(|index| index.0),
            value: raw.st_value(LE),
            versioned: false,
        })
    }
}

/// Each entry is a name, a COMDAT key, a kind, a visibility and twelve bytes of no interest.
fn gcc_symbols(mut table: &[u8]) -> impl Iterator<Item = Symbol<'_>> {
    std::iter::from_fn(move || {
        let mut parts = table.splitn(3, |&byte| byte == 0);
        let (name, _, rest) = (parts.next()?, parts.next()?, parts.next()?);
        let (&[kind, visibility, ..], rest) = rest.split_first_chunk::<14>()?;
        table = rest;
        Some(Symbol {
            name,
            presence: match kind {
                0 | 1 => Presence::Defined,
                2 | 3 => Presence::Undefined,
                _ => Presence::Common,
            },
            local: false,
            weak: matches!(kind, 1 | 3),
            kind: elf::STT_NOTYPE,
            other: if visibility >= 2 { elf::STV_HIDDEN } else { elf::STV_DEFAULT },
            section: None,
            value: 0,
            versioned: false,
        })
    })
}
