//! Finding toolkits, and linking for other processors.

mod aarch64;
mod discovery;

use crate::harness::{Test, groups};

pub fn tests() -> Vec<Test> {
    groups![aarch64, discovery]
}
