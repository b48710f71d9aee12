//! The dry run: a bash script that does what cudald would, with the reasons as comments.

use super::fixes::Fix;
use super::script::Script;
use crate::base::text::{list, quote, show};
use crate::plan::{Plan, Premise, Rewrite, Verdict};
use anstyle::{AnsiColor, Style};
use serde_json::Value;
use std::path::Path;

/// Starts every script that has files to make.
pub(crate) const MAKE_WORK_DIR: &str = "work=$(mktemp -d)";

/// The commands that make the artifacts of `plan`, which lie in `work`.
pub(crate) fn script_of(plan: &Plan, work: Option<&Path>) -> Script {
    let mut script = Script { work: work.map(Path::to_owned), lines: Vec::new() };
    plan.artifacts.iter().for_each(|planned| script.add(planned));
    script
}

/// Prints the dry run of `plan`.
pub(crate) fn print(plan: &Plan, work: Option<&Path>) {
    let script = script_of(plan, work);
    let start = (!script.lines.is_empty() && !plan.is_refused()).then(|| MAKE_WORK_DIR.to_owned());
    print_lines(comments(plan, &script).into_iter().chain(start).chain(commands(plan, &script)));
}

/// Prints the dry run of `plan` as part of a script that has made `work` already.
pub(crate) fn print_within(plan: &Plan, work: &Path) {
    let script = script_of(plan, Some(work));
    print_lines(comments(plan, &script).into_iter().chain(commands(plan, &script)));
}

/// Says that the script is the one for a link in which `premise` holds.
pub(crate) fn print_assumption(premise: &Premise) {
    print_lines(premise.question().map(|question| {
        format!(
            "# only the linker can tell whether {question}; cudald would ask it first, and mend only what is broken"
        )
    }));
}

pub(crate) fn print_lines(lines: impl IntoIterator<Item = String>) {
    super::print(lines.into_iter().map(|line| line + "\n").collect::<String>());
}

/// The reasons for what `plan` does.
pub(crate) fn comments(plan: &Plan, script: &Script) -> Vec<String> {
    let mut comments = reasons(plan, script);
    if let Verdict::Pass(reason) = plan.verdict() {
        comments.push(format!("# cudald passes this through: {reason}"));
    }
    comments
}

/// As [`comments`], for a plan whose verdict a later stage gives.
pub(crate) fn reasons(plan: &Plan, script: &Script) -> Vec<String> {
    let mut lines = Vec::new();
    for rewrite in &plan.rewrites {
        describe(rewrite, plan, script, &mut lines);
    }
    let colour = super::wants_colour(&std::io::stdout());
    for finding in &plan.findings {
        lines.extend(finding.render(colour).lines().map(str::to_owned));
    }
    lines.iter().map(|line| format!("# {line}")).collect()
}

/// The script, then the line of the real tool; nothing if the link is refused.
pub(crate) fn commands(plan: &Plan, script: &Script) -> Vec<String> {
    if plan.is_refused() {
        return Vec::new();
    }
    let added =
        if super::wants_colour(&std::io::stdout()) { AnsiColor::Green.on_default().bold() } else { Style::new() };
    let args = plan.args.iter().zip(&plan.is_added).map(|(arg, is_added)| match is_added {
        true => format!("{added}{}{added:#}", script.word(arg)),
        false => script.word(arg),
    });
    let variables = plan.variables.iter().map(|(name, value)| format!("{name}={}", quote(value)));
    let line = variables.chain(plan.tool.iter().map(quote)).chain(args).collect::<Vec<_>>().join(" ");
    script.lines.iter().cloned().chain([line]).collect()
}

fn describe(rewrite: &Rewrite, plan: &Plan, script: &Script, lines: &mut Vec<String>) {
    lines.push(format!("{}: {}: {}", rewrite.rule, show(&plan.output), rewrite.headline()));
    for (name, value) in &rewrite.evidence {
        lines.push(format!("  {name}: {}", show(plain(value))));
    }
    for (sign, args) in [('-', &rewrite.removed), ('+', &rewrite.added)] {
        if !args.is_empty() {
            lines.push(format!("  {sign} {}", script.command(args)));
        }
    }
    lines.push("  lasting fix:".to_owned());
    lines.extend(Fix::new(&rewrite.lasting_fix, plan).lines().map(|(_, line)| line));
}

fn plain(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Array(items) => list(items.iter().map(plain)),
        other => other.to_string(),
    }
}
