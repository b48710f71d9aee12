//! The addresses that x86-64 code takes, and the calls with which it registers device variables.

use super::variables::{Registration, SMALLEST_TABLE};
use super::{Form, Reference};
use object::elf;

const LEA: u8 = 0x8d;
/// `mov $size, %r9d`, the sixth argument of a registration
const SIZE_ARGUMENT: &[u8] = b"\x41\xb9";
/// How far before that the other arguments are looked for, and how many instructions they may take.
const LOOK_BACK: usize = 128;
const MOST_INSTRUCTIONS: usize = 48;

const RCX: usize = 1;
const RDX: usize = 2;
const RSP: usize = 4;
const RSI: usize = 6;
const R9: usize = 9;
const CALLEE_SAVED: [usize; 6] = [3, 5, 12, 13, 14, 15];

/// The four bytes that a relocation of this `kind` puts at `place`.
pub(super) fn relocated(kind: u32, target: u64, place: u64) -> Option<u32> {
    match kind {
        elf::R_X86_64_PC32 | elf::R_X86_64_PLT32 => Some(target.wrapping_sub(place) as u32),
        elf::R_X86_64_32 | elf::R_X86_64_32S => Some(target as u32),
        _ => None,
    }
}

/// What the operand at `place` means, counted from the end of its instruction.
fn relative(place: u64, operand: [u8; 4]) -> u64 {
    place.wrapping_add(4).wrapping_add_signed(i32::from_le_bytes(operand).into())
}

/// Every address that `code` may take. No instruction boundary is needed, so none is missed.
pub(super) fn references(address: u64, code: &[u8], may_be_absolute: bool, mut see: impl FnMut(Reference)) {
    for at in memchr::memchr_iter(LEA, code) {
        if let Some(&[_, operands, a, b, c, d]) = code[at..].first_chunk()
            && operands & 0xc7 == 0x05
        {
            let place = address.wrapping_add(at as u64 + 2);
            see(Reference { target: relative(place, [a, b, c, d]), place, form: Form::Fixed });
        }
    }
    if may_be_absolute {
        for (at, window) in code.windows(5).enumerate() {
            let target = u32::from_le_bytes([window[1], window[2], window[3], window[4]]).into();
            let form = if window[0] & 0xf8 == 0xb8 { Form::Fixed } else { Form::Lookalike };
            see(Reference { target, place: address.wrapping_add(at as u64 + 1), form });
        }
    }
}

/// The registrations of tables in `code`. One that is compiled in a way unknown here is left out.
pub(super) fn registrations(address: u64, code: &[u8]) -> Vec<Registration> {
    let around = |at: usize| {
        let size = u32::from_le_bytes(*code[at + SIZE_ARGUMENT.len()..].first_chunk()?).into();
        if size < SMALLEST_TABLE {
            return None;
        }
        (at.saturating_sub(LOOK_BACK)..=at).rev().find_map(|start| {
            let call = Arguments { address, code, at: start, ..Arguments::default() }.until_call()?;
            if call.at > at && call.registers[R9] == Some(size) { call.registration() } else { None }
        })
    };
    memchr::memmem::find_iter(code, SIZE_ARGUMENT).filter_map(around).collect()
}

/// Follows the few kinds of instruction with which compilers set up constant arguments.
#[derive(Default)]
struct Arguments<'c> {
    address: u64,
    code: &'c [u8],
    at: usize,
    registers: [Option<u64>; 16],
    /// Each constant that was put into a register, with the place of its operand.
    loaded: Vec<(u64, u64)>,
    /// The constants that went to memory.
    stored: Vec<u64>,
}

impl Arguments<'_> {
    /// The second argument is the shadow, and the next two are the name. Neither may outlive the call.
    fn registration(&self) -> Option<Registration> {
        let (shadow, name) = (self.registers[RSI]?, self.registers[RDX]?);
        let is_ours = |value: u64| value == shadow || value == name;
        let mut kept = CALLEE_SAVED.iter().filter_map(|&register| self.registers[register]).chain(self.stored.clone());
        if self.registers[RCX] != Some(name) || kept.any(is_ours) {
            return None;
        }
        let places = self.loaded.iter().filter(|&&(value, _)| is_ours(value)).map(|&(_, place)| place).collect();
        Some(Registration { shadow, name, near: Vec::new(), places })
    }

    fn take<const N: usize>(&mut self) -> Option<[u8; N]> {
        let bytes = *self.code.get(self.at..)?.first_chunk()?;
        self.at += N;
        Some(bytes)
    }

    fn place(&self) -> u64 {
        self.address.wrapping_add(self.at as u64)
    }

    /// Reads a ModRM byte and what belongs to it: a register, and another unless the operand is memory.
    fn operands(&mut self, rex: u8) -> Option<(usize, Option<usize>)> {
        let [byte] = self.take()?;
        let (mode, base) = (byte >> 6, byte & 7);
        let register = usize::from(byte >> 3 & 7 | (rex & 4) << 1);
        if mode == 3 {
            return Some((register, Some(usize::from(base | (rex & 1) << 3))));
        }
        let base = if base == 4 { self.take::<1>()?[0] & 7 } else { base };
        self.at += match mode {
            0 if base != 5 => 0,
            1 => 1,
            _ => 4,
        };
        Some((register, None))
    }

    fn load(&mut self, register: usize, value: impl FnOnce(u64, [u8; 4]) -> u64) -> Option<()> {
        let place = self.place();
        let value = value(place, self.take()?);
        self.registers[register] = Some(value);
        self.loaded.push((value, place));
        Some(())
    }

    /// The state at the next call; `None` if an unknown instruction comes first.
    fn until_call(mut self) -> Option<Self> {
        let absolute = |_, operand| u32::from_le_bytes(operand).into();
        for _ in 0..MOST_INSTRUCTIONS {
            let [first] = self.take()?;
            let (rex, [opcode]) = if first & 0xf0 == 0x40 { (first, self.take()?) } else { (0, [first]) };
            let in_opcode = usize::from(opcode & 7 | (rex & 1) << 3);
            match opcode {
                0xe8 => return Some(self),
                0xff if self.operands(rex)? == (2, None) => return Some(self),
                // nop, and the prefix that a linker gives to a call that it has relaxed
                0x90 if rex == 0 => {}
                0x67 if self.code.get(self.at) == Some(&0xe8) => {}
                0x50..=0x57 => self.stored.extend(self.registers[in_opcode]),
                0x58..=0x5f => self.registers[in_opcode] = None,
                0x6a => self.at += 1,
                0xb8..=0xbf if rex & 8 == 0 => self.load(in_opcode, absolute)?,
                LEA if self.code.get(self.at)? & 0xc7 == 0x05 => {
                    let [byte] = self.take()?;
                    self.load(usize::from(byte >> 3 & 7 | (rex & 4) << 1), relative)?;
                }
                0xc7 => match self.operands(rex)? {
                    (0, Some(register)) => self.load(register, absolute)?,
                    (0, None) => self.at += 4,
                    _ => return None,
                },
                0x89 => match self.operands(rex)? {
                    (from, Some(to)) => self.registers[to] = self.registers[from],
                    (from, None) => self.stored.extend(self.registers[from]),
                },
                0x8b => {
                    let (to, from) = self.operands(rex)?;
                    self.registers[to] = from.and_then(|from| self.registers[from]);
                }
                0x31 => match self.operands(rex)? {
                    (register, same) if same == Some(register) => self.registers[register] = None,
                    _ => return None,
                },
                // Arithmetic on the stack pointer
                0x83 if self.operands(rex)?.1 == Some(RSP) => self.at += 1,
                // xorps, movups and movaps, with which clang zeroes the arguments on the stack
                0x0f if matches!(self.take()?, [0x57 | 0x11 | 0x29]) => _ = self.operands(rex)?,
                _ => return None,
            }
        }
        None
    }
}
