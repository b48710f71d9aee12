//! A link that cudald cannot mend, or could mend only at a loss, runs as given.

use crate::harness::samples::vendor;
use crate::harness::{Bench, Run, Test, tests};

pub fn tests() -> Vec<Test> {
    tests![
        without_a_toolkit,
        when_the_device_link_fails,
        when_the_mended_link_fails,
        when_the_mended_link_loses_a_trait
    ]
}

/// `link` makes the same `lib.so` through cudald as without it.
fn runs_as_given(t: &Bench, settings: &str, link: &str) -> Run {
    let run = t.ok(&format!("{link}; mv lib.so plain.so; {settings} cudald {link}; cmp plain.so lib.so"));
    run.applies("").says("cudald: warning: ").does_not_say("cudald: error");
    run
}

fn without_a_toolkit(t: &Bench) {
    vendor(t);
    let setting = "CUDALD_TOOLKIT=/nowhere";
    runs_as_given(t, setting, "g++ -shared answer.o twice.o $CUDART -o lib.so").says("/nowhere");
    // Where the linker fails, its own words come first, and cudald's explain them.
    let run = t.fails(&format!("{setting} cudald g++ main.o libvendor.a $CUDART -o app"));
    let (linkers, own) = run.stderr.split_once("cudald: error: ").expect("an explanation");
    run.check(linkers.contains("__cudaRegisterLinkedBinary") && own.contains("/nowhere"), "both should speak");
}

/// Adding the runtime alone would be half of a cure.
fn when_the_device_link_fails(t: &Bench) {
    vendor(t);
    runs_as_given(t, "CUDALD_CACHE_SIZE=0 NVCC_CCBIN=/bin/false", "g++ -shared answer.o twice.o -o lib.so");
}

/// Makes `ld.odd`, which adds `options` to a line that has the runtime.
fn odd_linker(t: &Bench, options: &str) -> &'static str {
    t.nvcc("seven", "-c -arch=sm_80");
    t.write(
        "ld.odd",
        format!("#!/bin/sh\ncase \"$*\" in *libcudart*) set -- \"$@\" {options};; esac\nexec ld.bfd \"$@\"\n"),
    );
    t.ok("chmod +x ld.odd");
    "./ld.odd -shared -z relro -z now seven.o -o lib.so"
}

fn when_the_mended_link_fails(t: &Bench) {
    runs_as_given(t, "", odd_linker(t, "-labsent")).says("the link then fails").says("-labsent");
}

fn when_the_mended_link_loses_a_trait(t: &Bench) {
    t.ok(&format!("cudald {}", odd_linker(t, ""))).applies("missing-library");
    for (options, loss) in [("-z lazy", "BIND_NOW"), ("-z norelro", "RELRO"), ("-z execstack", "non-executable stack")]
    {
        let link = odd_linker(t, options);
        runs_as_given(t, "", link).says("it would lose").says(loss).says("withdrawn: missing-library");
        // A symbolic link has the second output written over the first.
        t.ok(&format!(
            "ln -sf real.so link.so; cudald {link} -o link.so; cmp real.so plain.so || cmp link.so plain.so"
        ))
        .says(loss);
    }
}
