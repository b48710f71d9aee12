//! The `fatbin-size` rule.

use crate::harness::samples::mains;
use crate::harness::{Bench, Test, full_only, on_each_linker, test, tests};

pub fn tests() -> Vec<Test> {
    let mut all = tests![oversized_fatbins: "full"];
    all.extend(full_only(on_each_linker("overflow", overflow)));
    all.extend(full_only(on_each_linker("hardened", hardened)));
    all.push(test("overflow_beside_a_script", overflow_beside_a_script).needs("full"));
    all
}

/// Code and a constant that refer to the far end of 1.9 GB of zeroed data, which takes no room on
/// disk. lld and mold put device code before the code, so there it is the constant that overflows.
const FAR: &str = r#"
.text
.globl run
run: mov near(%rip), %eax
add far(%rip), %eax
ret
.section .a_constant, "a"
near: .long 42, far - .
.bss
.zero 1900000000
far: .long 0
.section .note.GNU-stack
"#;

/// A fatbin with one image of 300 MB.
const PAD: &str = r#"
.section .nv_fatbin, "a"
.long 0xBA55ED50
.short 1, 16
.quad 300000064
.short 2, 0x101
.long 64
.quad 300000000
.long 0, 0, 0, 80
.zero 300000032
.section .note.GNU-stack
"#;

/// Makes `far.o` and `pad.o`, either of which fits alone.
fn far_apart(t: &Bench) {
    t.write("far.s", FAR);
    t.built("pad.o", &[("pad.s", PAD)], "as pad.s -o pad.o");
    t.nvcc("seven", "-c -arch=sm_80");
    mains(t);
    t.ok("gcc -c far.s");
}

#[track_caller]
fn is_mended(t: &Bench, link: &str, output: &str) {
    t.fails(&format!("{link} -o {output}"));
    t.ok(&format!("cudald {link} -o {output}")).applies("fatbin-size");
    let segments = t.ok(&format!("readelf -lW {output} | grep LOAD | tail -1")).stdout;
    let words: Vec<_> = segments.split_whitespace().collect();
    assert!(words[6] == "R" && u64::from_str_radix(&words[4][2..], 16).unwrap() > 300_000_000, "{segments}");
}

fn overflow(t: &Bench) {
    far_apart(t);
    is_mended(t, "g++ $FUSE_LD both.o far.o seven.o pad.o $CUDART", "app");
    assert!(t.load_whole("app").whole_program_kernels.contains("seven"));
    is_mended(t, "g++ $FUSE_LD -shared far.o seven.o pad.o $CUDART", "libk.so");
    t.ok("rm app; g++ both.o ./libk.so -o app");
    assert!(t.load_whole("app").whole_program_kernels.contains("seven"));
}

/// Exits with 0 if the GOT, a table of pointers and the constructors are read-only, and its data is not.
const PROTECTED: &str = r#"
#include <link.h>
#include <stdio.h>
extern char __init_array_start[];
static int is_writable(const void *address) {
    unsigned long from, to, at = (unsigned long)address;
    char mode[5];
    FILE *maps = fopen("/proc/self/maps", "r");
    while (fscanf(maps, "%lx-%lx %4s%*[^\n]", &from, &to, mode) == 3 && (at < from || at >= to)) {}
    return mode[1] == 'w';
}
int data = 1;
int *const table[] = {&data};
__thread int per_thread = 1;
int main(void) {
    ElfW(Dyn) *tag = _DYNAMIC;
    while (tag->d_tag != DT_PLTGOT) tag++;
    return is_writable((void *)tag->d_un.d_ptr) + is_writable(table) + is_writable(__init_array_start) + is_writable(_DYNAMIC)
        + !is_writable(&data) + !per_thread;
}"#;

fn hardened(t: &Bench) {
    far_apart(t);
    t.host("protected.c", PROTECTED);
    let link = "g++ $FUSE_LD -Wl,-z,relro,-z,now protected.o far.o seven.o";
    is_mended(t, &format!("{link} pad.o $CUDART"), "app");
    t.ok("./app");
    t.loses_nothing("app", &format!("{link} $CUDART"));

    let advice = t.ok(&format!("cudald --dry-run {link} pad.o $CUDART -o app")).stdout;
    let fix: Vec<_> = advice.lines().find(|line| line.contains("save `")).unwrap().split('`').collect();
    t.write("fatbins-last.ld", fix[1]);
    t.ok(&format!("{link} pad.o $CUDART {} -o lasting; ./lasting; rm lasting", fix[3]));
}

fn overflow_beside_a_script(t: &Bench) {
    far_apart(t);
    t.ok("ld --verbose | sed -n '/^====/,/^====/{/^====/!p}' > own.ld");
    is_mended(t, "g++ -no-pie -T own.ld both.o far.o seven.o pad.o $CUDART", "app");
    assert!(t.load_whole("app").whole_program_kernels.contains("seven"));
}

/// The fatbins are holes in sparse files, and zeroed data supplies the rest of the distance.
fn oversized_fatbins(t: &Bench) {
    let fatbin = |arch: u32, size: u64| {
        format!(
            ".long 0xBA55ED50\n.short 1, 16\n.quad 64 + {size}\n\
             .short 2, 0x101\n.long 64\n.quad {size}\n.long 0, 0, 0, {arch}\n.zero 32\n.zero {size}\n"
        )
    };
    let code = "\n.text\n.globl run\nrun: call cudaGetLastError@PLT\nmov far(%rip), %eax\nret\n.bss\n.zero 2200000000\nfar: .long 0\n";
    let note = ".section .note.GNU-stack\n";
    t.write(
        "big.s",
        format!(".section .nv_fatbin, \"a\"\n{}{}{code}{note}", fatbin(80, 200_000_000), fatbin(90, 350_000_000)),
    );
    mains(t);
    t.ok("gcc -c big.s");
    let run = t.fails("cudald g++ main.o big.o $CUDART -o app");
    t.snapshot("oversized_fatbins", &run.says("relocation truncated to fit").message());
}
