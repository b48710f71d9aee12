//! Shrinking files one by one, or measuring what that would save.

use super::savings::{self, Savings};
use crate::base::text::{count, show};
use crate::base::{Arch, Diagnostic};
use crate::device::fatbin::{Fatbin, Kind};
use crate::device::module::{LINKED_CODE, MODULE_CODE, fatbins_in};
use crate::device::shrink::{Policy, loaded_on};
use crate::execute::shrink::{Input, left_as_it_is, verify};
use crate::formats::{File, FileKind, Store};
use crate::host::jobs::Workers;
use anyhow::{Context, Result};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::time::Duration;

/// The most bytes of files that are shrunk side by side. A larger file has all workers to itself.
const BYTES_AT_ONCE: usize = 32_000_000;

/// The name of each kind of image that some fatbin has.
type Images = BTreeMap<(Kind, Arch), String>;

/// What is to be done to every file.
pub(super) struct Job {
    pub policy: Policy,
    pub is_dry: bool,
}

/// What came of one file or of many.
#[derive(Default)]
pub(super) struct Outcome {
    pub before: u64,
    pub after: u64,
    pub images_before: Images,
    pub images_after: Images,
    /// Those of the listed GPUs that have some code.
    pub served: BTreeSet<Arch>,
    pub warnings: Vec<Diagnostic>,
    pub savings: Savings,
}

impl Outcome {
    pub(super) fn add(&mut self, other: Self) {
        self.before += other.before;
        self.after += other.after;
        self.images_before.extend(other.images_before);
        self.images_after.extend(other.images_after);
        self.served.extend(other.served);
        self.warnings.extend(other.warnings);
        self.savings.add(other.savings);
    }

    /// For a file that stays as it is.
    pub(super) fn unchanged(size: u64) -> Self {
        Self { before: size, after: size, ..Self::default() }
    }
}

/// One file of a directory or a wheel.
pub(super) struct Task {
    /// What the user calls it.
    pub name: PathBuf,
    pub from: PathBuf,
    pub to: PathBuf,
    pub size: u64,
}

/// Whether the file that `reader` starts may hold device code. A thin archive's members are files of their own.
pub(super) fn is_binary(reader: impl Read) -> io::Result<bool> {
    let mut head = Vec::new();
    reader.take(8).read_to_end(&mut head)?;
    Ok(FileKind::of(&head) == FileKind::Elf || head == object::archive::MAGIC)
}

/// A bar on stderr, if that is a terminal.
pub(super) fn progress(doing: &'static str, bytes: u64) -> ProgressBar {
    let style = ProgressStyle::with_template("{spinner} {msg} {wide_bar} {decimal_bytes} of {decimal_total_bytes}");
    let bar = ProgressBar::new(bytes).with_message(doing).with_finish(ProgressFinish::AndClear);
    bar.set_style(style.expect("the template is right"));
    bar.enable_steady_tick(Duration::from_millis(100));
    bar
}

fn fatbins<'a>(input: &Input<'a>) -> Vec<Fatbin<'a>> {
    input.elves().flat_map(|elf| fatbins_in(elf, LINKED_CODE).chain(fatbins_in(elf, MODULE_CODE))).collect()
}

fn images(fatbins: &[Fatbin]) -> Images {
    fatbins.iter().flat_map(|fatbin| &fatbin.images).map(|image| ((image.kind, image.arch), image.name())).collect()
}

impl Job {
    /// Shrinks the one file that the user named. Nothing is written if it cannot be shrunk.
    pub(super) fn with_progress(&self, from: &Path, to: &Path) -> Result<Outcome> {
        let task = Task { name: from.into(), from: from.into(), to: to.into(), size: fs::metadata(from)?.len() };
        let _bar = progress("shrinking", task.size);
        let (outcome, is_written) = self.shrink(&task)??;
        if !self.is_dry {
            if !is_written {
                fs::copy(from, to)?;
            }
            fs::set_permissions(to, fs::metadata(from)?.permissions())?;
        }
        Ok(outcome)
    }

    /// Shrinks many files, and tells for each whether a copy was written. One that cannot be shrunk gets a warning.
    pub(super) fn each(&self, tasks: &[Task]) -> Result<Vec<(Outcome, bool)>> {
        let bar = progress("shrinking", tasks.iter().map(|task| task.size).sum());
        let workers = Workers::acquire(tasks.len());
        let weights: Vec<_> =
            tasks.iter().map(|it| (it.size as usize).div_ceil(BYTES_AT_ONCE / workers.count)).collect();
        let results = workers.map_weighted(&weights, |index| {
            let task = &tasks[index];
            let result = self.shrink(task).unwrap_or_else(|cause| {
                let warnings = vec![left_as_it_is(&show(&task.name), &cause)];
                Ok((Outcome { warnings, ..Outcome::unchanged(task.size) }, false))
            });
            bar.inc(task.size);
            result.with_context(|| format!("cannot write the copy of {}", show(&task.name)))
        });
        results.into_iter().collect()
    }

    /// The outer error is the input's, and the inner the output's.
    fn shrink(&self, task: &Task) -> Result<io::Result<(Outcome, bool)>> {
        let store = Store::default();
        let file = store.insert(File::open(&task.from)?.called(task.name.clone()));
        let input = Input::whole(file, &store)?;
        let mut outcome = Outcome::unchanged(task.size);
        if input.is_without_device_code() && !input.is_thin() {
            return Ok(Ok((outcome, false)));
        }

        let old = fatbins(&input);
        outcome.images_before = images(&old);
        let shrinking = input.on_its_own(&self.policy);
        for &gpu in &self.policy.gpus {
            let lacking = old.iter().filter(|it| !it.images.is_empty() && loaded_on(it, gpu).is_none()).count();
            if old.iter().any(|fatbin| loaded_on(fatbin, gpu).is_some()) {
                outcome.served.insert(gpu);
            }
            if lacking > 0 {
                let (name, all) = (show(&task.name), count(old.len(), "fatbin"));
                outcome
                    .warnings
                    .push(Diagnostic::warning(format!("{name} had no code for {gpu} in {lacking} of {all}")));
            }
        }
        if self.is_dry {
            let (savings, warnings) = savings::measure(&input, &shrinking, &outcome.images_before)?;
            outcome.savings = savings;
            outcome.warnings.extend(warnings);
            return Ok(Ok((outcome, false)));
        }

        match input.write(&shrinking, &task.to)? {
            Ok(warnings) => outcome.warnings.extend(warnings),
            Err(error) => return Ok(Err(error)),
        }
        file.release(file.data());
        let copy = store.open(&task.to)?;
        let checked = Input::whole(copy, &store).and_then(|new| verify(&input, &new, &shrinking).map(|()| new));
        let new = checked.context("the copy failed its check")?;
        outcome.images_after = images(&fatbins(&new));
        if new.device_bytes() == input.device_bytes() && !input.is_thin() {
            return Ok(Ok((outcome, false)));
        }
        outcome.after = copy.data().len() as u64;
        Ok(Ok((outcome, true)))
    }
}
