//! `cudald doctor BUILD_DIR`: whether the links of a configured build reach cudald.

use super::link_command::{LinkCommand, links_in, runs_cudald};
use super::{conclude, first_line, heading, ld_names_cudald, limits_of_ld, row};
use crate::base::Diagnostic;
use crate::base::text::{brief_list, count, quote, show};
use crate::host::process::{self, cannot_run};
use crate::host::tool::is_cudald;
use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};

/// Keeps make's command line within the system's limit.
const MAX_OBJECTS: usize = 5000;

enum BuildSystem {
    /// With the text of `CMakeCache.txt`.
    CMake(String),
    Meson,
    Make,
}

pub(in crate::cli) fn examine_build(dir: &Path) -> Result<ExitCode> {
    let system = BuildSystem::of(dir)?;
    let (device_links, links): (Vec<_>, Vec<_>) = system.links(dir)?.into_iter().partition(|link| link.is_device_link);
    heading(&format!("{} build in {}", system.name(), show(dir)));
    let (missed, missed_device_links) = (summarise("links", &links), summarise("device links", &device_links));

    let mut findings = Vec::new();
    if links.is_empty() {
        let finding = Diagnostic::error(format!("no link is found in {}", show(dir)));
        findings.push(match system {
            BuildSystem::Make => finding.help("make -n shows none; if the build is up to date, clean it first"),
            _ => finding.detail("the build makes no program and no shared library"),
        });
    } else if !missed.is_empty() {
        let finding =
            Diagnostic::error(format!("cudald does not see {}: {}", count(missed.len(), "link"), brief_list(&missed)));
        findings.push(system.with_remedy(finding, dir));
        findings.extend(ld_names_cudald().then(limits_of_ld));
    } else if !missed_device_links.is_empty() {
        let message =
            format!("nvcc does the device link of {} itself, which is slower", brief_list(&missed_device_links));
        findings.push(match system {
            BuildSystem::CMake(_) if !system.includes_cudald() => system.with_remedy(Diagnostic::warning(message), dir),
            _ => Diagnostic::warning(message).help("have the build run cudald nvcc in place of nvcc"),
        });
    }
    Ok(conclude(&findings))
}

/// Prints a row for `links`, and returns the outputs of those that miss cudald.
fn summarise<'a>(kind: &str, links: &'a [LinkCommand]) -> Vec<&'a str> {
    let missed: Vec<_> = links.iter().filter(|link| !link.reaches_cudald).map(|link| &*link.output).collect();
    if !links.is_empty() {
        row(kind, format!("{} of {} reach cudald", links.len() - missed.len(), links.len()));
    }
    missed
}

impl BuildSystem {
    fn of(dir: &Path) -> Result<Self> {
        fs::read_dir(dir).with_context(|| format!("cannot read {}", show(dir)))?;
        let has = |name: &str| dir.join(name).exists();
        if has("CMakeCache.txt") {
            Ok(Self::CMake(read(&dir.join("CMakeCache.txt"))?))
        } else if has("meson-private") {
            Ok(Self::Meson)
        } else if ["GNUmakefile", "makefile", "Makefile"].into_iter().any(has) {
            Ok(Self::Make)
        } else {
            bail!("{} holds no configured CMake, Meson or make build", show(dir))
        }
    }

    fn name(&self) -> &'static str {
        match self {
            Self::CMake(_) => "CMake",
            Self::Meson => "Meson",
            Self::Make => "make",
        }
    }

    /// An entry of CMake's cache that is not empty.
    fn cached(&self, name: &str) -> Option<&str> {
        let Self::CMake(cache) = self else { return None };
        let entry = cache.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':'))?;
        entry.split_once('=').map(|(_, value)| value).filter(|value| !value.is_empty())
    }

    /// Whether CMake includes cudald's file, and the program that the file runs still exists.
    fn includes_cudald(&self) -> bool {
        self.cached("CMAKE_PROJECT_INCLUDE").is_some_and(|file| is_cudald(&Path::new(file).with_file_name("cudald")))
    }

    fn links(&self, dir: &Path) -> Result<Vec<LinkCommand>> {
        match self {
            Self::Make => links_of_make(dir),
            _ if dir.join("build.ninja").exists() => {
                links_of_ninja(self.cached("CMAKE_MAKE_PROGRAM").unwrap_or("ninja"), dir)
            }
            Self::CMake(_) => links_of_cmake_makefiles(dir),
            Self::Meson => bail!("{} has no build.ninja; meson setup has not finished", show(dir)),
        }
    }

    /// Adds the line that would send the links through cudald.
    fn with_remedy(&self, finding: Diagnostic, dir: &Path) -> Diagnostic {
        let place = quote(if dir.as_os_str().as_encoded_bytes().starts_with(b"-") {
            Path::new(".").join(dir)
        } else {
            dir.into()
        });
        match self {
            Self::Make => finding.help(format!("cudald run -- make -C {place}")),
            Self::Meson => finding.help(format!("cudald run -- meson compile -C {place}")),
            Self::CMake(_) if self.includes_cudald() => finding
                .detail("cudald's file is included, but an earlier -B or the project's own link rule gets past it")
                .help(format!("cmake -DCMAKE_C_LINKER_LAUNCHER=cudald -DCMAKE_CXX_LINKER_LAUNCHER=cudald {place}")),
            Self::CMake(_) => {
                let is_linker = self.cached("CMAKE_LINKER").is_some_and(|linker| runs_cudald(linker, dir));
                let reason = "CMAKE_LINKER names cudald, but CMake links with the compiler and never runs it";
                let is_taken =
                    self.cached("CMAKE_PROJECT_INCLUDE").is_some_and(|file| !file.ends_with("/cudald.cmake"));
                let setting = match self.cached("CMAKE_PROJECT_NAME") {
                    Some(project) if is_taken => format!("-DCMAKE_PROJECT_{project}_INCLUDE"),
                    _ => "-DCMAKE_PROJECT_INCLUDE".into(),
                };
                let finding = finding.details(is_linker.then(|| reason.into()));
                finding.help(format!("cmake {}=\"$(cudald cmake)\" {place}", quote(setting)))
            }
        }
    }
}

fn read(file: &Path) -> Result<String> {
    let bytes = fs::read(file).with_context(|| format!("cannot read {}", show(file)))?;
    Ok(String::from_utf8_lossy(&bytes).into())
}

fn links_of_ninja(ninja: &str, dir: &Path) -> Result<Vec<LinkCommand>> {
    // With -x, a response file's contents stand in the command.
    let mut command = Command::new(ninja);
    command.arg("-C").arg(dir).args(["-t", "compdb", "-x"]);
    let run = process::capture(&mut command).map_err(|error| cannot_run(&command, error))?;
    ensure!(run.status.success(), "ninja cannot read {}: {}", show(dir), first_line(&run.stderr));
    let steps: Vec<Value> =
        serde_json::from_str(&String::from_utf8_lossy(&run.stdout)).context("cannot read ninja's list of commands")?;
    let mut commands: Vec<_> = steps.iter().filter_map(|step| step["command"].as_str()).collect();
    // Newer releases list a command once for each of its inputs.
    commands.dedup();
    Ok(commands.into_iter().flat_map(|script| links_in(script, dir)).collect())
}

fn links_of_cmake_makefiles(dir: &Path) -> Result<Vec<LinkCommand>> {
    let mut links = Vec::new();
    for target in read(&dir.join("CMakeFiles/TargetDirectories.txt"))?.lines() {
        let scripts = ["dlink.txt", "link.txt"].map(|name| Path::new(target).join(name));
        // The scripts run in the directory that holds CMakeFiles.
        let place = Path::new(target).ancestors().nth(2).unwrap_or(dir);
        for script in scripts.iter().filter(|script| script.exists()) {
            links.extend(links_in(&read(script)?, place));
        }
    }
    Ok(links)
}

/// Asks `make -n` what it would run if the objects were new. `--always-make` would list more, but
/// remakes the makefiles themselves even in a dry run.
fn links_of_make(dir: &Path) -> Result<Vec<LinkCommand>> {
    let mut command = Command::new("make");
    command.current_dir(dir).args(["--dry-run", "--keep-going"]);
    for object in objects_in(dir).iter().filter_map(|object| object.strip_prefix(dir).ok()) {
        command.arg("--what-if").arg(object);
    }
    let run = process::capture(&mut command).map_err(|error| cannot_run(&command, error))?;
    let links = links_in(&String::from_utf8_lossy(&run.stdout), dir);
    ensure!(run.status.success() || !links.is_empty(), "make -n fails in {}: {}", show(dir), first_line(&run.stderr));
    Ok(links)
}

fn objects_in(dir: &Path) -> Vec<PathBuf> {
    let (mut objects, mut pending) = (Vec::new(), vec![dir.to_owned()]);
    while objects.len() < MAX_OBJECTS
        && let Some(next) = pending.pop()
    {
        for entry in fs::read_dir(next).into_iter().flatten().flatten() {
            let path = entry.path();
            if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                pending.push(path);
            } else if path.extension().is_some_and(|end| end == "o" || end == "lo") {
                objects.push(path);
            }
        }
    }
    objects.truncate(MAX_OBJECTS);
    objects
}
