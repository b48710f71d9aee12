//! One run of nvlink or ptxas, whose result the cache keeps.

use super::clock::Run;
use super::pack;
use super::site::Site;
use crate::base::Arch;
use crate::base::text::{prefixed, show};
use crate::formats::{Elf, File};
use crate::toolkit::nvlink::{NvlinkLine, Role};
use anyhow::{Context, Result};
use blake3::Hash;
use std::ffi::OsString;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::time::{Duration, Instant};

/// Stands for either state of `-report-arch` in a stored result.
const EITHER: &[u8] = b"either";

pub(super) struct Task {
    pub command: Vec<OsString>,
    pub target: Arch,
    pub cubin: PathBuf,
    /// `None` keeps the result out of the cache.
    pub key: Option<Hash>,
    /// Whether the result is the cubin's entry in the fatbin, and not the file.
    pub packs: bool,
    /// Where it writes its list of modules.
    module_list: Option<PathBuf>,
}

#[derive(Default)]
pub(super) struct Outcome {
    pub succeeded: bool,
    pub messages: Vec<u8>,
    /// The list of modules that the registration stub includes.
    pub modules: Vec<u8>,
    /// See [`Task::packs`].
    pub entry: pack::Entry,
    pub is_reused: bool,
}

impl Task {
    pub(super) fn ptxas(command: Vec<OsString>, target: Arch, cubin: PathBuf, key: Option<Hash>) -> Self {
        Self { command, target, cubin, key, packs: false, module_list: None }
    }

    pub(super) fn nvlink(command: &[OsString], key: Option<Hash>) -> Result<Self> {
        let line = NvlinkLine::parse(command);
        let target = line.selection().context("nvlink would get no single architecture")?.target;
        let cubin = line.file(Role::Output).context("nvcc would not name nvlink's output")?.to_owned();
        // nvlink leaves an existing list alone, so each run gets a file of its own.
        let list = cubin.with_extension("modules");
        let own_list = || vec![prefixed("--register-link-binaries=", &list)];
        let command = line.replacing(|argument| (argument.role == Role::ModuleList).then(own_list));
        Ok(Self { command, target, cubin, key, packs: false, module_list: Some(list) })
    }

    pub(super) fn run(&self, site: &Site) -> Result<Outcome> {
        let (outcome, time) = self.reuse_or_run(site)?;
        site.clock.add(Run { target: self.target, time, is_reused: outcome.is_reused });
        site.progress.step();
        Ok(outcome)
    }

    fn reuse_or_run(&self, site: &Site) -> Result<(Outcome, Duration)> {
        // This option is in no key, so that a second architecture need not redo the first.
        let report_arch: &[u8] = if NvlinkLine::parse(&self.command).has(Role::ReportArch) { b"on" } else { b"off" };
        let mut hold = site.hold(if self.packs { pack::entry_key(site, self.key, &self.cubin) } else { self.key });
        if let Some([mut start, rest, modules, messages, holds_for, time]) = hold.as_mut().and_then(|hold| hold.read())
            && (holds_for == EITHER || holds_for == report_arch)
        {
            tracing::debug!("cache: reusing {}", show(&self.cubin));
            if self.packs {
                start.extend(rest);
            } else {
                fs::write(site.cwd.join(&self.cubin), rest)?;
            }
            let entry = pack::Entry::of(start);
            let time = Duration::from_micros(time.try_into().map_or(0, u64::from_le_bytes));
            return Ok((Outcome { succeeded: true, messages, modules, entry, is_reused: true }, time));
        }

        let start = Instant::now();
        let list = self.module_list.as_ref().map(|list| site.cwd.join(list));
        let _ = list.as_ref().map(fs::remove_file);
        let run = site.run(&self.command)?;
        let messages = [run.stdout, run.stderr].concat();
        if !run.status.success() {
            return Ok((Outcome { messages, ..Outcome::default() }, start.elapsed()));
        }
        let modules = list.map(fs::read).transpose()?.unwrap_or_default();
        let cubin = File::open(&site.cwd.join(&self.cubin))?;
        let holds_for = if messages.is_empty() && !records_options(cubin.data()) { EITHER } else { report_arch };
        let entry =
            if self.packs { pack::entry(site, self.target, &self.cubin, cubin)? } else { pack::Entry::bare(cubin) };
        let time = start.elapsed();
        // The entry has all of it, and a large cubin should not lie around until the host link ends.
        if self.packs {
            fs::remove_file(site.cwd.join(&self.cubin))?;
        }

        // Next time cudald's own files have other names.
        if memchr::memmem::find(&messages, site.dir.as_os_str().as_bytes()).is_none() {
            let [start, rest] = entry.pieces();
            site.store(hold, &[start, rest, &modules, &messages, holds_for, &(time.as_micros() as u64).to_le_bytes()]);
        }
        Ok((Outcome { succeeded: true, messages, modules, entry, is_reused: false }, time))
    }
}

/// Whether a cubin has the note in which newer releases keep nvlink's options.
fn records_options(cubin: &[u8]) -> bool {
    Elf::parse(cubin).is_none_or(|elf| elf.section(b".note.nv.tkinfo").is_some())
}
