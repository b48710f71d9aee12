//! The tests that run cudald with the real compilers, linkers and build systems.

mod build_systems;
mod commands;
mod driver;
mod engine;
mod formats;
mod gpu;
mod harness;
mod promise;
mod reports;
mod resolution;
mod rules;
mod toolchains;

use harness::own_tests;

fn main() {
    harness::run(harness::groups![
        build_systems,
        commands,
        driver,
        engine,
        formats,
        gpu,
        own_tests,
        promise,
        reports,
        resolution,
        rules,
        toolchains
    ]);
}
