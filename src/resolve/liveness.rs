//! `--gc-sections`: a reference from a discarded section needs no definition.

use super::Resolution;
use crate::formats::{Section, Symbol};
use foldhash::{HashMap, HashSet};
use object::LittleEndian as LE;
use object::elf::{SHF_ALLOC, SHF_GNU_RETAIN, SHT_NOTE};

/// An index in `units` and one of that file's sections.
type SectionId = (usize, usize);

/// The undefined symbols that surviving sections refer to.
pub(super) fn live_references<'a>(link: &Resolution<'a>) -> HashSet<&'a [u8]> {
    let options = &link.line.options;
    let exports_all = options.shared || options.export_dynamic;
    let entry = link.inputs.entry_symbol.unwrap_or(b"_start");
    let mut definitions: HashMap<&[u8], SectionId> = HashMap::default();
    let mut relocations = HashMap::default();
    let mut worklist: Vec<SectionId> = Vec::new();
    for (index, file) in link.objects() {
        let wins = |symbol: &Symbol| link.definer(symbol.name) == Some(index);
        for symbol in file.elf.symbols().filter(wins) {
            let Some(section) = symbol.section else {
                continue;
            };
            definitions.insert(symbol.name, (index, section));
            let state = link.symbol(symbol.name);
            let exported = (exports_all || state.needed_by_shared) && !state.hidden;
            if exported || state.wanted || symbol.name == entry {
                worklist.push((index, section));
            }
        }
        worklist.extend(file.elf.sections().filter(is_always_kept).map(|section| (index, section.index)));
        relocations.extend(file.elf.relocations().map(|(to, list)| ((index, to), list)));
    }
    let mut referenced = HashSet::default();
    while let Some(section_id @ (index, _)) = worklist.pop() {
        let elf = link.units[index].elf;
        for relocation in relocations.remove(&section_id).unwrap_or_default() {
            match elf.symbol_at(relocation.r_sym(LE, false) as usize) {
                Some(symbol) if symbol.local => worklist.extend(symbol.section.map(|section| (index, section))),
                Some(symbol) => match definitions.get(symbol.name) {
                    Some(&definition) => worklist.push(definition),
                    None => _ = referenced.insert(symbol.name),
                },
                None => {}
            }
        }
    }
    referenced
}

fn is_always_kept(section: &Section) -> bool {
    let flags = section.header.sh_flags.get(LE);
    let runs_by_itself = [".init", ".fini", ".ctors", ".dtors", ".preinit_array"]
        .iter()
        .any(|prefix| section.name.starts_with(prefix.as_bytes()));
    // A name that is a C identifier may be reached through `__start_<name>`.
    let enumerable = !section.name.starts_with(b".");
    flags & u64::from(SHF_ALLOC) != 0
        && (runs_by_itself
            || enumerable
            || flags & u64::from(SHF_GNU_RETAIN) != 0
            || section.header.sh_type.get(LE) == SHT_NOTE)
}
