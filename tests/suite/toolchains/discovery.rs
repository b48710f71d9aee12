//! Finding toolkits in the layouts of each packaging.

use crate::harness::checks::{snapshot, supplied};
use crate::harness::{Bench, Run, Test, mock, test, tests};

pub fn tests() -> Vec<Test> {
    let mut all = tests![
        first_toolkit_that_is_new_enough: "conda-12.8 conda-12.1",
        toolkit_of_the_line_comes_first: "conda-12.1 conda-12.8",
        pinned_toolkit_is_the_only_one: "conda-12.8 conda-12.1",
        pinned_pip_folder: "pip-13.0",
        no_toolkit,
        toolkit_in_cudalds_own_prefix,
        broken_nvcc_is_passed_over,
        highest_version_comes_first,
    ];
    for layout in LAYOUTS {
        all.push(test(format!("layout::{}", layout.name), |t| is_discovered(t, layout)));
    }
    all
}

/// Where one packaging puts things. `ARCH` stands for the machine's.
struct Layout {
    name: &'static str,
    nvcc: &'static str,
    runtime_dir: &'static str,
    library_dir: &'static str,
    /// Each alone leads to it.
    environments: &'static [&'static str],
}

const LAYOUTS: &[Layout] = &[
    Layout {
        name: "installer",
        nvcc: "cuda-13.0/bin/nvcc",
        runtime_dir: "cuda-13.0/targets/ARCH-linux/lib",
        library_dir: "cuda-13.0/extras/CUPTI/lib64",
        environments: &[
            "CUDA_HOME=$PWD/cuda-13.0",
            "CUDA_PATH=$PWD/cuda-13.0",
            "CUDAToolkit_ROOT=$PWD/cuda-13.0",
            "CUDACXX=$PWD/cuda-13.0/bin/nvcc",
            "PATH=$PWD/cuda-13.0/bin:$PATH",
            "LD_LIBRARY_PATH=$PWD/cuda-13.0/extras/CUPTI/lib64",
        ],
    },
    Layout {
        name: "debian",
        nvcc: "usr/bin/nvcc",
        runtime_dir: "usr/lib/ARCH-linux-gnu",
        library_dir: "usr/lib/ARCH-linux-gnu",
        environments: &["PATH=$PWD/usr/bin:$PATH"],
    },
    Layout {
        name: "conda",
        nvcc: "envs/gpu/bin/nvcc",
        runtime_dir: "envs/gpu/targets/ARCH-linux/lib",
        library_dir: "envs/gpu/lib",
        environments: &["CONDA_PREFIX=$PWD/envs/gpu"],
    },
    Layout {
        name: "pip",
        nvcc: "venv/lib/python3.12/site-packages/nvidia/cu13/bin/nvcc",
        runtime_dir: "venv/lib/python3.12/site-packages/nvidia/cu13/lib",
        library_dir: "venv/lib/python3.12/site-packages/nvidia/cuda_cupti/lib",
        environments: &[
            "VIRTUAL_ENV=$PWD/venv",
            "PATH=$PWD/venv/bin:$PATH",
            "PYTHONPATH=$PWD/venv/lib/python3.12/site-packages",
        ],
    },
    Layout {
        name: "hpc_sdk",
        nvcc: "25.9/cuda/13.0/bin/nvcc",
        runtime_dir: "25.9/cuda/13.0/targets/ARCH-linux/lib",
        library_dir: "25.9/math_libs/13.0/targets/ARCH-linux/lib",
        environments: &["NVHPC_ROOT=$PWD/25.9", "PATH=$PWD/25.9/compilers/bin:$PATH", "CUDA_HOME=$PWD/25.9/cuda"],
    },
    Layout {
        name: "hpc_sdk_communication",
        nvcc: "25.9/cuda/13.0/bin/nvcc",
        runtime_dir: "25.9/cuda/13.0/lib64",
        library_dir: "25.9/comm_libs/13.0/nccl/lib",
        environments: &["NVHPC_ROOT=$PWD/25.9"],
    },
    Layout {
        name: "spack",
        nvcc: "spack/opt/spack/linux-debian12/gcc-12.2.0/cuda-13.0.0-abcdef/bin/nvcc",
        runtime_dir: "spack/opt/spack/linux-debian12/gcc-12.2.0/cuda-13.0.0-abcdef/lib64",
        library_dir: "spack/opt/spack/linux-debian12/gcc-12.2.0/cuda-13.0.0-abcdef/lib64",
        environments: &["SPACK_ROOT=$PWD/spack", "HOME=$PWD"],
    },
];

/// Leaves the test's toolkit off `PATH`.
const BARE: &str = "PATH=${PATH/$CUDA\\/bin:/};";

/// A script that runs the real nvcc, as Debian's does. A link would give the real toolkit away.
fn wrap_nvcc(t: &Bench, path: &str) {
    t.write(path, format!("#!/bin/sh\nexec '{}/bin/nvcc' \"$@\"\n", t.cuda.root.display()));
    t.ok(&format!("chmod +x {path}"));
}

fn toolkit_used(t: &Bench, run: &Run) -> String {
    t.portable(run.rewrite("device-link")["toolkit"].as_str().unwrap())
}

fn relocatable_program(t: &Bench, calls: &str) {
    t.rdc("seven");
    mock::object(t, "main", &format!("main={calls}"));
}

/// The program needs a library that only this layout has, a runtime and a device link.
fn is_discovered(t: &Bench, layout: &Layout) {
    let [runtime_dir, library_dir] =
        [layout.runtime_dir, layout.library_dir].map(|dir| dir.replace("ARCH", std::env::consts::ARCH));
    relocatable_program(t, "run_seven+cuptiOnlyHere");
    wrap_nvcc(t, layout.nvcc);
    if layout.name.starts_with("hpc_sdk") {
        wrap_nvcc(t, "25.9/compilers/bin/nvcc");
    }
    mock::shared(t, &format!("{library_dir}/libcupti.so"), "cuptiOnlyHere=0", "");
    t.ok(&format!("mkdir -p {runtime_dir}; cp -L {} {runtime_dir}", t.cuda.shared_runtime().display()));

    let from_line = [("", format!("-L{library_dir}")), ("", format!("{library_dir}/libcupti.so"))];
    for (environment, flags) in layout.environments.iter().map(|it| (*it, String::new())).chain(from_line) {
        let run = t.ok(&format!("{BARE} {environment} cudald g++ main.o seven.o {flags} -o app"));
        let is_inside = |path: &String| path.starts_with(&runtime_dir) || path.starts_with(&library_dir);
        run.check(supplied(t, &run).iter().all(is_inside), "the libraries should be the layout's");
        run.check(toolkit_used(t, &run) == layout.nvcc, "nvcc should be the layout's");
        if flags.is_empty() {
            t.load("app").expect("seven", "sm_80");
        }
    }
}

const LINK: &str = "cudald g++ main.o seven.o -o app";

fn first_toolkit_that_is_new_enough(t: &Bench) {
    relocatable_program(t, "run_seven");
    let run = t.ok(&format!("{BARE} CUDA_HOME=$TOOLKITS/conda-12.1 CUDA_PATH=$CUDA {LINK}"));
    assert_eq!(toolkit_used(t, run.does_not_say("warning")), "$CUDA/bin/nvcc");
    t.load("app").expect("seven", "sm_80");
}

fn toolkit_of_the_line_comes_first(t: &Bench) {
    relocatable_program(t, "run_seven");
    let run = t.ok(&format!("CUDA_HOME=$CUDA {LINK} -L$TOOLKITS/conda-12.8/lib -lcudart"));
    assert_eq!(toolkit_used(t, &run), "$TOOLKITS/conda-12.8/bin/nvcc");
}

fn pinned_toolkit_is_the_only_one(t: &Bench) {
    relocatable_program(t, "run_seven");
    let run = t.fails(&format!("CUDALD_TOOLKIT=$TOOLKITS/conda-12.1 {LINK} $CUDART"));
    run.says("compiled by CUDA 12.8").says("found CUDA 12.1");
}

/// As `pip install --target` makes it.
fn pinned_pip_folder(t: &Bench) {
    relocatable_program(t, "run_seven");
    let run = t.ok(&format!("{BARE} CUDALD_TOOLKIT=$TOOLKITS/pip-13.0 {LINK}"));
    assert_eq!(toolkit_used(t, &run), "$CUDA/bin/nvcc");
    t.load("app").expect("seven", "sm_80");
}

fn no_toolkit(t: &Bench) {
    relocatable_program(t, "run_seven");
    snapshot(t, "no_toolkit", &t.fails(&format!("CUDALD_TOOLKIT=$PWD/nowhere {LINK} $CUDART")));
}

fn broken_nvcc_is_passed_over(t: &Bench) {
    relocatable_program(t, "run_seven");
    t.write("broken/bin/nvcc", "not a program");
    assert_eq!(toolkit_used(t, &t.ok(&format!("CUDA_HOME=$PWD/broken {LINK}"))), "$CUDA/bin/nvcc");
}

/// As text, 9.2 would come after 12.1.
fn highest_version_comes_first(t: &Bench) {
    for version in ["9.2", "12.1", "11.8"] {
        mock::shared(t, &format!("sdk/cuda/{version}/lib64/libcupti.so"), "cuptiOnlyHere=0", "");
    }
    mock::object(t, "main", "main=cuptiOnlyHere");
    let run = t.ok("NVHPC_ROOT=$PWD/sdk cudald gcc main.o -o app");
    assert_eq!(supplied(t, &run), ["sdk/cuda/12.1/lib64/libcupti.so"]);
}

/// A virtual environment that has not been activated, and a conda prefix.
fn toolkit_in_cudalds_own_prefix(t: &Bench) {
    mock::object(t, "main", "main=ncclImagined");
    for (prefix, dir) in [("venv", "lib/python3.12/site-packages/nvidia/nccl/lib"), ("conda", "lib")] {
        mock::shared(t, &format!("{prefix}/{dir}/libnccl.so.2"), "ncclImagined=1", "");
        let run = t
            .ok(&format!("install -D $(command -v cudald) {prefix}/bin/cudald; {prefix}/bin/cudald gcc main.o -o app"));
        assert_eq!(supplied(t, &run), [format!("{prefix}/{dir}/libnccl.so")]);
    }
}
