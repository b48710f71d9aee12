//! `cudald check`

mod binding;
mod driver;
mod findings;
mod gate;
mod kernels;
mod loader;
mod loading;
mod packages;
mod parts;
mod producers;
mod python;
mod verdict;

use crate::harness::{Test, groups};

pub fn tests() -> Vec<Test> {
    groups![binding, driver, findings, gate, kernels, loader, loading, packages, parts, producers, python, verdict]
}
