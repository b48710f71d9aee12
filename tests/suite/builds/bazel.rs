//! `examples/bazel`. Bazel is slow to start, so one test does it all with one server.

use super::example::{Example, snippet, text_of};
use crate::harness::{Bench, Test, tests};

pub fn tests() -> Vec<Test> {
    tests![bazel: "bazel make clang pip-13.0", bazel_manual_quotes_the_example]
}

const BAZEL: &str = "bazel() { JAVA_HOME=$TOOLKITS/bazel/lib/jvm $TOOLKITS/bazel/bin/bazel \"$@\"; }";

/// Ends the server, also when the test fails.
struct Server<'a>(&'a Bench);

impl Drop for Server<'_> {
    fn drop(&mut self) {
        self.0.sh(&format!("{BAZEL}; cd bazel; bazel shutdown; chmod -R u+w ~"));
    }
}

/// Replaces the repositories that Bazel would download, and insists on the sandbox.
fn configure(t: &Bench) {
    let forward = |rule| format!("def {rule}(**kwargs):\n    native.{rule}(**kwargs)\n");
    let rules = ["cc_binary", "cc_library", "cc_toolchain", "cc_toolchain_suite", "cc_proto_library"];
    let repositories = [
        ("rules_cc", "cc", "defs.bzl", rules.map(forward).concat()),
        ("bazel_skylib", ".", "bzl_library.bzl", "def bzl_library(**kwargs):\n    pass\n".into()),
        ("rules_python", "python", "defs.bzl", ["py_binary", "py_library", "py_test"].map(forward).concat()),
    ];
    let mut rc = format!("startup --output_base={} --max_idle_secs=300\n", t.beside("home/output").display());
    rc += "startup --host_jvm_args=-XX:TieredStopAtLevel=1\n";
    rc += "common --noenable_bzlmod\nbuild --repository_disable_download --spawn_strategy=sandboxed\n";
    // The sandbox would hide this checkout if it lies in /tmp.
    rc += "build --noincompatible_sandbox_hermetic_tmp\n";
    for (name, package, file, text) in repositories {
        t.write(format!("{name}/WORKSPACE"), "");
        t.write(format!("{name}/{package}/BUILD"), "");
        t.write(format!("{name}/{package}/{file}"), text);
        rc += &format!("build --override_repository={name}={}\n", t.path(name).display());
    }
    std::fs::write(t.beside("home/.bazelrc"), rc).unwrap();
}

fn bazel(t: &Bench) {
    let example = Example::new(t, "bazel").with(BAZEL);
    configure(t);
    let _server = Server(t);
    // Bazel follows a link to the compiler and the wrapper does not, so paths may be spelt differently.
    let toolchain = || {
        let without_paths = r#"s|"-B[^"]*"|-B|; s|"gcc": "[^"]*"||; s|-fuse-ld=/[^"]*/||; /^ *"\/.*clang/d"#;
        example.ok(&format!("sed -E '{without_paths}' ~/output/external/local_config_cc/BUILD")).stdout
    };
    example.lacks_device_link("bazel build //:app");
    let plain = toolchain();
    assert!(plain.contains("-Wl,-z,relro,-z,now"));

    example.ok(&snippet("bazel")).says("cudald: device-link: ").says("-sandbox");
    example.registers("bazel-bin/app");
    assert_eq!(toolchain(), plain);
    let first = t.read("bazel/bazel-bin/app");
    example.ok(&format!("rm -f bazel-bin/app\n{}", snippet("bazel"))).says("cudald: device-link: ");
    assert!(t.read("bazel/bazel-bin/app") == first, "another sandbox gives the same bytes");

    example.ok("bazel build --repo_env=CC=clang --nobuild //:app");
    let plain = toolchain();
    example.ok(&snippet("bazel").replace("bazel-gcc", "bazel-clang")).says("cudald: device-link: ");
    example.registers("bazel-bin/app");
    assert_eq!(toolchain(), plain);

    // With no nvcc on the action's PATH, only the declared toolkit can do the device link.
    let declared = format!("{} --incompatible_strict_action_env", snippet("bazel-toolchain"));
    example.ok(&declared).says("cudald: device-link: ");
    example.registers("bazel-bin/app");
    let query = "bazel aquery --extra_toolchains=//toolchain 'mnemonic(CppLink, //:app)'";
    example.ok(query).says("toolchain/cudald").says("toolchain/cuda/bin/nvlink");
}

fn bazel_manual_quotes_the_example(_: &Bench) {
    assert!(text_of("examples/bazel/toolchain/BUILD").contains(&snippet("bazel-inputs")));
}
