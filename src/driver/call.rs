//! One call of a linker or of nvcc, and the one loop that sees it through.

use super::mode::Mode;
use super::planner::Planner;
use super::trial::{self, Run};
use crate::base::Diagnostic;
use crate::base::text::show;
use crate::execute::{self, Builder};
use crate::formats::Store;
use crate::plan::{Artifact, Observations, Plan, Question, Repair};
use crate::toolkit::listing::Listing;
use anyhow::Result;
use std::ffi::OsString;
use std::process::{Command, ExitCode};
use std::rc::Rc;

/// Far more observations than any link needs.
const MAX_PLANS: usize = 400;

/// What the loop and the planner need to know of a tool. Each plan works on a copy of its own.
pub(super) trait Call<'a>: Clone {
    /// The plan to run the command as it is.
    fn as_given(&self) -> Plan<'a>;

    /// Looks at the line as `plan` has it now, and adds its findings. An error says why the link cannot be mended.
    fn examine(&mut self, plan: &mut Plan<'a>, store: &'a Store, seen: &Observations) -> Result<Next<'a>, Diagnostic>;

    /// The same call, with only what the user's settings ask for.
    fn without_repairs(self) -> Self;

    /// The finding for a link that cannot be mended for `reason`.
    fn on_giving_up(&self, reason: Diagnostic) -> Diagnostic {
        reason
    }

    /// What the tool would run for `args`, if it can tell.
    fn list(&self, _args: &[OsString]) -> Option<Listing> {
        None
    }

    /// The command that carries out `plan`; `None` if cudald has done all of it.
    fn command(&self, plan: &Plan, builder: &Builder) -> Result<Option<Command>>;

    /// Whether `plan` counts as one of a build's links. One that leads to another cudald does not.
    fn is_counted(&self, _plan: &Plan) -> bool {
        true
    }

    fn print_dry_run(&self, plan: Plan, builder: Builder) -> Result<ExitCode>;
}

/// What one look at a line leads to.
pub(super) enum Next<'a> {
    /// The rule of this name has a repair whose premise holds.
    Repair(&'static str, Box<Repair<'a>>),
    Ask(Question),
    /// The line is final. It has the real tool make this, which cudald can do in its place.
    Make(Artifact<'a>),
    Done,
}

/// Plans, observes what the plan asks for, and plans again, until a plan asks for nothing.
pub(super) fn see_through<'a>(given: &impl Call<'a>, mut builder: Builder) -> Result<ExitCode> {
    let mode = Mode::of(builder.settings);
    let mut seen = Observations::default();
    let mut last_run: Option<Run> = None;
    for _ in 0..MAX_PLANS {
        let (mut plan, call) = Planner { seen: &seen, compares: mode == Mode::Mend, builder: &mut builder }.plan(given);
        tracing::debug!(output = show(&plan.output), verdict = ?plan.verdict(), "planned");
        if mode.make_artifacts(&plan, &mut builder, &mut seen) {
            continue;
        }
        let Some(question) = plan.question.take() else {
            return finish(mode, given, (plan, call), last_run, builder);
        };
        let line = if let Question::AsGiven = question { None } else { plan.line() };
        match &question {
            Question::Listing => {
                seen.listings.insert(plan.args.clone(), call.list(&plan.args).map(Rc::new));
                continue;
            }
            Question::Premise(premise) if !mode.links(&line) => {
                mode.assume(premise, line, &mut seen);
                continue;
            }
            _ => last_run.take().into_iter().for_each(|run| run.discard(&plan.output)),
        }
        let only_once = trial::why_only_once(&plan);
        let run = match question {
            Question::AsGiven => Run::as_given(given.command(&given.as_given(), &builder)?)?,
            _ => Run::of(call.command(&plan, &builder)?, line.clone())?,
        };
        seen.trials.insert(line.clone(), run.observe(&plan));
        if let (Some(reason), Question::Premise(premise)) = (&only_once, &question)
            && seen.verdict(premise, &line) == Some(true)
        {
            plan.findings.push(trial::cannot_run_again(reason));
        }
        if run.was_killed() || only_once.is_some() {
            return finish(mode, given, (plan, call), Some(run), builder);
        }
        last_run = Some(run);
    }
    panic!("the plans do not settle")
}

/// Reports `plan`, and carries out what `mode` makes of it. A trial of that very line stands.
fn finish<'a, C: Call<'a>>(
    mode: Mode,
    given: &C,
    (mut plan, call): (Plan<'a>, C),
    last_run: Option<Run>,
    builder: Builder,
) -> Result<ExitCode> {
    let line = plan.line();
    builder.add_evidence(&mut plan);
    mode.report(&plan, call.is_counted(&plan), builder.settings);
    let (plan, call, line) = match mode {
        Mode::DryRun => return call.print_dry_run(plan, builder),
        Mode::Audit => (given.as_given(), given, None),
        Mode::Mend => (plan, &call, line),
    };
    match last_run {
        Some(run) if run.was_killed() || run.is_of(&line) && !plan.is_refused() => {
            execute::conclude(&plan, run.stand(), builder)
        }
        Some(run) => run.discard(&plan.output),
        None => {}
    }
    if plan.is_refused() {
        return Ok(ExitCode::FAILURE);
    }
    match call.command(&plan, &builder)? {
        Some(command) => match execute::carry_out(command, &plan, builder)? {},
        None => execute::conclude(&plan, Default::default(), builder),
    }
}
