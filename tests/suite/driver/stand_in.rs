//! A caller cannot tell cudald from the tool that it stands in for.

use super::compilers::{INPUTS, mends};
use crate::harness::samples::{plain_program, script, vendor};
use crate::harness::{Bench, Test, tests};
use std::os::unix::process::ExitStatusExt;

pub fn tests() -> Vec<Test> {
    tests![
        compiles_and_probes_are_the_tools_own: "clang ld.gold",
        arguments_and_descriptors_arrive,
        status_and_signal_are_the_tools_own,
        the_tool_takes_over_the_process,
        never_finds_itself: "full",
        wrappers_that_call_back_reach_the_real_tool,
        endless_wrappers_are_named,
        ccache_links_in_either_order: "ccache",
        missing_tools_are_named,
        files_do_not_hide_commands_or_tools,
    ]
}

fn compiles_and_probes_are_the_tools_own(t: &Bench) {
    plain_program(t);
    t.write("bad.c", "int main(void) { return missing(); }");
    let for_drivers = "--version; -v; --help; -dumpmachine; -print-search-dirs; -print-prog-name=ld; -E plain.c; \
        -S plain.c -o -; -MM plain.c; -c bad.c; -Wl,--version; plain.o -Wl,--version; plain.o -v; absent.o; --absurd; ";
    let for_linkers = "--version; -v; -V; --help; --verbose; absent.o; --absurd; ";
    for (tools, lines) in [(["gcc", "clang"], for_drivers), (["ld", "ld.gold"], for_linkers)] {
        for (tool, args) in tools.iter().flat_map(|tool| lines.split("; ").map(move |args| (tool, args))) {
            let [plain, through] = ["", "cudald"].map(|way| {
                let run = t.sh(&format!("{way} {tool} {args} 2>&1 | sed -E 's/cc[[:alnum:]]{{6}}[.]//g'"));
                (run.code, run.stdout)
            });
            assert_eq!(through, plain, "{tool} {args}");
        }
    }
}

fn arguments_and_descriptors_arrive(t: &Bench) {
    for tool in ["gcc", "ld.bfd"] {
        let report = "printf '[%s]' \"$@\"; cat; echo three >&3; ls /proc/$$/fd; grep SigIgn /proc/$$/status";
        script(t, tool, &format!("[ $1 = --version ] && exit; {report}"));
        for args in ["-c a.c", "a.o '' 'b c' $'\\xff\\n' @absent -lm"] {
            t.ok(&format!("echo in | ./{tool} {args} >plain 3>&1; echo in | cudald ./{tool} {args} >through 3>&1"));
            t.ok("diff -a plain through; grep -aq three through");
        }
    }
}

/// Without a home directory, cudald has temporary files and must outlive the tool.
fn status_and_signal_are_the_tools_own(t: &Bench) {
    vendor(t);
    let runtime = t.cuda.shared_runtime();
    for (ending, code, signal) in
        [("exit 7", Some(7), None), ("kill -TERM $$", None, Some(15)), ("kill -KILL $$", None, Some(9))]
    {
        for start in [&["./driver"][..], &["./ld.bfd"], &["run", "./driver"]] {
            script(t, start[start.len() - 1], ending);
            for has_home in [true, false] {
                let mut command = t.command("cudald");
                command.args(start).args(["-shared", "main.o", "libvendor.a"]).arg(&runtime);
                command.envs((!has_home).then_some(("HOME", "/dev/null")));
                // Without a home directory, `run` would leave its shims in a directory that is not the test's.
                if has_home || start.len() == 1 {
                    let status = command.output().unwrap().status;
                    assert_eq!((status.code(), status.signal()), (code, signal), "{start:?}: {ending}");
                }
            }
        }
    }
}

fn the_tool_takes_over_the_process(t: &Bench) {
    for tool in ["gcc", "ld", "mpicc"] {
        script(t, tool, "echo $$");
        t.ok(&format!("cudald ./{tool} a.o >pid & wait $!; [ $(cat pid) = $! ]"));
    }
}

fn never_finds_itself(t: &Bench) {
    vendor(t);
    t.ok(
        "cudald install-shims one; cudald install-shims two; mkdir copies; cp one/gcc copies; ln copies/gcc copies/ld",
    );
    let shims = "$PWD/one:$PWD/copies:$PWD/two";
    for start in ["gcc", "one/gcc", "cudald two/gcc", "cudald cudald gcc", "cudald", "cudald run -- cudald-cc"] {
        mends(t, &format!("PATH={shims}:$PATH {start} {INPUTS}"));
    }
    for tool in ["gcc", "ld"] {
        let run = t.fails(&format!("PATH={shims} {tool} main.o"));
        run.says(&format!("cannot find the real {tool} on PATH")).check(run.code == Some(127), "as in the shell");
    }
}

/// Wrappers named `cc` that run cudald, as a script and as a program.
fn wrappers(t: &Bench) {
    let cudald = t.beside("bin/cudald");
    script(t, "script/cc", &format!("exec {} cc \"$@\"", cudald.display()));
    let source =
        format!("#include <unistd.h>\nint main(int n, char **argv) {{ argv[0] = \"cc\"; execv({cudald:?}, argv); }}");
    t.write("wrapper.c", source);
    t.ok("mkdir program; gcc wrapper.c -o program/cc");
}

fn wrappers_that_call_back_reach_the_real_tool(t: &Bench) {
    vendor(t);
    wrappers(t);
    for dir in ["script", "program"] {
        mends(t, &format!("PATH=$PWD/{dir}:$PATH timeout 300 cc {INPUTS}"));
    }
}

fn endless_wrappers_are_named(t: &Bench) {
    wrappers(t);
    for dir in ["script", "program"] {
        t.fails(&format!("timeout 300 env PATH=$PWD/{dir} cc -c a.c")).says(&format!("{dir}/cc keeps calling cudald"));
    }
}

fn ccache_links_in_either_order(t: &Bench) {
    vendor(t);
    plain_program(t);
    t.ok("cudald install-shims shims; mkdir masks; ln -s $(command -v ccache) masks/gcc");
    for order in ["$PWD/shims:$PWD/masks", "$PWD/masks:$PWD/shims"] {
        mends(t, &format!("PATH={order}:$PATH gcc {INPUTS}"));
        let twice =
            format!("ccache -Cz; for _ in 1 2; do PATH={order}:$PATH gcc -c plain.c; done; ccache --print-stats");
        t.ok(&twice).says("direct_cache_hit\t1");
    }
}

fn missing_tools_are_named(t: &Bench) {
    t.fails("cudald gcc-0 a.o").says("cannot find the real gcc-0 on PATH");
    t.fails("cudald /no/gcc a.o").says("cannot run /no/gcc");
    t.fails("cudald chekc app").says("chekc is not a command of cudald");
}

fn files_do_not_hide_commands_or_tools(t: &Bench) {
    plain_program(t);
    t.ok("touch run env gcc; cp plain.o object");
    t.ok("cudald run -- cudald gcc plain.o; cudald object").says("saw 1 link");
    t.ok("cudald env").says("export COMPILER_PATH=");
}
