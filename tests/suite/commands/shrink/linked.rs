//! Programs and shared libraries.

use super::{size, with_unread_table};
use crate::harness::samples::mains;
use crate::harness::{Bench, Test, on_each_linker, tests};

pub fn tests() -> Vec<Test> {
    let mut all = tests![
        with_two_sections_and_twice,
        the_debug_file_still_fits,
        for_aarch64: "cross-13.2 aarch64-linux-gnu-g++ qemu-aarch64",
        other_uses_of_a_fatbin_are_refused,
        bad_input_is_refused,
        the_input_is_never_touched,
        a_gpu_without_code_is_an_error,
        a_dry_run_shows_each_choice,
    ];
    let each = on_each_linker("every_kind_of_file", every_kind_of_file);
    all.extend(each.into_iter().map(|test| test.needs("patchelf")));
    all
}

const SM_80: &str = "-gencode=arch=compute_80,code=sm_80";

/// Makes `big.o` and `later.o`, whose fatbin comes later and so has to move.
fn objects(t: &Bench, flags: &str) {
    with_unread_table(t, "big", &format!("{SM_80} {flags}"));
    let source = "__global__ void later() {} extern \"C\" int run() { later<<<1, 1>>>(); return 0; }";
    t.nvcc_text("later", source, &format!("-c {SM_80} {flags}"));
}

/// `file` is much smaller than `original`, and has all its symbols at their addresses.
#[track_caller]
fn shrinks(t: &Bench, original: &str, file: &str) {
    t.ok(&format!("cudald shrink {original} {file}")).says("smaller), with code for sm_80");
    assert!(size(t, file) + 300_000 < size(t, original));
    let symbols = |file| t.ok(&format!("readelf -sW {file} | grep -v 'fatbinData\\|SECTION'")).stdout;
    assert_eq!(symbols(file), symbols(original));
    t.ok(&format!("cmp <(readelf -n {file}) <(readelf -n {original}); [ -x {file} ]"));
}

#[track_caller]
fn registers(t: &Bench, program: &str) {
    let code = t.load_whole(program).whole_program_code;
    assert!(code.len() == 2 && code.values().all(|archs| archs.contains("sm_80")), "{code:?}");
}

fn every_kind_of_file(t: &Bench) {
    objects(t, "");
    mains(t);
    let relr = if t.linker == "bfd" { "-Wl,-z,pack-relative-relocs" } else { "" };
    let link = "g++ $FUSE_LD big.o later.o $CUDART";
    for flags in ["-pie", "-no-pie -s", relr] {
        t.ok(&format!("{link} both.o {flags} -o big"));
        shrinks(t, "big", "app");
        for tool in [":", "strip app", "patchelf --add-needed libm.so.6 app"] {
            t.ok(tool).does_not_say("strip:");
            registers(t, "app");
        }
    }
    for flags in ["-Wl,--hash-style=both", "-s -Wl,-z,max-page-size=65536", relr] {
        t.ok(&format!("{link} -shared {flags} -o big.so"));
        shrinks(t, "big.so", "libk.so");
        t.ok("g++ both.o ./libk.so -o app");
        for tool in [":", "strip libk.so", "patchelf --add-needed libm.so.6 libk.so"] {
            t.ok(tool).does_not_say("strip:");
            registers(t, "app");
        }
    }
    // As auditwheel leaves a library
    t.ok("patchelf --add-needed libm.so.6 big.so");
    shrinks(t, "big.so", "libk.so");
    registers(t, "app");
}

fn with_two_sections_and_twice(t: &Bench) {
    let targets = format!("{SM_80} -gencode=arch=compute_90,code=sm_90");
    t.nvcc("answer twice", &format!("-dc {targets}"));
    with_unread_table(t, "big", &targets);
    t.host("throws.cpp", "static int caught = [] { try { throw 1; } catch (int one) { return one; } }();");
    mains(t);
    t.ok(&format!("nvcc {targets} big.o both.o answer.o twice.o throws.o -L$CUDA_LIB -o big"));
    t.ok("cudald shrink --arch 8.0 big once; cudald shrink once twice; cudald shrink twice app; cmp twice app");
    assert!(size(t, "once") + 400_000 < size(t, "big") && size(t, "app") + 390_000 < size(t, "once"));
    assert!(t.load("app").expect("answer", "sm_80").whole_program_kernels.contains("seven"));
}

fn the_debug_file_still_fits(t: &Bench) {
    objects(t, "");
    t.write("main.c", "\nint main(void) { return 0; }");
    t.ok("g++ -g -xc main.c -xnone big.o later.o $CUDART -o big; objcopy --only-keep-debug big app.debug");
    t.ok("strip big; objcopy --add-gnu-debuglink=app.debug big; cudald shrink big app");
    t.ok("addr2line -e app $(nm app.debug | sed -n 's/ T main$//p')").says("main.c:2");
}

fn for_aarch64(t: &Bench) {
    let both = "-gencode=arch=compute_90,code=sm_90 -ccbin aarch64-linux-gnu-g++";
    objects(t, both);
    t.built("both.o", &[], "aarch64-linux-gnu-gcc -fPIC -c $PROJECT/tests/cuda/both.c");
    let runtime = "-L$CUDA/targets/sbsa-linux/lib -lcudart -Wl,-rpath,$CUDA/targets/sbsa-linux/lib";
    let link = format!("aarch64-linux-gnu-g++ {runtime} -Wl,--no-as-needed");
    t.ok(&format!("{link} -shared big.o later.o {runtime} -o big.so; cudald shrink --arch sm_80 big.so libk.so"));
    t.ok(&format!("{link} both.o big.o later.o {runtime} -no-pie -o big; cudald shrink --arch sm_80 big program"));
    t.ok(&format!("{link} both.o ./libk.so -o app; aarch64-linux-gnu-strip libk.so"));
    assert!(size(t, "program") + 300_000 < size(t, "big") && size(t, "libk.so") + 300_000 < size(t, "big.so"));
    for program in ["program", "app"] {
        let code = t.load_aarch64(program).whole_program_code;
        assert!(code.len() == 2 && code.values().all(|archs| archs.iter().eq(["sm_80"])), "{code:?}");
    }
}

#[track_caller]
fn refuses(t: &Bench, file: &str, cause: &str) {
    t.fails(&format!("cudald shrink {file} out")).says(&format!("cannot shrink {file}: ")).says(cause);
    assert_eq!(t.ok("find . -name out -o -name '.cudald*'").stdout, "");
}

fn other_uses_of_a_fatbin_are_refused(t: &Bench) {
    objects(t, "");
    t.ok("objcopy --globalize-symbol fatbinData later.o; objcopy -O binary -j .nv_fatbin later.o code");
    t.host(
        "code.c",
        "extern char fatbinData[] __attribute__((visibility(\"hidden\"))); char *get(void) { return fatbinData; }",
    );
    t.host(
        "data.c",
        "extern char fatbinData[] __attribute__((visibility(\"hidden\"))); char *inside = fatbinData + 16;",
    );
    t.write("loose.s", ".section .nv_fatbin, \"a\"\n.incbin \"code\"\n.section .note.GNU-stack\n");
    for (with, cause) in
        [("later.o code.o", "other than to"), ("later.o data.o", "other than to"), ("loose.s", "not register")]
    {
        t.ok(&format!("g++ -shared big.o {with} $CUDART -o big.so"));
        refuses(t, "big.so", cause);
    }
}

fn bad_input_is_refused(t: &Bench) {
    objects(t, "-Xfatbin -compress-all");
    t.ok("g++ -shared big.o later.o $CUDART -o big.so; head -c 100000 big.so > cut.so; echo text > text");
    refuses(t, "cut.so", "damaged ELF file");
    refuses(t, "text", "no program, library");
    let good = t.read("big.so");
    let start = memchr::memmem::find(&good, &0xBA55_ED50_u32.to_le_bytes()).unwrap();
    let payload = start + 16 + usize::from(good[start + 20]);
    for (at, cause) in
        [(start + 16, "unknown kind"), (start + 14, "unknown layout"), (payload, "sm_80 code is damaged")]
    {
        let mut bad = good.clone();
        bad[at] ^= 0x44;
        t.write("bad.so", bad);
        refuses(t, "bad.so", cause);
    }
    t.ok("cudald shrink /bin/true same; cmp /bin/true same").says("no GPU");
}

fn the_input_is_never_touched(t: &Bench) {
    objects(t, "");
    t.ok("mkdir dir; cp big.o dir; ln big.o hard.o; ln -s big.o soft.o; sha256sum big.o > sum");
    for paths in ["big.o big.o", "big.o hard.o", "big.o soft.o", "big.o .", "dir dir", "dir dir/small"] {
        t.fails(&format!("cudald shrink {paths}")).says("that would change the input");
    }
    t.fails("cudald shrink big.o /dev/null").says("no regular file");
    t.fails("cudald shrink big.o").says("needs OUT");
    t.ok("sha256sum -c sum");
}

fn a_gpu_without_code_is_an_error(t: &Bench) {
    objects(t, "");
    t.fails("cudald shrink --arch sm_86,sm_75 big.o out").says("big.o has no code for sm_75; it has sm_80");
    assert!(!t.path("out").exists());
    t.nvcc("launched", "-c -arch=sm_75");
    t.ok("ar rcs both.a big.o launched.o; cudald shrink --arch sm_75 both.a out").says("sm_75 in 1 of 2 fatbins");
}

fn a_dry_run_shows_each_choice(t: &Bench) {
    objects(t, "-gencode=arch=compute_90,code=sm_90");
    t.ok("g++ -shared big.o later.o $CUDART -o big.so");
    let files = t.ok("ls -A").stdout;
    let run = t.ok("cudald shrink --dry-run big.so out.so");
    assert_eq!(t.ok("ls -A").stdout, files);
    let share = |choice: &str| {
        let row = run.stdout.lines().find(|line| line.trim_start().starts_with(choice)).unwrap();
        row.split('%').next().unwrap().rsplit(' ').next().unwrap().parse::<u32>().unwrap()
    };
    assert!(share("--remove unused") > 90 && share("--remove debug") == 0 && (40..50).contains(&share("--arch sm_90")));
    let real = t.ok("cudald shrink big.so out.so").stderr;
    let after = real.split(" to ").nth(1).unwrap().split(" (").next().unwrap();
    run.says("█").check(run.stdout.lines().last().unwrap().contains(after), &real);
}
