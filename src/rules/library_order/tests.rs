use super::RULE;
use crate::cmdline::Flavor;
use crate::facts::fake::{Binary, FakeMachine, archive};

fn machine() -> FakeMachine {
    let metis = || archive([("metis.o", Binary::object().defines("METIS_NodeND"))]);
    FakeMachine::default()
        .file("/cuda/libcudart_static.a", archive([("cudart.o", Binary::object().defines("cudaMalloc"))]))
        .file("/cuda/libcusolver_static.a", archive([]))
        .file("/cuda/libmetis_static.a", metis())
        .file("/own/libmetis_static.a", metis())
        .file("/own/libcuda.a", archive([("solve.o", Binary::object().defines("solve"))]))
        .file("main.o", Binary::object().needs("cudaMalloc"))
        .file("mesh.o", Binary::object().needs("METIS_NodeND solve"))
}

#[test]
fn an_early_archive_is_repeated_once() {
    let line = "-L/cuda -lcudart_static -lcudart_static main.o";
    assert_eq!(machine().repaired(RULE.repair, line).unwrap(), format!("{line} /cuda/libcudart_static.a"));
    assert_eq!(machine().linker(Flavor::Lld).repaired(RULE.repair, line), None);
}

#[test]
fn the_users_intent_stands() {
    for flags in ["-shared --allow-shlib-undefined", "-o cmTC_12abc"] {
        assert_eq!(machine().repaired(RULE.repair, &format!("/cuda/libcudart_static.a main.o {flags}")), None);
    }
}

#[test]
fn a_name_does_not_make_a_library_cudas() {
    assert!(machine().repaired(RULE.repair, "-shared /cuda/libmetis_static.a mesh.o").is_some());
    assert_eq!(machine().repaired(RULE.repair, "-shared /own/libmetis_static.a /own/libcuda.a mesh.o"), None);
}
