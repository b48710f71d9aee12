//! The user's own definitions win, and what a plug-in leaves to its program stays so.

use crate::harness::checks::{MOCK_DIRS, cudald, cures, depends_on, leaves_alone, leaves_to_linker, mends, prints};
use crate::harness::{Bench, Test, mock, tests};

pub fn tests() -> Vec<Test> {
    tests![
        plugin_that_shows_no_release,
        mock_that_stands_too_early,
        weak_mock_beside_a_static_runtime,
        cxx_inside_a_cuda_archive,
        copies_of_members_stay_hidden: "full",
    ]
}

fn plugin_that_shows_no_release(t: &Bench) {
    mock::toolkit(t);
    mock::object(t, "plugin", "work=cudaFree+cublasCreate");
    for flags in ["", "-Lcuda/lib"] {
        leaves_alone(t, &format!("gcc -shared plugin.o {flags} -o plugin.so"), "plugin.so");
    }
    for flags in ["-Wl,-z,defs", "cuda/lib/libcublas.so"] {
        mends(t, &format!("gcc -shared plugin.o {flags} -o plugin.so"));
        assert!(depends_on(t, "plugin.so", "libcudart.so.12"));
    }
}

fn mock_that_stands_too_early(t: &Bench) {
    mock::runtime(t, "cuda", 12);
    mock::archive(t, "libmock.a", "cudaMalloc=40");
    mock::object(t, "main", "main=cudaMalloc+cudaFree");
    for runtime in ["", "-lcudart", "-lcudart_static"] {
        cures(t, &format!("gcc {MOCK_DIRS} -Wl,--as-needed libmock.a {runtime} main.o -o app"), "cudaMalloc");
        prints(t, 42);
    }
}

/// The archive's one member would bring its own `cudaMalloc` along.
fn weak_mock_beside_a_static_runtime(t: &Bench) {
    mock::archive_of(t, "cuda/lib/libcudart_static.a", &["cudaMalloc=1 cudaFree=2"]);
    mock::object(t, "main", "main=cudaMalloc+cudaFree");
    t.host("weak.c", "__attribute__((weak)) int cudaMalloc(void) { return 40; }");
    mock::object(t, "strong", "cudaMalloc=40");
    for (object, harm) in [("weak.o", "instead of weak.o"), ("strong.o", "twice, in strong.o")] {
        let run = cudald(t, &format!("gcc main.o {object} -o app"));
        run.check(run.code == Some(1), "the link should fail as given").applies("").says("cudaMalloc").says(harm);
    }
    mock::shared(t, "cuda/lib/libcudart.so.12", "cudaMalloc=1 cudaFree=2", "");
    mends(t, "gcc main.o weak.o -o app");
    prints(t, 42);
}

fn cxx_inside_a_cuda_archive(t: &Bench) {
    mock::runtime(t, "cuda", 12);
    mock::object(t, "gpu", "run=cudaFree+helper");
    t.host("helper.cpp", "extern \"C\" int helper() { int *volatile p = new int(40); return *p; }");
    mock::object(t, "main", "main=run");
    t.ok("ar rcs libsolver.a gpu.o helper.o; ar rcs libplain.a helper.o");
    let link = format!("gcc main.o libsolver.a {MOCK_DIRS} -lcudart");
    cures(t, &format!("{link} -o app"), "operator new").says("libstdc++");
    prints(t, 42);
    t.loses_nothing("app", &format!("{link} -lstdc++"));
    leaves_alone(t, &format!("{link} -shared -o plugin.so"), "plugin.so");
    leaves_to_linker(t, &format!("gcc main.o gpu.o libplain.a {MOCK_DIRS} -lcudart -o app"), "operator new");
}

/// `--exclude-libs` hides only what comes from an archive.
fn copies_of_members_stay_hidden(t: &Bench) {
    t.nvcc("answer twice", "-dc -arch=sm_80 -Xcompiler -flto");
    t.host("api.c", "int run(void);\nint api(void) { return run(); }");
    t.ok("gcc-ar rcs libk.a answer.o twice.o");
    t.ok("cudald g++ -shared -flto api.o libk.a -Wl,--exclude-libs,libk.a $CUDART -o libapi.so").rewrite("host-lto");
    t.ok("nm -D --defined-only libapi.so").says(" api\n").does_not_say(" run\n");
    t.ok("cudald check libapi.so");
}
