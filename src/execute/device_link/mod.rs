//! Carrying out a [`DeviceJob`]: from the cache, by the direct engine, or by `nvcc -dlink`.

mod clock;
mod container;
mod deliver;
mod direct;
mod embed;
mod key;
mod messages;
mod nvlink;
mod progress;
mod site;
mod stub;
mod thin;
mod verify;

pub(crate) use deliver::deliver;
pub(super) use thin::as_rewrite;

use super::builder::{BuildError, Made};
use super::cache::Cache;
use super::steps;
use crate::base::settings::{Engine, Settings};
use crate::base::text::{path, prefixed, show};
use crate::device::objects;
use crate::host::process;
use crate::plan::recipe::OUTPUT;
use crate::plan::{DeviceJob, Evidence, Origin, Recipe, Request, Step};
use crate::toolkit::listing::{Commands, Listing};
use crate::toolkit::nvcc;
use anyhow::{Context, Result, ensure};
use clock::Clock;
use key::Key;
use messages::failure;
use progress::Progress;
use site::{Linked, Site};
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

/// Makes the device link in `dir`, or finds it in the cache.
pub(super) fn make(job: &DeviceJob, dir: &Path, settings: &Settings) -> Result<Made, BuildError> {
    let engine = settings.engine;
    let is_thin = settings.thin_lto && engine == Engine::Direct && thin::applies_to(job);
    progress::watch(|progress| {
        DeviceLink { job, dir, engine, is_thin, progress, clock: &Clock::start(), evidence: Evidence::new() }
            .make(settings)
    })
}

/// One device link under way.
struct DeviceLink<'j, 'a> {
    job: &'j DeviceJob<'a>,
    dir: &'j Path,
    engine: Engine,
    is_thin: bool,
    progress: &'j Progress,
    clock: &'j Clock,
    evidence: Evidence,
}

impl<'a> DeviceLink<'_, 'a> {
    fn make(mut self, settings: &Settings) -> Result<Made, BuildError> {
        let path = self.dir.join(OUTPUT);
        let key = Key::of(self.job, self.engine, self.is_thin)?;
        let cache = key.and_then(|_| open_cache(settings).inspect_err(|why| self.note_cache(format!("{why:#}"))).ok());
        self.progress.begin("waiting for another link of the same code", 0);
        let mut entry = cache.as_ref().zip(key).and_then(|(cache, key)| cache.entry(&key));
        if let (Some(cache), Some(entry)) = (&cache, &mut entry) {
            if let Some((object, note)) = entry.read() {
                self.evidence = serde_json::from_slice(&note).unwrap_or_default();
                self.evidence.remove("cubins_reused");
                thin::note_all_reused(&mut self.evidence);
                self.note_cache("hit".into());
                fs::hard_link(entry.path(), &path).or_else(|_| steps::write(&path, object.data()))?;
                cache.count_saved(self.clock.report(&mut self.evidence));
                return Ok(Made { path, evidence: self.evidence, messages: Vec::new() });
            }
            self.note_cache("miss".into());
        }

        let linked = self.link(cache.as_ref());
        let saved = self.clock.report(&mut self.evidence);
        let stored = match (&linked, &mut entry) {
            // The cache would swallow nvlink's messages next time, so such a result stays out of it.
            (Ok((object, messages)), Some(entry)) if messages.is_empty() => {
                entry.write(object, serde_json::Value::from(self.evidence.clone()).to_string().as_bytes())
            }
            _ => None,
        };
        if let Some(cache) = &cache {
            cache.count_saved(saved);
            if stored.is_none() {
                cache.trim();
            }
        }
        let (object, messages) = linked?;
        if stored.is_none_or(|stored| fs::hard_link(stored, &path).is_err()) {
            steps::write(&path, &object)?;
        }
        Ok(Made { path, evidence: self.evidence, messages })
    }

    fn note_cache(&mut self, outcome: String) {
        tracing::debug!("cache: {outcome}");
        self.evidence.insert("cache".into(), outcome.into());
    }

    /// The object, and what the user would have heard from nvlink.
    fn link(&mut self, cache: Option<&Cache>) -> Result<(Vec<u8>, Vec<u8>), BuildError> {
        let job = self.job;
        let linked = match &job.origin {
            Origin::Injected(recipe) => self.link_injected(recipe, cache)?,
            Origin::Requested(request) => self.link_requested(request, cache)?,
        };
        let mut object = linked.object.ok_or_else(|| failure(job, &linked.messages))?;
        // What the user's own device link lacks, it would lack with nvcc too.
        let Origin::Injected(recipe) = &job.origin else { return Ok((object, linked.messages)) };
        verify::verify(job, &object).map_err(|error| failure(job, error.to_string().as_bytes()))?;
        if !recipe.exported.is_empty() {
            objects::hide_all_but(&mut object, &recipe.exported);
        }
        Ok((object, Vec::new()))
    }

    fn link_injected(&mut self, recipe: &Recipe<'a>, cache: Option<&Cache>) -> Result<Linked> {
        let (job, dir) = (self.job, self.dir);
        let call = job.nvcc_call(recipe)?;
        call.staging.iter().try_for_each(|step| steps::run(step, dir))?;
        let nvcc = || nvcc_in(dir, &call.command);
        let nvcc_with = |options: &[std::ffi::OsString]| {
            let mut command = nvcc();
            command.args(options);
            command
        };
        let commands = || {
            let listing = Listing::ask(nvcc_with, dir, ".".as_ref()).context("nvcc -dryrun fails")?;
            let commands = listing.device_link().filter(|(_, rest)| rest.is_empty());
            anyhow::Ok(commands.context("nvcc would run other steps than nvlink, fatbinary and the host compiler")?.0)
        };
        let result = self.check_direct().and_then(|()| {
            let commands = supply_libnvvm(job, commands()?, dir, dir)?;
            self.link_directly(&commands, dir, cache)
        });
        self.evidence.insert("engine".into(), if result.is_ok() { "direct" } else { "nvcc" }.into());
        result.or_else(|reason| {
            tracing::debug!("nvcc does the device link: {reason:#}");
            self.evidence.insert("engine_reason".into(), format!("{reason:#}").into());
            self.progress.begin("running nvcc -dlink", 0);
            link_with_nvcc(nvcc(), &dir.join(OUTPUT)).with_context(|| format!("cannot run {}", show(&job.toolkit.nvcc)))
        })
    }

    /// An error leaves this device link to nvcc, on the user's own line.
    fn link_requested(&mut self, request: &Request, cache: Option<&Cache>) -> Result<Linked> {
        self.check_direct()?;
        let mut commands = request.commands.clone();
        // The user's output appears only when it is complete.
        commands.stub.pop();
        commands.stub.push(self.dir.join("stub.o").into());
        if request.supplies_libnvvm {
            commands = supply_libnvvm(self.job, commands, Path::new(""), self.dir)?;
        }
        self.link_directly(&commands, Path::new(""), cache)
    }

    fn check_direct(&self) -> Result<()> {
        ensure!(self.engine == Engine::Direct, "CUDALD_ENGINE asks for nvcc");
        Ok(())
    }

    /// Whatever goes wrong with the parts, the whole link has the last word.
    fn link_directly(&mut self, commands: &Commands, cwd: &Path, cache: Option<&Cache>) -> Result<Linked> {
        let site = Site {
            toolkit: self.job.toolkit,
            commands,
            cwd,
            dir: self.dir,
            cache,
            progress: self.progress,
            clock: self.clock,
        };
        if self.is_thin {
            match thin::link(&site, self.job, &mut self.evidence) {
                Ok(linked) => return Ok(linked),
                Err(reason) => thin::note_whole(&reason, &mut self.evidence),
            }
        }
        direct::link(&site, &ids(self.job), &mut self.evidence)
    }
}

fn open_cache(settings: &Settings) -> Result<Cache> {
    ensure!(!settings.dry_run, "not used in a dry run");
    Cache::open(settings)
}

fn ids<'a>(job: &DeviceJob<'a>) -> Vec<&'a [u8]> {
    job.modules.iter().map(|module| module.id).chain(job.runtime_module).collect()
}

/// Points nvlink, which runs in `cwd`, to a directory in `dir` with a libnvvm that is not where nvcc says.
fn supply_libnvvm(job: &DeviceJob, mut commands: Commands, cwd: &Path, dir: &Path) -> Result<Commands> {
    const OPTION: &str = "-nvvmpath=";
    let nvvm = dir.join("nvvm");
    for word in commands.nvlinks.iter_mut().flatten() {
        let Some(named) = word.as_bytes().strip_prefix(OPTION.as_bytes()).map(|named| cwd.join(path(named))) else {
            continue;
        };
        let Some(libnvvm) = job.toolkit.misplaced_libnvvm(&named) else { break };
        let staging = [
            Step::MakeDir("nvvm/lib64".into()),
            Step::Symlink { target: libnvvm, link: "nvvm/lib64/libnvvm.so".into() },
            Step::Symlink { target: named.join("libdevice"), link: "nvvm/libdevice".into() },
        ];
        if !nvvm.exists() {
            staging.iter().try_for_each(|step| steps::run(step, dir))?;
        }
        *word = prefixed(OPTION, nvvm.strip_prefix(cwd).unwrap_or(&nvvm));
    }
    Ok(commands)
}

fn nvcc_in(dir: &Path, words: &[std::ffi::OsString]) -> Command {
    let mut command = nvcc::command(&dir.join(&words[0]));
    command.arg0(&words[0]).args(&words[1..]).current_dir(dir).env("TMPDIR", ".");
    command
}

fn link_with_nvcc(mut nvcc: Command, output: &Path) -> Result<Linked> {
    let _ = fs::remove_file(output);
    let run = process::capture(&mut nvcc)?;
    let mut messages = [run.stdout, run.stderr].concat();
    let object = fs::read(output).ok().filter(|_| run.status.success());
    if object.is_none() {
        messages.extend(format!("\nnvcc -dlink made no object ({})", run.status).bytes());
    }
    Ok(Linked { object, messages })
}
