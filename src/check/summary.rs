//! What many files amount to: which GPUs all of them serve, what they need, and where their device code lies.

use super::device::first_release_for;
use super::finding::says;
use super::process::not_found;
use super::{Checked, Finding, Need, Runs, Verdict};
use crate::base::{Arch, Version};
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::path::{Path, PathBuf};

/// The GPUs that a release is usually meant for.
const CURRENT_GPUS: [(u32, &str); 8] = [
    (75, "T4"),
    (80, "A100"),
    (86, "A10, RTX 3090"),
    (89, "L4, RTX 4090"),
    (90, "H100, H200"),
    (100, "B200"),
    (103, "B300"),
    (120, "RTX 5090"),
];
/// The kinds of note that matter for a release. Those of other kinds are shown only with their file.
const NOTES: [&str; 4] = ["unread", "loading", "parts", "kernel"];

/// What the device code of all files does on one GPU.
pub(crate) struct Gpu<'a> {
    pub arch: Arch,
    pub runs: Runs,
    /// The files that lack code for it.
    pub lacking: Vec<&'a Path>,
    /// The files whose code the driver has to compile or link.
    pub unfinished: Vec<&'a Path>,
    /// The oldest driver that loads the code.
    pub driver: Option<Need>,
}

pub(crate) struct Summary<'a> {
    /// There was a file to check, and nothing went unchecked.
    pub is_complete: bool,
    /// One for each architecture that some kernel was compiled for.
    pub compiled_for: Vec<Gpu<'a>>,
    /// The current GPUs, with their names.
    pub current: Vec<(&'static str, Gpu<'a>)>,
    pub driver: Option<&'a Need>,
    pub glibc: Option<(Version, &'a Path)>,
    /// The bytes of device code of each kind, and in each file that has any, most first.
    pub bytes_by_code: Vec<(&'a str, u64)>,
    pub bytes_by_file: Vec<(&'a Path, u64)>,
    /// One for each GPU of the request.
    pub verdicts: Vec<Verdict>,
    /// Each finding once, though every file that loads a faulty library has it.
    pub findings: Vec<Finding>,
}

impl<'a> Summary<'a> {
    /// Sums up `files`, each with its name, for the GPUs `archs`.
    pub(crate) fn of(files: &'a [(PathBuf, Checked)], archs: &[Arch], has_unreadable: bool) -> Self {
        let all_findings = || files.iter().flat_map(|(_, file)| &file.findings);
        let is_all_read = !has_unreadable && files.iter().all(|(_, file)| file.own.notes.iter().all(|it| !it.is_gap));
        let at_best = if is_all_read { Runs::Yes } else { Runs::Unknown };
        let compiled_for: BTreeSet<_> = files.iter().flat_map(|(_, file)| file.own.coverage.archs()).collect();

        let (mut by_code, mut by_file) = (BTreeMap::new(), BTreeMap::new());
        for (name, row) in files.iter().flat_map(|(name, file)| file.code.iter().map(move |row| (name, row))) {
            *by_code.entry(row.name.as_str()).or_default() += row.bytes;
            *by_file.entry(name.as_path()).or_default() += row.bytes;
        }

        let mut seen = HashSet::new();
        let matters = |it: &&Finding| it.is_fault() || NOTES.contains(&it.kind) || it.is_gap && it.kind != "not-found";
        let once = all_findings().filter(matters).filter(|finding| seen.insert(&finding.diagnostic.message));
        let mut findings: Vec<_> = once.cloned().collect();
        findings.extend(not_found(files.iter().flat_map(|(_, file)| &file.missing)));
        if files.is_empty() && !has_unreadable {
            findings.push(Finding::gap("empty", says("there is no program, library or object to check")));
        }
        let glibcs = files.iter().filter_map(|(name, file)| Some((file.glibc?, name.as_path())));
        Self {
            is_complete: !has_unreadable && !files.is_empty() && files.iter().all(|(_, file)| file.is_complete()),
            compiled_for: compiled_for.into_iter().map(|arch| gpu(files, arch, at_best)).collect(),
            current: CURRENT_GPUS.map(|(number, name)| (name, gpu(files, Arch::plain(number), at_best))).into(),
            driver: Need::greatest(files.iter().filter_map(|(_, file)| file.driver.as_ref())),
            glibc: glibcs.min_by_key(|&(release, _)| Reverse(release)),
            bytes_by_code: most_first(by_code),
            bytes_by_file: most_first(by_file),
            verdicts: archs.iter().map(|&arch| verdict(files, arch, at_best)).collect(),
            findings,
        }
    }
}

/// Goes by the files' own code, and not by that of the libraries which they load.
fn gpu(files: &[(PathBuf, Checked)], arch: Arch, at_best: Runs) -> Gpu<'_> {
    let (mut runs, mut lacking, mut unfinished, mut needs) = (None, Vec::new(), Vec::new(), Vec::new());
    for (name, file) in files {
        let Some(answer) = file.own.coverage.on(arch) else { continue };
        // An older driver would not know the GPU at all.
        needs.extend(answer.driver.filter(|need| need.cuda >= first_release_for(arch)));
        if answer.needs_driver_to_finish {
            unfinished.push(name.as_path());
        }
        let of_file = match answer.finding {
            Some(finding) if !finding.is_fault() => Runs::Yes,
            Some(_) => {
                lacking.push(name.as_path());
                answer.runs
            }
            None => answer.runs,
        };
        runs = runs.max(Some(of_file.max(at_best)));
    }
    let of_files = files.iter().filter_map(|(_, file)| file.driver.as_ref());
    let driver = Need::greatest(of_files.chain(&needs)).cloned();
    Gpu { arch, runs: runs.unwrap_or(Runs::Unknown), lacking, unfinished, driver }
}

/// A file without kernels does not make the rest unknown, unless something is wrong with it.
fn verdict(files: &[(PathBuf, Checked)], arch: Arch, at_best: Runs) -> Verdict {
    let all = || files.iter().flat_map(|(_, file)| &file.verdicts).filter(|verdict| verdict.arch == arch);
    let worst = all().filter(|verdict| verdict.has_bearing).map(|verdict| verdict.runs.max(at_best)).max();
    let reason = match worst {
        None => Some("there is no kernel to judge"),
        Some(Runs::Unknown) => Some("of the findings above"),
        Some(_) => None,
    };
    Verdict {
        arch,
        runs: worst.unwrap_or(Runs::Unknown),
        reason: reason.map(String::from),
        driver: Need::greatest(all().filter_map(|verdict| verdict.driver.as_ref())).cloned(),
        needs_driver_to_finish: all().any(|verdict| verdict.needs_driver_to_finish),
        has_bearing: worst.is_some(),
    }
}

fn most_first<K>(bytes: BTreeMap<K, u64>) -> Vec<(K, u64)> {
    let mut sorted = Vec::from_iter(bytes);
    sorted.sort_by_key(|&(_, bytes)| Reverse(bytes));
    sorted
}
