//! The driver: the `driver-stub` rule, and when `missing-library` may add it.

use crate::harness::checks::{cudald, cures, depends_on, leaves_alone, mends, prints, run_path, snapshot, supplied};
use crate::harness::{Bench, Test, mock, on_each_linker, tests};

pub fn tests() -> Vec<Test> {
    let mut all = tests![
        old_driver_in_a_shared_link,
        old_driver_named_by_a_script,
        old_driver_as_a_dependency,
        stub_must_have_what_the_old_driver_had,
        stubs_in_the_environments_run_path,
        stubs_stay_where_no_driver_is_behind_them,
        other_stubs_stay_in_the_run_path,
        driver_for_a_program: "conda-12.8",
        no_driver_for_a_shared_library: "conda-12.8",
        driver_for_a_shared_library_that_must_be_complete,
        driver_is_recognised_without_a_stub: "pip-13.0",
        dbcsr: "conda-12.8 gfortran",
    ];
    all.extend(on_each_linker("old_driver", old_driver));
    all.extend(on_each_linker("stubs_in_the_run_path", stubs_in_the_run_path));
    all
}

/// `main.o` needs a function that the stub has and `old/libcuda.so` lacks.
fn old_and_new(t: &Bench) {
    mock::shared(t, "old/libcuda.so.1", "cuInit=1", "");
    mock::driver(t, "cuda", "cuInit=1 cuCtxCreate_v3=2");
    let typedefs = ["3020", "11040", "2000"].map(|it| format!("typedef int (CUDAAPI *PFN_cuCtxCreate_v{it})();\n"));
    t.write("cuda/include/cudaTypedefs.h", typedefs.concat());
    mock::object(t, "main", "main=cuInit+cuCtxCreate_v3");
}

fn old_driver(t: &Bench) {
    old_and_new(t);
    for inputs in ["main.o -lcuda", "-lcuda main.o -lcuda", "main.o -lcuda cuda/lib/stubs/libcuda.so"] {
        let run = cures(t, &format!("gcc $FUSE_LD -Wl,--as-needed -Lold {inputs} -o app"), "cuCtxCreate_v3");
        run.says("app will not run on the driver old/libcuda.so").says("cuCtxCreate_v3, which came with CUDA 11.4");
        assert_eq!(run_path(t, "app"), "");
        prints(t, 3);
        t.loses_nothing("app", "gcc $FUSE_LD -Wl,--as-needed main.o cuda/lib/stubs/libcuda.so");
    }
}

fn old_driver_in_a_shared_link(t: &Bench) {
    old_and_new(t);
    mends(t, "gcc -shared main.o -Lold -lcuda -o libuser.so").applies("driver-stub").says("will not run");
}

fn old_driver_named_by_a_script(t: &Bench) {
    old_and_new(t);
    t.write("libgpu.so", "INPUT(-lcuda)");
    cures(t, "gcc main.o -Lold libgpu.so -o app", "cuCtxCreate_v3").applies("driver-stub");
    prints(t, 3);
}

fn old_driver_as_a_dependency(t: &Bench) {
    old_and_new(t);
    mock::shared(t, "libvendor.so", "work=cuInit+cuCtxCreate_v3", "driver/libcuda.so");
    mock::object(t, "main", "main=work");
    let link = "gcc main.o libvendor.so -Wl,-rpath,$PWD,-rpath-link,old -o app";
    cures(t, link, "cuCtxCreate_v3").applies("driver-stub").says("will not run on the driver old/libcuda.so.1");
    prints(t, 3);
}

fn stub_must_have_what_the_old_driver_had(t: &Bench) {
    old_and_new(t);
    mock::driver(t, "cuda", "cuCtxCreate_v3=2");
    cudald(t, "gcc main.o -Lold -lcuda -o app").applies("").says("which old/libcuda.so does not provide");
}

/// Puts into `dir` a libcuda.so that has the mark of NVIDIA's stubs.
pub fn stub(t: &Bench, dir: &str) {
    t.host("stub.c", "int puts(const char *);\nint cuInit(void) { return puts(\"You are running using the stub version of cuda\"); }");
    t.ok(&format!("mkdir -p {dir}; gcc -shared stub.o -Wl,-soname,libcuda.so.1 -o {dir}/libcuda.so"));
}

/// A stub that has been given its soname, the driver, and `main.o`.
fn loadable_stub(t: &Bench) {
    mock::driver(t, "cuda", "cuInit=1");
    stub(t, "cuda/lib/stubs");
    mock::object(t, "main", "main=cuInit");
    t.ok("ln -s libcuda.so cuda/lib/stubs/libcuda.so.1");
}

fn stubs_in_the_run_path(t: &Bench) {
    loadable_stub(t);
    for tags in ["--enable-new-dtags", "--disable-new-dtags"] {
        let paths = "-Wl,-rpath,/first:$PWD/cuda/lib/stubs:/second,-rpath,'$ORIGIN/cuda/lib/stubs/',-rpath=$PWD/driver";
        let run = mends(t, &format!("gcc $FUSE_LD -Wl,{tags} main.o -Lcuda/lib/stubs -lcuda {paths} -o app"));
        snapshot(t, "stubs_in_run_path", run.applies("driver-stub"));
        assert_eq!(run_path(t, "app"), "/first:/second:driver");
        assert_eq!(t.ok("./app").stdout, "1");
    }
}

fn stubs_in_the_environments_run_path(t: &Bench) {
    loadable_stub(t);
    t.ok("LD_RUN_PATH=$PWD/cuda/lib/stubs:$PWD/driver cudald gcc main.o cuda/lib/stubs/libcuda.so -o app");
    assert_eq!(run_path(t, "app"), "driver");
    t.ok("LD_LIBRARY_PATH=driver LD_RUN_PATH=$PWD/cuda/lib/stubs cudald gcc -Wl,--disable-new-dtags main.o driver/libcuda.so -o app");
    assert_eq!(run_path(t, "app"), "");
}

/// NVML's, since the machine that runs this may have a driver.
fn stubs_stay_where_no_driver_is_behind_them(t: &Bench) {
    loadable_stub(t);
    t.ok("gcc -shared stub.o -Wl,-soname,libnvidia-ml.so.7 -o cuda/lib/stubs/libnvidia-ml.so");
    let link = "gcc main.o -Lcuda/lib/stubs -lnvidia-ml -Wl,-rpath,$PWD/cuda/lib/stubs -o app";
    leaves_alone(t, link, "app");
    t.ok("ln -s libnvidia-ml.so cuda/lib/stubs/libnvidia-ml.so.7");
    t.ok(&format!("cudald {link}; ./app")).applies("").says("without a real libnvidia-ml.so.7");
}

fn other_stubs_stay_in_the_run_path(t: &Bench) {
    mock::shared(t, "test/stubs/libnetwork.so", "fetch=1", "");
    mock::shared(t, "test/stubs/libcuda.so.1", "cuInit=1", "");
    for (code, library) in [("main=fetch", "-lnetwork"), ("main=cuInit", "-lcuda"), ("main=0", "")] {
        mock::object(t, "main", code);
        leaves_alone(t, &format!("gcc main.o -Ltest/stubs {library} -Wl,-rpath,$PWD/test/stubs -o app"), "app");
    }
}

fn driver_for_a_program(t: &Bench) {
    mock::object(t, "main", "main=cuInit");
    let run = cures(t, "gcc main.o -o app", "cuInit");
    assert_eq!(supplied(t, &run), ["$CUDA_LIB/stubs/libcuda.so"]);
    assert!(depends_on(t, "app", "libcuda.so.1") && run_path(t, "app").is_empty());
}

fn no_driver_for_a_shared_library(t: &Bench) {
    mock::object(t, "user", "work=cuInit");
    snapshot(t, "driver_not_added", t.ok("cudald gcc -shared user.o -o libuser.so").applies(""));
    assert!(!depends_on(t, "libuser.so", "libcuda"));
}

fn driver_for_a_shared_library_that_must_be_complete(t: &Bench) {
    mock::driver(t, "cuda", "cuInit=1");
    mock::object(t, "user", "work=cuInit");
    cures(t, "gcc -shared -Wl,-z,defs user.o -o libuser.so", "cuInit").applies("missing-library");
    assert!(depends_on(t, "libuser.so", "libcuda.so.1"));
}

/// PyPI's toolkit has no stub, so only its headers tell the driver's names from a user's own.
fn driver_is_recognised_without_a_stub(t: &Bench) {
    mock::object(t, "user", "work=cuMyOwn+cuMemAlloc_v2");
    t.ok("cudald gcc -shared user.o -o libuser.so").applies("").says("needs cuMemAlloc_v2").says("pass -lcuda");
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
