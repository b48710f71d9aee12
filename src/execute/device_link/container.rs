//! Packing cubins into a fatbin as `fatbinary` does, in the plain case: no debug information,
//! no LTO and no compression. For large cubins that program takes as long as nvlink.

use crate::base::Arch;
use crate::base::text::path;
use crate::device::fatbin::{self, ENTRY_HEADER_SIZE, HEADER_SIZE};
use anyhow::{Result, ensure};
use std::ffi::OsString;
use std::fs::{self, File};
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

/// fatbinary compresses a cubin of about 10 MB or more.
const LARGEST_PLAIN: usize = 9_900_000;
/// Entries for later architectures carry options that fatbinary derives from the cubin.
const LAST_PLAIN_ARCH: u32 = 90;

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
            if size == 0 || size > LARGEST_PLAIN || !size.is_multiple_of(8) {
                return None;
            }
            let arch = str::from_utf8(arch).ok()?.parse().ok();
            cubins.push((arch.filter(|arch: &Arch| arch.number <= LAST_PLAIN_ARCH)?, file, size));
        }
        Some(Self(cubins))
    }

    /// The size of the fatbin.
    pub(super) fn size(&self) -> usize {
        HEADER_SIZE + self.0.iter().map(|(_, _, size)| ENTRY_HEADER_SIZE + size).sum::<usize>()
    }

    /// Appends the fatbin to `out`.
    pub(super) fn write(&self, out: &mut Vec<u8>) -> Result<()> {
        out.extend(fatbin::header(self.size() - HEADER_SIZE));
        for (arch, file, size) in &self.0 {
            let start = out.len();
            out.resize(start + ENTRY_HEADER_SIZE, 0);
            ensure!(File::open(file)?.read_to_end(out)? == *size, "a cubin changed while it was read");
            let (header, cubin) = out[start..].split_at_mut(ENTRY_HEADER_SIZE);
            header.copy_from_slice(&fatbin::cubin_header(*arch, cubin, false));
        }
        Ok(())
    }
}
