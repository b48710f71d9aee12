//! cudald in the place of a linker, a compiler or nvcc.

mod bare;
pub mod compilers;
mod fail_open;
mod nvcc;
mod odd_inputs;
mod processes;
mod settings;
mod shim_dirs;
mod side_files;
mod stand_in;
mod trial_links;

use crate::harness::{Test, groups};

pub fn tests() -> Vec<Test> {
    groups![
        fail_open,
        bare,
        compilers,
        nvcc,
        odd_inputs,
        processes,
        settings,
        shim_dirs,
        side_files,
        stand_in,
        trial_links
    ]
}
