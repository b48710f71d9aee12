//! Which linker a program is.

use crate::base::Version;
use crate::base::limits::LimitExceeded;
use crate::base::settings::variable;
use crate::base::text::{base_name, path};
use crate::cmdline::Flavor;
use crate::cmdline::response::{self, Quoting};
use crate::formats::script;
use crate::host::tool::is_script;
use memchr::memmem::find;
use std::cell::OnceCell;
use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

/// The first binutils whose response files have [`Quoting::Posix`].
const POSIX_QUOTING: Version = Version { major: 2, minor: 44 };

/// A linker. It is asked about itself only when its name does not tell enough.
pub struct Linker {
    path: PathBuf,
    named: Option<Flavor>,
    is_wrapped: OnceCell<bool>,
    banner: OnceCell<Vec<u8>>,
    built_in_dirs: OnceCell<Vec<PathBuf>>,
}

impl Linker {
    pub fn new(path: &Path) -> Self {
        let real = path.canonicalize().unwrap_or_default();
        Self {
            path: path.to_owned(),
            named: flavor_named(base_name(&real)).or(flavor_named(base_name(path))),
            is_wrapped: OnceCell::new(),
            banner: OnceCell::new(),
            built_in_dirs: OnceCell::new(),
        }
    }

    /// The flavor, as far as it can be told without starting a process.
    pub fn likely_flavor(&self) -> Flavor {
        self.named.unwrap_or(Flavor::Bfd)
    }

    /// The flavor.
    pub fn flavor(&self) -> Flavor {
        let trusted = if self.named.is_some() && self.is_wrapped() { None } else { self.named };
        trusted.or_else(|| flavor_announced(self.banner())).unwrap_or(self.likely_flavor())
    }

    /// Whether the program that will read the line is known to be the one that [`Self::flavor`] names.
    pub(crate) fn is_certain(&self) -> bool {
        !self.is_wrapped() && (self.named.is_some() || flavor_announced(self.banner()).is_some())
    }

    /// Whether something may run another linker in its place, or with other arguments.
    fn is_wrapped(&self) -> bool {
        *self.is_wrapped.get_or_init(|| is_under_mold_run() || is_script(&self.path))
    }

    /// `args` with the response files read as this linker reads them. It is asked about itself
    /// only if linkers differ on their text.
    pub(crate) fn expand(&self, args: &[OsString]) -> Result<Vec<OsString>, LimitExceeded> {
        response::expand_asking(args, || match self.flavor() {
            Flavor::Lld => Quoting::Llvm,
            Flavor::Bfd | Flavor::Gold if binutils_version(self.banner()) >= Some(POSIX_QUOTING) => Quoting::Posix,
            _ => Quoting::Gnu,
        })
    }

    /// The version of lld or mold, some of whose rules have changed. One that does not say is recent.
    pub fn version(&self) -> Version {
        let mut words = self.banner().split(u8::is_ascii_whitespace);
        words.find_map(Version::parse).unwrap_or(Version::new(u32::MAX, 0))
    }

    /// The first number of [`Self::version`].
    pub fn major_version(&self) -> u32 {
        self.version().major
    }

    /// The first line of `--version`.
    pub fn banner(&self) -> &[u8] {
        self.banner.get_or_init(|| self.ask("--version").into_iter().take_while(|&byte| byte != b'\n').collect())
    }

    /// The `SEARCH_DIR`s of GNU ld's default script. A leading `=` stands for the sysroot.
    pub(super) fn built_in_dirs(&self) -> &[PathBuf] {
        self.built_in_dirs.get_or_init(|| {
            let text = self.ask("--verbose");
            let lines = text.split(|&byte| byte == b'\n').filter(|line| line.starts_with(b"SEARCH_DIR"));
            let commands = lines.filter_map(script::parse).flatten();
            let dir = |command| if let script::Command::SearchDir(dir) = command { Some(path(dir)) } else { None };
            commands.filter_map(dir).map(Path::to_owned).collect()
        })
    }

    /// The program.
    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    /// What it prints for one option.
    fn ask(&self, option: &str) -> Vec<u8> {
        tracing::debug!("asking {} for {option}", self.path.display());
        let mut command = Command::new(&self.path);
        if is_under_mold_run() {
            // mold's wrapper always catches the `execvp` of the link, but not always `posix_spawnp`.
            // A hook makes Rust use the former here too.
            // SAFETY: the hook does nothing.
            unsafe { command.pre_exec(|| Ok(())) };
        }
        command.arg(option).stdin(Stdio::null()).output().map(|output| output.stdout).unwrap_or_default()
    }
}

/// `mold -run` preloads a library that runs mold whenever a program named like a linker is started.
fn is_under_mold_run() -> bool {
    variable("LD_PRELOAD").is_some_and(|libraries| find(libraries.as_bytes(), b"mold-wrapper").is_some())
}

fn flavor_announced(banner: &[u8]) -> Option<Flavor> {
    // GNU ld's mark must open the line, because others call themselves "compatible with GNU ld".
    let marks = [("mold ", Flavor::Mold), ("LLD ", Flavor::Lld), ("gold ", Flavor::Gold)];
    let marked = marks.into_iter().find(|(mark, _)| find(banner, mark.as_bytes()).is_some());
    marked.map(|(_, flavor)| flavor).or(banner.starts_with(b"GNU ld ").then_some(Flavor::Bfd))
}

/// A distribution's version may stand before it in the banner, and gold's own after it.
fn binutils_version(banner: &[u8]) -> Option<Version> {
    banner.rsplit(u8::is_ascii_whitespace).filter_map(Version::parse).find(|version| version.major == 2)
}

fn flavor_named(file_name: &[u8]) -> Option<Flavor> {
    let mut words = file_name.split(|byte| b".-".contains(byte));
    words.find_map(|word| match word {
        b"bfd" => Some(Flavor::Bfd),
        b"gold" => Some(Flavor::Gold),
        b"lld" => Some(Flavor::Lld),
        b"mold" => Some(Flavor::Mold),
        _ => None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn banners_name_the_linker_and_its_binutils() {
        let banners = [
            ("GNU ld (GNU Binutils; openSUSE Leap 15.5) 2.41.0.20230908", Some(Flavor::Bfd), Some(41)),
            ("GNU ld version 2.44-3.fc42", Some(Flavor::Bfd), Some(44)),
            ("GNU gold (GNU Binutils for Debian 2.40) 1.16", Some(Flavor::Gold), Some(40)),
            ("mold 1.10.1 (compatible with GNU ld)", Some(Flavor::Mold), None),
            ("Wild version 0.6.0 (compatible with GNU ld)", None, None),
        ];
        for (banner, flavor, minor) in banners {
            assert_eq!(flavor_announced(banner.as_bytes()), flavor);
            assert_eq!(binutils_version(banner.as_bytes()).map(|version| version.minor), minor, "{banner}");
        }
    }
}
