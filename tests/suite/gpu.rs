//! The GPU suite, which is a script so that it also runs where Rust is not installed.

use crate::harness::{Test, project_dir, test};

pub fn tests() -> Vec<Test> {
    let suite = test("kernels_compute_their_values", |_| {
        // The suite needs the machine's own full toolkit and driver, so it gets the real environment.
        let mut script = std::process::Command::new(project_dir().join("tests/gpu/run"));
        assert!(script.arg(env!("CARGO_BIN_EXE_cudald")).status().unwrap().success());
    });
    vec![suite.needs("gpu")]
}
