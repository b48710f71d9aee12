//! nvcc's options, by what cudald has to know of them. What they mean is for nvcc to say.

use Arity::{Flag, Value};
use NvccOption::*;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum NvccOption {
    Output,
    Library,
    LibraryPath,
    LinkerOptions,
    /// It chooses architectures.
    Architecture,
    DeviceLink,
    NoDeviceLink,
    /// nvcc does more with its device link than hand it to the host link.
    KeepsDeviceLink,
    Shared,
    Threads,
    /// `-x`, which makes every file a source.
    Language,
    OptionsFile,
    ForwardsUnknown,
    StopsBeforeLink,
    Question,
    /// It has an effect that `-dryrun` does not list.
    Unlisted,
    /// It may bear on nvlink or fatbinary.
    Device,
    /// It bears on the compiles or the host link only.
    Host,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Arity {
    Flag,
    Value,
}

/// Each option is `short` or `short:long`.
#[rustfmt::skip]
const OPTIONS: &[(NvccOption, Arity, &[&str])] = &[
    (Output, Value, &["o:output-file"]),
    (Library, Value, &["l:library"]),
    (LibraryPath, Value, &["L:library-path"]),
    (LinkerOptions, Value, &["Xlinker:linker-options"]),
    (Architecture, Value, &["arch:gpu-architecture", "code:gpu-code", "gencode:generate-code"]),
    (DeviceLink, Flag, &["dlink:device-link"]),
    (NoDeviceLink, Flag, &["nodlink:no-device-link"]),
    (KeepsDeviceLink, Flag, &["r:relocatable-link", "r:host-relocatable-link", "aug-hls:augment-host-linker-script"]),
    (KeepsDeviceLink, Value, &["hls:host-linker-script"]),
    (Shared, Flag, &["shared"]),
    (Threads, Value, &["t:threads"]),
    (Language, Value, &["x"]),
    (OptionsFile, Value, &["optf:options-file"]),
    (ForwardsUnknown, Flag, &[
        "forward-unknown-to-host-compiler", "forward-unknown-to-host-linker", "forward-unknown-opts",
    ]),
    (StopsBeforeLink, Flag, &[
        "c:compile", "dc:device-c", "dw:device-w", "E:preprocess", "M:generate-dependencies",
        "MM:generate-nonsystem-dependencies", "ptx", "cubin", "fatbin", "cuda", "optix-ir", "ltoir", "lib",
        "fdevice-syntax-only", "tilebc", "tilecubin", "tilefatbin",
    ]),
    (Question, Flag, &["h:help", "V:version", "dryrun", "arch-ls:list-gpu-arch", "code-ls:list-gpu-code"]),
    (Unlisted, Flag, &[
        "keep", "save-temps", "v:verbose", "v2:verbose2", "run", "clean:clean-targets", "objtemp:objdir-as-tempdir",
    ]),
    (Unlisted, Value, &["keep-dir", "time", "run-args", "fdevice-time-trace"]),
    (Device, Flag, &[
        "dlto:dlink-time-opt", "lto", "G:device-debug", "lineinfo:generate-line-info", "res-usage:resource-usage",
        "gen-opt-lto", "use_fast_math", "no-compress", "w:disable-warnings", "ewp:extensible-whole-program",
        "keep-device-functions", "extra-device-vectorization", "reloc-ptx:relocatable-ptx", "concat", "prune",
        "astoolspatch:compile-as-tools-patch", "safety-compat:safety-compatibility", "src-in-ptx:source-in-ptx",
        "skip-ptx-semantics-check", "enable-tile", "tile-only", "simt-only",
    ]),
    (Device, Value, &[
        "Xptxas:ptxas-options", "Xnvlink:nvlink-options", "Xfatbin:fatbin-options", "Xcicc:cicc-options",
        "Xnvprune:nvprune-options", "Xtileiras:tileiras-options", "opt-info:optimization-info", "dopt",
        "split-compile", "split-compile-extended", "maxrregcount", "ftz", "prec-div", "prec-sqrt", "fmad", "Werror",
        "jtd:jump-table-density", "device-stack-protector", "compress-mode", "Ofc:Ofast-compile", "fdevice-sanitize",
        "sanitize", "apply-controls", "tile-preview",
    ]),
    (Host, Flag, &[
        "link", "g:debug", "pg:profile", "force-cl-env-setup", "use-local-env", "Wreorder", "Wconversion",
        "Wdefault-stream-launch", "Wmissing-launch-bounds", "Wext-lambda-captures-this",
        "Wno-deprecated-declarations", "Wno-deprecated-gpu-targets", "allow-unsupported-compiler",
        "err-no:display-error-number", "no-err-no:no-display-error-number", "noprof:dont-use-profile",
        "expt-extended-lambda", "expt-relaxed-constexpr", "extended-lambda", "MP:generate-dependency-targets",
        "no-align-double", "noeh:no-exceptions", "nohdinitlist:no-host-device-initializer-list",
        "nohdmoveforward:no-host-device-move-forward", "restrict", "utf-8", "m64", "jobserver",
        "MD:generate-dependencies-with-compile", "MMD:generate-nonsystem-dependencies-with-compile",
    ]),
    (Host, Value, &[
        "MF:dependency-output", "MT:dependency-target-name", "include:pre-include", "D:define-macro",
        "U:undefine-macro", "I:include-path", "isystem:system-include", "ccbin:compiler-bindir",
        "arbin:archiver-binary", "cudart", "cudadevrt", "ldir:libdevice-directory", "target-dir:target-directory",
        "O:optimize", "ftemplate-backtrace-limit", "ftemplate-depth", "std", "stdlib", "m:machine",
        "Xcompiler:compiler-options", "Xarchive:archive-options", "Xcudafe:cudafe-options",
        "static-global-template-stub", "device-entity-has-hidden-visibility", "idp:input-drive-prefix",
        "ddp:dependency-drive-prefix", "dp:drive-prefix", "rdc:relocatable-device-code", "e:entries",
        "default-stream", "qpp-config", "diag-error", "diag-suppress", "diag-warn", "brief-diag:brief-diagnostics",
        "frandom-seed", "dQ:version-ident", "fmax-errors", "fdevice-time-trace-granularity", "odir:output-directory",
    ]),
];

/// The short name, the kind and the arity of the option `name`.
pub(super) fn find(name: &[u8], is_long: bool) -> Option<(&'static str, NvccOption, Arity)> {
    OPTIONS.iter().find_map(|&(option, arity, entries)| {
        let mut names = entries.iter().map(|entry| entry.split_once(':').unwrap_or((entry, entry)));
        let (short, _) = names.find(|&(short, long)| name == if is_long { long } else { short }.as_bytes())?;
        Some((short, option, arity))
    })
}
