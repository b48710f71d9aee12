//! check finds the libraries that the dynamic loader finds.

use super::findings::check;
use crate::harness::{Bench, Test, tests};

pub fn tests() -> Vec<Test> {
    tests![
        agrees_with_the_loader,
        sysroot_and_its_cache: "/sbin/ldconfig",
        other_processor: "aarch64-linux-gnu-gcc",
    ]
}

/// `liba.so` needs `libb.so`, and `main.o` needs `liba.so`.
fn chain(t: &Bench) {
    t.host("b.c", "int b(void) { return 0; }");
    t.host("a.c", "int b(void); int a(void) { return b(); }");
    t.host("main.c", "int a(void); int main(void) { return a(); }");
    t.ok("mkdir made; gcc -shared b.o -Wl,-soname,libb.so -o made/libb.so; gcc -shared a.o -Lmade -lb -o made/liba.so");
}

fn agrees_with_the_loader(t: &Bench) {
    chain(t);
    // Each has where the libraries go, the program's flags, the environment, and whether that works.
    let layouts = [
        ("lib", "-Wl,--disable-new-dtags,-rpath,'${ORIGIN}/lib'", "", Some(true)),
        ("lib", "-Wl,--enable-new-dtags,-rpath,'$ORIGIN/lib'", "", Some(false)),
        ("lib", "-Wl,--disable-new-dtags,-rpath,'$ORIGINAL/../lib'", "", Some(false)),
        (".", "-Wl,--disable-new-dtags,-rpath,/nowhere:", "", Some(true)),
        ("lib", "", "LD_LIBRARY_PATH='/nowhere;$ORIGIN/lib'", Some(true)),
        (".", "", "LD_LIBRARY_PATH=/nowhere:", Some(true)),
        ("lib", "-Wl,--enable-new-dtags,-rpath,lib", "LD_PRELOAD=lib/libb.so", Some(true)),
        ("lib", "-Wl,--disable-new-dtags,-rpath,lib,-z,nodefaultlib", "", None),
        ("lib/glibc-hwcaps/x86-64-v2", "", "LD_LIBRARY_PATH=lib", None),
        ("lib/$(gcc -print-multiarch)", "", "LD_LIBRARY_PATH='$LIB'", None),
        ("lib64", "", "LD_LIBRARY_PATH='$LIB'", None),
        ("for-$(uname -m)", "", "LD_LIBRARY_PATH='for-$PLATFORM'", None),
        ("for-haswell", "", "LD_LIBRARY_PATH='for-${PLATFORM}'", None),
    ];
    for (index, (dir, flags, environment, expected)) in layouts.into_iter().enumerate() {
        t.ok(&format!(
            "mkdir -p {index}/{dir}; cp made/* {index}/{dir}; gcc main.o -Lmade -la -Wl,-rpath-link,made {flags} -o {index}/app"
        ));
        let starts = t.sh(&format!("cd {index}; {environment} ./app")).code == Some(0);
        assert!(expected.is_none_or(|expected| expected == starts), "layout {index}");
        let run = t.ok(&format!("cd {index}; {environment} cudald check app"));
        run.check(run.stdout.contains("not found") != starts, &format!("the loader's answer is {starts}"));
    }
}

fn sysroot_and_its_cache(t: &Bench) {
    chain(t);
    t.ok("mkdir -p root/{etc/conf.d,opt/real,opt/b,lib}; cp made/liba.so root/opt/real; ln -s /opt/real root/opt/a
        cp made/libb.so root/opt/b; echo 'include /etc/conf.d/*' > root/etc/ld.so.conf; echo /opt/b > root/etc/conf.d/b
        gcc main.o -Lmade -la -Wl,-rpath-link,made,-rpath,/opt/a -o app");
    let lost = || check(t, "--sysroot root app", 0)["findings"][0]["message"].as_str().unwrap().to_owned();
    assert!(lost().ends_with(": libc.so.6"), "{}", lost());
    // Once there is a cache, the loader reads that alone.
    t.ok("/sbin/ldconfig -X -f /dev/null -C root/etc/ld.so.cache");
    assert!(lost().ends_with(": libc.so.6, libb.so"), "{}", lost());
    t.ok("mkdir -p root/$PWD/b b; cp made/libb.so b; cp b/* root/$PWD/b; /sbin/ldconfig -X -f /dev/null -C root/etc/ld.so.cache $PWD/b");
    assert!(lost().ends_with(": libc.so.6"), "{}", lost());
    t.fails("cudald check --sysroot absent app").says("not a directory");
}

fn other_processor(t: &Bench) {
    t.write("user.c", "int cudaFree(void *); int main(void) { return cudaFree(0); }");
    t.write("runtime.c", "int cudaFree(void *pointer) { return 0; }");
    t.ok("lib=root/usr/lib/aarch64-linux-gnu; mkdir -p $lib root/lib; cp $(aarch64-linux-gnu-gcc -print-file-name=libc.so.6) $lib
        cp $(aarch64-linux-gnu-gcc -print-file-name=ld-linux-aarch64.so.1) root/lib
        aarch64-linux-gnu-gcc -shared runtime.c -Wl,-soname,libcudart.so.13 -o $lib/libcudart.so.13
        aarch64-linux-gnu-gcc user.c $lib/libcudart.so.13 -o app");
    t.ok("cudald check app").says("not checked: libcudart.so.13\n");
    t.ok("cudald check --sysroot root app").does_not_say("not found");
    t.ok("aarch64-linux-gnu-gcc -shared -xc /dev/null -o root/usr/lib/aarch64-linux-gnu/libcudart.so.13");
    assert_eq!(check(t, "--sysroot root app", 1)["findings"][0]["kind"], "unresolved");
}
