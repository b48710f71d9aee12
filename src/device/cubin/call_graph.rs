//! A cubin's call graph: pairs of numbers, of which the positive ones are symbols.
//!
//! A pair that starts with 0 is the heading of those that follow. The direct calls come first.

pub(crate) const SECTION: &[u8] = b".nv.callgraph";
pub(super) const SHT_CALL_GRAPH: u32 = 0x7000_0001;
/// The heading of the functions whose address is taken.
pub(crate) const ADDRESS_TAKEN: i32 = -2;
/// The heading of the calls by pointer.
pub(crate) const INDIRECT_CALLS: i32 = -3;

pub(super) fn words(section: &[u8]) -> impl Iterator<Item = i32> {
    section.as_chunks().0.iter().map(|&word| i32::from_le_bytes(word))
}

/// The heading of each entry.
pub(crate) fn headings(section: &[u8]) -> impl Iterator<Item = i32> {
    let mut heading = 0;
    section.as_chunks::<4>().0.as_chunks().0.iter().filter_map(move |&[first, second]| {
        if first != [0; 4] {
            return Some(heading);
        }
        heading = i32::from_le_bytes(second);
        None
    })
}
