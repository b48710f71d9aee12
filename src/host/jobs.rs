//! Running tasks side by side, within the cores and make's job slots.

use super::signals::registry;
use crate::base::settings::variable;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Condvar, Mutex, OnceLock, PoisonError};
use std::thread;

/// The right to run some tasks at once. Dropping it returns make's tokens.
pub(crate) struct Workers {
    pub count: usize,
    /// How many of the registry's tokens are its own.
    tokens: usize,
}

impl Workers {
    /// Up to `wanted` workers, without waiting: the first runs on this link's own slot.
    pub(crate) fn acquire(wanted: usize) -> Self {
        if wanted < 2 {
            return Self { count: 1, tokens: 0 };
        }
        let wanted = wanted.min(cores());
        let (count, tokens) = match jobserver() {
            Some(server) => {
                let held = &mut registry().tokens;
                let before = held.len();
                held.extend((1..wanted).map_while(|_| server.try_acquire().ok()?));
                (held.len() - before + 1, held.len() - before)
            }
            // make before 4.4 withholds its pipe from ordinary recipes, but still says `-jN`.
            None => (wanted.min(make_job_limit().unwrap_or(wanted)).max(1), 0),
        };
        Self { count, tokens }
    }

    /// Calls `task` with each number below `tasks`, and returns the results in that order.
    pub(crate) fn map<T: Send>(&self, tasks: usize, task: impl Fn(usize) -> T + Sync) -> Vec<T> {
        let next = AtomicUsize::new(0);
        let work = || -> Vec<(usize, T)> {
            let taken = std::iter::repeat_with(|| next.fetch_add(1, Relaxed));
            taken.take_while(|&index| index < tasks).map(|index| (index, task(index))).collect()
        };
        let mut results = thread::scope(|scope| {
            let spawn = |_| thread::Builder::new().spawn_scoped(scope, work).ok();
            let helpers: Vec<_> = (1..self.count.min(tasks)).filter_map(spawn).collect();
            let mut results = work();
            for helper in helpers {
                results.extend(helper.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
            }
            results
        });
        results.sort_by_key(|&(index, _)| index);
        results.into_iter().map(|(_, result)| result).collect()
    }

    /// As [`Self::map`], for tasks that occupy `threads[task]` workers each, or all if there are fewer.
    pub(crate) fn map_weighted<T: Send>(&self, threads: &[usize], task: impl Fn(usize) -> T + Sync) -> Vec<T> {
        struct Occupied<'a>(&'a (Mutex<usize>, Condvar), usize);
        impl Drop for Occupied<'_> {
            fn drop(&mut self) {
                let (free, freed) = self.0;
                *free.lock().unwrap_or_else(PoisonError::into_inner) += self.1;
                freed.notify_all();
            }
        }
        let pool = (Mutex::new(self.count), Condvar::new());
        self.map(threads.len(), |index| {
            let ((free, freed), weight) = (&pool, threads[index].min(self.count));
            let free = free.lock().unwrap_or_else(PoisonError::into_inner);
            *freed.wait_while(free, |free| *free < weight).unwrap_or_else(PoisonError::into_inner) -= weight;
            let _occupied = Occupied(&pool, weight);
            task(index)
        })
    }
}

impl Drop for Workers {
    fn drop(&mut self) {
        if self.tokens > 0 {
            let held = &mut registry().tokens;
            held.truncate(held.len().saturating_sub(self.tokens));
        }
    }
}

/// How many cores this process may use.
pub(crate) fn cores() -> usize {
    thread::available_parallelism().map_or(1, usize::from)
}

fn jobserver() -> Option<&'static jobserver::Client> {
    static SERVER: OnceLock<Option<jobserver::Client>> = OnceLock::new();
    // SAFETY: the descriptors are checked to be pipes and then duplicated. This happens once, before
    // anything runs side by side, so cudald has no pipe of its own that could be mistaken for make's.
    SERVER.get_or_init(|| unsafe { jobserver::Client::from_env_ext(true) }.client.ok()).as_ref()
}

fn make_job_limit() -> Option<usize> {
    let flags = variable("MAKEFLAGS")?.into_string().ok()?;
    flags.split(' ').find_map(|flag| flag.strip_prefix("-j")?.parse().ok())
}
