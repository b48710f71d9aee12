//! Asking `nvcc -dryrun` what it would run, once for each line.

use crate::layers::cmdline::nvcc_line::{NvccLine, NvccOption};
use crate::layers::host::{Tool, process};
use crate::layers::toolkit::listing::Listing;
use std::collections::HashMap;
use std::ffi::OsString;
use std::path::PathBuf;
use std::rc::Rc;
use std::thread;

pub(super) struct Listings<'a> {
    nvcc: &'a Tool,
    /// Where nvcc is told to keep its temporary files.
    temporary: PathBuf,
    /// `None` where nvcc refused the line.
    known: HashMap<Vec<OsString>, Option<Rc<Listing>>>,
}

impl<'a> Listings<'a> {
    pub(super) fn new(nvcc: &'a Tool, temporary: PathBuf) -> Self {
        Self { nvcc, temporary, known: HashMap::new() }
    }

    /// What nvcc lists for `args`; `None` if it refuses them.
    pub(super) fn of(&mut self, args: &[OsString]) -> Option<Rc<Listing>> {
        if !self.known.contains_key(args) {
            self.ask(args, || {});
        }
        self.known[args].clone()
    }

    /// Asks about `args`, and does `meanwhile` while nvcc probes its host compiler.
    pub(super) fn ask(&mut self, args: &[OsString], meanwhile: impl FnOnce()) {
        // nvcc fails on -dryrun with threads. They change only when its commands run.
        let words = ["-dryrun".into()].into_iter().chain(without_threads(args)).collect::<Vec<_>>();
        let mut nvcc = self.nvcc.clone().launched_by(Vec::new()).command(&words);
        process::as_helper(&mut nvcc).env("TMPDIR", &self.temporary);
        let run = thread::scope(|scope| {
            let asked = thread::Builder::new().spawn_scoped(scope, || process::capture(&mut nvcc));
            meanwhile();
            asked.ok()?.join().ok()?.ok()
        });
        let run = run.filter(|run| run.status.success() && run.stdout.is_empty());
        self.known.insert(args.to_vec(), run.map(|run| Rc::new(Listing::parse(&run.stderr))));
    }
}

/// `args` without `-t`.
fn without_threads(args: &[OsString]) -> Vec<OsString> {
    let line =
        NvccLine::parse(args).ok().filter(|line| line.uses(NvccOption::Threads) && line.response_files.is_empty());
    let Some(line) = line else { return args.to_vec() };
    line.parts
        .iter()
        .filter(|part| part.option() != Some(NvccOption::Threads))
        .flat_map(|part| part.args.clone())
        .collect()
}
