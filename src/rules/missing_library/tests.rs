use super::RULE;
use crate::base::Version;
use crate::facts::fake::{Binary, FakeMachine, archive};

/// `main.o` needs `symbols`.
fn machine(symbols: &str) -> FakeMachine {
    FakeMachine::default()
        .install("/cuda", Version::new(12, 8))
        .file("/cuda/lib/libcudart.so", Binary::shared("libcudart.so").defines("cudaMalloc"))
        .file(
            "/cuda/lib/libcudart_static.a",
            archive([("rt.o", Binary::object().defines("cudaMalloc").needs("dlopen"))]),
        )
        .file("/sysroot/usr/lib/libdl.so.2", Binary::shared("libdl.so.2").defines("dlopen"))
        .file("/usr/lib/libdl.so.2", Binary::shared("libdl.so.2").defines("dlopen"))
        .file("libfit.so", Binary::shared("libfit.so").needs("cudaMalloc"))
        .file("main.o", Binary::object().needs(symbols))
}

#[test]
fn the_library_that_defines_the_symbol_is_added() {
    let added = "main.o /cuda/lib/libcudart.so -rpath /cuda/lib";
    assert_eq!(machine("cudaMalloc").repaired(RULE.repair, "main.o").unwrap(), added);
}

#[test]
fn a_link_that_is_incomplete_on_purpose_gets_nothing() {
    let machine = machine("cudaMalloc __cudaImagined");
    let purposes = ["-z undefs", "--unresolved-symbols=ignore-all", "--allow-shlib-undefined", "-o conftest.so"];
    for line in purposes.map(|flags| format!("-shared main.o {flags}")) {
        assert_eq!(machine.repaired(RULE.repair, &line), None);
        assert_eq!(machine.reviewed(RULE.review, &line), "");
    }
    assert!(machine.repaired(RULE.repair, "-shared main.o -z defs --allow-shlib-undefined").is_some());
}

#[test]
fn look_alikes_draw_nothing_without_cuda() {
    for line in ["main.o", "-shared main.o"] {
        assert_eq!(machine("nppGetCurrentDoc cuCount cudaOwn").reviewed(RULE.review, line), "");
    }
    assert_eq!(machine("ncclOwn").reviewed(RULE.review, "-shared main.o"), "");
    assert_eq!(machine("nppGetCurrentDoc").reviewed(RULE.review, "-shared main.o /cuda/lib/libcudart.so"), "");
    assert!(machine("ncclInit").reviewed(RULE.review, "main.o").contains("install libnccl"));
}

#[test]
fn a_removed_library_is_not_to_be_installed() {
    let said = machine("nvtxMarkA").reviewed(RULE.review, "main.o");
    assert!(said.contains("nvtx3") && !said.contains("help: install"), "{said}");
}

#[test]
fn system_libraries_come_from_the_sysroot_and_get_no_run_path() {
    let line = "--sysroot=/sysroot main.o /cuda/lib/libcudart_static.a";
    assert_eq!(
        machine("cudaMalloc").repaired(RULE.repair, line).unwrap(),
        format!("{line} /sysroot/usr/lib/libdl.so.2")
    );
}

#[test]
fn a_broken_shared_library_is_to_be_linked_again() {
    machine("").with_context("main.o libfit.so", |context| {
        let repair = (RULE.repair)(context).unwrap().unwrap();
        assert!(repair.remarks[0].to_string().contains("link libfit.so again"));
        assert!(repair.lasting_fix.cmake.contains("TARGET fit "));
    });
}
