//! What a call of cudald asks for, told by its name and first arguments.

use super::{bare, real_linker};
use crate::base::settings::Settings;
use crate::base::text::{base_name, extension, is_among, os, show};
use crate::cmdline::driver_line;
use crate::host::process::CannotRun;
use crate::host::shims::PREFIX;
use crate::host::tool::{DRIVERS, Tool, has_word, is_cudald, is_executable, is_launcher};
use crate::toolkit::Discovery;
use anyhow::Result;
use std::collections::VecDeque;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

const COMMANDS: &str = "run env cmake check doctor cache install-shims completions man extract shrink help";

/// The kinds of tool that cudald stands in for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    Linker,
    Driver,
    Nvcc,
}

/// What both people and build systems ask of a bare `cudald`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Question {
    Help,
    Version,
}

/// One call of cudald.
pub(crate) enum Invocation {
    /// One of cudald's own commands, without the program's name.
    Own(Vec<OsString>),
    Question(Question, Vec<OsString>),
    StandIn(Role, Tool, Vec<OsString>),
}

impl Question {
    /// The tools whose answer a build system expects when it asks with `option`.
    pub(crate) fn meant_for(self, option: &OsStr) -> &'static [&'static str] {
        let compiler: Option<&[&str]> = match (bare::is_named_by("CC"), bare::is_named_by("CXX")) {
            (true, _) => Some(&["cc"]),
            (false, true) => Some(&["c++"]),
            (false, false) => None,
        };
        match (compiler, bare::is_named_by("LD")) {
            (Some(compiler), false) => compiler,
            (None, true) => &["ld"],
            _ if self == Self::Help || option == "-V" => &["ld"],
            // CMake and libtool ask their linker with -v, and Meson its compiler with --version.
            (None, _) if option == "-v" => &["ld"],
            _ if option == "-v" => &["ld", "cc"],
            _ => &["cc", "ld"],
        }
    }
}

impl Role {
    /// By a tool's name, which may carry a target and a version: `x86_64-linux-gnu-ld.gold`.
    fn of(name: &OsStr) -> Self {
        let has = |words| has_word(name, words);
        if has("nvcc") {
            Self::Nvcc
        } else if has("ld lld gold mold") && !has(DRIVERS) {
            Self::Linker
        } else {
            Self::Driver
        }
    }
}

impl Invocation {
    /// Reads `argv`. A leading `--dry-run` goes into `settings`.
    pub(crate) fn of(argv: Vec<OsString>, settings: &mut Settings) -> Result<Self> {
        let mut args = VecDeque::from(argv);
        let called_as = args.pop_front().unwrap_or_default();
        if let Some(name) = shim_name(&called_as) {
            let (role, args) = (Role::of(name), Vec::from(args));
            let tool = if role == Role::Linker { real_linker::find(name, &args) } else { find(name, settings) };
            return Ok(Self::StandIn(role, tool?, args));
        }
        let mut launchers = Vec::new();
        let mut own_options = None;
        while let Some(first) = args.pop_front() {
            if first == "--dry-run" {
                settings.dry_run = true;
                own_options = Some(first);
            } else if is_among(first.as_bytes(), COMMANDS) {
                return Ok(Self::Own(own_options.into_iter().chain([first]).chain(args).collect()));
            } else if !names_a_tool(&first) {
                args.push_front(first);
                break;
            } else if is_launcher(&first) && args.front().is_some_and(|next| names_a_tool(next)) {
                launchers.push(Tool::find(&first)?.program);
            } else if let Some(name) = shim_name(&first) {
                // A path is kept, unless it only leads to cudald.
                let name = if first.as_bytes().contains(&b'/') && !is_cudald(first.as_ref()) { &first } else { name };
                let tool = find(name, settings).map_err(|error| as_typo(name).unwrap_or(error))?.launched_by(launchers);
                return Ok(Self::StandIn(Role::of(name), tool, args.into()));
            }
        }
        let args = Vec::from(args);
        Ok(match args.iter().map(|arg| arg.as_bytes()).collect::<Vec<_>>()[..] {
            // With a value, -h is ld's -soname.
            [] | [b"-h"] => Self::Own(args),
            [b"--help"] => Self::Question(Question::Help, args),
            [b"--version" | b"-v" | b"-V"] => Self::Question(Question::Version, args),
            _ => {
                let name = OsStr::new(bare::tool_for(&args));
                Self::StandIn(Role::of(name), find(name, settings)?.launched_by(launchers), args)
            }
        })
    }
}

/// The tool that a program of this name stands in for; `None` for cudald's own names.
fn shim_name(program: &OsStr) -> Option<&OsStr> {
    let name = base_name(program);
    match name.strip_prefix(PREFIX.as_bytes()) {
        Some(tool) if has_word(os(tool), DRIVERS) || Role::of(os(tool)) != Role::Driver => Some(os(tool)),
        _ if name.starts_with(b"cudald") || name.is_empty() => None,
        _ => Some(os(name)),
    }
}

fn find(name: &OsStr, settings: &Settings) -> Result<Tool> {
    if name != "nvcc" {
        return Tool::find(name);
    }
    let installed = || Discovery::new(settings.toolkit.clone()).installs(Vec::new()).find_map(|it| it.nvcc());
    match Tool::find(name) {
        // nvcc finds its toolkit by its own path, so it must not be called through a link.
        Ok(tool) => Ok(match tool.program.canonicalize() {
            Ok(real) if tool.program.is_symlink() && real.ends_with("nvcc") => Tool::at(real),
            _ => tool,
        }),
        Err(error) => installed().map(Tool::at).ok_or(error),
    }
}

/// A missing program whose name is like no tool's is more likely a mistyped command.
fn as_typo(name: &OsStr) -> Option<anyhow::Error> {
    let is_tool = name.as_bytes().contains(&b'/') || Role::of(name) != Role::Driver || has_word(name, DRIVERS);
    let message = format!("{} is not a command of cudald, a program on PATH or a file; see cudald --help", show(name));
    (!is_tool).then(|| CannotRun(message).into())
}

/// Whether `arg` is a file that a link could take, as opposed to a program.
fn is_input(arg: &OsStr) -> bool {
    let path = Path::new(arg);
    is_among(extension(arg), "o a so lo obj lib rlib lds")
        || memchr::memmem::find(base_name(arg), b".so.").is_some()
        || driver_line::language_of(arg).is_some()
        || path.is_file() && !is_executable(path) && Tool::find_real(arg).is_none()
}

fn names_a_tool(arg: &OsStr) -> bool {
    !matches!(arg.as_bytes(), [] | [b'-' | b'@', ..]) && !is_input(arg)
}
