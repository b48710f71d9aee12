//! Standing in for a linker.

mod examiner;
mod trial;

use super::planner::Planner;
use super::sniff;
use super::steer;
use crate::base::settings::{Settings, WORK, variable};
use crate::cmdline::LinkLine;
use crate::execute::{self, Builder};
use crate::host::Tool;
use crate::host::scratch::Scratch;
use crate::plan::{Doubt, PassReason, Plan};
use crate::report::{self, dry_run};
use crate::resolve::Linker;
use crate::toolkit::Discovery;
use anyhow::Result;
use examiner::LinkExaminer;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use trial::Trial;

/// Each trial settles every doubt about its line, and few repairs raise a new one.
const MAX_TRIALS: usize = 4;

/// Stands in for the linker `tool`. Returns only if that is not run.
pub(super) fn run(tool: &Tool, args: Vec<OsString>, settings: &Settings) -> Result<ExitCode> {
    let linker = Linker::new(&tool.program);
    let line = LinkLine::parse(linker.expand(&args)?, linker.likely_flavor());
    if line.is_probe {
        return steer::answer(tool, &args);
    }
    if let Some(reason) = line.declined {
        return pass_through(tool, args, settings, PassReason::Unsupported(reason.into()));
    }
    if !sniff::may_involve_cuda(&line) {
        return pass_through(tool, args, settings, PassReason::NoCuda);
    }
    if report::mistakes(settings, &crate::rules::names()) {
        return Ok(ExitCode::FAILURE);
    }

    // An outer dry run has begun the script, and its `$work` is this one's too.
    let outer_work = variable(WORK).filter(|_| settings.dry_run).map(PathBuf::from);
    let scratch = outer_work.as_ref().map_or_else(|| Ok(Scratch::default()), |work| Scratch::at(work.join("ld")))?;
    let machine = Discovery::new(settings.toolkit.clone());
    let mut planner = Planner::new(Builder::new(settings, scratch));
    planner.trials.distrusts_model = !linker.is_certain();
    let link = Link { tool, args, planner, examiner: LinkExaminer::new(line, &linker, &machine, settings) };
    match settings {
        _ if settings.dry_run => Ok(link.dry_run(outer_work.as_deref())),
        _ if settings.is_audit() => link.audit(),
        _ => link.mend(),
    }
}

/// Counts a link that needs no closer look, and becomes the linker.
pub(super) fn pass_through(
    tool: &Tool,
    args: Vec<OsString>,
    settings: &Settings,
    reason: PassReason,
) -> Result<ExitCode> {
    report::count(&Plan::default(), settings);
    steer::pass_through(tool, args, settings, reason)
}

/// A link that may involve CUDA.
struct Link<'a> {
    tool: &'a Tool,
    args: Vec<OsString>,
    planner: Planner<'a>,
    examiner: LinkExaminer<'a>,
}

impl<'a> Link<'a> {
    fn unchanged(&self) -> Plan<'a> {
        Plan::unchanged(self.tool.words(), self.args.clone(), PassReason::NothingToMend)
    }

    fn plan(&mut self) -> Plan<'a> {
        let start = || Plan::unchanged(self.tool.words(), self.args.clone(), PassReason::NothingToMend);
        let plan = self.planner.settle(&mut self.examiner, start);
        // The link is broken, and a library that was left out for want of proof may be what it lacks.
        if plan.is_refused() && !self.examiner.last.doubted.is_empty() && !self.planner.trials.is_broken {
            self.planner.trials.is_broken = true;
            return self.plan();
        }
        plan
    }

    /// Plans, and lets the linker settle each doubt. A trial stands if the next plan is the same line.
    fn mend(mut self) -> Result<ExitCode> {
        let settings = self.planner.builder.settings;
        let mut plan = self.plan();
        for _ in 0..MAX_TRIALS {
            if plan.doubt.is_none() || plan.is_refused() {
                break;
            }
            let trial = self.try_link(&plan)?;
            if !trial.was_killed() {
                plan = self.plan();
            }
            if trial.line == self.examiner.last.line && !plan.is_refused() {
                report::count(&plan, settings);
                report::announce(&plan, settings);
                execute::conclude(&plan, trial.stand(), self.planner.builder);
            }
            trial.discard(&plan.output);
        }
        report::count(&plan, settings);
        report::announce(&plan, settings);
        if plan.is_refused() {
            return Ok(ExitCode::FAILURE);
        }
        match execute::carry_out(&plan, self.tool, self.planner.builder)? {}
    }

    fn try_link(&mut self, plan: &Plan) -> Result<Trial> {
        let output = execute::try_link(plan, self.tool, &self.planner.builder.scratch)?;
        Ok(Trial::judge(output, plan, &self.examiner.last, &mut self.planner.trials))
    }

    /// No link may run, so this shows what would be done if every doubt turned out a fault.
    fn dry_run(mut self, outer_work: Option<&Path>) -> ExitCode {
        let settings = self.planner.builder.settings;
        let mut plan = self.plan();
        if let Some(doubt) = plan.doubt.take_if(|doubt| !matches!(doubt, Doubt::Unreadable(_))) {
            self.planner.trials.assumes_the_worst = true;
            plan = Plan { doubt: Some(doubt), ..self.plan() };
        }
        report::count(&plan, settings);
        match outer_work {
            Some(work) => dry_run::print_within(&plan, work),
            None => dry_run::print(&plan, self.planner.builder.scratch.existing()),
        }
        // A compiler driver deletes the old output if its linker fails, so it hears by tally.
        ExitCode::from(u8::from(plan.is_refused() && settings.tally.is_none()))
    }

    /// Runs the link as given. Where there is doubt, that run is also the trial.
    fn audit(mut self) -> Result<ExitCode> {
        let settings = self.planner.builder.settings;
        let mut plan = self.plan();
        let mut trial = None;
        if plan.doubt.is_some() && plan.rewrites.is_empty() {
            trial = Some(self.try_link(&plan)?);
            plan = self.plan();
        }
        if plan.doubt.is_some() && !plan.rewrites.is_empty() {
            self.planner.trials.is_broken = true;
            plan = self.plan();
        }
        report::count(&plan, settings);
        report::audit(&plan, settings);
        let as_given = self.unchanged();
        match trial {
            Some(trial) => execute::conclude(&as_given, trial.stand(), self.planner.builder),
            None => match execute::carry_out(&as_given, self.tool, self.planner.builder)? {},
        }
    }
}
