//! `cudald doctor`: what is installed, and whether links really reach cudald.

mod build;
mod compiler;
mod driver;
mod link_command;

pub(super) use build::examine_build;

use crate::base::Diagnostic;
use crate::base::settings::{AUDIT, CACHE_DIR, DRY_RUN, LOG, Settings, variable};
use crate::base::text::{os, show, size, unicode};
use crate::driver::steer;
use crate::execute::cache::Cache;
use crate::host::scratch::Scratch;
use crate::host::{Tool, process, shims};
use crate::report;
use crate::report::tally::{Outcome, Tally};
use crate::rules;
use crate::toolkit::{Discovery, Toolkit};
use anyhow::{Result, ensure};
use compiler::Compiler;
use driver::Driver;
use std::fs;
use std::path::Path;
use std::process::{Command, ExitCode};

const CUDA_PROGRAM: &str = "__global__ void kernel() {}\nint main() { kernel<<<1, 1>>>(); }\n";

pub(super) fn run(settings: &Settings) -> Result<ExitCode> {
    let discovery = Discovery::new(settings.toolkit.clone());
    let mut doctor = Doctor { settings, scratch: Scratch::default(), findings: Vec::new() };
    let (driver, compilers) = (Driver::find(), Compiler::all());
    let toolkit = doctor.show_toolkits(&discovery, driver.as_ref());
    heading("Driver");
    row("libcuda", driver.map_or("none; links work without one, and kernels need one".into(), |it| show(it.file)));
    heading("Compilers");
    compilers.iter().for_each(|compiler| show_tool(&compiler.label, compiler.command()));
    heading("Linkers");
    for (name, linker) in shims::LINKER_NAMES.iter().filter_map(|name| Some((name, Tool::find_real(name.as_ref())?))) {
        show_tool(name, Command::new(linker));
    }
    doctor.show_settings();
    doctor.try_links(&compilers, toolkit)?;
    Ok(conclude(&doctor.findings))
}

/// Prints `findings`, and fails if one is an error.
fn conclude(findings: &[Diagnostic]) -> ExitCode {
    for finding in findings {
        report::print(format!("\n{}\n", finding.render(report::wants_colour(&std::io::stdout()))));
    }
    ExitCode::from(u8::from(findings.iter().any(|finding| finding.severity == crate::base::Severity::Error)))
}

/// Whether `LD` is exported, and starts with cudald.
fn ld_names_cudald() -> bool {
    let value = variable("LD").map(unicode).unwrap_or_default();
    value.split_whitespace().next().is_some_and(|program| link_command::runs_cudald(program, Path::new(".")))
}

fn limits_of_ld() -> Diagnostic {
    Diagnostic::warning("LD names cudald, which catches only the make rules that say $(LD)")
        .detail("make's built-in rules link with $(CC), and an assignment in a Makefile beats the environment")
        .detail("gcc, clang, nvcc, CMake, Meson, Bazel, cargo and setuptools never run $LD; libtool only probes it")
        .help("use cudald run -- BUILD COMMAND, or eval \"$(cudald env)\" for this shell")
}

fn heading(text: &str) {
    report::print(format!("{text}\n"));
}

fn row(name: &str, text: impl AsRef<str>) {
    report::print(format!("  {name:<12} {}\n", text.as_ref()));
}

fn first_line(text: &[u8]) -> String {
    show(os(text.trim_ascii().split(|&byte| byte == b'\n').next().unwrap_or_default()))
}

fn show_tool(label: &str, mut command: Command) {
    let program = Tool::find_real(command.get_program()).unwrap_or(command.get_program().into());
    let banner = process::capture(command.arg("--version")).map(|run| first_line(&run.stdout));
    row(label, format!("{}: {}", show(program), banner.unwrap_or_else(|error| error.to_string())));
}

struct Doctor<'a> {
    settings: &'a Settings,
    scratch: Scratch,
    findings: Vec<Diagnostic>,
}

impl Doctor<'_> {
    /// Returns the first toolkit that can do device links.
    fn show_toolkits<'d>(&mut self, discovery: &'d Discovery, driver: Option<&Driver>) -> Option<&'d Toolkit> {
        heading("Toolkits");
        let mut first = None;
        for install in discovery.installs(Vec::new()) {
            let has_libraries = || install.library_dirs().iter().any(|dir| !discovery.libraries_in(dir).is_empty());
            match install.nvcc().map(|nvcc| discovery.toolkit(&nvcc)) {
                Some(Ok(toolkit)) => {
                    let need = match (driver::needed_by(toolkit.version), driver.and_then(|it| it.release)) {
                        (Some(needed), Some(release)) => format!("; needs driver {needed}, and this one is {release}"),
                        (Some(needed), None) => format!("; needs driver {needed}"),
                        (None, _) => String::new(),
                    };
                    row(&format!("CUDA {}", toolkit.version), install.label() + &need);
                    first = first.or(Some(toolkit));
                }
                Some(Err(reason)) => row("broken", format!("{}: {reason}", install.label())),
                None if has_libraries() => row("libraries", install.label()),
                None => {}
            }
        }
        self.findings.extend(first.and_then(|toolkit: &Toolkit| driver?.too_old_for(toolkit.version)));
        if first.is_none() {
            row("nvcc", "none");
            self.findings.push(
                Diagnostic::warning("no CUDA toolkit is found, so cudald cannot do device links")
                    .detail(format!("looked in {}", discovery.places_searched()))
                    .help(
                        "install one, for instance with pip install 'cuda-toolkit[nvcc,cudart]', or set CUDALD_TOOLKIT",
                    ),
            );
        }
        first
    }

    fn show_settings(&mut self) {
        heading("Settings");
        match Cache::open(self.settings).map(|cache| cache.statistics()) {
            Ok(stats) => {
                let dir = show(self.settings.cache_dir.clone().unwrap_or_default());
                row("cache", format!("{dir}: {} of {}", size(stats.bytes), size(stats.limit)));
            }
            Err(error) => row("cache", format!("not used: {error:#}")),
        }
        self.findings.extend(self.settings.mistakes(&rules::names()));
        for (name, is_on) in [(DRY_RUN, self.settings.dry_run), (AUDIT, self.settings.audit)] {
            self.findings.extend(is_on.then(|| Diagnostic::warning(format!("{name} is set, so no link is mended"))));
        }
        for name in &self.settings.disabled {
            row("disabled", name);
            if name == "all" {
                self.findings.push(Diagnostic::error("CUDALD_DISABLE=all turns cudald off").help("unset it"));
            }
        }
    }

    fn try_links(&mut self, compilers: &[Compiler], toolkit: Option<&Toolkit>) -> Result<()> {
        heading("Trial links");
        let dir = self.scratch.subdir()?;
        let routing = shims::routing::for_compilers(&shims::linker_dir(self.settings, &self.scratch)?)?;
        for compiler in compilers {
            let (name, (file, text)) = (&compiler.label, compiler.source);
            fs::write(dir.join(file), text)?;
            match self.try_link(compiler.link().envs(routing.iter().cloned()), &dir) {
                Ok(tally) if tally.seen() > 0 => row(name, "calls cudald under cudald run"),
                Ok(_) => {
                    row(name, "does not call cudald");
                    self.findings.push(
                        Diagnostic::error(format!("{name} ignores COMPILER_PATH, so cudald does not see its links"))
                            .detail("it may be configured --with-ld, or be a wrapper that clears the environment")
                            .help("use another compiler for links, or link with cudald ld"),
                    );
                }
                Err(error) => {
                    row(name, "cannot link");
                    self.findings.push(Diagnostic::error(format!("{name} cannot link an empty program: {error:#}")));
                }
            }
        }
        match compilers.first().map(|compiler| self.try_link(&mut compiler.link(), &dir)) {
            None => self.findings.push(Diagnostic::error("no compiler is on PATH").help("install gcc or clang")),
            Some(Ok(tally)) if tally.seen() > 0 => row("this shell", "sends links through cudald"),
            Some(_) => {
                row("this shell", "does not send links through cudald; eval \"$(cudald env)\" would");
                self.findings.extend(ld_names_cudald().then(limits_of_ld));
            }
        }
        if let Some(toolkit) = toolkit
            && self.settings.enables("device-link")
        {
            match self.try_device_link(toolkit, &dir) {
                Ok(()) => row("device link", format!("works with {}", toolkit.label())),
                Err(error) => self.findings.push(
                    Diagnostic::error(format!("a trial with {} fails: {error:#}", toolkit.label()))
                        .help("set CUDALD_TOOLKIT to another toolkit, or NVCC_CCBIN to a compiler that it supports"),
                ),
            }
        }
        Ok(())
    }

    fn try_device_link(&self, toolkit: &Toolkit, dir: &Path) -> Result<()> {
        fs::write(dir.join("kernel.cu"), CUDA_PROGRAM)?;
        self.try_link(
            Command::new(&toolkit.nvcc).args(compiler::host_compiler_options()).args(["-dc", "kernel.cu"]),
            dir,
        )?;
        let mut link = Command::new(shims::own_path()?);
        link.args(["c++", "kernel.o", "-o", "kernel"]).env(CACHE_DIR, dir.join("cache"));
        ensure!(self.try_link(&mut link, dir)?.count(Outcome::Mended) > 0, "cudald did not see the link");
        Ok(())
    }

    fn try_link(&self, command: &mut Command, dir: &Path) -> Result<Tally> {
        let tally = steer::keep_tally(command, &self.scratch)?;
        let run = process::capture(command.current_dir(dir).env_remove(DRY_RUN).env_remove(AUDIT).env_remove(LOG))?;
        ensure!(run.status.success(), "{}", first_line(&run.stderr));
        Ok(Tally::read(&tally))
    }
}
