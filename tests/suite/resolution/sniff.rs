//! The cheap test for CUDA must let every sign through, and little else.

use crate::harness::{Bench, Test, on_each_linker, tests};
use cudald::testing::Flavor;
use cudald::testing::LinkLine;
use cudald::testing::may_involve_cuda;

pub fn tests() -> Vec<Test> {
    let mut all = tests![signs_in_objects, signs_in_thin_and_large_archives, signs_behind_scripts];
    all.extend(on_each_linker("signs_in_libraries", signs_in_libraries));
    all.extend(tests![very_many_objects: "full ld.lld"]);
    all
}

/// `%` in `line` is the test's directory.
fn is_suspect(t: &Bench, line: &str) -> bool {
    let line = line.replace('%', t.path("").to_str().unwrap());
    may_involve_cuda(&LinkLine::parse(line.split(' ').map(Into::into).collect(), Flavor::Lld))
}

fn objects(t: &Bench) {
    t.host("plain.c", "int offload_nothing(void) { return 0; }");
    t.host("user.c", "int cudaFree(void *); int use(void) { return cudaFree(0); }");
}

fn signs_in_objects(t: &Bench) {
    objects(t);
    t.host("large.c", "char data[100000] = {1}; int cudaFree(void *); int use(void) { return cudaFree(0); }");
    t.host("device.c", r#"__asm__(".section .llvm.offloading,\"e\"\n.byte 0");"#);
    t.ok("ar rcs libdevice.a plain.o device.o; ar rcs libm.a user.o; ar rcs librt.a plain.o; mkfifo pipe.o");
    let many = ["%plain.o"; 600].join(" ");
    for line in ["%plain.o", "%plain.o -L% -lrt -lpthread", &many] {
        assert!(!is_suspect(t, line), "{line}");
    }
    for line in ["%user.o", "%large.o", "%device.o", "%libdevice.a", "-L% -lm", "%pipe.o", &format!("{many} %user.o")] {
        assert!(is_suspect(t, line), "{line}");
    }
}

fn signs_in_thin_and_large_archives(t: &Bench) {
    objects(t);
    t.host("bulk.c", "char bulk[40000000] = {1};");
    t.ok("cp plain.o gone.o; ar rcs inner.a user.o; many=$(yes plain.o | head -600 || true)
          ar qcsT thin.a $many; ar qcs large.a $many bulk.o
          ar qcsT thin_user.a $many user.o; ar qcs large_user.a $many bulk.o user.o
          ar qcsT nested.a plain.o inner.a; ar qcsT incomplete.a plain.o gone.o; rm gone.o");
    for name in ["thin", "large"] {
        assert!(!is_suspect(t, &format!("%{name}.a")), "{name}");
    }
    for name in ["thin_user", "large_user", "nested", "incomplete"] {
        assert!(is_suspect(t, &format!("%{name}.a")), "{name}");
    }
}

fn very_many_objects(t: &Bench) {
    t.host("empty.c", "");
    t.host("plain.c", "int run(void) { return 0; }");
    t.gcc("main");
    t.rdc("answer twice");
    t.write("many", "empty.o\n".repeat(5000));
    for linker in ["g++ $FUSE_LD", "$LINKER"] {
        let link = |inputs| format!("{linker} -shared @many main.o {inputs} -o out.so");
        t.leaves_alone(&link("plain.o"), "out.so");
        t.ok(&format!("CUDALD_TRACE=debug cudald {}", link("plain.o"))).says("exec ");
        let twice = link("plain.o plain.o");
        assert_eq!(t.fails(&format!("cudald {twice}")).stderr, t.fails(&twice).stderr);
        // Without cudald the first fails, and the second writes a broken library.
        for flags in ["-z defs", ""] {
            let mended = t.sh(&format!("cudald {} {flags}", link("answer.o twice.o")));
            mended.does_not_say("undefined symbol: __cuda").rewrite("device-link");
        }
        t.ok("nm -u out.so").does_not_say("__cudaRegisterLinkedBinary");
    }
}

fn signs_behind_scripts(t: &Bench) {
    objects(t);
    t.write("libplain.so", "GROUP(plain.o AS_NEEDED(-lm))");
    t.write("layout.ld", "SECTIONS { .a : { *(.a) } } INSERT AFTER .data");
    t.write("libuser.so", "INPUT(plain.o user.o)");
    t.write("libnamed.so", "INPUT(-lcudart)");
    t.write("other/libplain.so", "INPUT(plain.o)");
    t.ok("cp user.o other/plain.o");
    assert!(!is_suspect(t, "-L% -lplain -T %layout.ld"));
    for line in ["-L% -luser", "-L% -lnamed", "-L% %other/libplain.so"] {
        assert!(is_suspect(t, line), "{line}");
    }
}

/// Each linker lays out the dynamic symbols in its own way.
fn signs_in_libraries(t: &Bench) {
    objects(t);
    t.host("many.c", &(0..3000).map(|number| format!("int v{number} = 1;\n")).collect::<String>());
    t.write("local.map", "{ local: *; };");
    t.ok("link() { gcc $FUSE_LD -shared -Wl,--no-as-needed,-rpath,$PWD -L. \"$@\"; }
          link many.o -o libplain.so; link many.o user.o -o libuser.so
          link many.o user.o -Wl,--hash-style=sysv -o libsysv.so; link user.o -Wl,--version-script=local.map -o libshy.so
          for name in plain user sysv shy; do link plain.o -l$name -o libover_$name.so; done
          link plain.o $CUDART -o libmiddle.so; link plain.o -lmiddle -o libtop.so");
    for name in ["plain", "over_plain"] {
        assert!(!is_suspect(t, &format!("-L% -l{name}")), "{name}");
    }
    for name in ["user", "over_user", "over_sysv", "over_shy", "middle", "top"] {
        assert!(is_suspect(t, &format!("-L% -l{name}")), "{name}");
    }
}
