//! What a linked file tells the loader beyond its dependencies, and the symbols that it keeps to itself.

use super::Elf;
use object::LittleEndian as LE;
use object::elf::{self, FileHeader64, ProgramHeader64};
use object::read::elf::{Dyn, FileHeader, SectionTable, Sym};

fn sections<'a>(file: Elf<'a>) -> SectionTable<'a, FileHeader64<LE>> {
    FileHeader64::parse(file.data).and_then(|header| header.sections(LE, file.data)).unwrap_or_default()
}

/// The program headers; none if their table is cut off.
pub(crate) fn segments<'a>(file: Elf<'a>) -> &'a [ProgramHeader64<LE>] {
    super::patch::segments(file).unwrap_or_default()
}

fn dynamic_value(file: Elf, tag: u32) -> Option<u64> {
    let (entries, _) = sections(file).dynamic(LE, file.data).ok()??;
    entries.iter().find(|entry| entry.tag32(LE) == Some(tag)).map(|entry| entry.d_val(LE))
}

/// Whether the dynamic entry `tag` has `flag`.
pub(crate) fn has_flag(file: Elf, tag: u32, flag: u32) -> bool {
    dynamic_value(file, tag).is_some_and(|flags| flags & u64::from(flag) != 0)
}

/// Whether it is a program that the dynamic loader starts.
pub(crate) fn is_program(file: Elf) -> bool {
    file.section(b".interp").is_some() && file.dynamic().soname.is_none()
}

/// `-z nodefaultlib`
pub(crate) fn shuns_default_dirs(file: Elf) -> bool {
    has_flag(file, elf::DT_FLAGS_1, elf::DF_1_NODEFLIB)
}

/// `-z now`
pub(crate) fn binds_now(file: Elf) -> bool {
    has_flag(file, elf::DT_FLAGS, elf::DF_BIND_NOW)
        || has_flag(file, elf::DT_FLAGS_1, elf::DF_1_NOW)
        || dynamic_value(file, elf::DT_BIND_NOW).is_some()
}

/// `-Bsymbolic`
pub(crate) fn is_symbolic(file: Elf) -> bool {
    has_flag(file, elf::DT_FLAGS, elf::DF_SYMBOLIC) || dynamic_value(file, elf::DT_SYMBOLIC).is_some()
}

/// A reference that the loader binds.
pub(crate) struct Import<'a> {
    pub name: &'a [u8],
    /// The address that receives the definition's.
    pub slot: u64,
    /// It is a call, which lazy binding leaves open until it is first made.
    pub is_call: bool,
}

/// The references of `file` that the loader binds, to the file's own definitions too.
pub(crate) fn imports<'a>(file: Elf<'a>) -> impl Iterator<Item = Import<'a>> {
    let call = match file.machine() {
        elf::EM_AARCH64 => elf::R_AARCH64_JUMP_SLOT,
        elf::EM_PPC64 => elf::R_PPC64_JMP_SLOT,
        _ => elf::R_X86_64_JUMP_SLOT,
    };
    file.relocations().flat_map(|(_, table)| table).filter_map(move |relocation| {
        let index = Some(relocation.r_sym(LE, false) as usize).filter(|&index| index != 0)?;
        let (slot, is_call) = (relocation.r_offset.get(LE), relocation.r_type(LE, false) == call);
        Some(Import { name: file.symbol_at(index)?.name, slot, is_call })
    })
}

/// Each symbol version that `file` requires, after the soname of the library that must have it.
pub(crate) fn versions_needed<'a>(file: Elf<'a>) -> Vec<(&'a [u8], &'a [u8])> {
    let (table, mut names) = (sections(file), Vec::new());
    let Ok(Some((mut libraries, link))) = table.gnu_verneed(LE, file.data) else { return names };
    let strings = table.strings(LE, file.data, link).unwrap_or_default();
    while let Ok(Some((library, mut versions))) = libraries.next() {
        while let Ok(Some(version)) = versions.next() {
            // The loader does without a weak one.
            if version.vna_flags.get(LE) & elf::VER_FLG_WEAK == 0 {
                names.extend(library.file(LE, strings).ok().zip(version.name(LE, strings).ok()));
            }
        }
    }
    names
}

/// The symbol versions that `file` defines.
pub(crate) fn versions_defined<'a>(file: Elf<'a>) -> Vec<&'a [u8]> {
    let (table, mut names) = (sections(file), Vec::new());
    let Ok(Some((mut versions, link))) = table.gnu_verdef(LE, file.data) else { return names };
    let strings = table.strings(LE, file.data, link).unwrap_or_default();
    while let Ok(Some((_, mut spellings))) = versions.next() {
        names.extend(spellings.next().ok().flatten().and_then(|first| first.name(LE, strings).ok()));
    }
    names
}

/// The name and the version of each symbol that `file` exports.
pub(crate) fn versioned_exports<'a>(file: Elf<'a>) -> impl Iterator<Item = (&'a [u8], Option<&'a [u8]>)> {
    let versions = sections(file).versions(LE, file.data).ok().flatten().unwrap_or_default();
    (1..file.symbol_count()).filter_map(move |index| {
        let symbol = file.symbol_at(index).filter(|it| it.is_defined() && !it.local && !it.is_hidden())?;
        let version = versions.version(versions.version_index(LE, object::SymbolIndex(index))).ok().flatten();
        Some((symbol.name, version.map(|version| version.name())))
    })
}

/// The indices of the libraries' variables that a program defines, and has the loader copy the values of.
pub(crate) fn copied(program: Elf<'_>) -> impl Iterator<Item = usize> {
    let copy = match program.machine() {
        elf::EM_AARCH64 => elf::R_AARCH64_COPY,
        elf::EM_PPC64 => elf::R_PPC64_COPY,
        _ => elf::R_X86_64_COPY,
    };
    let relocations = program.relocations().flat_map(|(_, table)| table);
    relocations.filter(move |entry| entry.r_type(LE, false) == copy).map(|entry| entry.r_sym(LE, false) as usize)
}

/// A definition, with its extent.
#[derive(Clone, Copy)]
pub(crate) struct Definition<'a> {
    pub name: &'a [u8],
    pub address: u64,
    pub section: usize,
    pub size: u64,
    pub is_function: bool,
    pub is_local: bool,
    pub is_weak: bool,
}

impl<'a> Definition<'a> {
    /// Its code or data in `file`; empty if it has none.
    pub(crate) fn bytes(&self, file: Elf<'a>) -> &'a [u8] {
        let within = || {
            let section = file.section_at(self.section)?;
            section.data.get(self.address.checked_sub(section.address())? as usize..)?.get(..self.size as usize)
        };
        within().unwrap_or_default()
    }
}

/// Every definition of `file`, local and hidden ones too; of a stripped file, what it exports.
pub(crate) fn definitions<'a>(file: Elf<'a>) -> impl Iterator<Item = Definition<'a>> {
    let table = |kind| sections(file).symbols(LE, file.data, kind).ok().filter(|symbols| !symbols.is_empty());
    let symbols = table(elf::SHT_SYMTAB).or_else(|| table(elf::SHT_DYNSYM)).unwrap_or_default();
    symbols.enumerate().filter_map(move |(index, symbol)| {
        Some(Definition {
            section: symbols.symbol_section(LE, symbol, index).ok()??.0,
            name: symbols.symbol_name(LE, symbol).ok()?,
            address: symbol.st_value(LE),
            size: symbol.st_size(LE),
            is_function: symbol.st_type() == elf::STT_FUNC,
            is_local: symbol.is_local(),
            is_weak: symbol.is_weak(),
        })
    })
}
