//! Reading a copy back: every GPU that is kept must find the kernels that it found before.

use super::section::{largest_code, side_by_side};
use super::{Input, linked};
use crate::base::Arch;
use crate::device::fatbin::{Fatbin, Image};
use crate::device::host::{Form, HostCode};
use crate::device::module::{LINKED_CODE, MODULE_CODE, fatbins_in};
use crate::device::shrink::loaded_on;
use crate::device::symbols::DeviceSymbols;
use crate::formats::{Elf, Source, segments};
use crate::plan::Shrinking;
use anyhow::{Context, Result, ensure};
use std::collections::{BTreeMap, BTreeSet};

/// Fails if `after` is not all that `shrinking` should have made of `before`.
pub(crate) fn verify(before: &Input, after: &Input, shrinking: &Shrinking) -> Result<()> {
    ensure!(before.sources.len() == after.sources.len(), "it lacks a member");
    let pairs = before.sources.iter().zip(&after.sources);
    for (old, new) in pairs.filter(|(old, new)| old.data.len() != new.data.len() || old.data != new.data) {
        let [old_elf, new_elf] = [old, new].map(|source| Elf::parse(source.data).context("it is damaged"));
        let elves = [old_elf?, new_elf?];
        for name in [LINKED_CODE, MODULE_CODE] {
            let linked_for = if name == MODULE_CODE { &shrinking.around.linked_for[..] } else { &[] };
            same_kernels([*old, *new], elves.map(|elf| fatbins_in(elf, name).collect()), shrinking, linked_for)?;
        }
        if !elves[0].is_relocatable() {
            ensure!(segments::misplaced(elves[1]).is_none(), "its segments and sections disagree");
            ensure!(registered(elves[0]) == registered(elves[1]), "it registers other fatbins");
        }
    }
    Ok(())
}

/// For the address of each wrapper's pointer, the numbers of the section and the fatbin that it leads to.
fn registered(elf: Elf) -> BTreeMap<(u64, bool), (usize, usize)> {
    let (mut found, Some(host)) = (BTreeMap::new(), HostCode::of(elf)) else { return BTreeMap::new() };
    for section in elf.sections().filter(|section| [LINKED_CODE, MODULE_CODE].contains(&section.name)) {
        let offset = |fatbin: Fatbin| (fatbin.bytes.as_ptr().addr() - section.data.as_ptr().addr()) as u64;
        let starts: Vec<_> = Fatbin::all_in(section.data).map(offset).collect();
        for pointer in linked::pointers(elf, &host, &section, starts.iter().copied()).unwrap_or_default() {
            let number = starts.partition_point(|&start| start < pointer.target.wrapping_sub(section.address()));
            let is_in_place = segments::offset_of(elf, pointer.place, 0).map(Form::Pointer) == Some(pointer.form);
            found.insert((pointer.place, is_in_place), (section.index, number));
        }
    }
    found
}

fn same_kernels(
    sources: [Source; 2],
    [old, new]: [Vec<Fatbin>; 2],
    shrinking: &Shrinking,
    linked_for: &[Arch],
) -> Result<()> {
    ensure!(old.len() == new.len(), "it lacks a fatbin");
    let compare = |index: usize| {
        let (old, new) = (&old[index], &new[index]);
        let mut gpus = BTreeSet::from_iter(shrinking.policy.gpus.iter().copied());
        if gpus.is_empty() {
            // A GPU later than all shows that PTX has stayed.
            gpus.extend(old.images.iter().map(|image| image.arch.number).chain([999]).map(Arch::plain));
        }
        for gpu in gpus.into_iter().filter(|&gpu| !linked_for.iter().any(|arch| arch.runs_on(gpu, false))) {
            let Some(had) = image_for(old, gpu) else { continue };
            let has = image_for(new, gpu).with_context(|| format!("it lacks code for {gpu}"))?;
            let is_same = had.entry == has.entry && had.arch == has.arch
                || had.kind == has.kind && (!had.kind.is_readable() || kernels(had)?.kernels == kernels(has)?.kernels);
            ensure!(is_same, "it has other kernels for {gpu}");
        }
        sources[0].file.release(old.bytes);
        sources[1].file.release(new.bytes);
        Ok(())
    };
    side_by_side(&Vec::from_iter(new.iter().map(largest_code)), compare).map(drop)
}

fn image_for<'f, 'a>(fatbin: &'f Fatbin<'a>, gpu: Arch) -> Option<&'f Image<'a>> {
    let loaded = loaded_on(fatbin, gpu)?;
    fatbin.images.iter().find(|image| (image.kind, image.arch) == loaded)
}

fn kernels(image: &Image) -> Result<DeviceSymbols> {
    let mut symbols = DeviceSymbols::default();
    symbols.read(image).map(|()| symbols)
}
