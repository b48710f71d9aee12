//! What the test suite and the fuzz targets call. It is no interface, and changes freely.

pub use crate::base::{Arch, Version};
pub use crate::cmdline::driver_line::DriverLine;
pub use crate::cmdline::{Flavor, Item, LinkLine, Name};
pub use crate::device::symbols::DeviceSymbols;
pub use crate::device::traits::{Loss, Trait, Traits};
pub use crate::driver::sniff::may_involve_cuda;
pub use crate::formats::{Contents, Elf, File, Presence, Store};
pub use crate::resolve::{Linker, Resolution};
pub use crate::rules::names as rule_names;

/// The name of each setting.
pub fn settings() -> impl Iterator<Item = &'static str> {
    crate::base::settings::TABLE.iter().map(|setting| setting.name)
}

pub mod fatbin {
    pub use crate::device::fatbin::{Compression, Entry, Fatbin, Image, Kind, Packing, Unknown};
}

pub mod libraries {
    pub use crate::device::libraries::{of_file, suggest};
}

pub mod module {
    pub use crate::device::module::{LINKED_CODE, MODULE_CODE, common_targets, device_linked_fatbins, module_ids};
}

pub mod nvcc_line {
    pub use crate::cmdline::nvcc_line::{Kind, NvccLine};
}

pub mod registration {
    pub use crate::device::registration::{LinkedFile, module_name};
}

pub mod response {
    pub use crate::cmdline::response::{Dialect, join, split};
}

pub mod script {
    pub use crate::formats::script::{is_text, parse};
}
