#![no_main]

use cudald::testing::{Contents, File};

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let path = std::env::temp_dir().join(format!("fuzz-bitcode-{}", std::process::id()));
    std::fs::write(&path, [b"BC\xc0\xde", data.strip_prefix(b"BC\xc0\xde").unwrap_or(data)].concat()).unwrap();
    let file = File::open(&path).unwrap();
    std::fs::remove_file(&path).unwrap();
    if let Contents::Object(elf) = file.contents() {
        assert!(elf.symbols().all(|symbol| !symbol.name.is_empty()));
        assert!(elf.data.len() < 1024 + 8 * data.len());
    }
});
