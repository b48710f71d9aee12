//! check as the gate before a release: lists of GPUs, `--strict`, `--exclude`, and never "sound" for what was not seen.

use super::findings::check;
use crate::harness::samples::{sass, script};
use crate::harness::{Bench, Test, tests};
use serde_json::{Value, json};

pub fn tests() -> Vec<Test> {
    tests![
        exit_codes,
        summary_has_every_current_gpu,
        native_asks_for_the_installed_gpus,
        program_without_its_runtime_is_told_the_cure,
        advice_suits_the_toolkit: "pip-13.0",
        unknown_code_is_never_absent,
    ]
}

fn release(t: &Bench) {
    t.nvcc("seven", "-c -arch=sm_86");
    t.nvcc_text("other", "__global__ void other() {}", &format!("-c {}", sass("80")));
    t.ok("mkdir -p folder/tests empty; g++ -shared seven.o $CUDART -o folder/libnew.so
        g++ -shared other.o $CUDART -o folder/tests/libold.so");
}

fn exit_codes(t: &Bench) {
    release(t);
    for (arguments, code) in [
        ("--strict --arch sm_86,sm_89 folder", 0),
        ("--arch sm_86,sm_90 folder", 1),
        ("--arch sm_86,sm_90 --exclude '*old*' folder", 0),
        ("--arch sm_90 --exclude tests folder", 0),
        ("--arch sm_90 --exclude 'folder/tests/*' folder/*.so folder/tests/*", 0),
        ("--arch sm_80 --exclude '*old*' folder", 1),
        ("--strict --arch sm_86 --arch sm_90 folder/libnew.so", 1),
        ("--strict --arch sm_86 folder/libnew.so /bin/sh", 0),
        ("--strict --arch sm_86 /bin/sh", 1),
        ("empty", 0),
        ("--strict empty", 1),
        ("--strict --exclude '*.so' folder/libnew.so", 1),
    ] {
        let run = t.sh(&format!("cudald check {arguments}"));
        run.check(run.code == Some(code), &format!("it should exit {code}"));
    }
    t.ok("cudald check empty").says("nothing was checked");
    t.ok("cudald check --json empty").says(r#""complete": false"#);
    let file = check(t, "--arch sm_86,sm_90,sm_80 folder/libnew.so", 1);
    assert_eq!(file["runs"], json!({ "architecture": "sm_80", "answer": "no" }));
    assert_eq!(Vec::from_iter((0..3).map(|at| &file["runs_on"][at]["answer"])), ["yes", "jit", "no"]);
}

fn summary_has_every_current_gpu(t: &Bench) {
    release(t);
    let run = t.ok("cudald check folder");
    run.says("sm_89   L4, RTX 4090   machine code").says("H100, H200     no code in folder/tests/libold.so");
    run.says("needs driver ").says("needs glibc 2.");
    let run = t.fails("cudald check --strict --arch sm_90 --exclude tests folder");
    run.says("H100, H200     through PTX in folder/libnew.so").says("compile or link code for folder/libnew.so");
    let summary = serde_json::from_str::<Value>(&t.ok("cudald check --json folder").stdout).unwrap()["summary"].take();
    assert_eq!(
        Vec::from_iter(summary["serves"].as_array().unwrap().iter().map(|it| &it["architecture"])),
        ["sm_80", "sm_86"]
    );
    assert_eq!(summary["gpus"].as_array().unwrap().last().unwrap()["lacking"], json!(["folder/tests/libold.so"]));
}

fn native_asks_for_the_installed_gpus(t: &Bench) {
    t.nvcc("seven", "-c -arch=sm_86");
    script(t, "../bin/nvidia-smi", "echo 8.6; echo 12.0; echo 8.6");
    let run = t.ok("cudald check --arch native seven.o");
    run.says("on sm_86: runs\n  on sm_120: runs once");
    script(t, "../bin/nvidia-smi", "echo 'No devices were found'; exit 6");
    t.fails("cudald check --arch native seven.o").says("nvidia-smi lists no GPU");
}

fn program_without_its_runtime_is_told_the_cure(t: &Bench) {
    t.host("main.c", "int cudaGetErrorName(int); int main(void) { cudaGetErrorName(0); }");
    t.ok("gcc main.o ${CUDART% *} -o app");
    t.fails("./app").says("cannot open shared object");
    let file = check(t, "app", 0);
    assert_eq!(json!([file["status"], file["complete"]]), json!(["sound", false]));
    let run = t.ok("cudald check app");
    run.says("so app does not start").does_not_say("sound");
    let help = file["findings"][0]["help"][0].as_str().unwrap();
    let (option, variable) = help.strip_prefix("link app with ").unwrap().split_once(", or set ").unwrap();
    t.ok(&format!("{variable} ./app; gcc main.o ${{CUDART% *}} {option} -o app; ./app; cudald check --strict app"));
}

fn advice_suits_the_toolkit(t: &Bench) {
    t.nvcc("seven", "-c -arch=sm_86");
    t.fails("cudald check --arch sm_70 seven.o").says("build it with CUDA 12").does_not_say("compute_70");
    t.fails("cudald check --arch sm_75 seven.o").says("compile with -gencode arch=compute_75,code=sm_75");
}

/// In each kind of fatbin, the first entry is given a kind, a version or a flag that a later release may bring.
fn unknown_code_is_never_absent(t: &Bench) {
    t.nvcc("seven", &format!("-c {}", sass("80 90")));
    t.rdc("answer twice");
    t.ok("nvcc -arch=sm_80 -Xcompiler -fPIC -dlink answer.o twice.o -o dlink.o");
    for object in ["seven.o", "answer.o", "dlink.o"] {
        let original = t.read(object);
        let start = memchr::memmem::find(&original, &0xBA55_ED50_u32.to_le_bytes()).unwrap();
        for (offset, bit) in [(4, 0x40), (17, 0x40), (19, 0x40), (16 + 47, 0x40)] {
            let mut changed = original.clone();
            changed[start + offset] ^= bit;
            t.write(object, changed);
            let inputs = if object == "seven.o" { object } else { "dlink.o answer.o twice.o" };
            t.ok(&format!("g++ -shared {inputs} $CUDART -o libk.so"));
            let run = t.ok("cudald check --arch sm_75,sm_80 libk.so");
            run.says("not all of it was read")
                .says("unknown")
                .says("on sm_75: cannot tell")
                .says("on sm_80: cannot tell");
        }
        t.write(object, original);
    }
}
