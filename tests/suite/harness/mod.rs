//! Runs each test in a directory of its own, with the real tools, and skips it openly when one
//! of them is missing.

mod bench;
mod kernels;
mod needs;

pub use bench::{Bench, Run};

pub use needs::{LINKERS, TOOLKITS, project_dir};

use libtest_mimic::{Arguments, Trial};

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

/// One test for each linker. Its links choose it with `$FUSE_LD`, or run it as `$LINKER`.
pub fn on_each_linker(name: &str, body: fn(&Bench)) -> Vec<Test> {
    LINKERS.map(|linker| test(format!("{name}::{linker}"), body).needs(&format!("ld.{linker}"))).into()
}

/// One test for each of [`TOOLKITS`].
pub fn on_each_toolkit(name: &str, body: fn(&Bench)) -> Vec<Test> {
    TOOLKITS.map(|toolkit| test(format!("{name}::{toolkit}"), body).needs(toolkit)).into()
}

impl Test {
    /// Adds needs, separated by spaces: programs, folders of `.toolkits`, or `gpu`. The first
    /// toolkit and the first `ld.*` among them become the test's own.
    pub fn needs(mut self, needs: &str) -> Self {
        self.needs.extend(needs.split_whitespace().map(str::to_owned));
        self
    }
}

/// Runs groups of tests, each under its name.
pub fn run(groups: Vec<(&str, Vec<Test>)>) -> ! {
    let forbid_skips = std::env::var_os("CUDALD_TEST_FULL").is_some();
    let mut trials = Vec::new();
    for (group, tests) in groups {
        for Test { name, needs, body } in tests {
            let missing = needs::first_missing(&needs);
            let skip = missing.as_ref().is_some_and(|need| need == "gpu" || !forbid_skips);
            let kind = missing.as_ref().map_or(String::new(), |need| format!("needs {need}"));
            let trial = Trial::test(format!("{group}::{name}"), move || match missing {
                Some(need) => Err(format!("{need} is missing").into()),
                None => {
                    body(&Bench::new(&needs));
                    Ok(())
                }
            });
            trials.push(trial.with_ignored_flag(skip).with_kind(kind));
        }
    }
    libtest_mimic::run(&Arguments::from_args(), trials).exit()
}
