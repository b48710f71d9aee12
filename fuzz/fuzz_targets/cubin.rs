#![no_main]

use cudald::testing::Arch;
use cudald::testing::shrink::rewritten_cubin;

// Whatever cubin cudald accepts, it writes back unchanged, and it can read its own edit.
libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    if let Some([unchanged, edited]) = rewritten_cubin(data, Arch::plain(90)) {
        assert!(unchanged == data);
        assert!(rewritten_cubin(&edited, Arch::plain(90)).is_some());
    }
});
