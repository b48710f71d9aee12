//! The architectures that a device link is made for.

use crate::harness::samples::{mains, sass};
use crate::harness::{Bench, Test, tests};
use serde_json::json;

pub fn tests() -> Vec<Test> {
    tests![family_code_serves_its_members: "full", tegra_is_apart_until_13_2: "conda-12.8 conda-13.2"]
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
