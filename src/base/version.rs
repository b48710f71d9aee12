//! CUDA releases.

use super::Arch;
use std::fmt;

/// A CUDA release such as 12.8.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Version {
    pub major: u32,
    pub minor: u32,
}

impl Version {
    /// Stands for any release where the oldest is the strictest.
    pub(crate) const OLDEST: Self = Self::new(0, 0);
    /// From here on nvlink lets the sm_8x Tegra chips share code with the others, and sm_101 serve sm_110.
    pub(crate) const LINKS_ACROSS_TEGRA: Self = Self::new(13, 2);

    pub const fn new(major: u32, minor: u32) -> Self {
        Self { major, minor }
    }

    /// From the number that headers use: 12080.
    pub fn from_header(number: u32) -> Self {
        Self::new(number / 1000, number % 1000 / 10)
    }

    /// From text that starts with `12.8`.
    pub fn parse(text: &[u8]) -> Option<Self> {
        let (major, rest) = leading_number(text)?;
        let (minor, _) = leading_number(rest.strip_prefix(b".")?)?;
        Some(Self::new(major, minor))
    }

    /// From the banner of a toolkit program: `… release 12.8, …`.
    pub fn from_banner(banner: &[u8]) -> Option<Self> {
        let marker = b"release ";
        Self::parse(&banner[memchr::memmem::find(banner, marker)? + marker.len()..])
    }

    /// Whether the tests compare this very release with cudald's shortcuts around nvcc.
    pub fn is_tested(self) -> bool {
        matches!((self.major, self.minor), (12, 1) | (12, 8) | (13, 0) | (13, 2))
    }

    /// The oldest architecture that this release links.
    pub fn oldest_arch(self) -> Arch {
        Arch::plain(match self.major {
            ..=10 => 30,
            11 => 35,
            12 => 50,
            _ => 75,
        })
    }

    /// Whether this release still links `arch`. CUDA 13 renamed sm_101 to sm_110.
    pub fn links(self, arch: Arch) -> bool {
        arch.number >= self.oldest_arch().number && !(self.major >= 13 && arch.number == 101)
    }

    /// As [`Self::links`], and it is not older than `arch`.
    pub(crate) fn knows(self, arch: Arch) -> bool {
        let (major, minor) = match arch.number {
            ..=80 => (11, 0),
            86 => (11, 1),
            87 => (11, 4),
            89 | 90 => (11, 8),
            100 | 101 | 120 => (12, 8),
            103 | 121 => (12, 9),
            _ => (13, 0),
        };
        self.links(arch) && self >= Self::new(major, minor)
    }

    /// What nvcc targets when it is given no `-arch`.
    pub fn default_arch(self) -> Arch {
        match self.major {
            11 | 12 => Arch::plain(52),
            _ => self.oldest_arch(),
        }
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.major, self.minor)
    }
}

/// The decimal number that `text` starts with, and what follows it.
pub(crate) fn leading_number(text: &[u8]) -> Option<(u32, &[u8])> {
    let (digits, rest) = text.split_at(text.iter().take_while(|b| b.is_ascii_digit()).count());
    Some((std::str::from_utf8(digits).ok()?.parse().ok()?, rest))
}
