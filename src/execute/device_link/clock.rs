//! How long a device link takes, and how long it would take with an empty cache.

use crate::base::Arch;
use crate::host::jobs;
use crate::plan::Evidence;
use crate::plan::times::{SECONDS, SECONDS_SAVED, SLOWEST_ARCHITECTURE, SLOWEST_SECONDS};
use std::collections::BTreeMap;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

pub(super) struct Clock {
    start: Instant,
    runs: Mutex<Vec<Run>>,
}

/// One run of nvlink or ptxas, now or in the link that put its result into the cache.
pub(super) struct Run {
    pub target: Arch,
    pub time: Duration,
    pub is_reused: bool,
}

impl Clock {
    pub(super) fn start() -> Self {
        Self { start: Instant::now(), runs: Mutex::default() }
    }

    pub(super) fn add(&self, run: Run) {
        self.runs.lock().unwrap_or_else(PoisonError::into_inner).push(run);
    }

    /// Writes the times into `evidence`, and returns the time saved. For a link that came from the
    /// cache whole, `evidence` has the times of the link that made it.
    pub(super) fn report(&self, evidence: &mut Evidence) -> Duration {
        let runs = self.runs.lock().unwrap_or_else(PoisonError::into_inner);
        let mut by_target = BTreeMap::<_, Duration>::new();
        runs.iter().for_each(|run| *by_target.entry(run.target).or_default() += run.time);
        if let Some((target, time)) = by_target.into_iter().max_by_key(|&(_, time)| time) {
            evidence.insert(SLOWEST_ARCHITECTURE.into(), target.to_string().into());
            evidence.insert(SLOWEST_SECONDS.into(), seconds(time).into());
        }

        // Both are lower bounds, so the saving is never overstated.
        let cores = jobs::cores() as u32;
        let longest = runs.iter().map(|run| run.time).max().unwrap_or_default();
        let spread = runs.iter().map(|run| run.time).sum::<Duration>() / cores;
        let estimate = if runs.iter().any(|run| run.is_reused) { longest.max(spread) } else { Duration::ZERO };
        let recorded = [SECONDS, SECONDS_SAVED].iter().filter_map(|name| evidence.get(*name)?.as_f64()).sum();
        let uncached = Duration::try_from_secs_f64(recorded).unwrap_or_default().max(estimate);

        let elapsed = self.start.elapsed();
        let saved = uncached.saturating_sub(elapsed);
        evidence.insert(SECONDS.into(), seconds(elapsed).into());
        evidence.insert(SECONDS_SAVED.into(), seconds(saved).into());
        saved
    }
}

fn seconds(time: Duration) -> f64 {
    time.as_millis() as f64 / 1000.0
}
