//! Reading the files of a link.

pub(crate) mod archive;
pub(crate) mod archive_writer;
pub(crate) mod bitcode;
pub(crate) mod calls;
pub(crate) mod elf;
pub(crate) mod exports;
pub(crate) mod file;
pub(crate) mod kind;
pub(crate) mod names;
pub(crate) mod offload;
pub(crate) mod patch;
pub(crate) mod script;
pub(crate) mod segments;
pub(crate) mod tables;
mod thin;

pub(crate) use archive::{Archive, Source};
pub(crate) use elf::{Dynamic, Section, Symbol};
pub use elf::{Elf, Presence};
pub use file::{Contents, File, Store};
pub(crate) use kind::FileKind;
