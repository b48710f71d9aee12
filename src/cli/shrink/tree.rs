//! A copy of a directory, with its modes, times and links, in which the binaries and wheels are shrunk.

use super::file::{Job, Outcome, Task, is_binary};
use super::wheel;
use crate::base::text::show;
use crate::execute::shrink::left_as_it_is;
use anyhow::{Context, Result, bail};
use std::collections::HashMap;
use std::fs::{self, Metadata};
use std::io;
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::{Path, PathBuf};
use walkdir::WalkDir;

/// Copies `dir` to `draft`.
pub(super) fn shrink(job: &Job, dir: &Path, draft: &Path) -> Result<Outcome> {
    let (mut outcome, mut tasks, mut made) = (Outcome::default(), Vec::new(), Vec::new());
    let (mut first_names, mut hard_links) = (HashMap::<_, PathBuf>::new(), Vec::new());
    let write = |action: &dyn Fn() -> io::Result<()>, from: &Path| {
        if job.is_dry { Ok(()) } else { action().with_context(|| format!("cannot copy {}", show(from))) }
    };
    for entry in WalkDir::new(dir).sort_by_file_name() {
        let from = entry?.into_path();
        let meta = if from == dir { fs::metadata(&from)? } else { fs::symlink_metadata(&from)? };
        let to = draft.join(from.strip_prefix(dir)?);
        if meta.is_symlink() {
            write(&|| symlink(fs::read_link(&from)?, &to), &from)?;
            continue;
        }
        if meta.is_dir() {
            write(&|| fs::create_dir(&to), &from)?;
        } else if !meta.is_file() {
            bail!("{} is no file, directory or link", show(&from));
        } else if let Some(first) = first_names.get(&(meta.dev(), meta.ino())) {
            hard_links.push((first.clone(), to, from));
            continue;
        } else if wheel::is_wheel(&from) {
            outcome.add(wheel::shrink(job, &from, &to).or_else(|cause| {
                write(&|| fs::copy(&from, &to).map(drop), &from)?;
                anyhow::Ok(Outcome {
                    warnings: vec![left_as_it_is(&show(&from), &cause)],
                    ..Outcome::unchanged(meta.len())
                })
            })?);
        } else if fs::File::open(&from).and_then(is_binary).with_context(|| format!("cannot read {}", show(&from)))? {
            tasks.push(Task { name: from.clone(), from: from.clone(), to: to.clone(), size: meta.len() });
        } else {
            write(&|| fs::copy(&from, &to).map(drop), &from)?;
            outcome.add(Outcome::unchanged(meta.len()));
        }
        first_names.insert((meta.dev(), meta.ino()), to.clone());
        made.push((to, meta, from));
    }

    for (task, (of_file, is_written)) in tasks.iter().zip(job.each(&tasks)?) {
        if !is_written {
            write(&|| fs::copy(&task.from, &task.to).map(drop), &task.from)?;
        }
        outcome.add(of_file);
    }
    hard_links.iter().try_for_each(|(first, to, from)| write(&|| fs::hard_link(first, to), from))?;
    // A directory comes after its contents, which its mode may close.
    made.iter().rev().try_for_each(|(to, meta, from)| write(&|| keep_attributes(to, meta), from))?;
    Ok(outcome)
}

/// Python's compiled files are valid only beside sources with the old times.
fn keep_attributes(copy: &Path, old: &Metadata) -> io::Result<()> {
    fs::File::open(copy)?.set_modified(old.modified()?)?;
    fs::set_permissions(copy, old.permissions())
}
