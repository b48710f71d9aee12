//! cudald's readers and tables, against the tools that write those formats.

mod architectures;
mod bitcode;
mod fatbins;
mod libraries;
mod llvm23;
mod nvcc_options;

use crate::harness::{Test, groups};

pub fn tests() -> Vec<Test> {
    groups![architectures, bitcode, fatbins, libraries, llvm23, nvcc_options]
}
