//! Single kernels and functions that link, and fail when they are used.

use super::findings::check;
use super::verdict::answers;
use crate::harness::samples::{DLINK, sass};
use crate::harness::{Bench, Test, mock, tests};

pub fn tests() -> Vec<Test> {
    tests![
        kernel_under_an_architecture_guard,
        first_registration_of_a_stub_counts: "conda-12.8",
        kernel_that_the_device_link_dropped,
        device_function_takes_a_host_name,
        driver_links_each_device_link_that_lacks_the_gpu,
        driver_cannot_link_without_the_device_runtime,
    ]
}

fn kernel_under_an_architecture_guard(t: &Bench) {
    let source = "__global__ void common() {}
        #if !defined(__CUDA_ARCH__) || __CUDA_ARCH__ >= 890
        __global__ void newer() {}
        #endif
        #if __CUDA_ARCH__ == 800
        __global__ void unregistered() {}
        #endif";
    t.nvcc_text("guard", source, &format!("-c {}", sass("80 86 89")));
    t.ok("g++ -shared guard.o $CUDART -o libk.so; strip libk.so");
    answers(t, "sm_89 libk.so", "yes", 0);
    answers(t, "sm_86 libk.so", "partly", 1);
    t.fails("cudald check --arch sm_86 libk.so").says("such as newer()\n");
    t.ok("cudald check libk.so").says("registers newer(), which its code for sm_80, sm_86 lacks");
    t.ok("CUDALD_ARCH=sm_86 cudald g++ -shared guard.o $CUDART -o libk.so");
    t.fails("cudald check --arch sm_86 libk.so").says("such as newer()\n");
}

fn first_registration_of_a_stub_counts(t: &Bench) {
    let source = "template <class T> __global__ void each() {} template __global__ void each<int>();";
    t.nvcc_text("both", source, &format!("-c {}", sass("80 90")));
    t.nvcc_text("one", source, &format!("-c {}", sass("80")));
    t.ok("g++ -shared both.o one.o $CUDART -o libboth.so; g++ -shared one.o both.o $CUDART -o libone.so");
    answers(t, "sm_90 libboth.so", "yes", 0);
    answers(t, "sm_90 libone.so", "no", 1);
}

fn kernel_that_the_device_link_dropped(t: &Bench) {
    let source =
        r#"__global__ void inner() {} extern "C" __global__ void outer() {} void warm() { inner<<<1, 1>>>(); }"#;
    t.nvcc_text("k", source, "-dc -arch=sm_80 -Xcompiler -fvisibility=default");
    t.write("main.c", "void outer(void); void *volatile launched; int main(void) { launched = outer; }");
    t.write("table.c", "void outer(void); void (*kernels[])(void) = {outer}; int main(void) {}");
    mock::object(t, "idle", "main=0");
    t.ok(&format!("{DLINK} k.o -o dlink.o; {DLINK} -Xnvlink --ignore-host-info k.o -o all.o"));
    for flags in ["-pie", "-O2 -fno-pie -no-pie"] {
        for (source, user) in [("main.c", "main"), ("table.c", "a table of functions")] {
            t.ok(&format!("gcc {flags} {source} k.o dlink.o $CUDART -lstdc++ -o app"));
            t.fails("cudald check app").says(&format!("has left out outer\n  {user} refers to it"));
        }
    }
    answers(t, "sm_80 app", "no", 1);
    // For another GPU the driver links the module, which has the kernel.
    answers(t, "sm_90 app", "jit", 1);
    // A kernel that nothing launches is meant to be left out.
    t.ok("gcc main.c k.o all.o $CUDART -lstdc++ -o kept; g++ idle.o k.o dlink.o $CUDART -o idle");
    t.ok("g++ -no-pie idle.o k.o dlink.o $CUDART -o fixed; g++ -shared k.o dlink.o $CUDART -o libk.so");
    t.ok("cudald check --strict --arch sm_80 kept idle fixed libk.so");
}

fn device_function_takes_a_host_name(t: &Bench) {
    let source = r#"extern "C" __device__ int swap32(int x) { return x; } __global__ void k(int *x) { *x = swap32(*x); }
        struct Shape { virtual __device__ int area(); }; __device__ int Shape::area() { return 1; }"#;
    mock::shared(t, "libnet.so", "swap32=7", "");
    mock::shared(t, "libuser.so", "use=swap32", "libnet.so -Wl,-rpath,.");
    mock::object(t, "direct", "main=swap32");
    mock::object(t, "indirect", "main=use");
    mock::object(t, "idle", "main=0");
    for level in ["-O0", "-O2"] {
        t.nvcc_text("k", source, &format!("-c -arch=sm_80 {level}"));
        for (inputs, is_taken) in
            [("direct.o k.o libnet.so", true), ("indirect.o k.o libuser.so", true), ("idle.o k.o libnet.so", false)]
        {
            t.ok(&format!("g++ {inputs} $CUDART -Wl,-rpath,. -o app"));
            assert_eq!(t.sh("./app").code, Some(is_taken.into()), "{inputs}");
            let findings = check(t, "app", is_taken.into())["findings"].take();
            assert_eq!(findings[0]["kind"] == "device-function", is_taken, "{inputs}");
        }
    }
}

fn driver_links_each_device_link_that_lacks_the_gpu(t: &Bench) {
    t.rdc("answer twice");
    t.nvcc("seven", &format!("-dc {}", sass("80 90")));
    t.ok(&format!(
        "{DLINK} answer.o twice.o -o first.o; nvcc {} -Xcompiler -fPIC -dlink seven.o -o second.o",
        sass("80 90")
    ));
    t.ok("g++ -shared first.o second.o answer.o twice.o seven.o $CUDART -o libk.so");
    answers(t, "sm_80 libk.so", "yes", 0);
    answers(t, "sm_90 libk.so", "jit", 0);
    answers(t, "sm_100 libk.so", "partly", 1);
}

/// nvlink for another architecture does not see that the module needs libcudadevrt.
fn driver_cannot_link_without_the_device_runtime(t: &Bench) {
    t.rdc("parent");
    t.ok("nvcc -arch=sm_75 -L$CUDA_LIB -Xcompiler -fPIC -dlink parent.o -o dlink.o");
    t.ok("g++ -shared parent.o dlink.o -L$CUDA_LIB -lcudadevrt $CUDART -o libk.so");
    t.fails("cudald check --arch sm_80 libk.so").says("on sm_80: does not run").says("no module defines __cuda");
}
