//! Carrying out a [`DeviceJob`]: from the cache, by the direct engine, or by `nvcc -dlink`.

mod container;
mod direct;
mod embed;
mod key;
mod messages;
mod nvlink;
mod progress;
mod shortcut;
mod site;
mod stub;
mod thin;
mod verify;

pub(super) use thin::as_rewrite;

use super::builder::{BuildError, Builder, Made};
use super::cache::Cache;
use super::steps;
use crate::base::settings::Engine;
use crate::base::text::{path, prefixed, show};
use crate::device::objects;
use crate::host::process;
use crate::plan::recipe::OUTPUT;
use crate::plan::{DeviceJob, Evidence, Origin, Recipe, Request, Step};
use crate::toolkit::listing::{Commands, Listing};
use crate::toolkit::profile::NVCC_VARIABLES;
use anyhow::{Context, Result, ensure};
use key::Key;
use messages::failure;
use progress::Progress;
use shortcut::Shortcut;
use site::{Linked, Site};
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

/// Makes the device link in `dir`, or finds it in the cache.
pub(super) fn make(job: &DeviceJob, dir: &Path, builder: &mut Builder) -> Result<Made, BuildError> {
    let engine = builder.settings.engine;
    let is_thin = builder.settings.thin_lto && engine == Engine::Direct && thin::applies_to(job);
    progress::watch(|progress| {
        DeviceLink { job, dir, engine, is_thin, progress, evidence: Evidence::new() }.make(builder)
    })
}

/// One device link under way.
struct DeviceLink<'j, 'a> {
    job: &'j DeviceJob<'a>,
    dir: &'j Path,
    engine: Engine,
    is_thin: bool,
    progress: &'j Progress,
    evidence: Evidence,
}

impl<'a> DeviceLink<'_, 'a> {
    fn make(mut self, builder: &mut Builder) -> Result<Made, BuildError> {
        let cache = Key::of(self.job, self.engine, self.is_thin)?.and_then(|key| {
            let cache = builder.cache().inspect_err(|reason| self.note_cache(format!("{reason:#}")));
            Some((cache.ok()?, key))
        });
        self.progress.begin("waiting for another link of the same code", 0);
        let claim = match cache.as_ref().map(|(cache, key)| (cache.get_or_claim(key), cache, key)) {
            Some((Ok(entry), cache, key)) => {
                self.note_cache("hit".into());
                if self.is_thin {
                    self.evidence.extend(cache.claim(key).and_then(thin::recall).unwrap_or_default());
                }
                return Ok(Made { path: builder.hold(entry), evidence: self.evidence, messages: Vec::new() });
            }
            Some((Err(claim), ..)) => {
                self.note_cache("miss".into());
                claim
            }
            None => None,
        };

        let linked = self.link(cache.as_ref().map(|(cache, _)| cache));
        let entry = cache.as_ref().and_then(|(cache, key)| match &linked {
            // The cache would swallow nvlink's messages next time, so such a result stays out of it.
            Ok((object, messages)) if messages.is_empty() => cache.put(key, object),
            _ => {
                cache.trim();
                None
            }
        });
        let (object, messages) = linked?;
        if let Some(claim) = claim.filter(|_| self.is_thin && entry.is_some()) {
            thin::remember(claim, &self.evidence);
        }
        let path = match entry {
            Some(entry) => builder.hold(entry),
            None => steps::write(&self.dir.join(OUTPUT), &object).map(|()| self.dir.join(OUTPUT))?,
        };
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
        let commands = || {
            let shortcut = Shortcut { job, recipe, host_compiler: &call.compiler };
            if shortcut.is_known() {
                return shortcut.commands();
            }
            let listing = Listing::parse(&process::capture(nvcc().arg("-dryrun"))?.stderr);
            let commands = listing.device_link().filter(|(_, rest)| rest.is_empty());
            Ok(commands.context("nvcc would run other steps than nvlink, fatbinary and the host compiler")?.0)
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
        let site = Site { toolkit: self.job.toolkit, commands, cwd, dir: self.dir, cache, progress: self.progress };
        if self.is_thin {
            match thin::link(&site, self.job, &mut self.evidence) {
                Ok(linked) => return Ok(linked),
                Err(reason) => thin::note_whole(&reason, &mut self.evidence),
            }
        }
        direct::link(&site, &ids(self.job), &mut self.evidence)
    }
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
    let mut command = process::helper(&dir.join(&words[0]));
    command.arg0(&words[0]).args(&words[1..]).current_dir(dir).env("TMPDIR", ".");
    for name in NVCC_VARIABLES {
        command.env_remove(name);
    }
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
