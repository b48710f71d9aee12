//! One file or folder for each of cudald's own commands.

mod cache;
mod check;
pub mod doctor;
mod env;
mod help;
mod install_shims;
mod manual;
mod run;
mod shrink;

use crate::harness::{Test, groups};

pub fn tests() -> Vec<Test> {
    groups![cache, check, doctor, env, help, install_shims, manual, run, shrink]
}
