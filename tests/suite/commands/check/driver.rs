//! The oldest driver that a file needs.

use super::findings::check;
use super::verdict::answers;
use crate::harness::{Bench, Test, mock, project_dir, tests};
use std::collections::BTreeSet;

pub fn tests() -> Vec<Test> {
    tests![
        runtime_and_installed_driver,
        functions_of_an_absent_driver,
        ptx_and_compression: "conda-12.8",
        functions_are_those_of_each_toolkit: "conda-12.1 conda-12.8 conda-13.2",
    ]
}

fn install(t: &Bench, release: &str) {
    mock::shared(t, "driver/libcuda.so.1", "cuInit=0", "");
    t.ok(&format!("cd driver; mv libcuda.so.1 libcuda.so.{release}; ln -s libcuda.so.{release} libcuda.so.1"));
}

fn runtime_and_installed_driver(t: &Bench) {
    mock::shared(t, "libcudart.so.13", "cudaFree=0", "");
    mock::shared(t, "libk.so", "k=cudaFree", "libcudart.so.13 -Wl,-rpath,.");
    assert_eq!(check(t, "libk.so", 0)["minimum_driver"]["driver"], 580);
    install(t, "550.163.01");
    let run = t.fails("LD_LIBRARY_PATH=driver cudald check libk.so");
    run.says("driver 550 is too old: driver 580 or later").says("libk.so uses libcudart.so.13 of CUDA 13");
    t.ok("LD_LIBRARY_PATH=driver cudald check --driver 580.65.06 libk.so");
    install(t, "580.65.06");
    t.ok("LD_LIBRARY_PATH=driver cudald check libk.so");
    assert_eq!(t.sh("cudald check --driver 12.2 libk.so").code, Some(2));
}

fn functions_of_an_absent_driver(t: &Bench) {
    mock::shared(t, "stubs/libcuda.so.1", "cuInit=0 cuGreenCtxCreate=0", "");
    mock::shared(t, "libk.so", "k=cuInit+cuGreenCtxCreate", "stubs/libcuda.so.1");
    t.ok("mkdir -p root/lib; cp $(gcc -print-file-name=libc.so.6) $(ldd /bin/sh | grep -o '/[^ ]*/ld-[^ ]*') root/lib");
    t.fails("cudald check --sysroot root --strict libk.so").says("--driver RELEASE stands for it");
    t.ok("cudald check --sysroot root --strict --driver 550 libk.so");
    t.fails("cudald check --driver 535 libk.so").says("calls cuGreenCtxCreate, which came with CUDA 12.4");
}

fn ptx_and_compression(t: &Bench) {
    t.nvcc("seven", "-c -arch=sm_86");
    answers(t, "sm_86 --driver 525 seven.o", "yes", 0);
    answers(t, "sm_86 --driver 520 seven.o", "no", 1);
    answers(t, "sm_90 --driver 570 seven.o", "jit", 0);
    answers(t, "sm_90 --driver 565 seven.o", "no", 1);
    t.ok("cudald check --arch sm_90 seven.o").says("compiled its PTX, with driver 570 (CUDA 12.8) or later");
    t.nvcc("seven", "-c -arch=sm_86 -Xfatbin -compress-all --compress-mode=size");
    t.fails("cudald check --driver 535 seven.o").says("sm_86 code in seven.o is compressed with zstd");
    t.ok("cudald check --driver 550 seven.o");
}

/// The stub of each toolkit has exactly those functions of the table that had come by then.
fn functions_are_those_of_each_toolkit(t: &Bench) {
    let table = std::fs::read_to_string(project_dir().join("src/check/driver_functions.txt")).unwrap();
    for toolkit in ["12.1", "12.8", "13.2"] {
        let symbols = t.ok(&format!("nm -Dj $TOOLKITS/conda-{toolkit}/lib/stubs/libcuda.so")).stdout;
        let (symbols, mut release) = (BTreeSet::from_iter(symbols.lines()), "");
        for word in table.split_whitespace() {
            match word.starts_with("cu") {
                true => assert_eq!(symbols.contains(word), release <= toolkit, "{word} of {release} in {toolkit}"),
                false => release = word,
            }
        }
    }
}
