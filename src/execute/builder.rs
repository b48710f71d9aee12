//! Making the artifacts of a plan, each once, and owning them until the linker is done.

use super::{device_link, shrink, steps};
use crate::base::Diagnostic;
use crate::base::settings::Settings;
use crate::base::text::show;
use crate::host::scratch::{Scratch, is_full};
use crate::plan::{Artifact, DeviceLinkFailure, Evidence, Plan, Planned, Step};
use anyhow::Result;
use std::collections::{HashMap, HashSet};
use std::fs;
use std::path::{Path, PathBuf};

/// Why an artifact could not be made.
pub(crate) enum BuildError {
    /// The device code is at fault, which a rule may be able to mend or explain.
    DeviceLink(DeviceLinkFailure),
    Other(Diagnostic),
}

impl From<DeviceLinkFailure> for BuildError {
    fn from(failure: DeviceLinkFailure) -> Self {
        Self::DeviceLink(failure)
    }
}

impl From<anyhow::Error> for BuildError {
    fn from(error: anyhow::Error) -> Self {
        Self::Other(error.into())
    }
}

/// An artifact that exists.
pub(crate) struct Made {
    pub path: PathBuf,
    /// How it was made, for the log.
    pub evidence: Evidence,
    /// What its tools said that the user would have seen without cudald.
    pub messages: Vec<u8>,
}

pub(crate) struct Builder<'s> {
    pub settings: &'s Settings,
    pub scratch: Scratch,
    /// The directory of each artifact, by its identity.
    dirs: HashMap<u64, PathBuf>,
    /// By directory.
    made: HashMap<PathBuf, Made>,
}

impl<'s> Builder<'s> {
    pub(crate) fn new(settings: &'s Settings, scratch: Scratch) -> Self {
        Self { settings, scratch, dirs: HashMap::new(), made: HashMap::new() }
    }

    /// The directory in which `artifact` will be made. An equal one gets the same.
    pub(crate) fn dir_for(&mut self, artifact: &Artifact) -> Result<PathBuf> {
        let identity = artifact.identity();
        if !self.dirs.contains_key(&identity) {
            self.dirs.insert(identity, self.scratch.reserve()?);
        }
        Ok(self.dirs[&identity].clone())
    }

    /// The artifact of `dir`, if it has been made.
    pub(crate) fn made(&self, dir: &Path) -> Option<&Made> {
        self.made.get(dir)
    }

    /// Runs the steps of an artifact, unless that has been done.
    pub(crate) fn make(&mut self, planned: &Planned) -> Result<&Made, BuildError> {
        if !self.made.contains_key(&planned.dir) {
            let made = self.run_steps(planned).map_err(|error| blame_full_disk(error, &planned.dir))?;
            self.made.insert(planned.dir.clone(), made);
        }
        Ok(&self.made[&planned.dir])
    }

    fn run_steps(&mut self, planned: &Planned) -> Result<Made, BuildError> {
        // A failed attempt may have left files.
        let _ = fs::remove_dir_all(&planned.dir);
        steps::make_dir(&planned.dir)?;
        let mut made = Made { path: planned.path(), evidence: Evidence::new(), messages: Vec::new() };
        for step in &planned.artifact.steps {
            match step {
                Step::DeviceLink(job) => made = device_link::make(job, &planned.dir, self.settings)?,
                step => steps::run(step, &planned.dir)?,
            }
        }
        Ok(made)
    }

    /// Has `plan` say how its artifacts were made.
    pub(crate) fn add_evidence(&self, plan: &mut Plan) {
        add_sizes(plan);
        for planned in &plan.artifacts {
            let Some(made) = self.made(&planned.dir) else { continue };
            if planned.artifact.job().is_some() {
                plan.device_links.push(made.evidence.clone());
            }
            match planned.rewrite {
                Some(rewrite) => plan.rewrites[rewrite].evidence.extend(made.evidence.clone()),
                None if self.settings.dry_run => {}
                None => plan.rewrites.extend(device_link::as_rewrite(&made.evidence)),
            }
        }
    }

    /// The paths of all that has been made.
    pub(crate) fn paths(&self) -> impl Iterator<Item = &Path> {
        self.made.values().map(|made| made.path.as_path())
    }
}

/// Adds to each rewrite that shrinks inputs how much device code they had and have.
fn add_sizes(plan: &mut Plan) {
    let mut seen = HashSet::new();
    for planned in plan.artifacts.iter().filter(|planned| seen.insert(&planned.dir)) {
        let (Some((file, shrinking)), Some(rewrite)) = (planned.artifact.shrinks(), planned.rewrite) else { continue };
        let Some((before, after)) = shrink::measure(&file.path, shrinking, &planned.path()) else { continue };
        for (name, bytes) in [("bytes_before", before), ("bytes_after", after)] {
            let total = plan.rewrites[rewrite].evidence.entry(name).or_insert(0.into());
            *total = (total.as_u64().unwrap_or(0) + bytes).into();
        }
    }
}

/// On a full disk the toolkit's programs fail in ways that point elsewhere.
fn blame_full_disk(error: BuildError, dir: &Path) -> BuildError {
    let says_so = |line: &String| line.contains("No space left on device") || line.contains("Disk quota exceeded");
    let temporary = dir.ancestors().nth(2).unwrap_or(dir);
    let lines = match &error {
        BuildError::DeviceLink(failure) if !failure.undefined.is_empty() || !failure.duplicates.is_empty() => {
            return error;
        }
        BuildError::DeviceLink(failure) => &failure.output[..],
        BuildError::Other(finding) => std::slice::from_ref(&finding.message),
    };
    if !lines.iter().any(says_so) && !is_full(temporary) {
        return error;
    }
    let finding = Diagnostic::error(format!("no space is left for temporary files in {}", show(temporary)));
    BuildError::Other(
        finding.details(lines.first().cloned()).help("free some, or set TMPDIR to a directory with more room"),
    )
}
