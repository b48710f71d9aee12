//! Modules that have only PTX compile side by side, and are cached one by one.

use super::same_as_nvccs;
use crate::harness::samples::{sass, toolkit_with};
use crate::harness::{Bench, Test, full_only, on_each_toolkit, test, tests};

pub fn tests() -> Vec<Test> {
    let mut all = tests![
        an_edit_compiles_one_module_again,
        nvlink_compiles_what_is_in_doubt: "full",
        errors_name_the_users_files: "full",
    ];
    all.extend(full_only(on_each_toolkit("gives_nvccs_bytes", gives_nvccs_bytes)));
    all.push(test("gives_nvccs_code::pip-13.5", gives_nvccs_code).needs("pip-13.5"));
    all
}

const PTX: &str = "-dc -gencode=arch=compute_80,code=compute_80";

/// Only the final link may place constants and shared memory, and each module has its own options.
fn tangled_modules(t: &Bench) {
    t.host("main.c", "int main() { return 0; }");
    for (own, other, flags) in [("one", "two", ""), ("two", "one", "-Xptxas -O1 --fmad=false -maxrregcount=40")] {
        let source = format!(
            "__constant__ int {own}_table[4] = {{1, 2}}; extern __constant__ int {other}_table[4];
            extern __shared__ int dynamic[]; __device__ int {other}_get(int);
            __device__ int {own}_get(int x) {{ __shared__ int tile[8]; return tile[x] + {own}_table[x] + dynamic[x]; }}
            extern \"C\" __global__ void {own}(int *out) {{ *out = {other}_get(*out) + {other}_table[1] + {own}_table[2]; }}
            void launch_{own}() {{ {own}<<<1, 1>>>(0); }}
            __global__ void {own}_never_launched() {{}}"
        );
        t.nvcc_text(own, &source, &format!("{PTX} {flags}"));
    }
}

/// The newest architecture is one whose code nvlink finishes itself, where the toolkit has any.
fn gives_nvccs_bytes(t: &Bench) {
    tangled_modules(t);
    let has_newer = t.ok("nvcc --list-gpu-code").stdout.contains("sm_100");
    let targets = sass(if has_newer { "80 100" } else { "80 90" });
    same_as_nvccs(t, "", &format!("nvcc -dlink {targets} one.o two.o")).says("ptx_modules: 2");
}

fn gives_nvccs_code(t: &Bench) {
    tangled_modules(t);
    let link = "CUDALD_ARCH=80,100 cudald g++ main.o one.o two.o $CUDART";
    assert_eq!(t.ok(&format!("{link} -o ours")).rewrite("device-link")["ptx_modules"], 2);
    t.ok(&format!("CUDALD_ENGINE=nvcc {link} -o by-nvcc"));
    t.ok("for file in ours by-nvcc; do objcopy -O binary -j .nv_fatbin $file $file.code; done; cmp *.code");
}

fn an_edit_compiles_one_module_again(t: &Bench) {
    t.gcc("main");
    t.nvcc("answer", PTX);
    for (reused, factor) in [2, 3].into_iter().enumerate() {
        t.nvcc_text("twice", &format!("__device__ int twice(int x) {{ return {factor} * x; }}"), PTX);
        let run = t.ok("cudald g++ main.o answer.o twice.o $CUDART -o app");
        let evidence = run.rewrite("device-link");
        assert!(evidence["ptx_modules"] == 2 && evidence["ptx_modules_reused"] == reused, "{evidence}");
    }
    t.load("app").expect("answer", "sm_80");
    t.ok("env -u HOME cudald g++ main.o answer.o twice.o $CUDART -o uncached; cmp app uncached");
}

fn nvlink_compiles_what_is_in_doubt(t: &Bench) {
    tangled_modules(t);
    let link = "nvcc -dlink -arch=sm_80 one.o two.o";
    same_as_nvccs(t, "", &format!("{link} -Xnvlink -maxrregcount=32")).says("may bear on how it compiles PTX");
    toolkit_with(t, "ptxas", "echo Build cuda_99");
    same_as_nvccs(t, "", &format!("toolkit/bin/{link}")).says("ptxas is of another release");
}

fn errors_name_the_users_files(t: &Bench) {
    tangled_modules(t);
    let link = "nvcc -dlink -arch=sm_80 one.o";
    let errors = t.fails(link).stderr;
    t.fails(&format!("cudald {link}")).says(&errors).does_not_say("ptx0");
    t.fails("cudald g++ main.o one.o $CUDART").says("two_get").says("one.o").does_not_say("ptx0");
}
