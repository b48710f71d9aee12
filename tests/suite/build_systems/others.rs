//! The examples for Meson, libtool, cargo and setuptools.

use crate::harness::example::{Example, snippet, with_cargo};
use crate::harness::samples::script;
use crate::harness::{Bench, Test, full_only, tests};

pub fn tests() -> Vec<Test> {
    full_only(tests![
        meson: "meson ninja make",
        libtool: "autoreconf automake libtoolize make clang",
        cargo: "make",
        cargo_compiles_nothing_again,
        setuptools: "python3 make",
    ])
}

fn meson(t: &Bench) {
    let example = Example::new(t, "meson");
    // What it says of the tools, without the commands: `(gcc 12.2.0` and `ld.bfd 2.40`.
    let detected = |log: &str| {
        let lines = log.lines().filter(|line| line.contains("for the host machine"));
        let facts = lines.filter_map(|line| line[line.find(" (").or(line.find(" ld."))?..].split('"').next());
        facts.map(str::to_owned).collect::<Vec<_>>()
    };
    let plain = detected(&example.ok("meson setup build").stdout);
    assert_eq!(plain.len(), 4);
    example.lacks_device_link("meson compile -C build");
    example.ok("cudald run -- meson compile -C build").says("mended 1");
    example.registers("build/app");

    example.ok("rm -r build");
    assert_eq!(detected(&example.follows("meson").stdout), plain);
    example.registers("build/app");

    let bare = example.ok("rm -r build; export CC=cudald CXX=cudald; meson setup build; meson compile -C build");
    assert_eq!(detected(&bare.stdout), plain);
    example.registers("build/app");
}

fn libtool(t: &Bench) {
    let example = Example::new(t, "libtool");
    example.ok("autoreconf --install");
    let detected = || {
        let config = example.ok("./libtool --config | grep -vE '^(CC|LTCC|LD)='").stdout;
        config.lines().map(str::to_owned).collect::<Vec<_>>()
    };
    example.lacks_device_link("./configure; make");
    let plain = detected();
    let same = |way: &str| {
        let changed: Vec<_> = plain.iter().zip(detected()).filter(|(a, b)| *a != b).collect();
        assert!(changed.is_empty(), "{way}: {changed:#?}");
    };

    example.ok("make clean; ! cudald doctor .").says("0 of 2 reach cudald");
    assert_eq!(example.follows("libtool").log[0]["output"], ".libs/libanswer.so.0.0.0");
    example.registers("app");
    example.ok("cudald doctor .").says("2 of 2 reach cudald");
    same("the launcher");
    for way in ["./configure LD=cudald", "./configure CC=cudald LD=cudald", "cudald run -- ./configure"] {
        example.ok(way);
        same(way);
    }
    let linker = || example.ok("./libtool --config | grep ^LD=").stdout;
    assert!(!linker().contains("shims-"), "{}", linker());
    example.ok("eval \"$(cudald env)\"; ./configure CC=clang");
    assert!(!linker().contains("shims-"), "{}", linker());
}

fn cargo(t: &Bench) {
    let example = Example::new(t, "cargo").with(&with_cargo());
    example.lacks_device_link("cargo build");
    for way in ["cudald run -- cargo build", &snippet("cargo-linker")] {
        example.ok(way).applies("device-link");
        example.registers("target/debug/app");
    }
}

/// The build script watches what the `cc` crate watches, and more.
fn cargo_compiles_nothing_again(t: &Bench) {
    let watched = "COMPILER_PATH CCC_OVERRIDE_OPTIONS GCC_EXEC_PREFIX CC PATH".split(' ');
    let lines: String = watched.map(|name| format!("println!(\"cargo::rerun-if-env-changed={name}\");")).collect();
    t.write("build.rs", format!("fn main() {{ {lines} }}"));
    t.write("Cargo.toml", "[package]\nname = 'my-app'\nedition = '2024'\n[workspace]\n");
    t.write("src/main.rs", "fn main() {}");
    // A shell between cargo and rustc would drop a variable of such a name.
    t.write("tests/it.rs", "const _: &str = env!(\"CARGO_BIN_EXE_my-app\");");
    let cargo = |script: &str| t.ok(&format!("{}; {script}", with_cargo()));
    cargo("cargo build").says("Compiling");
    cargo("cudald run -- cargo build").does_not_say("Compiling");
    cargo("cudald run -- cargo build --test it").says("saw 1 link,");
    cargo("cargo build --test it").does_not_say("Compiling");

    // A compiler that the project has chosen stays.
    script(t, "own-rustc", "touch ${0%/*}/ran; exec rustc \"$@\"");
    t.write(".cargo/config.toml", "[build]\nrustc = './own-rustc'\n");
    cargo("touch src/main.rs; cudald run -- cargo build; test -e ran").says("cudald: saw ").does_not_say("no links");
}

fn setuptools(t: &Bench) {
    // A launcher such as pyenv's would be the process that the recorder watches.
    let python = t.ok("python3 -c 'import sys; print(sys.executable)'").stdout;
    let import = format!("{} -c 'import example'", python.trim());
    let example = Example::new(t, "setuptools");
    let build = "python3 setup.py build_ext --inplace --force";
    example.ok(build);
    example.lacks_device_link(&import);
    example.ok(&format!("cudald run -- {build}")).applies("device-link");
    example.ok(&import);
    // The recorder patches what is loaded when it starts.
    let preload = "RECORD=${RECORD/recorder.so/recorder.so:$(echo $PWD/example.*.so)}";
    t.record(&format!("cd setuptools; {preload}; env $RECORD {import}")).expect("answer", "sm_80");
}
