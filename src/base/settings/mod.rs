//! The settings of one run, read from the environment and validated once.

mod table;

pub(crate) use table::{KNOWN_GPUS, TABLE, gpu, removal};

use super::text::{nearest, show};
use super::{Arch, Diagnostic};
use std::collections::BTreeSet;
use std::env;
use std::ffi::OsString;
use std::path::PathBuf;

pub(crate) const DRY_RUN: &str = "CUDALD_DRY_RUN";
pub(crate) const AUDIT: &str = "CUDALD_AUDIT";
pub(crate) const TRACE: &str = "CUDALD_TRACE";
pub(crate) const LOG: &str = "CUDALD_LOG";
pub(crate) const CACHE_DIR: &str = "CUDALD_CACHE_DIR";
/// Internal: the directory that an outer cudald's dry run calls `$work`.
pub(crate) const WORK: &str = "CUDALD_WORK";
/// Internal: what an nvcc line asks of the device link that cudald does in its place.
pub(crate) const NVCC_OPTIONS: &str = "CUDALD_NVCC_OPTIONS";
/// Internal: the file to which each link adds its outcome.
pub(crate) const TALLY: &str = "CUDALD_TALLY";
/// Internal: the linker that a clang line named by path.
pub(crate) const NAMED_LINKER: &str = "CUDALD_NAMED_LINKER";
/// Internal: tools that have been run already and may have called cudald back.
pub(crate) const CALLED: &str = "CUDALD_CALLED";

/// What performs a device link.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Engine {
    #[default]
    Direct,
    Nvcc,
}

/// The form of the libraries that cudald adds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum LibraryForm {
    Shared,
    Static,
}

/// Device code or data that the output can do without.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Removal {
    Unused,
    Debug,
    Duplicates,
}

pub(crate) type Removals = BTreeSet<Removal>;

impl Removal {
    pub(crate) const ALL: [Self; 3] = [Self::Unused, Self::Debug, Self::Duplicates];

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Unused => "unused",
            Self::Debug => "debug",
            Self::Duplicates => "duplicates",
        }
    }
}

/// Every setting that [`TABLE`] lists, and what an outer cudald has passed down.
#[derive(Clone, Debug, Default)]
pub(crate) struct Settings {
    pub dry_run: bool,
    pub audit: bool,
    pub trace: Option<tracing_subscriber::filter::Targets>,
    pub log: Option<PathBuf>,
    pub toolkit: Option<PathBuf>,
    pub disabled: Vec<String>,
    pub engine: Engine,
    pub thin_lto: bool,
    pub compress: bool,
    /// The GPUs to keep code for; none means all.
    pub gpus: Vec<Arch>,
    pub remove: Removals,
    pub libraries: Option<LibraryForm>,
    pub omits_run_path: bool,
    pub cache_dir: Option<PathBuf>,
    pub cache_size: u64,
    /// Where the files lie that configured builds refer to.
    pub data_dir: Option<PathBuf>,
    pub tally: Option<PathBuf>,
    pub nvcc_options: Vec<OsString>,
    mistakes: Vec<Diagnostic>,
}

/// A variable that is set to something.
pub(crate) fn variable(name: &str) -> Option<OsString> {
    env::var_os(name).filter(|value| !value.is_empty())
}

impl Settings {
    pub(crate) fn from_environment() -> Self {
        Self::read(env::vars_os())
    }

    /// Never fails, because a link without CUDA must run whatever is set. [`Self::mistakes`] has the rest.
    pub(crate) fn read(variables: impl IntoIterator<Item = (OsString, OsString)>) -> Self {
        let mut settings = Self::default();
        for setting in TABLE.iter().filter(|setting| !setting.default.is_empty()) {
            (setting.parse)(&mut settings, setting.default.as_ref()).expect("a default is a right value");
        }
        let (mut home, mut xdg_cache, mut xdg_data) = (None, None, None);
        for (name, value) in variables.into_iter().filter(|(_, value)| !value.is_empty()) {
            match name.to_str() {
                Some("HOME") => home = std::path::absolute(value).ok(),
                Some("XDG_CACHE_HOME") => xdg_cache = Some(PathBuf::from(value)).filter(|dir| dir.is_absolute()),
                Some("XDG_DATA_HOME") => xdg_data = Some(PathBuf::from(value)).filter(|dir| dir.is_absolute()),
                Some(TALLY) => settings.tally = std::path::absolute(value).ok(),
                Some(NVCC_OPTIONS) => {
                    let words = shell_words::split(&value.to_string_lossy()).unwrap_or_default();
                    settings.nvcc_options = words.into_iter().map(OsString::from).collect();
                }
                Some(name) if name.starts_with("CUDALD_") => settings.set(name, &value),
                _ => {}
            }
        }
        settings.data_dir =
            xdg_data.or(home.as_ref().map(|home| home.join(".local/share"))).map(|dir| dir.join("cudald"));
        if settings.cache_dir.is_none() {
            settings.cache_dir = xdg_cache.or(home.map(|home| home.join(".cache"))).map(|dir| dir.join("cudald"));
        }
        settings
    }

    fn set(&mut self, name: &str, value: &OsString) {
        let Some(setting) = TABLE.iter().find(|setting| setting.name == name) else {
            // Other names with this prefix are internal, or the user's own.
            let meant = TABLE.iter().find(|setting| strsim::osa_distance(setting.name, name) == 1);
            let mistake = meant.map(|meant| format!("{} is no setting; did you mean {}?", show(name), meant.name));
            return self.mistakes.extend(mistake.map(Diagnostic::warning));
        };
        if let Err(cause) = (setting.parse)(self, value) {
            let mistake = Diagnostic::warning(format!("{name} is {}: {cause}", show(value)));
            self.mistakes.push(if setting.chooses_code { mistake.refusal() } else { mistake });
        }
    }

    /// What is mistyped, given the names of the `rules`. An error means that the output that the user
    /// asked for is unknown.
    pub(crate) fn mistakes(&self, rules: &[&str]) -> Vec<Diagnostic> {
        let unknown = self.disabled.iter().filter(|name| *name != "all" && !rules.contains(&name.as_str()));
        let of_rules = unknown.map(|name| {
            let meant = nearest(name, rules.iter().copied().chain(["all"]));
            Diagnostic::warning(format!("CUDALD_DISABLE names {}, which is no rule; did you mean {meant}?", show(name)))
        });
        self.mistakes.iter().cloned().chain(of_rules).collect()
    }

    /// Whether the rule of this name is on.
    pub(crate) fn enables(&self, rule: &str) -> bool {
        !self.disabled.iter().any(|name| name == rule || name == "all")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(name: &str, value: &str) -> Settings {
        Settings::read([(name.into(), value.into())])
    }

    #[test]
    fn a_mistake_names_the_nearest_right_value() {
        for (name, value, meant, is_error) in [
            ("CUDALD_LTO", "thinn", "did you mean thin?", false),
            ("CUDALD_ENGINE", "NVCC", "did you mean nvcc?", false),
            ("CUDALD_LIBRARIES", "statik", "did you mean static?", false),
            ("CUDALD_COMPRESS", "flase", "did you mean false?", false),
            ("CUDALD_DISABLE", "shrink,devicelink", "did you mean device-link?", false),
            ("CUDALD_ARCH", "sm_80,sm_9O", "did you mean sm_90?", true),
            ("CUDALD_REMOVE", "unused,dbug", "did you mean debug?", true),
            ("CUDALD_ARCHS", "sm_80", "did you mean CUDALD_ARCH?", false),
            ("CUDALD_CACHE_SIZE", "2GiBs", "did you mean 2G?", false),
            ("CUDALD_TRACE", "cudald=loud", "debug", false),
        ] {
            let mistakes = read(name, value).mistakes(&["device-link", "shrink"]);
            let [mistake] = &mistakes[..] else { panic!("{name}: {mistakes:?}") };
            assert!(mistake.message.starts_with(name) && mistake.message.contains(meant), "{mistake}");
            assert_eq!(mistake.stops_link, is_error, "{mistake}");
        }
    }

    #[test]
    fn a_mistyped_value_leaves_the_default() {
        assert_eq!(read("CUDALD_CACHE_SIZE", "much").cache_size, 2_000_000_000);
        assert!(!read("CUDALD_LTO", "thinn").thin_lto);
    }

    #[test]
    fn right_values_and_internal_names_are_no_mistakes() {
        let right = [("CUDALD_ARCH", "8.6;sm_90a 100"), ("CUDALD_LTO", "off"), ("CUDALD_DISABLE", "all"), (WORK, "/w")];
        for (name, value) in right {
            assert_eq!(read(name, value).mistakes(&[]), []);
        }
        assert_eq!(read(right[0].0, right[0].1).gpus, [86, 90, 100].map(Arch::plain));
    }
}
