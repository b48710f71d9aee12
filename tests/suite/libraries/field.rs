//! Three failures of real projects, with NVIDIA's real libraries.

use super::checks::{cures, depends_on, mends, snapshot, supplied, supplied_names};
use super::mock;
use crate::harness::{Bench, Test, tests};

pub fn tests() -> Vec<Test> {
    tests![
        gpujpeg: "conda-12.8",
        gpufit: "conda-12.8",
        gpufit_with_cublas_outside_the_toolkit: "conda-12.8",
        dbcsr: "conda-12.8 gfortran",
    ]
}

/// `-lcudart` stands before the static library that uses it, and another library loads it.
fn gpujpeg(t: &Bench) {
    t.nvcc("seven", "-c -arch=sm_80");
    mock::shared(t, "libdisplay.so", "show=cudaDeviceReset", "$CUDART");
    mock::object(t, "main", "main=run_seven+show");
    t.ok("ar rcs libgpujpeg.a seven.o");
    let link = "g++ -Wl,--as-needed main.o -L$CUDA_LIB -lcudart libgpujpeg.a libdisplay.so \
                -Wl,-rpath,$PWD:$CUDA_LIB -o app";
    snapshot(t, "gpujpeg", cures(t, link, "DSO missing from command line").applies("keep-needed"));
    assert!(t.load("app").whole_program_kernels.contains("seven"));
}

/// A shared library takes in static cuBLAS and nothing that this needs.
fn gpufit(t: &Bench) {
    let source = "#include <cublas_v2.h>\nint gpufit(void) { cublasHandle_t h; return cublasCreate(&h); }";
    t.host("gpufit.c", source);
    mock::object(t, "main", "main=gpufit");
    let link = "gcc -shared gpufit.o $CUDA_LIB/libcublas_static.a -o libGpufit.so";
    let user = "gcc main.o libGpufit.so -Wl,-rpath,$PWD -o app";
    t.ok(link);
    t.fails(user).says("undefined reference to `cublasLt");

    let run = t.ok(&format!("cudald {link}"));
    run.applies("missing-library");
    for companion in ["libcublasLt_static.a", "libculibos.a", "libcudart_static.a", "libstdc++.so"] {
        run.check(supplied_names(t, &run).contains(companion), &format!("it should add {companion}"));
    }
    t.ok(user);
    t.load("app");
}

/// CUDA 10.1 and Debian keep cuBLAS in the system's library directory.
fn gpufit_with_cublas_outside_the_toolkit(t: &Bench) {
    let system = "usr/lib/system";
    mock::cublas(t, system);
    t.ok(&format!("rm {system}/libculibos.a"));
    mock::archive(t, &format!("{system}/libcublasLt_static.a"), "cublasLtCreate=culibosEnterCriticalSection+cudaFree");
    mock::object(t, "gpufit", "gpufit=cublasCreate");
    mock::object(t, "main", "main=gpufit");
    let link = format!("gcc -shared gpufit.o {system}/libcublas_static.a -o libGpufit.so");
    let user = "gcc main.o libGpufit.so -Wl,-rpath,$PWD -o app";
    t.ok(&link);
    t.fails(user).says("undefined reference to `cublasLt");

    let run = mends(t, &link);
    let companions = ["usr/lib/system/libcublasLt_static.a", "$CUDA_LIB/libculibos.a", "$CUDA_LIB/libcudart_static.a"];
    assert_eq!(supplied(t, &run)[..3], companions);
    t.ok(user);
    t.load("app");
}

/// gfortran finds a libcuda.so that is older than the headers.
fn dbcsr(t: &Bench) {
    mock::shared(t, "old/libcuda.so.1", "cuInit=0 cuDevicePrimaryCtxRelease=0", "");
    t.host("acc_init.c", "#include <cuda.h>\nint acc_(void) { return cuInit(0) + cuDevicePrimaryCtxRelease(0); }");
    t.write("cp2k.f90", "program cp2k\n  integer, external :: acc\n  print *, acc()\nend program\n");
    t.ok("ar rcs libdbcsr.a acc_init.o; gfortran -c cp2k.f90");
    let link = "gfortran cp2k.o libdbcsr.a -Lold -lcuda -o cp2k.psmp";
    let run = cures(t, link, "undefined reference to `cuDevicePrimaryCtxRelease_v2'");
    snapshot(t, "dbcsr", run.applies("driver-stub"));
    assert_eq!(run.rewrite("driver-stub")["cuda_version"], "11.0");
    assert!(depends_on(t, "cp2k.psmp", "libcuda.so.1"));

    t.fails("LD_BIND_NOW=1 LD_LIBRARY_PATH=old ./cp2k.psmp").says("cuDevicePrimaryCtxRelease_v2");
    mock::shared(t, "new/libcuda.so.1", "cuInit=40 cuDevicePrimaryCtxRelease_v2=2", "");
    t.ok("LD_BIND_NOW=1 LD_LIBRARY_PATH=new ./cp2k.psmp").says("42");
}
