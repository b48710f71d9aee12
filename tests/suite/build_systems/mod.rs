//! The projects in `examples/`, under the real build systems.

mod advice;
mod bazel;
mod cmake;
mod engine;
mod make;
mod others;
mod tutorial;

use crate::harness::{Test, groups};

pub fn tests() -> Vec<Test> {
    groups![advice, bazel, cmake, engine, make, others, tutorial]
}
