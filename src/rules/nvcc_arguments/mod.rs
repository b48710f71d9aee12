//! `nvcc-arguments`: a line that nvcc refuses, or whose device link goes wrong. Unlike the other
//! rules it reads nvcc's line, before there is an ld line.

pub(crate) mod architectures;
pub(crate) mod device_step;
pub(crate) mod host_arguments;

use crate::device::Module;
use crate::device::module::is_device_runtime;
use crate::formats::{Contents, Store};
use std::path::PathBuf;

/// As in `CUDALD_DISABLE` and the log.
pub(crate) const NAME: &str = "nvcc-arguments";

/// The modules of some files, libcudadevrt's aside.
#[derive(Default)]
pub(crate) struct Modules<'a> {
    pub loose: Vec<Module<'a>>,
    pub in_archives: Vec<Module<'a>>,
}

impl<'a> Modules<'a> {
    /// The loose ones, then the members.
    pub(crate) fn all(&self) -> impl Iterator<Item = &Module<'a>> + Clone {
        self.loose.iter().chain(&self.in_archives)
    }

    /// What cannot be read is left for nvcc to judge.
    pub(crate) fn of<'f>(files: impl Iterator<Item = &'f PathBuf>, store: &'a Store) -> Self {
        let mut modules = Self::default();
        for file in files.filter_map(|path| store.open(path).ok()) {
            match file.contents() {
                Contents::Object(_) => modules.loose.extend(Module::all_of(file, store)),
                Contents::Archive(_) if !file.path.ends_with("libcudadevrt.a") => {
                    modules.in_archives.extend(Module::all_of(file, store));
                }
                _ => {}
            }
        }
        modules.in_archives.retain(|module| !is_device_runtime(module.id));
        modules
    }
}
