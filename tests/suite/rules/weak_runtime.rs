//! The `weak-runtime` rule.

use crate::harness::{Bench, Test, on_each_linker, tests};

pub fn tests() -> Vec<Test> {
    let mut all = tests![weak_definitions_that_are_meant_to_win, files_that_cannot_be_copied, library_marked_for_ibt];
    all.extend(on_each_linker("weak_fallbacks", weak_fallbacks));
    all
}

const STATIC_RUNTIME: &str = "$CUDA_LIB/libcudart_static.a -ldl -lrt -lpthread";

/// `main.o` prints what `cudaRuntimeGetVersion` returns, and `weak.o` defines that weakly with `body`.
fn weak_definition(t: &Bench, body: &str) {
    let print = "#include <stdio.h>\nint cudaRuntimeGetVersion(int *);\nint main(void) { int v; printf(\"%d\", cudaRuntimeGetVersion(&v)); }";
    t.host("main.c", print);
    let attributes = "__attribute__((weak, visibility(\"hidden\")))";
    t.host(
        "weak.c",
        &format!("#include <stdlib.h>\n{attributes} int cudaRuntimeGetVersion(int *version) {{ {body} }}"),
    );
}

fn weak_fallbacks(t: &Bench) {
    weak_definition(t, "return 34;");
    t.ok("ar rcs libcollectives.a weak.o");
    for runtime in ["$CUDART", STATIC_RUNTIME] {
        let link = format!("g++ $FUSE_LD main.o libcollectives.a libcollectives.a {runtime} -o app");
        let plain = t.ok(&format!("{link}; ./app")).stdout;
        // mold prefers a strong definition to an archive's weak one, wherever it stands.
        if t.linker == "mold" && plain == "0" {
            t.leaves_alone(&link, "app");
            continue;
        }
        assert_eq!(plain, "34");
        t.fails("cudald check app").says("weak fallbacks in place of the runtime's cudaRuntimeGetVersion");
        t.ok(&format!("cudald {link}")).applies("weak-runtime").says("libcollectives.a(weak.o)");
        assert_eq!(t.ok("./app").stdout, "0");
        t.ok("cudald check app");
    }
    let lasting = "-Wl,--whole-archive -L$CUDA_LIB -lcudart_static -Wl,--no-whole-archive -ldl -lrt -lpthread";
    t.leaves_alone(&format!("g++ $FUSE_LD main.o libcollectives.a {lasting} -o app"), "app");
    assert_eq!(t.ok("./app").stdout, "0");
}

fn files_that_cannot_be_copied(t: &Bench) {
    weak_definition(t, "return 34;");
    t.ok("ar rcs libfat.a weak.o; ar rcsT libthin.a weak.o; echo 'INPUT(libfat.a)' > libscript.so");
    t.ok("echo \"INPUT($CUDA_LIB/libcudart_static.a -ldl -lrt -lpthread)\" > libruntime.so");
    for inputs in ["libthin.a $CUDART", "libscript.so $CUDART", "libfat.a libruntime.so"] {
        let link = format!("g++ main.o {inputs} -o app");
        assert_eq!(t.ok(&format!("{link}; ./app")).stdout, "34");
        t.ok(&format!("cudald {link}")).applies("weak-runtime");
        assert_eq!(t.ok("./app").stdout, "0");
    }
}

fn weak_definitions_that_are_meant_to_win(t: &Bench) {
    for body in ["return 0;", "return 2;", "*version = atoi(\"1\"); return 34;"] {
        weak_definition(t, body);
        t.ok("rm -f libmock.a; ar rcs libmock.a weak.o");
        t.leaves_alone("g++ main.o libmock.a $CUDART -o app", "app");
    }
    weak_definition(t, "return 34;");
    t.leaves_alone("g++ main.o weak.o -o app", "app");
    t.host("mock.c", "__attribute__((weak)) int cudaRuntimeGetVersion(int *version) { return 34; }");
    t.leaves_alone("g++ main.o mock.o $CUDART -o app", "app");
}

/// NVIDIA's archives are not marked, so the link mended by hand loses IBT too.
fn library_marked_for_ibt(t: &Bench) {
    t.write("weak.c", "__attribute__((weak, visibility(\"hidden\"))) int cudaRuntimeGetVersion(int *v) { return 34; }");
    t.write("user.c", "int cudaRuntimeGetVersion(int *);\nint version(int *v) { return cudaRuntimeGetVersion(v); }");
    // Some distributions do not mark their start-up files or libc_nonshared.a.
    t.write(
        "start.c",
        "__attribute__((visibility(\"hidden\"))) void *__dso_handle;\nint atexit(void (*f)(void)) { return 0; }",
    );
    t.ok("gcc -fPIC -fcf-protection -c start.c user.c weak.c");
    let (link, runtime) =
        ("gcc -shared -nostartfiles -nodefaultlibs start.o user.o weak.o", "$CUDA_LIB/libcudart_static.a");
    t.ok(&format!("{link} {runtime} -lc -o plain.so; readelf -n plain.so")).says("IBT");
    let run = t.ok(&format!("cudald {link} {runtime} -lc -o libk.so; nm libk.so"));
    run.says("cudaMalloc").says("is not marked for IBT").rewrite("weak-runtime");
    t.loses_nothing("libk.so", &format!("{link} -Wl,--whole-archive {runtime} -Wl,--no-whole-archive -lc"));
}
