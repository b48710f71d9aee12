//! `shared-state`: libraries share what each should have to itself, or the reverse.
//!
//! The link that brings them together cannot mend that. What is proved is a warning, and what is
//! only possible is a note, which `cudald check` alone prints.

mod launchers;
mod nvshmem;

use super::Rule;
use crate::base::{Diagnostic, Severity};
use crate::facts::Context;
use crate::plan::Finding;
use crate::resolve::Process;
use launchers::Scope;

pub(super) const RULE: Rule = Rule { review, ..Rule::named("shared-state") };

fn review(context: &Context) -> Vec<Finding> {
    let process = context.link.process();
    let findings = launchers::interposed(process, Scope::NoCommonGpu).into_iter().chain(nvshmem::copies(process));
    super::certain(findings.filter(|finding| finding.severity != Severity::Note))
}

/// The warnings and notes about `process`.
pub(crate) fn in_process(process: &Process) -> Vec<Diagnostic> {
    launchers::interposed(process, Scope::AnyGpuLost).into_iter().chain(nvshmem::copies(process)).collect()
}
