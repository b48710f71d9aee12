//! Putting a fatbin into a compiled registration stub.

use crate::device::module::LINKED_CODE;
use crate::formats::{Elf, patch};
use anyhow::{Context, Result};

/// The compiled `stub` with the `size` bytes that `append` gives for its placeholder. The result is nvcc's own file.
pub(super) fn with_fatbin(
    stub: &[u8],
    size: usize,
    append: impl FnOnce(&mut Vec<u8>) -> Result<()>,
) -> Result<Vec<u8>> {
    let filled = Elf::parse(stub).and_then(|elf| patch::with_section(elf, LINKED_CODE, size, append));
    filled.context("the compiled registration stub has no place for a fatbin")?
}
