//! The device code of one file: what there is, and which GPUs run it.

mod code;
mod coverage;
mod groups;
mod host_side;
mod offloaded;
mod traps;

pub(crate) use code::Row;
pub(crate) use coverage::Runs;

pub(super) use code::Code;
pub(super) use coverage::{Coverage, first_release_for};
pub(super) use offloaded::lost_code;
pub(super) use traps::{Trap, traps};

/// The kind of finding for code that does not suit a GPU or a device link.
pub(super) const ARCHITECTURE: &str = "architecture";
/// The kind of finding for a kernel that the host registers in vain.
pub(super) const KERNEL: &str = "kernel";
