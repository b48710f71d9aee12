//! The host compiler that a device link needs.

use super::install::glob_below;
use crate::base::settings::variable;
use crate::base::text::base_name;
use crate::host::{Target, Tool, process};
use anyhow::{Context, Result};
use std::ffi::OsString;
use std::path::{Path, PathBuf};

/// A C++ compiler that makes code for a given processor without being told to.
pub(crate) struct HostCompiler {
    pub program: PathBuf,
    /// The name to call it by. clang takes its target from that.
    pub alias: Option<String>,
}

/// The compiler for registration stubs and `-flto` objects: the one that nvcc would be told to
/// use, the gcc that runs this link, or the first on `PATH`.
fn first_usual(suits: impl Fn(&PathBuf) -> bool) -> Result<PathBuf> {
    let found = chosen().chain(find_all(["g++", "gcc", "c++", "clang++"].map(OsString::from))).find(suits);
    found.context("no C++ compiler is on PATH, and a device link needs one")
}

impl HostCompiler {
    /// As [`host_compiler`]. For another processor, any cross gcc on `PATH` comes next, and then clang.
    pub(crate) fn for_target(target: Target) -> Result<Self> {
        let plain = |program| Self { program, alias: None };
        if target == Target::HOST {
            let all = [Target::X86_64, Target::Aarch64, Target::Ppc64le];
            return first_usual(|program| all.iter().all(|&other| other == target || !is_named_for(program, other)))
                .map(plain);
        }
        let triple = target.multiarch();
        let search: Vec<_> = variable("PATH").iter().flat_map(std::env::split_paths).collect();
        let on_path =
            |pattern: String| search.iter().flat_map(move |dir| glob_below(dir, &pattern)).map(OsString::from);
        let cross =
            ["g++", "g++-[0-9]*", "gcc"].into_iter().flat_map(|name| on_path(format!("{}-*-{name}", target.name())));
        let cross = find_all([format!("{triple}-g++").into()].into_iter().chain(cross));
        let by_itself = chosen().filter(|program| compiles_for(program, target)).chain(cross).next().map(plain);
        let clang = || {
            let named = find_all(["clang++".into()].into_iter().chain(on_path("clang++-[0-9]*".into())));
            let program = chosen().filter(|program| Tool::at(program.clone()).is_clang()).chain(named).next()?;
            Some(Self { program, alias: Some(format!("{triple}-clang++")) })
        };
        by_itself.or_else(clang).with_context(|| {
            format!(
                "this link is for {}, and its device link needs a C++ compiler for that; put {triple}-g++ or clang++ on PATH, or name one in NVCC_CCBIN",
                target.name()
            )
        })
    }
}

fn chosen() -> impl Iterator<Item = PathBuf> {
    let names = ["NVCC_CCBIN", "COLLECT_GCC"].map(variable).into_iter().flatten();
    // A Fortran or C installation may lack the C++ compiler that the stub needs.
    find_all(names.filter(|name| !name.to_string_lossy().contains("fortran")))
}

fn find_all(names: impl IntoIterator<Item = OsString>) -> impl Iterator<Item = PathBuf> {
    names.into_iter().filter_map(|name| Tool::find_real(&name))
}

fn is_named_for(program: &Path, target: Target) -> bool {
    base_name(program).starts_with(target.name().as_bytes())
}

fn compiles_for(program: &Path, target: Target) -> bool {
    let triple = || process::ask(process::helper(program).arg("-dumpmachine"));
    is_named_for(program, target) || triple().is_ok_and(|run| run.stdout.starts_with(target.name().as_bytes()))
}
