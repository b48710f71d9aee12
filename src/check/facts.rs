//! What holds for a file in whichever process it is. Most files of an environment load the same large
//! libraries, so each is read once.

use super::Request;
use super::device::{Code, Coverage, Trap, traps};
use super::driver::{self, Need};
use super::finding::Finding;
use crate::base::Version;
use crate::base::text::{base_name, starts_with_any};
use crate::device::libraries;
use crate::formats::Elf;
use crate::formats::tables::versions_needed;
use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

pub(super) struct Facts {
    pub coverage: Coverage,
    /// It has device code, or calls a CUDA library.
    pub uses_cuda: bool,
    pub is_nvidias: bool,
    /// What could not be read, and the kernels that some GPUs lack.
    pub notes: Vec<Finding>,
    /// The fault of a device link that suits none of some module's architectures.
    pub misfit: Option<Finding>,
    pub traps: Vec<Trap>,
    /// The oldest driver that it may run with, on whichever GPU.
    pub driver: Option<Need>,
    pub glibc: Option<Version>,
}

impl Facts {
    pub(super) fn of(code: &Code, request: &Request) -> Self {
        let is_nvidias = is_nvidias(base_name(code.file.name()));
        let (coverage, kernels) = Coverage::of(code, is_nvidias, request);
        let mut notes = Vec::from_iter(code.unread_note());
        if request.archs.is_empty() {
            notes.extend(coverage.uneven_kernels());
        }
        let of_host = code.program.and_then(|elf| driver::needed_by(elf, &code.file.label()));
        let calls_cuda = code.program.is_some_and(|elf| elf.imports().any(libraries::is_cuda_symbol));
        Self {
            uses_cuda: is_nvidias || calls_cuda || !code.is_empty(),
            is_nvidias,
            notes,
            misfit: code.misfit(),
            traps: if is_nvidias { Vec::new() } else { traps(code, &kernels.dropped) },
            driver: Need::greatest(of_host.iter().chain(&coverage.least_driver())).cloned(),
            glibc: code.program.and_then(glibc_for),
            coverage,
        }
    }
}

/// Whether a file's name is that of a library that cudald knows, of a relative such as libcudnn_ops, or of a part
/// of the driver.
pub(super) fn is_nvidias(file_name: &[u8]) -> bool {
    let name = file_name.strip_prefix(b"lib").unwrap_or_default();
    starts_with_any(name, "cuda.so nvidia- nvoptix. nvcuvid.")
        || libraries::LIBRARIES.iter().any(|library| !library.is_driver() && name.starts_with(library.name.as_bytes()))
}

/// The release of glibc that a symbol version such as `GLIBC_2.27` came with.
pub(super) fn glibc_release(version: &[u8]) -> Option<Version> {
    Version::parse(version.strip_prefix(b"GLIBC_")?)
}

/// The oldest glibc that has all the symbol versions which `file` needs.
pub(super) fn glibc_for(file: Elf) -> Option<Version> {
    versions_needed(file).into_iter().filter_map(|(_, version)| glibc_release(version)).max()
}

/// One value for each path, made by the first thread that asks for it.
pub(super) struct Memo<T>(Mutex<HashMap<PathBuf, Arc<OnceLock<Arc<T>>>>>);

impl<T> Default for Memo<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<T> Memo<T> {
    pub(super) fn get(&self, path: &Path, make: impl FnOnce() -> T) -> Arc<T> {
        let cell = self.0.lock().unwrap_or_else(PoisonError::into_inner).entry(path.to_owned()).or_default().clone();
        cell.get_or_init(|| Arc::new(make())).clone()
    }
}
