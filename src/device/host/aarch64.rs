//! The addresses that aarch64 code takes: `adr`, or `adrp` for the page and then `add`.

use super::{Form, Reference};
use object::elf;

const PAGE_BITS: u32 = 12;

/// The instruction `old` with a relocation of this `kind` applied at `place`.
pub(super) fn relocated(kind: u32, target: u64, place: u64, old: u32) -> Option<u32> {
    let pages = (target >> PAGE_BITS).wrapping_sub(place >> PAGE_BITS) as u32;
    match kind {
        elf::R_AARCH64_ADR_PREL_PG_HI21 => Some(old | (pages & 3) << 29 | (pages >> 2 & 0x7_ffff) << 5),
        elf::R_AARCH64_ADD_ABS_LO12_NC => Some(old | (target as u32 & 0xfff) << 10),
        _ => None,
    }
}

/// Every address that `code` takes. A register counts as holding a page until it gets another.
pub(super) fn references(address: u64, code: &[u8], mut see: impl FnMut(Reference)) {
    let mut pages = [None; 32];
    for (number, &bytes) in code.as_chunks().0.iter().enumerate() {
        let (instruction, place) = (u32::from_le_bytes(bytes), address.wrapping_add(number as u64 * 4));
        let distance = i64::from((instruction << 8) as i32 >> 13 << 2) | i64::from(instruction >> 29 & 3);
        let target = if instruction & 0x9f00_0000 == 0x9000_0000 {
            pages[instruction as usize & 31] = Some((place >> PAGE_BITS).wrapping_add_signed(distance) << PAGE_BITS);
            None
        } else if instruction & 0x9f00_0000 == 0x1000_0000 {
            Some(place.wrapping_add_signed(distance))
        } else if instruction & 0xffc0_0000 == 0x9100_0000 {
            pages[instruction as usize >> 5 & 31].map(|page| page | u64::from(instruction >> 10 & 0xfff))
        } else {
            None
        };
        target.into_iter().for_each(|target| see(Reference { target, place, form: Form::Fixed }));
    }
}
