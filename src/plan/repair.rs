//! What a rule proposes, and the record of it once it is applied.

use super::{Change, LastingFix, Premise};
use crate::base::Diagnostic;
use crate::base::text::size;
use serde_json::{Map, Value};
use std::ffi::OsString;

/// Facts behind a rewrite, as the log gives them.
pub(crate) type Evidence = Map<String, Value>;

/// A rule's proposal. It covers every site of its fault.
pub(crate) struct Repair<'a> {
    pub premise: Premise,
    pub summary: String,
    pub evidence: Value,
    /// They must not overlap.
    pub changes: Vec<Change<'a>>,
    pub lasting_fix: LastingFix,
    pub remarks: Vec<Diagnostic>,
}

impl<'a> Repair<'a> {
    /// A repair whose premise is certain, and that has no warning.
    pub(crate) fn new(summary: String, evidence: Value, changes: Vec<Change<'a>>, lasting_fix: LastingFix) -> Self {
        Self { premise: Premise::Certain, summary, evidence, changes, lasting_fix, remarks: Vec::new() }
    }

    pub(crate) fn resting_on(self, premise: Premise) -> Self {
        Self { premise, ..self }
    }

    pub(crate) fn with_warning(mut self, warning: Option<Diagnostic>) -> Self {
        self.remarks.extend(warning);
        self
    }
}

/// A repair that has been applied.
#[derive(Clone, Debug)]
pub(crate) struct Rewrite {
    pub rule: &'static str,
    pub summary: String,
    pub evidence: Evidence,
    pub removed: Vec<OsString>,
    pub added: Vec<OsString>,
    pub lasting_fix: LastingFix,
}

impl Rewrite {
    /// Its summary, with the sizes that only making its artifacts has shown.
    pub(crate) fn headline(&self) -> String {
        match ["bytes_before", "bytes_after"].map(|name| self.evidence.get(name)?.as_u64()) {
            [Some(before), Some(after)] => format!("{} (from {} to {})", self.summary, size(before), size(after)),
            _ => self.summary.clone(),
        }
    }

    /// A rewrite whose changes are yet to be recorded.
    pub(crate) fn new(rule: &'static str, summary: String, evidence: Evidence, lasting_fix: LastingFix) -> Self {
        Self { rule, summary, evidence, removed: Vec::new(), added: Vec::new(), lasting_fix }
    }
}
