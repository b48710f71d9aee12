//! A line on the terminal while a device link takes long.

use crate::base::settings::variable;
use std::io::{self, IsTerminal, Write};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

const QUIET_AT_FIRST: Duration = Duration::from_secs(2);
const REFRESH: Duration = Duration::from_millis(250);
const ERASE_LINE: &str = "\r\x1b[K";

/// What a device link is doing.
#[derive(Default)]
pub(super) struct Progress(Mutex<Phase>);

#[derive(Default)]
struct Phase {
    activity: &'static str,
    done: usize,
    /// Zero if the work cannot be counted.
    total: usize,
}

impl Progress {
    /// Starts a phase of `total` steps.
    pub(super) fn begin(&self, activity: &'static str, total: usize) {
        *self.phase() = Phase { activity, done: 0, total };
    }

    pub(super) fn step(&self) {
        self.phase().done += 1;
    }

    fn phase(&self) -> MutexGuard<'_, Phase> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn line(&self, elapsed: Duration) -> String {
        let Phase { activity, done, total } = *self.phase();
        let count = if total > 0 { format!(", {done} of {total} done") } else { String::new() };
        format!("cudald: device link: {activity}{count} ({} s)", elapsed.as_secs())
    }
}

/// Runs `work`. On a terminal its progress shows after two seconds, and is erased at the end.
pub(super) fn watch<T>(work: impl FnOnce(&Progress) -> T) -> T {
    let progress = &Progress::default();
    if !io::stderr().is_terminal() || variable("TERM").is_none_or(|term| term == "dumb") {
        return work(progress);
    }
    let start = Instant::now();
    // A closed terminal must not fail a link.
    let draw = |line: &str| _ = io::stderr().write_all(format!("{ERASE_LINE}{line}").as_bytes());
    thread::scope(|scope| {
        // Dropping the sender ends the display, also in a panic.
        let (_working, done) = mpsc::channel::<()>();
        let _ = thread::Builder::new().spawn_scoped(scope, move || {
            let is_working_after = |time| done.recv_timeout(time) == Err(RecvTimeoutError::Timeout);
            if is_working_after(QUIET_AT_FIRST) {
                draw(&progress.line(start.elapsed()));
                while is_working_after(REFRESH) {
                    draw(&progress.line(start.elapsed()));
                }
                draw("");
            }
        });
        work(progress)
    })
}
