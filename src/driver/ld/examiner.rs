//! One round on an ld line: resolve it, and ask the rules in turn.

use crate::base::Diagnostic;
use crate::base::settings::Settings;
use crate::base::text::{prefixed, show};
use crate::cmdline::{LinkLine, Name};
use crate::device::libraries::is_registration_symbol;
use crate::driver::planner::{Examiner, Next};
use crate::facts::{Context, Machine, Trials};
use crate::formats::{File, Store};
use crate::plan::{Doubt, PassReason, Plan};
use crate::resolve::{Linker, Resolution};
use crate::rules::{LIBRARY_PATH, RULES, Rule, SHRINK};
use foldhash::HashSet;
use std::ffi::OsString;
use std::path::PathBuf;

pub(super) struct LinkExaminer<'a> {
    /// As given, with response files expanded.
    original: Vec<OsString>,
    linker: &'a Linker,
    machine: &'a dyn Machine,
    settings: &'a Settings,
    /// The rules that are on, and have not given up on this plan.
    rules: Vec<&'static Rule>,
    original_inputs: Vec<PathBuf>,
    pub last: LastRound<'a>,
}

/// What a trial needs to know of the line that a plan ends with.
#[derive(Default)]
pub(super) struct LastRound<'a> {
    pub line: Vec<OsString>,
    pub inputs: Vec<&'a File>,
    /// The shared libraries that the model expects to be loaded with the output.
    pub libraries: Vec<&'a File>,
    /// The unresolved symbols whose references the linker may remove.
    pub doubted: Vec<&'a [u8]>,
    pub is_shared: bool,
    pub has_modules: bool,
}

impl<'a> Examiner<'a> for LinkExaminer<'a> {
    fn examine(&mut self, plan: &mut Plan<'a>, store: &'a Store, trials: &Trials) -> Next<'a> {
        let is_first_round = plan.rewrites.is_empty();
        if is_first_round {
            plan.set_args(self.original.clone());
            self.rules = RULES.iter().copied().filter(|rule| self.settings.enables(rule.name)).collect();
        }
        let link = match Resolution::new(LinkLine::parse(plan.args.clone(), self.linker.flavor()), self.linker, store) {
            Ok(link) => link,
            Err(limit) => {
                plan.findings.push(limit.into());
                return Next::Done;
            }
        };
        tracing::debug!(flavor = ?link.line.flavor, inputs = link.inputs.files.len(), taken = link.units.len(), "resolved");
        let original = std::mem::take(&mut self.original);
        let context = Context::new(&link, self.machine, self.settings, trials).rewritten_from(&original);
        if is_first_round {
            plan.output = link.line.options.output.clone();
            plan.dependency_file = link.line.options.dependency_file.clone();
            self.original_inputs = link.inputs.files.iter().map(|input| input.file.path.clone()).collect();
        }
        let next = self.consult(&context, plan, trials);
        match next {
            Next::Done => self.finish(&context, plan),
            _ => plan.broken_libraries.extend(underlinked_libraries(&context)),
        }
        drop(context);
        self.original = original;
        if matches!(next, Next::Done) {
            // Freeing a large symbol table takes time, and the process ends soon.
            std::mem::forget(link);
        }
        next
    }
}

impl<'a> LinkExaminer<'a> {
    pub(super) fn new(line: LinkLine, linker: &'a Linker, machine: &'a dyn Machine, settings: &'a Settings) -> Self {
        let (rules, original_inputs, last) = Default::default();
        Self { original: line.args, linker, machine, settings, rules, original_inputs, last }
    }

    /// The first repair that any rule proposes. Without one, each rule reviews the line.
    fn consult(&mut self, context: &Context<'a, '_>, plan: &mut Plan<'a>, trials: &Trials) -> Next<'a> {
        let inputs = &context.link.inputs;
        let was_tried = trials.links.iter().any(|tried| tried.line == plan.args);
        if let Some(file) = inputs.unreadable.first() {
            plan.pass_reason = PassReason::Unreadable(file.clone());
            plan.doubt = (!was_tried).then(|| Doubt::Unreadable(file.clone()));
            plan.findings.extend(trials.is_broken.then(|| stepped_aside(file)));
            return Next::Done;
        }
        if trials.distrusts_model && !trials.is_broken && !trials.assumes_the_worst && seems_broken(context) {
            plan.pass_reason = PassReason::LinkerSucceeded;
            plan.doubt = (!was_tried).then_some(Doubt::UnknownLinker);
            return Next::Done;
        }
        let mut rules = self.rules.clone();
        rules.retain(|rule| inputs.missing.is_empty() || rule.name == LIBRARY_PATH.name);
        for (index, rule) in rules.iter().enumerate() {
            match (rule.repair)(context) {
                Ok(None) => tracing::trace!(rule = rule.name, "nothing to repair"),
                Ok(Some(repair)) if rule.name == SHRINK.name => {
                    self.review(&rules[..index], context, plan, trials);
                    if plan.is_refused() || plan.doubt.is_some() && !trials.assumes_the_worst {
                        return Next::Done;
                    }
                    self.rules = rules[index + 1..].to_vec();
                    return Next::Repair(rule.name, repair);
                }
                Ok(Some(repair)) => return Next::Repair(rule.name, repair),
                Err(finding) => {
                    tracing::debug!(rule = rule.name, "gives up: {}", finding.message);
                    plan.findings.push(finding);
                    self.rules.retain(|other| other.name != rule.name);
                    if plan.is_refused() {
                        return Next::Done;
                    }
                }
            }
        }
        self.review(&rules, context, plan, trials);
        plan.pass_reason = match inputs.missing.first() {
            Some((_, Name::Path(path))) => PassReason::NotFound(show(path)),
            Some((_, Name::Library(name))) => PassReason::NotFound(show(prefixed("-l", name))),
            None if trials.dismissed.is_empty() => PassReason::NothingToMend,
            None => PassReason::LinkerSucceeded,
        };
        Next::Done
    }

    /// Adds what `rules` have to say of a line that they leave as it is, and what only the linker can tell them.
    fn review(&self, rules: &[&Rule], context: &Context<'a, '_>, plan: &mut Plan<'a>, trials: &Trials) {
        let reviews: Vec<_> = rules.iter().flat_map(|rule| (rule.review)(context)).collect();
        plan.doubt = context.open_question().or_else(|| self.doubt_that_matters(rules, context, &reviews, trials));
        plan.findings.extend(reviews);
    }

    /// The doubtful references, if a rule would do or say anything else were they certain.
    fn doubt_that_matters(
        &self,
        rules: &[&Rule],
        context: &Context<'a, '_>,
        reviews: &[Diagnostic],
        trials: &Trials,
    ) -> Option<Doubt> {
        let doubted =
            Some(context.doubtful_needs()).filter(|it| !it.is_empty() && context.link.inputs.missing.is_empty())?;
        let trials = Trials { is_broken: true, ..trials.clone() };
        let assuming =
            Context::new(context.link, self.machine, self.settings, &trials).rewritten_from(context.original);
        let active = || rules.iter().filter(|rule| self.rules.iter().any(|other| other.name == rule.name));
        let matters = active().any(|rule| !matches!((rule.repair)(&assuming), Ok(None)))
            || active().flat_map(|rule| (rule.review)(&assuming)).any(|finding| !reviews.contains(&finding));
        matters.then(|| Doubt::References(doubted.iter().map(|symbol| symbol.to_vec()).collect()))
    }

    fn finish(&mut self, context: &Context<'a, '_>, plan: &mut Plan<'a>) {
        let link = context.link;
        let is_needed = plan.doubt.is_some() || plan.is_refused();
        self.last = LastRound {
            line: plan.args.clone(),
            inputs: link.inputs.files.iter().map(|input| input.file).collect(),
            libraries: if is_needed { link.process().libraries.iter().map(|it| it.file).collect() } else { Vec::new() },
            doubted: if is_needed { context.doubtful_needs().to_vec() } else { Vec::new() },
            is_shared: link.line.options.shared,
            has_modules: is_needed && !context.survey().modules.is_empty(),
        };
        if plan.rewrites.is_empty() {
            return plan.set_args(plan.original.clone());
        }
        let modules = plan.artifacts.iter().filter_map(|planned| planned.artifact.job()).flat_map(|job| &job.modules);
        let unlinked =
            modules.filter(|module| !module.elf.is_relocatable()).map(|module| module.source.file.path.clone());
        plan.broken_libraries.extend(unlinked);
        let remaining: HashSet<_> = self.last.inputs.iter().map(|file| &file.path).collect();
        plan.removed_inputs = self.original_inputs.iter().filter(|path| !remaining.contains(path)).cloned().collect();
    }
}

/// Whether the model expects the linker to miss one of CUDA's libraries, or a module its device link.
fn seems_broken(context: &Context) -> bool {
    if !context.link.inputs.missing.is_empty() {
        return !matches!((LIBRARY_PATH.repair)(context), Ok(None)) || !(LIBRARY_PATH.review)(context).is_empty();
    }
    let mut open = context.link.symbols().filter(|(_, state)| state.definition.is_none() && state.users.is_some());
    open.any(|(name, _)| is_registration_symbol(name))
}

fn stepped_aside(file: &str) -> Diagnostic {
    Diagnostic::warning(format!("cudald left this link as it was, because it cannot read {file}"))
        .detail("without the symbols of every input it cannot tell what the link lacks")
        .help("replace that input, or do the device link with nvcc -dlink")
}

/// The shared libraries that need CUDA symbols and name no library for them.
fn underlinked_libraries(context: &Context) -> Vec<PathBuf> {
    let applies = !context.link.line.options.shared && context.link.inputs.missing.is_empty();
    context.needs().iter().filter(|need| applies && need.of_library).map(|need| need.user.file.path.clone()).collect()
}
