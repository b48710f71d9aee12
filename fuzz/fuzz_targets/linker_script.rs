#![no_main]

libfuzzer_sys::fuzz_target!(|text: &[u8]| {
    let _ = cudald::inputs::script::parse(text);
});
