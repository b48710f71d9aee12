//! What the links of a whole build had wrong with them, for the end of `cudald run`.
//!
//! Each link that is not healthy, and each device link, appends a line of JSON to a file beside the tally.

use super::fixes::Fix;
use super::short::{ShortPaths, relative};
use super::times::Time;
use crate::base::text::{brief_list, count, show};
use crate::plan::Plan;
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::io;
use std::path::{Path, PathBuf};

const FORMAT_VERSION: u32 = 1;

/// What cudald has changed and said in a build or a link, or would in an audit.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Report {
    /// By the rule's name.
    rules: BTreeMap<String, Group>,
    /// The warnings and errors, by output.
    findings: BTreeMap<String, BTreeSet<String>>,
    /// Shared libraries that lack a device link or a library, and that a link has made up for.
    pub broken_libraries: BTreeSet<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub times: Vec<Time>,
}

#[derive(Default, Serialize, Deserialize)]
struct Group {
    /// The summaries of the rewrites, by output.
    outputs: BTreeMap<String, BTreeSet<String>>,
    lasting_fixes: BTreeSet<Fix>,
}

fn file_beside(tally: &Path) -> PathBuf {
    tally.with_extension("jsonl")
}

/// Has the links that add to `tally` record their findings too.
pub(crate) fn start_recording(tally: &Path) -> io::Result<()> {
    fs::write(file_beside(tally), "")
}

pub(crate) fn is_recorded(tally: &Path) -> bool {
    file_beside(tally).exists()
}

pub(super) fn record(tally: &Path, plan: &Plan) {
    if (!plan.rewrites.is_empty() || !plan.findings.is_empty()) && is_recorded(tally) {
        Report::of(plan, |path| std::path::absolute(path).unwrap_or(path.into())).add_to(tally);
    }
}

/// A whole link by nvcc has its device link done in one process, and is counted in another.
pub(super) fn record_times(tally: &Path, plan: &Plan) {
    if !plan.device_links.is_empty() && is_recorded(tally) {
        Report { times: Time::of(plan), ..Report::default() }.add_to(tally);
    }
}

impl Report {
    pub(super) fn of_link(plan: &Plan) -> Self {
        Self::of(plan, Path::to_owned)
    }

    fn of(plan: &Plan, place: impl Fn(&Path) -> PathBuf) -> Self {
        let mut report = Self::default();
        let output = show(place(&plan.output));
        for rewrite in if plan.is_refused() { &[][..] } else { &plan.rewrites } {
            let group = report.rules.entry(rewrite.rule.into()).or_default();
            group.outputs.entry(output.clone()).or_default().insert(rewrite.headline());
            group.lasting_fixes.insert(Fix::new(&rewrite.lasting_fix, plan));
        }
        for finding in plan.findings.iter().filter(|finding| !finding.only_on_failure) {
            report.findings.entry(output.clone()).or_default().insert(finding.to_string());
        }
        report.broken_libraries.extend(plan.broken_libraries.iter().map(|library| show(place(library))));
        report
    }

    /// Adds this to what the links of `tally` have recorded.
    pub(crate) fn add_to(&self, tally: &Path) {
        let _ = super::log::append(&file_beside(tally), &serde_json::json!(self));
    }

    /// All that the links of `tally` have recorded.
    pub(crate) fn of_build(tally: &Path) -> Self {
        let text = fs::read_to_string(file_beside(tally)).unwrap_or_default();
        let mut all = Self::default();
        for link in text.lines().filter_map(|line| serde_json::from_str::<Self>(line).ok()) {
            for (rule, group) in link.rules {
                let known = all.rules.entry(rule).or_default();
                group
                    .outputs
                    .into_iter()
                    .for_each(|(output, new)| known.outputs.entry(output).or_default().extend(new));
                known.lasting_fixes.extend(group.lasting_fixes);
            }
            link.findings.into_iter().for_each(|(output, new)| all.findings.entry(output).or_default().extend(new));
            all.broken_libraries.extend(link.broken_libraries);
            all.times.extend(link.times);
        }
        all
    }

    /// One line for each rewrite and each finding, since cargo and pip hide what a link prints.
    pub(crate) fn summary(&self) -> Vec<String> {
        let mut lines = BTreeSet::new();
        for (rule, group) in &self.rules {
            for (output, summaries) in &group.outputs {
                lines.extend(summaries.iter().map(|summary| format!("  {}: {rule}: {summary}", relative(output))));
            }
        }
        let mut outputs_by_headline = BTreeMap::<_, Vec<_>>::new();
        for (output, findings) in &self.findings {
            for headline in findings.iter().filter_map(|text| text.lines().next()?.strip_prefix("cudald: ")) {
                outputs_by_headline.entry(headline).or_default().push(relative(output));
            }
        }
        let findings =
            outputs_by_headline.iter().map(|(headline, outputs)| format!("  {}: {headline}", brief_list(outputs)));
        let mut paths = ShortPaths::new();
        lines.into_iter().chain(findings).map(|line| paths.shorten(&line)).collect()
    }

    /// The audit's report for people.
    pub(crate) fn lines(&self) -> Vec<String> {
        let mut lines = Vec::new();
        for (rule, group) in &self.rules {
            lines.push(format!("cudald: audit: {rule} would change {}", count(group.outputs.len(), "output")));
            let mut paths = ShortPaths::new();
            for (output, summaries) in &group.outputs {
                lines.extend(
                    summaries.iter().map(|summary| format!("  {}: {}", relative(output), paths.shorten(summary))),
                );
            }
            lines.push("  lasting fix:".into());
            let fixes: BTreeSet<_> = group.lasting_fixes.iter().flat_map(Fix::lines).collect();
            lines.extend(fixes.into_iter().map(|(_, line)| line));
        }
        for (output, findings) in &self.findings {
            lines.push(format!("cudald: audit: of {} it would say", relative(output)));
            lines.extend(findings.iter().flat_map(|finding| finding.lines()).map(|line| format!("  {line}")));
        }
        lines
    }

    /// The report for programs.
    pub(crate) fn to_json(&self, links: usize) -> serde_json::Value {
        let mut json = serde_json::json!(self);
        json["version"] = FORMAT_VERSION.into();
        json["links"] = links.into();
        json
    }
}
