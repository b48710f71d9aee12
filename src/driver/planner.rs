//! From a line and what has been observed to a plan. Nothing here runs a link or makes an artifact.

use super::call::{Call, Next};
use super::trial::why_only_once;
use crate::base::Diagnostic;
use crate::base::text::{list, show};
use crate::device::traits::Loss;
use crate::execute::Builder;
use crate::formats::{File, Store};
use crate::plan::{
    Artifact, Change, Evidence, Making, Observations, PassReason, Plan, Planned, Question, Repair, Rewrite, Trial,
};
use crate::rules::shrink;
use anyhow::Context;

/// Far more repairs than any link needs. Reaching it means that two rules undo each other.
const MAX_REPAIRS: usize = 200;
/// How many lines of a tool's messages a finding repeats.
const QUOTED_LINES: usize = 5;

pub(super) struct Planner<'p, 's> {
    pub seen: &'p Observations,
    /// Whether a rewritten link is compared with the link as given, which takes running both.
    pub compares: bool,
    /// Names the artifacts' directories.
    pub builder: &'p mut Builder<'s>,
}

impl Planner<'_, '_> {
    /// The plan for `call`, and `call` as that plan leaves it. If the link cannot be mended, the plan
    /// says why and has no repair at all, since half of a cure may do harm.
    pub(super) fn plan<'a, C: Call<'a>>(&mut self, call: &C) -> (Plan<'a>, C) {
        let mut mending = call.clone();
        let reason = match self.rewrite(&mut mending).and_then(|plan| self.compare(plan)) {
            Ok(plan) => return (plan, mending),
            Err(reason) => reason,
        };
        tracing::debug!("the link is not mended: {}", reason.message);
        let mut plain = call.clone().without_repairs();
        let mut plan = self.rewrite(&mut plain).unwrap_or_else(|second| {
            plain = call.clone();
            Plan { findings: vec![second], ..call.as_given() }
        });
        plan.pass_reason = PassReason::CannotMend;
        if !plan.findings.contains(&reason) {
            plan.findings.push(call.on_giving_up(reason));
        }
        (plan, plain)
    }

    /// Applies repairs until no rule has more, or until the next step needs an observation.
    fn rewrite<'a>(&mut self, call: &mut impl Call<'a>) -> Result<Plan<'a>, Diagnostic> {
        // The plan borrows from it, and unmapping every input would only delay the end of the process.
        let store: &Store = Box::leak(Box::default());
        let mut plan = call.as_given();
        for _ in 0..MAX_REPAIRS {
            match call.examine(&mut plan, store, self.seen)? {
                Next::Repair(rule, repair) => {
                    let applied = self.apply(rule, *repair, &mut plan, store);
                    // Only a setting asks for a smaller output, and the link as given would not honour that.
                    applied.map_err(|cause| if rule == shrink::RULE.name { cause.refusal() } else { cause })?;
                    if !plan.is_provisional() {
                        continue;
                    }
                }
                Next::Make(artifact) => {
                    let dir = self.builder.dir_for(&artifact)?;
                    plan.artifacts.push(Planned { artifact, dir, rewrite: None, contents: None });
                }
                Next::Ask(question) => plan.question = Some(question),
                Next::Done => {}
            }
            return Ok(plan);
        }
        panic!("the repairs do not settle")
    }

    fn apply<'a>(
        &mut self,
        rule: &'static str,
        repair: Repair<'a>,
        plan: &mut Plan<'a>,
        store: &'a Store,
    ) -> Result<(), Diagnostic> {
        tracing::debug!(rule, "repair: {}", repair.summary);
        let (edits, duties) = Change::spell(repair.changes, |artifact| {
            let planned = self.place(artifact, plan.rewrites.len(), store)?;
            let path = planned.path();
            plan.artifacts.push(planned);
            Ok::<_, Diagnostic>(path)
        })?;
        let mut evidence: Evidence = repair.evidence.as_object().cloned().unwrap_or_default();
        evidence.retain(|_, value| !value.is_null() && value.as_array().is_none_or(|items| !items.is_empty()));
        plan.apply(edits, Rewrite::new(rule, repair.summary, evidence, repair.lasting_fix));
        for remark in repair.remarks {
            if !plan.findings.contains(&remark) {
                plan.findings.push(remark);
            }
        }
        plan.changed.extend(duties.changed_traits());
        plan.duties = duties;
        Ok(())
    }

    /// Gives `artifact` its path. Later rounds find there the real file if it has been made, or else a preview.
    fn place<'a>(
        &mut self,
        artifact: Artifact<'a>,
        rewrite: usize,
        store: &'a Store,
    ) -> Result<Planned<'a>, Diagnostic> {
        let dir = self.builder.dir_for(&artifact)?;
        let path = dir.join(&artifact.output);
        let contents = match self.seen.artifacts.get(&artifact.identity()) {
            Some(Making::Failed(cause)) => return Err(cause.clone()),
            Some(Making::NotLinked(index)) => {
                let output = self.seen.device_links[*index].output.iter().take(QUOTED_LINES);
                return Err(Diagnostic::error("the device link failed").details(output.cloned()));
            }
            Some(Making::Made) if artifact.is_computed() => File::open(&path).map(Some),
            _ => artifact.preview(),
        };
        let contents = contents.with_context(|| format!("cannot read {}", show(&artifact.label)))?;
        let contents = contents.map(|file| store.insert(file.planned_at(&path, artifact.label.clone())));
        Ok(Planned { artifact, dir, rewrite: Some(rewrite), contents })
    }

    /// Where the link as given succeeds, a rewritten one replaces it only if it loses nothing.
    fn compare<'a>(&self, mut plan: Plan<'a>) -> Result<Plan<'a>, Diagnostic> {
        if !self.compares || plan.line().is_none() || plan.question.is_some() || plan.is_provisional() {
            return Ok(plan);
        }
        match (self.seen.trials.get(&None), self.seen.trials.get(&plan.line())) {
            (None, _) if plan.may_link_as_given && why_only_once(&plan).is_none() => {
                plan.question = Some(Question::AsGiven)
            }
            (Some(Trial::Linked(_)), None) => plan.question = Some(Question::Rewritten),
            (Some(Trial::Linked(_)), Some(Trial::Failed(messages))) => {
                let lines = messages.lines().take(QUOTED_LINES).map(show);
                return Err(withdrawn(&plan, &plan.rewrites, "the link then fails").details(lines));
            }
            (Some(Trial::Linked(given)), Some(Trial::Linked(rewritten))) => {
                if let (Some(given), Some(rewritten)) = (given.traits(), rewritten.traits())
                    && let losses @ [_, ..] = &given.lost_in(&rewritten, &plan.changed)[..]
                {
                    let harm = format!("it would lose {}", list(losses.iter().map(Loss::to_string)));
                    return Err(withdrawn(&plan, &plan.rewrites, &harm));
                }
            }
            _ => {}
        }
        Ok(plan)
    }
}

/// Why `rewrites` of `plan` are not made. `harm` follows "because".
pub(super) fn withdrawn(plan: &Plan, rewrites: &[Rewrite], harm: &str) -> Diagnostic {
    Diagnostic::error(format!("{} is not mended, because {harm}", show(&plan.output)))
        .details(rewrites.iter().map(|rewrite| format!("withdrawn: {}: {}", rewrite.rule, rewrite.summary)))
        .help("if that is what you want, make the change in the build itself")
}
