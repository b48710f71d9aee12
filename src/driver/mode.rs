//! All that mending, the dry run and the audit do differently.

use crate::base::settings::Settings;
use crate::base::text::show;
use crate::execute::{BuildError, Builder};
use crate::formats::{Elf, File};
use crate::plan::{Line, Making, Observations, Plan, Planned, Premise, Trial};
use crate::report;
use std::collections::BTreeSet;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Mode {
    Mend,
    /// Runs no link, and prints a script.
    DryRun,
    /// Runs only the link as given, and reports what would change.
    Audit,
}

impl Mode {
    pub(super) fn of(settings: &Settings) -> Self {
        match (settings.dry_run, settings.audit) {
            (true, _) => Self::DryRun,
            (false, true) => Self::Audit,
            (false, false) => Self::Mend,
        }
    }

    /// Whether this mode runs a trial of `line`.
    pub(super) fn links(self, line: &Line) -> bool {
        self == Self::Mend || self == Self::Audit && line.is_none()
    }

    /// Records an answer in place of a trial of `line` that is not run.
    pub(super) fn assume(self, premise: &Premise, line: Line, seen: &mut Observations) {
        let trial = match seen.trials.get(&None) {
            // The link as given tells more than a guess.
            Some(as_given) if self == Self::Audit => as_given.clone(),
            _ => Trial::NotRun,
        };
        seen.trials.insert(line, trial);
        if self == Self::DryRun {
            report::dry_run::print_assumption(premise);
        }
    }

    /// Whether this mode makes `planned`. Only mending makes all: the others make what they cannot plan without.
    fn makes(self, planned: &Planned, plan: &Plan) -> bool {
        let is_unpredictable = |it: &Planned| it.artifact.job().is_some_and(|job| job.unpredictable.is_some());
        match (self, planned.artifact.shrinks(), planned.artifact.job()) {
            (Self::Mend, ..) => true,
            // A dry run gives the size of each smaller copy whose original it has.
            (Self::DryRun, Some((original, _)), _) => original.path.exists(),
            (Self::DryRun, None, Some(_)) => is_unpredictable(planned),
            (Self::DryRun, None, None) => plan.is_provisional() || plan.artifacts.iter().any(is_unpredictable),
            (Self::Audit, None, None) => plan.is_provisional(),
            (Self::Audit, ..) => false,
        }
    }

    /// Makes the artifacts of `plan`. Returns whether one is not what the plan took it to be.
    pub(super) fn make_artifacts(self, plan: &Plan, builder: &mut Builder, seen: &mut Observations) -> bool {
        let mut is_outdated = plan.is_provisional();
        for planned in &plan.artifacts {
            let identity = planned.artifact.identity();
            if seen.artifacts.contains_key(&identity) || !self.makes(planned, plan) {
                continue;
            }
            let reason = planned.artifact.job().and_then(|job| job.unpredictable);
            if let (Self::DryRun, Some(reason), []) = (self, reason, &seen.device_links[..]) {
                report::note(format!("this dry run has to run nvlink, because {reason}"));
            }
            let making = match builder.make(planned) {
                Ok(_) => Making::Made,
                Err(BuildError::DeviceLink(failure)) => {
                    tracing::debug!("the device link failed: {}", failure.output.join("; "));
                    seen.device_links.push(failure);
                    Making::NotLinked(seen.device_links.len() - 1)
                }
                Err(BuildError::Other(cause)) => {
                    tracing::debug!("cannot make {}: {}", show(&planned.artifact.label), cause.message);
                    Making::Failed(cause)
                }
            };
            let is_made = matches!(making, Making::Made);
            seen.artifacts.insert(identity, making);
            if !is_made {
                return true;
            }
            is_outdated |= differs_from_preview(planned);
        }
        is_outdated
    }

    /// Tells the user of the final plan. A dry run's script says the same by itself.
    pub(super) fn report(self, plan: &Plan, is_counted: bool, settings: &Settings) {
        if is_counted {
            report::count(plan, settings);
        }
        match self {
            Self::Mend => report::announce(plan, settings),
            Self::Audit => report::audit(plan, settings),
            Self::DryRun => {}
        }
    }
}

fn differs_from_preview(planned: &Planned) -> bool {
    let (Some(preview), true) = (planned.contents, planned.artifact.is_computed()) else { return false };
    let differs = File::open(&planned.path()).map_or(true, |made| host_symbols(&made) != host_symbols(preview));
    if differs {
        tracing::debug!("{} differs from its preview", show(&planned.artifact.label));
    }
    differs
}

/// What an object means to a host link: each symbol, and whether it is defined there.
fn host_symbols(file: &File) -> BTreeSet<(&[u8], bool)> {
    let symbols = Elf::parse(file.data()).into_iter().flat_map(Elf::symbols);
    symbols
        .filter(|symbol| symbol.name != b"_GLOBAL_OFFSET_TABLE_")
        .map(|symbol| (symbol.name, symbol.is_defined()))
        .collect()
}
