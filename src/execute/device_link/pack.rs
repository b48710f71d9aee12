//! Packing cubins into a fatbin.
//!
//! fatbinary compresses them one after another, once all exist. But their entries are independent, so
//! each cubin is packed as soon as it is linked, and the entries are joined afterwards.

use super::site::{Site, starts_with};
use crate::base::Arch;
use crate::base::text::{os, prefixed};
use crate::device::fatbin::{self, HEADER_SIZE};
use crate::formats::File;
use anyhow::{Context, Result, ensure};
use blake3::Hash;
use std::ffi::OsString;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

/// fatbinary's option for the listing that the stub includes.
pub(super) const LISTING: &str = "--embedded-fatbin=";
/// Starts each of its options that names a cubin.
pub(super) const IMAGE: &str = "--image";
/// The options with which it only puts a header before a cubin that is small and old enough.
const PLAIN: [&str; 3] = ["-64", "-link", "--cmdline=--compile-only  "];
/// It compresses a cubin of about 10 MB or more.
const LARGEST_PLAIN: usize = 9_900_000;
/// Entries for later architectures carry options that it derives from the cubin.
const LAST_PLAIN_ARCH: u32 = 90;

/// Whether each entry follows from its cubin alone. `--concat` compresses them as one.
pub(super) fn has_separate_entries(site: &Site) -> bool {
    !site.commands.fatbinary.iter().any(|word| word.as_bytes().ends_with(b"-concat"))
}

/// The start of a word for an image, up to its file, and that file.
fn split_image(word: &OsString) -> Option<(&[u8], &Path)> {
    const FILE: &[u8] = b",file=";
    let (start, file) = word.as_bytes().split_at(memchr::memmem::find(word.as_bytes(), FILE)? + FILE.len());
    starts_with(word, IMAGE).then(|| (start, os(file).as_ref()))
}

/// fatbinary's command without its listing, and with the file that `cubin_for` gives for each cubin, if any.
pub(super) fn command<'c>(site: &Site, cubin_for: impl Fn(&Path) -> Option<&'c Path>) -> Vec<OsString> {
    let word_for = |word: &OsString| match split_image(word) {
        Some((start, file)) => Some([os(start), cubin_for(file)?.as_os_str()].join(os(b""))),
        None => (!starts_with(word, LISTING)).then(|| word.clone()),
    };
    site.commands.fatbinary.iter().filter_map(word_for).collect()
}

fn command_for_one(site: &Site, cubin: &Path) -> Vec<OsString> {
    command(site, |file| (file == cubin).then_some(cubin))
}

/// The key of fatbinary and the options in `command`.
pub(super) fn key(site: &Site, command: &[OsString]) -> Option<Hash> {
    let mut key = site.key_for(command.first()?)?;
    let options = command.iter().filter(|word| !starts_with(word, LISTING));
    options.for_each(|word| key.add(split_image(word).map_or(word.as_bytes(), |(start, _)| start)));
    Some(key.finish())
}

/// The key of the [`entry`] for a `cubin` that has `cubin_key`.
pub(super) fn entry_key(site: &Site, cubin_key: Option<Hash>, cubin: &Path) -> Option<Hash> {
    Some(blake3::keyed_hash(cubin_key?.as_bytes(), key(site, &command_for_one(site, cubin))?.as_bytes()))
}

/// Has fatbinary's `command` write `file`, and returns that fatbin.
pub(super) fn create(site: &Site, command: &[OsString], file: &Path) -> Result<Vec<u8>> {
    let run = site.run_ok(&[command, &[prefixed("--create=", file)]].concat())?;
    ensure!(run.stdout.is_empty() && run.stderr.is_empty(), "fatbinary has something to say");
    Ok(fs::read(site.cwd.join(file))?)
}

/// A cubin's entry in the fatbin.
#[derive(Default)]
pub(super) struct Entry {
    start: Vec<u8>,
    /// The rest, if that is the cubin as it is.
    plain: Option<File>,
}

impl Entry {
    pub(super) fn of(bytes: Vec<u8>) -> Self {
        Self { start: bytes, plain: None }
    }

    /// For a cubin that is packed later, with others.
    pub(super) fn bare(cubin: File) -> Self {
        Self { start: Vec::new(), plain: Some(cubin) }
    }

    pub(super) fn pieces(&self) -> [&[u8]; 2] {
        [&self.start, self.plain.as_ref().map_or(&[], File::data)]
    }
}

/// The entry for `file`, which the commands know as `cubin`.
pub(super) fn entry(site: &Site, target: Arch, cubin: &Path, file: File) -> Result<Entry> {
    let code = file.data();
    let command = command_for_one(site, cubin);
    // CUDA 12.1 gives the suffix of sm_90a to fatbinary, and not to nvlink.
    let image = format!("--image3=kind=elf,sm={},", target.short_name());
    // For a plain entry, fatbinary would take as long as nvlink did.
    if site.toolkit.version.is_tested()
        && command[1..].iter().all(|word| starts_with(word, &image) || PLAIN.iter().any(|plain| word == plain))
        && target.number <= LAST_PLAIN_ARCH
        && (1..=LARGEST_PLAIN).contains(&code.len())
        && code.len().is_multiple_of(8)
    {
        return Ok(Entry { start: fatbin::cubin_header(target, code, false), plain: Some(file) });
    }
    let mut packed = create(site, &command, &cubin.with_extension("fatbin"))?;
    let size = packed.len().checked_sub(HEADER_SIZE).context("fatbinary wrote no fatbin")?;
    ensure!(packed.starts_with(&fatbin::header(size)), "fatbinary's header has an unknown form");
    packed.drain(..HEADER_SIZE);
    Ok(Entry::of(packed))
}
