//! Small ELF objects that cudald writes itself.

use super::Module;
use super::libraries::{REGISTER_PREFIX, WRAPPER_PREFIX};
use super::module::{COVERED, LINKED_CODE, MODULE_CODE, MODULE_IDS, WRAPPER_MAGIC, WRAPPERS};
use crate::formats::Elf;
use anyhow::{Context, Result};
use object::write::{Object, StandardSection, Symbol, SymbolSection};
use object::{Architecture, BinaryFormat, Endianness, SectionKind, SymbolFlags, SymbolKind, SymbolScope, elf};

pub(super) fn new_object<'a>(machine: u16) -> Object<'a> {
    let architecture = match machine {
        elf::EM_AARCH64 => Architecture::Aarch64,
        elf::EM_PPC64 => Architecture::PowerPc64,
        _ => Architecture::X86_64,
    };
    let mut object = Object::new(BinaryFormat::Elf, architecture, Endianness::Little);
    // Without this note, GNU ld would make the stack executable.
    object.add_section(Vec::new(), b".note.GNU-stack".to_vec(), SectionKind::Other);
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

/// An object with just what nvlink reads of one module. nvlink sees only the first module of
/// an `ld -r` output, and none in a shared library.
pub(crate) fn for_module(module: &Module) -> Result<Vec<u8>> {
    let mut object = new_object(module.elf.machine());
    let id = [module.id, b"\0"].concat();
    let wrapper = [WRAPPER_MAGIC, 1, 0, 0, 0, 0].map(u32::to_le_bytes);
    let sections =
        [(MODULE_IDS, id.as_slice()), (MODULE_CODE, module.fatbin.bytes), (WRAPPERS, wrapper.as_flattened())];
    for (name, data) in sections {
        let section = object.add_section(Vec::new(), name.to_vec(), SectionKind::ReadOnlyData);
        object.append_section_data(section, data, 8);
    }
    Ok(object.write()?)
}

/// Points the empty fatbin section of a compiled registration stub at `length` bytes that the
/// caller then appends.
pub(crate) fn make_room_for_fatbin(stub: &mut Vec<u8>, length: usize) -> Result<()> {
    let fields = Elf::parse(stub).and_then(|elf| {
        let header = elf.section(LINKED_CODE).filter(|section| section.data.is_empty())?.header;
        Some([elf.offset_of(&header.sh_offset), elf.offset_of(&header.sh_size)])
    });
    let fields = fields.context("the compiled registration stub has no place for a fatbin")?;
    stub.resize(stub.len().next_multiple_of(64), 0);
    for (field, value) in fields.into_iter().zip([stub.len(), length]) {
        stub[field..field + 8].copy_from_slice(&(value as u64).to_le_bytes());
    }
    // The spare bytes let `read_to_end` find the end of a file without growing the buffer.
    stub.reserve_exact(length + 64);
    prefer_huge_pages(stub.spare_capacity_mut());
    Ok(())
}

/// Filling a large buffer page by page takes longer than reading its contents does.
fn prefer_huge_pages(buffer: &mut [std::mem::MaybeUninit<u8>]) {
    const HUGE_PAGE: usize = 2 << 20;
    let skip = buffer.as_ptr().align_offset(HUGE_PAGE);
    if let Some(aligned) = buffer.get_mut(skip..) {
        // SAFETY: the range lies within the buffer, and this advice changes no contents.
        unsafe {
            libc::madvise(aligned.as_mut_ptr().cast(), aligned.len() / HUGE_PAGE * HUGE_PAGE, libc::MADV_HUGEPAGE)
        };
    }
}

/// Hides the registration function of every module but those in `exported`.
pub(crate) fn hide_all_but(object: &mut [u8], exported: &[&[u8]]) {
    let exported: foldhash::HashSet<_> = exported.iter().copied().collect();
    let to_hide = |name: &[u8]| name.strip_prefix(REGISTER_PREFIX).is_some_and(|id| !exported.contains(id));
    let entries = Elf::parse(object).into_iter().flat_map(Elf::symbol_offsets);
    let offsets: Vec<_> = entries.filter(|(name, _)| to_hide(name)).map(|(_, at)| at).collect();
    for offset in offsets {
        object[offset + std::mem::offset_of!(elf::Sym64<Endianness>, st_other)] = elf::STV_HIDDEN;
    }
}

/// An object with the host symbols of a device link that heeds `claims`, for these modules, each hidden or not.
pub(crate) fn claimable_outline<'a>(
    machine: u16,
    modules: impl Iterator<Item = (&'a [u8], bool)>,
    claims: &[String],
) -> Result<Vec<u8>> {
    let mut object = new_object(machine);
    let [text, ids, _] = [b".text", MODULE_IDS, WRAPPERS]
        .map(|name| object.add_section(Vec::new(), name.into(), SectionKind::ReadOnlyData));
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
