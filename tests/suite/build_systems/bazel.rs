//! `examples/bazel`. Bazel is slow to start, so one test does it all with one server.

use crate::harness::example::{Example, snippet};
use crate::harness::{Bench, Test, tests};

pub fn tests() -> Vec<Test> {
    tests![bazel: "bazel make clang conda-12.8 pip-13.0 conda-13.2"]
}

const BAZEL: &str = "export JAVA_HOME=$TOOLKITS/bazel/lib/jvm PATH=$PATH:$TOOLKITS/bazel/bin";

/// Ends the server, also when the test fails.
struct Server<'a>(&'a Bench);

impl Drop for Server<'_> {
    fn drop(&mut self) {
        self.0.sh(&format!("{BAZEL}; cd bazel; bazel shutdown; chmod -R u+w ~"));
    }
}

/// Replaces the modules that Bazel would download, and insists on the sandbox.
fn configure(t: &Bench) {
    let mut rc = format!("startup --output_base={} --max_idle_secs=300\n", t.beside("home/output").display());
    rc += "startup --host_jvm_args=-XX:TieredStopAtLevel=1\nbuild --spawn_strategy=sandboxed\n";
    // The sandbox would hide this checkout if it lies in /tmp.
    rc += "build --noincompatible_sandbox_hermetic_tmp\n";
    t.ok("mkdir modules; cp -R $TOOLKITS/bazel/share/bazel/install/*/platforms modules");
    rc += &t.ok("$PROJECT/tests/suite/build_systems/bazel-modules $PWD/modules").stdout;
    std::fs::write(t.beside("home/.bazelrc"), rc).unwrap();
}

fn bazel(t: &Bench) {
    let example = Example::new(t, "bazel").with(BAZEL);
    configure(t);
    let _server = Server(t);
    // Bazel follows a link to the compiler and the wrapper does not, so paths may be spelt differently.
    let toolchain = || {
        let without_paths = r#"s|"-B[^"]*"|-B|; s|"gcc": "[^"]*"||; s|-fuse-ld=/[^"]*/||; /^ *"\/.*clang/d"#;
        example.ok(&format!("sed -E '{without_paths}' ~/output/external/*local_config_cc/BUILD")).stdout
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

    for (toolkit, version) in [("$CUDA", "12.8"), ("$TOOLKITS/conda-13.2", "13.2")] {
        example.ok(&format!("CUDA={toolkit}\n{}", snippet("bazel-setting"))).says(&format!("with CUDA {version}"));
    }
    shows_what_would_change(t, &example);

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

    // The sandbox only links to the inputs, which leaves their neighbours in reach. A copy has none.
    // Each is a change of toolkit for Bazel, which must link again.
    for toolkit in ["$TOOLKITS/pip-13.0/nvidia/cu13", "$CUDA"] {
        let inputs = "bazel cquery --output=files //toolchain:linker_files | sed -n s,^toolchain/cuda/,,p";
        example.ok(&format!(
            "rm -r toolchain/cuda; ln -s {toolkit} toolchain/cuda; {inputs} >../inputs
            rm toolchain/cuda; mkdir toolchain/cuda; tar -chC {toolkit} -T ../inputs | tar -xC toolchain/cuda"
        ));
        let run = t.sh(&format!(
            "cd bazel; {BAZEL}; bazel build --extra_toolchains=//toolchain --incompatible_strict_action_env //:app"
        ));
        run.says("cudald: device-link: ").check(run.code == Some(0), "it should succeed");
        example.registers("bazel-bin/app");
    }
}

fn shows_what_would_change(t: &Bench, example: &Example) {
    example.ok(&snippet("bazel-log"));
    t.ok("grep -c '\"device-link\"' ~/cudald-log/links.jsonl").says("1\n");

    // The plain link fails here, and so must these.
    let audit = snippet("bazel-audit");
    let with = |name| format!("{} --action_env={name}", audit.replace("cudald run --audit --", &format!("{name}=1")));
    let (each_link, dry_run) = (with("CUDALD_AUDIT"), with("CUDALD_DRY_RUN"));
    for (command, report) in [(audit, "would mend 1"), (each_link, "cudald: audit: "), (dry_run, "# device-link: ")] {
        let run = t.fails(&format!("cd bazel; {BAZEL}; {command}"));
        run.says(report).says("ld returned 1").does_not_say("was not created");
    }
}
