//! What goes from device code, and what stays.

use super::size;
use crate::harness::samples::mains;
use crate::harness::{Bench, Test, full_only, on_each_toolkit, test, tests};
use cudald::testing::fatbin::{Fatbin, Kind};
use cudald::testing::module::{LINKED_CODE, MODULE_CODE};
use cudald::testing::{Elf, shrink};
use std::collections::BTreeSet;

pub fn tests() -> Vec<Test> {
    let mut all = tests![
        a_table_stays_however_it_is_reached,
        a_name_in_another_object_keeps_a_table,
        only_a_true_twin_goes,
        a_damaged_cubin_is_refused_or_written_back,
        superseded_cubins_go,
        modules_stay_for_a_later_link,
        debug_information_goes,
        a_dry_run_of_the_link_removes_the_same,
        host_code_of_every_kind: "full",
        host_code_for_aarch64: "cross-13.2 aarch64-linux-gnu-g++",
        old_architectures_keep_their_tables: "conda-12.8",
    ];
    all.extend(full_only(on_each_toolkit("tables_of_each_release", tables_of_each_release)));
    for arch in [75, 80, 89, 90, 100, 110, 120] {
        let name = format!("the_decoder_agrees_with_nvdisasm::sm_{arch}");
        all.push(test(name, move |t| the_decoder_agrees_with_nvdisasm(t, arch)).needs("conda-13.2"));
    }
    all
}

/// Bit N stands for `tableN` of `tests/cuda/tables.cu`.
const ALL_WAYS: u32 = (1 << 18) - 1;
const EVEN_WAYS: u32 = 0x5_5555 & ALL_WAYS;
const ODD_WAYS: u32 = ALL_WAYS - EVEN_WAYS;
const SM_90: &str = "-gencode=arch=compute_90,code=sm_90";

/// The name and the code of each image in one section of `file`.
fn images(t: &Bench, file: &str, section: &[u8]) -> Vec<(String, Vec<u8>)> {
    let data = t.read(file);
    let fatbins = Fatbin::all_in(Elf::parse(&data).unwrap().section(section).unwrap().data);
    let readable = fatbins.flat_map(|fatbin| fatbin.images).filter(|image| image.kind != Kind::Lto);
    readable.map(|image| (image.name(), image.code().unwrap().into())).collect()
}

fn names(t: &Bench, file: &str, section: &[u8]) -> String {
    Vec::from_iter(BTreeSet::from_iter(images(t, file, section).into_iter().map(|(name, _)| name))).join(" ")
}

/// The ways whose tables each image of `file` still has.
fn tables(t: &Bench, file: &str) -> Vec<u32> {
    let of_image = |(_, code): (String, Vec<u8>)| {
        let names = match Elf::parse(&code) {
            Some(cubin) => cubin.all_symbols().map(|it| String::from_utf8_lossy(it.name).into_owned()).collect(),
            None => Vec::from_iter(String::from_utf8_lossy(&code).split([' ', '[']).map(str::to_owned)),
        };
        let kept = names.iter().filter(|name| !name.starts_with("$removed$"));
        let ways = kept.filter_map(|name| name.rsplit_once("table")?.1.trim_end_matches('E').parse::<u32>().ok());
        ways.fold(0, |all, way| all | 1 << way)
    };
    images(t, file, LINKED_CODE).into_iter().map(of_image).collect()
}

/// Removes what is unused from `tables.o`, at its link and after that, and expects these tables in each image.
#[track_caller]
fn keeps(t: &Bench, link_flags: &str, expected: &[u32]) {
    let link = format!("g++ tables.o -L$CUDA_LIB -lcudart_static -ldl {link_flags}");
    t.ok(&format!("{link} -s -o big; cudald shrink --remove unused big after; cudald shrink tables.o object.o"));
    t.ok(&format!("CUDALD_REMOVE=unused cudald {link} -o at"));
    for file in ["after", "object.o", "at"] {
        assert_eq!(tables(t, file), expected, "{file} {link_flags}");
        assert!(
            images(t, file, LINKED_CODE).iter().all(|(_, code)| !code.windows(16).any(|it| it == b"$removed$managed"))
        );
    }
}

fn a_table_stays_however_it_is_reached(t: &Bench) {
    for ways in [EVEN_WAYS, ODD_WAYS] {
        let targets = "-gencode=arch=compute_80,code=sm_80 -gencode=arch=compute_90,code=[sm_90,compute_90]";
        t.nvcc("tables", &format!("-c -O2 -DWAYS={ways} {targets}"));
        keeps(t, "", &[ways; 3]);
    }
    t.ok("cuobjdump -xptx all after; ptxas -arch=sm_90 *.ptx");
}

fn tables_of_each_release(t: &Bench) {
    t.nvcc("tables", &format!("-c -DWAYS={ODD_WAYS} {SM_90} -Xfatbin -compress-all"));
    keeps(t, "", &[ODD_WAYS]);
}

fn host_code_of_every_kind(t: &Bench) {
    let ways = 0b11_1100_0000;
    for (compile, link) in [
        ("-O3 -Xcompiler -fno-pic,-fno-pie", "-no-pie"),
        ("-Xcompiler -Os,-fno-plt,-fdata-sections", "-Wl,-z,pack-relative-relocs,--gc-sections"),
    ] {
        t.nvcc("tables", &format!("-c -DWAYS={ways} {SM_90} {compile}"));
        keeps(t, link, &[ways]);
    }
    // Its registrations are unknown, so nothing is proved.
    t.nvcc("tables", &format!("-c -DWAYS={ways} {SM_90} -Xcompiler -mcmodel=large"));
    keeps(t, "", &[ALL_WAYS]);
}

/// A table near one that the host uses stays too.
fn host_code_for_aarch64(t: &Bench) {
    let ways = 0b11_1100_0001;
    for level in [0, 2] {
        t.nvcc("tables", &format!("-c -O{level} -DWAYS={ways} {SM_90} -ccbin aarch64-linux-gnu-g++"));
        t.ok("aarch64-linux-gnu-g++ tables.o -L$CUDA/targets/sbsa-linux/lib -lcudart -ldl -s -o big");
        t.ok("cudald shrink big after; cudald shrink tables.o object.o");
        for file in ["after", "object.o"] {
            let kept = tables(t, file)[0];
            assert!(kept & ways == ways && kept.count_ones() < 14, "{file} at -O{level} has {kept:b}");
        }
    }
}

fn old_architectures_keep_their_tables(t: &Bench) {
    let targets = "-gencode=arch=compute_61,code=sm_61 -gencode=arch=compute_70,code=sm_70";
    t.nvcc("tables", &format!("-c -DWAYS={EVEN_WAYS} {targets} -Wno-deprecated-gpu-targets"));
    keeps(t, "", &[ALL_WAYS, EVEN_WAYS]);
}

/// With one cubin alone, the decoder is the only witness.
fn the_decoder_agrees_with_nvdisasm(t: &Bench, arch: u32) {
    let ways = if arch >= 90 { ALL_WAYS - 0b110 } else { ALL_WAYS - 0b110 - (1 << 13) };
    t.nvcc("tables", &format!("-c -DWAYS={ways} -gencode=arch=compute_{arch},code=sm_{arch}"));
    t.ok("cudald shrink tables.o small.o");
    assert_eq!(tables(t, "small.o"), [ways]);

    let [old, new] = ["tables.o", "small.o"].map(|file| images(t, file, LINKED_CODE).remove(0).1);
    assert!(shrink::rewritten_cubin(&old, format!("sm_{arch}").parse().unwrap()).unwrap()[0] == old);
    t.write("old.cubin", old);
    t.write("new.cubin", new);
    let code = t
        .ok("nvdisasm -c old.cubin | tee old; nvdisasm -c new.cubin | cmp - old; cuobjdump -elf small.o > dump")
        .stdout;
    let slot = |text: &str| u64::from_str_radix(text.split(']').next().unwrap(), 16).unwrap() / 8 * 8;
    let read = BTreeSet::from_iter(code.split("c[0x4][0x").skip(1).map(slot));
    let relocations = t.ok("readelf -rW new.cubin 2> /dev/null | sed -n '/nv.constant4/,/^$/p'").stdout;
    let filled =
        BTreeSet::from_iter(relocations.lines().filter_map(|line| u64::from_str_radix(line.get(..16)?, 16).ok()));
    assert!(read.len() > 8 && read.is_subset(&filled), "{read:x?} {filled:x?}");
}

/// The property of the fuzz target `cubin`, with damage to the tables of sections and segments.
fn a_damaged_cubin_is_refused_or_written_back(t: &Bench) {
    t.nvcc("tables", "-c -DWAYS=3 -gencode=arch=compute_100,code=sm_100");
    let (good, arch) = (images(t, "tables.o", LINKED_CODE).remove(0).1, "sm_100".parse().unwrap());
    let headers = u64::from_le_bytes(*good[0x28..].first_chunk().unwrap()) as usize..good.len();
    let (mut random, mut accepted) = (fastrand::Rng::with_seed(1), 0);
    for round in 0..3000 {
        let mut bad = good.clone();
        for _ in 0..random.u8(1..4) {
            bad[random.usize(headers.clone())] ^= 1 << random.u8(..8);
        }
        if let Some([unchanged, edited]) = shrink::rewritten_cubin(&bad, arch) {
            assert!(unchanged == bad && shrink::rewritten_cubin(&edited, arch).is_some(), "round {round}");
            accepted += 1;
        }
    }
    assert!((500..3000).contains(&accepted), "{accepted}");
}

fn a_name_in_another_object_keeps_a_table(t: &Bench) {
    t.nvcc("tables", &format!("-c -DWAYS=0 {SM_90}"));
    t.host("name.c", "const char *name(void) { return \"table12\"; }");
    t.ok("CUDALD_REMOVE=unused cudald g++ tables.o name.o $CUDART -o at; g++ tables.o name.o $CUDART -o big");
    t.ok("cudald shrink big after; ar rcs big.a tables.o name.o; cudald shrink big.a small.a; ar x small.a");
    for file in ["at", "after", "tables.o"] {
        assert_eq!(tables(t, file), [1 << 12], "{file}");
    }
}

fn only_a_true_twin_goes(t: &Bench) {
    let source = "__global__ void k(int *out) {\n#if defined DIFFERS && defined __CUDA_ARCH_FEAT_SM90_ALL\n++out;\n#endif\n*out = 1; }";
    let targets =
        "-gencode=arch=compute_90,code=[sm_90,compute_90] -gencode=arch=compute_90a,code=[sm_90a,compute_90a]";
    for (flag, left) in [("", "compute_90 sm_90"), ("-DDIFFERS", "compute_90 compute_90a sm_90 sm_90a")] {
        t.nvcc_text("twins", source, &format!("-c {targets} {flag}"));
        t.ok("cudald shrink --remove unused twins.o small.o");
        assert_eq!(names(t, "small.o", LINKED_CODE), left);
    }
}

const TWO: &str = "-gencode=arch=compute_80,code=sm_80 -gencode=arch=compute_90,code=[sm_90,compute_90]";

fn superseded_cubins_go(t: &Bench) {
    t.nvcc("answer twice", &format!("-dc {TWO}"));
    mains(t);
    t.ok("nvcc -dlink -arch=sm_80 answer.o twice.o -o dlink.o");
    let link = "g++ main.o dlink.o answer.o twice.o $CUDART -o";
    t.ok(&format!("{link} big; cudald shrink big after; CUDALD_REMOVE=unused cudald {link} at"));
    for file in ["after", "at"] {
        assert_eq!(names(t, file, MODULE_CODE), "compute_90 sm_90");
        t.load(file).expect("answer", "sm_80");
    }
    t.ok("CUDALD_REMOVE=unused cudald g++ main.o answer.o twice.o $CUDART -o mended");
    assert_eq!(names(t, "mended", MODULE_CODE), "compute_90");
    t.load("mended").expect("answer", "sm_80 sm_90");
}

fn modules_stay_for_a_later_link(t: &Bench) {
    t.nvcc("answer twice", &format!("-dc {TWO}"));
    t.ok(&format!("nvcc -dlink {TWO} -Xcompiler -fPIC twice.o -o dlink.o; ld -r dlink.o twice.o -o object.o"));
    t.ok("g++ -shared dlink.o answer.o twice.o $CUDART -o partly.so; cudald g++ -shared answer.o twice.o $CUDART -o ours.so");
    for file in ["object.o", "partly.so", "ours.so"] {
        t.ok(&format!("cudald shrink {file} small"));
        assert!(images(t, "small", MODULE_CODE) == images(t, file, MODULE_CODE), "{file}");
    }
}

fn debug_information_goes(t: &Bench) {
    let has_any = |file: &str, section| {
        let in_image = |(_, code): (String, Vec<u8>)| match Elf::parse(&code) {
            Some(cubin) => cubin.sections().any(|it| it.name.ends_with(b"debug_line") && !it.data.is_empty()),
            None => code.windows(5).any(|it| it == b".file"),
        };
        images(t, file, section).into_iter().any(in_image)
    };
    mains(t);
    for flag in ["-lineinfo", "-G"] {
        let targets = "-gencode=arch=compute_80,code=sm_80 -gencode=arch=compute_100,code=[sm_100,compute_100]";
        t.nvcc("seven", &format!("-c {flag} {targets} -Xfatbin -compress-all"));
        t.ok("cudald shrink seven.o same.o; cudald shrink --remove debug seven.o small.o");
        assert!(has_any("same.o", LINKED_CODE) && !has_any("small.o", LINKED_CODE));
        assert!(size(t, "small.o") < size(t, "seven.o") && t.entries("small.o") == t.entries("seven.o"));
        t.ok("ptxas $(cuobjdump -xptx all small.o | sed 's/.*: \\(.*\\.ptx\\)/\\1/')");

        t.nvcc("answer twice", &format!("-dc {flag} -arch=sm_80"));
        t.ok("CUDALD_REMOVE=debug cudald g++ main.o answer.o twice.o $CUDART -o app");
        assert!(!has_any("app", LINKED_CODE) && !has_any("app", MODULE_CODE));
        t.ok("ar rcs big.a answer.o twice.o; cudald shrink --remove debug big.a small.a");
        t.ok("nvcc -arch=sm_80 main.o small.a -L$CUDA_LIB -o later");
        ["app", "later"].into_iter().for_each(|file| _ = t.load(file).expect("answer", "sm_80"));
    }
}

fn a_dry_run_of_the_link_removes_the_same(t: &Bench) {
    t.nvcc("tables", &format!("-c -DWAYS=0 {SM_90}"));
    let link = "g++ tables.o $CUDART -o";
    t.ok(&format!("export CUDALD_REMOVE=unused,debug; cudald {link} real; cudald --dry-run {link} app > script"));
    t.ok("bash -e script; cmp real app");
    assert_eq!(tables(t, "app"), [0]);
}
