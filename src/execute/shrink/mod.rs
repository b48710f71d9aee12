//! Writing a copy of a file with less device code.

mod linked;
mod object;
mod section;
mod verify;

pub(crate) use verify::verify;

use super::cache::{Cache, Key};
use crate::base::Diagnostic;
use crate::base::settings::{Removal, Settings};
use crate::base::text::show;
use crate::device::host::unused_variables;
use crate::device::module::{LINKED_CODE, MODULE_CODE};
use crate::device::shrink::{Policy, Surroundings};
use crate::formats::patch::{Pieces, length_of};
use crate::formats::{Archive, Elf, File, FileKind, Source, Store, archive_writer, kind};
use crate::plan::Shrinking;
use crate::report;
use anyhow::{Context, Result, bail, ensure};
use std::cell::RefCell;
use std::io::{BufWriter, Write};
use std::path::Path;
use twox_hash::XxHash3_128;

/// Below this much device code, compressing again is quicker than the cache.
const WORTH_CACHING: u64 = 1_000_000;
/// An entry is read into memory whole.
const LARGEST_CACHED: usize = 150_000_000;

/// A file, and the parts of it that go into the copy.
pub(crate) struct Input<'a> {
    file: &'a File,
    store: &'a Store,
    pub sources: Vec<Source<'a>>,
}

impl<'a> Input<'a> {
    /// The whole of an object, an archive, a program or a shared library.
    pub(crate) fn whole(file: &'a File, store: &'a Store) -> Result<Self> {
        let sources = match (Archive::parse(file), FileKind::of(file.data())) {
            (Some(archive), _) => archive.members(store).collect(),
            (_, FileKind::Elf) => Elf::parse(file.data()).map(|_| vec![Source::whole(file)]),
            (_, FileKind::Archive | FileKind::ForeignElf) => None,
            _ => bail!("it is no program, library, object, archive or wheel"),
        };
        Ok(Self { file, store, sources: sources.with_context(|| kind::why_unreadable(file.data()))? })
    }

    /// An object, or the `members` of an archive.
    fn part(file: &'a File, members: &[u64], store: &'a Store) -> Result<Self> {
        let Some(archive) = Archive::parse(file) else { return Self::whole(file, store) };
        let sources: Option<_> = members.iter().map(|&offset| archive.member(offset, store)).collect();
        Ok(Self { file, store, sources: sources.context("it lacks a member")? })
    }

    pub(crate) fn elves(&self) -> impl Iterator<Item = Elf<'a>> {
        self.sources.iter().filter_map(|source| Elf::parse(source.data))
    }

    /// The bytes of device code in it.
    pub(crate) fn device_bytes(&self) -> u64 {
        let sections = self.elves().flat_map(Elf::sections);
        sections.filter(|it| [LINKED_CODE, MODULE_CODE].contains(&it.name)).map(|it| it.data.len() as u64).sum()
    }

    /// Whether its members are files of their own. The copy holds them.
    pub(crate) fn is_thin(&self) -> bool {
        Archive::parse(self.file).is_some_and(|archive| archive.is_thin())
    }

    /// Whether it is sure to have none. A file with damaged headers or without any may have some.
    pub(crate) fn is_without_device_code(&self) -> bool {
        let is_readable = |source: &Source| FileKind::of(source.data) != FileKind::Elf || sound(source).is_ok();
        self.device_bytes() == 0 && self.sources.iter().all(is_readable)
    }

    /// How to shrink it if nothing is known of other files.
    pub(crate) fn on_its_own(&self, policy: &Policy) -> Shrinking {
        let mut around = Surroundings::default();
        if policy.removes(Removal::Unused) {
            around.unused_by_host = unused_variables(self.elves());
        }
        // An object's or an archive's modules may still go into another device link.
        if let [Source { member: None, data, .. }] = self.sources[..] {
            around.linked_for = Elf::parse(data).map(linked::linked_for).unwrap_or_default();
        }
        Shrinking { policy: policy.clone(), around, members: Vec::new(), linked: Vec::new(), folds: [].into() }
    }

    /// The bytes that a copy would save, and why parts would stay as they are.
    pub(crate) fn saving(&self, shrinking: &Shrinking) -> Result<(u64, Vec<Diagnostic>)> {
        let (mut saved, left) = (0, RefCell::default());
        for &source in &self.sources {
            saved += (source.data.len() - length_of(&self.contents(source, shrinking, &left)?)) as u64;
        }
        Ok((saved, left.into_inner()))
    }

    /// Writes the copy, and tells why members stay as they are. The outer error is the input's, and the inner the output's.
    pub(crate) fn write(&self, shrinking: &Shrinking, output: &Path) -> Result<std::io::Result<Vec<Diagnostic>>> {
        let left = RefCell::default();
        let archive = Archive::parse(self.file);
        let whole = if archive.is_none() { self.contents(self.sources[0], shrinking, &left)? } else { Vec::new() };
        let write = || {
            let mut out = BufWriter::new(std::fs::File::create(output)?);
            if let Some(old) = archive {
                let contents = |source| self.contents(source, shrinking, &left).map_err(std::io::Error::other);
                archive_writer::write(&mut out, &self.sources, &old.definitions(self.store), contents)?;
            }
            whole.iter().try_for_each(|piece| out.write_all(piece))?;
            out.flush()
        };
        Ok(write().map(|()| left.take()))
    }

    /// A member that cannot be shrunk is no reason to give up the others.
    fn contents(
        &self,
        source: Source<'a>,
        shrinking: &Shrinking,
        left: &RefCell<Vec<Diagnostic>>,
    ) -> Result<Pieces<'a>> {
        // The link relies on every part of a fold, so nothing is left as it is.
        if let Some(fold) = shrinking.fold_of(&source) {
            let smaller = shrunk(source, shrinking)?.map_or_else(|| source.data.to_vec(), |pieces| pieces.concat());
            let hooked = Elf::parse(&smaller).and_then(|elf| fold.hook_into(elf));
            return Ok(vec![hooked.context("its symbols cannot be changed")?.into()]);
        }
        let pieces = match shrunk(source, shrinking) {
            Err(cause) if source.member.is_some() => {
                left.borrow_mut().push(left_as_it_is(&source.label(), &cause));
                None
            }
            result => result?,
        };
        Ok(pieces.unwrap_or_else(|| vec![source.data.into()]))
    }
}

pub(crate) fn left_as_it_is(name: &str, cause: &anyhow::Error) -> Diagnostic {
    Diagnostic::warning(format!("{name} is left as it is: {cause:#}"))
}

/// An ELF file all of whose sections can be read.
fn sound<'a>(source: &Source<'a>) -> Result<Elf<'a>> {
    const DAMAGED: &str = "it is a damaged ELF file";
    let elf = Elf::parse(source.data).context(DAMAGED)?;
    ensure!(!elf.section_headers().is_empty(), "it has no section headers, by which device code is found");
    ensure!(
        elf.machine() == ::object::elf::EM_CUDA || elf.sections().count() + 1 == elf.section_headers().len(),
        DAMAGED
    );
    Ok(elf)
}

/// The smaller object or linked file; `None` if nothing in it gets smaller.
pub(crate) fn shrunk<'a>(source: Source<'a>, shrinking: &Shrinking) -> Result<Option<Pieces<'a>>> {
    if FileKind::of(source.data) != FileKind::Elf {
        return Ok(None);
    }
    let elf = sound(&source)?;
    let sections = section::repack_all(source, elf, shrinking)?;
    if sections.is_empty() {
        Ok(None)
    } else if elf.is_relocatable() {
        object::splice(elf, sections).map(Some).context("something in it points into the middle of a fatbin")
    } else {
        linked::splice(elf, sections).map(Some)
    }
}

/// The bytes of device code in the parts of `input` that were copied, and in `output`.
pub(crate) fn measure(input: &Path, shrinking: &Shrinking, output: &Path) -> Option<(u64, u64)> {
    let store = Store::default();
    let before = Input::part(store.open(input).ok()?, &shrinking.members, &store).ok()?;
    let after = Input::whole(store.open(output).ok()?, &store).ok()?;
    Some((before.device_bytes(), after.device_bytes()))
}

/// Writes the copy of a link's `input` to `output`. What cannot be shrunk is copied as it is.
pub(crate) fn run(input: &Path, shrinking: &Shrinking, output: &Path) -> Result<()> {
    let store = Store::default();
    let file = store.open(input).with_context(|| format!("cannot read {}", show(input)))?;
    let part =
        Input::part(file, &shrinking.members, &store).with_context(|| format!("cannot shrink {}", show(input)))?;

    // Leaving images out is as quick as copying a cached result, so that alone is not cached.
    let (settings, policy) = (Settings::from_environment(), &shrinking.policy);
    let is_slow = (policy.compress || !policy.remove.is_empty()) && part.device_bytes() >= WORTH_CACHING;
    let cache = if is_slow && !settings.dry_run { Cache::open(&settings).ok() } else { None };
    let cache = cache.map(|cache| (cache, key(&part.sources, shrinking)));
    if let Some(entry) = cache.as_ref().and_then(|(cache, key)| cache.get(key)) {
        return super::steps::write(output, &entry.object()?);
    }

    let copy = |cause| std::fs::write(output, file.data()).map(|()| vec![left_as_it_is(&show(input), &cause)]);
    let left = match part.write(shrinking, output) {
        Err(cause) if shrinking.folds.is_empty() => copy(cause),
        written => written.with_context(|| format!("cannot shrink {}", show(input)))?,
    };
    let left = left.with_context(|| format!("cannot write {}", show(output)))?;
    left.iter().for_each(report::emit);
    // A mapped input may have changed meanwhile.
    if let Some(((cache, old_key), made)) = cache.zip(File::open(output).ok())
        && left.is_empty()
        && old_key == key(&part.sources, shrinking)
        && made.data().len() <= LARGEST_CACHED
    {
        cache.put(&old_key, &made);
    }
    Ok(())
}

/// The bulk goes through a quick hash. Only the user can put entries into the cache.
fn key(sources: &[Source], shrinking: &Shrinking) -> blake3::Hash {
    let mut key = Key::new("shrink");
    key.add(format!("{shrinking:?}"));
    for source in sources {
        key.add(source.member.map_or(&[][..], |member| member.name));
        key.add(XxHash3_128::oneshot(source.data).to_le_bytes());
    }
    key.finish()
}
