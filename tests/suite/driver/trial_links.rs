//! Links that only the real linker can judge: it runs first, and a sound output stands.

use crate::harness::samples::vendor;
use crate::harness::{Bench, Test, mock, on_each_linker, tests};

pub fn tests() -> Vec<Test> {
    let mut all = tests![
        only_a_doubtful_link_is_tried,
        the_user_sees_one_link,
        a_broken_trial_leaves_no_output,
        dry_run_names_the_premise,
        a_pipe_is_read_once,
        a_link_that_reads_its_output_runs_once: "ld.lld",
        unreadable_input_beside_device_code,
        program_that_may_leave_symbols_undefined,
        plain_reference_beside_a_versioned_one,
        under_mold_run: "ld.mold",
        references_that_mold_merges: "ld.mold",
        behind_a_script: "ld.lld",
        module_that_only_dead_code_needs: "ld.mold",
        object_that_lld_cannot_compile: "ld.lld",
    ];
    all.extend(on_each_linker("collected_reference", collected_reference));
    all.extend(on_each_linker("reference_in_a_discarded_group", reference_in_a_discarded_group));
    all.extend(on_each_linker("device_link_that_nothing_calls", device_link_that_nothing_calls));
    all.extend(on_each_linker("look_alike_in_a_plug_in", look_alike_in_a_plug_in));
    all.push(crate::harness::test("reference_that_lto_removes", reference_that_lto_removes));
    all
}

/// A shared library gets a CUDA library only if its line shows the release, as this does.
const SHARED: &str = "-shared $CUDA_LIB/libcudadevrt.a";

/// Makes `gpu.o`, of whose functions only `gpu` calls CUDA, and `main.o`, which calls `api`.
fn half_used(t: &Bench, flags: &str) {
    t.write("gpu.c", "int cudaFree(void *); int gpu(void) { return cudaFree(0); } int api(void) { return 0; }");
    t.write("main.c", "int api(void); int main(void) { return api(); }");
    t.write("api.map", "{ global: api; local: *; };");
    t.ok(&format!("gcc -O1 -fPIC -ffunction-sections {flags} -c gpu.c main.c"));
}

fn collected_reference(t: &Bench) {
    half_used(t, "");
    let gcc = "gcc $FUSE_LD -Wl,--gc-sections";
    t.leaves_alone(&format!("{gcc} main.o gpu.o -o app"), "app");
    t.leaves_alone(&format!("{gcc} {SHARED} gpu.o -Wl,--version-script=api.map -o lib.so"), "lib.so");
    t.write("discard.ld", "SECTIONS { /DISCARD/ : { *(.text.gpu) } } INSERT BEFORE .text;");
    if t.linker == "bfd" {
        t.leaves_alone("gcc -T discard.ld main.o gpu.o -o app", "app");
    }
    // The nearest broken links: the function is kept, in a program and in a library.
    t.fails(&format!("{gcc} main.o gpu.o -Wl,-u,gpu -o app")).says("cudaFree");
    t.ok(&format!("cudald {gcc} main.o gpu.o -Wl,-u,gpu -o app; LD_BIND_NOW=1 ./app")).applies("missing-library");
    t.ok(&format!("cudald {gcc} {SHARED} gpu.o -o lib.so; readelf -d lib.so"))
        .applies("missing-library")
        .says("libcudart");
}

fn reference_in_a_discarded_group(t: &Bench) {
    let group =
        |body| format!(".section .text.f,\"axG\",@progbits,f,comdat\n.weak f\nf: {body}\n.section .note.GNU-stack\n");
    t.write("plain.s", group("xor %eax, %eax; ret"));
    t.write("gpu.s", group("jmp cudaFree@PLT"));
    t.host("main.c", "int f(void); int main(int argc, char **argv) { return argc > 1 && f(); }");
    t.ok("gcc -c plain.s gpu.s");
    t.leaves_alone("gcc $FUSE_LD main.o plain.o gpu.o -o app", "app");
    t.fails("gcc $FUSE_LD main.o gpu.o plain.o -o app").says("cudaFree");
    t.ok("cudald gcc $FUSE_LD main.o gpu.o plain.o -o app; LD_BIND_NOW=1 ./app").applies("missing-library");
}

fn reference_that_lto_removes(t: &Bench) {
    half_used(t, "-flto");
    t.leaves_alone("gcc -flto -O1 main.o gpu.o -o app", "app");
    t.ok("cudald gcc -flto -O1 -rdynamic main.o gpu.o -o app; LD_BIND_NOW=1 ./app").applies("missing-library");
}

fn device_link_that_nothing_calls(t: &Bench) {
    t.rdc("answer twice");
    half_used(t, "");
    t.ok("nvcc -arch=sm_80 -dlink answer.o twice.o -o dlink.o");
    t.leaves_alone("g++ $FUSE_LD main.o gpu.o dlink.o -Wl,--gc-sections -o app", "app");
}

/// mold chooses its members again after LTO. GNU ld keeps its first choice.
fn module_that_only_dead_code_needs(t: &Bench) {
    vendor(t);
    t.write("main.c", "int run(void); int dead(void) { return run(); } int main(void) { return 0; }");
    t.ok("gcc -O1 -flto -c main.c");
    let link = "-O1 -flto main.o libvendor.a $CUDART -o app";
    t.leaves_alone(&format!("g++ -fuse-ld=mold {link}"), "app");
    t.fails(&format!("g++ -fuse-ld=bfd {link}")).says("__cudaRegisterLinkedBinary");
    t.ok(&format!("cudald g++ -fuse-ld=bfd {link}")).applies("device-link");
    t.load("app").expect("answer", "sm_80");

    // That the trial leaves a name for the plug-in's host says nothing about registration.
    t.write("plug.c", "int run(), cuCount(); int dead() { return run(); } int plug() { return cuCount(); }");
    t.write("exports", "{ global: plug; local: *; };");
    t.ok("gcc -O1 -fPIC -flto -c plug.c");
    let link = "gcc -fuse-ld=mold -O1 -flto -shared -Wl,--version-script=exports plug.o libvendor.a -o plug.so";
    t.leaves_alone(link, "plug.so");
    t.ok("nm plug.so").says("cuCount").does_not_say("__cudaRegister");
}

fn look_alike_in_a_plug_in(t: &Bench) {
    mock::runtime(t, "cuda", 12);
    mock::archive(t, "libown.a", "nppGetCurrentDoc=1");
    mock::object(t, "plug", "plug=nppGetCurrentDoc+cudaFree");
    t.leaves_alone("gcc $FUSE_LD -shared libown.a plug.o cuda/lib/libcudart.so -o plug.so", "plug.so");
}

/// lld ignores gcc's plugin, so the output has none of the object's code.
fn object_that_lld_cannot_compile(t: &Bench) {
    half_used(t, "");
    t.write("late.c", "int cudaFree(void *); int late(void) { return cudaFree(0); }");
    t.ok("gcc -O1 -flto -c late.c");
    t.leaves_alone("gcc -fuse-ld=lld main.o gpu.o late.o -Wl,--gc-sections -o app", "app");
}

fn only_a_doubtful_link_is_tried(t: &Bench) {
    half_used(t, "");
    let runs = |inputs: &str| {
        let trace = t.ok(&format!("CUDALD_TRACE=debug cudald gcc main.o gpu.o {inputs} -o app")).stderr;
        (trace.matches("tried the link").count(), trace.lines().last().unwrap().contains(": exec "))
    };
    assert_eq!(runs("-Wl,--gc-sections $CUDART"), (0, true), "healthy, and in no doubt");
    assert_eq!(runs(""), (0, true), "certainly broken");
    assert_eq!(runs("-Wl,--gc-sections,--version-script=api.map -rdynamic"), (1, false), "healthy, as the trial shows");
    assert_eq!(runs("-Wl,--gc-sections,-u,gpu"), (1, true), "broken, as the trial shows");
}

fn the_user_sees_one_link(t: &Bench) {
    half_used(t, "");
    t.host("own.c", "int absent(void); int own(void) { return absent(); }");
    let link = "gcc main.o gpu.o own.o -Wl,--gc-sections,-z,unheard-of -o app";
    let mended = t.ok(&format!("cudald {link} -Wl,-u,gpu"));
    mended.does_not_say("undefined").check(mended.stderr.matches("unheard-of").count() == 1, "one warning");
    // It fails for a reason of its own, and the reference to CUDA is collected.
    let (plain, through) = (t.fails(&format!("{link} -Wl,-u,own")), t.fails(&format!("cudald {link} -Wl,-u,own")));
    assert_eq!((plain.code, plain.stderr), (through.code, through.stderr));
}

fn a_broken_trial_leaves_no_output(t: &Bench) {
    half_used(t, "");
    t.write("second", "#!/bin/sh\ncase \"$*\" in *libcudart*) kill $$;; esac\nexec ld.bfd \"$@\"\n");
    let run = t.fails(&format!(
        "mv second ld.second; chmod +x ld.second; cudald ./ld.second {SHARED} --gc-sections gpu.o -o lib.so"
    ));
    run.applies("missing-library").check(!t.path("lib.so").exists(), "the first output should be gone");
}

fn a_pipe_is_read_once(t: &Bench) {
    half_used(t, "");
    t.write("all.map", "{ global: api; gpu; local: *; };");
    let link = format!("gcc {SHARED} gpu.o -Wl,--gc-sections -o lib.so -Wl,--version-script");
    for pipe in ["=<(cat api.map)", "=/dev/stdin < <(cat api.map)", ",<(cat api.map)"] {
        t.leaves_alone(&format!("{link}{pipe}"), "lib.so");
    }
    // The trial shows a fault, and a second link would get an empty script.
    t.ok(&format!("{link}=all.map; mv lib.so plain.so; cudald {link}=<(cat all.map); cmp plain.so lib.so"))
        .applies("")
        .says("because it uses the pipe /dev/fd/");
    // A fault that is certain needs no trial, so the mended link has the pipe to itself.
    t.ok(&format!(
        "cudald gcc {SHARED} gpu.o -o lib.so -Wl,--version-script=<(cat api.map); nm -D --defined-only lib.so"
    ))
    .applies("missing-library")
    .does_not_say("T gpu");
}

/// A second link would not find the library that the first has replaced.
fn a_link_that_reads_its_output_runs_once(t: &Bench) {
    half_used(t, "");
    let link =
        format!("gcc -shared main.o -o libown.so; cudald gcc -fuse-ld=lld {SHARED} gpu.o -L. -lown -o libown.so");
    t.ok(&format!("{link}; readelf -d libown.so")).applies("missing-library").says("libcudart");
    t.ok(&format!("{link} -Wl,--gc-sections; nm libown.so")).says("it reads its own output").says("T gpu");
}

fn dry_run_names_the_premise(t: &Bench) {
    half_used(t, "");
    let run = t.ok(&format!("cudald --dry-run gcc {SHARED} gpu.o -Wl,--gc-sections -o lib.so; [ ! -e lib.so ]"));
    run.says("# only the linker can tell whether the output needs cudaFree").says("# missing-library");
}

fn unreadable_input_beside_device_code(t: &Bench) {
    vendor(t);
    t.ok("gcc -shared main.o -o good.so; head -c 2000 good.so > cut.so");
    t.fails("cudald g++ main.o libvendor.a cut.so $CUDART -o app").applies("").says("because it cannot read cut.so");
}

fn under_mold_run(t: &Bench) {
    vendor(t);
    // Only lld and mold look back at an archive.
    for how in ["mold -run cudald g++", "cudald mold -run g++"] {
        t.ok(&format!("{how} libvendor.a main.o $CUDART -o app; readelf -p .comment app"))
            .applies("device-link")
            .says("mold");
        t.load("app").expect("answer", "sm_80");
    }
    half_used(t, "");
    let link = "gcc $CUDA_LIB/libcudart_static.a main.o gpu.o";
    t.ok(&format!("mold -run {link} -o plain; mold -run cudald {link} -o app; cmp plain app")).does_not_say("cudald");
}

fn program_that_may_leave_symbols_undefined(t: &Bench) {
    t.host("main.c", "int main(void) { return 0; }");
    t.host("idle.c", "int cudaFree(); int idle(void) { return cudaFree(0); }");
    let link = "gcc -no-pie -Wl,--as-needed,--unresolved-symbols=ignore-all main.o $CUDART idle.o -o app";
    t.ok(&format!("{link}; LD_BIND_NOW=1 ./app"));
    t.leaves_alone(link, "app");
}

fn plain_reference_beside_a_versioned_one(t: &Bench) {
    t.host("old.c", r#"int old(void) { return 0; } __asm__(".symver old, cudaMalloc@OLD");"#);
    let both = r#"int cudaMalloc(), old(); __asm__(".symver old, cudaMalloc@OLD");
        int both(void) { return cudaMalloc() + old(); }"#;
    t.host("both.c", both);
    t.write("versions", "OLD { cudaMalloc; };");
    t.ok("gcc -shared old.o -Wl,--version-script=versions -o libold.so");
    let link = &format!("gcc {SHARED} both.o ./libold.so -o lib.so");
    t.ok(&format!("{link}; ldd -r lib.so")).does_not_say("undefined");
    t.leaves_alone(link, "lib.so");
}

fn references_that_mold_merges(t: &Bench) {
    t.host("weak.c", "__attribute__((weak)) int cudaFree(); int maybe(void) { return cudaFree ? cudaFree(0) : 0; }");
    t.host("strong.c", "int cudaFree(); int surely(void) { return cudaFree(0); }");
    let link = format!("gcc -fuse-ld=mold {SHARED}");
    t.ok(&format!("{link} weak.o strong.o -o lib.so; nm -D lib.so")).says("w cudaFree");
    t.leaves_alone(&format!("{link} weak.o strong.o -o lib.so"), "lib.so");
    t.ok(&format!("cudald {link} strong.o weak.o -o lib.so")).applies("missing-library");
}

/// The script answers as GNU ld, and links with lld.
fn behind_a_script(t: &Bench) {
    half_used(t, "");
    t.write("bin/ld", "#!/bin/sh\n[ \"$1\" = --version ] && exec ld.bfd --version\nexec ld.lld \"$@\"\n");
    t.ok("chmod +x bin/ld");
    t.leaves_alone("gcc -Bbin $CUDA_LIB/libcudart_static.a main.o gpu.o -o app", "app");
}
