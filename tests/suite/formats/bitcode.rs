//! LLVM bitcode among the inputs, from clang and rustc.

use crate::harness::{Bench, LINKERS, Test, full_only, test, tests};
use cudald::testing::{Contents, File, Presence};

pub fn tests() -> Vec<Test> {
    let mut all = tests![
        damage_passes_through: "clang-14",
        mutations_are_survived: "clang-14",
        from_rustc: "full rustc clang-22 ld.lld-22",
        left_out_of_the_index: "full clang-22 ld.lld-22 ld.mold",
        removed_references: "full clang-14 ld.lld",
    ];
    all.extend(CLANGS.map(|clang| test(format!("symbols::{clang}"), move |t| symbols(t, clang)).needs(clang)));
    all.push(test("symbols::clang-23", |t| symbols(t, "$TOOLKITS/llvm-23/bin/clang-23")).needs("llvm-23"));
    let mut links = Vec::new();
    for (clang, linker) in ["clang-14", "clang-22"].into_iter().flat_map(|clang| LINKERS.map(|linker| (clang, linker)))
    {
        let body = move |t: &Bench| beside_modules(t, clang);
        links.push(test(format!("beside_modules::{clang}::{linker}"), body).needs(&format!("{clang} ld.{linker}")));
    }
    all.extend(full_only(links));
    all
}

const CLANGS: [&str; 3] = ["clang-14", "clang-19", "clang-22"];
const MAIN: &str = "int run(void); int main(void) { return run(); }";
const KINDS_OF_SYMBOL: &str = r#"
    int needed(void), optional(void) __attribute__((weak)), common, data = 1;
    static int local = 2;
    __attribute__((weak)) int *fallback = &local;
    __attribute__((visibility("hidden"), constructor)) int hidden(void) { return needed() + optional(); }
    __asm__(".data\n.globl in_assembly\nin_assembly: .quad from_assembly\n.text");"#;

/// Compiles `source` to `NAME.o`.
fn compile(t: &Bench, name: &str, source: &str, compiler: &str) {
    let file = format!("{name}.c");
    t.built(&format!("{name}.o"), &[(&file, source)], &format!("{compiler} -fPIC -c {file}"));
}

/// The symbols that cudald sees, sorted; `None` if it cannot read the file.
fn symbols_of(t: &Bench, name: &str) -> Option<Vec<String>> {
    let file = File::open(&t.path(name)).unwrap();
    let Contents::Object(elf) = file.contents() else { return None };
    let symbols = elf.symbols().filter(|symbol| symbol.name != b"_GLOBAL_OFFSET_TABLE_").map(|symbol| {
        // LLVM takes every symbol in inline assembly for code.
        let is_code = symbol.presence == Presence::Defined && symbol.is_function() && symbol.name != b"in_assembly";
        format!("{} {:?}", symbol.name.escape_ascii(), (symbol.presence, symbol.weak, symbol.is_hidden(), is_code))
    });
    let mut symbols: Vec<_> = symbols.collect();
    symbols.sort();
    Some(symbols)
}

/// They are those of the same source compiled to machine code.
fn symbols(t: &Bench, clang: &str) {
    compile(t, "native", KINDS_OF_SYMBOL, &format!("{clang} -fcommon"));
    let native = symbols_of(t, "native.o").unwrap();
    assert_eq!(native.len(), 8, "{native:?}");
    for flags in ["-flto=thin", "-flto=full", "-flto=thin -g --target=aarch64-linux-gnu"] {
        compile(t, "bitcode", KINDS_OF_SYMBOL, &format!("{clang} -fcommon {flags}"));
        assert_eq!(symbols_of(t, "bitcode.o").unwrap(), native, "{flags}");
    }
}

fn vendor_archive(t: &Bench) {
    t.rdc("answer twice seven");
    // The last member is unused. A device link that took it, or missed another, would register nothing.
    t.ok("ar rcs libvendor.a answer.o twice.o seven.o");
}

#[track_caller]
fn mends(t: &Bench, link: &str) {
    t.fails(link).says("__cudaRegisterLinkedBinary");
    t.ok(&format!("cudald {link}")).rewrite("device-link");
    t.load("app").expect("answer", "sm_80");
}

fn beside_modules(t: &Bench, clang: &str) {
    vendor_archive(t);
    t.ok("nvcc -arch=sm_80 -dlink answer.o twice.o -o dlink.o");
    for (lto, main) in [("thin", "main.o"), ("full", "libmain.a")] {
        compile(t, "main", MAIN, &format!("{clang} -O2 -flto={lto}"));
        t.ok("rm -f libmain.a; ar rcs libmain.a main.o");
        let link = |inputs| format!("{clang} $FUSE_LD -O2 -flto={lto} {inputs} libvendor.a $CUDART -lstdc++ -o app");
        mends(t, &link(main.to_owned()));
        t.leaves_alone(&link(format!("{main} dlink.o")), "app");
    }
}

fn from_rustc(t: &Bench) {
    vendor_archive(t);
    let source = r#"#![no_std] unsafe extern "C" { fn run() -> i32; }
        #[unsafe(no_mangle)] pub extern "C" fn main() -> i32 { unsafe { run() } }"#;
    t.write("main.rs", source);
    // rustup finds its toolchains through HOME, which the test has replaced.
    let rustc = std::path::Path::new(env!("CARGO")).with_file_name("rustc");
    t.ok(&format!("{} -O -Clinker-plugin-lto --crate-type=rlib main.rs", rustc.display()));
    mends(t, "clang-22 -fuse-ld=lld -flto=thin libmain.rlib libvendor.a $CUDART -lstdc++ -o app");
}

/// An `ar` without LLVM's plugin indexes only machine code. Recent lld and mold do not mind.
fn left_out_of_the_index(t: &Bench) {
    vendor_archive(t);
    compile(t, "main", MAIN, "clang-22 -flto=thin");
    t.host("other.c", "int other;");
    t.ok("cp main.o bitcode.o; head -c $(stat -c %s main.o) /dev/zero >main.o; ar rcs libmain.a other.o main.o");
    let (mut archive, bitcode) = (t.read("libmain.a"), t.read("bitcode.o"));
    let start = archive.len() - bitcode.len();
    archive[start..].copy_from_slice(&bitcode);
    t.write("libmain.a", archive);
    for linker in ["lld", "mold"] {
        mends(t, &format!("clang-22 -fuse-ld={linker} -flto=thin libmain.a libvendor.a $CUDART -lstdc++ -o app"));
    }
}

/// LTO drops the only function that calls CUDA, so the link needs no runtime.
fn removed_references(t: &Bench) {
    let source = "int cudaFree(void *); int unused(void) { return cudaFree(0); } int main(void) {}";
    compile(t, "main", source, "clang-14 -O2 -flto");
    t.leaves_alone("clang-14 $FUSE_LD -O2 -flto main.o -o app", "app");
}

fn damage_passes_through(t: &Bench) {
    t.rdc("answer twice");
    compile(t, "main", MAIN, "clang-14 -flto=thin");
    compile(t, "device", MAIN, "clang-14 -flto=thin --target=nvptx64");
    let bitcode = t.read("main.o");
    // The table's version follows the header of its block and eight bytes that introduce the blob.
    let table = memchr::memmem::rfind(&bitcode, b"\x65\x0c\0\0").unwrap();
    let mut future = bitcode.clone();
    future[table + 16] = 99;
    t.write("future.o", future);
    t.write("cut.o", &bitcode[..bitcode.len() - 40]);
    t.write("bare.o", &bitcode[..table]);
    let reasons = [
        ("future.o", "with a symbol table of the unknown version 99"),
        ("cut.o", "that is damaged"),
        ("bare.o", "without a symbol table"),
        ("device.o", "for nvptx64"),
    ];
    for (file, reason) in reasons {
        let run = t.ok(&format!("CUDALD_DRY_RUN=1 cudald ld -shared {file} answer.o twice.o -o out.so"));
        run.says(&format!("{file} (it is LLVM bitcode {reason})"));
    }
}

/// Each cut and each changed byte of the tables gives symbols or a refusal, never a panic.
fn mutations_are_survived(t: &Bench) {
    compile(t, "good", KINDS_OF_SYMBOL, "clang-14 -flto=thin");
    let good = t.read("good.o");
    let mut readable = [0, 0];
    for position in (0..64).chain(good.len() - 700..good.len()) {
        let changed = |byte| [&good[..position], &[byte], &good[position + 1..]].concat();
        for bytes in [good[..position].to_vec(), changed(0), changed(0xff), changed(good[position] ^ 4)] {
            t.write("bad.o", bytes);
            readable[usize::from(symbols_of(t, "bad.o").is_some())] += 1;
        }
    }
    assert!(readable.iter().all(|&count| count > 100), "{readable:?}");
}
