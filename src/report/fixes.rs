//! Showing a lasting fix for the build system at hand.

use crate::base::settings::variable;
use crate::base::text::base_name;
use crate::plan::{BuildSystem, LastingFix, Plan};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::path::Path;

/// A lasting fix, and the build that it is for.
#[derive(PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct Fix {
    /// `None` if cudald cannot tell.
    #[serde(skip_serializing_if = "Option::is_none")]
    build_system: Option<BuildSystem>,
    #[serde(flatten)]
    texts: BTreeMap<BuildSystem, String>,
}

impl Fix {
    pub(super) fn new(fix: &LastingFix, plan: &Plan) -> Self {
        let texts = BuildSystem::ALL.map(|system| (system, fix.text(system).to_owned()));
        Self { build_system: running(plan), texts: texts.into() }
    }

    /// The line for the build at hand. If that is unknown, one for each system that does not just repeat make's.
    pub(super) fn lines(&self) -> impl Iterator<Item = (BuildSystem, String)> {
        let shown = self.texts.iter().filter(|&(&system, text)| match self.build_system {
            Some(running) => system == running,
            None => system <= BuildSystem::Make || Some(text) != self.texts.get(&BuildSystem::Make),
        });
        shown.map(|(&system, text)| (system, format!("    {:6} {text}", format!("{}:", system.name()))))
    }
}

/// The system that wrote this link's line. Builds nest, as when pip runs CMake and that runs make, so
/// the line and its directory count for more than inherited variables.
fn running(plan: &Plan) -> Option<BuildSystem> {
    let mentions =
        |text: &str| plan.original.iter().chain(&plan.expanded).any(|arg| arg.to_string_lossy().contains(text));
    Some(if plan.output.starts_with("bazel-out") {
        BuildSystem::Bazel
    } else if base_name(&plan.output) == b"_cgo_.o" || mentions("/go-link-") {
        BuildSystem::Cgo
    } else if variable("CARGO_CRATE_NAME").is_some() {
        // cargo sets this for rustc, and not for build scripts.
        BuildSystem::Cargo
    } else if mentions("/temp.linux-") || mentions(".build-temp/") {
        BuildSystem::Setuptools
    } else if Path::new("meson-private").is_dir() {
        BuildSystem::Meson
    } else if Path::new("CMakeFiles").is_dir() {
        BuildSystem::CMake
    } else if variable("MAKELEVEL").is_some() {
        BuildSystem::Make
    } else {
        return None;
    })
}
