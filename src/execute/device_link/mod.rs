//! Carrying out a [`DeviceJob`]: from the cache, by the direct engine, or by `nvcc -dlink`.

mod clock;
mod deliver;
mod direct;
mod headers;
mod key;
mod messages;
mod nvcc;
mod pack;
mod progress;
mod ptx;
mod schedule;
mod site;
mod stub;
mod stub_key;
mod task;
mod thin;
mod verify;

pub(crate) use deliver::deliver;
pub(super) use thin::as_rewrite;

use super::builder::{BuildError, Made};
use super::cache::{Cache, Entry, Watch};
use super::steps;
use crate::base::settings::{Engine, Settings};
use crate::base::text::show;
use crate::device::objects;
use crate::formats::{Elf, File};
use crate::plan::recipe::OUTPUT;
use crate::plan::{DeviceJob, Evidence, Origin};
use crate::toolkit::nvlink::Role;
use anyhow::{Context, Result, anyhow, ensure};
use clock::Clock;
use key::Keys;
use messages::failure;
use nvcc::OwnNvcc;
use progress::Progress;
use site::{Linked, Site};
use std::fs;
use std::path::Path;
use task::Task;

/// How many modules had their PTX compiled one by one, and how many of those came from the cache.
const PTX_MODULES: &str = "ptx_modules";
const PTX_MODULES_REUSED: &str = "ptx_modules_reused";

/// Makes the device link in `dir`, or finds it in the cache.
pub(super) fn make(job: &DeviceJob, dir: &Path, settings: &Settings) -> Result<Made, BuildError> {
    let clock = &Clock::start();
    progress::watch(|progress| {
        let made = Made { path: dir.join(OUTPUT), evidence: Evidence::new(), messages: Vec::new() };
        let is_thin = settings.thin_lto && settings.engine == Engine::Direct && thin::applies_to(job);
        let nvcc = OwnNvcc::staged(job, dir)?;
        DeviceLink { job, dir, settings, nvcc, is_thin, progress, clock, made }.make()
    })
}

/// One device link under way.
struct DeviceLink<'j, 'a> {
    job: &'j DeviceJob<'a>,
    dir: &'j Path,
    settings: &'j Settings,
    /// Only for a device link of cudald's own. After an error in the user's, nvcc runs on the user's line.
    nvcc: Option<OwnNvcc<'j>>,
    is_thin: bool,
    progress: &'j Progress,
    clock: &'j Clock,
    made: Made,
}

impl DeviceLink<'_, '_> {
    fn make(mut self) -> Result<Made, BuildError> {
        let cwd = if self.nvcc.is_some() { self.dir } else { Path::new("") };
        let cache = self.open_cache();
        let commands = match nvcc::commands(self.job, self.nvcc.as_ref(), cache.as_ref().ok(), cwd, self.dir) {
            Ok(commands) => commands,
            Err(reason) => {
                self.finish(Err(reason))?;
                self.clock.report(&mut self.made.evidence);
                return Ok(self.made);
            }
        };
        let cache = match commands.are_self_contained() {
            true => cache,
            false => Err(anyhow!("not used, since an option may name further files")),
        };
        let cache = cache.inspect_err(|reason| self.note("cache", format!("{reason:#}"))).ok();
        let (toolkit, dir, progress, clock) = (self.job.toolkit, self.dir, self.progress, self.clock);
        let (watch, stub_key) = (Watch::new(dir), Default::default());
        let site =
            Site { toolkit, commands: &commands, cwd, dir, cache: cache.as_ref(), watch, progress, clock, stub_key };
        let result = self.reuse_or_link(&site);
        let saved = clock.report(&mut self.made.evidence);
        if let Some(cache) = cache {
            cache.count_saved(saved);
        }
        result.map(|()| self.made)
    }

    fn note(&mut self, name: &str, value: impl Into<serde_json::Value>) {
        let value = value.into();
        tracing::debug!("{name}: {}", value.as_str().map_or(value.to_string(), str::to_owned));
        self.made.evidence.insert(name.into(), value);
    }

    fn open_cache(&self) -> Result<Cache> {
        ensure!(!self.settings.dry_run, "not used in a dry run");
        Cache::open(self.settings)
    }

    fn reuse_or_link(&mut self, site: &Site) -> Result<(), BuildError> {
        let keys = Keys::of(site);
        let (job, method) = (self.job, format!("{:?} {}", self.settings.engine, self.is_thin));
        // Only the compiler itself writes through a link or to a device as it would under nvcc.
        let is_stub_ours = stub::is_plain(site) && deliver::can_replace(&site.cwd.join(site.commands.output()));
        self.progress.begin("waiting for another link of the same code", 0);
        let find_entry = || site.cache?.entry(&keys.whole(site, job, &method)?);
        let mut entry = if is_stub_ours && keys.may_be_stored { find_entry() } else { None };
        if let Some(entry) = &mut entry
            && self.reuse(entry)?
        {
            return Ok(());
        }
        if site.cache.is_some() {
            self.note("cache", "miss");
        }

        let linked = self.link(site, &keys, is_stub_ours);
        let object = self.finish(linked);
        if is_stub_ours && !keys.may_be_stored {
            entry = find_entry();
            // This counts the miss, or a hit if a link beside this one did the work.
            entry.as_mut().map(Entry::read);
        }
        // The cache would swallow nvlink's messages next time, so such a result stays out of it.
        let is_storable = self.made.messages.is_empty() && self.made.path.ends_with(OUTPUT) && self.is_unchanged(site);
        match (&object, &mut entry) {
            (Ok(object), Some(entry)) if is_storable => {
                let mut note = self.made.evidence.clone();
                self.clock.report(&mut note);
                entry.write(object, serde_json::Value::from(note).to_string().as_bytes());
            }
            _ => _ = site.cache.map(Cache::trim),
        }
        object.map(drop)
    }

    /// Takes the object from `entry`, if that is sound. The link gets a name of its own for it, which
    /// outlasts the cache.
    fn reuse(&mut self, entry: &mut Entry) -> Result<bool> {
        let Some((object, note)) = entry.read() else { return Ok(false) };
        fs::hard_link(entry.path(), &self.made.path).or_else(|_| steps::write(&self.made.path, object.data()))?;
        let evidence = &mut self.made.evidence;
        *evidence = serde_json::from_slice(&note).unwrap_or_default();
        evidence.retain(|name, _| !name.ends_with("_reused"));
        thin::note_all_reused(evidence);
        self.note("cache", "hit");
        Ok(true)
    }

    /// Whether the files of the key are still as they were, also when the job was planned from them.
    fn is_unchanged(&self, site: &Site) -> bool {
        let mut files = self.job.modules.iter().map(|module| module.source.file).filter(|file| !file.is_artifact());
        files.all(|file| file.path.metadata().and_then(|now| now.modified()).is_ok_and(|now| now == file.modified))
            && site.watch.is_unchanged()
    }

    /// Whatever goes wrong with the parts or with ptxas, the whole link has the last word.
    fn link(&mut self, site: &Site, keys: &Keys, is_stub_ours: bool) -> Result<(Linked, Vec<u8>)> {
        ensure!(self.settings.engine == Engine::Direct, "CUDALD_ENGINE asks for nvcc");
        if self.is_thin && site.commands.nvlink_lines().any(|line| line.has(Role::Lto)) {
            match thin::link(site, self.job, is_stub_ours, &mut self.made.evidence) {
                Ok(linked) => return Ok(linked),
                Err(reason) => thin::note_whole(&reason, &mut self.made.evidence),
            }
        }
        let compiled = self.compile_ptx(site);
        let tasks: Result<_> = match &compiled {
            Some(compiled) => compiled.nvlinks.iter().map(|line| Task::nvlink(line, site.nvlink_key(line))).collect(),
            None => {
                site.commands.nvlinks.iter().zip(&keys.nvlinks).map(|(line, key)| Task::nvlink(line, *key)).collect()
            }
        };
        let (linked, messages) = direct::link(site, self.job, tasks?, is_stub_ours, &mut self.made.evidence)?;
        let messages = compiled.map(|compiled| compiled.with_original_names(&messages)).unwrap_or(messages);
        match linked {
            Linked::Sources if self.nvcc.is_some() => {
                site.run_ok(&site.commands.stub)?;
                Ok((Linked::Object, messages))
            }
            linked => Ok((linked, messages)),
        }
    }

    /// On the user's line the result must be nvcc's own, which the tests show only for some releases.
    fn compile_ptx(&mut self, site: &Site) -> Option<ptx::Compiled> {
        if self.nvcc.is_none() && !self.is_thin && !site.toolkit.version.is_tested() {
            return None;
        }
        match ptx::compile(site) {
            Ok(compiled) => compiled.inspect(|compiled| {
                self.note(PTX_MODULES, compiled.modules);
                self.note(PTX_MODULES_REUSED, compiled.reused);
                if self.is_thin {
                    thin::note_parts(compiled.modules, compiled.reused, Vec::new(), &mut self.made.evidence);
                }
            }),
            Err(reason) => {
                tracing::debug!("nvlink compiles the PTX: {reason:#}");
                if self.is_thin {
                    thin::note_whole(&reason, &mut self.made.evidence);
                }
                None
            }
        }
    }

    /// The object, from the direct engine's result or else from nvcc.
    fn finish(&mut self, direct: Result<(Linked, Vec<u8>)>) -> Result<File, BuildError> {
        let job = self.job;
        let (Some(nvcc), Origin::Injected(recipe)) = (self.nvcc.take(), &job.origin) else {
            // What the user's own device link lacks, it would lack with nvcc too.
            let (linked, messages) = direct?;
            self.made.messages = messages;
            match linked {
                Linked::Object => {}
                Linked::Sources => {
                    self.made.path.set_file_name(deliver::PREVIEW);
                    steps::write(&self.made.path, &job.preview()?)?;
                }
                Linked::Failed => return Err(failure(job, &self.made.messages).into()),
            }
            return Ok(self.open_object()?);
        };
        self.note("engine", if direct.is_ok() { "direct" } else { "nvcc" });
        let (linked, messages) = direct.or_else(|reason| {
            self.note("engine_reason", format!("{reason:#}"));
            self.progress.begin("running nvcc -dlink", 0);
            nvcc.link()
        })?;
        let Linked::Object = linked else { return Err(failure(job, &messages).into()) };
        let object = self.open_object()?;
        verify::verify(job, object.data()).map_err(|error| failure(job, error.to_string().as_bytes()))?;
        if let (Some(elf), [_, ..]) = (Elf::parse(object.data()), &recipe.exported[..]) {
            steps::patch(&self.made.path, &objects::hide_all_but(elf, &recipe.exported))?;
            return Ok(self.open_object()?);
        }
        Ok(object)
    }

    fn open_object(&self) -> Result<File> {
        File::open(&self.made.path).with_context(|| format!("cannot read {}", show(&self.made.path)))
    }
}
