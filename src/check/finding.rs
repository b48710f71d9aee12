//! What `check` has to say about a file.

use crate::base::{Diagnostic, Severity};

/// A fault or a note, with the name of its kind.
#[derive(Clone)]
pub(crate) struct Finding {
    pub kind: &'static str,
    pub diagnostic: Diagnostic,
    /// It is a note that names something which could not be checked.
    pub is_gap: bool,
}

impl Finding {
    pub(super) fn fault(kind: &'static str, diagnostic: Diagnostic) -> Self {
        Self { kind, diagnostic: Diagnostic { severity: Severity::Error, ..diagnostic }, is_gap: false }
    }

    pub(super) fn note(kind: &'static str, diagnostic: Diagnostic) -> Self {
        Self { kind, diagnostic: Diagnostic { severity: Severity::Note, ..diagnostic }, is_gap: false }
    }

    pub(super) fn gap(kind: &'static str, diagnostic: Diagnostic) -> Self {
        Self { is_gap: true, ..Self::note(kind, diagnostic) }
    }

    /// A rule's finding: a note stays one, and all else is a fault.
    pub(super) fn graded(kind: &'static str, diagnostic: Diagnostic) -> Self {
        if diagnostic.severity == Severity::Note { Self::note(kind, diagnostic) } else { Self::fault(kind, diagnostic) }
    }

    pub(crate) fn is_fault(&self) -> bool {
        self.diagnostic.severity == Severity::Error
    }
}

/// The start of a finding, whose severity [`Finding`] sets.
pub(super) fn says(message: impl Into<String>) -> Diagnostic {
    Diagnostic::new(Severity::Note, message)
}
