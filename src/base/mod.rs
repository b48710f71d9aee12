//! What every layer uses: text, messages, limits, versions and settings.

pub(crate) mod arch;
pub(crate) mod diagnostic;
pub(crate) mod graph;
pub(crate) mod limits;
pub(crate) mod settings;
pub(crate) mod text;
pub(crate) mod version;

pub use arch::Arch;
pub(crate) use arch::Suffix;
pub(crate) use diagnostic::{Diagnostic, Severity};
pub use version::Version;
