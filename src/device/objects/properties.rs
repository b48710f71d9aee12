//! The GNU properties of the objects that cudald adds to a link.
//!
//! An output has IBT, SHSTK, BTI or PAC only if every one of its objects is marked with it. Marking
//! an object costs nothing where the others are not.

use crate::formats::Elf;
use crate::host::Target;
use object::elf;

/// The section of the note.
pub(crate) const SECTION: &str = ".note.gnu.property";
/// IBT, SHSTK and both forms of LAM.
const X86_FEATURES: u32 = 0b1111;
/// BTI, PAC and GCS.
const AARCH64_FEATURES: u32 = 0b111;
/// Like these features, an output has them only if every object says which it uses.
const X86_FEATURES_USED: u32 = 0xc001_0001;
const X86_INSTRUCTIONS_USED: u32 = 0xc001_0002;

/// The type of the property that holds the features, and all of its bits.
fn features(machine: u16) -> Option<(u32, u32)> {
    match machine {
        elf::EM_X86_64 => Some((elf::GNU_PROPERTY_X86_FEATURE_1_AND, X86_FEATURES)),
        elf::EM_AARCH64 => Some((elf::GNU_PROPERTY_AARCH64_FEATURE_1_AND, AARCH64_FEATURES)),
        _ => None,
    }
}

/// The note for an object that suits every feature: one without code, or with only landing pads and direct jumps.
pub(crate) fn note(machine: u16) -> Option<Vec<u8>> {
    let mut properties = vec![features(machine)?];
    if machine == elf::EM_X86_64 {
        properties.extend([(X86_FEATURES_USED, 0), (X86_INSTRUCTIONS_USED, 0)]);
    }
    let body: Vec<_> = properties.into_iter().flat_map(|(kind, bits)| [kind, 4, bits, 0]).collect();
    let header = [4, size_of_val(&body[..]) as u32, elf::NT_GNU_PROPERTY_TYPE_0, u32::from_le_bytes(*b"GNU\0")];
    Some(header.into_iter().chain(body).flat_map(u32::to_le_bytes).collect())
}

/// The flag with which to compile code that joins `objects`. Compilers from before these features
/// refuse it, so there is none unless some object has one of them.
pub(crate) fn flag<'a>(target: Target, mut objects: impl Iterator<Item = Elf<'a>>) -> Option<&'static str> {
    let flag = match target {
        Target::X86_64 => "-fcf-protection=full",
        Target::Aarch64 => "-mbranch-protection=standard",
        Target::Ppc64le => return None,
    };
    objects.any(|object| features_of(object) != 0).then_some(flag)
}

/// The bits of the features that `object` is marked with.
pub(crate) fn features_of(object: Elf) -> u32 {
    let Some(((kind, _), note)) = features(object.machine()).zip(object.section(SECTION.as_bytes())) else { return 0 };
    let start = [kind.to_le_bytes(), 4_u32.to_le_bytes()].concat();
    let mut properties = note.data.windows(12).step_by(8);
    properties.find_map(|it| it.strip_prefix(&start[..])?.try_into().ok()).map_or(0, u32::from_le_bytes)
}
