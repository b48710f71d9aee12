//! What many files amount to: which GPUs all of them serve, and where their device code lies.

use super::{Audit, Finding, Runs, not_found};
use crate::base::Arch;
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::path::{Path, PathBuf};

/// What the device code of all files does on one GPU.
pub(crate) struct Gpu<'a> {
    pub arch: Arch,
    pub runs: Runs,
    /// The files that lack code for it.
    pub lacking: Vec<&'a Path>,
}

/// See the module's description.
pub(crate) struct Summary<'a> {
    /// One for each architecture that some kernel was compiled for.
    pub gpus: Vec<Gpu<'a>>,
    /// The bytes of device code of each kind, and in each file that has any, most first.
    pub bytes_by_code: Vec<(&'a str, u64)>,
    pub bytes_by_file: Vec<(&'a Path, u64)>,
    /// The answer for `--arch`.
    pub verdict: Option<(Arch, Runs)>,
    /// Each fault once, though every file that loads a faulty library has it, and what went unread.
    pub findings: Vec<&'a Finding>,
    pub not_found: Option<Finding>,
}

impl<'a> Summary<'a> {
    /// Sums up the audits, each with the name of its file. `is_complete` is false if a file was unreadable.
    pub(crate) fn of(audits: &'a [(PathBuf, Audit)], is_complete: bool) -> Self {
        let coverages = || audits.iter().filter_map(|(name, audit)| Some((name.as_path(), audit.coverage.as_ref()?)));
        let is_all_read = is_complete && audits.iter().all(|(_, audit)| !audit.has_unread_code);
        let at_best = if is_all_read { Runs::Yes } else { Runs::Unknown };
        let archs: BTreeSet<_> = coverages().flat_map(|(_, coverage)| coverage.archs()).collect();
        let gpus = archs.into_iter().map(|arch| {
            let mut gpu = Gpu { arch, runs: at_best, lacking: Vec::new() };
            for (name, answer) in coverages().filter_map(|(name, coverage)| Some((name, coverage.on(arch)?))) {
                match answer.finding {
                    Some(finding) if !finding.is_fault() => continue,
                    Some(_) => gpu.lacking.push(name),
                    None => {}
                }
                gpu.runs = gpu.runs.max(answer.runs);
            }
            gpu
        });

        let (mut by_code, mut by_file) = (BTreeMap::new(), BTreeMap::new());
        for (name, row) in audits.iter().flat_map(|(name, audit)| audit.code.iter().map(move |row| (name, row))) {
            *by_code.entry(row.name.as_str()).or_default() += row.bytes;
            *by_file.entry(name.as_path()).or_default() += row.bytes;
        }

        // A file without kernels does not make the rest unknown, unless something is wrong with it.
        let verdicts = || audits.iter().filter_map(|(_, audit)| audit.verdict.as_ref());
        let telling = verdicts().filter(|verdict| verdict.has_bearing).map(|verdict| verdict.runs.max(at_best));
        let mut seen = HashSet::new();
        let findings = audits.iter().flat_map(|(_, audit)| &audit.findings);
        let findings = findings.filter(|finding| finding.is_fault() || finding.kind == "unread");
        let lost: BTreeSet<_> = audits.iter().flat_map(|(_, audit)| &audit.lost).collect();
        Self {
            gpus: gpus.collect(),
            bytes_by_code: most_first(by_code),
            bytes_by_file: most_first(by_file),
            verdict: verdicts().next().map(|first| (first.arch, telling.max().unwrap_or(Runs::Unknown))),
            findings: findings.filter(|finding| seen.insert(&finding.diagnostic.message)).collect(),
            not_found: (!lost.is_empty()).then(|| not_found(lost)),
        }
    }
}

fn most_first<K>(bytes: BTreeMap<K, u64>) -> Vec<(K, u64)> {
    let mut sorted = Vec::from_iter(bytes);
    sorted.sort_by_key(|&(_, bytes)| Reverse(bytes));
    sorted
}
