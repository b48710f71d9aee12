//! `cudald install-shims` and `cudald cmake`: writing out what build systems load.

use crate::base::Diagnostic;
use crate::base::settings::Settings;
use crate::base::text::{list, show};
use crate::host::Tool;
use crate::host::shims::{self, FOR_NAMED_LLD, GCC_LINKER, LINKER_NAMES};
use crate::host::tool::is_cudald;
use crate::report;
use anyhow::{Context, Result, bail};
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

const CMAKE_INCLUDE: &str = "cudald.cmake";
/// Sends CMake's own device links to cudald, and clang's links with `--ld-path`.
pub(super) const CMAKE_LAUNCHER: &str = "launch-link";
/// What that launcher has clang run in place of a linker given by path.
const NAMED_LINKER: &str = "ld.named";
const CMAKE_CODE: &str = include_str!("../../shims/cudald.cmake");
/// Names and contents. The second name is the one that `find_package` looks for.
const CMAKE_FILES: [(&str, &str); 3] = [
    (CMAKE_INCLUDE, CMAKE_CODE),
    ("cudald-config.cmake", CMAKE_CODE),
    (CMAKE_LAUNCHER, include_str!("../../shims/launch-link")),
];
const BAZEL_WRAPPER: &str = include_str!("../../shims/bazel-gcc");
const BAZEL_NAMES: [&str; 3] = ["bazel-gcc", "bazel-clang", "bazel-nvcc"];
const OWN_NAMES: [&str; 4] = ["cudald-ld", "cudald-cc", "cudald-c++", "cudald-nvcc"];
/// Installed only if the real one is there. Otherwise a configure script would find a tool that
/// cannot work.
const COMPILERS: [&str; 8] = ["cc", "c++", "gcc", "g++", "gfortran", "clang", "clang++", "nvcc"];

pub(super) fn install_shims(dir: &Path) -> Result<()> {
    fs::create_dir_all(dir).with_context(|| format!("cannot make {}", show(dir)))?;
    let is_present = |name: &&str| Tool::find_real(name.as_ref()).is_some();
    let present = LINKER_NAMES.into_iter().chain(COMPILERS).filter(is_present);
    let versioned = shims::other_linker_names();
    let present = present.chain(versioned.iter().map(String::as_str).filter(is_present));
    let mut names: Vec<_> = present.chain([GCC_LINKER, NAMED_LINKER, FOR_NAMED_LLD]).chain(OWN_NAMES).collect();
    // The scripts look for `cudald` beside themselves, where the program itself may lie.
    let own = dir.join("cudald");
    names.extend((own.is_symlink() || !own.exists()).then_some("cudald"));
    if let Some(taken) = names.iter().map(|name| dir.join(name)).find(|path| path.exists() && !is_cudald(path)) {
        bail!("{} exists and is not a link to cudald; choose a directory for the shims alone", show(taken));
    }
    names.iter().try_for_each(|name| shims::install(dir, name))?;
    for (name, text) in CMAKE_FILES.into_iter().chain(BAZEL_NAMES.map(|name| (name, BAZEL_WRAPPER))) {
        shims::write_file(dir, name, text)?;
        names.push(name);
    }
    report::print(format!("installed in {}: {}\n", show(dir), list(names)));
    Ok(())
}

pub(super) fn print_cmake_file(settings: &Settings) -> Result<()> {
    let dir = shims::subdir(&shims::lasting_linker_dir(settings)?, shims::CMAKE_DIR)?;
    if !settings.data_dir.as_ref().is_some_and(|data| dir.starts_with(data)) {
        let warning = Diagnostic::warning("the home directory cannot hold CMake's file, so it lies in /tmp");
        report::emit(&warning.help("a configured build needs that file; set XDG_DATA_HOME to a directory that lasts"));
    }
    LINKER_NAMES
        .into_iter()
        .chain([GCC_LINKER, NAMED_LINKER, FOR_NAMED_LLD, "cudald"])
        .try_for_each(|name| shims::install(&dir, name))?;
    shims::other_linker_names().iter().try_for_each(|name| shims::install(&dir, name))?;
    for (name, text) in CMAKE_FILES {
        shims::write_file(&dir, name, text)?;
    }
    report::print([dir.join(CMAKE_INCLUDE).as_os_str().as_bytes(), b"\n"].concat());
    Ok(())
}
