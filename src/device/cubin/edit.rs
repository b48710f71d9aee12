//! Reading a cubin into sections that can be changed or dropped, and writing it again.
//!
//! From sm_100 on a cubin holds its code twice. The second form, Mercury, has its own symbols and
//! relocations, and its sections of data share their bytes with the ordinary ones.

use crate::formats::{Elf, patch};
use object::elf::{self, ProgramHeader64, Rel64, Rela64, SectionHeader64, Sym64};
use object::{LittleEndian as LE, pod};
use std::borrow::Cow;
use std::ops::Range;

const SHT_MERCURY_RELA: u32 = 0x7000_0082;
const SHT_MERCURY_SYMTAB: u32 = 0x7000_0085;
/// These have a size but no bytes. The others are a module's global, local and shared memory, and reserved shared memory.
const WITHOUT_BYTES: [u32; 5] = [elf::SHT_NOBITS, 0x7000_0007, 0x7000_0009, 0x7000_000a, 0x7000_0015];
/// That of ELF's tables, and of a cubin's segments.
const LEAST_ALIGNMENT: usize = 8;
const MOST_ALIGNMENT: u64 = 1 << 16;

/// A section of a [`Cubin`].
#[derive(Clone)]
pub(crate) struct Section<'a> {
    /// Its number in the file that was read.
    pub index: usize,
    pub name: &'a [u8],
    /// [`Cubin::write`] fills in the offset and the size.
    pub header: SectionHeader64<LE>,
    pub data: Cow<'a, [u8]>,
}

impl Section<'_> {
    pub(crate) fn kind(&self) -> u32 {
        self.header.sh_type.get(LE)
    }

    /// The section of a symbol table's names. Elsewhere CUDA 12.1 writes wrong numbers into this field.
    pub(crate) fn link(&self) -> usize {
        self.header.sh_link.get(LE) as usize
    }

    /// The section that a relocation table applies to.
    pub(crate) fn info(&self) -> usize {
        self.header.sh_info.get(LE) as usize
    }

    /// Its entries, if it is a symbol table of either form.
    pub(crate) fn symbols(&self) -> Option<&[Sym64<LE>]> {
        let is_table = matches!(self.kind(), elf::SHT_SYMTAB | SHT_MERCURY_SYMTAB);
        if is_table { pod::slice_from_all_bytes(&self.data).ok() } else { None }
    }

    /// Whether it is a symbol table or a table of relocations of the second form. A relocation
    /// names a symbol of its own form.
    pub(crate) fn is_mercury(&self) -> bool {
        matches!(self.kind(), SHT_MERCURY_RELA | SHT_MERCURY_SYMTAB)
    }

    /// The size of an entry, if it is a table of relocations.
    fn relocation_size(&self) -> Option<usize> {
        match self.kind() {
            elf::SHT_REL => Some(size_of::<Rel64<LE>>()),
            elf::SHT_RELA | SHT_MERCURY_RELA => Some(size_of::<Rela64<LE>>()),
            _ => None,
        }
    }

    /// Its entries without their addends; none unless it is a table of relocations.
    pub(crate) fn relocations(&self) -> impl Iterator<Item = &Rel64<LE>> {
        let entries = self.relocation_size().into_iter().flat_map(|size| self.data.chunks_exact(size));
        entries.filter_map(|entry| Some(pod::from_bytes(entry).ok()?.0))
    }

    /// Lets `change` edit each relocation, and drops those for which it returns false.
    pub(crate) fn retain_relocations(&mut self, mut change: impl FnMut(&mut Rel64<LE>) -> bool) {
        let Some(size) = self.relocation_size() else { return };
        let mut kept = Vec::with_capacity(self.data.len());
        for entry in self.data.to_mut().chunks_exact_mut(size) {
            if pod::from_bytes_mut(entry).is_ok_and(|(relocation, _)| change(relocation)) {
                kept.extend_from_slice(entry);
            }
        }
        self.data = kept.into();
    }
}

/// A cubin that is being read or edited.
pub(crate) struct Cubin<'a> {
    file: Elf<'a>,
    /// In the order of the table, with the null entry. Whoever drops one renumbers what refers to the later ones.
    pub sections: Vec<Section<'a>>,
    segments: &'a [ProgramHeader64<LE>],
    /// What lay where in the file that was read, in that order.
    places: Vec<(Range<usize>, Part)>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Part {
    Section(usize),
    SectionTable,
    SegmentTable,
}

impl<'a> Cubin<'a> {
    /// `None` for anything whose layout could not be written again.
    pub(crate) fn parse(code: &'a [u8]) -> Option<Self> {
        let file = Elf::parse(code)?;
        let (header, headers) = (file.header(), file.section_headers());
        // A count that does not fit into the file's header comes with another table of symbols' sections.
        if file.machine() != elf::EM_CUDA || usize::from(header.e_shnum.get(LE)) != headers.len() {
            return None;
        }
        let segments = patch::segments(file)?;
        let names = file.section_at(header.e_shstrndx.get(LE).into())?.data;
        let place = |offset: u64, size: u64| {
            let range = usize::try_from(offset).ok()?..usize::try_from(offset.checked_add(size)?).ok()?;
            code.get(range.clone()).map(|_| range)
        };
        let mut places = vec![(place(header.e_shoff.get(LE), size_of_val(headers) as u64)?, Part::SectionTable)];
        for segment in segments {
            place(segment.p_offset.get(LE), segment.p_filesz.get(LE))?;
        }
        if !segments.is_empty() {
            places.push((place(header.e_phoff.get(LE), size_of_val(segments) as u64)?, Part::SegmentTable));
        }
        let mut sections = Vec::with_capacity(headers.len());
        for (index, &header) in headers.iter().enumerate() {
            let size = if WITHOUT_BYTES.contains(&header.sh_type.get(LE)) { 0 } else { header.sh_size.get(LE) };
            let range = place(header.sh_offset.get(LE), size)?;
            let name = string_at(names, header.sh_name.get(LE))?;
            let section = Section { index, name, header, data: code[range.clone()].into() };
            let has_whole_entries = section.relocation_size().is_none_or(|size| range.len().is_multiple_of(size));
            if !has_whole_entries || header.sh_addralign.get(LE) > MOST_ALIGNMENT {
                return None;
            }
            sections.push(section);
            places.push((range, Part::Section(index)));
        }
        places.sort_by_key(|(range, part)| (range.start, range.end, *part));
        let mut filled: Vec<_> = places.iter().map(|(range, _)| range.clone()).filter(|it| !it.is_empty()).collect();
        filled.dedup();
        let is_apart = filled.windows(2).all(|pair| pair[0].end <= pair[1].start);
        (is_apart && filled.first()?.start >= size_of_val(header)).then_some(Self { file, sections, segments, places })
    }

    /// Whether it is a module's, which a device link has yet to finish.
    pub(crate) fn is_relocatable(&self) -> bool {
        self.file.is_relocatable()
    }

    /// What its header says of its format and its target.
    pub(crate) fn identity(&self) -> Vec<u8> {
        let header = self.file.header();
        [pod::bytes_of(header)[..size_of::<elf::Ident>()].as_ref(), pod::bytes_of(&[header.e_version, header.e_flags])]
            .concat()
    }

    /// The number of the section that has the names of all.
    pub(crate) fn section_of_names(&self) -> usize {
        self.file.header().e_shstrndx.get(LE).into()
    }

    /// The only symbol table of one form.
    pub(crate) fn symbol_table(&self, is_mercury: bool) -> Option<&Section<'a>> {
        let mut tables = self.sections.iter().filter(|it| it.symbols().is_some() && it.is_mercury() == is_mercury);
        let first = tables.next()?;
        tables.next().is_none().then_some(first)
    }

    /// Whether every relocation can be followed: to a symbol, and to the section that its table is named after.
    /// Only then does a symbol without any prove to be unused.
    pub(crate) fn has_plain_relocations(&self) -> bool {
        let counts = [false, true].map(|form| self.symbol_table(form).and_then(Section::symbols).map_or(0, <[_]>::len));
        self.sections.iter().all(|table| {
            let name = table.name.strip_prefix(b".nv.merc").unwrap_or(table.name);
            let Some(subject) = name.strip_prefix(b".rela").or(name.strip_prefix(b".rel")) else {
                return table.relocation_size().is_none();
            };
            let count = counts[usize::from(table.is_mercury())];
            table.relocation_size().is_some()
                && self.sections.get(table.info()).is_some_and(|section| section.name.ends_with(subject))
                && table.relocations().all(|relocation| symbol_of(relocation) < count)
        })
    }

    /// The name of `symbol`, which is an entry of `table`.
    pub(crate) fn name_of(&self, table: &Section, symbol: &Sym64<LE>) -> Option<&[u8]> {
        string_at(&self.sections.get(table.link())?.data, symbol.st_name.get(LE))
    }

    /// The sections whose bytes are those of section `index`, itself included.
    pub(crate) fn sharing(&self, index: usize) -> Vec<usize> {
        let place = |section: &Section| (section.header.sh_offset.get(LE), section.data.len());
        let numbers = 0..self.sections.len();
        numbers.filter(|&other| place(&self.sections[other]) == place(&self.sections[index])).collect()
    }

    /// The file, with its parts in their old order. Of sections that share bytes, the first supplies them.
    pub(crate) fn write(&self) -> Vec<u8> {
        let old = self.file.data;
        let mut table: Vec<_> = self.sections.iter().map(|section| section.header).collect();
        let mut header = *self.file.header();
        let mut out = Vec::with_capacity(old.len());
        // Where each part with bytes lay and lies. One that was dropped lies nowhere.
        let mut moves = vec![(0..size_of_val(&header), 0..size_of_val(&header))];
        out.extend(pod::bytes_of(&header));
        let mut copied = out.len();
        for (range, part) in &self.places {
            let mut position = None;
            let (data, alignment): (&[u8], _) = match *part {
                Part::SectionTable => (pod::bytes_of_slice(&table), 0),
                Part::SegmentTable => (pod::bytes_of_slice(self.segments), 0),
                Part::Section(index) => {
                    let Ok(at) = self.sections.binary_search_by_key(&index, |section| section.index) else {
                        copied = copied.max(range.end);
                        moves.extend((!range.is_empty()).then(|| (range.clone(), out.len()..out.len())));
                        continue;
                    };
                    position = Some(at);
                    (&self.sections[at].data, table[at].sh_addralign.get(LE) as usize)
                }
            };
            let (last_old, last_new) = moves[moves.len() - 1].clone();
            let new = if *range == last_old {
                last_new
            } else if range.is_empty() {
                out.extend(old.get(copied..range.start).unwrap_or_default());
                copied = copied.max(range.start);
                let start = if range.start < last_old.end {
                    last_new.start + (range.start - last_old.start).min(last_new.len())
                } else {
                    out.len()
                };
                start..start
            } else {
                out.extend(old.get(copied..range.start).unwrap_or_default());
                let alignment = alignment.max(LEAST_ALIGNMENT);
                let start = out.len() + (range.start % alignment + alignment - out.len() % alignment) % alignment;
                out.resize(start, 0);
                out.extend(data);
                copied = range.end;
                moves.push((range.clone(), start..out.len()));
                start..out.len()
            };
            match (position, part) {
                (Some(at), _) => {
                    table[at].sh_offset.set(LE, new.start as u64);
                    if !range.is_empty() {
                        table[at].sh_size.set(LE, new.len() as u64);
                    }
                }
                (_, Part::SectionTable) => header.e_shoff.set(LE, new.start as u64),
                _ => header.e_phoff.set(LE, new.start as u64),
            }
        }
        out.extend(&old[copied..]);

        header.e_shnum.set(LE, table.len() as u16);
        let segments: Vec<_> = self.segments.iter().map(|segment| moved_segment(*segment, &moves)).collect();
        let mut patches = vec![(0, pod::bytes_of(&header).to_vec())];
        patches.push((header.e_shoff.get(LE) as usize, pod::bytes_of_slice(&table).to_vec()));
        if !segments.is_empty() {
            patches.push((header.e_phoff.get(LE) as usize, pod::bytes_of_slice(&segments).to_vec()));
        }
        patch::apply(&mut out, patches);
        out
    }
}

/// `segment` around the same sections as before.
fn moved_segment(mut segment: ProgramHeader64<LE>, moves: &[(Range<usize>, Range<usize>)]) -> ProgramHeader64<LE> {
    let (start, size) = (segment.p_offset.get(LE) as usize, segment.p_filesz.get(LE) as usize);
    let end = start.saturating_add(size);
    let from_last_before = |offset: usize| {
        let (old, new) = &moves[moves.partition_point(|(old, _)| old.start < offset).saturating_sub(1)];
        new.end.saturating_add(offset).saturating_sub(old.end)
    };
    let inside =
        moves[moves.partition_point(|(old, _)| old.start < start)..].iter().take_while(|(old, _)| old.start < end);
    let (new_start, new_size) = match inside.clone().enumerate().find(|(_, (_, new))| !new.is_empty()) {
        Some((dropped, (old, new))) => {
            let new_start = new.start.saturating_sub(if dropped == 0 { old.start - start } else { 0 });
            (new_start, from_last_before(end).saturating_sub(new_start))
        }
        // It held padding alone, or all its sections are gone.
        None => (from_last_before(start), if inside.count() == 0 { size } else { 0 }),
    };
    segment.p_offset.set(LE, new_start as u64);
    segment.p_filesz.set(LE, new_size as u64);
    segment.p_memsz.set(LE, segment.p_memsz.get(LE).wrapping_add(new_size as u64).wrapping_sub(size as u64));
    segment
}

/// The number of the symbol that `relocation` names.
pub(crate) fn symbol_of(relocation: &Rel64<LE>) -> usize {
    (relocation.r_info.get(LE) >> 32) as usize
}

fn string_at(strings: &[u8], offset: u32) -> Option<&[u8]> {
    let rest = strings.get(offset as usize..)?;
    Some(&rest[..memchr::memchr(0, rest)?])
}
