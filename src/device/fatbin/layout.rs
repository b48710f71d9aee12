//! Where each field of a fatbin lies, and what its numbers mean.
//!
//! A fatbin is a header and then entries. An entry is a header and a payload, which is one image. A
//! concatenated entry (`nvcc --concat`) compresses several images as one payload, and its header
//! ends in a table with a header for each.

use std::ops::Range;

/// A little-endian number in a header.
pub(super) struct Field(pub Range<usize>);

impl Field {
    /// Its value; 0 if the header ends before it, as those of old releases do.
    pub(super) fn of(self, header: &[u8]) -> u64 {
        header.get(self.0).unwrap_or_default().iter().rev().fold(0, |number, &byte| number << 8 | u64::from(byte))
    }

    /// Its value as a size or an offset.
    pub(super) fn size_in(self, header: &[u8]) -> usize {
        usize::try_from(self.of(header)).unwrap_or(usize::MAX)
    }

    pub(super) fn set(self, header: &mut [u8], value: u64) {
        let length = self.0.len();
        header[self.0].copy_from_slice(&value.to_le_bytes()[..length]);
    }
}

/// Headers, payloads and the texts in a header are padded to a multiple of this.
pub(super) const ALIGNMENT: usize = 8;
/// The size of what follows a header. A fatbin's header and an entry's have it in the same place.
pub(super) const BODY_SIZE: Field = Field(8..16);

// A fatbin's header.
pub(crate) const HEADER_SIZE: usize = 16;
pub(super) const MAGIC: Field = Field(0..4);
pub(super) const VERSION: Field = Field(4..6);
pub(super) const BODY_OFFSET: Field = Field(6..8);
pub(super) const KNOWN_MAGIC: u64 = 0xBA55_ED50;
pub(super) const KNOWN_VERSION: u64 = 1;

// An entry's header. A name and options may follow these fields.
pub(crate) const ENTRY_HEADER_SIZE: usize = 64;
pub(super) const KIND: Field = Field(0..2);
pub(super) const ENTRY_VERSION: Field = Field(2..4);
/// From the start of the entry; for an image in a table, from the start of the decompressed payload.
pub(super) const PAYLOAD_OFFSET: Field = Field(4..8);
/// Without padding.
pub(super) const COMPRESSED_SIZE: Field = Field(16..20);
/// Where in the header the next two fields are, or the table.
pub(super) const EXTRA_OFFSET: Field = Field(20..24);
pub(super) const OPTIONS_OFFSET: Field = Field(0..4);
pub(super) const OPTIONS_SIZE: Field = Field(4..8);
/// The version of PTX, or 1 and the ABI version of a cubin.
pub(super) const CODE_MINOR: Field = Field(24..26);
pub(super) const CODE_MAJOR: Field = Field(26..28);
pub(super) const ARCH: Field = Field(28..32);
pub(super) const NAME_OFFSET: Field = Field(32..36);
pub(super) const NAME_SIZE: Field = Field(36..40);
pub(super) const FLAGS: Field = Field(40..48);
/// The key with which the payload is scrambled, as that of LTO IR always is.
pub(super) const KEY: Field = Field(48..56);
pub(super) const ORIGINAL_SIZE: Field = Field(56..64);
pub(super) const KNOWN_ENTRY_VERSION: u64 = 0x101;
pub(super) const NEWEST_CUBIN: (u16, u16) = (1, 8);

// The table of a concatenated entry. The images' headers follow these fields.
pub(super) const IMAGE_COUNT: Field = Field(0..4);
pub(super) const TABLE_SIZE: Field = Field(4..8);
/// The size of those two fields, and of the two that locate the options.
pub(super) const EXTRA_SIZE: usize = 8;

pub(super) const KIND_PTX: u64 = 0x1;
pub(super) const KIND_CUBIN: u64 = 0x2;
pub(super) const KIND_LTO: u64 = 0x8;
pub(super) const KIND_RELOCATABLE_PTX: u64 = 0x40;
pub(super) const KIND_TILE: u64 = 0x80;
pub(super) const KIND_CONCATENATED: u64 = 0x100;

pub(super) const FLAGS_64_BIT_LINUX: u64 = 0x11;
pub(super) const FLAG_DEBUG: u64 = 0x2;
/// Says that CUDA made the code, as opposed to OpenCL. Only old releases set it.
const FLAG_CUDA: u64 = 0x4;
pub(super) const FLAG_LZ4: u64 = 0x2000;
pub(super) const FLAG_ZSTD: u64 = 0x8000;
/// Those two, and two formats that fatbinary does not write.
pub(super) const FLAGS_COMPRESSED: u64 = 0xf000;
pub(super) const FLAG_SCRAMBLED: u64 = 0x1_0000;
pub(super) const FLAG_EXACT: u64 = 0x10_0000;
pub(super) const FLAG_FAMILY: u64 = 0x20_0000;
/// Set from sm_100 on, where a cubin also holds its code in an unfinished form.
const FLAG_MERCURY: u64 = 0x100_0000;
/// The flags that any kind of entry may have, apart from compression.
pub(super) const KNOWN_FLAGS: u64 =
    FLAGS_64_BIT_LINUX | FLAG_DEBUG | FLAG_CUDA | FLAG_EXACT | FLAG_FAMILY | FLAG_MERCURY;

/// Splits off the header of `header_size` bytes that `data` starts with, and its body.
pub(super) fn with_body(data: &[u8], header_size: usize) -> Option<(&[u8], &[u8])> {
    if header_size < BODY_SIZE.0.end {
        return None;
    }
    data.split_at_checked(header_size.checked_add(BODY_SIZE.size_in(data))?)
}

/// Where an image's header has the options for its compiler.
pub(super) fn options(header: &[u8]) -> Option<Range<usize>> {
    let extra = header.get(Some(EXTRA_OFFSET.size_in(header)).filter(|&offset| offset != 0)?..)?;
    let start = OPTIONS_OFFSET.size_in(extra);
    Some(start..start + OPTIONS_SIZE.size_in(extra))
}

/// Whether a cubin's header says that it uses what only its own architecture has. From sm_100 on, the
/// attributes of its `.nv.compat` follow the empty options. A Tile kernel's says so without the flag.
pub(super) fn has_exact_attribute(header: &[u8]) -> bool {
    options(header).and_then(|range| header.get(range)).is_some_and(|text| text.starts_with(b"\0\x02\x09\x01\0"))
}

/// The size of the header that `table` starts with. No field holds it: the header ends with its last text.
pub(super) fn size_in_table(table: &[u8]) -> usize {
    let name_end = NAME_OFFSET.size_in(table) + NAME_SIZE.size_in(table);
    let text_end = options(table).map_or(0, |options| options.end).max(name_end);
    // A text ends in a zero byte that its size does not count.
    (text_end + 1).next_multiple_of(ALIGNMENT).max(ENTRY_HEADER_SIZE)
}
