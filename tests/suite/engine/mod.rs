//! Making device links: the direct engine, its cache, and LTO in parts.

mod cache;
mod cached_stub;
mod direct;
mod nvcc_lines;
mod thin;

use crate::harness::{Test, groups};

pub fn tests() -> Vec<Test> {
    groups![cache, cached_stub, direct, nvcc_lines, thin]
}
