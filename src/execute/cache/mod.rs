//! The cache of device links.
//!
//! An entry is `<key>.o`: the object, then a checksum of key and object, which linkers ignore.
//! It appears under its name only when complete. A link that uses it holds a shared lock, which
//! the linker inherits and which keeps eviction away. Intermediate results lie in a second
//! directory, and share the size limit.

mod intermediate;

pub(crate) use intermediate::Claim;

use crate::base::settings::Settings;
use crate::base::text::show;
use crate::formats;
use crate::host::process::Temporary;
use crate::host::scratch::{private_dir, user_id};
use anyhow::{Context, Result};
use blake3::Hash;
use std::fs::{self, File, Metadata, OpenOptions};
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};
use twox_hash::XxHash3_128;

/// The number changes with the format of entries or keys.
const DIRECTORY: &str = "device-links-1";
const INTERMEDIATES: &str = "intermediates-1";
/// Eviction counts an intermediate result as at least this large, which bounds the files that it must list.
const LEAST_CHARGE: u64 = 128_000;
const CHECKSUM_SIZE: usize = 32;
const COUNTERS: &str = "counters";
const UNFINISHED: &str = "unfinished-";
/// An unfinished entry of this age was left by a killed process.
const ABANDONED: Duration = Duration::from_secs(3600);

/// An open cache.
pub(crate) struct Cache {
    dir: PathBuf,
    intermediates: PathBuf,
    limit: u64,
}

/// A verified entry, safe from eviction while this lives.
pub(crate) struct Entry {
    pub path: PathBuf,
    lock: File,
}

/// What `cudald cache` shows.
pub(crate) struct Statistics {
    /// Finished device links, to which the hits and misses refer too.
    pub entries: usize,
    /// With the intermediate results.
    pub bytes: u64,
    pub limit: u64,
    pub hits: u64,
    pub misses: u64,
}

impl Entry {
    /// Lets the lock outlive `exec`.
    pub(crate) fn pass_on(&self) {
        // SAFETY: this changes one flag of a descriptor that `self` owns.
        unsafe { libc::fcntl(self.lock.as_raw_fd(), libc::F_SETFD, 0) };
    }

    /// The object without its checksum.
    pub(crate) fn object(&self) -> io::Result<Vec<u8>> {
        let mut object = fs::read(&self.path)?;
        object.truncate(object.len().saturating_sub(CHECKSUM_SIZE));
        Ok(object)
    }
}

/// It guards against damage only, since nobody else can write here. So the bulk goes through a
/// hash that is several times faster than the key's.
fn checksum(key: &Hash, object: &[u8]) -> Hash {
    blake3::keyed_hash(key.as_bytes(), &XxHash3_128::oneshot(object).to_le_bytes())
}

impl Cache {
    /// Opens the cache, making it if need be.
    pub(crate) fn open(settings: &Settings) -> Result<Self> {
        let root = settings.cache_dir.as_ref().context("neither HOME nor CUDALD_CACHE_DIR is set")?;
        // Linkers write its path into dependency files, each in its own way unless it is canonical.
        let dir = |name| {
            let dir = private_dir(root, name).and_then(fs::canonicalize);
            dir.with_context(|| format!("cannot use the cache {}", show(root)))
        };
        Ok(Self { dir: dir(DIRECTORY)?, intermediates: dir(INTERMEDIATES)?, limit: settings.cache_size })
    }

    /// The sole right to the intermediate result for `key`. This waits while another link has it.
    pub(crate) fn claim(&self, key: &Hash) -> Option<Claim> {
        Claim::new(self.intermediates.join(&key.to_hex()[..40]), key, self.limit)
    }

    /// As [`Self::get`], but waits for a link that is making the entry. On a miss, others wait
    /// until the claim is dropped.
    pub(crate) fn get_or_claim(&self, key: &Hash) -> Result<Entry, Option<Claim>> {
        if let Some(entry) = self.verified(key) {
            self.count([1, 0]);
            return Ok(entry);
        }
        let claim = self.claim(key);
        self.get(key).ok_or(claim)
    }

    /// The entry for `key`, if there is a sound one.
    pub(crate) fn get(&self, key: &Hash) -> Option<Entry> {
        let entry = self.verified(key);
        self.count(if entry.is_some() { [1, 0] } else { [0, 1] });
        entry
    }

    fn path(&self, key: &Hash) -> PathBuf {
        self.dir.join(format!("{}.o", &key.to_hex()[..40]))
    }

    fn verified(&self, key: &Hash) -> Option<Entry> {
        let path = self.path(key);
        let flags = libc::O_NOFOLLOW | libc::O_NONBLOCK;
        let lock = OpenOptions::new().read(true).custom_flags(flags).open(&path).ok()?;
        lock.lock_shared().ok()?;
        let meta = lock.metadata().ok()?;
        // It may have been evicted between the open and the lock.
        if meta.uid() != user_id() || !is_at(&meta, &path) {
            return None;
        }
        let file = formats::File::open(&path).ok()?;
        let (object, sum) = file.data().split_last_chunk::<CHECKSUM_SIZE>()?;
        (checksum(key, object) == *sum).then_some(())?;
        let _ = lock.set_modified(SystemTime::now());
        Some(Entry { path, lock })
    }

    /// Stores `object`. `None` if it does not fit or cannot be written.
    pub(crate) fn put(&self, key: &Hash, object: &[u8]) -> Option<Entry> {
        let room = self.limit.checked_sub((object.len() + CHECKSUM_SIZE) as u64);
        self.shrink_to(room.unwrap_or(self.limit));
        room?;
        let mut file = None;
        let unfinished = Temporary::new(|| {
            let (made, path) = tempfile::Builder::new().prefix(UNFINISHED).tempfile_in(&self.dir)?.keep()?;
            file = Some(made);
            Ok(path)
        });
        let (unfinished, mut lock) = (unfinished.ok()?, file?);
        lock.lock_shared().ok()?;
        lock.write_all(object).ok()?;
        lock.write_all(checksum(key, object).as_bytes()).ok()?;
        let path = self.path(key);
        // A sound entry that got there first may be in use, so it is never replaced.
        if fs::hard_link(unfinished.path(), &path).is_err() {
            if let Some(entry) = self.verified(key) {
                return Some(entry);
            }
            fs::rename(unfinished.path(), &path).ok()?;
        }
        Some(Entry { path, lock })
    }

    /// Evicts the least recently used files that no link is using.
    pub(crate) fn shrink_to(&self, limit: u64) {
        let least_charge = LEAST_CHARGE.min(self.limit / 1000);
        let entries = self.entries().into_iter().map(|file| (file, 0));
        let files = entries.chain(self.intermediate_files().map(|file| (file, least_charge)));
        let mut files: Vec<_> =
            files.map(|((path, meta), least)| (meta.modified().ok(), path, meta.len().max(least))).collect();
        files.sort_unstable();
        let mut total: u64 = files.iter().map(|(_, _, size)| size).sum();
        for (_, path, size) in files {
            if total > limit && remove_unless_locked(&path) {
                total -= size;
            }
        }
    }

    /// Storing an intermediate result evicts nothing, so this must follow unless [`Self::put`] does.
    pub(crate) fn trim(&self) {
        self.shrink_to(self.limit);
    }

    /// Removes all that no link is using, and zeroes the counters.
    pub(crate) fn clear(&self) {
        for (path, _) in files_in(&self.dir).chain(files_in(&self.intermediates)) {
            remove_unless_locked(&path);
        }
    }

    fn intermediate_files(&self) -> impl Iterator<Item = (PathBuf, Metadata)> {
        files_in(&self.intermediates).filter(|(_, meta)| meta.is_file())
    }

    /// Lists the entries, and sweeps away abandoned files on the way.
    fn entries(&self) -> Vec<(PathBuf, Metadata)> {
        let mut files: Vec<_> = files_in(&self.dir).collect();
        files.retain(|(path, meta)| {
            let age = meta.modified().ok().and_then(|time| time.elapsed().ok());
            if crate::base::text::base_name(path).starts_with(UNFINISHED.as_bytes()) && age > Some(ABANDONED) {
                remove_unless_locked(path);
            }
            meta.is_file() && path.extension().is_some_and(|extension| extension == "o")
        });
        files
    }

    pub(crate) fn statistics(&self) -> Statistics {
        let entries = self.entries();
        let [hits, misses] = self.count([0, 0]).unwrap_or_default();
        Statistics {
            entries: entries.len(),
            bytes: entries.into_iter().chain(self.intermediate_files()).map(|(_, meta)| meta.len()).sum(),
            limit: self.limit,
            hits,
            misses,
        }
    }

    /// Adds to the numbers of hits and misses, and returns them.
    fn count(&self, increments: [u64; 2]) -> Option<[u64; 2]> {
        let mut options = OpenOptions::new();
        options.read(true).write(true).create(true).truncate(false).mode(0o600);
        let file = options.open(self.dir.join(COUNTERS)).ok()?;
        file.lock().ok()?;
        let mut stored = [[0; 8]; 2];
        let _ = file.read_exact_at(stored.as_flattened_mut(), 0);
        let counts = [0, 1].map(|i| u64::from_le_bytes(stored[i]).saturating_add(increments[i]));
        file.write_all_at(counts.map(u64::to_le_bytes).as_flattened(), 0).ok()?;
        Some(counts)
    }
}

fn files_in(dir: &Path) -> impl Iterator<Item = (PathBuf, Metadata)> {
    let files = dir.read_dir().into_iter().flatten().flatten();
    files.filter_map(|file| Some((file.path(), file.metadata().ok()?)))
}

fn is_at(meta: &Metadata, path: &Path) -> bool {
    fs::symlink_metadata(path).is_ok_and(|now| now.ino() == meta.ino())
}

fn remove_unless_locked(path: &Path) -> bool {
    // NFS grants an exclusive lock only on a file that is open for writing.
    let file = OpenOptions::new().write(true).custom_flags(libc::O_NONBLOCK).open(path);
    file.is_ok_and(|file| {
        file.try_lock().is_ok() && file.metadata().is_ok_and(|meta| is_at(&meta, path)) && fs::remove_file(path).is_ok()
    })
}
