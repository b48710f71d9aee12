//! The `host-lto` rule, with gcc's and LLVM's objects.

use crate::harness::samples::{DLINK, mains};
use crate::harness::{Bench, Test, full_only, on_each_linker, tests};

pub fn tests() -> Vec<Test> {
    let mut all = tests![
        modules_of_a_later_clang: "clang++-14 clang-22 ld.lld-22 full",
        sanitizer_of_the_link: "full",
        control_flow_integrity: "clang++-14 ld.lld full",
        whole_programs: "clang++-14 ld.lld full",
    ];
    all.extend(full_only(on_each_linker("host_lto", host_lto)));
    all.extend(full_only(on_each_linker("members_are_exported_as_before", members_are_exported_as_before)));
    all.extend(on_each_linker("modules", modules).into_iter().map(|test| test.needs("clang++-14 full")));
    all
}

fn host_lto(t: &Bench) {
    t.nvcc("answer twice", "-dc -arch=sm_80 -Xcompiler -flto");
    mains(t);
    t.ok("gcc-ar rcs libtwice.a twice.o");
    for inputs in ["answer.o twice.o", "answer.o libtwice.a"] {
        let link = format!("g++ $FUSE_LD -flto main.o {inputs} $CUDART -o app");
        t.fails(&link);
        t.ok(&format!("cudald {link}")).rewrite("host-lto");
        t.load("app").expect("answer", "sm_80");
    }
    t.nvcc("seven", "-c -arch=sm_80 -Xcompiler -flto");
    t.nvcc("launched", "-c -arch=sm_80 -Xcompiler -flto");
    t.host("run.c", "int run(void) { return 1; }");
    let link = "g++ $FUSE_LD -flto both.o run.o seven.o launched.o $CUDART -o app";
    t.fails(link);
    t.ok(&format!("cudald {link}")).applies("host-lto");
    assert!(t.load("app").whole_program_kernels.contains("seven"));
}

/// The linkers differ in whether `--exclude-libs` hides the symbols of an `-flto` member.
fn members_are_exported_as_before(t: &Bench) {
    t.nvcc("seven", "-dc -arch=sm_80 -Xcompiler -flto,-ffat-lto-objects");
    t.ok(&format!("gcc-ar rcs libseven.a seven.o; {DLINK} seven.o -o dlink.o"));
    let link = "g++ $FUSE_LD -shared -flto -Wl,--exclude-libs,ALL,-u,run_seven libseven.a $CUDART";
    t.ok(&format!("cudald {link} -o lib.so")).rewrite("device-link");
    t.ok(&format!("{link} dlink.o -o by-hand.so"));
    let exports = |file| t.ok(&format!("nm -D --defined-only {file}")).stdout.contains("run_seven");
    assert_eq!(exports("lib.so"), exports("by-hand.so"));
}

/// gcc instruments an `-flto` object only when it is linked.
fn sanitizer_of_the_link(t: &Bench) {
    let source = "#include <stdlib.h>\n__global__ void kernel() {}\n\
                  int main(int count, char **) { volatile char *p = (char *)malloc(count); p[count] = 1; return 0; }";
    t.nvcc_text("overflow", source, "-dc -arch=sm_80 -Xcompiler -flto,-ffat-lto-objects,-fsanitize=address,-O1");
    let link = "g++ -flto=auto -fwhole-program -fsanitize=address overflow.o";
    t.ok(&format!("cudald {link} $CUDART -o app")).applies("host-lto device-link");
    t.fails("./app").says("heap-buffer-overflow");
    t.loses_nothing(
        "app",
        &format!("nvcc -dlink -arch=sm_80 -L$CUDA_LIB overflow.o -o dlink.o; {link} dlink.o $CUDART"),
    );
}

/// Compiled alone, the object would lose its checks.
fn control_flow_integrity(t: &Bench) {
    let source = "__global__ void kernel() {}\nint (*volatile next)();\nint main() { return next ? next() : 0; }";
    let flags = "-flto,-fsanitize=cfi-icall,-fno-sanitize-ignorelist";
    t.nvcc_text("checked", source, &format!("-dc -arch=sm_80 -ccbin clang++-14 -Xcompiler {flags}"));
    let run = t.fails(&format!("cudald clang++-14 -fuse-ld=lld {} checked.o $CUDART -o app", flags.replace(',', " ")));
    run.applies("").says("takes part in -fsanitize=cfi");
}

fn bitcode_from_nvcc(t: &Bench, names: &str, flags: &str) {
    t.nvcc(names, &format!("-arch=sm_80 -ccbin clang++-14 {flags}"));
    assert!(names.split(' ').all(|name| t.read(format!("{name}.o")).starts_with(b"BC")));
}

/// nvlink skips a module that is bitcode.
fn modules(t: &Bench) {
    t.gcc("main");
    bitcode_from_nvcc(t, "answer twice", "-dc -Xcompiler -flto=thin");
    t.ok("ar rcs libk.a answer.o twice.o");
    for inputs in ["answer.o twice.o", "libk.a", "-Wl,--whole-archive libk.a -Wl,--no-whole-archive"] {
        let link = format!("clang++-14 $FUSE_LD -flto=thin main.o {inputs} $CUDART -o app");
        t.fails(&link).says("__cudaRegisterLinkedBinary");
        t.ok(&format!("cudald {link}")).applies("host-lto device-link");
        t.load("app").expect("answer", "sm_80");
    }
}

/// The clang on PATH is too old to read these.
fn modules_of_a_later_clang(t: &Bench) {
    t.gcc("main");
    bitcode_from_nvcc(t, "answer twice", "-dc -Xcompiler -flto=full");
    t.ok("for name in answer twice; do clang-22 -w -flto -c -x ir $name.o -o $name.bc; done");
    t.fails("clang++-14 -c -x ir answer.bc");
    t.ok("cudald clang-22 -fuse-ld=lld -flto main.o -Wl,answer.bc,twice.bc $CUDART -lstdc++ -o app")
        .rewrite("host-lto");
    t.load("app").expect("answer", "sm_80");
}

/// Full LTO merges the assembly of all objects, and thin LTO does not.
fn whole_programs(t: &Bench) {
    t.host("main.c", "int main(void) {}");
    let link = |lto| format!("clang++-14 $FUSE_LD -flto={lto} main.o seven.o launched.o $CUDART -o app");
    bitcode_from_nvcc(t, "seven launched", "-c -Xcompiler -flto=thin");
    t.leaves_alone(&link("thin"), "app");
    bitcode_from_nvcc(t, "seven launched", "-c -Xcompiler -flto=full");
    t.fails(&link("full")).says("fatbinData");
    t.ok(&format!("cudald {}", link("full"))).applies("host-lto").does_not_say("already defined");
    let code = t.load_whole("app").whole_program_code;
    assert!(["seven", "launched"].iter().all(|kernel| code[*kernel].contains("sm_80")), "{code:?}");
}
