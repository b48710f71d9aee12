//! New contents for the sections of device code: the smaller fatbins, end to end.

use crate::device::fatbin::{self, Entry, Fatbin};
use crate::device::module::{LINKED_CODE, MODULE_CODE};
use crate::device::shrink::{Kept, Role, Surroundings};
use crate::formats::patch::{Pieces, length_of};
use crate::formats::{Elf, Section, Source};
use crate::host::jobs::Workers;
use crate::plan::Shrinking;
use anyhow::{Result, bail};
use std::collections::HashMap;

/// Below this many bytes of code, a second thread costs more than it saves.
const BYTES_PER_THREAD: usize = 200_000;
/// The most code that is worked on at once. Each byte of it takes about three of memory.
const BYTES_AT_ONCE: usize = 160_000_000;

/// The new contents of a section.
pub(super) struct Repacked<'a> {
    pub section: Section<'a>,
    pub pieces: Pieces<'a>,
    pub size: usize,
    /// For the offset at which each fatbin started, its new offset.
    pub moved: HashMap<u64, u64>,
}

/// The sections of `elf` that get smaller.
pub(super) fn repack_all<'a>(source: Source<'a>, elf: Elf<'a>, shrinking: &Shrinking) -> Result<Vec<Repacked<'a>>> {
    let mut around = shrinking.around.clone();
    around.folded.extend(shrinking.fold_of(&source).into_iter().flat_map(|fold| fold.kernels(elf)));
    let mut sections = Vec::new();
    for section in elf.sections().filter(|section| [LINKED_CODE, MODULE_CODE].contains(&section.name)) {
        let repacked = repack(source, section, shrinking, &around)?;
        if repacked.size < section.data.len() {
            sections.push(repacked);
        }
    }
    Ok(sections)
}

/// Calls `task` with the index of each of `sizes`, which are the bytes of code that it works on.
pub(super) fn side_by_side<T: Send>(sizes: &[usize], task: impl Fn(usize) -> Result<T> + Sync) -> Result<Vec<T>> {
    let total = sizes.iter().fold(0_usize, |sum, &size| sum.saturating_add(size));
    let workers = Workers::acquire(sizes.iter().filter(|&&size| size > 0).count().min(total / BYTES_PER_THREAD));
    let weights: Vec<_> = sizes.iter().map(|size| size.div_ceil(BYTES_AT_ONCE / workers.count)).collect();
    workers.map_weighted(&weights, task).into_iter().collect()
}

/// The bytes of code in the largest entry of `fatbin`.
pub(super) fn largest_code(fatbin: &Fatbin) -> usize {
    fatbin.entries().unwrap_or_default().iter().map(Entry::code_size).max().unwrap_or(0)
}

fn repack<'a>(
    source: Source<'a>,
    section: Section<'a>,
    shrinking: &Shrinking,
    around: &Surroundings,
) -> Result<Repacked<'a>> {
    let Shrinking { policy, linked, .. } = shrinking;
    if let Some(unknown) = Fatbin::unknown_in(section.data) {
        bail!("it has {unknown}");
    }
    let fatbins: Vec<_> = Fatbin::all_in(section.data).collect();
    let role = if section.name == MODULE_CODE { Role::Module } else { Role::Finished };
    let is_unneeded = role == Role::Module && linked.contains(&source.member_offset());

    let sizes: Vec<_> = fatbins.iter().map(|it| if policy.remove.is_empty() { 0 } else { largest_code(it) }).collect();
    let choose = |index: usize| if is_unneeded { Ok(Vec::new()) } else { policy.kept(&fatbins[index], role, around) };
    let kept = side_by_side(&sizes, choose)?;

    let all: Vec<&Kept> = kept.iter().flatten().collect();
    let sizes: Vec<_> = all.iter().map(|kept| if kept.is_changed() { kept.entry.code_size() } else { 0 }).collect();
    let write = |index: usize| {
        let bytes = all[index].bytes();
        if all[index].is_changed() {
            source.file.release(all[index].entry.bytes);
        }
        bytes
    };
    let mut written = side_by_side(&sizes, write)?.into_iter();

    let mut repacked = Repacked { section, pieces: Vec::new(), size: 0, moved: HashMap::new() };
    for (fatbin, entries) in fatbins.iter().zip(&kept) {
        let body: Pieces = written.by_ref().take(entries.len()).collect();
        let header = fatbin::header(length_of(&body));
        let size = header.len() + length_of(&body);
        let padded = size.next_multiple_of(8);
        let offset = fatbin.bytes.as_ptr().addr() - section.data.as_ptr().addr();
        repacked.moved.insert(offset as u64, repacked.size as u64);
        repacked.pieces.extend([header.into()].into_iter().chain(body).chain([vec![0; padded - size].into()]));
        repacked.size += padded;
    }
    Ok(repacked)
}
