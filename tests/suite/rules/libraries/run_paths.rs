//! Added run paths: the loader finds all that it found before.

use crate::harness::checks::{leaves_alone, mends, prints, run_path};
use crate::harness::{Bench, Test, mock, on_each_linker, tests};

pub fn tests() -> Vec<Test> {
    let mut all =
        tests![turned_off, under_a_wheels_build, directory_with_a_system_library, directory_with_a_users_library];
    all.extend(on_each_linker("plugin_of_a_program_with_an_rpath", plugin_of_a_program_with_an_rpath));
    all
}

const PINNED: &str = "CUDALD_TOOLKIT=$PWD/cuda";

fn plugin_of_a_program_with_an_rpath(t: &Bench) {
    mock::toolkit(t);
    mock::shared(t, "deps/libdep.so", "dep=40", "");
    mock::object(t, "plugin", "work=dep+cudaFree+culibosInit");
    mock::object(t, "main", "main=work");
    let link = "gcc $FUSE_LD -shared -Wl,-Bsymbolic,-z,now plugin.o -Ldeps -ldep cuda/lib/libculibos.a";
    let fix = t.ok(&format!("{PINNED} cudald --dry-run {link} -o libplugin.so"));
    fix.says("-Wl,--disable-new-dtags,-rpath,");
    mends(t, &format!("{link} -o libplugin.so")).applies("missing-library");
    t.loses_nothing(
        "libplugin.so",
        &format!("{link} cuda/lib/libcudart.so -Wl,--disable-new-dtags,-rpath,$PWD/cuda/lib"),
    );
    t.ok("gcc main.o -L. -lplugin -Wl,--disable-new-dtags,-rpath,$PWD:$PWD/deps -o app");
    prints(t, 52);

    // One that has a RUNPATH keeps it.
    mends(t, &format!("{link} -Wl,--enable-new-dtags,-rpath,/own -o libplugin.so"));
    t.ok("readelf -d libplugin.so").says("(RUNPATH)");
    assert_eq!(run_path(t, "libplugin.so"), "/own:cuda/lib");
}

fn turned_off(t: &Bench) {
    mock::runtime(t, "cuda", 12);
    mock::object(t, "main", "main=cudaFree");
    for libraries in ["", "-lcudart"] {
        let link = format!("gcc main.o {libraries} -Wl,-rpath,/own -o app");
        t.ok(&format!("CUDALD_RUN_PATH=0 {PINNED} cudald {link}")).does_not_say("run path");
        assert_eq!(run_path(t, "app"), "/own");
        assert_eq!(t.ok("LD_LIBRARY_PATH=cuda/lib ./app").stdout, "2");
        t.ok(&format!("CUDALD_RUN_PATH=0 {PINNED} cudald --dry-run {link}")).does_not_say("-rpath,");
    }
}

fn under_a_wheels_build(t: &Bench) {
    mock::runtime(t, "cuda", 12);
    mock::object(t, "module", "work=cudaFree");
    t.ok("mkdir -p build/lib.linux-x86_64-3");
    let notes = |variables: &str, dir: &str| {
        let run = t.ok(&format!("{variables} {PINNED} cudald gcc -shared module.o -lcudart -o {dir}/module.so"));
        run.stderr.matches("this machine's").count()
    };
    assert_eq!(notes("PEP517_BUILD_BACKEND=mesonpy", "."), 1);
    assert_eq!(notes("", "build/lib.linux-x86_64-3"), 1);
    assert_eq!(notes("CUDALD_RUN_PATH=0 PEP517_BUILD_BACKEND=mesonpy", "."), 0);
    assert_eq!(notes("", "."), 0);
}

/// As conda's lib/ has a libstdc++.
fn directory_with_a_system_library(t: &Bench) {
    mock::runtime(t, "cuda", 12);
    mock::shared(t, "other/libgomp.so.1", "omp_get_num_threads=100", "");
    mock::object(t, "main", "main=cudaFree+omp_get_num_threads");
    t.ok("cp other/libgomp.so.1 cuda/lib");
    mends(t, "gcc -Wl,--enable-new-dtags main.o -lgomp -o app");
    prints(t, 3);
    let run = t.fails(&format!("{PINNED} cudald gcc -Wl,--disable-new-dtags main.o -lgomp -o app"));
    run.says("cuda/lib/libgomp.so.1 instead of").applies("");
}

fn directory_with_a_users_library(t: &Bench) {
    mock::runtime(t, "cuda", 12);
    mock::shared(t, "own/libhelper.so", "helper=40", "");
    mock::shared(t, "cuda/lib/libhelper.so", "helper=100", "");
    mock::object(t, "main", "main=cudaFree+helper");
    mends(t, "gcc main.o -Lown -lhelper -Wl,-rpath,$PWD/own -o app");
    prints(t, 42);
    // The directory would have to stand before a run path that CMake rewrites.
    let run = t.fails(&format!("{PINNED} cudald gcc main.o -Lown -lhelper -Wl,-rpath,$PWD/own: -o app"));
    run.says("cuda/lib/libhelper.so instead of").applies("");
    leaves_alone(t, "gcc main.o -Lown -lhelper cuda/lib/libcudart.so -o app", "app");
}
