//! What a cubin holds, for comparing a module's with the one that nvlink made of it, and for editing it.

pub(crate) mod call_graph;
mod edit;
mod info;
mod kernels;
mod sass;
mod tables;

pub(crate) use edit::Cubin;
pub(crate) use kernels::Separable;
pub(crate) use tables::Use;

use crate::formats::{Elf, Section};
use foldhash::{HashMap, HashSet};
use object::LittleEndian as LE;
use object::elf::{self, FileHeader64};
use std::cell::LazyCell;
use std::mem::offset_of;

/// The size of a machine instruction since sm_70, and of two before. No relocation crosses one.
const INSTRUCTION: usize = 16;
/// The sections of `__device__` variables with initial values, and of `__constant__` ones.
const VARIABLES: [&[u8]; 2] = [b".nv.global.init", b".nv.constant3"];

/// Starts the name of a section with the numbers that a function's instructions have no room for.
const LITERALS: &[u8] = b".nv.constant2";

/// A function's code, or a variable's initial value.
struct Definition<'a> {
    name: &'a [u8],
    bytes: &'a [u8],
    section: usize,
    offset: usize,
    is_unique: bool,
    /// It is a string, a number or a static variable, whose name may mean another in the next module.
    is_local_data: bool,
}

fn definitions(cubin: Elf<'_>) -> impl Iterator<Item = Definition<'_>> {
    cubin.symbol_entries().filter_map(move |(symbol, entry)| {
        let Section { name, data, index: section, .. } = cubin.section_at(symbol.section?)?;
        let (offset, bytes) = if symbol.is_function() && name.strip_prefix(b".text.") == Some(symbol.name) {
            (0, data)
        } else if VARIABLES.contains(&name) || name.starts_with(LITERALS) && symbol.local {
            let offset = usize::try_from(symbol.value).ok()?;
            (offset, data.get(offset..)?.get(..entry.st_size.get(LE) as usize)?)
        } else {
            return None;
        };
        let (is_unique, is_local_data) = (!symbol.local && !symbol.weak, symbol.local && !symbol.is_function());
        Some(Definition { name: symbol.name, bytes, section, offset, is_unique, is_local_data })
    })
}

/// Each place that nvlink fills in: its section, its offset, and the index of the symbol that it refers to.
fn relocations(cubin: Elf) -> Vec<(usize, usize, usize)> {
    let mut places = Vec::new();
    for table in cubin.sections() {
        let entry_size = match table.header.sh_type.get(LE) {
            elf::SHT_REL => size_of::<elf::Rel64<LE>>(),
            elf::SHT_RELA => size_of::<elf::Rela64<LE>>(),
            _ => continue,
        };
        let entries = table.data.chunks_exact(entry_size).flat_map(object::from_bytes::<elf::Rel64<LE>>);
        let section = table.header.sh_info.get(LE) as usize;
        places.extend(entries.map(|(it, _)| (section, it.r_offset.get(LE) as usize, it.r_sym(LE) as usize)));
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

/// The definitions of a linked cubin.
pub(crate) struct Linked<'a> {
    /// Local functions of several modules may share a name.
    by_name: HashMap<&'a [u8], Vec<&'a [u8]>>,
    local_data: HashSet<&'a [u8]>,
    /// The sections that may hold local data. nvlink merges equal constants, and drops the names of literals.
    data: Vec<&'a [u8]>,
}

impl<'a> Linked<'a> {
    pub(crate) fn of(cubin: Elf<'a>) -> Self {
        let (mut by_name, mut local_data) = (HashMap::<_, Vec<_>>::default(), HashSet::default());
        for definition in definitions(cubin) {
            match definition.is_local_data {
                true => _ = local_data.insert(definition.bytes),
                false => by_name.entry(definition.name).or_default().push(definition.bytes),
            }
        }
        let literals = cubin.sections().filter(|section| section.name.starts_with(LITERALS));
        local_data.extend(literals.flat_map(|section| section.data.chunks(8).chain(section.data.chunks(4))));
        let may_hold_data = |it: &Section| it.name.starts_with(b".nv.constant") || VARIABLES.contains(&it.name);
        Self { by_name, local_data, data: cubin.sections().filter(may_hold_data).map(|it| it.data).collect() }
    }

    pub(crate) fn has(&self, name: &[u8]) -> bool {
        self.by_name.contains_key(name)
    }

    fn has_data(&self, bytes: &[u8]) -> bool {
        bytes.iter().all(|&byte| byte == 0)
            || self.data.iter().any(|section| memchr::memmem::find(section, bytes).is_some())
    }

    /// Compares what a module's cubin defines, apart from what nvlink fills in or has dropped.
    /// The local data that a function refers to counts as part of it.
    pub(crate) fn compare(&self, module: Elf) -> Vec<Comparison> {
        let relocations = relocations(module);
        let relocated: HashSet<_> = relocations.iter().map(|&(section, at, _)| (section, at / INSTRUCTION)).collect();
        let is_filled_in =
            |own: &Definition, at: usize| relocated.contains(&(own.section, (own.offset + at) / INSTRUCTION));
        let (data, named): (Vec<_>, Vec<_>) = definitions(module).partition(|own| own.is_local_data);
        let is_plain = |own: &Definition| !(0..own.bytes.len()).any(|at| is_filled_in(own, at));
        let lacking = data.iter().filter(|own| !self.local_data.contains(own.bytes) && is_plain(own));
        let lacking: HashMap<_, _> =
            lacking.map(|own| (own.name, LazyCell::new(|| !self.has_data(own.bytes)))).collect();
        let mut doubts: HashMap<usize, Vec<_>> = HashMap::default();
        for &(section, _, symbol) in &relocations {
            if let Some(is_lacking) = module.symbol_at(symbol).and_then(|symbol| lacking.get(symbol.name))
                && module.section_at(section).is_some_and(|it| it.name.starts_with(b".text."))
            {
                doubts.entry(section).or_default().push(is_lacking);
            }
        }
        let compare = |own: Definition| {
            let equals = |linked: &&[u8]| {
                let mut pairs = own.bytes.iter().zip(*linked).enumerate();
                own.bytes == *linked || pairs.all(|(at, (ours, theirs))| ours == theirs || is_filled_in(&own, at))
            };
            let lacks_data = || doubts.get(&own.section).into_iter().flatten().any(|&is_lacking| **is_lacking);
            let is_same = self.by_name.get(own.name)?.iter().any(equals) && !lacks_data();
            Some(Comparison { name: own.name.into(), is_same, is_unique: own.is_unique })
        };
        named.into_iter().filter_map(compare).collect()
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
