use super::RULE;
use crate::facts::fake::{Binary, FakeMachine};

fn repaired(line: &str) -> Option<String> {
    let machine = FakeMachine::default()
        .file("/cuda/libcudart.so", Binary::shared("libcudart.so.12").defines("cudaMalloc"))
        .file("/torch/libtorch_cpu.so", Binary::shared("libtorch_cpu.so").defines("zeros"))
        .file("/torch/libtorch_cuda.so", Binary::shared("libtorch_cuda.so"))
        .file("libown.so", Binary::shared("libown.so").defines("cuCount"))
        .file("cuda.o", Binary::object().needs("cudaMalloc"))
        .file("torch.o", Binary::object().needs("zeros"))
        .file("own.o", Binary::object().needs("cuCount"))
        .file("plain.o", Binary::object());
    machine.repaired(RULE.repair, &format!("--as-needed {line}")).map(|line| line["--as-needed ".len()..].into())
}

#[test]
fn a_runtime_before_its_user_is_kept() {
    let kept = "--push-state --no-as-needed /cuda/libcudart.so --pop-state cuda.o";
    assert_eq!(repaired("/cuda/libcudart.so cuda.o").unwrap(), kept);
    assert_eq!(repaired("cuda.o /cuda/libcudart.so"), None);
    assert_eq!(repaired("/cuda/libcudart.so plain.o"), None);
}

#[test]
fn the_users_intent_stands() {
    assert_eq!(repaired("/cuda/libcudart.so cuda.o -shared -z undefs"), None);
    assert_eq!(repaired("/cuda/libcudart.so cuda.o -o conftest"), None);
    assert_eq!(repaired("libown.so own.o -shared"), None);
}

#[test]
fn constructors_count_in_programs_and_in_users_of_torch() {
    let torch = "-L/torch -ltorch_cpu -ltorch_cuda";
    assert!(repaired(&format!("-shared torch.o {torch}")).unwrap().ends_with("-ltorch_cuda --pop-state"));
    assert!(repaired(&format!("plain.o {torch}")).unwrap().ends_with("-ltorch_cuda --pop-state -rpath /torch"));
    assert_eq!(repaired(&format!("-shared plain.o {torch}")), None);
    assert_eq!(repaired("-shared plain.o -L/torch --no-as-needed -ltorch_cpu --as-needed -ltorch_cuda"), None);
}
