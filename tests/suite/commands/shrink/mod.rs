//! `cudald shrink`.

mod code;
mod linked;
mod packages;

use crate::harness::{Bench, Test, groups};

pub fn tests() -> Vec<Test> {
    groups![code, linked, packages]
}

/// Makes `NAME.o`, with the kernel `seven` and an unread table of 400 kB that does not compress.
fn with_unread_table(t: &Bench, name: &str, flags: &str) {
    let mut random = fastrand::Rng::with_seed(1);
    let values: Vec<_> = (0..100_000).map(|_| random.u32(..).to_string()).collect();
    let source = format!("#include \"seven.cu\"\n__device__ unsigned unread[] = {{{}}};", values.join(","));
    t.nvcc_text(name, &source, &format!("-c {flags}"));
}

fn size(t: &Bench, file: &str) -> usize {
    t.read(file).len()
}
