//! The kernels of a finished cubin that need nothing else in it: telling copies apart, and removing them.
//!
//! A kernel has a section of code, which also holds the functions that it calls, and sections of
//! attributes, constants and shared memory that point to that one.

use super::call_graph::{ADDRESS_TAKEN, SHT_CALL_GRAPH, headings, words};
use super::edit::{Cubin, Section, symbol_of};
use super::info::{Attribute, SHT_INFO, attributes};
use super::sass;
use crate::base::Arch;
use crate::device::symbols::Names;
use foldhash::{HashMap, HashSet};
use object::elf::{self, Sym64};
use object::{LittleEndian as LE, pod};

/// These refer to no symbol or section by number: kinds of relocation, and compatibility.
const PLAIN_KINDS: [u32; 7] =
    [elf::SHT_NULL, elf::SHT_PROGBITS, elf::SHT_STRTAB, elf::SHT_NOTE, elf::SHT_NOBITS, 0x7000_000b, 0x7000_0086];
const IS_ENTRY: u8 = 0x10;
/// The `sh_info` of a section of code has its function's symbol in these bits, and registers above.
const SYMBOL_BITS: u32 = 0x00ff_ffff;
/// What these say of the target holds for every kernel.
const ABOUT_ALL: [&[u8]; 2] = [b".nv.compat", b".note.nv.cuinfo"];

/// A kernel that would work in any module.
pub(crate) struct Separable {
    pub name: Vec<u8>,
    /// Equal for kernels with the same code, attributes and constants.
    pub digest: blake3::Hash,
    pub may_use_dynamic_shared_memory: bool,
}

/// Who owns what in a cubin.
struct Parts<'c> {
    symbols: &'c [Sym64<LE>],
    /// For each section, the section of code that it belongs to.
    owners: Vec<Option<usize>>,
    /// By section.
    attributes: HashMap<usize, Vec<Attribute>>,
    /// The symbols of the call graph.
    called: Vec<usize>,
}

impl Parts<'_> {
    fn owner_of(&self, symbol: usize) -> Option<usize> {
        *self.owners.get(usize::from(self.symbols.get(symbol)?.st_shndx.get(LE)))?
    }
}

fn is_code(section: &Section) -> bool {
    section.header.sh_flags.get(LE) & u64::from(elf::SHF_EXECINSTR) != 0
}

fn is_debug(section: &Section) -> bool {
    section.name.starts_with(b".debug_") || section.name.starts_with(b".nv_debug")
}

impl Cubin<'_> {
    /// `None` if anything may refer to a kernel in a way that is not followed here.
    fn parts(&self) -> Option<Parts<'_>> {
        let symbols = self.symbol_table(false)?.symbols()?;
        let mut parts = Parts { symbols, owners: Vec::new(), attributes: HashMap::default(), called: Vec::new() };
        let has_two_forms = self.symbol_table(true).is_some();
        for (index, section) in self.sections.iter().enumerate() {
            // A section points to its code, or is a table of relocations for one that does.
            let mut chain = std::iter::successors(Some(index), |&at| Some(self.sections.get(at)?.info())).take(3);
            let code = chain.find(|&at| self.sections.get(at).is_some_and(is_code));
            let is_second_form = section.name.starts_with(b".nv.merc.") || section.name.starts_with(b".nv.capmerc.");
            parts.owners.push(if section.symbols().is_some() || is_second_form { None } else { code });
            match section.kind() {
                SHT_INFO => _ = parts.attributes.insert(index, attributes(&section.data)?),
                SHT_CALL_GRAPH => {
                    // The headings count down, and all from this one on concern pointers.
                    if headings(&section.data).any(|heading| heading <= ADDRESS_TAKEN) {
                        return None;
                    }
                    parts.called.extend(words(&section.data).filter(|&word| word > 0).map(|word| word as usize));
                }
                elf::SHT_SYMTAB | elf::SHT_REL | elf::SHT_RELA => {}
                // A cubin with both forms is only compared, by its ordinary form.
                kind if PLAIN_KINDS.contains(&kind) || has_two_forms => {}
                _ => return None,
            }
        }
        (!self.is_relocatable() && self.has_plain_relocations()).then_some(parts)
    }

    /// The numbers of the constant banks that all of its kernels share.
    pub(crate) fn shared_banks(&self) -> Vec<u64> {
        let number = |section: &Section| str::from_utf8(section.name.strip_prefix(b".nv.constant")?).ok()?.parse().ok();
        self.sections.iter().filter_map(number).collect()
    }

    /// The kernels that refer to nothing outside themselves, and that nothing refers to.
    pub(crate) fn separable_kernels(&self, arch: Arch) -> Vec<Separable> {
        let (Some(parts), Some(table)) = (self.parts(), self.symbol_table(false)) else { return Vec::new() };
        let mut common = blake3::Hasher::new();
        common.update(&self.identity());
        let mut digests: HashMap<usize, blake3::Hasher> = HashMap::default();
        let mut tied: HashSet<_> = parts.called.iter().map(|&symbol| parts.owner_of(symbol)).collect();
        let mut with_shared_memory = HashSet::default();
        let banks = self.shared_banks();

        for (index, section) in self.sections.iter().enumerate().filter(|(_, section)| !section.is_mercury()) {
            let owner = parts.owners[index];
            // Numbers of symbols differ between copies, so a symbol counts by its place.
            let mut add = |owner: Option<usize>, symbols: &[usize], bytes: &[&[u8]]| {
                let digest = owner.map_or(&mut common, |owner| digests.entry(owner).or_default());
                bytes.iter().for_each(|part| _ = digest.update(&part.len().to_le_bytes()).update(part));
                for &number in symbols {
                    match parts.symbols.get(number) {
                        Some(symbol) if owner.is_some() && parts.owner_of(number) == owner => {
                            digest.update(self.sections[usize::from(symbol.st_shndx.get(LE))].name);
                            digest.update(pod::bytes_of(&[symbol.st_value, symbol.st_size]));
                        }
                        _ => tied.extend([owner, parts.owner_of(number)]),
                    }
                }
            };
            if let Some(attributes) = parts.attributes.get(&index) {
                for Attribute { header, symbols, rest } in attributes {
                    let subject = symbols.first().and_then(|&symbol| parts.owner_of(symbol));
                    if owner.is_some() || subject.is_some() || symbols.is_empty() {
                        add(owner.or(subject), symbols, &[header, rest]);
                    }
                }
            } else if matches!(section.kind(), elf::SHT_REL | elf::SHT_RELA) {
                let size = section.data.len() / section.relocations().count().max(1);
                for (relocation, entry) in section.relocations().zip(section.data.chunks(size.max(1))) {
                    let (place_and_kind, addend) = (&entry[..12], &entry[16..]);
                    if owner.is_some() {
                        add(owner, &[symbol_of(relocation)], &[place_and_kind, addend]);
                    } else if !is_debug(&self.sections[section.info()]) {
                        add(None, &[symbol_of(relocation)], &[]);
                    }
                }
            } else if owner.is_some() {
                let header = &section.header;
                let registers = if is_code(section) { header.sh_info.get(LE) & !SYMBOL_BITS } else { 0 };
                let shape = [header.sh_flags, header.sh_size, header.sh_addralign];
                add(owner, &[], &[section.name, pod::bytes_of(&shape), &registers.to_le_bytes(), &section.data]);
                if is_code(section) && banks.iter().any(|&bank| sass::may_read_bank(arch, &section.data, bank)) {
                    tied.insert(owner);
                }
                if section.name.starts_with(b".nv.shared.") {
                    with_shared_memory.insert(owner);
                }
            } else if ABOUT_ALL.contains(&section.name) {
                add(None, &[], &[&section.data]);
            }
        }

        let entries = parts.symbols.iter().enumerate().filter(|(_, symbol)| symbol.st_other & IS_ENTRY != 0);
        let separable = entries.filter_map(|(number, symbol)| {
            let code = parts.owner_of(number).filter(|&code| !tied.contains(&Some(code)))?;
            let digest = digests.get_mut(&code)?.update(common.finalize().as_bytes()).finalize();
            let may_use_dynamic_shared_memory = with_shared_memory.contains(&Some(code));
            Some(Separable { name: self.name_of(table, symbol)?.into(), digest, may_use_dynamic_shared_memory })
        });
        separable.collect()
    }

    /// Removes `names`, which must be among [`Self::separable_kernels`]. A cubin with both forms stays whole.
    pub(crate) fn remove_kernels(&mut self, names: &Names) {
        if let Some(sections) = self.without(names) {
            self.sections = sections;
        }
    }
}

/// The new numbers of items, of which those that `stay` keep their order.
fn renumbering(stay: impl Iterator<Item = bool>) -> Vec<Option<u32>> {
    let mut next = 0..;
    stay.map(|stays| if stays { next.next() } else { None }).collect()
}

/// Adds `name` to a table of strings, and returns its offset.
fn append(strings: &mut Vec<u8>, name: &[u8]) -> u32 {
    if name.is_empty() {
        return 0;
    }
    let offset = strings.len() as u32;
    strings.extend(name.iter().chain(&[0]));
    offset
}

impl<'a> Cubin<'a> {
    fn without(&self, names: &Names) -> Option<Vec<Section<'a>>> {
        let (parts, table) = (self.parts()?, self.symbol_table(false)?);
        let (symbol_names, section_names) = (table.link(), self.section_of_names());
        let is_named = |symbol: &Sym64<LE>| self.name_of(table, symbol).is_some_and(|name| names.contains(name));
        let entries = parts.symbols.iter().enumerate().filter(|(_, it)| it.st_other & IS_ENTRY != 0 && is_named(it));
        let gone: HashSet<_> = entries.filter_map(|(number, _)| parts.owner_of(number)).collect();
        let stays = |owner: Option<usize>| owner.is_none_or(|owner| !gone.contains(&owner));
        let section_numbers = renumbering(parts.owners.iter().copied().map(stays));
        let symbol_numbers = renumbering((0..parts.symbols.len()).map(|number| stays(parts.owner_of(number))));
        let new_symbol = |old: usize| *symbol_numbers.get(old)?;
        // Other values are no numbers of sections.
        let new_section = |old: u32| section_numbers.get(old as usize).copied().flatten().unwrap_or(old);
        if self.symbol_table(true).is_some() || *section_numbers.get(section_names)? != Some(section_names as u32) {
            return None;
        }

        let mut strings = HashMap::from_iter([(symbol_names, vec![0]), (section_names, vec![0])]);
        let mut sections = Vec::new();
        for old in self.sections.iter().filter(|section| section_numbers[section.index].is_some()) {
            let mut section = old.clone();
            let info = old.header.sh_info.get(LE);
            let new_info = if old.symbols().is_some() {
                symbol_numbers.iter().take(info as usize).flatten().count() as u32
            } else if is_code(old) {
                info & !SYMBOL_BITS | new_symbol((info & SYMBOL_BITS) as usize)?
            } else {
                new_section(info)
            };
            section.header.sh_info.set(LE, new_info);
            section.header.sh_link.set(LE, new_section(old.header.sh_link.get(LE)));
            section.header.sh_name.set(LE, append(strings.get_mut(&section_names)?, old.name));
            section.retain_relocations(|relocation| {
                let Some(symbol) = new_symbol(symbol_of(relocation)) else { return false };
                relocation.r_info.set(LE, u64::from(symbol) << 32 | relocation.r_info.get(LE) & u64::from(u32::MAX));
                true
            });
            if let Some(attributes) = parts.attributes.get(&old.index) {
                section.data = attributes.iter().filter_map(|it| it.renumbered(new_symbol)).flatten().collect();
            } else if old.kind() == SHT_CALL_GRAPH {
                let renumber = |word: i32| if word > 0 { new_symbol(word as usize) } else { Some(word as u32) };
                let words: Vec<_> = words(&old.data).map(renumber).collect::<Option<_>>()?;
                section.data = words.into_iter().flat_map(u32::to_le_bytes).collect();
            } else if old.symbols().is_some() {
                let mut data = Vec::new();
                for (&(mut symbol), _) in parts.symbols.iter().zip(&symbol_numbers).filter(|(_, new)| new.is_some()) {
                    let name = append(strings.get_mut(&symbol_names)?, self.name_of(table, &symbol)?);
                    symbol.st_name.set(LE, name);
                    symbol.st_shndx.set(LE, new_section(symbol.st_shndx.get(LE).into()) as u16);
                    data.extend(pod::bytes_of(&symbol));
                }
                section.data = data.into();
            }
            sections.push(section);
        }
        for section in &mut sections {
            if let Some(data) = strings.remove(&section.index) {
                section.data = data.into();
            }
        }
        Some(sections)
    }
}
