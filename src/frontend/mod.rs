//! Command lines: which tool cudald stands in for, and what that tool's arguments mean.

mod bare;
pub mod cc;
pub mod driver_line;
mod invocation;
mod ld_options;
mod link_line;
pub mod nvcc;
pub mod nvcc_line;
mod real_linker;
pub mod response;
mod tool;

pub use invocation::{Invocation, Question, Role};
pub use link_line::{Entry, Item, LinkLine, Name, Options, State};
pub use tool::{Tool, is_cudald};

/// Whether `word` is one of the space-separated `words`.
fn is_among(word: &[u8], words: &str) -> bool {
    words.split(' ').any(|known| known.as_bytes() == word)
}

/// Whether `word` starts with one of the space-separated `prefixes`.
fn starts_with_any(word: &[u8], prefixes: &str) -> bool {
    prefixes.split(' ').any(|prefix| word.starts_with(prefix.as_bytes()))
}

/// What follows the last dot of a file name.
fn extension(file: &std::ffi::OsStr) -> &[u8] {
    std::path::Path::new(file).extension().map_or(&[], std::ffi::OsStr::as_encoded_bytes)
}
