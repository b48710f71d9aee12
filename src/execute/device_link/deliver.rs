//! Putting the result of the user's own device link where nvcc would have put it.

use super::super::builder::Made;
use super::site;
use crate::base::text::show;
use crate::host::process::Temporary;
use crate::toolkit::listing::Commands;
use anyhow::{Context, Result, ensure};
use std::fs::{self, File};
use std::io;
use std::path::Path;

/// The name of what is made of a device link whose last step, the stub's compile, is left for [`deliver`].
pub(super) const PREVIEW: &str = "preview.o";

/// Whether the host compiler would put a new file at `output`. It may write into anything else that is there.
pub(super) fn can_replace(output: &Path) -> bool {
    output.symlink_metadata().map_or(true, |meta| meta.is_file() && meta.len() > 0)
}

/// Makes the output of `commands`, whole or not at all, and returns what the tools have to say.
/// After an error nvcc should run, to succeed or to fail in its own words.
pub(crate) fn deliver(made: &Made, commands: &Commands, is_temporary: bool) -> Result<Vec<u8>> {
    let output = commands.output();
    if made.path.ends_with(PREVIEW) {
        let run = site::run(commands, &commands.stub, Path::new(""), &made.path.with_file_name(""))?;
        ensure!(run.status.success(), "the host compiler fails on the registration stub");
        return Ok([&made.messages[..], &run.stdout, &run.stderr].concat());
    }
    let placed = if is_temporary { fs::hard_link(&made.path, output) } else { Err(io::ErrorKind::Unsupported.into()) };
    placed.or_else(|_| copy(&made.path, output)).with_context(|| format!("cannot write {}", show(output)))?;
    Ok(made.messages.clone())
}

fn copy(from: &Path, to: &Path) -> io::Result<()> {
    // The assembler removes it too. Renaming over it would have ext4 write to disk at once.
    let _ = fs::remove_file(to);
    let name = to.with_file_name(format!(".cudald-{}", std::process::id()));
    let unfinished = Temporary::new(|| File::create_new(&name).map(|_| name))?;
    io::copy(&mut File::open(from)?, &mut File::options().write(true).open(unfinished.path())?)?;
    fs::rename(unfinished.path(), to)
}
