//! Every form of an nvcc line that builds have gets the engine, the cache, and nvcc's bytes.

use super::same_as_nvccs;
use crate::harness::samples::sass;
use crate::harness::{Bench, Test, full_only, on_each_toolkit, test, tests};

pub fn tests() -> Vec<Test> {
    let mut all = tests![
        threads_from_anywhere: "conda-12.8",
        compression: "conda-13.2",
        flags_that_a_makefile_shares_with_its_compiles: "full",
        hundreds_of_objects_in_a_host_link: "full",
        nvcc_does_what_the_engine_cannot: "full",
    ];
    all.extend(full_only(on_each_toolkit("hundreds_of_objects", hundreds_of_objects)));
    all.push(test("hundreds_of_objects::pip-13.5", hundreds_of_objects).needs("pip-13.5"));
    all
}

/// Compiles two modules for `archs`, and returns the start of their device link.
fn modules(t: &Bench, archs: &str) -> String {
    t.nvcc("answer twice", &format!("-dc {}", sass(archs)));
    format!("nvcc -dlink {}", sass(archs))
}

#[track_caller]
fn is_served(t: &Bench, variables: &str, line: &str) {
    t.ok("cudald cache clear");
    same_as_nvccs(t, variables, line).says("cache: miss").does_not_say("nvcc does the device link");
    let again = format!("{variables} CUDALD_TRACE=debug cudald {line} -o dlink.o; cmp plain.o dlink.o");
    t.ok(&again).says("cache: hit").does_not_say("nvlink -").does_not_say("warning");
}

/// Copies `from` to so many long names that nvcc hands nvlink a file of options.
fn copies(t: &Bench, from: &str) -> &'static str {
    t.ok(&format!("mkdir many; for n in $(seq 200); do cp {from} \"many/a long name $(printf %060d $n).o\"; done"));
    "$PWD/many/*.o"
}

fn hundreds_of_objects(t: &Bench) {
    let link = modules(t, "80 90");
    t.host("host.c", "");
    let line = format!("{link} -t0 -Xfatbin -compress-all answer.o {} twice.o", copies(t, "host.o"));
    t.ok(&format!("{} -dryrun", line.replace("-t0", ""))).says("nvlink -optf");
    is_served(t, "", &line);
    assert_eq!(t.ok("ls | grep -v '[.][co]$'").stdout, "many\n", "no temporary file stays");
}

fn hundreds_of_objects_in_a_host_link(t: &Bench) {
    t.host("main.c", "int main() { return 0; }");
    t.nvcc_text(
        "clone",
        "extern \"C\" __global__ void k00000() {}",
        "-dc -gencode=arch=compute_80,code=sm_80 --no-compress",
    );
    let template = t.read("clone.o");
    let id = t.ok("objcopy -O binary -j __nv_module_id clone.o id; tr -d '\\0' < id").stdout;
    for number in 0..900 {
        let mut copy = template.clone();
        for (old, new) in [("k00000", format!("k{number:05}")), (&id[1..9], format!("{number:08}"))] {
            memchr::memmem::find_iter(&template, old)
                .for_each(|at| copy[at..][..new.len()].copy_from_slice(new.as_bytes()));
        }
        t.write(format!("k{number}.o"), copy);
    }
    let run = t.ok("cudald g++ main.o k*.o $CUDART -o app");
    assert_eq!(run.rewrite("device-link")["engine"], "direct");
    t.load("app").expect("k00000 k00899", "sm_80");
}

fn threads_from_anywhere(t: &Bench) {
    let link = modules(t, "80 90");
    t.write("objects", "answer.o twice.o");
    t.write("threads", "--threads 4");
    for (variables, flags) in
        [("", "-t0"), ("", "-optf threads"), ("NVCC_APPEND_FLAGS=-t2", ""), ("NVCC_PREPEND_FLAGS='--threads 0'", "")]
    {
        is_served(t, variables, &format!("{link} {flags} --options-file objects"));
    }
}

fn compression(t: &Bench) {
    let link = modules(t, "80 100");
    for flags in
        ["-Xfatbin -compress-all", "-Xfatbin -compress-all -compress-mode=size", "-compress-mode=none", "--no-compress"]
    {
        is_served(t, "", &format!("{link} {flags} answer.o twice.o"));
    }
}

fn flags_that_a_makefile_shares_with_its_compiles(t: &Bench) {
    let link = modules(t, "80 90");
    let flags = "-O3 -std=c++17 -MMD -MP -lineinfo -Xptxas -maxrregcount=96 --expt-extended-lambda -ccbin g++ \
        --compiler-options '-fPIC -fvisibility=hidden' -Xcompiler -Wall,-Wextra,-Wno-unused-parameter,-march=native,-fuse-ld=bfd,-static-libgcc";
    is_served(t, "", &format!("{link} {flags} answer.o twice.o"));
    t.ok(&format!("mkdir plain ours; {link} -odir plain answer.o twice.o"));
    t.ok(&format!("CUDALD_TRACE=debug cudald {link} -odir ours answer.o twice.o; diff -r plain ours"))
        .says("cache: miss");
}

fn nvcc_does_what_the_engine_cannot(t: &Bench) {
    let link = modules(t, "80") + " answer.o twice.o";
    for (variables, flags) in [("CUDALD_ENGINE=nvcc", ""), ("", "-Xnvlink -time=times"), ("", "-keep"), ("", "-r")] {
        t.ok(&format!("{link} {flags} -o dlink.o; mv dlink.o plain.o; ls > files"));
        let run = t.ok(&format!(
            "{variables} cudald {link} {flags} -o dlink.o; cmp plain.o dlink.o; rm dlink.o; ls | diff - files"
        ));
        run.check(run.stderr.is_empty(), "it should be silent");
    }
}
