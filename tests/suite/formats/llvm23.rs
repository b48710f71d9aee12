//! What LLVM 23 writes: version 4 of bitcode's symbol table, and version 2 of the offload binary.

use crate::harness::samples::DLINK;
use crate::harness::{Bench, Test, project_dir, tests};

pub fn tests() -> Vec<Test> {
    tests![offload_binaries: "conda-12.8 llvm-23", later_offload_binaries: "conda-12.8 llvm-23", bitcode_beside_modules: "llvm-23 clang-22 ld.lld-22"]
}

/// Compiles `tests/cuda/NAME.cu` to `NAME.o` with clang 23.
fn compile(t: &Bench, name: &str, flags: &str) {
    let file = format!("{name}.cu");
    let text = |file: &str| std::fs::read_to_string(project_dir().join("tests/cuda").join(file)).unwrap();
    let sources = [file.as_str(), "report.h", "offload_binary.c"].map(|file| (file, text(file)));
    let script = format!(
        "llvm=$TOOLKITS/llvm-23; mkdir cuda curand; : >curand/curand_mtgp32_kernel.h
        ln -s $CUDA/bin $CUDA/nvvm cuda; ln -s $CUDA_LIB cuda/lib64; ln -s $CUDA_INCLUDE cuda/include
        gcc offload_binary.c $llvm/lib/libLLVM.so.23* -Wl,-rpath,$llvm/lib -o llvm-offload-binary
        $llvm/bin/clang++-23 -B. --cuda-path=cuda -Icurand -Wno-unknown-cuda-version -O1 -fPIC -fgpu-rdc {flags} -c {file}"
    );
    t.built(&format!("{name}.o"), &sources.each_ref().map(|(file, text)| (*file, text.as_str())), &script);
    assert!(memchr::memmem::find(&t.read(format!("{name}.o")), b"\x10\xff\x10\xad\x02\0\0\0").is_some());
}

/// The first object has two cubins in one binary, and the second has bitcode.
fn offload_binaries(t: &Bench) {
    compile(t, "answer", "--offload-arch=sm_80,sm_90");
    compile(t, "twice", "--offload-arch=sm_80 -foffload-lto");
    t.gcc("main");
    let link = "g++ main.o libk.a $CUDART -o app";
    t.ok(&format!("ar rcs libk.a twice.o answer.o; {link}"));
    assert!(t.load("app").kernels.is_empty());
    t.ok("cudald check answer.o").says("sm_80").says("sm_90");
    t.ok(&format!("PATH=$PATH:$TOOLKITS/llvm-23/bin cudald {link}")).applies("offload device-link");
    t.load("app").expect("answer", "sm_80 sm_90");
}

/// A later version, kind of image or flag is named, and the link stays as it is.
fn later_offload_binaries(t: &Bench) {
    compile(t, "answer", "--offload-arch=sm_80,sm_90");
    t.gcc("main");
    let sound = t.read("answer.o");
    let header = memchr::memmem::find(&sound, b"\x10\xff\x10\xad").unwrap();
    let record = header + usize::from(sound[header + 16]);
    for at in [header + 4, record, record + 4] {
        let mut object = sound.clone();
        object[at] = 0x40;
        t.write("answer.o", object);
        let link = "g++ main.o answer.o $CUDART";
        t.ok(&format!("{link} -o plain; cudald {link} -o app; cmp plain app")).applies("").says("answer.o is lost");
        t.sh("cudald check answer.o").says("cannot read").does_not_say("no device code");
    }
}

/// No registry has a linker of LLVM 23, so the real file is only planned with. lld 22 links the
/// bitcode of clang 22 under the new version's number.
fn bitcode_beside_modules(t: &Bench) {
    t.rdc("answer twice");
    let source = [("main.c", "int run(void), common; int main(void) { return run() + common; }")];
    let link = "clang-22 -flto -fuse-ld=lld main.o libk.a $CUDART -lstdc++ -o app";
    let version_at = |bitcode: &[u8]| memchr::memmem::rfind(bitcode, b"\x65\x0c\0\0").unwrap() + 16;

    t.built("main.o", &source, "$TOOLKITS/llvm-23/bin/clang-23 -fcommon -fPIC -flto -c main.c");
    assert_eq!(t.read("main.o")[version_at(&t.read("main.o"))], 4);
    t.ok(&format!("ar rcs libk.a answer.o twice.o; CUDALD_DRY_RUN=1 cudald {link}")).says("device-link");

    t.built("main.o", &source, "clang-22 -fPIC -flto -c main.c");
    let mut bitcode = t.read("main.o");
    let at = version_at(&bitcode);
    bitcode[at] = 4;
    t.write("main.o", bitcode);
    t.fails(link).says("__cudaRegisterLinkedBinary");
    t.ok(&format!("cudald {link}")).applies("device-link");
    t.load("app").expect("answer", "sm_80");

    // lld reads the symbols of a later version from the code itself.
    let mut bitcode = t.read("main.o");
    bitcode[at] = 5;
    t.write("main.o", bitcode);
    t.fails(&format!("cudald {link}")).applies("").says("unknown version 5");
    t.ok(&format!("{DLINK} libk.a -o dlink.o"));
    t.leaves_alone(&format!("{link} dlink.o"), "app");
}
