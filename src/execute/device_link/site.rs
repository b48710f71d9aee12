//! What all steps of one device link share, and how they run their commands.

use super::super::cache::{Cache, Hold, Watch};
use super::clock::Clock;
use super::progress::Progress;
use super::stub_key::StubKey;
use crate::base::text::{os, path, show};
use crate::host::process;
use crate::plan::recipe::OUTPUT;
use crate::toolkit::Toolkit;
use crate::toolkit::listing::Commands;
use crate::toolkit::nvlink::NvlinkLine;
use anyhow::{Context, Result, ensure};
use blake3::Hash;
use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Output;

/// How a device link ended, if the engine itself worked.
pub(super) enum Linked {
    /// See [`Site::object`].
    Object,
    /// The stub's sources are complete, and its compile has yet to run as nvcc lists it.
    Sources,
    /// The device code does not link.
    Failed,
}

pub(super) struct Site<'a> {
    pub toolkit: &'a Toolkit,
    pub commands: &'a Commands,
    /// Where the commands run; empty for the user's directory.
    pub cwd: &'a Path,
    /// For cudald's own files.
    pub dir: &'a Path,
    pub cache: Option<&'a Cache>,
    /// Has every file that went into a key.
    pub watch: Watch,
    pub progress: &'a Progress,
    pub clock: &'a Clock,
    pub stub_key: StubKey,
}

impl Site<'_> {
    /// A file of [`Self::dir`], as a command names it.
    pub(super) fn own_file(&self, name: impl AsRef<Path>) -> PathBuf {
        if self.cwd == self.dir { name.as_ref().into() } else { self.dir.join(name) }
    }

    /// Where the result goes.
    pub(super) fn object(&self) -> PathBuf {
        self.dir.join(OUTPUT)
    }

    /// The files that nvlink opens.
    pub(super) fn inputs(&self) -> Vec<PathBuf> {
        NvlinkLine::parse(&self.commands.nvlinks[0]).inputs(self.cwd).opened()
    }

    pub(super) fn hold(&self, key: Option<Hash>) -> Option<Hold> {
        self.cache?.hold(&key?)
    }

    /// Stores a result, unless it may come from other files than its key says.
    pub(super) fn store(&self, hold: Option<Hold>, fields: &[&[u8]]) {
        if let Some(mut hold) = hold
            && self.watch.is_unchanged()
        {
            hold.write(fields);
        }
    }

    pub(super) fn run(&self, words: &[OsString]) -> Result<Output> {
        run(self.commands, words, self.cwd, &self.own_file("."))
    }

    /// As [`Self::run`], for a command whose failure says nothing about the device code.
    pub(super) fn run_ok(&self, words: &[OsString]) -> Result<Output> {
        let output = self.run(words)?;
        ensure!(output.status.success(), "{}", show(os(output.stderr.trim_ascii())));
        Ok(output)
    }
}

/// Runs `words` as nvcc would run one of `commands`.
pub(super) fn run(commands: &Commands, words: &[OsString], cwd: &Path, temporary: &Path) -> Result<Output> {
    let (name, args) = words.split_first().context("empty command")?;
    let program = commands.program(name, cwd).with_context(|| format!("cannot find {}", show(name)))?;
    let mut command = process::helper(&program);
    process::tune_heap(&mut command);
    command.args(args).envs(commands.settings.iter().cloned());
    command.current_dir(cwd.join(".")).env("TMPDIR", temporary);
    process::capture(&mut command).with_context(|| format!("cannot run {}", show(name)))
}

pub(super) fn starts_with(word: &OsString, start: &str) -> bool {
    word.as_bytes().starts_with(start.as_bytes())
}

/// What follows `option` in its word.
pub(super) fn value_of<'w>(command: &'w [OsString], option: &str) -> Result<&'w Path> {
    let value = command.iter().find_map(|word| word.as_bytes().strip_prefix(option.as_bytes()));
    Ok(path(value.with_context(|| format!("nvcc would not pass {option}"))?))
}
