//! Small ELF objects that cudald writes itself.

pub(crate) mod properties;

use super::Module;
use super::libraries::{REGISTER_PREFIX, WRAPPER_PREFIX};
use super::module::{COVERED, MODULE_CODE, MODULE_IDS, WRAPPER_MAGIC, WRAPPERS};
use crate::base::Arch;
use crate::base::text::list;
use crate::formats::{Elf, patch};
use anyhow::Result;
use object::write::{Object, StandardSection, Symbol, SymbolSection};
use object::{
    Architecture, BinaryFormat, Endianness, SectionFlags, SectionKind, SymbolFlags, SymbolKind, SymbolScope, elf,
};

/// Lists the architectures in the outline of a device link.
const PLANNED_TARGETS: &[u8] = b".cudald.targets";

/// An object that costs an output neither a GNU property nor its non-executable stack.
pub(super) fn new_object<'a>(machine: u16) -> Object<'a> {
    let architecture = match machine {
        elf::EM_AARCH64 => Architecture::Aarch64,
        elf::EM_PPC64 => Architecture::PowerPc64,
        _ => Architecture::X86_64,
    };
    let mut object = Object::new(BinaryFormat::Elf, architecture, Endianness::Little);
    // Without this note, GNU ld would make the stack executable.
    object.add_section(Vec::new(), b".note.GNU-stack".to_vec(), SectionKind::Other);
    if let Some(note) = properties::note(machine) {
        let section = object.add_section(Vec::new(), properties::SECTION.into(), SectionKind::Note);
        object.section_mut(section).flags = SectionFlags::Elf { sh_flags: elf::SHF_ALLOC.into() };
        object.append_section_data(section, &note, 8);
    }
    object
}

/// Whether a module's id may be written into C source.
pub(crate) fn is_identifier(id: &[u8]) -> bool {
    id.iter().all(|&byte| byte.is_ascii_alphanumeric() || byte == b'_')
}

/// An object that adds nothing to a link.
pub(crate) fn empty(machine: u16) -> Result<Vec<u8>> {
    Ok(new_object(machine).write()?)
}

/// An object with one writable byte, in a section called `name`.
pub(crate) fn zero_byte(machine: u16, name: &str) -> Result<Vec<u8>> {
    let mut object = new_object(machine);
    let section = object.add_section(Vec::new(), name.into(), SectionKind::UninitializedData);
    object.append_section_bss(section, 1, 1);
    Ok(object.write()?)
}

/// An object with just what nvlink reads of one module. nvlink sees only the first module of
/// an `ld -r` output, and none in a shared library.
pub(crate) fn for_module(module: &Module) -> Result<Vec<u8>> {
    let mut object = new_object(module.elf.machine());
    let id = [module.id, b"\0"].concat();
    let wrapper = [WRAPPER_MAGIC, 1, 0, 0, 0, 0].map(u32::to_le_bytes);
    let empty = super::fatbin::header(0);
    let code = if module.is_prelinked { &empty } else { module.fatbin.bytes };
    let sections = [(MODULE_IDS, id.as_slice()), (MODULE_CODE, code), (WRAPPERS, wrapper.as_flattened())];
    for (name, data) in sections {
        let section = object.add_section(Vec::new(), name.to_vec(), SectionKind::ReadOnlyData);
        object.append_section_data(section, data, 8);
    }
    Ok(object.write()?)
}

/// The patches that hide the registration function of every module but those in `exported`.
pub(crate) fn hide_all_but(object: Elf, exported: &[&[u8]]) -> Vec<patch::Patch> {
    let exported: foldhash::HashSet<_> = exported.iter().copied().collect();
    let to_hide = |name: &[u8]| name.strip_prefix(REGISTER_PREFIX).is_some_and(|id| !exported.contains(id));
    patch::symbols(object, |symbol| to_hide(symbol.name), |entry| entry.st_other = elf::STV_HIDDEN)
}

/// An object with the host symbols of a device link that heeds `claims`, for these modules, each hidden or not.
pub(crate) fn device_link_outline<'a>(
    machine: u16,
    targets: &[Arch],
    modules: impl Iterator<Item = (&'a [u8], bool)>,
    claims: &[String],
) -> Result<Vec<u8>> {
    let mut object = new_object(machine);
    let [text, ids, _] = [b".text", MODULE_IDS, WRAPPERS]
        .map(|name| object.add_section(Vec::new(), name.into(), SectionKind::ReadOnlyData));
    let planned = object.add_section(Vec::new(), PLANNED_TARGETS.into(), SectionKind::Other);
    object.append_section_data(planned, list(targets).as_bytes(), 1);
    for (id, is_hidden) in modules {
        object.append_section_data(ids, &[COVERED, id, b"\0"].concat(), 1);
        let scope = if is_hidden { SymbolScope::Linkage } else { SymbolScope::Dynamic };
        object.add_symbol(Symbol {
            scope,
            section: SymbolSection::Section(text),
            ..reference([REGISTER_PREFIX, id].concat())
        });
        object.add_symbol(reference([WRAPPER_PREFIX, id].concat()));
    }
    for name in ["__cudaRegisterFatBinary", "__cudaRegisterFatBinaryEnd", "__cudaUnregisterFatBinary", "atexit"] {
        object.add_symbol(reference(name));
    }
    for name in claims {
        object.add_symbol(Symbol { weak: true, ..reference(name.as_str()) });
    }
    Ok(object.write()?)
}

/// The architectures of a [`device_link_outline`]; `None` for any other object.
pub(crate) fn planned_targets(object: Elf) -> Option<Vec<Arch>> {
    str::from_utf8(object.section(PLANNED_TARGETS)?.data).ok()?.split(", ").map(|name| name.parse().ok()).collect()
}

/// An object that only defines and needs some functions.
pub(crate) fn outline(machine: u16, defined: &[String], needed: &[&str]) -> Result<Vec<u8>> {
    let mut object = new_object(machine);
    let section = SymbolSection::Section(object.section_id(StandardSection::Text));
    for name in defined {
        object.add_symbol(Symbol { section, ..reference(name.as_str()) });
    }
    for &name in needed {
        object.add_symbol(reference(name));
    }
    Ok(object.write()?)
}

/// An undefined function.
pub(super) fn reference(name: impl Into<Vec<u8>>) -> Symbol {
    Symbol {
        name: name.into(),
        value: 0,
        size: 0,
        kind: SymbolKind::Text,
        scope: SymbolScope::Dynamic,
        weak: false,
        section: SymbolSection::Undefined,
        flags: SymbolFlags::None,
    }
}
