//! OpenMP's target regions, whose device code some links drop.

use super::offload::CUDA_PATH;
use crate::harness::{Bench, Test, full_only, on_each_linker, tests};

pub fn tests() -> Vec<Test> {
    let mut all = tests![gcc_without_its_plugin, gcc_with_a_recent_mold: "tools"];
    all.extend(on_each_linker("gcc", gcc));
    let mut all: Vec<_> = all.into_iter().map(|test| test.needs(GCC_OFFLOAD)).collect();
    all.extend(tests![clang: "conda-12.8 clang-19 /usr/lib/llvm-19/lib/libomptarget.so"]);
    full_only(all)
}

const GCC_OFFLOAD: &str = "x86_64-linux-gnu-accel-nvptx-none-gcc-12";
/// gcc would have the ptxas on `PATH` verify code for an architecture which that has dropped.
const NO_PTXAS: &str = "-foffload-options=nvptx-none=-Wa,--no-verify";
const MAIN: &str = "int work(void); int main(void) { return work() != 42; }";
const WORK: &str =
    "int work(void) {\n int result = 0;\n#pragma omp target map(from: result)\n result = 42;\n return result;\n}";

/// The warning comes exactly if the program has no device code.
#[track_caller]
fn link_with_gcc(t: &Bench, flags: &str) -> bool {
    t.host("main.c", MAIN);
    t.built("work.o", &[("work.c", WORK)], "gcc -fopenmp -fno-stack-protector -fcf-protection=none -c work.c");
    let run = t.ok(&format!("cudald gcc -fopenmp -no-pie {NO_PTXAS} {flags} main.o work.o -o app; nm -D app"));
    let is_kept = run.stdout.contains("GOMP_offload_register");
    match is_kept {
        true => run.does_not_say("cudald"),
        false => run.applies("").says("the target regions of work.o will run on the host"),
    };
    is_kept
}

fn gcc(t: &Bench) {
    let is_kept = link_with_gcc(t, "$FUSE_LD");
    assert!(t.linker == "mold" || is_kept == (t.linker != "lld"));
}

fn gcc_with_a_recent_mold(t: &Bench) {
    t.ok("mkdir mold; ln -s $TOOLKITS/tools/bin/mold mold/ld.mold");
    assert!(link_with_gcc(t, "-Bmold -fuse-ld=mold"));
}

fn gcc_without_its_plugin(t: &Bench) {
    assert!(!link_with_gcc(t, "-fno-lto"));
    t.leaves_alone("gcc -fopenmp -fno-lto -foffload=disable main.o work.o -o app", "app");
    t.host("idle.c", "int main(void) { return 0; }");
    t.leaves_alone("gcc -fopenmp -fno-lto -Wl,--gc-sections idle.o work.o -o app", "app");
}

fn clang(t: &Bench) {
    let clang = "clang-19 -fopenmp --offload-arch=sm_80 --cuda-path=cuda -Wno-unknown-cuda-version";
    t.host("main.c", MAIN);
    for name in ["work", "more"] {
        let source = WORK.replace("work", name);
        t.built(
            &format!("{name}.o"),
            &[("work.c", &source)],
            &format!("{CUDA_PATH}; {clang} -nogpulib -c work.c -o {name}.o"),
        );
    }
    t.ok(&format!("{CUDA_PATH}; ar rcs libwork.a work.o"));
    let link = |inputs: &str| t.ok(&format!("cudald {clang} -L/usr/lib/llvm-19/lib main.o {inputs} -o app; nm -D app"));
    link("libwork.a").says("target regions of libwork.a(work.o) is lost").does_not_say("__tgt_register_lib");
    for advised in ["work.o", "more.o libwork.a", "-Wl,--whole-archive libwork.a -Wl,--no-whole-archive"] {
        link(advised).does_not_say("cudald").says("__tgt_register_lib");
    }
    t.ok("cudald gcc main.o work.o -L/usr/lib/llvm-19/lib -lomptarget -lomp -o app")
        .says("only clang's own link step keeps it");
}
