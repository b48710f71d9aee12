//! Writing a copy of an object or an archive with less device code.

mod object;

use super::cache::Cache;
use crate::base::settings::Settings;
use crate::base::text::show;
use crate::device::module::{LINKED_CODE, MODULE_CODE};
use crate::formats::{Archive, Contents, Elf, File, Source, Store, archive_writer};
use crate::plan::Shrinking;
use anyhow::{Context, Result, ensure};
use std::io::{BufWriter, Write};
use std::path::Path;
use twox_hash::XxHash3_128;

/// Below this much device code, compressing again is quicker than the cache.
const WORTH_CACHING: u64 = 1_000_000;
/// An entry is read into memory whole.
const LARGEST_CACHED: usize = 150_000_000;

/// The objects of `file` that go into the copy.
fn sources<'a>(file: &'a File, members: &[u64], store: &'a Store) -> Option<Vec<Source<'a>>> {
    match Archive::parse(file) {
        Some(archive) => members.iter().map(|&offset| archive.member(offset, store)).collect(),
        None => Some(vec![Source::whole(file)]),
    }
}

fn bytes_in(sources: &[Source]) -> u64 {
    let sections = sources.iter().filter_map(|source| Elf::parse(source.data)).flat_map(Elf::sections);
    sections
        .filter(|section| [LINKED_CODE, MODULE_CODE].contains(&section.name))
        .map(|section| section.data.len() as u64)
        .sum()
}

/// The bytes of device code in the parts of `input` that were copied, and in `output`.
pub(crate) fn measure(input: &Path, shrinking: &Shrinking, output: &Path) -> Option<(u64, u64)> {
    let store = Store::default();
    let (input, output) = (store.open(input).ok()?, store.open(output).ok()?);
    let copied: Vec<_> = Archive::parse(output).into_iter().flat_map(Archive::offsets).collect();
    Some((bytes_in(&sources(input, &shrinking.members, &store)?), bytes_in(&sources(output, &copied, &store)?)))
}

/// Writes the copy of `input` to `output`.
pub(crate) fn run(input: &Path, shrinking: &Shrinking, output: &Path) -> Result<()> {
    let store = Store::default();
    let file = store.open(input).with_context(|| format!("cannot read {}", show(input)))?;
    ensure!(
        matches!(file.contents(), Contents::Object(_) | Contents::Archive(_)),
        "cannot shrink {}: it is neither an object nor an archive",
        show(input)
    );
    let sources =
        sources(file, &shrinking.members, &store).with_context(|| format!("{} lacks a member", show(input)))?;

    // Leaving images out is as quick as copying a cached result, so only compression is cached.
    let settings = Settings::from_environment();
    let is_cached = shrinking.policy.compress && !settings.dry_run && bytes_in(&sources) >= WORTH_CACHING;
    let cache = is_cached.then(|| Cache::open(&settings).ok()).flatten().map(|cache| (cache, key(&sources, shrinking)));
    if let Some(entry) = cache.as_ref().and_then(|(cache, key)| cache.get(key)) {
        return super::steps::write(output, &entry.object()?);
    }

    let write = || {
        let mut out = BufWriter::new(std::fs::File::create(output)?);
        let shrunk = |source| object::shrunk(source, shrinking);
        match Archive::parse(file) {
            Some(old) => archive_writer::write(&mut out, &sources, &old.definitions(&store), shrunk)?,
            None => shrunk(Source::whole(file))?.iter().try_for_each(|piece| out.write_all(piece))?,
        }
        anyhow::Ok(out.flush()?)
    };
    write().with_context(|| format!("cannot write {}", show(output)))?;
    if let Some(((cache, key), made)) =
        cache.zip(File::open(output).ok()).filter(|(_, made)| made.data().len() <= LARGEST_CACHED)
    {
        cache.put(&key, made.data());
    }
    Ok(())
}

/// The bulk goes through a quick hash. Only the user can put entries into the cache.
fn key(sources: &[Source], shrinking: &Shrinking) -> blake3::Hash {
    let mut key = blake3::Hasher::new();
    key.update(format!("shrink {} {shrinking:?}", env!("CARGO_PKG_VERSION")).as_bytes());
    for source in sources {
        key.update(source.member.map_or(&[], |member| member.name)).update(b"/");
        key.update(&XxHash3_128::oneshot(source.data).to_le_bytes());
    }
    key.finalize()
}
