//! `cudald shrink`: a copy of a built file, directory or wheel with less device code.

mod file;
mod savings;
mod tree;
mod wheel;

use crate::base::settings::{Removal, gpu, removal};
use crate::base::text::{list, show, size};
use crate::base::{Arch, Diagnostic};
use crate::device::fold::registration::Fold;
use crate::device::shrink::{Policy, Surroundings};
use crate::execute::shrink;
use crate::host::process::Temporary;
use crate::plan::Shrinking;
use crate::report;
use anyhow::{Context, Result, bail, ensure};
use file::{Job, Outcome};
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

/// Write a copy of a program, library, object, directory or wheel with less device code
///
/// Without an option that says what to do: --remove unused --compress
#[derive(clap::Args)]
pub(super) struct Args {
    /// Keep only the device code that serves these GPUs, such as sm_86,sm_90
    #[arg(long, value_name = "LIST", value_delimiter = ',', value_parser = gpu)]
    arch: Vec<Arch>,
    /// Compress the device code that is not compressed yet
    #[arg(long)]
    compress: bool,
    /// Leave out what no GPU can use (unused), or line and debug information (debug)
    #[arg(long, value_name = "LIST", value_delimiter = ',', value_parser = removal)]
    remove: Vec<Removal>,
    /// Write nothing, and show what each choice would save
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    step: Step,
    #[arg(value_name = "IN")]
    input: PathBuf,
    /// The copy, or a directory to put the copy of a file into
    #[arg(value_name = "OUT")]
    output: Option<PathBuf>,
}

/// What a link knows about one of its inputs. The script of a dry run passes it on.
#[derive(clap::Args)]
struct Step {
    #[arg(long, hide = true)]
    step: bool,
    #[arg(long, hide = true, value_delimiter = ',')]
    members: Vec<u64>,
    #[arg(long, hide = true, value_delimiter = ',')]
    linked: Vec<u64>,
    #[arg(long, hide = true, value_delimiter = ',')]
    linked_for: Vec<Arch>,
    #[arg(long, hide = true, value_delimiter = ',')]
    tables: Vec<String>,
    #[arg(long, hide = true, value_delimiter = ',', value_parser = fold_of_member)]
    folds: Vec<(u64, Fold)>,
}

fn fold_of_member(text: &str) -> Result<(u64, Fold)> {
    let (member, fold) = text.split_once('=').context("it lacks =")?;
    Ok((member.parse()?, fold.parse()?))
}

pub(super) fn run(args: Args, is_dry: bool) -> Result<()> {
    let Args { arch: gpus, compress, remove, dry_run, step, input, output } = args;
    let mut policy = Policy { compress, gpus, remove: remove.into_iter().collect() };
    let output = || output.as_deref().context("cudald shrink needs OUT, or else --dry-run");
    if step.step || !step.members.is_empty() || !step.linked.is_empty() {
        let Step { members, linked, linked_for, tables, folds, .. } = step;
        let around =
            Surroundings { unused_by_host: tables.into_iter().map(Vec::from).collect(), linked_for, folded: [].into() };
        return shrink::run(
            &input,
            &Shrinking { policy, around, members, linked, folds: folds.into_iter().collect() },
            output()?,
        );
    }
    if policy == Policy::default() {
        policy = Policy { compress: true, remove: [Removal::Unused].into(), ..policy };
    }

    ensure!(
        dry_run || is_dry || !policy.removes(Removal::Duplicates),
        "only a link can lead launches to the copy that stays: link again with CUDALD_REMOVE=duplicates"
    );
    let job = Job { policy, is_dry: dry_run || is_dry };
    if job.is_dry {
        let outcome = shrink_any(&job, &input, Path::new(""))?;
        report::print(savings::table(&show(&input), &outcome));
        return Ok(());
    }
    let output = destination(&input, output()?)?;
    // The copy is made beside its place, so that one rename puts it there.
    let beside = || tempfile::Builder::new().prefix(".cudald-").tempdir_in(output.with_file_name(""));
    let cannot_write = || format!("cannot write {}", show(&output));
    let dir = Temporary::new(|| Ok(beside()?.keep())).with_context(cannot_write)?;
    let draft = dir.path().join("draft");
    let outcome = shrink_any(&job, &input, &draft)?;
    fs::rename(&draft, &output).with_context(cannot_write)?;
    report::say(&summary(&show(&input), &outcome));
    Ok(())
}

/// Makes the copy at `draft`, and reports what stayed as it was.
fn shrink_any(job: &Job, input: &Path, draft: &Path) -> Result<Outcome> {
    let outcome = if input.is_dir() {
        tree::shrink(job, input, draft)
    } else if wheel::is_wheel(input) {
        wheel::shrink(job, input, draft)
    } else {
        job.with_progress(input, draft)
    };
    let outcome = outcome.with_context(|| format!("cannot shrink {}", show(input)))?;
    let lacking = list(job.policy.gpus.iter().filter(|gpu| !outcome.served.contains(gpu)));
    if !lacking.is_empty() && !outcome.images_before.is_empty() {
        bail!("{} has no code for {lacking}; it has {}", show(input), list(outcome.images_before.values()));
    }
    outcome.warnings.iter().for_each(|warning: &Diagnostic| report::emit(warning));
    Ok(outcome)
}

/// The absolute path of the copy, which is neither the input nor within it.
fn destination(input: &Path, output: &Path) -> Result<PathBuf> {
    let source = fs::metadata(input).with_context(|| format!("cannot read {}", show(input)))?;
    let output = match input.file_name() {
        Some(name) if output.is_dir() && !source.is_dir() => output.join(name),
        _ => output.to_owned(),
    };
    let in_its_directory = || -> Option<_> {
        let path = std::path::absolute(&output).ok()?;
        Some(path.parent()?.canonicalize().ok()?.join(path.file_name()?))
    };
    let place = output.canonicalize().ok().or_else(in_its_directory);
    let place = place.with_context(|| format!("cannot write {}: its directory does not exist", show(&output)))?;
    let is_input =
        |path: &Path| fs::metadata(path).is_ok_and(|it| (it.dev(), it.ino()) == (source.dev(), source.ino()));
    ensure!(!place.ancestors().any(is_input), "cannot write {}: that would change the input", show(&output));
    if source.is_dir() {
        let is_free = fs::read_dir(&place).map_or(!place.exists(), |mut entries| entries.next().is_none());
        ensure!(is_free, "cannot write {}: it exists, and is no empty directory", show(&output));
    } else {
        ensure!(place.is_file() || !place.exists(), "cannot write {}: it is no regular file", show(&output));
    }
    Ok(place)
}

fn summary(name: &str, outcome: &Outcome) -> String {
    let Outcome { before, after, images_after, .. } = outcome;
    let change = if after < before {
        format!("from {} to {} ({:.2}× smaller)", size(*before), size(*after), *before as f64 / *after as f64)
    } else {
        format!("{} before and {} after", size(*before), size(*after))
    };
    let code = if images_after.is_empty() { "no GPU".into() } else { list(images_after.values()) };
    format!("cudald: shrink: {name}: {change}, with code for {code}")
}
