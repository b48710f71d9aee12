//! Modules and device links with machine code, for tests in memory.

use super::fatbin::{cubin_header, header};
use super::module::{LINKED_CODE, MODULE_CODE, MODULE_IDS, WRAPPER_MAGIC, WRAPPERS};
use crate::base::Arch;
use object::write::{Object, Symbol, SymbolSection};
use object::{Architecture, BinaryFormat, Endianness, FileFlags, SectionKind, elf};

/// A fatbin with one cubin for `arch`, made from `compute_{from}`, whose function `name` is `code`.
pub(crate) fn fatbin(arch: u32, from: u32, name: &str, code: u8, is_weak: bool) -> Vec<u8> {
    let mut cubin = Object::new(BinaryFormat::Elf, Architecture::X86_64, Endianness::Little);
    cubin.flags = FileFlags::Elf { os_abi: elf::ELFOSABI_NONE, abi_version: 7, e_flags: from << 16 | arch };
    let section = cubin.add_section(Vec::new(), format!(".text.{name}").into(), SectionKind::Text);
    cubin.append_section_data(section, &[code; 32], 16);
    cubin.add_symbol(Symbol {
        section: SymbolSection::Section(section),
        weak: is_weak,
        ..super::objects::reference(name)
    });
    let cubin = cubin.write().unwrap();
    let entry = [cubin_header(Arch::plain(arch), &cubin, false), cubin].concat();
    [header(entry.len()), entry].concat()
}

/// An object that holds the module `id`.
pub(crate) fn module(id: &str, fatbin: &[u8], host_symbol: &str) -> Vec<u8> {
    let defined = [format!("__fatbinwrap{id}"), host_symbol.into()];
    object(&format!("{id}\0"), (MODULE_CODE, 1), fatbin, &defined)
}

/// An object that holds a device link of the modules `ids`.
pub(crate) fn device_link(ids: &[&str], fatbin: &[u8]) -> Vec<u8> {
    let defined: Vec<_> = ids.iter().map(|id| format!("__cudaRegisterLinkedBinary{id}")).collect();
    object(&ids.iter().map(|id| format!("def {id}\0")).collect::<String>(), (LINKED_CODE, 2), fatbin, &defined)
}

fn object(ids: &str, (code, version): (&[u8], u32), fatbin: &[u8], defined: &[String]) -> Vec<u8> {
    let mut object = super::objects::new_object(elf::EM_X86_64);
    let record = [WRAPPER_MAGIC, version, 0, 0, 0, 0].map(u32::to_le_bytes);
    let [.., records] =
        [(MODULE_IDS, ids.as_bytes()), (code, fatbin), (WRAPPERS, record.as_flattened())].map(|(name, data)| {
            let section = object.add_section(Vec::new(), name.into(), SectionKind::ReadOnlyData);
            object.append_section_data(section, data, 8);
            SymbolSection::Section(section)
        });
    for name in defined {
        object.add_symbol(Symbol { section: records, ..super::objects::reference(name.as_str()) });
    }
    object.write().unwrap()
}
