//! A program or shared library with new contents in its sections of device code.
//!
//! Each fatbin has a wrapper, the record through which it is registered. Only those may point to it.

use super::section::Repacked;
use crate::base::Arch;
use crate::device::claims;
use crate::device::host::{Form, HostCode, Reference};
use crate::device::module::{MODULE_CODE, WRAPPER_MAGIC, WRAPPERS, device_linked_fatbins, fatbins_in, module_ids};
use crate::device::shrink::linked_by_all;
use crate::formats::patch::{self, Pieces};
use crate::formats::{Elf, Section, segments};
use anyhow::{Context, Result, bail, ensure};
use foldhash::HashSet;
use object::elf::{SHT_SYMTAB, Sym64};
use object::{LittleEndian as LE, pod};

/// The offset of the fatbin's address in a wrapper.
const WRAPPER_POINTER: u64 = 8;

/// The architectures for which a linked file's device links supersede all of its modules' cubins.
pub(super) fn linked_for(elf: Elf) -> Vec<Arch> {
    let (held, covered) = module_ids(elf);
    let covered = HashSet::from_iter(covered);
    let are_all_covered =
        held.iter().filter(|id| covered.contains(*id)).count() == fatbins_in(elf, MODULE_CODE).count();
    // A later link may claim the modules of a library whose device link is cudald's.
    if elf.is_relocatable() || !are_all_covered || claims::offered_by(elf).next().is_some() {
        return Vec::new();
    }
    linked_by_all(device_linked_fatbins(elf).iter().map(|fatbin| fatbin.sass_archs().collect()))
}

/// The wrappers' pointers to the fatbins that start at the offsets `starts` of `section`. It is an
/// error if a fatbin has none, or if anything else leads into the section.
pub(super) fn pointers(
    elf: Elf,
    host: &HostCode,
    section: &Section,
    starts: impl Iterator<Item = u64>,
) -> Result<Vec<Reference>> {
    // Tile kernels have theirs in a section with a longer name.
    let wrappers: Vec<_> = elf.sections().filter(|section| section.name.starts_with(WRAPPERS)).collect();
    let is_wrapper = |place: u64| {
        wrappers.iter().any(|section| {
            let offset = place.wrapping_sub(WRAPPER_POINTER).wrapping_sub(section.address());
            section.data.get(offset as usize..).is_some_and(|record| record.starts_with(&WRAPPER_MAGIC.to_le_bytes()))
        })
    };
    let starts: HashSet<_> = starts.map(|offset| section.address().wrapping_add(offset)).collect();
    let mut references = host.references(&starts);
    references.retain(|reference| reference.form != Form::Lookalike);

    let is_inside = |it: &&Reference| it.target.wrapping_sub(section.address()) < section.data.len() as u64;
    let is_wrappers =
        |it: &Reference| matches!(it.form, Form::Pointer(_)) && is_wrapper(it.place) && starts.contains(&it.target);
    if let Some(other) = references.iter().chain(host.listed().iter().filter(is_inside)).find(|it| !is_wrappers(it)) {
        bail!("its code or data uses the device code at {:#x} other than to register it", other.target);
    }
    let registered: HashSet<_> = references.iter().map(|reference| reference.target).collect();
    ensure!(registered == starts, "it has a fatbin that it does not register, and may find in another way");
    Ok(references)
}

/// Puts `sections` in place of the old ones.
pub(super) fn splice<'a>(elf: Elf<'a>, sections: Vec<Repacked<'a>>) -> Result<Pieces<'a>> {
    let host = HostCode::of(elf).context("cudald shrinks linked files for x86-64 and aarch64 only")?;
    let table = elf.sections().find(|section| section.header.sh_type.get(LE) == SHT_SYMTAB);
    let symbols: &[Sym64<LE>] = table.and_then(|table| pod::slice_from_all_bytes(table.data).ok()).unwrap_or_default();

    let mut patches = Vec::new();
    for Repacked { section, moved, .. } in &sections {
        let moved_to =
            |address: u64| Some(section.address().wrapping_add(*moved.get(&address.wrapping_sub(section.address()))?));
        for pointer in pointers(elf, &host, section, moved.keys().copied())? {
            if let (Form::Pointer(offset), Some(address)) = (pointer.form, moved_to(pointer.target)) {
                patches.push((offset, address.to_le_bytes().into()));
            }
        }
        for symbol in symbols.iter().filter(|symbol| usize::from(symbol.st_shndx.get(LE)) == section.index) {
            let address = moved_to(symbol.st_value.get(LE)).unwrap_or(section.address());
            patches.extend([patch::field(elf, &symbol.st_value, address), patch::field(elf, &symbol.st_size, 0)]);
        }
    }
    segments::with_shorter_sections(elf, sections.into_iter().map(|new| (new.section, new.pieces)).collect(), patches)
}
