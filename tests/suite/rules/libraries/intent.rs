//! Builds that work and whose intent must stand, through the real build systems.

use crate::harness::checks::{cudald, cures, depends_on, leaves_alone, mends, prints, run_path};
use crate::harness::{Bench, Test, mock, on_each_linker, tests};

pub fn tests() -> Vec<Test> {
    let mut all = tests![
        cmake_probes: "cmake ninja full",
        cmake_compiler_check: "cmake ninja full",
        autoconf_probes: "autoconf full",
        meson_probes: "meson ninja full",
        cmake_installs_with_the_stub: "conda-12.8 cmake ninja",
        cmake_installs_with_an_added_run_path: "cmake ninja full",
        own_libraries_with_cudas_names,
        unused_torch_in_a_library,
        unused_torch_in_a_program,
        library_in_a_sysroot,
    ];
    all.extend(on_each_linker("underlinked_on_purpose", underlinked_on_purpose));
    all
}

const PINNED: &str = "CUDALD_TOOLKIT=$PWD/cuda";

/// `configure` prints the same answers with cudald, although that could find the runtime and the driver.
fn answers_stay(t: &Bench, configure: &str, answers: &str) {
    mock::runtime(t, "cuda", 12);
    mock::driver(t, "cuda", "cuInit=1");
    for prefix in ["", "cudald run --"] {
        let run = t.ok(&format!("rm -rf build; {PINNED} {prefix} {configure}"));
        run.says(answers).check(run.log.is_empty(), "no probe should be rewritten");
    }
}

fn cmake_project(t: &Bench, body: &str) {
    t.write("CMakeLists.txt", format!("cmake_minimum_required(VERSION 3.18)\nproject(p C)\n{body}\n"));
}

fn cmake_probes(t: &Bench) {
    let probes = "include(CheckLibraryExists)\ninclude(CheckFunctionExists)\n\
                  check_library_exists(cuda cuInit \"\" A)\ncheck_function_exists(cudaMalloc B)\n\
                  check_library_exists(cudart cudaMalloc ${CMAKE_SOURCE_DIR}/cuda/lib C)\nmessage(\"[${A},${B},${C}]\")";
    cmake_project(t, probes);
    answers_stay(t, "cmake -GNinja -B build", "[,,1]");
}

fn cmake_compiler_check(t: &Bench) {
    mock::runtime(t, "cuda", 12);
    cmake_project(t, "");
    t.fails("LDFLAGS=-lcudart cmake -GNinja -B plain").says("cannot find -lcudart");
    t.ok(&format!("{PINNED} LDFLAGS=-lcudart cudald run -- cmake -GNinja -B build")).applies("library-path");
}

fn autoconf_probes(t: &Bench) {
    let probes = "AC_INIT([p],[1])\nAC_PROG_CC\nAC_CHECK_LIB([cuda],[cuInit])\nAC_SEARCH_LIBS([cudaMalloc],[cudart])\n\
                  echo \"<$ac_cv_lib_cuda_cuInit,$ac_cv_search_cudaMalloc>\"\n";
    t.write("configure.ac", probes);
    t.ok("autoconf");
    answers_stay(t, "./configure", "<no,no>");
}

fn meson_probes(t: &Bench) {
    let probes = "project('p', 'c')\ncc = meson.get_compiler('c')\n\
                  message([cc.find_library('cudart', required: false).found(), cc.has_function('cuInit')])\n";
    t.write("meson.build", probes);
    answers_stay(t, "meson setup build", "[false, false]");
}

fn cmake_installs_with_the_stub(t: &Bench) {
    mock::object(t, "main", "main=cuInit");
    let targets = "find_package(CUDAToolkit REQUIRED)\nadd_executable(app main.c)\nadd_executable(check main.c)\n\
                   target_link_libraries(app CUDA::cuda_driver)\ntarget_link_libraries(check CUDA::cuda_driver)\ninstall(TARGETS app)";
    cmake_project(t, targets);
    t.ok("cmake -GNinja -B build; ninja -C build; mv build/app build/check .");
    assert!(run_path(t, "app").ends_with("stubs:"));
    let run = t.ok(
        "cudald run -- ninja -C build; cmake --install build --prefix out; cmp app build/app; cmp check build/check",
    );
    run.does_not_say("warning").applies("");
}

/// An empty entry would make the installed program search the working directory.
fn cmake_installs_with_an_added_run_path(t: &Bench) {
    mock::runtime(t, "cuda", 12);
    mock::shared(t, "own/libown.so", "work=40", "");
    mock::object(t, "main", "main=work+cudaFree");
    let targets = "add_executable(app main.c)\ntarget_link_libraries(app ${CMAKE_SOURCE_DIR}/own/libown.so)\ninstall(TARGETS app)";
    cmake_project(t, targets);
    t.ok(&format!("cmake -GNinja -B build; {PINNED} cudald run -- ninja -C build; cmake --install build --prefix out"));
    assert_eq!(run_path(t, "out/bin/app"), "cuda/lib");
    t.ok("build/app").says("42");
}

fn underlinked_on_purpose(t: &Bench) {
    mock::toolkit(t);
    mock::object(t, "plugin", "work=cudaMalloc+cublasCreate+ncclImagined");
    let purposes = ["--unresolved-symbols=ignore-all", "--allow-shlib-undefined", "-z,undefs"];
    // gold has no -z undefs.
    for purpose in purposes.into_iter().filter(|purpose| t.linker != "gold" || !purpose.starts_with("-z")) {
        let link = format!("gcc $FUSE_LD -shared -Wl,--as-needed,{purpose} cuda/lib/libcudart.so plugin.o -o out");
        leaves_alone(t, &link, "out");
    }
}

fn own_libraries_with_cudas_names(t: &Bench) {
    mock::toolkit(t);
    mock::archive(t, "own/libmetis_static.a", "METIS_NodeND=cbrt");
    mock::archive(t, "own/libcuda.a", "solve=cbrt");
    mock::archive(t, "own/libdriver_user.a", "start=cuInit");
    mock::object(t, "plugin", "work=METIS_NodeND+solve");
    for inputs in ["plugin.o -lmetis_static -lcuda", "-lmetis_static -lcuda plugin.o"] {
        leaves_alone(t, &format!("gcc -shared -Lown {inputs} -o out"), "out");
    }
    mock::driver(t, "cuda", "cuInit=1");
    mock::object(t, "main", "main=start");
    cures(t, "gcc main.o own/libdriver_user.a own/libcuda.a -o app", "cuInit");
    prints(t, 1);
}

fn torch_without_users(t: &Bench) -> &'static str {
    mock::shared(t, "torch/libtorch_cpu.so", "zeros=0", "");
    mock::shared(t, "torch/libtorch_cuda.so", "kernels=0", "");
    mock::object(t, "main", "main=7");
    "gcc -Wl,--as-needed main.o -Ltorch -ltorch_cpu -ltorch_cuda"
}

fn unused_torch_in_a_library(t: &Bench) {
    leaves_alone(t, &format!("{} -shared -o out", torch_without_users(t)), "out");
}

fn unused_torch_in_a_program(t: &Bench) {
    mends(t, &format!("{} -o app", torch_without_users(t))).says("torch to the run path");
    assert!(depends_on(t, "app", "libtorch_cuda"));
    prints(t, 7);
}

/// As with a C library before glibc 2.34, where the static runtime needs libdl.
fn library_in_a_sysroot(t: &Bench) {
    mock::archive(t, "cuda/lib/libcudart_static.a", "cudaMalloc=old_dlopen");
    mock::shared(t, "cuda/lib/libcurand.so.10", "curandCreate=1", "");
    mock::shared(t, "root/usr/lib/libdl.so.2", "old_dlopen=1", "");
    mock::object(t, "user", "work=cudaMalloc+curandCreate");
    let run = cudald(t, "ld -shared --sysroot=$PWD/root user.o cuda/lib/libcudart_static.a -o out");
    run.says("root/usr/lib/libdl.so.2").says("cuda/lib to the run path");
    assert_eq!(run_path(t, "out"), "cuda/lib");
}
