//! The signs of CUDA and of other device code in one file.

use super::Suspect;
use crate::base::text::{base_name, path};
use crate::device::libraries::{self, is_cuda_symbol};
use crate::formats::bitcode::Bitcode;
use crate::formats::{Elf, File, FileKind};
use crate::host::jobs::Workers;
use crate::resolve::Library;
use memchr::memmem::Finder;
use std::borrow::Cow;
use std::fs;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// Below this size, copying an object is cheaper than mapping it.
const SMALL_OBJECT: usize = 64 * 1024;
/// Above this many symbols, a library's exports are not read.
const MANY_SYMBOLS: usize = 2_000;
/// Below this many files, a second thread costs more than it saves.
const FILES_PER_THREAD: usize = 128;
const MAX_THREADS: usize = 8;

/// `.llvm.offloading`, `llvm_offload_entries`, `.gnu.offload_funcs` and their kin.
static OFFLOAD_SECTIONS: LazyLock<Finder> = LazyLock::new(|| Finder::new("offload"));
/// `.nv_fatbin` and `__nv_relfatbin`.
static FATBIN_SECTIONS: LazyLock<Finder> = LazyLock::new(|| Finder::new("fatbin"));

fn is_sign(symbol: &[u8]) -> bool {
    is_cuda_symbol(symbol) || symbol.starts_with(b"__tgt_") || symbol.starts_with(b".offloading.")
}

/// A file with device code alone has no host symbol, so its sections count too.
pub(super) fn in_object(elf: Elf) -> bool {
    elf.symbols().any(|symbol| is_sign(symbol.name)) || elf.has_section_with(&OFFLOAD_SECTIONS)
}

/// `None` for what is no object, or cannot be read.
fn in_bytes(data: &[u8]) -> Option<bool> {
    match FileKind::of(data) {
        FileKind::Bitcode => Some(Bitcode::parse(data).ok()?.symbols.iter().any(|symbol| is_sign(symbol.name))),
        _ => Elf::parse(data).filter(Elf::is_relocatable).map(in_object),
    }
}

/// For a shared library on the line.
pub(super) fn in_library(library: &Library) -> bool {
    let elf = library.elf;
    // An export matters only to a file that imports it, which has a sign of its own, or beside
    // device code. That is enough where reading them all would take as long as the link.
    in_dependency(library) || elf.symbol_count() < MANY_SYMBOLS && elf.symbols().any(|symbol| is_sign(symbol.name))
}

/// For a shared library that another one needs.
pub(super) fn in_dependency(library: &Library) -> bool {
    let mut names = library.dynamic.needed.iter().copied().chain([library.soname(), base_name(&library.file.path)]);
    names.any(|name| libraries::of_file(path(name)).is_some() || libraries::may_exist_for_constructors(name))
        || library.elf.has_section_with(&FATBIN_SECTIONS)
        || library.elf.imports().any(is_sign)
}

/// An object that has yet to be read.
pub(super) enum Object<'a> {
    /// One that the line or a thin archive names.
    File(Cow<'a, Path>),
    Member {
        archive: &'a Path,
        data: &'a [u8],
    },
}

impl Object<'_> {
    fn rule_out(&self, buffer: &mut [u8]) -> Result<(), Suspect> {
        match self {
            Self::File(path) => Suspect::unless(in_file(path, buffer) == Some(false), path),
            // An archive may hold other files, which no linker takes.
            Self::Member { archive, data } => {
                Suspect::unless(!in_bytes(data).unwrap_or_else(|| FileKind::of(data) == FileKind::Bitcode), archive)
            }
        }
    }
}

/// Reads objects side by side, since a link may have tens of thousands.
pub(super) fn rule_out_objects(objects: &[Object]) -> Result<(), Suspect> {
    let batches: Vec<_> = objects.chunks(FILES_PER_THREAD).collect();
    let is_suspect = AtomicBool::new(false);
    let read = |batch: usize| {
        let mut buffer = vec![0; SMALL_OBJECT];
        let mut objects = batches[batch].iter().take_while(|_| !is_suspect.load(Relaxed));
        let outcome = objects.try_for_each(|object| object.rule_out(&mut buffer));
        outcome.inspect_err(|_| is_suspect.store(true, Relaxed))
    };
    Workers::acquire(MAX_THREADS.min(objects.len() / FILES_PER_THREAD)).map(batches.len(), read).into_iter().collect()
}

/// Takes three system calls for a small object. Should it be a pipe, they neither wait nor take any of its text.
fn in_file(path: &Path, buffer: &mut [u8]) -> Option<bool> {
    let file = fs::File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path).ok()?;
    match file.read_at(buffer, 0).ok()? {
        length if length < buffer.len() => in_bytes(&buffer[..length]),
        _ => in_bytes(File::open(path).ok()?.data()),
    }
}
