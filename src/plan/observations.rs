//! What the real tools have shown about one link. Planning reads it, and only the driver's loop adds to it.

use super::{Artifact, DeviceLinkFailure, Premise};
use crate::base::Diagnostic;
use crate::base::text::{demangle, os};
use crate::device::traits::Traits;
use crate::formats::File;
use crate::toolkit::listing::Listing;
use foldhash::{HashMap, HashSet};
use std::ffi::OsString;
use std::rc::Rc;

/// The arguments of a rewritten line, or `None` for the line as given.
pub(crate) type Line = Option<Vec<OsString>>;

#[derive(Default)]
pub(crate) struct Observations {
    pub trials: HashMap<Line, Trial>,
    /// By [`Artifact::identity`].
    pub artifacts: HashMap<u64, Making>,
    /// The device links that failed, oldest first.
    pub device_links: Vec<DeviceLinkFailure>,
    /// What `nvcc -dryrun` lists for a line; `None` where nvcc refuses it.
    pub listings: HashMap<Vec<OsString>, Option<Rc<Listing>>>,
}

/// The result of a link that was run with its messages held back.
#[derive(Clone)]
pub(crate) enum Trial {
    /// The mode runs no such link, so every premise about it is taken to hold.
    NotRun,
    /// With the linker's messages.
    Failed(String),
    Linked(Rc<TrialOutput>),
}

/// What the file that a trial wrote is like.
#[derive(Default)]
pub(crate) struct TrialOutput {
    /// The symbols that the loader would miss in it and in its libraries.
    pub unresolved: HashSet<Vec<u8>>,
    /// Each module of its process registers.
    pub registers: bool,
    /// Its bytes, which outlast the next link.
    pub file: Option<File>,
}

impl TrialOutput {
    pub(crate) fn traits(&self) -> Option<Traits<'_>> {
        Traits::of(self.file.as_ref()?.data())
    }
}

/// How the making of an artifact ended.
pub(crate) enum Making {
    Made,
    /// The device code is at fault. It is the index in [`Observations::device_links`].
    NotLinked(usize),
    Failed(Diagnostic),
}

impl Observations {
    /// Whether `premise` holds for `line`; `None` until a trial tells.
    pub(crate) fn verdict(&self, premise: &Premise, line: &Line) -> Option<bool> {
        match (premise, self.trials.get(line)) {
            (Premise::Certain, _) => Some(true),
            (_, Some(trial)) => Some(trial.shows(premise)),
            // A rewrite may bring new references to a symbol, but takes none away.
            (Premise::Needed(_), None) if self.trials.values().any(|trial| trial.shows(premise)) => Some(true),
            (_, None) => None,
        }
    }

    /// Why the device link `artifact` failed, if it was tried and did.
    pub(crate) fn failure_of(&self, artifact: &Artifact) -> Option<&DeviceLinkFailure> {
        let &Making::NotLinked(index) = self.artifacts.get(&artifact.identity())? else { return None };
        self.device_links.get(index)
    }
}

impl Trial {
    fn shows(&self, premise: &Premise) -> bool {
        match (premise, self) {
            (Premise::Certain, _) | (_, Self::NotRun) | (Premise::Unregistered, Self::Failed(_)) => true,
            (Premise::Needed(symbol), Self::Failed(messages)) => {
                messages.contains(&*os(symbol).to_string_lossy()) || messages.contains(&demangle(symbol))
            }
            (Premise::LinkFails((_, matches)), Self::Failed(messages)) => matches(messages),
            (Premise::Needed(symbol), Self::Linked(output)) => output.unresolved.contains(symbol),
            (Premise::LeftUndefined((_, matches)), Self::Linked(output)) => {
                output.unresolved.iter().any(|symbol| matches(symbol))
            }
            (Premise::Unregistered, Self::Linked(output)) => !output.registers,
            (Premise::LinkFails(_), Self::Linked(_)) | (Premise::LeftUndefined(_), Self::Failed(_)) => false,
        }
    }
}
