//! Inputs and stand-ins that the tests of many subjects start from.

use super::Bench;

/// Writes an executable shell script.
pub fn script(t: &Bench, path: &str, body: &str) {
    t.write(path, format!("#!/bin/sh\n{body}\n"));
    t.ok(&format!("chmod +x '{path}'"));
}

/// Makes `plain.c` and `plain.o`, a program without CUDA.
pub fn plain_program(t: &Bench) {
    t.host("plain.c", "int main(void) { return 0; }\n");
}

/// Which of the four linkers made `file`, by the marks that they leave.
pub fn linker_of(t: &Bench, file: &str) -> &'static str {
    let marks = t.ok(&format!("readelf -SW -p .comment {file}")).stdout;
    let known = [("gold-version", "gold"), ("LLD", "lld"), ("mold ", "mold")];
    known.into_iter().find(|(mark, _)| marks.contains(mark)).map_or("bfd", |(_, linker)| linker)
}

/// Makes `main.o` and `libvendor.a`, whose kernel `answer` needs a device link.
pub fn vendor(t: &Bench) {
    t.rdc("answer twice unused");
    mains(t);
    t.ok("ar rcs libvendor.a answer.o twice.o unused.o");
}

/// Makes `main.o`, which calls `run`, and `both.o`, which also calls `run_seven`.
pub fn mains(t: &Bench) {
    t.gcc("main both");
}

pub const DLINK: &str = "nvcc -dlink -arch=sm_80 -Xcompiler -fPIC -L$CUDA_LIB";

/// Makes `libparent.so` and `libseven.so` as nvcc would. Each holds libcudadevrt's module.
pub fn libraries_with_device_runtime(t: &Bench) {
    t.nvcc("parent", "-dc -arch=sm_80 -DSEVEN");
    t.ok("mv parent.o seven.o");
    t.rdc("parent");
    mains(t);
    t.ok(&format!(
        "for name in parent seven; do
            {DLINK} $name.o -o $name-dlink.o
            g++ -shared $name.o $name-dlink.o $CUDA_LIB/libcudadevrt.a $CUDART -o lib$name.so
        done"
    ));
}

/// Makes `toolkit/`, in which `program` is a script that has the real one as `$real`.
pub fn toolkit_with(t: &Bench, program: &str, script: &str) {
    t.ok("cp -rs $CUDA toolkit; cp --remove-destination $CUDA/bin/nvcc toolkit/bin");
    let path = format!("toolkit/bin/{program}");
    t.ok(&format!("mv {path} {path}.real"));
    t.write(
        &path,
        format!("#!/bin/bash\nreal={}.real\nwork={}\n{script}\n", t.path(&path).display(), t.path("").display()),
    );
    t.ok(&format!("chmod +x {path}"));
}

/// Compiled in place, since a module's id depends on the path of its source.
pub fn compile_answer(t: &Bench, flags: &str, host_code: &str) {
    t.ok(&format!("cp $PROJECT/tests/cuda/{{answer.cu,report.h}} .; echo '{host_code}' >> answer.cu"));
    t.ok(&format!("nvcc -dc -arch=sm_80 {flags} answer.cu; ar rcs libvendor.a answer.o"));
}

pub fn sass(archs: &str) -> String {
    archs.split(' ').map(|arch| format!(" -gencode=arch=compute_{arch},code=sm_{arch}")).collect()
}

/// PyPI's nvcc does not find its own libraries.
pub const NVCC: &str = "nvcc -Wno-deprecated-gpu-targets -L$CUDA_LIB";
