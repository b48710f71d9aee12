//! The lasting fixes of the library rules, applied as printed. The build must then need no rewrite.

use crate::harness::checks::{prints, run_path};
use crate::harness::traits::losses;
use crate::harness::{Bench, Run, Test, mock, test, tests};
use cudald::testing::Trait;
use std::collections::BTreeMap;

pub fn tests() -> Vec<Test> {
    let mut all = tests![real_targets_of_cmake: "conda-12.8 cmake ninja"];
    all.push(test("make", |t| follows_advice(t, System::Make)).needs("make full"));
    all.push(test("cmake", |t| follows_advice(t, System::Cmake)).needs("cmake ninja full"));
    all.push(test("bazel", |t| follows_advice(t, System::Bazel)).needs("bazel"));
    all
}

/// A program whose link has one kind of fault. `@` stands for the test's directory.
struct Fault {
    /// Of the program, and of its source.
    name: &'static str,
    code: &'static str,
    flags: &'static str,
    rule: &'static str,
    value: u32,
}

const fn fault(name: &'static str, code: &'static str, flags: &'static str, rule: &'static str, value: u32) -> Fault {
    Fault { name, code, flags, rule, value }
}

const FAULTS: &[Fault] = &[
    fault("absent", "cublasCreate+cudaMalloc+cuInit", "", "missing-library", 1114),
    fault("companions", "cublasCreate", "@/cuda/lib/libcublas_static.a", "missing-library", 1112),
    fault("order", "work", "-L@/cuda/lib -lcudart_static @/libwork.a", "library-order", 1),
    fault("cycle", "curandA", "@/cuda/lib/libcurand_static.a @/cuda/lib/libnppc_static.a", "library-order", 5),
    fault(
        "dropped",
        "work",
        "-Wl,--as-needed @/cuda/lib/libcudart.so @/libwork.a -Wl,-rpath,@/cuda/lib",
        "keep-needed",
        1,
    ),
    fault("torch", "zeros", "-Wl,--as-needed -L@/torch -ltorch_cpu -ltorch_cuda -Wl,-rpath,@/torch", "keep-needed", 0),
    fault("unfound", "cudaFree+cuInit", "-lcudart -lcuda", "library-path", 3),
    fault("dependency", "vendor", "@/vendor/libvendor.so -Wl,-rpath,@/vendor", "library-path", 1),
    fault("renamed", "nvtxMarkA", "-lnvToolsExt -lcublas_device", "library-path", 9),
    fault("old_driver", "cuNew", "-L@/old -lcuda", "driver-stub", 2),
    fault(
        "stub",
        "cuInit",
        "@/linked/stubs/libcuda.so -Wl,--disable-new-dtags -Wl,-rpath,@/linked/stubs",
        "driver-stub",
        1,
    ),
    // These two use a library of the project, of the same name with `_lib`, which calls cudaMalloc.
    fault("archive", "work", "", "missing-library", 1),
    fault("shared", "work", "", "missing-library", 1),
];

fn make_libraries(t: &Bench) {
    mock::toolkit(t);
    mock::driver(t, "cuda", "cuInit=1 cuNew=2");
    mock::shared(t, "old/libcuda.so.1", "cuInit=1", "");
    crate::rules::driver_stub::stub(t, "linked/stubs");
    t.ok("ln -s libcuda.so linked/stubs/libcuda.so.1");
    mock::shared(t, "cuda/lib/libnvtx3interop.so.1", "nvtxMarkA=9", "");
    mock::archive(t, "cuda/lib/libcurand_static.a", "curandA=1+nppA curandB=1+nppB curandC=1");
    mock::archive(t, "cuda/lib/libnppc_static.a", "nppA=1+curandB nppB=1+curandC");
    mock::shared(t, "vendor/libvendor.so", "vendor=cudaMalloc", "cuda/lib/libcudart.so");
    mock::shared(t, "torch/libtorch_cpu.so", "zeros=0", "");
    mock::shared(t, "torch/libtorch_cuda.so", "kernels=0", "");
    mock::archive(t, "libwork.a", "work=cudaMalloc");
    mock::object(t, "project/work", "work=cudaMalloc");
    for fault in FAULTS {
        mock::object(t, &format!("project/{}", fault.name), &format!("main={}", fault.code));
    }
    t.ok("rm project/*.o");
}

#[derive(Clone, Copy, PartialEq)]
enum System {
    Make,
    Cmake,
    Bazel,
}

/// What the user edits: each target's link flags as the system spells them, and CMake's further commands.
struct Project {
    system: System,
    flags: BTreeMap<String, Vec<String>>,
    commands: String,
}

impl Project {
    fn new(t: &Bench, system: System) -> Self {
        let spell = |flag: &str| {
            let flag = flag.replace('@', t.path("x").parent().unwrap().to_str().unwrap());
            match system {
                System::Make => flag,
                System::Cmake => flag.strip_prefix("-l").unwrap_or(&flag).to_owned(),
                System::Bazel => format!("\"{flag}\""),
            }
        };
        let flags_of = |fault: &Fault| {
            // CMake writes run paths by itself.
            let flags = fault
                .flags
                .split_whitespace()
                .filter(|flag| system != System::Cmake || fault.name != "stub" || !flag.contains("-rpath"));
            (fault.name.to_owned(), flags.map(spell).collect())
        };
        let libraries = ["archive_lib", "shared_lib"].map(|name| (name.to_owned(), Vec::new()));
        Self { system, flags: FAULTS.iter().map(flags_of).chain(libraries).collect(), commands: String::new() }
    }

    fn write(&self, t: &Bench) {
        let flags = |name: &str| self.flags[name].join(if self.system == System::Bazel { ", " } else { " " });
        let (file, mut text) = match self.system {
            System::Make => (
                "Makefile",
                format!(
                    "all: {}\nlibarchive_lib.a: work.o\n\tar rcs $@ $^\nlibshared_lib.so: work.o\n\tgcc -shared $^ {} -o $@\n\
                 CFLAGS = -fPIC\narchive: libarchive_lib.a\nshared: ./libshared_lib.so\nshared: LDFLAGS = -Wl,-rpath,$(CURDIR)\narchive: LDLIBS += {}\n",
                    FAULTS.iter().map(|fault| fault.name).collect::<Vec<_>>().join(" "),
                    flags("shared_lib"),
                    flags("archive_lib")
                ),
            ),
            System::Cmake => (
                "CMakeLists.txt",
                "cmake_minimum_required(VERSION 3.18)\nproject(p C)\n\
                 add_library(archive_lib STATIC work.c)\nadd_library(shared_lib SHARED work.c)\n"
                    .to_owned(),
            ),
            System::Bazel => (
                "BUILD",
                format!(
                    "cc_library(name = 'archive_lib', srcs = ['work.c'], linkstatic = True, linkopts = [{}])\n\
                 cc_binary(name = 'libshared_lib.so', srcs = ['work.c'], linkshared = True, linkopts = [{}])\n",
                    flags("archive_lib"),
                    flags("shared_lib")
                ),
            ),
        };
        for Fault { name, .. } in FAULTS {
            let (flags, own) = (flags(name), Some(format!("{name}_lib")).filter(|own| self.flags.contains_key(own)));
            text += &match (self.system, *name) {
                (System::Make, _) => format!("{name}: {name}.o\n{name}: LDLIBS += {flags}\n"),
                // The plain signature, which a project cannot mix with PRIVATE.
                (System::Cmake, _) => format!(
                    "add_executable({name} {name}.c)\ntarget_link_libraries({name} {} {flags})\n",
                    own.unwrap_or_default()
                ),
                (System::Bazel, "archive") => format!(
                    "cc_binary(name = '{name}', srcs = ['{name}.c'], deps = ['archive_lib'], linkopts = [{flags}])\n"
                ),
                (System::Bazel, "shared") => format!(
                    "cc_binary(name = '{name}', srcs = ['{name}.c', 'libshared_lib.so'], linkopts = [{flags}])\n"
                ),
                (System::Bazel, _) => {
                    format!("cc_binary(name = '{name}', srcs = ['{name}.c'], linkopts = [{flags}])\n")
                }
            };
        }
        if self.system == System::Make {
            text += "%: %.c\n%: %.o\n\tgcc $(LDFLAGS) $< $(filter-out $<,$^) $(LDLIBS) -o $@\n";
        }
        t.write(format!("project/{file}"), text + &self.commands);
    }

    /// Does what `fix`, which was printed for the link of `output`, says in words.
    fn apply(&mut self, output: &str, fix: &str) {
        let named = fix.split_whitespace().last().filter(|name| name.starts_with("lib")).unwrap_or(output);
        let target = named.strip_prefix("lib").map_or(named, |name| name.split('.').next().unwrap());
        let flags = self.flags.get_mut(target).unwrap_or_else(|| panic!("no target for {fix}"));
        let mut parts = fix.split('`');
        while let (Some(words), Some(code)) = (parts.next(), parts.next()) {
            let position = || flags.iter().position(|flag| flag == code).unwrap_or_else(|| panic!("{output}: {fix}"));
            match words.split_whitespace().last().unwrap() {
                "add" | "and" => self.commands += &format!("{code}\n"),
                "append" => flags.push(code.into()),
                "remove" => _ = flags.remove(position()),
                "replace" => {
                    let at = position();
                    flags[at] = parts.nth(1).unwrap().into();
                }
                verb => panic!("what is {verb:?} in {fix}"),
            }
        }
    }
}

/// Each link in the output of a dry run, by the name of its output, with its rule and its fix for `system`.
fn fixes(text: &str, system: &str) -> Vec<(String, String, String)> {
    let (mut found, mut current) = (Vec::new(), None);
    for line in text.lines() {
        let words: Vec<_> = line.trim_start_matches("# ").split(": ").collect();
        if FAULTS.iter().any(|fault| fault.rule == words[0]) {
            current = Some((words[1].rsplit('/').next().unwrap().to_owned(), words[0].to_owned()));
        } else if let Some((_, fix)) = line.split_once(&format!("    {system}: ")) {
            let (output, rule) = current.clone().unwrap();
            found.push((output, rule, fix.trim().to_owned()));
        }
    }
    found
}

/// A compiler for all three systems: it saves the dry run of each link, and then links through cudald.
/// The project's shared library is left as it is, so that only the program's link can tell of it.
const COMPILER: &str = r#"#!/bin/bash
export LD_LIBRARY_PATH=@/driver CUDALD_TOOLKIT=@/cuda CUDALD_LOG=@/log
case "$* $(cat -- "${1#@}" 2>/dev/null)" in *" -c "* | *-shared*) exec /usr/bin/gcc "$@" ;; esac
CUDALD --dry-run /usr/bin/gcc "$@" >"$(mktemp @/dry/XXXXXX)" 2>/dev/null
exec CUDALD /usr/bin/gcc "$@"
"#;

const BAZEL: &str = "env JAVA_HOME=$TOOLKITS/bazel/lib/jvm $TOOLKITS/bazel/bin/bazel --output_base=$HOME/output \
                     --max_idle_secs=300 --host_jvm_args=-XX:TieredStopAtLevel=1";

/// Ends Bazel's server, also when the test fails.
struct Server<'t>(&'t Bench);

impl Drop for Server<'_> {
    fn drop(&mut self) {
        self.0.sh(&format!("cd project; {BAZEL} shutdown; chmod -R u+w ~"));
    }
}

fn build(t: &Bench, system: System) -> Run {
    let command = match system {
        System::Make => "PATH=$OLDPWD/bin:$PATH make -B".to_owned(),
        System::Cmake => "CC=$OLDPWD/bin/gcc cmake -GNinja -B out; ninja -C out -t clean; ninja -C out".into(),
        System::Bazel => format!("CC=$OLDPWD/bin/gcc {BAZEL} build //:all"),
    };
    t.ok(&format!("rm -rf dry log; mkdir dry; cd project; {command}"))
}

fn follows_advice(t: &Bench, system: System) {
    make_libraries(t);
    let here = t.path("x").parent().unwrap().display().to_string();
    let compiler = COMPILER.replace("=@", &format!("={here}")).replace(" @/", &format!(" {here}/"));
    t.write("bin/gcc", compiler.replace("CUDALD ", &format!("{} ", env!("CARGO_BIN_EXE_cudald"))));
    t.ok("chmod +x bin/gcc");
    let _server = (system == System::Bazel).then(|| configure_bazel(t));
    let mut project = Project::new(t, system);
    project.write(t);
    build(t, system);

    let label = [(System::Make, "make"), (System::Cmake, "CMake"), (System::Bazel, "Bazel")];
    let advice = fixes(&t.ok("cat dry/*").stdout, label.iter().find(|(known, _)| *known == system).unwrap().1);
    for fault in FAULTS {
        let is_told = advice.iter().any(|(output, rule, _)| output == fault.name && rule == fault.rule);
        assert!(is_told, "{} should get {}: {advice:#?}", fault.name, fault.rule);
    }
    let dir = [(System::Make, "."), (System::Cmake, "out"), (System::Bazel, "bazel-bin")];
    let dir = format!("project/{}", dir.iter().find(|(known, _)| *known == system).unwrap().1);
    let output = |fault: &Fault| t.read(format!("{dir}/{}", fault.name));
    let repaired: Vec<_> = FAULTS.iter().map(output).collect();
    advice.iter().for_each(|(output, _, fix)| project.apply(output, fix));
    project.write(t);
    build(t, system).does_not_say("cudald: ");
    assert!(!t.path("log").exists());

    for (fault, repaired) in FAULTS.iter().zip(repaired) {
        // The fix for a shared library's need goes into that library, and CMake orders a run path by itself.
        let excused: &[Trait] = match (fault.name, system) {
            ("shared", _) => &[Trait::Libraries, Trait::RunPath],
            (_, System::Cmake) => &[Trait::RunPath],
            _ => &[],
        };
        assert_eq!(losses(&repaired, &output(fault), excused), [], "the fix for {}", fault.name);
        t.ok(&format!("ln -sf {dir}/{} app", fault.name));
        prints(t, fault.value);
        assert!(!run_path(t, "app").contains("stubs") || fault.name == "old_driver" && system == System::Cmake);
    }
    t.ok(&format!("ldd -r {dir}/libshared_lib.so")).does_not_say("undefined").does_not_say("not found");
}

/// With stand-ins for the repositories that Bazel would download, and with GNU ld, for which order matters.
fn configure_bazel(t: &Bench) -> Server<'_> {
    let forward = |rule| format!("def {rule}(**kwargs):\n    native.{rule}(**kwargs)\n");
    let repositories = [
        (
            "rules_cc",
            "cc/defs.bzl",
            ["cc_binary", "cc_library", "cc_toolchain", "cc_toolchain_suite", "cc_proto_library"].map(forward).concat(),
        ),
        ("bazel_skylib", "bzl_library.bzl", "def bzl_library(**kwargs):\n    pass\n".into()),
        ("rules_python", "python/defs.bzl", ["py_binary", "py_library", "py_test"].map(forward).concat()),
    ];
    let mut options =
        "build --noenable_bzlmod --repository_disable_download --spawn_strategy=local --linkopt=-fuse-ld=bfd\n\
                       build --features=-supports_start_end_lib --repo_env=BAZEL_LINKOPTS= --repo_env=BAZEL_LINKLIBS=\n"
            .to_owned();
    for (name, file, text) in repositories {
        let file = t.path(name).join(file);
        t.write(format!("{name}/WORKSPACE"), "");
        t.write(file.with_file_name("BUILD"), "");
        t.write(file, text);
        options += &format!("build --override_repository={name}={}\n", t.path(name).display());
    }
    t.write("project/WORKSPACE", "");
    t.write("project/.bazelrc", options);
    Server(t)
}

/// The targets that the advice names exist, and `find_package` is not forgotten.
fn real_targets_of_cmake(t: &Bench) {
    t.nvcc("seven", "-c -arch=sm_80");
    mock::shared(t, "nccl/lib/libnccl.so.2", "ncclGetVersion=0", "");
    mock::object(t, "main", "main=run_seven+cufftPlan1d+nvrtcVersion+ncclGetVersion");
    let mut lists = "cmake_minimum_required(VERSION 3.18)\nproject(p C CXX)\nadd_executable(app main.c seven.o)\n\
                     target_link_libraries(app stdc++)\n"
        .to_owned();
    t.write("CMakeLists.txt", &lists);
    t.fails("cmake -GNinja -B out; ninja -C out").says("undefined reference");
    let dry_run = t.ok("NCCL_ROOT=$PWD/nccl CUDALD_DRY_RUN=1 cudald run -- ninja -C out");
    dry_run.says("CUDA::cufft").says("CUDA::cudart").does_not_say("CUDA::nccl");
    for (_, _, fix) in fixes(&dry_run.stdout, "CMake") {
        lists.extend(fix.split('`').skip(1).step_by(2).map(|command| format!("{command}\n")));
    }
    t.write("CMakeLists.txt", &lists);
    t.ok("cudald run -- ninja -C out").applies("");
    assert!(t.load("out/app").whole_program_kernels.contains("seven"));
}
