//! The `device-link` rule.

mod absent;
pub mod added_objects;
mod architectures;
mod deferred;
mod existing;
mod explanations;
mod lasting;
mod members;
mod separate;

use crate::harness::{Test, groups};

pub fn tests() -> Vec<Test> {
    groups![absent, added_objects, architectures, deferred, existing, explanations, lasting, members, separate]
}
