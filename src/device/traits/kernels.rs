//! Kernels that have code for a GPU in one file, and not in another.

use crate::base::text::{brief_list, demangle};
use crate::base::{Arch, Suffix};
use crate::device::fatbin::{Fatbin, Image, Kind};
use crate::device::module::{LINKED_CODE, MODULE_CODE, device_linked_fatbins, fatbins_in};
use crate::device::symbols::{DeviceSymbols, Names};
use crate::formats::Elf;
use foldhash::HashSet;
use std::cell::LazyCell;
use std::collections::BTreeMap;

/// From this architecture on, a family has several members, so `sm_100a` serves fewer GPUs than `sm_100`.
const FIRST_FAMILY: u32 = 100;

/// The kernels that one kind of image has for one architecture, with the name of such an image.
type Wanted = BTreeMap<(Kind, Arch), (String, Names)>;

pub(super) fn finished(before: Elf, after: Elf) -> Vec<String> {
    // A device link may cover modules that the output lacks. Nothing can launch their kernels.
    let device_links =
        LazyCell::new(|| HashSet::from_iter(device_linked_fatbins(before).iter().map(|it| it.bytes.as_ptr())));
    let texts = LazyCell::new(|| Texts::of(before));
    let can_launch = |fatbin: &Fatbin, kernel: &[u8]| {
        before.is_relocatable() || !device_links.contains(&fatbin.bytes.as_ptr()) || texts.has(kernel)
    };
    let lost = lost_from(before, after, LINKED_CODE, can_launch);
    lost.map(|(image, kernels)| format!("the {image} code of {kernels}")).collect()
}

pub(super) fn relocatable(before: Elf, after: Elf) -> Vec<String> {
    let lost = lost_from(before, after, MODULE_CODE, |_, _| true);
    lost.map(|(image, kernels)| format!("the relocatable {image} code of {kernels}")).collect()
}

/// Each name of an image with its lost kernels. Most fatbins are in both files, and need no decompressing.
fn lost_from(
    before: Elf,
    after: Elf,
    section: &[u8],
    counts: impl Fn(&Fatbin, &[u8]) -> bool,
) -> impl Iterator<Item = (String, String)> {
    let [old, new] = [before, after].map(|elf| Vec::from_iter(fatbins_in(elf, section)));
    let [old_bytes, new_bytes] = [&old, &new].map(|all| HashSet::from_iter(all.iter().map(|fatbin| fatbin.bytes)));
    let (kept, added): (Vec<_>, Vec<_>) = new.iter().partition(|fatbin| old_bytes.contains(fatbin.bytes));

    let mut wanted = Wanted::new();
    // What cudald cannot read may hold any kernel.
    if added.iter().all(|fatbin| fatbin.unknown.is_none()) {
        for fatbin in old.iter().filter(|fatbin| !new_bytes.contains(fatbin.bytes)) {
            for image in &fatbin.images {
                let (_, names) = wanted.entry((image.kind, image.arch)).or_insert((image.name(), Names::new()));
                names.extend(DeviceSymbols::kernels_of(image).into_iter().filter(|kernel| counts(fatbin, kernel)));
            }
        }
    }
    for image in added.into_iter().chain(kept).flat_map(|fatbin| &fatbin.images) {
        let kernels = LazyCell::new(|| DeviceSymbols::kernels_of(image));
        for (&(kind, arch), (_, names)) in &mut wanted {
            if !names.is_empty() && replaces(image, kind, arch) {
                kernels.iter().for_each(|kernel| _ = names.remove(kernel));
            }
        }
    }
    let lost = wanted.into_values().filter(|(_, names)| !names.is_empty());
    lost.map(|(image, names)| (image, brief_list(names.iter().map(|name| demangle(name)))))
}

/// Whether `image` runs on every GPU that code of this `kind` for `arch` runs on.
fn replaces(image: &Image, kind: Kind, arch: Arch) -> bool {
    let serves_later_gpus = kind != Kind::Sass || arch.number >= FIRST_FAMILY && image.arch.suffix == Suffix::Exact;
    let is_narrower = serves_later_gpus && image.arch.suffix > arch.suffix;
    image.kind == kind && !is_narrower && image.runs_on(arch)
}

/// The C strings among a file's constants. The host registers a kernel by such a string.
struct Texts<'a>(Vec<&'a [u8]>);

impl<'a> Texts<'a> {
    /// They are sorted from their ends, because a linker stores a string as the tail of a longer one.
    fn of(elf: Elf<'a>) -> Self {
        let constants = elf.sections().filter(|it| it.name.starts_with(b".rodata") || it.name.starts_with(b".lrodata"));
        let pieces = constants.flat_map(|section| section.data.split(|&byte| byte == 0));
        let mut texts: Vec<_> = pieces.filter(|piece| piece.last().is_some_and(u8::is_ascii_graphic)).collect();
        texts.sort_unstable_by(|one, other| one.iter().rev().cmp(other.iter().rev()));
        Self(texts)
    }

    fn has(&self, name: &[u8]) -> bool {
        let first = self.0.partition_point(|text| text.iter().rev().lt(name.iter().rev()));
        self.0.get(first).is_some_and(|text| text.ends_with(name))
    }
}
