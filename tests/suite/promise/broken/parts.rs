//! The compiled files of a case. Each is made when a case first needs it, and kept as a fixture.

use crate::harness::Bench;
use crate::promise::pool::{HOST, MODULES, RUNTIME};

/// Debian's start files are not marked as hardened, and would take the marks from every output.
const START: &str = r#"
int __cxa_atexit(void (*)(void), void *, void *), __libc_start_main(), main();
__attribute__((visibility("hidden"))) void *__dso_handle = &__dso_handle;
__attribute__((visibility("hidden"))) int atexit(void (*function)(void)) { return __cxa_atexit(function, 0, __dso_handle); }
#ifdef PROGRAM
#ifdef __x86_64__
__attribute__((force_align_arg_pointer))
#endif
void _start(void) { static char *words[] = {"program", 0, 0}; __libc_start_main(main, 1, words, 0, 0, 0, 0); }
#endif
"#;

/// A mock toolkit in `cuda`, whose archives export nothing, and the user's own libraries.
const LIBRARIES: &str = r#"
code() { echo "int $2(); int $1(void) { return $2(); }"; }
leaf() { echo "int $1(void) { return 0; }"; }
compile() { $CC -w -fPIC -ffunction-sections -xc -c - -o "$@"; }
shared() { $CC -shared -Wl,--no-as-needed,-soname,"${1##*/}" -o "$@"; }
major=$(nvcc --version | sed -n 's/.*release \([0-9]*\).*/\1/p')
nvidia() {
  local name=$1 source; source=$(cat); shift
  compile $name.o <<<"$source"; shared cuda/lib/lib$name.so.$major $name.o -Wl,-rpath,'$ORIGIN' "$@"
  ln -s lib$name.so.$major cuda/lib/lib$name.so
  compile $name.o -fvisibility=hidden <<<"$source"; ar rcs cuda/lib/lib${name}_static.a $name.o
}
mkdir -p cuda/lib own vendor
nvidia cudart <runtime.c
leaf cublasLtCreate | nvidia cublasLt
code cublasCreate_v2 cublasLtCreate | nvidia cublas cuda/lib/libcublasLt.so
leaf dependency | compile own.o; shared own/libdependency.so own.o
code vendor cudaMalloc | compile vendor.o; shared vendor/libvendor.so vendor.o cuda/lib/libcudart.so -Wl,-rpath,"$PWD/cuda/lib"
compile start.o <start.c; compile program.o -DPROGRAM <start.c
echo 'V1 { global: main; run_*; local: *; };' >exports
mkdir bin; for name in lld mold; do ! command -v ld.$name >/dev/null || ln -s "$(command -v ld.$name)" bin; done
"#;

/// With these flags a module needs no libstdc++, which would be most of a small link's time.
const MODULE_FLAGS: &str = "-fPIC -ffunction-sections -fno-exceptions -fno-threadsafe-statics";

/// A module's name in `pool::MODULES`, and nvcc's options for its device code.
pub type Module = (&'static str, String);

/// Among a module's options, this asks for an earlier version, whose kernel computes another value.
pub const OLDER: &str = " -DOLDER";

pub struct Parts<'a> {
    pub t: &'a Bench,
    /// Starts the name of each compiler.
    pub prefix: &'a str,
    /// The flags with which every input is compiled.
    pub hardening: &'a str,
}

impl Parts<'_> {
    fn made(&self, name: &str, sources: &[(&str, &str)], script: &str) -> String {
        self.t.fixture(sources, script).join(name).to_str().unwrap().to_owned()
    }

    /// A file or a directory of [`LIBRARIES`].
    pub fn library(&self, name: &str) -> String {
        let script = format!("CC='{}gcc {}'{LIBRARIES}", self.prefix, self.hardening);
        self.made(name, &[("runtime.c", RUNTIME), ("start.c", START)], &script)
    }

    /// A program that opens a library. Its RPATH leads to `libdependency.so`.
    pub fn host(&self, flags: &str) -> String {
        let (prefix, own) = (self.prefix, self.library("own"));
        let script = format!("{prefix}gcc {flags} host.c -ldl -Wl,--disable-new-dtags,-rpath,'{own}' -o host");
        self.made("host", &[("host.c", HOST)], &script)
    }

    /// An object whose `main` refers to `functions`, and calls none.
    pub fn main(&self, functions: &[&str], flags: &str) -> String {
        let calls = functions.iter().map(|name| format!("int {name}(); if (count > 9) {name}(); ")).collect::<String>();
        let script = format!("{}gcc -w -fPIC {} {flags} -c main.c", self.prefix, self.hardening);
        self.made("main.o", &[("main.c", &format!("int main(int count) {{ {calls}return 0; }}"))], &script)
    }

    /// nvcc runs once for each form of device code. Its output is then compiled with each set of host flags.
    pub fn module(&self, (name, code): &Module, flags: &str) -> String {
        let Self { prefix, hardening, .. } = self;
        // A module's id comes from this path, so all its forms have the same.
        let nvcc =
            format!("nvcc -ccbin {prefix}g++ -Xcudafe --orig_src_path_name=/{name}.cu -Xcompiler -fno-exceptions");
        let edit = if code.contains(OLDER) { "sed -i 's/VALUE /VALUE 1 + /' ?.cu; " } else { "" };
        let source = self.made("host.ii", &MODULES, &format!("{edit}{nvcc} {code} -cuda {name}.cu -o host.ii"));
        let script = format!("{prefix}g++ -w {MODULE_FLAGS} {hardening} {flags} -c '{source}' -o {name}.o");
        self.made(&format!("{name}.o"), &[], &script)
    }

    pub fn device_link(&self, modules: &[Module], code: &str, flags: &str) -> String {
        let plain = Parts { hardening: "", ..*self };
        let objects = shell_words::join(modules.iter().map(|module| plain.module(module, "")));
        let flags =
            Vec::from_iter(format!("{MODULE_FLAGS} {} {flags}", self.hardening).split_whitespace().map(String::from));
        let nvcc = format!("nvcc -ccbin {}g++ -Xcompiler {} -cudadevrt=none", self.prefix, flags.join(","));
        self.made("dlink.o", &[], &format!("{nvcc} {code} -dlink {objects} -o dlink.o"))
    }

    pub fn archive(&self, objects: &[String]) -> String {
        self.made("libkernels.a", &[], &format!("{}ar rcs libkernels.a {}", self.prefix, shell_words::join(objects)))
    }
}
