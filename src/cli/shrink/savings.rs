//! What each choice would save, for `cudald shrink --dry-run`.

use super::file::Outcome;
use crate::base::settings::Removal;
use crate::base::text::{list, size};
use crate::base::{Arch, Diagnostic};
use crate::device::fatbin::Kind;
use crate::device::fold;
use crate::device::module::{LINKED_CODE, fatbins_in};
use crate::device::shrink::{Policy, Role, Surroundings};
use crate::execute::shrink::Input;
use crate::plan::Shrinking;
use anyhow::Result;
use std::collections::{BTreeMap, BTreeSet};

const BAR_WIDTH: u64 = 40;

/// A row of the table.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Choice {
    Remove(Removal),
    Compress,
    Gpu(Arch),
    /// The options as given, together
    Given,
}

/// The bytes that each choice saves, in one file or in many.
#[derive(Default)]
pub(super) struct Savings {
    bytes: BTreeMap<Choice, u64>,
    /// The GPUs that some file has machine code for.
    gpus: BTreeSet<Arch>,
    given: String,
}

impl Savings {
    pub(super) fn add(&mut self, other: Self) {
        other.bytes.into_iter().for_each(|(choice, bytes)| *self.bytes.entry(choice).or_default() += bytes);
        self.gpus.extend(other.gpus);
        self.given = other.given.max(std::mem::take(&mut self.given));
    }
}

fn options(policy: &Policy) -> String {
    let mut options = Vec::new();
    if !policy.gpus.is_empty() {
        options.push(format!("--arch {}", list(&policy.gpus).replace(' ', "")));
    }
    if !policy.remove.is_empty() {
        options.push(format!("--remove {}", list(policy.remove.iter().map(|it| it.name())).replace(' ', "")));
    }
    if policy.compress {
        options.push("--compress".into());
    }
    options.join(" ")
}

impl Choice {
    fn policy(self) -> Option<Policy> {
        match self {
            Self::Remove(removal) => Some(Policy { remove: [removal].into(), ..Policy::default() }),
            Self::Compress => Some(Policy { compress: true, ..Policy::default() }),
            Self::Gpu(gpu) => Some(Policy { gpus: vec![gpu], ..Policy::default() }),
            Self::Given => None,
        }
    }
}

/// Shrinks `input` in memory with each choice. Every GPU is tried, since another file may have code for it.
pub(super) fn measure(
    input: &Input,
    given: &Shrinking,
    images: &BTreeMap<(Kind, Arch), String>,
) -> Result<(Savings, Vec<Diagnostic>)> {
    let (bytes, warnings) = input.saving(given)?;
    let gpus = images.keys().filter(|(kind, _)| *kind == Kind::Sass).map(|(_, arch)| Arch::plain(arch.number));
    let mut savings =
        Savings { bytes: [(Choice::Given, bytes)].into(), gpus: gpus.collect(), given: options(&given.policy) };
    let around = input.on_its_own(&Policy { remove: Removal::ALL.into(), ..Policy::default() }).around;
    let gpus = crate::base::settings::KNOWN_GPUS.map(|number| Choice::Gpu(Arch::plain(number)));
    for choice in Removal::ALL.map(Choice::Remove).into_iter().chain([Choice::Compress]).chain(gpus) {
        let shrinking = choice.policy().map(|policy| Shrinking { policy, around: around.clone(), ..given.clone() });
        if choice == Choice::Remove(Removal::Duplicates) {
            savings.bytes.insert(choice, by_folding(input)?);
            continue;
        }
        savings.bytes.insert(choice, input.saving(shrinking.as_ref().unwrap_or(given))?.0);
    }
    Ok((savings, warnings))
}

/// The most that folding could save. Only the link sees the launch stubs, which may keep a kernel apart.
fn by_folding(input: &Input) -> Result<u64> {
    let fatbins: Vec<_> = input.elves().flat_map(|elf| fatbins_in(elf, LINKED_CODE)).collect();
    let mut saved = 0;
    for (fatbin, folded) in fatbins.iter().zip(fold::copies(&fatbins)).filter(|(_, folded)| !folded.is_empty()) {
        for kept in Policy::default().kept(fatbin, Role::Finished, &Surroundings { folded, ..Default::default() })? {
            saved += kept.entry.bytes.len().saturating_sub(kept.bytes()?.len()) as u64;
        }
    }
    Ok(saved)
}

/// One row for each choice on its own, and a last one for the options as given.
pub(super) fn table(name: &str, outcome: &Outcome) -> String {
    let (Savings { bytes, gpus, given }, total) = (&outcome.savings, outcome.before);
    if bytes.is_empty() {
        return format!("{name}: {}, and no device code that cudald can shrink\n", size(total));
    }
    let shown = bytes.iter().filter(|(choice, _)| !matches!(choice, Choice::Gpu(gpu) if !gpus.contains(gpu)));
    let label = |choice: &Choice| match choice {
        Choice::Remove(Removal::Duplicates) => "a link with CUDALD_REMOVE=duplicates".into(),
        _ => choice.policy().map_or_else(|| format!("this run: {given}"), |it| options(&it)),
    };
    let rows: Vec<_> = shown.map(|(choice, &saved)| (label(choice), saved)).collect();
    let width = rows.iter().map(|(label, _)| label.len()).max().unwrap_or(0);
    let mut text = format!("{name}: {}\n  {:width$}  {:>9}  {:>9}\n", size(total), "choice", "saves", "leaves");
    for (label, saved) in rows {
        let bar = "█".repeat((saved * BAR_WIDTH).div_ceil(total) as usize);
        let (left, share) = (size(total.saturating_sub(saved)), saved * 100 / total);
        text += format!("  {label:width$}  {:>9}  {left:>9}  {share:>2}% {bar}", size(saved)).trim_end();
        text.push('\n');
    }
    text
}
