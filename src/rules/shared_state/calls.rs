//! Finding calls to one function in linked x86-64 code. A call is an opcode and a 32-bit distance,
//! which other bytes hardly ever imitate for one given address.

use crate::formats::Elf;
use crate::formats::tables::{self, Definition};
use object::elf::EM_X86_64;

const CALL: u8 = 0xe8;
const JUMP: u8 = 0xe9;
/// `call *distance(%rip)` and `jmp *distance(%rip)`
const INDIRECT: [[u8; 2]; 2] = [[0xff, 0x15], [0xff, 0x25]];

/// The addresses by which a file reaches one function.
pub(super) struct Callee<'a> {
    file: Elf<'a>,
    /// The function, its PLT entries and its slots in the GOT.
    addresses: Vec<u64>,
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
    pub(super) fn named(file: Elf<'a>, prefix: &[u8]) -> Option<Self> {
        let slots: Vec<_> = tables::imports(file).filter(|it| it.name.starts_with(prefix)).map(|it| it.slot).collect();
        let defined = tables::definitions(file).filter(|function| function.name.starts_with(prefix));
        let mut addresses: Vec<_> = defined.map(|function| function.address).chain(slots.iter().copied()).collect();
        for table in file.sections().filter(|section| section.name.starts_with(b".plt")) {
            let entry_size = if table.name == b".plt.got" { 8 } else { 16 };
            let jumps = indirect_branches(table.data, table.address()).filter(|(_, slot)| slots.contains(slot));
            addresses
                .extend(jumps.map(|(offset, _)| table.address().wrapping_add((offset - offset % entry_size) as u64)));
        }
        (file.machine() == EM_X86_64 && !addresses.is_empty()).then_some(Self { file, addresses })
    }

    pub(super) fn is_called_by(&self, function: &Definition) -> bool {
        self.is_called_in(function.bytes(self.file), function.address)
    }

    pub(super) fn is_called(&self) -> bool {
        self.file.section(b".text").is_some_and(|text| self.is_called_in(text.data, text.address()))
    }

    fn is_called_in(&self, code: &[u8], address: u64) -> bool {
        let direct = memchr::memchr2_iter(CALL, JUMP, code).filter_map(|offset| destination(code, address, offset + 1));
        let indirect = indirect_branches(code, address).map(|(_, slot)| slot);
        direct.chain(indirect).any(|target| self.addresses.contains(&target))
    }
}
