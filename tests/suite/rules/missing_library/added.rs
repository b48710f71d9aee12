//! The libraries that cudald adds.

use crate::harness::checks::{
    MOCK_DIRS, cures, depends_on, mends, prints, rewritten, run_path, snapshot, supplied, supplied_names,
};
use crate::harness::{Bench, Test, mock, on_each_linker, on_each_toolkit, tests};

pub fn tests() -> Vec<Test> {
    let mut all = tests![
        every_family_by_its_symbols,
        symbols_decide_between_siblings,
        companion_that_no_table_lists,
        companions_come_from_the_same_install,
        static_companions_use_the_shared_runtime_on_the_line,
        runtime_that_a_library_loads,
        runtime_that_a_library_asks_for_in_vain,
        static_runtime_beats_weak_fallbacks,
        added_where_only_archives_are_allowed,
        run_path_from_the_environment_stays,
        libraries_of_another_machine_are_passed_over,
        cxx_runtime_for_fortran: "gfortran",
        zlib_for_static_cudnn,
        cost_of_a_large_addition,
        form_by_choice,
        shared_form_that_falls_short,
        real_shared_companion: "conda-12.8",
        real_shared_libraries: "conda-12.8",
        real_static_cufft: "conda-12.8",
        real_nvshmem: "conda-12.8 nvshmem",
        gpufit: "conda-12.8",
        gpufit_with_cublas_outside_the_toolkit: "conda-12.8",
    ];
    all.extend(on_each_linker("no_library_named", no_library_named));
    all.extend(on_each_linker("static_companions", static_companions));
    all.extend(on_each_linker("for_an_underlinked_library", for_an_underlinked_library));
    all.extend(on_each_linker("dependency_of_an_added_library", dependency_of_an_added_library));
    all.extend(on_each_linker("dead_reference_to_a_loaded_runtime", dead_reference_to_a_loaded_runtime));
    all.extend(on_each_linker("fully_static", fully_static));
    all.extend(on_each_linker("cxx_runtime_for_c", cxx_runtime_for_c));
    all.extend(on_each_linker("raw_ld_shared", raw_ld_shared));
    all.extend(on_each_toolkit("real_runtime", real_runtime));
    all
}

fn no_library_named(t: &Bench) {
    mock::toolkit(t);
    mock::object(t, "main", "main=cublasCreate+cublasLtCreate+cudaMalloc");
    let run = cures(t, "gcc $FUSE_LD main.o -o app", "cublasCreate");
    assert_eq!(supplied_names(t, &run), "libcublas.so libcublasLt.so.12 libcudart.so");
    assert!(!rewritten(t, &run).contains("-Lcuda"));
    t.loses_nothing("app", &format!("gcc $FUSE_LD main.o {MOCK_DIRS} -lcublas -l:libcublasLt.so.12 -lcudart"));
    assert_eq!(run_path(t, "app"), "cuda/lib");
    prints(t, 1225);
}

fn static_companions(t: &Bench) {
    mock::toolkit(t);
    mock::object(t, "main", "main=cublasCreate+cudaMalloc");
    let run = cures(t, "gcc $FUSE_LD main.o -Lcuda/lib -lcublas_static -o app", "cublasLtCreate");
    snapshot(t, "static_companions", run.applies("missing-library"));
    assert!(!depends_on(t, "app", "libcu"));
    prints(t, 1113);
}

fn for_an_underlinked_library(t: &Bench) {
    mock::toolkit(t);
    mock::shared(t, "libunder.so", "work=cublasCreate", "");
    mock::object(t, "main", "main=work");
    let link = "gcc $FUSE_LD -Wl,--as-needed main.o libunder.so -Wl,-rpath,$PWD -o app";
    t.fails(&format!("{link}; LD_BIND_NOW=1 ./app")).says("cublasCreate");
    assert_eq!(supplied_names(t, &mends(t, link)), "libcublas.so");
    prints(t, 1112);
}

/// The output's RUNPATH does not help an added library to find its own dependencies.
fn dependency_of_an_added_library(t: &Bench) {
    mock::shared(t, "cuda/lib/libnvJitLink.so.12", "nvJitLinkCreate=7", "");
    mock::shared(t, "cuda/lib/libcusparse.so.12", "cusparseCreate=nvJitLinkCreate", "cuda/lib/libnvJitLink.so");
    mock::object(t, "main", "main=cusparseCreate");
    cures(t, "gcc $FUSE_LD -Wl,--enable-new-dtags main.o -o app", "cusparseCreate");
    prints(t, 7);
}

fn fully_static(t: &Bench) {
    mock::toolkit(t);
    mock::object(t, "main", "main=cublasCreate");
    let run = cures(t, "gcc $FUSE_LD -static main.o -o app", "cublasCreate");
    assert_eq!(supplied_names(t, &run), "libcublasLt_static.a libcublas_static.a libcudart_static.a libculibos.a");
    prints(t, 1112);
}

/// A static cuRAND that needs libstdc++ and libm. `curand_` is 3.
fn cxx_library(t: &Bench) {
    let source = "#include <cmath>\n#include <string>\nvolatile double x = 27;\n\
                  extern \"C\" int curand_() { return std::stoi(std::to_string(std::cbrt(x) + .5)); }";
    t.host("curand.cc", source);
    t.ok("mkdir -p cuda/lib; ar rcs cuda/lib/libcurand_static.a curand.o");
}

fn cxx_runtime_for_c(t: &Bench) {
    cxx_library(t);
    mock::object(t, "main", "main=curand_");
    for flags in ["", "-static"] {
        cures(t, &format!("gcc $FUSE_LD {flags} main.o cuda/lib/libcurand_static.a -o app"), "undefined");
        assert_eq!(run_path(t, "app"), "");
        prints(t, 3);
    }
}

fn cxx_runtime_for_fortran(t: &Bench) {
    cxx_library(t);
    t.write("main.f90", "program main\n  integer, external :: curand\n  print *, curand()\nend program\n");
    t.ok("gfortran -c main.f90");
    let run = cures(t, "gfortran main.o cuda/lib/libcurand_static.a -o app", "undefined reference");
    assert_eq!(supplied_names(t, &run), "libstdc++.so");
    t.ok("LD_BIND_NOW=1 ./app").says("3");
}

fn every_family_by_its_symbols(t: &Bench) {
    let families = "cudart:cudaMalloc cublas:cublasSgemm_v2 cublasLt:cublasLtMatmul cufft:cufftPlan1d \
        curand:curandGenerate cusparse:cusparseSpMV cusolver:cusolverDnCreate nppc:nppGetLibVersion \
        nppig:nppiResize_8u_C1R npps:nppsSum_32f nvjpeg:nvjpegDecode nvrtc:nvrtcCompileProgram \
        nvJitLink:__nvJitLinkCreate_12_8 nvToolsExt:nvtxRangePushA cupti:cuptiSubscribe cufile:cuFileRead \
        cudnn:cudnnCreate nccl:ncclAllReduce nvshmem_host:nvshmem_my_pe";
    let families: Vec<_> = families.split(' ').map(|family| family.split_once(':').unwrap()).collect();
    for (name, symbol) in &families {
        mock::shared(t, &format!("cuda/lib/lib{name}.so"), &format!("{symbol}=1"), "");
    }
    mock::driver(t, "cuda", "cuInit=1");
    mock::shared(t, "driver/libnvidia-ml.so.1", "nvmlInit_v2=1", "");
    t.ok("cp driver/libnvidia-ml.so cuda/lib/stubs");
    let calls: Vec<_> = families.iter().map(|family| family.1).chain(["cuInit", "nvmlInit_v2"]).collect();
    mock::object(t, "main", &format!("main={}", calls.join("+")));
    assert_eq!(cures(t, "gcc main.o -o app", "undefined").rewrites().len(), calls.len());
    assert_eq!(run_path(t, "app"), "cuda/lib");
    prints(t, calls.len() as u32);
}

/// All of NPP's image libraries share one prefix.
fn symbols_decide_between_siblings(t: &Bench) {
    mock::archive(t, "cuda/lib/libnppial_static.a", "nppiAdd=1+nppGetStream");
    mock::archive(t, "cuda/lib/libnppif_static.a", "nppiFilter=2+nppGetStream");
    mock::archive(t, "cuda/lib/libnppc_static.a", "nppGetStream=10");
    mock::object(t, "main", "main=nppiFilter");
    assert_eq!(supplied_names(t, &cures(t, "gcc main.o -o app", "nppiFilter")), "libnppc_static.a libnppif_static.a");
    prints(t, 12);
}

/// Static cuSOLVER reaches its companions by names that have no prefix.
fn companion_that_no_table_lists(t: &Bench) {
    mock::archive(t, "cuda/lib/libcusolver_static.a", "cusolverDnCreate=dsteqr_+METIS_NodeND+internal_spmv");
    mock::archive(t, "cuda/lib/libcusolver_lapack_static.a", "dsteqr_=1");
    mock::archive(t, "cuda/lib/libmetis_static.a", "METIS_NodeND=2");
    mock::archive(t, "cuda/lib/libcusparse_static.a", "internal_spmv=4");
    mock::object(t, "main", "main=cusolverDnCreate");
    assert_eq!(cures(t, "gcc main.o -Lcuda/lib -lcusolver_static -o app", "dsteqr_").rewrites().len(), 3);
    prints(t, 7);
}

fn companions_come_from_the_same_install(t: &Bench) {
    for root in ["first", "second"] {
        mock::runtime(t, root, 12);
        mock::cublas(t, &format!("{root}/lib"));
    }
    mock::object(t, "main", "main=cublasCreate");
    let run = t.ok("CUDA_HOME=$PWD/first cudald gcc main.o -Lfirst/lib second/lib/libcublas_static.a -o app");
    let libraries = supplied(t, &run);
    assert!(libraries.len() == 3 && libraries.iter().all(|path| path.starts_with("second/lib/")), "{libraries:?}");
}

fn static_companions_use_the_shared_runtime_on_the_line(t: &Bench) {
    mock::toolkit(t);
    mock::object(t, "main", "main=cublasCreate");
    let link = format!("gcc -Wl,--as-needed {MOCK_DIRS} main.o -lcudart -lcublas_static -o app");
    let run = cures(t, &link, "cublasLtCreate");
    assert!(!rewritten(t, &run).contains("cudart_static") && depends_on(t, "app", "libcudart"));
    prints(t, 1112);
}

fn runtime_that_a_library_loads(t: &Bench) {
    mock::toolkit(t);
    mock::runtime(t, "theirs", 12);
    mock::shared(t, "libvendor.so", "work=cudaMalloc", "theirs/lib/libcudart.so -Wl,-rpath,$PWD/theirs/lib");
    mock::object(t, "main", "main=work+cublasCreate");
    let run = mends(t, "gcc main.o libvendor.so cuda/lib/libcublas_static.a -Wl,-rpath,$PWD -o app");
    assert!(supplied(t, &run).contains(&"theirs/lib/libcudart.so.12".into()));
    assert!(!rewritten(t, &run).contains("cudart_static"));
    prints(t, 1113);
}

/// Only GNU ld refuses it.
fn dead_reference_to_a_loaded_runtime(t: &Bench) {
    mock::runtime(t, "cuda", 12);
    mock::shared(t, "libvendor.so", "vendor=cudaMalloc", &format!("-lcudart {MOCK_DIRS}"));
    mock::object(t, "main", "main=vendor dead=cudaFree");
    let link = "gcc $FUSE_LD -Wl,--gc-sections main.o libvendor.so -Wl,-rpath,$PWD -o app";
    if t.linker == "bfd" {
        cures(t, link, "DSO missing").applies("missing-library");
    } else {
        t.leaves_alone(link, "app");
    }
    prints(t, 1);
}

/// The soname says which runtime the process will have, although no file of it is in sight.
fn runtime_that_a_library_asks_for_in_vain(t: &Bench) {
    mock::runtime(t, "old", 11);
    mock::runtime(t, "new", 12);
    mock::shared(t, "libvendor.so", "work=cudaMalloc", "old/lib/libcudart.so");
    mock::object(t, "user", "user=work+cudaFree");
    let run = t.ok("CUDA_HOME=$PWD/new CUDA_PATH=$PWD/old cudald gcc -shared user.o libvendor.so -o libuser.so");
    assert_eq!(supplied(t, &run), ["old/lib/libcudart.so"]);
}

/// Static NCCL defines some of the runtime's functions weakly, for runtimes that lack them.
fn static_runtime_beats_weak_fallbacks(t: &Bench) {
    mock::archive_of(t, "cuda/lib/libcudart_static.a", &["cudaMalloc=1 cudaFree=2"]);
    mock::shared(t, "cuda/lib/libcudart.so.12", "cudaMalloc=1 cudaFree=2", "");
    mock::archive(t, "cuda/lib/libnccl_static.a", "ncclInit=cudaMalloc+cudaFree");
    t.host("compat.c", "__attribute__((weak)) int cudaFree(void) { return 900; }");
    t.ok("ar rs cuda/lib/libnccl_static.a compat.o");
    mock::object(t, "main", "main=ncclInit");
    cures(t, "gcc main.o -Lcuda/lib -lnccl_static -o app", "cudaMalloc");
    prints(t, 3);
}

fn added_where_only_archives_are_allowed(t: &Bench) {
    mock::runtime(t, "cuda", 12);
    mock::archive(t, "libmain.a", "main=cudaMalloc");
    cures(t, "gcc -Wl,-Bstatic -L. -lmain -Wl,-Bdynamic -o app", "cudaMalloc");
    prints(t, 1);
}

/// GNU ld ignores `LD_RUN_PATH` as soon as the line has an `-rpath`.
fn run_path_from_the_environment_stays(t: &Bench) {
    mock::runtime(t, "cuda", 12);
    mock::shared(t, "own/libown.so", "work=40", "");
    mock::object(t, "main", "main=work+cudaFree");
    t.ok("LD_RUN_PATH=$PWD/own CUDA_HOME=$PWD/cuda cudald gcc main.o own/libown.so -o app").applies("missing-library");
    prints(t, 42);
}

fn libraries_of_another_machine_are_passed_over(t: &Bench) {
    mock::runtime(t, "foreign", 12);
    mock::runtime(t, "native", 12);
    let mut library = t.read("foreign/lib/libcudart.so.12");
    library[18..20].copy_from_slice(&object::elf::EM_S390.to_le_bytes());
    t.write("foreign/lib/libcudart.so.12", library);
    mock::object(t, "main", "main=cudaMalloc");
    t.ok("rm foreign/lib/*.a; CUDA_HOME=$PWD/foreign CUDA_PATH=$PWD/native cudald gcc main.o -o app");
    prints(t, 1);
}

/// Only the members that the link takes count.
fn cost_of_a_large_addition(t: &Bench) {
    t.host("taken.c", "char kernels[12000000] = {1}; int cublasCreate(void) { return kernels[0]; }");
    t.host("spare.c", "char more_kernels[3000000] = {1}; int cublasSmall(void) { return 0; }");
    t.ok("mkdir -p cuda/lib; ar rcs cuda/lib/libcublas_static.a taken.o spare.o");
    mock::object(t, "main", "main=cublasCreate");
    let run = mends(t, "gcc main.o -o app");
    run.says("(brings in 12.0 MB; CUDALD_LIBRARIES=shared prefers its shared form)");
    assert_eq!(run.rewrite("missing-library")["bytes_added"], t.read("taken.o").len());
    mock::object(t, "main", "main=cublasSmall");
    mends(t, "gcc main.o -o app").does_not_say("brings in");
}

fn form_by_choice(t: &Bench) {
    mock::toolkit(t);
    mock::object(t, "main", "main=cublasCreate+cudaMalloc");
    let link = |form: &str, inputs: &str| {
        t.sh(&format!("CUDALD_LIBRARIES={form} CUDALD_TOOLKIT=cuda cudald gcc main.o {inputs} -o app"))
    };
    let all_static = "libcublasLt_static.a libcublas_static.a libcudart_static.a libculibos.a";
    let cases = [
        ("shared", "cuda/lib/libcublas_static.a", "libcublasLt.so libcudart.so"),
        ("static", "", all_static),
        ("shared", "-static", all_static),
    ];
    for (form, inputs, added) in cases {
        assert_eq!(supplied_names(t, &link(form, inputs)), added);
        prints(t, 1113);
    }
    link("dynamic", "").says("CUDALD_LIBRARIES is dynamic: its values are shared, static");
    let healthy = link("dynamic", &format!("{MOCK_DIRS} -lcublas -lcudart"));
    healthy
        .check(healthy.code == Some(0), "a healthy link should not mind")
        .applies("")
        .says("CUDALD_LIBRARIES is dynamic");
}

fn shared_form_that_falls_short(t: &Bench) {
    mock::archive(t, "cuda/lib/libcublas_static.a", "cublasCreate=cublasLtCreate+private_helper");
    mock::archive(t, "cuda/lib/libcublasLt_static.a", "cublasLtCreate=1 private_helper=2");
    mock::shared(t, "cuda/lib/libcublasLt.so.12", "cublasLtCreate=1", "");
    mock::object(t, "main", "main=cublasCreate");
    let run = t.ok("CUDALD_LIBRARIES=shared CUDALD_TOOLKIT=cuda cudald gcc main.o cuda/lib/libcublas_static.a -o app");
    assert_eq!(supplied_names(t, &run), "libcublasLt_static.a");
    prints(t, 3);
}

fn real_shared_companion(t: &Bench) {
    mock::object(t, "main", "main=cublasCreate_v2");
    let run = t.ok("CUDALD_LIBRARIES=shared cudald g++ main.o $CUDA_LIB/libcublas_static.a -o app");
    assert!(depends_on(t, "app", "libcublasLt.so") && !supplied_names(t, &run).contains("_static"));
    t.load("app");
}

fn zlib_for_static_cudnn(t: &Bench) {
    mock::archive(t, "cuda/lib/libcudnn_graph_static_v9.a", "cudnnCreate=zlibCompileFlags");
    mock::object(t, "main", "main=cudnnCreate");
    assert_eq!(
        supplied_names(t, &cures(t, "gcc main.o -o app", "cudnnCreate")),
        "libcudnn_graph_static_v9.a libz.so.1"
    );
    t.ok("LD_BIND_NOW=1 ./app");
}

/// No compiler driver adds the C library or the start-up files.
fn raw_ld_shared(t: &Bench) {
    t.nvcc("seven", "-c -arch=sm_80");
    mock::object(t, "main", "main=run_seven");
    cures(t, "$LINKER -shared -z defs seven.o -o libseven.so", "undefined").applies("missing-library");
    t.ok("gcc main.o libseven.so -Wl,-rpath,$PWD -o app");
    assert!(t.load("app").whole_program_kernels.contains("seven"));
}

fn real_runtime(t: &Bench) {
    t.nvcc("seven", "-c -arch=sm_80");
    mock::object(t, "main", "main=run_seven");
    let run = cures(t, "gcc main.o seven.o -o app", "__cudaRegisterFatBinary");
    assert!(supplied(t, run.does_not_say("warning"))[0].starts_with("$CUDA_LIB/libcudart.so"));
    assert!(t.load("app").whole_program_kernels.contains("seven"));
}

/// A conda prefix's own `lib` holds a libstdc++ that must not replace the compiler's.
fn real_shared_libraries(t: &Bench) {
    mock::object(t, "main", "main=cufftPlan1d+nvrtcVersion+cudaFree");
    let run = cures(t, "gcc main.o -o app", "cufftPlan1d");
    assert_eq!(supplied_names(t, &run), "libcudart.so libcufft.so libnvrtc.so");
    assert_eq!(run_path(t, "app"), "$CUDA_LIB");
    t.load("app");
}

fn real_static_cufft(t: &Bench) {
    mock::object(t, "main", "main=cufftPlan1d");
    let run = t.ok("cudald gcc main.o -L$CUDA_LIB -lcufft_static -o app");
    run.rewrite("device-link");
    assert!(supplied_names(t, &run).contains("libcudart_static.a") && !depends_on(t, "app", "libcu"));
    t.load("app");
}

/// Its headers call into the device archive by a C++ name.
fn real_nvshmem(t: &Bench) {
    t.host("main.cc", "void nvshmemi_check_state_and_init_d(); int main() { nvshmemi_check_state_and_init_d(); }");
    let run = t.ok("NVSHMEM_HOME=$TOOLKITS/nvshmem/nvidia/nvshmem cudald g++ main.o -o app");
    assert!(supplied_names(t, &run).contains("libnvshmem_device.a libnvshmem_host.so"));
    t.load("app");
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
