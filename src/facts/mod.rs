//! What rules ask about a link.

pub(crate) mod advice;
pub(crate) mod doubt;
#[cfg(test)]
pub(crate) mod fake;
pub(crate) mod machine;
pub(crate) mod needs;
pub(crate) mod placement;
pub(crate) mod supply;
pub(crate) mod survey;

pub(crate) use doubt::{Trials, TriedLink};
pub(crate) use machine::Machine;

use crate::base::settings::Settings;
use crate::plan::{DeviceLinkFailure, Doubt};
use crate::resolve::Resolution;
use doubt::Needs;
use needs::Need;
use std::cell::{Cell, OnceCell};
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
    trials: &'r Trials,
    /// What a rule has asked that only a link can answer.
    question: Cell<Option<Doubt>>,
    needs: OnceCell<Needs<'a>>,
    survey: OnceCell<Survey<'a>>,
}

impl<'a, 'r> Context<'a, 'r> {
    /// The context of a line that has not been rewritten.
    pub(crate) fn new(
        link: &'r Resolution<'a>,
        machine: &'a dyn Machine,
        settings: &'r Settings,
        trials: &'r Trials,
    ) -> Self {
        Self {
            link,
            machine,
            settings,
            failures: &trials.device_links,
            original: &link.line.args,
            trials,
            question: Cell::new(None),
            needs: OnceCell::new(),
            survey: OnceCell::new(),
        }
    }

    /// The same for a line that was `original`.
    pub(crate) fn rewritten_from(self, original: &'r [OsString]) -> Self {
        Self { original, ..self }
    }

    /// The unresolved symbols that are certain to be needed, or that the linker has shown to be.
    pub(crate) fn needs(&self) -> &[Need<'a>] {
        &self.sorted_needs().certain
    }

    pub(crate) fn survey(&self) -> &Survey<'a> {
        self.survey.get_or_init(|| Survey::of(self.link))
    }
}
