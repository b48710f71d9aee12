//! Removing the shim directories of programs that are gone, such as those of deleted virtual
//! environments. Nothing here may fail a link, so errors are ignored.

use super::{CMAKE_DIR, DIR_PREFIX, GCC_LINKER};
use crate::host::scratch::user_id;
use std::fs::{self, DirEntry, File};
use std::io::ErrorKind;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

/// Protects `dir` until this process ends. A cudald in another container may share the home
/// directory without seeing this program.
pub(super) fn hold(dir: &Path) {
    if let Ok(lock) = File::open(dir)
        && lock.try_lock_shared().is_ok()
    {
        // The lock lasts as long as the descriptor, which no child inherits.
        std::mem::forget(lock);
    }
}

/// Removes the directories in `root` that no build can use any more.
pub(super) fn remove_orphans(root: &Path) {
    for dir in fs::read_dir(root).into_iter().flatten().flatten().filter(is_shim_dir).map(|entry| entry.path()) {
        let link = dir.join(GCC_LINKER);
        // A directory without the link is still being filled.
        let is_orphan =
            link.is_symlink() && fs::metadata(&link).is_err_and(|error| error.kind() == ErrorKind::NotFound);
        // A configured CMake build works without the program, but not without the included file.
        if is_orphan
            && !dir.join(CMAKE_DIR).exists()
            && let Ok(lock) = File::open(&dir)
            && lock.try_lock().is_ok()
        {
            let _ = fs::remove_dir_all(&dir);
        }
    }
}

fn is_shim_dir(entry: &DirEntry) -> bool {
    entry.file_name().as_bytes().starts_with(DIR_PREFIX.as_bytes())
        && entry.metadata().is_ok_and(|meta| meta.is_dir() && meta.uid() == user_id())
}
