//! cudald reads a link's inputs, mends what CUDA needs, and runs the real linker.
//!
//! ```text
//! argv → Invocation → LinkLine → Inputs → Resolution → Plan → report | execute
//! ```
//!
//! The modules are public for the tests, the benchmark and the fuzzers. The stable interface is
//! the command line.

mod audit;
mod cli;
pub mod cuda;
pub mod execute;
pub mod frontend;
pub mod inputs;
mod link;
pub mod plan;
pub mod report;
pub mod resolve;
pub mod rules;
pub mod settings;
pub mod text;

use anyhow::Result;
use frontend::{Invocation, Role};
use settings::Settings;
use std::ffi::OsString;
use std::process::ExitCode;

/// Runs cudald with `argv`. Returns only if no real tool takes over.
pub fn run(argv: Vec<OsString>) -> ExitCode {
    dispatch(argv, Settings::from_environment()).unwrap_or_else(|error| {
        let status = if error.is::<execute::CannotRun>() { 127 } else { 1 };
        report::emit(&error.into());
        ExitCode::from(status)
    })
}

fn dispatch(argv: Vec<OsString>, mut settings: Settings) -> Result<ExitCode> {
    match Invocation::of(argv, &mut settings)? {
        Invocation::Own(args) => cli::run(args, &settings),
        Invocation::Question(question, args) => cli::answer(question, &args),
        Invocation::StandIn(Role::Linker, tool, args) => link::run(&tool, args, &settings),
        Invocation::StandIn(Role::Driver, tool, args) => frontend::cc::run(&tool, args, &settings),
        Invocation::StandIn(Role::Nvcc, tool, args) => frontend::nvcc::run(&tool, args, &settings),
    }
}
