//! Lasting fixes for Meson, cargo, setuptools and cgo, applied as printed, and the targets that CMake's fixes name.
//!
//! Each project links a vendor's archive and `-lcudart`, and nothing else. So it needs each kind of fix:
//! a device link, a flag replaced, and a flag appended for the C++ runtime.

use crate::harness::example::with_cargo;
use crate::harness::samples::vendor;
use crate::harness::{Bench, Test, full_only, tests};
use serde_json::Value;

pub fn tests() -> Vec<Test> {
    let mut all = full_only(tests![
        meson_follows_advice: "meson ninja",
        cargo_follows_advice,
        cargo_follows_advice_for_its_own_archive,
        setuptools_follows_advice: "python3",
        cgo_follows_advice: "go",
        cmake_follows_advice_on_compile_flags: "cmake ninja conda-13.2",
    ]);
    all.extend(
        tests![cmake_advice_names_the_real_target: "cmake ninja make", only_the_running_system_is_advised: "make"],
    );
    all
}

const SYSTEMS: [&str; 7] = ["CMake", "Bazel", "make", "Meson", "cargo", "setuptools", "cgo"];

/// What an audit says to paste, by the word that stands before it.
struct Advice(Vec<(String, String)>);

impl Advice {
    /// Audits `build`, which must give advice for `system` and no other.
    fn of(t: &Bench, build: &str, system: &str) -> Self {
        let run = t.sh(&format!("cudald run --audit -- {build}"));
        let mut pasted = Vec::new();
        for (name, fix) in run.stderr.lines().filter_map(|line| line.strip_prefix("    ")?.split_once(": ")) {
            run.check(name == system || !SYSTEMS.contains(&name), "no other system should get advice");
            let mut parts = fix.split('`');
            while let (true, Some(words), Some(code)) = (name == system, parts.next(), parts.next()) {
                pasted.push((words.split_whitespace().last().unwrap().to_owned(), code.to_owned()));
            }
        }
        run.check(pasted.contains(&("link".into(), "-lcudart".into())), "-lcudart should be replaced");
        Self(pasted)
    }

    fn after(&self, word: &str, separator: &str) -> String {
        let codes: Vec<_> = self.0.iter().filter(|(before, _)| before == word).map(|(_, code)| &**code).collect();
        codes.join(separator)
    }
}

fn needs_no_rewrite(t: &Bench, build: &str) {
    t.ok(&format!("cudald run -- {build}")).applies("").says(", mended 0\n");
}

/// One module is the vendor's, and one is made by the project.
fn meson_follows_advice(t: &Bench) {
    vendor(t);
    t.ok("ar d libvendor.a answer.o");
    let write = |steps: &str, sources: &str, flags: &str| {
        let own =
            "own = custom_target('own', input: 'answer.o', output: 'own.o', command: ['cp', '@INPUT@', '@OUTPUT@'])";
        let target = format!(
            "executable('app', own, [{sources}], objects: ['main.o'], link_language: 'c', link_args: ['{}', {flags}])",
            t.path("libvendor.a").display()
        );
        t.write("meson.build", format!("project('p', 'c')\n{own}\n{steps}\n{target}\n"));
    };
    write("", "", "'-lcudart'");
    t.ok("meson setup build");
    let advice = Advice::of(t, "ninja -C build", "Meson");
    let steps = advice.after("add", "\n").replace("<the target that makes own.o>", "own");
    write(&steps, &advice.after("and", ", "), &advice.after("append", ", "));
    needs_no_rewrite(t, "ninja -C build");
    t.load("build/app").expect("answer", "sm_80");
}

fn cargo_follows_advice(t: &Bench) {
    vendor(t);
    t.write("Cargo.toml", "[package]\nname = 'app'\nedition = '2024'\n[workspace]\n");
    t.write("src/main.rs", "unsafe extern \"C\" { safe fn run() -> i32; }\nfn main() { run(); }\n");
    let write = |more: &str| {
        let archive = "println!(\"cargo:rustc-link-search={}\\ncargo:rustc-link-lib=static=vendor\", env!(\"CARGO_MANIFEST_DIR\"));";
        t.write("build.rs", format!("fn main() {{ {archive} {more} }}"));
    };
    // For GNU ld the order matters.
    let build = format!("bash -c \"{}; RUSTFLAGS=-Clink-arg=-fuse-ld=bfd cargo build\"", with_cargo());
    write("println!(\"cargo:rustc-link-lib=cudart\");");
    write(&Advice::of(t, &build, "cargo").after("add", "\n"));
    needs_no_rewrite(t, &build);
    t.load("target/debug/app").expect("answer", "sm_80");
}

/// As the `cc` crate leaves it. In a package with a library, the archive reaches the link inside that.
fn cargo_follows_advice_for_its_own_archive(t: &Bench) {
    vendor(t);
    t.write("Cargo.toml", "[package]\nname = 'app'\nedition = '2024'\n[workspace]\n");
    let write = |more: &str| {
        let copy = "let out = std::env::var(\"OUT_DIR\").unwrap(); std::fs::copy(\"libvendor.a\", out.clone() + \"/libk.a\").unwrap();";
        let link = "println!(\"cargo:rustc-link-search={out}\ncargo:rustc-link-lib=static=k\");";
        let runtime = "println!(\"cargo:rustc-link-lib=cudart\");";
        let runtime = if more.is_empty() { runtime } else { "" };
        t.write("build.rs", format!("fn main() {{ {copy} {link} {runtime} {more} }}"));
    };
    let build = format!("bash -c \"{}; cargo build\"", with_cargo());
    let program = "unsafe extern \"C\" { safe fn run() -> i32; }\npub fn main() { run(); }\n";
    for files in [&[("main", program)][..], &[("lib", program), ("main", "fn main() { app::main() }")]] {
        files.iter().for_each(|(name, text)| t.write(format!("src/{name}.rs"), text));
        write("");
        let advice = Advice::of(t, &build, "cargo").after("add", "\n");
        assert!(!advice.contains("target/"), "{advice}");
        write(&advice.replace("<archive>", "libk.a"));
        needs_no_rewrite(t, &build);
        t.load("target/debug/app").expect("answer", "sm_80");
    }
}

fn setuptools_follows_advice(t: &Bench) {
    vendor(t);
    t.write("module.c", "int run(void); int call(void) { return run(); }");
    let write = |steps: &str, first: &str, flags: &str| {
        let extension =
            format!("Extension('k', ['module.c'], extra_objects=[{first} 'libvendor.a'], extra_link_args=[{flags}])");
        t.write(
            "setup.py",
            format!("from setuptools import Extension, setup\n{steps}\nsetup(name='k', ext_modules=[{extension}])\n"),
        );
    };
    write("", "", "'-lcudart'");
    let build = "python3 setup.py build_ext --inplace --force";
    let advice = Advice::of(t, build, "setuptools");
    write(&advice.after("add", "\n"), &(advice.after("and", ", ") + ","), &advice.after("append", ", "));
    needs_no_rewrite(t, build);
    t.ok("gcc main.o $PWD/k.*.so -o app");
    t.load("app").expect("answer", "sm_80");
}

fn cgo_follows_advice(t: &Bench) {
    vendor(t);
    t.write("go/go.mod", "module app\n");
    let write = |lines: &str| {
        let (flags, steps): (Vec<_>, Vec<_>) = lines.lines().partition(|line| line.starts_with("#cgo"));
        let preamble =
            format!("#cgo LDFLAGS: {}\n{}\nint run(void);", t.path("libvendor.a").display(), flags.join("\n"));
        t.write(
            "go/main.go",
            format!(
                "package main\n\n/*\n{preamble}\n*/\nimport \"C\"\n\n{}\n\nfunc main() {{ C.run() }}\n",
                steps.join("\n")
            ),
        );
    };
    write("#cgo LDFLAGS: -lcudart");
    let build = "sh -c 'cd go && go generate && go build'";
    let advice = Advice::of(t, build, "cgo");
    write(&advice.after("add", "\n"));
    needs_no_rewrite(t, &format!("env {} {build}", advice.after("set", " ")));
    t.load("go/app").expect("answer", "sm_80");
}

/// The first object is another target's, and the files are not named after their targets.
fn cmake_advice_names_the_real_target(t: &Bench) {
    vendor(t);
    t.write("part.c", "int work(void); int main(void) { return work(); }");
    t.write("sub/work.c", "int cudaFree(void *); int work(void) { return cudaFree(0); }");
    t.write(
        "sub/CMakeLists.txt",
        "add_library(helpers STATIC work.c)\nset_target_properties(helpers PROPERTIES OUTPUT_NAME aid)\n",
    );
    t.write(
        "CMakeLists.txt",
        "cmake_minimum_required(VERSION 3.18)\nproject(p C)\nadd_subdirectory(sub)\nadd_library(part OBJECT part.c)\n\
         add_executable(whole $<TARGET_OBJECTS:part> answer.o twice.o)\ntarget_link_libraries(whole helpers)\n\
         set_target_properties(whole PROPERTIES OUTPUT_NAME program)\n\
         add_executable(plain $<TARGET_OBJECTS:part>)\ntarget_link_libraries(plain helpers)\n",
    );
    for (generator, keep_going) in [("Ninja", "-k0"), ("Unix Makefiles", "-k")] {
        t.ok(&format!("rm -rf build; cmake -G '{generator}' -B build"));
        let run = t.fails(&format!("cudald run --audit -- cmake --build build -- {keep_going}"));
        run.says("set_target_properties(whole ").says("set_property(TARGET helpers ").does_not_say("    make: ");
    }
}

/// Each flag is for an `OBJECT` library, not for the target whose link is broken.
fn cmake_follows_advice_on_compile_flags(t: &Bench) {
    t.write(
        "define.cu",
        "template<class T> __global__ void fill(T *out) { *out = 1; } template __global__ void fill(int *);",
    );
    t.write("launch.cu", "template<class T> __global__ void fill(T *); int main() { fill<int><<<1, 1>>>(0); }");
    t.write("one.cu", "__global__ void one() {} void other(); int main() { one<<<1, 1>>>(); other(); }");
    t.write("two.cu", "__global__ void two() {} void other() { two<<<1, 1>>>(); }");
    let lists = "cmake_minimum_required(VERSION 3.18)\nproject(p CXX CUDA)\n\
        add_library(templates OBJECT define.cu)\nadd_executable(app launch.cu $<TARGET_OBJECTS:templates>)\n\
        add_library(parts OBJECT one.cu two.cu)\ntarget_compile_options(parts PRIVATE -Xcompiler=-flto)\n\
        add_executable(merged $<TARGET_OBJECTS:parts>)\ntarget_link_options(merged PRIVATE -flto)\n";
    t.write("CMakeLists.txt", lists);
    let audit =
        t.fails("cmake -GNinja -B build -DCMAKE_CUDA_ARCHITECTURES=80-real; cudald run --audit -- ninja -k0 -C build");
    audit.says("audit: host-lto would").says("audit: kernel-visibility would");
    let fixes = audit.stderr.lines().filter(|line| line.starts_with("    CMake: "));
    let commands: Vec<_> = fixes.flat_map(|line| line.split('`').skip(1).step_by(2)).collect();
    t.write("CMakeLists.txt", format!("{lists}{}\n", commands.join("\n")));
    needs_no_rewrite(t, "ninja -C build");
}

fn only_the_running_system_is_advised(t: &Bench) {
    vendor(t);
    t.write("Makefile", "app: ; g++ main.o libvendor.a $(CUDART) -o app\n");
    let advised = |script: &str| {
        let run = t.sh(&format!("{script} 2>&1"));
        SYSTEMS.into_iter().filter(|system| run.stdout.contains(&format!("    {system}: "))).collect::<Vec<_>>()
    };
    assert_eq!(advised("cudald --dry-run g++ main.o libvendor.a $CUDART"), SYSTEMS);
    assert_eq!(advised("cudald run --dry-run -- make"), ["make"]);
    assert_eq!(advised("cudald run --audit --json report.json -- make"), ["make"]);
    let report: Value = serde_json::from_slice(&t.read("report.json")).unwrap();
    let fix = &report["rules"]["device-link"]["lasting_fixes"][0];
    assert!(SYSTEMS.iter().all(|system| fix[system.to_lowercase()].is_string()), "{report}");
}
