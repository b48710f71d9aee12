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
    pub use crate::device::libraries::{is_stub, of_file, suggest};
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

pub mod shrink {
    use crate::base::Arch;
    use crate::base::settings::Removal;
    use crate::device::cubin::{Cubin, Use};
    use crate::device::shrink::Policy;
    use crate::device::symbols::Names;
    use crate::execute::shrink::{Input, shrunk, verify};
    use crate::formats::{Elf, File, Source, Store};

    /// An object or a linked file, shrunk in every way for sm_90; `None` if cudald refuses it or its own copy.
    pub fn in_every_way(data: &[u8]) -> Option<Vec<u8>> {
        let (store, file) = (Store::default(), File::in_memory("in".as_ref(), data.to_vec()));
        let input = Input::whole(&file, &store).ok()?;
        let policy = Policy { compress: true, gpus: vec![Arch::plain(90)], remove: Removal::ALL.into() };
        let shrinking = input.on_its_own(&policy);
        let copy = File::in_memory("out".as_ref(), shrunk(Source::whole(&file), &shrinking).ok()??.concat());
        verify(&input, &Input::whole(&copy, &store).ok()?, &shrinking).ok()?;
        Some(copy.data().to_vec())
    }

    /// `code` as it is written back unchanged, and without all tables that it does not read.
    pub fn rewritten_cubin(code: &[u8], arch: Arch) -> Option<[Vec<u8>; 2]> {
        let mut cubin = Cubin::parse(code)?;
        let unchanged = cubin.write();
        let names: Names = Elf::parse(code)?.all_symbols().map(|symbol| symbol.name.to_vec()).collect();
        let uses = cubin.table_uses(arch, &names).into_iter();
        cubin.remove_tables(&uses.filter(|(_, (found, _))| *found == Use::Unread).map(|(name, _)| name).collect());
        Some([unchanged, cubin.write()])
    }
}
