//! The `shrink` rule: `CUDALD_COMPRESS` and `CUDALD_ARCH`.

use crate::harness::samples::mains;
use crate::harness::{Bench, Test, on_each_linker, on_each_toolkit, tests};
use std::collections::BTreeSet;

pub fn tests() -> Vec<Test> {
    let mut all = tests![
        a_kernel_without_code_is_an_error,
        unknown_architecture,
        ptx_stays_where_no_cubin_serves,
        dry_run_makes_the_same_program,
        compression_is_cached,
        compression_by_each_route,
        other_rules_judge_the_inputs_as_given: "full",
        a_library_keeps_what_a_later_link_may_claim: "full",
        vendor_archives_for_one_gpu: "conda-12.8 full",
    ];
    all.extend(on_each_toolkit("compression", compression));
    all.extend(on_each_linker("one_gpu", one_gpu));
    all
}

const THREE: &str = "-gencode=arch=compute_75,code=sm_75 -gencode=arch=compute_80,code=sm_80 \
    -gencode=arch=compute_90,code=[sm_90,compute_90]";

/// Makes `both.o`, `answer.o` and `libk.a`, with modules and whole-program code for three GPUs.
fn three_gpus(t: &Bench) {
    t.nvcc("answer twice", &format!("-dc {THREE}"));
    t.nvcc("seven", &format!("-c {THREE}"));
    mains(t);
    t.ok("ar rcs libk.a twice.o seven.o; sha256sum *.[oa] > sums");
}

/// Where a fatbin has the flags of its first image.
const FIRST_FLAGS: usize = 56;
const COMPRESSION_FLAGS: u16 = 0xf000;

const LINK: &str = "g++ $FUSE_LD both.o answer.o -L. -lk $CUDART";

/// The images in `file`, as cuobjdump lists them.
fn images(t: &Bench, file: &str) -> String {
    let listing = t.ok(&format!("cuobjdump -all -lelf {file}; cuobjdump -all -lptx {file}")).stdout;
    let names = listing.lines().filter_map(|line| Some(&line[line.rfind("sm_")?..]));
    Vec::from_iter(names.collect::<BTreeSet<_>>()).join(" ")
}

/// Asserts that two `files` hold the same cubins, however they are stored.
#[track_caller]
fn same_cubins(t: &Bench, files: &str) {
    let digest = "(cd $file.d; cuobjdump -xelf all ../$file > /dev/null; cat * | sha256sum)";
    t.ok(&format!("for file in {files}; do mkdir $file.d; {digest} > $file.sum; done; cmp *.sum"));
}

fn compression(t: &Bench) {
    three_gpus(t);
    let run =
        t.ok(&format!("CUDALD_COMPRESS=1 cudald {LINK} -o app; sha256sum -c sums; cudald check --arch sm_90 app"));
    // The device link was new, and now comes from the cache.
    t.ok(&format!("cudald {LINK} -o plain; CUDALD_COMPRESS=1 cudald {LINK} -o again; cmp app again"));
    let bytes = |name: &str| run.rewrite("shrink")[name].as_u64().unwrap();
    run.says(" kB to ").check(bytes("bytes_after") < bytes("bytes_before") * 2 / 3, "it should be much smaller");
    assert!(t.read("app").len() < t.read("plain").len());
    same_cubins(t, "plain app");
    t.load("app").expect("answer", "sm_75 sm_80 sm_90");

    // What nvcc writes by default is what the oldest driver of its toolkit reads.
    t.nvcc("launched", "-c -arch=sm_80 -Xfatbin -compress-all");
    let format = |file: &str| {
        t.ok(&format!("objcopy -O binary -j .nv_fatbin {file} code"));
        u16::from_le_bytes(*t.read("code")[FIRST_FLAGS..].first_chunk().unwrap()) & COMPRESSION_FLAGS
    };
    assert!(format("app") != 0 && format("app") == format("launched.o"));
}

fn one_gpu(t: &Bench) {
    three_gpus(t);
    t.ok("nvcc -dlink -Xcompiler -fPIC -gencode=arch=compute_{80\\,code=sm_80,90\\,code=sm_90} answer.o twice.o -o dlink.o");
    let whole = "g++ $FUSE_LD both.o answer.o dlink.o -Wl,--whole-archive libk.a -Wl,--no-whole-archive $CUDART";
    for link in [LINK, whole] {
        t.ok(&format!("CUDALD_ARCH=sm_86 cudald {link} -o app; sha256sum -c sums; cudald check --arch sm_86 app"))
            .rewrite("shrink");
        assert_eq!(images(t, "app"), "sm_80.cubin");
        assert!(t.load("app").expect("answer", "sm_80").whole_program_kernels.contains("seven"));
        // What is left of the relocatable code is a header for each module.
        t.ok("objcopy -O binary -j __nv_relfatbin app code");
        assert_eq!(t.read("code").len(), 2 * 16);
    }
}

fn ptx_stays_where_no_cubin_serves(t: &Bench) {
    three_gpus(t);
    t.host("run.c", "int run(void) { return 1; }");
    t.ok("CUDALD_ARCH='7.5;120' cudald g++ both.o run.o libk.a $CUDART -o app");
    assert_eq!(images(t, "app"), "sm_75.cubin sm_90.ptx");
}

fn a_kernel_without_code_is_an_error(t: &Bench) {
    three_gpus(t);
    let run = t.fails(&format!("CUDALD_ARCH=sm_70,sm_80 cudald {LINK} -o app; [ ! -e app ]"));
    run.says("answer.o has no code for sm_70").check(run.code == Some(1) && !t.path("app").exists(), "it should stop");
}

fn unknown_architecture(t: &Bench) {
    mains(t);
    for link in ["gcc main.o -lcudart", "nvcc main.o"] {
        t.fails(&format!("CUDALD_ARCH=sm_80,sm_99 cudald {link}"))
            .says("sm_99 is no GPU that cudald knows")
            .does_not_say("undefined");
    }
}

fn dry_run_makes_the_same_program(t: &Bench) {
    three_gpus(t);
    let settings = "CUDALD_COMPRESS=1 CUDALD_ARCH=sm_80";
    t.ok(&format!(
        "{settings} cudald {LINK} -o real; {settings} cudald --dry-run {LINK} -o app | tee script; bash -e script"
    ))
    .says("#   bytes_after: ");
    assert_eq!([images(t, "real"), images(t, "app")], ["sm_80.cubin"; 2]);
    for file in ["real", "app"] {
        assert!(t.load(file).expect("answer", "sm_80").whole_program_kernels.contains("seven"));
    }
}

fn compression_by_each_route(t: &Bench) {
    three_gpus(t);
    let by_nvcc = format!("nvcc {THREE} both.o answer.o -L. -lk");
    for (settings, link) in
        [("CUDALD_ENGINE=nvcc", LINK), ("CUDALD_CACHE_SIZE=0", LINK), ("", &by_nvcc), ("", &by_nvcc)]
    {
        t.ok(&format!("{settings} CUDALD_COMPRESS=1 cudald {link} -o app"));
        t.load("app").expect("answer", "sm_75 sm_80 sm_90");
    }
}

fn other_rules_judge_the_inputs_as_given(t: &Bench) {
    t.ok("cp $PROJECT/tests/cuda/{answer.cu,report.h} .; nvcc -dc -arch=sm_80 -Xcompiler -fPIC answer.cu");
    t.rdc("twice");
    mains(t);
    t.ok("nvcc -dlink -arch=sm_80 -Xcompiler -fno-pie answer.o twice.o -o dlink.o");
    let link = "CUDALD_COMPRESS=1 CUDALD_ARCH=sm_80 cudald g++ main.o dlink.o answer.o twice.o $CUDART -o app";
    t.ok(&format!("{link} -pie")).applies("device-link shrink");
    t.load("app").expect("answer", "sm_80");

    t.ok(&format!("{link} -no-pie")).applies("shrink").does_not_say("warning");
    t.ok("nvcc -dc -arch=sm_80 -Xcompiler -fPIC -DSTART=50 answer.cu");
    t.ok(&format!("{link} -no-pie")).applies("stale-device-link shrink").says("older than answer.o");
}

fn a_library_keeps_what_a_later_link_may_claim(t: &Bench) {
    t.nvcc("shop stock", &format!("-dc -Xcompiler -fPIC {THREE}"));
    mains(t);
    let link = "CUDALD_ARCH=sm_80 cudald g++";
    t.ok(&format!("{link} -shared stock.o $CUDART -o libbase.so")).applies("device-link shrink");
    assert_eq!(images(t, "libbase.so"), "sm_80.cubin");
    t.ok(&format!("{link} -shared shop.o ./libbase.so $CUDART -o libmiddle.so"));
    t.ok(&format!("{link} main.o ./libmiddle.so ./libbase.so $CUDART -o app"));
    t.load("app").expect("shop restock", "sm_80");
}

fn compression_is_cached(t: &Bench) {
    t.nvcc_text(
        "table",
        "__device__ int table[400000] = {2}; __global__ void k(int *out) { *out = table[*out]; } int main() {}",
        "-c -arch=sm_80",
    );
    let link = "CUDALD_COMPRESS=1 cudald g++ table.o $CUDART -o";
    t.ok(&format!("{link} one; {link} two; cmp one two; cudald cache")).says("hits       1");
}

/// NVIDIA's fatbins each serve few GPUs, which is no error.
fn vendor_archives_for_one_gpu(t: &Bench) {
    t.gcc("main fft");
    let link = "cudald g++ -fuse-ld=gold main.o fft.o -L$CUDA_LIB -lcufft_static -lculibos $CUDART";
    let run = t.ok(&format!("CUDALD_ARCH=sm_90 {link} -o app; cudald check app"));
    let bytes = |name: &str| run.rewrite("shrink")[name].as_u64().unwrap();
    assert!(bytes("bytes_after") * 3 < bytes("bytes_before"));
    let loaded = t.load("app");
    assert!(loaded.device_links == 1 && loaded.kernels.keys().all(|kernel| loaded.has(kernel, "sm_90")));
}
