#![no_main]

libfuzzer_sys::fuzz_target!(|text: &[u8]| {
    let _ = cudald::testing::script::parse(text);
});
