//! Inputs that cudald cannot read reach the real linker, whose verdict stands.

use super::binaries::{self, Symbol};
use crate::harness::Bench;
use object::Architecture;
use std::path::Path;

/// Each is, or stands in the place of, an object that defines `wanted`.
const OBJECTS: [&str; 8] = ["truncated", "header", "empty", "aarch64", "i386", "bitcode", "picture", "prose"];

fn make_objects(t: &Bench) {
    t.host("good.c", "int wanted;");
    let symbols = [Symbol::parse("D:wanted").unwrap()];
    t.write("aarch64.o", binaries::object("", &symbols, Architecture::Aarch64));
    t.write("i386.o", binaries::object("", &symbols, Architecture::I386));
    t.write("picture.o", b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR");
    t.write("prose.o", "Not found: try again later\n");
    t.ok("head -c -100 good.o >truncated.o; head -c 20 good.o >header.o; : >empty.o; clang -flto -fPIC -c good.c -o bitcode.o");
    for name in OBJECTS {
        t.write(
            format!("{name}.a"),
            binaries::archive(&[("bad.o", t.read(format!("{name}.o")), symbols.into())], false),
        );
    }
}

pub fn verdict_stands(t: &Bench, program: &Path) {
    make_objects(t);
    // A sound CUDA link, so that cudald looks at every input.
    t.host("user.c", "extern int wanted; int cudaFree(void *); int use(void) { return cudaFree(&wanted); }");
    t.ok("ar rcs good.a good.o; head -c -100 good.a >cut.a; head -c 30 good.a >cut-index.a; ar rcS no-index.a good.o
          cp good.o gone.o; ar rcsT thin.a gone.o; rm gone.o; mkdir directory.o
          gcc -shared good.o -o good.so; head -c 2000 good.so >cut.so");
    let each = OBJECTS.iter().flat_map(|it| {
        [format!("{it}.o"), format!("{it}.a"), format!("good.o {it}.a"), format!("--whole-archive {it}.a")]
    });
    let others = "cut.a cut-index.a no-index.a thin.a directory.o cut.so absent.o".split(' ').map(str::to_owned);
    let mut verdicts = Vec::new();
    for inputs in each.chain(others) {
        let runtime = t.cuda.shared_runtime();
        let link = format!("{} -shared -o out.so user.o {} {inputs}", program.display(), runtime.display());
        let outcome = |launcher: &str| {
            let run = t.sh(&format!("rm -f out.so; exec {launcher} {link}"));
            let output = (run.code == Some(0)).then(|| blake3::hash(&t.read("out.so")));
            (run.code, run.stderr, run.log, output)
        };
        let alone = outcome("");
        assert_eq!(outcome("cudald"), alone, "{link}");
        verdicts.push(alone.0 == Some(0));
    }
    assert!(verdicts.contains(&true) && verdicts.contains(&false));
}

/// A member that the linker never looks at does not keep cudald from mending the link.
pub fn unused_members(t: &Bench) {
    make_objects(t);
    t.rdc("answer twice");
    t.ok("ar rcs libvendor.a answer.o empty.o picture.o prose.o twice.o; gcc -c $PROJECT/tests/cuda/main.c");
    t.ok("cudald g++ $FUSE_LD main.o libvendor.a $CUDART -o app").applies("device-link");
    t.load("app").expect("answer", "sm_80");
}
