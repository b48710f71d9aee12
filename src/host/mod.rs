//! The machine that cudald runs on: its tools, processes and directories.

pub(crate) mod jobs;
pub(crate) mod process;
pub(crate) mod scratch;
pub(crate) mod shims;
pub(crate) mod signals;
pub(crate) mod system;
pub(crate) mod target;
pub(crate) mod tool;

pub(crate) use target::Target;
pub(crate) use tool::Tool;

/// The bytes of a regular file. Reading a pipe or a terminal would wait for its writer.
pub(crate) fn read_file(path: &std::path::Path) -> Option<Vec<u8>> {
    if path.is_file() { std::fs::read(path).ok() } else { None }
}
