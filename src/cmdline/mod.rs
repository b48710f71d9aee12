//! What the arguments of ld, a compiler driver and nvcc mean. Parsing only.

pub(crate) mod driver_line;
pub(crate) mod driver_options;
pub(crate) mod flavor;
pub(crate) mod ld_options;
pub(crate) mod link_line;
pub(crate) mod nvcc_line;
pub(crate) mod response;

pub(crate) use driver_options::DriverOption;
pub use flavor::Flavor;
pub(crate) use ld_options::LdOption;
pub(crate) use link_line::{Entry, Options, State, is_system_input};
pub use link_line::{Item, LinkLine, Name};
