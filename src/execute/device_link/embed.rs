//! Putting a fatbin into a compiled registration stub.

use crate::device::module::LINKED_CODE;
use crate::device::objects;
use crate::formats::Elf;
use anyhow::{Context, Result};
use object::LittleEndian as LE;
use object::elf::{FileHeader64, SectionHeader64};
use std::mem::offset_of;

/// Where the file header says where the table of sections is.
const TABLE_FIELD: usize = offset_of!(FileHeader64<LE>, e_shoff);
const TABLE_ALIGNMENT: usize = 8;

/// The compiled `stub` with the `size` bytes that `append` gives for its placeholder. All that
/// follows moves up as the assembler would have placed it, so that the file is nvcc's own.
pub(super) fn with_fatbin(
    stub: &[u8],
    size: usize,
    append: impl FnOnce(&mut Vec<u8>) -> Result<()>,
) -> Result<Vec<u8>> {
    let elf = Elf::parse(stub).context("the compiled registration stub is not an object")?;
    let mut sections: Vec<_> = elf.sections().collect();
    sections.sort_by_key(|section| (section.header.sh_offset.get(LE), section.index));
    let place = sections.iter().position(|section| section.name == LINKED_CODE);
    let place = place.context("the compiled registration stub has no place for a fatbin")?;
    let offset = |header: &SectionHeader64<LE>| header.sh_offset.get(LE) as usize;
    let alignment = |header: &SectionHeader64<LE>| header.sh_addralign.get(LE).max(1) as usize;
    // Newer assemblers align nothing in the file further than its tables.
    let aligns_fully = sections.iter().all(|section| offset(section.header).is_multiple_of(alignment(section.header)));
    let most_alignment = if aligns_fully { usize::MAX } else { TABLE_ALIGNMENT };

    let start = offset(sections[place].header);
    let table_start =
        stub.get(TABLE_FIELD..).and_then(<[u8]>::first_chunk).map_or(0, |field| u64::from_le_bytes(*field) as usize);
    let table = stub.get(table_start..table_start + (sections.len() + 1) * size_of::<SectionHeader64<LE>>());
    let mut table = table
        .filter(|_| start <= table_start)
        .context("the compiled registration stub has an unknown layout")?
        .to_vec();
    let mut set = |index: usize, field: usize, value: usize| {
        table[index * size_of::<SectionHeader64<LE>>() + field..][..8].copy_from_slice(&(value as u64).to_le_bytes());
    };

    // Only the buffer of this counts, which is quick to fill.
    let mut object = stub.to_vec();
    object[elf.offset_of(&sections[place].header.sh_size)..][..8].fill(0);
    objects::make_room_for_fatbin(&mut object, size + stub.len())?;
    object.truncate(start);
    append(&mut object)?;
    set(sections[place].index, offset_of!(SectionHeader64<LE>, sh_size), object.len() - start);
    for section in &sections[place + 1..] {
        object.resize(object.len().next_multiple_of(alignment(section.header).min(most_alignment)), 0);
        set(section.index, offset_of!(SectionHeader64<LE>, sh_offset), object.len());
        object.extend_from_slice(section.data);
    }
    object.resize(object.len().next_multiple_of(TABLE_ALIGNMENT), 0);
    let table_start = object.len() as u64;
    object[TABLE_FIELD..][..8].copy_from_slice(&table_start.to_le_bytes());
    object.extend(table);
    Ok(object)
}
