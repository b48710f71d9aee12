//! The dry run of an nvcc line. Its host link prints its own part of the script.

use super::{DeviceLinker, NvccCall};
use crate::base::settings::{DRY_RUN, WORK};
use crate::driver::steer;
use crate::execute::{BuildError, Builder};
use crate::host::process::{self, cannot_run};
use crate::plan::{Origin, Plan};
use crate::report::tally::{Outcome, Tally};
use crate::report::{self, dry_run};
use anyhow::{Context, Result, bail};
use std::process::{Command, ExitCode};

pub(super) fn print(call: &NvccCall, plan: Plan, mut builder: Builder) -> Result<ExitCode> {
    if !call.is_whole_link || plan.is_refused() {
        return Ok(print_as_nvcc_runs_it(plan, &builder));
    }
    let work = builder.scratch.path()?.to_owned();
    let mut command = host_link(call, &plan, &mut builder)?;
    let tally = steer::keep_tally(command.env(DRY_RUN, "1").env(WORK, &work), &builder.scratch)?;
    let run = process::capture(&mut command).map_err(|error| cannot_run(&command, error))?;
    report::replay(&[], &run.stderr);
    let tally = Tally::read(&tally);
    if !run.status.success() {
        drop(builder);
        process::exit_like(run.status);
    }
    if tally.count(Outcome::Untouched) == tally.seen() {
        return Ok(print_as_nvcc_runs_it(plan, &builder));
    }
    let script = dry_run::script_of(&plan, Some(&work));
    dry_run::print_lines(dry_run::reasons(&plan, &script));
    if tally.count(Outcome::Unmendable) > 0 {
        // The host link's line names files that only nvcc's own run makes.
        let printed = String::from_utf8_lossy(&run.stdout);
        dry_run::print_lines(printed.lines().filter(|line| line.starts_with('#')).map(str::to_owned));
        return Ok(ExitCode::FAILURE);
    }
    dry_run::print_lines([dry_run::MAKE_WORK_DIR.to_owned()].into_iter().chain(script.lines));
    report::print(run.stdout);
    Ok(ExitCode::SUCCESS)
}

/// The command that leads to the host link, with every file that it reads in place.
fn host_link(call: &NvccCall, plan: &Plan, builder: &mut Builder) -> Result<Command> {
    for planned in plan.artifacts.iter().filter(|planned| planned.artifact.job().is_none()) {
        if let Err(BuildError::Other(finding)) = builder.make(planned) {
            bail!(finding.message);
        }
    }
    let planned = plan.artifacts.last();
    match (&call.device_linker, planned.and_then(|planned| Some((planned, planned.artifact.job()?)))) {
        (DeviceLinker::Engine(listing), Some((planned, job))) => {
            let (commands, _) = listing.device_link().context("nvcc lists no device link")?;
            match builder.made(&planned.dir) {
                Some(made) => _ = crate::execute::deliver(made, &commands, true)?,
                None => std::fs::write(commands.output(), job.preview()?)?,
            }
            Ok(call.host_link(listing, plan, builder))
        }
        (DeviceLinker::HostLink(_), _) => Ok(call.nvcc_command(plan, builder)),
        _ => {
            report::note("this dry run has nvcc run its steps up to the host link, nvlink among them".into());
            Ok(call.nvcc_command(plan, builder))
        }
    }
}

/// Nothing but nvcc's arguments changes, if those do. The engine would give what nvcc gives.
fn print_as_nvcc_runs_it(mut plan: Plan, builder: &Builder) -> ExitCode {
    let requested = plan.artifacts.pop_if(|planned| planned.rewrite.is_none());
    let job = requested.as_ref().and_then(|planned| planned.artifact.job());
    // No argument can tell nvcc of another libnvvm.
    if job.is_some_and(|job| matches!(&job.origin, Origin::Requested(request) if request.supplies_libnvvm)) {
        plan.tool.insert(0, "cudald".into());
    }
    dry_run::print(&plan, builder.scratch.existing());
    ExitCode::from(u8::from(plan.has_error()))
}
