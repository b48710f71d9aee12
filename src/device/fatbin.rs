//! The fatbin container: one image of device code for each architecture.
//!
//! NVIDIA does not document it. The layout here is checked against cuobjdump in the tests.

use super::symbols::cubin_toolkit;
use crate::base::text::size;
use crate::base::{Arch, Suffix, Version};
use anyhow::{Context, Result, ensure};
use std::borrow::Cow;
use std::io::Read;

const MAGIC: u32 = 0xBA55_ED50;
const HEADER_SIZE: usize = 16;
const MAX_DECOMPRESSED: u64 = 2_000_000_000;
/// No LZ4 block expands further than this.
const MAX_LZ4_RATIO: u64 = 255;

const FLAG_DEBUG: u64 = 0x2;
const FLAG_LZ4: u64 = 0x2000;
const FLAG_ZSTD: u64 = 0x8000;
pub(crate) const FLAG_EXACT: u64 = 0x10_0000;
const FLAG_FAMILY: u64 = 0x20_0000;

/// The form of the code in an [`Image`], from finished to least finished.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Sass,
    Lto,
    Ptx,
}

/// The code for one architecture.
#[derive(Clone, Copy, Debug)]
pub struct Image<'a> {
    pub kind: Kind,
    pub arch: Arch,
    /// The payload as stored, perhaps compressed.
    pub stored: &'a [u8],
    header: &'a [u8],
    flags: u64,
    format_version: (u16, u16),
    compressed_size: u32,
    decompressed_size: u64,
}

/// A parsed fatbin.
#[derive(Clone, Debug)]
pub struct Fatbin<'a> {
    pub bytes: &'a [u8],
    pub images: Vec<Image<'a>>,
}

fn field<const N: usize>(bytes: &[u8], offset: usize) -> Option<[u8; N]> {
    bytes.get(offset..)?.first_chunk().copied()
}

impl<'a> Fatbin<'a> {
    /// Reads the fatbin that `data` starts with.
    pub fn parse(data: &'a [u8]) -> Option<Self> {
        let header_size = usize::from(u16::from_le_bytes(field(data, 6)?));
        let body_size = usize::try_from(u64::from_le_bytes(field(data, 8)?)).ok()?;
        if u32::from_le_bytes(field(data, 0)?) != MAGIC || header_size < HEADER_SIZE {
            return None;
        }
        let bytes = data.get(..header_size.checked_add(body_size)?)?;
        let mut images = Vec::new();
        let mut rest = &bytes[header_size..];
        while !rest.is_empty() {
            let header_size = u32::from_le_bytes(field(rest, 4)?) as usize;
            let stored_size = usize::try_from(u64::from_le_bytes(field(rest, 8)?)).ok()?;
            let (header, after) = rest.split_at_checked(header_size)?;
            let (stored, after) = after.split_at_checked(stored_size)?;
            images.extend(Image::parse(header, stored)?);
            rest = after;
        }
        Some(Self { bytes, images })
    }

    /// Every fatbin in a section, where they lie end to end with padding between.
    pub fn all_in(mut section: &'a [u8]) -> impl Iterator<Item = Self> {
        std::iter::from_fn(move || {
            section = &section[section.iter().position(|&byte| byte != 0)?..];
            let fatbin = Self::parse(section)?;
            section = &section[fatbin.bytes.len()..];
            Some(fatbin)
        })
    }

    /// The image that a device link for `target` uses: the most finished, then the closest.
    pub fn best_for(&self, target: Arch) -> Option<&Image<'a>> {
        self.best_in(Version::OLDEST, target).or_else(|| self.best_in(Version::LINKS_ACROSS_TEGRA, target))
    }

    /// As [`Self::best_for`], with the nvlink of `release`.
    pub(crate) fn best_in(&self, release: Version, target: Arch) -> Option<&Image<'a>> {
        let serving =
            self.images.iter().filter(|image| image.arch.serves_in(release, target, image.kind != Kind::Sass));
        serving.min_by_key(|image| (image.kind, std::cmp::Reverse(image.arch)))
    }

    /// The architectures that it holds machine code for.
    pub fn sass_archs(&self) -> impl Iterator<Item = Arch> {
        let sass = self.images.iter().filter(|image| image.kind == Kind::Sass);
        sass.map(|image| image.arch)
    }

    /// The image whose symbols are cheapest to read.
    pub fn smallest_readable(&self) -> Option<&Image<'a>> {
        let readable = self.images.iter().filter(|image| image.kind != Kind::Lto);
        readable.min_by_key(|image| (image.kind, image.stored.len()))
    }

    /// The release that compiled it, read from a cubin, or else the oldest that could have.
    pub fn toolkit(&self) -> Result<Option<Version>> {
        Ok(match self.smallest_readable() {
            Some(image) if image.kind == Kind::Sass => cubin_toolkit(&image.code()?),
            image => image.and_then(Image::oldest_toolkit),
        })
    }

    /// As [`Self::toolkit`], but content with a lower bound where that saves decompressing.
    pub fn toolkit_at_least(&self) -> Option<Version> {
        let from_ptx = self.images.iter().find_map(Image::oldest_toolkit);
        from_ptx.or_else(|| self.toolkit().ok()?)
    }
}

impl<'a> Image<'a> {
    /// The outer `None` is damage, the inner one a kind of image that cudald has no use for.
    fn parse(header: &'a [u8], stored: &'a [u8]) -> Option<Option<Self>> {
        let flags = u64::from_le_bytes(field(header, 40)?);
        let kind = match u16::from_le_bytes(field(header, 0)?) {
            1 => Kind::Ptx,
            2 => Kind::Sass,
            8 => Kind::Lto,
            _ => return Some(None),
        };
        let suffix = match (flags & FLAG_EXACT, flags & FLAG_FAMILY) {
            (0, 0) => Suffix::None,
            (0, _) => Suffix::Family,
            _ => Suffix::Exact,
        };
        Some(Some(Self {
            kind,
            arch: Arch { number: u32::from_le_bytes(field(header, 28)?), suffix },
            stored,
            header,
            flags,
            format_version: (u16::from_le_bytes(field(header, 26)?), u16::from_le_bytes(field(header, 24)?)),
            compressed_size: u32::from_le_bytes(field(header, 16)?),
            decompressed_size: field(header, 56).map_or(0, u64::from_le_bytes),
        }))
    }

    /// Whether it may go into a device link for `target`.
    pub fn serves(&self, target: Arch) -> bool {
        self.arch.serves(target, self.kind != Kind::Sass)
    }

    /// Whether it was compiled with `-G`.
    pub fn is_debug(&self) -> bool {
        self.flags & FLAG_DEBUG != 0
    }

    /// The options with which this PTX is to be compiled; `None` if the header has no room for them.
    pub(crate) fn ptxas_options(&self) -> Option<&'a [u8]> {
        let number = |offset| field(self.header, offset).map(|bytes| u32::from_le_bytes(bytes) as usize);
        let descriptor = number(20).filter(|&offset| offset != 0)?;
        self.header.get(number(descriptor)?..)?.get(..number(descriptor + 4)?)
    }

    /// The name that nvcc's `code=` gives it.
    pub fn name(&self) -> String {
        let prefix = match self.kind {
            Kind::Sass => "sm",
            Kind::Lto => "lto",
            Kind::Ptx => "compute",
        };
        format!("{prefix}_{}", self.arch.short_name())
    }

    /// The first release that wrote this version of PTX.
    fn oldest_toolkit(&self) -> Option<Version> {
        match (self.kind, self.format_version) {
            (Kind::Ptx, (8, minor @ 6..)) => Some(Version::new(12, u32::from(minor) + 1)),
            (Kind::Ptx, (major @ 7.., minor)) => Some(Version::new(u32::from(major) + 4, minor.into())),
            _ => None,
        }
    }

    /// The cubin or PTX text.
    pub fn code(&self) -> Result<Cow<'a, [u8]>> {
        if self.flags & (FLAG_LZ4 | FLAG_ZSTD) == 0 {
            return Ok(Cow::Borrowed(self.stored));
        }
        let expected = self.decompressed_size;
        ensure!(
            expected <= MAX_DECOMPRESSED,
            "its {} code decompresses to more than {}",
            self.name(),
            size(MAX_DECOMPRESSED)
        );
        self.decompress(expected).map(Cow::Owned).with_context(|| format!("its {} code is damaged", self.name()))
    }

    fn decompress(&self, expected: u64) -> Option<Vec<u8>> {
        let packed = self.stored.get(..self.compressed_size as usize)?;
        // The stated size is not trusted with more memory than the payload could fill.
        let plausible = expected <= packed.len() as u64 * MAX_LZ4_RATIO;
        match (self.flags & FLAG_LZ4 != 0, plausible) {
            (true, true) => lz4_flex::block::decompress(packed, expected as usize).ok(),
            (true, false) => None,
            (false, true) => zstd::bulk::decompress(packed, expected as usize).ok(),
            (false, false) => {
                let mut code = Vec::new();
                let decoder = zstd::Decoder::with_buffer(packed).ok()?;
                decoder.take(expected).read_to_end(&mut code).ok()?;
                Some(code)
            }
        }
    }
}
