//! Audits and their summary, for people.

use super::Counts;
use crate::base::text::{brief_list, count, list, show, size};
use crate::check::{Audit, Finding, Runs, Summary};
use crate::report;
use std::path::{Path, PathBuf};

/// How many of the files with the most device code a summary names.
const LARGEST_FILES: usize = 5;

pub(super) fn audit(file: &Path, audit: &Audit) -> String {
    let state = match audit.faults() {
        0 if audit.has_unread_code => "no fault found, but not all of it was read".into(),
        0 if audit.code.is_empty() => "sound, with no device code".into(),
        0 => "sound".into(),
        faults => count(faults, "fault"),
    };
    let mut lines = vec![format!("{}: {state}", show(file))];
    if !audit.code.is_empty() {
        lines.push(format!("  {:<18}{:>8}{:>9}{:>11}", "code", "images", "kernels", "bytes"));
    }
    for row in &audit.code {
        let name = format!("{}{}", row.name, if row.relocatable { " (rdc)" } else { "" });
        let kernels = row.kernels.map_or("-".into(), |kernels| kernels.to_string());
        lines.push(format!("  {name:<18}{:>8}{kernels:>9}{:>11}", row.images, size(row.bytes)));
    }
    if let Some(verdict) = &audit.verdict {
        let reason = verdict.reason.as_ref().map(|reason| format!(", because {reason}")).unwrap_or_default();
        lines.push(format!("  on {}: {}{reason}", verdict.arch, verdict.runs.describe()));
    }
    lines.join("\n") + "\n" + &findings(&audit.findings)
}

pub(super) fn findings<'a>(findings: impl IntoIterator<Item = &'a Finding>) -> String {
    let colour = report::wants_colour(&std::io::stdout());
    findings.into_iter().map(|finding| finding.diagnostic.render(colour) + "\n").collect()
}

pub(super) fn summary(summary: &Summary, audits: &[(PathBuf, Audit)], counts: &Counts) -> String {
    let Counts { sound, faulty, unreadable, passed_over } = *counts;
    let states =
        [(sound, "without a fault"), (faulty, "with faults"), (unreadable, "unreadable"), (passed_over, "passed over")];
    let states = states.iter().filter(|(files, _)| *files > 0).map(|(files, state)| format!("{files} {state}"));
    let total = count(sound + faulty + unreadable + passed_over, "file");
    let mut lines = vec![list(std::iter::once(format!("summary: {total}")).chain(states))];
    if faulty > 0 {
        let names = audits.iter().filter(|(_, audit)| audit.faults() > 0).map(|(name, _)| show(name));
        lines.push(format!("  faulty: {}", brief_list(names)));
    }
    let headings =
        [(Runs::Yes, "serves"), (Runs::AfterJit, "serves through PTX"), (Runs::Unknown, "what was read serves")];
    for (runs, heading) in headings {
        let archs = list(summary.gpus.iter().filter(|gpu| gpu.runs == runs).map(|gpu| gpu.arch));
        let proviso = if faulty > 0 { ", faults aside" } else { "" };
        lines.extend((!archs.is_empty()).then(|| format!("  {heading}{proviso}: {archs}")));
    }
    let unserved: Vec<_> = summary.gpus.iter().filter(|gpu| !gpu.lacking.is_empty()).collect();
    for alike in unserved.chunk_by(|first, second| first.lacking == second.lacking) {
        let archs = list(alike.iter().map(|gpu| gpu.arch));
        lines.push(format!("  no code for {archs} in: {}", brief_list(alike[0].lacking.iter().map(show))));
    }
    lines.extend(summary.verdict.map(|(arch, runs)| format!("  on {arch}: {}", runs.describe())));
    if !summary.bytes_by_file.is_empty() {
        let total = size(summary.bytes_by_file.iter().map(|(_, bytes)| bytes).sum());
        let kinds = summary.bytes_by_code.iter().map(|&(name, bytes)| format!("{name} {}", size(bytes)));
        lines.push(format!("  device code: {total} in {}", count(summary.bytes_by_file.len(), "file")));
        let largest = summary.bytes_by_file.iter().take(LARGEST_FILES);
        lines.extend(largest.map(|&(name, bytes)| format!("  {:>11}  {}", size(bytes), show(name))));
        lines.push(format!("  by architecture: {}", list(kinds)));
    }
    lines.join("\n") + "\n"
}
