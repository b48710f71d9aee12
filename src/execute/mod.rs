//! The only part of cudald that changes the world: making artifacts and running the real tools.

mod builder;
pub(crate) mod cache;
mod dependency_file;
mod device_link;
pub(crate) mod shrink;
mod steps;

pub(crate) use builder::{BuildError, Builder};
pub(crate) use device_link::deliver;

use crate::base::Diagnostic;
use crate::base::text::prefixed;
use crate::cmdline::response;
use crate::host::Tool;
use crate::host::process::{self, cannot_run};
use crate::host::scratch::Scratch;
use crate::plan::Plan;
use crate::report;
use anyhow::Result;
use std::convert::Infallible;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::process::{Command, ExitStatus};

/// A rewritten line above this size goes into a response file. The kernel allows at least 128 kB.
const LONG_LINE: usize = 100_000;

/// Becomes `command`.
pub(crate) fn exec(mut command: Command) -> Result<Infallible> {
    let error = process::exec(&mut command);
    Err(cannot_run(&command, error))
}

/// Runs `command`, which may use `scratch`, and ends as it ends.
pub(crate) fn hand_over(mut command: Command, scratch: Scratch) -> Result<Infallible> {
    if scratch.existing().is_none() {
        return exec(command);
    }
    let status = process::run(&mut command).map_err(|error| cannot_run(&command, error))?;
    drop(scratch);
    process::exit_like(status)
}

/// The command that runs the linker of `plan`.
pub(crate) fn linker_command(plan: &Plan, tool: &Tool, scratch: &Scratch) -> Result<Command> {
    if plan.rewrites.is_empty() {
        return Ok(tool.command(&plan.args));
    }
    let length: usize = plan.args.iter().map(|arg| arg.len() + size_of::<usize>() + 1).sum();
    let mut command = if length <= LONG_LINE {
        tool.command(&plan.args)
    } else {
        let file = scratch.path()?.join("arguments");
        steps::write(&file, response::join(&plan.args).as_bytes())?;
        tool.command(&[prefixed("@", file)])
    };
    process::tune_heap(&mut command);
    Ok(command)
}

/// Runs the `command` of `plan`, and ends as it ends. cudald stays as its parent only if there is
/// something to do afterwards.
pub(crate) fn carry_out(mut command: Command, plan: &Plan, builder: Builder) -> Result<Infallible> {
    let in_scratch = |word: &OsStr| {
        let dir = builder.scratch.existing();
        dir.is_some_and(|dir| memchr::memmem::find(word.as_bytes(), dir.as_os_str().as_bytes()).is_some())
    };
    let has_more_to_do = !plan.artifacts.is_empty()
        || command.get_args().chain(command.get_envs().filter_map(|(_, value)| value)).any(in_scratch)
        || plan.dependency_file.is_some() && !plan.rewrites.is_empty()
        || plan.findings.iter().any(Diagnostic::follows_link);
    if !has_more_to_do {
        drop(builder);
        return exec(command);
    }
    let status = process::run(&mut command).map_err(|error| cannot_run(&command, error))?;
    conclude(plan, status, builder)
}

/// Tidies up after the real tool, explains its failure, and ends as it ended.
pub(crate) fn conclude(plan: &Plan, status: ExitStatus, builder: Builder) -> ! {
    if status.success()
        && !plan.rewrites.is_empty()
        && let Some(file) = &plan.dependency_file
    {
        let replaced = plan.artifacts.iter().flat_map(|planned| &planned.artifact.replaces);
        let is_users =
            |path: &&Path| path.is_file() && builder.scratch.existing().is_none_or(|dir| !path.starts_with(dir));
        let replaced = replaced.chain(&plan.removed_inputs).map(AsRef::as_ref).filter(is_users);
        dependency_file::correct(file, builder.paths(), replaced.collect());
    }
    if status.code().is_some() {
        report::after_link(plan, status.success());
    }
    drop(builder);
    process::exit_like(status)
}
