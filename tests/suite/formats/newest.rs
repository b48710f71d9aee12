//! Concatenated entries, Tile IR and relocatable PTX, at every reader.

use super::fatbins::agrees_with_cuobjdump;
use crate::harness::samples::{DLINK, NVCC, mains, sass};
use crate::harness::{Bench, Test, tests};

pub fn tests() -> Vec<Test> {
    tests![
        concatenated_links: "pip-13.5",
        concatenated_code_is_checked: "pip-13.5",
        concatenated_code_is_pruned: "pip-13.5",
        concatenated_code_keys_the_cache: "pip-13.5",
        tile_kernels_beside_a_module: "pip-newest",
        tile_ir_alone: "pip-newest",
        tile_cubins_serve_one_gpu: "pip-newest",
        relocatable_ptx_is_kept: "pip-13.5",
    ]
}

const LINK: &str = "g++ main.o answer.o twice.o $CUDART -o app";

fn flags() -> String {
    format!("--concat -Xfatbin=-compress-all {}", sass("80 90"))
}

fn concatenated_modules(t: &Bench) {
    t.nvcc("answer twice", &format!("-dc {}", flags()));
    t.ok("cuobjdump answer.o").says("concatenated");
    mains(t);
}

fn concatenated_links(t: &Bench) {
    concatenated_modules(t);
    assert_eq!(agrees_with_cuobjdump(t, "answer.o"), "sm_80 sm_90");
    t.leaves_alone(&format!("{NVCC} {} -dlink answer.o twice.o -o dlink.o", flags()), "dlink.o");
    t.ok("cuobjdump dlink.o").says("concatenated");
    t.leaves_alone(&format!("{LINK} dlink.o"), "app");

    t.fails(LINK).says("__cudaRegisterLinkedBinary");
    t.ok(&format!("cudald {LINK}")).applies("device-link");
    t.load("app").expect("answer", "sm_80 sm_90");
    t.loses_nothing("app", "g++ main.o answer.o twice.o dlink.o $CUDART");
}

fn concatenated_code_is_checked(t: &Bench) {
    t.nvcc("seven", &format!("-c {}", flags()));
    t.ok("g++ -shared seven.o $CUDART -o libseven.so; cudald check --arch sm_86 libseven.so").says("sm_80");
    t.fails("cudald check --arch sm_75 libseven.so").says("sm_75").does_not_say("no device code");
}

fn concatenated_code_is_pruned(t: &Bench) {
    t.nvcc("seven", &format!("-c {}{}", flags(), sass("86")));
    for gpus in ["sm_80 sm_90", "sm_86"] {
        let list = gpus.replace(' ', ",");
        t.ok(&format!("CUDALD_ARCH={list} cudald g++ -shared seven.o $CUDART -o libseven.so")).applies("shrink");
        assert_eq!(agrees_with_cuobjdump(t, "libseven.so"), gpus);
        t.ok(&format!("g++ -shared seven.o $CUDART -o whole.so; cudald shrink --arch {list} whole.so libseven.so"));
        assert_eq!(agrees_with_cuobjdump(t, "libseven.so"), gpus);
    }
}

/// The modules differ in the second of their concatenated images only.
fn concatenated_code_keys_the_cache(t: &Bench) {
    concatenated_modules(t);
    let twice = |factor: u32| format!("__device__ int twice(int x) {{ return {factor} * x; }}");
    let compile = |factor: u32| {
        t.write("twice.cu", format!("#if __CUDA_ARCH__ < 900\n{}\n#else\n{}\n#endif", twice(2), twice(factor)));
        t.ok(&format!("nvcc -dc {} twice.cu", flags()));
    };
    compile(2);
    t.ok(&format!("cudald {LINK}"));
    compile(3);
    t.ok(&format!("cudald {LINK}; mv app warm; cudald cache clear; cudald {LINK}; cmp warm app"));
}

/// nvcc puts `tiled` into a finished fatbin of its own, even under `-dc`.
const TILE_SOURCE: &str = r#"#include <cuda_tile.h>
    extern "C" __tile_global__ void tiled(int *out) { *out = 42; }
    extern "C" __global__ void plain(int *out) { *out = 1; }
    extern "C" int run() { tiled<<<1, 1>>>(nullptr); plain<<<1, 1>>>(nullptr); return 0; }"#;
const TILE: &str = "-std=c++20 --enable-tile";

fn tile_kernels_beside_a_module(t: &Bench) {
    t.nvcc_text("tile", TILE_SOURCE, &format!("-dc {TILE} -arch=sm_90 {}", sass("80")));
    mains(t);
    assert_eq!(agrees_with_cuobjdump(t, "tile.o"), "compute_90 sm_80 sm_80 sm_90 sm_90 tile_90");
    let link = "g++ main.o tile.o $CUDART -o app";
    t.leaves_alone(&format!("{NVCC} {} -dlink tile.o -o dlink.o", sass("80 90")), "dlink.o");
    t.leaves_alone(&format!("{link} dlink.o"), "app");

    t.fails(link).says("__cudaRegisterLinkedBinary");
    t.ok(&format!("cudald {link}")).applies("device-link");
    t.loses_nothing("app", "g++ main.o tile.o dlink.o $CUDART");
    t.ok("cudald check --arch sm_80 app").says("tile_90");

    for shrink in
        ["mv app whole; cudald shrink --arch sm_90 --compress whole app", &format!("CUDALD_ARCH=sm_90 cudald {link}")]
    {
        t.ok(shrink);
        assert!(!agrees_with_cuobjdump(t, "app").contains("sm_80"));
        let loaded = t.load_whole("app");
        assert!(loaded.expect("plain", "sm_90").whole_program_code["tiled"].contains("sm_90"), "{loaded:?}");
    }
}

/// The driver compiles it for any later GPU.
fn tile_ir_alone(t: &Bench) {
    t.nvcc_text("tile", TILE_SOURCE, &format!("-c {TILE} --tile-only -gencode=arch=compute_90,code=compute_90"));
    let link = "g++ -shared tile.o $CUDART -o libtile.so";
    t.leaves_alone(link, "libtile.so");
    t.ok("cudald check --arch sm_100 libtile.so").says("tile_90");
    t.fails("cudald check --arch sm_80 libtile.so").says("sm_80");
    t.ok(&format!("CUDALD_ARCH=sm_100 CUDALD_COMPRESS=1 cudald {link}"));
    assert_eq!(agrees_with_cuobjdump(t, "libtile.so"), "tile_90");
}

/// nvcc labels the cubin sm_100, though it is for sm_100a. The rest of the family needs the Tile IR.
fn tile_cubins_serve_one_gpu(t: &Bench) {
    t.nvcc_text("tile", TILE_SOURCE, &format!("-c {TILE} --tile-only -arch=sm_100"));
    t.ok("cuobjdump -lelf tile.o").says(".sm_100a.cubin");
    t.ok("CUDALD_ARCH=sm_103 cudald g++ -shared tile.o $CUDART -o libtile.so");
    assert_eq!(agrees_with_cuobjdump(t, "libtile.so"), "tile_100");
}

/// The device link then has the PTX of each module, and the driver needs all of it.
fn relocatable_ptx_is_kept(t: &Bench) {
    t.rdc("answer twice");
    t.ok(&format!("{DLINK} --relocatable-ptx answer.o twice.o -o dlink.o"));
    assert_eq!(agrees_with_cuobjdump(t, "dlink.o"), "compute_80 compute_80 sm_80");
    mains(t);
    t.leaves_alone(&format!("{LINK} dlink.o"), "app");
    t.ok(&format!("CUDALD_ARCH=sm_80 cudald {LINK} dlink.o"));
    assert_eq!(t.ok("cuobjdump app").stdout.matches("relocatable ptx").count(), 2);
}
