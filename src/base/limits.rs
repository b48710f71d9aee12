//! Bounds on files that include other files: response files and linker scripts.

use super::text::{show, size};
use std::fmt;
use std::fs;
use std::path::{Path, PathBuf};

const MAX_DEPTH: usize = 64;
const MAX_INCLUSIONS: usize = 100_000;
const MAX_WORDS: usize = 2_000_000;
const MAX_TEXT: u64 = 64_000_000;

/// An input that no real build produces and that could keep a linker busy forever.
#[derive(Debug)]
pub struct LimitExceeded {
    file: PathBuf,
    cause: String,
}

impl LimitExceeded {
    fn new(file: &Path, cause: impl Into<String>) -> Self {
        Self { file: file.to_owned(), cause: cause.into() }
    }

    fn too_much_text(file: &Path) -> Self {
        Self::new(file, format!("expands to more than {}", size(MAX_TEXT)))
    }
}

impl fmt::Display for LimitExceeded {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", show(&self.file), self.cause)
    }
}

impl std::error::Error for LimitExceeded {}

/// The chain of files being read.
#[derive(Default)]
pub(crate) struct Nesting {
    open: Vec<PathBuf>,
    inclusions: usize,
    bytes: u64,
    words: usize,
}

impl Nesting {
    /// Starts reading `file`, which holds `text`.
    pub(crate) fn enter(&mut self, file: &Path, text: &[u8]) -> Result<(), LimitExceeded> {
        self.inclusions += 1;
        self.bytes += text.len() as u64;
        // Counted before parsing, since a word takes far more memory than its text.
        let words = text
            .iter()
            .take(MAX_TEXT as usize)
            .zip(text.iter().skip(1).chain(b" "))
            .filter(|(last, next)| !ends_word(last) && ends_word(next));
        self.words += words.take(MAX_WORDS + 1).count();
        let outermost = self.open.first().map_or(file, PathBuf::as_path);
        if self.open.iter().any(|open| open == file) {
            Err(LimitExceeded::new(file, "includes itself"))
        } else if self.open.len() == MAX_DEPTH {
            let cause = format!("is nested more than {MAX_DEPTH} files deep");
            Err(LimitExceeded::new(file, cause))
        } else if self.inclusions > MAX_INCLUSIONS {
            let cause = format!("includes more than {MAX_INCLUSIONS} files");
            Err(LimitExceeded::new(outermost, cause))
        } else if self.bytes > MAX_TEXT {
            Err(LimitExceeded::too_much_text(outermost))
        } else if self.words > MAX_WORDS {
            Err(LimitExceeded::new(outermost, format!("expands to more than {MAX_WORDS} words")))
        } else {
            self.open.push(file.to_owned());
            Ok(())
        }
    }

    /// Ends the innermost file.
    pub(crate) fn leave(&mut self) {
        self.open.pop();
    }
}

fn ends_word(byte: &u8) -> bool {
    *byte <= b' ' || *byte == b';'
}

/// Reads a regular file. A pipe is left alone: reading would take its text from the real tool.
pub(crate) fn read_text(file: &Path) -> Result<Option<Vec<u8>>, LimitExceeded> {
    match fs::metadata(file) {
        Ok(meta) if meta.len() > MAX_TEXT => Err(LimitExceeded::too_much_text(file)),
        Ok(meta) if meta.is_file() => Ok(fs::read(file).ok()),
        _ => Ok(None),
    }
}
