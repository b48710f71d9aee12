//! Finding CUDA toolkits, and what they say about themselves.

pub(crate) mod compiler;
pub(crate) mod discovery;
pub(crate) mod headers;
pub(crate) mod install;
pub(crate) mod listing;
pub(crate) mod nvcc;
pub(crate) mod nvlink;

pub(crate) use discovery::Discovery;
pub(crate) use nvcc::Toolkit;
