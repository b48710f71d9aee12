//! The tests that run cudald with the real compilers, linkers and build systems.

mod builds;
mod device_link;
mod engines;
mod explanations;
mod harness;
mod misfits;
mod libraries;
mod resolution;

fn main() {
    harness::run(vec![
        ("device_link", device_link::tests()),
        ("misfits", misfits::tests()),
        ("explanations", explanations::tests()),
        ("engines", engines::tests()),
        ("libraries", libraries::tests()),
        ("builds", builds::tests()),
        ("resolution", resolution::tests()),
    ]);
}
