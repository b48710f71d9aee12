//! Finding the uses of some functions in linked x86-64 code. A use is an opcode and a 32-bit distance,
//! which other bytes hardly ever imitate for a given address.

use super::Elf;
use super::tables::{self, Definition};
use crate::base::text::starts_with_any;
use object::elf::EM_X86_64;
use std::collections::{BTreeMap, BTreeSet};

const CALL: u8 = 0xe8;
const JUMP: u8 = 0xe9;
/// `call *distance(%rip)` and `jmp *distance(%rip)`
const INDIRECT: [[u8; 2]; 2] = [[0xff, 0x15], [0xff, 0x25]];

/// The addresses by which a file reaches some functions.
pub(crate) struct Callee<'a> {
    file: Elf<'a>,
    /// The name at the address of each function, of its PLT entries and of its slots in the GOT.
    names: BTreeMap<u64, &'a [u8]>,
    /// The addresses of the functions themselves.
    defined: BTreeSet<u64>,
}

/// Where the distance at `offset` of `code`, which lies at `address`, leads.
fn destination(code: &[u8], address: u64, offset: usize) -> Option<u64> {
    let distance = i32::from_le_bytes(*code.get(offset..)?.first_chunk()?);
    Some(address.wrapping_add((offset + size_of::<i32>()) as u64).wrapping_add_signed(distance.into()))
}

/// The slots that `code` calls or jumps through, each with the instruction's offset.
fn indirect_branches(code: &[u8], address: u64) -> impl Iterator<Item = (usize, u64)> {
    let offsets = INDIRECT.iter().flat_map(move |opcode| memchr::memmem::find_iter(code, opcode));
    offsets.filter_map(move |offset| Some((offset, destination(code, address, offset + INDIRECT[0].len())?)))
}

impl<'a> Callee<'a> {
    /// `None` if the file is for another processor, or shows no function whose name starts with `prefix`.
    pub(crate) fn named(file: Elf<'a>, prefix: &[u8]) -> Option<Self> {
        Self::matching(file, |name| name.starts_with(prefix))
    }

    /// As [`Self::named`], for the functions whose names are wanted.
    pub(crate) fn matching(file: Elf<'a>, is_wanted: impl Fn(&[u8]) -> bool) -> Option<Self> {
        let imported = tables::imports(file).filter(|import| is_wanted(import.name));
        let slots: BTreeMap<_, _> = imported.map(|import| (import.slot, import.name)).collect();
        let defined = tables::definitions(file).filter(|function| is_wanted(function.name));
        let mut names: BTreeMap<_, _> = defined.map(|function| (function.address, function.name)).collect();
        let defined = names.keys().copied().collect();
        for table in file.sections().filter(|section| section.name.starts_with(b".plt")) {
            let entry_size = if table.name == b".plt.got" { 8 } else { 16 };
            for (offset, slot) in indirect_branches(table.data, table.address()) {
                let entry = table.address().wrapping_add((offset - offset % entry_size) as u64);
                names.extend(slots.get(&slot).map(|&name| (entry, name)));
            }
        }
        names.extend(slots);
        (file.machine() == EM_X86_64 && !names.is_empty()).then_some(Self { file, names, defined })
    }

    pub(crate) fn is_called_by(&self, function: &Definition<'a>) -> bool {
        self.called_by(function).next().is_some()
    }

    pub(crate) fn is_called(&self) -> bool {
        self.file.section(b".text").is_some_and(|text| self.called_in(text.data, text.address()).next().is_some())
    }

    /// Those that `function` calls.
    pub(crate) fn called_by(&self, function: &Definition<'a>) -> impl Iterator<Item = &'a [u8]> + use<'a, '_> {
        self.called_in(function.bytes(self.file), function.address)
    }

    /// Those whose address `function` takes.
    pub(crate) fn addressed_by(&self, function: &Definition<'a>) -> impl Iterator<Item = &'a [u8]> + use<'a, '_> {
        let (code, address, is_fixed) = (function.bytes(self.file), function.address, !self.file.is_dynamic());
        let targets = code.windows(6).enumerate().filter_map(move |(offset, bytes)| match *bytes {
            // lea or mov distance(%rip), %register
            [0x8d | 0x8b, operand, ..] if operand & 0xc7 == 0x05 => destination(code, address, offset + 2),
            // Any instruction may hold the address itself.
            [_, _, a, b, c, d] if is_fixed => Some(u32::from_le_bytes([a, b, c, d]).into()),
            _ => None,
        });
        targets.filter_map(|target| self.names.get(&target).copied())
    }

    /// Those whose address is in the file's data, or is put there by the loader.
    pub(crate) fn in_data(&self) -> impl Iterator<Item = &'a [u8]> + use<'a, '_> {
        let holders = if self.file.is_dynamic() { ".rela.dyn" } else { ".data .rodata" };
        let sections = self.file.sections().filter(move |section| starts_with_any(section.name, holders));
        let words = sections.flat_map(|section| section.data.as_chunks().0).map(|&word| u64::from_le_bytes(word));
        words.filter(|word| self.defined.contains(word)).map(|word| self.names[&word])
    }

    fn called_in(&self, code: &'a [u8], address: u64) -> impl Iterator<Item = &'a [u8]> + use<'a, '_> {
        let direct = memchr::memchr2_iter(CALL, JUMP, code).filter_map(move |at| destination(code, address, at + 1));
        let indirect = indirect_branches(code, address).map(|(_, slot)| slot);
        direct.chain(indirect).filter_map(|target| self.names.get(&target).copied())
    }
}
