//! Extensions are judged in the process that imports them, and packages as installed elsewhere.

use super::binding::loader;
use super::findings::check;
use super::packages::zipped;
use crate::harness::{Bench, Test, mock, tests};

pub fn tests() -> Vec<Test> {
    tests![
        framework_comes_first,
        removed_or_swapped_wheel,
        interpreter_has_its_own_libraries,
        conda_environment_lacks_a_package,
        wheel_is_installed_elsewhere,
        wheel_keeps_the_promise_of_its_tag,
        conda_package_has_its_dependencies,
    ]
}

const SITE: &str = "env/lib/python3.12/site-packages";
const IMPORT: &str = "env/bin/python3.12 env/lib/python3.12/site-packages/{torch/lib/libtorch_cuda.so,ext.so}";

fn interpreter(t: &Bench, flags: &str) {
    loader(t, &format!("-rdynamic {flags}"));
    t.ok("mkdir -p env/bin; mv load env/bin/python3.12");
}

/// An environment with PyTorch, cuBLAS, and an extension whose run path leads to the machine that built it.
fn environment(t: &Bench) {
    interpreter(t, "");
    let cublas = format!("{SITE}/nvidia/cublas/lib/libcublas.so.12");
    mock::shared(t, &cublas, "cublasCreate=0", "");
    let flags = format!("{cublas} -Wl,-rpath,'$ORIGIN/../../nvidia/cublas/lib'");
    mock::shared(t, &format!("{SITE}/torch/lib/libtorch_cuda.so"), "matmul=cublasCreate", &flags);
    mock::shared(t, "build/libtorch_cuda.so", "other=0", "");
    let flags = format!("{SITE}/torch/lib/libtorch_cuda.so {cublas} -Wl,-rpath,$PWD/build");
    mock::shared(t, &format!("{SITE}/ext.so"), "PyInit_ext=matmul+cublasCreate+PyModule_Create2", &flags);
    t.write(format!("{SITE}/torch-2.0.dist-info/METADATA"), "Name: torch\nRequires-Dist: nvidia-cublas-cu12==12.1\n");
    t.write(format!("{SITE}/torch-2.0.dist-info/RECORD"), "torch/lib/libtorch_cuda.so,,\n");
    t.ok(IMPORT);
}

fn framework_comes_first(t: &Bench) {
    environment(t);
    t.ok(&format!(
        "cudald check --strict env; cudald check --strict {SITE}/ext.so; cd {SITE}; cudald check --strict ext.so"
    ));
    // With the interpreter at hand, its functions are checked too.
    mock::shared(t, &format!("{SITE}/new.so"), "PyInit_new=cublasCreate+PyNewer", &format!("{SITE}/nvidia/*/lib/*.12"));
    t.fails("cudald check env").says("new.so needs PyNewer");
    t.ok(&format!("mv {SITE}/new.so {SITE}/new.cpython-313-x86_64-linux-gnu.so; cudald check env"));
}

fn removed_or_swapped_wheel(t: &Bench) {
    environment(t);
    // An optional extension needs a relative of cuBLAS, which the installed package never had.
    t.write(format!("{SITE}/nvidia_cublas_cu12-12.1.dist-info/RECORD"), "nvidia/cublas/lib/libcublas.so.12,,\n");
    t.write(format!("{SITE}/torch-2.0.dist-info/RECORD"), "torch/lib/libtorch_cuda.so,,\ntorch/extra.so,,\n");
    mock::shared(t, "build/libcublas_extra.so.0", "extra=0", "");
    mock::shared(t, &format!("{SITE}/torch/extra.so"), "PyInit_extra=extra", "build/libcublas_extra.so.0");
    t.ok("cudald check env").says("not checked: libcublas_extra.so.0");
    t.ok(&format!("rm {SITE}/torch/extra.so"));
    mock::shared(t, &format!("{SITE}/nvidia/cublas/lib/libcublas.so.12"), "cublasInit=0", "");
    t.fails(IMPORT).says("undefined symbol: cublasCreate");
    t.fails("cudald check env").says(&format!("{SITE}/nvidia/cublas/lib/libcublas.so.12 is too old"));
    t.ok(&format!("rm -r {SITE}/nvidia"));
    t.fails(IMPORT).says("libcublas.so.12: cannot open");
    t.fails("cudald check env").says("libcublas.so.12 is not found, although torch-2.0 requires nvidia-cublas-cu12");
    // A library that only an extra brings may be absent.
    t.write(format!("{SITE}/torch-2.0.dist-info/METADATA"), "Requires-Dist: nvidia-cublas-cu12; extra == 'cuda'\n");
    t.ok("cudald check env").says("libcublas.so.12 is needed by ").says("not fully checked");
}

/// conda's interpreter has an RPATH, which comes before `LD_LIBRARY_PATH` for every extension without a RUNPATH.
fn interpreter_has_its_own_libraries(t: &Bench) {
    interpreter(t, "-Wl,--disable-new-dtags,-rpath,'$ORIGIN/../lib'");
    mock::shared(t, "new/libcudart.so.12", "cudaFree=0 cudaNewer=0", "");
    mock::shared(t, &format!("{SITE}/ext.so"), "PyInit_ext=cudaNewer", "new/libcudart.so.12");
    let both = |run: fn(&Bench, &str) -> crate::harness::Run| {
        run(t, &format!("LD_LIBRARY_PATH=new env/bin/python3.12 {SITE}/ext.so"));
        run(t, &format!("LD_LIBRARY_PATH=new cudald check {SITE}/ext.so"))
    };
    both(Bench::ok).says(": sound");
    mock::shared(t, "env/lib/libcudart.so.12", "cudaFree=0", "");
    both(Bench::fails).says("env/lib/libcudart.so.12 is too old");
}

fn conda_environment_lacks_a_package(t: &Bench) {
    mock::shared(t, "env/lib/libcufft.so.11", "cufftPlan=0", "");
    mock::shared(t, "build/libnccl.so.2", "ncclSend=0", "");
    let run_path = "-Wl,-rpath,'$ORIGIN/../..'";
    mock::shared(t, &format!("{SITE}/fft.so"), "PyInit_fft=cufftPlan", &format!("env/lib/libcufft.so.11 {run_path}"));
    mock::shared(t, &format!("{SITE}/optional.so"), "PyInit_optional=ncclSend", "build/libnccl.so.2");
    t.write("env/conda-meta/cupy.json", r#"{"name": "cupy", "depends": ["libcufft >=11"], "files": []}"#);
    t.write("env/conda-meta/libcufft.json", r#"{"name": "libcufft", "files": ["lib/libcufft.so.11"]}"#);
    t.ok("cudald check env").says("not checked: libnccl.so.2\n");
    t.ok("rm env/conda-meta/libcufft.json env/lib/libcufft*");
    t.fails("cudald check env").says("libcufft.so.11 is not found, although cupy requires libcufft");
}

fn wheel(t: &Bench, name: &str, requirement: &str, files: &[&str]) {
    let metadata = format!("Name: pkg\nRequires-Dist: {requirement}\n\nRequires-Dist: nvidia-cuda-runtime\n");
    let contents: Vec<_> = files.iter().map(|file| t.read(file)).collect();
    let mut entries: Vec<_> = files.iter().copied().zip(contents.iter().map(Vec::as_slice)).collect();
    entries.push(("pkg-1.dist-info/METADATA", metadata.as_bytes()));
    t.write(name, zipped(&entries));
}

fn wheel_is_installed_elsewhere(t: &Bench) {
    mock::shared(t, "toolkit/libcudart.so.12", "cudaFree=0", "");
    mock::shared(t, "pkg/ext.so", "PyInit_ext=cudaFree", "toolkit/libcudart.so.12 -Wl,-rpath,$PWD/toolkit");
    for (requirement, is_complete) in [
        ("numpy", false),
        ("nvidia-cuda-runtime-cu11", false),
        ("nvidia-cuda-runtime-cu12>=12.1", true),
        ("torch", true),
    ] {
        wheel(t, "pkg.whl", requirement, &["pkg/ext.so"]);
        assert_eq!(check(t, "pkg.whl", 0)["complete"], is_complete, "{requirement}");
        let run = t.sh("LD_LIBRARY_PATH=toolkit cudald check --strict pkg.whl");
        run.check((run.code == Some(0)) == is_complete, requirement);
        run.check(run.stdout.contains("/toolkit leads nowhere") != is_complete, requirement);
    }
    // auditwheel gives the extension a run path, and leaves the bundled libraries to inherit it.
    mock::shared(t, "pkg.libs/libcudart-1a.so.12", "cudaFree=0", "");
    mock::shared(t, "pkg.libs/libk-2b.so", "k=cudaFree", "pkg.libs/libcudart-1a.so.12");
    let flags = "pkg.libs/libk-2b.so -Wl,--disable-new-dtags,-rpath,'$ORIGIN/../pkg.libs'";
    let files = ["pkg/ext.so", "pkg.libs/libk-2b.so", "pkg.libs/libcudart-1a.so.12"];
    mock::shared(t, "pkg/ext.so", "PyInit_ext=k", flags);
    wheel(t, "pkg.whl", "numpy", &files);
    t.ok("cudald check --strict pkg.whl");
    mock::shared(t, "pkg/ext.so", "PyInit_ext=k", "pkg.libs/libk-2b.so");
    wheel(t, "pkg.whl", "numpy", &files);
    t.fails("cudald check --strict pkg.whl")
        .says("no run path of pkg.whl/pkg/ext.so leads to pkg.whl/pkg.libs/libk-2b.so");
}

fn wheel_keeps_the_promise_of_its_tag(t: &Bench) {
    mock::shared(t, "libcudart.so.12", "cudaFree=0", "");
    mock::shared(t, "ext.so", "PyInit_ext=cudaFree+getrandom", "libcudart.so.12");
    for name in
        ["p-1-py3-none-manylinux_2_28_x86_64.whl", "p-1-py3-none-manylinux2014_x86_64.manylinux_2_28_x86_64.whl"]
    {
        wheel(t, name, "torch", &["ext.so"]);
    }
    t.ok("cudald check --strict p-1-py3-none-manylinux_2_28*").says("needs glibc 2.25 or later");
    t.fails("cudald check *manylinux2014*").says("needs glibc 2.25, and its wheel's tag promises 2.17");
}

fn conda_package_has_its_dependencies(t: &Bench) {
    t.write("future.map", "GLIBCXX_99 { global: *; };");
    mock::shared(t, "conda/libstdc++.so.6", "newer=0", "-Wl,--version-script,future.map");
    mock::shared(t, "pkg/lib/libk.so", "k=newer", "conda/libstdc++.so.6 -Wl,-rpath,'$ORIGIN'");
    t.fails("cudald check pkg").says("needs GLIBCXX_99");
    for (depends, is_complete) in [("libstdcxx >=99", true), ("libgcc", false)] {
        t.write("pkg/info/index.json", format!(r#"{{"name": "k", "depends": ["{depends}"]}}"#));
        t.ok("tar -C pkg -cf pkg.tar lib; tar -C pkg -cf info.tar info");
        let [files, info] = ["pkg.tar", "info.tar"].map(|name| zstd::encode_all(&t.read(name)[..], 1).unwrap());
        t.write("k.conda", zipped(&[("pkg-k.tar.zst", &files), ("info-k.tar.zst", &info)]));
        assert_eq!(check(t, "k.conda", 0)["complete"], is_complete, "{depends}");
    }
}
