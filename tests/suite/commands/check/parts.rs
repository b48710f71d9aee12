//! Libraries that open their own parts.

use super::findings::check;
use crate::harness::{Bench, Test, mock, tests};

pub fn tests() -> Vec<Test> {
    tests![nvrtc_needs_its_builtins: "conda-12.8", cudnn_needs_parts_of_one_release, tensorrt_needs_its_part_to_build]
}

fn nvrtc_needs_its_builtins(t: &Bench) {
    t.host(
        "main.c",
        r#"#include <nvrtc.h>
        int main(void) {
            nvrtcProgram program;
            nvrtcCreateProgram(&program, "", "empty.cu", 0, 0, 0);
            return nvrtcCompileProgram(program, 0, 0);
        }"#,
    );
    t.ok("mkdir lib; ln -s $CUDA_LIB/libnvrtc{.so.12,-builtins.alt.so.12.8} lib; gcc main.o lib/libnvrtc.so.12 -Wl,-rpath,lib -o app");
    t.fails("./app");
    t.fails("cudald check app").says("lib/libnvrtc.so.12 does not find its own libnvrtc-builtins.so.12.8\n");
    t.ok("ln -s $CUDA_LIB/libnvrtc-builtins.so.12.8 lib; ./app; cudald check --strict app");
}

/// A library in `lib` with the C definitions `code`.
fn library(t: &Bench, name: &str, code: &str) {
    let link = format!("gcc -shared -fPIC code.c -Wl,-soname,{name},-rpath,'$ORIGIN' -o library");
    t.copy_in(&t.fixture(&[("code.c", code)], &link).join("library"), &format!("lib/{name}"));
}

fn cudnn_needs_parts_of_one_release(t: &Bench) {
    let release = |part: &str, minor: u32| format!("const char cudnn_{part}_version[] = {{0, {minor}, 9, 0}};");
    library(t, "libcudnn.so.9", r#"const char *parts[] = {"libcudnn_graph.so", "libcudnn_ops.so"};"#);
    t.fails("cudald check lib").says("does not find its own libcudnn_graph.so.9, libcudnn_ops.so.9");
    library(t, "libcudnn_graph.so.9", &(release("graph", 8) + r#"const char *part = "libcudnn_heuristic.so";"#));
    library(t, "libcudnn_ops.so.9", &release("ops_infer", 8));
    t.fails("cudald check lib").says("does not find its own libcudnn_heuristic.so.9\n");
    library(t, "libcudnn_heuristic.so.9", "");
    t.ok("cudald check --strict lib");
    library(t, "libcudnn_ops.so.9", &release("ops_infer", 1));
    t.fails("cudald check lib").says("opens parts of different releases").says("9.1.0: lib/libcudnn_ops.so.9");
}

fn tensorrt_needs_its_part_to_build(t: &Bench) {
    let code = r#"const char *part = "libnvinfer_builder_resource.so.10.7.0";
        void createInferBuilder_INTERNAL(void) {} void createInferRuntime_INTERNAL(void) {}"#;
    library(t, "libnvinfer.so.10", code);
    for (name, code) in [("Builder", 1), ("Runtime", 0)] {
        mock::shared(
            t,
            "libuser.so",
            &format!("use=createInfer{name}_INTERNAL"),
            "lib/libnvinfer.so.10 -Wl,-rpath,lib",
        );
        assert_eq!(check(t, "libuser.so", code)["findings"][0]["kind"], "parts");
    }
}
