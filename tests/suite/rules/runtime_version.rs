//! The `runtime-version` warnings.

use crate::harness::checks::{leaves_alone, snapshot, supplied};
use crate::harness::{Bench, Test, mock, tests};

pub fn tests() -> Vec<Test> {
    tests![
        two_shared_runtimes,
        static_and_shared_runtime: "conda-12.8",
        one_major_version_twice,
        objects_newer_than_the_runtime: "conda-12.8 conda-12.1",
        objects_older_than_the_runtime: "conda-12.1 conda-12.8",
        added_runtime_is_new_enough: "conda-12.8 conda-12.1 conda-13.2",
    ]
}

fn lib_dir(toolkit: &str) -> String {
    format!("$(realpath $TOOLKITS/{toolkit}/targets/*/lib)")
}

/// `libouter.so` leads to a runtime of CUDA `major`.
fn vendor(t: &Bench, major: u32) {
    mock::runtime(t, "theirs", major);
    mock::shared(t, "libinner.so", "inner=cudaMalloc", "theirs/lib/libcudart.so -Wl,-rpath,$PWD/theirs/lib");
    mock::shared(t, "libouter.so", "outer=inner", "libinner.so -Wl,-rpath,$PWD");
    mock::object(t, "main", "main=outer+cudaFree");
}

fn two_shared_runtimes(t: &Bench) {
    vendor(t, 11);
    mock::runtime(t, "ours", 12);
    snapshot(t, "two_majors", t.ok("cudald gcc main.o libouter.so ours/lib/libcudart.so -o app").applies(""));
}

fn static_and_shared_runtime(t: &Bench) {
    vendor(t, 13);
    let run = t.ok("cudald gcc main.o libouter.so $CUDA_LIB/libcudart_static.a -ldl -lrt -lpthread -o app");
    snapshot(t, "static_and_shared_runtime", run.applies(""));
}

fn one_major_version_twice(t: &Bench) {
    vendor(t, 12);
    mock::runtime(t, "ours", 12);
    leaves_alone(t, "gcc main.o libouter.so ours/lib/libcudart.so -o app", "app");
}

fn kernel_program(t: &Bench) {
    t.nvcc("seven", "-c -arch=sm_80");
    mock::object(t, "main", "main=run_seven");
}

fn objects_newer_than_the_runtime(t: &Bench) {
    kernel_program(t);
    for runtime in ["cudart", "cudart_static"] {
        let run = t.ok(&format!("cudald g++ main.o seven.o -L{} -l{runtime} -o app", lib_dir("conda-12.1")));
        run.applies("").says("warning: seven.o is newer than the CUDA runtime of app");
        run.says("compiled by CUDA 12.8").says("is CUDA 12.1");
    }
}

fn objects_older_than_the_runtime(t: &Bench) {
    kernel_program(t);
    leaves_alone(t, &format!("g++ main.o seven.o -L{} -lcudart -o app", lib_dir("conda-12.8")), "app");
}

/// Both variables come before `PATH`, which has the objects' own toolkit.
fn added_runtime_is_new_enough(t: &Bench) {
    kernel_program(t);
    let run = t.ok("CUDA_HOME=$TOOLKITS/conda-13.2 CUDA_PATH=$TOOLKITS/conda-12.1 cudald g++ main.o seven.o -o app");
    assert_eq!(supplied(t, run.does_not_say("warning")), ["$CUDA_LIB/libcudart.so"]);
}
