//! The answer for one GPU: a file runs only if its code suits the GPU and the driver, it has no fault,
//! and all that it loads was seen.

use super::device::{ARCHITECTURE, KERNEL, Runs};
use super::driver::{self, Need};
use super::process::Missing;
use super::{Finding, Survey};
use crate::base::Arch;
use crate::base::text::brief_list;

/// The kinds of fault with which a program may still run.
const RISKS: [&str; 4] = ["driver-stub", "runtime-version", "shared-state", "weak-runtime"];

#[derive(Clone)]
pub(crate) struct Verdict {
    pub arch: Arch,
    pub runs: Runs,
    /// Why, where the device code does not tell.
    pub reason: Option<String>,
    /// The oldest driver that loads the code for this GPU.
    pub driver: Option<Need>,
    /// Some of the code is finished by the driver, even if the answer is worse than that.
    pub needs_driver_to_finish: bool,
    /// False if the answer is unknown only for want of kernels.
    pub(super) has_bearing: bool,
}

impl Verdict {
    /// Whether `--strict` lets it pass, faults aside.
    pub(crate) fn is_certain(&self) -> bool {
        self.runs != Runs::Unknown && !self.needs_driver_to_finish
    }
}

/// What was not checked, as a clause.
pub(super) fn gap(findings: &[Finding], missing: &[Missing]) -> Option<String> {
    let first = findings.iter().find(|finding| finding.is_gap)?;
    Some(match first.kind {
        "unread" => "not all of it was read".into(),
        "not-found" => format!("check did not find {}", brief_list(missing.iter().map(|it| &it.soname))),
        _ => "not all of it could be checked".into(),
    })
}

/// Judges each GPU, and adds to `survey` the faults that concern one GPU alone.
pub(super) fn for_each(gpus: &[Arch], survey: &mut Survey) -> Vec<Verdict> {
    // Whether an architecture is missing on a GPU is for the code to tell.
    let faults = survey.findings.iter().filter(|finding| finding.is_fault() && finding.kind != ARCHITECTURE);
    let kinds: Vec<_> = faults.map(|fault| fault.kind).collect();
    let has_old_driver = survey.findings.iter().any(|finding| finding.kind == driver::KIND);
    let gap = gap(&survey.findings, &survey.missing);
    let judge = |&arch: &Arch| {
        let answers: Vec<_> = survey.facts.iter().filter_map(|facts| facts.coverage.on(arch)).collect();
        let by_code = answers.iter().map(|answer| answer.runs).max();
        let needs_driver_to_finish = answers.iter().any(|answer| answer.needs_driver_to_finish);
        // A kernel that the device link has dropped is still in its module.
        let is_linked_at_load = answers.iter().any(|answer| answer.is_linked_at_load);
        let kinds = kinds.iter().filter(|&&kind| kind != KERNEL || !is_linked_at_load);
        let gravest = kinds.map(|kind| if RISKS.contains(kind) { Runs::Unknown } else { Runs::No }).max();
        let of_files = survey.facts.iter().filter_map(|facts| facts.driver.as_ref());
        let driver = Need::greatest(of_files.chain(answers.iter().filter_map(|it| it.driver.as_ref()))).cloned();
        survey.findings.extend(answers.into_iter().filter_map(|answer| answer.finding));
        let too_old = driver.as_ref().and_then(|need| need.fault(survey.driver?));
        let gravest = if too_old.is_some() { Some(Runs::No) } else { gravest };
        if !has_old_driver {
            survey.findings.extend(too_old);
        }
        let (runs, reason) = match (by_code, gravest, &gap) {
            (Some(runs @ Runs::No), ..) | (Some(runs @ Runs::Partly), None | Some(Runs::Unknown), _) => (runs, None),
            (_, Some(runs), _) => (runs, Some("of the faults below".into())),
            (.., Some(gap)) => (Runs::Unknown, Some(gap.clone())),
            (None, ..) => (Runs::Unknown, Some("there is no kernel to judge".into())),
            (Some(runs), ..) => (runs, None),
        };
        let has_bearing = by_code.is_some() || gravest.is_some() || gap.is_some();
        Verdict { arch, runs, reason, driver, needs_driver_to_finish, has_bearing }
    };
    let verdicts = gpus.iter().map(judge).collect();
    // Two GPUs may need the same PTX.
    let mut seen = std::collections::HashSet::new();
    survey.findings.retain(|finding| finding.kind != driver::KIND || seen.insert(finding.diagnostic.message.clone()));
    verdicts
}
