//! `cudald run` and `cudald env`: routing every link of a build through cudald.

use crate::base::Diagnostic;
use crate::base::settings::{AUDIT, DRY_RUN, Settings, TALLY};
use crate::base::text::{base_name, count, is_among, prefixed, quote, show};
use crate::driver::steer;
use crate::execute;
use crate::host::process::{self, cannot_run};
use crate::host::scratch::Scratch;
use crate::host::shims::{self, cargo, routing};
use crate::report;
use crate::report::build::{self, Report};
use crate::report::tally::{Outcome, Tally};
use anyhow::{Context, Result};
use std::ffi::OsString;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};
use std::time::SystemTime;

/// The options of `cudald run`.
#[derive(clap::Args)]
pub(crate) struct Args {
    /// Print what would become of each link, and run none
    #[arg(long)]
    pub dry_run: bool,
    /// Build exactly as without cudald, then report what it would change
    #[arg(long, conflicts_with = "dry_run")]
    audit: bool,
    /// Also write the audit's report to this file, as JSON
    #[arg(long, value_name = "FILE", requires = "audit")]
    json: Option<PathBuf>,
    /// Also stand in for an nvcc that the build calls by name, for faster device links
    #[arg(long)]
    nvcc: bool,
    /// Also show how long each device link took, and what the cache saved
    #[arg(long, conflicts_with_all = ["dry_run", "audit"])]
    times: bool,
    /// The build's command, such as: make -j8
    #[arg(required = true, trailing_var_arg = true, allow_hyphen_values = true)]
    command: Vec<OsString>,
}

/// The user's command, set up so that its links reach cudald and add to a tally.
struct Build {
    command: Command,
    /// Holds the tally.
    scratch: Scratch,
    tally: PathBuf,
    /// By the clock of the file system.
    started: SystemTime,
}

pub(crate) fn run(args: &Args, settings: &Settings) -> Result<ExitCode> {
    let (program, arguments) = args.command.split_first().context("no command to run")?;
    let is_dry_run = args.dry_run || settings.dry_run;
    let is_audit = !is_dry_run && (args.audit || settings.audit);
    let mut command = Command::new(program);
    command.envs(is_dry_run.then_some((DRY_RUN, "1"))).envs(is_audit.then_some((AUDIT, "1")));
    let mut build = match Build::route(command, args, is_audit, settings) {
        Ok(build) => build,
        Err(error) if is_dry_run => return Err(error),
        Err(error) => {
            report::emit(&Diagnostic::warning(format!("{error:#}; the build runs without cudald")));
            let mut command = Command::new(program);
            command.args(arguments);
            match execute::exec(command)? {}
        }
    };
    let status = process::run_build(&mut build.command).map_err(|error| cannot_run(&build.command, error))?;
    let (tally, found) = (Tally::read(&build.tally), Report::of_build(&build.tally));
    drop(build.scratch);

    // The outer of two runs reports for both, unless the inner one is asked for a report of its own.
    if let Some(outer) = settings.tally.as_deref().filter(|outer| build::is_recorded(outer)) {
        if !args.dry_run && !args.audit {
            tally.add_to(outer);
            found.add_to(outer);
            print_times(args, &found);
            process::exit_like(status);
        }
        tally.untouched().add_to(outer);
    }
    if is_audit {
        found.lines().iter().for_each(|line| report::say(line));
    }
    if let Some(file) = &args.json
        && let Err(error) = fs::write(file, format!("{:#}\n", found.to_json(tally.seen())))
    {
        report::emit(&Diagnostic::warning(format!("cannot write {}: {error}", show(file))));
    }
    name_stale_libraries(&found, build.started);
    print_count(&tally, is_dry_run || is_audit);
    if !is_dry_run && !is_audit {
        found.summary().iter().for_each(|line| report::say(line));
    }
    print_times(args, &found);
    process::exit_like(status)
}

fn print_times(args: &Args, found: &Report) {
    if !args.times {
        return;
    }
    report::times::table(&found.times).iter().for_each(|line| report::say(line));
    if found.times.is_empty() && !args.nvcc {
        report::say("  help: with --nvcc, it also does those that the build asks of nvcc");
    }
}

impl Build {
    fn route(mut command: Command, args: &Args, is_audit: bool, settings: &Settings) -> Result<Self> {
        let dir = shims::lasting_linker_dir(settings)?;
        let is_cargo = cargo::can_be_shimmed(&args.command);
        command.envs(if is_cargo { cargo::variables(&dir)? } else { routing::for_compilers(&dir)? });
        if !is_cargo || args.nvcc {
            command.envs(routing::for_configure(&dir)?);
        }
        // CMake and Meson would record a linker that it finds on PATH, and some build scripts of cargo's watch PATH.
        command.envs(routing::for_calls_by_name(&dir, !is_cargo && !only_configures(&args.command), args.nvcc)?);

        let scratch = match bazel_verb(&args.command) {
            Some(verb) if is_audit => {
                // Bazel's sandbox hides /tmp.
                let scratch = Scratch::at(dir.join(format!("audit-{}", std::process::id())))?;
                let (before, after) = args.command[1..].split_at(verb);
                command.args(before).args(bazel_options(scratch.path()?)).args(after);
                scratch
            }
            _ => {
                command.args(&args.command[1..]);
                Scratch::default()
            }
        };
        let tally = steer::keep_tally(&mut command, &scratch)?;
        build::start_recording(&tally)?;
        Ok(Self { command, scratch, started: fs::metadata(&tally)?.modified()?, tally })
    }
}

/// Whether `command` has CMake or Meson configure a build, and not run it.
fn only_configures(command: &[OsString]) -> bool {
    let has = |words: &str| command.iter().any(|word| is_among(word.as_bytes(), words));
    match command.first().map(base_name) {
        Some(b"meson") => has("setup configure"),
        Some(b"cmake" | b"cmake3" | b"ccmake") => !has("--build --workflow -E -P"),
        _ => false,
    }
}

/// Where `build` or the like stands, if this is a command of Bazel's.
fn bazel_verb(command: &[OsString]) -> Option<usize> {
    if !base_name(command.first()?).starts_with(b"bazel") {
        return None;
    }
    command.iter().position(|word| ["build", "test", "run"].iter().any(|verb| word == verb))
}

/// Bazel's actions get only the variables, and write only to the directories, that it is told of.
fn bazel_options(writable: &Path) -> [OsString; 3] {
    [prefixed("--action_env=", AUDIT), prefixed("--action_env=", TALLY), prefixed("--sandbox_writable_path=", writable)]
}

/// A library that linked without complaint is up to date for the build system, however broken it is.
fn name_stale_libraries(found: &Report, started: SystemTime) {
    let here = std::env::current_dir().unwrap_or_default();
    let is_old = |path: &Path| fs::metadata(path).and_then(|meta| meta.modified()).is_ok_and(|time| time < started);
    let libraries = found.broken_libraries.iter().map(Path::new).filter(|path| is_old(path));
    let names: Vec<_> = libraries.filter_map(|path| path.strip_prefix(&here).ok()).map(quote).collect();
    if !names.is_empty() {
        let warning = Diagnostic::warning(format!("up to date for the build, but broken: {}", names.join(", ")));
        report::emit(&warning.help(format!("have them linked again: rm {}", names.join(" "))));
    }
}

fn print_count(tally: &Tally, is_hypothetical: bool) {
    if tally.seen() == 0 {
        let warning = Diagnostic::warning("saw no links");
        return report::emit(&warning.help("if the build was not up to date, cudald doctor may show why"));
    }
    let mend = if is_hypothetical { "would mend" } else { "mended" };
    let left = match tally.count(Outcome::Unmendable) {
        0 => String::new(),
        number => format!(", could not mend {number}"),
    };
    let (seen, mended) = (count(tally.seen(), "link"), tally.count(Outcome::Mended));
    report::say(&format!("cudald: saw {seen}, {mend} {mended}{left}"));
}

/// `PATH` stays as it is: people configure projects in their shells, and those would record the shims.
pub(crate) fn print_env(settings: &Settings) -> Result<()> {
    let dir = shims::lasting_linker_dir(settings)?;
    for (name, value) in [routing::for_compilers(&dir)?, routing::for_configure(&dir)?].concat() {
        report::print(format!("export {name}={}\n", quote(value)));
    }
    Ok(())
}
