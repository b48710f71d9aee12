//! Asking the rules about one resolved line, and weighing their premises.

use crate::base::text::{prefixed, show};
use crate::base::{Diagnostic, Severity};
use crate::cmdline::Name;
use crate::device::libraries::{is_cuda_symbol, is_registration_symbol};
use crate::driver::call::Next;
use crate::facts::Context;
use crate::plan::{Finding, PassReason, Plan, Premise, Question};
use crate::rules::{Rule, Stage};

/// The first repair whose premise holds. Failing that, a trial if some premise is open. Failing that,
/// the rules of this stage add their findings and leave `rules`, and the next stage begins.
pub(super) fn rules<'a>(
    rules: &mut Vec<&'static Rule>,
    context: &Context<'a, '_>,
    plan: &mut Plan<'a>,
) -> Result<Next<'a>, Diagnostic> {
    let inputs = &context.link.inputs;
    if let Some(file) = inputs.unreadable.first() {
        plan.pass_reason = PassReason::Unreadable(file.clone());
        return Ok(report(unreadable(context, file), None, context, plan));
    }
    if let Some((_, name)) = inputs.missing.first() {
        plan.pass_reason = PassReason::NotFound(match name {
            Name::Path(path) => show(path),
            Name::Library(name) => show(prefixed("-l", name)),
        });
    }
    let turns: [&[Stage]; 3] = [&[Stage::Find, Stage::Mend], &[Stage::Shrink], &[Stage::Layout]];
    let turns = if inputs.missing.is_empty() { &turns[..] } else { &[&[Stage::Find][..]] };
    for stages in turns {
        let due: Vec<_> = rules.iter().copied().filter(|rule| stages.contains(&rule.stage)).collect();
        let mut open = None;
        for rule in &due {
            let Some(proposal) = (rule.repair)(context).transpose() else { continue };
            let premise = proposal.as_ref().map_or_else(|finding| &finding.premise, |repair| &repair.premise);
            match (context.verdict(premise), premise.clone(), proposal) {
                (Some(false), ..) => tracing::debug!(rule = rule.name, "the linker has refuted its premise"),
                (None, premise, _) => _ = open.get_or_insert(premise),
                (Some(true), _, Ok(repair)) => {
                    if rule.stage == Stage::Shrink {
                        rules.retain(|other| other.name != rule.name);
                    }
                    return Ok(Next::Repair(rule.name, Box::new(repair)));
                }
                (Some(true), _, Err(Finding { diagnostic, .. })) => {
                    tracing::debug!(rule = rule.name, "gives up: {}", diagnostic.message);
                    if diagnostic.severity == Severity::Error && !diagnostic.only_on_failure {
                        return Err(diagnostic);
                    }
                    plan.findings.push(diagnostic);
                    rules.retain(|other| other.name != rule.name);
                }
            }
        }
        let findings = due.iter().flat_map(|rule| (rule.review)(context)).collect();
        if let next @ Next::Ask(_) = report(findings, open, context, plan) {
            return Ok(next);
        }
        rules.retain(|rule| !stages.contains(&rule.stage));
    }
    Ok(Next::Done)
}

/// Adds to `plan` the findings whose premise holds, and asks for a trial if any premise is open.
fn report<'a>(findings: Vec<Finding>, mut open: Option<Premise>, context: &Context, plan: &mut Plan) -> Next<'a> {
    for Finding { premise, diagnostic } in findings {
        match context.verdict(&premise) {
            Some(true) if !plan.findings.contains(&diagnostic) => plan.findings.push(diagnostic),
            Some(_) => {}
            None => _ = open.get_or_insert(premise),
        }
    }
    open.map_or(Next::Done, |premise| Next::Ask(Question::Premise(premise)))
}

/// No rule can judge a link with an input that cudald cannot read. It says so if the link lacks something of CUDA's.
fn unreadable(context: &Context, file: &str) -> Vec<Finding> {
    let question = format!("the link is sound, since cudald cannot read {file}");
    let (has_modules, is_shared) = (!context.survey().modules.is_empty(), context.link.line.options.shared);
    let fails = Premise::link_fails(&question, move |messages| has_modules || names_cuda_symbol(messages));
    let does_not_load = Premise::left_undefined(&question, move |symbol| {
        is_registration_symbol(symbol) || !is_shared && is_cuda_symbol(symbol)
    });
    let warning = Diagnostic::warning(format!("cudald left this link as it was, because it cannot read {file}"))
        .detail("without the symbols of every input it cannot tell what the link lacks")
        .help("replace that input, or do the device link with nvcc -dlink");
    vec![fails.finding(warning.clone()), does_not_load.finding(warning)]
}

fn names_cuda_symbol(messages: &str) -> bool {
    let lines = messages.lines().filter(|line| line.contains("undefined"));
    let mut words = lines.flat_map(|line| line.split(|letter: char| !letter.is_ascii_alphanumeric() && letter != '_'));
    words.any(|word| is_cuda_symbol(word.as_bytes()))
}
