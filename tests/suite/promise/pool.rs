//! The compiled files that generated cases choose from.
//!
//! A module prints `holds KERNEL` when its process starts, and the mock runtime prints `registers
//! KERNEL`. A process is sound when the two lists agree.

use crate::harness::Bench;
use std::path::PathBuf;

const MODULE: &str = r#"
#include <unistd.h>
#define JOIN(a, b) a##b
#define NAMED(a, b) JOIN(a, b)
#define TEXT(a) #a
#define QUOTED(a) TEXT(a)
__device__ int scale(int);
extern "C" __global__ void NAMED(k, NAME)(int *out) { *out = VALUE; }
extern "C" int NAMED(run_, NAME)() { NAMED(k, NAME)<<<1, 1>>>(0); return 0; }
__attribute__((constructor)) static void announce() { (void)!write(1, "holds k" QUOTED(NAME) "\n", 9); }
"#;

/// `ka` calls a function of `b.cu`. `w.cu` is for compiling without `-rdc`.
pub const MODULES: [(&str, &str); 5] = [
    ("module.h", MODULE),
    ("a.cu", "#define NAME a\n#define VALUE scale(*out)\n#include \"module.h\""),
    ("b.cu", "#define NAME b\n#define VALUE 2\n#include \"module.h\"\n__device__ int scale(int x) { return 2 * x; }"),
    ("c.cu", "#define NAME c\n#define VALUE 3\n#include \"module.h\""),
    ("w.cu", "#define NAME w\n#define VALUE 4\n#include \"module.h\""),
];

pub const RUNTIME: &str = r#"
#include <stdio.h>
static void *handle;
void **__cudaRegisterFatBinary(void) { return &handle; }
void __cudaRegisterFunction(void *module, void *host, void *device, char *name) { dprintf(1, "registers %s\n", name); }
#define NOTHING(name) int name(void) { return 0; }
NOTHING(__cudaRegisterFatBinaryEnd) NOTHING(__cudaUnregisterFatBinary) NOTHING(__cudaInitModule)
NOTHING(__cudaPushCallConfiguration) NOTHING(__cudaPopCallConfiguration) NOTHING(__cudaGetKernel)
NOTHING(__cudaLaunchKernel) NOTHING(cudaLaunchKernel) NOTHING(cudaMalloc) NOTHING(cudaFree)
"#;

/// Opens a library as an application would, and offers it names that only look like CUDA's.
pub const HOST: &str = r#"
#include <dlfcn.h>
int cudaResizeImage(void) { return 0; }
int nppGetCurrentDoc(void) { return 0; }
int cuCount(void) { return 0; }
int main(int count, char **words) { return !dlopen(words[1], RTLD_NOW); }
"#;

/// With these flags a module needs no libstdc++, which would be most of a small link's time.
const NVCC: &str = "nvcc -Xcompiler -fPIC,-ffunction-sections,-fno-exceptions,-fno-threadsafe-statics";

const FOR_LINKS: &str = r#"
for name in a b c; do $NVCC -arch=sm_80 -dc $name.cu; done
$NVCC -arch=sm_80 -c w.cu
$NVCC -arch=sm_80 -Xcompiler -flto -dc c.cu -o lto_c.o
$NVCC -arch=sm_80 -Xcompiler -flto -c w.cu -o lto_w.o
dlink() { $NVCC -arch=sm_80 -cudadevrt=none -dlink -o "$@"; }
dlink dlink_ab.o a.o b.o; dlink dlink_c.o c.o; dlink dlink_abc.o a.o b.o c.o
dlink hidden_ab.o a.o b.o -Xcompiler -fvisibility=hidden; dlink hidden_c.o c.o -Xcompiler -fvisibility=hidden

# code NAME CALLEE: a function
code() { echo "int $2(); int $1(void) { return $2(); }"; }
leaf() { for name; do echo "int $name(void) { return 0; }"; done; }
compile() { gcc -fPIC -ffunction-sections -xc -c - -o "$@"; }
shared() { gcc -shared -Wl,--no-as-needed,-soname,"${1##*/}" -o "$@"; }
nvidia() { echo "${1##*/} { global: *; };" >versions; shared "$@" -Wl,--version-script=versions,-rpath,'$ORIGIN'; ln -s "${1##*/}" "${1%.*}"; }
major=$(nvcc --version | sed -n 's/.*release \([0-9]*\).*/\1/p')
mkdir -p cuda/lib/stubs driver
compile runtime.o <runtime.c; nvidia cuda/lib/libcudart.so.$major runtime.o
compile runtime.o -fvisibility=hidden <runtime.c; ar rcs cuda/lib/libcudart_static.a runtime.o
leaf cublasLtCreate | compile lt.o; nvidia cuda/lib/libcublasLt.so.$major lt.o
code cublasCreate_v2 cublasLtCreate | compile blas.o; nvidia cuda/lib/libcublas.so.$major blas.o cuda/lib/libcublasLt.so
code cublasLtCreate cudaFree | compile lt.o; ar rcs cuda/lib/libcublasLt_static.a lt.o; ar rcs cuda/lib/libcublas_static.a blas.o
leaf cuInit | compile driver.o; shared driver/libcuda.so.1 driver.o; cp driver/libcuda.so.1 cuda/lib/stubs/libcuda.so

runtime=(cuda/lib/libcudart.so -Wl,-rpath,'$ORIGIN/cuda/lib')
code vendor cudaMalloc | compile vendor.o
shared libvendor.so vendor.o "${runtime[@]}"; shared libunder.so vendor.o
shared libastray.so vendor.o cuda/lib/libcudart.so; shared libprivate.so vendor.o cuda/lib/libcudart_static.a
leaf cudaMalloc cudaFree cuInit cuCount | compile own.o; shared libemulator.so own.o
{ leaf old; echo '__asm__(".symver old, cudaMalloc@OLD");'; } | compile old.o
echo 'OLD { global: *; };' >versions; shared libold.so old.o -Wl,--version-script=versions
shared libab.so a.o b.o dlink_ab.o "${runtime[@]}"; shared libab_hidden.so a.o b.o hidden_ab.o "${runtime[@]}"
shared libab_deferred.so a.o b.o "${runtime[@]}"; shared libc_linked.so c.o dlink_c.o "${runtime[@]}"

{ leaf lto_live; code lto_dead cudaMalloc; } >dead.c
{ leaf lto_live; echo '__attribute__((visibility("hidden"))) int lto_dead(void);'; code lto_dead cublasCreate_v2; } >hidden.c
echo 'int cuInit(), lto_flag; int lto_live(void) { return lto_flag ? cuInit() : 0; }' >folded.c
{ leaf lto_live; code lto_dead run_c; } >module.c
for name in dead hidden folded module; do compile lto_$name.o -O1 -flto <$name.c; done
compile lto_fat.o -O1 -flto -ffat-lto-objects <dead.c; gcc-ar rcs liblto.a lto_dead.o

gcc -rdynamic host.c -ldl -o host
for name in crt1.o Scrt1.o crti.o crtbeginS.o crtendS.o crtn.o libc.so; do cp "$(gcc -print-file-name=$name)" .; done
readelf -p .interp host | grep -o '/.*' | tr -d '\n' >interpreter
"#;

const FOR_NVCC: &str = r#"
both='-gencode=arch=compute_80,code=[sm_80,compute_80] -gencode=arch=compute_90,code=sm_90'
for name in a b; do $NVCC $both -gencode=arch=compute_80,code=lto_80 -dc $name.cu; done
$NVCC $both -dc c.cu
$NVCC $both -c w.cu
$NVCC -arch=sm_80 -rdc=true -cubin b.cu
ar rcs libb.a b.o; ar rcs libabc.a a.o b.o c.o
echo 'int run_a(), run_w() __attribute__((weak)); int main(int count) { return count > 9 && run_a(); }' >main.c
echo 'int main(void) { return 0; }' >empty.c
echo 'int extra(void) { return 0; }' >extra.c
gcc -fPIC -c main.c empty.c; gcc -shared -fPIC extra.c -o libextra.so
gcc -rdynamic host.c -ldl -o host
"#;

fn build(t: &Bench, script: &str) -> PathBuf {
    let sources = [&MODULES[..], &[("runtime.c", RUNTIME), ("host.c", HOST)]].concat();
    t.fixture(&sources, &format!("NVCC='{NVCC}'{script}"))
}

/// Modules, device links, a mock toolkit in `cuda`, libraries that use them, and objects for gcc's LTO.
pub fn for_links(t: &Bench) -> PathBuf {
    build(t, FOR_LINKS)
}

/// Modules for sm_80 and sm_90, in each form that nvcc takes.
pub fn for_nvcc(t: &Bench) -> PathBuf {
    build(t, FOR_NVCC)
}

/// The sorted words that follow `verb` in a process's output.
pub fn announced(stdout: &[u8], verb: &str) -> Vec<String> {
    let text = String::from_utf8_lossy(stdout);
    let mut kernels: Vec<_> =
        text.lines().filter_map(|line| Some(line.strip_prefix(verb)?.trim().to_owned())).collect();
    kernels.sort();
    kernels
}
