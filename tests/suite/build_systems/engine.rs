//! Healthy builds that do their own device link get the direct engine, and the same device code.

use crate::harness::example::{snippet, text_of};
use crate::harness::samples::script;
use crate::harness::{Bench, Test, test, tests};

pub fn tests() -> Vec<Test> {
    let mut all = tests![
        engine_under_make: "make",
        engine_under_meson: "meson ninja conda-12.8",
        engine_under_setuptools: "python3 full",
        engine_under_the_bazel_wrapper: "full",
        builds_find_the_real_nvcc_unless_asked,
    ];
    for (name, setup, needs) in [
        ("system::ninja", "export CMAKE_GENERATOR=Ninja", "cmake ninja"),
        ("system::make", ":", "cmake make"),
        ("newest::make", super::cmake::NEWEST, "tools make"),
    ] {
        all.push(
            test(format!("engine_under_cmake::{name}"), move |t| under_cmake(t, setup))
                .needs(needs)
                .needs("conda-12.8"),
        );
    }
    all
}

/// Builds `output` by `plain`, and again by `through`, in which cudald must do the device link silently.
#[track_caller]
fn gains_the_engine(t: &Bench, plain: &str, through: &str, output: &str) {
    let device_code = format!("objcopy -O binary -j .nv_fatbin {output}");
    t.ok(&format!("{plain}\n{device_code} expected; test -s expected; rm {output}; cudald cache clear"));
    let run = t.ok(&format!("{through}\n{device_code} actual; cmp expected actual"));
    run.applies("").does_not_say("cudald: warning").does_not_say("cudald: error");
    t.ok("cudald cache").does_not_say("entries    0\n");
}

const DEVICE_LINK: &str = "nvcc -arch=sm_80 -dlink answer.o twice.o -o dlink.o";

fn engine_under_make(t: &Bench) {
    t.rdc("answer twice");
    let rule = "dlink.o: ../answer.o ../twice.o\n\t$(NVCC) -arch=sm_80 -dlink $^ -o $@\n";
    t.write("project/Makefile", format!("NVCC = nvcc\n{rule}"));
    gains_the_engine(t, "make -BC project", "cudald run --nvcc -- make -j2 -C project", "project/dlink.o");
    gains_the_engine(t, "make -BC project", "make -C project NVCC='cudald nvcc'", "project/dlink.o");
}

fn engine_under_meson(t: &Bench) {
    t.rdc("answer twice");
    t.gcc("main");
    t.write("empty.cu", "");
    let target =
        "executable('app', 'empty.cu', objects: ['main.o', 'answer.o', 'twice.o'], link_args: ['-arch=sm_80'])";
    t.write("meson.build", format!("project('healthy', 'cuda')\n{target}\n"));
    let plain = "meson setup build; meson compile -C build";
    gains_the_engine(t, plain, "cudald run --nvcc -- meson compile -C build", "build/app");
    t.load("build/app").expect("answer", "sm_80");
}

fn engine_under_setuptools(t: &Bench) {
    t.rdc("answer twice");
    let setup = format!(
        "import subprocess\nfrom setuptools import setup\nfrom setuptools.command.build_ext import build_ext\n\n\
         class Build(build_ext):\n    def run(self):\n        subprocess.check_call('{DEVICE_LINK}'.split())\n\n\
         setup(name='healthy', py_modules=[], cmdclass={{'build_ext': Build}})\n"
    );
    t.write("setup.py", setup);
    gains_the_engine(t, "python3 setup.py build_ext", "cudald run --nvcc -- python3 setup.py build_ext", "dlink.o");
}

/// rules_cuda gives its actions no environment but the host compiler's directory.
fn engine_under_the_bazel_wrapper(t: &Bench) {
    t.rdc("answer twice");
    t.ok("cudald install-shims toolchain; ln -s $CUDA toolchain/cuda");
    let action = format!("env -i PATH=/usr/bin CUDALD_CACHE_DIR=$HOME/.cache/cudald toolchain/bazel-{DEVICE_LINK}");
    gains_the_engine(t, DEVICE_LINK, &action, "dlink.o");
}

/// The launchers that a project sets, for the whole build or for a target, still run.
fn under_cmake(t: &Bench, setup: &str) {
    t.rdc("answer twice");
    t.write("sub/main.cu", text_of("examples/cmake/main.cu").replace("compute", "run"));
    script(t, "note", "echo \"$*\" >>${0%/*}/notes; shift; exec \"$@\"");
    t.write(
        "CMakeLists.txt",
        "cmake_minimum_required(VERSION 3.19)\nproject(healthy CXX)\n\
         set_property(GLOBAL PROPERTY RULE_LAUNCH_LINK \"${CMAKE_SOURCE_DIR}/note global\")\n\
         enable_language(CUDA)\nadd_subdirectory(sub)\n",
    );
    t.write(
        "sub/CMakeLists.txt",
        "add_library(kernels STATIC ../answer.o ../twice.o)\n\
         set_target_properties(kernels PROPERTIES LINKER_LANGUAGE CXX RULE_LAUNCH_LINK \"${CMAKE_SOURCE_DIR}/note own\")\n\
         add_executable(app main.cu)\ntarget_link_libraries(app kernels)\n\
         set_target_properties(app PROPERTIES CUDA_SEPARABLE_COMPILATION ON CUDA_ARCHITECTURES 80-real)\n",
    );
    let plain = format!("{setup}; cmake -B build; cmake --build build");
    let forget = "rm notes build/sub/libkernels.a $(find build -name cmake_device_link.o)";
    gains_the_engine(t, &plain, &format!("{setup}; {forget}\n{}", snippet("cmake-include")), "build/sub/app");
    t.ok("grep '^global .* -dlink ' notes; grep '^global .* -o .*app ' notes; grep '^own .*/ar ' notes");
    t.load("build/sub/app").expect("answer", "sm_80");
    t.ok("cudald doctor build").says("device links 1 of 1 reach cudald");
}

/// Many builds take the directory above `which nvcc` for the toolkit.
fn builds_find_the_real_nvcc_unless_asked(t: &Bench) {
    let real = t.ok("command -v nvcc").stdout;
    t.ok("cudald run --nvcc sh -c 'readlink $(command -v nvcc)'").says("/cudald\n");
    assert_eq!(t.ok("cudald run sh -c 'command -v nvcc'").stdout, real);
}
