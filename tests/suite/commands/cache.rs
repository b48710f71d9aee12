//! `cudald cache`

use crate::harness::samples::mains;
use crate::harness::{Bench, Test, tests};

pub fn tests() -> Vec<Test> {
    tests![statistics_and_clearing]
}

fn statistics_and_clearing(t: &Bench) {
    t.rdc("parent");
    mains(t);
    let link = "cudald g++ main.o parent.o $CUDART";
    t.ok(&format!("{link}; {link}; {link}; cudald cache"))
        .says("entries    1")
        .says("hits       2")
        .says("misses     1");
    t.ok("cudald cache clear").says("entries    0").says("hits       0");
    assert_eq!(t.ok(link).rewrite("device-link")["cache"], "miss");
    t.ok("CUDALD_CACHE_SIZE=lots cudald cache").says("CUDALD_CACHE_SIZE is lots");
}
