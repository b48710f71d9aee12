//! Making device links: the direct engine, its cache, and LTO in parts.

mod cache;
mod cached_stub;
mod direct;
mod forms;
mod key;
mod nvcc_lines;
mod output;
mod ptx;
mod thin;

use crate::harness::{Bench, Run, Test, groups};

pub fn tests() -> Vec<Test> {
    groups![cache, cached_stub, direct, forms, key, nvcc_lines, output, ptx, thin]
}

/// Runs `nvcc_line` alone and through cudald, and returns the second run, which is traced.
/// Both must write the same bytes.
#[track_caller]
fn same_as_nvccs(t: &Bench, variables: &str, nvcc_line: &str) -> Run {
    t.ok(&format!("{variables} {nvcc_line} -o dlink.o; mv dlink.o plain.o"));
    t.ok(&format!("{variables} CUDALD_TRACE=debug cudald {nvcc_line} -o dlink.o; cmp plain.o dlink.o"))
}
