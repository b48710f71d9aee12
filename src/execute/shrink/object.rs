//! An object with new contents in its sections of device code, and all that points into them corrected.

use super::section::Repacked;
use crate::formats::patch::{self, Pieces};
use crate::formats::{Elf, Section};
use object::LittleEndian as LE;
use object::elf::STT_SECTION;

/// What follows a section moves by a multiple of this, and so stays aligned in the file.
const FILE_ALIGNMENT: usize = 64;

/// Puts `sections` in place of the old ones. `None` if anything points into the middle of a fatbin.
pub(super) fn splice<'a>(elf: Elf<'a>, sections: Vec<Repacked<'a>>) -> Option<Pieces<'a>> {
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
        if repacked(Some(target)).is_some() {
            return None;
        }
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
