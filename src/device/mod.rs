//! Device code: fatbins, modules, how they register, and CUDA's libraries.

pub(crate) mod claims;
pub(crate) mod cubin;
pub(crate) mod fatbin;
pub(crate) mod fold;
pub(crate) mod host;
pub(crate) mod libraries;
pub(crate) mod module;
pub(crate) mod objects;
pub(crate) mod offload;
pub(crate) mod ptx;
pub(crate) mod pull;
pub(crate) mod registration;
pub(crate) mod router;
#[cfg(test)]
pub(crate) mod samples;
pub(crate) mod shrink;
pub(crate) mod symbols;
pub(crate) mod traits;

pub(crate) use module::Module;

/// Part of the name of the kernel by which CUB learns the virtual architecture of its own module.
pub(crate) const CUB_PROBE: &[u8] = b"11EmptyKernel";
