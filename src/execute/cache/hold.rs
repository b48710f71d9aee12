//! What a device link makes on the way: cubins, registration stubs and summaries of modules.
//!
//! A file is its own lock. Whoever holds it reads the result or computes it, so links that want
//! the same result at once compute it once. It holds fields, each after its length, then a checksum.

use super::{checksum, open_locked};
use blake3::Hash;
use std::fs::{self, File};
use std::io::{self, Read, Seek, Write};
use std::path::PathBuf;
use std::time::SystemTime;

/// A result is stored only if this many of its size fit, so that it cannot push out everything else.
const MIN_FITTING: u64 = 4;

/// The sole right to one file, until this is dropped.
pub(crate) struct Hold {
    key: Hash,
    path: PathBuf,
    file: File,
    cache_limit: u64,
}

impl Hold {
    /// Waits for any other holder.
    pub(super) fn new(path: PathBuf, key: &Hash, cache_limit: u64) -> Option<Self> {
        Some(Self { key: *key, file: open_locked(&path)?, path, cache_limit })
    }

    /// The stored fields, if they are sound.
    pub(crate) fn read<const N: usize>(&mut self) -> Option<[Vec<u8>; N]> {
        let size = self.file.metadata().ok()?.len();
        let mut fields = [const { Vec::new() }; N];
        for field in &mut fields {
            let mut length = [0; 8];
            self.file.read_exact(&mut length).ok()?;
            let length = Some(u64::from_le_bytes(length)).filter(|&length| length < size)?;
            field.reserve_exact(length as usize);
            (&self.file).take(length).read_to_end(field).ok()?;
        }
        let mut sum = [0; blake3::OUT_LEN];
        self.file.read_exact(&mut sum).ok()?;
        if self.checksum(&fields.each_ref().map(Vec::as_slice)) != sum {
            return None;
        }
        let _ = self.file.set_modified(SystemTime::now());
        Some(fields)
    }

    /// Stores `fields`, and says whether there was room.
    pub(crate) fn write(&mut self, fields: &[&[u8]]) -> bool {
        let size: usize = fields.iter().map(|field| field.len()).sum();
        if size as u64 > self.cache_limit / MIN_FITTING {
            return false;
        }
        let sum = self.checksum(fields);
        let mut write = || {
            self.clear()?;
            self.file.rewind()?;
            for field in fields {
                self.file.write_all(&(field.len() as u64).to_le_bytes())?;
                self.file.write_all(field)?;
            }
            self.file.write_all(sum.as_bytes())
        };
        write().inspect_err(|_| _ = self.clear()).is_ok()
    }

    /// An empty file goes with its hold.
    pub(super) fn clear(&self) -> io::Result<()> {
        // On ext4, truncating a file has it written to disk at once.
        if self.file.metadata()?.len() > 0 { self.file.set_len(0) } else { Ok(()) }
    }

    fn checksum(&self, fields: &[&[u8]]) -> Hash {
        let sums: Vec<_> = fields.iter().flat_map(|field| checksum(field)).collect();
        blake3::keyed_hash(self.key.as_bytes(), &sums)
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        if self.file.metadata().is_ok_and(|meta| meta.len() == 0) {
            let _ = fs::remove_file(&self.path);
        }
    }
}
