//! Which code serves which GPU, against each toolkit's nvlink.

use crate::device_link::mains;
use crate::harness::{Bench, Test, full_only, on_each_toolkit, test, tests};
use cudald::testing::Arch;
use serde_json::json;
use std::collections::BTreeSet;

pub fn tests() -> Vec<Test> {
    let mut all = tests![
        family_code_serves_its_members: "full",
        tegra_is_apart_until_13_2: "conda-12.8 conda-13.2",
        lowered_virtual_architecture: "conda-13.2",
        lowered_virtual_architecture_under_cub: "conda-12.8",
    ];
    all.extend(full_only(on_each_toolkit("table", table)));
    all.push(test("table::pip-13.5", table).needs("pip-13.5"));
    all
}

/// Prints `CODE TARGET` wherever nvlink takes machine code for the one into a link for the other.
/// Targets more than a generation on are left out, for speed.
const TRY_ALL: &str = r#"
    for code in $ARCHS; do
        printf '.version %s\n.target sm_%s\n.address_size 64\n.visible .entry probe() { ret; }\n' $ISA $code >$code.ptx
        ptxas -c -arch=sm_$code $code.ptx -o $code.cubin
        fatbinary --create=$code.fatbin -64 --device-c --image3=kind=elf,sm=$code,file=$code.cubin
        for target in $ARCHS; do
            distance=$((${target%[af]} / 10 - ${code%[af]} / 10))
            [ $distance = 0 ] || [ $distance = 1 ] || continue
            if nvlink -arch=sm_$target $code.fatbin -o out 2>messages && ! grep -q 'not found' messages; then echo $code $target; fi
        done
    done"#;

fn table(t: &Bench) {
    let names = t.ok("nvcc --list-gpu-code; nvlink --help | grep -o 'sm_[0-9]*[af]'").stdout;
    let archs: BTreeSet<Arch> = names.split_whitespace().map(|name| name.parse().unwrap()).collect();
    let words = archs.iter().map(|arch| arch.short_name()).collect::<Vec<_>>().join(" ");
    let isa = "$(nvcc -ptx -x cu /dev/null -o /dev/stdout | sed -n 's/^.version //p')";
    let taken = t.ok(&format!("ARCHS='{words}'; ISA={isa}; {TRY_ALL}")).stdout;
    let parse = |line: &str| line.split(' ').map(|name| name.parse().unwrap()).collect::<Vec<Arch>>();
    let taken: BTreeSet<_> = taken.lines().map(parse).collect();
    let banner = t.ok("nvcc --version").stdout;
    let is_recent =
        cudald::testing::Version::from_banner(banner.as_bytes()) >= Some(cudald::testing::Version::new(13, 2));
    for &code in &archs {
        for &target in &archs {
            // Older releases overlook the suffix of the code, and newer ones let Orin mix with its family.
            let overlooked = !is_recent && code == target.as_gpu() && code != target;
            let mixed = is_recent && code.number / 10 == 8 && target.number / 10 == 8 && code.number <= target.number;
            let is_taken = taken.contains(&vec![code, target]);
            assert!(
                overlooked || is_taken == (code.serves(target, false) || mixed),
                "{code} for {target}: nvlink says {is_taken}"
            );
        }
    }
}

fn sass(archs: &str) -> String {
    archs.split(' ').map(|arch| format!(" -gencode=arch=compute_{arch},code=sm_{arch}")).collect()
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

fn lowered_virtual_architecture_under_cub(t: &Bench) {
    mains(t);
    let asks = "#include <cub/util_device.cuh>\nextern \"C\" int run() { int version; cub::PtxVersion(version); return version; }";
    t.nvcc_text("asks", asks, &format!("-dc {}", sass("86")));
    t.nvcc("twice", &format!("-dc {}", sass("80")));
    t.ok("cudald g++ main.o asks.o twice.o $CUDART")
        .says(&format!("warning: the device link for sm_86 {LOWERED} asks.o"));
    t.ok("nvcc -dlink -arch=sm_86 asks.o twice.o -o dlink.o; cudald g++ main.o dlink.o asks.o twice.o $CUDART")
        .says(LOWERED);

    t.nvcc("answer", &format!("-dc {}", sass("86")));
    t.ok("nvcc -dlink -arch=sm_86 answer.o twice.o -o dlink.o");
    t.leaves_alone(&format!("{LINK} dlink.o"), "app");
}
