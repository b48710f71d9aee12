//! The comparison of traits, on pairs of real links that differ in one thing.

use crate::harness::samples::{DLINK, mains, script, vendor};
use crate::harness::traits::losses;
use crate::harness::{Bench, Test, on_each_linker, test, tests};
use cudald::testing::Trait;
use object::LittleEndian as LE;
use object::elf::{FileHeader64, PF_W, PT_GNU_RELRO, PT_LOAD, ProgramHeader64};
use object::read::elf::FileHeader;

pub fn tests() -> Vec<Test> {
    let mut all = tests![
        kernels_by_architecture,
        kernels_of_absent_modules_do_not_count,
        instrumentation,
        a_copied_variable_is_no_export,
        headers_count_as_the_loader_reads_them,
        damaged_files_are_survived,
        the_harness_sees_a_loss_against_the_plain_link,
    ];
    all.push(test("properties::x86_64", |t| properties(t, "gcc", "-fcf-protection", ["IBT", "SHSTK"])));
    let arm = |t: &Bench| properties(t, "aarch64-linux-gnu-gcc", "-mbranch-protection=standard", ["BTI", "PAC"]);
    all.push(test("properties::aarch64", arm).needs("aarch64-linux-gnu-gcc"));
    all.extend(on_each_linker("options_of_the_link", options_of_the_link));
    all.extend(on_each_linker("a_cure_is_no_loss", a_cure_is_no_loss));
    all
}

const LIBRARY: &str = "int puts(const char *); int (*const table[])(const char *) = {puts};
    int first(void) { return puts(\"\"); } int second(void) { return 2; }";

fn lost(t: &Bench, before: &str, after: &str) -> Vec<String> {
    losses(&t.read(before), &t.read(after), &[]).iter().map(ToString::to_string).collect()
}

fn options_of_the_link(t: &Bench) {
    t.host("lib.c", LIBRARY);
    t.write("all", "V1 { global: *; };");
    t.write("renamed", "V2 { global: *; };");
    t.write("fewer", "V1 { global: first; table; local: *; };");
    let shared = "gcc $FUSE_LD -shared lib.o -Wl,-z,relro,--no-as-needed";
    t.ok("for name in a b; do gcc -shared lib.o -Wl,-soname,lib$name.so -o lib$name.so; done");
    for (before, after, kind, words) in [
        ("-z,now", "-z,lazy", Trait::LoaderFlags, "BIND_NOW"),
        ("-z,now", "-z,now,-z,norelro", Trait::Relro, "RELRO for "),
        ("-z,nodelete", "-O1", Trait::LoaderFlags, "the effect of -z nodelete"),
        ("-z,noexecstack", "-z,execstack", Trait::Stack, "its non-executable stack"),
        ("-z,max-page-size=65536", "-z,max-page-size=4096", Trait::Segments, "alignment of its segments to 65536"),
        ("-soname,one", "-soname,two", Trait::Identity, "its soname one"),
        ("--version-script=all", "--version-script=fewer", Trait::Exports, "the export of second@V1"),
        ("--version-script=all", "--version-script=renamed", Trait::Exports, "first@V1"),
        ("liba.so,libb.so", "libb.so", Trait::Libraries, "its dependency on liba.so"),
        ("liba.so,libb.so", "libb.so,liba.so", Trait::LibraryOrder, "the precedence of liba.so over libb.so"),
        ("-rpath,/a:/b", "-rpath,/c:/b", Trait::RunPath, "/a in its run path"),
        ("-rpath,/a:/b", "-rpath,/b:/a", Trait::RunPath, "the precedence of /a over /b"),
        ("-rpath,/a,--disable-new-dtags", "-rpath,/a,--enable-new-dtags", Trait::RunPath, "its RPATH, which becomes"),
    ] {
        let run = t.ok(&format!("{shared},{before} -o before; {shared},{after} -o after"));
        let all = losses(&t.read("before"), &t.read("after"), &[]);
        run.check(all.iter().any(|loss| loss.kind == kind && loss.what.contains(words)), &format!("{words}: {all:?}"));
        // Lazy binding also leaves a part of the GOT writable.
        let others = losses(&t.read("before"), &t.read("after"), &[kind, Trait::Relro]);
        run.check(others.is_empty() && lost(t, "after", "after").is_empty(), &format!("nothing else: {others:?}"));
    }
    t.ok(&format!("{shared},liba.so,-rpath,/a -o before; {shared},-z,now,libb.so,liba.so,-rpath,/a:/b:/a -o after"));
    assert_eq!(lost(t, "before", "after"), [""; 0], "a gain is no loss");
}

fn properties(t: &Bench, gcc: &str, hardening: &str, names: [&str; 2]) {
    t.write("lib.c", LIBRARY);
    t.write("soft.s", ".section .note.GNU-stack");
    let link = format!("{gcc} {hardening} -fPIC -shared -nostdlib lib.c");
    t.ok(&format!("{link} -o before; {link} soft.s -o after"));
    assert_eq!(lost(t, "before", "after"), names.map(|name| format!("its {name} property")));
    assert_eq!(lost(t, "after", "before"), [""; 0]);
}

fn instrumentation(t: &Bench) {
    t.write("main.c", "int main(int n, char **words) { char a[9]; __builtin_memcpy(a, *words, n); return a[n] + n; }");
    t.ok("gcc -O1 -fno-stack-protector -U_FORTIFY_SOURCE -c main.c");
    for (flag, words) in [
        ("-fsanitize=address", "AddressSanitizer's checks"),
        ("-fsanitize=undefined", "UndefinedBehaviorSanitizer's checks"),
        ("-fstack-protector-all", "its stack protector"),
    ] {
        // The second link has the runtime, and code that does not use it.
        t.ok(&format!("gcc -O1 {flag} -s main.c -o before; gcc {flag} -s main.o -o after"));
        assert!(lost(t, "before", "after").contains(&words.to_owned()), "{flag}");
    }
}

fn a_copied_variable_is_no_export(t: &Bench) {
    t.write("main.c", "extern int opterr; int main(void) { return opterr; }");
    t.ok("gcc -fno-pic -no-pie main.c -o before; gcc -fPIC -no-pie main.c -o after; readelf -r before").says("COPY");
    assert_eq!(lost(t, "before", "after"), [""; 0]);
}

/// `file` with `change` applied to each program header.
fn with_headers(file: &[u8], change: impl Fn(&mut ProgramHeader64<LE>)) -> Vec<u8> {
    let header = FileHeader64::<LE>::parse(file).unwrap();
    let mut copy = file.to_vec();
    let table = &mut copy[header.e_phoff(LE) as usize..];
    object::slice_from_bytes_mut(table, header.e_phnum(LE).into()).unwrap().0.iter_mut().for_each(change);
    copy
}

fn headers_count_as_the_loader_reads_them(t: &Bench) {
    t.host("lib.c", LIBRARY);
    t.ok("gcc -shared lib.o -Wl,-z,relro,-z,now -o before");
    let change = |kind: u32, change: fn(&mut ProgramHeader64<LE>)| {
        t.write(
            "after",
            with_headers(&t.read("before"), |it| {
                if it.p_type.get(LE) == kind {
                    change(it)
                }
            }),
        );
        lost(t, "before", "after").join("; ")
    };
    // The header is still there, and its last page stays writable.
    assert!(change(PT_GNU_RELRO, |it| it.p_memsz.set(LE, it.p_memsz.get(LE) - 1)).starts_with("RELRO for "));
    assert!(change(PT_LOAD, |it| it.p_flags.set(LE, it.p_flags.get(LE) | PF_W)).starts_with("the write protection"));
    assert!(change(PT_LOAD, |it| it.p_flags.set(LE, it.p_flags.get(LE) & !PF_W)).starts_with("the right to write"));
}

fn kernels_by_architecture(t: &Bench) {
    let both = "-gencode=arch=compute_80,code=sm_80 -gencode=arch=compute_90,code=sm_90";
    t.nvcc("answer twice", &format!("-dc {both}"));
    mains(t);
    for (name, flags) in [("both", both), ("80", "-arch=sm_80"), ("86", "-arch=sm_86"), ("90", "-arch=sm_90")] {
        t.ok(&format!("nvcc -dlink {flags} answer.o twice.o; g++ main.o a_dlink.o answer.o twice.o $CUDART -o {name}"));
    }
    assert_eq!(lost(t, "both", "90"), ["the sm_80 code of answer"]);
    assert_eq!(lost(t, "80", "86"), ["the sm_80 code of answer"]);
    assert_eq!([lost(t, "90", "both"), lost(t, "86", "80")], [[""; 0]; 2]);

    t.nvcc("seven", "-c -arch=sm_80");
    t.ok("mv seven.o with_ptx.o");
    t.nvcc("seven", "-c -gencode=arch=compute_80,code=sm_80 -Xfatbin -compress-all");
    t.ok("for name in with_ptx seven; do g++ -shared $name.o -o $name.so; done");
    assert_eq!(lost(t, "with_ptx.so", "seven.so"), ["the compute_80 code of seven"]);
    assert_eq!(lost(t, "seven.so", "with_ptx.so"), [""; 0]);

    t.ok("mv answer.o both.o");
    t.rdc("answer");
    assert_eq!(lost(t, "both.o", "answer.o")[0], "the relocatable sm_90 code of answer");
}

fn kernels_of_absent_modules_do_not_count(t: &Bench) {
    t.rdc("answer twice seven");
    t.ok(&format!("{DLINK} answer.o twice.o seven.o -o more.o; {DLINK} answer.o twice.o -o exact.o"));
    t.ok("for name in more exact; do g++ -shared $name.o answer.o twice.o $CUDART -o $name.so; done");
    assert!(t.entries("more.so").contains_key("seven"));
    assert_eq!(lost(t, "more.so", "exact.so"), [""; 0]);
}

fn a_cure_is_no_loss(t: &Bench) {
    vendor(t);
    t.ok(&format!("{DLINK} answer.o twice.o -o dlink.o"));
    for hardening in ["-Wl,-z,relro", "-Wl,-z,relro,-z,now,--gc-sections"] {
        let link = format!("g++ $FUSE_LD {hardening} -shared answer.o twice.o");
        t.ok(&format!("{link} -o broken.so; cudald {link} -o mended.so")).applies("missing-library device-link");
        assert_eq!(lost(t, "broken.so", "mended.so"), [""; 0]);
        assert!(lost(t, "mended.so", "broken.so").contains(&"the sm_80 code of answer".to_owned()));
        t.ok(&format!("cudald {link} $CUDART -o mended.so"));
        t.loses_nothing("mended.so", &format!("{link} dlink.o $CUDART"));
    }
}

fn damaged_files_are_survived(t: &Bench) {
    t.nvcc("seven", "-c -arch=sm_80");
    t.ok("g++ -shared -s seven.o $CUDART -Wl,-z,now -o lib.so");
    let (good, mut rng, mut with_losses) = (t.read("lib.so"), fastrand::Rng::with_seed(1), 0);
    for _ in 0..2000 {
        let mut bad = good.clone();
        for _ in 0..4 {
            // The tables are at both ends.
            let at = rng.choice([rng.clone().usize(..2048), good.len() - 1 - rng.clone().usize(..2048)]).unwrap();
            bad[at] = rng.choice([0, 0xff, 0x7f, 1]).unwrap();
        }
        if cudald::testing::Traits::of(&bad).is_some() {
            with_losses += usize::from(losses(&good, &bad, &[]).len() + losses(&bad, &good, &[]).len() > 0);
        }
    }
    assert!(with_losses > 100, "{with_losses}");
}

/// The control for the comparison that the harness makes by itself. A stand-in for cudald drops `-z now`.
fn the_harness_sees_a_loss_against_the_plain_link(t: &Bench) {
    t.host("user.c", "int cudaFree(void *); int use(void) { return cudaFree(0); }");
    t.host("main.c", "int use(void); int main(void) { return use(); }");
    let cudald = "shift; echo '{\"rewrites\": []}' >$CUDALD_LOG; exec gcc \"$@\" $CUDART -Wl,-z,lazy";
    t.ok("rm ../bin/cudald");
    script(t, "../bin/cudald", cudald);
    for (link, succeeds) in [("gcc -shared user.o", true), ("gcc main.o user.o", false)] {
        let link = format!("{link} -Wl,-z,now -o out");
        assert_eq!(t.sh(&link).code == Some(0), succeeds);
        let (_, lost) = t.sh_with_losses(&format!("cudald {link}"));
        assert!(lost.iter().any(|loss| loss.what == "BIND_NOW"), "{link}: {lost:?}");
    }
}
