//! In which order the architectures of a device link start, and how many workers each occupies.

use crate::base::{Arch, Version};
use crate::device::Module;
use crate::device::fatbin::{Image, Kind};
use crate::host::jobs;
use crate::toolkit::nvlink::Selection;

/// From this architecture on, nvlink finishes every function's machine code itself.
const FIRST_UNFINISHED: u32 = 100;
/// From this release on, it does that on a thread for each core.
const FIRST_WITH_THREADS: Version = Version::new(13, 2);
/// How much longer nvlink takes for a byte of such code than for a byte of finished code.
const FINISHING: usize = 20;
/// The same for a byte of PTX or LTO IR.
const COMPILING: usize = 200;
/// Below this cost, a run is over before its threads matter.
const LONG: usize = 20_000_000;
/// A run with threads reads and merges on one core, so several of them share the machine.
const THREADED_AT_ONCE: usize = 5;

/// The image that nvlink takes.
pub(super) fn image_for<'m>(module: &'m Module, Selection { target, lto }: Selection) -> Option<&'m Image<'m>> {
    let ir = module.fatbin.images.iter().filter(|image| lto && image.kind == Kind::Lto && image.serves(target));
    ir.max_by_key(|image| image.arch).or_else(|| module.fatbin.best_for(target))
}

/// An estimate of nvlink's work, good enough to rank the architectures of one link.
pub(super) fn cost(modules: &[Module], selection: Selection) -> usize {
    let factor = |image: &Image| match image.kind {
        Kind::Sass if selection.target.number < FIRST_UNFINISHED => 1,
        Kind::Sass => FINISHING,
        _ => COMPILING,
    };
    modules.iter().filter_map(|module| image_for(module, selection)).map(|image| image.size * factor(image)).sum()
}

/// How many workers a run of this [`cost`] occupies.
pub(super) fn workers(release: Version, target: Arch, cost: usize) -> usize {
    let has_threads = release >= FIRST_WITH_THREADS && target.number >= FIRST_UNFINISHED && cost >= LONG;
    if has_threads { (jobs::cores() / THREADED_AT_ONCE).max(1) } else { 1 }
}
