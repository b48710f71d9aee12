//! What cudald says of device code that no link can mend.

use crate::harness::samples::{NVCC, mains, vendor};
use crate::harness::{Bench, Test, tests};

pub fn tests() -> Vec<Test> {
    tests![
        no_common_architecture,
        undefined_device_function,
        defined_twice,
        callee_needs_more_registers,
        defined_only_in_a_shared_library,
        defined_without_rdc,
        defined_for_the_host_only,
        clashing_module_ids: "full",
        damaged_fatbin,
        failing_nvlink: "pip-13.0",
        toolkit_older_than_an_object: "conda-12.8 conda-12.1",
        dropped_architecture: "conda-12.8 conda-13.2",
    ]
}

/// Shows that cudald stops the link of `inputs`, with the message in the snapshot `name`.
#[track_caller]
fn explains(t: &Bench, name: &str, environment: &str, inputs: &str) {
    let run = t.fails(&format!("{environment} cudald g++ {inputs} $CUDART -o app"));
    t.snapshot(name, &run.applies("").message());
    assert!(!t.path("app").exists());
}

fn no_common_architecture(t: &Bench) {
    t.nvcc("answer", "-dc -gencode=arch=compute_80,code=sm_80");
    t.nvcc("twice", "-dc -arch=sm_90");
    mains(t);
    t.ok("ar rcs libtwice.a twice.o");
    explains(t, "no_common_architecture", "", "main.o answer.o libtwice.a");
}

fn undefined_device_function(t: &Bench) {
    vendor(t);
    t.ok("ar d libvendor.a twice.o");
    explains(t, "undefined_device_function", "", "main.o libvendor.a");
}

fn callee_needs_more_registers(t: &Bench) {
    let hungry = "__device__ float hungry(volatile float *at) {
        float kept[64], sum = 0;
        _Pragma(\"unroll\") for (int i = 0; i < 64; i++) kept[i] = at[i];
        _Pragma(\"unroll\") for (int i = 0; i < 64; i++) at[i] = sum = sum * kept[63 - i] + kept[i];
        return sum;
    }";
    let bounded = "extern __device__ float hungry(volatile float *);
        __global__ void __launch_bounds__(1024, 2) bounded(float *at) { *at = hungry(at); }
        extern \"C\" int run() { bounded<<<1, 1>>>(0); return 0; }";
    t.nvcc_text("hungry", hungry, "-dc -arch=sm_80");
    t.nvcc_text("bounded", bounded, "-dc -arch=sm_80");
    mains(t);
    t.fails("cudald g++ main.o bounded.o hungry.o $CUDART")
        .says("bounded(float*) in bounded.o may use 32, and calls hungry(")
        .says("compile hungry.o with -maxrregcount=32");
    for option in ["", "-dlink"] {
        t.fails(&format!("cudald {NVCC} -arch=sm_80 {option} main.o bounded.o hungry.o")).says("-maxrregcount=32");
    }
    t.nvcc_text("hungry", hungry, "-dc -arch=sm_80 -maxrregcount=32");
    t.ok("cudald g++ main.o bounded.o hungry.o $CUDART -o app");
}

fn defined_twice(t: &Bench) {
    vendor(t);
    t.nvcc_text("again", "__device__ int twice(int x) { return x + x; }", "-dc -arch=sm_80");
    explains(t, "defined_twice", "", "main.o answer.o twice.o again.o");
}

fn defined_only_in_a_shared_library(t: &Bench) {
    vendor(t);
    t.ok("cudald g++ -shared twice.o $CUDART -o libtwice.so");
    explains(t, "defined_only_in_a_shared_library", "", "main.o answer.o libtwice.so");
}

fn defined_without_rdc(t: &Bench) {
    t.rdc("answer");
    t.nvcc("twice", "-c -arch=sm_80");
    mains(t);
    explains(t, "defined_without_rdc", "", "main.o answer.o twice.o");
}

fn defined_for_the_host_only(t: &Bench) {
    vendor(t);
    t.host("host.cpp", "int twice(int x) { return 2 * x; }");
    explains(t, "defined_for_the_host_only", "", "main.o answer.o host.o");
}

fn clashing_module_ids(t: &Bench) {
    mains(t);
    t.host("run.c", "int run(void) { return 1; }");
    t.ok("for n in 1 2; do
        echo \"static __global__ void kernel() {} static int go = (kernel<<<$n, 1>>>(), 0);\" > same.cu
        nvcc -dc -arch=sm_80 -Xcompiler -frandom-seed=1 $(nvcc --help | grep -q -- --frandom-seed && echo -frandom-seed=1) same.cu -o $n.o
    done");
    let run = t.fails("cudald g++ main.o run.o 1.o 2.o $CUDART -o app");
    run.says("1.o and 2.o have the same module id").says("-frandom-seed");
}

fn damaged_fatbin(t: &Bench) {
    vendor(t);
    let mut object = t.read("twice.o");
    let magic = memchr::memmem::find(&object, &0xBA55_ED50_u32.to_le_bytes()).unwrap();
    object[magic + 8..magic + 16].fill(0xff);
    t.write("twice.o", object);
    explains(t, "damaged_fatbin", "", "main.o answer.o twice.o");
}

fn failing_nvlink(t: &Bench) {
    vendor(t);
    t.ok("cp -rs $CUDA broken; cp --remove-destination $CUDA/bin/nvcc broken/bin; rm broken/bin/nvlink");
    t.write("broken/bin/nvlink", "#!/bin/sh\necho \"nvlink fatal : out of memory in 'm0.o'\" >&2; exit 1");
    t.ok("chmod +x broken/bin/nvlink");
    for engine in ["direct", "nvcc"] {
        let run =
            t.fails(&format!("CUDALD_ENGINE={engine} CUDALD_TOOLKIT=broken cudald g++ main.o libvendor.a $CUDART"));
        run.says("the device link of libvendor.a(").says("out of memory in 'libvendor.a(").says("broken/bin/nvcc");
    }
}

fn toolkit_older_than_an_object(t: &Bench) {
    vendor(t);
    t.ok("rm twice.o; ar d libvendor.a twice.o unused.o; $TOOLKITS/conda-12.1/bin/nvcc -dc -arch=sm_80 $PROJECT/tests/cuda/twice.cu");
    explains(t, "toolkit_older_than_an_object", "CUDALD_TOOLKIT=$TOOLKITS/conda-12.1", "main.o twice.o libvendor.a");
}

fn dropped_architecture(t: &Bench) {
    t.nvcc("answer twice", "-dc -gencode=arch=compute_70,code=sm_70");
    mains(t);
    explains(t, "dropped_architecture", "CUDALD_TOOLKIT=$TOOLKITS/conda-13.2", "main.o answer.o twice.o");
}
