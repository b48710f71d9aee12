//! Messages to the user: what is wrong, where, why, and what to do.

use anstyle::{AnsiColor, Style};
use std::fmt;

/// How much a finding matters. A rule's error says why a link cannot be mended.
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
    /// cudald does not run the link.
    pub stops_link: bool,
}

impl Diagnostic {
    pub(crate) fn new(severity: Severity, message: impl Into<String>) -> Self {
        let (details, help) = Default::default();
        Self { severity, message: message.into(), details, help, only_on_failure: false, stops_link: false }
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

    /// Makes it stop the link. That is only for an output that the user asked for and cannot have.
    pub(crate) fn refusal(self) -> Self {
        Self { severity: Severity::Error, stops_link: true, ..self }
    }

    /// Whether it is said after the link, whose result decides how.
    pub(crate) fn follows_link(&self) -> bool {
        self.only_on_failure || self.severity == Severity::Error && !self.stops_link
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
