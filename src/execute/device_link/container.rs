//! Packing cubins into a fatbin as `fatbinary` does, in the plain case: no debug information,
//! no LTO and no compression. For large cubins that program takes as long as nvlink.

use crate::base::text::path;
use crate::base::{Arch, Suffix};
use crate::device::fatbin::FLAG_EXACT;
use anyhow::{Result, ensure};
use std::ffi::OsString;
use std::fs::{self, File};
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

const MAGIC_AND_VERSION: [u8; 8] = [0x50, 0xed, 0x55, 0xba, 1, 0, 16, 0];
const HEADER_SIZE: usize = 16;
const ENTRY_SIZE: usize = 64;
/// Machine code, for a 64-bit Linux host.
const ENTRY_KIND: [u8; 4] = [2, 0, 1, 1];
const ENTRY_FLAGS: u64 = 0x11;
/// fatbinary compresses a cubin of about 10 MB or more.
const LARGEST_PLAIN: usize = 9_900_000;
/// Entries for later architectures carry options that fatbinary derives from the cubin.
const LAST_PLAIN_ARCH: u32 = 90;
/// Where an ELF header has the version of its ABI, which the entry repeats.
const ABI_VERSION: usize = 8;

/// The cubins of one fatbin.
pub(super) struct Container(Vec<(Arch, PathBuf, usize)>);

impl Container {
    /// What the `fatbinary` command would pack in `cwd`; `None` unless it is the plain case.
    pub(super) fn of(command: &[OsString], cwd: &Path) -> Option<Self> {
        let mut cubins = Vec::new();
        for arg in command.iter().skip(1).map(|arg| arg.as_bytes()) {
            if matches!(arg, b"-64" | b"-link" | b"--cmdline=--compile-only  ")
                || arg.starts_with(b"--embedded-fatbin=")
            {
                continue;
            }
            let image = arg.strip_prefix(b"--image3=kind=elf,sm=")?;
            let (arch, rest) = image.split_at(memchr::memchr(b',', image)?);
            let file = cwd.join(path(rest.strip_prefix(b",file=")?));
            let size = fs::metadata(&file).ok()?.len() as usize;
            (size > ABI_VERSION && size <= LARGEST_PLAIN && size.is_multiple_of(8)).then_some(())?;
            let arch = str::from_utf8(arch).ok()?.parse().ok();
            cubins.push((arch.filter(|arch: &Arch| arch.number <= LAST_PLAIN_ARCH)?, file, size));
        }
        Some(Self(cubins))
    }

    /// The size of the fatbin.
    pub(super) fn size(&self) -> usize {
        HEADER_SIZE + self.0.iter().map(|(_, _, size)| ENTRY_SIZE + size).sum::<usize>()
    }

    /// Appends the fatbin to `out`.
    pub(super) fn write(&self, out: &mut Vec<u8>) -> Result<()> {
        out.extend(MAGIC_AND_VERSION);
        out.extend(((self.size() - HEADER_SIZE) as u64).to_le_bytes());
        for (arch, file, size) in &self.0 {
            let start = out.len();
            out.resize(start + ENTRY_SIZE, 0);
            ensure!(File::open(file)?.read_to_end(out)? == *size, "a cubin changed while it was read");
            let flags = ENTRY_FLAGS | if arch.suffix == Suffix::Exact { FLAG_EXACT } else { 0 };
            let version = [out[start + ENTRY_SIZE + ABI_VERSION], 0, 1, 0];
            let fields: [(usize, &[u8]); 6] = [
                (0, &ENTRY_KIND),
                (4, &(ENTRY_SIZE as u32).to_le_bytes()),
                (8, &(*size as u64).to_le_bytes()),
                (24, &version),
                (28, &arch.number.to_le_bytes()),
                (40, &flags.to_le_bytes()),
            ];
            for (offset, bytes) in fields {
                out[start + offset..][..bytes.len()].copy_from_slice(bytes);
            }
        }
        Ok(())
    }
}
