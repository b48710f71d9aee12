//! The variables that lead compilers to the shims, and keep builds from recording them.

use super::{FOR_NAMED_LINKER, FOR_NAMED_LLD, GCC_LINKER, LINKER_NAMES, clang_prefixes};
use super::{install, install_for_clang, other_linker_names, subdir, write_file};
use crate::base::settings::variable;
use crate::host::Tool;
use anyhow::Result;
use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

pub(crate) type Variables = Vec<(&'static str, OsString)>;

/// clang applies the edits in this variable to its own arguments.
const CLANG_EDITS: &str = "CCC_OVERRIDE_OPTIONS";

/// The `COMPILER_PATH` that leads gcc and clang to the shims in `dir`, and those on to `next`.
pub(crate) fn compiler_path(dir: &Path, next: &[OsString]) -> OsString {
    let mut entries = vec![OsString::from(dir)];
    entries.extend(clang_prefixes(dir).map(OsString::from));
    entries.extend_from_slice(next);
    let inherited = variable("COMPILER_PATH").unwrap_or_default();
    let inherited = std::env::split_paths(&inherited).map(OsString::from);
    let inherited: Vec<_> = inherited.filter(|entry| !entry.is_empty() && !entries.contains(entry)).collect();
    entries.extend(inherited);
    entries.join(":".as_ref())
}

/// The variables that lead gcc and clang to the shims in `dir`, whichever linker they are told to run.
pub(crate) fn for_compilers(dir: &Path) -> Result<Variables> {
    other_linker_names().iter().try_for_each(|name| install_for_clang(dir, name))?;
    let mut variables = vec![("COMPILER_PATH", compiler_path(dir, &[]))];
    variables.extend(clang_edits(dir).map(|edits| (CLANG_EDITS, edits.into())));
    Ok(variables)
}

/// clang does not search for a linker that is given by path, so it is told to replace that path.
fn clang_edits(dir: &Path) -> Option<String> {
    // The edits have no quoting.
    let dir = dir.to_str().filter(|path| !path.contains([' ', '\\']))?;
    // A path of lld's gets a mark first, which hides it from the edits for other linkers. The same
    // edits stand in shims/launch-link.
    let own = [
        r"s/^(--ld-path=|-fuse-ld=[[.slash.]])(.*[[.slash.]])?ld[.]lld([.][^.[.slash.]]*)?$/lld:\1/".to_owned(),
        format!(r"s/^--ld-path=.+/--ld-path={dir}/{FOR_NAMED_LINKER}/"),
        format!(r"s/^-fuse-ld=[[.slash.]].*/-fuse-ld={dir}/{FOR_NAMED_LINKER}/"),
        format!(r"s/^lld:(--ld-path=|-fuse-ld=).*/\1{dir}/{FOR_NAMED_LLD}/"),
    ];
    let own = own.join(" ");
    // A leading # keeps clang from reporting each edit.
    let earlier = variable(CLANG_EDITS).map_or(Some("#".into()), |edits| edits.into_string().ok())?;
    Some(if earlier.contains(&own) { earlier } else { format!("{earlier} {own}") })
}

/// The variables that keep configure scripts from recording the shims in `dir`.
pub(crate) fn for_configure(dir: &Path) -> Result<Variables> {
    const SITE: &str = "CONFIG_SITE";
    const SCRIPT: &str = include_str!("../../../shims/config.site");
    /// Internal: the user's own `CONFIG_SITE`, which the script goes on to read.
    const NEXT_SITE: &str = "CUDALD_CONFIG_SITE";

    // configure would split and expand such a name, and then read no site script at all.
    if dir.as_os_str().as_bytes().iter().any(|byte| b" \t\n*?[\\".contains(byte)) {
        return Ok(Vec::new());
    }
    let is_a_shim = |site: &OsString| Path::new(site).with_file_name(GCC_LINKER).is_symlink();
    let next = variable(SITE).and_then(|site| if is_a_shim(&site) { variable(NEXT_SITE) } else { Some(site) });
    Ok(vec![(SITE, write_file(dir, "config.site", SCRIPT)?.into()), (NEXT_SITE, next.unwrap_or_default())])
}

/// A `PATH` that starts with shims of the linkers if `linkers` is set, and of nvcc if `nvcc` is.
pub(crate) fn for_calls_by_name(dir: &Path, linkers: bool, nvcc: bool) -> Result<Variables> {
    let mut names = if linkers { Vec::from(LINKER_NAMES) } else { Vec::new() };
    names.extend(nvcc.then_some("nvcc"));
    names.retain(|name| Tool::find_real(name.as_ref()).is_some());
    let Some(path) = variable("PATH") else { return Ok(Vec::new()) };
    if names.is_empty() {
        return Ok(Vec::new());
    }
    // Each set has its own directory, so that no tool seems installed that is not.
    let dir = subdir(dir, &format!("path-{}", names.join("-")))?;
    names.iter().try_for_each(|name| install(&dir, name))?;
    Ok(vec![("PATH", [dir.into(), path].join(":".as_ref()))])
}
