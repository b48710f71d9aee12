//! Modules that have no device link.

use crate::harness::samples::{mains, vendor};
use crate::harness::{Bench, Test, full_only, on_each_linker, on_each_toolkit, tests};
use serde_json::json;

pub fn tests() -> Vec<Test> {
    let mut all = tests![
        static_runtime,
        members_of_one_name,
        member_after_a_text_file,
        device_needs_pull_host_needs,
        variables_across_files,
        unlaunched_kernel_may_lack_symbols,
        partial_link_is_left_alone,
        merged_with_a_whole_program,
        narrowest_common_architecture,
        unrelated_modules_get_their_own_architectures,
        ptx_serves_later_architectures,
        lto_member_only_device_code_needs: "full",
        debug_code_stays_debuggable,
        covered_modules_are_left_alone,
        static_executable,
        healthy_links_start_no_process: "strace",
        family_suffix: "conda-13.2",
        static_cufft: "conda-12.8",
        nvshmem: "conda-12.8 nvshmem",
    ];
    for (name, body) in [
        ("vendor_archive", vendor_archive as fn(&Bench)),
        ("shared_library", shared_library),
        ("dynamic_parallelism", dynamic_parallelism),
        ("merged_objects", merged_objects),
        ("kernel_launched_from_plain_cxx", kernel_launched_from_plain_cxx),
        ("healthy_links", healthy_links),
    ] {
        all.extend(on_each_linker(name, body));
        // The usual toolkit has had its turn, with each linker.
        all.extend(on_each_toolkit(name, body).into_iter().skip(1));
    }
    all.extend(on_each_toolkit("device_lto", device_lto));
    all.extend(full_only(on_each_toolkit("architecture_suffix", architecture_suffix)));
    all.extend(on_each_linker("ways_to_name_an_archive", ways_to_name_an_archive));
    all
}

/// Shows that `link` fails for want of a device link, and has cudald make `app` of it.
#[track_caller]
fn mend(t: &Bench, link: &str) -> serde_json::Value {
    t.fails(&format!("{link} -o app")).says("__cudaRegisterLinkedBinary");
    let run = t.ok(&format!("cudald {link} -o app"));
    run.applies("device-link").check(run.stderr.lines().count() == run.rewrites().len(), "one line for each rewrite");
    run.rewrite("device-link").clone()
}

/// As in PhantomFHE: a host program takes a prebuilt archive of relocatable device code.
fn vendor_archive(t: &Bench) {
    vendor(t);
    let rewrite = mend(t, "g++ $FUSE_LD main.o libvendor.a $CUDART");
    assert_eq!(rewrite["modules"].as_array().unwrap().len(), 2);
    assert_eq!(rewrite["device_only"], json!(["libvendor.a(twice.o)"]));
    assert!(!t.load("app").expect("answer", "sm_80").kernels.contains_key("unused"));
}

/// As in sixtracklib: the library links, and every program that uses it fails.
fn shared_library(t: &Bench) {
    vendor(t);
    let library = "g++ $FUSE_LD -shared answer.o twice.o $CUDART -o libanswer.so";
    let program = "g++ $FUSE_LD main.o ./libanswer.so -o app";
    t.ok(library);
    t.fails(&format!("{program}; LD_BIND_NOW=1 ./app")).says("__cudaRegisterLinkedBinary");
    t.ok(&format!("cudald {library}")).applies("device-link");
    t.ok("nm -D libanswer.so").does_not_say("__cudaRegisterLinkedBinary");
    t.leaves_alone(program, "app");
    t.load("app").expect("answer", "sm_80");
}

fn dynamic_parallelism(t: &Bench) {
    t.rdc("parent");
    mains(t);
    mend(t, "g++ $FUSE_LD main.o parent.o $CUDART");
    t.load("app").expect("parent child", "sm_80");
}

/// nvlink reads only the first module of an `ld -r` output.
fn merged_objects(t: &Bench) {
    t.rdc("answer twice seven");
    mains(t);
    t.ok("ld -r answer.o twice.o seven.o -o merged.o");
    mend(t, "g++ $FUSE_LD both.o merged.o $CUDART");
    t.load("app").expect("answer seven", "sm_80");
}

fn merged_with_a_whole_program(t: &Bench) {
    t.rdc("answer twice");
    t.nvcc("seven", "-c -arch=sm_80");
    mains(t);
    t.ok("nvcc -dlink -arch=sm_80 answer.o twice.o -o dlink.o");
    for objects in ["answer.o seven.o", "seven.o answer.o"] {
        t.ok(&format!("ld -r {objects} -o merged.o"));
        let link = "g++ both.o merged.o twice.o $CUDART";
        mend(t, link);
        let loaded = t.load("app");
        loaded.expect("answer", "sm_80");
        assert!(loaded.whole_program_kernels.contains("seven"));
        t.loses_nothing("app", &format!("{link} dlink.o"));
    }
}

fn kernel_launched_from_plain_cxx(t: &Bench) {
    t.rdc("launched");
    mains(t);
    t.ok("g++ -I $CUDA_INCLUDE -c $PROJECT/tests/cuda/launcher.cpp");
    mend(t, "g++ $FUSE_LD main.o launcher.o launched.o $CUDART");
    t.load("app").expect("launched", "sm_80");
}

fn healthy_links(t: &Bench) {
    t.nvcc("seven", "-c -arch=sm_80");
    vendor(t);
    t.host("run.c", "int run(void) { return 1; }");
    t.ok("nvcc -dlink -arch=sm_80 -Xcompiler -fPIC answer.o twice.o -o dlink.o");
    for inputs in ["main.o run.o", "both.o run.o seven.o $CUDART", "both.o seven.o dlink.o libvendor.a $CUDART"] {
        t.leaves_alone(&format!("g++ $FUSE_LD {inputs} -o app"), "app");
        t.leaves_alone(&format!("g++ $FUSE_LD -shared {inputs} -o lib.so"), "lib.so");
    }
    // No member is pulled, so the archive's modules are none of cudald's business.
    t.leaves_alone("g++ $FUSE_LD main.o run.o libvendor.a -o app", "app");
}

fn healthy_links_start_no_process(t: &Bench) {
    vendor(t);
    t.host("run.c", "int run(void) { return 1; }");
    t.ok("nvcc -dlink -arch=sm_80 answer.o twice.o -o dlink.o");
    for inputs in ["run.o", "dlink.o libvendor.a $CUDART"] {
        let starts = |link: &str| {
            let trace =
                t.ok(&format!("strace -f -qq -e trace=clone,clone3,fork,vfork -e signal=none {link} main.o {inputs}"));
            trace
                .stderr
                .lines()
                .filter(|line| line.contains('(') && !line.contains("CLONE_THREAD") && !line.contains("resumed"))
                .count()
        };
        let plain = starts("g++");
        assert!(plain > 0 && starts("cudald g++") == plain, "{inputs}");
    }
}

fn static_runtime(t: &Bench) {
    t.rdc("managed twice");
    mains(t);
    mend(t, "g++ main.o managed.o twice.o $CUDA_LIB/libcudart_static.a");
    assert!(t.load("app").expect("managed", "sm_80").variables.contains("shared_value"));
}

fn static_executable(t: &Bench) {
    vendor(t);
    t.ok("cudald g++ -static main.o libvendor.a -o app").applies("missing-library device-link");
    assert!(t.entries("app")["answer"].contains("sm_80"));
}

fn ways_to_name_an_archive(t: &Bench) {
    vendor(t);
    t.write("libscript.so", "/* a script */ GROUP ( -lvendor )");
    t.write("inner.rsp", "-L.\n'-lvendor'");
    t.write("outer.rsp", "-Wl,-Bstatic @inner.rsp -Wl,-Bdynamic");
    t.ok("ar rcsT libthin.a answer.o twice.o unused.o; ar rcs libtwice.a twice.o; ar rcs libanswer.a answer.o");
    let mut ways = vec![
        "-L. -lvendor",
        "-L. -l:libvendor.a",
        "-L. -lscript",
        "libthin.a",
        "@outer.rsp",
        "libtwice.a libanswer.a",
        "-Wl,--start-group libtwice.a libanswer.a -Wl,--end-group",
        "-Wl,--push-state,--whole-archive libanswer.a -Wl,--pop-state libvendor.a",
    ];
    ways.extend((t.linker != "bfd").then_some("-Wl,--start-lib unused.o twice.o answer.o -Wl,--end-lib"));
    for way in ways {
        let rewrite = mend(t, &format!("g++ $FUSE_LD main.o {way} $CUDART"));
        assert_eq!(rewrite["modules"].as_array().unwrap().len(), 2, "{way}");
        t.load("app").expect("answer", "sm_80");
    }
}

fn members_of_one_name(t: &Bench) {
    vendor(t);
    t.ok("mkdir a b; cp answer.o a/x.o; cp twice.o b/x.o; ar qcs libsame.a a/x.o b/x.o");
    mend(t, "g++ main.o libsame.a $CUDART");
    t.load("app").expect("answer", "sm_80");
}

/// nvlink stops reading an archive there.
fn member_after_a_text_file(t: &Bench) {
    vendor(t);
    t.ok("echo notes > notes.txt; ar rcs libmixed.a notes.txt answer.o twice.o");
    mend(t, "g++ main.o libmixed.a $CUDART");
    t.load("app").expect("answer", "sm_80");
}

/// A member that device code pulls has host code, which pulls a further module.
fn device_needs_pull_host_needs(t: &Bench) {
    t.rdc("answer seven");
    let source = "extern \"C\" int run_seven(); int host() { return run_seven(); } __device__ int twice(int x) { return 2 * x; }";
    t.nvcc_text("chain", source, "-dc -arch=sm_80");
    mains(t);
    t.ok("ar rcs libchain.a seven.o chain.o answer.o");
    mend(t, "g++ main.o libchain.a $CUDART");
    t.load("app").expect("answer seven", "sm_80");
}

fn variables_across_files(t: &Bench) {
    t.rdc("reader variables");
    mains(t);
    t.ok("ar rcs libvariables.a variables.o");
    mend(t, "g++ main.o reader.o libvariables.a $CUDART");
    assert!(t.load("app").expect("reader", "sm_80").variables.contains("bonus"));
}

/// nvcc links this, so cudald must.
fn unlaunched_kernel_may_lack_symbols(t: &Bench) {
    vendor(t);
    t.nvcc_text("two", "#include \"answer.cu\"\n#include \"unused.cu\"", "-dc -arch=sm_80");
    t.ok("nvcc -dlink -arch=sm_80 two.o twice.o");
    mend(t, "g++ main.o two.o twice.o $CUDART");
    t.load("app").expect("answer", "sm_80");
}

fn partial_link_is_left_alone(t: &Bench) {
    t.rdc("answer twice");
    t.leaves_alone("ld -r answer.o twice.o -o merged.o", "merged.o");
    t.leaves_alone("g++ -r answer.o twice.o -o merged.o", "merged.o");
}

fn sass(archs: &str) -> String {
    archs.split(' ').fold("-dc".into(), |flags, arch| format!("{flags} -gencode=arch=compute_{arch},code=sm_{arch}"))
}

/// sm_80 code serves sm_86, but nothing here serves sm_75 or sm_90.
fn narrowest_common_architecture(t: &Bench) {
    t.nvcc("answer", &sass("75 80"));
    t.nvcc("twice", &sass("86 90"));
    mains(t);
    mend(t, "g++ main.o answer.o twice.o $CUDART");
    t.load("app").expect("answer", "sm_86");
}

fn unrelated_modules_get_their_own_architectures(t: &Bench) {
    t.nvcc("answer twice", &sass("80"));
    t.nvcc("seven", &sass("90"));
    mains(t);
    mend(t, "g++ both.o answer.o twice.o seven.o $CUDART");
    assert_eq!(t.load("app").expect("answer", "sm_80").expect("seven", "sm_90").device_links, 2);
}

fn ptx_serves_later_architectures(t: &Bench) {
    t.nvcc("answer", &sass("90"));
    t.nvcc("twice", "-dc -gencode=arch=compute_80,code=compute_80");
    mains(t);
    mend(t, "g++ main.o answer.o twice.o $CUDART");
    t.load("app").expect("answer", "sm_90");
}

fn architecture_suffix(t: &Bench) {
    t.nvcc("answer", &sass("90a"));
    t.nvcc("twice", &sass("90"));
    mains(t);
    assert_eq!(mend(t, "g++ main.o answer.o twice.o $CUDART")["architectures"], json!(["sm_90a"]));
    t.load("app").expect("answer", "sm_90a");
}

fn family_suffix(t: &Bench) {
    t.nvcc("answer twice", &sass("100f"));
    mains(t);
    assert_eq!(mend(t, "g++ main.o answer.o twice.o $CUDART")["architectures"], json!(["sm_100f"]));
    assert_eq!(t.load("app").kernels["answer"].len(), 1);
}

const LTO: &str = "-dc -gencode=arch=compute_80,code=lto_80";

fn device_lto(t: &Bench) {
    t.nvcc("answer twice", LTO);
    t.rdc("seven");
    mains(t);
    mend(t, "g++ both.o answer.o twice.o seven.o $CUDART");
    t.load("app").expect("answer seven", "sm_80");
}

/// LTO IR has no symbol table that cudald can read.
fn lto_member_only_device_code_needs(t: &Bench) {
    t.nvcc("answer twice unused", LTO);
    mains(t);
    t.ok("ar rcs libvendor.a answer.o twice.o unused.o");
    assert_eq!(mend(t, "g++ main.o libvendor.a $CUDART")["device_only"], json!(["libvendor.a(twice.o)"]));
    t.load("app").expect("answer", "sm_80");
}

fn debug_code_stays_debuggable(t: &Bench) {
    t.nvcc("answer twice", "-dc -G -arch=sm_80");
    mains(t);
    mend(t, "g++ main.o answer.o twice.o $CUDART");
    t.load("app").expect("answer", "sm_80");
    t.ok("cuobjdump -xelf all ../record/1.fatbin; readelf -SW *.cubin").says(".debug_info");
}

fn covered_modules_are_left_alone(t: &Bench) {
    vendor(t);
    t.rdc("seven");
    t.ok("nvcc -dlink -arch=sm_80 seven.o -o dlink.o");
    let rewrite = mend(t, "g++ both.o dlink.o seven.o libvendor.a $CUDART");
    assert!(!rewrite["modules"].to_string().contains("seven") && rewrite["replaced"].is_null());
    assert_eq!(t.load("app").expect("answer seven", "sm_80").device_links, 2);
}

fn static_cufft(t: &Bench) {
    mains(t);
    t.ok("gcc -I $CUDA_INCLUDE -c $PROJECT/tests/cuda/fft.c");
    mend(t, "gcc main.o fft.o -L$CUDA_LIB -lcufft_static -lculibos $CUDART -lstdc++ -lm");
    let loaded = t.load("app");
    assert!(loaded.device_links == 1 && loaded.kernels.keys().all(|kernel| loaded.has(kernel, "sm_80")));
}

fn nvshmem(t: &Bench) {
    let source = "#include <nvshmem.h>\n\
        extern \"C\" __global__ void put(int *to) { nvshmem_int_p(to, 42, nvshmem_my_pe()); }\n\
        extern \"C\" int run() { nvshmem_init(); put<<<1, 1>>>((int *)nvshmem_malloc(4)); return 0; }";
    t.nvcc_text("put", source, "-dc -arch=sm_80 -I $TOOLKITS/nvshmem/nvidia/nvshmem/include");
    mains(t);
    let lib = "$TOOLKITS/nvshmem/nvidia/nvshmem/lib";
    let link = format!(
        "g++ main.o put.o {lib}/libnvshmem_device.a {lib}/libnvshmem_host.so.3 -Wl,-rpath,{lib} $CUDART -o app"
    );
    t.fails(&link).says("__cudaRegisterLinkedBinary");
    // NVSHMEM may be compiled by a later release than the test's, and then cudald must find one.
    t.ok(&format!("PATH=$PATH:$TOOLKITS/conda-13.2/bin cudald {link}")).rewrite("device-link");
    assert!(t.load("app").has("put", "sm_80"));
}
