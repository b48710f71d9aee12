//! Which driver a file needs, and which driver and GPUs this machine has.

use super::finding::{Finding, says};
use crate::base::text::{base_name, os, path, show};
use crate::base::version::leading_number;
use crate::base::{Arch, Version};
use crate::device::libraries;
use crate::formats::Elf;
use crate::formats::exports::Exports;
use crate::formats::names::split_file_name;
use crate::host::process::ask;
use anyhow::{Context, Result, anyhow, ensure};
use std::collections::{BTreeSet, HashMap};
use std::path::Path;
use std::process::Command;
use std::sync::LazyLock;

/// The kind of finding for a driver that is too old.
pub(super) const KIND: &str = "driver-version";
pub(super) const SONAME: &[u8] = b"libcuda.so.1";

/// The first driver of each CUDA release, from 9.0 on.
const DRIVERS: [(u32, &[u32]); 5] = [
    (9, &[384, 387, 396]),
    (10, &[410, 418, 440]),
    (11, &[450, 455, 460, 465, 470, 495, 510, 515, 520]),
    (12, &[525, 530, 535, 545, 550, 555, 560, 565, 570, 575]),
    (13, &[580, 590, 595, 610, 615, 620]),
];
/// From here on, a driver runs all releases of a major version.
const FIRST_WITH_MINOR_COMPATIBILITY: u32 = 11;

/// The driver functions that came after CUDA 11.0. A word that is no function is the release of those that follow.
static FUNCTIONS: LazyLock<HashMap<&[u8], Version>> = LazyLock::new(|| {
    let (mut functions, mut release) = (HashMap::new(), Version::OLDEST);
    for word in include_str!("driver_functions.txt").split_whitespace().map(str::as_bytes) {
        match Version::parse(word) {
            Some(next) => release = next,
            None => _ = functions.insert(word, release),
        }
    }
    functions
});

/// The oldest driver that will do, and why.
#[derive(Clone)]
pub(crate) struct Need {
    /// The CUDA release that the driver must support.
    pub cuda: Version,
    /// A clause that names the file.
    pub reason: String,
}

impl Need {
    /// For a runtime or machine code of `release`.
    pub(super) fn of_release(release: Version, reason: impl FnOnce(String) -> String) -> Self {
        if release.major < FIRST_WITH_MINOR_COMPATIBILITY {
            return Self { cuda: release, reason: reason(format!("CUDA {release}")) };
        }
        Self { cuda: Version::new(release.major, 0), reason: reason(format!("CUDA {}", release.major)) }
    }

    /// The first of the greatest.
    pub(super) fn greatest<'a>(needs: impl Iterator<Item = &'a Self>) -> Option<&'a Self> {
        needs.min_by_key(|need| std::cmp::Reverse(need.cuda))
    }

    /// The driver's number, such as 535, unless cudald does not know the release.
    pub(crate) fn driver(&self) -> Option<u32> {
        let (_, drivers) = DRIVERS.iter().find(|(major, _)| *major == self.cuda.major)?;
        drivers.get(self.cuda.minor as usize).copied()
    }

    /// `driver 535`
    pub(crate) fn name(&self) -> String {
        self.driver().map_or(format!("a driver for CUDA {}", self.cuda), |number| format!("driver {number}"))
    }

    /// The fault, if `driver` is too old.
    pub(super) fn fault(&self, driver: u32) -> Option<Finding> {
        let is_too_old = match self.driver() {
            Some(number) => driver < number,
            // A release that is newer than the table needs a newer driver than any in it.
            None => self.cuda.major >= DRIVERS[0].0 && DRIVERS.iter().flat_map(|row| row.1).any(|&it| driver <= it),
        };
        let finding = says(format!("driver {driver} is too old: {} or later is needed", self.name()))
            .detail(&self.reason)
            .help("update the driver, or build with a toolkit that it supports and with machine code for the GPU");
        is_too_old.then(|| Finding::fault(KIND, finding))
    }
}

/// The release that brought a function of the driver, if that was after 11.0.
pub(super) fn release_of(function: &[u8]) -> Option<Version> {
    let name = function.strip_suffix(b"_ptsz").or(function.strip_suffix(b"_ptds")).unwrap_or(function);
    FUNCTIONS.get(name).copied()
}

/// What the host code of a linked file needs: by its runtime, and by the driver's functions that it calls.
pub(super) fn needed_by(file: Elf, label: &str) -> Option<Need> {
    let mut needs = Vec::new();
    for soname in file.dynamic().needed {
        if libraries::of_file(path(soname)).is_some_and(|library| library.is_runtime() || library.name == "cublas")
            && let Some(number) = split_file_name(soname).and_then(|(_, ending)| ending.strip_prefix(b"so."))
            && let Some((major, _)) = leading_number(number)
        {
            let release = Version::parse(number).unwrap_or(Version::new(major, 0));
            needs.push(Need::of_release(release, |cuda| format!("{label} uses {} of {cuda}", show(os(soname)))));
        }
    }
    let exports = Exports::of(file);
    let newest = exports.needs().filter_map(|function| Some((release_of(function.name)?, function.name))).max();
    needs.extend(newest.map(|(cuda, name)| Need {
        cuda,
        reason: format!("{label} calls {}, which came with CUDA {cuda}", show(os(name))),
    }));
    Need::greatest(needs.iter()).cloned()
}

/// The number of the driver whose library is at `path`: the real file is named like `libcuda.so.535.104.05`.
pub(super) fn installed_at(path: &Path) -> Option<u32> {
    let real = path.canonicalize().ok()?;
    let (number, _) = leading_number(base_name(&real).strip_prefix(b"libcuda.so.")?)?;
    // On a Jetson and under WSL it is libcuda.so.1.1.
    (number >= 100).then_some(number)
}

/// The architectures of this machine's GPUs.
pub(crate) fn installed_gpus() -> Result<BTreeSet<Arch>> {
    let mut query = Command::new("nvidia-smi");
    let output =
        ask(query.args(["--query-gpu=compute_cap", "--format=csv,noheader"])).context("cannot run nvidia-smi")?;
    let text = String::from_utf8_lossy(&output.stdout);
    ensure!(output.status.success() && !text.trim().is_empty(), "nvidia-smi lists no GPU");
    let parse =
        |line: &str| line.trim().replace('.', "").parse().map_err(|_| anyhow!("nvidia-smi says {}", show(line)));
    text.trim().lines().map(parse).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_release_beyond_the_table_rules_out_only_the_known_drivers() {
        let need = |major, minor| Need { cuda: Version::new(major, minor), reason: String::new() };
        assert!(need(12, 8).fault(565).is_some() && need(12, 8).fault(570).is_none());
        assert!(need(99, 0).fault(620).is_some() && need(99, 0).fault(999).is_none());
        assert!(need(8, 0).fault(384).is_none());
    }
}
