//! `--arch` says "runs" only of a file that nothing is wrong with and that was seen whole.

use super::findings::check;
use crate::harness::samples::mains;
use crate::harness::{Bench, Test, tests};

pub fn tests() -> Vec<Test> {
    tests![
        a_fault_is_no_run,
        module_left_out_of_one_architecture,
        nothing_to_judge,
        nvidias_libraries_choose_among_fatbins,
        tegra_stands_apart,
        library_not_found,
        damaged_fatbin_is_unreadable,
        own_kernels_beside_static_cublas: "conda-12.8 ld.lld",
    ]
}

#[track_caller]
pub fn answers(t: &Bench, arguments: &str, answer: &str, code: i32) {
    assert_eq!(check(t, &format!("--arch {arguments}"), code)["runs"]["answer"], answer, "{arguments}");
}

fn a_fault_is_no_run(t: &Bench) {
    t.rdc("answer twice");
    t.ok("nvcc -arch=sm_75 -Xcompiler -fPIC -dlink answer.o twice.o -o wrong.o");
    t.ok("g++ -shared answer.o twice.o wrong.o $CUDART -o libwrong.so; g++ -shared answer.o twice.o $CUDART -o libnone.so");
    answers(t, "sm_80 libnone.so", "no", 1);
    // The driver links the modules itself, unless the device link has a cubin for the GPU.
    answers(t, "sm_80 libwrong.so", "jit", 1);
    answers(t, "sm_75 libwrong.so", "no", 1);
    t.fails("cudald check --arch sm_80 libnone.so").says("on sm_80: does not run, because of the faults below");
}

fn module_left_out_of_one_architecture(t: &Bench) {
    let both = "-gencode=arch=compute_80,code=sm_80 -gencode=arch=compute_90,code=sm_90";
    t.nvcc("answer twice", &format!("-dc {both}"));
    t.nvcc("seven", "-dc -gencode=arch=compute_80,code=sm_80");
    t.ok(&format!("nvcc {both} -Xcompiler -fPIC -dlink answer.o twice.o seven.o -o dlink.o"));
    t.ok("g++ -shared answer.o twice.o seven.o dlink.o $CUDART -o libk.so");
    answers(t, "sm_80 libk.so", "yes", 0);
    answers(t, "sm_90 libk.so", "partly", 1);
}

fn tegra_stands_apart(t: &Bench) {
    t.nvcc("seven", "-c -gencode=arch=compute_87,code=sm_87");
    answers(t, "sm_87 seven.o", "yes", 0);
    answers(t, "sm_89 seven.o", "no", 1);
}

fn nvidias_libraries_choose_among_fatbins(t: &Bench) {
    t.nvcc("seven", "-c -gencode=arch=compute_90,code=sm_90");
    t.nvcc_text("other", "__global__ void other() {}", "-c -gencode=arch=compute_80,code=sm_80");
    t.ok("g++ -shared seven.o other.o $CUDART -o libown.so; cp libown.so libnvoptix.so.1");
    answers(t, "sm_90 libown.so", "partly", 1);
    answers(t, "sm_90 libnvoptix.so.1", "yes", 0);
    answers(t, "sm_75 libnvoptix.so.1", "no", 1);
}

fn nothing_to_judge(t: &Bench) {
    answers(t, "sm_90 /bin/sh", "unknown", 0);
    t.ok("cudald check --arch sm_90 /bin/sh").says("there is no kernel to judge").does_not_say("runs");
    t.nvcc("twice", "-dc -gencode=arch=compute_80,code=sm_80");
    answers(t, "sm_80 twice.o", "yes", 0);
    answers(t, "sm_90 twice.o", "no", 1);
}

fn library_not_found(t: &Bench) {
    t.nvcc("seven", "-c -arch=sm_86");
    t.ok("g++ -shared seven.o $CUDART -o libfound.so; g++ -shared seven.o ${CUDART% *} -o liblost.so");
    answers(t, "sm_86 libfound.so", "yes", 0);
    answers(t, "sm_86 liblost.so", "unknown", 0);
    answers(t, "sm_80 liblost.so", "no", 1);
    t.ok("cudald check --arch sm_86 liblost.so").says("did not find libcudart.so").does_not_say("runs");
}

fn damaged_fatbin_is_unreadable(t: &Bench) {
    t.nvcc("seven", "-c -arch=sm_86");
    let mut object = t.read("seven.o");
    let magic = memchr::memmem::find(&object, &0xBA55_ED50_u32.to_le_bytes()).unwrap();
    object[magic] ^= 1;
    t.write("seven.o", object);
    assert_eq!(check(t, "seven.o", 2)["error"], "seven.o has a damaged fatbin");
}

/// cuBLAS has fatbins for other GPUs only, and never launches their kernels.
fn own_kernels_beside_static_cublas(t: &Bench) {
    mains(t);
    t.gcc("blas");
    t.nvcc("seven", "-c -gencode=arch=compute_90,code=sm_90");
    let hidden = "static __global__ void hidden() {} void launch() { hidden<<<1, 1>>>(); }";
    t.nvcc_text("hidden", hidden, "-c -gencode=arch=compute_90,code=sm_90");
    t.ok("cublas=\"-L$CUDA_LIB -lcublas_static -lcublasLt -lculibos $CUDART -Wl,--unresolved-symbols=ignore-all $FUSE_LD\"
        g++ main.o blas.o $cublas -o alone; for own in seven hidden; do g++ main.o blas.o $own.o $cublas -o $own; done");
    check(t, "--arch sm_75 alone", 0);
    for file in ["seven", "hidden"] {
        check(t, &format!("--arch sm_90 {file}"), 0);
        answers(t, &format!("sm_75 {file}"), "no", 1);
    }
}
