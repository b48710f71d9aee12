//! Adding and respelling options, on the linker's line and on nvcc's.

use super::{Arg, Change, Edit, Kind, texts};
use crate::cmdline::LinkLine;
use crate::cmdline::response;
use crate::plan::Artifact;
use crate::resolve::Resolution;
use std::ffi::OsString;
use std::ops::Range;
use std::os::unix::ffi::OsStringExt;

const EMPTY_ARCHIVE: &[u8] = b"!<arch>\n";

impl Change<'_> {
    /// Ends an ld line with `options`. There they change how no input is read.
    pub(crate) fn add_options(link: &Resolution, options: Vec<OsString>) -> Self {
        debug_assert!(LinkLine::parse(options.clone(), link.line.flavor).entries.is_empty(), "an input is no option");
        Self::insert(Kind::SetOption, link.line.args.len(), texts(options))
    }

    /// Gives nvcc `options` for the arguments `span`. Either may be empty.
    pub(crate) fn respell(span: Range<usize>, options: Vec<OsString>) -> Self {
        Self::new(Kind::SetOption, vec![Edit { range: span, with: texts(options) }])
    }

    /// Ends an nvcc line of `length` arguments with a response file for the host compiler, which nvcc does not read.
    pub(crate) fn pass_to_host(length: usize, mut args: Vec<OsString>, keeps_a_file: bool) -> Self {
        // nvcc writes `-Xlinker @file`, so the first word goes to the linker. This one changes nothing.
        args.insert(0, "--no-whole-archive".into());
        let file = Artifact::written("the host's arguments", "host", response::join(&args).into_vec());
        let mut added = vec![Arg::Text("-Xlinker".into()), Arg::Made(Artifact { prefix: "@", ..file })];
        // nvcc refuses a line without a file.
        if !keeps_a_file {
            added.push(Arg::Made(Artifact::written("an empty archive", "empty.a", EMPTY_ARCHIVE.into())));
        }
        Self::insert(Kind::SetOption, length, added)
    }
}
