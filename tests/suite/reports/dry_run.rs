//! The dry run and its script.

use crate::harness::samples::{DLINK, mains, toolkit_with, vendor};
use crate::harness::{Bench, Test, tests};

pub fn tests() -> Vec<Test> {
    tests![
        dry_run_is_ready_to_paste,
        dry_run_shows_evidence_and_lasting_fix: "pip-13.0",
        dry_run_gives_gccs_lto_its_options,
        dry_run_of_a_hopeless_link,
        dry_run_starts_nvlink_only_where_it_must: "conda-12.8",
    ]
}

fn dry_run_is_ready_to_paste(t: &Bench) {
    vendor(t);
    t.rdc("seven");
    t.ok(&format!("{DLINK} answer.o twice.o seven.o -o dlink.o; ar rcs libold.a dlink.o answer.o twice.o"));
    t.ok("ld -r answer.o twice.o -o merged.o; mkdir a b; cp answer.o a/x.o; cp twice.o b/x.o; ar qcs libsame.a a/x.o b/x.o");
    for inputs in ["libvendor.a", "merged.o", "libsame.a", "-Wl,--whole-archive libold.a -Wl,--no-whole-archive"] {
        let run = t.ok(&format!("echo old > app; cudald --dry-run g++ main.o {inputs} -o app > script"));
        assert!(t.read("app") == b"old\n" && run.log.is_empty() && run.stderr.is_empty());
        t.ok("bash -e script");
        t.load("app").expect("answer", "sm_80");
    }
}

fn dry_run_gives_gccs_lto_its_options(t: &Bench) {
    t.write("main.c", "int cudaFree(void *); int main(int count) { return count > 9 && cudaFree(0); }");
    t.ok("gcc -flto -c main.c");
    for libraries in ["", "$CUDART"] {
        t.ok(&format!("rm -f app; cudald --dry-run gcc main.o {libraries} -o app > script; bash -e script; ./app"));
    }
}

fn dry_run_shows_evidence_and_lasting_fix(t: &Bench) {
    vendor(t);
    let link = "CUDALD_DRY_RUN=1 cudald ld -shared answer.o libvendor.a $CUDA_LIB/libcudart.so.13 -o lib.so";
    t.ok(link).says("the device link needs atexit").does_not_say("tmp/cudald-");
    // The host's libraries are in other places on other systems.
    let run = t.ok(&format!("MAKELEVEL=1 CUDALD_DISABLE=missing-library {link}"));
    let compiler = t.ok("command -v g++").stdout;
    // The header names the modules' ids, which depend on where the sources lie.
    let header = run.stdout.lines().find_map(|line| line.strip_suffix(r#" > "$work"/1/claims.h"#)).unwrap();
    t.snapshot("dry_run", &run.stdout.replace(compiler.trim(), "g++").replace(header, "printf …"));
}

fn dry_run_of_a_hopeless_link(t: &Bench) {
    t.rdc("answer");
    mains(t);
    t.fails("echo old > app; cudald --dry-run g++ main.o answer.o $CUDART -o app").says("# cudald: error: 1 undefined");
    assert_eq!(t.read("app"), b"old\n");
}

fn dry_run_starts_nvlink_only_where_it_must(t: &Bench) {
    mains(t);
    toolkit_with(t, "nvlink", "echo nvlink runs >> $work/said; exec $real \"$@\"");
    let links =
        ["g++ main.o answer.o twice.o $CUDART", "toolkit/bin/nvcc -arch=sm_80 -L$CUDA_LIB main.o answer.o twice.o"];
    let said = |link: &str| {
        t.ok(&format!(": > said; CUDALD_TOOLKIT=toolkit cudald --dry-run {link} 2>> said > script; cat said")).stdout
    };
    t.nvcc("answer twice", "-dc -gencode=arch=compute_80,code=compute_80");
    assert_eq!(links.map(said), ["", ""]);
    t.nvcc("answer twice", "-dc -gencode=arch=compute_80,code=lto_80");
    assert!(said(links[0]).starts_with(
        "cudald: note: this dry run has to run nvlink, because the symbols of LTO code cannot be read\nnvlink runs"
    ));
}
