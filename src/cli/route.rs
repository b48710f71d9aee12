//! `cudald run` and `cudald env`: routing every link of a build through cudald.

use crate::execute::scratch::Scratch;
use crate::execute::{cannot_run, process, shims, steer};
use crate::report::tally::{Outcome, Tally};
use crate::report::{self, Diagnostic};
use crate::settings::{DRY_RUN, Settings};
use crate::text::{count, quote};
use anyhow::{Context, Result};
use std::ffi::OsString;
use std::process::{Command, ExitCode};

pub fn run(words: &[OsString], settings: &Settings) -> Result<ExitCode> {
    let (program, args) = words.split_first().context("no command to run")?;
    let scratch = Scratch::default();
    let mut command = Command::new(program);
    // A build may remember the directory, so it has to last.
    command.args(args).env("COMPILER_PATH", shims::compiler_path(&shims::lasting_linker_dir(settings)?, &[]));
    command.envs(settings.dry_run.then_some((DRY_RUN, "1")));
    let tally = steer::keep_tally(&mut command, &scratch)?;
    let status = process::run(&mut command).map_err(|error| cannot_run(&command, error))?;
    let tally = Tally::read(&tally);
    drop(scratch);
    match (tally.seen(), tally.count(Outcome::Mended), tally.count(Outcome::Refused)) {
        (0, ..) => report::emit(
            &Diagnostic::warning("saw no links").help("if the build was not up to date, cudald doctor may show why"),
        ),
        (seen, mended, 0) => report::say(&format!("cudald: saw {}, mended {mended}", count(seen, "link"))),
        (seen, mended, refused) => {
            report::say(&format!("cudald: saw {}, mended {mended}, stopped {refused}", count(seen, "link")));
        }
    }
    process::exit_like(status)
}

pub fn print_env(settings: &Settings) -> Result<()> {
    let list = shims::compiler_path(&shims::lasting_linker_dir(settings)?, &[]);
    report::print(format!("export COMPILER_PATH={}\n", quote(list)));
    Ok(())
}
