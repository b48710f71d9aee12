//! Making fatbins smaller: leaving out images, and compressing the rest.

use super::fatbin::{Fatbin, Image, Kind};
use super::symbols::cubin_toolkit;
use crate::base::Arch;
use std::io;
use std::ops::Range;
use zstd::zstd_safe::CParameter;

/// Where a fatbin's header has the size of all its entries.
const BODY_SIZE: Range<usize> = 8..16;
const HEADER_SIZE: Range<usize> = 6..8;
/// Fields of an entry's header.
const ENTRY_SIZE: Range<usize> = 4..8;
const STORED_SIZE: Range<usize> = 8..16;
const COMPRESSED_SIZE: Range<usize> = 16..20;
const FORMAT_MAJOR: Range<usize> = 26..28;
const FLAGS: Range<usize> = 40..48;
const ORIGINAL_SIZE: Range<usize> = 56..64;

const FLAG_LZ4: u64 = 0x2000;
const FLAG_ZSTD: u64 = 0x8000;
/// These two, and the formats that fatbinary no longer writes.
const FLAGS_COMPRESSED: u64 = 0xf000;
/// Every driver that runs CUDA 13 reads zstd. CUDA 12 runs on drivers from before 12.4, which do not.
const FIRST_WITH_ZSTD: u32 = 13;
/// The version of PTX that came with it.
const FIRST_PTX_WITH_ZSTD: u64 = 9;
/// The lowest levels whose results stay below the sizes that fatbinary reaches.
const LZ4_LEVEL: i32 = 4;
const ZSTD_LEVEL: i32 = 8;
/// Level 10's search without its 20 MB of tables. It makes up for cudald's order of modules, which parts similar ones.
const ZSTD_SEARCH: [CParameter; 2] = [CParameter::SearchLog(5), CParameter::WindowLog(22)];

/// What to do with the fatbins of a link.
#[derive(Clone, Debug, Default, Hash)]
pub(crate) struct Policy {
    pub compress: bool,
    /// The GPUs to keep code for; all if empty.
    pub gpus: Vec<Arch>,
}

/// An image as it is stored.
#[derive(Clone, Copy)]
pub(crate) struct Entry<'a> {
    pub header: &'a [u8],
    pub payload: &'a [u8],
    /// `None` for a kind that cudald does not know, and so keeps as it is.
    image: Option<Image<'a>>,
}

fn number(bytes: &[u8], field: Range<usize>) -> u64 {
    bytes.get(field).unwrap_or_default().iter().rev().fold(0, |number, &byte| number << 8 | u64::from(byte))
}

fn set_number(bytes: &mut [u8], field: Range<usize>, number: usize) {
    let length = field.len();
    bytes[field].copy_from_slice(&(number as u64).to_le_bytes()[..length]);
}

/// The entries of a fatbin, whose sizes parsing has checked.
pub(crate) fn entries<'a>(fatbin: &Fatbin<'a>) -> Vec<Entry<'a>> {
    let mut rest = &fatbin.bytes[number(fatbin.bytes, HEADER_SIZE) as usize..];
    let mut images = fatbin.images.iter().copied().peekable();
    let next = || {
        let (header, after) = rest.split_at_checked(number(rest, ENTRY_SIZE) as usize).filter(|_| !rest.is_empty())?;
        let (payload, after) = after.split_at_checked(number(header, STORED_SIZE) as usize)?;
        rest = after;
        Some(Entry { header, payload, image: images.next_if(|image| std::ptr::eq(image.stored, payload)) })
    };
    std::iter::from_fn(next).collect()
}

/// The header of `fatbin`, for entries of `size` bytes in all.
pub(crate) fn header_for(fatbin: &Fatbin, size: usize) -> Vec<u8> {
    let mut header = fatbin.bytes[..number(fatbin.bytes, HEADER_SIZE) as usize].to_vec();
    set_number(&mut header, BODY_SIZE, size);
    header
}

/// The image of one kind that is closest to `gpu`, of those that it can use.
fn closest(fatbin: &Fatbin, kind: Kind, gpu: Arch) -> Option<(Kind, Arch)> {
    let usable = fatbin.images.iter().filter(|image| image.kind == kind && image.arch.runs_on(gpu, kind != Kind::Sass));
    usable.map(|image| (kind, image.arch)).max()
}

/// What the driver loads of `fatbin` on `gpu`: machine code, or else PTX.
pub(crate) fn loaded_on(fatbin: &Fatbin, gpu: Arch) -> Option<(Kind, Arch)> {
    closest(fatbin, Kind::Sass, gpu).or_else(|| closest(fatbin, Kind::Ptx, gpu))
}

impl Policy {
    /// The entries of `fatbin` that stay. LTO IR does, since libraries such as cuFFT link it at run time.
    pub(crate) fn kept<'a>(&self, fatbin: &Fatbin<'a>) -> Vec<Entry<'a>> {
        let wanted = self.gpus.iter().flat_map(|&gpu| [loaded_on(fatbin, gpu), closest(fatbin, Kind::Lto, gpu)]);
        let wanted: Vec<_> = wanted.flatten().collect();
        let stays = |image: Image| self.gpus.is_empty() || wanted.contains(&(image.kind, image.arch));
        entries(fatbin).into_iter().filter(|entry| entry.image.is_none_or(stays)).collect()
    }

    pub(crate) fn compresses(&self, entry: &Entry) -> bool {
        self.compress
            && entry.header.len() >= ORIGINAL_SIZE.end
            && number(entry.header, FLAGS) & FLAGS_COMPRESSED == 0
            && entry.payload.len() < i32::MAX as usize / 2
            && entry.image.is_some_and(|image| image.kind != Kind::Lto)
    }

    /// Whether it would change `fatbin`.
    pub(crate) fn changes(&self, fatbin: &Fatbin) -> bool {
        let kept = self.kept(fatbin);
        kept.len() < entries(fatbin).len() || kept.iter().any(|entry| self.compresses(entry))
    }
}

impl Entry<'_> {
    /// Its header and payload, in the best format that every driver of its toolkit reads.
    pub(crate) fn compressed(&self) -> io::Result<Vec<u8>> {
        let allows_zstd = match self.image.map(|image| image.kind) {
            Some(Kind::Ptx) => number(self.header, FORMAT_MAJOR) >= FIRST_PTX_WITH_ZSTD,
            _ => cubin_toolkit(self.payload).is_some_and(|release| release.major >= FIRST_WITH_ZSTD),
        };
        let (flag, payload) = match allows_zstd {
            true => {
                let mut compressor = zstd::bulk::Compressor::new(ZSTD_LEVEL)?;
                ZSTD_SEARCH.into_iter().try_for_each(|parameter| compressor.set_parameter(parameter))?;
                (FLAG_ZSTD, compressor.compress(self.payload)?)
            }
            false => {
                let mode = lz4::block::CompressionMode::HIGHCOMPRESSION(LZ4_LEVEL);
                (FLAG_LZ4, lz4::block::compress(self.payload, Some(mode), false)?)
            }
        };
        let padded = payload.len().next_multiple_of(8);
        let mut entry = [self.header, &payload].concat();
        entry.resize(self.header.len() + padded, 0);
        set_number(&mut entry, STORED_SIZE, padded);
        set_number(&mut entry, COMPRESSED_SIZE, payload.len());
        set_number(&mut entry, FLAGS, (number(self.header, FLAGS) | flag) as usize);
        set_number(&mut entry, ORIGINAL_SIZE, self.payload.len());
        Ok(entry)
    }
}
