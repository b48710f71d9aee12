//! The `virtual-architecture` rule.

use crate::harness::samples::{mains, sass};
use crate::harness::{Bench, Test, tests};

pub fn tests() -> Vec<Test> {
    tests![
        lowered_virtual_architecture: "conda-13.2",
        separate_device_links_cure_it: "conda-13.2",
        lowered_virtual_architecture_under_cub: "conda-12.8",
    ]
}

const LINK: &str = "g++ main.o answer.o twice.o $CUDART -o app";

const LOWERED: &str = "lowers the virtual architecture of the kernels in";

fn lowered_virtual_architecture(t: &Bench) {
    mains(t);
    t.nvcc("answer", "-dc -arch=sm_120");
    t.nvcc("twice", "-dc -arch=sm_86");
    t.ok("nvcc -dlink -arch=sm_120 answer.o twice.o -o dlink.o; cuobjdump -elf dlink.o").says("Virtual SM: sm_86");
    for extra in ["", "dlink.o"] {
        t.ok(&format!("cudald {LINK} {extra}"))
            .says(&format!("{LOWERED} answer.o to compute_86"))
            .says("twice.o has sm_86");
    }
    // The advice, and a module that is portable on purpose.
    for flags in [sass("120"), "-gencode=arch=compute_86,code=compute_86".into()] {
        t.nvcc("twice", &format!("-dc {flags}"));
        t.ok("nvcc -dlink -arch=sm_120 answer.o twice.o -o dlink.o");
        t.leaves_alone(&format!("{LINK} dlink.o"), "app");
    }
}

/// The virtual architecture of the sm_120 code that `app` registers for `kernel`.
fn virtual_architecture(t: &Bench, kernel: &str) -> String {
    t.load("app");
    let script = format!(
        "cd ../record; cuobjdump -arch sm_120 -elf $(awk '$3 == \"{kernel}\" {{ print $2 }}' calls).fatbin | grep -o 'Virtual SM: .*'"
    );
    t.ok(&script).stdout.trim().replace("Virtual SM: ", "")
}

fn separate_device_links_cure_it(t: &Bench) {
    mains(t);
    t.nvcc("answer twice", "-dc -arch=sm_86");
    t.nvcc("seven", "-dc -arch=sm_120");
    let objects = "both.o answer.o twice.o seven.o";
    t.ok(&format!("nvcc -dlink -arch=sm_120 {objects} -o dlink.o; g++ {objects} dlink.o $CUDART -o app"));
    assert_eq!(virtual_architecture(t, "seven"), "sm_86");
    t.ok("nvcc -dlink -arch=sm_120 answer.o twice.o -o one.o; nvcc -dlink -arch=sm_120 seven.o -o two.o");
    for (link, rule) in
        [("g++", "device-link"), ("g++ dlink.o", "virtual-architecture"), ("nvcc -arch=sm_120", "virtual-architecture")]
    {
        let runtime = if link.starts_with("nvcc") { "" } else { "$CUDART" };
        t.ok(&format!("cudald {link} {objects} {runtime} -o app")).applies(rule).does_not_say("note");
        assert_eq!(virtual_architecture(t, "seven"), "sm_120");
        assert!(t.load("app").has("answer", "sm_120"));
        let by_hand = if runtime.is_empty() { link } else { "g++ one.o two.o" };
        t.loses_nothing("app", &format!("{by_hand} {objects} {runtime}"));
    }
}

fn lowered_virtual_architecture_under_cub(t: &Bench) {
    mains(t);
    let asks = "#include <cub/util_device.cuh>\nextern \"C\" int run() { int version; cub::PtxVersion(version); return version; }";
    t.nvcc_text("asks", asks, &format!("-dc {}", sass("86")));
    t.nvcc("twice", &format!("-dc {}", sass("80")));
    t.ok("cudald g++ main.o asks.o twice.o $CUDART -o app").applies("device-link").does_not_say(LOWERED);
    t.ok("nvcc -dlink -arch=sm_86 asks.o twice.o -o dlink.o; cudald g++ main.o dlink.o asks.o twice.o $CUDART")
        .applies("virtual-architecture")
        .does_not_say("warning");

    let tied =
        format!("{asks} extern __device__ int twice(int); __global__ void tied(int *out) {{ *out = twice(1); }}");
    t.nvcc_text("asks", &tied, &format!("-dc {}", sass("86")));
    t.ok("cudald g++ main.o asks.o twice.o $CUDART")
        .says(&format!("warning: the device link for sm_86 {LOWERED} asks.o"));

    t.nvcc("answer", &format!("-dc {}", sass("86")));
    t.ok("nvcc -dlink -arch=sm_86 answer.o twice.o -o dlink.o");
    t.leaves_alone(&format!("{LINK} dlink.o"), "app");
}
