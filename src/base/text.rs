//! Arguments and paths are bytes; this turns them into text without losing any.

use std::ffi::{OsStr, OsString};
use std::fmt::Write;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

/// Views bytes as an OS string.
pub(crate) fn os(bytes: &[u8]) -> &OsStr {
    OsStr::from_bytes(bytes)
}

/// Views bytes as a path.
pub(crate) fn path(bytes: &[u8]) -> &Path {
    Path::new(os(bytes))
}

/// The last component of a path, or nothing.
pub(crate) fn base_name(path: &(impl AsRef<Path> + ?Sized)) -> &[u8] {
    path.as_ref().file_name().map_or(&[], OsStr::as_bytes)
}

/// Joins a prefix and a value into one argument.
pub(crate) fn prefixed(prefix: &str, value: impl AsRef<OsStr>) -> OsString {
    let mut joined = OsString::from(prefix);
    joined.push(value);
    joined
}

/// One line of text for any bytes: control characters and invalid UTF-8 become `\xNN`.
pub(crate) fn show(value: impl AsRef<OsStr>) -> String {
    escape(value.as_ref().as_bytes(), char::is_control)
}

/// Text for a JSON string, where only invalid UTF-8 needs `\xNN`.
pub(crate) fn unicode(value: impl AsRef<OsStr>) -> String {
    escape(value.as_ref().as_bytes(), |_| false)
}

fn escape(bytes: &[u8], needs_escape: impl Fn(char) -> bool) -> String {
    fn hex(text: &mut String, bytes: &[u8]) {
        for byte in bytes {
            let _ = write!(text, "\\x{byte:02x}");
        }
    }
    let mut text = String::with_capacity(bytes.len());
    for chunk in bytes.utf8_chunks() {
        for character in chunk.valid().chars() {
            if needs_escape(character) {
                hex(&mut text, character.encode_utf8(&mut [0; 4]).as_bytes());
            } else {
                text.push(character);
            }
        }
        hex(&mut text, chunk.invalid());
    }
    text
}

/// One word for bash, on one line.
pub(crate) fn quote(value: impl AsRef<OsStr>) -> String {
    let value = value.as_ref();
    let plain = |byte: &u8| byte.is_ascii_alphanumeric() || b"-_=+/.,:@%".contains(byte);
    match value.to_str() {
        Some(text) if !text.is_empty() && text.as_bytes().iter().all(plain) => text.to_owned(),
        Some(text) if !text.contains(char::is_control) => shell_words::quote(text).into_owned(),
        _ => {
            let special = |c: char| c.is_control() || c == '\\' || c == '\'';
            format!("$'{}'", escape(value.as_bytes(), special))
        }
    }
}

/// A symbol as its author wrote it.
pub(crate) fn demangle(symbol: &[u8]) -> String {
    if symbol.starts_with(b"_Z")
        && let Ok(parsed) = cpp_demangle::Symbol::new(symbol)
        && let Ok(name) = parsed.demangle()
    {
        return name;
    }
    show(os(symbol))
}

/// A size in decimal units.
pub(crate) fn size(bytes: u64) -> String {
    match bytes {
        0..1_000 => format!("{bytes} B"),
        1_000..1_000_000 => format!("{:.1} kB", bytes as f64 / 1e3),
        1_000_000..1_000_000_000 => format!("{:.1} MB", bytes as f64 / 1e6),
        _ => format!("{:.2} GB", bytes as f64 / 1e9),
    }
}

/// The bytes that a text such as `500M` or `2G` means.
pub(crate) fn parse_size(text: &str) -> Option<u64> {
    let units = [('K', 1_000), ('M', 1_000_000), ('G', 1_000_000_000)];
    let upper = text.to_uppercase();
    let with_unit = units.iter().find_map(|&(letter, unit)| Some((upper.strip_suffix(letter)?, unit)));
    let (digits, unit) = with_unit.unwrap_or((&upper, 1));
    digits.parse::<u64>().ok()?.checked_mul(unit)
}

/// `1 module`, `2 modules`.
pub(crate) fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// All items, separated by commas.
pub(crate) fn list<T: ToString>(items: impl IntoIterator<Item = T>) -> String {
    let items: Vec<_> = items.into_iter().map(|item| item.to_string()).collect();
    items.join(", ")
}

/// The first few items and a count of the rest.
pub(crate) fn brief_list<T: ToString>(items: impl IntoIterator<Item = T>) -> String {
    let mut items = items.into_iter();
    let shown = list(items.by_ref().take(3));
    match items.count() {
        0 => shown,
        rest => format!("{shown} and {rest} more"),
    }
}

/// The one of `known` that a user who typed `word` most likely meant.
pub(crate) fn nearest<'k>(word: &str, known: impl Iterator<Item = &'k str>) -> &'k str {
    let word = word.to_lowercase();
    known.min_by_key(|known| strsim::osa_distance(&word, known)).unwrap_or_default()
}

/// The identifiers in `text`, with their offsets.
pub(crate) fn words(text: &[u8]) -> impl Iterator<Item = (usize, &[u8])> {
    let runs = text.split(|byte| !byte.is_ascii_alphanumeric() && !matches!(byte, b'_' | b'$'));
    let words = runs.filter(|run| run.first().is_some_and(|first| !first.is_ascii_digit()));
    words.map(|word| (word.as_ptr().addr() - text.as_ptr().addr(), word))
}

/// Whether `word` is one of the space-separated `words`.
pub(crate) fn is_among(word: &[u8], words: &str) -> bool {
    words.split(' ').any(|known| known.as_bytes() == word)
}

/// Whether `word` starts with one of the space-separated `prefixes`.
pub(crate) fn starts_with_any(word: &[u8], prefixes: &str) -> bool {
    prefixes.split(' ').any(|prefix| word.starts_with(prefix.as_bytes()))
}

/// What follows the last dot of a file name.
pub(crate) fn extension(file: &OsStr) -> &[u8] {
    Path::new(file).extension().map_or(&[], OsStr::as_encoded_bytes)
}

/// The entries of a colon-separated list of directories.
pub(crate) fn split_dirs(list: &[u8]) -> impl Iterator<Item = &Path> {
    let entries = list.split(|&byte| byte == b':');
    entries.filter(|entry| !entry.is_empty()).map(path)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quoted_words_survive_bash() {
        let words: [&[u8]; 7] = [b"", b"-a=b", b"a b", b"$(x)", b"it's", b"a\n'\\b", b"\xff7"];
        for word in words {
            let output = std::process::Command::new("bash")
                .args(["-c", &format!("printf %s {}", quote(os(word)))])
                .output()
                .unwrap();
            assert_eq!(output.stdout, word);
        }
    }

    #[test]
    fn c_names_are_not_demangled_as_types() {
        assert_eq!(demangle(b"_Z5twicei"), "twice(int)");
        assert_eq!(demangle(b"f"), "f");
    }
}
