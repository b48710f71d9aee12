//! The direct engine: the toolkit's own nvlink and registration stub, without nvcc's detour through hex text.
//!
//! nvcc has the host compiler assemble the fatbin from a listing, which takes most of its time.
//! Here the registration stub is compiled around a placeholder, and the fatbin put in afterwards.
//! Nothing in this depends on the release, only on the form of nvcc's commands and of that listing.

use super::container::Container;
use super::embed::with_fatbin;
use super::key::Key;
use super::nvlink::{self, Nvlink, Outcome};
use super::site::{Linked, Site, replace};
use super::stub::{self, EMBEDDED};
use crate::formats::Store;
use crate::host::jobs::Workers;
use crate::plan::Evidence;
use anyhow::{Context, Result, ensure};
use std::fs;
use std::io::Read;

/// Runs the site's commands. `expected` is the list of modules that nvlink will probably report; a
/// right guess lets the stub compile while nvlink runs.
pub(super) fn link(site: &Site, expected: &[&[u8]], evidence: &mut Evidence) -> Result<Linked> {
    let commands = site.commands;
    let nvlinks = keyed_runs(site);
    let workers = Workers::acquire(nvlinks.len() + 1);
    let guess = (workers.count > 1 && !commands.have_debug_stub()).then(|| stub::module_list(expected));

    site.progress.begin("running nvlink for each architecture", nvlinks.len());
    // The stub takes as long as a large nvlink run, so it starts first.
    let first_nvlink = usize::from(guess.is_some());
    let results = workers.map(first_nvlink + nvlinks.len(), |task| match task.checked_sub(first_nvlink) {
        Some(index) => (None, Some(nvlinks[index].run(site))),
        None => (guess.as_deref().map(|modules| stub::for_modules(site, modules)), None),
    });
    let (early_stubs, runs): (Vec<_>, Vec<_>) = results.into_iter().unzip();
    let runs = runs.into_iter().flatten().collect::<Result<Vec<Outcome>>>()?;
    let messages = runs.iter().flat_map(|run| &run.messages).copied().collect();
    if runs.iter().any(|run| !run.succeeded) {
        return Ok(Linked { object: None, messages });
    }
    let reused = runs.iter().filter(|run| run.is_reused).count();
    evidence.extend((reused > 0).then(|| ("cubins_reused".into(), reused.into())));

    site.progress.begin("packing the cubins", 0);
    let modules = &runs[0].modules;
    ensure!(runs.iter().all(|run| run.modules == *modules), "the targets differ in their modules");
    let early_stub =
        early_stubs.into_iter().flatten().next().filter(|_| guess.as_ref() == Some(modules)).transpose()?;
    let fatbin_file = site.own_file("linked.fatbin");
    let container = Container::of(&commands.fatbinary, site.cwd).filter(|_| site.toolkit.version.is_tested());
    let mut fatbinary = commands.fatbinary.clone();
    fatbinary.retain(|word| !word.as_encoded_bytes().starts_with(b"--create="));
    let pack = || site.run_ok(&replace(&fatbinary, EMBEDDED, "--create=", &fatbin_file));
    let results = workers.map(2, |task| match task {
        0 if container.is_none() => pack().map(|_| None),
        1 if early_stub.is_none() => stub::for_modules(site, modules).map(Some),
        _ => Ok(None),
    });
    let late_stub = results.into_iter().collect::<Result<Vec<_>>>()?.pop().flatten();
    let compiled = early_stub.or(late_stub).context("no registration stub was compiled")?;
    let object = match container {
        Some(container) => with_fatbin(&compiled, container.size(), |object| container.write(object))?,
        None => {
            let mut fatbin = fs::File::open(site.cwd.join(fatbin_file))?;
            let size = fatbin.metadata()?.len() as usize;
            with_fatbin(&compiled, size, |object| Ok(fatbin.read_to_end(object).map(drop)?))?
        }
    };
    Ok(Linked { object: Some(object), messages })
}

/// Each architecture's key holds only the code that nvlink takes for it.
fn keyed_runs(site: &Site) -> Vec<Nvlink> {
    let (tools, files, store) = (Key::new(site.toolkit), site.inputs(), Store::default());
    let key_of = |words| {
        let mut key = tools.clone();
        site.add_options(&mut key, words);
        key.add_inputs(&files, &store, nvlink::selection_of(words));
        key.finish()
    };
    site.commands
        .nvlinks
        .iter()
        .map(|words| Nvlink { words: words.clone(), key: site.cache.map(|_| key_of(words)) })
        .collect()
}
