//! What cudald means to do. Rules propose [`Repair`]s; the dry run, the log and the execution
//! all read the resulting [`Plan`].

mod artifact;
pub(crate) mod change;
mod device_job;
mod lasting_fix;
mod observations;
pub(crate) mod offload;
mod premise;
pub(crate) mod recipe;
mod repair;
pub(crate) mod times;
mod verdict;

pub(crate) use artifact::{Artifact, Shrinking, Step};
pub(crate) use change::Change;
pub(crate) use device_job::DeviceLinkFailure;
pub(crate) use device_job::{DeviceJob, Origin, Request};
pub(crate) use lasting_fix::{BuildSystem, LastingFix};
pub(crate) use observations::{Line, Making, Observations, Trial, TrialOutput};
pub(crate) use premise::{Finding, Premise};
pub(crate) use recipe::Recipe;
pub(crate) use repair::{Evidence, Repair, Rewrite};
pub(crate) use verdict::{PassReason, Verdict};

use crate::base::{Diagnostic, Severity};
use crate::device::traits::Trait;
use crate::formats::File;
use change::{Duties, Splices};
use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::PathBuf;

/// An artifact with its place.
pub(crate) struct Planned<'a> {
    pub artifact: Artifact<'a>,
    /// The directory in which its steps run.
    pub dir: PathBuf,
    /// The index of the rewrite that wants it.
    pub rewrite: Option<usize>,
    /// What planning has read in its place: the file itself, or a preview.
    pub contents: Option<&'a File>,
}

impl Planned<'_> {
    /// The path by which the plan's arguments name it.
    pub(crate) fn path(&self) -> PathBuf {
        self.dir.join(&self.artifact.output)
    }
}

/// What a plan has to know before it is final.
pub(crate) enum Question {
    /// Whether a trial of its line shows this.
    Premise(Premise),
    /// What the line as given makes, for comparison.
    AsGiven,
    /// What its own line makes, for comparison.
    Rewritten,
    /// What nvcc lists for its line.
    Listing,
}

/// The outcome of the analysis of one command.
#[derive(Default)]
pub(crate) struct Plan<'a> {
    /// The real tool, with any launcher before it.
    pub tool: Vec<OsString>,
    /// The arguments as cudald received them.
    pub original: Vec<OsString>,
    /// Those, with response files expanded.
    pub expanded: Vec<OsString>,
    /// The arguments to run with. Response files are expanded only if there is a rewrite.
    pub args: Vec<OsString>,
    /// For each of `args`, whether a rewrite put it there.
    pub is_added: Vec<bool>,
    pub output: PathBuf,
    pub dependency_file: Option<PathBuf>,
    pub rewrites: Vec<Rewrite>,
    /// In the order in which they are made.
    pub artifacts: Vec<Planned<'a>>,
    /// The evidence of each device link that cudald has done, for a rewrite or for nvcc.
    pub device_links: Vec<Evidence>,
    /// The inputs that a rewrite has taken off the line.
    pub removed_inputs: Vec<PathBuf>,
    /// The shared libraries whose own faults the rewrites make up for.
    pub broken_libraries: BTreeSet<PathBuf>,
    pub findings: Vec<Diagnostic>,
    /// It applies while there is no rewrite and no error.
    pub pass_reason: PassReason,
    /// The files from which the loader may take the output's libraries.
    pub libraries: Vec<&'a File>,
    /// The line as given may succeed, so the rewritten one must be compared with it.
    pub may_link_as_given: bool,
    /// What a dry run's script must set for the tool, because the compiler driver would have.
    pub variables: Vec<(&'static str, OsString)>,
    /// What the rewrites change on purpose.
    pub changed: Vec<Trait>,
    /// What the latest rewrite owes.
    pub duties: Duties<'a>,
    pub question: Option<Question>,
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
    pub(crate) fn apply(&mut self, mut edits: Splices, mut rewrite: Rewrite) {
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
        if self.findings.iter().any(|finding| finding.stops_link) {
            Verdict::Refuse
        } else if self.rewrites.is_empty() {
            Verdict::Pass(&self.pass_reason)
        } else {
            Verdict::Rewrite
        }
    }

    /// The line that it runs.
    pub(crate) fn line(&self) -> Line {
        (!self.rewrites.is_empty() || self.is_added.contains(&true)).then(|| self.args.clone())
    }

    /// Whether it names an artifact that has no preview, so that planning cannot go on until that is made.
    pub(crate) fn is_provisional(&self) -> bool {
        self.artifacts.iter().any(|planned| planned.rewrite.is_some() && planned.contents.is_none())
    }

    /// Whether it knows of a fault that it does not mend, or is refused.
    pub(crate) fn has_error(&self) -> bool {
        self.findings.iter().any(|finding| finding.severity == Severity::Error && !finding.only_on_failure)
    }

    /// Whether a setting asks for an output that cannot be made.
    pub(crate) fn is_refused(&self) -> bool {
        self.verdict() == Verdict::Refuse
    }
}
