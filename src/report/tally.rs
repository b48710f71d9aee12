//! How the links beneath a cudald process ended. Each appends one byte to a shared file.

use crate::plan::Plan;
use std::fs::{self, OpenOptions};
use std::io::Write;
use std::path::Path;

/// What became of one link.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u8)]
pub(crate) enum Outcome {
    Untouched = b'.',
    Mended = b'm',
    Unmendable = b'r',
}

impl Outcome {
    /// What carrying out `plan` amounts to.
    pub(crate) fn of_plan(plan: &Plan) -> Self {
        match (plan.has_error(), plan.rewrites.is_empty()) {
            (true, _) => Self::Unmendable,
            (false, true) => Self::Untouched,
            (false, false) => Self::Mended,
        }
    }
}

/// Adds one link to `tally`.
pub(crate) fn record(tally: &Path, outcome: Outcome) {
    Tally(vec![outcome as u8]).add_to(tally);
}

/// The outcomes so far.
pub(crate) struct Tally(Vec<u8>);

impl Tally {
    pub(crate) fn read(tally: &Path) -> Self {
        Self(fs::read(tally).unwrap_or_default())
    }

    /// Adds these links to `tally`, if that still exists: a build server may outlive the run that started it.
    pub(crate) fn add_to(&self, tally: &Path) {
        let _ = OpenOptions::new().append(true).open(tally).and_then(|mut file| file.write_all(&self.0));
    }

    /// As many links, none of them changed.
    pub(crate) fn untouched(&self) -> Self {
        Self(vec![Outcome::Untouched as u8; self.seen()])
    }

    /// The number of links.
    pub(crate) fn seen(&self) -> usize {
        self.0.len()
    }

    /// The number of links that ended so.
    pub(crate) fn count(&self, outcome: Outcome) -> usize {
        self.0.iter().filter(|&&byte| byte == outcome as u8).count()
    }
}
