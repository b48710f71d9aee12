//! Reaching the links of cargo without making it compile anything again.
//!
//! Build scripts run again when a variable that they watch changes, and the `cc` crate watches those
//! that lead compilers to the shims. So cargo gets shims of rustc and rustdoc, and only these set them.

use super::routing::Variables;
use super::{install, subdir};
use crate::base::settings::variable;
use crate::base::text::base_name;
use crate::host::tool::is_cudald;
use anyhow::Result;
use std::ffi::OsString;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

/// Each tool that links for cargo, and the variable that names it.
const TOOLS: [(&str, &str); 2] = [("rustc", "RUSTC"), ("rustdoc", "RUSTDOC")];

/// Whether `program` is rustc or rustdoc.
pub(crate) fn is_rust_tool(program: &Path) -> bool {
    TOOLS.iter().any(|(tool, _)| base_name(program) == tool.as_bytes())
}

/// Whether `command` runs cargo with the rustc and rustdoc on `PATH`, which are the ones that shims lead to.
pub(crate) fn can_be_shimmed(command: &[OsString]) -> bool {
    let is_set = |name: &str| variable(name).is_some_and(|tool| !is_cudald(tool.as_ref()));
    command.first().is_some_and(|program| base_name(program) == b"cargo")
        && !command.iter().any(|word| word.as_bytes().starts_with(b"--config"))
        && !TOOLS.iter().any(|(_, name)| is_set(name) || is_set(&format!("CARGO_BUILD_{name}")))
        && !configuration_files().any(|file| fs::read_to_string(file).is_ok_and(|text| may_name_a_tool(&text)))
}

fn configuration_files() -> impl Iterator<Item = PathBuf> {
    let here = std::env::current_dir().unwrap_or_default();
    let mut dirs: Vec<_> = here.ancestors().map(|dir| dir.join(".cargo")).collect();
    dirs.extend(variable("CARGO_HOME").map(PathBuf::from).or_else(|| Some(std::env::home_dir()?.join(".cargo"))));
    dirs.into_iter().flat_map(|dir| [dir.join("config"), dir.join("config.toml")])
}

/// Whether a configuration has a key `rustc` or `rustdoc`, or includes further files.
fn may_name_a_tool(text: &str) -> bool {
    let mut keys = text.split('=').map(|before| before.trim_end_matches([' ', '\t', '"', '\'']));
    keys.any(|key| ["rustc", "rustdoc", "include"].iter().any(|name| key.ends_with(name)))
}

/// The variables that have cargo run the shims, which this puts below `dir`.
pub(crate) fn variables(dir: &Path) -> Result<Variables> {
    let dir = subdir(dir, "rust")?;
    TOOLS.iter().map(|&(tool, name)| install(&dir, tool).map(|()| (name, dir.join(tool).into()))).collect()
}
