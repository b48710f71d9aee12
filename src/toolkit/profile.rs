//! nvcc.profile: the settings from which nvcc builds its commands.

use super::listing::Listing;
use crate::base::text::os;
use std::collections::HashMap;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::Path;

/// Variables through which a user's compile settings would change a device link of cudald's.
pub(crate) const NVCC_VARIABLES: &[&str] = &[
    "NVCC_APPEND_FLAGS",
    "NVCC_PREPEND_FLAGS",
    "NVLINK_FLAGS",
    "PTXAS_FLAGS",
    "LIBRARIES",
    "INCLUDES",
    "SYSTEM_INCLUDES",
];

const TARGET_DIR: &str = "targets/x86_64-linux";

/// The value of each setting.
#[derive(Debug, Default)]
pub struct Profile(HashMap<Vec<u8>, Vec<u8>>);

impl Profile {
    pub fn get(&self, name: &str) -> Option<&[u8]> {
        self.0.get(name.as_bytes()).map(Vec::as_slice)
    }

    /// From the `#$ NAME=VALUE` lines that `nvcc -v` prints.
    pub fn from_listing(listing: &[u8]) -> Self {
        let settings = Listing::parse(listing).settings.into_iter();
        Self(settings.map(|(name, value)| (name.into_vec(), value.into_vec())).collect())
    }

    /// Works out the settings of the nvcc in `bin`. Before nvcc prints them it runs the host
    /// compiler, which takes a tenth of a cached link. `None` for any profile but a plain one.
    pub fn read(bin: &Path) -> Option<Self> {
        let text = std::fs::read(bin.join("nvcc.profile")).ok().filter(|_| cfg!(target_arch = "x86_64"))?;
        let has_targets = bin.join("..").join(TARGET_DIR).is_dir();
        let (target_dir, target_size) = if has_targets { (TARGET_DIR, "") } else { ("", "64") };
        let built_in = [
            ("_HERE_", bin.as_os_str().as_bytes()),
            ("_SPACE_", b" "),
            ("_NVVM_BRANCH_", b"nvvm"),
            ("_TARGET_DIR_", target_dir.as_bytes()),
            ("_TARGET_SIZE_", target_size.as_bytes()),
        ];
        let mut profile = Self(built_in.map(|(name, value)| (name.into(), value.into())).into());
        let lines = text.split(|&byte| byte == b'\n').map(<[u8]>::trim_ascii);
        for line in lines.filter(|line| !line.is_empty() && !line.starts_with(b"#")) {
            profile.assign(line)?;
        }
        Some(profile)
    }

    /// `+=` puts the value before the old one, and `=+` after it.
    fn assign(&mut self, line: &[u8]) -> Option<()> {
        let (name, rest) = line.split_at(line.iter().position(|&byte| !byte.is_ascii_alphanumeric() && byte != b'_')?);
        let is_inherited = !NVCC_VARIABLES.iter().any(|variable| variable.as_bytes() == name);
        let inherited = || std::env::var_os(os(name)).filter(|_| is_inherited).map(OsStringExt::into_vec);
        let old = self.0.get(name).cloned().or_else(inherited).unwrap_or_default();
        let value = match rest.trim_ascii_start() {
            [b'+', b'=', value @ ..] => [self.expand(value)?, old].concat(),
            [b'=', b'+', value @ ..] => [old, self.expand(value)?].concat(),
            [b'=', value @ ..] => self.expand(value)?,
            _ => return None,
        };
        self.0.insert(name.to_vec(), value);
        Some(())
    }

    fn expand(&self, text: &[u8]) -> Option<Vec<u8>> {
        let mut parts = text.trim_ascii().split(|&byte| byte == b'$');
        let mut value = parts.next()?.to_vec();
        for part in parts {
            let (name, rest) = part.split_at(memchr::memchr(b')', part)?);
            value.extend(self.0.get(name.strip_prefix(b"(")?)?);
            value.extend(&rest[1..]);
        }
        Some(value)
    }
}
