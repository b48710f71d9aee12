//! Any path or flag as one word of each build system's language.

use crate::base::text::{quote, show};
use std::ffi::OsStr;

fn is_plain(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_=+/.,:@%".contains(&byte))
}

/// One argument of a CMake command.
pub(crate) fn cmake_word(word: impl AsRef<OsStr>) -> String {
    let text = show(word);
    if is_plain(&text) { text } else { format!("\"{}\"", escaped(&text, "\\\"$;")) }
}

/// One element of `linkopts`, which Bazel expands and then splits as a shell would.
pub(crate) fn bazel_word(word: impl AsRef<OsStr>) -> String {
    format!("\"{}\"", escaped(&quote(word).replace('$', "$$"), "\\\""))
}

/// One word of a command, in the value of a make variable.
pub(crate) fn make_word(word: impl AsRef<OsStr>) -> String {
    escaped(&quote(word).replace('$', "$$"), "#")
}

/// A string of Meson's or Python's.
pub(super) fn single_quoted(word: impl AsRef<OsStr>) -> String {
    format!("'{}'", escaped(&show(word), "\\'"))
}

/// A string of Rust's or Go's.
pub(super) fn double_quoted(word: impl AsRef<OsStr>) -> String {
    format!("\"{}\"", escaped(&show(word), "\\\""))
}

/// One word of a `#cgo` line.
pub(super) fn cgo_word(word: impl AsRef<OsStr>) -> String {
    if is_plain(&show(&word)) { show(word) } else { double_quoted(word) }
}

/// One word of a `//go:generate` line, which expands variables within quotes too.
pub(super) fn go_generate_word(word: impl AsRef<OsStr>) -> String {
    cgo_word(word).replace('$', "${DOLLAR}")
}

/// A regular expression of Go's that matches `word` alone.
pub(super) fn go_pattern(word: impl AsRef<OsStr>) -> String {
    escaped(&show(word), r"\.+*?()|[]{}^$")
}

fn escaped(text: &str, special: &str) -> String {
    let mut result = String::new();
    for character in text.chars() {
        if special.contains(character) {
            result.push('\\');
        }
        result.push(character);
    }
    result
}

#[test]
fn paths_stay_text() {
    let path = "/a b/$(x)#\"";
    assert_eq!(cmake_word(path), r#""/a b/\$(x)#\"""#);
    assert_eq!(bazel_word(path), r#""'/a b/$$(x)#\"'""#);
    assert_eq!(make_word(path), r#"'/a b/$$(x)\#"'"#);
    assert_eq!(single_quoted(r"/it's\"), r"'/it\'s\\'");
    assert_eq!(go_generate_word(path), r#""/a b/${DOLLAR}(x)#\"""#);
}
