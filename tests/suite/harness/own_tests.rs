//! The harness's own tests: other tests believe what the recorder and the needs say.

use super::needs::fit_the_quick_run;
use super::{Bench, Test, fetched, tests};

pub fn tests() -> Vec<Test> {
    tests![
        quick_run_has_one_linker_and_one_toolkit,
        recorder_reads_whole_program_code,
        recorder_runs_under_qemu: "cross-13.2 aarch64-linux-gnu-g++ qemu-aarch64",
        any_fetched_toolkit_can_be_named: "pip-13.5",
    ]
}

fn quick_run_has_one_linker_and_one_toolkit(_: &Bench) {
    assert!(fit_the_quick_run(&["ld.bfd", "pip-13.0", "make"].map(str::to_owned)));
    for need in ["full", "ld.gold", "conda-12.8", "tools"] {
        assert!(!fit_the_quick_run(&[need.to_owned()]), "{need}");
    }
}

fn recorder_reads_whole_program_code(t: &Bench) {
    t.nvcc("seven", "-c -arch=sm_80");
    t.host("main.c", "int main(void) {}");
    t.ok("g++ main.o seven.o $CUDART -o app");
    let loaded = t.load_whole("app");
    assert!(loaded.whole_program_code["seven"].contains("sm_80") && loaded.device_links == 0);
}

fn recorder_runs_under_qemu(t: &Bench) {
    t.nvcc("answer twice", "-ccbin aarch64-linux-gnu-g++ -dc -arch=sm_80");
    t.ok("aarch64-linux-gnu-gcc -c $PROJECT/tests/cuda/main.c");
    t.ok("nvcc -ccbin aarch64-linux-gnu-g++ -dlink -arch=sm_80 answer.o twice.o -o dlink.o");
    for runtime in ["-lcudart", "-lcudart_static"] {
        let dirs = "-L$CUDA/targets/sbsa-linux/lib -Wl,-rpath,$CUDA/targets/sbsa-linux/lib";
        t.ok(&format!("aarch64-linux-gnu-g++ main.o answer.o twice.o dlink.o {dirs} {runtime} -o app"));
        t.load_aarch64("app").expect("answer", "sm_80");
    }
}

fn any_fetched_toolkit_can_be_named(t: &Bench) {
    assert!(t.cuda.root.starts_with(fetched("pip-13.5").unwrap()));
    t.ok("nvcc --version").says("release 13.5");
}
