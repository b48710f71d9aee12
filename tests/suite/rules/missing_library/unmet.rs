//! What cudald says when it cannot supply a symbol, and when it keeps out of it.

use crate::harness::checks::{MOCK_DIRS, cudald, depends_on, leaves_to_linker, snapshot};
use crate::harness::{Bench, Test, mock, on_each_linker, tests};

pub fn tests() -> Vec<Test> {
    let mut all = tests![
        library_on_the_line_is_too_old,
        only_another_major_version_has_it,
        only_the_wrong_kind_exists,
        hidden_in_a_static_runtime,
        shared_library_that_stays_incomplete,
        other_symbols_are_the_linkers,
        other_symbols_beside_a_mended_fault,
        rules_can_be_turned_off,
    ];
    all.extend(on_each_linker("no_library_has_it", no_library_has_it));
    all
}

fn no_library_has_it(t: &Bench) {
    mock::runtime(t, "cuda", 12);
    mock::object(t, "main", "main=cusolverDnImagined");
    let run = cudald(t, "gcc $FUSE_LD main.o -o app");
    run.check(run.code == Some(1), "it should fail");
    let position = |text| run.says(text).stderr.find(text);
    run.check(position("undefined") < position("cudald: "), "the linker's error should come first");
    snapshot(t, "no_library", &run);
}

fn library_on_the_line_is_too_old(t: &Bench) {
    mock::runtime(t, "old", 12);
    mock::shared(t, "cuda/lib/libcudart.so.12", "cudaMalloc=1 cudaGraphNew=3", "");
    mock::object(t, "main", "main=cudaMalloc+cudaGraphNew");
    let run = cudald(t, "gcc main.o old/lib/libcudart.so -o app");
    snapshot(t, "too_old", run.check(run.code == Some(1) && run.log.is_empty(), "it should fail unchanged"));
}

fn only_another_major_version_has_it(t: &Bench) {
    mock::runtime(t, "old", 11);
    mock::shared(t, "new/lib/libcublas.so.12", "cublasImagined=1", "");
    mock::object(t, "main", "main=cudaMalloc+cublasImagined");
    let run = t.fails("CUDA_HOME=$PWD/new cudald gcc main.o old/lib/libcudart.so -o app");
    run.says("new/lib/libcublas.so is not for CUDA 11").says("CUDA_HOME");
}

fn only_the_wrong_kind_exists(t: &Bench) {
    mock::shared(t, "cuda/lib/libnccl.so.2", "ncclImagined=1", "");
    mock::object(t, "main", "main=ncclImagined");
    snapshot(t, "wrong_kind", &cudald(t, "gcc -static main.o -o app"));
}

/// The real static runtime hides its symbols, and a shared one beside it would be a second.
fn hidden_in_a_static_runtime(t: &Bench) {
    mock::shared(t, "libunder.so", "work=cudaMalloc", "");
    mock::object(t, "main", "main=work+cudaFree");
    let run = t.fails("cudald gcc main.o libunder.so $CUDA_LIB/libcudart_static.a -ldl -lrt -lpthread -o app");
    snapshot(t, "hidden", run.check(run.log.is_empty(), "nothing should be added"));
}

fn shared_library_that_stays_incomplete(t: &Bench) {
    mock::runtime(t, "cuda", 12);
    mock::object(t, "user", "work=nvjpegImagined+cudaMalloc");
    let run = cudald(t, "gcc -shared user.o cuda/lib/libcudart.so -o libuser.so");
    run.check(run.code == Some(0), "it should link").says("warning: user.o needs nvjpegImagined, which libnvjpeg");
}

fn other_symbols_are_the_linkers(t: &Bench) {
    mock::toolkit(t);
    for symbol in ["helper", "curl_easy_init", "cuda_setup", "cbrt"] {
        mock::object(t, "main", &format!("main=cudaMalloc+{symbol}"));
        leaves_to_linker(t, &format!("gcc {MOCK_DIRS} main.o -lcudart -o app"), symbol);
    }
}

fn other_symbols_beside_a_mended_fault(t: &Bench) {
    mock::runtime(t, "cuda", 12);
    mock::object(t, "main", "main=cudaMalloc+helper");
    let run = cudald(t, "gcc main.o -o app");
    run.applies("missing-library").says("undefined reference to `helper'").does_not_say("cudald: error");
}

fn rules_can_be_turned_off(t: &Bench) {
    mock::runtime(t, "cuda", 12);
    mock::object(t, "user", "work=cudaMalloc");
    let link = |libraries| format!("cudald gcc -shared -Wl,--as-needed {MOCK_DIRS} {libraries} user.o -o libuser.so");
    for (rules, libraries) in [("missing-library", ""), ("keep-needed,library-order", "-lcudart")] {
        t.ok(&format!("CUDALD_DISABLE={rules} {}", link(libraries))).does_not_say("cudald");
        assert!(!depends_on(t, "libuser.so", "libcudart"));
    }
}
