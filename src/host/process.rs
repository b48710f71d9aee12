//! Child processes and temporary files, which a signal does not leave behind.

use super::signals::{self, Witness, registry, remove};
use crate::base::settings::{AUDIT, DRY_RUN, TALLY, TRACE};
use crate::base::text::{quote, show};
use libc::pid_t;
use signal_hook::low_level::emulate_default_handler;
use std::io::{self, Read, Seek};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Output, Stdio};
use std::time::Instant;

/// A file or directory that is removed when this is dropped, and on a fatal signal.
pub(crate) struct Temporary(PathBuf);

impl Temporary {
    /// Runs `create` at a moment when no signal can come between it and the registration.
    pub(crate) fn new(create: impl FnOnce() -> io::Result<PathBuf>) -> io::Result<Self> {
        let mut registry = registry();
        let path = create()?;
        registry.paths.push(path.clone());
        Ok(Self(path))
    }

    pub(crate) fn path(&self) -> &Path {
        &self.0
    }
}

impl Drop for Temporary {
    fn drop(&mut self) {
        let mut registry = registry();
        remove(&self.0);
        registry.paths.retain(|path| *path != self.0);
    }
}

/// Makes `dir` and its parents. After a signal's clean-up this never returns, so it cannot bring a [`Temporary`] back.
pub(crate) fn make_dirs(dir: &Path) -> io::Result<()> {
    let _registry = registry();
    std::fs::create_dir_all(dir)
}

fn line_of(command: &Command) -> String {
    std::iter::once(command.get_program()).chain(command.get_args()).map(quote).collect::<Vec<_>>().join(" ")
}

fn trace(command: &Command, start: Instant) {
    tracing::debug!("ran in {:.1?}: {}", start.elapsed(), line_of(command));
}

/// The command for a program that does part of cudald's own work. It may call a shim, which must
/// then neither count that, nor only pretend, nor add to its messages.
pub(crate) fn helper(program: &Path) -> Command {
    let mut command = Command::new(program);
    as_helper(&mut command);
    command
}

/// As [`helper`], for a command that exists.
pub(crate) fn as_helper(command: &mut Command) -> &mut Command {
    [DRY_RUN, AUDIT, TALLY, TRACE].iter().fold(command, |command, name| command.env_remove(name))
}

/// Has glibc grow the heap of `command` in large steps and on huge pages, unless the user tunes it.
/// Otherwise nvlink, GNU ld and gold spend a quarter of a short link on page faults.
pub(crate) fn tune_heap(command: &mut Command) {
    const NAME: &str = "GLIBC_TUNABLES";
    // Setting the step freezes both thresholds, at which nvlink would give back and clear its memory for every function.
    const VALUE: &str = "glibc.malloc.hugetlb=1:glibc.malloc.top_pad=16777216:\
        glibc.malloc.mmap_threshold=33554432:glibc.malloc.trim_threshold=268435456";
    if std::env::var_os(NAME).is_none() {
        command.env(NAME, VALUE);
    }
}

/// Asks a tool about itself. That is quick and writes nothing, so no signal needs to stop it.
pub(crate) fn ask(command: &mut Command) -> io::Result<Output> {
    let start = Instant::now();
    command.stdin(Stdio::null()).output().inspect(|_| trace(command, start))
}

fn supervise<T>(command: &mut Command, as_group: bool, wait: impl FnOnce(Child) -> io::Result<T>) -> io::Result<T> {
    let start = Instant::now();
    let (child, id) = {
        let mut registry = registry();
        let child = command.spawn()?;
        let id = child.id() as pid_t * if as_group { -1 } else { 1 };
        registry.children.push(id);
        (child, id)
    };
    let result = wait(child);
    registry().children.retain(|&child| child != id);
    trace(command, start);
    result
}

/// Runs one of cudald's own helpers, in a process group that a signal takes down whole.
pub(crate) fn capture(command: &mut Command) -> io::Result<Output> {
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).process_group(0);
    supervise(command, true, Child::wait_with_output)
}

/// Runs the real tool with cudald's own descriptors, passing fatal signals on to it.
pub(crate) fn run(command: &mut Command) -> io::Result<ExitStatus> {
    supervise(command, false, |mut child| child.wait())
}

/// As [`run`], but keeps what it prints.
pub(crate) fn run_quietly(command: &mut Command) -> io::Result<Output> {
    // A hook makes Rust start it by `execvp`, as `exec` does. `mold -run` redirects that, but not always `posix_spawnp`.
    // SAFETY: the hook does nothing.
    unsafe { command.pre_exec(|| Ok(())) };
    // Not pipes: mold leaves a process behind, which would hold them open.
    let file = || rustix::fs::memfd_create("messages", rustix::fs::MemfdFlags::CLOEXEC).map(std::fs::File::from);
    let (stdout, stderr) = (file()?, file()?);
    let status = run(command.stdout(stdout.try_clone()?).stderr(stderr.try_clone()?))?;
    let read = |mut file: std::fs::File| {
        let mut text = Vec::new();
        file.rewind().and_then(|()| file.read_to_end(&mut text)).map(|_| text)
    };
    Ok(Output { status, stdout: read(stdout)?, stderr: read(stderr)? })
}

/// Runs the user's build. Each signal reaches it once, and cudald waits for whatever it does then.
pub(crate) fn run_build(command: &mut Command) -> io::Result<ExitStatus> {
    let witness = Witness::start();
    registry().witness = Some(witness);
    run(command)
}

/// Becomes the real tool. Returns only if that fails.
pub(crate) fn exec(command: &mut Command) -> io::Error {
    tracing::debug!("exec {}", line_of(command));
    signals::restore();
    command.exec()
}

/// Ends this process as `status` says that another ended.
pub(crate) fn exit_like(status: ExitStatus) -> ! {
    signals::restore();
    if let Some(signal) = status.signal() {
        let _ = emulate_default_handler(signal);
    }
    std::process::exit(status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1))
}

/// The real tool could not be started. The shell's status for that is 127.
#[derive(Debug)]
pub(crate) struct CannotRun(pub String);

impl std::fmt::Display for CannotRun {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for CannotRun {}

/// The error for a command that did not start.
pub(crate) fn cannot_run(command: &Command, error: io::Error) -> anyhow::Error {
    CannotRun(format!("cannot run {}: {error}", show(command.get_program()))).into()
}
