//! Compiling the registration stub while `nvcc -dryrun` runs. In a row, the two are most of a small device link.
//!
//! The command is a guess, and its result goes only into the cache. The device link finds it there
//! if nvcc lists a command with the same key, so a wrong guess changes nothing.

use crate::layers::base::settings::{Engine, Settings, variable};
use crate::layers::base::text::{os, prefixed};
use crate::layers::cmdline::nvcc_line::{Kind, NvccLine, NvccOption, Part, items};
use crate::layers::execute::{self, cache::Cache};
use crate::layers::formats::Store;
use crate::layers::host::jobs::Workers;
use crate::layers::rules::nvcc_arguments::Modules;
use crate::layers::toolkit::Toolkit;
use crate::layers::toolkit::listing::{Commands, stub_options};
use anyhow::{Result, ensure};
use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

/// With more bytes of input, finding the modules twice costs more than a head start saves.
const MAX_INPUT: u64 = 50_000_000;

pub(super) struct HeadStart<'a> {
    guess: Guess,
    dir: PathBuf,
    settings: &'a Settings,
    /// Holds the job slot that it runs on.
    _workers: Workers,
}

/// What nvcc will probably make of a line, by the places in its commands.
#[derive(Default)]
struct Guess {
    compiler: Option<OsString>,
    standard: Option<OsString>,
    is_shared: bool,
    is_device_link: bool,
    host_options: Vec<OsString>,
    optimisation: Option<OsString>,
    macros: Vec<OsString>,
    nvlink_inputs: Vec<OsString>,
}

impl<'a> HeadStart<'a> {
    /// `None` unless cudald's engine is to do the device link, the lines are plain, and a core is free.
    pub(super) fn new(lines: [&NvccLine; 2], temporary: &Path, settings: &'a Settings) -> Option<Self> {
        let is_cached = !settings.dry_run && !settings.is_audit() && settings.cache_size().ok()? > 0;
        if !is_cached || settings.engine().ok()? != Engine::Direct {
            return None;
        }
        let mut guess = Guess::default();
        lines.iter().flat_map(|line| &line.parts).try_for_each(|part| guess.add(part))?;
        let workers = Some(Workers::acquire(2)).filter(|workers| workers.count == 2)?;
        Some(Self { guess, dir: temporary.into(), settings, _workers: workers })
    }

    pub(super) fn run(self, toolkit: &Toolkit) {
        if let Err(reason) = self.compile(toolkit) {
            tracing::debug!("no head start for the registration stub: {reason:#}");
        }
    }

    fn compile(&self, toolkit: &Toolkit) -> Result<()> {
        let commands = self.guess.commands(toolkit, &self.dir);
        ensure!(toolkit.version.is_tested() && commands.have_cacheable_stub(), "no link would find it in the cache");
        let files = commands.inputs().opened();
        let size: u64 = files.iter().filter_map(|file| Some(file.metadata().ok()?.len())).sum();
        ensure!(size <= MAX_INPUT && files.iter().all(|file| file.is_file()), "the inputs are not all small files");
        let store = Store::default();
        let ids: Vec<_> = Modules::of(files.iter(), &store).all().map(|module| module.id).collect();
        execute::prepare_stub(toolkit, &commands, &ids, &self.dir, &Cache::open(self.settings)?)
    }
}

impl Guess {
    /// `None` for a part whose effect on the stub is not foreseen.
    fn add(&mut self, part: &Part) -> Option<()> {
        use NvccOption::{Architecture, ForwardsUnknown, LinkerOptions, Output, Threads};
        let Kind::Option(name, value) = &part.kind else {
            return (part.kind == Kind::Input).then(|| self.nvlink_inputs.extend_from_slice(&part.args));
        };
        match (*name, part.args[0].as_bytes()) {
            ("l" | "L", _) => self.nvlink_inputs.extend(items(value).map(|item| prefixed(&format!("-{name}"), item))),
            ("ccbin", _) => self.compiler = Some(value.clone()),
            ("std", _) => self.standard = Some(prefixed("-std=", value)),
            ("dlink", _) => self.is_device_link = true,
            ("shared", _) => self.is_shared = true,
            ("Xcompiler", _) => {
                let words = value.to_str()?.split([',', ' ']).filter(|word| !word.is_empty());
                self.host_options.extend(words.map(OsString::from));
            }
            ("", [b'-', b'O', b'0'..=b'3']) => self.optimisation = Some(part.args[0].clone()),
            ("", [b'-', b'D', definition @ ..]) => {
                self.macros.extend(["-D".into(), os(definition).into()]);
            }
            ("link" | "rdc" | "cudart" | "Wno-deprecated-gpu-targets", _) => {}
            _ => {
                let is_idle = [Architecture, ForwardsUnknown, LinkerOptions, Output, Threads];
                return is_idle.contains(&part.option()?).then_some(());
            }
        }
        Some(())
    }

    fn commands(&self, toolkit: &Toolkit, dir: &Path) -> Commands {
        let words = |text: &'static str| text.split(' ').map(OsString::from);
        let [listing, list] = ["early.fatbin.c", "early.reg.c"].map(|name| dir.join(name));
        let compiler = self.compiler.clone().or_else(|| variable("NVCC_CCBIN"));
        let mut stub = vec![compiler.unwrap_or("gcc".into())];
        stub.extend(self.standard.clone());
        stub.extend(words("-pipe -c -x c++"));
        stub.extend(self.is_shared.then(|| "-fPIC".into()));
        stub.extend(stub_options(&listing, &list));
        stub.extend(self.host_options.iter().chain(&self.optimisation).cloned());
        stub.extend(["INCLUDES", "SYSTEM_INCLUDES"].iter().flat_map(|name| toolkit.words(name)));
        stub.extend_from_slice(&self.macros);
        stub.extend(cfg!(target_arch = "x86_64").then(|| "-m64".into()));
        stub.extend([toolkit.bin_dir().join("crt/link.stub").into(), "-o".into(), dir.join("early.o").into()]);

        let mut fatbinary: Vec<_> = words("fatbinary -64").collect();
        fatbinary.extend(self.is_device_link.then(|| "--cmdline=--compile-only  ".into()));
        fatbinary.extend(["-link".into(), prefixed("--embedded-fatbin=", listing)]);
        let nvlink = ["nvlink".into(), prefixed("--register-link-binaries=", list)];
        Commands {
            settings: toolkit.environment(),
            nvlinks: vec![[&nvlink[..], &self.nvlink_inputs, &toolkit.words("LIBRARIES")].concat()],
            fatbinary,
            stub,
        }
    }
}
