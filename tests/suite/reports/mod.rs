//! What cudald tells of its work: the dry run, the log and the audit.

mod audit;
mod dry_run;
mod log;

use crate::harness::{Test, groups};

pub fn tests() -> Vec<Test> {
    groups![audit, dry_run, log]
}
