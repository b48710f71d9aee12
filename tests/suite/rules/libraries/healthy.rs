//! Lines that work, or that are incomplete on purpose, and that cudald must leave as they are.

use crate::harness::checks::{MOCK_DIRS, leaves_alone};
use crate::harness::{Bench, Test, mock, on_each_linker, tests};

pub fn tests() -> Vec<Test> {
    let mut all = tests![healthy_links_start_no_toolkit_program, look_alikes_with_a_real_toolkit];
    all.extend(on_each_linker("working_lines", working_lines));
    all.extend(on_each_linker("incomplete_on_purpose", incomplete_on_purpose));
    all.extend(on_each_linker("look_alikes", look_alikes));
    all.extend(on_each_linker("working_lines_with_a_real_toolkit", working_lines_with_a_real_toolkit));
    all
}

#[track_caller]
fn all_left_alone(t: &Bench, compiler: &str, lines: &[&str]) {
    for line in lines {
        leaves_alone(t, &format!("{compiler} $FUSE_LD -Wl,--as-needed {line} -o out"), "out");
    }
}

fn working_lines(t: &Bench) {
    mock::toolkit(t);
    mock::driver(t, "cuda", "cuInit=1");
    mock::object(t, "main", "main=cublasCreate+cudaMalloc");
    mock::object(t, "plain", "main=0");
    mock::object(t, "user", "work=cudaMalloc");
    mock::shared(t, "libvendor.so", "vendor=cudaFree", &format!("{MOCK_DIRS} -lcudart"));
    t.write("libgpu.so", "GROUP(-lcudart_static -lculibos -lcublasLt_static -lcublas_static)");
    t.write("arguments", "main.o -lcublas -lcudart");
    let lines = [
        "main.o -lcublas -lcudart",
        "main.o -lcudart -lcublas -Lcuda/lib/stubs -lcuda",
        "main.o -lcublas -lcudart_static",
        "main.o -lcublas_static -lcublasLt_static -lculibos -lcudart",
        "main.o -lcublas_static -lcublasLt_static -lculibos -lcudart_static -static",
        "main.o -Wl,-\\( -lcudart_static -lculibos -lcublasLt_static -lcublas_static -Wl,-\\)",
        "-Wl,--whole-archive -lcudart_static -Wl,--no-whole-archive main.o -lcublas",
        "-Wl,--no-as-needed -lcudart -lcublas main.o",
        "-lcudart main.o -lcublas -lcudart",
        "main.o libgpu.so",
        "-Wl,@arguments",
        "plain.o -lcublas -lcudart -lcublas_static",
        "-shared user.o -lcudart -Wl,-z,defs",
        "-shared user.o -Wl,--no-as-needed libvendor.so",
    ];
    all_left_alone(t, &format!("gcc {MOCK_DIRS}"), &lines);
}

fn incomplete_on_purpose(t: &Bench) {
    mock::toolkit(t);
    mock::object(t, "plugin", "work=cudaMalloc+PyLong_FromLong+cbrt");
    mock::object(t, "main", "main=cudaMalloc");
    mock::object(t, "dead", "main=0 unused=cublasCreate");
    mock::object(t, "wrapper", "__wrap_cudaMalloc=5");
    mock::object(t, "host", "main=work");
    mock::shared(t, "libunder.so", "work=cudaMalloc", "");
    t.host("weak.c", "int cublasCreate(void) __attribute__((weak)); int main(void) { return !!cublasCreate; }");
    let lines = [
        "-shared plugin.o cuda/lib/libcudart.so",
        "-shared host.o libunder.so",
        "-r -nostdlib main.o",
        "weak.o",
        "dead.o -Wl,--gc-sections",
        "main.o wrapper.o -Wl,--wrap=cudaMalloc",
        "main.o wrapper.o -Wl,--defsym=cudaMalloc=__wrap_cudaMalloc",
        "main.o -Wl,--unresolved-symbols=ignore-all",
        "host.o libunder.so -Wl,--allow-shlib-undefined",
    ];
    all_left_alone(t, "gcc", &lines);
}

fn look_alikes(t: &Bench) {
    mock::toolkit(t);
    mock::driver(t, "cuda", "cuInit=1");
    mock::object(t, "main", "main=cudaMalloc+cuCount+cublasCreate");
    mock::object(t, "own", "cudaMalloc=7 cuCount=8 cublasCreate=9");
    mock::archive(t, "libown.a", "cudaMalloc=7 cuCount=8 cublasCreate=9");
    mock::shared(t, "libemulator.so", "cudaMalloc=7 cuCount=8 cublasCreate=9", "");
    mock::object(t, "plugin", "work=cudaResizeImage+cuCount+cublasMyHelper+curl_easy_init");
    all_left_alone(t, "gcc", &["main.o own.o", "main.o libown.a", "main.o libemulator.so", "-shared plugin.o"]);
}

fn look_alikes_with_a_real_toolkit(t: &Bench) {
    mock::object(t, "plugin", "work=cudaResizeImage+cuCount+cuMem");
    t.leaves_alone("gcc -shared plugin.o -o out", "out");
}

fn working_lines_with_a_real_toolkit(t: &Bench) {
    t.nvcc("seven", "-c -arch=sm_80");
    t.nvcc_text("plugin", "extern int from_host(); __global__ void k() {} int work() { return from_host(); }", "-c");
    mock::object(t, "main", "main=run_seven");
    let lines = [
        "main.o seven.o $CUDART",
        "main.o seven.o -L$CUDA_LIB -lcudadevrt -lcudart_static -lrt -lpthread -ldl",
        "main.o seven.o -L$CUDA_LIB -lcudart_static -static-libstdc++ -static-libgcc -Wl,--gc-sections",
        "-shared plugin.o $CUDART",
        "-shared plugin.o -L$CUDA_LIB -lcudart_static",
    ];
    all_left_alone(t, "g++", &lines);
}

fn healthy_links_start_no_toolkit_program(t: &Bench) {
    mock::toolkit(t);
    mock::object(t, "plugin", "work=cublasCreate+from_host");
    t.write("cuda/bin/nvcc", "#!/bin/sh\ntouch started\n");
    t.ok("chmod +x cuda/bin/nvcc");
    leaves_alone(t, &format!("gcc -shared plugin.o {MOCK_DIRS} -lcublas -o out"), "out");
    assert!(!t.path("started").exists());
}
