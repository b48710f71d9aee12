//! LLVM bitcode. It carries a symbol table for linkers, which can be read without LLVM.

use super::{Presence, Symbol};
use crate::base::text::{os, show};
use object::write::{Object, StandardSection, Symbol as NewSymbol, SymbolSection};
use object::{Architecture, BinaryFormat, Endianness, FileFlags, SymbolFlags, SymbolKind, SymbolScope, elf};
use std::fmt;

pub(super) const MAGIC: &[u8] = b"BC\xc0\xde";
/// The OS ABI and its version in the header of an outline, which no real object has.
pub(super) const OUTLINE_ABI: [u8; 2] = [elf::ELFOSABI_STANDALONE, b'B'];

const STRINGS_BLOCK: u64 = 23;
const SYMBOLS_BLOCK: u64 = 25;
/// LLVM writes 3 from release 13 on, and 4 from 23 on. They differ only in a record that cudald does not read.
const KNOWN_VERSIONS: [usize; 2] = [3, 4];

// Indices of 32-bit words in the table's header. Each starts a pair of offset and size.
const PRODUCER: usize = 1;
const SYMBOLS: usize = 7;
const TRIPLE: usize = 11;

const SYMBOL_SIZE: usize = 24;
/// The word of a symbol that holds the bits below. Its name is in the first two.
const FLAGS: usize = 5;
const HIDDEN: usize = 1;
const UNDEFINED: usize = 1 << 3;
const WEAK: usize = 1 << 4;
const COMMON: usize = 1 << 5;
const GLOBAL: usize = 1 << 10;
/// Intrinsics and lists such as `llvm.used`, which never reach the linker.
const INTERNAL_TO_LLVM: usize = 1 << 11;
const FUNCTION: usize = 1 << 13;

/// Why the symbols of some bitcode cannot be read. It completes "it is LLVM bitcode …".
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum BitcodeError {
    Damaged,
    NoSymbolTable,
    UnknownVersion(usize),
    ForeignTarget(String),
}

impl fmt::Display for BitcodeError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Damaged => write!(f, "that is damaged"),
            Self::NoSymbolTable => write!(f, "without a symbol table"),
            Self::UnknownVersion(version) => write!(f, "with a symbol table of the unknown version {version}"),
            Self::ForeignTarget(triple) => write!(f, "for {triple}"),
        }
    }
}

/// What a linker sees of a bitcode file.
pub(crate) struct Bitcode<'a> {
    /// The version of the LLVM that wrote it, such as `22.1.8`.
    pub producer: &'a [u8],
    pub triple: &'a [u8],
    /// The global ones.
    pub symbols: Vec<Symbol<'a>>,
}

impl<'a> Bitcode<'a> {
    pub(crate) fn parse(data: &'a [u8]) -> Result<Self, BitcodeError> {
        let (table, strings) = find_tables(data)?;
        match word(table, 0) {
            Some(version) if KNOWN_VERSIONS.contains(&version) => {
                Self::read(table, strings).ok_or(BitcodeError::Damaged)
            }
            Some(version) => Err(BitcodeError::UnknownVersion(version)),
            None => Err(BitcodeError::Damaged),
        }
    }

    fn read(table: &'a [u8], strings: &'a [u8]) -> Option<Self> {
        let string = |record, index| strings.get(word(record, index)?..)?.get(..word(record, index + 1)?);
        let records = table.get(word(table, SYMBOLS)?..)?.get(..word(table, SYMBOLS + 1)?.checked_mul(SYMBOL_SIZE)?)?;
        // Real names hardly overlap. If all did, the ELF object made of them would be quadratic in size.
        let mut room_for_names = strings.len().saturating_mul(4);
        let mut symbols = Vec::new();
        for record in records.chunks_exact(SYMBOL_SIZE) {
            let (name, flags) = (string(record, 0)?, word(record, FLAGS)?);
            if flags & (GLOBAL | INTERNAL_TO_LLVM) == GLOBAL && !name.is_empty() {
                if name.contains(&0) {
                    return None;
                }
                room_for_names = room_for_names.checked_sub(name.len())?;
                symbols.push(symbol(name, flags));
            }
        }
        Some(Self { producer: string(table, PRODUCER)?, triple: string(table, TRIPLE)?, symbols })
    }

    /// An ELF object with the same symbols and nothing else, so that the code for objects serves
    /// for bitcode too. It is never written out.
    pub(super) fn outline(&self) -> Result<Vec<u8>, BitcodeError> {
        let architecture = match self.triple.split(|&byte| byte == b'-').next() {
            Some(b"x86_64") => Architecture::X86_64,
            Some(b"aarch64" | b"arm64") => Architecture::Aarch64,
            Some(b"powerpc64le" | b"ppc64le") => Architecture::PowerPc64,
            _ => return Err(BitcodeError::ForeignTarget(show(os(self.triple)))),
        };
        let mut object = Object::new(BinaryFormat::Elf, architecture, Endianness::Little);
        object.flags = FileFlags::Elf { os_abi: OUTLINE_ABI[0], abi_version: OUTLINE_ABI[1], e_flags: 0 };
        let text = object.section_id(StandardSection::Text);
        for symbol in &self.symbols {
            let binding = if symbol.weak { elf::STB_WEAK } else { elf::STB_GLOBAL };
            object.add_symbol(NewSymbol {
                name: symbol.name.into(),
                value: 0,
                size: 0,
                kind: SymbolKind::Unknown,
                scope: SymbolScope::Dynamic,
                weak: symbol.weak,
                section: match symbol.presence {
                    Presence::Undefined => SymbolSection::Undefined,
                    Presence::Common => SymbolSection::Common,
                    Presence::Defined => SymbolSection::Section(text),
                },
                flags: SymbolFlags::Elf { st_info: binding << 4 | symbol.kind, st_other: symbol.other },
            });
        }
        object.write().map_err(|_| BitcodeError::Damaged)
    }
}

fn symbol(name: &[u8], flags: usize) -> Symbol<'_> {
    let has = |flag| flags & flag != 0;
    Symbol {
        name,
        presence: match (has(UNDEFINED), has(COMMON)) {
            (true, _) => Presence::Undefined,
            (_, true) => Presence::Common,
            _ => Presence::Defined,
        },
        local: false,
        weak: has(WEAK),
        kind: if has(FUNCTION) { elf::STT_FUNC } else { elf::STT_OBJECT },
        other: if has(HIDDEN) { elf::STV_HIDDEN } else { elf::STV_DEFAULT },
        section: None,
        value: 0,
        versioned: false,
    }
}

fn word(data: &[u8], index: usize) -> Option<usize> {
    Some(u32::from_le_bytes(*data.get(4 * index..)?.first_chunk()?) as usize)
}

/// The symbol table and the strings that follow it. Each top-level block tells its length, so
/// the code is skipped unread.
fn find_tables(data: &[u8]) -> Result<(&[u8], &[u8]), BitcodeError> {
    let mut rest = data.strip_prefix(MAGIC).ok_or(BitcodeError::Damaged)?;
    let mut table = None;
    // Anything shorter than a block's header is padding.
    while rest.len() > 8 {
        let block = Block::take(&mut rest).ok_or(BitcodeError::Damaged)?;
        let blob = || block.blob().ok_or(BitcodeError::Damaged);
        match (block.id, table) {
            (SYMBOLS_BLOCK, None) => table = Some(blob()?),
            (STRINGS_BLOCK, Some(table)) => return Ok((table, blob()?)),
            _ => {}
        }
    }
    Err(if table.is_some() { BitcodeError::Damaged } else { BitcodeError::NoSymbolTable })
}

/// A block of LLVM's bitstream.
struct Block<'a> {
    id: u64,
    /// How many bits introduce each entry.
    code_width: u64,
    body: &'a [u8],
}

impl<'a> Block<'a> {
    fn take(rest: &mut &'a [u8]) -> Option<Self> {
        const ENTER_BLOCK: u64 = 1;
        let mut bits = Bits { data: rest, position: 0 };
        bits.fixed(2).filter(|&code| code == ENTER_BLOCK)?;
        let (id, code_width) = (bits.variable(8)?, bits.variable(4)?);
        let aligned = bits.aligned_rest()?;
        let (body, later) = aligned.get(4..)?.split_at_checked(word(aligned, 0)?.checked_mul(4)?)?;
        *rest = later;
        Some(Self { id, code_width, body })
    }

    /// LLVM writes both tables alike: it defines a record of a constant and a blob, then writes one.
    fn blob(&self) -> Option<&'a [u8]> {
        const DEFINE_RECORD: u64 = 2;
        const FIRST_DEFINED: u64 = 4;
        const BLOB: u64 = 5;
        let mut bits = Bits { data: self.body, position: 0 };
        let has_two_fields = bits.fixed(self.code_width)? == DEFINE_RECORD && bits.variable(5)? == 2;
        let first_is_constant = bits.fixed(1)? == 1 && bits.variable(8).is_some();
        let second_is_blob = bits.fixed(1)? == 0 && bits.fixed(3)? == BLOB;
        let record_follows = bits.fixed(self.code_width)? == FIRST_DEFINED;
        let length = usize::try_from(bits.variable(6)?).ok()?;
        let is_usual = has_two_fields && first_is_constant && second_is_blob && record_follows;
        if is_usual { bits.aligned_rest()?.get(..length) } else { None }
    }
}

/// Reads bits, the least significant first.
struct Bits<'a> {
    data: &'a [u8],
    position: usize,
}

impl<'a> Bits<'a> {
    fn fixed(&mut self, width: u64) -> Option<u64> {
        if width > 32 {
            return None;
        }
        (0..width).try_fold(0, |value, shift| {
            let bit = self.data.get(self.position / 8)? >> (self.position % 8) & 1;
            self.position += 1;
            Some(value | u64::from(bit) << shift)
        })
    }

    /// A number in chunks of `width` bits, of which the highest says that another follows.
    fn variable(&mut self, width: u64) -> Option<u64> {
        let mut value = 0;
        for shift in (0..64).step_by(width as usize - 1) {
            value |= self.fixed(width - 1)? << shift;
            if self.fixed(1)? == 0 {
                return Some(value);
            }
        }
        None
    }

    /// The bytes from the next 32-bit boundary on.
    fn aligned_rest(&self) -> Option<&'a [u8]> {
        self.data.get(self.position.div_ceil(32) * 4..)
    }
}

/// Bitcode of LLVM `producer` that has the two tables and no code.
#[cfg(test)]
pub(crate) fn sample(producer: &str, defined: &[&str], undefined: &[&str]) -> Vec<u8> {
    const HEADER_WORDS: usize = 13;
    let mut strings = String::new();
    let mut add = |text: &str| {
        strings += text;
        [strings.len() - text.len(), text.len()]
    };
    let mut words = vec![0; HEADER_WORDS];
    words[0] = KNOWN_VERSIONS[0];
    words[PRODUCER..][..2].copy_from_slice(&add(producer));
    words[TRIPLE..][..2].copy_from_slice(&add(&format!("{}-linux-gnu", std::env::consts::ARCH)));
    words[SYMBOLS..][..2].copy_from_slice(&[4 * HEADER_WORDS, defined.len() + undefined.len()]);
    for (names, flags) in [(defined, GLOBAL), (undefined, GLOBAL | UNDEFINED)] {
        words.extend(names.iter().flat_map(|name| add(name).into_iter().chain([0, 0, 0, flags])));
    }
    let block = |id: u64, blob: Vec<u8>| {
        let (length, padded) = (blob.len() as u64, blob.len().next_multiple_of(4));
        // The record's definition, then its length in two chunks.
        let record = 0x94_0312 | (length & 31 | 32) << 24 | (length >> 5) << 30;
        let header = 1 | id << 2 | 3 << 10 | (padded as u64 / 4 + 2) << 32;
        [&header.to_le_bytes()[..], &record.to_le_bytes(), &blob, &vec![0; padded - blob.len()]].concat()
    };
    let table = words.into_iter().flat_map(|word| (word as u32).to_le_bytes()).collect();
    [MAGIC, &block(SYMBOLS_BLOCK, table), &block(STRINGS_BLOCK, strings.into())].concat()
}
