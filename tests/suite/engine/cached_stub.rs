//! A device link that takes its registration stub from the cache still has nvcc's bytes.

use super::same_as_nvccs;
use crate::harness::{Bench, Test, tests};

pub fn tests() -> Vec<Test> {
    tests![
        after_an_edited_kernel,
        with_other_flags_and_modules: "full",
        the_compiler_behind_a_wrapper_counts: "full clang++",
        with_the_device_runtime_and_odd_flags: "full",
    ]
}

const LINK: &str = "nvcc -dlink -arch=sm_80 answer.o twice.o";

fn after_an_edited_kernel(t: &Bench) {
    crate::harness::samples::vendor(t);
    let link = "cudald g++ main.o answer.o twice.o $CUDART";
    for start in [1, 2] {
        crate::harness::samples::compile_answer(t, &format!("-DSTART={start}"), "");
        same_as_nvccs(t, "", LINK).says("cache: miss");
        t.ok(&format!("CUDALD_TRACE=debug {link} -o app")).says("cache: miss");
        t.ok(&format!("env -u HOME {link} -o uncached; cmp app uncached"));
        t.load("app").expect("answer", "sm_80");
    }
}

fn with_other_flags_and_modules(t: &Bench) {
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
    same_as_nvccs(t, "", LINK);
    for other in others {
        same_as_nvccs(t, "", &format!("{LINK} {other}"));
    }
    same_as_nvccs(t, "", "nvcc -dlink -arch=sm_80 twice.o answer.o");
    for value in [1, 2] {
        t.write("more.h", format!("int more = {value};"));
        same_as_nvccs(t, "", &format!("{LINK} -Xcompiler -include,more.h"));
    }
}

fn the_compiler_behind_a_wrapper_counts(t: &Bench) {
    crate::harness::samples::vendor(t);
    t.ok("printf '#!/bin/sh\\nexec $REAL \"$@\"\\n' > wrapped-g++; chmod +x wrapped-g++");
    let link = "NVCC_CCBIN=$PWD/wrapped-g++ cudald g++ main.o libvendor.a $CUDART";
    for real in ["g++", "clang++"] {
        same_as_nvccs(t, &format!("REAL={real}"), &format!("{LINK} -ccbin ./wrapped-g++"));
        t.ok(&format!("export REAL={real}; {link} -o app; env -u HOME {link} -o uncached; cmp app uncached"));
    }
}

fn with_the_device_runtime_and_odd_flags(t: &Bench) {
    crate::harness::samples::mains(t);
    t.rdc("parent");
    t.leaves_alone("nvcc -arch=sm_80 -L$CUDA_LIB main.o parent.o -o app", "app");
    t.load("app").expect("parent", "sm_80");
    t.leaves_alone("nvcc -arch=sm_80 -dlink -L$CUDA_LIB parent.o -Xcompiler '\"-DNAME=a b\"' -o dlink.o", "dlink.o");
    let refused = "nvcc -arch=sm_80 -dlink -L$CUDA_LIB parent.o -Xcompiler -no-such-option";
    assert_eq!(t.fails(&format!("cudald {refused}")).stderr, t.fails(refused).stderr);
}
