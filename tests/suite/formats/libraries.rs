//! What cudald knows of NVIDIA's libraries, against the real ones.

use crate::harness::checks::{MOCK_DIRS, cudald, cures, leaves_alone, mends, prints, supplied_names};
use crate::harness::{Bench, Test, mock, tests};
use cudald::testing::Elf;
use cudald::testing::libraries::{is_stub, of_file, suggest};
use std::collections::{BTreeMap, BTreeSet};

pub fn tests() -> Vec<Test> {
    tests![
        exports_lead_to_their_library: "conda-12.8 conda-12.1 conda-13.2 pip-13.0 pip-13.5 nvshmem",
        stubs_are_known_by_their_contents: "conda-12.8 conda-12.1 conda-13.2",
        static_cufft_succeeds_its_form_without_callbacks: "conda-12.8",
        siblings_are_not_blamed_on_each_other,
        alternatives_are_never_mixed,
        found_where_pip_puts_them,
    ]
}

/// Libraries that no symbol should lead to. The first two export FFTW's and BLAS's names, which mean other
/// libraries far more often. Their owners open the others, or they are variants that must be asked for.
const NEVER_ADDED: [&str; 11] = [
    "libcufftw.",
    "libnvblas.",
    "libnvrtc-builtins.",
    "libnvrtc.alt.",
    "libnvinfer_vc_plugin.",
    "libnvcomp_cpu.",
    "libcudss_commlayer",
    "libcudss_mtlayer",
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
    "__cxa",
    "createLeanRuntime",
    "getForwardCompatibilityHelper",
    // TensorRT declares these two, but any program may have such names.
    "getLogger",
    "getPluginRegistry",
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
        // cuSOLVERMp exports hundreds of its own helpers.
        let public = public.filter(|name| library.name != "cusolverMp" || name.starts_with("cusolver"));
        // No registry has the full TensorRT. Its lean form exports a part of the same names.
        let name = library.name.trim_end_matches("_lean");
        exports.entry(name).or_default().extend(public.map(str::to_owned));
    }
    let leads_to_a_definition = |name: &String| {
        let mut suggested = suggest(name.as_bytes()).into_iter().filter_map(|library| exports.get(library.name));
        suggested.any(|functions| functions.contains(name))
    };
    let strays = exports.iter().flat_map(|(library, names)| names.iter().map(move |name| (library, name)));
    // cuFFTMp has cuFFT's functions too, of another release.
    let is_cuffts = |library: &str, name: &str| library == "cufftMp" && suggest(name.as_bytes())[0].name == "cufft";
    let strays: Vec<_> =
        strays.filter(|(library, name)| !leads_to_a_definition(name) && !is_cuffts(library, name)).collect();
    assert!(strays.is_empty(), "{strays:?}");
    for expected in ["cuda", "cudart", "cublas", "cublasLt", "cufft", "nvrtc", "nvshmem_host"] {
        assert!(exports.get(expected).is_some_and(|names| !names.is_empty()), "{expected} was not read");
    }
    println!("{} functions of {:?}", exports.values().map(BTreeSet::len).sum::<usize>(), exports.keys());
}

fn stubs_are_known_by_their_contents(t: &Bench) {
    let are_stubs = |pattern: &str| {
        let files = t.ok(&format!("ls {pattern}")).stdout;
        BTreeSet::from_iter(files.lines().map(|file| is_stub(Elf::parse(&t.read(file)).unwrap())))
    };
    let stubs = "$TOOLKITS/conda-1[23].*/targets/*/lib/stubs/libcu*.so $CUDA_LIB/stubs/libnvrtc.so";
    assert_eq!(are_stubs(stubs), [true].into());
    // A project's own mock may well answer as the stub does.
    mock::shared(t, "stubs/libcuda.so.1", "cuInit=34 cuDriverGetVersion=34", "");
    assert_eq!(are_stubs("$CUDA_LIB/libcudart.so.12 stubs/libcuda.so.1"), [false].into());
}

/// CUDA 12.8 without the archive that 13.0 removed.
fn static_cufft_succeeds_its_form_without_callbacks(t: &Bench) {
    t.ok("mkdir -p cuda/bin cuda/lib; ln -s $CUDA/bin/nvcc cuda/bin; ln -s $CUDA_LIB/lib{cufft_static,culibos,cudart_static}.a cuda/lib");
    mock::object(t, "main", "main=cufftPlan1d");
    let link = "g++ main.o -Lcuda/lib -lcufft_static_nocallback -lculibos -lcudart_static -o app";
    t.fails(link).says("cannot find");
    let run = cudald(t, link);
    assert!(supplied_names(t, run.says("removed in CUDA 13.0")).contains("libcufft_static.a"));
    run.rewrite("device-link");
    t.load("app");
}

/// Each line names the library with the shorter prefix, or none.
fn siblings_are_not_blamed_on_each_other(t: &Bench) {
    mock::runtime(t, "cuda", 12);
    for name in ["cusparse", "cutensor", "cublas", "cusolver"] {
        mock::shared(t, &format!("cuda/lib/lib{name}.so.2"), &format!("{name}Create=1"), "");
    }
    for (named, library, symbol) in [
        ("cusparse", "cusparseLt", "cusparseLtInit"),
        ("cutensor", "cutensorMg", "cutensorMgCreate"),
        ("cublas", "cublasmp", "cublasMpCreate"),
        ("cusolver", "cusolverMp", "cusolverMpCreate"),
        ("cudart", "cufftMp", "cufftXtSetDistribution"),
        ("cudart", "cudss", "cudssCreate"),
        ("cudart", "cufilt", "__cu_demangle"),
        ("cudart", "nvcomp", "_ZN6nvcomp17CompressionConfigC1Ev"),
        ("cudart", "nvinfer", "createInferRuntime_INTERNAL"),
        ("cudart", "nvonnxparser", "createNvOnnxParser_INTERNAL"),
    ] {
        mock::object(t, "main", &format!("main={symbol}"));
        let link = format!("gcc main.o {MOCK_DIRS} -l{named} -o app");
        cudald(t, &link).applies("").says(&format!("which lib{library} would define"));
        mock::shared(t, &format!("cuda/lib/lib{library}.so.0"), &format!("{symbol}=7"), "");
        assert_eq!(supplied_names(t, &cures(t, &link, "undefined reference")), format!("lib{library}.so"));
        prints(t, 7);
    }
}

/// cuFFTMp exports cuFFT's names too, and NVRTC's `.alt` those of the usual one.
fn alternatives_are_never_mixed(t: &Bench) {
    mock::runtime(t, "cuda", 12);
    mock::shared(t, "cuda/lib/libcufft.so.11", "cufftCreate=1", "");
    mock::shared(t, "cuda/lib/libcufftMp.so.11", "cufftCreate=10 cufftMpAttachComm=20", "");
    let link = |libraries: &str| format!("gcc main.o {MOCK_DIRS} -lcudart {libraries} -o app");
    mock::object(t, "main", "main=cufftCreate");
    assert_eq!(supplied_names(t, &mends(t, &link(""))), "libcufft.so");
    leaves_alone(t, &link("-lcufftMp"), "app");
    mock::object(t, "main", "main=cufftCreate+cufftMpAttachComm");
    assert_eq!(supplied_names(t, &mends(t, &link(""))), "libcufftMp.so");
    cudald(t, &link("-lcufft")).applies("").says("libcufftMp.so has it, but a process must not mix the two");

    for (variant, value) in [("", 1), (".alt", 2)] {
        mock::archive(t, &format!("cuda/lib/libnvrtc_static{variant}.a"), "nvrtcVersion=__nvrtc_builtins");
        mock::archive(
            t,
            &format!("cuda/lib/libnvrtc-builtins_static{variant}.a"),
            &format!("__nvrtc_builtins={value}"),
        );
    }
    mock::object(t, "main", "main=nvrtcVersion");
    for (libraries, value) in [("-lnvrtc_static.alt", 2), ("-lnvrtc_static", 1), ("", 1)] {
        mends(t, &link(libraries));
        prints(t, value);
    }
}

fn found_where_pip_puts_them(t: &Bench) {
    mock::runtime(t, "site/nvidia/cu13", 13);
    mock::shared(t, "site/nvidia/cublasmp/cu12/lib/libcublasmp.so.0", "cublasMpCreate=2", "");
    mock::shared(t, "site/nvidia/cublasmp/cu13/lib/libcublasmp.so.0", "cublasMpCreate=1", "");
    mock::shared(t, "site/nvidia/libnvcomp/lib64/libnvcomp.so.6", "nvcompGetProperties=10", "");
    mock::shared(t, "site/cutensor/lib/libcutensor.so.2", "cutensorCreate=100", "");
    mock::shared(t, "site/tensorrt_libs/libnvinfer.so.11", "getInferLibVersion=1000", "");
    mock::object(t, "main", "main=cublasMpCreate+nvcompGetProperties+cutensorCreate+getInferLibVersion");
    cures(t, "gcc main.o -Lsite/nvidia/cu13/lib -lcudart -o app", "undefined reference");
    prints(t, 1111);
}
