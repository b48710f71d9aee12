//! Architectures only grow: modules get separate device links where one would cost a kernel a GPU.

use crate::harness::samples::{NVCC, mains, sass};
use crate::harness::{Bench, Test, full_only, on_each_linker, on_each_toolkit, tests};
use serde_json::json;

pub fn tests() -> Vec<Test> {
    let mut all = tests![
        equal_modules_share_one,
        function_pointers_tie_modules,
        forced_loss_is_named,
        lto_modules_keep_their_architectures: "conda-12.8",
        nvcc_line_with_one_module_left_out,
        nvcc_line_without_architectures,
        nvcc_line_that_lacks_a_needed_module,
        replacement_keeps_architectures_and_members,
    ];
    all.extend(on_each_linker("unrelated_modules_keep_theirs", unrelated_modules_keep_theirs));
    all.extend(full_only(on_each_toolkit("tied_modules_keep_theirs", tied_modules_keep_theirs)));
    all
}

const OBJECTS: &str = "both.o answer.o twice.o seven.o";

/// Compiles `answer.o`, `twice.o` and `seven.o`, each for its machine code.
fn compile(t: &Bench, architectures: [&str; 3]) {
    mains(t);
    for (name, archs) in ["answer", "twice", "seven"].into_iter().zip(architectures) {
        t.nvcc(name, &format!("-dc {}", sass(archs)));
    }
}

fn unrelated_modules_keep_theirs(t: &Bench) {
    compile(t, ["80 90", "80 90", "90"]);
    t.ok(&format!("ar rcs libk.a answer.o twice.o seven.o; {NVCC} -dlink {} answer.o twice.o -o one.o", sass("80 90")));
    t.ok(&format!("{NVCC} -dlink {} seven.o -o two.o", sass("90")));
    let link = "g++ $FUSE_LD both.o libk.a $CUDART";
    t.fails(link);
    let run = t.ok(&format!("cudald {link} -o app; cudald check app"));
    assert_eq!(run.rewrite("device-link")["architectures"], json!(["sm_80", "sm_90"]));
    assert_eq!(t.load("app").expect("answer", "sm_80 sm_90").expect("seven", "sm_90").device_links, 2);
    t.loses_nothing("app", &link.replace("both.o", "both.o one.o two.o"));
}

fn equal_modules_share_one(t: &Bench) {
    compile(t, ["80 90", "80 90", "80 90"]);
    t.nvcc_text("empty", "int on_the_host() { return 1; }", &format!("-dc {}", sass("80 90")));
    t.ok(&format!("cudald g++ {OBJECTS} empty.o $CUDART -o app"));
    assert_eq!(t.load("app").expect("answer seven", "sm_80 sm_90").device_links, 1);
    // A module without device code costs the others nothing.
    t.nvcc_text("empty", "int on_the_host() { return 1; }", &format!("-dc {}", sass("75")));
    t.ok(&format!("cudald g++ {OBJECTS} empty.o $CUDART -o app")).does_not_say("could not link");
    t.load("app").expect("answer seven", "sm_80 sm_90");
}

/// A kernel for one GPU calls a function for two, which a kernel for two calls as well.
fn tied_modules_keep_theirs(t: &Bench) {
    compile(t, ["80 90", "80 90", "90"]);
    let newer = "extern __device__ int twice(int); extern \"C\" __global__ void newer(int *out) { *out = twice(1); }";
    t.nvcc_text("newer", newer, &format!("-dc {}", sass("90")));
    for engine in ["direct", "nvcc"] {
        t.ok(&format!("CUDALD_ENGINE={engine} cudald g++ main.o newer.o answer.o twice.o $CUDART -o app"))
            .does_not_say("could not link");
        assert_eq!(t.load("app").expect("answer", "sm_80 sm_90").expect("newer", "sm_90").device_links, 1);
    }
}

fn function_pointers_tie_modules(t: &Bench) {
    let shape = "struct Shape { virtual __device__ int sides() = 0; };";
    let makes = "struct Square : Shape { __device__ int sides() { return 4; } };
        extern \"C\" __global__ void makes(Shape **out) { *out = new Square; }";
    let calls = "extern \"C\" __global__ void calls(Shape *shape, int *out) { *out = shape->sides(); }";
    t.nvcc_text("makes", &format!("{shape} {makes}"), &format!("-dc {}", sass("80 90")));
    t.nvcc_text("calls", &format!("{shape} {calls}"), &format!("-dc {}", sass("90")));
    t.host("main.c", "int main(void) {}");
    t.ok("cudald g++ main.o makes.o calls.o $CUDART -o app");
    assert_eq!(t.load("app").expect("makes", "sm_80 sm_90").expect("calls", "sm_90").device_links, 1);
}

fn forced_loss_is_named(t: &Bench) {
    compile(t, ["80 90", "90", "80 90"]);
    for link in [format!("g++ {OBJECTS} $CUDART"), format!("{NVCC} {} {OBJECTS}", sass("80 90"))] {
        t.fails(&link);
        let run = t.ok(&format!("cudald {link} -o app"));
        run.says("could not link answer.o for sm_80, because the needed twice.o has sm_90");
        assert_eq!(run.rewrite("device-link")["lost_architectures"], json!(["sm_80"]));
        t.load("app").expect("answer", "sm_90").expect("seven", "sm_80 sm_90");
    }
}

/// Only nvlink can tell what LTO IR needs.
fn lto_modules_keep_their_architectures(t: &Bench) {
    let lto = |archs: &str| format!("-dc {}", sass(archs).replace("sm_", "lto_"));
    mains(t);
    t.nvcc("answer twice", &lto("80 90"));
    t.nvcc("seven", &lto("90"));
    t.ok(&format!("cudald g++ {OBJECTS} $CUDART -o app"));
    t.load("app").expect("answer", "sm_80 sm_90").expect("seven", "sm_90");
    t.nvcc("twice", &lto("90"));
    t.ok(&format!("cudald g++ {OBJECTS} $CUDART -o app")).says("could not link answer.o for sm_80");
    t.load("app").expect("answer seven", "sm_90");
}

/// nvcc's own result works for the GPU that the line names.
fn nvcc_line_with_one_module_left_out(t: &Bench) {
    compile(t, ["80 86", "80 86", "90a"]);
    t.leaves_alone(&format!("{NVCC} -arch=sm_80 -dlink answer.o twice.o seven.o -o dlink.o"), "dlink.o");
    t.leaves_alone(&format!("g++ {OBJECTS} dlink.o $CUDART -o app"), "app");
    t.ok(&format!("cudald {NVCC} -arch=sm_80 {OBJECTS} -o app")).applies("");
    t.load("app").expect("answer", "sm_80");
    // Where cudald does the device link, a kernel that lacks the named GPU gets its own.
    t.ok(&format!("cudald {NVCC} -arch=sm_80 -pthread {OBJECTS} -o app"));
    let loaded = t.load("app");
    assert_eq!(loaded.expect("answer", "sm_80").kernels["seven"].len(), 1);
}

fn nvcc_line_without_architectures(t: &Bench) {
    compile(t, ["80 90", "80 90", "90"]);
    t.ok(&format!("cudald {NVCC} {OBJECTS} -o app"));
    t.load("app").expect("answer", "sm_80 sm_90").expect("seven", "sm_90");
    t.ok(&format!("cudald {NVCC} -dlink answer.o twice.o seven.o; g++ {OBJECTS} a_dlink.o $CUDART -o app"));
    t.load("app").expect("answer", "sm_80 sm_90").expect("seven", "sm_90");
    // nvcc's default is no choice of the user's.
    t.nvcc("seven", &format!("-dc -gencode=arch=compute_75,code=compute_75 {}", sass("90")));
    t.ok(&format!("cudald {NVCC} -pthread {OBJECTS} -o app"));
    assert!(t.load("app").has("seven", "sm_90"));
}

fn nvcc_line_that_lacks_a_needed_module(t: &Bench) {
    compile(t, ["80 90", "90", "80 90"]);
    let link = format!("{NVCC} -arch=sm_80 -dlink answer.o twice.o seven.o");
    t.fails(&link).says("Undefined reference");
    t.ok(&format!("cudald {link}; g++ {OBJECTS} a_dlink.o $CUDART -o app")).says("could not link");
    assert!(t.load("app").has("answer", "sm_90"));
}

/// The old device link is all that pulls the members into the library.
fn replacement_keeps_architectures_and_members(t: &Bench) {
    compile(t, ["80", "80", "80"]);
    t.ok("ar rcs libk.a answer.o twice.o seven.o");
    t.ok(&format!("{NVCC} -dlink -Xcompiler -fno-pie,-fno-pic {} libk.a -o old.o", sass("80 86")));
    let link = "g++ -shared old.o libk.a $CUDART -o libk.so";
    t.fails(link);
    t.ok(&format!("cudald {link}; g++ both.o ./libk.so -o app"));
    t.load("app").expect("answer seven", "sm_80 sm_86");
}
