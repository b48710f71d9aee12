//! The CMake target that makes a file. Neither the file's name nor its objects tell for sure:
//! `OUTPUT_NAME` changes the one, and `OBJECT` libraries the other. The generated build does.

use super::cmake_word;
use crate::base::text::{base_name, os};
use crate::facts::Context;
use crate::formats::Source;
use crate::formats::names::split_file_name;
use memchr::memmem;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

const UNKNOWN: &str = "<target>";

/// The target that this link makes.
pub(crate) fn cmake_target(context: &Context) -> String {
    let of_an_object = || context.named_paths().flat_map(Path::ancestors).find_map(target_of_dir);
    generated(context, &context.link.line.options.output).or_else(of_an_object).unwrap_or(UNKNOWN.into())
}

/// The target that makes `library`, which is an input of this link.
pub(super) fn target_of_library(context: &Context, library: &Path) -> String {
    let by_name = || split_file_name(base_name(library)).map(|(name, _)| cmake_word(os(name)));
    generated(context, library).or_else(by_name).unwrap_or(UNKNOWN.into())
}

/// The target that compiles `object`.
pub(super) fn target_of_object(context: &Context, object: Source) -> String {
    if object.member.is_some() {
        return target_of_library(context, object.file.name());
    }
    object.file.name().ancestors().find_map(target_of_dir).unwrap_or(UNKNOWN.into())
}

/// The `app` of `CMakeFiles/app.dir`.
fn target_of_dir(dir: &Path) -> Option<String> {
    if !dir.parent()?.ends_with("CMakeFiles") {
        return None;
    }
    base_name(dir).strip_suffix(b".dir").map(|name| cmake_word(os(name)))
}

fn generated(context: &Context, file: &Path) -> Option<String> {
    let mut plans = [Path::new("build.ninja").to_owned()]
        .into_iter()
        .chain(context.machine.glob("CMakeFiles".as_ref(), "impl-*.ninja"));
    plans.find_map(|plan| in_ninja_file(&context.machine.read(&plan)?, file)).or_else(|| in_makefiles(context, file))
}

/// CMake writes `# Link build statements for KIND target NAME`, and below that `# Link the KIND FILE`.
fn in_ninja_file(text: &[u8], file: &Path) -> Option<String> {
    let line_at = |start: usize| text[start..].split(|&byte| byte == b'\n').next().unwrap_or_default();
    let ending = [b" ", file.as_os_str().as_bytes()].concat();
    let link = memmem::find_iter(text, "# Link the ").find(|&start| line_at(start).ends_with(&ending))?;
    let heading = line_at(memmem::rfind(&text[..link], b"Link build statements for ")?);
    heading.rsplit(|&byte| byte == b' ').next().map(|name| cmake_word(os(name)))
}

/// Each target has a script, `CMakeFiles/NAME.dir/link.txt`, that runs in the directory above `CMakeFiles`.
fn in_makefiles(context: &Context, file: &Path) -> Option<String> {
    let places = [(Path::new("."), file.as_os_str().as_bytes()), (file.parent()?, base_name(file))];
    places.into_iter().find_map(|(dir, name)| {
        let makes_it = |script: &Path| {
            let text = context.machine.read(script).unwrap_or_default();
            let words: Vec<_> = text.split(u8::is_ascii_whitespace).collect();
            words.windows(2).any(|pair| matches!(pair[0], b"-o" | b"qc") && pair[1] == name)
        };
        let script =
            context.machine.glob(dir, "CMakeFiles/*.dir/link.txt").into_iter().find(|script| makes_it(script))?;
        target_of_dir(script.parent()?)
    })
}
