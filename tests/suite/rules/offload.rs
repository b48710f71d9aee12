//! clang's CUDA drivers: the new one, whose device code ordinary links drop, and the old one.

use super::device_link::added_objects::{HARDENED_LIBRARY, is_hardened, start_file};
use crate::harness::{Bench, Test, on_each_linker, project_dir, test, tests};

pub fn tests() -> Vec<Test> {
    let mut all = tests![
        calls_cross_between_compilers,
        beside_a_finished_device_link,
        every_architecture_is_linked,
        partial_links_and_libraries,
        host_bitcode: "/usr/lib/llvm-22/bin/ld.lld",
        for_aarch64: "cross-13.2 aarch64-linux-gnu-g++ qemu-aarch64",
        undefined_device_symbol_is_an_error,
        damage_is_named,
        unused_device_code_changes_nothing,
        hardening_stays,
        clangs_own_link_stays: "/usr/lib/llvm-22/bin/clang-linker-wrapper",
        dry_run_script_works,
    ];
    all.extend(on_each_linker("from_an_archive", from_an_archive));
    for release in [19, 22] {
        let bodies = [
            ("variables", variables as fn(&Bench, u32)),
            ("bitcode_images", bitcode_images),
            ("old_driver", old_driver),
        ];
        for (name, body) in bodies {
            all.push(test(format!("{name}::{release}"), move |t| body(t, release)).needs("clang++-19"));
        }
    }
    all.into_iter().map(|test| test.needs(NEEDS)).collect()
}

const NEEDS: &str = "conda-12.8 clang++-22 /usr/lib/llvm-22/bin/llvm-offload-binary";
const NEW: &str = "-fgpu-rdc --offload-new-driver --offload-arch=sm_80";
/// clang wants a toolkit in NVIDIA's layout, and one header of cuRAND.
pub const CUDA_PATH: &str = "mkdir -p cuda curand; : > curand/curand_mtgp32_kernel.h
    ln -sf $CUDA/bin $CUDA/nvvm cuda/; ln -sfn $CUDA_LIB cuda/lib64; ln -sfn $CUDA_INCLUDE cuda/include";

/// Compiles `source` to `NAME.o`.
fn compile(t: &Bench, release: u32, name: &str, source: &str, flags: &str) {
    let header = std::fs::read_to_string(project_dir().join("tests/cuda/report.h")).unwrap();
    let file = format!("{name}.cu");
    let clang = format!("clang++-{release} --cuda-path=cuda -Icurand -Wno-unknown-cuda-version -O1 -fPIC");
    t.built(
        &format!("{name}.o"),
        &[(&file, source), ("report.h", &header)],
        &format!("{CUDA_PATH}\n{clang} {flags} -c {file}"),
    );
}

/// Compiles some of `tests/cuda/NAME.cu` to `NAME.o`.
fn clang(t: &Bench, release: u32, names: &str, flags: &str) {
    for name in names.split(' ') {
        let source = std::fs::read_to_string(project_dir().join(format!("tests/cuda/{name}.cu"))).unwrap();
        compile(t, release, name, &source, flags);
    }
}

fn from_an_archive(t: &Bench) {
    clang(t, 22, "answer twice unused", NEW);
    t.gcc("main");
    let link = "g++ $FUSE_LD main.o libk.a $CUDART -Wl,--gc-sections -o app";
    t.ok(&format!("ar rcs libk.a unused.o twice.o answer.o; {link}"));
    assert!(t.load("app").kernels.is_empty());
    t.fails("cudald check app").says("lost the device code");

    let run = t.ok(&format!("cudald {link}"));
    run.applies("offload device-link").says("(libk.a(answer.o), libk.a(twice.o)) for sm_80").does_not_say("unused");
    assert_eq!(run.rewrite("offload")["device_only"][0], "libk.a(twice.o)");
    assert_eq!(t.load("app").expect("answer", "sm_80").kernels.len(), 1);
    t.ok(CUDA_PATH);
    let by_clang = "clang++-22 --cuda-path=cuda -Wno-unknown-cuda-version --offload-link $FUSE_LD";
    t.loses_nothing("app", &format!("{by_clang} main.o answer.o twice.o $CUDART -Wl,--as-needed"));
    t.ok("rm -r cuda");
    t.ok(&format!("cudald check app; mv app first; CUDALD_CACHE_DIR=$PWD/empty cudald {link}; cmp first app"));
}

/// The variables come from a member that only device code needs, and the last kernels are local or merged.
fn variables(t: &Bench, release: u32) {
    let generic = "template<class T> __global__ void generic(T *out) { *out = 1; }";
    let user = format!(
        "{generic} extern __device__ int base; static __global__ void own(int *out) {{ *out = base; }}
         extern \"C\" int run() {{ own<<<1, 1>>>(0); generic<int><<<1, 1>>>(0); return 0; }}"
    );
    compile(t, release, "user", &user, NEW);
    compile(t, 19 + 22 - release, "other", &format!("{generic} void other() {{ generic<int><<<1, 1>>>(0); }}"), NEW);
    clang(t, release, "variables", NEW);
    t.gcc("main");
    t.ok("ar rcs libk.a variables.o; cudald g++ main.o user.o other.o libk.a $CUDART -o app")
        .applies("offload device-link");
    let loaded = t.load("app");
    assert_eq!(Vec::from_iter(&loaded.variables), ["base", "bonus"]);
    let own = loaded.kernels.keys().find(|name| name.starts_with("_ZL3own")).unwrap();
    loaded.expect(&format!("{own} _Z7genericIiEvPT_"), "sm_80");
}

fn old_driver(t: &Bench, release: u32) {
    clang(t, release, "answer twice", "-fgpu-rdc --no-offload-new-driver --offload-arch=sm_80");
    t.gcc("main");
    let link = "g++ main.o answer.o twice.o $CUDART -o app";
    t.fails(link).says("__cudaRegisterLinkedBinary");
    t.ok(&format!("cudald {link}")).applies("device-link");
    t.load("app").expect("answer", "sm_80");
}

fn bitcode_images(t: &Bench, release: u32) {
    clang(t, release, "answer twice", &format!("{NEW} -foffload-lto"));
    t.gcc("main");
    let link = "g++ main.o libk.a $CUDART -o app";
    t.ok(&format!("ar rcs libk.a twice.o answer.o; cudald {link}")).applies("offload device-link");
    t.load("app").expect("answer", "sm_80");

    t.ok("mkdir bare; for tool in cudald g++ gcc as ld; do ln -s $(command -v $tool) bare/; done");
    let run = t.ok(&format!("PATH=$PWD/bare cudald {link}"));
    run.applies("").says("libk.a(answer.o) is lost").says("no clang is at hand").says("--offload-link -r answer.o");
}

fn host_bitcode(t: &Bench) {
    clang(t, 22, "answer twice", &format!("{NEW} -flto"));
    t.gcc("main");
    let link = "clang++-22 -flto -fuse-ld=lld main.o answer.o twice.o $CUDART -o app";
    t.ok(link);
    assert!(t.load("app").kernels.is_empty());
    t.ok(&format!("cudald {link}")).applies("offload device-link");
    t.load("app").expect("answer", "sm_80");
}

/// nvcc's kernel calls clang's function, which calls nvcc's, which calls clang's; all but the first are members.
fn calls_cross_between_compilers(t: &Bench) {
    let forward =
        |from: &str, to: &str| format!("__device__ int {to}(int); __device__ int {from}(int x) {{ return {to}(x); }}");
    t.rdc("managed");
    compile(t, 22, "first", &forward("twice", "second"), NEW);
    t.nvcc_text("second", &forward("second", "third"), "-dc -arch=sm_80");
    compile(t, 22, "third", "__device__ int third(int x) { return 2 * x; }", NEW);
    t.gcc("main");
    let link = "g++ main.o managed.o libk.a $CUDART -o app";
    t.fails(&format!("ar rcs libk.a third.o second.o first.o; {link}"));
    t.ok(&format!("cudald {link}")).applies("offload device-link").says("device-linked 4 modules");
    let loaded = t.load("app");
    assert!(loaded.expect("managed", "sm_80").variables.contains("shared_value"));
}

fn beside_a_finished_device_link(t: &Bench) {
    t.rdc("answer twice");
    clang(t, 22, "seven", NEW);
    t.gcc("both");
    t.ok("nvcc -dlink -arch=sm_80 -Xcompiler -fPIC answer.o twice.o -o dlink.o");
    t.ok("cudald g++ both.o dlink.o answer.o twice.o seven.o $CUDART -o app").says("device-linked 1 module (seven.o)");
    t.load("app").expect("answer seven", "sm_80");
}

fn every_architecture_is_linked(t: &Bench) {
    clang(t, 22, "seven", &format!("{NEW} --offload-arch=sm_90a,sm_120"));
    t.host("main.c", "int run_seven(void); int main(void) { return run_seven(); }");
    t.ok("cudald g++ main.o seven.o -L$CUDA_LIB -lcudart_static -o app").applies("offload device-link");
    t.load("app").expect("seven", "sm_80 sm_90a sm_120");
}

fn partial_links_and_libraries(t: &Bench) {
    clang(t, 22, "answer twice seven", NEW);
    t.gcc("both");
    t.ok("ld -r twice.o answer.o seven.o -o merged.o; cudald g++ -shared merged.o $CUDART -o libk.so")
        .says("3 modules");
    t.leaves_alone("g++ both.o ./libk.so -o app", "app");
    t.load("app").expect("answer seven", "sm_80");
}

fn for_aarch64(t: &Bench) {
    let source = "extern \"C\" __global__ void kernel(int *out) { *out = 1; } int main() { kernel<<<1, 1>>>(0); }";
    compile(t, 22, "kernel", source, &format!("{NEW} --target=aarch64-linux-gnu"));
    t.ok("cudald aarch64-linux-gnu-g++ kernel.o $CUDA/targets/sbsa-linux/lib/libcudart_static.a -o app")
        .applies("offload device-link");
    t.load_aarch64("app").expect("kernel", "sm_80");
}

/// nvlink would rather drop a kernel for which it sees no launch.
fn undefined_device_symbol_is_an_error(t: &Bench) {
    clang(t, 22, "answer", NEW);
    t.rdc("seven");
    t.gcc("both");
    t.fails("cudald g++ both.o answer.o seven.o $CUDART -o app").says("twice(int)").says("answer.o");
}

fn hardening_stays(t: &Bench) {
    start_file(t, "gcc -fcf-protection=full");
    clang(t, 22, "seven", &format!("{NEW} -Xarch_host -fcf-protection=full"));
    t.ok(&format!("cudald g++ {HARDENED_LIBRARY} seven.o $CUDART -o lib.so")).applies("offload device-link");
    is_hardened(t, "lib.so", "IBT, SHSTK");
}

fn damage_is_named(t: &Bench) {
    clang(t, 22, "answer", NEW);
    t.gcc("main");
    let mut object = t.read("answer.o");
    let header = memchr::memmem::find(&object, b"\x10\xff\x10\xad").unwrap();
    object[header + 15] = 1;
    t.write("answer.o", object);
    let run = t.ok("cudald g++ main.o answer.o $CUDART -o app");
    run.applies("").says("answer.o is lost").says("damaged .llvm.offloading");
}

fn unused_device_code_changes_nothing(t: &Bench) {
    t.host("main.c", "int main(void) { return 0; }");
    clang(t, 22, "twice unused", NEW);
    t.leaves_alone("g++ main.o twice.o $CUDART -o app", "app");
    t.ok("ar rcs libk.a unused.o");
    t.leaves_alone("g++ main.o libk.a $CUDART -o app", "app");
    clang(t, 22, "seven", "--offload-new-driver --offload-arch=sm_80");
    t.leaves_alone("g++ main.o seven.o $CUDART -o app", "app");
}

/// These are also the lasting fix, and the advice for code that cudald cannot link.
fn clangs_own_link_stays(t: &Bench) {
    clang(t, 22, "answer twice seven", NEW);
    t.gcc("both");
    t.ok(&format!("{CUDA_PATH}; ar rcs libk.a answer.o twice.o seven.o"));
    let link = "clang++-22 --cuda-path=cuda -Wno-unknown-cuda-version --offload-link";
    for inputs in ["answer.o twice.o seven.o", "-Wl,--whole-archive libk.a -Wl,--no-whole-archive"] {
        let run = t.ok(&format!("cudald {link} both.o {inputs} $CUDART -o app"));
        run.check(run.log.is_empty() && run.message().is_empty(), "cudald should be silent");
        assert_eq!(Vec::from_iter(t.load_whole("app").whole_program_code.keys()), ["answer", "seven"]);
        t.ok("cudald check app");
    }
    t.ok(&format!("{link} -r answer.o twice.o seven.o -o device.o"));
    t.leaves_alone("g++ both.o device.o $CUDART -o app", "app");

    clang(t, 22, "seven", &NEW.replace("80", "90"));
    let run =
        t.ok(&format!("ar rcs libseven.a seven.o; cudald {link} both.o answer.o twice.o libseven.a $CUDART -o app"));
    run.applies("").says("has left out libseven.a(seven.o)");
    assert!(t.load_whole("app").whole_program_code["seven"].is_empty());
    // Where clang finds no device code at all, it adds nothing.
    t.ok(&format!("cudald {link} both.o libk.a $CUDART -o app")).applies("offload device-link");
    t.load("app").expect("answer seven", "sm_80");
}

fn dry_run_script_works(t: &Bench) {
    clang(t, 22, "answer twice", NEW);
    t.gcc("main");
    t.ok("ar rcs libk.a answer.o twice.o; CUDALD_DRY_RUN=1 cudald g++ main.o libk.a $CUDART -o app > script; test ! -e app; bash -e script");
    t.load("app").expect("answer", "sm_80");
}
