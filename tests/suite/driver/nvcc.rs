//! cudald standing in for nvcc.

use crate::harness::samples::{NVCC, mains, vendor};
use crate::harness::{Bench, Test, on_each_toolkit, tests};

pub fn tests() -> Vec<Test> {
    let mut all = tests![
        compiles_and_probes_pass_through,
        compile_and_link: "full",
        shared_library,
        other_rules_apply,
        explicit_device_link_fails_as_nvcc_does,
        undefined_symbol_is_explained,
        dry_run,
        lines_that_only_nvcc_understands: "full",
        called_through_a_link,
    ];
    all.extend(on_each_toolkit("healthy_links", healthy_links));
    all
}

fn healthy_links(t: &Bench) {
    t.rdc("answer twice");
    t.nvcc("seven", "-c -arch=sm_80");
    mains(t);
    t.host("run.c", "int run(void) { return 1; }");
    t.ok("ar rcs libtwice.a twice.o");
    for inputs in [
        "-arch=sm_80 both.o answer.o seven.o -L. -ltwice",
        "both.o run.o seven.o",
        "-arch=sm_80 -shared answer.o twice.o",
    ] {
        for _cold_then_cached in 0..2 {
            t.leaves_alone(&format!("{NVCC} {inputs} -o app"), "app");
        }
    }
    t.ok("cudald cache").says("hits       3");
}

fn compiles_and_probes_pass_through(t: &Bench) {
    t.write("a.cu", "int a;");
    for arguments in
        ["--version", "--list-gpu-arch", "-E a.cu -o /dev/null", "-M a.cu", "-c -pthread a.cu", "", "-bogus a.o"]
    {
        let (plain, through) = (t.sh(&format!("nvcc {arguments}")), t.sh(&format!("cudald nvcc {arguments}")));
        assert_eq!((plain.code, plain.stdout, plain.stderr), (through.code, through.stdout, through.stderr));
    }
}

fn compile_and_link(t: &Bench) {
    vendor(t);
    let link = format!("cudald {NVCC} -arch=sm_80 -rdc=true main.o $PROJECT/tests/cuda/answer.cu twice.o -o app");
    for (flags, rules) in [("", ""), ("-pthread -Wl,-z,now", "nvcc-arguments device-link")] {
        t.ok(&format!("{link} {flags}")).applies(rules);
        t.load("app").expect("answer", "sm_80");
    }
}

fn shared_library(t: &Bench) {
    vendor(t);
    t.ok(&format!("cudald {NVCC} -fPIC -shared -Wl,-soname,libanswer.so answer.o twice.o -o libanswer.so"));
    t.ok("g++ main.o libanswer.so -Wl,-rpath,. -o app");
    t.load("app").expect("answer", "sm_80");
}

fn other_rules_apply(t: &Bench) {
    vendor(t);
    let link = format!("{NVCC} -arch=sm_80 -cudart=none main.o answer.o twice.o -o app");
    t.fails(&link).says("undefined reference");
    t.ok(&format!("cudald {link}")).applies("missing-library device-link");
    t.load("app").expect("answer", "sm_80");
}

fn explicit_device_link_fails_as_nvcc_does(t: &Bench) {
    t.rdc("answer");
    let link = format!("{NVCC} -dlink -arch=sm_80 answer.o");
    let (plain, through) = (t.fails(&link), t.fails(&format!("cudald {link}")));
    assert!(plain.code == through.code && through.stderr.starts_with(&plain.stderr));
}

fn undefined_symbol_is_explained(t: &Bench) {
    vendor(t);
    t.fails(&format!("cudald {NVCC} -arch=sm_80 main.o answer.o")).says("twice(int) is needed by answer.o");
    t.fails(&format!("cudald {NVCC} -arch=sm_80 -shared answer.o")).says("Undefined reference");
}

/// The dry run names the rules of the real run, and its script makes the same program.
fn dry_run(t: &Bench) {
    vendor(t);
    for (inputs, rules) in [
        ("-pthread libvendor.a", "nvcc-arguments device-link"),
        ("-arch=sm_80 answer.o twice.o", ""),
        ("-arch=sm_80 -cudart=none answer.o twice.o", "missing-library device-link"),
        ("answer.o twice.o", "nvcc-arguments device-link"),
    ] {
        let link = format!("{NVCC} main.o {inputs} -o app");
        let script = t.ok(&format!("rm -f app; cudald --dry-run {link} | tee script; [ ! -e app ]")).stdout;
        let headings = script.lines().filter_map(|line| line.strip_prefix("# ")?.split_once(": app: "));
        let mut named: Vec<_> = headings.map(|(rule, _)| rule).collect();
        named.dedup();
        assert_eq!(named.join(" "), rules, "{script}");
        let run = t.ok(&format!("cudald {link}"));
        let mut said = Vec::from_iter(run.stderr.lines().filter_map(|line| line.split(": ").nth(1)));
        said.dedup();
        run.check(said.join(" ") == rules && run.rewrites().is_empty() == rules.is_empty(), rules);
        let real = t.load("app");
        t.ok("rm app; bash -e script");
        assert_eq!(t.load("app").expect("answer", "sm_80").kernels, real.kernels);
    }
    t.ok(&format!("cudald --dry-run {NVCC} -dlink answer.o twice.o > script; [ ! -e a_dlink.o ]; bash -e script"));
    assert!(t.entries("a_dlink.o")["answer"].contains("sm_80"));
}

fn lines_that_only_nvcc_understands(t: &Bench) {
    vendor(t);
    t.write("options", "-Xlinker \"-rpath,/bob's/lib\" \"answer.o\" tw\\ice.o");
    t.write("more", "-w");
    t.ok("mkdir kept");
    for arguments in [
        "--options-file options",
        "--options-file <(echo answer.o) twice.o",
        "'$PWD/answer.o' twice.o",
        "answer.o twice.o -Xnvlink -optf,more",
        "answer.o twice.o -keep -keep-dir kept",
    ] {
        t.leaves_alone(&format!("{NVCC} -arch=sm_80 main.o {arguments} -o app"), "app");
    }
    t.ok(&format!("NVCC_APPEND_FLAGS=-arch=sm_80 cudald {NVCC} -dlink answer.o twice.o")).does_not_say("cudald");
    t.ok(&format!("cudald {NVCC} -arch=sm_80 -hls use-lcs -pthread main.o answer.o twice.o -o app"))
        .applies("nvcc-arguments");
    t.load("app").expect("answer", "sm_80");
    t.write("source.txt", "int main() {}");
    t.ok(&format!("cudald {NVCC} -x c++ source.txt -o app; ./app")).applies("");
}

fn called_through_a_link(t: &Bench) {
    vendor(t);
    t.ok("mkdir shims links; ln -s $(command -v cudald) shims/nvcc; ln -s $CUDA/bin/nvcc links");
    t.ok(&format!("PATH=$PWD/shims:$PWD/links:$PATH {NVCC} -pthread main.o libvendor.a -o app"));
    t.load("app").expect("answer", "sm_80");
}
