//! The `missing-library` rule.

mod added;
mod unmet;

use crate::harness::{Test, groups};

pub fn tests() -> Vec<Test> {
    groups![added, unmet]
}
