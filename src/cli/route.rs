//! `cudald run` and `cudald env`: routing every link of a build through cudald.

use crate::base::Diagnostic;
use crate::base::settings::{AUDIT, DRY_RUN, Settings, TALLY, variable};
use crate::base::text::{base_name, count, prefixed, quote, show};
use crate::driver::steer;
use crate::host::process::{self, cannot_run};
use crate::host::scratch::Scratch;
use crate::host::{Tool, shims};
use crate::report::build::{self, Report};
use crate::report::tally::{Outcome, Tally};
use crate::report::{self};
use anyhow::{Context, Result};
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};
use std::time::SystemTime;

/// clang applies the edits in this variable to its own arguments.
const CLANG_EDITS: &str = "CCC_OVERRIDE_OPTIONS";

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
    /// The build's command, such as: make -j8
    #[arg(required = true, trailing_var_arg = true, allow_hyphen_values = true)]
    command: Vec<OsString>,
}

pub(crate) fn run(args: &Args, settings: &Settings) -> Result<ExitCode> {
    let (program, arguments) = args.command.split_first().context("no command to run")?;
    let is_dry_run = args.dry_run || settings.dry_run;
    let is_audit = !is_dry_run && (args.audit || settings.is_audit());
    // A build may remember the directory, so it has to last.
    let dir = shims::lasting_linker_dir(settings)?;
    let mut command = Command::new(program);
    command.envs(routing(&dir)?).envs(path_with_shims(&dir, args.nvcc)?.map(|path| ("PATH", path)));
    command.envs(is_dry_run.then_some((DRY_RUN, "1"))).envs(is_audit.then_some((AUDIT, "1")));

    // Bazel's sandbox hides /tmp.
    let verb = bazel_verb(&args.command).filter(|_| is_audit);
    let scratch = if verb.is_some() {
        Scratch::at(dir.join(format!("audit-{}", std::process::id())))?
    } else {
        Scratch::default()
    };
    let (before, after) = arguments.split_at(verb.unwrap_or(0));
    command.args(before).args(verb.and(Some(bazel_options(scratch.path()?))).into_iter().flatten()).args(after);
    let tally_file = steer::keep_tally(&mut command, &scratch)?;
    build::start_recording(&tally_file)?;
    let started = std::fs::metadata(&tally_file)?.modified()?;
    let status = process::run_build(&mut command).map_err(|error| cannot_run(&command, error))?;
    let (tally, found) = (Tally::read(&tally_file), Report::of_build(&tally_file));
    drop(scratch);

    if is_audit {
        found.lines().iter().for_each(|line| report::say(line));
    }
    if let Some(file) = &args.json
        && let Err(error) = std::fs::write(file, format!("{:#}\n", found.to_json(tally.seen())))
    {
        report::emit(&Diagnostic::warning(format!("cannot write {}: {error}", show(file))));
    }
    name_stale_libraries(&found, started);
    print_count(&tally, is_dry_run || is_audit);
    process::exit_like(status)
}

/// Where `build` or the like stands, if this is a command of Bazel's.
fn bazel_verb(command: &[OsString]) -> Option<usize> {
    base_name(command.first()?).starts_with(b"bazel").then_some(())?;
    command.iter().position(|word| ["build", "test", "run"].iter().any(|verb| word == verb))
}

/// Bazel's actions get only the variables, and write only to the directories, that it is told of.
fn bazel_options(writable: &Path) -> [OsString; 3] {
    [prefixed("--action_env=", AUDIT), prefixed("--action_env=", TALLY), prefixed("--sandbox_writable_path=", writable)]
}

/// A library that linked without complaint is up to date for the build system, however broken it is.
fn name_stale_libraries(found: &Report, started: SystemTime) {
    let here = std::env::current_dir().unwrap_or_default();
    let is_old =
        |path: &Path| std::fs::metadata(path).and_then(|meta| meta.modified()).is_ok_and(|time| time < started);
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
    let (mend, stop) = if is_hypothetical { ("would mend", "would stop") } else { ("mended", "stopped") };
    let stopped = Some(tally.count(Outcome::Refused)).filter(|&number| number > 0);
    let stopped = stopped.map(|number| format!(", {stop} {number}")).unwrap_or_default();
    report::say(&format!(
        "cudald: saw {}, {mend} {}{stopped}",
        count(tally.seen(), "link"),
        tally.count(Outcome::Mended)
    ));
}

pub(crate) fn print_env(settings: &Settings) -> Result<()> {
    for (name, value) in routing(&shims::lasting_linker_dir(settings)?)? {
        report::print(format!("export {name}={}\n", quote(value)));
    }
    Ok(())
}

/// The variables that lead gcc and clang to the shims in `dir`.
fn routing(dir: &Path) -> Result<Vec<(&'static str, OsString)>> {
    for name in shims::other_linker_names() {
        shims::install(dir, &format!("{}{name}", shims::PREFIX))?;
    }
    let mut variables = vec![("COMPILER_PATH", shims::compiler_path(dir, &[]))];
    variables.extend(clang_edits(dir).map(|edits| (CLANG_EDITS, edits.into())));
    variables.extend(shims::configure_variables(dir)?);
    Ok(variables)
}

/// A `PATH` that catches direct calls of ld. `cudald env` does without, because people configure
/// projects in their shells, and libtool would record the shim.
fn path_with_shims(dir: &Path, with_nvcc: bool) -> Result<Option<OsString>> {
    let Some(path) = variable("PATH") else { return Ok(None) };
    let mut names = Vec::from(shims::LINKER_NAMES);
    names.extend(with_nvcc.then_some("nvcc"));
    names.retain(|name| Tool::find_real(name.as_ref()).is_some());
    // Each set has its own directory, so that no tool seems installed that is not.
    let dir = dir.join(format!("path-{}", names.join("-")));
    std::fs::create_dir_all(&dir).with_context(|| format!("cannot make {}", show(&dir)))?;
    names.iter().try_for_each(|name| shims::install(&dir, name))?;
    Ok(Some([dir.into(), path].join(":".as_ref())))
}

/// clang does not search for a linker that is given by path, so it is told to replace that path.
/// The edits have no quoting, and a pattern cannot hold a slash.
fn clang_edits(dir: &Path) -> Option<String> {
    let shim = dir.join(shims::FOR_NAMED_LINKER);
    let shim = shim.to_str().filter(|path| !path.contains([' ', '\\']))?;
    let own = format!("s/^--ld-path=.+/--ld-path={shim}/ s/^-fuse-ld=[^[:alnum:]].*/-fuse-ld={shim}/");
    // A leading # keeps clang from reporting each edit.
    let earlier = variable(CLANG_EDITS).map_or(Some("#".into()), |edits| edits.into_string().ok())?;
    Some(if earlier.contains(&own) { earlier } else { format!("{earlier} {own}") })
}
