#![no_main]

use cudald::testing::DriverLine;
use cudald::testing::Flavor;
use cudald::testing::LinkLine;
use cudald::testing::nvcc_line::NvccLine;
use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;

libfuzzer_sys::fuzz_target!(|text: &[u8]| {
    let args: Vec<_> = text.split(|&byte| byte == 0).map(|arg| OsString::from_vec(arg.to_vec())).collect();
    for flavor in [Flavor::Bfd, Flavor::Gold, Flavor::Lld, Flavor::Mold] {
        let line = LinkLine::parse(args.clone(), flavor);
        // Repairs splice the arguments at these places.
        assert!(line.entries.is_sorted_by(|a, b| a.span.end <= b.span.start));
        for (index, entry) in line.entries.iter().enumerate() {
            assert!(line.before(index).0 <= entry.span.start && entry.span.start < entry.span.end);
            assert!((entry.span.end..=args.len()).contains(&line.after(index).0));
        }
    }

    let driver = DriverLine::parse(&args);
    let _ = (driver.only_compiles(), driver.is_question(), driver.is_opaque());

    // nvcc's line opens the files that it names, which must be none of this machine's.
    if !text.contains(&b'/')
        && let Ok(nvcc) = NvccLine::parse(&args)
    {
        let _ = (nvcc.only_compiles(), nvcc.is_question(), nvcc.refused());
    }
});
