//! The whole promise, on generated links and nvcc lines: if the plain command succeeds, and its
//! output loads and registers its kernels, cudald gives the same bytes and is silent.

mod broken;
mod link;
mod link_lines;
mod nvcc;
mod nvcc_lines;
mod nvcc_options;
mod objects;
mod outcome;
mod pool;
mod search;
mod traits;

use crate::harness::{Test, groups, on_each_linker, tests};

pub fn tests() -> Vec<Test> {
    use {link::broken_links_are_told_from_healthy_ones, nvcc::*, nvcc_options::every_option_has_values};
    let mut all = tests![
        broken_links_are_told_from_healthy_ones,
        every_option_has_values,
        broken_nvcc_lines_are_told_from_healthy_ones: "full",
        nvcc_lines,
    ];
    all.extend(on_each_linker("links", link::links));
    all.extend(groups![broken, traits]);
    all
}
