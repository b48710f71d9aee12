//! The table, the JSON, and the findings about one file's device code and libraries.

use crate::harness::samples::{DLINK, libraries_with_device_runtime, mains, vendor};
use crate::harness::{Bench, Test, on_each_toolkit, tests};
use serde_json::{Value, json};

pub fn tests() -> Vec<Test> {
    let mut all = tests![
        table_and_json,
        answers_for_an_architecture,
        empty_device_link_is_no_obstacle,
        unreadable_files,
        library_without_a_device_link,
        shared_modules,
        wrong_architecture,
        archives,
        unresolved_symbols,
        old_driver,
        stubs_in_the_run_path,
        two_runtimes: "conda-12.8 conda-13.2",
    ];
    all.extend(on_each_toolkit("nvidias_libraries_are_sound", nvidias_libraries_are_sound));
    all
}

/// The JSON for one file, after checking the exit code.
#[track_caller]
pub fn check(t: &Bench, arguments: &str, code: i32) -> Value {
    let run = t.sh(&format!("cudald check --json {arguments}"));
    run.check(run.code == Some(code), &format!("it should exit {code}"));
    serde_json::from_str::<Value>(&run.stdout).unwrap()["files"][0].take()
}

/// `file` has one fault, of `kind`, and the snapshot `check_NAME` has its text.
#[track_caller]
fn has_fault(t: &Bench, name: &str, file: &str, kind: &str) {
    let findings = check(t, file, 1)["findings"].take();
    let faults = findings.as_array().unwrap().iter().filter(|finding| finding["fault"] == true);
    assert_eq!(faults.map(|fault| &fault["kind"]).collect::<Vec<_>>(), [kind]);
    let text = t.fails(&format!("cudald check {file}")).stdout;
    t.snapshot(&format!("check_{name}"), &text[text.find("cudald: ").unwrap()..]);
}

fn table_and_json(t: &Bench) {
    t.nvcc("parent", "-c -dc -gencode=arch=compute_80,code=sm_80 -gencode=arch=compute_90,code=[sm_90,compute_90]");
    let code = check(t, "parent.o", 0)["code"].take();
    let rows: Vec<_> =
        code.as_array().unwrap().iter().map(|row| json!([row["architecture"], row["kernels"]])).collect();
    assert_eq!(rows, [json!(["sm_80", 2]), json!(["sm_90", 2]), json!(["compute_90", 2])]);
    assert!(code[0]["bytes"].as_u64().unwrap() > 500);
    t.ok("cudald check parent.o /bin/sh")
        .says("kernels")
        .says("sm_90 (rdc)")
        .says("/bin/sh: sound, with no device code");
}

fn answers_for_an_architecture(t: &Bench) {
    t.nvcc("answer twice", "-dc -gencode=arch=compute_80,code=sm_80");
    t.nvcc("seven", "-c -arch=sm_86");
    mains(t);
    t.ok("cudald g++ main.o answer.o twice.o $CUDART -o app; g++ -shared seven.o $CUDART -o libseven.so");
    t.ok("cudald g++ both.o answer.o twice.o seven.o $CUDART -o mixed; cudald g++ both.o answer.o twice.o ./libseven.so $CUDART -o loader");
    for (file, arch, answer) in [
        ("app", "sm_80", "yes"),
        ("app", "sm_89", "yes"),
        ("app", "sm_75", "no"),
        ("app", "sm_90", "no"),
        ("libseven.so", "sm_90", "jit"),
        ("mixed", "sm_80", "partly"),
        ("mixed", "sm_86", "yes"),
        ("loader", "sm_80", "no"),
    ] {
        let code = i32::from(matches!(answer, "no" | "partly"));
        assert_eq!(check(t, &format!("--arch {arch} {file}"), code)["runs"]["answer"], answer, "{file} on {arch}");
    }
    has_fault(t, "no_code", "--arch sm_90 app", "architecture");
    assert_eq!(t.sh("cudald check --arch hopper app").code, Some(2));
}

/// nvcc gives every program a device link, for its default architecture if it is told no other.
fn empty_device_link_is_no_obstacle(t: &Bench) {
    t.nvcc("seven", "-c -gencode=arch=compute_90,code=sm_90");
    t.host("main.c", "int run_seven(void); int main(void) { return run_seven(); }");
    t.ok("nvcc -L$CUDA_LIB main.o seven.o -o app");
    assert_eq!(check(t, "--arch sm_90 app", 0)["runs"]["answer"], "yes");
}

fn unreadable_files(t: &Bench) {
    vendor(t);
    t.ok("echo text > text; : > empty; head -c 5000 /bin/sh > cut; head -c 9000 libvendor.a > cut.a; mkfifo pipe");
    for file in ["absent", "text", "empty", "cut", "cut.a", "pipe"] {
        assert_eq!(check(t, &format!("{file} /bin/sh"), 2)["status"], "unreadable", "{file}");
        t.fails(&format!("cudald check {file}")).says(&format!("cannot read {file}: "));
    }
}

fn library_without_a_device_link(t: &Bench) {
    vendor(t);
    t.ok("g++ -shared answer.o $CUDART -o libanswer.so");
    has_fault(t, "no_device_link", "libanswer.so", "device-link");
}

fn shared_modules(t: &Bench) {
    libraries_with_device_runtime(t);
    t.ok("cudald check libparent.so libseven.so; g++ both.o ./libparent.so ./libseven.so -o app");
    has_fault(t, "shared_modules", "app", "shared-modules");
}

fn wrong_architecture(t: &Bench) {
    vendor(t);
    t.ok("nvcc -arch=sm_75 -L$CUDA_LIB main.o answer.o twice.o -o app");
    has_fault(t, "wrong_architecture", "app", "architecture");
}

fn archives(t: &Bench) {
    vendor(t);
    assert_eq!(check(t, "libvendor.a", 0)["findings"][0]["kind"], "device-link");
    t.ok(&format!("{DLINK} answer.o twice.o -o dlink.o; cp dlink.o again.o"));
    t.ok("ar rcs libsound.a answer.o twice.o dlink.o; ar rcs libvendor.a dlink.o; ar rcs libtwo.a answer.o twice.o dlink.o again.o");
    assert_eq!(check(t, "libsound.a", 0)["findings"], json!([]));
    has_fault(t, "too_little", "libvendor.a", "device-link");
    has_fault(t, "twice", "libtwo.a", "device-link");
}

fn unresolved_symbols(t: &Bench) {
    t.host(
        "user.c",
        "int cublasLtCreate(void *), Py_Host(void); int use(void) { return cublasLtCreate(0) + Py_Host(); }",
    );
    t.ok("gcc -shared user.o -o libuser.so");
    has_fault(t, "unresolved", "libuser.so", "unresolved");
}

fn old_driver(t: &Bench) {
    t.host("old.c", "int cuInit(void) { return 0; }");
    t.host("new.c", "int cuDevicePrimaryCtxRelease_v2(void) { return 0; }");
    t.host(
        "main.c",
        "int cuDevicePrimaryCtxRelease_v2(void); int main(void) { return cuDevicePrimaryCtxRelease_v2(); }",
    );
    t.ok("driver='gcc -shared -Wl,-soname,libcuda.so.1 -o libcuda.so.1'
        $driver new.o; gcc main.o libcuda.so.1 -Wl,-rpath,. -o app; cudald check app; $driver old.o");
    has_fault(t, "old_driver", "app", "driver-version");
}

fn stubs_in_the_run_path(t: &Bench) {
    t.host("main.c", "int main(void) {}");
    t.host("stub.c", "const char *cuInit(void) { return \"You are running using the stub version of cuda\"; }");
    t.ok("mkdir stubs; gcc -shared stub.o -o stubs/libcuda.so; gcc main.o -Wl,-rpath,'/opt:$ORIGIN/stubs' -o app");
    has_fault(t, "stubs", "app", "driver-stub");
}

fn two_runtimes(t: &Bench) {
    t.host("user.c", "int cudaFree(void *); int use(void) { return cudaFree(0); }");
    t.host("main.c", "int cudaFree(void *), use(void); int main(void) { return use() + cudaFree(0); }");
    t.ok("lib=$TOOLKITS/conda-13.2/lib; gcc -shared user.o $lib/libcudart.so.13 -Wl,-rpath,$lib -o libuser.so");
    t.ok("gcc main.o ./libuser.so $CUDART -o app");
    let findings = check(t, "app", 1)["findings"].take();
    assert!(
        findings[0]["kind"] == "runtime-version" && findings[0]["details"][1].as_str().unwrap().contains("libuser.so")
    );
}

fn nvidias_libraries_are_sound(t: &Bench) {
    let run = t.ok("cudald check --each $(find $CUDA_LIB/ -maxdepth 1 -type f -name 'lib*.so.*') $CUDA_LIB/lib{cudart_static,cudadevrt}.a");
    run.says("libcudart.so").does_not_say("error");
}
