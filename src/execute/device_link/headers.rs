//! Which files a compile includes, or would include if they existed, from what the preprocessor prints.

use crate::base::text::path;
use memchr::memmem;
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

/// With these, gcc and clang print the text with its macros and line markers, and their search path.
pub(super) const OPTIONS: [&str; 4] = ["-E", "-dD", "-w", "-v"];
/// Through these the environment adds to the search path, which gcc's `-###` does not show.
pub(super) const VARIABLES: [&str; 3] = ["CPATH", "CPLUS_INCLUDE_PATH", "C_INCLUDE_PATH"];

fn lines(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    text.split(|&byte| byte == b'\n')
}

fn is_marker(line: &&[u8]) -> bool {
    matches!(line, [b'#', b' ', b'0'..=b'9', ..])
}

/// `text` without what says where it came from.
pub(super) fn without_markers(text: &[u8]) -> Vec<u8> {
    Vec::from_iter(lines(text).filter(|line| !is_marker(line))).join(&b'\n')
}

/// What stands between the first and the last quote.
fn quoted(line: &[u8]) -> Option<&[u8]> {
    line.get(memchr::memchr(b'"', line)? + 1..memchr::memrchr(b'"', line)?)
}

/// The headers that `text` came from, and each place where one of the same name might be found instead.
/// `None` if the compiler, which ran in `cwd`, has escaped a name, has not listed its search path in
/// `messages`, or may have asked whether some other header exists.
pub(super) fn files(text: &[u8], messages: &[u8], cwd: &Path) -> Option<Vec<PathBuf>> {
    // The other markers stand for what is built in, and for the working directory.
    let is_file = |name: &&[u8]| !name.starts_with(b"<") && !name.ends_with(b"//");
    let headers: BTreeSet<_> = lines(text).filter(is_marker).filter_map(quoted).filter(is_file).collect();
    // The search path is the only list that it indents. It quotes the directories that it leaves out of that.
    let listed = lines(messages).skip_while(|line| !line.starts_with(b"#include"));
    let listed: Vec<_> = listed.filter_map(|line| line.strip_prefix(b" ")).map(path).collect();
    let asks = |name| std::fs::read(cwd.join(path(name))).is_ok_and(|it| memmem::find(&it, b"__has_include").is_some());
    if listed.is_empty() || headers.iter().any(|name| name.contains(&b'\\') || asks(name)) {
        return None;
    }
    let left_out = lines(messages).filter(|line| !line.starts_with(b" ")).filter_map(quoted).map(path);
    // A name in quotes is sought beside the file that includes it, and one from the line in the working directory.
    let beside = headers.iter().filter_map(|name| path(name).parent()).chain([Path::new("")]);

    let mut files: BTreeSet<_> = headers.iter().map(|name| path(name).to_owned()).collect();
    let names = headers.iter().flat_map(|name| listed.iter().filter_map(|dir| path(name).strip_prefix(dir).ok()));
    let dirs: BTreeSet<_> = listed.iter().copied().chain(left_out).chain(beside).collect();
    for name in names.collect::<BTreeSet<_>>() {
        files.extend(dirs.iter().map(|dir| dir.join(name)));
    }
    Some(files.into_iter().collect())
}

#[test]
fn a_header_counts_in_every_directory_that_is_searched() {
    let messages =
        b" cc1plus -E\nignoring nonexistent directory \"/no\"\n#include <...> search starts here:\n /a b\n /c\nEnd\n";
    let files = |text: &[u8], messages: &[u8]| files(text, messages, Path::new(""));
    let found = files(b"# 1 \"<built-in>\"\n# 1 \"/c/sys/x.h\" 1 3\nint x;\n", messages).unwrap();
    for file in ["/c/sys/x.h", "/a b/sys/x.h", "/no/sys/x.h", "sys/x.h"] {
        assert!(found.contains(&file.into()), "{file}");
    }
    assert_eq!(files(b"# 1 \"/c/\\303.h\"\n", messages), None);
    assert_eq!(files(b"# 1 \"/c/x.h\"\n", b""), None);
}
