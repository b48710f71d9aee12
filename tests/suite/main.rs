//! The tests that run cudald with the real compilers, linkers and build systems.

mod advice;
mod architectures;
mod audit;
mod bitcode;
mod builds;
mod cache;
mod check;
mod cross;
mod device_link;
mod doubt;
mod engines;
mod explanations;
mod gpu;
mod hardship;
mod harness;
mod hazards;
mod libraries;
mod misfits;
mod nvcc;
mod offload;
mod packages;
mod parent;
mod promise;
mod reports;
mod resolution;
mod size;
mod thin;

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
        ("doubt", doubt::tests()),
        ("parent", parent::tests()),
        ("audit", audit::tests()),
        ("bitcode", bitcode::tests()),
        ("offload", offload::tests()),
        ("cross", cross::tests()),
        ("architectures", architectures::tests()),
        ("hazards", hazards::tests()),
        ("thin", thin::tests()),
        ("size", size::tests()),
        ("advice", advice::tests()),
        ("packages", packages::tests()),
        ("promise", promise::tests()),
        ("harness", harness::own_tests()),
    ]);
}
