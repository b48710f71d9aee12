#![no_main]

use cudald::testing::DeviceSymbols;
use cudald::testing::Elf;
use cudald::testing::fatbin::Fatbin;
use cudald::testing::module::{common_targets, device_linked_fatbins};
use cudald::testing::registration::{LinkedFile, module_name};

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let mut fatbins: Vec<_> = Fatbin::all_in(data).collect();
    if let Some(elf) = Elf::parse(data) {
        fatbins.extend(device_linked_fatbins(elf));
        LinkedFile::of(elf).holds.into_iter().map(module_name).for_each(drop);
        elf.symbols().for_each(drop);
        elf.dynamic();
    }
    common_targets(fatbins.iter());
    for fatbin in &fatbins {
        let _ = (fatbin.toolkit(), fatbin.toolkit_at_least());
        fatbin.images.iter().map(DeviceSymbols::kernels_of).for_each(drop);
    }
});
