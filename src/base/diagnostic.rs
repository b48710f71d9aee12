//! Messages to the user: what is wrong, where, why, and what to do.

use anstyle::{AnsiColor, Style};
use std::fmt;

/// How much a finding matters. An error stops the link.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Severity {
    Note,
    Warning,
    Error,
}

/// One finding.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Diagnostic {
    pub severity: Severity,
    pub message: String,
    pub details: Vec<String>,
    pub help: Vec<String>,
    /// It explains a failure that cudald expects, and is withheld if the linker succeeds.
    pub only_on_failure: bool,
}

impl Diagnostic {
    pub(crate) fn new(severity: Severity, message: impl Into<String>) -> Self {
        Self { severity, message: message.into(), details: Vec::new(), help: Vec::new(), only_on_failure: false }
    }

    pub(crate) fn error(message: impl Into<String>) -> Self {
        Self::new(Severity::Error, message)
    }

    pub(crate) fn warning(message: impl Into<String>) -> Self {
        Self::new(Severity::Warning, message)
    }

    /// An explanation to print after the linker's own error.
    pub(crate) fn on_failure(message: impl Into<String>) -> Self {
        Self { only_on_failure: true, ..Self::error(message) }
    }

    /// Adds a line of evidence.
    pub(crate) fn detail(self, line: impl Into<String>) -> Self {
        self.details([line.into()])
    }

    /// Adds lines of evidence.
    pub(crate) fn details(mut self, lines: impl IntoIterator<Item = String>) -> Self {
        self.details.extend(lines);
        self
    }

    /// Adds a line of advice.
    pub(crate) fn help(mut self, line: impl Into<String>) -> Self {
        self.help.push(line.into());
        self
    }

    /// Whether it keeps the linker from running.
    pub(crate) fn stops_link(&self) -> bool {
        self.severity == Severity::Error && !self.only_on_failure
    }

    /// The text, without a final newline.
    pub(crate) fn render(&self, colour: bool) -> String {
        let (word, hue) = match self.severity {
            Severity::Note => ("note", AnsiColor::Cyan),
            Severity::Warning => ("warning", AnsiColor::Yellow),
            Severity::Error => ("error", AnsiColor::Red),
        };
        let style = if colour { hue.on_default().bold() } else { Style::new() };
        let mut lines = vec![format!("cudald: {style}{word}{style:#}: {}", self.message)];
        lines.extend(self.details.iter().map(|line| format!("  {line}")));
        lines.extend(self.help.iter().map(|line| format!("  help: {line}")));
        lines.join("\n")
    }
}

impl fmt::Display for Diagnostic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.render(false))
    }
}

impl From<anyhow::Error> for Diagnostic {
    fn from(error: anyhow::Error) -> Self {
        Self::error(format!("{error:#}"))
    }
}

impl From<super::limits::LimitExceeded> for Diagnostic {
    fn from(error: super::limits::LimitExceeded) -> Self {
        Self::error(error.to_string())
    }
}
