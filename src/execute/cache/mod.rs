//! The cache of device links and compressed inputs.
//!
//! An entry is a finished object, `<key>.o`. A second directory has the intermediate results, and a
//! record for each entry: its checksum and a note. Both share the size limit. No link refers to a file
//! here, so any of them may be deleted at any moment.

mod answer;
mod hold;
mod key;
mod watch;

pub(crate) use answer::{Answer, Query};
pub(crate) use hold::Hold;
pub(crate) use key::Key;
pub(crate) use watch::Watch;

use crate::base::settings::Settings;
use crate::base::text::show;
use crate::formats;
use crate::host::scratch::{private_dir, user_id};
use anyhow::{Context, Result};
use blake3::Hash;
use std::fs::{self, File, Metadata, OpenOptions, Permissions};
use std::io::Write;
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};
use twox_hash::XxHash3_128;

const ENTRIES: &str = "device-links-1";
const INTERMEDIATES: &str = "intermediates-1";
/// Holds the hits, the misses and the microseconds saved.
const COUNTERS: &str = "counters";
/// Eviction counts an intermediate result as at least this large, which bounds the files that it must list.
const LEAST_CHARGE: u64 = 128_000;
/// The mode of every file.
const PRIVATE: u32 = 0o600;

/// An open cache.
pub(crate) struct Cache {
    entries: PathBuf,
    intermediates: PathBuf,
    limit: u64,
}

/// The sole right to one entry. Other links that want it wait until this is dropped.
pub(crate) struct Entry<'c> {
    cache: &'c Cache,
    path: PathBuf,
    record: Hold,
}

/// What `cudald cache` shows.
pub(crate) struct Statistics {
    /// The hits and misses refer to these too.
    pub entries: usize,
    /// With the intermediate results.
    pub bytes: u64,
    pub limit: u64,
    pub hits: u64,
    pub misses: u64,
    pub saved: Duration,
}

/// An object from the cache.
pub(crate) struct Stored(formats::File);

impl Stored {
    pub(crate) fn object(&self) -> Result<Vec<u8>> {
        Ok(self.0.data().into())
    }
}

impl Entry<'_> {
    /// The object and its note, if both are sound. This counts as a hit or a miss.
    pub(crate) fn read(&mut self) -> Option<(formats::File, Vec<u8>)> {
        let found = self.verified();
        self.cache.count(if found.is_some() { [1, 0, 0] } else { [0, 1, 0] });
        found
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    fn verified(&mut self) -> Option<(formats::File, Vec<u8>)> {
        let meta = self.path.symlink_metadata().ok()?;
        if !meta.is_file() || meta.uid() != user_id() {
            return None;
        }
        // The record is touched second, so that eviction takes the object first.
        let _ = File::open(&self.path).and_then(|file| file.set_modified(SystemTime::now()));
        let [sum, note] = self.record.read()?;
        let object = formats::File::open(&self.path).ok()?;
        (checksum(object.data()) == *sum).then_some((object, note))
    }

    /// Stores `object`, unless it does not fit. The entry may be a hard link to it, so it must not change afterwards.
    pub(crate) fn write(&mut self, object: &formats::File, note: &[u8]) {
        // A link may hold the old file under a second name, so it is never overwritten.
        let _ = fs::remove_file(&self.path);
        let _ = self.record.clear();
        let room = self.cache.limit.checked_sub(object.data().len() as u64);
        self.cache.shrink_to(room.unwrap_or(self.cache.limit));
        let share = || {
            fs::set_permissions(&object.path, Permissions::from_mode(PRIVATE))?;
            fs::hard_link(&object.path, &self.path)
        };
        let copy =
            |_| File::options().write(true).create_new(true).mode(PRIVATE).open(&self.path)?.write_all(object.data());
        // The record comes first, so that a kill leaves no hard link without it.
        if room.is_none() || !self.record.write(&[&checksum(object.data()), note]) || share().or_else(copy).is_err() {
            let _ = fs::remove_file(&self.path);
        }
    }
}

/// Nobody else can write to the cache, so a quick hash that detects damage is enough.
fn checksum(data: &[u8]) -> [u8; 16] {
    XxHash3_128::oneshot(data).to_le_bytes()
}

fn file_name(key: &Hash) -> String {
    key.to_hex()[..40].to_owned()
}

impl Cache {
    /// Opens the cache, making it if need be.
    pub(crate) fn open(settings: &Settings) -> Result<Self> {
        let root = settings.cache_dir.as_ref().context("neither HOME nor CUDALD_CACHE_DIR is set")?;
        let dir = |name| private_dir(root, name).with_context(|| format!("cannot use the cache {}", show(root)));
        Ok(Self { entries: dir(ENTRIES)?, intermediates: dir(INTERMEDIATES)?, limit: settings.cache_size })
    }

    /// The sole right to the intermediate result for `key`. This waits while another link has it.
    pub(crate) fn hold(&self, key: &Hash) -> Option<Hold> {
        Hold::new(self.path_of(key), key, self.limit)
    }

    fn path_of(&self, key: &Hash) -> PathBuf {
        self.intermediates.join(file_name(key))
    }

    /// As [`Self::hold`], for a finished object.
    pub(crate) fn entry(&self, key: &Hash) -> Option<Entry<'_>> {
        Some(Entry { cache: self, path: self.entries.join(file_name(key) + ".o"), record: self.hold(key)? })
    }

    /// The object for `key`, if there is a sound one.
    pub(crate) fn get(&self, key: &Hash) -> Option<Stored> {
        Some(Stored(self.entry(key)?.read()?.0))
    }

    /// See [`Entry::write`].
    pub(crate) fn put(&self, key: &Hash, object: &formats::File) {
        if let Some(mut entry) = self.entry(key) {
            entry.write(object, &[]);
        }
    }

    /// Storing an intermediate result evicts nothing, so this must follow unless [`Entry::write`] does.
    pub(crate) fn trim(&self) {
        self.shrink_to(self.limit);
    }

    /// Evicts the least recently used files that no link holds.
    fn shrink_to(&self, limit: u64) {
        let least_charge = LEAST_CHARGE.min(self.limit / 1000);
        let mut files = Vec::new();
        for (dir, least) in [(&self.entries, 0), (&self.intermediates, least_charge)] {
            files.extend(results_in(dir).map(|(path, meta)| (meta.modified().ok(), path, meta.len().max(least))));
        }
        files.sort_unstable();
        let mut total: u64 = files.iter().map(|(_, _, size)| size).sum();
        for (_, path, size) in files {
            if total > limit && remove_unless_locked(&path) {
                total -= size;
            }
        }
    }

    /// Removes all that no link holds, and zeroes the counters.
    pub(crate) fn clear(&self) {
        for (path, _) in results_in(&self.entries).chain(results_in(&self.intermediates)) {
            remove_unless_locked(&path);
        }
        let _ = fs::remove_file(self.entries.join(COUNTERS));
    }

    pub(crate) fn statistics(&self) -> Statistics {
        let [hits, misses, saved] = self.count([0; 3]).unwrap_or_default();
        Statistics {
            entries: results_in(&self.entries).count(),
            bytes: results_in(&self.entries).chain(results_in(&self.intermediates)).map(|(_, meta)| meta.len()).sum(),
            limit: self.limit,
            hits,
            misses,
            saved: Duration::from_micros(saved),
        }
    }

    /// Adds to the time that the cache has saved.
    pub(crate) fn count_saved(&self, time: Duration) {
        self.count([0, 0, time.as_micros() as u64]);
    }

    /// Adds to the counters, and returns them.
    fn count(&self, increments: [u64; 3]) -> Option<[u64; 3]> {
        let file = open_locked(&self.entries.join(COUNTERS))?;
        let mut stored = [[0; 8]; 3];
        file.read_at(stored.as_flattened_mut(), 0).ok()?;
        let counts = [0, 1, 2].map(|i| u64::from_le_bytes(stored[i]).saturating_add(increments[i]));
        file.write_all_at(counts.map(u64::to_le_bytes).as_flattened(), 0).ok()?;
        Some(counts)
    }
}

fn results_in(dir: &Path) -> impl Iterator<Item = (PathBuf, Metadata)> + use<> {
    let files = dir.read_dir().into_iter().flatten().flatten().filter(|file| file.file_name() != COUNTERS);
    files.filter_map(|file| Some((file.path(), file.metadata().ok()?))).filter(|(_, meta)| meta.is_file())
}

/// Makes the file if need be, and waits for any other holder.
fn open_locked(path: &Path) -> Option<File> {
    let mut options = OpenOptions::new();
    options.read(true).write(true).create(true).truncate(false).mode(PRIVATE);
    options.custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK);
    loop {
        let file = options.open(path).ok()?;
        file.lock().ok()?;
        // The last holder may have removed it.
        if is_at(&file.metadata().ok().filter(Metadata::is_file)?, path) {
            return Some(file);
        }
    }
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
