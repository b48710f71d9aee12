//! Whether `cudald run` may put a shim of nvcc on a build's `PATH`, which gives that build's own
//! device links the direct engine.
//!
//! Many builds take the directory above `which nvcc` for the toolkit, and a shim would mislead
//! them. So a build gets one only if all of it can be read here, and none of it looks for programs.
//! A refusal costs speed and nothing else.

use super::install;
use crate::base::settings::variable;
use crate::base::text::{base_name, is_among};
use crate::host::tool::{Tool, is_script};
use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};

/// Words that look for a program.
const SEARCHES: &str = "which whereis PATH find_executable get_exec_path";
/// The same in the shell. In Python they mean other things.
const SHELL_SEARCHES: &str = "command type hash";
/// Words that run further build logic, which is not read here.
const DELEGATES: &str = "MAKE make gmake cmake configure meson ninja cargo pip pip3 sh bash perl eval exec";
const RUNS_PYTHON: &str = "python python3 PYTHON py";
/// What `$(shell)` may run.
const HARMLESS_PROGRAMS: &str = "uname nproc pwd ls echo date git pkg-config nvcc nvidia-smi";
/// Python's modules that never look for nvcc. PyTorch's, for one, does.
const HARMLESS_MODULES: &str = "os sys re glob pathlib platform shlex shutil subprocess sysconfig typing \
    setuptools distutils numpy Cython pybind11";
/// Ends a cycle of includes.
const MAX_DEPTH: usize = 8;

/// A directory in `shims` for the front of `PATH`, if the build that `command` starts allows one.
pub(crate) fn nvcc_dir(command: &[OsString], shims: &Path) -> Option<PathBuf> {
    Tool::find_real("nvcc".as_ref())?;
    let words: Vec<_> = command.iter().map(|word| word.to_str()).collect::<Option<_>>()?;
    let (program, args) = words.split_first()?;
    let only_runs_nvcc = match (base_name(program), args) {
        (b"make" | b"gmake", _) => make_only_runs_nvcc(args)?,
        (b"ninja", args) | (b"meson", ["compile", args @ ..]) => meson_only_runs_nvcc(args)?,
        (name, [script, ..]) if name.starts_with(b"python") && base_name(script) == b"setup.py" => {
            setup_only_runs_nvcc(&fs::read_to_string(script).ok()?)
        }
        _ => false,
    };
    // The name's prefix has configure scripts drop it from PATH, like the linkers' directory.
    let dir = only_runs_nvcc.then(|| shims.join("path-nvcc"))?;
    fs::create_dir_all(&dir).ok()?;
    install(&dir, "nvcc").ok().map(|()| dir)
}

/// The values of the one-letter option `flag`, joined to it or not.
fn values<'a>(args: &[&'a str], flag: &str) -> Vec<&'a str> {
    let value = |(index, arg): (usize, &&'a str)| match arg.strip_prefix(flag)? {
        "" => args.get(index + 1).copied(),
        joined => Some(joined),
    };
    args.iter().enumerate().filter_map(value).collect()
}

/// The directory that make or Ninja changes to.
fn directory(args: &[&str]) -> PathBuf {
    ["."].into_iter().chain(values(args, "-C")).collect()
}

fn identifiers(text: &str) -> impl Iterator<Item = &str> {
    text.split(|letter: char| !letter.is_alphanumeric() && letter != '_').filter(|word| !word.is_empty())
}

fn mentions(text: &str, lists: &[&str]) -> bool {
    identifiers(text).any(|word| lists.iter().any(|list| is_among(word.as_bytes(), list)))
}

fn code_lines(text: &str) -> impl Iterator<Item = &str> {
    text.lines().filter(|line| !line.trim_start().starts_with('#'))
}

fn make_only_runs_nvcc(args: &[&str]) -> Option<bool> {
    let is_understood = |arg: &&str| match arg.strip_prefix('-') {
        Some(flags) if flags.starts_with('-') => flags.starts_with("-jobs"),
        Some(flags) => flags.starts_with(['C', 'f']) || !flags.contains(['C', 'f', 'I', 'E']),
        None => true,
    };
    if !args.iter().all(is_understood) || variable("MAKEFILES").is_some() {
        return None;
    }
    let dir = directory(args);
    let mut files = values(args, "-f");
    if files.is_empty() {
        files.push(["GNUmakefile", "makefile", "Makefile"].into_iter().find(|name| dir.join(name).exists())?);
    }
    let mut assignments = args.iter().filter(|arg| arg.contains('='));
    let is_plain = |file: &&str| is_plain_makefile(file, &dir, 0);
    Some(assignments.all(|line| is_plain_line(line, &dir, 0)) && files.iter().all(is_plain))
}

fn is_plain_makefile(file: &str, dir: &Path, depth: usize) -> bool {
    let path = dir.join(file);
    // A pipe can be read only once, and that is for make.
    let text = (depth < MAX_DEPTH && path.is_file()).then(|| fs::read_to_string(path).ok()).flatten();
    text.is_some_and(|text| code_lines(&text.replace("\\\n", " ")).all(|line| is_plain_line(line, dir, depth)))
}

fn is_plain_line(line: &str, dir: &Path, depth: usize) -> bool {
    let mut words = line.split_whitespace();
    match words.next() {
        // The lists of headers that compilers write.
        Some("-include") if mentions(line, &["d DEPS DEPENDS deps"]) => true,
        Some("include" | "-include" | "sinclude") => words.all(|file| is_plain_makefile(file, dir, depth + 1)),
        _ => {
            let is_harmless = |call: &str| {
                let program = call.split([' ', ')', '}']).next().unwrap_or_default();
                is_among(program.as_bytes(), HARMLESS_PROGRAMS)
            };
            let names_a_script = |word: &str| dir.join(word).is_file() && is_script(&dir.join(word));
            !mentions(line, &[SEARCHES, SHELL_SEARCHES, DELEGATES, RUNS_PYTHON])
                && !line.contains("!=")
                && line.split("shell ").skip(1).all(is_harmless)
                && !line.split([' ', '\t', '@', '`', '(', ')', ';', '=']).any(names_a_script)
        }
    }
}

/// Meson has found its tools already. Only the project's own commands could look again.
fn meson_only_runs_nvcc(args: &[&str]) -> Option<bool> {
    let dir = directory(args);
    let plan = dir.join("meson-private").is_dir().then(|| fs::read_to_string(dir.join("build.ninja")).ok())??;
    let is_the_projects = |line: &str| line.contains(": CUSTOM_COMMAND") && !line.starts_with("build meson-");
    Some(values(args, "-f").is_empty() && !plan.lines().any(is_the_projects))
}

fn setup_only_runs_nvcc(script: &str) -> bool {
    let is_harmless =
        |module: &str| identifiers(module).next().is_some_and(|top| is_among(top.as_bytes(), HARMLESS_MODULES));
    code_lines(script).all(|line| match line.trim_start().split_once(' ') {
        _ if mentions(line, &[SEARCHES, DELEGATES, "__import__ executable"]) || line.contains("command -") => false,
        Some(("from", module)) => is_harmless(module),
        Some(("import", modules)) => modules.split(',').all(is_harmless),
        _ => true,
    })
}
