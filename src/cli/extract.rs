//! `cudald extract`

use crate::base::text::show;
use crate::device::{Module, objects};
use crate::formats::{Contents, Elf, Source, Store};
use anyhow::{Context, Result};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

pub(super) fn run(path: &Path, id: &OsStr, output: &Path) -> Result<()> {
    let store = Store::default();
    let file = store.open(path).with_context(|| format!("cannot read {}", show(path)))?;
    let sources = match file.contents() {
        Contents::Archive(archive) => archive.members(&store).flatten().collect(),
        _ => vec![Source::whole(file)],
    };
    let mut modules = sources.into_iter().filter_map(|it| Module::all_in(it, Elf::parse(it.data)?).ok()).flatten();
    let module = modules.find(|module| module.id == id.as_bytes());
    let module = module.with_context(|| format!("{} has no module {}", show(path), show(id)))?;
    std::fs::write(output, objects::for_module(&module)?).with_context(|| format!("cannot write {}", show(output)))
}
