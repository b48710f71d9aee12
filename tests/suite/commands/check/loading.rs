//! Files that link, and that the loader refuses or gives the wrong library.

use super::findings::check;
use crate::harness::{Bench, Test, mock, tests};

pub fn tests() -> Vec<Test> {
    tests![
        misaligned_segment,
        half_renamed_dependency,
        bundled_driver,
        executable_stack,
        stub_or_older_library_found_first,
    ]
}

#[track_caller]
fn finds(t: &Bench, file: &str, code: i32, text: &str) {
    let finding = check(t, file, code)["findings"][0].take();
    assert!(finding["kind"] == "loading" && finding["message"].as_str().unwrap().contains(text), "{finding}");
}

fn misaligned_segment(t: &Bench) {
    const FIRST_OFFSET: usize = 64 + 8;
    mock::shared(t, "libk.so", "run=1", "-lm");
    mock::object(t, "main", "main=run");
    t.ok("gcc main.o ./libk.so -Wl,-rpath,. -o app; ./app; cudald check libk.so");
    let mut library = t.read("libk.so");
    library[FIRST_OFFSET] += 8;
    t.write("libk.so", library);
    t.fails("./app").says("aligned");
    finds(t, "libk.so", 1, "address and offset differ");
}

fn half_renamed_dependency(t: &Bench) {
    // The version table names the library by an offset of its own, which this moves by one letter.
    t.host("main.c", "int main(void) {}");
    t.ok("gcc main.o -o app");
    let table = t.ok("readelf -SW app | sed -n 's/.*VERNEED *[0-9a-f]* \\([0-9a-f]*\\).*/\\1/p'").stdout;
    let mut program = t.read("app");
    program[usize::from_str_radix(table.trim(), 16).unwrap() + 4] += 1;
    t.write("app", program);
    t.fails("./app").says("Inconsistency detected");
    finds(t, "app", 1, "requires versions of ibc.so.6");
}

fn bundled_driver(t: &Bench) {
    mock::shared(t, "libcuda-1a2b3c4d.so.1", "cuInit=0", "");
    mock::shared(t, "ext.so", "run=cuInit", "libcuda-1a2b3c4d.so.1 -Wl,-rpath,'$ORIGIN'");
    finds(t, "ext.so", 1, "a bundled copy of the driver");
}

fn executable_stack(t: &Bench) {
    mock::shared(t, "ext.so", "run=1", "-lm -Wl,-z,execstack");
    finds(t, "ext.so", 0, "executable stack");
    mock::shared(t, "dir/user.so", "use=run", "ext.so -Wl,-rpath,$PWD");
    t.ok("cudald check dir").says("ext.so asks for an executable stack");
}

fn stub_or_older_library_found_first(t: &Bench) {
    mock::shared(t, "driver/libcuda.so.1", "cuInit=0", "");
    t.host("stub.c", "const char *cuInit(void) { return \"You are running using the stub version of cuda\"; }");
    t.ok("mkdir -p cuda/lib/stubs; gcc -shared stub.o -Wl,-rpath,'$ORIGIN' -o cuda/lib/stubs/libcuda.so");
    mock::shared(t, "new/libnvJitLink.so.12", "__nvJitLinkCreate_12_8=0", "");
    mock::shared(t, "old/libnvJitLink.so.12", "__nvJitLinkCreate_12_1=0", "");
    let flags = "driver/libcuda.so.1 new/libnvJitLink.so.12 -Wl,--enable-new-dtags,-rpath,driver:new";
    mock::shared(t, "ext.so", "run=cuInit+__nvJitLinkCreate_12_8", flags);
    t.ok("ln -s libcuda.so cuda/lib/stubs/libcuda.so.1; cudald check ext.so cuda");
    t.fails("LD_LIBRARY_PATH=cuda/lib/stubs cudald check ext.so").says("loads the stub cuda/lib/stubs/libcuda.so.1");
    t.fails("LD_LIBRARY_PATH=old cudald check ext.so").says("old/libnvJitLink.so.12 is too old");
}
