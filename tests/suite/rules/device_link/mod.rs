//! The `device-link` rule.

mod absent;
mod architectures;
mod deferred;
mod existing;
mod explanations;
mod lasting;
mod members;

use crate::harness::{Test, groups};

pub fn tests() -> Vec<Test> {
    groups![absent, architectures, deferred, existing, explanations, lasting, members]
}
