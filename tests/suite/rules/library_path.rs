//! The `library-path` rule.

use crate::harness::checks::{
    MOCK_DIRS, cudald, cures, depends_on, leaves_alone, leaves_to_linker, mends, prints, run_path, snapshot, supplied,
    supplied_names,
};
use crate::harness::{Bench, Test, mock, on_each_linker, tests};

pub fn tests() -> Vec<Test> {
    let mut all = tests![
        runtime_without_a_development_link: "pip-13.0",
        exact_file_names,
        static_state_is_respected,
        named_by_a_script,
        many_mentions_are_one_repair,
        renamed_library,
        dependency_by_its_soname,
        dependency_takes_no_symbol_from_the_line,
        nowhere_to_be_found,
        dependency_nowhere_to_be_found,
        other_libraries_are_the_linkers,
    ];
    all.extend(on_each_linker("not_on_the_search_path", not_on_the_search_path));
    all.extend(on_each_linker("dependency_on_the_runtime", dependency_on_the_runtime));
    all.extend(on_each_linker("dependency_on_the_driver", dependency_on_the_driver));
    all
}

fn not_on_the_search_path(t: &Bench) {
    mock::toolkit(t);
    mock::driver(t, "cuda", "cuInit=20");
    mock::object(t, "main", "main=cublasCreate+cudaMalloc+cuInit");
    let run = cures(t, "gcc $FUSE_LD main.o -lcublas -lcudart -lcuda -o app", "cublas");
    snapshot(t, "search_path", run.applies("library-path"));
    assert_eq!(run_path(t, "app"), "cuda/lib");
    prints(t, 1133);
    t.loses_nothing("app", &format!("gcc $FUSE_LD main.o {MOCK_DIRS} -Lcuda/lib/stubs -lcublas -lcudart -lcuda"));
}

/// PyPI's toolkit has libcudart.so.13 and no libcudart.so.
fn runtime_without_a_development_link(t: &Bench) {
    mock::object(t, "main", "main=cudaDeviceReset");
    let run = cures(t, "gcc main.o -L$CUDA_LIB -lcudart -o app", "cannot find -lcudart");
    assert_eq!(supplied(t, run.applies("library-path")), ["$CUDA_LIB/libcudart.so.13"]);
    t.load("app");
}

/// The stub's file is not called as its soname is.
fn exact_file_names(t: &Bench) {
    mock::runtime(t, "cuda", 12);
    mock::driver(t, "cuda", "cuInit=20");
    mock::object(t, "main", "main=cudaMalloc+cuInit");
    let run = cures(t, "gcc main.o -l:libcudart_static.a -l:libcuda.so.1 -o app", "cannot find");
    assert_eq!(supplied_names(t, &run), "libcuda.so libcudart_static.a");
    prints(t, 21);
}

fn static_state_is_respected(t: &Bench) {
    mock::runtime(t, "cuda", 12);
    mock::object(t, "main", "main=cudaMalloc");
    for runtime in ["-lcudart_static", "-Wl,-Bstatic -lcudart -Wl,-Bdynamic"] {
        let run = cures(t, &format!("gcc main.o {runtime} -o app"), "cannot find");
        assert_eq!(supplied_names(t, &run), "libcudart_static.a");
        prints(t, 1);
    }
}

fn named_by_a_script(t: &Bench) {
    mock::runtime(t, "cuda", 12);
    mock::object(t, "main", "main=cudaMalloc");
    t.write("libgpu.so", "INPUT(-lcudart)");
    cures(t, "gcc main.o libgpu.so -o app", "cannot find -lcudart").applies("library-path");
    prints(t, 1);
}

fn many_mentions_are_one_repair(t: &Bench) {
    mock::runtime(t, "cuda", 12);
    mock::object(t, "main", "main=cudaMalloc");
    assert_eq!(cures(t, &format!("gcc main.o {} -o app", "-lcudart ".repeat(300)), "cannot find").rewrites().len(), 1);
    prints(t, 1);
}

fn renamed_library(t: &Bench) {
    mock::shared(t, "cuda/lib/libnvtx3interop.so.1", "nvtxMarkA=9", "");
    mock::object(t, "main", "main=nvtxMarkA");
    cures(t, "gcc main.o -lnvToolsExt -o app", "cannot find").says("removed in CUDA 12.9");
    prints(t, 9);
    t.ok("rm cuda/lib/*");
    cudald(t, "gcc main.o -lnvToolsExt -o app").says("<nvtx3/nvToolsExt.h>").does_not_say("help: install");
}

fn vendor_library(t: &Bench, code: &str, dependency: &str) {
    mock::shared(t, "libvendor.so", &format!("work={code}"), dependency);
    mock::object(t, "main", "main=work");
}

const WITH_VENDOR: &str = "gcc $FUSE_LD -Wl,--as-needed main.o libvendor.so -Wl,-rpath,$PWD -o app";

fn dependency_on_the_runtime(t: &Bench) {
    mock::runtime(t, "cuda", 12);
    vendor_library(t, "cudaMalloc", "cuda/lib/libcudart.so");
    t.fails(&format!("{WITH_VENDOR}; ./app")).says("libcudart.so.12");
    snapshot(t, "lost_dependency", mends(t, WITH_VENDOR).applies("library-path"));
    prints(t, 1);
}

/// Only GNU ld wants to see the driver. Two libraries need it, and only the second calls it.
fn dependency_on_the_driver(t: &Bench) {
    mock::driver(t, "cuda", "cuImagined=20");
    mock::shared(t, "libinner.so", "inner=cuImagined", "driver/libcuda.so");
    vendor_library(t, "inner", "driver/libcuda.so libinner.so -Wl,-rpath,$PWD");
    if t.linker == "bfd" {
        cures(t, WITH_VENDOR, "cuImagined");
    } else {
        leaves_alone(t, WITH_VENDOR, "app");
    }
    assert!(!depends_on(t, "app", "libcuda.so") && !run_path(t, "app").contains("stubs"));
    prints(t, 20);
}

fn dependency_by_its_soname(t: &Bench) {
    mock::runtime(t, "old", 9);
    mock::runtime(t, "new", 12);
    vendor_library(t, "cudaMalloc", "old/lib/libcudart.so");
    let run = t.ok(&format!("CUDA_HOME=$PWD/new CUDA_PATH=$PWD/old cudald {WITH_VENDOR}"));
    assert_eq!(supplied(t, &run), ["old/lib/libcudart.so"]);
    prints(t, 1);
}

fn dependency_takes_no_symbol_from_the_line(t: &Bench) {
    mock::runtime(t, "cuda", 12);
    mock::archive(t, "own/libcudart_static.a", "cudaFree=40");
    vendor_library(t, "cudaMalloc", "cuda/lib/libcudart.so");
    mock::object(t, "main", "main=work+cudaFree");
    mends(t, &format!("{WITH_VENDOR} own/libcudart_static.a")).applies("library-path");
    prints(t, 41);
}

fn nowhere_to_be_found(t: &Bench) {
    mock::runtime(t, "cuda", 12);
    mock::object(t, "main", "main=0");
    let run = cudald(t, "gcc main.o -l:libcudnn.so.99 -o app");
    run.says("cannot find -l:libcudnn.so.99").says("error: -l:libcudnn.so.99 is in none of the CUDA installs found");
    run.says("cuda/lib").says("(CUDALD_TOOLKIT)");
}

fn dependency_nowhere_to_be_found(t: &Bench) {
    mock::runtime(t, "cuda", 12);
    mock::runtime(t, "gone", 9);
    vendor_library(t, "cudaMalloc", "gone/lib/libcudart.so");
    let run = cudald(t, WITH_VENDOR);
    run.applies("").says("error: libvendor.so needs libcudart.so.9, which is not found");
}

fn other_libraries_are_the_linkers(t: &Bench) {
    mock::runtime(t, "cuda", 12);
    mock::shared(t, "cuda/lib/libother.so", "other=1", "");
    mock::object(t, "main", "main=other");
    leaves_to_linker(t, "gcc main.o cuda/lib/libcudart.so -lother -o app", "cannot find -lother");
}
