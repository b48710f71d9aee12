//! Exporting the symbols of an added object past a version script.

use super::{Change, Kind};
use crate::base::text::path;
use crate::cmdline::LdOption;
use crate::plan::Artifact;
use crate::resolve::Resolution;
use memchr::memmem;

impl<'a> Change<'a> {
    /// Lets other files see `names`, which are identifiers that an added object defines. Where a version script may
    /// hide them, the linker gets a copy that lists them too. `None` if a script cannot be read.
    pub(crate) fn export(link: &Resolution<'a>, names: &[impl AsRef<[u8]>]) -> Option<Self> {
        for word in link.line.uses(&[LdOption::VersionScript]) {
            let script = link.store.open(path(word.value)).ok()?;
            if memmem::find(script.data(), b"local").is_none() {
                continue;
            }
            // GNU ld refuses a name that stands in two versions.
            let new = names.iter().map(AsRef::as_ref).filter(|name| memmem::find(script.data(), name).is_none());
            let patterns = Vec::from_iter(new.flat_map(|name| [b" ", name, b";"])).concat();
            if patterns.is_empty() {
                break;
            }
            let text = with_globals(script.data(), &patterns)?;
            let copy = Artifact::written(&script.label(), "versions.map", text);
            let copy = Artifact { prefix: "--version-script=", replaces: vec![script.name().into()], ..copy };
            return Some(Self::replace_argument(word.span, copy));
        }
        Some(Self::new(Kind::SetOption, Vec::new()))
    }
}

/// `script` with `patterns` among the global ones of its first version.
fn with_globals(script: &[u8], patterns: &[u8]) -> Option<Vec<u8>> {
    let mut rest = past_comments(script);
    while *rest.first()? != b'{' {
        rest = past_comments(&rest[1..]);
    }
    let (head, body) = script.split_at(script.len() - rest.len() + 1);
    let after_label = past_comments(body).strip_prefix(b"global").and_then(|it| past_comments(it).strip_prefix(b":"));
    Some([head, b" global:", patterns, b" ", after_label.unwrap_or(body)].concat())
}

/// `text` from its first word on.
fn past_comments(mut text: &[u8]) -> &[u8] {
    loop {
        text = text.trim_ascii_start();
        let (start, end) = match text {
            [b'#', ..] => (1, "\n"),
            [b'/', b'*', ..] => (2, "*/"),
            _ => return text,
        };
        text = memmem::find(&text[start..], end.as_bytes()).map_or(&[], |at| &text[start + at + end.len()..]);
    }
}

#[test]
fn patterns_join_the_first_version() {
    let edited = |script: &str| with_globals(script.as_bytes(), b" f;").map(|text| String::from_utf8(text).unwrap());
    assert_eq!(edited("{ local: *; };").unwrap(), "{ global: f;  local: *; };");
    assert_eq!(
        edited("# {\nV1 /* { */ { /* a */ global : g; local: *; }; V2 { h; };").unwrap(),
        "# {\nV1 /* { */ { global: f;  g; local: *; }; V2 { h; };"
    );
    assert_eq!(edited("local /* {"), None);
}
