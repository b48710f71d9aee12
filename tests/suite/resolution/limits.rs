//! Very large links work, and endless ones are left to the real tool, under caps on memory and processor time.

use super::binaries::{self, Symbol};
use crate::harness::{Bench, Run, Test, on_each_linker, tests};
use cudald::testing::Elf;
use cudald::testing::fatbin::Fatbin;
use object::Architecture;

const CAPS: &str = "ulimit -v 1000000 -t 30";

pub fn tests() -> Vec<Test> {
    let mut all = tests![
        cycles,
        deep_nesting,
        doubling_files: "full",
        too_much_text: "full",
        too_many_words: "full",
        fatbin_that_claims_too_much,
        hundred_thousand_arguments_for_a_driver: "full"
    ];
    all.extend(on_each_linker("hundred_thousand_arguments", hundred_thousand_arguments));
    all.extend(on_each_linker("long_chain_of_members", long_chain_of_members));
    all
}

/// cudald says `message` once, and then runs the linker or the driver on `args`. Those are mocks,
/// since the real ones may never end.
#[track_caller]
fn gives_up(t: &Bench, args: &str, message: &str) {
    t.write("mock/ld", "#!/bin/sh\n[ \"$1\" = --version ] && exec ld.bfd --version\necho \"ran $*\" >&2\n");
    t.ok("chmod +x mock/ld; cp mock/ld mock/gcc");
    for tool in ["mock/ld", if args.starts_with('@') { "mock/gcc" } else { "gcc -Bmock" }] {
        let run = t.ok(&format!("{CAPS}; cudald {tool} -shared {args} -o out.so"));
        let (before, line) = run.stderr.split_once("\nran ").unwrap_or_default();
        run.check(before.matches(message).count() == 1, &format!("cudald should first say {message:?}"));
        run.check(args.split(' ').all(|arg| line.contains(arg)), "the link should run as given");
    }
}

/// Writes `r0`… and `s0`…, response files and scripts that each name the next `times` times.
fn chains(t: &Bench, length: usize, times: usize) {
    for level in 0..length {
        t.write(format!("r{level}"), format!("@r{} ", level + 1).repeat(times));
        t.write(format!("s{level}"), format!("INPUT(s{}) ", level + 1).repeat(times));
    }
    t.write(format!("r{length}"), "empty.o");
    t.write(format!("s{length}"), "INPUT(empty.o)");
    t.host("empty.c", "");
}

fn cycles(t: &Bench) {
    chains(t, 2, 1);
    t.write("r2", "@r0");
    t.write("s2", "INPUT(./s0)");
    t.write("included", "INCLUDE included");
    gives_up(t, "@r0", "r0 includes itself");
    gives_up(t, "s0", "s0 includes itself");
    gives_up(t, "empty.o -T included", "included includes itself");
}

fn deep_nesting(t: &Bench) {
    chains(t, 64, 1);
    t.ok("cudald ld -shared @r0 -o out.so; rm out.so").says("r64 is nested more than 64 files deep");
    gives_up(t, "s0", "s64 is nested more than 64 files deep");
    t.leaves_alone("ld -shared @r1 s1 -o out.so", "out.so");
}

fn doubling_files(t: &Bench) {
    chains(t, 40, 2);
    gives_up(t, "@r0", "r0 includes more than 100000 files");
    gives_up(t, "s0", "s0 includes more than 100000 files");
}

fn too_much_text(t: &Bench) {
    t.ok("truncate -s 100G huge");
    gives_up(t, "@huge", "huge expands to more than 64");
    chains(t, 1, 100);
    t.write("r1", " ".repeat(1_000_000));
    t.write("s1", format!("/*{}*/", " ".repeat(1_000_000)));
    gives_up(t, "@r0", "r0 expands to more than 64");
    gives_up(t, "s0", "s0 expands to more than 64");
}

/// Short words take far more memory than text.
fn too_many_words(t: &Bench) {
    t.write("many", "a ".repeat(30_000_000));
    gives_up(t, "@many", "many expands to more than 2000000 words");
    t.write("many", format!("EXTERN({})", "a ".repeat(30_000_000)));
    gives_up(t, "many", "many expands to more than 2000000 words");
}

fn fatbin_that_claims_too_much(t: &Bench) {
    t.nvcc("seven", "-dc -arch=sm_80 -Xfatbin -compress-all");
    let object = t.read("seven.o");
    let fatbin = Fatbin::parse(Elf::parse(&object).unwrap().section(b"__nv_relfatbin").unwrap().data).unwrap();
    let mut patched = object.clone();
    let mut header = fatbin.bytes.as_ptr().addr() - object.as_ptr().addr() + 16;
    for image in &fatbin.images {
        patched[header + 56..][..8].copy_from_slice(&(1_u64 << 40).to_le_bytes());
        header = image.entry.as_ptr_range().end.addr() - object.as_ptr().addr();
    }
    t.write("libseven.o", patched);
    let link = "ld -shared libseven.o -o";
    t.ok(&format!("{CAPS}; {link} plain.so; cudald {link} out.so; cmp plain.so out.so"))
        .says("libseven.o")
        .says("decompresses to more than 2");
}

/// Far more than a command line holds, and the device link has to go in the middle.
fn long_line(t: &Bench, link: &str, prefix: &str) -> Run {
    crate::harness::samples::vendor(t);
    t.host("empty.c", "");
    let options = |range: std::ops::Range<usize>| {
        range.map(|it| match it % 100 {
            0 => "empty.o\n".to_owned(),
            1 => format!("{prefix}--undefined=optional_{it}\n"),
            _ => format!("{prefix}--no-whole-archive\n"),
        })
    };
    let inputs = ["main.o libvendor.a\n".to_owned()];
    t.write("arguments", options(0..50_000).chain(inputs).chain(options(50_000..100_000)).collect::<String>());
    t.ok(&format!("cudald {link}"))
}

fn hundred_thousand_arguments(t: &Bench) {
    long_line(t, "g++ $FUSE_LD -Wl,@arguments $CUDART -o app", "").applies("device-link");
    t.load("app").expect("answer", "sm_80");
}

fn hundred_thousand_arguments_for_a_driver(t: &Bench) {
    long_line(t, "g++ @arguments $CUDART -o app", "-Wl,").applies("device-link");
    t.load("app").expect("answer", "sm_80");
}

/// Each member needs the one before it, so rescanning the index would take a billion steps.
fn long_chain_of_members(t: &Bench) {
    const LENGTH: usize = 40_000;
    let words: Vec<_> = (0..LENGTH).map(|it| [format!("T:f{}", it + 1), format!("U:f{it}")]).collect();
    let members = words.iter().map(|words| {
        let symbols: Vec<_> = words.iter().filter_map(|word| Symbol::parse(word)).collect();
        ("link.o", binaries::object("", &symbols, Architecture::X86_64), symbols)
    });
    t.write("chain.a", binaries::archive(&members.collect::<Vec<_>>(), false));
    t.host("end.c", "int cudaFree(void *); int f0(void) { return cudaFree(0); }");
    let link = format!("$LINKER -u f{LENGTH} -e f{LENGTH} chain.a end.a -o app");
    t.ok(&format!("ar rcs end.a end.o; {CAPS}; cudald --dry-run {link} 2>&1")).says("cudaFree");
}
