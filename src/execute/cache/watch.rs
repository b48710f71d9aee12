//! Telling whether the files of a key changed while its result was made.

use super::checksum;
use crate::formats::File;
use foldhash::HashMap;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, SystemTime};

/// Two writes within this time can get the same time stamp.
const TICK: Duration = Duration::from_millis(20);
/// The same on a file system that keeps only seconds.
const COARSE_TICK: Duration = Duration::from_secs(2);

/// The state of each file when it was first looked at; `None` if it did not exist.
pub(crate) struct Watch {
    /// Only cudald writes to this directory.
    private_dir: PathBuf,
    states: Mutex<HashMap<PathBuf, Option<State>>>,
}

struct State {
    stamp: Stamp,
    /// Only for a file so new that a further write might leave its stamp as it is.
    checksum: Option<[u8; 16]>,
}

#[derive(PartialEq)]
struct Stamp {
    inode: (u64, u64),
    size: u64,
    /// Unlike the time of modification, no program can set this back.
    changed: Duration,
}

impl Stamp {
    fn of(path: &Path) -> Option<Self> {
        let meta = path.metadata().ok()?;
        let changed = Duration::new(meta.ctime().max(0) as u64, meta.ctime_nsec() as u32);
        Some(Self { inode: (meta.dev(), meta.ino()), size: meta.len(), changed })
    }

    fn is_new(&self) -> bool {
        self.may_be_after(SystemTime::now())
    }

    fn may_be_after(&self, time: SystemTime) -> bool {
        let tick = if self.changed.subsec_nanos() == 0 { COARSE_TICK } else { TICK };
        time.duration_since(SystemTime::UNIX_EPOCH).is_ok_and(|time| time < self.changed + tick)
    }
}

/// Whether `path` is a file that may have been written after `time`.
pub(super) fn has_changed_since(path: &Path, time: SystemTime) -> bool {
    path.is_file() && Stamp::of(path).is_some_and(|stamp| stamp.may_be_after(time))
}

fn checksum_of(path: &Path) -> Option<[u8; 16]> {
    Some(checksum(File::open(path).ok()?.data()))
}

impl Watch {
    pub(crate) fn new(private_dir: &Path) -> Self {
        Self { private_dir: private_dir.into(), states: Mutex::default() }
    }

    fn states(&self) -> MutexGuard<'_, HashMap<PathBuf, Option<State>>> {
        self.states.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Starts to watch `path`, and returns it. Call this before the file is read.
    pub(crate) fn add<'p>(&self, path: &'p Path) -> &'p Path {
        let mut states = self.states();
        if states.contains_key(path) {
            return path;
        }
        let is_private = |path: &Path| path.starts_with(&self.private_dir);
        if !is_private(path) || !path.canonicalize().is_ok_and(|real| is_private(&real)) {
            let state = |stamp: Stamp| State { checksum: if stamp.is_new() { checksum_of(path) } else { None }, stamp };
            states.insert(path.into(), Stamp::of(path).map(state));
        }
        path
    }

    pub(crate) fn is_unchanged(&self) -> bool {
        self.states().iter_mut().all(|(path, state)| {
            let Some(state) = state else { return !path.exists() };
            let was_new = state.stamp.is_new();
            let is_same = (state.checksum.is_none() || checksum_of(path) == state.checksum)
                && Stamp::of(path).is_some_and(|now| now == state.stamp);
            // From now on the stamp shows every write.
            if is_same && !was_new {
                state.checksum = None;
            }
            is_same
        })
    }
}

#[test]
fn a_write_a_replacement_and_a_new_file_all_show() {
    let changes: [fn(&Path); 3] = [
        |dir| std::fs::write(dir.join("input"), "new").unwrap(),
        |dir| std::fs::rename(dir.join("twin"), dir.join("input")).unwrap(),
        |dir| std::fs::write(dir.join("absent"), "").unwrap(),
    ];
    for change in changes {
        let (dir, watch) = (tempfile::tempdir().unwrap(), Watch::new(Path::new("/elsewhere")));
        ["input", "twin"].iter().for_each(|name| std::fs::write(dir.path().join(name), "old").unwrap());
        ["input", "absent"].iter().for_each(|name| _ = watch.add(&dir.path().join(name)));
        assert!(watch.is_unchanged());
        change(dir.path());
        assert!(!watch.is_unchanged());
    }
}
