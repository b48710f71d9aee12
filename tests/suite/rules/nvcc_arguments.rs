//! The `nvcc-arguments` rule.

use crate::harness::samples::{NVCC, mains, sass, toolkit_with, vendor};
use crate::harness::{Bench, Test, on_each_toolkit, tests};
use serde_json::json;

pub fn tests() -> Vec<Test> {
    let mut all = tests![
        host_arguments_keep_their_order,
        odd_file_names,
        wrong_architecture: "conda-12.8",
        explicit_device_link_with_host_arguments,
        explicit_device_link_without_a_common_architecture,
        device_options_survive_a_host_flag: "conda-12.8",
        separate_device_link_with_duplicate_members,
        separate_device_link_that_lacks_a_library: "pip-13.0",
        rule_can_be_turned_off,
    ];
    all.extend(on_each_toolkit("host_arguments", host_arguments));
    all.extend(on_each_toolkit("omitted_architecture", omitted_architecture));
    all
}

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
        t.loses_nothing("app", &format!("{NVCC} {} main.o {inputs}", sass("80 90")));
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

/// nvlink exits 0 on it, so cudald only warns.
fn explicit_device_link_without_a_common_architecture(t: &Bench) {
    t.nvcc("answer", "-dc -gencode=arch=compute_80,code=sm_80");
    t.nvcc("twice", "-dc -arch=sm_90");
    let link = format!("{NVCC} -dlink answer.o twice.o");
    let run = t.ok(&format!("{link} -o plain.o; cudald {link}"));
    run.applies("").says("warning: the modules have no").says("answer.o has sm_80").says("twice.o has sm_90");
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

fn rule_can_be_turned_off(t: &Bench) {
    vendor(t);
    t.fails(&format!("CUDALD_DISABLE=nvcc-arguments cudald {NVCC} -pthread main.o libvendor.a")).says("nvcc fatal");
}
