//! The linker that a compiler driver would have run, had it not found cudald first.

use crate::base::Diagnostic;
use crate::base::settings::{NAMED_LINKER, variable};
use crate::base::text::{base_name, is_among, os, prefixed, show, starts_with_any};
use crate::cmdline::driver_line::DriverLine;
use crate::cmdline::response::{self, Dialect};
use crate::host::process;
use crate::host::shims::{self, FOR_NAMED_LINKER, FOR_NAMED_LLD, GCC_LINKER, PREFIX};
use crate::host::tool::{Tool, candidates, is_named_like_clang};
use crate::report;
use anyhow::Result;
use std::ffi::{OsStr, OsString};
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

/// The options that bear on where clang looks for programs.
const CLANG_PLACES: &str = "--target= --gcc- --sysroot= --config= --no-default-config -no-canonical-prefixes -m32";
const CLANG_PLACES_WITH_VALUE: &str = "-target --sysroot --config -gcc-toolchain -ccc-install-dir";

/// The linker that the shim `name`, called with `args`, stands in for.
pub(crate) fn find(name: &OsStr, args: &[OsString]) -> Result<Tool> {
    let (tool, driver_shows_commands) = search(name)?;
    let tool = under_mold_run(&tool).unwrap_or(tool);
    // CMake looks for the linker among the commands that `-v -Wl,-v` shows, and passes over a shim's.
    if driver_shows_commands && args.iter().any(|arg| arg == "-v") {
        let words = [tool.program.as_os_str()].into_iter().chain(args.iter().map(OsString::as_os_str));
        report::say(&words.map(show).collect::<Vec<_>>().join(" "));
    }
    Ok(tool)
}

/// `mold -run` preloads a library that runs mold in place of a linker. A static cudald does not load it.
fn under_mold_run(linker: &Tool) -> Option<Tool> {
    let is_preloaded = memchr::memmem::find(variable("LD_PRELOAD")?.as_bytes(), b"mold-wrapper").is_some();
    let is_replaced = matches!(base_name(&linker.program), b"ld" | b"ld.bfd" | b"ld.gold" | b"ld.lld");
    if is_preloaded && is_replaced { variable("MOLD_PATH").map(|mold| Tool::at(mold.into())) } else { None }
}

/// The linker, and whether the compiler shows the commands that it runs.
fn search(name: &OsStr) -> Result<(Tool, bool)> {
    if name == GCC_LINKER {
        return Ok((as_gcc_would(&chosen_in_gcc())?, variable("COLLECT_GCC").is_some()));
    }
    let (parent, program) = caller();
    let is_for_named = name == FOR_NAMED_LLD || prefixed(PREFIX, name) == FOR_NAMED_LINKER;
    if !is_for_named && !is_named_like_clang(&program) {
        return Ok((if variable("COLLECT_GCC").is_some() { as_gcc_would(name) } else { Tool::find(name) }?, false));
    }
    let clang = Clang::read(program, &parent);
    let wanted =
        if is_for_named { variable(NAMED_LINKER).or_else(|| clang.line.named_linker()) } else { Some(name.into()) };
    let wanted = wanted.unwrap_or_else(|| {
        let usual = if name == FOR_NAMED_LLD { "ld.lld" } else { "ld" };
        report::emit(&Diagnostic::warning(format!("cannot read which linker clang was told to run; using {usual}")));
        usual.into()
    });
    Ok((clang.find(&wanted)?, clang.line.has("-v")))
}

/// The process that has chosen this shim, as its directory in `/proc` and its program.
fn caller() -> (PathBuf, PathBuf) {
    let process = |id: &str| {
        let dir = Path::new("/proc").join(id);
        (dir.clone(), fs::read_link(dir.join("exe")).unwrap_or_default())
    };
    let (parent, program) = process(&std::os::unix::process::parent_id().to_string());
    // With `--offload-link`, clang runs the linker through this program.
    if base_name(&program).starts_with(b"clang-linker-wrapper")
        && let Ok(status) = fs::read_to_string(parent.join("status"))
        && let Some(id) = status.lines().find_map(|line| line.strip_prefix("PPid:"))
    {
        return process(id.trim());
    }
    (parent, program)
}

/// gcc passes its options on, each between single quotes.
fn chosen_in_gcc() -> OsString {
    let options = variable("COLLECT_GCC_OPTIONS").unwrap_or_default();
    let mut words = options.as_bytes().rsplit(|&byte| byte == b'\'');
    words.find_map(|word| word.strip_prefix(b"-fuse-ld=")).map_or("ld".into(), |kind| prefixed("ld.", os(kind)))
}

fn compiler_path() -> Vec<PathBuf> {
    variable("COMPILER_PATH").map(|list| std::env::split_paths(&list).collect()).unwrap_or_default()
}

/// collect2's search. gcc has put all its own directories into `COMPILER_PATH` by now.
fn as_gcc_would(name: &OsStr) -> Result<Tool> {
    let dirs = compiler_path();
    let names = [GCC_LINKER.as_ref(), "collect-ld".as_ref(), name];
    let own = names.into_iter().flat_map(|name| dirs.iter().map(move |dir| dir.join(name)));
    let gcc = variable("COLLECT_GCC").unwrap_or_default();
    let gcc = base_name(&gcc);
    let end =
        ["-gcc", "-g++", "-gfortran", "-cc", "-c++"].iter().find_map(|it| memchr::memmem::rfind(gcc, it.as_bytes()));
    let is_cross = |target: &&[u8]| target.contains(&b'-') && !target.starts_with(std::env::consts::ARCH.as_bytes());
    let cross = end.map(|end| &gcc[..end]).filter(is_cross).map(|target| [os(target), name].join("-".as_ref()));
    let on_path = cross.iter().map(OsString::as_os_str).chain([name]).flat_map(candidates);
    Tool::among(own.chain(on_path), name)
}

/// The clang that has started this process.
struct Clang {
    program: PathBuf,
    /// Starts with the name that it was called by, which may choose a target.
    argv: Vec<OsString>,
    line: DriverLine,
}

impl Clang {
    fn read(program: PathBuf, process: &Path) -> Self {
        let text = fs::read(process.join("cmdline")).unwrap_or_default();
        let argv: Vec<_> = text.split(|&byte| byte == 0).map(|arg| os(arg).to_owned()).collect();
        let argv = response::expand(&argv, Dialect::Llvm).unwrap_or(argv);
        Self { program, line: DriverLine::parse(argv.get(1..).unwrap_or_default()), argv }
    }

    /// Asks clang where `name` is without the shims. Its search depends on how it was built and on
    /// the gcc that it has found, so cudald cannot imitate it.
    fn find(&self, name: &OsStr) -> Result<Tool> {
        if name.as_bytes().contains(&b'/') {
            return Tool::find(name);
        }
        let prefixes = self.line.prefixes.iter().map(PathBuf::from).chain(compiler_path());
        let prefixes = prefixes.filter(|prefix| !shims::is_prefix_of_shims(prefix));
        let mut ask = Command::new(&self.program);
        ask.arg0(self.argv.first().map_or(self.program.as_os_str(), OsString::as_os_str));
        ask.args(self.places()).args(prefixes.map(|prefix| prefixed("-B", prefix)));
        ask.arg(prefixed("-print-prog-name=", name)).env_remove("COMPILER_PATH");
        let answer =
            process::ask(&mut ask).ok().filter(|run| run.status.success()).map(|run| run.stdout).unwrap_or_default();
        Tool::find(os(answer.trim_ascii_end())).or_else(|_| Tool::find(name))
    }

    fn places(&self) -> impl Iterator<Item = &OsString> {
        self.argv.windows(2).filter_map(|pair| {
            let [previous, arg] = pair else { return None };
            let is_pair = [previous, arg].iter().any(|it| is_among(it.as_bytes(), CLANG_PLACES_WITH_VALUE));
            (is_pair || starts_with_any(arg.as_bytes(), CLANG_PLACES)).then_some(arg)
        })
    }
}
