//! What a file is, by its first bytes.

use super::bitcode::{self, Bitcode};
use super::{Elf, script};

/// The format of a file or member, which may still be damaged.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum FileKind {
    /// 64-bit and little-endian
    Elf,
    /// 32-bit or big-endian, as no host of CUDA is
    ForeignElf,
    Archive,
    Bitcode,
    Text,
    Unknown,
}

impl FileKind {
    pub(crate) fn of(data: &[u8]) -> Self {
        match data {
            [0x7f, b'E', b'L', b'F', 2, 1, ..] => Self::Elf,
            [0x7f, b'E', b'L', b'F', ..] => Self::ForeignElf,
            _ if data.starts_with(&object::archive::MAGIC) || data.starts_with(&object::archive::THIN_MAGIC) => {
                Self::Archive
            }
            _ if data.starts_with(bitcode::MAGIC) => Self::Bitcode,
            _ if script::is_text(data) => Self::Text,
            _ => Self::Unknown,
        }
    }
}

/// For messages: what is wrong with `data`, given that cudald could not use it as an input of the link.
pub(crate) fn why_unreadable(data: &[u8]) -> String {
    const FOREIGN: &str = "it is for another processor";
    let reason = match FileKind::of(data) {
        FileKind::Elf => match Elf::parse(data) {
            Some(elf) if elf.is_relocatable() || elf.is_dynamic() => FOREIGN,
            Some(_) => "it is an ELF file, but no object or library",
            None => "it is a damaged ELF file",
        },
        FileKind::ForeignElf => FOREIGN,
        FileKind::Archive => "it is an archive with a damaged or missing member",
        FileKind::Bitcode => match Bitcode::parse(data).and_then(|bitcode| bitcode.outline()) {
            Ok(_) => FOREIGN,
            Err(error) => return format!("it is LLVM bitcode {error}"),
        },
        FileKind::Text => "it is text, but no linker script that cudald understands",
        FileKind::Unknown => "its format is unknown",
    };
    reason.into()
}
