//! The objects that cudald adds keep the output's hardening, and leave the user's own definitions alone.

use crate::harness::samples::{DLINK, mains};
use crate::harness::{Bench, Test, on_each_linker, tests};
use cudald::testing::Trait;

pub fn tests() -> Vec<Test> {
    let mut all = tests![
        hardened_by_each_engine,
        hardened_in_parts: "conda-12.8",
        hardened_claims_and_router,
        hardened_copy_of_an_archive,
        unhardened_device_runtime_is_still_added,
        hardened_for_aarch64: "cross-13.2 aarch64-linux-gnu-g++",
        own_registration_beside_real_kernels,
    ];
    all.extend(on_each_linker("own_registration_function", own_registration_function));
    all
}

const CET: &str = "-fcf-protection=full";
/// Some distributions' start files and `atexit` are not marked, so these links have their own.
pub const HARDENED_LIBRARY: &str = "-shared -nostartfiles start.o";

/// Makes `start.o` for [`HARDENED_LIBRARY`].
pub fn start_file(t: &Bench, compiler: &str) {
    let source = "#define HIDDEN __attribute__((visibility(\"hidden\")))
        int __cxa_atexit(void (*)(void), void *, void *);
        HIDDEN void *__dso_handle = &__dso_handle;
        HIDDEN int atexit(void (*function)(void)) { return __cxa_atexit(function, 0, __dso_handle); }";
    t.built("start.o", &[("start.c", source)], &format!("{compiler} -fPIC -c start.c"));
}

#[track_caller]
pub fn is_hardened(t: &Bench, file: &str, features: &str) {
    t.ok(&format!("readelf -nlW {file}")).says(features).says("GNU_STACK").does_not_say("RWE");
}

fn hardened_modules(t: &Bench, names: &str, code: &str) {
    start_file(t, &format!("gcc {CET}"));
    t.nvcc(names, &format!("-dc -gencode=arch=compute_80,code={code} -Xcompiler {CET}"));
}

fn hardened_by_each_engine(t: &Bench) {
    // The cache must not serve the device link of the same code without hardening.
    t.nvcc("answer twice", "-dc -gencode=arch=compute_80,code=sm_80");
    t.ok("cudald g++ -shared answer.o twice.o $CUDART -o lib.so");
    hardened_modules(t, "answer twice", "sm_80");
    let link = format!("g++ {HARDENED_LIBRARY} answer.o twice.o $CUDART");
    t.ok(&format!("{DLINK} -Xcompiler {CET} answer.o twice.o -o dlink.o"));
    for engine in ["direct", "direct", "nvcc"] {
        t.ok(&format!("CUDALD_ENGINE={engine} cudald {link} -o lib.so")).applies("device-link");
        is_hardened(t, "lib.so", "IBT, SHSTK");
        t.loses_nothing("lib.so", &format!("{link} dlink.o"));
    }
}

fn hardened_in_parts(t: &Bench) {
    hardened_modules(t, "answer twice seven", "lto_80");
    let link = format!("CUDALD_LTO=thin cudald g++ {HARDENED_LIBRARY} answer.o twice.o seven.o $CUDART -o lib.so");
    assert_eq!(t.ok(&link).rewrite("device-link")["parts"], 2);
    is_hardened(t, "lib.so", "IBT, SHSTK");
}

fn hardened_claims_and_router(t: &Bench) {
    hardened_modules(t, "answer twice seven", "sm_80");
    t.ok(&format!("{DLINK} -Xcompiler {CET} answer.o twice.o -o dlink.o; {DLINK} seven.o twice.o -o other.o"));
    t.ok("cudald g++ -shared twice.o $CUDART -o libtwice.so");
    let keep = "-Wl,--no-as-needed $CUDART -o lib.so";
    t.ok(&format!("cudald g++ {HARDENED_LIBRARY} dlink.o answer.o ./libtwice.so {keep}")).says("handed 1 module");
    is_hardened(t, "lib.so", "IBT, SHSTK");

    t.ok("g++ -shared dlink.o answer.o twice.o $CUDART -o liba.so; g++ -shared other.o seven.o twice.o $CUDART -o libb.so");
    t.ok(&format!("cudald g++ {HARDENED_LIBRARY} {keep} ./liba.so ./libb.so")).applies("shared-modules");
    is_hardened(t, "lib.so", "IBT, SHSTK");
}

/// The copy has an empty object in the place of the old device link.
fn hardened_copy_of_an_archive(t: &Bench) {
    hardened_modules(t, "answer twice", "sm_80");
    t.ok(&format!("nvcc -dlink -arch=sm_75 -Xcompiler -fPIC,{CET} answer.o twice.o -o old.o"));
    t.ok("ar rcs libold.a answer.o twice.o old.o");
    let link = format!("g++ {HARDENED_LIBRARY} -Wl,--whole-archive libold.a -Wl,--no-whole-archive $CUDART");
    t.ok(&format!("cudald {link} -o lib.so")).applies("device-link");
    is_hardened(t, "lib.so", "IBT, SHSTK");
}

/// Without it the library would keep its properties, and would not load.
fn unhardened_device_runtime_is_still_added(t: &Bench) {
    hardened_modules(t, "parent", "sm_80");
    mains(t);
    let (run, lost) = t.sh_with_losses(&format!("cudald g++ {HARDENED_LIBRARY} parent.o $CUDART -o lib.so"));
    run.applies("device-link").says("libcudadevrt.a(").says("is not marked for IBT and SHSTK");
    assert!(lost.iter().all(|loss| loss.kind == Trait::Properties), "{lost:?}");
    t.ok("g++ main.o ./lib.so -o app");
    t.load("app").expect("parent child", "sm_80");
}

fn hardened_for_aarch64(t: &Bench) {
    let (compiler, flag) = ("aarch64-linux-gnu-g++", "-mbranch-protection=standard");
    start_file(t, &format!("aarch64-linux-gnu-gcc {flag}"));
    t.nvcc("answer twice", &format!("-dc -arch=sm_80 -ccbin {compiler} -Xcompiler {flag}"));
    let link = format!("cudald {compiler} {HARDENED_LIBRARY} -L$CUDA/targets/sbsa-linux/lib");
    t.ok(&format!("{link} twice.o -lcudart -o libtwice.so")).applies("device-link");
    is_hardened(t, "libtwice.so", "BTI, PAC");
    t.ok(&format!("nvcc -dlink -arch=sm_80 -ccbin {compiler} -Xcompiler -fPIC,{flag} answer.o twice.o -o dlink.o"));
    t.ok(&format!("{link} dlink.o answer.o ./libtwice.so -lcudart -o lib.so")).says("handed 1 module");
    is_hardened(t, "lib.so", "BTI, PAC");
}

/// The registration function that `object` calls.
fn function_of(t: &Bench, object: &str) -> String {
    t.ok(&format!("nm {object} | grep -o '__cudaRegisterLinkedBinary.*'")).stdout.trim().into()
}

fn own_registration_function(t: &Bench) {
    t.rdc("answer");
    mains(t);
    let name = function_of(t, "answer.o");
    t.host("own.c", &format!("void {name}(void) {{}}"));
    t.host("weak.c", &format!("__attribute__((weak)) void {name}(void) {{}}"));
    t.host("other.c", &format!("void __wrap_{name}(void) {{}} void nothing(void) {{}}"));
    t.ok("ar rcs libown.a own.o; gcc -shared own.o -o libown.so");
    let (defsym, wrap) = (format!("other.o -Wl,--defsym={name}=nothing"), format!("other.o -Wl,--wrap={name}"));
    for own in ["own.o", "weak.o", "libown.a", "./libown.so", &defsym, &wrap] {
        t.leaves_alone(&format!("g++ $FUSE_LD main.o answer.o {own} $CUDART -o app"), "app");
    }
    t.ok("g++ -shared answer.o $CUDART -o libanswer.so");
    t.leaves_alone("g++ $FUSE_LD main.o own.o ./libanswer.so -o app", "app");
}

fn own_registration_beside_real_kernels(t: &Bench) {
    t.rdc("answer seven");
    mains(t);
    t.host("own.c", &format!("void {}(void) {{}}", function_of(t, "answer.o")));
    t.ok("cudald g++ both.o answer.o seven.o own.o $CUDART -o app").says("device-linked 1 module (seven.o)");
    assert!(!t.load("app").expect("seven", "sm_80").kernels.contains_key("answer"));
}
