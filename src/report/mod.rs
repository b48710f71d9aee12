//! Telling the user: on the terminal, in the log, in a dry run, and in a build's tally.

pub(crate) mod build;
pub(crate) mod dry_run;
mod fixes;
mod log;
pub(crate) mod script;
mod short;
pub(crate) mod tally;
pub(crate) mod times;
pub(crate) mod trace;

use crate::base::settings::{Settings, variable};
use crate::base::text::show;
use crate::base::{Diagnostic, Severity};
use crate::plan::Plan;
use short::{ShortPaths, relative};
use std::io::{self, IsTerminal, Write};

/// Whether to write colours to `stream`.
pub(crate) fn wants_colour(stream: &impl IsTerminal) -> bool {
    stream.is_terminal() && variable("NO_COLOR").is_none() && variable("TERM").is_some_and(|term| term != "dumb")
}

/// Writes a line to stderr in one piece, so that parallel links do not mix their lines.
pub(crate) fn say(line: &str) {
    // A closed stderr must not fail a link.
    let _ = io::stderr().write_all(format!("{line}\n").as_bytes());
}

/// Writes to stdout. A reader that has left, such as `head`, is no error.
pub(crate) fn print(text: impl AsRef<[u8]>) {
    let mut stdout = io::stdout();
    let _ = stdout.write_all(text.as_ref()).and_then(|()| stdout.flush());
}

/// Prints a finding on stderr.
pub(crate) fn emit(diagnostic: &Diagnostic) {
    say(&diagnostic.render(wants_colour(&io::stderr())));
}

/// Prints a note on stderr.
pub(crate) fn note(message: String) {
    emit(&Diagnostic::new(Severity::Note, message));
}

/// Prints what a tool would have printed by itself.
pub(crate) fn replay(stdout: &[u8], stderr: &[u8]) {
    print(stdout);
    let _ = io::stderr().write_all(stderr);
}

/// Reports a plan that is about to be carried out, or refused.
pub(crate) fn announce(plan: &Plan, settings: &Settings) {
    if !plan.is_refused() {
        let mut paths = ShortPaths::new();
        for rewrite in &plan.rewrites {
            say(&format!(
                "cudald: {}: {}: {}",
                rewrite.rule,
                relative(&plan.output),
                paths.shorten(&rewrite.headline())
            ));
        }
        write_log(plan, settings);
        if let Some(tally) = &settings.tally {
            build::record_times(tally, plan);
        }
    }
    plan.findings
        .iter()
        .filter(|finding| !finding.follows_link() || plan.is_refused() && !finding.only_on_failure)
        .for_each(emit);
}

/// Reports what had to wait for the link's result. What cudald could not mend is no error if the link succeeded.
pub(crate) fn after_link(plan: &Plan, succeeded: bool) {
    for finding in plan.findings.iter().filter(|finding| finding.follows_link()) {
        if !succeeded {
            emit(finding);
        } else if !finding.only_on_failure {
            let note = format!("{} is linked as given, without a repair", show(&plan.output));
            emit(&Diagnostic { severity: Severity::Warning, ..finding.clone() }.detail(note));
        }
    }
}

fn write_log(plan: &Plan, settings: &Settings) {
    if !plan.rewrites.is_empty()
        && let Some(file) = &settings.log
        && let Err(error) = log::append(file, &log::record(plan, settings.audit))
    {
        emit(&Diagnostic::warning(format!("cannot write the log {}: {error}", show(file))));
    }
}

/// Adds a link to the tally of the build that it is part of.
pub(crate) fn count(plan: &Plan, settings: &Settings) {
    if let Some(file) = &settings.tally {
        tally::record(file, tally::Outcome::of_plan(plan));
        build::record(file, plan);
    }
}

/// Reports a plan that an audit will not carry out. Under `cudald run`, that reports at the end.
pub(crate) fn audit(plan: &Plan, settings: &Settings) {
    write_log(plan, settings);
    if settings.tally.as_deref().is_none_or(|tally| !build::is_recorded(tally)) {
        build::Report::of_link(plan).lines().iter().for_each(|line| say(line));
    }
}
