//! The syntax of ld's options: which take a value, and how they may be spelled.

use crate::resolve::Flavor;
use std::ffi::OsString;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;

/// Long options whose value may be the next argument, in any of the four linkers. Options
/// that only take `=VALUE` need no entry.
const WITH_VALUE: &str = "Map Tbss Tdata Tldata-segment Trodata-segment Ttext Ttext-segment \
    android-memtag-mode architecture assert audit auxiliary build-id-chunk-size-for-treehash \
    build-id-min-file-size-for-treehash call-graph-ordering-file chroot compress-debug-sections \
    compress-sections dT debug default-script defsym depaudit dependency-file directory \
    dynamic-linker dynamic-list entry error-handling-script error-limit exclude-libs \
    export-dynamic-symbol export-dynamic-symbol-list filter fini format fuse-ld gpsize \
    hash-bucket-empty-fraction hash-size hash-style icf icf-iterations ignore-unresolved-symbol \
    image-base in-implib incremental-base incremental-patch init irpgo-profile just-symbols \
    keep-unique library library-path load-pass-plugin lto-known-safe-vtables max-cache-size mllvm \
    mri-script oformat opt-remarks-filename opt-remarks-format opt-remarks-hotness-threshold \
    opt-remarks-passes optimize orphan-handling out-implib output pack-dyn-relocs plugin \
    plugin-opt print-symbol-counts print-symbol-order remap-inputs remap-inputs-file reproduce \
    require-defined retain-symbols-file rosegment-gap rpath rpath-link rsp-quoting script \
    section-ordering-file section-start shuffle-sections soname sort-section spare-dynamic-tags \
    spare-program-headers split-stack-adjust-size stub-group-size symbol-ordering-file sysroot \
    target2 task-link thinlto-cache-policy thread-count thread-count-final thread-count-initial \
    thread-count-middle time-trace-granularity trace-symbol undefined undefined-glob \
    unresolved-symbols version-exports-section version-script warn-backrefs-exclude why-live wrap";

/// Long options without a separate value that cudald acts on, or whose one-dash spelling
/// would otherwise read as a short option with its value attached (`-e` `xport-dynamic`).
const FLAGS: &str = "Bdynamic Bshareable Bstatic Ur add-needed allow-multiple-definition \
    allow-shlib-undefined apply-dynamic-relocs as-needed build-id call_shared check-sections \
    color-diagnostics copy-dt-needed-entries cref dn dy eh-frame-hdr embedded-relocs emit-relocs \
    enable-linker-version enable-new-dtags enable-non-contiguous-regions end-group end-lib \
    error-execstack error-rwx-segments error-unresolved-symbols execute-only export-dynamic \
    fatal-warnings flto flto-partition force-exe-suffix force-group-allocation fortran-common \
    gc-sections help ld-generated-unwind-info mmap-output-file nmagic no-add-needed \
    no-allow-shlib-undefined no-as-needed no-copy-dt-needed-entries no-export-dynamic \
    no-fortran-common no-gc-sections no-undefined no-whole-archive noinhibit-exec non_shared \
    nostdlib omagic pop-state push-state relocatable shared start-group start-lib static \
    target-help trace unique use-android-relr-tags version warn-unresolved-symbols whole-archive";

const SHORT_WITH_VALUE: &[u8] = b"aAbcCeFfGhIlLmOoPRTuyYz";

/// One option or input, with the arguments it spans.
#[derive(Debug, PartialEq)]
pub struct Word<'a> {
    /// The option's name without dashes; empty for an input file.
    pub name: &'a [u8],
    /// The option's value, or the input's path.
    pub value: &'a [u8],
    pub span: Range<usize>,
}

/// Splits an ld line into options and inputs.
pub fn words(args: &[OsString], flavor: Flavor) -> impl Iterator<Item = Word<'_>> {
    let known: Vec<(&[u8], bool)> = [(WITH_VALUE, true), (FLAGS, false)]
        .iter()
        .flat_map(|&(names, valued)| names.split(' ').map(move |name| (name.as_bytes(), valued)))
        .collect();
    let mut next = 0;
    std::iter::from_fn(move || {
        let start = next;
        let (name, value) = split(args.get(start)?.as_bytes(), &known, flavor);
        next += 1;
        let value = value.or_else(|| args.get(next).inspect(|_| next += 1).map(|a| a.as_bytes()));
        Some(Word { name, value: value.unwrap_or_default(), span: start..next })
    })
}

/// The name and value of one argument. No value means that the next argument is the value.
fn split<'a>(arg: &'a [u8], known: &[(&'static [u8], bool)], flavor: Flavor) -> (&'a [u8], Option<&'a [u8]>) {
    let (body, two_dashes) = match arg {
        [b'-', b'-', body @ ..] if !body.is_empty() => (body, true),
        [b'-', body @ ..] if !body.is_empty() => (body, false),
        _ => return (b"", Some(arg)),
    };
    let (name, attached) = match memchr::memchr(b'=', body) {
        Some(at) => (&body[..at], Some(&body[at + 1..])),
        None => (body, None),
    };
    // `-omagic` is `-o magic` and `-library` is `-l ibrary`.
    let may_be_long = two_dashes || !matches!(body[0], b'o' | b'l');
    let exact = known.iter().find(|(known, _)| *known == name);
    let abbreviated = || {
        let mut matches = known.iter().filter(|(known, _)| known.starts_with(name));
        matches.next().filter(|_| matches.next().is_none())
    };
    let may_abbreviate =
        flavor == Flavor::Bfd && name.len() > 2 && (two_dashes || !SHORT_WITH_VALUE.contains(&body[0]));
    let long = exact.or_else(|| may_abbreviate.then(abbreviated).flatten());
    match long.filter(|_| may_be_long) {
        Some(&(b"unique", _)) if flavor == Flavor::Mold => (name, attached),
        // Only gold takes these from the next argument.
        Some(&(b"debug" | b"fuse-ld", _)) if flavor != Flavor::Gold => (name, Some(b"")),
        Some(&(name, true)) => (name, attached),
        Some(&(name, false)) => (name, Some(attached.unwrap_or_default())),
        None if !two_dashes && SHORT_WITH_VALUE.contains(&body[0]) => {
            (&body[..1], Some(&body[1..]).filter(|rest| !rest.is_empty()))
        }
        None if name.is_empty() => (body, Some(b"")),
        None => (name, Some(attached.unwrap_or_default())),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(line: &str, flavor: Flavor) -> String {
        let args: Vec<OsString> = line.split(' ').map(OsString::from).collect();
        let text = String::from_utf8_lossy;
        let words = words(&args, flavor).map(|w| format!("{}:{}", text(w.name), text(w.value)));
        words.collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn values_attach_or_follow() {
        assert_eq!(
            parse("-o a -omagic -lm -l c --library=d -rpath e f.o", Flavor::Lld),
            "o:a o:magic l:m l:c library:d rpath:e :f.o"
        );
    }

    #[test]
    fn one_dash_long_options_are_not_short_ones() {
        assert_eq!(
            parse("-export-dynamic -emain -undefined x -umain", Flavor::Gold),
            "export-dynamic: e:main undefined:x u:main"
        );
    }

    #[test]
    fn only_gnu_ld_accepts_abbreviations() {
        assert_eq!(parse("--whole-arch", Flavor::Bfd), "whole-archive:");
        assert_eq!(parse("--whole-arch", Flavor::Mold), "whole-arch:");
    }
}
