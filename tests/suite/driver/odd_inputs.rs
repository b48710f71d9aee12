//! Odd paths, and faults in cudald itself.

use crate::harness::samples::vendor;
use crate::harness::{Bench, Test, tests};

pub fn tests() -> Vec<Test> {
    tests![odd_paths, leading_dash, inputs_are_not_modified, internal_failure_falls_back]
}

fn odd_paths(t: &Bench) {
    vendor(t);
    let name = r#"$'a b,c \'d\' "e" $(touch sprung) `touch sprung` \\ \xff\n'"#;
    let setup = format!(
        "n={name}; export TMPDIR=$PWD/$n CUDALD_CACHE_DIR=$PWD/$n/$n XDG_DATA_HOME=$PWD/$n; link=(g++ main.o \"$n/$n.o\" \"$n/$n.a\" $CUDART -o \"$n/$n.out\")"
    );
    t.ok(&format!("{setup}; mkdir \"$n\"; cp answer.o \"$n/$n.o\"; cp twice.o \"x y,'.o\"; ar rcs \"$n/$n.a\" x*.o"));
    for how in [
        "cudald \"${link[@]}\"",
        "CUDALD_ENGINE=nvcc cudald \"${link[@]}\"",
        "CUDALD_CACHE_SIZE=0 cudald \"${link[@]}\"",
        "cudald --dry-run \"${link[@]}\" > script; TMPDIR=$HOME bash -e script",
    ] {
        let run = t.ok(&format!(
            "{setup}; {how}; mv \"$n/$n.out\" app; [ -z \"$(find . -name sprung -o -type d -name 'cudald-*')\" ]"
        ));
        assert!(run.stderr.lines().count() == run.rewrites().len(), "{}", run.stderr);
        assert!(run.log.iter().all(|line| line["output"].as_str().unwrap().ends_with("\\xff\n.out")));
        t.load("app").expect("answer", "sm_80");
    }
}

fn leading_dash(t: &Bench) {
    vendor(t);
    t.ok("mkdir ./-dir; cp twice.o ./-twice.o; ar rcs ./-dir/libtwice.a ./-twice.o; cp answer.o ./-answer.o");
    let link = "g++ main.o ./-answer.o -L-dir -ltwice $CUDART -o -app";
    for how in [format!("TMPDIR=-dir cudald {link}"), format!("cudald --dry-run {link} | bash -e")] {
        t.ok(&format!("{how}; mv ./-app app"));
        t.load("app").expect("answer", "sm_80");
    }
}

fn inputs_are_not_modified(t: &Bench) {
    vendor(t);
    t.ok("nvcc -dlink -arch=sm_75 answer.o twice.o -o dlink.o; ar rcs libold.a dlink.o answer.o twice.o; sha256sum *.[oa] > sums");
    t.ok("cudald g++ main.o -Wl,--whole-archive libold.a -Wl,--no-whole-archive $CUDART; sha256sum -c sums")
        .applies("device-link");
}

fn internal_failure_falls_back(t: &Bench) {
    t.host("main.c", "int main(void) {}");
    for link in ["ld -shared main.o", "gcc main.o", "nvcc -Wno-deprecated-gpu-targets -L$CUDA_LIB main.o"] {
        let run = t.ok(&format!("{link} -o plain; CUDALD_TEST_PANIC=1 cudald {link} -o app; cmp plain app; rm app"));
        run.says("internal failure").check(run.stderr.lines().count() == 1, "one warning");
        t.ok(&format!("CUDALD_TEST_PANIC=1 cudald --dry-run {link} -o app; [ ! -e app ]")).says("cudald itself failed");
    }
}
