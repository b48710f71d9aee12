#![no_main]

use cudald::testing::Elf;
use cudald::testing::shrink::in_every_way;

// An object or a linked file is refused, or its copy is no larger and has all its sections.
libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    if let Some(copy) = in_every_way(data) {
        let sections = |file| Elf::parse(file).unwrap().sections().count();
        assert!(copy.len() <= data.len() && sections(&copy) == sections(data));
    }
});
