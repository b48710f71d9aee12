//! Standing in for a compiler driver. Nothing is mended here: a link that may involve CUDA is
//! steered so that the driver calls cudald as its linker.

use super::{sniff, steer};
use crate::base::Diagnostic;
use crate::base::limits::{LimitExceeded, read_text};
use crate::base::settings::{DRY_RUN, NAMED_LINKER, Settings};
use crate::base::text::prefixed;
use crate::cmdline::driver_line::DriverLine;
use crate::cmdline::response::{self, Dialect};
use crate::cmdline::{DriverOption, Flavor, LinkLine};
use crate::execute::hand_over;
use crate::host::Tool;
use crate::host::scratch::Scratch;
use crate::host::shims::{self, cargo, routing};
use crate::host::tool::{DRIVERS, has_word, is_script};
use crate::plan::PassReason;
use crate::report;
use anyhow::Result;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};

/// Stands in for the driver `tool`. Returns only if that is not run.
pub(super) fn run(tool: &Tool, args: Vec<OsString>, settings: &Settings) -> Result<ExitCode> {
    if cargo::is_rust_tool(&tool.program) {
        return run_rust_tool(tool, &args, settings);
    }
    let is_clang = tool.is_clang();
    let dialect = if is_clang { Dialect::Llvm } else { Dialect::Gnu };
    let (line, output) = match response::expand(&args, dialect) {
        Ok(words) => DriverLine::parse_with_output(&words),
        Err(limit) => return decline(tool, args, settings, &limit),
    };
    if line.only_compiles() {
        return steer::pass_through(tool, args, settings, PassReason::NotALink);
    }
    let ld_line = match approximate_ld_line(&line, output) {
        Ok(ld_line) => ld_line,
        Err(limit) => return decline(tool, args, settings, &limit),
    };
    let asks_the_linker = line.linker_args.iter().any(|arg| arg == "--version" || arg == "--help");
    if line.is_question() || asks_the_linker {
        return steer::answer(tool, &args);
    }
    if !settings.dry_run && !may_link_more(tool, &line, &ld_line) && !sniff::may_involve_cuda(&ld_line) {
        return steer::pass_through(tool, args, settings, PassReason::NoCuda);
    }
    tracing::debug!("the link may involve CUDA, so the driver is to call cudald as its linker");
    let scratch = Scratch::such_that(shims::fits_in_a_list);
    let command = match shims::linker_dir(settings, &scratch) {
        Ok(dir) if is_clang => steered_clang(tool, &line, args, &dir),
        Ok(dir) => steer::steered(tool, &args, &dir, &[]),
        Err(error) => steer::unsteered(tool, &args, &error),
    };
    steer::drive(command, scratch, settings)
}

/// Leaves a line that is past cudald's limits to the real driver.
fn decline(tool: &Tool, args: Vec<OsString>, settings: &Settings, limit: &LimitExceeded) -> Result<ExitCode> {
    report::emit(&Diagnostic::warning(format!("{limit}; the command runs unchanged")));
    steer::pass_through(tool, args, settings, PassReason::Unsupported("it is past cudald's limits".into()))
}

/// rustc and rustdoc link through a compiler driver, which inherits their variables.
fn run_rust_tool(tool: &Tool, args: &[OsString], settings: &Settings) -> Result<ExitCode> {
    let scratch = Scratch::such_that(shims::fits_in_a_list);
    let mut command = tool.command(args);
    match shims::linker_dir(settings, &scratch).and_then(|dir| routing::for_compilers(&dir)) {
        Ok(variables) => _ = command.envs(variables).envs(settings.dry_run.then_some((DRY_RUN, "1"))),
        Err(error) => command = steer::unsteered(tool, args, &error),
    }
    match hand_over(command, scratch)? {}
}

/// The ld line without what the driver adds. A library outside the `-L` directories counts as not found.
fn approximate_ld_line(line: &DriverLine, output: PathBuf) -> Result<LinkLine, LimitExceeded> {
    let dirs = line.library_dirs.iter().map(|dir| prefixed("-L", dir));
    let mut args: Vec<_> = dirs.chain(["-nostdlib".into(), "-o".into(), output.into()]).collect();
    args.extend(response::expand(&line.linker_args, Dialect::Gnu)?);
    Ok(LinkLine::parse(args, Flavor::Bfd))
}

/// Whether the link may hold CUDA code that `ld_line` does not show.
fn may_link_more(tool: &Tool, line: &DriverLine, ld_line: &LinkLine) -> bool {
    // A wrapper such as mpicc adds libraries of its own. Spack's and Cray's are scripts named cc.
    let is_known = has_word(tool.program.as_os_str(), DRIVERS) && !is_script(&tool.program);
    // Build systems read the linker's path from -v, and must find the usual one there.
    let is_verbose = line.uses(DriverOption::Verbose);
    !is_known && !is_verbose
        || line.sources.iter().any(|(file, _)| !is_verbose || mentions_cuda(file))
        || line.is_opaque() && !is_verbose
        || ld_line.options.library_dirs.len() > line.library_dirs.len()
}

fn mentions_cuda(source: &Path) -> bool {
    source.is_file() && matches!(read_text(source), Ok(Some(text)) if memchr::memmem::find(&text, b"cuda").is_some())
}

/// clang prefers `-B` and a linker given by path to `COMPILER_PATH`, so those need arguments.
fn steered_clang(tool: &Tool, line: &DriverLine, mut args: Vec<OsString>, dir: &Path) -> Command {
    let named = line.named_linker();
    if !line.prefixes.is_empty() {
        args.splice(..0, shims::clang_prefixes(dir).map(|prefix| prefixed("-B", prefix)));
    }
    if let Some(named) = &named {
        let shim = if shims::is_lld_to_clang(named) { shims::FOR_NAMED_LLD } else { shims::FOR_NAMED_LINKER };
        args.push(prefixed("--ld-path=", dir.join(shim)));
    }
    let mut command = steer::steered(tool, &args, dir, &line.prefixes);
    command.envs(named.map(|name| (NAMED_LINKER, name)));
    command
}

/// `mold -run COMMAND` is no link, but runs one. Its compiler is steered like any other.
pub(super) fn run_under_mold(mold: &Tool, args: &[OsString], settings: &Settings) -> Result<ExitCode> {
    let scratch = Scratch::such_that(shims::fits_in_a_list);
    let command = match shims::linker_dir(settings, &scratch) {
        Ok(dir) => steer::steered(mold, args, &dir, &[]),
        Err(error) => steer::unsteered(mold, args, &error),
    };
    steer::drive(command, scratch, settings)
}
