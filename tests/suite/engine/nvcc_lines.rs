//! The cache, when the device link is nvcc's own.

use crate::harness::samples::{NVCC, toolkit_with, vendor};
use crate::harness::{Bench, Test, tests};

pub fn tests() -> Vec<Test> {
    tests![
        explicit_device_link_is_cached,
        cache_follows_what_nvlink_is_given: "conda-12.8",
        optimised_link_without_modules,
    ]
}

fn explicit_device_link_is_cached(t: &Bench) {
    vendor(t);
    t.write("objects.optf", "answer.o -L. -ltwice");
    let link = format!(
        "cudald {NVCC} -forward-unknown-to-host-compiler -arch=sm_80 -Xcompiler=-fPIC -shared -dlink --options-file objects.optf"
    );
    t.ok(&format!("ar rcs libtwice.a twice.o; {link} -o one.o; {link} -o two.o; cmp one.o two.o; cudald cache"))
        .says("hits       1");
    t.nvcc_text("twice", "__device__ int twice(int x) { return 3 * x; }", "-dc -arch=sm_80");
    t.ok(&format!("ar rcs libtwice.a twice.o; {link} -o three.o; cudald cache")).says("misses     2");
    t.ok("g++ main.o three.o answer.o twice.o $CUDART -o app");
    t.load("app").expect("answer", "sm_80");
}

/// The word `native`, and a library's name, say nothing of what is linked.
fn cache_follows_what_nvlink_is_given(t: &Bench) {
    t.nvcc("answer twice", "-dc -gencode=arch=compute_80,code=sm_80 -gencode=arch=compute_90,code=sm_90");
    toolkit_with(t, "__nvcc_device_query", "printf %s $GPU");
    t.ok("mkdir one two; ar rcs one/libv.a twice.o");
    t.nvcc_text("twice", "__device__ int twice(int x) { return 3 * x; }", "-dc -arch=sm_80");
    t.ok("ar rcs two/libv.a twice.o");
    for variables in ["GPU=80 LIBRARY_PATH=one", "GPU=90 LIBRARY_PATH=one", "GPU=80 LIBRARY_PATH=two"] {
        let link = "toolkit/bin/nvcc -arch=native -dlink answer.o -lv";
        t.ok(&format!(
            "export {variables}; {link} -o plain.o; cudald {link} -o shim.o
            for name in plain shim; do objcopy -O binary -j .nv_fatbin $name.o $name; done; cmp plain shim"
        ));
    }
}

/// The host compiler then drops the registration stub's unused fatbin.
fn optimised_link_without_modules(t: &Bench) {
    t.host("main.c", "int main(void) { return 0; }");
    let link = format!("{NVCC} -O2 main.o -Xlinker -s,--build-id=none -o app");
    t.leaves_alone(&link, "app");
    t.ok(&format!("CUDALD_TRACE=debug cudald {link}")).says("cache: hit");
}
