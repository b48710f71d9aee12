//! `cudald check`

mod findings;
mod loader;
mod loading;
mod packages;
mod producers;
mod verdict;

use crate::harness::{Test, groups};

pub fn tests() -> Vec<Test> {
    groups![findings, loader, loading, packages, producers, verdict]
}
