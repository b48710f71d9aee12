//! `cudald run`

use crate::driver::compilers::{INPUTS, mends};
use crate::harness::samples::{plain_program, vendor};
use crate::harness::{Bench, Test, tests};

pub fn tests() -> Vec<Test> {
    tests![
        run_counts_links,
        run_counts_each_link_once,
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
    t.fails("cudald run gcc main.o answer.o $CUDART").says("cudald: saw 1 link, mended 0, stopped 1\n");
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
    t.ok("mkdir few; ln -s $(command -v ld sh cudald) few; cudald run sh -c 'command -v ld.gold'").says("/.cache/");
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
