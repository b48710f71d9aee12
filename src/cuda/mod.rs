//! What cudald knows about CUDA: device code, toolkits and libraries.

mod arch;
pub mod discovery;
pub mod fatbin;
pub mod install;
pub mod libraries;
pub mod module;
pub mod profile;
pub mod registration;
pub mod symbols;
pub mod toolkit;
pub mod version;

pub use arch::{Arch, Suffix};
pub use discovery::Discovery;
pub use module::Module;
pub use toolkit::Toolkit;
pub use version::Version;
