//! The tests that run cudald with the real compilers, linkers and build systems.

mod builds;
mod device_link;
mod harness;
mod libraries;
mod resolution;

fn main() {
    harness::run(vec![
        ("device_link", device_link::tests()),
        ("libraries", libraries::tests()),
        ("builds", builds::tests()),
        ("resolution", resolution::tests()),
    ]);
}
