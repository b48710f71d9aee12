//! What a tool has answered, kept while the files behind the answer stay as they are.
//!
//! Asking nvcc for its commands and the compiler for its headers would take longer than all else in a cached link.

use super::watch::has_changed_since;
use super::{Cache, Key};
use crate::base::text::path;
use blake3::Hash;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

pub(crate) struct Answer {
    pub text: Vec<u8>,
    /// Those that the tool read, and those that it would have read if they existed. `None` if they are not known.
    pub files: Option<Vec<PathBuf>>,
}

/// One question to a tool.
pub(crate) struct Query<'a> {
    /// Of the tool and its arguments.
    pub key: Hash,
    /// Whatever else the answer depends on. If that differs, a new answer replaces the old.
    pub circumstances: Vec<u8>,
    /// Where the tool runs.
    pub cwd: &'a Path,
    /// cudald has written the files that lie directly in this directory, before it asks.
    pub private_dir: &'a Path,
}

impl Query<'_> {
    fn state_of<'f>(&self, files: impl Iterator<Item = &'f Path>) -> Hash {
        let mut state = Key::new("answer");
        state.add(&self.circumstances);
        for file in files.map(|file| self.cwd.join(file)) {
            let contents = if file.is_file() { std::fs::read(file).ok() } else { None };
            state.add([u8::from(contents.is_some())]);
            state.add(contents.unwrap_or_default());
        }
        state.finish()
    }
}

impl Cache {
    /// Whether `query` has been asked before, although the answer may no longer hold.
    pub(crate) fn has_answered(&self, query: &Query) -> bool {
        self.path_of(&query.key).exists()
    }

    /// The stored answer to `query` if it still holds, or else that of `ask`.
    pub(crate) fn answer(&self, query: &Query, ask: impl FnOnce() -> Option<Answer>) -> Option<Vec<u8>> {
        let mut hold = self.hold(&query.key);
        if let Some([names, state, text]) = hold.as_mut().and_then(|hold| hold.read())
            && state == query.state_of(names.split(|&byte| byte == 0).skip(1).map(path)).as_bytes()
        {
            return Some(text);
        }
        let start = SystemTime::now();
        let Answer { text, files } = ask()?;
        let paths = || files.iter().flatten().map(PathBuf::as_path);
        let state = query.state_of(paths());
        // The tool may have seen another version of a file that is new.
        let is_settled = |file: PathBuf| {
            file.parent() == Some(query.private_dir) && !file.is_symlink() || !has_changed_since(&file, start)
        };
        let is_sure = files.is_some() && paths().all(|file| is_settled(query.cwd.join(file)));
        let names = paths().flat_map(|file| [b"\0", file.as_os_str().as_bytes()]).collect::<Vec<_>>().concat();
        if let Some(hold) = &mut hold {
            hold.write(&[&names, if is_sure { state.as_bytes() } else { &[] }, &text]);
        }
        Some(text)
    }
}
