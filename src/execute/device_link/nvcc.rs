//! Getting the commands of a device link from nvcc, and having nvcc run them.

use super::super::steps;
use super::site::Linked;
use crate::base::text::{prefixed, show};
use crate::host::process;
use crate::plan::recipe::OUTPUT;
use crate::plan::{DeviceJob, Origin, Step};
use crate::toolkit::listing::{Commands, Listing};
use crate::toolkit::nvcc;
use crate::toolkit::nvlink::{NvlinkLine, Role};
use anyhow::{Context, Result};
use std::ffi::OsString;
use std::fs;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

/// The `nvcc -dlink` command of a device link of cudald's own.
pub(super) struct OwnNvcc<'d> {
    words: Vec<OsString>,
    /// Holds its inputs.
    dir: &'d Path,
}

impl<'d> OwnNvcc<'d> {
    /// Puts the job's inputs into `dir`. `None` for a device link on the user's own line.
    pub(super) fn staged(job: &DeviceJob, dir: &'d Path) -> Result<Option<Self>> {
        let Origin::Injected(recipe) = &job.origin else { return Ok(None) };
        let call = job.nvcc_call(recipe)?;
        call.staging.iter().try_for_each(|step| steps::run(step, dir))?;
        Ok(Some(Self { words: call.command, dir }))
    }

    fn command(&self, options: &[OsString]) -> Command {
        let mut command = nvcc::command(&self.dir.join(&self.words[0]));
        command.arg0(&self.words[0]).args(&self.words[1..]).args(options).current_dir(self.dir).env("TMPDIR", ".");
        command
    }

    fn list(&self) -> Result<Commands> {
        let listing = Listing::ask(|options| self.command(options), self.dir, Path::new("."));
        let listing = listing.context("nvcc -dryrun fails")?;
        let commands = listing.device_link().filter(|(_, rest)| rest.is_empty());
        Ok(commands.context("nvcc would run other steps than nvlink, fatbinary and the host compiler")?.0)
    }

    /// The result, and what nvcc said.
    pub(super) fn link(&self) -> Result<(Linked, Vec<u8>)> {
        let _ = fs::remove_file(self.dir.join(OUTPUT));
        let run =
            process::capture(&mut self.command(&[])).with_context(|| format!("cannot run {}", show(&self.words[0])))?;
        let mut messages = [run.stdout, run.stderr].concat();
        match take_output(self.dir) {
            Ok(object) if run.status.success() => return Ok((Linked::Object(object), messages)),
            _ => messages.extend(format!("\nnvcc -dlink made no object ({})", run.status).bytes()),
        }
        Ok((Linked::Failed, messages))
    }
}

/// Reads and removes the object that nvcc's commands leave in `dir`.
pub(super) fn take_output(dir: &Path) -> Result<Vec<u8>> {
    let object = fs::read(dir.join(OUTPUT))?;
    fs::remove_file(dir.join(OUTPUT))?;
    Ok(object)
}

/// The commands of `job`, which run in `cwd`.
pub(super) fn commands(job: &DeviceJob, own: Option<&OwnNvcc>, cwd: &Path, dir: &Path) -> Result<Commands> {
    let mut commands = match &job.origin {
        Origin::Requested(request) if !request.supplies_libnvvm => return Ok(request.commands.clone()),
        Origin::Requested(request) => request.commands.clone(),
        Origin::Injected(_) => own.context("the device link is not staged")?.list()?,
    };
    let named = NvlinkLine::parse(&commands.nvlinks[0]).file(Role::NvvmDir).map(|named| cwd.join(named));
    let Some((libnvvm, named)) = named.and_then(|named| Some((job.toolkit.misplaced_libnvvm(&named)?, named))) else {
        return Ok(commands);
    };
    // libnvvm is not where nvcc says, so nvlink is pointed to a directory that has it.
    let staging = [
        Step::MakeDir("nvvm/lib64".into()),
        Step::Symlink { target: libnvvm, link: "nvvm/lib64/libnvvm.so".into() },
        Step::Symlink { target: named.join("libdevice"), link: "nvvm/libdevice".into() },
    ];
    staging.iter().try_for_each(|step| steps::run(step, dir))?;
    let nvvm = dir.join("nvvm");
    let option = || vec![prefixed("-nvvmpath=", nvvm.strip_prefix(cwd).unwrap_or(&nvvm))];
    let pointed = |line: NvlinkLine| line.replacing(|argument| (argument.role == Role::NvvmDir).then(option));
    commands.nvlinks = commands.nvlink_lines().map(pointed).collect();
    Ok(commands)
}
