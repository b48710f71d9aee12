//! What a cubin holds, for comparing a module's with the one that nvlink made of it, and for editing it.

mod edit;
mod sass;
mod tables;

pub(crate) use edit::Cubin;
pub(crate) use tables::Use;

use crate::formats::{Elf, Section};
use foldhash::{HashMap, HashSet};
use object::LittleEndian as LE;
use object::elf::{self, FileHeader64};
use std::mem::offset_of;

/// The size of a machine instruction since sm_70, and of two before. No relocation crosses one.
const INSTRUCTION: usize = 16;
/// The sections of `__device__` variables with initial values, and of `__constant__` ones.
const VARIABLES: [&[u8]; 2] = [b".nv.global.init", b".nv.constant3"];

/// A function's code, or a variable's initial value.
struct Definition<'a> {
    name: &'a [u8],
    bytes: &'a [u8],
    section: usize,
    offset: usize,
    is_unique: bool,
}

fn definitions(cubin: Elf<'_>) -> impl Iterator<Item = Definition<'_>> {
    cubin.symbol_entries().filter_map(move |(symbol, entry)| {
        let Section { name, data, index: section, .. } = cubin.section_at(symbol.section?)?;
        let (offset, bytes) = if symbol.is_function() && name.strip_prefix(b".text.") == Some(symbol.name) {
            (0, data)
        } else if VARIABLES.contains(&name) && !symbol.local {
            let offset = usize::try_from(symbol.value).ok()?;
            (offset, data.get(offset..)?.get(..entry.st_size.get(LE) as usize)?)
        } else {
            return None;
        };
        Some(Definition { name: symbol.name, bytes, section, offset, is_unique: !symbol.local && !symbol.weak })
    })
}

/// The instructions, by section and number, that nvlink fills in.
fn relocated(cubin: Elf) -> HashSet<(usize, usize)> {
    let mut places = HashSet::default();
    for table in cubin.sections() {
        let entry_size = match table.header.sh_type.get(LE) {
            elf::SHT_REL => size_of::<elf::Rel64<LE>>(),
            elf::SHT_RELA => size_of::<elf::Rela64<LE>>(),
            _ => continue,
        };
        let offsets = table.data.chunks_exact(entry_size).filter_map(|entry| entry.first_chunk().copied());
        let section = table.header.sh_info.get(LE) as usize;
        places.extend(offsets.map(|offset| (section, u64::from_le_bytes(offset) as usize / INSTRUCTION)));
    }
    places
}

/// One definition that a module and a device link both have.
pub(crate) struct Comparison {
    pub name: Vec<u8>,
    pub is_same: bool,
    /// No other module may have supplied it, as one may an inline function or a template.
    pub is_unique: bool,
}

/// The definitions of a linked cubin. Local functions of several modules may share a name.
pub(crate) struct Linked<'a>(HashMap<&'a [u8], Vec<&'a [u8]>>);

impl<'a> Linked<'a> {
    pub(crate) fn of(cubin: Elf<'a>) -> Self {
        let mut by_name: HashMap<_, Vec<_>> = HashMap::default();
        definitions(cubin).for_each(|definition| by_name.entry(definition.name).or_default().push(definition.bytes));
        Self(by_name)
    }

    /// Compares what a module's cubin defines, apart from what nvlink fills in or has dropped.
    pub(crate) fn compare(&self, module: Elf) -> Vec<Comparison> {
        let relocated = relocated(module);
        let compare = |own: Definition| {
            let is_filled_in = |at: usize| relocated.contains(&(own.section, (own.offset + at) / INSTRUCTION));
            let equals = |linked: &&[u8]| {
                let mut pairs = own.bytes.iter().zip(*linked).enumerate();
                own.bytes == *linked || pairs.all(|(at, (ours, theirs))| ours == theirs || is_filled_in(at))
            };
            let is_same = self.0.get(own.name)?.iter().any(equals);
            Some(Comparison { name: own.name.into(), is_same, is_unique: own.is_unique })
        };
        definitions(module).filter_map(compare).collect()
    }
}

/// The `compute_N` that the runtime reports for a cubin's kernels, if the cubin says.
pub(crate) fn virtual_architecture(code: &[u8]) -> Option<u32> {
    /// Up to this ABI it is a byte of `e_flags`.
    const LAST_WITH_FLAGS: u8 = 7;
    /// Past the note's header, its owner and a version.
    const IN_NOTE: usize = 26;
    if *code.get(offset_of!(elf::Ident, abi_version))? <= LAST_WITH_FLAGS {
        return code.get(offset_of!(FileHeader64<LE>, e_flags) + 2).map(|&number| number.into());
    }
    let note = Elf::parse(code)?.section(b".note.nv.cuinfo")?;
    Some(u16::from_le_bytes(*note.data.get(IN_NOTE..)?.first_chunk()?).into())
}
