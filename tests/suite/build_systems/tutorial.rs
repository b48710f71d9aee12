//! `docs/tutorial.md`: each command of its sessions is run, and must print what the page shows.

use crate::harness::example::text_of;
use crate::harness::{Bench, Test, tests};

pub fn tests() -> Vec<Test> {
    tests![tutorial: "make cmake"]
}

fn tutorial(t: &Bench) {
    // The checkout may hold what a reader of the tutorial has built.
    t.ok("cp -R $PROJECT/examples .; rm -rf examples/cmake/build; make -C examples/common clean; make -C examples/make clean");
    let page = text_of("docs/tutorial.md");
    let sessions: String = page.split("```console").skip(1).filter_map(|rest| rest.split("\n```").next()).collect();
    let mut changes_of_dir = String::new();
    for step in sessions.split("\n$ ").skip(1) {
        let (command, shown) = step.split_once('\n').unwrap_or((step, ""));
        let run = t.sh(&format!("{changes_of_dir}{command} 2>&1"));
        let shows_failure = shown.contains("error: ") || shown.contains("undefined reference");
        run.check((run.code != Some(0)) == shows_failure, "it should fail exactly if the page shows an error");
        let mut printed = run.stdout.lines();
        for line in shown.lines() {
            run.check(printed.any(|printed| fits(printed, line)), &format!("it should print {line:?}"));
        }
        if command.starts_with("cd ") {
            changes_of_dir += &format!("{command}\n");
        }
    }
    t.load("examples/make/app").expect("answer", "sm_80");
    t.load("examples/cmake/build/app").expect("answer", "sm_80");
}

/// Whether `line` is `pattern`, in which `…` stands for any text.
fn fits(line: &str, pattern: &str) -> bool {
    let Some((start, more)) = pattern.split_once('…') else { return line == pattern };
    line.strip_prefix(start)
        .is_some_and(|rest| (0..=rest.len()).any(|at| rest.get(at..).is_some_and(|end| fits(end, more))))
}
