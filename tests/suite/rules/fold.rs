//! The `shrink` rule with `CUDALD_REMOVE=duplicates`.

use crate::harness::samples::script;
use crate::harness::{Bench, Test, on_each_linker, on_each_toolkit, test, tests};
use std::collections::{BTreeMap, BTreeSet};

pub fn tests() -> Vec<Test> {
    let mut all = tests![
        one_file_is_left_alone,
        kernels_whose_attributes_are_set_stay_apart,
        constants_need_ptx_as_a_witness,
        later_architectures_stay_whole,
        with_the_other_settings: "conda-12.8",
        dry_runs,
        a_fold_that_cannot_be_made_is_refused,
        for_aarch64: "cross-13.2 aarch64-linux-gnu-g++ qemu-aarch64",
    ];
    all.extend(on_each_toolkit("only_true_copies_go", only_true_copies_go));
    for toolkit in ["conda-12.8", "conda-13.2"] {
        all.push(test(format!("what_stays_is_unchanged::{toolkit}"), what_stays_is_unchanged).needs(toolkit));
    }
    all.extend(on_each_linker("the_keeper_registers_first", the_keeper_registers_first));
    all
}

const FOLD: &str = "CUDALD_REMOVE=duplicates cudald";
const TWO_GPUS: &str = "-gencode=arch=compute_80,code=sm_80 -gencode=arch=compute_90,code=[sm_90,compute_90]";
const TRUE_COPIES: [&str; 5] = ["calls", "dynamic", "is_static", "plain", "shares"];
const LINK: &str = "g++ $FUSE_LD main.o p1.o p2.o $CUDART";

/// Makes `main.o`, and `p1.o` and so on from `copies.cu`.
fn parts(t: &Bench, count: u32, flags: &str) {
    for part in 1..=count {
        t.nvcc_text(&format!("p{part}"), "#include \"copies.cu\"", &format!("-c -DPART={part} {flags}"));
    }
    t.host("main.c", "void part_2(int *); int main(int argc, char **argv) { if (argc > 9) part_2(0); }");
}

/// A kernel's name without its mangling.
fn short(symbol: &str) -> String {
    let name = cpp_demangle::Symbol::new(symbol).unwrap().demangle().unwrap();
    name.trim_start_matches("void ").trim_start_matches("inner::").split(['<', '(']).next().unwrap().to_owned()
}

/// For each kernel of `program`, the fatbin of each registration, in order. Each must hold the kernel.
fn homes(t: &Bench, program: &str) -> BTreeMap<String, Vec<u32>> {
    t.load_whole(program);
    recorded_homes(t)
}

fn recorded_homes(t: &Bench) -> BTreeMap<String, Vec<u32>> {
    let (mut homes, mut entries) = (BTreeMap::<_, Vec<_>>::new(), BTreeMap::new());
    for call in t.ok("grep ^kernel ../record/calls").stdout.lines() {
        let [_, number, name] = call.split(' ').collect::<Vec<_>>()[..] else { panic!("{call}") };
        let held = entries.entry(number.to_owned()).or_insert_with(|| t.entries(&format!("../record/{number}.whole")));
        assert!(held.contains_key(name), "fatbin {number} lacks {name}");
        homes.entry(short(name)).or_default().push(number.parse().unwrap());
    }
    homes
}

/// The kernels of `program` that have one home.
fn folded(t: &Bench, program: &str) -> Vec<String> {
    homes(t, program).into_iter().filter(|(_, homes)| homes.iter().all(|it| *it == homes[0])).map(|it| it.0).collect()
}

/// Each kernel's machine code, resources and attributes, as cuobjdump prints them without numbers of symbols.
fn described(t: &Bench, file: &str) -> BTreeSet<String> {
    let code = t.ok(&format!("cuobjdump -sass {file} | tr -s ' '")).stdout;
    let code = code.split("Function : ").skip(1).map(|text| text.split("..........").next().unwrap().to_owned());
    let usage =
        t.ok(&format!("cuobjdump -res-usage {file} | grep -A1 '^ Function' | grep -v '^--' | paste - -")).stdout;
    let named = t.ok(&format!("cuobjdump -elf {file} | grep 'Value:.*function:' | sed 's/(0x[0-9a-f]*)//; s/_INTERNAL_.*helper//; s/__internal_[0-9]*//'")).stdout;
    code.chain(usage.lines().chain(named.lines()).map(str::to_owned)).collect()
}

fn only_true_copies_go(t: &Bench) {
    parts(t, 2, TWO_GPUS);
    let run = t.ok(&format!("sha256sum *.o > sums; {FOLD} {LINK} -o app; sha256sum --quiet -c sums"));
    run.applies("shrink").says("is rid of 5 duplicate kernels (from ");
    assert_eq!(run.rewrite("shrink")["folded"], 5);
    assert_eq!(folded(t, "app"), TRUE_COPIES);
    // A file's own stub is registered as before, and one that the files share only once.
    let is_shared = t.ok("nm p1.o").stdout.contains("W _Z5plainILi0EEvPi");
    let homes = homes(t, "app");
    assert_eq!([homes["is_static"].len(), homes["plain"].len()], [2, if is_shared { 1 } else { 2 }]);

    // The names have gone from the second file's cubins and PTX, and what is left is sound.
    let last = homes["differs"][1];
    t.ok(&format!("cuobjdump -elf -ptx ../record/{last}.whole")).says("7differsILi0").does_not_say("5plainILi0");
    t.ok("cuobjdump -xptx all app; for ptx in *.ptx; do ptxas -arch=sm_90 $ptx; done");
}

fn what_stays_is_unchanged(t: &Bench) {
    parts(t, 2, TWO_GPUS);
    t.ok(&format!("{LINK} -o plain; {FOLD} {LINK} -o app")).applies("shrink");
    t.ok("cuobjdump -xelf all app; for cubin in *.cubin; do nvdisasm $cubin > /dev/null; done");
    // readelf finds segments that no longer fit their sections.
    t.ok("for cubin in *.cubin; do readelf -lW $cubin; done").does_not_say("Error");
    assert_eq!(described(t, "app"), described(t, "plain"));
}

fn the_keeper_registers_first(t: &Bench) {
    parts(t, 3, "-arch=sm_80");
    t.host("later.c", "void part_1(int *), part_3(int *); void later(void) { part_3(0); part_1(0); }");
    t.ok("ar rcs libparts.a p1.o p3.o p2.o later.o");
    for inputs in [
        "main.o p3.o p1.o p2.o",
        "-u later main.o libparts.a",
        "main.o -u later -Wl,--gc-sections libparts.a libparts.a",
        "main.o -Wl,--whole-archive libparts.a -Wl,--no-whole-archive",
    ] {
        t.ok(&format!("g++ $FUSE_LD {inputs} $CUDART -o app"));
        t.ok(&format!("{FOLD} g++ $FUSE_LD {inputs} $CUDART -o app")).says("10 duplicate kernels");
        let homes = homes(t, "app");
        assert_eq!(homes["is_static"], [homes["differs"][0]; 3], "{inputs}");
    }
    // A library exports what it did, and the static runtime serves as well.
    let library = "g++ $FUSE_LD -shared -Wl,-z,defs p1.o p2.o";
    t.ok(&format!("{library} $CUDART -o plain.so; {FOLD} {library} $CUDART -o lib.so")).applies("shrink");
    t.ok("diff <(nm -Dj --defined-only plain.so) <(nm -Dj --defined-only lib.so); g++ main.o ./lib.so -o app");
    assert_eq!(folded(t, "app"), TRUE_COPIES);
    t.ok(&format!("{FOLD} g++ $FUSE_LD main.o p1.o p2.o $CUDA_LIB/libcudart_static.a -o app; ./app")).applies("shrink");
}

fn one_file_is_left_alone(t: &Bench) {
    parts(t, 2, "-arch=sm_80");
    t.leaves_alone(&format!("{LINK} -o app"), "app");
    let link = "g++ main.o p2.o $CUDART";
    t.ok(&format!("{link} -o plain; {FOLD} {link} -o app; cmp plain app")).does_not_say("cudald");
    // Nor are two folded that have code for other GPUs.
    t.nvcc_text("p1", "#include \"copies.cu\"", &format!("-c -DPART=1 {TWO_GPUS}"));
    t.ok(&format!("{LINK} -o plain; {FOLD} {LINK} -o app; cmp plain app")).does_not_say("cudald");
}

/// Stubs are a file's own here, as they are for templates from CUDA 13 on.
fn kernels_whose_attributes_are_set_stay_apart(t: &Bench) {
    let flags = "-arch=sm_80 -static-global-template-stub=true";
    parts(t, 2, flags);
    t.host(
        "setter.c",
        "int cudaFuncSetAttribute(); int allow(void *kernel) { return cudaFuncSetAttribute(kernel, 8, 9); }",
    );
    t.ok(&format!("{FOLD} {LINK} setter.o -o app"));
    assert_eq!(folded(t, "app"), ["calls", "is_static", "plain", "shares"]);
    t.nvcc_text("p2", "#include \"copies.cu\"", &format!("-c -DPART=2 -DSETS {flags}"));
    t.ok(&format!("{FOLD} {LINK} -o app")).applies("");
}

fn constants_need_ptx_as_a_witness(t: &Bench) {
    parts(t, 2, "-arch=sm_80 -DCONSTANT");
    t.ok(&format!("{FOLD} {LINK} -o app"));
    assert_eq!(folded(t, "app"), TRUE_COPIES);
    parts(t, 2, "-gencode=arch=compute_80,code=sm_80 -DCONSTANT");
    t.ok(&format!("{FOLD} {LINK} -o app")).applies("");
}

fn later_architectures_stay_whole(t: &Bench) {
    parts(
        t,
        2,
        "-gencode=arch=compute_90,code=sm_90 -gencode=arch=compute_100,code=sm_100 -gencode=arch=compute_80,code=sm_80",
    );
    t.ok(&format!("{LINK} -o plain; {FOLD} {LINK} -o app")).says("5 duplicate kernels except in its sm_100 code");
    assert_eq!(folded(t, "app"), TRUE_COPIES);
    t.ok("cmp <(cuobjdump -elf -arch sm_100 plain) <(cuobjdump -elf -arch sm_100 app)");
}

fn with_the_other_settings(t: &Bench) {
    parts(t, 2, &format!("{TWO_GPUS} -lineinfo -Xfatbin=-compress-all -Xcompiler=-O2,-ffunction-sections"));
    t.ok(&format!("{LINK} -o plain; {FOLD} {LINK} -o app"));
    assert_eq!(described(t, "app"), described(t, "plain"));
    t.ok(&format!("CUDALD_REMOVE=duplicates,debug,unused CUDALD_ARCH=sm_80 CUDALD_COMPRESS=1 cudald {LINK} -o app"));
    assert_eq!(folded(t, "app"), TRUE_COPIES);
    assert!(described(t, "app").is_subset(&described(t, "plain")));
}

fn a_fold_that_cannot_be_made_is_refused(t: &Bench) {
    parts(t, 2, TWO_GPUS);
    script(t, "cc", "echo no compiler today >&2; exit 1");
    t.fails(&format!("NVCC_CCBIN=$PWD/cc CUDALD_ARCH=sm_80 {FOLD} {LINK} -o app")).says("no compiler today");
    assert!(!t.path("app").exists());
}

fn dry_runs(t: &Bench) {
    parts(t, 2, "-arch=sm_80");
    let link = "g++ -fno-use-linker-plugin main.o p1.o libpart.a $CUDART -o app";
    t.ok(&format!("ar rcs libpart.a p2.o; {link}; mv app plain; {FOLD} {link}; mv app real"));
    t.ok(&format!("{FOLD} --dry-run {link} > script; bash -e script; cmp real app"));
    let saving = |file| t.ok(&format!("cudald shrink --dry-run {file} | grep CUDALD_REMOVE=duplicates")).stdout;
    assert!(!saving("plain").contains(" 0 B") && saving("real").contains(" 0 B"), "{}", saving("plain"));
    t.fails("cudald shrink --remove duplicates plain small").says("link again with CUDALD_REMOVE=duplicates");
}

fn for_aarch64(t: &Bench) {
    parts(t, 2, "-arch=sm_80 -ccbin aarch64-linux-gnu-g++");
    let runtime = "-L$CUDA/targets/sbsa-linux/lib -lcudart -Wl,-rpath,$CUDA/targets/sbsa-linux/lib";
    t.ok(&format!("{FOLD} aarch64-linux-gnu-g++ -xc main.c -xnone p1.o p2.o {runtime} -o app"))
        .says("5 duplicate kernels");
    t.load_aarch64("app");
    let homes = recorded_homes(t);
    assert_eq!(homes["plain"], [homes["differs"][0]; 2]);
}
