//! Device code from other compilers than nvcc, and code that check cannot read.

use super::findings::check;
use super::verdict::answers;
use crate::harness::{Bench, Test, tests};

pub fn tests() -> Vec<Test> {
    tests![
        gcc_lto_hides_the_code,
        bitcode_hides_the_code: "clang-22",
        both_drivers_of_clang: "conda-12.8 clang++-22",
        openmp_of_clang: "conda-12.8 clang-19",
        openmp_of_gcc: "x86_64-linux-gnu-accel-nvptx-none-gcc-12",
    ]
}

/// `file` is never said to have no device code, alone or in an archive.
fn is_unread(t: &Bench, file: &str) {
    t.ok(&format!("ar rcS lib.a {file}"));
    for input in [file, "lib.a"] {
        answers(t, &format!("sm_86 {input}"), "unknown", 0);
        t.ok(&format!("cudald check {input}")).says("not all of it was read").says(file).does_not_say("no device code");
    }
}

fn gcc_lto_hides_the_code(t: &Bench) {
    t.nvcc("seven", "-c -arch=sm_86 -Xcompiler -flto");
    is_unread(t, "seven.o");
}

fn bitcode_hides_the_code(t: &Bench) {
    t.write("user.c", "void __cudaRegisterFatBinary(void *); void start(void) { __cudaRegisterFatBinary(0); }");
    t.ok("clang-22 -flto -c user.c; clang-22 -flto -c -xc /dev/null -o plain.o; head -c 200 user.o > cut.o");
    is_unread(t, "user.o");
    t.ok("cudald check plain.o").says("sound, with no device code");
    assert!(check(t, "cut.o", 2)["error"].as_str().unwrap().contains("LLVM bitcode"));
}

fn both_drivers_of_clang(t: &Bench) {
    t.write(
        "k.cu",
        r#"struct dim3 { unsigned x, y, z; };
        extern "C" int cudaLaunchKernel(const void *, dim3, dim3, void **, unsigned long, void *);
        extern "C" int __cudaPushCallConfiguration(dim3, dim3, unsigned long = 0, void * = 0);
        __attribute__((global)) void kernel() {}
        int main(int count, char **) { if (count > 1) kernel<<<dim3{1, 1, 1}, dim3{1, 1, 1}>>>(); }"#,
    );
    t.ok("mkdir home; ln -s $CUDA/bin $CUDA/nvvm home; ln -s $CUDA_LIB home/lib64; ln -s $CUDA_INCLUDE home/include
        clang='clang++-22 --cuda-path=home -nocudainc --offload-arch=sm_80 -fPIC -Wno-unknown-cuda-version -c k.cu'
        $clang --no-offload-new-driver -o old.o; $clang --offload-new-driver -fgpu-rdc -o new.o
        $clang --offload-new-driver -fgpu-rdc -flto -o lto.o; g++ old.o $CUDART -o old; g++ new.o $CUDART -o dead");
    for file in ["old", "new.o"] {
        answers(t, &format!("sm_86 {file}"), "yes", 0);
        answers(t, &format!("sm_75 {file}"), "no", 1);
    }
    is_unread(t, "lto.o");
    assert_eq!(check(t, "dead", 1)["findings"][0]["kind"], "lost-code");
    answers(t, "sm_80 dead", "no", 1);
}

const REGION: &str = "int main(void) {\n int x = 1;\n#pragma omp target map(x)\n x = 0;\n return x; }";

fn openmp_of_clang(t: &Bench) {
    t.write("region.c", REGION);
    t.ok("clang-19 -fopenmp --offload-arch=sm_80 -nogpulib -foffload-lto -fPIC -c region.c");
    answers(t, "sm_80 region.o", "yes", 0);
    t.ok("gcc -shared region.o -o libdead.so");
    assert_eq!(check(t, "libdead.so", 1)["findings"][0]["kind"], "lost-code");
}

fn openmp_of_gcc(t: &Bench) {
    t.write("region.c", REGION);
    t.ok("gcc -fopenmp -foffload=nvptx-none -c region.c; gcc -fopenmp -fno-lto region.o -o host");
    is_unread(t, "region.o");
    t.ok("cudald check host").says("they run on the host");
}
