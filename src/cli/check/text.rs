//! The results of `check`, for people.

use super::Counts;
use crate::base::text::{brief_list, count, list, show, size};
use crate::check::{Checked, Finding, Gpu, Need, Runs, Summary, Verdict};
use crate::report;
use std::path::{Path, PathBuf};

/// How many of the files with the most device code a summary names.
const LARGEST_FILES: usize = 5;

pub(super) fn file(name: &Path, file: &Checked) -> String {
    let state = match (file.faults(), file.gap()) {
        (0, Some(gap)) => format!("no fault found, but {gap}"),
        (0, None) if file.code.is_empty() => "sound, with no device code".into(),
        (0, None) => "sound".into(),
        (faults, _) => count(faults, "fault"),
    };
    let mut lines = vec![format!("{}: {state}", show(name))];
    if !file.code.is_empty() {
        lines.push(format!("  {:<18}{:>8}{:>9}{:>11}", "code", "images", "kernels", "bytes"));
    }
    for row in &file.code {
        let name = format!("{}{}", row.name, if row.relocatable { " (rdc)" } else { "" });
        let kernels = row.kernels.map_or("-".into(), |kernels| kernels.to_string());
        lines.push(format!("  {name:<18}{:>8}{kernels:>9}{:>11}", row.images, size(row.bytes)));
    }
    if let Some(need) = &file.driver {
        lines.push(driver(need));
        lines.extend(file.glibc.map(|release| format!("  needs glibc {release} or later")));
    }
    lines.extend(file.verdicts.iter().map(|it| verdict(it, file.driver.as_ref())));
    lines.join("\n") + "\n" + &findings(&file.findings)
}

fn driver(need: &Need) -> String {
    format!("  needs {} or later: {}", need.name(), need.reason)
}

/// Names the driver that one GPU needs, if that is newer than the `least` for any.
fn newer_driver(need: Option<&Need>, least: Option<&Need>) -> String {
    match need {
        Some(need) if Some(need.cuda) > least.map(|least| least.cuda) => {
            format!(", with {} (CUDA {}) or later", need.name(), need.cuda)
        }
        _ => String::new(),
    }
}

fn verdict(verdict: &Verdict, least: Option<&Need>) -> String {
    let rest = match &verdict.reason {
        Some(reason) => format!(", because {reason}"),
        None if verdict.runs < Runs::Unknown => newer_driver(verdict.driver.as_ref(), least),
        None => String::new(),
    };
    format!("  on {}: {}{rest}", verdict.arch, verdict.runs.describe())
}

pub(super) fn findings(findings: &[Finding]) -> String {
    let colour = report::wants_colour(&std::io::stdout());
    findings.iter().map(|finding| finding.diagnostic.render(colour) + "\n").collect()
}

pub(super) fn summary(summary: &Summary, files: &[(PathBuf, Checked)], counts: &Counts) -> String {
    let Counts { sound, faulty, unreadable, passed_over, excluded } = *counts;
    let states = [
        (sound, "without a fault"),
        (faulty, "with faults"),
        (unreadable, "unreadable"),
        (passed_over, "passed over"),
        (excluded, "excluded"),
    ];
    let total = count(states.iter().map(|(files, _)| files).sum(), "file");
    let states = states.iter().filter(|(files, _)| *files > 0).map(|(files, state)| format!("{files} {state}"));
    let mut lines = vec![list(std::iter::once(format!("summary: {total}")).chain(states))];
    let mut name = |heading: &str, is_meant: fn(&Checked) -> bool| {
        let names = brief_list(files.iter().filter(|(_, file)| is_meant(file)).map(|(name, _)| show(name)));
        lines.extend((!names.is_empty()).then(|| format!("  {heading}: {names}")));
    };
    name("faulty", |file| file.faults() > 0);
    name("not fully checked", |file| !file.is_complete());
    if files.is_empty() {
        lines.push("  nothing was checked".into());
    }
    lines.extend(compiled_for(summary, faulty > 0));
    for (name, gpu) in &summary.current {
        lines.push(format!("  {:<8}{name:<15}{}", gpu.arch.to_string(), row(gpu, summary)));
    }
    lines.extend(summary.driver.map(driver));
    lines.extend(summary.glibc.map(|(release, file)| format!("  needs glibc {release} or later: {}", show(file))));
    lines.extend(summary.verdicts.iter().map(|it| verdict(it, summary.driver)));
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

/// Which of the architectures that any kernel was compiled for all files serve.
fn compiled_for(summary: &Summary, has_faults: bool) -> Vec<String> {
    let mut lines = Vec::new();
    let headings = [
        (Runs::Yes, "serves"),
        (Runs::AfterLink, "serves through a link at load"),
        (Runs::AfterJit, "serves through PTX"),
        (Runs::Unknown, "what was read serves"),
    ];
    for (runs, heading) in headings {
        let archs = list(summary.compiled_for.iter().filter(|gpu| gpu.runs == runs).map(|gpu| gpu.arch));
        let proviso = if has_faults { ", faults aside" } else { "" };
        lines.extend((!archs.is_empty()).then(|| format!("  {heading}{proviso}: {archs}")));
    }
    let unserved: Vec<_> = summary.compiled_for.iter().filter(|gpu| !gpu.lacking.is_empty()).collect();
    for alike in unserved.chunk_by(|first, second| first.lacking == second.lacking) {
        let archs = list(alike.iter().map(|gpu| gpu.arch));
        lines.push(format!("  no code for {archs} in: {}", brief_list(alike[0].lacking.iter().map(show))));
    }
    lines
}

fn row(gpu: &Gpu, summary: &Summary) -> String {
    let files = |files: &[&Path]| if let [file] = files { show(file) } else { count(files.len(), "file") };
    let driver = newer_driver(gpu.driver.as_ref(), summary.driver);
    match gpu.runs {
        Runs::Yes => format!("machine code{driver}"),
        Runs::AfterLink => format!("linked at load in {}{driver}", files(&gpu.unfinished)),
        Runs::AfterJit => format!("through PTX in {}{driver}", files(&gpu.unfinished)),
        Runs::Unknown => Runs::Unknown.describe().into(),
        Runs::Partly => format!("no code for some kernels in {}", files(&gpu.lacking)),
        Runs::No => format!("no code in {}", files(&gpu.lacking)),
    }
}
