//! `host-libraries`

use crate::harness::{Bench, Test, mock, tests};

pub fn tests() -> Vec<Test> {
    tests![
        driver_needs_absent_libraries,
        linker_that_misses_the_system,
        older_cxx_runtime_first,
        scripts_of_another_sysroot
    ]
}

fn driver_needs_absent_libraries(t: &Bench) {
    mock::shared(t, "device/libnvrm.so", "NvRmOpen=5", "");
    mock::shared(t, "compat/libcuda.so.1", "cuInit=NvRmOpen", "device/libnvrm.so");
    mock::object(t, "main", "main=cuInit");
    let link = "gcc main.o -Lcompat -lcuda -o app";
    t.fails(link).says("undefined reference to `NvRmOpen'");
    t.ok(&format!("cudald {link}")).applies("host-libraries").says("needs libnvrm.so");
    assert_eq!(t.ok("LD_LIBRARY_PATH=compat:device ./app").stdout, "5");
    t.leaves_alone(&format!("{link} -Wl,--allow-shlib-undefined"), "app");
    t.leaves_alone(&format!("{link} -Wl,-rpath-link,device"), "app");

    mock::shared(t, "libbroken.so", "helper=nowhere", "");
    t.fails(&format!("cudald {link} -Wl,--no-as-needed ./libbroken.so")).says("nowhere");
}

fn linker_that_misses_the_system(t: &Bench) {
    mock::runtime(t, "cuda", 12);
    mock::shared(
        t,
        "libuser.so",
        "run=cudaFree+omp_get_num_threads",
        "-fopenmp cuda/lib/libcudart.so -Wl,-rpath,$PWD/cuda/lib",
    );
    mock::object(t, "main", "main=run");
    let linker = |flags: &str| t.write("compiler_compat/ld", format!("#!/bin/sh\nexec ld.bfd {flags} \"$@\"\n"));
    linker("--sysroot=$PWD/compiler_compat");
    let link = "gcc -B compiler_compat main.o libuser.so -Wl,-rpath,$PWD,-rpath-link,cuda/lib -o app";
    t.fails(&format!("chmod +x compiler_compat/ld; {link}")).says("libgomp.so.1, needed by libuser.so, not found");
    t.ok(&format!("cudald {link}")).applies("host-libraries").says("compiler_compat does not find libgomp.so.1");
    assert_eq!(t.ok("./app").stdout, "3");
    linker("");
    t.leaves_alone(link, "app");
}

fn older_cxx_runtime_first(t: &Bench) {
    t.write("versions", "GLIBCXX_3.4 { global: *; };");
    mock::shared(t, "old/libstdc++.so.6", "unrelated=1", "-Wl,--version-script=versions");
    mock::archive(t, "static/libstdc++.a", "unrelated=1");
    let calls = "extern \"C\" int cudaRuntimeGetVersion(int *); int version;";
    t.host("main.cpp", &format!("#include <thread>\n{calls} int main() {{ std::thread::hardware_concurrency(); return cudaRuntimeGetVersion(&version); }}"));
    for dir in ["old", "static"] {
        let link = format!("g++ main.o -L{dir} $CUDART -o app");
        t.fails(&link).says("undefined reference");
        t.ok(&format!("cudald {link}; ./app")).applies("host-libraries").says(&format!("instead of {dir}/libstdc++"));
        t.leaves_alone(&format!("{link} $(g++ -print-file-name=libstdc++.so)"), "app");
    }
    t.fails("LD_LIBRARY_PATH=old cudald check app").says("which old/libstdc++.so.6 lacks");
    t.fails("cudald g++ main.o -Lold -Wl,-rpath,old $CUDART -o app").says("the run path would load an older one");
    t.host("plain.cpp", &format!("{calls} int main() {{ return cudaRuntimeGetVersion(&version); }}"));
    t.leaves_alone("g++ plain.o -Lold $CUDART -o app", "app");
}

fn scripts_of_another_sysroot(t: &Bench) {
    mock::runtime(t, "cuda", 12);
    mock::shared(t, "root/lib64/libpthread.so.77", "old=1", "");
    mock::shared(t, "root/usr/lib64/librt.so.77", "old=1", "");
    t.write("root/usr/lib64/libpthread.so", "GROUP ( /lib64/libpthread.so.77 )");
    mock::object(t, "main", "main=cudaFree");
    let link = |libraries: &str| format!("gcc -Wl,--no-as-needed main.o cuda/lib/libcudart_static.a {libraries}");
    for libraries in ["-Lroot/usr/lib64 -lpthread -lrt", "root/usr/lib64/libpthread.so root/usr/lib64/librt.so"] {
        let broken = format!("{} -o app", link(libraries));
        t.fails(&broken).says("/lib64/libpthread.so.77");
        t.ok(&format!("cudald {broken}")).applies("host-libraries").says("took -lpthread, -lrt from the system");
        assert_eq!(t.ok("./app").stdout, "2");
        t.loses_nothing("app", &link("-lpthread -lrt"));
    }
    mock::shared(t, "root/lib64/libc.so.6", "old=1", "");
    let crashing = link("root/usr/lib64/libpthread.so -Wl,-rpath,$PWD/root/lib64");
    t.fails(&format!("cudald {crashing} -o app")).applies("").says("that sysroot's C library");
    mock::object(t, "main", "main=1");
    t.fails("cudald gcc main.o root/usr/lib64/libpthread.so -o app").does_not_say("cudald: ");
}
