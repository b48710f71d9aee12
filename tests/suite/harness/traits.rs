//! Shows that a repair lost nothing, against the link mended by hand and against the plain link.

use super::{Bench, Run};
use cudald::testing::{Loss, Trait, Traits};
use std::fs;
use std::time::SystemTime;

/// A larger output would slow its test.
const LARGEST_COMPARED: u64 = 32_000_000;

/// Signs of a script that does more than link, and of a link that leaves traces or may wait for input.
const UNREPEATABLE: [&str; 11] =
    [";", "\n", "|", "&", "<", ">", " -B", "PATH=", "Map", "dependency-file", "save-temps"];

/// The kinds of trait that a rule changes on purpose.
pub fn changed_by(rule: &str) -> &'static [Trait] {
    match rule {
        "shrink" => &[Trait::Kernels, Trait::Modules],
        "stale-device-link" => &[Trait::Kernels],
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

    /// Compares the output of a mended `cudald LINK` with that of `LINK`: the test's own earlier one, or a forced one.
    pub(super) fn lost_against_the_plain_link(&self, run: &Run, started: SystemTime) -> Option<Vec<Loss>> {
        let (command, output) = first_link(&run.script)?;
        let modified = |name: &str| fs::metadata(self.path(name)).and_then(|file| file.modified()).ok();
        let file = fs::metadata(self.path(output)).ok()?;
        if !file.is_file() || file.len() > LARGEST_COMPARED || modified(output) < Some(started) {
            return None;
        }
        let bytes = fs::read(self.path(output)).ok()?;
        Traits::of(&bytes)?;
        let mut remembered = self.plain_link.lock().unwrap();
        if !run.script.contains("cudald") {
            *remembered = Some(PlainLink { command: command.to_owned(), output: bytes, time: SystemTime::now() });
            return None;
        }
        if run.log.len() != 1 || run.log[0]["audit"] == true {
            return None;
        }
        let is_current = |plain: &PlainLink| {
            command.ends_with(&format!("cudald {}", plain.command))
                && !command.split(' ').any(|word| word != output && modified(word) > Some(plain.time))
        };
        let plain = match remembered.take() {
            Some(plain) if is_current(&plain) => plain.output,
            _ => self.forced_link(&run.script, output)?,
        };
        let rules = run.rewrites().into_iter().map(|rewrite| rewrite["rule"].as_str().unwrap());
        Some(losses(&plain, &bytes, &Vec::from_iter(rules.flat_map(changed_by).copied())))
    }

    /// What the link in `[SETTINGS] cudald LINK` would have given, had the linker found the toolkit and ignored its errors.
    fn forced_link(&self, script: &str, output: &str) -> Option<Vec<u8>> {
        let (settings, link) = script.split_once("cudald ")?;
        let is_repeatable = settings.split_whitespace().all(|word| word.contains('='))
            && !UNREPEATABLE.iter().any(|text| script.contains(text));
        let prefix = match link.split(' ').next()? {
            _ if !is_repeatable => return None,
            "ld" | "$LINKER" => "",
            "gcc" | "g++" | "gfortran" | "clang" | "clang++" | "aarch64-linux-gnu-g++" => "-Wl,",
            _ => return None,
        };
        let link = link.replace(&format!(" -o {output}"), " -o ../forced");
        let dirs = if self.path("cuda").exists() { "-Lcuda/lib" } else { "-L$CUDA_LIB" };
        let script = format!("{settings}{link} {dirs} {prefix}--unresolved-symbols=ignore-all {prefix}-zmuldefs");
        let run = self.command("bash").args(["-c", &script]).output().unwrap();
        if run.status.success() { fs::read(self.beside("forced")).ok() } else { None }
    }
}
