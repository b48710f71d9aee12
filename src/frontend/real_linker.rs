//! The linker that a compiler driver would have run, had it not found cudald first.

use super::tool::{Tool, candidates, is_named_like_clang};
use crate::execute::shims::GCC_LINKER;
use crate::settings::{NAMED_LINKER, variable};
use crate::text::{base_name, os, prefixed};
use anyhow::Result;
use std::ffi::{OsStr, OsString};
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

/// The linker that the shim `name` stands in for.
pub fn find(name: &OsStr) -> Result<Tool> {
    if name == GCC_LINKER {
        return as_gcc_would(&chosen_in_gcc());
    }
    let parent = PathBuf::from(format!("/proc/{}", std::os::unix::process::parent_id()));
    match fs::read_link(parent.join("exe")) {
        Ok(program) if is_named_like_clang(&program) => {
            let args = fs::read(parent.join("cmdline")).unwrap_or_default();
            as_clang_would(&variable(NAMED_LINKER).unwrap_or_else(|| name.into()), &program, &args)
        }
        _ if variable("COLLECT_GCC").is_some() => as_gcc_would(name),
        _ => Tool::find(name),
    }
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

fn with_target(target: Option<&[u8]>, name: &OsStr) -> Option<OsString> {
    target.map(|target| os(&[target, b"-", name.as_bytes()].concat()).into())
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
    let cross = with_target(end.map(|end| &gcc[..end]).filter(is_cross), name);
    let on_path = cross.iter().map(OsString::as_os_str).chain([name]).flat_map(candidates);
    Tool::among(own.chain(on_path), name)
}

/// clang's search: its prefixes, then for the target's name and the plain one its own directory
/// and `PATH`.
fn as_clang_would(name: &OsStr, clang: &Path, args: &[u8]) -> Result<Tool> {
    if name.as_bytes().contains(&b'/') {
        return Tool::find(name);
    }
    let args: Vec<_> = args.split(|&byte| byte == 0).collect();
    let target = args.windows(2).rev().find_map(|pair| match pair {
        [b"-target" | b"--target", target] => Some(*target),
        _ => pair[1].strip_prefix(b"--target="),
    });
    let with_prefix = compiler_path().into_iter().map(|prefix| match prefix.is_dir() {
        true => prefix.join(name),
        false => [prefix.as_os_str(), name].join("".as_ref()).into(),
    });
    let called_as = args.first().and_then(|arg| Tool::find_real(os(arg)));
    let homes = [called_as.as_deref(), Some(clang)];
    let names = with_target(target, name).into_iter().chain([name.to_owned()]);
    let rest = names.flat_map(|name| {
        let beside: Vec<_> = homes.iter().flatten().map(|home| home.with_file_name(&name)).collect();
        beside.into_iter().chain(candidates(&name))
    });
    Tool::among(with_prefix.chain(rest), name)
}
