//! The fatbin container: one image of device code for each architecture.
//!
//! NVIDIA does not document it. `layout` has what is known, which the tests check against cuobjdump.

mod image;
mod layout;
#[cfg(test)]
mod tests;
mod write;

pub use image::{Compression, Image, Kind};
pub(crate) use layout::HEADER_SIZE;
pub use write::{Entry, Packing};
pub(crate) use write::{assembly, cubin_header, header, ptx_header};

use super::symbols::cubin_toolkit;
use crate::base::{Arch, Version};
use anyhow::Result;
use std::fmt;

/// A parsed fatbin.
#[derive(Clone, Debug)]
pub struct Fatbin<'a> {
    pub bytes: &'a [u8],
    /// The images that cudald understands.
    pub images: Vec<Image<'a>>,
    /// The first thing that it does not. The fatbin may then hold any code besides `images`.
    pub unknown: Option<Unknown>,
}

/// A part of the format that a later release may bring.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Unknown {
    Version(u64),
    EntryVersion(u64),
    Kind(u64),
    Flags(u64),
    Compression(u64),
    CubinVersion(u16, u16),
    Layout,
    /// Each such image is one module of a device link. How the driver joins them is not known.
    RelocatablePtx,
}

impl fmt::Display for Unknown {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Version(version) => write!(f, "a fatbin of unknown version {version}"),
            Self::EntryVersion(version) => write!(f, "a fatbin entry of unknown version {version:#x}"),
            Self::Kind(kind) => write!(f, "a fatbin entry of unknown kind {kind:#x}"),
            Self::Flags(flags) => write!(f, "a fatbin entry with unknown flags {flags:#x}"),
            Self::Compression(flags) => write!(f, "a fatbin entry with unknown compression {flags:#x}"),
            Self::CubinVersion(major, minor) => write!(f, "a cubin of unknown version {major}.{minor}"),
            Self::Layout => write!(f, "a fatbin of unknown layout"),
            Self::RelocatablePtx => write!(f, "PTX that the driver links (nvcc --relocatable-ptx)"),
        }
    }
}

impl std::error::Error for Unknown {}

impl<'a> Fatbin<'a> {
    /// Reads the fatbin that `data` starts with; `None` if there is none, or it is damaged.
    pub fn parse(data: &'a [u8]) -> Option<Self> {
        if layout::MAGIC.of(data) != layout::KNOWN_MAGIC {
            return None;
        }
        let (version, header_size) = (layout::VERSION.of(data), layout::BODY_OFFSET.size_in(data));
        let bytes = layout::with_body(data, header_size).map(|(bytes, _)| bytes);
        let unread = |bytes, unknown| Some(Self { bytes, images: Vec::new(), unknown: Some(unknown) });
        if version != layout::KNOWN_VERSION {
            return unread(bytes.unwrap_or(data), Unknown::Version(version));
        }
        if header_size != HEADER_SIZE {
            return unread(bytes?, Unknown::Layout);
        }
        let mut fatbin = Self { bytes: bytes?, images: Vec::new(), unknown: None };
        let mut rest = &fatbin.bytes[HEADER_SIZE..];
        while !rest.is_empty() {
            let version = layout::ENTRY_VERSION.of(rest.get(..HEADER_SIZE)?);
            if version != layout::KNOWN_ENTRY_VERSION {
                // Its sizes may lie elsewhere, so the next entry cannot be found.
                fatbin.unknown.get_or_insert(Unknown::EntryVersion(version));
                break;
            }
            let (entry, after) = layout::with_body(rest, layout::PAYLOAD_OFFSET.size_in(rest))?;
            if let Err(unknown) = Image::read_entry(entry, &mut fatbin.images) {
                fatbin.unknown.get_or_insert(unknown);
            }
            rest = after;
        }
        Some(fatbin)
    }

    /// The fatbins of a section, where they lie end to end with padding between, up to any damage.
    pub fn all_in(mut section: &'a [u8]) -> impl Iterator<Item = Self> {
        std::iter::from_fn(move || {
            section = &section[section.iter().position(|&byte| byte != 0)?..];
            let fatbin = Self::parse(section)?;
            section = &section[fatbin.bytes.len()..];
            Some(fatbin)
        })
    }

    /// The first thing in a section that cudald does not understand, bytes that are no fatbin included.
    pub fn unknown_in(section: &[u8]) -> Option<Unknown> {
        let mut end = 0;
        for fatbin in Fatbin::all_in(section) {
            if fatbin.unknown.is_some() {
                return fatbin.unknown;
            }
            end = fatbin.bytes.as_ptr_range().end.addr() - section.as_ptr().addr();
        }
        section[end..].iter().any(|&byte| byte != 0).then_some(Unknown::Layout)
    }

    /// Whether it is known to hold no code.
    pub fn is_empty(&self) -> bool {
        self.images.is_empty() && self.unknown.is_none()
    }

    /// The image that a device link for `target` uses: the most finished, then the closest.
    pub fn best_for(&self, target: Arch) -> Option<&Image<'a>> {
        self.best_in(Version::OLDEST, target).or_else(|| self.best_in(Version::LINKS_ACROSS_TEGRA, target))
    }

    /// As [`Self::best_for`], with the nvlink of `release`.
    pub fn best_in(&self, release: Version, target: Arch) -> Option<&Image<'a>> {
        let serving = self.images.iter().filter(|image| image.serves_in(release, target));
        serving.min_by_key(|image| (image.kind, std::cmp::Reverse(image.arch)))
    }

    /// The architectures that it holds machine code for.
    pub fn sass_archs(&self) -> impl Iterator<Item = Arch> {
        let sass = self.images.iter().filter(|image| image.kind == Kind::Sass);
        sass.map(|image| image.arch)
    }

    /// The image whose symbols are cheapest to read. None speaks for a fatbin with an unknown part.
    pub fn smallest_readable(&self) -> Option<&Image<'a>> {
        if self.unknown.is_some() { None } else { self.smallest_known() }
    }

    pub(super) fn smallest_known(&self) -> Option<&Image<'a>> {
        let readable = self.images.iter().filter(|image| image.kind.is_readable());
        readable.min_by_key(|image| (image.kind, image.size))
    }

    /// The release that compiled it, read from a cubin, or else the oldest that could have.
    pub fn toolkit(&self) -> Result<Option<Version>> {
        Ok(match self.smallest_known() {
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
