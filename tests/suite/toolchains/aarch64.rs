//! Links for aarch64, whose programs start under qemu.

use crate::harness::{Bench, Test, tests};

pub fn tests() -> Vec<Test> {
    let all = tests![
        by_a_cross_gcc,
        with_dynamic_parallelism,
        by_clang_without_a_cross_gcc: "clang++",
        by_a_cross_ld,
        nvccs_own_stays_as_it_is,
        in_parts,
        a_missing_target_is_explained: "cross-13.2 conda-13.2",
        a_cross_compiler_stays_out_of_native_links,
    ];
    all.into_iter().map(|test| test.needs(NEEDS)).collect()
}

const NEEDS: &str = "cross-13.2 aarch64-linux-gnu-g++ qemu-aarch64";
const GXX: &str = "aarch64-linux-gnu-g++";
const RUNTIME: &str = "-L$CUDA/targets/sbsa-linux/lib -lcudart -Wl,-rpath,$CUDA/targets/sbsa-linux/lib";

fn compile(t: &Bench, modules: &str, flags: &str) {
    t.nvcc(modules, &format!("-dc -ccbin {GXX} {flags}"));
    t.built("main.o", &[], "aarch64-linux-gnu-gcc -fPIC -c $PROJECT/tests/cuda/main.c");
}

/// Makes `few`, a directory for `PATH` with cudald, the toolkit and these programs.
fn only(t: &Bench, programs: &str) -> &'static str {
    t.ok(&format!("mkdir -p few; for name in cudald sh rm {programs}; do ln -sf $(command -v $name) few; done"));
    "PATH=$PWD/few CUDALD_TOOLKIT=$CUDA"
}

/// Prints the arguments that the cross gcc gives its linker.
fn linker_line(objects: &str) -> String {
    let collect2 = format!("{GXX} -### -fno-use-linker-plugin {objects} {RUNTIME} -o app 2>&1 | grep collect2");
    format!("{collect2} | cut -d' ' -f3- > line")
}

fn by_a_cross_gcc(t: &Bench) {
    compile(t, "answer twice", "-arch=sm_80");
    let link = format!("{GXX} main.o answer.o twice.o {RUNTIME}");
    t.fails(&link);
    for engine in ["direct", "nvcc"] {
        let run = t.ok(&format!("CUDALD_TRACE=debug CUDALD_ENGINE={engine} cudald {link} -o {engine}"));
        assert_eq!(run.rewrite("device-link")["engine"], engine);
        run.check(engine == "nvcc" || run.stderr.contains("-cpu-arch=AARCH64"), "nvlink should be told the processor");
        t.load_aarch64(engine).expect("answer", "sm_80");
    }
    t.ok(&format!("cmp direct nvcc; CUDALD_DRY_RUN=1 cudald {link} -o scripted > script; bash script"));
    t.load_aarch64("scripted").expect("answer", "sm_80");
}

fn with_dynamic_parallelism(t: &Bench) {
    compile(t, "parent", "-arch=sm_80");
    t.ok(&format!("cudald {GXX} main.o parent.o {RUNTIME} -o app")).says("sbsa-linux/lib/libcudadevrt.a");
    t.load_aarch64("app").expect("parent", "sm_80");
}

fn by_clang_without_a_cross_gcc(t: &Bench) {
    compile(t, "answer twice", "-arch=sm_80");
    let link = format!("cudald clang++ --target=aarch64-linux-gnu main.o answer.o twice.o {RUNTIME} -o app");
    for settings in ["", only(t, "clang++ aarch64-linux-gnu-ld aarch64-linux-gnu-as")] {
        assert_eq!(t.ok(&format!("rm -f app; {settings} {link}")).rewrite("device-link")["cache"], "miss");
        t.load_aarch64("app").expect("answer", "sm_80");
    }
}

fn by_a_cross_ld(t: &Bench) {
    compile(t, "answer twice", "-arch=sm_80");
    t.ok(&format!("{}; cudald aarch64-linux-gnu-ld @line", linker_line("main.o answer.o twice.o")));
    t.load_aarch64("app").expect("answer", "sm_80");
    let run = t.fails(&format!("{} cudald aarch64-linux-gnu-ld @line", only(t, "g++ as aarch64-linux-gnu-ld")));
    run.says("this link is for aarch64").says("put aarch64-linux-gnu-g++ or clang++ on PATH");
}

fn nvccs_own_stays_as_it_is(t: &Bench) {
    compile(t, "answer twice", "-arch=sm_80");
    t.leaves_alone(&format!("nvcc -ccbin {GXX} -arch=sm_80 -dlink answer.o twice.o -o dlink.o"), "dlink.o");
    t.ok("cudald cache").says("entries    1");
}

fn in_parts(t: &Bench) {
    compile(t, "answer twice launched", "-gencode=arch=compute_80,code=lto_80");
    let run = t.ok(&format!("CUDALD_LTO=thin cudald {GXX} main.o answer.o twice.o launched.o {RUNTIME} -o app"));
    assert_eq!(run.rewrite("device-link")["parts"], 2);
    assert_eq!(t.load_aarch64("app").expect("answer", "sm_80").device_links, 2);
}

fn a_missing_target_is_explained(t: &Bench) {
    compile(t, "answer twice", "-arch=sm_80");
    let run = t.fails(&format!("CUDALD_TOOLKIT=$TOOLKITS/conda-13.2 cudald {GXX} main.o answer.o twice.o {RUNTIME}"));
    run.says("this link is for aarch64").says("has no targets/sbsa-linux");
}

fn a_cross_compiler_stays_out_of_native_links(t: &Bench) {
    t.rdc("answer twice");
    t.gcc("main");
    t.ok(&format!("NVCC_CCBIN={GXX} cudald g++ main.o answer.o twice.o $CUDART -o app"));
    t.load("app").expect("answer", "sm_80");
}
