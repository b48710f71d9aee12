//! Small libraries with the names and shapes of NVIDIA's, whose programs run without a GPU.
//!
//! Code is written as sums: `f=g+2 h=1` defines `f` and `h`, and `main=f` prints what `f` returns.

use crate::harness::Bench;

const COMPILE: &str = "-w -fno-builtin -fPIC -ffunction-sections";

fn c_source(code: &str) -> String {
    let mut source = String::new();
    for (name, sum) in code.split_whitespace().map(|function| function.split_once('=').unwrap()) {
        let mut terms = Vec::new();
        for term in sum.split('+') {
            let is_call = term.parse::<u32>().is_err();
            source.extend(is_call.then(|| format!("int {term}(void);\n")));
            terms.push(if is_call { format!("{term}()") } else { term.to_owned() });
        }
        source += &match (name, terms.join(" + ")) {
            ("main", sum) => format!("#include <stdio.h>\nint main(void) {{ printf(\"%d\", {sum}); }}\n"),
            (_, sum) => format!("int {name}(void) {{ return {sum}; }}\n"),
        };
    }
    source
}

/// Makes `NAME.o`.
pub fn object(t: &Bench, name: &str, code: &str) {
    let (file, source) = (format!("{name}.c"), c_source(code));
    t.write(&file, &source);
    let compile = format!("gcc {COMPILE} -c {file} -o {name}.o");
    t.built(&format!("{name}.o"), &[(&file, &source)], &compile);
}

/// Makes an archive with one member for each function of `code`.
pub fn archive(t: &Bench, path: &str, code: &str) {
    archive_of(t, path, &code.split_whitespace().collect::<Vec<_>>());
}

/// Makes an archive with these members, each named after its first function.
pub fn archive_of(t: &Bench, path: &str, members: &[&str]) {
    let mut objects = String::new();
    for code in members {
        let name = format!("members/{}", code.split('=').next().unwrap());
        object(t, &name, code);
        objects += &format!(" {name}.o");
    }
    t.ok(&format!("mkdir -p $(dirname {path}); rm -f {path}; ar rcs {path}{objects}"));
}

/// Makes a shared library whose soname is its file name, and a `.so` link if that has a version.
pub fn shared(t: &Bench, path: &str, code: &str, flags: &str) {
    object(t, "members/shared", code);
    let (dir, soname) = path.rsplit_once('/').unwrap_or((".", path));
    let link = format!("gcc -shared -Wl,--no-as-needed,-soname,{soname}");
    let mut script = format!("mkdir -p {dir}; ");
    if flags.is_empty() {
        let build = format!("{link} {COMPILE} shared.c -o library");
        let made = t.fixture(&[("shared.c", &c_source(code))], &build).join("library");
        script += &format!("rm -f {path}; cp {} {path}", shell_words::quote(made.to_str().unwrap()));
    } else {
        script += &format!("{link} members/shared.o {flags} -o {path}");
    }
    if let Some((stem, _)) = soname.split_once(".so.") {
        script += &format!("; ln -sf {soname} {dir}/{stem}.so");
    }
    t.ok(&script);
}

/// Puts a runtime of CUDA `major` into `ROOT/lib`: `cudaMalloc` is 1 and `cudaFree` is 2.
pub fn runtime(t: &Bench, root: &str, major: u32) {
    let code = "cudaMalloc=1 cudaFree=2";
    shared(t, &format!("{root}/lib/libcudart.so.{major}"), code, "");
    archive(t, &format!("{root}/lib/libcudart_static.a"), code);
}

/// Puts cuBLAS and its companions into `dir`: `cublasCreate` is 1112 and `cublasLtCreate` 112.
pub fn cublas(t: &Bench, dir: &str) {
    archive(t, &format!("{dir}/libculibos.a"), "culibosInit=10");
    archive(t, &format!("{dir}/libcublasLt_static.a"), "cublasLtCreate=100+culibosInit+cudaFree");
    archive(t, &format!("{dir}/libcublas_static.a"), "cublasCreate=1000+cublasLtCreate");
    shared(t, &format!("{dir}/libcublasLt.so.12"), "cublasLtCreate=112", "");
    let flags = format!("{dir}/libcublasLt.so -Wl,-rpath,'$ORIGIN'");
    shared(t, &format!("{dir}/libcublas.so.12"), "cublasCreate=1000+cublasLtCreate", &flags);
}

/// Puts a driver stub into `ROOT/lib/stubs`, and the driver that goes with it into `driver`.
pub fn driver(t: &Bench, root: &str, code: &str) {
    shared(t, "driver/libcuda.so.1", code, "");
    t.ok(&format!("mkdir -p {root}/lib/stubs; cp driver/libcuda.so.1 {root}/lib/stubs/libcuda.so"));
}

/// Makes a CUDA 12 toolkit in `cuda`, with the runtime and cuBLAS.
pub fn toolkit(t: &Bench) {
    runtime(t, "cuda", 12);
    cublas(t, "cuda/lib");
}
