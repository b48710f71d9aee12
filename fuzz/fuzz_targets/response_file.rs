#![no_main]

use cudald::testing::response::{Dialect, join, split};
use std::os::unix::ffi::OsStrExt;

libfuzzer_sys::fuzz_target!(|text: &[u8]| {
    for dialect in [Dialect::Gnu, Dialect::Llvm] {
        let words = split(text, dialect);
        assert_eq!(split(join(&words).as_bytes(), dialect), words);
    }
});
