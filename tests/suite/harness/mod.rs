//! Runs each test in a directory of its own, with the real tools, and skips it openly when one
//! of them is missing.

mod bench;
pub mod checks;
pub mod example;
mod fixtures;
mod kernels;
pub mod mock;
mod needs;
pub mod own_tests;
pub mod samples;
pub mod traits;

pub use bench::{Bench, Run};
pub use needs::{LINKERS, TOOLKITS, fetched, project_dir};

use libtest_mimic::{Arguments, Trial};
use std::io::Write;
use std::time::Instant;

fn is_set(variable: &str) -> bool {
    std::env::var_os(variable).is_some()
}

/// Whether a test that loops may take fewer turns: in the quick run, unless that is a part of the full one.
pub fn is_quick() -> bool {
    is_set("CUDALD_TEST_QUICK") && !is_set("CUDALD_TEST_FULL")
}

/// A test and what it needs.
pub struct Test {
    name: String,
    needs: Vec<String>,
    body: Box<dyn FnOnce(&Bench) + Send>,
}

/// A test that needs gcc, g++, GNU ld and some toolkit with nvcc.
pub fn test(name: impl Into<String>, body: impl FnOnce(&Bench) + Send + 'static) -> Test {
    Test { name: name.into(), needs: Vec::new(), body: Box::new(body) }
}

/// Tests named after their functions.
macro_rules! tests {
    ($($function:ident $(: $needs:expr)?),* $(,)?) => {
        vec![$($crate::harness::test(stringify!($function), $function)$(.needs($needs))?),*]
    };
}
pub(crate) use tests;

/// The tests of these modules, each named after its module.
macro_rules! groups {
    ($($module:ident),* $(,)?) => {
        Vec::from_iter([$($crate::harness::group(stringify!($module), $module::tests())),*].into_iter().flatten())
    };
}
pub(crate) use groups;

pub fn group(module: &str, tests: Vec<Test>) -> Vec<Test> {
    tests.into_iter().map(|test| Test { name: format!("{module}::{}", test.name), ..test }).collect()
}

/// One test for each linker. Its links choose it with `$FUSE_LD`, or run it as `$LINKER`.
pub fn on_each_linker(name: &str, body: fn(&Bench)) -> Vec<Test> {
    LINKERS.map(|linker| test(format!("{name}::{linker}"), body).needs(&format!("ld.{linker}"))).into()
}

/// One test for each of [`TOOLKITS`].
pub fn on_each_toolkit(name: &str, body: fn(&Bench)) -> Vec<Test> {
    TOOLKITS.map(|toolkit| test(format!("{name}::{toolkit}"), body).needs(toolkit)).into()
}

/// Keeps `tests` out of the quick run.
pub fn full_only(tests: Vec<Test>) -> Vec<Test> {
    tests.into_iter().map(|test| test.needs(needs::FULL)).collect()
}

impl Test {
    /// Adds needs, separated by spaces: programs, absolute paths, folders of `.toolkits`, `gpu`, or
    /// `full` to stay out of the quick run. The first toolkit and the first `ld.*` among them
    /// become the test's own.
    pub fn needs(mut self, needs: &str) -> Self {
        self.needs.extend(needs.split_whitespace().map(str::to_owned));
        self
    }
}

pub fn run(tests: Vec<Test>) -> ! {
    let forbid_skips = is_set("CUDALD_TEST_FULL");
    let mut trials = Vec::new();
    for Test { name, needs, body } in tests {
        let fits_quick_run = needs::fit_the_quick_run(&needs);
        if fits_quick_run && is_set("CUDALD_TEST_REST") {
            continue;
        }
        let missing = needs::first_missing(&needs);
        let is_left_out = !fits_quick_run && is_set("CUDALD_TEST_QUICK");
        let skip = is_left_out || missing.as_ref().is_some_and(|need| need == "gpu" || !forbid_skips);
        let kind = match &missing {
            _ if is_left_out => "needs --full".to_owned(),
            Some(need) => format!("needs {need}"),
            None => String::new(),
        };
        let trial = Trial::test(name.clone(), move || match missing {
            Some(need) => Err(format!("{need} is missing").into()),
            None => {
                let start = Instant::now();
                body(&Bench::new(&needs));
                note_time(&name, start);
                Ok(())
            }
        });
        trials.push(trial.with_ignored_flag(skip).with_kind(kind));
    }
    let mut arguments = Arguments::from_args();
    if let Some(filters) = arguments.filter.take_if(|filter| filter.contains(',')) {
        trials.retain(|trial| filters.split(',').any(|filter| trial.name().contains(filter)));
    }
    libtest_mimic::run(&arguments, trials).exit()
}

/// Adds a test's seconds to the file that `CUDALD_TEST_TIMES` names.
fn note_time(name: &str, start: Instant) {
    let Some(path) = std::env::var_os("CUDALD_TEST_TIMES") else { return };
    let mut file = std::fs::File::options().create(true).append(true).open(path).unwrap();
    file.write_all(format!("{:.2} {name}\n", start.elapsed().as_secs_f64()).as_bytes()).unwrap();
}
