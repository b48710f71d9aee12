//! What one option says about the tool that it is meant for.

use crate::cmdline::ld_options::long_options;
use Hint::*;
use Match::*;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Hint {
    Nvcc,
    /// ld lacks it, or nobody gives it to ld.
    Driver,
    /// Drivers lack it.
    Linker,
    /// Both take it, but it is mostly given to ld.
    MostlyLinker,
    Either,
}

#[derive(Clone, Copy)]
enum Match {
    /// The option up to any `=`.
    Name,
    Start,
}

/// The first row that fits decides.
#[rustfmt::skip]
static HINTS: &[(Hint, Match, &[&str])] = &[
    (Nvcc, Start, &[
        "-dlink", "-dlto", "-rdc", "-gencode", "-Xcompiler", "-Xnvlink", "-ccbin", "-cudart", "-arch", "--device-link",
        "--generate-code", "--gpu-architecture", "--relocatable-device-code", "--compiler-options",
        "--compiler-bindir", "--cudart",
    ]),
    (Linker, Name, &[
        "-i", "-V", "-m", "-b", "-x", "-X", "-(", "-dc", "-soname", "-rpath", "-rpath-link", "-dynamic-linker",
        "-plugin", "-Map", "-whole-archive", "-gc-sections", "-version-script", "-as-needed", "-build-id",
        "-eh-frame-hdr", "-fini", "-init",
    ]),
    (Linker, Start, &["-melf", "-maarch64"]),
    // ld's options that start like a driver's.
    (Either, Name, &[
        "-filter", "-format", "-fatal-warnings", "-g", "-gdb-index", "-icf", "-image-base", "-print-gc-sections",
        "-print-map",
    ]),
    (Driver, Name, &[
        "-c", "-MM", "-p", "-pg", "-pthread", "-pipe", "-rdynamic", "-ansi", "-pedantic", "-###", "-Os", "-Og",
        "-Ofast", "-nostartfiles", "-nodefaultlibs", "-nolibc", "-static-pie", "-",
    ]),
    (Driver, Start, &[
        "-W", "-X", "-f", "-std", "-g", "-D", "-U", "-I", "-i", "-print-", "-dump", "-static-lib", "-shared-lib",
        "-specs", "-march", "-mtune", "-mcpu", "-m32", "-m64", "-mno-", "-B/", "-B.", "-qversion", "--print-file",
        "--print-prog", "--print-search", "--print-multi", "--print-libgcc", "--target=", "--gcc-", "--ld-path",
        "--coverage", "--param", "--std", "--include", "--pedantic", "--specs", "--config", "--rtlib", "--unwindlib",
        "--driver-mode", "--language", "--for-linker", "--static-pie", "--static-lib", "--shared-lib", "--offload",
        "--cuda-",
    ]),
    // gcc has some of ld's long options, the more because it reads `--lto` as `-flto`.
    (Either, Name, &[
        "--sysroot", "--shared", "--static", "--version", "--help", "--verbose", "--output", "--pie", "--no-pie",
        "--debug", "--optimize", "--save-temps", "--no-warnings", "--lto",
    ]),
    (MostlyLinker, Name, &[
        "-r", "-e", "-h", "-export-dynamic", "-Bstatic", "-Bdynamic", "-Bsymbolic", "-Bsymbolic-functions",
        "-Bshareable", "--entry", "--assert", "--plugin", "--print-sysroot", "--target-help", "--rsp-quoting",
        "--stats", "--no-stats", "--fat-lto-objects", "--no-fat-lto-objects", "--gnu-unique", "--no-gnu-unique",
        "--leading-underscore", "--no-leading-underscore",
    ]),
    (MostlyLinker, Start, &["-T"]),
];

impl Hint {
    pub(super) fn of(flag: &[u8]) -> Self {
        let name = flag.split(|&byte| byte == b'=').next().unwrap_or_default();
        let fits = |how, pattern: &str| match how {
            Name => name == pattern.as_bytes(),
            Start => flag.starts_with(pattern.as_bytes()),
        };
        let listed = HINTS.iter().find(|(_, how, patterns)| patterns.iter().any(|pattern| fits(*how, pattern)));
        match (listed, name.strip_prefix(b"--")) {
            (Some(&(hint, ..)), _) => hint,
            (None, Some(long)) if long_options().any(|known| known == long) => Linker,
            // GNU ld takes abbreviations, but `--pic` is gcc's too.
            (None, Some(long)) if long_options().any(|known| known.starts_with(long)) => MostlyLinker,
            _ => Either,
        }
    }
}
