//! What clang's new offload driver leaves in a host object: images of device code, and a table
//! of the kernels and variables to register.

use super::{Elf, Section};
use crate::base::text::{os, show};
use anyhow::{Context, Result, bail};
use object::LittleEndian as LE;
use std::collections::HashMap;

/// Holds the images. In an object it is marked as excluded, so ordinary links drop it.
pub(crate) const IMAGES: &[u8] = b".llvm.offloading";
/// The table of clang 20 and later, whose entries name their producer.
const COMMON_TABLE: &[u8] = b"llvm_offload_entries";
/// Earlier releases have a table for each producer.
const OLD_TABLES: [(&[u8], Producer); 2] =
    [(b"cuda_offloading_entries", Producer::Cuda), (b"omp_offloading_entries", Producer::OpenMp)];

const MAGIC: &[u8] = b"\x10\xff\x10\xad";
const HEADER_SIZE: usize = 32;
/// The size of the record that describes one image.
const RECORD_SIZE: usize = 40;
/// The one flag of a record: it has properties and no image.
const METADATA: u32 = 1;
/// clang writes two or three. The limit keeps a damaged count from costing time.
const MAX_PROPERTIES: usize = 64;
/// The longest value of a property that cudald reads.
const MAX_VALUE: usize = 4096;

/// The language that device code was written in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Producer {
    OpenMp,
    Cuda,
    /// HIP, SYCL and whatever comes next.
    Other,
}

impl Producer {
    fn numbered(number: u16) -> Self {
        match number {
            1 => Self::OpenMp,
            2 => Self::Cuda,
            _ => Self::Other,
        }
    }
}

/// The form of an image.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ImageKind {
    /// An ELF file, which for NVIDIA's GPUs is a cubin.
    Object,
    Bitcode,
    Fatbin,
    Ptx,
    Other,
}

/// The device code of one source file, or of one device link, for one architecture.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Image<'a> {
    pub producer: Producer,
    pub kind: ImageKind,
    pub triple: &'a [u8],
    /// Such as `sm_90`; empty if none is named.
    pub arch: &'a [u8],
    /// What bitcode is to be compiled with, such as `+ptx87`.
    pub feature: &'a [u8],
    pub bytes: &'a [u8],
}

impl Image<'_> {
    /// Whether it is for one of NVIDIA's GPUs.
    pub(crate) fn is_nvidias(&self) -> bool {
        self.triple.starts_with(b"nvptx64")
    }
}

fn field<const N: usize>(bytes: &[u8], offset: usize) -> Option<[u8; N]> {
    bytes.get(offset..)?.first_chunk().copied()
}

fn length(bytes: &[u8], offset: usize) -> Option<usize> {
    usize::try_from(u64::from_le_bytes(field(bytes, offset)?)).ok()
}

fn string_at(bytes: &[u8], offset: usize) -> Option<&[u8]> {
    let rest = bytes.get(offset..)?;
    Some(&rest[..memchr::memchr(0, rest)?])
}

/// The images of an object, or those that a linked OpenMP program keeps. An error completes "FILE …".
pub(crate) fn images(elf: Elf<'_>) -> Result<Vec<Image<'_>>> {
    let mut images = Vec::new();
    if elf.section(IMAGES).is_some() {
        for section in elf.sections().filter(|section| section.name == IMAGES) {
            images.extend(images_in(section.data)?);
        }
    }
    Ok(images)
}

/// The images of one section. Its binaries lie end to end, with padding between.
pub(crate) fn images_in(mut section: &[u8]) -> Result<Vec<Image<'_>>> {
    let damaged = || format!("has a damaged {} section", show(os(IMAGES)));
    let mut images = Vec::new();
    while let Some(start) = section.iter().position(|&byte| byte != 0) {
        let rest = &section[start..];
        let version = rest.strip_prefix(MAGIC).and_then(|rest| field(rest, 0)).with_context(damaged)?;
        let (count, property_size) = match u32::from_le_bytes(version) {
            1 => (Some(1), 16),
            // From LLVM 23 on a binary has several images, and a property also has its value's size.
            2 => (length(rest, 24), 24),
            version => bail!("has device code in version {version} of LLVM's format, which is unknown"),
        };
        let size = length(rest, 8).filter(|&size| size >= HEADER_SIZE);
        let (binary, after) = size.and_then(|size| rest.split_at_checked(size)).with_context(damaged)?;
        let records = || binary.get(length(binary, 16)?..)?.get(..count?.checked_mul(RECORD_SIZE)?);
        // Images that overlapped could make reading them all take quadratic time.
        let mut room = binary.len();
        for record in records().with_context(damaged)?.chunks_exact(RECORD_SIZE) {
            match field(record, 4).map_or(0, u32::from_le_bytes) {
                0 => {
                    let image = read_image(binary, record, property_size).with_context(damaged)?;
                    room = room.checked_sub(image.bytes.len()).with_context(damaged)?;
                    images.push(image);
                }
                METADATA => {}
                flags => bail!("has device code with the flags {flags:#x} of LLVM's format, which are unknown"),
            }
        }
        section = after;
    }
    Ok(images)
}

fn read_image<'a>(binary: &'a [u8], record: &[u8], property_size: usize) -> Option<Image<'a>> {
    let mut image = Image {
        kind: match u16::from_le_bytes(field(record, 0)?) {
            1 | 3 => ImageKind::Object,
            2 => ImageKind::Bitcode,
            4 => ImageKind::Fatbin,
            5 => ImageKind::Ptx,
            _ => ImageKind::Other,
        },
        producer: Producer::numbered(u16::from_le_bytes(field(record, 2)?)),
        triple: b"",
        arch: b"",
        feature: b"",
        bytes: binary.get(length(record, 24)?..)?.get(..length(record, 32)?)?,
    };
    let count = length(record, 16).filter(|&count| count <= MAX_PROPERTIES)?;
    for property in binary.get(length(record, 8)?..)?.get(..count * property_size)?.chunks_exact(property_size) {
        let key = binary.get(length(property, 0)?..)?;
        let wanted = match key {
            _ if key.starts_with(b"triple\0") => &mut image.triple,
            _ if key.starts_with(b"arch\0") => &mut image.arch,
            _ if key.starts_with(b"feature\0") => &mut image.feature,
            _ => continue,
        };
        let value = binary.get(length(property, 8)?..)?;
        *wanted = match length(property, 16) {
            Some(size) => value.get(..size)?,
            None => string_at(&value[..value.len().min(MAX_VALUE)], 0)?,
        };
    }
    Some(image)
}

/// What an entry stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum EntryKind {
    Kernel,
    Variable,
    /// A texture or surface reference, a managed variable of HIP, or an entry of an unknown version.
    Other,
}

/// A kernel or a variable that the host code knows.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Entry<'a> {
    pub producer: Producer,
    pub kind: EntryKind,
    /// Its name in the device code; `None` if that cannot be found.
    pub name: Option<&'a [u8]>,
    /// In an object, the global symbol of the entry itself. `ld -r` leaves it to the first of equal entries.
    pub symbol: Option<&'a [u8]>,
}

/// The size of an entry, and the offsets of its fields.
struct Layout {
    size: usize,
    name: usize,
    length: usize,
    flags: usize,
}

const OLD_LAYOUT: Layout = Layout { size: 32, name: 8, length: 16, flags: 24 };
const COMMON_LAYOUT: Layout = Layout { size: 56, name: 24, length: 32, flags: 12 };
/// How an entry of the common table starts: eight reserved bytes, then its version.
const KNOWN_START: &[u8] = b"\0\0\0\0\0\0\0\0\x01\0";
const PRODUCER_FIELD: usize = 10;
/// The bits of the flags that are zero for kernels and plain variables.
const KIND_MASK: u32 = 0x7;

/// The starts of the tables with CUDA's entries. Only the code that registers them refers to these.
pub(crate) const TABLE_STARTS: [&[u8]; 2] = [b"__start_llvm_offload_entries", b"__start_cuda_offloading_entries"];

/// The entries of an object or a linked file. `clang --offload-link -r` renames the tables that
/// it has dealt with, so those are left out.
pub(crate) fn entries(elf: Elf<'_>) -> Vec<Entry<'_>> {
    let tables = OLD_TABLES.into_iter().map(|(name, producer)| (name, Some(producer))).chain([(COMMON_TABLE, None)]);
    let sections = elf.sections().filter_map(|section| {
        tables.clone().find(|&(name, _)| name == section.name).map(|(_, producer)| (section, producer))
    });
    sections.flat_map(|(table, producer)| read_table(elf, table, producer)).collect()
}

fn read_table<'a>(elf: Elf<'a>, table: Section<'a>, producer: Option<Producer>) -> Vec<Entry<'a>> {
    let layout = if producer.is_some() { OLD_LAYOUT } else { COMMON_LAYOUT };
    let in_table = elf.symbols().filter(|symbol| elf.is_relocatable() && symbol.section == Some(table.index));
    let symbols: HashMap<_, _> = in_table.map(|symbol| (symbol.value, symbol.name)).collect();
    let lists = elf.relocations().filter(|&(section, _)| section == table.index || !elf.is_relocatable());
    let offset_in_table =
        |address: u64| address.checked_sub(table.address()).filter(|&at| at < table.data.len() as u64);
    let relocations = lists.flat_map(|(_, list)| list);
    let pointers: HashMap<_, _> =
        relocations.filter_map(|it| Some((offset_in_table(it.r_offset.get(LE))?, it))).collect();
    let loaded: Vec<_> = elf.sections().filter(|section| section.address() != 0).collect();

    let name_of = |offset: u64, entry: &[u8]| {
        let (symbol, addend) = match pointers.get(&(offset + layout.name as u64)) {
            Some(pointer) => (elf.symbol_at(pointer.r_sym(LE, false) as usize), pointer.r_addend.get(LE)),
            None => (None, i64::from_le_bytes(field(entry, layout.name)?)),
        };
        let address = symbol.map_or(0, |symbol| symbol.value).wrapping_add_signed(addend);
        let read = |section: &Section<'a>| {
            string_at(section.data, usize::try_from(address.checked_sub(section.address())?).ok()?)
        };
        match elf.is_relocatable() {
            true => read(&elf.section_at(symbol?.section?)?),
            false => loaded.iter().find_map(read),
        }
    };
    let read = |(index, entry): (usize, &[u8])| {
        let offset = (index * layout.size) as u64;
        let flags = u32::from_le_bytes(field(entry, layout.flags)?);
        Some(Entry {
            producer: producer
                .or_else(|| Some(Producer::numbered(u16::from_le_bytes(field(entry, PRODUCER_FIELD)?))))?,
            kind: match (length(entry, layout.length)?, flags & KIND_MASK) {
                _ if producer.is_none() && !entry.starts_with(KNOWN_START) => EntryKind::Other,
                (0, 0) => EntryKind::Kernel,
                (_, 0) => EntryKind::Variable,
                _ => EntryKind::Other,
            },
            name: name_of(offset, entry),
            symbol: symbols.get(&offset).copied(),
        })
    };
    table.data.chunks_exact(layout.size).enumerate().filter_map(read).collect()
}

#[cfg(test)]
pub(crate) mod tests {
    use super::*;

    /// One offload binary with a cubin for sm_90, of the producer with this number.
    pub(crate) fn binary(producer: u64, image: &[u8]) -> Vec<u8> {
        let strings = b"arch\0sm_90\0triple\0nvptx64-nvidia-cuda\0\0\0";
        let (start, size) = (104 + strings.len() as u64, image.len() as u64);
        let words = [start + size, 32, 40, 1 | producer << 16, 72, 2, start, size, 104, 109, 115, 122];
        [MAGIC, &1_u32.to_le_bytes(), words.map(u64::to_le_bytes).as_flattened(), strings, image].concat()
    }

    #[test]
    fn reads_binaries_with_padding_between() {
        let section = [binary(2, b"one"), vec![0; 5], binary(1, b"two")].concat();
        let images = images_in(&section).unwrap();
        let read: Vec<_> = images.iter().map(|it| (it.producer, it.arch, it.bytes, it.is_nvidias())).collect();
        assert_eq!(
            read,
            [(Producer::Cuda, &b"sm_90"[..], &b"one"[..], true), (Producer::OpenMp, b"sm_90", b"two", true)]
        );
    }

    #[test]
    fn version_2_has_several_records_and_sized_values() {
        let record = |flags: u64, properties, image| [1 | 2 << 16 | flags << 32, properties, 1, image, 3];
        let records = [record(0, 152, 216), record(METADATA.into(), 152, 0), record(0, 176, 219)].concat();
        let words = [&[222, 32, 3], &records[..], &[200, 205, 5, 200, 210, 6]].concat();
        let words: Vec<u8> = words.into_iter().flat_map(u64::to_le_bytes).collect();
        let mut binary = [MAGIC, &2_u32.to_le_bytes(), &words, b"arch\0sm_80sm_90aonetwo"].concat();
        let read: Vec<_> = images_in(&binary).unwrap().iter().map(|it| [it.arch, it.bytes].join(&b' ')).collect();
        assert_eq!(read, [&b"sm_80 one"[..], b"sm_90a two"]);
        binary[36] = 2;
        assert!(images_in(&binary).unwrap_err().to_string().contains("flags 0x2"));
        binary[24..32].fill(0xff);
        assert!(images_in(&binary).unwrap_err().to_string().contains("damaged"));
    }

    #[test]
    fn damage_is_an_error() {
        let whole = binary(2, b"code");
        assert!((1..whole.len()).all(|length| images_in(&whole[..length]).is_err()));
        // The size, the record's offset, the properties' offset and count, the image's offset and size, a key.
        for field in [8, 16, 40, 48, 56, 64, 72] {
            let mut damaged = whole.clone();
            damaged[field..field + 8].fill(0xff);
            assert!(images_in(&damaged).is_err(), "{field}");
        }
        let mut newer = whole;
        newer[4] = 9;
        assert!(images_in(&newer).unwrap_err().to_string().contains("version 9"));
    }
}
