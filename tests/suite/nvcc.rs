//! cudald standing in for nvcc.

use crate::device_link::{mains, vendor};
use crate::engines::toolkit_with;
use crate::harness::{Bench, Test, on_each_toolkit, test, tests};
use cudald::testing::nvcc_line::{Kind, NvccLine};
use serde_json::json;
use std::ffi::OsString;

pub fn tests() -> Vec<Test> {
    let mut all = tests![
        host_arguments_keep_their_order,
        odd_file_names,
        compiles_and_probes_pass_through,
        compile_and_link: "full",
        shared_library,
        optimised_link_without_modules,
        other_rules_apply,
        wrong_architecture: "conda-12.8",
        explicit_device_link_with_host_arguments,
        explicit_device_link_is_cached,
        explicit_device_link_fails_as_nvcc_does,
        explicit_device_link_without_a_common_architecture,
        undefined_symbol_is_explained,
        dry_run,
        device_options_survive_a_host_flag: "conda-12.8",
        lines_that_only_nvcc_understands: "full",
        cache_follows_what_nvlink_is_given: "conda-12.8",
        separate_device_link_with_duplicate_members,
        separate_device_link_that_lacks_a_library: "pip-13.0",
        called_through_a_link,
        rule_can_be_turned_off,
    ];
    all.extend(on_each_toolkit("host_arguments", host_arguments));
    all.extend(on_each_toolkit("omitted_architecture", omitted_architecture));
    all.extend(on_each_toolkit("healthy_links", healthy_links));
    all.extend(on_each_toolkit("every_option_is_known", every_option_is_known));
    all.push(test("every_option_is_known::pip-13.5", every_option_is_known).needs("pip-13.5"));
    all
}

/// PyPI's nvcc does not find its own libraries.
const NVCC: &str = "nvcc -Wno-deprecated-gpu-targets -L$CUDA_LIB";

fn host_arguments(t: &Bench) {
    vendor(t);
    t.host("extra.c", "int extra(void) { return 1; }");
    t.write("objects.rsp", "main.o\n\"libvendor.a\"");
    t.ok("gcc -shared extra.o -Wl,-soname,libextra.so.1 -o libextra.so.1");
    for arguments in [
        "main.o libvendor.a -pthread",
        "@objects.rsp",
        "main.o libvendor.a -fPIC -rdynamic -Wall -z now -static-libstdc++ -Os",
        "main.o -Wl,--start-group libvendor.a -Wl,--end-group -fuse-ld=bfd",
        "main.o libvendor.a -Wl,--no-as-needed libextra.so.1 -Wl,-rpath,'$ORIGIN'",
    ] {
        let link = format!("{NVCC} -arch=sm_80 {arguments} -o app");
        t.fails(&link).says("nvcc fatal");
        t.ok(&format!("cudald {link}")).applies("nvcc-arguments device-link");
        t.load("app").expect("answer", "sm_80");
    }
    t.ok("readelf -d app").says("[libextra.so.1]").says("[$ORIGIN]");
}

/// nvcc itself moves linker flags behind the files.
fn host_arguments_keep_their_order(t: &Bench) {
    vendor(t);
    t.rdc("seven");
    t.ok("ar rcs libseven.a seven.o");
    t.ok(&format!(
        "cudald {NVCC} main.o -Xlinker --whole-archive -L. -lseven -Wl,--no-whole-archive libvendor.a -o app"
    ));
    assert!(!t.load("app").expect("answer seven", "sm_80").kernels.contains_key("unused"));
}

fn odd_file_names(t: &Bench) {
    vendor(t);
    t.write("script.ld", "INPUT(main.o)");
    t.ok("cp answer.o 'a $(b) \"c\".o'; ar rcs twice.rlib twice.o");
    t.ok(&format!("mkdir 't, $x'; TMPDIR='t, $x' cudald {NVCC} script.ld 'a $(b) \"c\".o' twice.rlib -o app"));
    t.load("app").expect("answer", "sm_80");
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

fn omitted_architecture(t: &Bench) {
    t.nvcc("answer twice", "-dc -gencode=arch=compute_80,code=sm_80 -gencode=arch=compute_90,code=sm_90");
    mains(t);
    t.ok("ar rcs libvendor.a answer.o twice.o");
    for inputs in ["answer.o twice.o", "-L. -lvendor"] {
        t.ok(&format!("{NVCC} main.o {inputs} -o app"));
        assert!(!t.load("app").has("answer", "sm_80"));
        let run = t.ok(&format!("cudald {NVCC} main.o {inputs} -o app"));
        assert_eq!(run.rewrite("nvcc-arguments")["architectures"], json!(["sm_80", "sm_90"]));
        t.load("app").expect("answer", "sm_80 sm_90");
        t.ok(&format!("cudald {NVCC} -dlink main.o {inputs}")).applies("nvcc-arguments");
        t.leaves_alone("g++ main.o a_dlink.o libvendor.a $CUDART -o app", "app");
        t.load("app").expect("answer", "sm_80 sm_90");
    }
}

fn wrong_architecture(t: &Bench) {
    vendor(t);
    t.ok(&format!("cudald {NVCC} -arch=sm_75 main.o answer.o twice.o -o app")).says("they lack sm_75");
    t.load("app").expect("answer", "sm_80");
    t.ok(&format!("cudald {NVCC} -arch=sm_75 main.o libvendor.a -o app")).applies("device-link");
    t.load("app").expect("answer", "sm_80");
    t.nvcc("answer twice", "-dc -gencode=arch=compute_80,code=lto_80");
    t.ok(&format!("cudald {NVCC} -dlink answer.o twice.o; g++ main.o a_dlink.o answer.o twice.o $CUDART -o app"));
    t.load("app").expect("answer", "sm_80");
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

/// The host compiler then drops the registration stub's unused fatbin.
fn optimised_link_without_modules(t: &Bench) {
    t.host("main.c", "int main(void) { return 0; }");
    let link = format!("{NVCC} -O2 main.o -Xlinker -s,--build-id=none -o app");
    t.leaves_alone(&link, "app");
    t.ok(&format!("CUDALD_TRACE=debug cudald {link}")).says("cache: hit");
}

fn other_rules_apply(t: &Bench) {
    vendor(t);
    let link = format!("{NVCC} -arch=sm_80 -cudart=none main.o answer.o twice.o -o app");
    t.fails(&link).says("undefined reference");
    t.ok(&format!("cudald {link}")).applies("missing-library device-link");
    t.load("app").expect("answer", "sm_80");
}

fn explicit_device_link_with_host_arguments(t: &Bench) {
    vendor(t);
    t.write("objects.rsp", "answer.o twice.lo");
    t.ok("cp twice.o twice.lo");
    let link = format!(
        "{NVCC} -dlink -arch=sm_80 -fPIC -Wl,-z,now -pthread @objects.rsp $CUDA_LIB/libcudart.so.1? -o dlink.o"
    );
    t.fails(&link);
    t.ok(&format!("cudald {link}")).applies("nvcc-arguments");
    t.leaves_alone("g++ main.o dlink.o libvendor.a $CUDART -o app", "app");
    t.load("app").expect("answer", "sm_80");
}

fn explicit_device_link_is_cached(t: &Bench) {
    vendor(t);
    t.write("objects.optf", "answer.o -L. -ltwice");
    let link = format!(
        "cudald {NVCC} -forward-unknown-to-host-compiler -arch=sm_80 -Xcompiler=-fPIC -shared -dlink --options-file objects.optf"
    );
    t.ok(&format!("ar rcs libtwice.a twice.o; {link} -o one.o; {link} -o two.o; cmp one.o two.o; cudald cache"))
        .says("hits       1");
    t.nvcc_text("twice", "__device__ int twice(int x) { return 3 * x; }", "-dc -arch=sm_80");
    t.ok(&format!("ar rcs libtwice.a twice.o; {link} -o three.o; cudald cache")).says("misses     2");
    t.ok("g++ main.o three.o answer.o twice.o $CUDART -o app");
    t.load("app").expect("answer", "sm_80");
}

fn explicit_device_link_fails_as_nvcc_does(t: &Bench) {
    t.rdc("answer");
    let link = format!("{NVCC} -dlink -arch=sm_80 answer.o");
    let (plain, through) = (t.fails(&link), t.fails(&format!("cudald {link}")));
    assert!(plain.code == through.code && through.stderr.starts_with(&plain.stderr));
}

/// nvlink exits 0 on it, so cudald only warns.
fn explicit_device_link_without_a_common_architecture(t: &Bench) {
    t.nvcc("answer", "-dc -gencode=arch=compute_80,code=sm_80");
    t.nvcc("twice", "-dc -arch=sm_90");
    let link = format!("{NVCC} -dlink answer.o twice.o");
    let run = t.ok(&format!("{link} -o plain.o; cudald {link}"));
    run.applies("").says("warning: the modules have no").says("answer.o has sm_80").says("twice.o has sm_90");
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
        t.ok(&format!("cudald {link}")).applies(rules);
        let real = t.load("app");
        t.ok("rm app; bash -e script");
        assert_eq!(t.load("app").expect("answer", "sm_80").kernels, real.kernels);
    }
    t.ok(&format!("cudald --dry-run {NVCC} -dlink answer.o twice.o > script; [ ! -e a_dlink.o ]; bash -e script"));
    assert!(t.entries("a_dlink.o")["answer"].contains("sm_80"));
}

fn device_options_survive_a_host_flag(t: &Bench) {
    t.nvcc("answer twice", "-dc -gencode=arch=compute_80,code=[sm_80,lto_80] -gencode=arch=compute_90,code=sm_90");
    mains(t);
    toolkit_with(t, "nvlink", "echo \"$@\" >> $work/calls; exec $real \"$@\"");
    let link = "CUDALD_TOOLKIT=toolkit cudald nvcc main.o answer.o twice.o -pthread -o app";
    t.ok(&format!("NVCC_APPEND_FLAGS=-dlto {link} -arch=sm_80 -Xnvlink -w -Xptxas -O1 -maxrregcount 40"));
    t.load("app").expect("answer", "sm_80");
    t.ok("cat calls").says(" -dlto").says(" -w").says("-O1").says("maxrregcount=40");
    t.fails(&format!("{link} -arch=sm_80 -Xnvlink --no-such-option")).says("no-such-option");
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

/// The word `native`, and a library's name, say nothing of what is linked.
fn cache_follows_what_nvlink_is_given(t: &Bench) {
    t.nvcc("answer twice", "-dc -gencode=arch=compute_80,code=sm_80 -gencode=arch=compute_90,code=sm_90");
    toolkit_with(t, "__nvcc_device_query", "printf %s $GPU");
    t.ok("mkdir one two; ar rcs one/libv.a twice.o");
    t.nvcc_text("twice", "__device__ int twice(int x) { return 3 * x; }", "-dc -arch=sm_80");
    t.ok("ar rcs two/libv.a twice.o");
    for variables in ["GPU=80 LIBRARY_PATH=one", "GPU=90 LIBRARY_PATH=one", "GPU=80 LIBRARY_PATH=two"] {
        let link = "toolkit/bin/nvcc -arch=native -dlink answer.o -lv";
        t.ok(&format!(
            "export {variables}; {link} -o plain.o; cudald {link} -o shim.o
            for name in plain shim; do objcopy -O binary -j .nv_fatbin $name.o $name; done; cmp plain shim"
        ));
    }
}

fn separate_device_link_with_duplicate_members(t: &Bench) {
    vendor(t);
    t.nvcc_text("again", "__device__ int twice(int x) { return x + x; }", "-dc -arch=sm_80");
    t.ok("ar rcs libone.a answer.o twice.o; cp libone.a libcopy.a; ar rcs libagain.a again.o");
    for archives in ["libone.a libcopy.a", "libone.a -L. -lagain"] {
        let link = format!("{NVCC} -arch=sm_80 -Xcompiler -fPIC -dlink main.o {archives} -o dlink.o");
        t.fails(&link).says("Multiple definition");
        t.ok(&format!("cudald {link}; g++ main.o dlink.o {archives} $CUDART -o app")).applies("nvcc-arguments");
        t.load("app").expect("answer", "sm_80");
    }
    t.fails(&format!("cudald {NVCC} -arch=sm_80 -dlink answer.o twice.o again.o")).says("defined in again.o");
    t.fails(&format!("cudald {NVCC} -arch=sm_80 -dlink answer.o")).says("twice(int) is needed by answer.o");
}

/// PyPI's nvcc finds neither its libcudadevrt nor its libnvvm.
fn separate_device_link_that_lacks_a_library(t: &Bench) {
    t.rdc("parent");
    t.nvcc("answer twice", "-dc -gencode=arch=compute_80,code=lto_80");
    mains(t);
    for (inputs, error, supplied, kernel) in [
        ("parent.o", "Undefined reference", "libcudadevrt.a", "child"),
        ("-dlto answer.o twice.o", "load error", "libnvvm", "answer"),
    ] {
        let link = format!("nvcc -arch=sm_80 -Xcompiler -fPIC -dlink {inputs} -o dlink.o");
        t.fails(&link).says(error);
        t.ok(&format!("cudald {link}")).applies("nvcc-arguments").says(supplied);
        t.ok(&format!("g++ main.o dlink.o {} $CUDA_LIB/libcudadevrt.a $CUDART -o app", inputs.replace("-dlto", "")));
        t.load("app").expect(kernel, "sm_80");
    }
}

/// An option that cudald does not know could lose its value, or its effect on the device link.
fn every_option_is_known(t: &Bench) {
    for line in t.ok("nvcc --help").stdout.lines().filter(|line| line.starts_with("--")) {
        let words: Vec<_> = line.split_whitespace().collect();
        let takes_value = words.get(1).is_some_and(|word| !word.starts_with(['(', '-']));
        let parsed = NvccLine::parse(&[words[0], "all-warnings"].map(OsString::from)).unwrap();
        assert!(matches!(parsed.parts[0].kind, Kind::Option(name, _) if !name.is_empty()), "{line}");
        assert!(!takes_value || parsed.parts.len() == 1, "{line}");
    }
}

fn called_through_a_link(t: &Bench) {
    vendor(t);
    t.ok("mkdir shims links; ln -s $(command -v cudald) shims/nvcc; ln -s $CUDA/bin/nvcc links");
    t.ok(&format!("PATH=$PWD/shims:$PWD/links:$PATH {NVCC} -pthread main.o libvendor.a -o app"));
    t.load("app").expect("answer", "sm_80");
}

fn rule_can_be_turned_off(t: &Bench) {
    vendor(t);
    t.fails(&format!("CUDALD_DISABLE=nvcc-arguments cudald {NVCC} -pthread main.o libvendor.a")).says("nvcc fatal");
}
