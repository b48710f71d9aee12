//! What each linker makes of `--as-needed`, and the `keep-needed` rule.

use crate::harness::checks::{
    MOCK_DIRS, cures, depends_on, is_sequential, leaves_alone, mends, prints, rewritten, snapshot,
};
use crate::harness::{Bench, Test, mock, on_each_linker, tests};

pub fn tests() -> Vec<Test> {
    let mut all = tests![keeps_one_library_of_a_script, keeping_yields_to_repeating, gpujpeg: "conda-12.8"];
    all.extend(on_each_linker("shared_before_its_user", shared_before_its_user));
    all.extend(on_each_linker("static_before_its_user", static_before_its_user));
    all.extend(on_each_linker("after_an_underlinked_library", after_an_underlinked_library));
    all.extend(on_each_linker("before_an_underlinked_library", before_an_underlinked_library));
    all.extend(on_each_linker("weak_references_only", weak_references_only));
    all.extend(on_each_linker("constructors_only", constructors_only));
    all.extend(on_each_linker("leading_to_constructors", leading_to_constructors));
    all.extend(on_each_linker("constructors_that_run_anyway", constructors_that_run_anyway));
    all.extend(on_each_linker("unused_driver_stays_dropped", unused_driver_stays_dropped));
    all
}

const GCC: &str = "gcc $FUSE_LD -Wl,--as-needed -Wl,-rpath,$PWD";

/// Links a program and a shared library with `runtime` first. With a `rule`, both are broken.
fn before_its_user(t: &Bench, runtime: &str, rule: Option<&str>) {
    mock::runtime(t, "cuda", 12);
    mock::object(t, "user", "work=cudaMalloc+cudaFree");
    mock::object(t, "main", "main=work");
    let program = format!("{GCC} {MOCK_DIRS} {runtime} main.o user.o -o app");
    let library = format!("{GCC} {MOCK_DIRS} -shared {runtime} user.o -o libuser.so");
    match rule {
        Some(rule) => _ = cures(t, &program, "cudaMalloc").applies(rule),
        None => leaves_alone(t, &program, "app"),
    }
    prints(t, 3);
    t.loses_nothing("app", &format!("{GCC} {MOCK_DIRS} main.o user.o {runtime}"));

    let with_library = "gcc main.o libuser.so -Wl,-rpath,$PWD -o app";
    match rule {
        Some(rule) => {
            t.ok(&library);
            t.fails(with_library).says("cudaMalloc");
            mends(t, &library).applies(rule);
        }
        None => leaves_alone(t, &library, "libuser.so"),
    }
    t.loses_nothing("libuser.so", &format!("{GCC} {MOCK_DIRS} -shared user.o {runtime}"));
    t.ok(with_library);
    prints(t, 3);
}

fn shared_before_its_user(t: &Bench) {
    before_its_user(t, "-lcudart", (t.linker == "bfd").then_some("keep-needed"));
}

fn static_before_its_user(t: &Bench) {
    before_its_user(t, "-lcudart_static", is_sequential(t).then_some("library-order"));
}

fn underlinked(t: &Bench) {
    mock::runtime(t, "cuda", 12);
    mock::shared(t, "libunder.so", "work=cudaMalloc", "");
    mock::object(t, "main", "main=work");
}

/// The link succeeds by itself, and its program does not start.
fn is_silently_broken(t: &Bench, link: &str) {
    t.ok(link);
    t.fails("LD_BIND_NOW=1 ./app").says("undefined symbol: cudaMalloc");
}

fn after_an_underlinked_library(t: &Bench) {
    underlinked(t);
    let link = format!("{GCC} {MOCK_DIRS} main.o libunder.so -lcudart -o app");
    if t.linker == "bfd" {
        leaves_alone(t, &link, "app");
    } else {
        is_silently_broken(t, &link);
        mends(t, &link).applies("keep-needed");
    }
    prints(t, 1);
}

fn before_an_underlinked_library(t: &Bench) {
    underlinked(t);
    mock::shared(t, "libidle.so", "idle=0", "");
    let link = format!("{GCC} {MOCK_DIRS} main.o -lcudart libidle.so libunder.so -o app");
    if t.linker == "bfd" {
        t.fails(&link).says("cudaMalloc");
    } else {
        is_silently_broken(t, &link);
    }
    let run = mends(t, &link);
    snapshot(t, "underlinked", run.applies("keep-needed"));
    assert!(rewritten(t, &run).contains("main.o --push-state --no-as-needed -lcudart --pop-state libidle.so"));
    assert!(!depends_on(t, "app", "libidle"));
    prints(t, 1);
}

/// A weak reference says that the program can do without.
fn weak_references_only(t: &Bench) {
    mock::runtime(t, "cuda", 12);
    let source = "#include <stdio.h>\nint cudaFree(void) __attribute__((weak));\n\
                  int main(void) { printf(\"%d\", cudaFree ? cudaFree() : 0); }";
    t.host("main.c", source);
    leaves_alone(t, &format!("{GCC} {MOCK_DIRS} main.o -lcudart -o app"), "app");
    prints(t, if depends_on(t, "app", "libcudart") { 2 } else { 0 });
}

/// `./app` prints 1 if the constructors of libtorch_cuda have run.
fn torch(t: &Bench) {
    t.host("cpu.c", "int registered; int has_cuda(void) { return registered; }");
    t.host("gpu.c", "extern int registered; __attribute__((constructor)) static void init(void) { registered = 1; }");
    t.ok("gcc -shared cpu.o -o libtorch_cpu.so; gcc -shared gpu.o -L. -ltorch_cpu -Wl,-rpath,$PWD -o libtorch_cuda.so");
    mock::shared(t, "libtorch.so", "nothing=0", "-L. -ltorch_cpu -ltorch_cuda -Wl,-rpath,$PWD");
    mock::object(t, "main", "main=has_cuda");
}

fn registers_only_with_cudald(t: &Bench, libraries: &str) {
    torch(t);
    let link = format!("{GCC} main.o -L. {libraries} -o app");
    t.ok(&link);
    prints(t, 0);
    let run = mends(t, &link);
    run.applies("keep-needed").check(run.rewrites().len() == 1, "one library is enough");
    assert_eq!(run.rewrite("keep-needed")["constructors_of"], "libtorch_cuda.so");
    prints(t, 1);
}

fn constructors_only(t: &Bench) {
    registers_only_with_cudald(t, "-ltorch -ltorch_cpu -ltorch_cuda");
    assert!(!depends_on(t, "app", "libtorch.so"));
}

fn leading_to_constructors(t: &Bench) {
    registers_only_with_cudald(t, "-ltorch -ltorch_cpu");
}

fn constructors_that_run_anyway(t: &Bench) {
    torch(t);
    let libraries = "-Wl,--no-as-needed -ltorch -Wl,--as-needed -ltorch_cpu -ltorch_cuda";
    leaves_alone(t, &format!("{GCC} main.o -L. {libraries} -o app"), "app");
    prints(t, 1);
}

fn unused_driver_stays_dropped(t: &Bench) {
    underlinked(t);
    mock::driver(t, "cuda", "cuInit=0");
    mends(t, &format!("{GCC} {MOCK_DIRS} -Lcuda/lib/stubs main.o -lcuda -lcudart -lcuda libunder.so -o app"));
    assert!(!depends_on(t, "app", "libcuda.so"));
    t.ok("LD_BIND_NOW=1 ./app");
}

fn keeps_one_library_of_a_script(t: &Bench) {
    mock::toolkit(t);
    mock::object(t, "main", "main=cudaMalloc");
    t.write("libgpu.so", "INPUT(-lcublas -lcudart)");
    cures(t, &format!("{GCC} {MOCK_DIRS} libgpu.so main.o -o app"), "cudaMalloc").applies("keep-needed");
    assert!(!depends_on(t, "app", "libcublas"));
    prints(t, 1);
}

/// Kept where it stands, the runtime would take `cudaFree` from the user's own library.
fn keeping_yields_to_repeating(t: &Bench) {
    mock::runtime(t, "cuda", 12);
    mock::archive(t, "libtracing.a", "cudaFree=50");
    mock::object(t, "main", "main=cudaMalloc+cudaFree");
    cures(t, &format!("{GCC} {MOCK_DIRS} -lcudart main.o libtracing.a -o app"), "cudaMalloc").applies("library-order");
    prints(t, 51);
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
