//! The files of a link: finding them, and reading ELF, archives and linker scripts.

mod archive;
mod elf;
mod limits;
mod load;
mod loader;
pub mod script;
mod search;
mod sniff;
mod store;

pub use archive::{Archive, Member, Source};
pub use elf::{Dynamic, Elf, Presence, Section, Symbol};
pub use limits::{LimitExceeded, Nesting, read_text};
pub use load::{Input, Inputs, Step};
pub use loader::{Hints, Library, Process, expand_origin, system_dirs};
pub use search::{SearchPath, multiarch, split_dirs};
pub use sniff::{is_startup_file, is_system_input, may_involve_cuda};
pub use store::{Contents, File, Store};
