//! The rules for CUDA's host libraries, working together.

mod advice;
mod healthy;
mod intent;
mod own_definitions;
mod run_paths;
mod shuffled;

use crate::harness::{Test, groups};

pub fn tests() -> Vec<Test> {
    groups![advice, healthy, intent, own_definitions, run_paths, shuffled]
}
