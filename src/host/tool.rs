//! Finding the real tool, and never cudald itself.

use super::process::CannotRun;
use crate::base::settings::{CALLED, variable};
use crate::base::text::{base_name, is_among, show};
use anyhow::Result;
use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

/// Programs that run the compiler named by their first argument, or by their own name.
const LAUNCHERS: &str = "ccache sccache distcc icecc buildcache";
/// The words that name a compiler driver.
pub(crate) const DRIVERS: &str = "cc c++ gcc g++ gfortran clang clang++";
/// A wrapper that has led back to cudald this often will never lead anywhere else.
const MAX_CALLS: usize = 4;

/// A program that cudald stands in for.
#[derive(Clone, Debug)]
pub(crate) struct Tool {
    pub program: PathBuf,
    /// What the tool calls itself in its messages, and finds its own files by.
    name: OsString,
    /// Such as ccache, outermost first.
    launchers: Vec<PathBuf>,
}

impl Tool {
    /// The program at `path`.
    pub(crate) fn at(path: PathBuf) -> Self {
        Self { name: path.clone().into(), program: path, launchers: Vec::new() }
    }

    /// The program that the shell would run for `name` if cudald were not there.
    pub(crate) fn find(name: &OsStr) -> Result<Self> {
        let mut tool = Self::among(candidates(name), name)?;
        if candidates(name).find(|path| is_executable(path)).is_some_and(|first| first == tool.program) {
            tool.name = name.to_owned();
        }
        Ok(tool)
    }

    /// As [`Self::find`], for a program that may well be absent.
    pub(crate) fn find_real(name: &OsStr) -> Option<PathBuf> {
        Self::find(name).ok().map(|tool| tool.program)
    }

    /// The first of `paths` that is neither cudald nor a wrapper that has called it.
    pub(crate) fn among(paths: impl Iterator<Item = PathBuf>, name: &OsStr) -> Result<Self> {
        let called = called();
        let calls = |path: &Path| called.iter().filter(|earlier| *earlier == path).count();
        let mut last = None;
        for path in paths.filter(|path| is_executable(path) && !is_cudald(path)) {
            // A tool may run itself, as gcc does under -flto. If it goes on, it is a wrapper.
            match calls(&path) {
                0 => return Ok(Self::at(path)),
                1..MAX_CALLS if !may_call_back(&path) => return Ok(Self::at(path)),
                _ => last = Some(path),
            }
        }
        Err(CannotRun(match last {
            Some(path) if calls(&path) < MAX_CALLS => return Ok(Self::at(path)),
            Some(path) => format!("{} keeps calling cudald; put the real {} on PATH", show(path), show(name)),
            None if name.as_bytes().contains(&b'/') => format!("cannot run {}: no such program", show(name)),
            None => format!("cannot find the real {} on PATH", show(name)),
        })
        .into())
    }

    /// The same tool, run through `launchers`.
    pub(crate) fn launched_by(self, launchers: Vec<PathBuf>) -> Self {
        Self { launchers, ..self }
    }

    /// The start of its command line.
    pub(crate) fn words(&self) -> Vec<OsString> {
        self.launchers.iter().map(OsString::from).chain([self.name.clone()]).collect()
    }

    /// The command that runs it with `args`.
    pub(crate) fn command(&self, args: &[OsString]) -> Command {
        let words = self.words();
        let mut command = Command::new(self.launchers.first().unwrap_or(&self.program));
        command.arg0(&words[0]).args(&words[1..]).args(args);
        if let Ok(list) = std::env::join_paths(called().iter().chain([&self.program])) {
            command.env(CALLED, list);
        }
        command
    }

    /// Whether it is clang or a compiler built on it, by any of its names.
    pub(crate) fn is_clang(&self) -> bool {
        is_named_like_clang(&self.program) || self.program.canonicalize().is_ok_and(|it| is_named_like_clang(&it))
    }
}

pub(crate) fn is_named_like_clang(program: &Path) -> bool {
    let name = base_name(program);
    is_among(name, "icx icpx ifx") || [b"clang", b"flang"].iter().any(|it| memchr::memmem::find(name, *it).is_some())
}

/// Whether one of the space-separated `words` is a part of the program's name, as `gcc` is of
/// `x86_64-linux-gnu-gcc-12`.
pub(crate) fn has_word(program: &OsStr, words: &str) -> bool {
    base_name(program).split(|byte| b"-.".contains(byte)).any(|part| is_among(part, words))
}

/// Whether `name` is ccache or the like.
pub(crate) fn is_launcher(name: &OsStr) -> bool {
    is_among(base_name(name), LAUNCHERS)
}

/// Where `name` may be. A path that leads to cudald stands for the next tool of that name.
pub(crate) fn candidates(name: &OsStr) -> impl Iterator<Item = PathBuf> + use<> {
    let is_path = name.as_bytes().contains(&b'/');
    let file = Path::new(name).file_name().unwrap_or(name).to_owned();
    let search = std::env::var_os("PATH").unwrap_or_else(|| "/usr/local/bin:/usr/bin:/bin".into());
    let dirs: Vec<_> = match is_path && !is_cudald(name.as_ref()) {
        true => Vec::new(),
        false => std::env::split_paths(&search).collect(),
    };
    let dirs = dirs.into_iter().map(|dir| if dir.as_os_str().is_empty() { ".".into() } else { dir });
    is_path.then(|| name.into()).into_iter().chain(dirs.map(move |dir| dir.join(&file)))
}

fn called() -> Vec<PathBuf> {
    variable(CALLED).map(|list| std::env::split_paths(&list).collect()).unwrap_or_default()
}

pub(crate) fn is_executable(path: &Path) -> bool {
    fs::metadata(path).is_ok_and(|meta| meta.is_file() && meta.mode() & 0o111 != 0)
}

/// Whether `path` is this program, a copy of it, or a link to another release of it.
pub(crate) fn is_cudald(path: &Path) -> bool {
    static OWN: LazyLock<Option<fs::Metadata>> = LazyLock::new(|| fs::metadata("/proc/self/exe").ok());
    let is_copy = |meta: fs::Metadata| {
        OWN.as_ref().is_some_and(|own| {
            (own.dev(), own.ino()) == (meta.dev(), meta.ino())
                || own.len() == meta.len() && fs::read(path).ok() == fs::read("/proc/self/exe").ok()
        })
    };
    fs::metadata(path).is_ok_and(is_copy) || path.canonicalize().is_ok_and(|real| real.ends_with("cudald"))
}

/// Whether `program` only leads to another, as a script, a link to ccache or a shim does.
pub(crate) fn is_wrapper(program: &Path) -> bool {
    may_call_back(program) || is_cudald(program)
}

/// Scripts and ccache's links look for a compiler on `PATH`, where they may find cudald again.
fn may_call_back(program: &Path) -> bool {
    is_script(program) || program.canonicalize().is_ok_and(|real| is_launcher(real.as_os_str()))
}

pub(crate) fn is_script(program: &Path) -> bool {
    let mut start = [0; 2];
    File::open(program).and_then(|mut file| file.read_exact(&mut start)).is_ok() && start == *b"#!"
}
