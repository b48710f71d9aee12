//! The `library-order` rule.

use crate::harness::checks::{cures, leaves_to_linker, prints, rewritten, snapshot, supplied_names};
use crate::harness::{Bench, Test, mock, test};

pub fn tests() -> Vec<Test> {
    let bodies: [(&str, Body); 9] = [
        ("reversed_chain", reversed_chain),
        ("shallow_cycle", shallow_cycle),
        ("deep_cycle", deep_cycle),
        ("cycle_from_inside_a_group", cycle_from_inside_a_group),
        ("no_cycle_where_both_are_repeated", no_cycle_where_both_are_repeated),
        ("other_definitions_still_win", other_definitions_still_win),
        ("user_in_whole_archive", user_in_whole_archive),
        ("system_library_too_early", system_library_too_early),
        ("own_library_too_early", own_library_too_early),
    ];
    let on = |linker| bodies.map(|(name, body)| test(format!("{name}::{linker}"), body).needs(&format!("ld.{linker}")));
    ["bfd", "gold"].into_iter().flat_map(on).collect()
}

type Body = fn(&Bench);

const GCC: &str = "gcc $FUSE_LD -Lcuda/lib -o app";

fn reversed_chain(t: &Bench) {
    mock::toolkit(t);
    mock::object(t, "main", "main=cublasCreate+cudaMalloc");
    let link = format!("{GCC} -lcudart_static -lculibos -lcublasLt_static -lcublas_static main.o");
    let run = cures(t, &link, "cublasCreate");
    snapshot(t, "reversed_chain", run.applies("library-order"));
    prints(t, 1113);
    t.loses_nothing(
        "app",
        "gcc $FUSE_LD -Lcuda/lib main.o -lcublas_static -lcublasLt_static -lculibos -lcudart_static",
    );
}

/// cuBLAS and cublasLt call each other `depth` times.
fn circular(t: &Bench, depth: u32) {
    let outer = (0..depth).map(|n| format!("cublasStep{n}=1+cublasLtStep{n} "));
    let inner = (0..depth).map(|n| format!("cublasLtStep{n}=1+cublasStep{} ", n + 1));
    mock::archive(t, "cuda/lib/libcublas_static.a", &format!("{} cublasStep{depth}=1", outer.collect::<String>()));
    mock::archive(t, "cuda/lib/libcublasLt_static.a", &inner.collect::<String>());
    mock::object(t, "main", "main=cublasStep0");
}

fn shallow_cycle(t: &Bench) {
    circular(t, 1);
    let run = cures(t, &format!("{GCC} main.o -lcublas_static -lcublasLt_static"), "cublasStep1");
    run.says("repeated").check(run.rewrites().len() == 1, "one repetition is enough");
    prints(t, 3);
}

fn deep_cycle(t: &Bench) {
    circular(t, 4);
    mock::archive(t, "cuda/lib/libculibos.a", "culibosInit=10");
    let run = cures(t, &format!("{GCC} main.o -lcublas_static -lcublasLt_static -lculibos"), "cublasStep1");
    snapshot(t, "deep_cycle", &run);
    prints(t, 9);
}

fn cycle_from_inside_a_group(t: &Bench) {
    circular(t, 4);
    let link = format!("{GCC} main.o -lcublas_static -Wl,--start-group -lcublasLt_static -Wl,--end-group");
    assert_eq!(cures(t, &link, "cublasStep1").rewrites().len(), 1);
    prints(t, 9);
}

fn no_cycle_where_both_are_repeated(t: &Bench) {
    mock::toolkit(t);
    mock::object(t, "main", "main=cublasLtCreate+cudaMalloc");
    let link = format!("{GCC} -lcudart_static -lcublasLt_static main.o -lcudart_static -lcublasLt_static -lculibos");
    assert_eq!(supplied_names(t, cures(t, &link, "cudaFree").does_not_say("grouped")), "libcudart_static.a");
    prints(t, 113);
}

/// Directly after main.o, the runtime would supply `cudaFree` too.
fn other_definitions_still_win(t: &Bench) {
    mock::runtime(t, "cuda", 12);
    mock::archive(t, "libtracing.a", "cudaFree=50");
    mock::object(t, "main", "main=cudaMalloc+cudaFree");
    let run = cures(t, &format!("{GCC} -lcudart_static main.o libtracing.a"), "cudaMalloc");
    assert!(rewritten(t, &run).contains("main.o libtracing.a cuda/lib/libcudart_static.a"));
    prints(t, 51);
}

fn user_in_whole_archive(t: &Bench) {
    mock::archive(t, "cuda/lib/libcudart_static.a", "cudaMalloc=1 cudaBroken=nowhere");
    mock::archive(t, "libmain.a", "main=cudaMalloc");
    cures(t, &format!("{GCC} -lcudart_static -Wl,--whole-archive libmain.a -Wl,--no-whole-archive"), "cudaMalloc");
    prints(t, 1);
}

fn system_library_too_early(t: &Bench) {
    t.host("curand.c", "double cbrt(double); volatile double x = 27; int curandRoot(void) { return cbrt(x) + .5; }");
    mock::object(t, "main", "main=curandRoot");
    t.ok("mkdir -p cuda/lib; ar rcs cuda/lib/libcurand_static.a curand.o");
    cures(t, &format!("{GCC} -static main.o -lm -lcurand_static"), "cbrt").applies("library-order");
    prints(t, 3);
}

/// That its user has device code does not make it CUDA's.
fn own_library_too_early(t: &Bench) {
    t.nvcc_text("main", "extern \"C\" int helper(); __global__ void k() {} int main() { return helper(); }", "-c");
    mock::archive(t, "libhelper.a", "helper=0");
    leaves_to_linker(t, "g++ $FUSE_LD libhelper.a main.o $CUDART -o app", "helper");
    if t.linker == "bfd" {
        mock::shared(t, "libhelper.so", "helper=0", "");
        leaves_to_linker(t, "g++ -Wl,--as-needed libhelper.so main.o $CUDART -o app", "helper");
    }
}
