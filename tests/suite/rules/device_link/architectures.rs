//! The architectures that a device link is made for.

use crate::harness::samples::{mains, sass};
use crate::harness::{Bench, Test, tests};
use serde_json::json;

pub fn tests() -> Vec<Test> {
    tests![
        family_code_serves_its_members: "full",
        tegra_is_apart_until_13_2: "conda-12.8 conda-13.2",
        listed_gpus_with_lto_and_ptx: "conda-12.8",
        listed_gpu_that_the_toolkit_does_not_know: "conda-12.1",
    ]
}

const LINK: &str = "g++ main.o answer.o twice.o $CUDART -o app";

fn family_code_serves_its_members(t: &Bench) {
    mains(t);
    t.nvcc("twice", &format!("-dc {}", sass("100f")));
    for (arch, linked) in [("103", "sm_103"), ("100", "sm_100f")] {
        t.nvcc("answer", &format!("-dc {}", sass(arch)));
        assert_eq!(t.ok(&format!("cudald {LINK}")).rewrite("device-link")["architectures"], json!([linked]));
        assert_eq!(t.load("app").kernels["answer"].len(), 1);
        t.ok(&format!("nvcc -dlink {} answer.o twice.o -o dlink.o", sass(arch)));
        t.leaves_alone(&format!("{LINK} dlink.o"), "app");
    }
}

fn tegra_is_apart_until_13_2(t: &Bench) {
    mains(t);
    t.nvcc("answer", &format!("-dc {}", sass("80 87")));
    t.nvcc("twice", &format!("-dc {}", sass("80")));
    let recent = format!("CUDALD_TOOLKIT=$TOOLKITS/conda-13.2 cudald {LINK}");
    t.ok(&format!("cudald {LINK}"));
    t.load("app").expect("answer", "sm_80");
    assert_eq!(t.ok(&recent).rewrite("device-link")["architectures"], json!(["sm_80", "sm_87"]));

    t.nvcc("answer", &format!("-dc {}", sass("87")));
    t.fails(&format!("CUDALD_TOOLKIT=$CUDA cudald {LINK}"))
        .says("no architecture in common")
        .says("CUDA 13.2 or later");
    assert_eq!(t.ok(&recent).rewrite("device-link")["architectures"], json!(["sm_87"]));
}

fn listed_gpus_with_lto_and_ptx(t: &Bench) {
    mains(t);
    t.nvcc_text("empty", "int on_the_host() { return 1; }", &format!("-dc {}", sass("75")));
    for (code, option) in [("lto_80", "-dlto"), ("compute_80", "")] {
        t.nvcc("answer twice", &format!("-dc -gencode=arch=compute_80,code={code}"));
        t.ok(&format!("nvcc -dlink -arch=sm_80 {option} answer.o twice.o -o dlink.o"));
        let library = "g++ -shared answer.o twice.o empty.o $CUDART -o lib.so; g++ main.o ./lib.so -o app";
        for link in [LINK, &format!("{LINK} empty.o"), library] {
            t.ok(&format!("CUDALD_ARCH=sm_90 cudald {link}; cudald check --arch sm_90 app"));
            t.load("app").expect("answer", "sm_90");
        }
        // The driver links PTX by itself, and LTO IR needs another device link.
        let run = t.ok(&format!("CUDALD_ARCH=sm_90 cudald {LINK} dlink.o; cudald check --arch sm_90 app"));
        assert_eq!(run.stderr.contains("lacks sm_90 of CUDALD_ARCH"), code == "lto_80");
        t.fails(&format!("CUDALD_ARCH=sm_75 cudald {LINK}")).says("answer.o has no code for sm_75");
    }
}

/// The PTX stays, for the driver to link.
fn listed_gpu_that_the_toolkit_does_not_know(t: &Bench) {
    mains(t);
    t.rdc("answer twice");
    t.ok(&format!("CUDALD_TOOLKIT=$CUDA CUDALD_ARCH=sm_80,sm_120 cudald {LINK}; cudald check --arch sm_120 app"));
    t.load("app").expect("answer", "sm_80");
}
