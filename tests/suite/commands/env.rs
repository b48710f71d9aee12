//! `cudald env`

use crate::driver::compilers::{INPUTS, mends};
use crate::harness::samples::vendor;
use crate::harness::{Bench, Test, tests};

pub fn tests() -> Vec<Test> {
    tests![env_is_repeatable: "clang dash"]
}

fn env_is_repeatable(t: &Bench) {
    vendor(t);
    let setup = "export COMPILER_PATH=/earlier CCC_OVERRIDE_OPTIONS='# +-Wl,-Map=map'";
    let once = t.ok(&format!("{setup}; cudald env")).stdout;
    assert!(once.contains(":/earlier\n"));
    assert_eq!(t.ok(&format!("{setup}; eval \"$(cudald env)\"; cudald env")).stdout, once);
    mends(t, &format!("{setup}; eval \"$(cudald env)\"; clang --ld-path=$(command -v ld) {INPUTS}; test -s map"));

    t.write("session", format!("eval \"$(cudald env)\"; clang {INPUTS}"));
    mends(t, "XDG_DATA_HOME=\"$HOME/it's \\$(a) place\" dash session");
}
