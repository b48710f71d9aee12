//! Standing in for a compiler driver. Nothing is mended here: a link that may involve CUDA is
//! steered so that the driver calls cudald as its linker.

use super::{sniff, steer};
use crate::base::limits::read_text;
use crate::base::settings::{NAMED_LINKER, Settings};
use crate::base::text::prefixed;
use crate::cmdline::driver_line::DriverLine;
use crate::cmdline::response::{self, Dialect};
use crate::cmdline::{DriverOption, Flavor, LinkLine};
use crate::host::scratch::Scratch;
use crate::host::tool::{DRIVERS, has_word, is_script};
use crate::host::{Tool, shims};
use crate::plan::PassReason;
use anyhow::Result;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};

/// Stands in for the driver `tool`. Returns only if that is not run.
pub(super) fn run(tool: &Tool, args: Vec<OsString>, settings: &Settings) -> Result<ExitCode> {
    let is_clang = tool.is_clang();
    let dialect = if is_clang { Dialect::Llvm } else { Dialect::Gnu };
    let (line, output) = DriverLine::parse_with_output(&response::expand(&args, dialect)?);
    if line.only_compiles() {
        return steer::pass_through(tool, args, settings, PassReason::NotALink);
    }
    let ld_line = approximate_ld_line(&line, output)?;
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

/// The ld line without what the driver adds. Libraries outside the `-L` directories count as
/// not found.
fn approximate_ld_line(line: &DriverLine, output: PathBuf) -> Result<LinkLine> {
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
    source.is_file()
        && read_text(source).is_ok_and(|text| text.is_some_and(|it| memchr::memmem::find(&it, b"cuda").is_some()))
}

/// clang prefers `-B` and a linker given by path to `COMPILER_PATH`, so those need arguments.
fn steered_clang(tool: &Tool, line: &DriverLine, mut args: Vec<OsString>, dir: &Path) -> Command {
    let named = line.named_linker();
    if !line.prefixes.is_empty() {
        args.insert(0, prefixed("-B", dir.join(shims::PREFIX)));
    }
    if named.is_some() {
        args.push(prefixed("--ld-path=", dir.join(shims::FOR_NAMED_LINKER)));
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
