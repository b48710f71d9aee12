//! The output of `nvcc -dlink` appears as nvcc would write it, whole or not at all.

use crate::harness::samples::script;
use crate::harness::{Bench, Test, tests};

pub fn tests() -> Vec<Test> {
    tests![side_files_appear, what_was_there_is_treated_alike: "full", a_failed_write_leaves_no_output: "full"]
}

const LINK: &str = "nvcc -arch=sm_80 -dlink ../answer.o ../twice.o";

/// Runs `script` in an empty directory with nvcc as `$NVCC`, and twice with cudald, the second time
/// from the cache. All must end alike, and leave the same files.
#[track_caller]
fn ends_alike(t: &Bench, script: &str) -> String {
    let outcome = |prefix: &str| {
        let script = script.replace("$NVCC", &format!("{prefix} {LINK}"));
        let listing =
            "find . -mindepth 1 -printf '%p %y %m %n\\n' | sort; find . -name '*.o' -type f | sort | xargs -r cksum";
        t.ok(&format!("rm -rf out; mkdir out; cd out; ({script}) 2> /dev/null || echo failed; {listing}")).stdout
    };
    let plain = outcome("");
    assert_eq!([outcome("cudald"), outcome("cudald")], [&*plain, &*plain], "{script}");
    plain
}

fn side_files_appear(t: &Bench) {
    t.rdc("answer twice");
    for (flags, file) in [("-fstack-usage", "d.su"), ("-MD", "d.d"), ("-Wa,-a=listing", "listing")] {
        let flags = flags.replace(',', "\\\\,");
        assert!(ends_alike(t, &format!("$NVCC -Xcompiler {flags} -o d.o")).contains(file));
    }
    assert!(ends_alike(t, "DEPENDENCIES_OUTPUT=deps $NVCC -o d.o").contains("deps"));
}

fn what_was_there_is_treated_alike(t: &Bench) {
    t.rdc("answer twice");
    for before in [
        "umask 027",
        "echo old > d.o; chmod 700 d.o; ln d.o twin.o",
        ": > d.o; chmod 700 d.o; ln d.o twin.o",
        "echo old > target.o; ln -s target.o d.o",
        "ln -s absent.o d.o",
        "mkdir d.o",
    ] {
        ends_alike(t, &format!("{before}; $NVCC -o d.o"));
    }
    assert!(ends_alike(t, "$NVCC -o absent/d.o").starts_with("failed"));
}

/// Writes to the output's directory stop halfway, for want of space.
fn a_failed_write_leaves_no_output(t: &Bench) {
    t.rdc("answer twice");
    t.host(
        "full.c",
        r#"#include <errno.h>
        #include <stdio.h>
        #include <string.h>
        #include <sys/syscall.h>
        #include <unistd.h>
        ssize_t copy_file_range(int from, void *start, int to, void *end, size_t size, unsigned flags) {
          char link[32], path[4096] = "";
          sprintf(link, "/proc/self/fd/%d", to);
          int is_full = readlink(link, path, sizeof path - 1) > 0 && strstr(path, "/out/");
          ssize_t copied = syscall(SYS_copy_file_range, from, start, to, end, is_full ? 100 : size, flags);
          if (!is_full) return copied;
          errno = ENOSPC;
          return -1;
        }"#,
    );
    script(t, "tools/as", "case $* in *d.o*) echo 'No space left' >&2; exit 1; esac; exec /usr/bin/as \"$@\"");
    t.ok("gcc -shared full.o -o full.so; mkdir out");
    let link =
        format!("cd out; PATH=$PWD/../tools:$PATH LD_PRELOAD=$PWD/../full.so CUDALD_TRACE=debug cudald {LINK} -o d.o");
    t.fails(&link).says("cannot write d.o").says("No space left");
    assert_eq!(t.ok("ls -A out").stdout, "");
}
