#![no_main]
libfuzzer_sys::fuzz_target!(|_t: &[u8]| {});
