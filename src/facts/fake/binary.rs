//! Objects, shared libraries and archives with just what cudald reads of them.

use crate::base::Arch;
use crate::base::text::{os, show};
use crate::device::fatbin;
use crate::device::libraries::{REGISTER_PREFIX, WRAPPER_PREFIX};
use crate::device::module::{LINKED_CODE, MODULE_CODE, MODULE_IDS, WRAPPER_MAGIC, WRAPPERS};
use crate::formats::Elf;
use crate::host::Target;
use object::elf;

const HEADER_SIZE: usize = 64;
const TEXT_INDEX: u16 = 1;
const STRINGS_INDEX: u32 = 2;
const SYMBOLS_INDEX: u32 = 3;

/// Concatenates numbers in little-endian order.
macro_rules! bytes {
    ($($number:expr),*) => { [$(&$number.to_le_bytes()[..]),*].concat() };
}

/// An ELF file in the making. Methods that take symbols take any number, separated by spaces.
#[derive(Clone)]
pub(crate) struct Binary {
    target: Target,
    is_shared: bool,
    /// Name, `STB_*`, `STV_*` and whether it is defined.
    symbols: Vec<(String, u8, u8, bool)>,
    dynamic: Vec<(u32, String)>,
    sections: Vec<(Vec<u8>, Vec<u8>)>,
}

impl Binary {
    /// An empty object for x86-64.
    pub(crate) fn object() -> Self {
        Self { target: Target::X86_64, is_shared: false, symbols: vec![], dynamic: vec![], sections: vec![] }
    }

    /// An empty shared library.
    pub(crate) fn shared(soname: &str) -> Self {
        Self::object().into_shared(soname)
    }

    /// An object compiled with `-rdc` that has the same `ptx` for each of `archs`.
    pub(crate) fn module(id: &str, archs: &[u32], ptx: &str) -> Self {
        Self::object()
            .section(MODULE_IDS, format!("{id}\0"))
            .section(MODULE_CODE, fatbin(archs, ptx))
            .section(WRAPPERS, bytes![WRAPPER_MAGIC, 1_u32, 0_u64, 0_u64])
            .defines(&with_id(WRAPPER_PREFIX, id))
            .needs(&with_id(REGISTER_PREFIX, id))
    }

    /// The result of a device link that covers the modules `ids`.
    pub(crate) fn device_link(ids: &[&str], archs: &[u32]) -> Self {
        let object = Self::object()
            .section(MODULE_IDS, ids.iter().map(|id| format!("def {id}\0")).collect::<String>())
            .section(LINKED_CODE, fatbin(archs, ""))
            .section(WRAPPERS, bytes![WRAPPER_MAGIC, 2_u32, 0_u64, 0_u64]);
        let cover =
            |object: Self, id| object.defines(&with_id(REGISTER_PREFIX, id)).needs(&with_id(WRAPPER_PREFIX, id));
        ids.iter().copied().fold(object, cover)
    }

    /// An object compiled without `-rdc`.
    pub(crate) fn whole_program(archs: &[u32], ptx: &str) -> Self {
        let record = bytes![WRAPPER_MAGIC, 1_u32, 0_u64, 0_u64];
        Self::object().section(LINKED_CODE, fatbin(archs, ptx)).section(WRAPPERS, record)
    }

    /// The same contents as a shared library.
    pub(crate) fn into_shared(self, soname: &str) -> Self {
        Self { is_shared: true, ..self }.dynamic(elf::DT_SONAME, soname)
    }

    pub(crate) fn for_target(self, target: Target) -> Self {
        Self { target, ..self }
    }

    pub(crate) fn defines(self, names: &str) -> Self {
        self.symbols(names, elf::STB_GLOBAL, elf::STV_DEFAULT, true)
    }

    pub(crate) fn needs(self, names: &str) -> Self {
        self.symbols(names, elf::STB_GLOBAL, elf::STV_DEFAULT, false)
    }

    /// Functions with any `STB_*` and `STV_*`.
    pub(crate) fn symbols(mut self, names: &str, binding: u8, visibility: u8, is_defined: bool) -> Self {
        self.symbols.extend(names.split_whitespace().map(|name| (name.into(), binding, visibility, is_defined)));
        self
    }

    pub(crate) fn depends_on(self, soname: &str) -> Self {
        self.dynamic(elf::DT_NEEDED, soname)
    }

    /// An entry of the dynamic section whose value is text.
    pub(crate) fn dynamic(mut self, tag: u32, text: &str) -> Self {
        self.dynamic.push((tag, text.into()));
        self
    }

    pub(crate) fn section(mut self, name: &[u8], data: impl Into<Vec<u8>>) -> Self {
        self.sections.push((name.into(), data.into()));
        self
    }
}

impl From<Binary> for Vec<u8> {
    fn from(binary: Binary) -> Self {
        // One table serves for the names of sections, symbols and dependencies.
        let mut strings = vec![0];
        let mut intern = |text: &[u8]| {
            strings.extend([text, b"\0"].concat());
            (strings.len() - text.len() - 1) as u32
        };
        let (mut symbols, mut relocations, mut dynamic) =
            (vec![0; size_of::<elf::Sym64<object::LittleEndian>>()], vec![], vec![]);
        for (index, (name, binding, visibility, is_defined)) in (1_u32..).zip(&binary.symbols) {
            let section = if *is_defined { TEXT_INDEX } else { elf::SHN_UNDEF };
            let info = binding << 4 | elf::STT_FUNC;
            symbols.extend(bytes![intern(name.as_bytes()), info, visibility, section, 0_u64, 0_u64]);
            if !is_defined {
                relocations.extend(bytes![0_u64, elf::R_X86_64_PLT32, index, 0_u64]);
            }
        }
        for (tag, text) in &binary.dynamic {
            dynamic.extend(bytes![u64::from(*tag), u64::from(intern(text.as_bytes()))]);
        }
        let (file_type, table_type) =
            if binary.is_shared { (elf::ET_DYN, elf::SHT_DYNSYM) } else { (elf::ET_REL, elf::SHT_SYMTAB) };
        // Each is a name, a type, `sh_link`, `sh_info` and the contents.
        let mut sections = vec![
            (intern(b".text"), elf::SHT_PROGBITS, 0, 0, vec![0; 8]),
            (intern(b".strtab"), elf::SHT_STRTAB, 0, 0, vec![]),
            (intern(b".symtab"), table_type, STRINGS_INDEX, 1, symbols),
            (intern(b".rela.text"), elf::SHT_RELA, SYMBOLS_INDEX, u32::from(TEXT_INDEX), relocations),
            (intern(b".dynamic"), elf::SHT_DYNAMIC, STRINGS_INDEX, 0, dynamic),
        ];
        sections.extend(binary.sections.into_iter().map(|(name, data)| (intern(&name), elf::SHT_PROGBITS, 0, 0, data)));
        sections[STRINGS_INDEX as usize - 1].4 = strings;

        let (mut body, mut headers) = (Vec::new(), vec![0; HEADER_SIZE]);
        for (name, kind, link, info, data) in &sections {
            let flags = u64::from(if *kind == elf::SHT_PROGBITS { elf::SHF_ALLOC } else { 0 });
            let (offset, size) = ((HEADER_SIZE + body.len()) as u64, data.len() as u64);
            headers.extend(bytes![name, kind, flags, 0_u64, offset, size, link, info, 8_u64, 0_u64]);
            body.extend(data);
            body.resize(body.len().next_multiple_of(8), 0);
        }
        let (size, count) = (HEADER_SIZE as u16, sections.len() as u16 + 1);
        let identity = b"\x7fELF\x02\x01\x01\0\0\0\0\0\0\0\0\0".to_vec();
        let start = bytes![file_type, binary.target.machine(), 1_u32, 0_u64, 0_u64, (HEADER_SIZE + body.len()) as u64];
        let sizes = bytes![0_u32, size, 0_u16, 0_u16, size, count, STRINGS_INDEX as u16];
        [identity, start, sizes, body, headers].concat()
    }
}

fn with_id(prefix: &[u8], id: &str) -> String {
    show(os(prefix)) + id
}

/// A fatbin of PTX 8.0, which CUDA 12.0 wrote first. Each line of `ptx` is the start of a declaration.
fn fatbin(archs: &[u32], ptx: &str) -> Vec<u8> {
    let complete = |line: &str| line.trim_end_matches('(').to_owned() + ";\n";
    let mut text = ptx.lines().map(complete).collect::<String>().into_bytes();
    text.resize((text.len() + 1).next_multiple_of(8), 0);
    let entry = |&arch: &u32| [fatbin::ptx_header(Arch::plain(arch), (8, 0), text.len()), text.clone()].concat();
    let entries: Vec<u8> = archs.iter().flat_map(entry).collect();
    [fatbin::header(entries.len()), entries].concat()
}

/// An archive with an index. A member's name has at most 15 bytes.
pub(crate) fn archive<'n>(members: impl IntoIterator<Item = (&'n str, Binary)>) -> Vec<u8> {
    const MAGIC: &[u8] = b"!<arch>\n";
    const MEMBER_HEADER_SIZE: usize = 60;
    let member = |name: &str, data: &[u8]| {
        [format!("{name:<16}{:<12}{:<6}{:<6}{:<8}{:<10}`\n", 0, 0, 0, 644, data.len()).as_bytes(), data].concat()
    };
    let (mut body, mut offsets, mut names) = (Vec::new(), Vec::new(), Vec::new());
    for (name, binary) in members {
        let data = Vec::from(binary);
        for symbol in Elf::parse(&data).expect("a valid object").symbols().filter(|symbol| symbol.is_defined()) {
            offsets.push(body.len());
            names.extend([symbol.name, b"\0"].concat());
        }
        body.extend(member(&format!("{name}/"), &data));
    }
    names.resize(names.len().next_multiple_of(2), 0);
    let body_start = MAGIC.len() + MEMBER_HEADER_SIZE + size_of::<u32>() * (1 + offsets.len()) + names.len();
    let numbers = std::iter::once(offsets.len()).chain(offsets.iter().map(|offset| body_start + offset));
    let index: Vec<u8> = numbers.flat_map(|number| (number as u32).to_be_bytes()).chain(names).collect();
    [MAGIC, &member("/", &index), &body].concat()
}
