//! An object with new contents in its sections of device code, and all that points into them corrected.

use crate::device::fatbin::{self, Fatbin};
use crate::device::module::{LINKED_CODE, MODULE_CODE};
use crate::device::shrink::{Kept, Policy};
use crate::formats::archive_writer::{Pieces, length_of};
use crate::formats::{Elf, Section, Source};
use crate::host::jobs::Workers;
use crate::plan::Shrinking;
use object::LittleEndian as LE;
use object::elf::{FileHeader64, STT_SECTION, Sym64};
use std::collections::{BTreeMap, HashMap};
use std::io;
use std::mem::offset_of;

/// What follows a section moves by a multiple of this, and so stays aligned in the file.
const FILE_ALIGNMENT: usize = 64;
/// Below this many bytes to compress, a second thread costs more than it saves.
const BYTES_PER_THREAD: usize = 200_000;

/// The new contents of a section.
struct Repacked<'a> {
    section: Section<'a>,
    pieces: Pieces<'a>,
    size: usize,
    /// For the offset at which each fatbin started, its new offset.
    moved: HashMap<u64, u64>,
}

/// The smaller object. One that cudald does not wholly understand stays as it is.
pub(super) fn shrunk<'a>(source: Source<'a>, shrinking: &Shrinking) -> io::Result<Pieces<'a>> {
    let unchanged = vec![source.data.into()];
    let Some(elf) = Elf::parse(source.data) else { return Ok(unchanged) };
    let is_linked = shrinking.linked.contains(&source.member.map_or(0, |member| member.offset));
    let mut sections = Vec::new();
    for section in elf.sections().filter(|section| [LINKED_CODE, MODULE_CODE].contains(&section.name)) {
        sections.extend(repack(section, &shrinking.policy, is_linked && section.name == MODULE_CODE)?);
    }
    Ok(splice(elf, sections).unwrap_or(unchanged))
}

/// `None` if the section holds anything that cudald does not understand, or would not get smaller.
fn repack<'a>(section: Section<'a>, policy: &Policy, is_unneeded: bool) -> io::Result<Option<Repacked<'a>>> {
    let fatbins: Vec<_> = Fatbin::all_in(section.data).collect();
    let offset_of = |fatbin: &Fatbin| fatbin.bytes.as_ptr().addr() - section.data.as_ptr().addr();
    if Fatbin::unknown_in(section.data).is_some() {
        return Ok(None);
    }
    let kept = fatbins.iter().map(|fatbin| if is_unneeded { Ok(Vec::new()) } else { policy.kept(fatbin) });
    let kept = kept.collect::<Result<Vec<_>, _>>().map_err(io::Error::other)?;
    let all: Vec<&Kept> = kept.iter().flatten().collect();
    let changed = all.iter().filter(|kept| kept.is_changed()).map(|kept| kept.entry.bytes.len());
    let threads = changed.clone().count().min(changed.sum::<usize>() / BYTES_PER_THREAD);
    let write = |index: usize| all[index].bytes();
    let written =
        if threads > 1 { Workers::acquire(threads).map(all.len(), write) } else { (0..all.len()).map(write).collect() };

    let mut written = written.into_iter();
    let mut repacked = Repacked { section, pieces: Vec::new(), size: 0, moved: HashMap::new() };
    for (fatbin, entries) in fatbins.iter().zip(&kept) {
        let body: Pieces = written.by_ref().take(entries.len()).collect::<Result<_, _>>().map_err(io::Error::other)?;
        let header = fatbin::header(length_of(&body));
        let size = header.len() + length_of(&body);
        let padded = size.next_multiple_of(8);
        repacked.moved.insert(offset_of(fatbin) as u64, repacked.size as u64);
        repacked.pieces.extend([header.into()].into_iter().chain(body).chain([vec![0; padded - size].into()]));
        repacked.size += padded;
    }
    Ok(Some(repacked).filter(|repacked| repacked.size < section.data.len()))
}

/// Puts `sections` in place of the old ones. `None` if anything points into the middle of a fatbin.
fn splice<'a>(elf: Elf<'a>, sections: Vec<Repacked<'a>>) -> Option<Pieces<'a>> {
    let start_of = |section: &Section| section.header.sh_offset.get(LE) as usize;
    let saved = |new: &Repacked| (new.section.data.len() - new.size) / FILE_ALIGNMENT * FILE_ALIGNMENT;
    let shifted = |offset: u64| {
        let earlier = sections.iter().filter(|new| (start_of(&new.section) as u64) < offset);
        offset.checked_sub(earlier.map(|new| saved(new) as u64).sum())
    };
    let repacked = |index: Option<usize>| sections.iter().find(|new| Some(new.section.index) == index);

    // The 64-bit fields to change, by their offsets in the old file.
    let mut fields = Vec::new();
    let table = offset_of!(FileHeader64<LE>, e_shoff);
    fields.push((table, shifted(u64::from_le_bytes(*elf.data.get(table..)?.first_chunk()?))?));
    for section in elf.sections() {
        fields.push((elf.offset_of(&section.header.sh_offset), shifted(start_of(&section) as u64)?));
        fields
            .extend(repacked(Some(section.index)).map(|new| (elf.offset_of(&section.header.sh_size), new.size as u64)));
    }
    for (symbol, (_, entry)) in elf.all_symbols().zip(elf.symbol_offsets().skip(1)) {
        let Some(new) = repacked(symbol.section).filter(|_| symbol.kind != STT_SECTION) else { continue };
        fields.push((entry + offset_of!(Sym64<LE>, st_value), *new.moved.get(&symbol.value)?));
        fields.push((entry + offset_of!(Sym64<LE>, st_size), 0));
    }
    for (target, relocations) in elf.relocations() {
        repacked(Some(target)).is_none().then_some(())?;
        for relocation in relocations {
            let Some(symbol) = elf.symbol_at(relocation.r_sym(LE, false) as usize) else { continue };
            let (Some(new), addend) = (repacked(symbol.section), relocation.r_addend.get(LE) as u64) else { continue };
            let addend = if symbol.kind == STT_SECTION {
                *new.moved.get(&addend)?
            } else {
                Some(addend).filter(|&it| it == 0)?
            };
            fields.push((elf.offset_of(&relocation.r_addend), addend));
        }
    }

    let mut changes: BTreeMap<usize, (usize, Pieces)> = fields
        .into_iter()
        .map(|(at, value)| (at, (size_of::<u64>(), vec![value.to_le_bytes().to_vec().into()])))
        .collect();
    for new in sections {
        let (start, old_size) = (start_of(&new.section), new.section.data.len());
        let padding = vec![0; old_size - saved(&new) - new.size];
        changes.insert(start, (old_size, new.pieces.into_iter().chain([padding.into()]).collect()));
    }
    let (mut pieces, mut next) = (Pieces::new(), 0);
    for (start, (old_size, new)) in changes {
        pieces.push(elf.data.get(next..start)?.into());
        pieces.extend(new);
        next = start + old_size;
    }
    pieces.push(elf.data.get(next..)?.into());
    Some(pieces)
}
