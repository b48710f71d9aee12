//! What a later release may write is unknown, never absent. The tests change kinds, flags and
//! versions in real files, and give those to every reader.

use crate::harness::samples::{NVCC, sass};
use crate::harness::{Bench, Test, is_quick, test};
use cudald::testing::Elf;
use cudald::testing::fatbin::{Fatbin, Kind};
use cudald::testing::module::{LINKED_CODE, MODULE_CODE};

/// A new value for one byte of a header.
#[derive(Clone, Copy, Debug)]
enum Change {
    Fatbin(usize, u8),
    EveryEntry(usize, u8),
    /// The cubin for sm_90, which leaves that for sm_80 and the PTX for sm_80 readable.
    OneCubin(usize, u8),
    Ptx(usize, u8),
}

const FATBIN_VERSION: Change = Change::Fatbin(4, 2);
const KIND: Change = Change::OneCubin(1, 2);
const FLAG: Change = Change::EveryEntry(45, 1);
const ENTRY_VERSION: Change = Change::OneCubin(2, 2);
const CUBIN_VERSION: Change = Change::OneCubin(24, 9);
const COMPRESSION: Change = Change::OneCubin(41, 0x40);
const KIND_OF_PTX: Change = Change::Ptx(1, 2);
const CHANGES: [Change; 7] = [KIND, FLAG, FATBIN_VERSION, ENTRY_VERSION, CUBIN_VERSION, COMPRESSION, KIND_OF_PTX];

pub fn tests() -> Vec<Test> {
    vec![
        test("healthy_links", |t| with_each(t, &CHANGES, healthy_links)),
        test("nvcc_lines", |t| with_each(t, &CHANGES[..3], nvcc_lines)).needs("full"),
        test("broken_links", |t| with_each(t, &CHANGES, broken_links)),
        test("pruning", |t| with_each(t, &CHANGES, pruning)),
        test("checking", |t| with_each(t, &CHANGES, checking)),
    ]
}

/// Runs `body` for each change, on fresh files: `main.o`, the modules `answer.o` and `twice.o`, their
/// device links `90.o` and `both.o`, and `seven.o`, which is compiled without `-rdc`.
fn with_each(t: &Bench, changes: &[Change], body: fn(&Bench, Change)) {
    t.nvcc("answer twice", &format!("-dc {BOTH}"));
    t.nvcc("seven", &format!("-c {BOTH}"));
    t.gcc("main");
    for (name, archs) in [("90", "90"), ("both", "80 90")] {
        t.ok(&format!("{NVCC} -Xcompiler -fPIC {} -dlink answer.o twice.o -o {name}.o", sass(archs)));
    }
    t.ok("mkdir fresh; cp *.o fresh");
    for &how in changes.iter().take(if is_quick() { 2 } else { changes.len() }) {
        t.ok("cp fresh/*.o .");
        // A failed test keeps its files.
        t.write("change", format!("{how:?}"));
        body(t, how);
    }
}

const BOTH: &str = "-gencode=arch=compute_80,code=[sm_80,compute_80] -gencode=arch=compute_90,code=sm_90";
const LINK: &str = "g++ main.o answer.o twice.o $CUDART -o app";

/// Changes every fatbin of an ELF file, and returns those that are now unknown.
fn change(t: &Bench, file: &str, change: Change) -> Vec<Vec<u8>> {
    let old = t.read(file);
    let mut new = old.clone();
    let offset = |part: &[u8]| part.as_ptr().addr() - old.as_ptr().addr();
    let sections = [LINKED_CODE, MODULE_CODE].map(|name| Elf::parse(&old).unwrap().section(name));
    let mut changed = Vec::new();
    for fatbin in sections.into_iter().flatten().flat_map(|section| Fatbin::all_in(section.data)) {
        for image in &fatbin.images {
            let (header, at, value) = match change {
                Change::Fatbin(at, value) => (fatbin.bytes, at, value),
                Change::EveryEntry(at, value) => (image.entry, at, value),
                Change::OneCubin(at, value) if image.name() == "sm_90" => (image.entry, at, value),
                Change::Ptx(at, value) if image.kind == Kind::Ptx => (image.entry, at, value),
                _ => continue,
            };
            new[offset(header) + at] = value;
        }
        let bytes = &new[offset(fatbin.bytes)..][..fatbin.bytes.len()];
        if bytes != fatbin.bytes {
            assert!(Fatbin::parse(bytes).unwrap().unknown.is_some());
            changed.push(bytes.to_vec());
        }
    }
    t.write(file, new);
    changed
}

/// The device link `90.o` seems to be for an architecture that the changed modules lack.
fn healthy_links(t: &Bench, how: Change) {
    for file in ["answer.o", "twice.o", "90.o"] {
        change(t, file, how);
        t.leaves_alone(&format!("{LINK} 90.o"), "app");
    }
    t.leaves_alone(&format!("{LINK} both.o -shared"), "app");
    change(t, "seven.o", how);
    t.leaves_alone("g++ -shared seven.o $CUDART -o libseven.so", "libseven.so");
}

/// Whatever nvlink makes of the code, cudald's result is nvcc's, and no cache entry of the unchanged code stands in.
fn nvcc_lines(t: &Bench, how: Change) {
    let dlink = format!("{NVCC} -arch=sm_90 -dlink answer.o twice.o");
    t.ok(&format!("cudald {dlink} -o out"));
    for file in ["answer.o", "twice.o"] {
        change(t, file, how);
    }
    for line in [dlink, format!("{NVCC} -arch=sm_90 main.o answer.o twice.o -Xlinker -s,--build-id=none")] {
        let outcome = |launcher: &str| {
            let run = t.sh(&format!("rm -f out; {launcher} {line} -o out"));
            run.check(run.rewrites().is_empty(), "the line should run as given");
            (run.code == Some(0)).then(|| blake3::hash(&t.read("out")))
        };
        assert_eq!(outcome("cudald"), outcome(""), "{line}");
    }
}

/// No architecture is lost in silence, and no explanation takes the unknown code for none.
fn broken_links(t: &Bench, how: Change) {
    change(t, "answer.o", how);
    let run = t.sh(&format!("cudald {LINK}"));
    if run.code != Some(0) || !t.load("app").has("answer", "sm_90") {
        run.says("unknown").does_not_say("in common");
    }
    if run.code == Some(0) {
        let cubins = t.sh("cuobjdump -lelf ../record/1.fatbin").stdout.lines().count();
        run.check(t.load("app").kernels["answer"].len() == cubins, "every cubin should have the kernel");
    }
}

fn pruning(t: &Bench, how: Change) {
    let keeps = |link: &str, fatbins: &[Vec<u8>]| {
        for gpu in ["sm_80", "sm_90"] {
            let run = t.ok(&format!("CUDALD_ARCH={gpu} CUDALD_COMPRESS=1 cudald {link}"));
            let output = t.read("app");
            let is_kept = |fatbin: &Vec<u8>| memchr::memmem::find(&output, fatbin).is_some();
            run.check(fatbins.iter().all(is_kept), "it should keep the unknown fatbins whole");
        }
    };
    keeps("g++ -shared seven.o $CUDART -o app", &change(t, "seven.o", how));
    t.ok("g++ -shared seven.o $CUDART -o whole");
    t.fails("cudald shrink --arch sm_80 whole smaller").says("unknown");
    let fatbins = ["answer.o", "both.o"].map(|file| change(t, file, how)).concat();
    keeps(&format!("{LINK} both.o"), &fatbins);
}

fn checking(t: &Bench, how: Change) {
    let admits = |file: &str| {
        t.ok(&format!("cudald check --arch sm_90 {file}")).says("unknown").does_not_say("no device code");
    };
    change(t, "seven.o", how);
    admits("seven.o");
    t.ok("g++ -shared seven.o $CUDART -o libseven.so");
    admits("libseven.so");
    change(t, "answer.o", how);
    t.ok(&format!("{LINK} 90.o"));
    admits("app");
    change(t, "app", FATBIN_VERSION);
    admits("app");
}
