//! Short paths in the lines that report rewrites. The log and the lasting fixes keep them whole.

use crate::base::text::show;
use std::path::Path;

/// `file`, relative to the working directory if it lies below that.
pub(super) fn relative(file: impl AsRef<Path>) -> String {
    let (file, here) = (file.as_ref(), std::env::current_dir().unwrap_or_default());
    show(file.strip_prefix(here).unwrap_or(file))
}

/// Shortens lines that are printed together, in their order.
pub(super) struct ShortPaths {
    /// The working directory, with a final slash.
    here: String,
    /// The directory of the library that was last named in full.
    library_dir: String,
}

impl ShortPaths {
    pub(super) fn new() -> Self {
        Self { here: show(std::env::current_dir().unwrap_or_default().join("")), library_dir: String::new() }
    }

    /// Files below the working directory become relative, and a library loses the directory of the one before it.
    pub(super) fn shorten(&mut self, line: &str) -> String {
        self.with_relative_files(line).split_inclusive([' ', '(']).map(|word| self.without_repeated_dir(word)).collect()
    }

    /// Directories stay as they are, since a relative one would mean something else in a run path.
    fn with_relative_files(&self, line: &str) -> String {
        if self.here.len() <= 1 {
            return line.into();
        }
        let mut parts = line.split(&self.here);
        let mut result = parts.next().unwrap_or_default().to_owned();
        for rest in parts {
            let name = rest.split([' ', ',', ';', ':', '(', ')']).next().unwrap_or_default();
            let starts_word = result.is_empty() || result.ends_with([' ', '(']);
            if !starts_word || Path::new(&self.here).join(name).is_dir() {
                result += &self.here;
            }
            result += rest;
        }
        result
    }

    fn without_repeated_dir<'w>(&mut self, word: &'w str) -> &'w str {
        let Some((dir, file)) = word.rsplit_once('/') else { return word };
        if !dir.starts_with('/') || !file.starts_with("lib") || !(file.contains(".a") || file.contains(".so")) {
            return word;
        }
        if std::mem::replace(&mut self.library_dir, dir.into()) == dir { file } else { word }
    }
}

#[test]
fn files_are_relative_and_a_toolkit_is_named_once() {
    let mut paths = ShortPaths { here: "/my build/".into(), library_dir: String::new() };
    for (long, short) in [
        ("/my build/app: (/my build/a.o, /x/my build/b.o)", "app: (a.o, /x/my build/b.o)"),
        ("added /cuda/lib/libB.a: /cuda/lib/libA.a(a.o) needs b", "added /cuda/lib/libB.a: libA.a(a.o) needs b"),
        ("/cuda/lib/libC.so.12 and /old/libC.so", "libC.so.12 and /old/libC.so"),
        ("/cuda/lib/libC.so", "/cuda/lib/libC.so"),
    ] {
        assert_eq!(paths.shorten(long), short);
    }
    paths.here = "/usr/".into();
    assert_eq!(paths.shorten("/usr/lib/x.o, with the run path /usr/lib"), "lib/x.o, with the run path /usr/lib");
}
