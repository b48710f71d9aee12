//! A device link that covers very many members which the linker would not pull.

use crate::harness::samples::DLINK;
use crate::harness::{Bench, Test, full_only, on_each_linker};

pub fn tests() -> Vec<Test> {
    full_only(on_each_linker("many_members", many_members))
}

/// Writes `count` modules with the kernels `k1000` and up, and returns those names.
fn clones(t: &Bench, count: usize) -> String {
    t.write("k0000.cu", "extern \"C\" __global__ void k0000() {}");
    t.ok("nvcc -dc -gencode=arch=compute_80,code=sm_80 --no-compress -Xcompiler -fPIC k0000.cu -o template");
    let template = t.read("template");
    let names: Vec<_> = (1000..1000 + count).map(|number| format!("k{number}")).collect();
    for name in &names {
        let mut object = template.clone();
        memchr::memmem::find_iter(&template, "k0000")
            .for_each(|at| object[at..at + 5].copy_from_slice(name.as_bytes()));
        t.write(format!("{name}.o"), object);
    }
    names.join(" ")
}

fn many_members(t: &Bench) {
    let kernels = clones(t, 230);
    t.host("main.c", "int main() { return 0; }");
    t.host("unused.c", "int undefined(); int unused() { return undefined(); }");
    t.ok("ar rcs libmany.a k10*.o k110*.o unused.o; ar rcsT libthin.a k11[1-9]*.o k12[01]*.o; ar rcs libfew.a k122*.o");
    t.ok(&format!("{DLINK} k1*.o -o dlink.o; {DLINK} -Xcompiler -fvisibility=hidden k1*.o -o hidden.o"));
    t.ok("g++ -shared k1*.o hidden.o $CUDART -o libcopy.so");
    let archives = "libmany.a libthin.a libfew.a";
    t.leaves_alone(&format!("g++ $FUSE_LD main.o dlink.o {archives} $CUDART -o app"), "app");

    // The library meets the device link's references, so no linker pulls a member.
    let link = format!("g++ $FUSE_LD main.o -Wl,--no-as-needed ./libcopy.so k1229.o dlink.o {archives} $CUDART");
    t.ok(&format!("{link} -o plain; ! nm --defined-only plain | grep 'T k1000'"));
    assert_eq!(t.load("plain").device_links, 1, "the program's own waits for its modules in vain");
    let run = t.ok(&format!("cudald {link} -Wl,--dependency-file=deps -o app"));
    assert_eq!(run.rewrite("device-link")["members"].as_array().unwrap().len(), 229);
    assert_eq!(t.load("app").expect(&kernels, "sm_80").device_links, 2);
    t.ok("grep -q libmany.a deps; grep -q k1110.o deps; ! grep cudald- deps");

    for settings in ["", "CUDALD_COMPRESS=1"] {
        t.ok(&format!("{settings} cudald {link} -o real; {settings} cudald --dry-run {link} -o app > script"));
        assert_eq!(t.ok("grep -c '^cudald shrink --step --members' script").stdout, "2\n");
        t.ok("bash -e script");
        t.load("app").expect(&kernels, "sm_80");
        t.load("real").expect(&kernels, "sm_80");
    }
}
