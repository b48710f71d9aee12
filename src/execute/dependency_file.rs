//! Correcting the linker's `--dependency-file` after a rewrite.
//!
//! A build tool would find cudald's own files gone or touched, and link again every time. And it
//! would not notice a change to an input that the linker never saw.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

/// Takes `own` out of `file`, and puts `replaced` in. The paths of `own` must be canonical,
/// because lld and mold tidy the paths that they write.
pub(super) fn correct<'p>(file: &Path, own: impl Iterator<Item = &'p Path>, replaced: BTreeSet<&Path>) {
    if let Some(text) = crate::host::read_file(file) {
        let _ = fs::write(file, corrected(text, own, replaced));
    }
}

fn corrected<'p>(text: Vec<u8>, own: impl Iterator<Item = &'p Path>, replaced: BTreeSet<&Path>) -> Vec<u8> {
    let spellings: BTreeSet<_> = own.flat_map(spellings).collect();
    let mut text = without(&text, &spellings);
    let words: BTreeSet<_> = text.split(u8::is_ascii_whitespace).map(Vec::from).collect();
    let absent = replaced.into_iter().map(|path| escaped(path.as_os_str().as_bytes())).filter(|it| !words.contains(it));
    let (mut listed, mut phony) = (Vec::new(), Vec::new());
    for path in absent {
        listed.extend([b" ", &path[..]].concat());
        phony.extend([b"\n", &path[..], b":\n"].concat());
    }
    if let Some(colon) = text.windows(2).position(|pair| pair[0] == b':' && pair[1].is_ascii_whitespace()) {
        text.splice(colon + 1..colon + 1, listed);
        text.extend(phony);
    }
    text
}

/// `text` without any of `paths`, as a dependency or as the target of an empty rule.
fn without(text: &[u8], paths: &BTreeSet<Vec<u8>>) -> Vec<u8> {
    let mut kept = Vec::with_capacity(text.len());
    let mut next = 0;
    for start in memchr::memchr_iter(b'/', text) {
        let rest = &text[start..];
        let candidate =
            paths.range::<[u8], _>((std::ops::Bound::Unbounded, std::ops::Bound::Included(rest))).next_back();
        if let Some(path) = candidate.filter(|path| start >= next && rest.starts_with(path)) {
            kept.extend(&text[next..start]);
            next = start + path.len() + usize::from(rest[path.len()..].starts_with(b":\n"));
        }
    }
    kept.extend(&text[next..]);
    kept
}

/// GNU ld, gold and mold write a path as it is. lld escapes it, and turns backslashes round.
fn spellings(path: &Path) -> [Vec<u8>; 3] {
    let bytes = path.as_os_str().as_bytes();
    let turned: Vec<_> = bytes.iter().map(|&byte| if byte == b'\\' { b'/' } else { byte }).collect();
    [bytes.to_vec(), escaped(bytes), escaped(&turned)]
}

/// As make and ninja read it.
fn escaped(path: &[u8]) -> Vec<u8> {
    let escape = |byte: &u8| match byte {
        b' ' | b'#' => vec![b'\\', *byte],
        b'$' => b"$$".to_vec(),
        _ => vec![*byte],
    };
    path.iter().flat_map(escape).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn own_files_give_way_to_what_they_replace() {
        let text = b"app: \\\n main.o \\\n /t\\ $$/1/lib.a\n\nmain.o:\n\n/t\\ $$/1/lib.a:\n".to_vec();
        let text =
            corrected(text, [Path::new("/t $/1/lib.a")].into_iter(), ["a b/lib.a", "main.o"].map(Path::new).into());
        assert_eq!(
            str::from_utf8(&text).unwrap(),
            "app: a\\ b/lib.a \\\n main.o \\\n \n\nmain.o:\n\n\n\na\\ b/lib.a:\n"
        );
    }
}
