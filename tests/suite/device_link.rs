//! The `device-link` rule, where no device link exists.

use crate::harness::{Bench, Test, on_each_linker, on_each_toolkit, tests};

pub fn tests() -> Vec<Test> {
    let mut all = tests![static_runtime];
    all.extend(on_each_linker("vendor_archive", vendor_archive));
    all.extend(on_each_toolkit("vendor_archive", vendor_archive));
    all
}

/// Makes `main.o` and `libvendor.a`, whose kernel `answer` needs a device link.
pub fn vendor(t: &Bench) {
    t.rdc("answer twice unused");
    t.ok("ar rcs libvendor.a answer.o twice.o unused.o; gcc -c $PROJECT/tests/cuda/main.c");
}

/// As in PhantomFHE: a host program takes a prebuilt archive of relocatable device code.
fn vendor_archive(t: &Bench) {
    vendor(t);
    let link = "g++ $FUSE_LD main.o libvendor.a $CUDART -o app";
    t.fails(link).says("__cudaRegisterLinkedBinary");
    let run = t.ok(&format!("cudald {link}"));
    run.applies("device-link").check(run.stderr.lines().count() == 1, "one line for one rewrite");
    assert_eq!(run.rewrite("device-link")["modules"].as_array().unwrap().len(), 2);
    let loaded = t.load("app");
    assert!(!loaded.expect("answer", "sm_80").kernels.contains_key("unused"));
}

fn static_runtime(t: &Bench) {
    vendor(t);
    t.ok("cudald g++ main.o libvendor.a $CUDA_LIB/libcudart_static.a -o app").applies("device-link");
    t.load("app").expect("answer", "sm_80");
}
