//! `examples/make`

use crate::harness::example::{Example, snippet};
use crate::harness::{Bench, Test, tests};

pub fn tests() -> Vec<Test> {
    tests![
        make_fails_alone: "make gfortran",
        make_with_cc: "make",
        make_with_ld: "make gfortran",
        make_with_launcher: "make gfortran",
        make_under_run: "make",
        make_after_env: "make",
        make_with_shims_on_path: "make",
        make_with_ccache_and_mpi: "make ccache mpicc.mpich full",
    ]
}

fn make_fails_alone(t: &Bench) {
    let example = Example::new(t, "make");
    for target in ["app", "app-cxx", "app-fortran", "app-shared"] {
        example.lacks_device_link(&format!("make {target}"));
    }
}

fn make_with_cc(t: &Bench) {
    let example = Example::new(t, "make");
    example.follows("make-cc").says("cudald  -c");
    example.registers("app");
}

fn make_with_ld(t: &Bench) {
    let example = Example::new(t, "make");
    assert_eq!(example.follows("make-ld").log.len(), 3);
    example.registers("app-cxx app-fortran app-shared");
}

fn make_with_launcher(t: &Bench) {
    let example = Example::new(t, "make");
    example.follows("make-launcher");
    example.registers("app-fortran");
}

fn make_under_run(t: &Bench) {
    let example = Example::new(t, "make");
    example.follows("run").says("cudald: saw 1 link, mended 1\n");
    example.registers("app");
    example.ok(&snippet("run")).says("saw no links");
    example.ok("cudald run -- make app-shared").says("cudald: saw 2 links, mended 1\n");
    example.registers("app-shared");
}

fn make_after_env(t: &Bench) {
    let example = Example::new(t, "make");
    example.follows("env");
    example.registers("app");
}

fn make_with_shims_on_path(t: &Bench) {
    let example = Example::new(t, "make");
    assert_eq!(example.follows("shims").log.len(), 2);
    example.registers("app app-shared");
}

fn make_with_ccache_and_mpi(t: &Bench) {
    t.ok("mkdir mpi; ln -s $(command -v mpicc.mpich) mpi/mpicc");
    let example = Example::new(t, "make").with("PATH=$OLDPWD/mpi:$PATH");
    for line in ["ccache", "mpi"].map(snippet).join("\n").lines() {
        example.ok(&format!("make clean; {line}")).applies("device-link");
        example.registers("app");
        if line.contains("ccache") {
            let again = example.ok(&format!("ccache -z; make clean; {line}; ccache --print-stats"));
            again.says("direct_cache_hit\t1");
        }
    }
}
