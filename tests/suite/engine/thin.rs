//! Device LTO in parts. `tests/gpu/thin` shows on a GPU that the parts compute what the whole does.

use crate::harness::samples::toolkit_with;
use crate::harness::{Bench, Run, Test, full_only, on_each_linker, on_each_toolkit, test, tests};
use serde_json::Value;

pub fn tests() -> Vec<Test> {
    let mut all = tests![
        an_edit_links_one_part_again: "full",
        an_edit_keeps_the_registration: "full",
        serves_nvccs_own_device_link: "conda-12.8",
        ptx_modules_count_as_parts: "full",
        options_that_cross_modules_are_honoured: "full",
        what_else_a_helper_needs_stays_out: "conda-13.2",
        machine_code_stays_with_its_callers: "full",
        faults_are_the_whole_links: "full",
        a_cubin_with_a_foreign_variable_merges: "conda-12.8",
        a_large_part_splits_alike_on_any_machine: "full taskset",
        other_links_are_left_alone: "full",
    ];
    all.extend(on_each_toolkit("functions_are_copied", functions_are_copied));
    all.push(test("functions_are_copied::pip-13.5", functions_are_copied).needs("pip-13.5"));
    all.extend(full_only(on_each_linker("parts_survive_the_host_link", parts_survive_the_host_link)));
    for (name, bodies, extras, reason) in SHARING {
        let test = test(format!("merges::{name}"), move |t| merges(t, bodies, extras, reason));
        all.push(test.needs(if name == "static_variable" { "" } else { "full" }));
    }
    all
}

const LTO: &str = "-dc -gencode=arch=compute_80,code=lto_80";
const THIN: &str = "CUDALD_LTO=thin cudald g++ main.o";
/// Only some of its functions have state, and it has a kernel of its own.
const HELPER: &str = r#"static __device__ int state = 5;
    __constant__ int factor = 2;
    __device__ int pure(int x) { return 3 * x; }
    __device__ int get() { return state; }
    __device__ void set(int x) { state = x; }
    __device__ int scaled(int x) { return factor * x; }
    extern "C" __global__ void own(int *out) { *out = 1; }"#;
const HEADER: &str =
    "__device__ int pure(int); __device__ int get(); __device__ void set(int); __device__ int scaled(int);
    inline __device__ int next() { static int count; return ++count; }
    struct Shape { virtual __device__ int sides() { return 3; } };
    extern __managed__ int total;";

/// A name, the bodies of the kernels `one` and `two`, more for their files, and why they must stay together.
const SHARING: [(&str, [&str; 2], [&str; 2], &str); 7] = [
    // Alone, either would have the variable optimised away, so that no cubin shows it.
    ("static_variable", ["*out = get();", "set(*out);"], ["", ""], "share the variable"),
    ("constant", ["*out = scaled(1);", "*out = scaled(2);"], ["", ""], "factor"),
    ("static_of_an_inline_function", ["*out = next();", "*out = next();"], ["", ""], "count"),
    ("function_pointer", ["*(int (**)(int))out = pure;", "*out = (*(int (**)(int))out)(1);"], ["", ""], "pointer"),
    ("virtual_call", ["*(Shape **)out = new Shape;", "*out = (*(Shape **)out)->sides();"], ["", ""], "pointer"),
    ("device_runtime", ["if (*out) one<<<1, 1>>>(out + 1);", "cudaGetDevice(out);"], ["", ""], "cudadevrt"),
    ("managed_from_the_host", ["", ""], ["__managed__ int total;", "int peek() { return total; }"], "total"),
];

fn kernel(t: &Bench, name: &str, body: &str, extra: &str, flags: &str) {
    t.nvcc_text(name, &format!("{HEADER} {extra}\nextern \"C\" __global__ void {name}(int *out) {{ {body} }}"), flags);
}

/// The helper, and two kernels that call only its function without state.
fn independent(t: &Bench, flags: &str) -> &'static str {
    t.host("main.c", "int main() { return 0; }");
    t.nvcc_text("helper", HELPER, flags);
    for name in ["one", "two"] {
        kernel(t, name, "*out = pure(*out);", "", flags);
    }
    "one.o two.o helper.o"
}

/// The evidence of a link that has `parts`, of which `reused` came from the cache.
#[track_caller]
fn has_parts(run: &Run, parts: usize, reused: usize) -> &Value {
    let evidence = run.rewrite("device-link");
    let is_so = evidence["parts"] == parts && evidence["parts_reused"] == reused && evidence["whole_reason"].is_null();
    run.check(is_so, &format!("it should have {parts} parts and reuse {reused}: {evidence}"));
    evidence
}

fn functions_are_copied(t: &Bench) {
    let objects = independent(t, LTO);
    let run = t.ok(&format!("{THIN} {objects} $CUDART -o app"));
    assert_eq!(has_parts(&run, 3, 0)["merged"], Value::Array(Vec::new()));
    let loaded = t.load("app");
    loaded.expect("one two own", "sm_80");
    assert!(loaded.device_links == 3 && loaded.variables.contains("factor"));
    // Each kernel and variable is in one cubin alone.
    let symbols = t.ok("cuobjdump -symbols app").stdout;
    for name in ["own", "one", "factor"] {
        assert_eq!(
            symbols.lines().filter(|line| line.ends_with(&format!(" {name}"))).count(),
            1,
            "{name} in {symbols}"
        );
    }
    t.ok("cudald check --arch sm_80 app");
}

fn parts_survive_the_host_link(t: &Bench) {
    let objects = independent(t, LTO);
    t.ok(&format!("{THIN} $FUSE_LD -Wl,--gc-sections {objects} $CUDART -o app"));
    t.load("app").expect("one two own", "sm_80");
    t.ok(&format!("ar rcs libk.a {objects}; {THIN} $FUSE_LD -shared -u one -u two libk.a $CUDART -o libk.so"));
    t.ok("g++ main.o -Wl,--no-as-needed ./libk.so -o app");
    t.load("app").expect("one two own", "sm_80");
}

fn merges(t: &Bench, bodies: [&str; 2], extras: [&str; 2], reason: &str) {
    independent(t, LTO);
    t.nvcc_text(
        "apart",
        "__device__ int pure(int); extern \"C\" __global__ void apart(int *out) { *out = pure(*out); }",
        LTO,
    );
    kernel(t, "one", bodies[0], extras[0], LTO);
    kernel(t, "two", bodies[1], extras[1], LTO);
    let run = t.ok(&format!("{THIN} apart.o one.o two.o helper.o $CUDART -o app"));
    let evidence = run.rewrite("device-link");
    run.check(
        evidence["whole_reason"].is_null() && evidence["merged"].to_string().contains(reason),
        &evidence.to_string(),
    );
    t.load("app").expect("apart one two own", "sm_80");
    let calls = std::fs::read_to_string(t.beside("record/calls")).unwrap();
    let part_of =
        |kernel: &str| calls.lines().find_map(|call| call.strip_prefix("kernel ")?.strip_suffix(&format!(" {kernel}")));
    assert!(part_of("one") == part_of("two") && part_of("one") != part_of("apart"), "{calls}");
}

fn an_edit_links_one_part_again(t: &Bench) {
    let objects = independent(t, LTO);
    let link = format!("{THIN} {objects} $CUDART");
    has_parts(&t.ok(&link), 3, 0);
    assert_eq!(has_parts(&t.ok(&link), 3, 3)["cache"], "hit");
    kernel(t, "two", "*out = pure(*out) + 1;", "", LTO);
    has_parts(&t.ok(&format!("{link} -o warm")), 3, 2);
    t.ok(&format!("env -u HOME {link} -o none; cmp warm none"));
    t.ok(&format!("for file in ~/.cache/cudald/*-1/*; do printf x | dd of=$file bs=1 seek=20 conv=notrunc; done; {link} -o damaged"));
    t.ok("cmp warm damaged");
    // Its callers have copies of the old code.
    t.nvcc_text("helper", &HELPER.replace("3 * x", "4 * x"), LTO);
    has_parts(&t.ok(&link), 3, 0);
}

/// A part that grows moves the fatbins behind it. Compiled in place, its module keeps its id.
fn an_edit_keeps_the_registration(t: &Bench) {
    let objects = independent(t, LTO);
    let link = format!("{THIN} {objects} $CUDART");
    for (round, counts) in [[1, 1], [30, 1], [30, 60]].into_iter().enumerate() {
        for (name, count) in ["one", "two"].into_iter().zip(counts) {
            let body = "*out = pure(*out) / out[1];".repeat(count);
            t.write(
                format!("{name}.cu"),
                format!("{HEADER} extern \"C\" __global__ void {name}(int *out) {{ {body} }}"),
            );
            t.ok(&format!("rm {name}.o; nvcc {LTO} {name}.cu"));
        }
        let run = t.ok(&format!("CUDALD_TRACE=debug {link} -o app"));
        assert_eq!(run.says("cache: miss").stderr.matches(" parts.cpp ").count(), usize::from(round == 0));
        t.load("app").expect("one two own", "sm_80");
        t.ok(&format!("env -u HOME {link} -o uncached; cmp app uncached"));
    }
}

fn serves_nvccs_own_device_link(t: &Bench) {
    let flags = "-gencode=arch=compute_80,code=sm_80 -gencode=arch=compute_90,code=sm_90 -dlto";
    let objects = independent(t, "-dc -gencode=arch=compute_80,code=lto_80 -gencode=arch=compute_90,code=lto_90");
    let thin = format!("CUDALD_LTO=thin cudald nvcc {flags}");
    has_parts(&t.ok(&format!("ar rcs libh.a helper.o; {thin} -dlink one.o two.o -L. -lh -o dlink.o")), 3, 0);
    t.leaves_alone(&format!("g++ main.o dlink.o {objects} $CUDART -o app"), "app");
    t.load("app").expect("one two own", "sm_80 sm_90");
    let run = t.ok(&format!("{thin} -cudart shared main.o {objects} -Xlinker -rpath,$CUDA_LIB -o app"));
    assert_eq!(run.says("linked in parts").rewrite("device-link")["parts"], 3);
    t.load("app").expect("one two own", "sm_80 sm_90");
    t.ok(&format!("{thin} -dlink -Xnvlink -kernels-used=one {objects}")).says("linked the whole");
}

fn ptx_modules_count_as_parts(t: &Bench) {
    let objects = independent(t, "-dc -gencode=arch=compute_80,code=compute_80");
    has_parts(&t.ok(&format!("{THIN} {objects} $CUDART -o app")), 3, 0);
    t.load("app").expect("one two own", "sm_80");
}

/// nvlink gives all LTO code one file's register limit, and merges their other options.
fn options_that_cross_modules_are_honoured(t: &Bench) {
    t.host("main.c", "int main() { return 0; }");
    let narrow = "extern \"C\" __global__ void narrow(float *out) { *out = out[1] / out[2]; }";
    for (wide_flags, narrow_flags, is_whole) in
        [("", "-maxrregcount=32", true), ("-lineinfo", "", true), ("-maxrregcount=32", "-maxrregcount=32", false)]
    {
        t.nvcc("wide", &format!("{LTO} {wide_flags}"));
        t.nvcc_text("narrow", narrow, &format!("{LTO} {narrow_flags}"));
        let run = t.ok(&format!("{THIN} wide.o narrow.o $CUDART -o thin"));
        assert_eq!(run.rewrite("device-link")["whole_reason"].is_string(), is_whole, "{wide_flags} {narrow_flags}");
        t.ok("cudald g++ main.o wide.o narrow.o $CUDART -o whole");
        let usage =
            |file| t.ok(&format!("cuobjdump -res-usage {file} | grep -o 'REG:[0-9]* STACK:[0-9]*' | sort")).stdout;
        assert_eq!(usage("thin"), usage("whole"));
        assert_eq!(usage("thin").contains("REG:32 "), !narrow_flags.is_empty());
    }
}

/// The helper also uses cudadevrt, a virtual function, and a function of another module.
fn what_else_a_helper_needs_stays_out(t: &Bench) {
    let objects = independent(t, LTO);
    let more = "__device__ int far(); struct Far { virtual __device__ int get() { return far(); } };
        __global__ void parent(Far **out) { *out = new Far; own<<<1, 1>>>(0); }";
    t.nvcc_text("helper", &format!("{HELPER} {more}"), LTO);
    t.nvcc_text("far", "__device__ int far() { return 1; }", LTO);
    has_parts(&t.ok(&format!("{THIN} {objects} far.o $CUDART -o app")), 3, 0);
    t.load("app").expect("one two own", "sm_80");
}

fn machine_code_stays_with_its_callers(t: &Bench) {
    let objects = independent(t, LTO);
    kernel(t, "apart", "*out = 1;", "", LTO);
    t.nvcc_text("helper", HELPER, "-dc -arch=sm_80");
    let run = t.ok(&format!("{THIN} apart.o {objects} $CUDART -o app"));
    assert!(has_parts(&run, 2, 0)["merged"].to_string().contains("helper.o is machine code"));
    t.load("app").expect("apart one two own", "sm_80");
}

fn faults_are_the_whole_links(t: &Bench) {
    independent(t, LTO);
    kernel(t, "again", "", "__device__ int pure(int) { return 0; }", LTO);
    for objects in ["one.o two.o", "one.o helper.o again.o -Wl,-z,muldefs"] {
        let whole = t.fails(&format!("cudald g++ main.o {objects} $CUDART"));
        assert_eq!(t.fails(&format!("{THIN} {objects} $CUDART")).message(), whole.message());
    }
}

/// This nvlink keeps the helpers' variables.
fn a_cubin_with_a_foreign_variable_merges(t: &Bench) {
    let objects = independent(t, LTO);
    toolkit_with(t, "nvlink", "for file in *.used; do [ ! -e $file ] || echo -w > $file; done; exec $real \"$@\"");
    t.ok("[ ! -e toolkit/targets ] || ln -sf $PWD/toolkit/bin/nvlink toolkit/targets/x86_64-linux/bin/");
    let run = t.ok(&format!("CUDALD_TOOLKIT=toolkit {THIN} {objects} $CUDART -o app"));
    assert!(has_parts(&run, 1, 0)["merged"].to_string().contains("the cubins of both hold"));
    t.load("app").expect("one two own", "sm_80");
}

fn a_large_part_splits_alike_on_any_machine(t: &Bench) {
    t.host("main.c", "int main() { return 0; }");
    let kernels: String =
        (0..64).map(|n| format!("extern \"C\" __global__ void k{n}(int *out) {{ *out = {n}; }}")).collect();
    t.nvcc_text("many", &kernels, LTO);
    t.ok(&format!("CUDALD_TRACE=debug {THIN} many.o $CUDART -o app")).says("-split-compile=4");
    t.ok(&format!("cudald cache clear; taskset -c 0 env {THIN} many.o $CUDART -o alone; cmp app alone"));
    t.load("app").expect("k0 k63", "sm_80");
}

fn other_links_are_left_alone(t: &Bench) {
    let objects = independent(t, "-dc -arch=sm_80");
    let link = format!("nvcc -arch=sm_80 -dlink {objects}");
    let run = t.ok(&format!("{link} -o plain.o; CUDALD_LTO=thin cudald {link} -o thin.o; cmp plain.o thin.o"));
    run.applies("").does_not_say("cudald");
}
