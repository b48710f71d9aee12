//! The `stale-device-link` rule, which goes by code and never by times alone.

use crate::harness::samples::{DLINK, mains, vendor};
use crate::harness::{Bench, Test, full_only, on_each_toolkit, tests};

pub fn tests() -> Vec<Test> {
    let mut all = tests![stale_by_code_alone, stale_templates_and_variables: "full"];
    all.extend(full_only(on_each_toolkit("stale_is_never_said_of_fresh_code", never_said_of_fresh_code)));
    all
}

/// Compiles `text` in place, since a module's id holds its source's directory.
fn compile(t: &Bench, name: &str, text: &str) {
    t.write(format!("{name}.cu"), text);
    t.ok(&format!("nvcc -dc -arch=sm_80 {name}.cu"));
}

fn stale_by_code_alone(t: &Bench) {
    vendor(t);
    compile(t, "twice", "__device__ int twice(int x) { return 2 * x; }");
    t.ok(&format!("{DLINK} answer.o twice.o -o dlink.o; touch -d '1 hour ago' dlink.o"));
    let link = "g++ main.o dlink.o answer.o twice.o $CUDART -o app";
    t.leaves_alone(link, "app");
    t.ok("cudald g++ main.o libvendor.a dlink.o twice.o $CUDART").does_not_say("older");

    compile(t, "twice", "__device__ int twice(int x) { return 3 * x; }");
    let run = t.ok(&format!("{link}; mv app plain; cudald {link}; cmp plain app"));
    t.snapshot("stale_device_link", &run.applies("").message());
    t.ok(&format!("touch -d '2 hours ago' twice.o; cudald {link}")).says("dlink.o is older than twice.o");
    t.ok("ar rcs libold.a answer.o twice.o dlink.o; cudald g++ main.o libold.a $CUDART")
        .says("libold.a(dlink.o) is older than libold.a(twice.o)");
}

fn stale_templates_and_variables(t: &Bench) {
    mains(t);
    let source = |factor: u32, start: u32| {
        format!(
            "__device__ int start = {start};
            template <class T> __global__ void scale(T *out) {{ *out = start * {factor}; }}
            extern \"C\" int run() {{ scale<int><<<1, 1>>>(0); return 0; }}"
        )
    };
    compile(t, "scale", &source(3, 1));
    t.ok(&format!("{DLINK} scale.o -o dlink.o"));
    for (edited, symbol) in [(source(5, 1), "scale<int>"), (source(3, 2), "its start differs")] {
        compile(t, "scale", &edited);
        t.ok("cudald g++ main.o dlink.o scale.o $CUDART").says(symbol);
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
  printf("%d\n", N);
}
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
