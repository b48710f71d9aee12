//! cudald as a parent and as a child: signals, job tokens and limits that it inherits.

use crate::harness::samples::{mains, toolkit_with, vendor};
use crate::harness::{Bench, Test, tests};
use std::io::{BufRead, BufReader, Read};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::Stdio;

pub fn tests() -> Vec<Test> {
    tests![
        a_signal_reaches_the_build_once,
        job_tokens_go_back_on_a_signal: "pip-13.0",
        only_a_rewritten_link_gets_a_tuned_heap,
        ignored_child_signal,
        signal_during_each_step: "pip-13.0 full",
        signal_at_any_moment: "full",
        signal_while_directories_are_made: "strace",
    ]
}

/// The build counts its signals, tidies up for longer than a link would get, and exits with 7.
fn a_signal_reaches_the_build_once(t: &Bench) {
    t.host(
        "build.c",
        "#include <signal.h>\n#include <stdio.h>\n#include <unistd.h>\n\
         static volatile int count; static void note(int signal) { count++; }\n\
         int main(void) { signal(SIGINT, note); signal(SIGTERM, note); puts(\"up\"); fflush(stdout);\n\
         while (!count) usleep(1000); for (int i = 0; i < 13; i++) usleep(100000); printf(\"%d\", count); return 7; }",
    );
    t.ok("gcc build.o -o build");
    let (group, process) = (-1, 1);
    let builds = [(libc::SIGINT, group), (libc::SIGTERM, group), (libc::SIGINT, process)].map(|(signal, whom)| {
        let mut run = t.command("env");
        run.args(["--default-signal", "cudald", "run", "./build"]).process_group(0);
        let mut child = run.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
        let mut output = BufReader::new(child.stdout.take().unwrap());
        output.read_line(&mut String::new()).unwrap();
        // SAFETY: `kill` touches no memory, and the child has not been reaped.
        unsafe { libc::kill(child.id() as i32 * whom, signal) };
        (child, output)
    });
    for (mut child, mut output) in builds {
        let (status, mut count) = (child.wait().unwrap(), String::new());
        output.read_to_string(&mut count).unwrap();
        assert_eq!((status.code(), count.as_str()), (Some(7), "1"));
    }
}

fn job_tokens_go_back_on_a_signal(t: &Bench) {
    t.nvcc("answer twice", "-dc -gencode=arch=compute_80,code=sm_80 -gencode=arch=compute_90,code=sm_90");
    mains(t);
    toolkit_with(t, "nvlink", "read -t 0 <> $work/jobs || touch $work/taken; kill $VICTIM; sleep 60");
    t.write("link", "export VICTIM=$$; exec cudald ld -shared answer.o twice.o $CUDA_LIB/libcudart.so.13");
    t.ok("mkfifo jobs; exec 7<> jobs; printf + >&7
          ! MAKEFLAGS=\"-j2 --jobserver-auth=fifo:$PWD/jobs\" CUDALD_TOOLKIT=toolkit bash link
          [ -e taken ] || [ $(nproc) = 1 ]; read -t 1 -N 1 token <&7");
}

fn ignored_child_signal(t: &Bench) {
    vendor(t);
    let link = "ld -shared answer.o twice.o $CUDA_LIB/libcudart.so.1? -o lib.so";
    t.ok(&format!("env --ignore-signal=CHLD cudald {link}")).rewrite("device-link");
    // The real tool inherits it, as it would without cudald.
    t.ok("cp $(command -v grep) ld.probe");
    let ignored =
        |launcher| t.ok(&format!("env --ignore-signal=CHLD {launcher} ./ld.probe -r SigIgn /proc/self/status")).stdout;
    assert_eq!(ignored("cudald"), ignored(""));
}

fn only_a_rewritten_link_gets_a_tuned_heap(t: &Bench) {
    vendor(t);
    t.ok("mkdir bin; printf '#!/bin/sh\\nenv > seen; exec ld.bfd \"$@\"\\n' > bin/ld; chmod +x bin/*");
    let tunables = |variables: &str, more: &str| {
        let link = "cudald g++ -Bbin main.o answer.o twice.o $CUDART";
        t.ok(&format!("rm -f seen; {variables} {link} {more}; sed -n s/^GLIBC_TUNABLES=//p seen")).stdout
    };
    assert!(tunables("", "").starts_with("glibc.malloc."));
    assert_eq!(tunables("GLIBC_TUNABLES=glibc.malloc.perturb=0", ""), "glibc.malloc.perturb=0\n");
    assert_eq!(tunables("GLIBC_TUNABLES=", ""), "\n");
    t.ok("nvcc -arch=sm_80 -Xcompiler -fPIC -dlink answer.o twice.o -o dlink.o");
    assert_eq!(tunables("", "dlink.o"), "");
}

/// A test run in the background inherits an ignored SIGINT.
const LINK: &str = "exec env --default-signal cudald ld -shared answer.o twice.o $CUDA_LIB/libcudart.so.1? -o lib.so";

/// After a signal, the next link is right and every cache entry is whole.
#[track_caller]
fn recovers(t: &Bench, signal: i32) {
    if signal == libc::SIGKILL {
        t.ok("rm -rf $TMPDIR/*");
    } else {
        assert_eq!(t.ok("find $TMPDIR -mindepth 1").stdout, "", "left by signal {signal}");
    }
    let had_entry = t.sh("ls $HOME/.cache/cudald/*/*.o").code == Some(0);
    let run = t.ok(&format!("({LINK}); cmp lib.so good.so; cudald cache clear"));
    assert_eq!(run.rewrite("device-link")["cache"] == "hit", had_entry);
}

fn signal_during_each_step(t: &Bench) {
    vendor(t);
    t.ok(&format!("({LINK}); mv lib.so good.so; cudald cache clear"));
    // The stand-in leaves a grandchild, signals the cudald above it, and waits.
    let stall = "sleep 600 & echo $$ $! > $work/children; kill -$SIGNAL $VICTIM; wait";
    for (program, engine) in [("nvlink", "direct"), ("fatbinary", "nvcc"), ("nvlink", "nvcc")] {
        t.ok("rm -rf toolkit");
        toolkit_with(t, program, stall);
        for signal in [libc::SIGINT, libc::SIGTERM] {
            let script =
                format!("export VICTIM=$$ SIGNAL={signal} CUDALD_TOOLKIT=toolkit CUDALD_ENGINE={engine}; {LINK}");
            assert_eq!(t.command("bash").args(["-c", &script]).status().unwrap().signal(), Some(signal));
            t.ok("for child in $(cat children); do ! grep -s '^State:.[RS]' /proc/$child/status || exit 1; done");
            recovers(t, signal);
        }
    }
}

/// The delays only spread the signals over a link; any outcome must be clean.
fn signal_at_any_moment(t: &Bench) {
    vendor(t);
    let start = std::time::Instant::now();
    t.ok(&format!("({LINK}); mv lib.so good.so"));
    let duration = start.elapsed();
    t.ok("cudald cache clear");
    for step in 0..24 {
        let signal = [libc::SIGINT, libc::SIGTERM, libc::SIGKILL][step as usize % 3];
        let child = t.command("bash").args(["-c", LINK]).stderr(Stdio::piped()).spawn().unwrap();
        std::thread::sleep(duration * step / 24);
        // SAFETY: `kill` touches no memory, and the child has not been reaped.
        unsafe { libc::kill(child.id() as i32, signal) };
        // The real linker outlives SIGKILL, and holds the pipe for as long as it may touch the output.
        let status = child.wait_with_output().unwrap().status;
        assert!(status.success() || status.signal() == Some(signal), "{status}");
        // Helpers outlive SIGKILL for a moment.
        while t.sh("grep -qsa \"TMPDIR=\\.\" $(find /proc/[0-9]*/cwd -maxdepth 0 -lname \"$TMPDIR/*\" -printf '%h/environ ') /dev/null").code == Some(0) {
            assert_eq!(signal, libc::SIGKILL, "a child outlived signal {signal}");
        }
        recovers(t, signal);
    }
}

/// strace gives the main thread time to go on between the clean-up and the end of the process.
fn signal_while_directories_are_made(t: &Bench) {
    vendor(t);
    t.ok("mkdir vendor; gcc -shared answer.o -o vendor/lib.so; python3 -m zipfile -c vendor-1-py3-none-any.whl vendor");
    let link = "ld -shared answer.o twice.o $CUDA_LIB/libcudart.so.1?";
    for (command, depth) in [(link, 1), ("check vendor-1-py3-none-any.whl", 2)] {
        t.sh(&format!(
            "strace -D -f -b execve -o /dev/null -e 'inject=?mkdir,mkdirat:delay_enter=100ms:delay_exit=100ms' \
                 -e inject=tgkill:delay_enter=1500ms cudald {command} &
             while [ -z \"$(find $TMPDIR -mindepth {depth})\" ] && kill -0 $!; do sleep 0.01; done; kill $!; wait"
        ));
        assert_eq!(t.ok("find $TMPDIR -mindepth 1").stdout, "", "left by {command}");
    }
}
