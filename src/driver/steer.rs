//! Running a compiler driver so that it calls cudald as its linker.

use crate::base::Diagnostic;
use crate::base::settings::{DRY_RUN, Settings, TALLY};
use crate::base::text::show;
use crate::execute::{exec, hand_over};
use crate::host::Tool;
use crate::host::process::{self, cannot_run};
use crate::host::scratch::Scratch;
use crate::host::shims::routing;
use crate::plan::{PassReason, Plan};
use crate::report;
use crate::report::dry_run;
use crate::report::tally::{Outcome, Tally};
use anyhow::Result;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};

/// The command for `tool` that finds the shims in `dir`, which then look in `prefixes` first.
pub(crate) fn steered(tool: &Tool, args: &[OsString], dir: &Path, prefixes: &[OsString]) -> Command {
    let mut command = tool.command(args);
    command.env("COMPILER_PATH", routing::compiler_path(dir, prefixes));
    command
}

/// The plain command, for when there is no place for the shims.
pub(crate) fn unsteered(tool: &Tool, args: &[OsString], reason: &anyhow::Error) -> Command {
    report::emit(&Diagnostic::warning(format!("{reason:#}; the link runs unchanged")));
    tool.command(args)
}

/// Makes an empty tally, and has the links beneath `command` add to it.
pub(crate) fn keep_tally(command: &mut Command, scratch: &Scratch) -> Result<PathBuf> {
    let file = scratch.subdir()?.join("tally");
    std::fs::write(&file, "")?;
    command.env(TALLY, &file);
    Ok(file)
}

/// Runs a steered driver, and ends as it ends.
pub(crate) fn drive(mut command: Command, scratch: Scratch, settings: &Settings) -> Result<ExitCode> {
    if !settings.dry_run {
        match hand_over(command, scratch)? {}
    }
    let tally = keep_tally(command.env(DRY_RUN, "1"), &scratch)?;
    let status = process::run(&mut command).map_err(|error| cannot_run(&command, error))?;
    let tally = Tally::read(&tally);
    drop(scratch);
    if let Some(outer) = &settings.tally {
        tally.add_to(outer);
    }
    if !status.success() {
        process::exit_like(status);
    }
    if tally.seen() == 0 {
        let message = format!("{} did not call cudald as its linker", show(command.get_program()));
        report::emit(&Diagnostic::warning(message).help("cudald doctor shows why"));
    }
    Ok(ExitCode::from(u8::from(tally.count(Outcome::Unmendable) > 0)))
}

/// Becomes `tool`, or in a dry run prints the command and why it is left alone.
pub(crate) fn pass_through(
    tool: &Tool,
    args: Vec<OsString>,
    settings: &Settings,
    reason: PassReason,
) -> Result<ExitCode> {
    tracing::debug!(?reason, "passing through: {reason}");
    if !settings.dry_run {
        match exec(tool.command(&args))? {}
    }
    dry_run::print(&Plan::unchanged(tool.words(), args, reason), None);
    Ok(ExitCode::SUCCESS)
}

/// Becomes `tool`, which is only asked about itself, and so answers even in a dry run.
pub(super) fn answer(tool: &Tool, args: &[OsString]) -> Result<ExitCode> {
    tracing::debug!(reason = ?PassReason::Question, "passing through: {}", PassReason::Question);
    match exec(tool.command(args))? {}
}
