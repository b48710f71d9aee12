//! Every kind of line that a link arrives as.

use crate::harness::samples::{linker_of, plain_program, script, vendor};
use crate::harness::{Bench, Test, on_each_linker, tests};

pub fn tests() -> Vec<Test> {
    let mut all = tests![
        compile_and_link_in_one_call: "gfortran clang full",
        shim_names: "full",
        gcc_keeps_the_linker_of_its_prefix,
        clang_keeps_the_linker_that_it_is_given: "clang full",
        clang_keeps_the_linker_of_its_target: "clang",
        clang_knows_lld_behind_a_shim: "clang-22 full",
        clang_keeps_its_linker_behind_its_linker_wrapper: "clang-22 full",
        lines_past_the_limits_reach_the_driver,
        host_lto_is_unharmed,
        libraries_that_only_the_driver_finds,
    ];
    all.extend(on_each_linker("raw_ld_line", raw_ld_line));
    all.extend(on_each_linker("nested_response_files", nested_response_files));
    all.extend(on_each_linker("each_driver", each_driver).into_iter().map(|test| test.needs("gfortran clang++ full")));
    all
}

pub const INPUTS: &str = "main.o libvendor.a $CUDART -lstdc++ -o app";

/// Runs `link`, which makes `app` with one device link.
#[track_caller]
pub fn mends(t: &Bench, link: &str) {
    let run = t.ok(&format!("rm -f app; {link}"));
    run.applies("device-link").check(run.log.len() == 1, "the link is mended once");
    t.load("app").expect("answer", "sm_80");
}

/// A linker at `path` that leaves a note in `ran`.
pub fn marked_linker(t: &Bench, path: &str) {
    let real = t.ok("command -v ld.bfd").stdout;
    script(t, path, &format!("echo {path} >'{}'; exec {} \"$@\"", t.path("ran").display(), real.trim()));
}

/// The marked linker that ran last.
pub fn ran(t: &Bench) -> String {
    t.ok("cat ran; rm ran").stdout.trim().into()
}

/// The arguments that gcc would give ld to make a program of `inputs`.
fn ld_line(t: &Bench, inputs: &str) -> String {
    let commands = t.ok(&format!("gcc -### -fno-use-linker-plugin {inputs}")).stderr;
    commands.lines().find_map(|line| Some(line.split_once("/collect2 ")?.1.to_owned())).unwrap()
}

fn raw_ld_line(t: &Bench) {
    vendor(t);
    let line = ld_line(t, INPUTS);
    t.fails(&format!("$LINKER {line}")).says("__cudaRegisterLinkedBinary");
    t.ok("cudald install-shims shims");
    for linker in ["cudald $LINKER", "cudald $(command -v $LINKER)", "shims/$LINKER", "cudald run -- $LINKER"] {
        mends(t, &format!("{linker} {line}"));
        assert_eq!(linker_of(t, "app"), t.linker);
    }
    mends(t, &format!("cudald {line}"));
    plain_program(t);
    t.leaves_alone(&format!("$LINKER {}", ld_line(t, "plain.o -o plain")), "plain");
}

fn nested_response_files(t: &Bench) {
    vendor(t);
    t.ok("mv libvendor.a 'the vendor.a'; echo $CUDART -lstdc++ >runtime");
    t.write("archive", "\"the vendor.a\"\r\n");
    t.write("inputs", "main.o\n@archive");
    t.write("line", "@inputs @runtime -o app");
    for link in
        ["cudald gcc $FUSE_LD @line", "cudald $FUSE_LD @line", "cudald gcc $FUSE_LD -Wl,@inputs @runtime -o app"]
    {
        mends(t, link);
    }
    t.write("ld-line", ld_line(t, "main.o $CUDART -lstdc++ -o app").replace("main.o", "@inputs"));
    mends(t, "cudald $LINKER @ld-line");
}

fn each_driver(t: &Bench) {
    vendor(t);
    plain_program(t);
    for driver in ["gcc", "g++", "gfortran", "clang", "clang++"] {
        for way in ["cudald", "cudald run --"] {
            mends(t, &format!("{way} {driver} $FUSE_LD {INPUTS}"));
            assert_eq!(linker_of(t, "app"), t.linker, "{way} {driver}");
        }
        let plain = format!("{driver} $FUSE_LD plain.o -o plain");
        t.leaves_alone(&plain, "plain");
        t.ok(&format!("cp plain expected; cudald run -- {plain}; cmp plain expected")).says("saw 1 link, mended 0");
    }
}

fn compile_and_link_in_one_call(t: &Bench) {
    vendor(t);
    t.ok("cp $PROJECT/tests/cuda/main.c .; sed s/compute/run/ $PROJECT/examples/common/main.f90 >main.f90");
    t.ok("sed s/compute/run/ $PROJECT/examples/common/main.cpp >main.cpp");
    for start in
        ["gcc main.c", "g++ main.cpp", "gfortran main.f90", "clang main.c", "main.f90", "gcc -xc - -xnone <main.c"]
    {
        mends(t, &format!("cudald {start} libvendor.a $CUDART -lstdc++ -o app"));
    }
    plain_program(t);
    t.leaves_alone("gcc plain.c -o plain", "plain");
    t.leaves_alone("clang -Wall -Wextra -Werror plain.c -o plain", "plain");
}

fn shim_names(t: &Bench) {
    vendor(t);
    t.ok("cudald install-shims shims; ln -s $(command -v cudald) shims/$(gcc -dumpmachine)-gcc");
    for name in ["cc", "c++", "gcc", "g++", "cudald-cc", "cudald-c++", "$(gcc -dumpmachine)-gcc", "cudald gcc"] {
        mends(t, &format!("PATH=$PWD/shims:$PATH {name} {INPUTS}"));
    }
    mends(t, &format!("shims/cudald-ld {}", ld_line(t, INPUTS)));
    mends(t, &format!("gcc -B shims {INPUTS}"));
}

fn gcc_keeps_the_linker_of_its_prefix(t: &Bench) {
    vendor(t);
    marked_linker(t, "tools/ld");
    for start in ["cudald gcc -Btools", "cudald run -- gcc -B tools/", "COMPILER_PATH=$PWD/tools cudald gcc"] {
        mends(t, &format!("{start} {INPUTS}"));
        assert_eq!(ran(t), "tools/ld");
    }
}

fn clang_keeps_the_linker_that_it_is_given(t: &Bench) {
    vendor(t);
    for name in ["tools/ld", "tools/own-ld", "bin/ld.other"] {
        marked_linker(t, name);
    }
    t.ok("echo --ld-path=tools/own-ld >choice; cudald install-shims shims");
    for (start, linker) in [
        ("cudald clang -Btools", "tools/ld"),
        ("cudald clang -B tools/own-", "tools/own-ld"),
        ("clang -B shims -B tools", "tools/ld"),
        ("COMPILER_PATH=tools cudald run -- clang", "tools/ld"),
    ] {
        mends(t, &format!("{start} {INPUTS}"));
        assert_eq!(ran(t), linker, "{start}");
    }
    for way in ["cudald", "cudald run --", "cudald run -- cudald"] {
        for (choice, linker) in [
            ("--ld-path=tools/own-ld", "tools/own-ld"),
            ("--ld-path=ld.other", "bin/ld.other"),
            ("-fuse-ld=$PWD/tools/ld", "tools/ld"),
            ("-fuse-ld=other", "bin/ld.other"),
            ("@choice", "tools/own-ld"),
        ] {
            mends(t, &format!("PATH=$PWD/bin:$PATH {way} clang -Werror {choice} {INPUTS}"));
            assert_eq!(ran(t), linker, "{way} {choice}");
        }
        t.fails(&format!("{way} clang --ld-path=/no/ld {INPUTS}")).says("/no/ld");
    }
}

/// As conda's clang does, which is called by its target's name.
fn clang_keeps_the_linker_of_its_target(t: &Bench) {
    plain_program(t);
    let target = format!("{}-own-linux-gnu", std::env::consts::ARCH);
    marked_linker(t, &format!("bin/{target}-ld"));
    t.ok(&format!("ln -s $(command -v clang) bin/{target}-clang"));
    for clang in [format!("{target}-clang"), format!("clang -target {target}"), format!("clang --target={target}")] {
        t.ok(&format!("PATH=$PWD/bin:$PATH cudald run -- {clang} plain.o")).says("saw 1 link");
        assert_eq!(ran(t), format!("bin/{target}-ld"));
    }
}

/// gcc runs itself from within the linker.
fn host_lto_is_unharmed(t: &Bench) {
    plain_program(t);
    t.ok("gcc -flto -c plain.c; gcc -flto plain.o -o expected; cudald install-shims shims");
    for way in ["cudald", "cudald run --", "PATH=$PWD/shims:$PATH"] {
        t.ok(&format!("{way} gcc -flto plain.o -o plain; cmp plain expected")).applies("");
    }
}

fn libraries_that_only_the_driver_finds(t: &Bench) {
    vendor(t);
    t.ok("mkdir lib; mv libvendor.a lib; cp $CUDA_LIB/libcudart_static.a lib/libruntime.a");
    mends(t, "LIBRARY_PATH=lib cudald g++ main.o -lvendor -lruntime -o app");
    script(t, "mpicxx", "exec g++ \"$@\" -Llib -lvendor -lruntime");
    mends(t, "cudald ./mpicxx main.o -o app");
    t.ok("mkdir site; cp mpicxx site/c++");
    mends(t, "cudald site/c++ main.o -o app");
}

/// clang gives a linker that it takes for lld `--fat-lto-objects`, and any other one a plugin.
fn clang_knows_lld_behind_a_shim(t: &Bench) {
    t.write("plain.c", "int main(void) { return 0; }\n");
    script(t, "bin/ld.lld", "printf '%s\\n' \"$@\" >seen");
    t.ok("cd bin; for name in ld.lld.real ld.lld-22 my-ld.lld ld; do cp ld.lld $name; done; cd ..; cudald install-shims shims");
    t.ok("clang-22 -flto -ffat-lto-objects -c plain.c");
    let choices = ["-fuse-ld=lld", "-Bbin -fuse-ld=lld", "-fuse-ld=lld.real", "-fuse-ld=lld-22", "--ld-path=ld.lld"];
    let by_path =
        ["--ld-path=bin/ld.lld", "--ld-path=bin/ld.lld.real", "--ld-path=bin/my-ld.lld", "-fuse-ld=$PWD/bin/ld.lld"];
    for choice in choices.into_iter().chain(by_path) {
        let seen = |way: &str, option: &str| {
            let link = format!("{way} clang-22 {option} -flto -ffat-lto-objects {choice} plain.o $CUDART");
            t.ok(&format!("export PATH=$PWD/bin:$PATH COMPILER_PATH=$PWD/bin; {link}; cat seen; rm seen")).stdout
        };
        let plain = seen("", "");
        assert_eq!(
            plain.contains("--fat-lto-objects"),
            !choice.contains("lld-22") && !choice.contains("my-"),
            "{choice}"
        );
        for way in ["cudald", "cudald run --", "cudald run -- cudald"] {
            assert_eq!(seen(way, ""), plain, "{way} {choice}");
        }
        assert_eq!(seen("$PWD/shims/launch-link", "-B$PWD/shims/"), plain, "CMake's launcher with {choice}");
    }
}

fn clang_keeps_its_linker_behind_its_linker_wrapper(t: &Bench) {
    plain_program(t);
    marked_linker(t, "tools/ld");
    for choice in ["--ld-path=$PWD/tools/ld", "-fuse-ld=$PWD/tools/ld"] {
        t.ok(&format!("cudald run -- clang-22 --offload-link {choice} plain.o"))
            .says("saw 1 link")
            .does_not_say("warning");
        assert_eq!(ran(t), "tools/ld");
    }
}

fn lines_past_the_limits_reach_the_driver(t: &Bench) {
    plain_program(t);
    (0..70).for_each(|level| t.write(format!("r{level}"), format!("@r{}", level + 1)));
    t.write("r70", "plain.o");
    for line in ["@r0", "-Wl,@r0"] {
        t.ok(&format!("gcc {line} -o expected; cudald gcc {line} -o plain; cmp plain expected"))
            .says("is nested more than");
    }
}
