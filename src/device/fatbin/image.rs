//! Reading the images of a fatbin's entry.

use super::Unknown;
use super::layout::{self, BODY_SIZE, FLAGS, PAYLOAD_OFFSET};
use crate::base::text::size;
use crate::base::{Arch, Suffix, Version};
use crate::device::symbols::cubin_toolkit;
use anyhow::{Context, Result, ensure};
use std::borrow::Cow;
use std::io::Read;

const MAX_DECOMPRESSED: usize = 2_000_000_000;
/// No LZ4 block expands further than this.
const MAX_LZ4_RATIO: usize = 255;
/// Reading an image of a concatenated entry decompresses them all, so their number must be bounded.
const MAX_CONCATENATED: usize = 128;

/// The form of the code in an [`Image`], from finished to least finished.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Kind {
    Sass,
    Lto,
    Ptx,
    /// Tile IR. The driver compiles it, and it takes no part in a device link.
    Tile,
}

impl Kind {
    /// Whether cudald can read the symbols of such code.
    pub fn is_readable(self) -> bool {
        matches!(self, Self::Sass | Self::Ptx)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Compression {
    None,
    Lz4,
    Zstd,
}

/// The code for one architecture.
#[derive(Clone, Copy, Debug)]
pub struct Image<'a> {
    pub kind: Kind,
    pub arch: Arch,
    pub compression: Compression,
    /// The bytes of its payload as stored, or its share of a concatenated one.
    pub size: usize,
    /// The entry that holds it, header and payload. Concatenated images share one.
    pub entry: &'a [u8],
    pub(super) header: &'a [u8],
}

impl<'a> Image<'a> {
    /// Adds the images of `entry`, whose sizes the caller has checked.
    pub(super) fn read_entry(entry: &'a [u8], images: &mut Vec<Self>) -> Result<(), Unknown> {
        let (header, payload) = entry.split_at(PAYLOAD_OFFSET.size_in(entry));
        let compression = match FLAGS.of(header) & layout::FLAGS_COMPRESSED {
            0 => Compression::None,
            layout::FLAG_LZ4 => Compression::Lz4,
            layout::FLAG_ZSTD => Compression::Zstd,
            other => return Err(Unknown::Compression(other)),
        };
        let image = |header, size| {
            let (kind, arch) = identify(header)?;
            Ok(Self { kind, arch, compression, size, entry, header })
        };
        let first = images.len();
        if layout::KIND.of(header) == layout::KIND_CONCATENATED {
            check_flags(header, 0)?;
            let total = layout::ORIGINAL_SIZE.size_in(header).max(1);
            for member in members(header).ok_or(Unknown::Layout)? {
                let share = payload.len() as u128 * u128::from(BODY_SIZE.of(member)) / total as u128;
                images.push(image(member, share as usize)?);
            }
        } else {
            images.push(image(header, payload.len())?);
        }
        let is_piece = |image: &Self| layout::KIND.of(image.header) == layout::KIND_RELOCATABLE_PTX;
        if images[first..].iter().any(is_piece) { Err(Unknown::RelocatablePtx) } else { Ok(()) }
    }

    /// Whether it shares its entry with other images. Drivers from before CUDA 13.4 cannot load it then.
    pub fn is_concatenated(&self) -> bool {
        layout::KIND.of(self.entry) == layout::KIND_CONCATENATED
    }

    /// Whether it may go into a device link for `target`, whatever the release.
    pub fn serves(&self, target: Arch) -> bool {
        self.serves_in(Version::OLDEST, target)
    }

    pub(crate) fn serves_in(&self, release: Version, target: Arch) -> bool {
        self.kind != Kind::Tile && self.arch.serves_in(release, target, self.kind != Kind::Sass)
    }

    /// Whether `gpu` can use it. For Orin that depends on the release that compiled it.
    pub fn runs_on(&self, gpu: Arch) -> bool {
        let release = || cubin_toolkit(&self.code().ok()?);
        self.arch.runs_on(gpu, self.kind != Kind::Sass)
            || self.arch.runs_on_newer_orin(gpu) && release() >= Some(Version::LINKS_ACROSS_TEGRA)
    }

    /// Whether it was compiled with `-G`.
    pub fn is_debug(&self) -> bool {
        FLAGS.of(self.header) & layout::FLAG_DEBUG != 0
    }

    /// The options with which this PTX is to be compiled; `None` if the header has no room for them.
    pub(crate) fn ptxas_options(&self) -> Option<&'a [u8]> {
        self.header.get(layout::options(self.header)?)
    }

    /// The name that nvcc's `code=` gives it, and `tile_N` for Tile IR.
    pub fn name(&self) -> String {
        let prefix = match self.kind {
            Kind::Sass => "sm",
            Kind::Lto => "lto",
            Kind::Ptx => "compute",
            Kind::Tile => "tile",
        };
        format!("{prefix}_{}", self.arch.short_name())
    }

    /// The major and minor version of PTX that it is written in.
    pub fn ptx_version(&self) -> Option<(u16, u16)> {
        (self.kind == Kind::Ptx).then(|| code_version(self.header))
    }

    /// The first release that wrote this version of PTX, and so the first whose driver compiles it.
    pub fn oldest_toolkit(&self) -> Option<Version> {
        match self.ptx_version()? {
            (8, minor @ 6..) => Some(Version::new(12, u32::from(minor) + 1)),
            (major @ 7.., minor) => Some(Version::new(u32::from(major) + 4, minor.into())),
            _ => None,
        }
    }

    /// The cubin, PTX text or Tile IR. Zero bytes may follow it.
    pub fn code(&self) -> Result<Cow<'a, [u8]>> {
        let payload = self.payload()?;
        Ok(if self.is_concatenated() { self.part_of(&payload)?.to_vec().into() } else { payload })
    }

    /// Its code within the decompressed payload of its entry.
    pub(super) fn part_of<'p>(&self, payload: &'p [u8]) -> Result<&'p [u8]> {
        if !self.is_concatenated() {
            return Ok(payload);
        }
        let from_start = payload.get(PAYLOAD_OFFSET.size_in(self.header)..);
        from_start.and_then(|code| code.get(..BODY_SIZE.size_in(self.header))).with_context(|| self.damage())
    }

    /// The payload of its entry, decompressed.
    pub(super) fn payload(&self) -> Result<Cow<'a, [u8]>> {
        let (header, stored) = self.entry.split_at(PAYLOAD_OFFSET.size_in(self.entry));
        if self.compression == Compression::None {
            return Ok(stored.into());
        }
        let expected = layout::ORIGINAL_SIZE.size_in(header);
        let limit = MAX_DECOMPRESSED;
        ensure!(expected <= limit, "its {} code decompresses to more than {}", self.name(), size(limit as u64));
        let packed = stored.get(..layout::COMPRESSED_SIZE.size_in(header));
        let code = packed.and_then(|packed| decompress(self.compression, packed, expected));
        code.map(Cow::Owned).with_context(|| self.damage())
    }

    fn damage(&self) -> String {
        format!("its {} code is damaged", self.name())
    }
}

/// What the header of one image says that it is.
fn identify(header: &[u8]) -> Result<(Kind, Arch), Unknown> {
    let kind = match layout::KIND.of(header) {
        layout::KIND_PTX | layout::KIND_RELOCATABLE_PTX => Kind::Ptx,
        layout::KIND_CUBIN => Kind::Sass,
        layout::KIND_LTO => Kind::Lto,
        layout::KIND_TILE => Kind::Tile,
        other => return Err(Unknown::Kind(other)),
    };
    let version = layout::ENTRY_VERSION.of(header);
    if version != layout::KNOWN_ENTRY_VERSION {
        return Err(Unknown::EntryVersion(version));
    }
    check_flags(header, if kind == Kind::Lto { layout::FLAG_SCRAMBLED } else { 0 })?;
    let (major, minor) = code_version(header);
    if kind == Kind::Sass && (major, minor) > layout::NEWEST_CUBIN {
        return Err(Unknown::CubinVersion(major, minor));
    }
    if header.len() < FLAGS.0.end || kind != Kind::Lto && layout::KEY.of(header) != 0 {
        return Err(Unknown::Layout);
    }
    let suffix = match FLAGS.of(header) & (layout::FLAG_EXACT | layout::FLAG_FAMILY) {
        0 if kind == Kind::Sass && layout::has_exact_attribute(header) => Suffix::Exact,
        0 => Suffix::None,
        layout::FLAG_FAMILY => Suffix::Family,
        _ => Suffix::Exact,
    };
    Ok((kind, Arch { number: layout::ARCH.of(header) as u32, suffix }))
}

fn check_flags(header: &[u8], also_known: u64) -> Result<(), Unknown> {
    match FLAGS.of(header) & !(layout::KNOWN_FLAGS | layout::FLAGS_COMPRESSED | also_known) {
        0 => Ok(()),
        unknown => Err(Unknown::Flags(unknown)),
    }
}

fn code_version(header: &[u8]) -> (u16, u16) {
    (layout::CODE_MAJOR.of(header) as u16, layout::CODE_MINOR.of(header) as u16)
}

/// The images' headers in the header of a concatenated entry; `None` unless they fill its table exactly.
fn members(header: &[u8]) -> Option<Vec<&[u8]>> {
    let table = header.get(layout::ENTRY_HEADER_SIZE..)?;
    let count = layout::IMAGE_COUNT.size_in(table);
    let is_usual = layout::EXTRA_OFFSET.size_in(header) == layout::ENTRY_HEADER_SIZE
        && layout::TABLE_SIZE.size_in(table) == table.len()
        && layout::KEY.of(header) == 0;
    if !is_usual || !(1..=MAX_CONCATENATED).contains(&count) {
        return None;
    }
    let mut rest = table.get(layout::EXTRA_SIZE..)?;
    let mut members = Vec::new();
    for _ in 0..count {
        let member = rest.split_off(..layout::size_in_table(rest))?;
        let end = PAYLOAD_OFFSET.of(member).checked_add(BODY_SIZE.of(member))?;
        if end > layout::ORIGINAL_SIZE.of(header) || FLAGS.of(member) & layout::FLAGS_COMPRESSED != 0 {
            return None;
        }
        members.push(member);
    }
    rest.is_empty().then_some(members)
}

fn decompress(compression: Compression, packed: &[u8], expected: usize) -> Option<Vec<u8>> {
    // The stated size is not trusted with more memory than the payload could fill.
    let is_plausible = expected <= packed.len() * MAX_LZ4_RATIO;
    match (compression == Compression::Lz4, is_plausible) {
        (true, true) => lz4_flex::block::decompress(packed, expected).ok(),
        (true, false) => None,
        (false, true) => zstd::bulk::decompress(packed, expected).ok(),
        (false, false) => {
            let mut code = Vec::new();
            let decoder = zstd::Decoder::with_buffer(packed).ok()?;
            decoder.take(expected as u64).read_to_end(&mut code).ok()?;
            Some(code)
        }
    }
}
