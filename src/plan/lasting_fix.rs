//! How to mend the build itself, so that it needs no rewrite.

use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// The build systems for which cudald has advice.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum BuildSystem {
    CMake,
    Bazel,
    Make,
    Meson,
    Cargo,
    Setuptools,
    Cgo,
}

impl BuildSystem {
    pub(crate) const ALL: [Self; 7] =
        [Self::CMake, Self::Bazel, Self::Make, Self::Meson, Self::Cargo, Self::Setuptools, Self::Cgo];

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::CMake => "CMake",
            Self::Bazel => "Bazel",
            Self::Make => "make",
            Self::Meson => "Meson",
            Self::Cargo => "cargo",
            Self::Setuptools => "setuptools",
            Self::Cgo => "cgo",
        }
    }
}

/// One fix in the words of each build system.
#[derive(Clone, Debug)]
pub(crate) struct LastingFix {
    pub cmake: String,
    pub bazel: String,
    pub make: String,
    /// For the other systems, if the fix is of a kind that `facts::advice` can put into their words.
    pub derived: BTreeMap<BuildSystem, String>,
}

impl LastingFix {
    pub(crate) fn new(cmake: impl Into<String>, bazel: impl Into<String>, make: impl Into<String>) -> Self {
        Self { cmake: cmake.into(), bazel: bazel.into(), make: make.into(), derived: BTreeMap::new() }
    }

    /// A fix that is the same under every build system.
    pub(crate) fn everywhere(text: &str) -> Self {
        Self::new(text, text, text)
    }

    /// The fix for `system`. Where it has none of its own, that for make serves, which speaks of plain commands and flags.
    pub(crate) fn text(&self, system: BuildSystem) -> &str {
        match system {
            BuildSystem::CMake => &self.cmake,
            BuildSystem::Bazel => &self.bazel,
            _ => self.derived.get(&system).unwrap_or(&self.make),
        }
    }
}
