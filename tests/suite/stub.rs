//! The registration stub in the cache, and its head start on `nvcc -dryrun`.

use crate::harness::{Bench, Run, Test, full_only, on_each_toolkit, tests};

/// In the command that compiles a stub on a guess.
const EARLY: &str = "/early.o";
const OBJECTS: &str = "-arch=sm_80 answer.o twice.o";

pub fn tests() -> Vec<Test> {
    let mut all = tests![
        an_edited_kernel_keeps_its_stub,
        other_flags_and_modules_get_their_own: "full",
        the_compiler_behind_a_wrapper_counts: "full clang++",
        a_wrong_guess_changes_nothing: "full",
        a_head_start_needs_a_slot_and_a_cache: "full",
    ];
    all.extend(full_only(on_each_toolkit("plain_lines_are_foreseen", plain_lines_are_foreseen)));
    all
}

/// The traced device link of `nvcc FLAGS`, which must be nvcc's own.
#[track_caller]
fn same_as_nvccs(t: &Bench, variables: &str, flags: &str) -> Run {
    let link = format!("nvcc -dlink {flags} -o dlink.o");
    t.ok(&format!("{variables} {link}; mv dlink.o plain.o"));
    t.ok(&format!("{variables} CUDALD_TRACE=debug cudald {link}; cmp plain.o dlink.o"))
}

fn stubs_compiled(traced: &Run) -> usize {
    traced.stderr.lines().filter(|line| line.contains("ran in") && line.contains("link.stub")).count()
}

fn an_edited_kernel_keeps_its_stub(t: &Bench) {
    crate::device_link::vendor(t);
    let link = "cudald g++ main.o answer.o twice.o $CUDART";
    for (start, compiles) in [(1, 1), (2, 0)] {
        crate::cache::compile_answer(t, &format!("-DSTART={start}"), "");
        assert_eq!(stubs_compiled(same_as_nvccs(t, "", OBJECTS).says("cache: miss")), compiles);
        assert_eq!(stubs_compiled(t.ok(&format!("CUDALD_TRACE=debug {link} -o app")).says("cache: miss")), compiles);
        t.ok(&format!("env -u HOME {link} -o uncached; cmp app uncached"));
        t.load("app").expect("answer", "sm_80");
    }
}

fn other_flags_and_modules_get_their_own(t: &Bench) {
    t.rdc("answer twice unused parent");
    let others = [
        "-O2",
        "-shared",
        "-Xcompiler -fvisibility=hidden",
        "-Xcompiler -O2,-O0,-fno-ident",
        "-Datexit=other_atexit",
        "-std=c++14 -Xcompiler -frecord-gcc-switches",
        "unused.o",
        "-L$CUDA_LIB parent.o",
    ];
    same_as_nvccs(t, "", OBJECTS);
    for other in others {
        assert!(stubs_compiled(&same_as_nvccs(t, "", &format!("{OBJECTS} {other}"))) > 0, "{other}");
    }
    same_as_nvccs(t, "", "-arch=sm_80 twice.o answer.o");
    for value in [1, 2] {
        t.write("more.h", format!("int more = {value};"));
        same_as_nvccs(t, "", &format!("{OBJECTS} -Xcompiler -include,more.h"));
    }
}

fn the_compiler_behind_a_wrapper_counts(t: &Bench) {
    crate::device_link::vendor(t);
    t.ok("printf '#!/bin/sh\\nexec $REAL \"$@\"\\n' > wrapped-g++; chmod +x wrapped-g++");
    let link = "NVCC_CCBIN=$PWD/wrapped-g++ cudald g++ main.o libvendor.a $CUDART";
    for real in ["g++", "clang++"] {
        same_as_nvccs(t, &format!("REAL={real}"), &format!("{OBJECTS} -ccbin ./wrapped-g++"));
        t.ok(&format!("export REAL={real}; {link} -o app; env -u HOME {link} -o uncached; cmp app uncached"));
    }
}

fn plain_lines_are_foreseen(t: &Bench) {
    t.rdc("answer twice");
    t.ok("ar rcs libtwice.a twice.o");
    let of_cmake = "-forward-unknown-to-host-compiler -O3 -DNDEBUG -std=c++17 -ccbin=g++ -Xcompiler=-fPIC,-Wall \
        --generate-code=arch=compute_80,code=[compute_80,sm_80] -Wno-deprecated-gpu-targets -shared answer.o twice.o";
    let lines = [
        ("", OBJECTS),
        ("", of_cmake),
        ("", "-t0 -rdc=true -arch=sm_80 answer.o -L. -ltwice -lm -Xlinker -z,now"),
        ("NVCC_PREPEND_FLAGS=-ccbin=g++", OBJECTS),
        // CUDA 12.1 does not know this variable.
        (if t.cuda.root.ends_with("conda-12.1") { "NVCC_CCBIN=gcc" } else { "NVCC_CCBIN=g++" }, OBJECTS),
    ];
    t.host("main.c", "int main() { return 0; }");
    let whole = t.ok(&format!("CUDALD_TRACE=debug cudald nvcc -L$CUDA_LIB main.o {OBJECTS} -o app"));
    assert_eq!(stubs_compiled(&whole), 1);
    t.load("app").expect("answer", "sm_80");
    for (variables, flags) in lines {
        t.ok("cudald cache clear");
        let run = same_as_nvccs(t, variables, flags);
        run.check(stubs_compiled(&run) == 1, "it should compile one stub");
        run.check(run.stderr.contains(EARLY) == has_two_cores(), "it should start early if a core is free");
    }
}

fn has_two_cores() -> bool {
    std::thread::available_parallelism().unwrap().get() > 1
}

/// Only nvlink tells that the link takes cudadevrt's module too. And a guess may not even compile.
fn a_wrong_guess_changes_nothing(t: &Bench) {
    crate::device_link::mains(t);
    t.rdc("parent");
    t.leaves_alone("nvcc -arch=sm_80 -L$CUDA_LIB main.o parent.o -o app", "app");
    t.load("app").expect("parent", "sm_80");
    t.leaves_alone("nvcc -arch=sm_80 -dlink -L$CUDA_LIB parent.o -Xcompiler '\"-DNAME=a b\"' -o dlink.o", "dlink.o");
    let refused = "nvcc -arch=sm_80 -dlink -L$CUDA_LIB parent.o -Xcompiler -no-such-option";
    assert_eq!(t.fails(&format!("cudald {refused}")).stderr, t.fails(refused).stderr);
}

fn a_head_start_needs_a_slot_and_a_cache(t: &Bench) {
    t.rdc("answer twice");
    t.ok("mkfifo jobs");
    let without_slot = ["MAKEFLAGS=-j1", "MAKEFLAGS='-j2 --jobserver-auth=fifo:jobs'"];
    for variables in without_slot.into_iter().chain(["HOME=", "CUDALD_CACHE_SIZE=0", "CUDALD_ENGINE=nvcc"]) {
        t.ok("cudald cache clear");
        same_as_nvccs(t, variables, OBJECTS).does_not_say(EARLY);
    }
    t.ok(&format!("cudald cache clear; CUDALD_DRY_RUN=1 cudald nvcc -dlink {OBJECTS} > script"));
    t.ok("cudald cache").says("size       0 B");
}
