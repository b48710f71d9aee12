//! `shared-state`

use crate::harness::{Bench, Test, tests};

pub fn tests() -> Vec<Test> {
    let of_cuda_12 = crate::harness::test("interposed_kernel", interposed_launcher).needs("conda-12.8");
    tests![interposed_launcher, copies_of_nvshmem: "conda-12.8 nvshmem"].into_iter().chain([of_cuda_12]).collect()
}

const PROGRAM: &str = "g++ main.o -Wl,--no-as-needed ./lib1.so ./lib2.so -o app";

fn interposed_launcher(t: &Bench) {
    let source = "template <class T> __global__ void each(T *out) { *out = 1; }
        template <class T> void launch(T *out) { each<<<1, 1>>>(out); }
        void NAME(int *out) { launch(out); }";
    let library = |number: u32, archs: &[u32], flags: &str| {
        let archs: String = archs.iter().map(|arch| format!(" -gencode=arch=compute_{arch},code=sm_{arch}")).collect();
        t.nvcc_text("each", source, &format!("-c -DNAME=run{number}{archs}"));
        t.ok(&format!("g++ -shared each.o {flags} -o lib{number}.so"));
    };
    t.host("main.c", "int main(void) {}");
    for runtime in ["$CUDART", "$CUDA_LIB/libcudart_static.a"] {
        library(1, &[80], runtime);
        library(2, &[90], runtime);
        let warning = "./lib2.so uses the copy in ./lib1.so of ";
        t.ok(&format!("cudald {PROGRAM}")).applies("").says(warning).says("launch<int>").says("no code for sm_90");
        t.ok("LD_BIND_NOW=1 LD_DEBUG=bindings ./app 2>&1 | grep 'lib2.so.* to .*lib1.so.*_Z6launch'");
        t.fails("cudald check app").says(warning);
    }
    library(2, &[90], "$CUDART -Wl,-Bsymbolic-functions");
    t.leaves_alone(PROGRAM, "app");
    t.ok("cudald check app").does_not_say("copy");
    library(2, &[80, 90], "$CUDART");
    t.leaves_alone(PROGRAM, "app");
    t.ok("cudald check app").says("note: ./lib2.so uses the copy");
}

fn copies_of_nvshmem(t: &Bench) {
    let home = "$TOOLKITS/nvshmem/nvidia/nvshmem";
    let source = "#include <nvshmem.h>
        __global__ void NAME(int *out) { *out = nvshmem_my_pe(); }
        void NAME(long, int *out) { START; NAME<<<1, 1>>>(out); }";
    let library = |number: u32, start: &str| {
        let build = format!(
            "nvcc='nvcc -w -arch=sm_90 -Xcompiler -fPIC,-fvisibility=hidden'; device={home}/lib/libnvshmem_device.a
            $nvcc -I{home}/include -DNAME=run{number} '-DSTART={start}' -dc user.cu; $nvcc -dlink user.o $device -o dlink.o
            g++ -shared user.o dlink.o $device {home}/lib/libnvshmem_host.so.3 -Wl,-rpath,{home}/lib,--exclude-libs,ALL $CUDART -o lib{number}.so"
        );
        t.built(&format!("lib{number}.so"), &[("user.cu", source)], &build);
    };
    t.host("main.c", "int main(void) {}");
    library(1, "nvshmem_init()");
    library(2, "");
    t.ok(&format!("cudald {PROGRAM}")).applies("").says("nothing in ./lib2.so calls nvshmem_init");
    t.fails("cudald check app").says("./lib1.so, ./lib2.so each hold a copy of NVSHMEM's state");
    library(2, "nvshmem_init()");
    t.leaves_alone(PROGRAM, "app");
    t.ok("cudald check app").says("each must call nvshmem_init itself");
}
