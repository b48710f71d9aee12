//! Which addresses machine code takes from constant bank 4, where ptxas puts those of variables and functions.
//!
//! NVIDIA documents none of this encoding. The tests compare it with nvdisasm.

use crate::base::Arch;
use foldhash::HashSet;

/// The architectures whose encoding was compared.
const KNOWN: [u32; 16] = [70, 72, 75, 80, 86, 87, 88, 89, 90, 100, 101, 103, 107, 110, 120, 121];
const ADDRESS_BANK: u64 = 4;
/// The size of an address in that bank.
pub(crate) const SLOT: u64 = 8;
/// The register that is always zero.
const ZERO: u64 = 0xff;
/// The value of the width field for 16 bytes.
const QUAD: u64 = 6;
/// How many instructions before an indexed load its index is looked for.
const LOOK_BACK: usize = 4096;

const MOVE_IMMEDIATE: u64 = 0x802;
const BARRIER: u64 = 0xb1d;
const LDC: u64 = 0xb82;
const ULDC: u64 = 0xab9;
const LDCU: u64 = 0x7ac;
/// Without their form, the opcodes below this are arithmetic, which has no index.
const END_OF_ARITHMETIC: u64 = 0x80;

#[derive(Clone, Copy)]
struct Instruction(u128);

impl Instruction {
    fn bits(self, first: u32, count: u32) -> u64 {
        (self.0 >> first) as u64 & ((1 << count) - 1)
    }

    fn opcode(self) -> u64 {
        self.bits(0, 12)
    }

    /// Forms 3 and 5 have a constant as their third or second operand.
    fn names_bank(self, bank: u64) -> bool {
        matches!(self.opcode() >> 9, 3 | 5) && self.bits(54, 5) == bank
    }

    /// Whether it may change `register`.
    fn may_write(self, register: u64) -> bool {
        let is_uniform = matches!(self.opcode() & 0x1ff, 0x80..0x100 | 0x1ac);
        // Comparisons, nop, branches and stores
        let has_no_result =
            matches!(self.opcode() & 0x1ff, 0x0b | 0x0c | 0x118 | 0x141 | 0x145 | 0x147 | 0x185..=0x188);
        self.bits(16, 8) == register && !is_uniform && !has_no_result
    }
}

/// Whether `code` may have an operand in the constant bank of this number.
pub(crate) fn may_read_bank(arch: Arch, code: &[u8], bank: u64) -> bool {
    let mut instructions = code.as_chunks().0.iter().map(|&bytes| Instruction(u128::from_le_bytes(bytes)));
    !KNOWN.contains(&arch.number) || instructions.any(|it| it.names_bank(bank) && it.opcode() != BARRIER)
}

/// The offsets of the slots that `code` reads. `None` if it may read any: the architecture or an
/// instruction is unknown, or an index is not that of one of the `functions`, as it is before a call.
pub(crate) fn slots_read(arch: Arch, code: &[u8], functions: &HashSet<u64>) -> Option<Vec<u64>> {
    let (instructions, rest) = code.as_chunks();
    if !KNOWN.contains(&arch.number) || !rest.is_empty() {
        return None;
    }
    let decode = |bytes: &[u8; 16]| Instruction(u128::from_le_bytes(*bytes));
    let mut slots = Vec::new();
    for (at, instruction) in instructions.iter().map(decode).enumerate().filter(|(_, it)| it.names_bank(ADDRESS_BANK)) {
        let (index, offset) = (instruction.bits(24, 8), instruction.bits(38, 16));
        let is_quad = instruction.bits(73, 3) == QUAD;
        let (offset, is_quad) = match instruction.opcode() {
            BARRIER => continue,
            LDC if index != ZERO => {
                let mut earlier = instructions[..at].iter().rev().take(LOOK_BACK).map(decode);
                let source = earlier.find(|it| it.may_write(index))?;
                let slot = source.bits(32, 32) + offset;
                if source.opcode() != MOVE_IMMEDIATE || !functions.contains(&slot) {
                    return None;
                }
                (slot, is_quad)
            }
            LDC | ULDC => (offset, is_quad),
            LDCU if index == ZERO => (instruction.bits(37, 17), is_quad),
            other if other & 0x1ff < END_OF_ARITHMETIC => (offset, false),
            _ => return None,
        };
        let slot = offset / SLOT * SLOT;
        slots.push(slot);
        if is_quad {
            slots.push(slot + SLOT);
        }
    }
    Some(slots)
}

#[cfg(test)]
mod tests {
    use super::*;

    const MOV_R2_8: u128 = 0x0000_0008_0002_7802;
    const ADD_TO_R2: u128 = 0xffff_fffc_0202_7810;
    const LOAD_BY_R2: u128 = 0x0100_0000_0208_7b82;

    fn read(arch: u32, instructions: &[u128]) -> Option<Vec<u64>> {
        let code: Vec<_> = instructions.iter().flat_map(|it| it.to_le_bytes()).collect();
        slots_read(Arch::plain(arch), &code, &HashSet::from_iter([8]))
    }

    #[test]
    fn an_index_must_be_that_of_a_function() {
        assert_eq!(read(90, &[MOV_R2_8, LOAD_BY_R2]), Some(vec![8]));
        assert_eq!(read(90, &[MOV_R2_8 + (8 << 32), LOAD_BY_R2]), None);
        assert_eq!(read(90, &[MOV_R2_8, ADD_TO_R2, LOAD_BY_R2]), None);
        assert_eq!(read(90, &[LOAD_BY_R2]), None);
    }

    #[test]
    fn what_is_unknown_may_read_anything() {
        assert_eq!([read(61, &[]), read(130, &[]), read(90, &[0x0100_0400_0006_7abb])], [None, None, None]);
    }
}
