//! What a repair or a finding rests on.

use crate::base::Diagnostic;
use crate::base::text::demangle;
use std::rc::Rc;

/// A fault that the model sees. Unless it is certain, a trial link has to show it.
#[derive(Clone, Default)]
pub(crate) enum Premise {
    #[default]
    Certain,
    /// A reference to this undefined symbol reaches the output. Section collection, LTO and the
    /// choice among COMDAT groups may each remove one.
    Needed(Vec<u8>),
    /// The link fails, and its messages match.
    LinkFails(Pattern<str>),
    /// The link succeeds, and the loader would miss a symbol that matches.
    LeftUndefined(Pattern<[u8]>),
    /// The link gives no output in which every module registers.
    Unregistered,
}

/// A test of a trial's result, with the question that it answers.
pub(crate) type Pattern<T> = (Rc<str>, Rc<dyn Fn(&T) -> bool>);

impl Premise {
    /// `question` is worded to follow "whether".
    pub(crate) fn link_fails(question: &str, messages: impl Fn(&str) -> bool + 'static) -> Self {
        Self::LinkFails((question.into(), Rc::new(messages)))
    }

    /// `question` is worded to follow "whether".
    pub(crate) fn left_undefined(question: &str, symbol: impl Fn(&[u8]) -> bool + 'static) -> Self {
        Self::LeftUndefined((question.into(), Rc::new(symbol)))
    }

    /// What a trial would answer, worded to follow "whether".
    pub(crate) fn question(&self) -> Option<String> {
        match self {
            Self::Certain => None,
            Self::Needed(symbol) => Some(format!("the output needs {}", demangle(symbol))),
            Self::LinkFails((question, _)) | Self::LeftUndefined((question, _)) => Some(question.to_string()),
            Self::Unregistered => Some("the output's modules register".into()),
        }
    }

    /// `diagnostic`, to be said only if this premise holds.
    pub(crate) fn finding(&self, diagnostic: Diagnostic) -> Finding {
        Finding { premise: self.clone(), diagnostic }
    }
}

/// What a rule has to say of a link.
pub(crate) struct Finding {
    pub premise: Premise,
    pub diagnostic: Diagnostic,
}

impl<T: Into<Diagnostic>> From<T> for Finding {
    fn from(diagnostic: T) -> Self {
        Self { premise: Premise::Certain, diagnostic: diagnostic.into() }
    }
}

impl std::fmt::Debug for Finding {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.diagnostic.fmt(f)
    }
}
