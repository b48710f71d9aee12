//! What cudald knows of NVIDIA's libraries, against the real ones.

use crate::harness::checks::{cures, leaves_alone, mends, run_path, supplied_names};
use crate::harness::{Bench, Test, mock, tests};
use cudald::testing::libraries::{of_file, suggest};
use std::collections::{BTreeMap, BTreeSet};

pub fn tests() -> Vec<Test> {
    tests![
        exports_lead_to_their_library: "conda-12.8 conda-12.1 conda-13.2 pip-13.0 pip-13.5 nvshmem",
        stubs_are_known_by_their_contents: "conda-12.8 conda-12.1 conda-13.2",
        static_cufft_succeeds_its_form_without_callbacks: "conda-12.8",
    ]
}

/// Libraries that no symbol should lead to. The first two export FFTW's and BLAS's names, which mean other
/// libraries far more often. Their owners open the others, or they are variants that must be asked for.
const NEVER_ADDED: [&str; 7] = [
    "libcufftw.",
    "libnvblas.",
    "libnvrtc-builtins.",
    "libnvrtc.alt.",
    "libcufile_rdma.",
    "libcheckpoint.",
    "libpcsamplingutil.",
];
/// Exports that no header declares, by how they start.
const PRIVATE: &[&str] = &[
    "_Z",
    "_init",
    "_fini",
    "InitializeInjection",
    "__nvvm",
    "pegasus",
    "cudlib",
    "dummy",
    "register",
    "Event",
    "Stream",
];

/// cuSOLVER's helpers, which borrow the prefixes of other libraries.
const BORROWED: [&str; 4] = ["batchAccGemm", "batchGemm", "batchTrsm", "cudaLibMgMatrixDesc_get"];

/// `scripts/real-libraries` adds more libraries through `CUDALD_TEST_LIBRARIES`.
fn exports_lead_to_their_library(t: &Bench) {
    let more = std::env::var("CUDALD_TEST_LIBRARIES").unwrap_or_default();
    let more = if more.is_empty() { more } else { shell_words::quote(&more).into() };
    let dirs = format!("$TOOLKITS/conda-1[23].*/targets $TOOLKITS/{{pip-13.*,nvshmem}}/nvidia {more}");
    let files = t.ok(&format!("find -H {dirs} -type f -name 'lib*.so*' -not -path '*/python*'")).stdout;
    let mut exports: BTreeMap<&str, BTreeSet<String>> = BTreeMap::new();
    for file in files.lines().filter(|file| !NEVER_ADDED.iter().any(|name| file.contains(name))) {
        let library = of_file(file).unwrap_or_else(|| panic!("{file} is not in the table"));
        let listing =
            t.ok(&format!("nm -D --defined-only --without-symbol-versions {}", shell_words::quote(file))).stdout;
        let functions =
            listing.lines().filter_map(|line| line.split_once(" T ").or(line.split_once(" W "))).map(|(_, name)| name);
        let public = functions.filter(|name| !PRIVATE.iter().any(|prefix| name.starts_with(prefix)));
        let public = public
            .filter(|name| !library.name.starts_with("cusolver") || !BORROWED.iter().any(|part| name.contains(part)));
        exports.entry(library.name).or_default().extend(public.map(str::to_owned));
    }
    let leads_to_a_definition = |name: &String| {
        let mut suggested = suggest(name.as_bytes()).into_iter().filter_map(|library| exports.get(library.name));
        suggested.any(|functions| functions.contains(name))
    };
    let strays = exports.iter().flat_map(|(library, names)| names.iter().map(move |name| (library, name)));
    let strays: Vec<_> = strays.filter(|(_, name)| !leads_to_a_definition(name)).collect();
    assert!(strays.is_empty(), "{strays:?}");
    for expected in ["cuda", "cudart", "cublas", "cublasLt", "cufft", "nvrtc", "nvshmem_host"] {
        assert!(exports.get(expected).is_some_and(|names| !names.is_empty()), "{expected} was not read");
    }
    println!("{} functions of {:?}", exports.values().map(BTreeSet::len).sum::<usize>(), exports.keys());
}

fn stubs_are_known_by_their_contents(t: &Bench) {
    mock::object(t, "main", "main=0");
    let link = "gcc main.o -Wl,-rpath,$PWD/stubs -o app";
    for stub in
        t.ok("ls $TOOLKITS/conda-1[23].*/targets/*/lib/stubs/libcu*.so $CUDA_LIB/stubs/libnvrtc.so").stdout.lines()
    {
        t.ok(&format!("rm -rf stubs; mkdir stubs; cp {} stubs", shell_words::quote(stub)));
        mends(t, link).applies("driver-stub");
        assert_eq!(run_path(t, "app"), "");
    }
    t.ok("rm -r stubs; mkdir stubs; cp $CUDA_LIB/libcudart.so.12 stubs");
    // A project's own mock may well answer as the stub does.
    mock::shared(t, "stubs/libcuda.so.1", "cuInit=34 cuDriverGetVersion=34", "");
    leaves_alone(t, link, "app");
}

/// CUDA 12.8 without the archive that 13.0 removed.
fn static_cufft_succeeds_its_form_without_callbacks(t: &Bench) {
    t.ok("mkdir -p cuda/bin cuda/lib; ln -s $CUDA/bin/nvcc cuda/bin; ln -s $CUDA_LIB/lib{cufft_static,culibos,cudart_static}.a cuda/lib");
    mock::object(t, "main", "main=cufftPlan1d");
    let run =
        cures(t, "g++ main.o -Lcuda/lib -lcufft_static_nocallback -lculibos -lcudart_static -o app", "cannot find");
    assert!(supplied_names(t, run.says("removed in CUDA 13.0")).contains("libcufft_static.a"));
    run.rewrite("device-link");
    t.load("app");
}
