//! Forms of input that a linker accepts, so that cudald must read them too.

use super::recent_bfd;
use crate::harness::{Bench, Test, on_each_linker, test, tests};
use cudald::testing::script;

pub fn tests() -> Vec<Test> {
    let mut all = tests![
        separate_undefined,
        own_library_with_a_system_name,
        default_scripts,
        installed_scripts: "full",
        script_syntax,
        built_in_dirs_of_a_cross_linker: "aarch64-linux-gnu-gcc",
        built_in_dirs_of_another_build: "new-ld",
        slim_objects_without_the_plugin: "ld.lld",
        linker_behind_a_script: "ld.lld",
        linker_under_mold_run: "ld.mold",
    ];
    // lld and mold refuse them.
    all.extend(["bfd", "gold"].map(|it| test(format!("nested_thin_archive::{it}"), nested).needs(&format!("ld.{it}"))));
    all.extend(on_each_linker("damaged_thin_archive", damaged_thin_archive));
    all
}

fn modules(t: &Bench) {
    t.rdc("answer twice");
    t.gcc("main");
    t.ok("ar rcs libk.a answer.o twice.o");
}

/// `inputs` fail for want of a device link, which cudald supplies.
#[track_caller]
fn mends(t: &Bench, inputs: &str) {
    let link = format!("g++ $FUSE_LD {inputs} $CUDART -o app");
    t.fails(&link).says("__cudaRegisterLinkedBinary");
    t.ok(&format!("cudald {link}")).applies("device-link");
    t.load("app").expect("answer", "sm_80");
}

fn separate_undefined(t: &Bench) {
    modules(t);
    mends(t, "-Wl,--undefined,run libk.a main.o");
}

fn own_library_with_a_system_name(t: &Bench) {
    modules(t);
    t.host("api.c", "int run(void); int api(void) { return run(); }");
    t.ok("mv libk.a libutil.a");
    for library in ["-L. -lutil", "libutil.a"] {
        let link = format!("g++ -shared api.o {library} -o libapi.so; nm -u libapi.so");
        t.ok(&link).says("__cudaRegisterLinkedBinary");
        t.ok(&format!("cudald {link}")).applies("missing-library device-link").does_not_say(" U __cudaRegisterLinked");
    }
}

fn nested(t: &Bench) {
    modules(t);
    t.ok("mkdir lib; ar rcsT lib/all.a libk.a main.o");
    mends(t, "lib/all.a");
    mends(t, "-Wl,--whole-archive lib/all.a -Wl,--no-whole-archive");
}

fn damaged_thin_archive(t: &Bench) {
    modules(t);
    t.ok("ar rcsT cycle.a libk.a; ln -f cycle.a libk.a; head -c -10 cycle.a >cut.a");
    // Only cudald reads them: GNU ld itself does not survive such a cycle.
    for archive in ["cycle.a", "cut.a"] {
        let run = t.sh(&format!("CUDALD_DRY_RUN=1 cudald $LINKER -shared main.o {archive} -o out.so"));
        run.says("an archive with a damaged or missing member").does_not_say("internal failure");
    }
}

fn default_scripts(t: &Bench) {
    modules(t);
    for mode in ["", "-pie", "-shared", "-r", "-N", "-z now -z separate-code", "-m elf_i386"] {
        t.ok(&format!("ld {mode} --verbose | sed '1,/^====/d; /^====/,$d' >'default{mode}.ld'"));
        let text = t.read(format!("default{mode}.ld"));
        assert!(text.len() > 1000 && script::parse(&text).is_some(), "ld {mode}");
    }
    mends(t, "-pie -T default-pie.ld main.o libk.a");
}

/// binutils installs each emulation's scripts, and glibc and gcc some that stand for libraries.
fn installed_scripts(t: &Bench) {
    let listing = t.ok(r"find /usr/lib /usr/*-linux-gnu $TOOLKITS/ -maxdepth 5 -type f -size -100k \
        \( -path '*/ldscripts/*' -o -name '*.lds' -o -name '*.ld' -o -name 'lib*.so' -o -name 'lib*.a' \) 2>/dev/null || true");
    let files = listing.stdout.lines().filter_map(|path| Some((path, std::fs::read(path).ok()?)));
    let scripts: Vec<_> = files.filter(|(_, text)| script::is_text(text) && !text.starts_with(b"!<")).collect();
    let unread: Vec<_> = scripts.iter().filter(|(_, text)| script::parse(text).is_none()).map(|it| it.0).collect();
    assert!(scripts.len() > 50 && unread.is_empty(), "of {} scripts, cudald cannot read {unread:?}", scripts.len());
}

fn script_syntax(t: &Bench) {
    modules(t);
    t.write("fragment", ".part : { *(.part) } =0x90\n");
    let scripts = [
        "SECTIONS { .mine : { *(.mine) } }\nINSERT AFTER .data",
        "SECTIONS { INCLUDE fragment\n .b : { dir/*.o(.b) KEEP(*(.é)) first = ., PROVIDE(last = .); } } INSERT BEFORE .bss",
        "FORCE_COMMON_ALLOCATION SECTIONS { .a : { *(.a) } =0x90 .GROUP : { *(GROUP) } } INSERT AFTER .text",
    ];
    for script in scripts {
        t.write("extra.ld", script);
        mends(t, "-T extra.ld main.o libk.a");
    }
}

fn built_in_dirs_of_a_cross_linker(t: &Bench) {
    t.write("user.c", "int cudaFree(void *); int use(void) { return cudaFree(0); }");
    t.write("runtime.c", "int cudaFree(void *pointer) { return 0; }");
    t.ok("dir=root/usr/lib/aarch64-linux-gnu; mkdir -p $dir; aarch64-linux-gnu-gcc -fPIC -c user.c runtime.c
          aarch64-linux-gnu-ld -shared runtime.o -o $dir/libcudart.so");
    for linker in ["aarch64-linux-gnu-ld", "aarch64-linux-gnu-ld.gold", "aarch64-linux-gnu-ld -m aarch64linux"] {
        t.leaves_alone(&format!("{linker} --sysroot=root -shared user.o -lcudart -o out.so"), "out.so");
    }
}

/// conda's ld searches the prefix that it was installed in.
fn built_in_dirs_of_another_build(t: &Bench) {
    t.rdc("answer twice");
    let library = "-l:$(basename $TOOLKITS/new-ld/lib/libzstd.so.*.*)";
    let link = format!("{} -shared answer.o twice.o {library} -o out.so", recent_bfd().display());
    t.ok(&format!("{link} --trace")).says("new-ld/lib/libzstd.so");
    t.ok(&format!("cudald {link}")).rewrite("device-link");
}

/// To lld, gcc's intermediate code calls nothing, so no module joins the link.
fn slim_objects_without_the_plugin(t: &Bench) {
    modules(t);
    t.ok("gcc -fPIC -flto -c $PROJECT/tests/cuda/main.c -o slim.o");
    t.leaves_alone("gcc $FUSE_LD -shared slim.o libk.a -o out.so", "out.so");
    t.ok("cudald gcc -shared slim.o libk.a $CUDART -o out.so").rewrite("device-link");
}

/// Only lld and mold take a member from an archive that stands before its user.
fn takes_members_as_lld_does(t: &Bench, link: &str) {
    modules(t);
    let link = format!("{link} -shared libk.a main.o -o out.so; nm -u out.so");
    t.ok(&link.replace("cudald ", "")).says("__cudaRegisterLinkedBinary");
    t.ok(&link).does_not_say(" U __cudaRegisterLinkedBinary").rewrite("device-link");
}

fn linker_behind_a_script(t: &Bench) {
    t.write("ld.bfd", "#!/bin/sh\nexec ld.lld \"$@\"\n");
    takes_members_as_lld_does(t, "chmod +x ld.bfd; cudald ./ld.bfd");
}

fn linker_under_mold_run(t: &Bench) {
    takes_members_as_lld_does(t, "mold -run cudald ld");
}
