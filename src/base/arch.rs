//! GPU architectures.

use super::Version;
use std::fmt;
use std::str::FromStr;

/// The Tegra chips that share a major number with others, but not their machine code.
const TEGRA: [u32; 6] = [53, 62, 72, 87, 88, 101];
/// One chip under two names: CUDA 13 renamed sm_101.
const THOR: [u32; 2] = [101, 110];

/// How far beyond its own architecture code may be used.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Suffix {
    None,
    /// `f`: the same family only.
    Family,
    /// `a`: this architecture only.
    Exact,
}

/// An architecture such as `sm_90a`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Arch {
    pub number: u32,
    pub suffix: Suffix,
}

impl Arch {
    /// The architecture without a suffix.
    pub fn plain(number: u32) -> Self {
        Self { number, suffix: Suffix::None }
    }

    /// The name without `sm_`: `90a`.
    pub fn short_name(self) -> String {
        let suffix = match self.suffix {
            Suffix::None => "",
            Suffix::Family => "f",
            Suffix::Exact => "a",
        };
        format!("{}{suffix}", self.number)
    }

    /// Whether code for `self` may go into a device link for `target`, whatever the release.
    /// `recompiled` code is PTX or LTO IR.
    pub fn serves(self, target: Self, recompiled: bool) -> bool {
        self.serves_in(Version::OLDEST, target, recompiled)
    }

    /// As [`Self::serves`], with the nvlink of `release`. Before 13.2 nvlink also puts sm_90a code
    /// into a link for plain sm_90, which then promises more than it may.
    pub fn serves_in(self, release: Version, target: Self, recompiled: bool) -> bool {
        let is_lenient = release >= Version::LINKS_ACROSS_TEGRA;
        // CUDA 13.0 takes no cubin of an architecture that it has dropped, and no PTX of such a Tegra chip.
        let is_dropped = release.major >= 13 && !release.links(self) && release.links(target);
        if is_dropped && !is_lenient && (!recompiled || matches!(self.number, 72 | 101)) {
            return false;
        }
        let code = if is_lenient && [self.number, target.number] == THOR { target.number } else { self.number };
        let is_apart = |number: u32| TEGRA.contains(&number) && !(is_lenient && number / 10 == 8);
        let in_family = code / 10 == target.number / 10 && !is_apart(code) && !is_apart(target.number);
        let is_compatible = code == target.number || code < target.number && in_family;
        match self.suffix {
            Suffix::None => is_compatible || recompiled && code < target.number,
            Suffix::Family => is_compatible,
            Suffix::Exact => code == target.number && target.suffix == Suffix::Exact,
        }
    }

    /// Whether `gpu` loads code for `self`, by NVIDIA's documentation: machine code for a Tegra
    /// chip runs on that chip alone, and that chip runs no other.
    pub(crate) fn runs_on(self, gpu: Self, is_ptx: bool) -> bool {
        let is_renamed = THOR.contains(&self.number) && THOR.contains(&gpu.number);
        is_renamed || self.serves(gpu.as_gpu(), is_ptx)
    }

    /// Whether this is machine code that `gpu`, being Orin, loads from CUDA 13.2 on.
    pub(crate) fn runs_on_newer_orin(self, gpu: Self) -> bool {
        gpu.number == 87 && matches!(self.number, 80 | 86)
    }

    /// The strictest target that a GPU of this architecture runs.
    pub fn as_gpu(self) -> Self {
        Self { suffix: Suffix::Exact, ..self }
    }
}

impl fmt::Display for Arch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "sm_{}", self.short_name())
    }
}

impl FromStr for Arch {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let name = text.strip_prefix("sm_").unwrap_or(text);
        let (digits, suffix) = match (name.strip_suffix('a'), name.strip_suffix('f')) {
            (Some(digits), _) => (digits, Suffix::Exact),
            (_, Some(digits)) => (digits, Suffix::Family),
            _ => (name, Suffix::None),
        };
        match digits.parse() {
            Ok(number @ 10..1000) => Ok(Self { number, suffix }),
            _ => Err(format!("{text} is not an architecture such as sm_90")),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_serves_what() {
        let cases = [
            ("sm_80", "sm_86", false, true),
            ("sm_86", "sm_80", false, false),
            ("sm_80", "sm_90", false, false),
            ("sm_80", "sm_90a", true, true),
            ("sm_90a", "sm_90", false, false),
            ("sm_90a", "sm_100a", true, false),
            ("sm_100f", "sm_103a", false, true),
            ("sm_100f", "sm_120f", true, false),
            ("sm_100f", "sm_103", false, true),
            ("sm_80", "sm_87", false, false),
            ("sm_80", "sm_87", true, true),
        ];
        for (code, target, recompiled, expected) in cases {
            let (code, target): (Arch, Arch) = (code.parse().unwrap(), target.parse().unwrap());
            assert_eq!(code.serves(target, recompiled), expected, "{code} {target}");
        }
    }

    #[test]
    fn tegra_chips_run_only_their_own_machine_code() {
        let runs = |code, gpu, is_ptx| Arch::plain(code).runs_on(Arch::plain(gpu), is_ptx);
        for (code, gpu) in [(52, 53), (61, 62), (70, 72), (72, 75), (86, 87), (87, 89), (100, 101), (101, 103)] {
            assert!(!runs(code, gpu, false) && runs(code, gpu, true), "{code} on {gpu}");
        }
        assert!(runs(87, 87, false) && runs(101, 110, false) && runs(70, 75, false));
    }
}
