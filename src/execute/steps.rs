//! Running the plain steps of an artifact. `report::script` prints the same ones.

use crate::base::text::{os, show};
use crate::device::objects;
use crate::formats::archive_writer;
use crate::formats::patch::Patch;
use crate::host::process;
use crate::plan::Step;
use anyhow::{Context, Result, bail, ensure};
use std::fs;
use std::io::{BufWriter, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;

/// Runs `step` in the artifact's directory.
pub(super) fn run(step: &Step, dir: &Path) -> Result<()> {
    match step {
        Step::MakeDir(name) => make_dir(&dir.join(name)),
        Step::Symlink { target, link } => symlink(target, &dir.join(link)),
        Step::Write { contents, to } => write(&dir.join(to), contents),
        Step::Extract { source, to } => match source.own_path() {
            Some(path) => symlink(&path, &dir.join(to)),
            None => write(&dir.join(to), source.data),
        },
        Step::Bundle { members, to } => {
            let write = || {
                let mut out = BufWriter::new(fs::File::create(dir.join(to))?);
                archive_writer::copy(&mut out, members).and_then(|()| out.flush())
            };
            write().with_context(|| format!("cannot write {}", show(dir.join(to))))
        }
        Step::ExtractModule { module, to } => write(&dir.join(to), &objects::for_module(module)?),
        Step::Patch { file, patches, to } => {
            write(&dir.join(to), file.data())?;
            patch(&dir.join(to), patches)
        }
        Step::Run { purpose, command: words } => {
            let (program, args) = words.split_first().context("empty command")?;
            let mut command = process::helper(program.as_ref());
            let run = process::capture(command.args(args).current_dir(dir).env("TMPDIR", "."));
            let run = run.with_context(|| format!("cannot {purpose}: cannot run {}", show(program)))?;
            ensure!(run.status.success(), "cannot {purpose}: {}", show(os(run.stderr.trim_ascii())));
            Ok(())
        }
        Step::Shrink { file, shrinking, to } => super::shrink::run(&file.path, shrinking, &dir.join(to)),
        Step::DeviceLink(_) => bail!("a device link is no plain step"),
    }
}

pub(super) fn make_dir(dir: &Path) -> Result<()> {
    process::make_dirs(dir).with_context(|| format!("cannot make {}", show(dir)))
}

fn symlink(target: &Path, link: &Path) -> Result<()> {
    std::os::unix::fs::symlink(std::path::absolute(target)?, link)
        .with_context(|| format!("cannot make {}", show(link)))
}

pub(super) fn write(path: &Path, data: &[u8]) -> Result<()> {
    fs::write(path, data).with_context(|| format!("cannot write {}", show(path)))
}

pub(super) fn patch(path: &Path, patches: &[Patch]) -> Result<()> {
    let file = fs::OpenOptions::new().write(true).open(path);
    file.and_then(|file| patches.iter().try_for_each(|(offset, bytes)| file.write_all_at(bytes, *offset as u64)))
        .with_context(|| format!("cannot write {}", show(path)))
}
