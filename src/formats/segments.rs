//! Shortening sections of a program or shared library, so that all code and data keep their addresses.
//!
//! The segment of each is split, and what the section no longer needs is in neither half. The table of
//! segments must grow for that where it is, because strip, patchelf and older kernels look for it there.

use super::patch::{self, Patch, Pieces, length_of};
use super::{Elf, Section};
use anyhow::{Context, Result, bail, ensure};
use object::elf::{self, Dyn64, ProgramHeader64, SectionHeader64};
use object::{LittleEndian as LE, pod};
use std::ops::Range;

type Segment = ProgramHeader64<LE>;

const SMALLEST_PAGE: u64 = 4096;
/// Sections are moved by multiples of this, and none that moves is aligned further.
const ALIGNMENT: usize = 8;
/// The loader's tables, which only these entries of the dynamic section lead to.
const TABLES: [(u32, u32); 7] = [
    (elf::SHT_HASH, elf::DT_HASH),
    (elf::SHT_GNU_HASH, elf::DT_GNU_HASH),
    (elf::SHT_DYNSYM, elf::DT_SYMTAB),
    (elf::SHT_STRTAB, elf::DT_STRTAB),
    (elf::SHT_GNU_VERSYM, elf::DT_VERSYM),
    (elf::SHT_GNU_VERNEED, elf::DT_VERNEED),
    (elf::SHT_GNU_VERDEF, elf::DT_VERDEF),
];

fn is_load(segment: &Segment) -> bool {
    segment.p_type.get(LE) == elf::PT_LOAD
}

fn bytes_of(segment: &Segment) -> Range<usize> {
    let start = segment.p_offset.get(LE) as usize;
    start..start.saturating_add(segment.p_filesz.get(LE) as usize)
}

fn place_of(section: &Section) -> Range<usize> {
    section.offset()..section.offset().saturating_add(section.data.len())
}

fn is_loaded(section: &Section) -> bool {
    section.header.sh_flags.get(LE) & u64::from(elf::SHF_ALLOC) != 0
}

/// The offset in the file from which the loader maps the `size` bytes at `address`.
pub(crate) fn offset_of(elf: Elf, address: u64, size: usize) -> Option<usize> {
    patch::segments(elf)?.iter().filter(|segment| is_load(segment)).find_map(|segment| {
        let start = bytes_of(segment).start.checked_add(address.checked_sub(segment.p_vaddr.get(LE))? as usize)?;
        (start.checked_add(size)? <= bytes_of(segment).end).then_some(start)
    })
}

/// The first section with contents that the loader would not find at its address.
pub(crate) fn misplaced(elf: Elf<'_>) -> Option<Section<'_>> {
    let mut loaded = elf.sections().filter(|section| is_loaded(section) && !section.data.is_empty());
    loaded.find(|section| offset_of(elf, section.address(), section.data.len()) != Some(section.offset()))
}

/// Moves the start of `segment` on, in the file and in memory.
fn advance(segment: &mut Segment, by: u64) {
    for field in [&mut segment.p_offset, &mut segment.p_vaddr, &mut segment.p_paddr] {
        field.set(LE, field.get(LE).wrapping_add(by));
    }
}

/// How the table of segments gets room: one of the loader's tables leaves, and what lay before it moves up.
#[derive(Default)]
struct Room<'a> {
    sliding: Vec<Section<'a>>,
    leaving: Option<Section<'a>>,
}

impl<'a> Room<'a> {
    /// For `needed` bytes at offset `start`, with `free` bytes elsewhere. The smallest table leaves: patchelf 0.14
    /// would put a program's dynamic section into a larger gap, where it cannot be written.
    fn find(elf: Elf<'a>, start: usize, needed: usize, free: usize) -> Option<Self> {
        let mut following: Vec<_> = elf.sections().filter(|it| !it.data.is_empty() && it.offset() >= start).collect();
        following.sort_by_key(Section::offset);
        let (mut end, mut choices) = (start, Vec::new());
        for (index, section) in following.iter().enumerate() {
            if section.offset() >= end + needed {
                choices.push((0, index, None));
                break;
            }
            let kind = section.header.sh_type.get(LE);
            let is_table = TABLES.iter().any(|&(table, _)| table == kind);
            let can_move = is_table || kind == elf::SHT_NOTE || section.name == b".interp";
            if !can_move || !is_loaded(section) || section.header.sh_addralign.get(LE) > ALIGNMENT as u64 {
                break;
            }
            let size = section.data.len();
            if is_table && size >= needed && size + ALIGNMENT <= free {
                choices.push((size, index, Some(*section)));
            }
            end = place_of(section).end;
        }
        let (_, index, leaving) = choices.into_iter().min_by_key(|&(cost, ..)| cost)?;
        Some(Self { sliding: following[..index].to_vec(), leaving })
    }
}

/// A linked file's headers while they are being changed. Offsets are those of the old file until the end.
struct Layout<'a> {
    elf: Elf<'a>,
    segments: Vec<Segment>,
    sections: Vec<SectionHeader64<LE>>,
    patches: Vec<Patch>,
    /// Only multiples of this can leave the file, or later segments could not be mapped.
    page: usize,
}

impl Layout<'_> {
    /// Gives one of the loader's sections a new place.
    fn move_section(&mut self, section: &Section, offset: usize, address: u64) -> Result<()> {
        let header = &mut self.sections[section.index];
        header.sh_offset.set(LE, offset as u64);
        header.sh_addr.set(LE, address);
        let Some(&(_, tag)) = TABLES.iter().find(|(kind, _)| *kind == header.sh_type.get(LE)) else { return Ok(()) };
        let dynamic = self.elf.sections().find(|it| it.header.sh_type.get(LE) == elf::SHT_DYNAMIC);
        let entries: &[Dyn64<LE>] = dynamic.and_then(|it| pod::slice_from_all_bytes(it.data).ok()).unwrap_or_default();
        let entry = entries.iter().find(|it| (it.d_tag.get(LE), it.d_val.get(LE)) == (tag.into(), section.address()));
        let entry = entry.context("its dynamic section does not match its section headers")?;
        self.patches.push(patch::field(self.elf, &entry.d_val, address));
        Ok(())
    }

    /// The segment that holds `section`, and the distance from its start to the next section in it, if there is one.
    fn around(&self, section: &Section) -> Result<(usize, Option<u64>)> {
        let place = place_of(section);
        let overlaps = |segment: &Segment| bytes_of(segment).start < place.end && place.start < bytes_of(segment).end;
        let holders: Vec<_> = (0..self.segments.len()).filter(|&index| overlaps(&self.segments[index])).collect();
        let index = match holders[..] {
            [index] if is_load(&self.segments[index]) && is_loaded(section) => index,
            _ => bail!("its device code is not in exactly one segment"),
        };
        let segment = &self.segments[index];
        let distance = |other: &Section| other.address().wrapping_sub(segment.p_vaddr.get(LE));
        let rest = distance(section).saturating_add(place.len() as u64)..segment.p_memsz.get(LE);
        let others = self.elf.sections().filter(is_loaded).map(|other| distance(&other));
        Ok((index, others.filter(|distance| rest.contains(distance)).min()))
    }

    /// Takes all but the first `kept` bytes of `section` out of its segment, and returns how many leave the file.
    fn split(&mut self, section: &Section, kept: usize) -> Result<usize> {
        let cut = (section.data.len() - kept) / self.page * self.page;
        if cut == 0 {
            return Ok(0);
        }
        let (index, next) = self.around(section)?;
        let mut second = self.segments[index];
        let first = &mut self.segments[index];
        let size = (section.offset() + kept).checked_sub(bytes_of(first).start).context("a segment is damaged")?;
        first.p_filesz.set(LE, size as u64);
        first.p_memsz.set(LE, size as u64);
        if let Some(distance) = next {
            advance(&mut second, distance);
            second.p_filesz.set(LE, second.p_filesz.get(LE).saturating_sub(distance));
            second.p_memsz.set(LE, second.p_memsz.get(LE) - distance);
            self.segments.insert(index + 1, second);
        }
        Ok(cut)
    }
}

/// `elf` with `patches` applied, and with new contents for some sections, which are no longer than the old.
pub(crate) fn with_shorter_sections<'a>(
    elf: Elf<'a>,
    mut shorter: Vec<(Section<'a>, Pieces<'a>)>,
    patches: Vec<Patch>,
) -> Result<Pieces<'a>> {
    const DAMAGED: &str = "its headers are damaged";
    let segments = patch::segments(elf).context(DAMAGED)?;
    let in_file = |segment: &Segment| bytes_of(segment).end <= elf.data.len();
    ensure!(misplaced(elf).is_none() && segments.iter().filter(|it| is_load(it)).all(in_file), DAMAGED);
    let page = segments.iter().filter(|it| is_load(it)).map(|it| it.p_align.get(LE)).fold(SMALLEST_PAGE, u64::max);
    let sections = elf.section_headers().to_vec();
    let mut layout = Layout { elf, segments: segments.to_vec(), sections, patches, page: page as usize };

    let free = |(section, pieces): &(Section, Pieces)| section.data.len() - length_of(pieces);
    shorter.sort_by_key(|new| std::cmp::Reverse(free(new)));
    let mut needed = 0;
    for new in &shorter {
        layout.sections[new.0.index].sh_size.set(LE, length_of(&new.1) as u64);
        if free(new) >= layout.page && layout.around(&new.0)?.1.is_some() {
            needed += size_of::<Segment>();
        }
    }

    let start = elf.header().e_phoff.get(LE) as usize;
    let table = start..start + size_of_val(segments);
    const NO_ROOM: &str = "its table of segments has no room to grow";
    let room = match shorter.first() {
        Some(roomiest) if needed > 0 => Room::find(elf, table.end, needed, free(roomiest)).context(NO_ROOM)?,
        _ => Room::default(),
    };
    let slid = table.end..room.sliding.last().map_or(table.end, |section| place_of(section).end);
    let holds = |it: &Segment, end| is_load(it) && bytes_of(it).contains(&start) && bytes_of(it).end >= end;
    ensure!(needed == 0 || segments.iter().any(|it| holds(it, slid.end + needed)), NO_ROOM);
    for section in &room.sliding {
        layout.move_section(section, section.offset() + needed, section.address().wrapping_add(needed as u64))?;
    }
    let is_sliding = |segment: &&mut Segment| !is_load(segment) && slid.contains(&bytes_of(segment).start);
    layout.segments.iter_mut().filter(is_sliding).for_each(|segment| advance(segment, needed as u64));
    if let (Some(leaving), Some((section, pieces))) = (room.leaving, shorter.first_mut()) {
        let end = section.offset() + length_of(pieces);
        let (offset, padding) = (end.next_multiple_of(ALIGNMENT), end.next_multiple_of(ALIGNMENT) - end);
        layout.move_section(&leaving, offset, section.address().wrapping_add((offset - section.offset()) as u64))?;
        pieces.extend([vec![0; padding].into(), leaving.data.into()]);
    }

    let (mut ranges, mut cuts) = (Vec::new(), Vec::new());
    for new in shorter {
        let (free, (section, mut pieces)) = (free(&new), new);
        let cut = layout.split(&section, length_of(&pieces))?;
        pieces.push(vec![0; free - cut].into());
        cuts.push((place_of(&section).end as u64, cut as u64));
        ranges.push((place_of(&section), pieces));
    }

    let Layout { mut segments, mut sections, mut patches, .. } = layout;
    let mut header = *elf.header();
    let size = size_of_val(&segments[..]);
    ensure!(size <= table.len() + needed && segments.len() < elf::PN_XNUM.into(), NO_ROOM);
    header.e_phnum.set(LE, segments.len() as u16);
    for own in segments.iter_mut().filter(|segment| segment.p_type.get(LE) == elf::PT_PHDR) {
        own.p_filesz.set(LE, size as u64);
        own.p_memsz.set(LE, size as u64);
    }
    let offsets = segments.iter_mut().map(|it| &mut it.p_offset).chain(sections.iter_mut().map(|it| &mut it.sh_offset));
    for offset in offsets.chain([&mut header.e_phoff, &mut header.e_shoff]) {
        let earlier = cuts.iter().filter(|&&(end, _)| end <= offset.get(LE)).map(|(_, cut)| cut);
        offset.set(LE, offset.get(LE).saturating_sub(earlier.sum()));
    }
    let mut new_table = pod::bytes_of_slice(&segments).to_vec();
    new_table.resize(table.len() + needed, 0);
    ranges.push((start..slid.end + needed, vec![new_table.into(), elf.data[slid].into()]));
    patches.push((elf.header().e_shoff.get(LE) as usize, pod::bytes_of_slice(&sections).to_vec()));
    patches.push((0, pod::bytes_of(&header).to_vec()));
    patch::splice(elf.data, patches, ranges).context(DAMAGED)
}
