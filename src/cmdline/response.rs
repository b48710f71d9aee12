//! Response files (`@file`), read as the real tools read them.

use crate::base::limits::{LimitExceeded, Nesting, read_text};
use crate::base::text::{os, path};
use std::borrow::Cow;
use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};

const VERTICAL_TAB: u8 = 0x0b;
const FORM_FEED: u8 = 0x0c;

/// Whose rules apply. They agree on quoting and differ at the edges.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dialect {
    /// gcc, GNU ld, gold and mold: a byte order mark is part of the first word.
    Gnu,
    /// clang and lld: byte order marks are honoured and empty words dropped.
    Llvm,
}

/// The rules in full. [`Dialect`] lacks the last.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Quoting {
    Gnu,
    Llvm,
    /// Recent libiberty treats a backslash as the shell does: it joins lines, and within quotes
    /// it is mostly an ordinary character.
    Posix,
}

impl From<Dialect> for Quoting {
    fn from(dialect: Dialect) -> Self {
        match dialect {
            Dialect::Gnu => Self::Gnu,
            Dialect::Llvm => Self::Llvm,
        }
    }
}

/// Replaces every readable `@file` by its words. An unreadable one stays, as in the real tools.
pub(crate) fn expand(args: &[OsString], dialect: Dialect) -> Result<Vec<OsString>, LimitExceeded> {
    expand_with(args, &|text| split(text, dialect))
}

/// As [`expand`], for a tool that is costly to identify. `quoting` is called only for a text on
/// which the rules differ.
pub(crate) fn expand_asking(args: &[OsString], quoting: impl Fn() -> Quoting) -> Result<Vec<OsString>, LimitExceeded> {
    expand_with(args, &|text| {
        let words = split_as(text, Quoting::Gnu);
        let is_plain = text.is_ascii()
            && memchr::memchr3(b'\\', VERTICAL_TAB, FORM_FEED, text).is_none()
            && words.iter().all(|word| !word.is_empty());
        let all_agree = || [Quoting::Posix, Quoting::Llvm].into_iter().all(|other| split_as(text, other) == words);
        if is_plain || all_agree() { words } else { split_as(text, quoting()) }
    })
}

type Splitter<'f> = &'f dyn Fn(&[u8]) -> Vec<OsString>;

fn expand_with(args: &[OsString], split: Splitter) -> Result<Vec<OsString>, LimitExceeded> {
    let mut expanded = Vec::with_capacity(args.len());
    expand_into(args.to_vec(), split, &mut Nesting::default(), &mut expanded)?;
    Ok(expanded)
}

fn expand_into(
    args: Vec<OsString>,
    split: Splitter,
    nesting: &mut Nesting,
    expanded: &mut Vec<OsString>,
) -> Result<(), LimitExceeded> {
    for arg in args {
        let file = arg.as_bytes().strip_prefix(b"@").map(path);
        match (file, file.map(read_text).transpose()?.flatten()) {
            (Some(file), Some(text)) => {
                nesting.enter(file, &text)?;
                expand_into(split(&text), split, nesting, expanded)?;
                nesting.leave();
            }
            _ => expanded.push(arg),
        }
    }
    Ok(())
}

/// Splits the text of a response file into words.
pub fn split(text: &[u8], dialect: Dialect) -> Vec<OsString> {
    split_as(text, dialect.into())
}

fn split_as(text: &[u8], quoting: Quoting) -> Vec<OsString> {
    let text = decode(text, quoting);
    let mut words = Vec::new();
    let mut word: Option<Vec<u8>> = None;
    let mut open_quote = None;
    let mut bytes = text.iter().copied().take_while(|&byte| byte != 0).peekable();
    while let Some(byte) = bytes.next() {
        match (byte, open_quote) {
            (b'\\', _) if escapes(quoting, open_quote, bytes.peek()) => {
                let escaped = bytes.next().filter(|&next| quoting != Quoting::Posix || next != b'\n');
                // The word begins even if the backslash only joins lines.
                word.get_or_insert_default().extend(escaped);
            }
            (_, Some(quote)) if byte == quote => open_quote = None,
            (b'\'' | b'"', None) => {
                word.get_or_insert_default();
                open_quote = Some(byte);
            }
            (b' ' | b'\t' | b'\r' | b'\n', None) => words.extend(word.take()),
            (VERTICAL_TAB | FORM_FEED, None) if quoting != Quoting::Llvm => words.extend(word.take()),
            _ => word.get_or_insert_default().push(byte),
        }
    }
    words.extend(word);
    words.retain(|word| quoting != Quoting::Llvm || !word.is_empty());
    words.into_iter().map(OsString::from_vec).collect()
}

/// Whether a backslash before `next` is more than an ordinary character.
fn escapes(quoting: Quoting, open_quote: Option<u8>, next: Option<&u8>) -> bool {
    match (quoting, open_quote) {
        (Quoting::Llvm, _) => next.is_some(),
        (Quoting::Posix, Some(b'\'')) => false,
        (Quoting::Posix, Some(_)) => next.is_none_or(|next| b"$`\"\\\n".contains(next)),
        _ => true,
    }
}

fn decode(text: &[u8], quoting: Quoting) -> Cow<'_, [u8]> {
    let utf16 = |rest: &[u8], unit: fn([u8; 2]) -> u16| {
        let units: Vec<u16> = rest.as_chunks().0.iter().copied().map(unit).collect();
        Cow::Owned(String::from_utf16_lossy(&units).into_bytes())
    };
    match (quoting, text) {
        (Quoting::Llvm, [0xef, 0xbb, 0xbf, rest @ ..]) => Cow::Borrowed(rest),
        (Quoting::Llvm, [0xff, 0xfe, rest @ ..]) => utf16(rest, u16::from_le_bytes),
        (Quoting::Llvm, [0xfe, 0xff, rest @ ..]) => utf16(rest, u16::from_be_bytes),
        _ => Cow::Borrowed(text),
    }
}

/// The text of a response file that every tool splits back into `args`. All agree on double
/// quotes with a backslash before `"` and `\`.
pub fn join(args: &[OsString]) -> OsString {
    let mut text = Vec::new();
    for arg in args {
        text.push(b'"');
        for &byte in arg.as_bytes() {
            if matches!(byte, b'"' | b'\\') {
                text.push(b'\\');
            }
            text.push(byte);
        }
        text.extend(b"\"\n");
    }
    os(&text).to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quoting_is_gnu_not_shell() {
        let words = split(b"'a\\b' #c \"d e\"f\r\n\tg\\ h ''", Dialect::Gnu);
        assert_eq!(words, ["ab", "#c", "d ef", "g h", ""]);
    }

    #[test]
    fn only_llvm_honours_byte_order_marks() {
        assert_eq!(split(b"\xef\xbb\xbfa", Dialect::Llvm), ["a"]);
        assert_eq!(split(b"\xff\xfea\0 \0b\0", Dialect::Llvm), ["a", "b"]);
        assert_eq!(split(b"\xef\xbb\xbfa", Dialect::Gnu), ["\u{feff}a"]);
    }

    #[test]
    fn joined_words_split_back() {
        let args = [b"a b".as_slice(), b"\"'\\", b"\n", b"\xff", b""].map(|arg| os(arg).to_owned());
        assert_eq!(split(join(&args).as_bytes(), Dialect::Gnu), args);
        assert_eq!(split_as(join(&args).as_bytes(), Quoting::Posix), args);
    }

    #[test]
    fn posix_backslashes_join_lines_and_stay_in_quotes() {
        let words = split_as(b"'a\\b' \"c\\d\\$\" e\\\nf \\\n g\\h", Quoting::Posix);
        assert_eq!(words, ["a\\b", "c\\d$", "ef", "", "gh"]);
    }

    #[test]
    fn the_tool_is_asked_only_where_the_rules_differ() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let args = [crate::base::text::prefixed("@", file.path())];
        std::fs::write(&file, "a\\ b \"c\\\\\" é").unwrap();
        assert_eq!(expand_asking(&args, || panic!("asked")).unwrap(), ["a b", "c\\", "é"]);
        std::fs::write(&file, "'a\\b'").unwrap();
        assert_eq!(expand_asking(&args, || Quoting::Posix).unwrap(), ["a\\b"]);
    }
}
