//! `cudald run`

use crate::driver::compilers::{INPUTS, mends};
use crate::harness::samples::{plain_program, vendor};
use crate::harness::{Bench, Test, tests};

pub fn tests() -> Vec<Test> {
    tests![
        run_counts_links,
        run_counts_each_link_once,
        run_says_what_it_mended,
        run_times_device_links: "conda-12.8",
        runs_within_a_run_count_once,
        run_leaves_no_shim_in_what_cmake_configures: "tools ninja clang ld.lld",
        run_leaves_no_shim_in_what_meson_configures: "meson ninja full",
        run_warns_of_no_links,
        run_keeps_the_status,
        run_offers_no_linker_that_is_missing: "ld.gold",
        run_in_a_dry_run_writes_nothing,
        run_reaches_nvcc: "conda-12.8",
    ]
}

fn run_counts_links(t: &Bench) {
    vendor(t);
    plain_program(t);
    t.write("build", format!("gcc -c plain.c; gcc -Wl,--version; gcc plain.o; g++ plain.o; gcc {INPUTS}"));
    t.ok("cudald run -- sh -e build").says("cudald: saw 3 links, mended 1\n");
    let healthy = t.ok("cudald run gcc plain.o");
    assert_eq!((&*healthy.stdout, &*healthy.stderr), ("", "cudald: saw 1 link, mended 0\n"));
    t.fails("cudald run gcc main.o answer.o $CUDART")
        .says("mended 0, could not mend 1\n  a.out: error: 1 undefined device symbol");
    t.fails(&format!("CUDALD_ARCH=sm_9O cudald run gcc {INPUTS}"))
        .says("cudald: saw 1 link, mended 0, could not mend 1\n");
}

fn run_counts_each_link_once(t: &Bench) {
    vendor(t);
    t.ok("cudald install-shims shims");
    let run = t.ok(&format!("PATH=$PWD/shims:$PATH cudald run -- cudald gcc -B shims {INPUTS}"));
    run.says("saw 1 link, mended 1\n");
    t.ok(&format!("CUDALD_DISABLE=all cudald run -- gcc -shared {INPUTS}")).says("saw 1 link, mended 0\n");
}

fn run_warns_of_no_links(t: &Bench) {
    t.ok("cudald run -- true").says("cudald: warning: saw no links\n").says("cudald doctor");
}

fn run_keeps_the_status(t: &Bench) {
    assert_eq!(t.sh("cudald run -- sh -c 'exit 5'").code, Some(5));
    assert_eq!(t.sh("cudald run -- absent").says("cannot run absent").code, Some(127));
    assert_eq!(t.sh("cudald run").says("<COMMAND>").code, Some(2));
    assert_eq!(t.ok("echo in | cudald run cat -").stdout, "in\n");
    t.ok("cudald run ls --help").says("Usage: ls");
}

fn run_offers_no_linker_that_is_missing(t: &Bench) {
    t.ok("mkdir few; ln -s $(command -v ld sh cudald) few; cudald run sh -c 'command -v ld.gold'").says("/shims-");
    t.ok("PATH=$PWD/few cudald run sh -c 'command -v ld && ! command -v ld.gold'");
}

fn run_in_a_dry_run_writes_nothing(t: &Bench) {
    vendor(t);
    for start in ["cudald --dry-run run --", "cudald run --dry-run --", "cudald --dry-run"] {
        t.ok(&format!("{start} gcc {INPUTS}")).says("-dlink").applies("");
        assert!(!t.path("app").exists());
    }
}

fn run_reaches_nvcc(t: &Bench) {
    vendor(t);
    mends(t, "cudald run -- nvcc -arch=sm_80 -nodlink main.o libvendor.a -o app");
}

fn run_says_what_it_mended(t: &Bench) {
    vendor(t);
    t.ok("mkdir out; gcc -shared main.o -o libmain.so");
    t.write(
        "build",
        "cd out; g++ ../libmain.so ../libvendor.a $CUDART -o app; g++ -shared ../answer.o $CUDART -o half.so",
    );
    let run = t.ok("cudald run sh -c 'sh -e build 2>hidden'");
    let lines: Vec<_> = run.stderr.lines().collect();
    run.check(lines.len() == 3 && lines[0] == "cudald: saw 2 links, mended 1", "each output should have one line");
    run.says("\n  out/app: device-link: device-linked 2 modules").says("\n  out/half.so: note: ");
}

fn run_times_device_links(t: &Bench) {
    vendor(t);
    let nvcc = "nvcc -arch=sm_80 answer.o twice.o";
    t.write("build", format!("gcc {INPUTS}; {nvcc} -dlink -o step.o; {nvcc} main.o -o whole"));
    let first = t.ok("cudald run --nvcc --times -- sh -e build");
    first.says("saw 3 links, mended 1\n").says("cudald: 3 device links took ");
    for output in [" app", " step.o", " whole"] {
        let has_row = first.stderr.lines().any(|row| row.contains(" s  sm_80, ") && row.ends_with(output));
        first.check(has_row, "each device link should have a row");
    }
    t.ok("cudald run -- cudald run --nvcc --times -- sh -e build").says("3 device links");
    t.ok("cudald run --nvcc -- sh -e build").does_not_say(" took ");
    t.ok(&format!("cudald run --times -- {nvcc} main.o")).says("did no device link\n  help: with --nvcc");
}

fn runs_within_a_run_count_once(t: &Bench) {
    vendor(t);
    let alone = t.ok(&format!("cudald run -- gcc {INPUTS}")).stderr;
    assert_eq!(t.ok(&format!("cudald run -- cudald run -- gcc {INPUTS}")).stderr, alone);
    t.ok(&format!("cudald run -- sh -c 'cudald run true; gcc {INPUTS}'")).does_not_say("warning");
    let audit = t.ok(&format!("cudald run -- cudald run --audit -- gcc -shared {INPUTS}"));
    audit.says("saw 1 link, would mend 1\ncudald: saw 1 link, mended 0\n");
    t.ok(&format!("cudald run --dry-run -- cudald gcc {INPUTS}")).says("saw 1 link, would mend 1\n");
}

/// CMake looks for a linker on `PATH` if there is none beside the compiler.
fn run_leaves_no_shim_in_what_cmake_configures(t: &Bench) {
    t.write("CMakeLists.txt", "cmake_minimum_required(VERSION 3.18)\nproject(p C)\nfind_program(OWN_LINKER ld)\n");
    let configure = "CC=$PWD/bin/clang LDFLAGS=-fuse-ld=lld cudald run -- $TOOLKITS/tools/bin/cmake -GNinja -B build";
    t.ok(&format!("mkdir bin; ln -s $(command -v clang) bin; {configure}")).says("cudald: saw ");
    t.ok("grep 'CMAKE_C_COMPILER_LINKER .*ld.lld' build/CMakeFiles/*/CMakeCCompiler.cmake");
    assert_eq!(t.sh("grep -rI shims- build --exclude=CMakeConfigureLog.yaml").stdout, "");
}

fn run_leaves_no_shim_in_what_meson_configures(t: &Bench) {
    t.write("meson.build", "project('p')\nrun_target('own', command: [find_program('ld'), '-v'])\n");
    t.ok("cudald run -- meson setup build; cat build/build.ninja").says("/ld -v").does_not_say("shims-");
}
