//! Folding: keeping one of the copies that several files have of a kernel.

mod in_ptx;
pub(crate) mod registration;

pub(crate) use in_ptx::comments_on_kernels;

use super::CUB_PROBE;
use super::cubin::{Cubin, Separable};
use super::fatbin::{Fatbin, Image, Kind};
use super::symbols::Names;
use crate::host::jobs::Workers;
use foldhash::{HashMap, HashSet};
use memchr::memmem;

/// From here on a cubin holds its code in two forms, and cudald removes no kernel from it.
const FIRST_WITH_TWO_FORMS: u32 = 100;
/// The bank of `__constant__` variables.
const USERS_BANK: u64 = 3;

/// Whether kernels can be removed from `image`.
pub(crate) fn is_editable(image: &Image) -> bool {
    image.kind == Kind::Ptx || image.kind == Kind::Sass && image.arch.number < FIRST_WITH_TWO_FORMS
}

fn separable_in(fatbin: &Fatbin, image: &Image) -> Option<Vec<Separable>> {
    let code = image.code().ok()?;
    match image.kind {
        Kind::Ptx => Some(in_ptx::separable_kernels(&code)),
        Kind::Sass => {
            let cubin = Cubin::parse(&code)?;
            // Machine code can reach a `__constant__` variable by a generic address, which only its PTX shows.
            let has_witness = fatbin.images.iter().any(|it| it.kind == Kind::Ptx && it.arch == image.arch);
            (has_witness || !cubin.shared_banks().contains(&USERS_BANK)).then(|| cubin.separable_kernels(image.arch))
        }
        Kind::Lto | Kind::Tile => None,
    }
}

/// The kernels that are separable in every image of `fatbin`. Each digest covers the name and all images.
fn separable(fatbin: &Fatbin) -> Option<Vec<Separable>> {
    if fatbin.unknown.is_some() {
        return None;
    }
    let has_ptx = fatbin.images.iter().any(|image| image.kind == Kind::Ptx);
    let mut kernels: HashMap<Vec<u8>, (usize, blake3::Hasher, bool)> = HashMap::default();
    for image in &fatbin.images {
        for kernel in separable_in(fatbin, image)? {
            let (images, digest, is_dynamic) = kernels.entry(kernel.name).or_default();
            *images += 1;
            digest.update(format!("{} {:?}", image.name(), image.ptxas_options()).as_bytes());
            digest.update(kernel.digest.as_bytes());
            // A cubin does not tell dynamic shared memory from static.
            *is_dynamic |= kernel.may_use_dynamic_shared_memory && (image.kind == Kind::Ptx || !has_ptx);
        }
    }
    kernels.retain(|name, (images, ..)| *images == fatbin.images.len() && memmem::find(name, CUB_PROBE).is_none());
    let whole = kernels.into_iter().map(|(name, (_, mut digest, may_use_dynamic_shared_memory))| Separable {
        digest: digest.update(&name).finalize(),
        name,
        may_use_dynamic_shared_memory,
    });
    Some(whole.collect())
}

/// For each of `fatbins`, the kernels that would work from any other.
pub(crate) fn separable_in_each(fatbins: &[Fatbin]) -> Vec<Vec<Separable>> {
    Workers::acquire(fatbins.len()).map(fatbins.len(), |index| separable(&fatbins[index]).unwrap_or_default())
}

/// For each of `fatbins`, the kernels of which an earlier one has a true copy.
pub(crate) fn copies(fatbins: &[Fatbin]) -> Vec<Names> {
    let mut seen = HashSet::default();
    let later =
        |kernels: Vec<Separable>| kernels.into_iter().filter(|it| !seen.insert(it.digest)).map(|it| it.name).collect();
    separable_in_each(fatbins).into_iter().map(later).collect()
}
