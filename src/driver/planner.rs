//! The one planner: it applies repairs until none is left, has the artifacts made, and plans
//! again if making them has shown something new.

use crate::base::Diagnostic;
use crate::base::text::{prefixed, show};
use crate::execute::{BuildError, Builder, shrink};
use crate::facts::Trials;
use crate::formats::{Elf, File, Store};
use crate::plan::{Arg, Artifact, Evidence, Plan, Planned, Repair, Rewrite};
use crate::report;
use anyhow::{Context, Result};
use std::collections::BTreeSet;

/// Far more repairs, or plans, than any link needs. Reaching it means that two rules undo each other.
const MAX_ROUNDS: usize = 200;

/// What a role knows of its kind of line.
pub(super) trait Examiner<'a> {
    /// Looks at the line as `plan` has it now. It adds its findings, and says what comes next.
    fn examine(&mut self, plan: &mut Plan<'a>, store: &'a Store, trials: &Trials) -> Next<'a>;
}

pub(super) enum Next<'a> {
    /// The rule of this name proposes a repair.
    Repair(&'static str, Repair<'a>),
    /// The line is final. It has the real tool make this, which cudald can do in its place.
    Make(Artifact<'a>),
    Done,
}

/// How far artifacts are made.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Effort {
    All,
    /// For a dry run: what planning cannot do without, and device links whose end is unknown.
    Necessary,
    /// For an audit, which must not slow a build: the same, without any device link.
    Least,
}

pub(super) struct Planner<'s> {
    pub builder: Builder<'s>,
    pub trials: Trials,
    effort: Effort,
    has_warned_of_nvlink: bool,
}

/// A provisional plan rests on an artifact that is unknown, or that has turned out otherwise.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Progress {
    Complete,
    Provisional,
}

impl<'s> Planner<'s> {
    pub(super) fn new(builder: Builder<'s>) -> Self {
        let effort = match builder.settings {
            settings if settings.dry_run => Effort::Necessary,
            settings if settings.is_audit() => Effort::Least,
            _ => Effort::All,
        };
        Self { builder, trials: Trials::default(), effort, has_warned_of_nvlink: false }
    }

    /// The plan for the command that `start` gives, with its artifacts made.
    pub(super) fn settle<'a>(&mut self, examiner: &mut impl Examiner<'a>, start: impl Fn() -> Plan<'a>) -> Plan<'a> {
        for _ in 0..MAX_ROUNDS {
            // The plan borrows from it, and unmapping every input would only delay the end of the process.
            let store = &*Box::leak(Box::default());
            let mut plan = start();
            let progress = self.plan(examiner, &mut plan, store).unwrap_or_else(|error| {
                plan.findings.push(error.into());
                Progress::Complete
            });
            if plan.is_refused() || self.build(&mut plan, progress, store) == Progress::Complete {
                self.add_sizes(&mut plan);
                self.builder.bind(&mut plan);
                tracing::debug!(output = show(&plan.output), verdict = ?plan.verdict(), doubt = ?plan.doubt, "planned");
                return plan;
            }
        }
        panic!("the plans do not settle")
    }

    /// Applies repairs until no rule has more. It starts none of the toolkit's linkers.
    fn plan<'a>(
        &mut self,
        examiner: &mut impl Examiner<'a>,
        plan: &mut Plan<'a>,
        store: &'a Store,
    ) -> Result<Progress> {
        for _ in 0..MAX_ROUNDS {
            match examiner.examine(plan, store, &self.trials) {
                Next::Repair(rule, repair) => {
                    if self.apply(rule, repair, plan, store)? == Progress::Provisional {
                        return Ok(Progress::Provisional);
                    }
                }
                Next::Make(artifact) => {
                    plan.artifacts.push(Planned { dir: self.builder.dir_for(&artifact)?, artifact, rewrite: None });
                    return Ok(Progress::Complete);
                }
                Next::Done => return Ok(Progress::Complete),
            }
        }
        panic!("the repairs do not settle")
    }

    fn apply<'a>(
        &mut self,
        rule: &'static str,
        repair: Repair<'a>,
        plan: &mut Plan<'a>,
        store: &Store,
    ) -> Result<Progress> {
        tracing::debug!(rule, "repair: {}", repair.summary);
        let mut progress = Progress::Complete;
        let mut edits = Vec::new();
        for edit in repair.edits {
            let mut words = Vec::new();
            for arg in edit.with {
                let artifact = match arg {
                    Arg::Text(text) => {
                        words.push(text);
                        continue;
                    }
                    Arg::Made(artifact) => artifact,
                };
                let planned =
                    Planned { dir: self.builder.dir_for(&artifact)?, artifact, rewrite: Some(plan.rewrites.len()) };
                match self.contents(&planned)? {
                    Some(file) => _ = store.insert(file.planned_at(&planned.path(), planned.artifact.label.clone())),
                    None => progress = Progress::Provisional,
                }
                words.push(prefixed(planned.artifact.prefix, planned.path()));
                plan.artifacts.push(planned);
            }
            edits.push((edit.range, words));
        }
        let mut evidence: Evidence = repair.evidence.as_object().cloned().unwrap_or_default();
        evidence.retain(|_, value| !value.is_null() && value.as_array().is_none_or(|items| !items.is_empty()));
        plan.apply(edits, Rewrite::new(rule, repair.summary, evidence, repair.lasting_fix));
        plan.findings.extend(repair.warning);
        Ok(progress)
    }

    /// What later rounds read in an artifact's place: the real thing if it exists, else its preview.
    fn contents(&self, planned: &Planned) -> Result<Option<File>> {
        let contents = match self.builder.made(&planned.dir).filter(|_| planned.artifact.is_computed()) {
            Some(made) => File::open(&made.path).map(Some),
            None => planned.artifact.preview(),
        };
        contents.with_context(|| format!("cannot read {}", show(&planned.artifact.label)))
    }

    /// Makes the artifacts. The plan is complete if each is what planning took it to be.
    fn build(&mut self, plan: &mut Plan, mut progress: Progress, store: &Store) -> Progress {
        let effort = self.effort;
        let doubt_of =
            |planned: &Planned| planned.artifact.job()?.unpredictable.filter(|_| effort == Effort::Necessary);
        let needs_files = progress == Progress::Provisional || plan.artifacts.iter().any(|it| doubt_of(it).is_some());
        for planned in &plan.artifacts {
            let is_due =
                effort == Effort::All || doubt_of(planned).is_some() || needs_files && planned.artifact.job().is_none();
            // A dry run measures every copy but that of a device link which it has not made.
            let is_due = match planned.artifact.shrinks() {
                Some((file, _)) => effort != Effort::Least && file.path.exists(),
                None => is_due,
            };
            if !is_due || self.builder.made(&planned.dir).is_some() {
                continue;
            }
            if let Some(reason) = doubt_of(planned).filter(|_| !std::mem::replace(&mut self.has_warned_of_nvlink, true))
            {
                report::note(format!("this dry run has to run nvlink, because {reason}"));
            }
            match self.builder.make(planned) {
                Ok(made) if planned.rewrite.is_some() && planned.artifact.is_computed() => {
                    let (expected, real) = (store.open(&planned.path()).ok(), File::open(&made.path).ok());
                    if expected.map(host_symbols) != real.as_ref().map(host_symbols) {
                        tracing::debug!("{} differs from its preview", show(&planned.artifact.label));
                        progress = Progress::Provisional;
                    }
                }
                Ok(_) => {}
                Err(BuildError::DeviceLink(failure)) => {
                    tracing::debug!("the device link failed: {}", failure.output.join("; "));
                    self.trials.device_links.push(failure);
                    return Progress::Provisional;
                }
                // No rewrite names it, so the real tool can still make it.
                Err(BuildError::Other(Diagnostic { message, .. })) if planned.rewrite.is_none() => {
                    tracing::debug!("nvcc does the device link: {message}");
                }
                Err(BuildError::Other(finding)) => {
                    plan.findings.push(finding);
                    return Progress::Complete;
                }
            }
        }
        progress
    }

    /// Adds to each rewrite that shrinks inputs how much device code they had and have.
    fn add_sizes(&self, plan: &mut Plan) {
        let mut seen = BTreeSet::new();
        for planned in plan.artifacts.iter().filter(|planned| seen.insert(&planned.dir)) {
            let (Some((file, shrinking)), Some(rewrite)) = (planned.artifact.shrinks(), planned.rewrite) else {
                continue;
            };
            let Some((before, after)) = shrink::measure(&file.path, shrinking, &planned.path()) else { continue };
            for (name, bytes) in [("bytes_before", before), ("bytes_after", after)] {
                let total = plan.rewrites[rewrite].evidence.entry(name).or_insert(0.into());
                *total = (total.as_u64().unwrap_or(0) + bytes).into();
            }
        }
    }
}

/// What an object means to a host link: each symbol, and whether it is defined there.
fn host_symbols(file: &File) -> BTreeSet<(&[u8], bool)> {
    let symbols = Elf::parse(file.data()).into_iter().flat_map(Elf::symbols);
    symbols
        .filter(|symbol| symbol.name != b"_GLOBAL_OFFSET_TABLE_")
        .map(|symbol| (symbol.name, symbol.is_defined()))
        .collect()
}
