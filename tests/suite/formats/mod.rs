//! cudald's readers and tables, against the tools that write those formats.

mod architectures;
mod bitcode;
mod fatbins;
mod libraries;
mod llvm23;
mod newest;
mod next_release;
mod nvcc_options;
mod unknown;

use crate::harness::{Test, groups};

pub fn tests() -> Vec<Test> {
    groups![architectures, bitcode, fatbins, libraries, llvm23, newest, next_release, nvcc_options, unknown]
}
