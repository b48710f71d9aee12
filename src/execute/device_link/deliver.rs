//! Putting the result of `nvcc -dlink` where nvcc would have put it.

use super::super::builder::Made;
use crate::base::text::show;
use crate::toolkit::listing::Commands;
use anyhow::{Context, Result};
use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

/// Gives the output of `commands` the contents of `made`, whole or not at all. Returns what the
/// tools have to say. After an error nvcc should run, to succeed or to fail in its own words.
pub(crate) fn deliver(made: &Made, commands: &Commands, is_temporary: bool) -> Result<Vec<u8>> {
    let output = commands.output();
    let placed = if is_temporary { fs::hard_link(&made.path, output) } else { copy(&made.path, output) };
    placed.with_context(|| format!("cannot write {}", show(output)))?;
    Ok(made.messages.clone())
}

fn copy(from: &Path, to: &Path) -> io::Result<()> {
    if to.symlink_metadata().is_ok_and(|meta| !meta.is_file()) {
        return Err(io::Error::other("it is no regular file"));
    }
    // The assembler removes it too. Renaming over it would have ext4 write to disk at once.
    let _ = fs::remove_file(to);
    let mut builder = tempfile::Builder::new();
    builder.prefix(".cudald-").permissions(Permissions::from_mode(0o666));
    let mut file = None;
    let unfinished = crate::host::process::Temporary::new(|| {
        let (made, path) = builder.tempfile_in(to.with_file_name("."))?.keep()?;
        file = Some(made);
        Ok(path)
    })?;
    io::copy(&mut File::open(from)?, &mut file.ok_or(io::ErrorKind::NotFound)?)?;
    fs::rename(unfinished.path(), to)
}
