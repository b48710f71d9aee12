//! What rules ask about a link.

pub(crate) mod advice;
#[cfg(test)]
pub(crate) mod fake;
pub(crate) mod machine;
pub(crate) mod needs;
pub(crate) mod placement;
mod proof;
pub(crate) mod supply;
pub(crate) mod survey;

pub(crate) use machine::Machine;

use crate::base::settings::Settings;
use crate::plan::{DeviceLinkFailure, Line, Observations};
use crate::resolve::Resolution;
use needs::Need;
use std::cell::OnceCell;
use std::ffi::OsString;
use survey::Survey;

/// What the rules see of one round.
pub(crate) struct Context<'a, 'r> {
    pub link: &'r Resolution<'a>,
    pub machine: &'a dyn Machine,
    pub settings: &'r Settings,
    /// The device links that have been tried in vain, oldest first.
    pub failures: &'r [DeviceLinkFailure],
    /// The line as it stood before any rewrite.
    pub original: &'r [OsString],
    line: Line,
    seen: &'r Observations,
    needs: OnceCell<Vec<Need<'a>>>,
    survey: OnceCell<Survey<'a>>,
}

impl<'a, 'r> Context<'a, 'r> {
    /// The context of a line that has not been rewritten.
    pub(crate) fn new(
        link: &'r Resolution<'a>,
        machine: &'a dyn Machine,
        settings: &'r Settings,
        seen: &'r Observations,
    ) -> Self {
        Self {
            link,
            machine,
            settings,
            failures: &seen.device_links,
            original: &link.line.args,
            line: None,
            seen,
            needs: OnceCell::new(),
            survey: OnceCell::new(),
        }
    }

    /// The same for `line`, which was `original`.
    pub(crate) fn rewritten(self, original: &'r [OsString], line: Line) -> Self {
        Self { original, line, ..self }
    }

    /// The unresolved symbols, but for those that a trial of this line has done without.
    pub(crate) fn needs(&self) -> &[Need<'a>] {
        self.needs.get_or_init(|| self.unrefuted(needs::find(self.link)))
    }

    /// Whether the link has device code, one of CUDA's libraries, or a call to one.
    pub(crate) fn has_cuda(&self) -> bool {
        needs::has_cuda(self.link) || self.link.symbols().any(|(name, _)| name.starts_with(b"__cuda"))
    }

    pub(crate) fn survey(&self) -> &Survey<'a> {
        self.survey.get_or_init(|| Survey::of(self.link))
    }
}
