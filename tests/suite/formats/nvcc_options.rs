//! The table of nvcc's options, against each toolkit's help.

use crate::harness::{Bench, Test, on_each_toolkit, test};
use cudald::testing::nvcc_line::{Kind, NvccLine};
use std::ffi::OsString;

pub fn tests() -> Vec<Test> {
    let mut all = on_each_toolkit("every_option_is_known", every_option_is_known);
    all.push(test("every_option_is_known::pip-newest", every_option_is_known).needs("pip-newest"));
    all
}

/// An option that cudald does not know could lose its value, or its effect on the device link.
fn every_option_is_known(t: &Bench) {
    for line in t.ok("nvcc --help").stdout.lines().filter(|line| line.starts_with("--")) {
        let words: Vec<_> = line.split_whitespace().collect();
        let takes_value = words.get(1).is_some_and(|word| !word.starts_with(['(', '-']));
        let parsed = NvccLine::parse(&[words[0], "all-warnings"].map(OsString::from)).unwrap();
        assert!(matches!(parsed.parts[0].kind, Kind::Option(name, _) if !name.is_empty()), "{line}");
        assert!(!takes_value || parsed.parts.len() == 1, "{line}");
    }
}
