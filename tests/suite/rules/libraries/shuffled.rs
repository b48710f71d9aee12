//! A property: however the CUDA libraries of a working line are permuted and dropped, cudald
//! makes a program that computes the same, and a second pass changes nothing.

use crate::harness::checks::{MOCK_DIRS, cudald, depends_on, is_final, prints};
use crate::harness::{Bench, Test, is_quick, mock, on_each_linker, tests};
use fastrand::Rng;

pub fn tests() -> Vec<Test> {
    let mut all = tests![shuffled_real_libraries: "conda-12.8"];
    all.extend(on_each_linker("shuffled_libraries", shuffled_libraries));
    all
}

/// `own` in their order, with some of `libraries` anywhere among them.
fn shuffle<'a>(rng: &mut Rng, own: &[&'a str], libraries: &[&'a str]) -> String {
    let mut line = own.to_vec();
    for library in libraries {
        if rng.u8(..4) > 0 {
            line.insert(rng.usize(..=line.len()), library);
        }
    }
    line.insert(0, if rng.bool() { "-Wl,--as-needed" } else { "-Wl,--no-as-needed" });
    line.join(" ")
}

/// Some shuffles still work, and cudald must then have nothing to say.
#[track_caller]
fn was_mended(t: &Bench, link: &str) -> bool {
    let run = cudald(t, link);
    run.check(run.code == Some(0), "it should succeed").does_not_say("warning");
    if !run.log.is_empty() {
        is_final(t, &run);
    }
    !run.log.is_empty()
}

fn shuffled_libraries(t: &Bench) {
    mock::toolkit(t);
    mock::driver(t, "cuda", "cuInit=5");
    // Static cuSOLVER and its LAPACK need each other.
    let solver = "cusolverCreate=dsteqr_+cublasCreate xerbla_=dlamch_ report_=cudaMalloc";
    mock::archive(t, "cuda/lib/libcusolver_static.a", solver);
    mock::archive(t, "cuda/lib/libcusolver_lapack_static.a", "dsteqr_=xerbla_ dlamch_=report_");
    let flags = "cuda/lib/libcublas.so -Wl,-rpath,'$ORIGIN'";
    mock::shared(t, "cuda/lib/libcusolver.so.11", "cusolverCreate=1+cublasCreate", flags);
    mock::object(t, "work", "work=solve+cudaMalloc+cuInit");
    mock::archive(t, "libsolve.a", "solve=cusolverCreate+cublasLtCreate");
    mock::object(t, "main", "main=work");

    let kinds = [
        "-lcusolver -lcublas -lcublasLt -lcudart",
        "-lcusolver -lcublas -lcublasLt -lcudart_static",
        "-lcusolver_static -lcusolver_lapack_static -lcublas_static -lcublasLt_static -lculibos -lcudart_static",
        "-lcusolver_static -lcusolver_lapack_static -lcublas_static -lcublasLt_static -lculibos -lcudart",
    ];
    let seeds = if is_quick() { 8 } else { 30 };
    let mut mended = 0;
    for seed in 0..seeds {
        let mut rng = Rng::with_seed(seed);
        let libraries: Vec<_> = kinds[rng.usize(..kinds.len())].split(' ').chain(["-lcuda"]).collect();
        let dirs = if rng.u8(..4) > 0 { format!("{MOCK_DIRS} -Lcuda/lib/stubs") } else { String::new() };
        let line = format!("gcc $FUSE_LD {dirs} {}", shuffle(&mut rng, &["work.o", "libsolve.a"], &libraries));
        let output = if rng.u8(..3) == 0 { "libwork.so" } else { "app" };
        if output == "app" {
            mended += u64::from(was_mended(t, &format!("{line} main.o -o app")));
        } else {
            // A shared library gets the driver only if its line asks for it.
            mended += u64::from(was_mended(t, &format!("{line} -Lcuda/lib/stubs -lcuda -shared -o libwork.so")));
            t.ok("gcc main.o libwork.so -Wl,-rpath,$PWD,-rpath-link,driver -o app");
        }
        prints(t, 1231);
        let has_static_runtime = t.ok(&format!("nm {output}")).stdout.to_lowercase().contains(" t cudamalloc\n");
        assert!(has_static_runtime != depends_on(t, output, "libcudart"), "seed {seed}: one runtime for {line}");
    }
    assert!(mended > seeds / 2, "only {mended} shuffles were broken");
}

fn shuffled_real_libraries(t: &Bench) {
    t.nvcc("seven", "-c -arch=sm_80");
    mock::object(t, "main", "main=run_seven+cufftPlan1d+nvrtcVersion");
    t.ok("ar rcs libseven.a seven.o");
    for seed in 0..8 {
        let mut rng = Rng::with_seed(seed);
        let runtime = if rng.bool() { "-lcudart" } else { "-lcudart_static" };
        let line = shuffle(&mut rng, &["main.o", "libseven.a"], &["-lcufft", "-lnvrtc", "-lculibos", runtime]);
        was_mended(t, &format!("gcc -L$CUDA_LIB -Wl,-rpath,$CUDA_LIB {line} -o app"));
        t.load("app");
    }
}
