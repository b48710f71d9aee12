//! Which tool a bare `cudald` runs.

use crate::harness::samples::{plain_program, script};
use crate::harness::{Bench, Test, tests};

pub fn tests() -> Vec<Test> {
    tests![bare_by_options, bare_by_objects: "gfortran", bare_by_variables]
}

/// Each case is the tool, then what stands before `cudald`, then the arguments.
fn expect(t: &Bench, cases: &[(&str, &str, &str)]) {
    for tool in ["ld", "cc", "c++", "gfortran", "nvcc"] {
        script(t, &format!("tools/{tool}"), &format!("echo {tool}"));
    }
    for (tool, variables, args) in cases {
        let run = t.ok(&format!("PATH=$PWD/tools:$PATH CUDALD_DISABLE=all {variables} cudald {args}"));
        run.check(run.stdout.trim() == *tool, &format!("it should run {tool}"));
    }
}

fn bare_by_options(t: &Bench) {
    t.write("raw", "-soname liba.so");
    let lines = [
        ("nvcc", "a.cu; -dlink a.o; -arch sm_80 a.o; --gpu-architecture=sm_80 a.o; -x cu a.cpp"),
        ("cc", "a.o; -shared a.o; -O2 -g a.o -z now; -c a.c; -E -; -r a.o -Wl,-x; -fPIC -e start a.o; -x c a.txt"),
        ("cc", "-pthread a.o; --coverage a.o; --param a=1 a.o; --std=c99 a.o; -Xlinker -soname -Xlinker a a.o"),
        ("cc", "-print-prog-name=ld; --print-search-dirs; -dumpmachine; --sysroot=/ a.o; -g3 -T a.ld a.o"),
        ("c++", "-c a.cpp; a.c b.cc; -xc++ -E -"),
        ("gfortran", "-c a.f90; a.F b.cpp"),
        ("ld", "-r a.o; -x -r a.o; -r -dc a.o; -m elf_x86_64 a.o; -melf_x86_64 -g a.o; -V; @raw a.o; crt1.o a.o"),
        ("ld", "-h liba.so -shared a.o; -E -dynamic-linker /ld.so a.o; -S --as-needed a.o; -Ttext=0 a.o"),
        ("ld", "-shared -fini stop a.o; -shared -Bsymbolic a.o; -r -b binary a.txt; --print-map a.o"),
    ];
    let cases = lines.iter().flat_map(|(tool, lines)| lines.split("; ").map(|args| (*tool, "", args)));
    expect(t, &cases.collect::<Vec<_>>());
}

fn bare_by_objects(t: &Bench) {
    plain_program(t);
    t.host("start.c", "void _start(void) {}");
    t.host("object.cpp", "int twice(int x) { return 2 * x; }");
    t.write("program.f90", "end\n");
    t.write("part.f90", "module part\ninteger :: n\nend module\n");
    t.ok("gfortran -c program.f90 part.f90; ar rcs libobject.a object.o; ar rcs libpart.a part.o");
    let cases = [
        ("cc", "plain.o"),
        ("ld", "start.o"),
        ("c++", "plain.o object.o"),
        ("c++", "plain.o libobject.a"),
        ("c++", "plain.o -L. -lobject"),
        ("cc", "plain.o object.o -lstdc++"),
        ("gfortran", "program.o object.o -lstdc++"),
        ("gfortran", "plain.o libpart.a"),
        ("c++", "program.o object.o -lgfortran"),
    ];
    expect(t, &cases.map(|(tool, args)| (tool, "", args)));
}

fn bare_by_variables(t: &Bench) {
    let cases = [
        ("cc", "CC=cudald", "-nostdlib -T a.ld a.o"),
        ("cc", "CC='ccache /opt/cudald -O2'", "-shared -Bsymbolic a.o"),
        ("ld", "CC=cudald", "-soname a a.o"),
        ("ld", "CC=cudald LD=cudald", "-r a.o"),
        ("ld", "CC='cudald gcc'", "-r a.o"),
        ("c++", "CXX=cudald", "-c a.c"),
        ("cc", "CXX=cudald CC=cudald", "-c a.c"),
        ("gfortran", "FC=cudald", "a.o"),
        ("ld", "", "-v"),
        ("cc", "CC=cudald", "-v"),
    ];
    expect(t, &cases);
}
