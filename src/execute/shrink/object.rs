//! An object with new contents in its sections of device code, and all that points into them corrected.

use crate::device::fatbin::{self, Fatbin};
use crate::device::module::{LINKED_CODE, MODULE_CODE};
use crate::device::shrink::{Kept, Policy};
use crate::formats::patch::{self, Pieces, length_of};
use crate::formats::{Elf, Section, Source};
use crate::host::jobs::Workers;
use crate::plan::Shrinking;
use object::LittleEndian as LE;
use object::elf::STT_SECTION;
use std::collections::HashMap;
use std::io;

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
    let saved = |new: &Repacked| (new.section.data.len() - new.size) / FILE_ALIGNMENT * FILE_ALIGNMENT;
    let shifted = |offset: u64| {
        let earlier = sections.iter().filter(|new| (new.section.offset() as u64) < offset);
        offset.checked_sub(earlier.map(|new| saved(new) as u64).sum())
    };
    let repacked = |index: Option<usize>| sections.iter().find(|new| Some(new.section.index) == index);

    let mut patches = vec![patch::field(elf, &elf.header().e_shoff, shifted(elf.header().e_shoff.get(LE))?)];
    for Section { header, index, .. } in elf.sections() {
        patches.push(patch::field(elf, &header.sh_offset, shifted(header.sh_offset.get(LE))?));
        patches.extend(repacked(Some(index)).map(|new| patch::field(elf, &header.sh_size, new.size as u64)));
    }
    for (symbol, entry) in elf.symbol_entries().filter(|(symbol, _)| symbol.kind != STT_SECTION) {
        let Some(new) = repacked(symbol.section) else { continue };
        patches.push(patch::field(elf, &entry.st_value, *new.moved.get(&symbol.value)?));
        patches.push(patch::field(elf, &entry.st_size, 0));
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
            patches.push(patch::field(elf, &relocation.r_addend, addend));
        }
    }

    let replace = |new: Repacked<'a>| {
        let (start, old_size) = (new.section.offset(), new.section.data.len());
        let padding = vec![0; old_size - saved(&new) - new.size];
        (start..start + old_size, new.pieces.into_iter().chain([padding.into()]).collect())
    };
    patch::splice(elf.data, patches, sections.into_iter().map(replace).collect())
}
