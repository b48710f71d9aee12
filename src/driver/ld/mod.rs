//! Standing in for a linker.

mod consult;

use super::call::{Call, Next, see_through};
use super::planner::withdrawn;
use super::{sniff, steer};
use crate::base::Diagnostic;
use crate::base::settings::{Settings, WORK, variable};
use crate::cmdline::LinkLine;
use crate::device::traits::Trait;
use crate::execute::{self, Builder};
use crate::facts::{Context, Machine};
use crate::formats::Store;
use crate::host::Tool;
use crate::host::scratch::Scratch;
use crate::plan::change::forced_loss_of_properties;
use crate::plan::{Observations, PassReason, Plan};
use crate::report::{self, dry_run};
use crate::resolve::{Linker, Resolution};
use crate::rules::{self, RULES, Rule, Stage};
use crate::toolkit::Discovery;
use anyhow::Result;
use foldhash::HashSet;
use std::ffi::OsString;
use std::path::PathBuf;
use std::process::{Command, ExitCode};
use std::rc::Rc;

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
    let scratch = outer_work(settings).map_or_else(|| Ok(Scratch::default()), |work| Scratch::at(work.join("ld")))?;
    let machine = Discovery::new(settings.toolkit.clone());
    let rules = RULES.iter().copied().filter(|rule| settings.enables(rule.name)).collect();
    let link = Link {
        tool,
        args: &args,
        line: &line,
        linker: &linker,
        machine: &machine,
        settings,
        rules,
        inputs: Vec::new(),
        before: None,
    };
    see_through(&link, Builder::new(settings, scratch))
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

/// The `$work` of a script that the dry run of an nvcc line has begun.
fn outer_work(settings: &Settings) -> Option<PathBuf> {
    if settings.dry_run { variable(WORK).map(PathBuf::from) } else { None }
}

/// A link that may involve CUDA.
#[derive(Clone)]
struct Link<'a> {
    tool: &'a Tool,
    args: &'a [OsString],
    /// As given, with response files expanded.
    line: &'a LinkLine,
    linker: &'a Linker,
    machine: &'a dyn Machine,
    settings: &'a Settings,
    /// The rules that are on, and that this plan is not done with.
    rules: Vec<&'static Rule>,
    /// The files of the line as given.
    inputs: Vec<PathBuf>,
    /// The link before the latest repair.
    before: Option<Rc<Resolution<'a>>>,
}

impl<'a> Call<'a> for Link<'a> {
    fn as_given(&self) -> Plan<'a> {
        let options = &self.line.options;
        Plan {
            expanded: self.line.args.clone(),
            output: options.output.clone(),
            dependency_file: options.dependency_file.clone(),
            ..Plan::unchanged(self.tool.words(), self.args.to_vec(), PassReason::NothingToMend)
        }
    }

    fn examine(&mut self, plan: &mut Plan<'a>, store: &'a Store, seen: &Observations) -> Result<Next<'a>, Diagnostic> {
        let line = plan.line();
        let args = line.as_ref().unwrap_or(&self.line.args).clone();
        let link = Resolution::new(LinkLine::parse(args, self.linker.flavor()), self.linker, store)
            // A warning comes before the link, which may never end.
            .map_err(|limit| Diagnostic::warning(format!("{limit}; the link runs unchanged")))?;
        tracing::debug!(flavor = ?link.line.flavor, inputs = link.inputs.files.len(), taken = link.units.len(), "resolved");
        if let Some(before) = self.before.take() {
            let latest = &plan.rewrites[plan.rewrites.len() - 1..];
            plan.duties
                .check(&before, &link)
                .map_err(|breach| withdrawn(plan, latest, &format!("that would {breach}")))?;
            if let Some(note) = forced_loss_of_properties(&before, &link) {
                plan.changed.push(Trait::Properties);
                plan.findings.extend(plan.may_link_as_given.then_some(note));
            }
        }
        let context = Context::new(&link, self.machine, self.settings, seen).rewritten(&self.line.args, line);
        if plan.rewrites.is_empty() {
            self.inputs = link.inputs.files.iter().map(|input| input.file.path.clone()).collect();
        }
        // A link that lacks CUDA's libraries shows that it has CUDA only after a repair.
        let mistakes = self.settings.mistakes(&rules::names());
        if mistakes.first().is_some_and(|first| !plan.findings.contains(first)) && context.has_cuda() {
            plan.findings.extend(mistakes);
        }
        let next = if plan.is_refused() { Next::Done } else { consult::rules(&mut self.rules, &context, plan)? };
        match &next {
            Next::Repair(..) => self.before_repair(&context, plan),
            _ => self.complete(&context, plan, matches!(next, Next::Ask(_))),
        }
        drop(context);
        match next {
            Next::Repair(..) => self.before = Some(Rc::new(link)),
            // Freeing a large symbol table takes time, and the process ends soon.
            Next::Done => std::mem::forget(link),
            _ => {}
        }
        Ok(next)
    }

    fn without_repairs(mut self) -> Self {
        self.rules.retain(|rule| rule.stage == Stage::Shrink);
        self
    }

    fn on_giving_up(&self, reason: Diagnostic) -> Diagnostic {
        if self.lacks_nvccs_device_link() { reason.refusal() } else { reason }
    }

    fn command(&self, plan: &Plan, builder: &Builder) -> Result<Option<Command>> {
        execute::linker_command(plan, self.tool, &builder.scratch).map(Some)
    }

    fn print_dry_run(&self, plan: Plan, builder: Builder) -> Result<ExitCode> {
        match outer_work(self.settings) {
            Some(work) => dry_run::print_within(&plan, &work),
            None => dry_run::print(&plan, builder.scratch.existing()),
        }
        // A compiler driver deletes the old output if its linker fails, so it hears by tally.
        Ok(ExitCode::from(u8::from(plan.has_error() && self.settings.tally.is_none())))
    }
}

impl<'a> Link<'a> {
    /// Whether the cudald that stands in for nvcc has left the device link to this one. The line is
    /// then not the user's, and that cudald runs the user's line if this one fails.
    fn lacks_nvccs_device_link(&self) -> bool {
        !self.settings.nvcc_options.is_empty()
    }

    fn before_repair(&self, context: &Context<'a, '_>, plan: &mut Plan<'a>) {
        let link = context.link;
        if plan.rewrites.is_empty() {
            // Edits refer to the line with its response files expanded.
            plan.set_args(self.line.args.clone());
            let is_mending = self.rules.iter().any(|rule| rule.stage == Stage::Mend);
            plan.may_link_as_given = is_mending && !self.lacks_nvccs_device_link() && !context.is_sure_to_fail();
        }
        if !link.line.options.shared && link.inputs.missing.is_empty() {
            let of_libraries =
                context.needs().iter().filter(|need| need.of_library && context.verdict(&need.premise()) == Some(true));
            plan.broken_libraries.extend(of_libraries.map(|need| need.user.file.path.clone()));
        }
    }

    /// Adds what running the line, and tidying up after it, need to know.
    fn complete(&self, context: &Context<'a, '_>, plan: &mut Plan<'a>, is_tried: bool) {
        let link = context.link;
        let inputs = || link.inputs.files.iter().map(|input| input.file);
        if is_tried || !plan.rewrites.is_empty() {
            plan.libraries = inputs().chain(link.process().libraries.iter().map(|library| library.file)).collect();
        }
        if self.settings.dry_run && link.units.iter().any(|unit| unit.elf.is_gcc_lto()) {
            // gcc's plugin learns from these how to compile.
            let names = ["COLLECT_GCC", "COLLECT_GCC_OPTIONS"].into_iter();
            plan.variables = names.filter_map(|name| Some((name, context.machine.variable(name)?))).collect();
        }
        if plan.rewrites.is_empty() {
            return;
        }
        let modules = plan.artifacts.iter().filter_map(|planned| planned.artifact.job()).flat_map(|job| &job.modules);
        let unlinked = modules.filter(|module| !module.elf.is_relocatable());
        plan.broken_libraries.extend(unlinked.map(|module| module.source.file.path.clone()));
        let remaining: HashSet<_> = inputs().map(|file| &file.path).collect();
        plan.removed_inputs = self.inputs.iter().filter(|path| !remaining.contains(path)).cloned().collect();
    }
}
