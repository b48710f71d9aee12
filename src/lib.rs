//! cudald reads a link's inputs, mends what CUDA needs, and runs the real linker.
//!
//! ```text
//! argv → Invocation → LinkLine → Inputs → Resolution → Plan → report | execute
//! ```
//!
//! The interface is the command line. `docs/internals/architecture.md` describes the code.

#![warn(unreachable_pub)]

// The layers, lowest first. Each imports only from those before it.
mod base;

mod formats;

mod host;

mod cmdline;

mod device;

mod toolkit;

mod resolve;

mod plan;

mod facts;

mod report;

mod rules;

mod execute;

mod check;

mod driver;

mod cli;

#[doc(hidden)]
pub mod testing;

use anyhow::Result;
use base::settings::Settings;
use driver::Invocation;
use host::process::CannotRun;
use std::ffi::OsString;
use std::process::ExitCode;

/// The shell's status for a program that cannot be run.
const NOT_FOUND: u8 = 127;

/// Runs cudald with `argv`. Returns only if no real tool takes over.
pub fn run(argv: Vec<OsString>) -> ExitCode {
    host::signals::prepare();
    let settings = Settings::from_environment();
    report::trace::start(&settings);
    dispatch(argv, settings).unwrap_or_else(|error| {
        let status = if error.is::<CannotRun>() { NOT_FOUND } else { 1 };
        report::emit(&error.into());
        ExitCode::from(status)
    })
}

fn dispatch(argv: Vec<OsString>, mut settings: Settings) -> Result<ExitCode> {
    match Invocation::of(argv, &mut settings)? {
        Invocation::Own(args) => cli::run(args, &settings),
        Invocation::Question(question, args) => cli::answer(question, &args),
        Invocation::StandIn(role, tool, args) => driver::stand_in(role, &tool, args, &settings),
    }
}
