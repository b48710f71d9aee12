//! Objects, archives and shared libraries written directly, since a compiler would take far
//! longer than the links under test.

use object::write::elf::{FileHeader, SectionHeader, Sym, Verdef, Vernaux, Verneed, Writer};
use object::write::{self, Relocation, StandardSection, SymbolSection};
use object::{Architecture, BinaryFormat, Endianness, RelocationFlags, SymbolFlags, SymbolKind, SymbolScope, elf};

/// `LETTER:NAME`, with nm's letters: `T`, `D` and `B` define code, data and zeroes, `W` and `V`
/// are weak code and data, `C` is common, and `U` and `w` are strong and weak references.
/// `LETTERh:NAME` is hidden. In a shared library, `@V` or `@@V` may follow the name. As
/// in NVIDIA's libraries, the version is then the soname of the library that defines the symbol.
#[derive(Clone, Copy)]
pub struct Symbol<'a> {
    letter: char,
    pub hidden: bool,
    pub name: &'a str,
    version: &'a str,
}

impl<'a> Symbol<'a> {
    pub fn parse(word: &'a str) -> Option<Self> {
        let (kind, name) = word.split_once(':')?;
        let (name, version) = name.split_at(name.find('@').unwrap_or(name.len()));
        Some(Self { letter: kind.chars().next()?, hidden: kind.ends_with('h'), name, version })
    }

    pub fn is_defined(&self) -> bool {
        !"Uw".contains(self.letter)
    }

    fn info(&self) -> u8 {
        let binding = if "WVw".contains(self.letter) { elf::STB_WEAK } else { elf::STB_GLOBAL };
        let kind = match self.letter {
            'T' | 'W' => elf::STT_FUNC,
            'U' | 'w' => elf::STT_NOTYPE,
            _ => elf::STT_OBJECT,
        };
        binding << 4 | kind
    }
}

/// An object whose data holds `mark`, and relocations for its references.
pub fn object(mark: &str, symbols: &[Symbol], architecture: Architecture) -> Vec<u8> {
    let mut file = write::Object::new(BinaryFormat::Elf, architecture, Endianness::Little);
    let [text, data, bss] = [StandardSection::Text, StandardSection::Data, StandardSection::UninitializedData]
        .map(|section| file.section_id(section));
    file.add_section(Vec::new(), b".note.GNU-stack".into(), object::SectionKind::Other);
    file.append_section_data(data, mark.as_bytes(), 8);
    for symbol in symbols {
        let (section, value) = match symbol.letter {
            'T' | 'W' => (SymbolSection::Section(text), file.append_section_data(text, &[0; 8], 8)),
            'D' | 'V' => (SymbolSection::Section(data), file.append_section_data(data, &[0; 8], 8)),
            'B' => (SymbolSection::Section(bss), file.append_section_bss(bss, 8, 8)),
            'C' => (SymbolSection::Common, 8),
            _ => (SymbolSection::Undefined, 0),
        };
        let st_other = if symbol.hidden { elf::STV_HIDDEN } else { elf::STV_DEFAULT };
        let id = file.add_symbol(write::Symbol {
            name: symbol.name.into(),
            value,
            size: if symbol.is_defined() { 8 } else { 0 },
            kind: SymbolKind::Data,
            scope: SymbolScope::Dynamic,
            weak: false,
            section,
            flags: SymbolFlags::Elf { st_info: symbol.info(), st_other },
        });
        // mold 1 damages its output if a hidden reference to a shared library has a relocation.
        if !symbol.is_defined() && !symbol.hidden {
            let offset = file.append_section_data(data, &[0; 8], 8);
            let flags = RelocationFlags::Elf { r_type: elf::R_X86_64_64 };
            file.add_relocation(data, Relocation { offset, symbol: id, addend: 0, flags }).unwrap();
        }
    }
    file.write().unwrap()
}

/// A member's name, bytes and symbols.
pub type Member<'a> = (&'a str, Vec<u8>, Vec<Symbol<'a>>);

/// An archive in GNU ar's format, with an index.
pub fn archive(members: &[Member], thin: bool) -> Vec<u8> {
    let entry = |name: &str, data: &[u8], stored: bool| {
        let mut bytes = format!("{name:<16}{:<12}{:<6}{:<6}{:<8}{:<10}`\n", 0, 0, 0, 644, data.len()).into_bytes();
        bytes.extend(if stored { data } else { &[] });
        bytes.resize(bytes.len().next_multiple_of(2), b'\n');
        bytes
    };
    let (mut names, mut body, mut symbol_names, mut offsets) = (String::new(), Vec::new(), String::new(), Vec::new());
    for (name, data, symbols) in members {
        for symbol in symbols.iter().filter(|symbol| symbol.is_defined()) {
            symbol_names += &format!("{}\0", symbol.name);
            offsets.push(body.len());
        }
        body.extend(entry(&format!("/{}", names.len()), data, !thin));
        names += &format!("{name}/\n");
    }
    names += &"\n".repeat(names.len() % 2);
    symbol_names += &"\0".repeat(symbol_names.len() % 2);
    let start = 8 + 60 + 4 + 4 * offsets.len() + symbol_names.len() + 60 + names.len();
    let numbers = [offsets.len()].into_iter().chain(offsets.iter().map(|offset| start + offset));
    let index: Vec<_> = numbers.flat_map(|number| (number as u32).to_be_bytes()).chain(symbol_names.bytes()).collect();
    let magic = if thin { b"!<thin>\n" } else { b"!<arch>\n" };
    match members {
        [] => magic.into(),
        _ => [magic.into(), entry("/", &index, true), entry("//", names.as_bytes(), true), body].concat(),
    }
}

/// A shared library with all that a linker reads, and nothing that would let it run.
pub fn shared(soname: Option<&str>, needed: &[&str], symbols: &[Symbol], e_machine: u16) -> Vec<u8> {
    const DEFINED_VERSION: u16 = 2;
    const NEEDED_VERSION: u16 = 3;
    let has_versions = symbols.iter().any(|symbol| !symbol.version.is_empty());
    let size = 8 * symbols.len() + 8;
    let mut bytes = Vec::new();
    let mut out = Writer::new(Endianness::Little, true, &mut bytes);

    let tags = soname.iter().map(|name| (elf::DT_SONAME, name)).chain(needed.iter().map(|name| (elf::DT_NEEDED, name)));
    let tags: Vec<_> = tags.map(|(tag, name)| (tag, out.add_dynamic_string(name.as_bytes()))).collect();
    let names: Vec<_> = symbols.iter().map(|symbol| out.add_dynamic_string(symbol.name.as_bytes())).collect();
    let [own_name, provider] = [soname.unwrap_or("self"), needed.first().unwrap_or(&"libother.so")]
        .map(|name| out.add_dynamic_string(name.as_bytes()));
    let base = out.add_dynamic_string(b"base");

    out.reserve_file_header();
    let sections = [
        (".text", elf::SHT_PROGBITS, elf::SHF_EXECINSTR),
        (".data", elf::SHT_PROGBITS, elf::SHF_WRITE),
        (".bss", elf::SHT_NOBITS, elf::SHF_WRITE),
    ]
    .map(|(name, kind, flag)| (out.add_section_name(name.as_bytes()), kind, flag, out.reserve_section_index()));
    let contents = out.reserve(size, 8);
    out.reserve_null_dynamic_symbol_index();
    symbols.iter().for_each(|_| _ = out.reserve_dynamic_symbol_index());
    out.reserve_dynsym_section_index();
    out.reserve_dynsym();
    out.reserve_dynstr_section_index();
    out.reserve_dynstr();
    out.reserve_dynamic_section_index();
    out.reserve_dynamic(tags.len() + 1);
    if has_versions {
        out.reserve_gnu_versym_section_index();
        out.reserve_gnu_versym();
        out.reserve_gnu_verdef_section_index();
        out.reserve_gnu_verdef(2, 2);
        out.reserve_gnu_verneed_section_index();
        out.reserve_gnu_verneed(1, 1);
    }
    out.reserve_shstrtab_section_index();
    out.reserve_shstrtab();
    out.reserve_section_headers();

    let address = |section: usize| 0x1000 * (section as u64 + 1);
    let header = FileHeader { os_abi: 0, abi_version: 0, e_type: elf::ET_DYN, e_machine, e_entry: 0, e_flags: 0 };
    out.write_file_header(&header).unwrap();
    out.write(&vec![0; size]);
    out.write_null_dynamic_symbol();
    for (index, (symbol, name)) in symbols.iter().zip(names).enumerate() {
        let home = ["TW", "DV", "BC"].iter().position(|letters| letters.contains(symbol.letter));
        out.write_dynamic_symbol(&Sym {
            name: Some(name),
            section: home.map(|home| sections[home].3),
            st_info: symbol.info(),
            st_other: 0,
            st_shndx: 0,
            st_value: home.map_or(0, |home| address(home) + 8 * index as u64),
            st_size: home.map_or(0, |_| 8),
        });
    }
    out.write_dynstr();
    out.write_align_dynamic();
    tags.iter().for_each(|&(tag, name)| out.write_dynamic_string(tag, name));
    out.write_dynamic(elf::DT_NULL, 0);
    if has_versions {
        out.write_null_gnu_versym();
        for symbol in symbols {
            out.write_gnu_versym(match symbol.version {
                "" => elf::VER_NDX_GLOBAL,
                _ if !symbol.is_defined() => NEEDED_VERSION,
                "@V" => DEFINED_VERSION | elf::VERSYM_HIDDEN,
                _ => DEFINED_VERSION,
            });
        }
        out.write_align_gnu_verdef();
        for (flags, index, name) in [(elf::VER_FLG_BASE, elf::VER_NDX_GLOBAL, base), (0, DEFINED_VERSION, own_name)] {
            out.write_gnu_verdef(&Verdef { version: 1, flags, index, aux_count: 1, name });
        }
        out.write_align_gnu_verneed();
        out.write_gnu_verneed(&Verneed { version: 1, aux_count: 1, file: provider });
        out.write_gnu_vernaux(&Vernaux { flags: 0, index: NEEDED_VERSION, name: provider });
    }
    out.write_shstrtab();

    out.write_null_section_header();
    for (index, (name, sh_type, flag, _)) in sections.into_iter().enumerate() {
        out.write_section_header(&SectionHeader {
            name: Some(name),
            sh_type,
            sh_flags: (elf::SHF_ALLOC | flag).into(),
            sh_addr: address(index),
            sh_offset: contents as u64,
            sh_size: size as u64,
            sh_link: 0,
            sh_info: 0,
            sh_addralign: 8,
            sh_entsize: 0,
        });
    }
    out.write_dynsym_section_header(0, 1);
    out.write_dynstr_section_header(0);
    out.write_dynamic_section_header(0);
    out.write_gnu_versym_section_header(0);
    out.write_gnu_verdef_section_header(0);
    out.write_gnu_verneed_section_header(0);
    out.write_shstrtab_section_header();
    bytes
}
