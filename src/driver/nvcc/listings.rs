//! Asking `nvcc -dryrun` what it would run, once for each line.

use crate::cmdline::nvcc_line::{NvccLine, NvccOption};
use crate::host::{Tool, process};
use crate::toolkit::listing::Listing;
use std::collections::HashMap;
use std::ffi::OsString;
use std::path::PathBuf;
use std::rc::Rc;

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
            self.known.insert(args.to_vec(), self.ask(args).map(Rc::new));
        }
        self.known[args].clone()
    }

    fn ask(&self, args: &[OsString]) -> Option<Listing> {
        // nvcc fails on -dryrun with threads. They change only when its commands run.
        let (tool, args) = (self.nvcc.clone().launched_by(Vec::new()), without_threads(args));
        let command = |options: &[OsString]| {
            let mut nvcc = tool.command(&[options, &args].concat());
            process::as_helper(&mut nvcc);
            nvcc
        };
        Listing::ask(command, "".as_ref(), &self.temporary)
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
