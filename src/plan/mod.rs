//! What cudald means to do. Rules propose [`Repair`]s; the dry run, the log and the execution
//! all read the resulting [`Plan`].

mod artifact;
mod device_job;
pub(crate) mod offload;
pub(crate) mod recipe;
mod repair;
pub(crate) mod times;
mod verdict;

pub(crate) use artifact::{Artifact, Shrinking, Step};
pub(crate) use device_job::DeviceLinkFailure;
pub(crate) use device_job::{DeviceJob, Origin, Request};
pub(crate) use recipe::Recipe;
pub(crate) use repair::{Arg, Edit, Repair};
pub(crate) use repair::{Evidence, LastingFix, Rewrite};
pub(crate) use verdict::{Doubt, PassReason, Verdict};

use crate::base::Diagnostic;
use std::collections::BTreeSet;
use std::ffi::OsString;
use std::ops::Range;
use std::path::PathBuf;

/// An artifact with its place.
pub(crate) struct Planned<'a> {
    pub artifact: Artifact<'a>,
    /// The directory in which its steps run.
    pub dir: PathBuf,
    /// The index of the rewrite that wants it.
    pub rewrite: Option<usize>,
}

impl Planned<'_> {
    /// The path by which the plan's arguments name it.
    pub(crate) fn path(&self) -> PathBuf {
        self.dir.join(&self.artifact.output)
    }
}

/// The outcome of the analysis of one command.
#[derive(Default)]
pub(crate) struct Plan<'a> {
    /// The real tool, with any launcher before it.
    pub tool: Vec<OsString>,
    /// The arguments as cudald received them.
    pub original: Vec<OsString>,
    /// The arguments to run with. Response files are expanded only if there is a rewrite.
    pub args: Vec<OsString>,
    /// For each of `args`, whether a rewrite put it there.
    pub is_added: Vec<bool>,
    pub output: PathBuf,
    pub dependency_file: Option<PathBuf>,
    pub rewrites: Vec<Rewrite>,
    /// In the order in which they are made.
    pub artifacts: Vec<Planned<'a>>,
    /// The inputs that a rewrite has taken off the line.
    pub removed_inputs: Vec<PathBuf>,
    /// The shared libraries whose own faults the rewrites make up for.
    pub broken_libraries: BTreeSet<PathBuf>,
    pub findings: Vec<Diagnostic>,
    /// It applies while there is no rewrite and no error.
    pub pass_reason: PassReason,
    /// With a doubt, running `args` is a trial whose result may call for another plan.
    pub doubt: Option<Doubt>,
}

impl Plan<'_> {
    /// The plan to run a command as it is.
    pub(crate) fn unchanged(tool: Vec<OsString>, args: Vec<OsString>, pass_reason: PassReason) -> Self {
        let mut plan = Self { tool, original: args.clone(), pass_reason, ..Self::default() };
        plan.set_args(args);
        plan
    }

    /// Starts from other arguments, none of which counts as added.
    pub(crate) fn set_args(&mut self, args: Vec<OsString>) {
        self.is_added = vec![false; args.len()];
        self.args = args;
    }

    /// Applies edits whose artifacts have their paths, and records them in `rewrite`.
    pub(crate) fn apply(&mut self, mut edits: Vec<(Range<usize>, Vec<OsString>)>, mut rewrite: Rewrite) {
        edits.sort_by_key(|(range, _)| (range.start, range.end));
        let (old, was_added) = (std::mem::take(&mut self.args), std::mem::take(&mut self.is_added));
        let mut next = 0;
        for (range, with) in edits.into_iter().chain([(old.len()..old.len(), Vec::new())]) {
            let kept = next..range.start.max(next);
            self.args.extend(old[kept.clone()].iter().chain(&with).cloned());
            self.is_added.extend(was_added[kept].iter().copied().chain(with.iter().map(|_| true)));
            next = range.end.max(next);
            rewrite.removed.extend_from_slice(&old[range]);
            rewrite.added.extend(with);
        }
        self.rewrites.push(rewrite);
    }

    pub(crate) fn verdict(&self) -> Verdict<'_> {
        if self.findings.iter().any(Diagnostic::stops_link) {
            Verdict::Refuse
        } else if self.rewrites.is_empty() {
            Verdict::Pass(&self.pass_reason)
        } else {
            Verdict::Rewrite
        }
    }

    /// Whether the link is known to be broken beyond repair.
    pub(crate) fn is_refused(&self) -> bool {
        self.verdict() == Verdict::Refuse
    }
}
