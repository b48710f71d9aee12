//! Building the key of a cached result.

use blake3::{Hash, Hasher};
use std::ffi::OsStr;
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;
use std::sync::LazyLock;

/// How much of each end of a program goes into its identity.
const PROGRAM_SAMPLE: u64 = 64 * 1024;

#[derive(Clone)]
pub(crate) struct Key(Hasher);

impl Key {
    /// Starts with cudald's own build, and the kind of result.
    pub(crate) fn new(kind: &str) -> Self {
        static BUILD: LazyLock<Key> = LazyLock::new(|| {
            let mut key = Key(Hasher::new());
            key.add(env!("CARGO_PKG_VERSION"));
            key.add_program(Path::new("/proc/self/exe"));
            key
        });
        let mut key = BUILD.clone();
        key.add(kind);
        key
    }

    /// Adds one field. Its length goes in too, so that fields cannot run together.
    pub(crate) fn add(&mut self, field: impl AsRef<[u8]>) {
        let field = field.as_ref();
        self.0.update(&field.len().to_le_bytes()).update(field);
    }

    pub(crate) fn add_words(&mut self, words: impl IntoIterator<Item = impl AsRef<OsStr>>) {
        words.into_iter().for_each(|word| self.add(word.as_ref().as_bytes()));
        self.add("end of words");
    }

    /// Adds the identity of a program or a library: its size, its time and both of its ends, where
    /// its headers and its tables are. Hashing all of nvlink would take longer than a cached link.
    pub(crate) fn add_program(&mut self, path: &Path) {
        let identity = || {
            let meta = path.metadata().ok().filter(|meta| meta.is_file())?;
            let (file, sample) = (File::open(path).ok()?, PROGRAM_SAMPLE.min(meta.len()));
            let mut ends = vec![0; 2 * sample as usize];
            let (start, end) = ends.split_at_mut(sample as usize);
            file.read_exact_at(start, 0).and_then(|()| file.read_exact_at(end, meta.len() - sample)).ok()?;
            ends.extend([meta.len() as i64, meta.mtime(), meta.mtime_nsec()].map(i64::to_le_bytes).as_flattened());
            Some(ends)
        };
        self.add(identity().unwrap_or_default());
    }

    pub(crate) fn finish(&self) -> Hash {
        self.0.finalize()
    }
}
