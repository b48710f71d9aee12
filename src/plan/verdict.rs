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
    /// The linker made a sound output of a line that the model doubted.
    LinkerSucceeded,
    Unreadable(String),
    NotFound(String),
    /// nvcc does not list its commands for this line.
    NotListed,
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
            Self::LinkerSucceeded => f.write_str("the linker makes a sound output of it"),
            Self::Unreadable(file) => write!(f, "cudald cannot read {file}"),
            Self::NotFound(input) => write!(f, "{input} is not found"),
            Self::NotListed => f.write_str("nvcc -dryrun does not tell what it would run"),
            Self::InternalFailure => f.write_str("cudald itself failed"),
        }
    }
}

/// What only the real linker can tell about a line.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Doubt {
    /// Whether references to these symbols reach the output. Section collection, LTO and the
    /// choice among COMDAT groups may each remove one.
    References(Vec<Vec<u8>>),
    /// Whether the modules that reach the output register, where the model may take other members,
    /// or keep other sections and libraries, than the linker does.
    Registration,
    /// Whether a linker that cudald cannot identify fails where the model does.
    UnknownLinker,
    /// What this input brings to the link.
    Unreadable(String),
    /// A rule's own question, worded to follow "whether".
    Whether(&'static str),
}

impl fmt::Display for Doubt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        use crate::base::text::{brief_list, demangle};
        match self {
            Self::References(symbols) => {
                write!(f, "whether the output needs {}", brief_list(symbols.iter().map(|symbol| demangle(symbol))))
            }
            Self::Registration => f.write_str("whether the output's modules register"),
            Self::UnknownLinker => f.write_str("whether this linker follows the rules that cudald knows"),
            Self::Unreadable(file) => write!(f, "what {file} brings to the link"),
            Self::Whether(question) => write!(f, "whether {question}"),
        }
    }
}
