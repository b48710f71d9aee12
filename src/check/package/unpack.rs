//! Unpacking the binaries of a wheel or a conda package, and nothing outside the directory meant for them.

use super::{is_checked, read_head};
use crate::base::text::{base_name, path, show, size};
use crate::check::home::Requirement;
use crate::formats::File;
use crate::host::jobs::Workers;
use crate::host::process::make_dirs;
use anyhow::{Context, Result, bail, ensure};
use std::fs;
use std::io::{self, Cursor, Read};
use std::path::{Component, Path, PathBuf};
use tar::EntryType;
use zip::ZipArchive;

/// No real list of dependencies is longer. A wheel's description follows it in the same file, and is not needed.
const MOST_METADATA: u64 = 4_000_000;
const CONDA_INDEX: &str = "info/index.json";

#[derive(Clone, Copy)]
pub(super) enum Format {
    Wheel,
    /// A zip file that holds `pkg-*.tar.zst`.
    Conda,
    /// conda's first format.
    TarBz2,
}

impl Format {
    pub(super) fn of(file: &Path) -> Option<Self> {
        let endings = [(".whl", Self::Wheel), (".conda", Self::Conda), (".tar.bz2", Self::TarBz2)];
        endings.into_iter().find(|(ending, _)| base_name(file).ends_with(ending.as_bytes())).map(|(_, format)| format)
    }
}

/// What a package holds.
#[derive(Default)]
pub(super) struct Unpacked {
    pub files: Vec<PathBuf>,
    pub passed_over: usize,
    pub requirements: Vec<Requirement>,
}

impl Unpacked {
    fn add(&mut self, written: Option<PathBuf>) {
        self.passed_over += usize::from(written.is_none());
        self.files.extend(written);
    }
}

/// Writes the files of `package` that are checked, and its links, into the empty `dir`.
pub(super) fn unpack(package: &Path, format: Format, dir: &Path, limit: u64) -> Result<Unpacked> {
    let file = File::open(package)?;
    let zip = || ZipArchive::new(Cursor::new(file.data())).context("it is not a zip file");
    let mut unpacked = match format {
        Format::Wheel => from_zip(zip()?, dir, limit)?,
        Format::TarBz2 => from_tar(bzip2::bufread::MultiBzDecoder::new(file.data()), dir, limit)?,
        Format::Conda => {
            let mut zip = zip()?;
            let find = |start: &[u8]| {
                zip.file_names_raw().position(|name| name.starts_with(start) && name.ends_with(b".tar.zst"))
            };
            let (contents, info) = (find(b"pkg-").context("it holds no pkg-*.tar.zst")?, find(b"info-"));
            let mut unpacked = from_tar(zstd::Decoder::new(zip.by_index(contents)?)?, dir, limit)?;
            if let Some(info) = info {
                unpacked.requirements = requirements_in_tar(zstd::Decoder::new(zip.by_index(info)?)?.take(limit))?;
            }
            unpacked
        }
    };
    unpacked.files.sort();
    Ok(unpacked)
}

fn read_metadata(entry: impl Read) -> io::Result<Vec<u8>> {
    let mut text = Vec::new();
    entry.take(MOST_METADATA).read_to_end(&mut text)?;
    Ok(text)
}

fn is_conda_index(name: &Path) -> bool {
    name.strip_prefix(".").unwrap_or(name) == Path::new(CONDA_INDEX)
}

fn conda_requirements(index: impl Read) -> Result<Vec<Requirement>> {
    Requirement::of_conda(&read_metadata(index)?).with_context(|| format!("its {CONDA_INDEX} is damaged"))
}

fn requirements_in_tar(stream: impl Read) -> Result<Vec<Requirement>> {
    for entry in tar::Archive::new(stream).entries()? {
        let entry = entry.context("it is damaged")?;
        if is_conda_index(&entry.path()?) {
            return conda_requirements(entry);
        }
    }
    Ok(Vec::new())
}

fn too_large(limit: u64) -> String {
    format!("it unpacks to more than {}; --unpack-limit raises that", size(limit))
}

/// The place in `dir` of the entry `name`.
fn place(dir: &Path, name: &Path) -> Result<PathBuf> {
    let stays_inside = name.components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir));
    ensure!(stays_inside, "it has the unsafe path {}", show(name));
    Ok(dir.join(name))
}

/// Writes an entry of `length` bytes if it is checked, and returns its place.
fn write(dir: &Path, name: &Path, contents: &mut impl Read, length: u64) -> Result<Option<PathBuf>> {
    let place = place(dir, name)?;
    let mut copy = || {
        let head = read_head(contents)?;
        if !is_checked(&head) {
            return Ok(None);
        }
        make_dirs(&place.with_file_name(""))?;
        let mut output = fs::File::create_new(&place)?;
        let written = io::copy(&mut head.chain(&mut *contents).take(length.saturating_add(1)), &mut output)?;
        ensure!(written == length, "its size is not the stated one");
        Ok(Some(place.clone()))
    };
    copy().with_context(|| format!("cannot unpack {}", show(name)))
}

fn from_zip(mut zip: ZipArchive<Cursor<&[u8]>>, dir: &Path, limit: u64) -> Result<Unpacked> {
    let mut total = 0_u64;
    let mut files = Vec::new();
    for index in 0..zip.len() {
        let entry = zip.by_index_raw(index)?;
        place(dir, path(entry.name_raw()))?;
        total = total.saturating_add(entry.size());
        ensure!(total <= limit, too_large(limit));
        if !entry.is_dir() {
            files.push(index);
        }
    }
    let results = Workers::acquire(files.len()).map(files.len(), |task| {
        let mut zip = zip.clone();
        let mut entry = zip.by_index(files[task])?;
        let (name, length) = (path(entry.name_raw()).to_owned(), entry.size());
        write(dir, &name, &mut entry, length)
    });
    let mut unpacked = Unpacked::default();
    for written in results {
        unpacked.add(written?);
    }
    let is_metadata = |name: &[u8]| name.strip_suffix(b".dist-info/METADATA").is_some_and(|stem| !stem.contains(&b'/'));
    let metadata = zip.file_names_raw().position(is_metadata);
    if let Some(index) = metadata {
        unpacked.requirements = Requirement::of_wheel(&read_metadata(zip.by_index(index)?)?);
    }
    Ok(unpacked)
}

fn from_tar(stream: impl Read, dir: &Path, limit: u64) -> Result<Unpacked> {
    // Headers count too, so that no number of empty entries gets past the limit.
    let mut stream = stream.take(limit);
    let read = |stream: &mut dyn Read| -> Result<Unpacked> {
        let (mut unpacked, mut links) = (Unpacked::default(), Vec::new());
        for entry in tar::Archive::new(stream).entries()? {
            let mut entry = entry.context("it is damaged")?;
            let (name, length) = (entry.path()?.into_owned(), entry.size());
            let location = place(dir, &name)?;
            ensure!(entry.raw_file_position().saturating_add(length) <= limit, too_large(limit));
            match (entry.header().entry_type(), entry.link_name()?.map(|target| target.into_owned())) {
                (EntryType::GNUSparse, _) => bail!("it has the sparse file {}, which no package should", show(name)),
                (EntryType::Regular, _) if is_conda_index(&name) => {
                    unpacked.requirements = conda_requirements(entry)?;
                    unpacked.add(None);
                }
                (EntryType::Regular | EntryType::Continuous, _) => unpacked.add(write(dir, &name, &mut entry, length)?),
                (EntryType::Symlink, Some(target)) => links.push((name, target)),
                (EntryType::Link, Some(target)) if place(dir, &target)?.is_file() => {
                    make_dirs(&location.with_file_name(""))?;
                    fs::hard_link(dir.join(target), location)?;
                }
                _ => {}
            }
        }
        // Symbolic links come last, so that no file is written through one.
        links.iter().try_for_each(|(name, target)| link(dir, name, target))?;
        Ok(unpacked)
    };
    let result = read(&mut stream);
    if stream.limit() == 0 {
        bail!(too_large(limit));
    }
    result
}

fn link(dir: &Path, name: &Path, target: &Path) -> Result<()> {
    let depth = name.components().filter(|part| matches!(part, Component::Normal(_))).count();
    let mut below = target.components().skip_while(|part| matches!(part, Component::ParentDir | Component::CurDir));
    let climbs = target.components().filter(|part| *part == Component::ParentDir).count();
    // A `..` after a name, or a link above this one, could lead anywhere.
    let is_safe = climbs < depth
        && below.all(|part| matches!(part, Component::Normal(_)))
        && !name.ancestors().skip(1).any(|above| dir.join(above).components().as_path().is_symlink());
    ensure!(is_safe, "it has the unsafe link {} -> {}", show(name), show(target));
    let place = dir.join(name);
    let made = make_dirs(&place.with_file_name("")).and_then(|()| std::os::unix::fs::symlink(target, place));
    made.with_context(|| format!("cannot unpack {}", show(name)))
}
