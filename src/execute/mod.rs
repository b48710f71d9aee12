//! The only part of cudald that changes the world: making files and running the real tools.

pub mod cache;
mod device_link;
mod host_link;
pub mod objects;
mod parallel;
pub mod process;
pub mod scratch;
pub mod shims;
pub mod steer;
mod workshop;

pub use device_link::ExplicitJob;
pub use host_link::HostLink;
pub use workshop::{MakeError, Workshop};

use crate::frontend::{Tool, response};
use crate::plan::Plan;
use crate::report;
use crate::settings::variable;
use crate::text::{prefixed, show};
use anyhow::{Context, Result};
use scratch::Scratch;
use std::convert::Infallible;
use std::ffi::OsString;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Command;

/// A rewritten line above this size goes into a response file. The kernel allows at least 128 kB.
const LONG_LINE: usize = 100_000;

/// The real tool could not be started. The shell's status for that is 127.
#[derive(Debug)]
pub struct CannotRun(pub String);

impl std::fmt::Display for CannotRun {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for CannotRun {}

/// The error for a command that did not start.
pub fn cannot_run(command: &Command, error: std::io::Error) -> anyhow::Error {
    CannotRun(format!("cannot run {}: {error}", show(command.get_program()))).into()
}

/// Becomes `command`.
pub fn exec(mut command: Command) -> Result<Infallible> {
    let error = process::exec(&mut command);
    Err(cannot_run(&command, error))
}

/// Runs the linker of `plan`, and ends as it ends.
pub fn carry_out(plan: &Plan, tool: &Tool, workshop: Workshop) -> Result<Infallible> {
    let mut command = tool.command(&plan.args);
    let length: usize = plan.args.iter().map(|arg| arg.len() + 9).sum();
    let is_long = !plan.rewrites.is_empty() && length > LONG_LINE;
    if is_long {
        let file = workshop.scratch.path()?.join("arguments");
        fs::write(&file, response::join(&plan.args).as_bytes())?;
        command = tool.command(&[prefixed("@", file)]);
    }
    let is_temporary = |arg: &&OsString| workshop.scratch.existing().is_some_and(|dir| Path::new(arg).starts_with(dir));
    let mut made: Vec<PathBuf> = plan.args.iter().filter(is_temporary).map(PathBuf::from).collect();
    let needs_scratch = is_long || !made.is_empty();
    made.extend(workshop.entries.iter().map(|entry| entry.path.clone()));
    let dependency_file = plan.dependency_file.as_ref().filter(|_| !made.is_empty());
    let mut explanations = plan.findings.iter().filter(|finding| finding.only_on_failure).peekable();

    if !needs_scratch && dependency_file.is_none() && explanations.peek().is_none() {
        drop(workshop.scratch);
        workshop.entries.iter().for_each(cache::Entry::pass_on);
        return exec(command);
    }
    let status = process::run(&mut command).map_err(|error| cannot_run(&command, error))?;
    if status.success() {
        dependency_file.into_iter().for_each(|file| forget_dependencies(file, &made));
    } else if status.code().is_some() {
        explanations.for_each(report::emit);
    }
    drop(workshop);
    process::exit_like(status)
}

/// Runs `command`, which may use `scratch`, and ends as it ends.
pub fn hand_over(mut command: Command, scratch: Scratch) -> Result<Infallible> {
    if scratch.existing().is_none() {
        return exec(command);
    }
    let status = process::run(&mut command).map_err(|error| cannot_run(&command, error))?;
    drop(scratch);
    process::exit_like(status)
}

/// Takes cudald's own files out of the linker's `--dependency-file`. A build tool would find
/// them gone or touched, and link again every time.
fn forget_dependencies(file: &Path, made: &[PathBuf]) {
    let Ok(text) = fs::read_to_string(file) else { return };
    let spellings = made.iter().filter_map(|path| path.to_str());
    let spellings = spellings.flat_map(|path| [path.to_owned(), path.replace(' ', "\\ ")]);
    let text = spellings.fold(text, |text, path| text.replace(&format!("\n{path}:\n"), "").replace(&path, ""));
    let _ = fs::write(file, text);
}

/// The compiler for registration stubs and `-flto` objects: the one that nvcc would be told to
/// use, the gcc that runs this link, or the first on `PATH`.
pub fn host_compiler() -> Result<PathBuf> {
    let chosen = ["NVCC_CCBIN", "COLLECT_GCC"].map(variable).into_iter().flatten();
    // A Fortran or C installation may lack the C++ compiler that the stub needs.
    let chosen = chosen.filter(|name| !name.to_string_lossy().contains("fortran"));
    let names = chosen.chain(["g++", "gcc", "c++", "clang++"].map(OsString::from));
    let found = names.filter_map(|name| Tool::find_real(&name)).next();
    found.context("no C++ compiler is on PATH, and a device link needs one")
}
