//! Reading PTX text, as tokens and as the statements of its top level, and cutting parts out of it.

use anyhow::{Result, anyhow};
use memchr::memmem;
use std::ops::Range;

/// These directives end with their line, and all others with `;` or a body.
const WITHOUT_END: &[&str] = &[".version", ".target", ".address_size", ".file", ".loc"];

/// A declaration or a definition at the top level.
pub(crate) struct Statement<'t> {
    /// All before the body.
    pub head: &'t [u8],
    /// A function's code or a variable's initial value.
    pub body: Option<&'t [u8]>,
    /// Where all of it lies in the text.
    pub range: Range<usize>,
}

impl<'t> Statement<'t> {
    /// Whether its head has this directive.
    pub(crate) fn has(&self, directive: &str) -> bool {
        tokens(self.head).any(|token| token == directive)
    }

    /// Whether it is a kernel or a function.
    pub(crate) fn is_code(&self) -> bool {
        self.has(".func") || self.has(".entry")
    }

    /// What it declares: the first name outside parentheses.
    pub(crate) fn name(&self) -> Option<&'t str> {
        let mut depth = 0;
        tokens(self.head).find(|&token| {
            depth += i32::from(token == "(") - i32::from(token == ")");
            depth == 0 && token.starts_with(|first: char| first.is_ascii_alphabetic() || "_$%".contains(first))
        })
    }
}

/// Whether `byte` is part of a name, a register, a number, a directive, or an instruction with its modifiers.
pub(crate) fn is_in_word(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'$' | b'%' | b'.')
}

/// The words and the marks of `text`, without comments, strings, and the directives that end with their line.
pub(crate) fn tokens(text: &[u8]) -> impl Iterator<Item = &str> {
    let mut at = 0;
    std::iter::from_fn(move || {
        let token = next_token(text, at)?;
        at = token.end;
        str::from_utf8(&text[token]).ok()
    })
}

/// The statements of `text`. The last is an error if the text is cut off.
pub(crate) fn statements(text: &[u8]) -> impl Iterator<Item = Result<Statement<'_>>> {
    let mut at = 0;
    std::iter::from_fn(move || {
        let mut first = next_token(text, at)?;
        while text[first.start] == b';' {
            first = next_token(text, first.end)?;
        }
        let statement = statement_at(text, first.start);
        at = statement.as_ref().map_or(text.len(), |statement| statement.range.end);
        Some(statement.ok_or_else(|| anyhow!("its PTX is cut off")))
    })
}

/// The lines of `text` without their indentation, each with where all of it lies.
pub(crate) fn lines(text: &[u8]) -> impl Iterator<Item = (&[u8], Range<usize>)> {
    text.split_inclusive(|&byte| byte == b'\n').scan(0, |end, line| {
        *end += line.len();
        Some((line.trim_ascii_start(), *end - line.len()..*end))
    })
}

/// `text` without the parts `cuts`, which may overlap.
pub(crate) fn without(text: &[u8], mut cuts: Vec<Range<usize>>) -> Vec<u8> {
    cuts.sort_by_key(|cut| cut.start);
    let (mut kept, mut next) = (Vec::new(), 0);
    for cut in cuts {
        kept.extend(text.get(next..cut.start).unwrap_or_default());
        next = next.max(cut.end);
    }
    kept.extend(&text[next..]);
    kept
}

/// The statement that begins at `start`.
fn statement_at(text: &[u8], start: usize) -> Option<Statement<'_>> {
    let mut token = next_token(text, start)?;
    while !b";={".contains(&text[token.start]) {
        token = next_token(text, token.end)?;
    }
    let head = &text[start..token.start];
    let last = match text[token.start] {
        b';' => return Some(Statement { head, body: None, range: start..token.end }),
        b'=' => b';',
        _ => b'}',
    };
    // Bodies are most of the text, so they are not split into tokens here.
    let (mut at, mut depth) = (token.start, 0);
    loop {
        at += text[at..].iter().position(|byte| matches!(byte, b'{' | b'}' | b';' | b'/' | b'"'))?;
        depth += i64::from(text[at] == b'{') - i64::from(text[at] == b'}');
        if depth == 0 && text[at] == last {
            return Some(Statement { head, body: Some(&text[token.start..at]), range: start..at + 1 });
        }
        at = past_comment_or_string(text, at).unwrap_or(at + 1);
    }
}

fn next_token(text: &[u8], mut at: usize) -> Option<Range<usize>> {
    loop {
        at += text[at..].iter().position(u8::is_ascii_graphic)?;
        let length = text[at..].iter().take_while(|&&byte| is_in_word(byte)).count();
        if WITHOUT_END.iter().any(|directive| directive.as_bytes() == &text[at..at + length]) {
            at = past(text, at, b"\n");
        } else if let Some(end) = past_comment_or_string(text, at) {
            at = end;
        } else {
            return Some(at..at + length.max(1));
        }
    }
}

fn past_comment_or_string(text: &[u8], at: usize) -> Option<usize> {
    match text[at..] {
        [b'/', b'/', ..] => Some(past(text, at + 2, b"\n")),
        [b'/', b'*', ..] => Some(past(text, at + 2, b"*/")),
        [b'"', ..] => Some(past(text, at + 1, b"\"")),
        _ => None,
    }
}

/// The offset after the next `end`, or else the end of `text`.
fn past(text: &[u8], from: usize, end: &[u8]) -> usize {
    memmem::find(&text[from..], end).map_or(text.len(), |at| from + at + end.len())
}
