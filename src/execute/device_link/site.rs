//! Where the commands of a device link run, and how their words are read and changed.

use super::super::cache::Cache;
use super::clock::Clock;
use super::progress::Progress;
use crate::base::text::{os, path, prefixed, show};
use crate::host::process;
use crate::toolkit::Toolkit;
use crate::toolkit::listing::Commands;
use anyhow::{Context, Result, ensure};
use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Output;

/// How a device link ended, if the engine itself worked.
pub(super) struct Linked {
    /// `None` if the device code does not link.
    pub object: Option<Vec<u8>>,
    pub messages: Vec<u8>,
}

/// What all steps of one device link share.
pub(super) struct Site<'a> {
    pub toolkit: &'a Toolkit,
    pub commands: &'a Commands,
    /// Where the commands run; empty for the user's directory.
    pub cwd: &'a Path,
    /// For cudald's own files.
    pub dir: &'a Path,
    pub cache: Option<&'a Cache>,
    pub progress: &'a Progress,
    pub clock: &'a Clock,
}

impl Site<'_> {
    /// A file of [`Self::dir`], as a command names it.
    pub(super) fn own_file(&self, name: impl AsRef<Path>) -> PathBuf {
        if self.cwd == self.dir { name.as_ref().into() } else { self.dir.join(name) }
    }

    /// The files that nvlink opens.
    pub(super) fn inputs(&self) -> Vec<PathBuf> {
        let mut inputs = self.commands.inputs();
        inputs.files.iter_mut().chain(&mut inputs.library_dirs).for_each(|path| *path = self.cwd.join(&path));
        inputs.opened()
    }

    pub(super) fn run(&self, words: &[OsString]) -> Result<Output> {
        let (name, args) = words.split_first().context("empty command")?;
        let program = self.commands.program(name, self.cwd).with_context(|| format!("cannot find {}", show(name)))?;
        let mut command = process::helper(&program);
        process::tune_heap(&mut command);
        command.args(args).envs(self.commands.settings.iter().cloned());
        command.current_dir(self.cwd.join(".")).env("TMPDIR", self.own_file("."));
        process::capture(&mut command).with_context(|| format!("cannot run {}", show(name)))
    }

    /// As [`Self::run`], for a command whose failure says nothing about the device code.
    pub(super) fn run_ok(&self, words: &[OsString]) -> Result<Output> {
        let output = self.run(words)?;
        ensure!(output.status.success(), "{}", show(os(output.stderr.trim_ascii())));
        Ok(output)
    }
}

/// What follows `option` in its word.
pub(super) fn value_of<'w>(command: &'w [OsString], option: &str) -> Result<&'w Path> {
    let value = command.iter().find_map(|word| word.as_bytes().strip_prefix(option.as_bytes()));
    Ok(path(value.with_context(|| format!("nvcc would not pass {option}"))?))
}

/// `command` with `new_option` and `value` for the word that starts with `option`.
pub(super) fn replace(command: &[OsString], option: &str, new_option: &str, value: &Path) -> Vec<OsString> {
    let is_it = |word: &OsString| word.as_bytes().starts_with(option.as_bytes());
    command.iter().map(|word| if is_it(word) { prefixed(new_option, value) } else { word.clone() }).collect()
}
