//! The tables of a finished cubin: which of them its code reads, and removing the others.
//!
//! A table is a `__device__` variable with an initial value. Code takes its address from a slot of
//! constant bank 4, which the driver fills in by a relocation, or else has a relocation itself.

use super::edit::{Cubin, Section, symbol_of};
use super::sass::{self, SLOT};
use crate::base::Arch;
use crate::device::symbols::Names;
use foldhash::HashSet;
use object::elf::{self, Sym64};
use object::{LittleEndian as LE, pod};
use std::collections::BTreeMap;
use std::ops::Range;

const TABLES: &[u8] = b".nv.global.init";
const ADDRESSES: &[u8] = b".nv.constant4";
/// Goes before the name of a removed table, so that looking it up fails.
const REMOVED: &[u8] = b"$removed$";

/// What one image shows about a table.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Use {
    Unread,
    Read,
    /// It stays in this image, which is no evidence about the others.
    Unknown,
}

fn range_of(symbol: &Sym64<LE>) -> Range<u64> {
    symbol.st_value.get(LE)..symbol.st_value.get(LE).saturating_add(symbol.st_size.get(LE))
}

/// A variable's entry in one of the symbol tables.
struct Variable {
    name: Vec<u8>,
    table: usize,
    /// Whether that table is Mercury's, and its number there.
    entry: (bool, usize),
    symbol: Sym64<LE>,
}

impl Cubin<'_> {
    /// The section of this name, and Mercury's twin of it.
    fn both_named(&self, name: &[u8]) -> Vec<usize> {
        let found = self.sections.iter().position(|section| section.name == name && !section.data.is_empty());
        found.map_or_else(Vec::new, |index| self.sharing(index))
    }

    /// Every symbol in the sections `homes`, in the order of their bytes.
    fn variables(&self, homes: &[usize]) -> Vec<Variable> {
        let mut variables = Vec::new();
        for (number, table) in self.sections.iter().enumerate() {
            for (index, &symbol) in table.symbols().unwrap_or_default().iter().enumerate() {
                if homes.contains(&symbol.st_shndx.get(LE).into()) {
                    let name = self.name_of(table, &symbol).unwrap_or_default().to_vec();
                    variables.push(Variable { name, table: number, entry: (table.is_mercury(), index), symbol });
                }
            }
        }
        variables.sort_by_key(|variable| variable.symbol.st_value.get(LE));
        variables
    }

    /// The slots that any code reads; `None` if that cannot be told.
    fn slots_read(&self, arch: Arch, banks: &[usize]) -> Option<HashSet<u64>> {
        let symbols = self.symbol_table(false).and_then(Section::symbols)?;
        let tables = self.sections.iter().filter(|table| !table.is_mercury() && banks.contains(&table.info()));
        let is_function = |symbol: usize| symbols.get(symbol).is_some_and(|symbol| symbol.st_type() == elf::STT_FUNC);
        let filled = tables.flat_map(Section::relocations).filter(|relocation| is_function(symbol_of(relocation)));
        let functions = filled.map(|relocation| relocation.r_offset.get(LE)).collect();
        let mut slots = HashSet::default();
        for code in self.sections.iter().filter(|it| it.header.sh_flags.get(LE) & u64::from(elf::SHF_EXECINSTR) != 0) {
            slots.extend(sass::slots_read(arch, &code.data, &functions)?);
        }
        Some(slots)
    }

    /// How its code uses each of the `candidates` that it has, with the size of that table.
    pub(crate) fn table_uses(&self, arch: Arch, candidates: &Names) -> BTreeMap<Vec<u8>, (Use, u64)> {
        let (homes, banks) = (self.both_named(TABLES), self.both_named(ADDRESSES));
        let (sections, variables): (Vec<_>, Vec<_>) =
            self.variables(&homes).into_iter().partition(|variable| variable.symbol.st_type() == elf::STT_SECTION);
        if self.is_relocatable() || !variables.iter().any(|variable| candidates.contains(&variable.name)) {
            return BTreeMap::new();
        }

        let slots = self.slots_read(arch, &banks);
        // For each symbol that a relocation names, whether code or data gets its address.
        let mut uses = BTreeMap::new();
        let mut filled_in = Vec::new();
        for table in &self.sections {
            for relocation in table.relocations() {
                let offset = relocation.r_offset.get(LE);
                let is_slot = banks.contains(&table.info()) && offset.is_multiple_of(SLOT);
                let is_read = !is_slot || slots.as_ref().is_some_and(|slots| slots.contains(&offset));
                *uses.entry((table.is_mercury(), symbol_of(relocation))).or_insert(false) |= is_read;
                if homes.contains(&table.info()) {
                    filled_in.push(offset);
                }
            }
        }
        filled_in.sort_unstable();
        // An address that counts from the section's start may be that of any table.
        let is_understood = slots.is_some()
            && self.has_plain_relocations()
            && sections.iter().all(|section| !uses.contains_key(&section.entry))
            && variables.windows(2).all(|pair| {
                let [one, next] = [&pair[0], &pair[1]].map(|variable| range_of(&variable.symbol));
                one.end <= next.start || one == next && pair[0].name == pair[1].name
            });

        let mut tables = BTreeMap::new();
        for Variable { name, entry, symbol, .. } in variables.into_iter().filter(|it| candidates.contains(&it.name)) {
            let range = range_of(&symbol);
            let holds_address = filled_in.get(filled_in.partition_point(|&offset| offset < range.start));
            let is_ordinary = is_understood
                && !range.is_empty()
                && range.end <= self.sections[homes[0]].data.len() as u64
                && holds_address.is_none_or(|&offset| offset >= range.end)
                && !is_managed(&symbol);
            let (verdict, _) = tables.entry(name).or_insert((Use::Unread, range.end - range.start));
            if uses.get(&entry) == Some(&true) {
                *verdict = Use::Read;
            } else if *verdict == Use::Unread && !is_ordinary {
                *verdict = Use::Unknown;
            }
        }
        tables
    }

    /// Removes the tables `names`, which [`Self::table_uses`] has found unread. Should that be wrong,
    /// the reader fails: each loses its name, and its slot holds a null pointer.
    pub(crate) fn remove_tables(&mut self, names: &Names) {
        let homes = self.both_named(TABLES);
        let Some(home) = homes.first().map(|&index| &self.sections[index]) else { return };
        let variables = self.variables(&homes);
        let removed = || variables.iter().filter(|variable| names.contains(&variable.name));
        let mut ranges: Vec<_> = removed().map(|variable| range_of(&variable.symbol)).collect();
        ranges.dedup();

        // Each keeps a few bytes, so that the later ones stay aligned and no two share an address.
        let alignment = home.header.sh_addralign.get(LE).max(1);
        let cut = |range: &Range<u64>| (range.end - range.start - 1) / alignment * alignment;
        let (mut data, mut copied, mut saved) = (Vec::new(), 0, vec![0]);
        for range in &ranges {
            data.extend(&home.data[copied..range.start as usize]);
            data.resize(data.len() + (range.end - range.start - cut(range)) as usize, 0);
            copied = range.end as usize;
            saved.push((copied - data.len()) as u64);
        }
        data.extend(&home.data[copied..]);
        let moved = |offset: u64| offset - saved[ranges.partition_point(|range| range.end <= offset)];
        homes.iter().for_each(|&index| self.sections[index].data = data.clone().into());

        for &Variable { ref name, table, entry: (_, index), mut symbol } in &variables {
            let range = range_of(&symbol);
            symbol.st_value.set(LE, moved(range.start));
            if names.contains(name) {
                let link = self.sections[table].link();
                let strings = self.sections[link].data.to_mut();
                symbol.st_name.set(LE, strings.len() as u32);
                strings.extend([REMOVED, name, b"\0"].concat());
                symbol.st_size.set(LE, range.end - range.start - cut(&range));
            }
            let entry = pod::bytes_of(&symbol);
            self.sections[table].data.to_mut()[index * entry.len()..][..entry.len()].copy_from_slice(entry);
        }
        let gone: HashSet<_> = removed().map(|variable| variable.entry).collect();
        for table in &mut self.sections {
            let (is_mercury, is_in_tables) = (table.is_mercury(), homes.contains(&table.info()));
            table.retain_relocations(|relocation| {
                if is_in_tables {
                    relocation.r_offset.set(LE, moved(relocation.r_offset.get(LE)));
                }
                !gone.contains(&(is_mercury, symbol_of(relocation)))
            });
        }
    }
}

/// The host reads a `__managed__` variable as its own memory.
fn is_managed(symbol: &Sym64<LE>) -> bool {
    symbol.st_other & 0x04 != 0
}
