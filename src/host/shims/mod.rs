//! Directories of links to cudald, through which other programs come to call it.

pub(crate) mod cargo;
mod prune;
pub(crate) mod routing;

use super::scratch::{Scratch, private_dir, user_id};
use crate::base::settings::{Settings, variable};
use crate::base::text::{base_name, show};
use anyhow::{Context, Result, ensure};
use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs::{self, Permissions};
use std::io::{ErrorKind, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

/// The linkers that `-fuse-ld` chooses among.
pub(crate) const LINKER_NAMES: [&str; 5] = ["ld", "ld.bfd", "ld.gold", "ld.lld", "ld.mold"];
/// gcc prefers this name to any other, whatever `-B` and `-fuse-ld` say.
pub(crate) const GCC_LINKER: &str = "real-ld";
/// Starts the names that only clang finds. Under the plain names, `gcc -print-prog-name=ld`
/// would give a shim, and configure scripts would record it.
pub(crate) const PREFIX: &str = "cudald-";
/// Holds the shims of lld, which cannot have the prefix. CMake takes a command in clang's `-v` output
/// for its linker unless `-fuse-ld=` stands in that command, hence the name.
const LLD_DIR: &str = "for-fuse-ld=lld";
/// Stand in for a linker that a clang line names by path, and for an lld that it names so.
pub(crate) const FOR_NAMED_LINKER: &str = "cudald-ld.named";
pub(crate) const FOR_NAMED_LLD: &str = "ld.lld.named";
/// Starts the name of the directory that each copy of cudald has in the data directory.
const DIR_PREFIX: &str = "shims-";
/// Within that, the directory that configured CMake builds name.
pub(crate) const CMAKE_DIR: &str = "cmake";

/// The path of this program.
pub(crate) fn own_path() -> Result<PathBuf> {
    std::env::current_exe().context("cannot find cudald's own file")
}

/// Whether `dir` can be an entry of `COMPILER_PATH`.
pub(crate) fn fits_in_a_list(dir: &Path) -> bool {
    !dir.as_os_str().as_bytes().contains(&b':')
}

/// Makes `dir/name` a link to cudald. Only another link to a cudald is replaced.
pub(crate) fn install(dir: &Path, name: &str) -> Result<()> {
    let (link, own) = (dir.join(name), own_path()?);
    match fs::read_link(&link) {
        Ok(target) if target == own => return Ok(()),
        Ok(target) if base_name(&target).starts_with(b"cudald") => _ = fs::remove_file(&link),
        _ => {}
    }
    match symlink(&own, &link) {
        // Another cudald was quicker.
        Err(error) if error.kind() == ErrorKind::AlreadyExists => {
            let same = fs::read_link(&link).is_ok_and(|target| target == own);
            ensure!(same, "{} exists and is not a link to cudald", show(&link));
            Ok(())
        }
        result => result.with_context(|| format!("cannot make {}", show(&link))),
    }
}

/// Writes `dir/name`. An unchanged file keeps its time, so that no build configures itself again.
pub(crate) fn write_file(dir: &Path, name: &str, text: &str) -> Result<PathBuf> {
    let path = dir.join(name);
    let mode = if text.starts_with("#!") { 0o755 } else { 0o644 };
    let write = || {
        let mut file = tempfile::Builder::new().permissions(Permissions::from_mode(mode)).tempfile_in(dir)?;
        file.write_all(text.as_bytes())?;
        anyhow::Ok(file.persist(&path)?)
    };
    if !fs::read(&path).is_ok_and(|old| old == text.as_bytes()) {
        write().with_context(|| format!("cannot write {}", show(&path)))?;
    }
    Ok(path)
}

/// Makes `dir/name` if need be, but not `dir`, which a signal may have removed.
pub(crate) fn subdir(dir: &Path, name: &str) -> Result<PathBuf> {
    let dir = dir.join(name);
    match fs::create_dir(&dir) {
        Err(error) if !dir.is_dir() => Err(error).with_context(|| format!("cannot make {}", show(&dir))),
        _ => Ok(dir),
    }
}

/// Whether clang takes `linker` for lld. It goes by the file's name alone, and gives lld other
/// options for LTO, so a shim must have such a name exactly if the real linker has.
pub(crate) fn is_lld_to_clang(linker: &OsStr) -> bool {
    base_name(linker) == b"ld.lld" || Path::new(linker).file_stem().is_some_and(|stem| stem == "ld.lld")
}

/// The `-B` prefixes under which clang finds the shims in `dir`.
pub(crate) fn clang_prefixes(dir: &Path) -> [PathBuf; 2] {
    [dir.join(PREFIX), dir.join(LLD_DIR)]
}

/// Whether a compiler would find shims under this `-B` prefix.
pub(crate) fn is_prefix_of_shims(prefix: &Path) -> bool {
    prefix.ends_with(PREFIX) || prefix.ends_with(LLD_DIR) || super::tool::is_cudald(&prefix.join(GCC_LINKER))
}

fn install_for_clang(dir: &Path, linker: &str) -> Result<()> {
    if is_lld_to_clang(linker.as_ref()) {
        install(&subdir(dir, LLD_DIR)?, linker)
    } else {
        install(dir, &format!("{PREFIX}{linker}"))
    }
}

fn install_linkers(dir: PathBuf) -> Result<PathBuf> {
    ensure!(fits_in_a_list(&dir), "COMPILER_PATH cannot hold {}", show(&dir));
    LINKER_NAMES.iter().try_for_each(|name| install_for_clang(&dir, name))?;
    [GCC_LINKER, FOR_NAMED_LINKER, FOR_NAMED_LLD].iter().try_for_each(|name| install(&dir, name))?;
    Ok(dir)
}

/// The other linkers on `PATH` that clang's `-fuse-ld` can name, such as `ld.lld-14`.
pub(crate) fn other_linker_names() -> BTreeSet<String> {
    let search = variable("PATH").unwrap_or_default();
    let entries = std::env::split_paths(&search).flat_map(fs::read_dir).flatten().flatten();
    let names = entries.filter_map(|entry| entry.file_name().into_string().ok());
    names
        .filter(|name| name.starts_with("ld.") && !name.starts_with("ld.so") && !LINKER_NAMES.contains(&&**name))
        .collect()
}

/// A private directory in `root` that belongs to this copy of cudald.
fn own_dir_in(root: &Path) -> Result<PathBuf> {
    let owner = blake3::hash(own_path()?.as_os_str().as_bytes());
    let name = format!("{DIR_PREFIX}{}", &owner.to_hex()[..16]);
    let is_new = !root.join(&name).exists();
    let dir = install_linkers(private_dir(root, &name).with_context(|| format!("cannot use {}", show(root)))?)?;
    if is_new {
        prune::remove_orphans(root);
    }
    Ok(dir)
}

/// The shims lie apart from the cache, which anyone may delete at any moment.
fn dir_at_home(settings: &Settings) -> Option<PathBuf> {
    own_dir_in(settings.data_dir.as_ref()?).ok()
}

/// A directory of linker shims that outlives this process, since a build may remember it.
pub(crate) fn lasting_linker_dir(settings: &Settings) -> Result<PathBuf> {
    let in_tmp = || own_dir_in(&private_dir(Path::new("/tmp"), &format!("cudald-{}", user_id()))?);
    let dir = dir_at_home(settings).map_or_else(in_tmp, Ok)?;
    prune::hold(&dir);
    dir.parent().into_iter().for_each(prune::remove_orphans);
    Ok(dir)
}

/// A directory of linker shims that lasts at least as long as `scratch`.
pub(crate) fn linker_dir(settings: &Settings, scratch: &Scratch) -> Result<PathBuf> {
    dir_at_home(settings).map_or_else(|| install_linkers(scratch.subdir()?), Ok)
}
