//! The `stale-device-link` rule, which goes by code and never by times alone.

use crate::harness::samples::{DLINK, mains, sass, vendor};
use crate::harness::{Bench, Test, full_only, on_each_linker, on_each_toolkit, tests};

pub fn tests() -> Vec<Test> {
    let mut all = tests![
        stale_by_code_alone,
        stale_without_a_toolkit,
        stale_after_any_edit: "full",
        stale_for_one_architecture: "full",
    ];
    all.extend(on_each_linker("stale_wherever_it_lies", stale_wherever_it_lies));
    all.extend(full_only(on_each_toolkit("stale_is_never_said_of_fresh_code", never_said_of_fresh_code)));
    all
}

/// Compiles `text` to `NAME.o`, with one path for every version, since a module's id holds that.
fn compile(t: &Bench, name: &str, text: &str, flags: &str) {
    let nvcc = format!("nvcc -dc -Xcompiler -fPIC -Xcudafe --orig_src_path_name=/{name}.cu {flags} {name}.cu");
    t.built(&format!("{name}.o"), &[(&format!("{name}.cu"), text)], &nvcc);
}

fn times(t: &Bench, factor: u32) {
    compile(t, "twice", &format!("__device__ int twice(int x) {{ return {factor} * x; }}"), "-arch=sm_80");
}

/// The machine code that `program` registers.
fn code_of(t: &Bench, program: &str) -> Vec<Vec<u8>> {
    t.load(program);
    let listing = t.ok("cd ../record; for f in *.fatbin; do cuobjdump -xelf all $f >&2; done; ls $PWD/*.cubin").stdout;
    listing.lines().map(|cubin| t.read(cubin)).collect()
}

/// Whether the program's code has the factor that the tests edit into `twice`.
fn has_new_code(t: &Bench, program: &str) -> bool {
    code_of(t, program).iter().any(|cubin| memchr::memmem::find(cubin, &NEW_FACTOR.to_le_bytes()).is_some())
}

const NEW_FACTOR: u32 = 0x0135_7913;
const LINK: &str = "g++ main.o dlink.o answer.o twice.o $CUDART -o app";

/// Makes `dlink.o`, and then edits `twice.o`.
fn edit(t: &Bench) {
    vendor(t);
    times(t, 3);
    t.ok(&format!("{DLINK} answer.o twice.o -o dlink.o"));
    times(t, NEW_FACTOR);
}

fn stale_by_code_alone(t: &Bench) {
    edit(t);
    t.ok(LINK);
    assert!(!has_new_code(t, "app"));
    t.snapshot("stale_device_link", &t.ok(&format!("cudald {LINK}")).applies("stale-device-link").message());
    assert!(has_new_code(t, "app"));
    t.ok(&format!("touch -d '2 hours ago' twice.o; cudald {LINK}")).applies("stale-device-link");

    times(t, 3);
    t.ok("touch -d '1 hour ago' dlink.o");
    t.leaves_alone(LINK, "app");
}

fn stale_wherever_it_lies(t: &Bench) {
    edit(t);
    t.ok("ar rcs libk.a answer.o twice.o; ar rcs libold.a answer.o twice.o dlink.o");
    t.ok(&format!("ld -r answer.o twice.o dlink.o -o merged.o; {DLINK} answer.o twice.o -o new.o"));
    for inputs in ["dlink.o libk.a", "libold.a", "-Wl,--whole-archive libold.a -Wl,--no-whole-archive", "merged.o"] {
        t.ok(&format!("cudald g++ $FUSE_LD main.o {inputs} $CUDART -o app")).applies("stale-device-link");
        assert!(has_new_code(t, "app"), "{inputs}");
        t.loses_nothing("app", "g++ $FUSE_LD main.o new.o libk.a $CUDART");
    }
    t.ok("cudald g++ $FUSE_LD -shared dlink.o libk.a $CUDART -o libk.so; g++ main.o ./libk.so -o app");
    assert!(has_new_code(t, "app"));
}

/// The link's other repairs stand.
fn stale_without_a_toolkit(t: &Bench) {
    edit(t);
    t.ok("mkdir none");
    for setting in ["CUDALD_TOOLKIT=$PWD/none", "CUDALD_DISABLE=device-link"] {
        let run = t.ok(&format!("{setting} cudald g++ main.o answer.o twice.o -Wl,--as-needed $CUDART dlink.o -o app"));
        run.says("warning: the device link dlink.o is older than twice.o");
        assert!(!has_new_code(t, "app"));
    }
}

fn stale_after_any_edit(t: &Bench) {
    mains(t);
    let source = r#"#include <cstdio>
        __device__ int start = 11;
        static __constant__ int table[2] = {21, 22};
        template <class T> __global__ void scale(T *out) { *out = start * 31 + table[*out]; }
        __global__ void print(double *out) { printf("first"); *out *= 1.234567; }
        extern "C" int run() { scale<int><<<1, 1>>>(0); print<<<1, 1>>>(0); return 0; }"#;
    compile(t, "scale", source, "-arch=sm_80");
    t.ok(&format!("{DLINK} scale.o -o dlink.o; touch -d '1 hour ago' dlink.o"));
    for (old, new, symbol) in [
        ("31", "35", "scale<int>"),
        ("11", "12", "start"),
        ("22", "23", "scale<int>"),
        ("first", "other", "print"),
        ("1.234567", "1.234568", "print"),
        ("double *out", "double *out, int = 0", "print(double*, int)"),
    ] {
        compile(t, "scale", &source.replace(old, new), "-arch=sm_80");
        t.ok("cudald g++ main.o dlink.o scale.o $CUDART").applies("stale-device-link").says(symbol);
    }
}

fn stale_for_one_architecture(t: &Bench) {
    mains(t);
    let both = sass("80 90");
    t.nvcc("seven", &format!("-dc {both}"));
    let source = |edited: u32| {
        format!(
            "extern \"C\" __global__ void pick(int *out) {{\n#if __CUDA_ARCH__ == {edited}\n*out = 1;\n#endif\n}}
            extern \"C\" int run() {{ pick<<<1, 1>>>(0); return 0; }}"
        )
    };
    compile(t, "pick", &source(0), &both);
    t.ok(&format!("nvcc -dlink {both} pick.o seven.o -o dlink.o; touch -d '1 hour ago' dlink.o"));
    for (edited, archs, linked) in [(800, "80 90", "sm_80 sm_90"), (900, "80 90", "sm_80 sm_90"), (0, "90", "sm_90")] {
        compile(t, "pick", &source(edited), &sass(archs));
        t.ok("cudald g++ both.o dlink.o pick.o seven.o $CUDART -o app").applies("stale-device-link");
        t.load("app").expect("pick", linked).expect("seven", "sm_80 sm_90");
    }
}

/// Calls, pointers, constants and shared memory, all of which nvlink patches. The two modules
/// also disagree on an inline function, of which it keeps one copy.
const INTRICATE: &str = r#"
#include <cstdio>
#define JOIN(a, b) a##b
#define NAME(a, b) JOIN(a, b)
inline __device__ __noinline__ int differs(int x) { return x + N; }
static __device__ __noinline__ double helper(double x) { return sin(x) / (x + N); }
__constant__ int NAME(table, N)[3] = {1, 2, N};
__device__ int (*NAME(pointer, N))(int) = differs;

struct Shape { virtual __device__ int sides() { return 4; } };
__global__ void NAME(kernel, N)(double *out, Shape *shape) {
  __shared__ double tile[64];
  tile[threadIdx.x] = helper(*out);
  __syncthreads();
  if (!shape) shape = new Shape;
  *out = tile[N] + NAME(pointer, N)(NAME(table, N)[threadIdx.x]) + shape->sides();
  static const char *const words[] = {"one", "two"};
  printf("%d %s %f\n", N, words[threadIdx.x], *out * 1.23456789 + N * 0.1);
}
__global__ void NAME(unlaunched, N)(double *out) { printf("unlaunched %f", *out * 9.87654321); }
void NAME(launch, N)() { NAME(kernel, N)<<<1, 1>>>(0, 0); }
"#;

fn never_said_of_fresh_code(t: &Bench) {
    let has_blackwell = t.ok("nvcc --list-gpu-code").stdout.contains("sm_120");
    let pairs = [("80", "80"), ("80", "86"), ("90", "90"), ("120", "120")];
    for (compiled, linked) in &pairs[..if has_blackwell { 4 } else { 3 }] {
        for number in [1, 2] {
            let flags = format!("-dc -gencode=arch=compute_{compiled},code=sm_{compiled} -DN={number}");
            t.nvcc_text(&format!("part{number}"), INTRICATE, &flags);
        }
        t.ok(&format!(
            "nvcc -dlink -arch=sm_{linked} -Xcompiler -fPIC part1.o part2.o -o dlink.o; touch part1.o part2.o"
        ));
        t.leaves_alone("g++ -shared dlink.o part1.o part2.o $CUDART -o lib.so", "lib.so");
    }
}
