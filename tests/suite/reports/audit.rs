//! `CUDALD_AUDIT` and `cudald run --audit`, and what `cudald run` says at its end.

use crate::harness::samples::vendor;
use crate::harness::{Bench, Test, tests};
use serde_json::{Value, json};

pub fn tests() -> Vec<Test> {
    tests![
        one_report_for_a_build: "make",
        one_link_by_itself,
        under_cmake: "cmake ninja full",
        under_pip: "/usr/bin/python3 full",
        broken_library_that_is_up_to_date: "make",
    ]
}

const MAKEFILE: &str = "all: one.so two.so app\n\
    one.so two.so: answer.o twice.o; g++ -shared $^ $(CUDART) -o $@\n\
    app: main.o one.so; g++ main.o ./one.so -o app\n";

fn one_report_for_a_build(t: &Bench) {
    vendor(t);
    t.write("Makefile", MAKEFILE);
    let plain = t.fails("make -s; exit");
    let run = t.fails("mv one.so plain.so; rm two.so; cudald run --audit --json report.json -- make -s");
    run.check(
        run.code == plain.code && run.stderr.starts_with(&plain.stderr),
        "the build should end as without cudald",
    );
    t.ok("cmp one.so plain.so; [ ! -e app ] && [ -z \"$(find $HOME -name '*.o')\" ]");
    run.says("audit: device-link would change 3 outputs")
        .says("\n  two.so: device-linked 2")
        .says("saw 3 links, would mend 3");
    run.check(run.stderr.matches("make:  add the rule").count() == 2, "each library's lasting fix should stand once");
    let report: Value = serde_json::from_slice(&t.read("report.json")).unwrap();
    let outputs = report["rules"]["device-link"]["outputs"].as_object().unwrap();
    assert!(report["version"] == 1 && report["links"] == 3 && outputs.contains_key(t.path("two.so").to_str().unwrap()));
    t.ok("rm *.so; cudald run --dry-run -- make -s one.so").says("saw 1 link, would mend 1");
}

fn one_link_by_itself(t: &Bench) {
    vendor(t);
    for link in ["g++ main.o libvendor.a $CUDART", "nvcc -pthread main.o libvendor.a", "g++ main.o answer.o $CUDART"] {
        let (plain, run) = (t.fails(link), t.fails(&format!("CUDALD_AUDIT=1 cudald {link}")));
        run.says("cudald: audit: ")
            .check(run.code == plain.code && run.stderr.ends_with(&plain.stderr), "the same end");
        assert!(run.log.len() == 1 && run.log[0]["audit"] == json!(true));
    }
    // In doubt, the link itself tells.
    t.host(
        "gpu.c",
        "int cudaFree(void *); __attribute__((visibility(\"hidden\"))) int gpu(void) { return cudaFree(0); }",
    );
    t.ok("CUDALD_AUDIT=1 cudald gcc -shared $CUDA_LIB/libcudadevrt.a gpu.o -Wl,--gc-sections").does_not_say("cudald");
    t.ok("CUDALD_AUDIT=1 cudald gcc -shared $CUDA_LIB/libcudadevrt.a gpu.o -Wl,--gc-sections,-u,gpu; readelf -d a.out")
        .says("audit: missing-library")
        .does_not_say("[libcudart");
}

fn under_cmake(t: &Bench) {
    vendor(t);
    t.write("CMakeLists.txt", "cmake_minimum_required(VERSION 3.18)\nproject(p C)\nadd_library(k SHARED answer.o twice.o)\nset_target_properties(k PROPERTIES LINKER_LANGUAGE C)\n");
    t.ok("cmake -GNinja -B plain; ninja -C plain");
    let run =
        t.ok("cudald run --audit -- sh -c 'cmake -GNinja -B build && ninja -C build'; cmp plain/libk.so build/libk.so");
    run.says("\n  build/libk.so: device-linked 2").says("would mend 1");
}

fn under_pip(t: &Bench) {
    vendor(t);
    t.write("module.c", "int run(void); int call(void) { return run(); }");
    t.write("setup.py", "from setuptools import Extension, setup\nsetup(name='k', ext_modules=[Extension('k', ['module.c'], extra_objects=['libvendor.a'])])");
    let run = t.ok("cudald run --audit -- /usr/bin/python3 -m pip install --quiet --no-index --no-build-isolation --target site .; nm -D site/k.*.so");
    run.says("audit: device-link would change 1 output").says(" U __cudaRegisterLinkedBinary");
}

fn broken_library_that_is_up_to_date(t: &Bench) {
    vendor(t);
    t.write("Makefile", MAKEFILE);
    t.ok("make -s one.so; touch -d '1 minute ago' one.so *.o; cudald run -- make -s")
        .says("up to date for the build, but broken: one.so");
    t.ok("rm one.so; cudald run -- make -s").does_not_say("broken");
}
