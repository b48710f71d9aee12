//! What becomes of a link, and why.

use std::fmt;

/// The outcome of a plan.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Verdict<'p> {
    Pass(&'p PassReason),
    Rewrite,
    Refuse,
}

/// Why a command reaches the real tool unchanged.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) enum PassReason {
    Disabled,
    NotALink,
    /// It asks the tool about itself.
    Question,
    /// It is no final link that cudald can follow, for the reason that the parser gives.
    Unsupported(String),
    NoCuda,
    #[default]
    NothingToMend,
    /// It is broken, and a finding says why cudald cannot mend it.
    CannotMend,
    Unreadable(String),
    NotFound(String),
    /// nvcc does not list its commands for this line.
    NotListed,
    /// An input is past a limit, or a step of cudald's own failed.
    InternalFailure,
}

impl fmt::Display for PassReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Disabled => f.write_str("CUDALD_DISABLE=all"),
            Self::NotALink => f.write_str("it does not link"),
            Self::Question => f.write_str("it only asks about the tool"),
            Self::Unsupported(reason) => f.write_str(reason),
            Self::NoCuda => f.write_str("it has no CUDA code"),
            Self::NothingToMend => f.write_str("it has nothing that cudald can mend"),
            Self::CannotMend => f.write_str("it cannot be mended"),
            Self::Unreadable(file) => write!(f, "cudald cannot read {file}"),
            Self::NotFound(input) => write!(f, "{input} is not found"),
            Self::NotListed => f.write_str("nvcc -dryrun does not tell what it would run"),
            Self::InternalFailure => f.write_str("cudald itself failed"),
        }
    }
}
