//! The cache of device links.

use crate::harness::samples::{compile_answer, toolkit_with, vendor};
use crate::harness::{Bench, Run, Test, tests};

pub fn tests() -> Vec<Test> {
    tests![
        host_edits_and_other_programs_hit,
        an_edited_kernel_misses,
        another_toolkit_misses: "conda-12.8 conda-13.2",
        output_does_not_depend_on_the_cache,
        entries_are_private_on_any_file_system,
        damaged_entries_are_made_again,
        least_recently_used_goes_first: "full",
        deleting_the_cache_breaks_no_link,
        unusable_cache_or_log: "full",
        full_disk,
        other_users_files_are_not_used: "full",
        links_at_once: "pip-13.0 full",
        a_new_architecture_redoes_no_other: "full",
        a_second_architecture_gives_nvccs_bytes: "conda-12.8 conda-13.2",
        a_library_and_a_program_share_cubins: "full",
        cubins_count_towards_the_limit: "full",
    ]
}

const LINK: &str = "cudald g++ main.o libvendor.a $CUDART";
const ENTRIES: &str = "$HOME/.cache/cudald/device-links-1";

#[track_caller]
fn outcome(t: &Bench, script: &str) -> String {
    t.ok(script).rewrite("device-link")["cache"].as_str().unwrap().to_owned()
}

fn host_edits_and_other_programs_hit(t: &Bench) {
    vendor(t);
    compile_answer(t, "", "int edit() { return 1; }");
    assert_eq!(outcome(t, LINK), "miss");
    compile_answer(t, "", "int edit() { return 2; }");
    assert_eq!(outcome(t, LINK), "hit");
    assert_eq!(
        outcome(t, "mkdir other; cd other; cudald g++ ../twice.o ../main.o ../answer.o $CUDART -o ../app"),
        "hit"
    );
    t.load("app").expect("answer", "sm_80");
}

/// An entry is the link's own temporary file, or a copy if that lies on another file system.
fn entries_are_private_on_any_file_system(t: &Bench) {
    vendor(t);
    let elsewhere = tempfile::tempdir_in("/dev/shm").unwrap();
    for temporary in ["$TMPDIR", elsewhere.path().to_str().unwrap()] {
        let link = format!("umask 0; TMPDIR={temporary} {LINK}");
        assert_eq!(outcome(t, &format!("cudald cache clear; {link} -o first")), "miss");
        assert_eq!(t.ok(&format!("stat -c '%a %h' {ENTRIES}/*.o")).stdout, "600 1\n");
        assert_eq!(outcome(t, &format!("{link} -o app; cmp first app")), "hit");
    }
    t.load("app").expect("answer", "sm_80");
}

/// The module keeps its id, and here even its time.
fn an_edited_kernel_misses(t: &Bench) {
    vendor(t);
    for start in [1, 2] {
        compile_answer(t, &format!("-DSTART={start}"), "");
        assert_eq!(outcome(t, &format!("touch -d 2020-01-01 libvendor.a; {LINK} -o app")), "miss");
        t.load("app");
        t.ok(&format!("cp ../record/1.fatbin {start}.fatbin"));
    }
    assert!(t.read("1.fatbin") != t.read("2.fatbin"));
}

fn another_toolkit_misses(t: &Bench) {
    vendor(t);
    for expected in ["miss", "hit"] {
        for toolkit in ["conda-12.8", "conda-13.2"] {
            assert_eq!(outcome(t, &format!("CUDALD_TOOLKIT=$TOOLKITS/{toolkit} {LINK}")), expected);
        }
    }
}

fn output_does_not_depend_on_the_cache(t: &Bench) {
    vendor(t);
    t.ok(&format!("{LINK} -o cold; {LINK} -o warm; env -u HOME TMPDIR=. {LINK} -o none; cmp cold warm; cmp cold none"));
}

fn damaged_entries_are_made_again(t: &Bench) {
    vendor(t);
    t.ok(&format!("{LINK} -o good"));
    let flip = "printf x | dd of=$entry bs=1 seek=3000 conv=notrunc";
    for damage in [
        flip,
        "truncate -s 100 $entry",
        ": > $entry",
        "rm $entry; ln -s $PWD/main.o $entry",
        "rm $entry; mkfifo $entry",
    ] {
        assert_eq!(outcome(t, &format!("entry=$(echo {ENTRIES}/*.o); {damage}; {LINK} -o app; cmp app good")), "miss");
        assert_eq!(outcome(t, LINK), "hit", "after {damage}");
    }
}

/// Makes three objects whose device links are of one size, and returns a limit that fits two.
/// Their cubins are too large a share of that to be stored.
fn three_modules(t: &Bench) -> String {
    for name in ["a", "b", "c"] {
        let source =
            format!("__device__ int table[50000] = {{1}}; __global__ void {name}(int *i) {{ *i = table[*i]; }}");
        t.nvcc_text(name, &(source + "int main() {}"), "-dc -arch=sm_80");
    }
    let size =
        t.ok(&format!("cudald g++ a.o $CUDART; stat -c %s {ENTRIES}/*.o; cudald cache clear > /dev/null")).stdout;
    format!("CUDALD_CACHE_SIZE={}", size.trim().parse::<u64>().unwrap() * 5 / 2)
}

fn least_recently_used_goes_first(t: &Bench) {
    let limit = three_modules(t);
    let outcomes =
        ["a", "b", "a", "c", "a", "b"].map(|name| outcome(t, &format!("{limit} cudald g++ {name}.o $CUDART")));
    assert_eq!(outcomes, ["miss", "miss", "hit", "miss", "hit", "miss"]);
    t.ok("cudald cache").says("entries    2");
}

/// The linker here deletes the cached files before it opens its inputs.
fn deleting_the_cache_breaks_no_link(t: &Bench) {
    vendor(t);
    t.write("slow/ld", "#!/bin/sh\ncase $* in *dlink.o*) rm -r ~/.cache/cudald/*-1; esac; exec /usr/bin/ld \"$@\"");
    t.ok("chmod +x slow/ld");
    for expected in ["miss", "hit"] {
        assert_eq!(outcome(t, &format!("{LINK} -Bslow -o app; [ ! -e {ENTRIES} ]")), expected);
        t.load("app").expect("answer", "sm_80");
        t.ok(LINK);
    }
}

fn unusable_cache_or_log(t: &Bench) {
    vendor(t);
    t.ok(&format!("{LINK} -o good; touch file; mkfifo pipe; printf '{{\"cut' > cut"));
    let caches = ["-u HOME", "HOME=/nonexistent/../dev/null", "CUDALD_CACHE_DIR=file", "CUDALD_CACHE_DIR=/proc/x"];
    for setting in caches.into_iter().chain(["CUDALD_CACHE_SIZE=1", "TMPDIR=/nonexistent"]) {
        let run = t.ok(&format!("rm -f app; env {setting} {LINK} -o app; cmp app good"));
        run.applies("device-link").does_not_say("warning");
    }
    for log in ["/dev/full", "file/log", "."] {
        t.ok(&format!("rm app; CUDALD_LOG={log} {LINK} -o app; cmp app good")).says("cannot write the log");
    }
    t.ok(&format!("CUDALD_LOG=pipe {LINK}; CUDALD_LOG=cut {LINK}; tail -1 cut > $CUDALD_LOG")).applies("device-link");
}

/// Writes to the cache and the log stop halfway, for want of space.
fn full_disk(t: &Bench) {
    vendor(t);
    t.host(
        "full.c",
        r#"#include <errno.h>
        #include <stdio.h>
        #include <string.h>
        #include <sys/syscall.h>
        #include <unistd.h>
        ssize_t write(int fd, const void *data, size_t size) {
          char link[32], path[4096] = "";
          sprintf(link, "/proc/self/fd/%d", fd);
          if (readlink(link, path, sizeof path - 1) < 0 || !strstr(path, "/full/")) return syscall(SYS_write, fd, data, size);
          syscall(SYS_write, fd, data, size / 2);
          errno = ENOSPC;
          return -1;
        }"#,
    );
    t.ok(&format!("gcc -shared full.o -o full.so; mkdir full; {LINK} -o good"));
    let run =
        t.ok(&format!("LD_PRELOAD=$PWD/full.so CUDALD_CACHE_DIR=full CUDALD_LOG=full/log {LINK} -o app; cmp app good"));
    run.says("cannot write the log").says("No space left");
    assert_eq!(t.ok("ls full/device-links-1; cat full/log").stdout, "counters\n");
}

fn other_users_files_are_not_used(t: &Bench) {
    vendor(t);
    t.ok(&format!("{LINK} -o good; [ $(stat -c %a {ENTRIES}) = 700 ]"));
    // Anyone could have put files into these.
    t.ok("chmod 777 $HOME/.cache/cudald/*");
    let link = format!("{LINK} -o app; cmp app good");
    assert!(outcome(t, &link).contains("other users can write"));
    // Only root can give them away.
    if t.sh("chown -R 12345 $HOME/.cache/cudald/*").code == Some(0) {
        assert!(outcome(t, &format!("chmod 755 $HOME/.cache/cudald/*; {link}")).contains("other users can write"));
    }
}

fn links_at_once(t: &Bench) {
    vendor(t);
    toolkit_with(t, "nvlink", "echo >> $work/runs; exec $real \"$@\"");
    let run = t.ok(&format!(
        "seq 64 | CUDALD_TOOLKIT=toolkit xargs -P64 -I@ {LINK} -o app@; sha256sum app* | cut -c1-64 | uniq | wc -l"
    ));
    assert_eq!((run.stdout.trim(), run.log.len()), ("1", 64));
    assert_eq!(t.read("runs"), b"\n");
    t.ok("cudald cache").says("hits       63").says("misses     1");
    t.load("app64").expect("answer", "sm_80");
    assert_eq!(t.ok(&format!("ls {ENTRIES} | grep -vc counters")).stdout.trim(), "1");
}

fn gencode(numbers: &[u32]) -> String {
    numbers.iter().map(|number| format!(" -gencode=arch=compute_{number},code=sm_{number}")).collect()
}

/// Compiles `k.o` in place for these architectures, and returns their flags.
fn compile_for(t: &Bench, numbers: &[u32]) -> String {
    t.write("k.cu", "extern \"C\" __global__ void k() {} int main() { k<<<1, 1>>>(); }");
    t.ok(&format!("nvcc -dc {} k.cu", gencode(numbers)));
    gencode(numbers)
}

fn cubins_reused(traced: &Run) -> usize {
    traced.stderr.lines().filter(|line| line.contains("cache: reusing") && line.ends_with(".cubin")).count()
}

fn a_new_architecture_redoes_no_other(t: &Bench) {
    compile_for(t, &[80, 90]);
    t.ok("cudald g++ k.o $CUDART");
    compile_for(t, &[80, 86, 90]);
    assert_eq!(t.ok("cudald g++ k.o $CUDART -o app").rewrite("device-link")["cubins_reused"], 2);
    t.ok("env -u HOME cudald g++ k.o $CUDART -o cold; cmp app cold");
    t.load("app").expect("k", "sm_80 sm_86 sm_90");
}

/// With a second one nvcc adds an option, which CUDA 13 records in every cubin.
fn a_second_architecture_gives_nvccs_bytes(t: &Bench) {
    let flags = compile_for(t, &[80, 90]);
    for (toolkit, reused) in [("conda-12.8", 1), ("conda-13.2", 0)] {
        let nvcc = format!("$TOOLKITS/{toolkit}/bin/nvcc -dlink k.o");
        t.ok(&format!("cudald {nvcc} {}; {nvcc} {flags} -o plain.o", gencode(&[80])));
        let run = t.ok(&format!("CUDALD_TRACE=debug cudald {nvcc} {flags} -o ours.o; cmp plain.o ours.o"));
        assert_eq!(cubins_reused(&run), reused, "{toolkit}");
    }
}

fn a_library_and_a_program_share_cubins(t: &Bench) {
    t.rdc("answer twice");
    let link = "nvcc -arch=sm_80 -dlink answer.o twice.o";
    t.ok(&format!("cudald {link}; {link} -Xcompiler -fPIC -o plain.o"));
    let run = t.ok(&format!("CUDALD_TRACE=debug cudald {link} -Xcompiler -fPIC -o ours.o; cmp plain.o ours.o"));
    assert_eq!(cubins_reused(&run), 1);
}

fn cubins_count_towards_the_limit(t: &Bench) {
    vendor(t);
    let files = "ls ~/.cache/cudald/intermediates-1 | wc -l";
    assert_eq!(t.ok(&format!("{LINK}; {files}")).stdout, "5\n", "two answers, a cubin, a stub and a record");
    assert_eq!(t.ok(&format!("rm {ENTRIES}/*.o; CUDALD_CACHE_SIZE=1 {LINK}; {files}")).stdout, "0\n");
    assert_eq!(t.ok(&format!("{LINK}; cudald cache clear > /dev/null; {files}")).stdout, "0\n");
}
