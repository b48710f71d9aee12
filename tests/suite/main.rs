//! The tests that run cudald with the real compilers, linkers and build systems.

mod builds;
mod cache;
mod check;
mod device_link;
mod engines;
mod explanations;
mod gpu;
mod hardship;
mod harness;
mod libraries;
mod misfits;
mod nvcc;
mod reports;
mod resolution;

fn main() {
    harness::run(vec![
        ("device_link", device_link::tests()),
        ("misfits", misfits::tests()),
        ("explanations", explanations::tests()),
        ("engines", engines::tests()),
        ("cache", cache::tests()),
        ("nvcc", nvcc::tests()),
        ("check", check::tests()),
        ("reports", reports::tests()),
        ("hardship", hardship::tests()),
        ("gpu", gpu::tests()),
        ("libraries", libraries::tests()),
        ("builds", builds::tests()),
        ("resolution", resolution::tests()),
    ]);
}
