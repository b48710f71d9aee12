//! CUDA 13's local stubs of kernel templates, and its hidden kernels.

use crate::harness::{Bench, Test, on_each_linker, tests};

pub fn tests() -> Vec<Test> {
    let mut all = tests![static_template_stays_local, global_stubs_need_no_rewrite, hidden_in_a_library: "full"];
    all.extend(on_each_linker("local_stub", local_stub));
    all.into_iter().map(|test| test.needs("pip-13.0")).collect()
}

const TEMPLATE: &str =
    "template<class T> __global__ void fill(T *out) { *out = 42; } template __global__ void fill<int>(int *);";
const LAUNCH: &str =
    "template<class T> __global__ void fill(T *); extern \"C\" int run() { fill<int><<<1, 1>>>(0); return 0; }";
const FILL: &str = "_Z4fillIiEvPT_";
const FLAGS: &str = "-c -w -arch=sm_80";

fn local_stub(t: &Bench) {
    t.nvcc_text("define", TEMPLATE, FLAGS);
    t.nvcc_text("launch", LAUNCH, FLAGS);
    t.gcc("main");
    t.ok("ar rcs libk.a launch.o define.o");
    for inputs in ["launch.o define.o", "libk.a", "-Wl,--whole-archive libk.a -Wl,--no-whole-archive"] {
        let link = format!("g++ $FUSE_LD main.o {inputs} $CUDART -o app");
        t.fails(&link).says("fill<int>");
        t.ok(&format!("cudald {link}")).applies("kernel-visibility").says("define.o").says("launch.o");
        assert!(t.load_whole("app").whole_program_code[FILL].contains("sm_80"));
    }
    t.nvcc_text("define", TEMPLATE, &format!("{FLAGS} -static-global-template-stub=false"));
    t.loses_nothing("app", "g++ $FUSE_LD main.o launch.o define.o $CUDART");
}

fn static_template_stays_local(t: &Bench) {
    let source =
        "template<class T> static __global__ void fill(T *out) { *out = 1; } void own() { fill<int><<<1, 1>>>(0); }";
    t.nvcc_text("define", source, FLAGS);
    t.nvcc_text("launch", LAUNCH, FLAGS);
    t.gcc("main");
    t.fails("cudald g++ main.o launch.o define.o $CUDART -o app").applies("").does_not_say("cudald");
}

/// This is the lasting fix. A library may also leave the kernel to another one.
fn global_stubs_need_no_rewrite(t: &Bench) {
    t.nvcc_text("define", TEMPLATE, &format!("{FLAGS} -static-global-template-stub=false"));
    t.nvcc_text("launch", LAUNCH, FLAGS);
    t.gcc("main");
    t.leaves_alone("g++ main.o launch.o define.o $CUDART -o app", "app");

    t.nvcc_text("define", TEMPLATE, FLAGS);
    t.host("address.cpp", "template<class T> void fill(T *); void *address() { return (void *)fill<int>; }");
    t.leaves_alone("g++ -shared address.o define.o $CUDART -o libk.so", "libk.so");
}

fn hidden_in_a_library(t: &Bench) {
    let advised = "-device-entity-has-hidden-visibility=false -static-global-template-stub=false";
    let build = |of_library: &str, of_user: &str| {
        t.nvcc_text("define", TEMPLATE, format!("{FLAGS} {of_library}").trim());
        t.nvcc_text("launch", LAUNCH, format!("{FLAGS} {of_user}").trim());
        t.ok("cudald g++ -shared -s define.o $CUDART -o libk.so").does_not_say("cudald");
    };
    t.gcc("main");
    let link = "g++ main.o launch.o ./libk.so $CUDART -o app";
    let [for_library, for_user] =
        ["the sources of ./libk.so", "launch.o"].map(|it| format!("compile {it} with nvcc {advised}"));
    build("", "");
    t.fails(&format!("cudald {link}"))
        .says("launch.o cannot launch void fill<int>(int*)")
        .says(&for_library)
        .says(&for_user);
    build(advised, "");
    t.fails(&format!("cudald {link}")).says(&for_user).does_not_say(&for_library);
    build(advised, advised);
    t.leaves_alone(link, "app");
    assert!(t.load_whole("app").whole_program_code[FILL].contains("sm_80"));
}
