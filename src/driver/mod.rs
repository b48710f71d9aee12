//! Standing in for a linker, a compiler driver or nvcc.

pub(crate) mod bare;
mod call;
mod cc;
pub(crate) mod invocation;
mod ld;
mod mode;
mod nvcc;
mod planner;
pub(crate) mod real_linker;
pub(crate) mod sniff;
pub(crate) mod steer;
mod trial;

pub(crate) use invocation::{Invocation, Question, Role};

use crate::base::Diagnostic;
use crate::base::settings::{Settings, variable};
use crate::base::text::show;
use crate::host::Tool;
use crate::host::process::CannotRun;
use crate::plan::PassReason;
use crate::report;
use anyhow::Result;
use std::ffi::OsString;
use std::panic::{self, AssertUnwindSafe};
use std::process::ExitCode;

/// Stands in for `tool`. Returns only if that is not run. cudald's own failure cannot break a build:
/// after a panic or an error, the command runs as it was given.
pub(crate) fn stand_in(role: Role, tool: &Tool, args: Vec<OsString>, settings: &Settings) -> Result<ExitCode> {
    tracing::debug!(?role, "standing in for {}", show(&tool.program));
    let pass_through = match role {
        Role::Linker => ld::pass_through,
        Role::Driver | Role::Nvcc => steer::pass_through,
    };
    if !settings.enables("all") {
        return pass_through(tool, args, settings, PassReason::Disabled);
    }
    let usual_hook = panic::take_hook();
    panic::set_hook(Box::new(|cause| {
        report::emit(&Diagnostic::warning(format!(
            "internal failure ({}); the link runs unchanged",
            show(cause.to_string())
        )));
    }));
    let outcome = panic::catch_unwind(AssertUnwindSafe(|| {
        assert!(variable("CUDALD_TEST_PANIC").is_none(), "asked for by a test");
        match role {
            Role::Linker if args.first().is_some_and(|arg| arg == "-run" || arg == "--run") => {
                cc::run_under_mold(tool, &args, settings)
            }
            Role::Linker => ld::run(tool, args.clone(), settings),
            Role::Driver => cc::run(tool, args.clone(), settings),
            Role::Nvcc => nvcc::run(tool, args.clone(), settings),
        }
    }));
    panic::set_hook(usual_hook);
    match outcome {
        Ok(Err(error)) if !error.is::<CannotRun>() => {
            report::emit(&Diagnostic::warning(format!("{error:#}; the link runs unchanged")));
        }
        Ok(outcome) => return outcome,
        Err(_) => {}
    }
    pass_through(tool, args, settings, PassReason::InternalFailure)
}
