//! Changing an ELF file: single fields, symbols, and the size of a section.

use super::{Elf, Section, Source, Symbol};
use object::elf::{ProgramHeader64, SHT_SYMTAB, SHT_SYMTAB_SHNDX, STB_GLOBAL, STV_HIDDEN, SectionHeader64, Sym64};
use object::read::elf::FileHeader;
use object::{LittleEndian as LE, U32, U64, pod};
use std::borrow::Cow;
use std::ops::Range;

/// The alignment of ELF's tables.
const TABLE_ALIGNMENT: usize = 8;

/// Bytes that replace those at an offset.
pub(crate) type Patch = (usize, Vec<u8>);

/// Parts of a file, mostly borrowed, so that no large file has to fit on the heap.
pub(crate) type Pieces<'a> = Vec<Cow<'a, [u8]>>;

pub(crate) fn length_of(pieces: &Pieces) -> usize {
    pieces.iter().map(|piece| piece.len()).sum()
}

/// The table of segments; `None` if it is cut off.
pub(crate) fn segments(elf: Elf<'_>) -> Option<&[ProgramHeader64<LE>]> {
    elf.header().program_headers(LE, elf.data).ok()
}

/// Gives a 64-bit `field` of `elf` a new value.
pub(crate) fn field<'a, T>(elf: Elf<'a>, field: &'a T, value: u64) -> Patch {
    const { assert!(size_of::<T>() == size_of::<u64>()) };
    (elf.offset_of(field), value.to_le_bytes().into())
}

/// Changes each symbol of `elf` that is `chosen`.
pub(crate) fn symbols(elf: Elf, chosen: impl Fn(&Symbol) -> bool, change: impl Fn(&mut Sym64<LE>)) -> Vec<Patch> {
    let patch = |(_, old): (_, &Sym64<LE>)| {
        let mut new = *old;
        change(&mut new);
        (elf.offset_of(old), pod::bytes_of(&new).to_vec())
    };
    elf.symbol_entries().filter(|(symbol, _)| chosen(symbol)).map(patch).collect()
}

/// Turns each symbol that is `chosen` into a reference with `binding`.
pub(crate) fn undefine(elf: Elf, binding: u8, chosen: impl Fn(&Symbol) -> bool) -> Vec<Patch> {
    symbols(elf, chosen, |entry| *entry = Sym64 { st_name: entry.st_name, st_info: binding << 4, ..Sym64::default() })
}

/// Makes the patches of an object apply to the file that holds it, which may be an archive.
pub(crate) fn in_file(object: Source, patches: impl IntoIterator<Item = Patch>) -> impl Iterator<Item = Patch> {
    patches.into_iter().map(move |(at, bytes)| (object.offset() + at, bytes))
}

/// Applies patches that were made for `data`.
pub(crate) fn apply(data: &mut [u8], patches: impl IntoIterator<Item = Patch>) {
    for (at, bytes) in patches {
        data[at..][..bytes.len()].copy_from_slice(&bytes);
    }
}

/// `data` with `patches` applied and with new contents, of any length, for some ranges. `None` if two overlap.
pub(crate) fn splice<'a>(
    data: &'a [u8],
    patches: Vec<Patch>,
    mut ranges: Vec<(Range<usize>, Pieces<'a>)>,
) -> Option<Pieces<'a>> {
    ranges.extend(patches.into_iter().map(|(at, bytes)| (at..at + bytes.len(), vec![bytes.into()])));
    ranges.sort_by_key(|(range, _)| range.start);
    let (mut pieces, mut next) = (Pieces::new(), 0);
    for (range, new) in ranges {
        pieces.push(data.get(next..range.start)?.into());
        pieces.extend(new);
        next = range.end;
    }
    pieces.push(data.get(next..)?.into());
    Some(pieces)
}

/// An object with a hidden global symbol beside each of the local functions `names`.
pub(crate) fn with_global_functions<'n>(elf: Elf, names: impl Iterator<Item = &'n [u8]>) -> Option<Vec<u8>> {
    let is_named = |index, name| elf.symbol_at(index).is_some_and(|it| it.local && it.is_function() && it.name == name);
    let alias = |name: &'n [u8]| Some(((1..elf.symbol_count()).find(|&index| is_named(index, name))?, name.into()));
    with_names(elf, Vec::new(), names.map(alias).collect::<Option<_>>()?)
}

/// An object in which some references are `renamed`, and the symbols of some numbers have hidden global `aliases`.
/// The longer tables go at the end of the file, so that no index or offset changes.
pub(crate) fn with_names(elf: Elf, renamed: Vec<(&[u8], Vec<u8>)>, aliases: Vec<(usize, Vec<u8>)>) -> Option<Vec<u8>> {
    let of_type = |kind| elf.sections().find(|section| section.header.sh_type.get(LE) == kind);
    let (table, large_indices) = (of_type(SHT_SYMTAB)?, of_type(SHT_SYMTAB_SHNDX));
    let old_strings = elf.section_at(table.header.sh_link.get(LE) as usize)?;
    let mut symbols = pod::slice_from_all_bytes::<Sym64<LE>>(table.data).ok()?.to_vec();
    let (mut strings, mut indices) = (old_strings.data.to_vec(), large_indices.as_ref().map(|it| it.data.to_vec()));
    let mut add = |name: &[u8]| {
        let offset = U32::new(LE, u32::try_from(strings.len()).ok()?);
        strings.extend(name.iter().chain(&[0]));
        Some(offset)
    };
    for (old, new) in renamed {
        let is_it = |&index: &usize| elf.symbol_at(index).is_some_and(|it| !it.is_defined() && it.name == old);
        let index = (1..symbols.len()).find(is_it)?;
        symbols[index].st_name = add(&new)?;
    }
    for (index, name) in aliases {
        let local = *symbols.get(index)?;
        let mut global = Sym64 { st_name: add(&name)?, st_other: local.st_other | STV_HIDDEN, ..local };
        global.set_st_info(STB_GLOBAL, local.st_type());
        symbols.push(global);
        if let Some(indices) = &mut indices {
            let section = *indices.as_chunks::<4>().0.get(index)?;
            indices.extend(section);
        }
    }
    let mut copy = elf.data.to_vec();
    let tables = [(table, pod::bytes_of_slice(&symbols).to_vec()), (old_strings, strings)];
    for (section, data) in tables.into_iter().chain(large_indices.zip(indices)) {
        let (start, header) = (pad(&mut copy, TABLE_ALIGNMENT) as u64, section.header);
        copy.extend(&data);
        apply(&mut copy, [field(elf, &header.sh_offset, start), field(elf, &header.sh_size, data.len() as u64)]);
    }
    Some(copy)
}

/// An assembler's object with `contents` in the section `name`. All that follows moves as the assembler
/// would have placed it. `None` if the object lacks the section, or has another layout.
pub(crate) fn with_section<'a>(elf: Elf<'a>, name: &[u8], contents: Pieces<'a>) -> Option<Pieces<'a>> {
    let mut table = elf.section_headers().to_vec();
    let mut sections: Vec<_> = elf.sections().collect();
    sections.sort_by_key(|section| (section.offset(), section.index));
    let place = sections.iter().position(|section| section.name == name)?;
    let alignment = |section: &Section| section.header.sh_addralign.get(LE).max(1) as usize;
    // Newer assemblers align nothing in the file further than its tables.
    let aligns_fully = sections.iter().all(|section| section.offset().is_multiple_of(alignment(section)));
    let most_alignment = if aligns_fully { usize::MAX } else { TABLE_ALIGNMENT };

    let (start, size) = (sections[place].offset(), length_of(&contents));
    let mut head = elf.data.get(..elf.header().e_shoff.get(LE) as usize)?.get(..start)?.to_vec();
    table[sections[place].index].sh_size = U64::new(LE, size as u64);
    let mut tail = Vec::new();
    let mut append = |data: &[u8], alignment: usize| {
        let offset = (start + size + tail.len()).next_multiple_of(alignment);
        tail.resize(offset - start - size, 0);
        tail.extend_from_slice(data);
        offset as u64
    };
    for section in &sections[place + 1..] {
        table[section.index].sh_offset = U64::new(LE, append(section.data, alignment(section).min(most_alignment)));
    }
    let table_start = append(pod::bytes_of_slice::<SectionHeader64<LE>>(&table), TABLE_ALIGNMENT);
    apply(&mut head, [field(elf, &elf.header().e_shoff, table_start)]);
    Some([vec![head.into()], contents, vec![tail.into()]].concat())
}

/// Pads `data` with zeros to a multiple of `alignment`, and returns its new length.
pub(crate) fn pad(data: &mut Vec<u8>, alignment: usize) -> usize {
    data.resize(data.len().next_multiple_of(alignment), 0);
    data.len()
}
