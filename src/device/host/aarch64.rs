//! The addresses that aarch64 code takes, and the calls with which it registers device variables.
//!
//! Code takes a page with `adrp`, and adds the rest. gcc also reaches variables from an anchor near them,
//! so any use of a page near a shadow counts as a use of it.

use super::variables::{Registration, SMALLEST_TABLE};
use super::{Form, Reference};
use object::elf;

const PAGE_BITS: u32 = 12;
/// How far an anchor may lie before and after a variable that is reached from it.
const ANCHOR_BEFORE: u64 = 4095;
const ANCHOR_AFTER: u64 = 256;

const ARGUMENTS: usize = 8;
const FIRST_CALLEE_SAVED: usize = 19;
const LINK_REGISTER: usize = 30;
/// Stands for zero or for the stack pointer.
const NO_REGISTER: usize = 31;

/// `adr`, and with the highest bit `adrp`
const ADR: u32 = 0x1000_0000;
const ADD: u32 = 0x9100_0000;
const SUB: u32 = 0xd100_0000;
const MOV: u32 = 0x2a00_03e0;
const MOVN: u32 = 0x1280_0000;
const MOVZ: u32 = 0x5280_0000;
const MOVK: u32 = 0x7280_0000;
const BL: u32 = 0x9400_0000;
const BLR: u32 = 0xd63f_0000;
/// `nop`, and the instructions of BTI and PAC
const HINT: u32 = 0xd503_201f;

/// The instruction `old` with a relocation of this `kind` applied at `place`.
pub(super) fn relocated(kind: u32, target: u64, place: u64, old: u32) -> Option<u32> {
    let pages = (target >> PAGE_BITS).wrapping_sub(place >> PAGE_BITS) as u32;
    match kind {
        elf::R_AARCH64_ADR_PREL_PG_HI21 => Some(old | (pages & 3) << 29 | (pages >> 2 & 0x7_ffff) << 5),
        elf::R_AARCH64_ADD_ABS_LO12_NC => Some(old | (target as u32 & 0xfff) << 10),
        _ => None,
    }
}

fn instructions(address: u64, code: &[u8]) -> impl Iterator<Item = (u64, u32)> {
    let numbered = code.as_chunks().0.iter().enumerate();
    numbered.map(move |(number, &bytes)| (address.wrapping_add(number as u64 * 4), u32::from_le_bytes(bytes)))
}

fn page_of(address: u64) -> u64 {
    address >> PAGE_BITS << PAGE_BITS
}

/// The result of an `adr` or `adrp`.
fn pointed_at(place: u64, instruction: u32) -> u64 {
    let distance = i64::from((instruction << 8) as i32 >> 13 << 2) | i64::from(instruction >> 29 & 3);
    match instruction >> 31 {
        0 => place.wrapping_add_signed(distance),
        _ => page_of(place).wrapping_add_signed(distance << PAGE_BITS),
    }
}

/// Every address and page that `code` takes. A register counts as holding a page until it gets another.
pub(super) fn references(address: u64, code: &[u8], mut see: impl FnMut(Reference)) {
    let mut pages = [None; 32];
    for (place, instruction) in instructions(address, code) {
        if instruction & 0x1f00_0000 == ADR {
            let target = pointed_at(place, instruction);
            pages[instruction as usize & 31] = Some(target);
            see(Reference { target: page_of(target), place, form: Form::Lookalike });
            if instruction >> 31 == 0 {
                see(Reference { target, place, form: Form::Fixed });
            }
        } else if instruction & 0xffc0_0000 == ADD
            && let Some(page) = pages[instruction as usize >> 5 & 31]
        {
            see(Reference { target: page.wrapping_add((instruction >> 10 & 0xfff).into()), place, form: Form::Fixed });
        }
    }
}

/// The registrations of tables in `code`, from functions that do nothing but call others with constants.
pub(super) fn registrations(address: u64, code: &[u8]) -> Vec<Registration> {
    let (mut found, mut run) = (Vec::new(), Run::default());
    for (place, instruction) in instructions(address, code) {
        // Branches other than calls. Only a function that has returned can make no more use of its addresses.
        let is_call = instruction & 0xfc00_0000 == BL || instruction & 0xffff_fc1f == BLR;
        if instruction & 0x1c00_0000 == 0x1400_0000 && !is_call && instruction & 0xffff_f01f != HINT {
            found.extend(std::mem::take(&mut run).registrations());
        } else if is_call {
            run.call();
        } else {
            run.places.push(place);
            run.is_unknown |= run.follow(place, instruction).is_none();
        }
    }
    found
}

/// Instructions that run one after the other.
#[derive(Default)]
struct Run {
    registers: [Option<u64>; 32],
    places: Vec<u64>,
    /// The shadow and the name of each table that it registers.
    tables: Vec<(u64, u64)>,
    /// The constants that went to memory, or to other calls.
    passed_on: Vec<u64>,
    is_unknown: bool,
    has_returned: bool,
}

impl Run {
    fn call(&mut self) {
        match self.registers[1..=5] {
            [Some(shadow), Some(name), same, _, Some(size)] if same == Some(name) && size >= SMALLEST_TABLE => {
                self.tables.push((shadow, name));
            }
            // Perhaps a registration whose shadow was not followed
            [None, Some(name), same, _, size] if same == Some(name) && size != Some(0) => self.is_unknown = true,
            _ => self.passed_on.extend(self.registers[..ARGUMENTS].iter().flatten()),
        }
        self.registers[..FIRST_CALLEE_SAVED].fill(None);
    }

    /// `None` for an unknown kind of instruction.
    fn follow(&mut self, place: u64, instruction: u32) -> Option<()> {
        let field = |first: u32, bits: u32| instruction >> first & ((1 << bits) - 1);
        let [to, from, second, pair] = [0, 5, 16, 10].map(|first| field(first, 5) as usize);
        let (immediate, shift) = (u64::from(field(10, 12)) << (12 * field(22, 1)), 16 * field(21, 2));
        let wide = u64::from(field(5, 16)) << shift;
        let value = match instruction {
            _ if instruction & 0xffff_f01f == HINT => return Some(()),
            _ if instruction & 0x1f00_0000 == ADR => Some(pointed_at(place, instruction)),
            _ if instruction & 0xff80_0000 == ADD => self.registers[from].map(|it| it.wrapping_add(immediate)),
            _ if instruction & 0xff80_0000 == SUB => self.registers[from].map(|it| it.wrapping_sub(immediate)),
            _ if instruction & 0x7fe0_ffe0 == MOV && second == NO_REGISTER => Some(0),
            _ if instruction & 0x7fe0_ffe0 == MOV => self.registers[second],
            _ if instruction & 0x7f80_0000 == MOVZ => Some(wide),
            _ if instruction & 0x7f80_0000 == MOVK => self.registers[to].map(|it| it & !(0xffff << shift) | wide),
            _ if instruction & 0x7f80_0000 == MOVN => None,
            // Loads and stores of general registers
            _ if instruction & 0x2e00_0000 == 0x2800_0000 => {
                let both = if field(28, 1) == 0 { [to, pair] } else { [to, to] };
                if field(22, 1) == 0 {
                    self.passed_on.extend(both.iter().filter_map(|&register| self.registers[register]));
                } else {
                    both.iter().for_each(|&register| self.registers[register] = None);
                    self.has_returned |= both.contains(&LINK_REGISTER);
                }
                return Some(());
            }
            _ => return None,
        };
        self.registers[to] = if to == NO_REGISTER { None } else { value };
        Some(())
    }

    fn registrations(self) -> Vec<Registration> {
        let escapes = |(shadow, name): &(u64, u64)| self.passed_on.contains(shadow) || self.passed_on.contains(name);
        if self.is_unknown || !self.has_returned || self.tables.iter().any(escapes) {
            return Vec::new();
        }
        let registration = |&(shadow, name): &(u64, u64)| {
            let pages = page_of(shadow.saturating_sub(ANCHOR_BEFORE))..=shadow.saturating_add(ANCHOR_AFTER);
            Registration { shadow, name, near: pages.step_by(1 << PAGE_BITS).collect(), places: Vec::new() }
        };
        let mut all: Vec<_> = self.tables.iter().map(registration).collect();
        // They share their references, which one of them can list for all.
        if let Some(first) = all.first_mut() {
            first.places = self.places;
        }
        all
    }
}
