//! Shows that a repair lost nothing, against the link mended by hand and against the plain link.

use super::{Bench, Run};
use cudald::testing::{Loss, Trait, Traits};
use std::fs;
use std::time::SystemTime;

/// Copying a larger output would slow its test.
const LARGEST_REMEMBERED: u64 = 32_000_000;

/// The kinds of trait that a rule changes on purpose.
pub fn changed_by(rule: &str) -> &'static [Trait] {
    match rule {
        "shrink" => &[Trait::Kernels, Trait::Modules],
        "weak-runtime" => &[Trait::Exports],
        "driver-stub" => &[Trait::RunPath],
        _ => &[],
    }
}

/// What the file `before` has and `after` lacks.
#[track_caller]
pub fn losses(before: &[u8], after: &[u8], excused: &[Trait]) -> Vec<Loss> {
    let [before, after] = [before, after].map(|file| Traits::of(file).expect("an ELF file"));
    before.lost_in(&after, excused)
}

/// The test's last link without cudald that made an output.
pub(super) struct PlainLink {
    command: String,
    output: Vec<u8>,
    time: SystemTime,
}

/// The first command of a script, and the file after its `-o`.
fn first_link(script: &str) -> Option<(&str, &str)> {
    let command = script.split([';', '\n']).next()?.trim();
    Some((command, command.rsplit_once(" -o ")?.1.split(' ').next()?))
}

impl Bench {
    /// Shows that `output` has all that `by_hand` gives. That is a link without `-o` and without cudald.
    #[track_caller]
    pub fn loses_nothing(&self, output: &str, by_hand: &str) {
        self.loses_only(output, by_hand, &[]);
    }

    /// As [`Self::loses_nothing`], for a repair that changes the `excused` kinds of trait on purpose.
    #[track_caller]
    pub fn loses_only(&self, output: &str, by_hand: &str, excused: &[Trait]) {
        let run = self.ok(&format!("{by_hand} -o by-hand"));
        let lost = losses(&self.read("by-hand"), &self.read(output), excused);
        run.check(lost.is_empty(), &format!("{output} should have all that this link gives: {lost:#?}"));
        fs::remove_file(self.path("by-hand")).unwrap();
    }

    /// Remembers the output of `LINK`, and compares it with that of a later `cudald LINK` on the same files.
    pub(super) fn lost_against_the_plain_link(&self, run: &Run, started: SystemTime) -> Option<Vec<Loss>> {
        let (command, output) = first_link(&run.script)?;
        let modified = |name: &str| fs::metadata(self.path(name)).and_then(|file| file.modified()).ok();
        let file = fs::metadata(self.path(output)).ok()?;
        if !file.is_file() || file.len() > LARGEST_REMEMBERED || modified(output) < Some(started) {
            return None;
        }
        let bytes = fs::read(self.path(output)).ok()?;
        Traits::of(&bytes)?;
        let mut plain = self.plain_link.lock().unwrap();
        if !run.script.contains("cudald") {
            *plain = Some(PlainLink { command: command.to_owned(), output: bytes, time: SystemTime::now() });
            return None;
        }
        let plain = plain.take_if(|plain| command.ends_with(&format!("cudald {}", plain.command)))?;
        let has_new_input = command.split(' ').any(|word| word != output && modified(word) > Some(plain.time));
        if has_new_input || run.log.len() != 1 {
            return None;
        }
        let rules = run.rewrites().into_iter().map(|rewrite| rewrite["rule"].as_str().unwrap());
        Some(losses(&plain.output, &bytes, &Vec::from_iter(rules.flat_map(changed_by).copied())))
    }
}
