//! `cudald doctor`. Each line that it advises is run as printed.

use crate::harness::example::Example;
use crate::harness::samples::script;
use crate::harness::{Bench, Run, Test, test, tests};

pub fn tests() -> Vec<Test> {
    let mut all = tests![
        doctor_reads_make: "make",
        doctor_reads_meson: "meson ninja make full",
        doctor_keeps_a_projects_own_include: "cmake ninja make full",
        doctor_refuses_other_directories: "make",
        doctor_explains_an_exported_ld,
        doctor_finds_all_well,
        doctor_finds_a_compiler_that_ignores_it,
        doctor_tries_the_compilers_of_the_build: "gfortran conda-12.8",
        doctor_compares_the_driver_with_the_toolkit,
        doctor_finds_bad_settings,
    ];
    for (tool, generator) in [("make", "Unix Makefiles"), ("ninja", "Ninja")] {
        all.push(
            test(format!("doctor_reads_cmake::{tool}"), move |t| reads_cmake(t, generator))
                .needs("cmake make full")
                .needs(tool),
        );
    }
    all
}

/// The first line of help.
pub fn advice(run: &Run) -> &str {
    run.check(run.code == Some(1), "it should find a fault");
    run.stdout.lines().find_map(|line| line.trim_start().strip_prefix("help: ")).unwrap()
}

fn reads_cmake(t: &Bench, generator: &str) {
    let example = Example::new(t, "cmake");
    example.ok(&format!("cmake -G '{generator}' -B 'my build' -DCMAKE_LINKER=cudald"));
    let run = t.sh("cd cmake; cudald doctor 'my build'");
    run.says("0 of 2 reach cudald").says("CMAKE_LINKER names cudald");
    example.ok("eval \"$(cudald env)\"; cudald doctor 'my build'").says("2 of 2 reach cudald");
    example.ok(advice(&run));
    example.ok("cudald doctor 'my build'").says("2 of 2 reach cudald").does_not_say("cudald: ");
    example.ok("cmake --build 'my build'").applies("device-link");

    example.ok("cmake -UCMAKE_PROJECT_INCLUDE -DCMAKE_C_LINKER_LAUNCHER=cudald 'my build'");
    t.fails("cudald doctor 'cmake/my build'").says("1 of 2 reach cudald").says("1 link: app-cxx\n");
}

fn doctor_keeps_a_projects_own_include(t: &Bench) {
    let example = Example::new(t, "cmake");
    example.ok(
        "echo 'message(\"own include\")' >own.cmake; cmake -GNinja -B build -DCMAKE_PROJECT_INCLUDE=$PWD/own.cmake",
    );
    example.ok(advice(&t.sh("cd cmake; cudald doctor build"))).says("own include");
    example.ok("cudald doctor build");
}

fn doctor_reads_meson(t: &Bench) {
    let example = Example::new(t, "meson");
    example.ok("meson setup build");
    example.ok(advice(t.sh("cd meson; cudald doctor build").says("Meson build").says("0 of 1"))).applies("device-link");
    example.ok("CC='cudald cc' CXX='cudald c++' meson setup routed; cudald doctor routed").says("1 of 1 reach cudald");
}

fn doctor_reads_make(t: &Bench) {
    let example = Example::new(t, "make");
    let run = t.sh("LD=cudald cudald doctor make");
    run.says("0 of 1 reach cudald").says("only the make rules that say $(LD)");
    assert!(!t.path("make/main.o").exists(), "it builds nothing");
    t.ok(advice(&run)).applies("device-link");
    // The build is up to date now.
    t.fails("cudald doctor make").says("1 link: app\n");
    example.ok("CC=cudald cudald doctor .").says("1 of 1 reach cudald");
    example.ok("cudald install-shims ~/shims; PATH=~/shims:$PATH cudald doctor .").says("1 of 1 reach cudald");

    t.write("Makefile", "a.so:\n\t@echo linking; $(LD) -shared a.o \\\n\t  -o $@\n");
    t.ok("LD=cudald cudald doctor .").says("1 of 1 reach cudald");
    t.fails("eval \"$(cudald env)\"; cudald doctor .").says("0 of 1 reach cudald");
}

fn doctor_refuses_other_directories(t: &Bench) {
    t.fails("cudald doctor absent").says("cannot read absent");
    t.fails("cudald doctor .").says("holds no configured CMake, Meson or make build");
    t.write("Makefile", "all:\n\ttrue\n");
    t.fails("cudald doctor .").says("no link is found");
    t.write("Makefile", "nonsense\n");
    t.fails("cudald doctor .").says("make -n fails in .: Makefile:1");
}

fn doctor_explains_an_exported_ld(t: &Bench) {
    t.ok("LD=cudald CUDALD_DISABLE=device-link cudald doctor").says("only the make rules that say $(LD)");
}

fn doctor_finds_all_well(t: &Bench) {
    let run = t.ok("cudald doctor");
    for text in ["Toolkits\n  CUDA ", "libcuda", "GNU ld", "gcc          calls cudald", "device link  works with"] {
        run.says(text);
    }
    run.says("this shell   does not send").does_not_say("\ncudald: ").applies("");
    t.ok("eval \"$(cudald env)\"; CUDALD_DISABLE=device-link cudald doctor").says("this shell   sends links");
    assert_eq!(t.ok("ls -A").stdout, "");
}

fn doctor_finds_a_compiler_that_ignores_it(t: &Bench) {
    let real = t.ok("command -v gcc").stdout;
    script(t, "bin/cc", &format!("unset COMPILER_PATH; exec {} \"$@\"", real.trim()));
    let run = t.fails("PATH=$PWD/bin:$PATH CUDALD_DISABLE=device-link cudald doctor");
    run.says("cc ignores COMPILER_PATH").says("gcc          calls cudald");
}

fn doctor_finds_bad_settings(t: &Bench) {
    let run = t.ok("mkdir empty; CUDALD_TOOLKIT=empty CUDALD_DISABLE=devicelink cudald doctor");
    run.says("no CUDA toolkit is found").says("empty (CUDALD_TOOLKIT)").says("devicelink, which is no rule");
    let run = t.ok("CUDALD_DISABLE=device-link CUDALD_AUDIT=1 CUDALD_LIBRARIES=both cudald doctor");
    run.says("CUDALD_AUDIT is set").says("CUDALD_LIBRARIES is both");
    t.fails("CUDALD_DISABLE=all cudald doctor").says("turns cudald off").does_not_say("cannot link");
}

fn doctor_tries_the_compilers_of_the_build(t: &Bench) {
    script(t, "own/deaf-g++", "unset COMPILER_PATH; exec g++ \"$@\"");
    let variables = "CC='gcc -O2' CXX=own/deaf-g++ FC=gfortran CUDACXX=nvcc CUDAHOSTCXX=absent-g++";
    let run = t.fails(&format!("{variables} CUDALD_DISABLE=device-link cudald doctor"));
    run.says("$CC          calls cudald").says("$FC          calls cudald").says("own/deaf-g++: g++");
    run.says("$CXX ignores COMPILER_PATH").says("$CUDAHOSTCXX cannot link").says("$CUDACXX cannot link");
}

fn doctor_compares_the_driver_with_the_toolkit(t: &Bench) {
    for (release, is_too_old) in [("470.82.01", true), ("900.10", false)] {
        t.ok(&format!(
            "mkdir {release}; touch {release}/libcuda.so.{release}; ln -s libcuda.so.{release} {release}/libcuda.so.1"
        ));
        let run = t.ok(&format!("LD_LIBRARY_PATH=$PWD/{release} CUDALD_DISABLE=device-link cudald doctor"));
        run.says("; needs driver 5").says(&format!(", and this one is {}\n", &release[..3]));
        run.check(
            run.stdout.contains("warning: programs built with CUDA") == is_too_old,
            "it should warn of an old driver",
        );
    }
}
