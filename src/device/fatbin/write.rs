//! Writing fatbins: [`header`], and then entries that are kept, rewritten or new.

use super::layout::{self, ALIGNMENT, BODY_SIZE, ENTRY_HEADER_SIZE, FLAGS, HEADER_SIZE, PAYLOAD_OFFSET};
use super::{Compression, Fatbin, Image, Kind, Unknown};
use crate::base::{Arch, Suffix};
use crate::device::symbols::cubin_toolkit;
use anyhow::{Context, Result, ensure};
use object::elf::Ident;
use std::borrow::Cow;
use std::mem::offset_of;
use zstd::zstd_safe::CParameter;

/// Every driver that runs CUDA 13 reads zstd. CUDA 12 runs on drivers from before 12.4, which do not.
const FIRST_WITH_ZSTD: u32 = 13;
/// The lowest levels whose results stay below the sizes that fatbinary reaches.
const LZ4_LEVEL: i32 = 4;
const ZSTD_LEVEL: i32 = 8;
/// Gives that level the search of level 10 without its 20 MB of tables, to find similar modules far apart.
const ZSTD_SEARCH: [CParameter; 2] = [CParameter::SearchLog(5), CParameter::WindowLog(22)];
/// What nvcc records with relocatable PTX.
const RELOCATABLE_PTX: &[u8] = b"--compile-only  ";

/// How to store a payload, with the level of compression.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Packing {
    Plain,
    Lz4(i32),
    Zstd(i32),
}

impl Packing {
    /// That format at a level quick enough for a link.
    pub fn quick(compression: Compression) -> Self {
        match compression {
            Compression::None => Self::Plain,
            Compression::Lz4 => Self::Lz4(LZ4_LEVEL),
            Compression::Zstd => Self::Zstd(ZSTD_LEVEL),
        }
    }

    /// That format at levels for code that NVIDIA's tools had compressed: a usual one, and the highest.
    pub fn again(compression: Compression) -> [Self; 2] {
        match compression {
            Compression::None => [Self::Plain; 2],
            Compression::Lz4 => [Self::Lz4(9), Self::Lz4(12)],
            Compression::Zstd => [Self::Zstd(ZSTD_LEVEL), Self::Zstd(19)],
        }
    }

    /// The flag of this format, and `code` in it.
    fn pack(self, code: &[u8]) -> Result<(u64, Cow<'_, [u8]>)> {
        Ok(match self {
            Self::Plain => (0, code.into()),
            Self::Lz4(level) => {
                let mode = lz4::block::CompressionMode::HIGHCOMPRESSION(level);
                (layout::FLAG_LZ4, lz4::block::compress(code, Some(mode), false)?.into())
            }
            Self::Zstd(level) => {
                let mut compressor = zstd::bulk::Compressor::new(level)?;
                if level == ZSTD_LEVEL {
                    ZSTD_SEARCH.into_iter().try_for_each(|parameter| compressor.set_parameter(parameter))?;
                }
                (layout::FLAG_ZSTD, compressor.compress(code)?.into())
            }
        })
    }
}

/// An entry of a fatbin. To keep it, copy its `bytes`.
#[derive(Clone, Debug)]
pub struct Entry<'a> {
    /// Header and payload.
    pub bytes: &'a [u8],
    /// One, unless the entry is concatenated.
    pub images: Vec<Image<'a>>,
}

impl<'a> Fatbin<'a> {
    /// Its entries, to write another fatbin from. An entry that cudald does not understand may
    /// depend on the others, so a fatbin with one must be copied whole.
    pub fn entries(&self) -> Result<Vec<Entry<'a>>, Unknown> {
        let groups = self.images.chunk_by(|one, next| std::ptr::eq(one.entry, next.entry));
        let entries = groups.map(|images| Entry { bytes: images[0].entry, images: images.to_vec() });
        self.unknown.map_or_else(|| Ok(entries.collect()), Err)
    }
}

impl<'a> Entry<'a> {
    pub fn compression(&self) -> Compression {
        self.images[0].compression
    }

    /// The bytes of its code when decompressed, by its header.
    pub fn code_size(&self) -> usize {
        layout::ORIGINAL_SIZE.size_in(&self.bytes[..PAYLOAD_OFFSET.size_in(self.bytes)]).max(self.bytes.len())
    }

    /// Whether [`Self::rewritten`] can write it. LTO IR is scrambled, and old headers lack a field.
    pub fn is_rewritable(&self) -> bool {
        let is_rewritable = |image: &Image| image.kind != Kind::Lto && image.header.len() >= ENTRY_HEADER_SIZE;
        self.images.iter().all(is_rewritable) && self.bytes.len() < i32::MAX as usize / 2
    }

    /// The best format that every driver of its toolkit reads.
    pub fn best_compression(&self) -> Compression {
        let image = &self.images[0];
        let release = || image.oldest_toolkit().or_else(|| cubin_toolkit(&image.code().ok()?));
        let reads_zstd = image.compression == Compression::Zstd
            || image.kind == Kind::Tile
            || release().is_some_and(|release| release.major >= FIRST_WITH_ZSTD);
        if reads_zstd { Compression::Zstd } else { Compression::Lz4 }
    }

    /// This entry stored as `packing` says, with the code that `edit` returns for each image. An
    /// image for which it returns `None` is left out; without any, the result has no bytes.
    pub fn rewritten(
        &self,
        packing: Packing,
        mut edit: impl for<'c> FnMut(&Image<'a>, &'c [u8]) -> Option<Cow<'c, [u8]>>,
    ) -> Result<Vec<u8>> {
        ensure!(self.is_rewritable(), "its {} code cannot be rewritten", self.images[0].name());
        let payload = self.images[0].payload()?;
        let mut kept = Vec::new();
        for image in &self.images {
            kept.extend(edit(image, image.part_of(&payload)?).map(|code| (image.header, code)));
        }
        // fatbinary concatenates only several images, and only to compress them.
        if kept.len() < 2 || packing == Packing::Plain {
            return kept.iter().try_fold(Vec::new(), |out, (header, code)| append_entry(out, header, code, packing));
        }
        let (mut header, mut payload) = (self.bytes[..ENTRY_HEADER_SIZE + layout::EXTRA_SIZE].to_vec(), Vec::new());
        for (member, code) in &kept {
            let (start, offset) = (header.len(), u32::try_from(payload.len()).context("an entry is too large")?);
            header.extend(*member);
            append_padded(&mut payload, code);
            PAYLOAD_OFFSET.set(&mut header[start..], offset.into());
            BODY_SIZE.set(&mut header[start..], code.len().next_multiple_of(ALIGNMENT) as u64);
        }
        let table = &mut header[ENTRY_HEADER_SIZE..];
        layout::IMAGE_COUNT.set(table, kept.len() as u64);
        layout::TABLE_SIZE.set(table, table.len() as u64);
        append_entry(Vec::new(), &header, &payload, packing)
    }
}

fn append_padded(out: &mut Vec<u8>, bytes: &[u8]) {
    out.extend_from_slice(bytes);
    out.resize(out.len() + bytes.len().next_multiple_of(ALIGNMENT) - bytes.len(), 0);
}

/// Appends `code` under a copy of `header` that has the new sizes.
fn append_entry(mut out: Vec<u8>, header: &[u8], code: &[u8], packing: Packing) -> Result<Vec<u8>> {
    let (flag, payload) = packing.pack(code)?;
    let (compressed_size, original_size) = if flag == 0 { (0, 0) } else { (payload.len(), code.len()) };
    let start = out.len();
    out.extend(header);
    let new = &mut out[start..];
    PAYLOAD_OFFSET.set(new, header.len() as u64);
    BODY_SIZE.set(new, payload.len().next_multiple_of(ALIGNMENT) as u64);
    layout::COMPRESSED_SIZE.set(new, u32::try_from(compressed_size).context("an entry is too large")?.into());
    FLAGS.set(new, FLAGS.of(header) & !layout::FLAGS_COMPRESSED | flag);
    layout::ORIGINAL_SIZE.set(new, original_size as u64);
    append_padded(&mut out, &payload);
    Ok(out)
}

/// The header of a fatbin whose entries have `size` bytes in all.
pub(crate) fn header(size: usize) -> Vec<u8> {
    let mut header = vec![0; HEADER_SIZE];
    layout::MAGIC.set(&mut header, layout::KNOWN_MAGIC);
    layout::VERSION.set(&mut header, layout::KNOWN_VERSION);
    layout::BODY_OFFSET.set(&mut header, HEADER_SIZE as u64);
    BODY_SIZE.set(&mut header, size as u64);
    header
}

/// The header of a new entry that holds `cubin` uncompressed.
pub(crate) fn cubin_header(arch: Arch, cubin: &[u8], is_debug: bool) -> Vec<u8> {
    let abi = cubin.get(offset_of!(Ident, abi_version)).copied().unwrap_or_default();
    let flags = if is_debug { layout::FLAG_DEBUG } else { 0 };
    entry_header(layout::KIND_CUBIN, arch, (1, abi.into()), flags, cubin.len())
}

/// The header of a new entry that holds `size` bytes of relocatable PTX uncompressed.
pub(crate) fn ptx_header(arch: Arch, version: (u16, u16), size: usize) -> Vec<u8> {
    let mut header = entry_header(layout::KIND_PTX, arch, version, 0, size);
    let mut extra = [0; layout::EXTRA_SIZE];
    layout::OPTIONS_OFFSET.set(&mut extra, (ENTRY_HEADER_SIZE + layout::EXTRA_SIZE) as u64);
    layout::OPTIONS_SIZE.set(&mut extra, RELOCATABLE_PTX.len() as u64);
    append_padded(&mut header, &[&extra, RELOCATABLE_PTX, b"\0"].concat());
    let length = header.len() as u64;
    layout::EXTRA_OFFSET.set(&mut header, ENTRY_HEADER_SIZE as u64);
    PAYLOAD_OFFSET.set(&mut header, length);
    header
}

fn entry_header(kind: u64, arch: Arch, (major, minor): (u16, u16), flags: u64, size: usize) -> Vec<u8> {
    let suffix = match arch.suffix {
        Suffix::None => 0,
        Suffix::Family => layout::FLAG_FAMILY,
        Suffix::Exact => layout::FLAG_EXACT,
    };
    let mut header = vec![0; ENTRY_HEADER_SIZE];
    for (field, value) in [
        (layout::KIND, kind),
        (layout::ENTRY_VERSION, layout::KNOWN_ENTRY_VERSION),
        (PAYLOAD_OFFSET, ENTRY_HEADER_SIZE as u64),
        (BODY_SIZE, size as u64),
        (layout::CODE_MAJOR, major.into()),
        (layout::CODE_MINOR, minor.into()),
        (layout::ARCH, arch.number.into()),
        (FLAGS, layout::FLAGS_64_BIT_LINUX | suffix | flags),
    ] {
        field.set(&mut header, value);
    }
    header
}

/// A fatbin as assembly, for payloads that lie in files. Each entry is a header and the directives
/// that give its payload. The assembler fills in the sizes.
pub(crate) fn assembly(entries: &[(Vec<u8>, String)]) -> String {
    let bytes = |bytes: &[u8]| bytes.iter().map(u8::to_string).collect::<Vec<_>>().join(",");
    let part = |header: &[u8], body: &str, (start, end): (u8, u8)| {
        let (before, after) = (bytes(&header[..BODY_SIZE.0.start]), bytes(&header[BODY_SIZE.0.end..]));
        let after = if after.is_empty() { after } else { format!(".byte {after}\n") };
        format!(".byte {before}\n.8byte {end}f - {start}f\n{after}{start}:\n{body}\n.balign {ALIGNMENT}\n{end}:")
    };
    let entries: Vec<_> = entries.iter().map(|(header, payload)| part(header, payload, (3, 4))).collect();
    part(&header(0), &entries.join("\n"), (1, 2))
}
