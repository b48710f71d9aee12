//! The cache's key holds all that a device link depends on.

use super::same_as_nvccs;
use crate::harness::samples::{sass, script, toolkit_with};
use crate::harness::{Bench, Test, full_only, on_each_toolkit, test, tests};
use std::collections::BTreeSet;

pub fn tests() -> Vec<Test> {
    let mut all = tests![
        a_library_that_appears_earlier_on_the_path: "full",
        another_libnvvm: "conda-12.8",
        the_compilers_programs_and_headers: "full",
        answers_last_while_their_files_do: "full",
        another_build_of_cudald: "full",
        an_input_that_changes_meanwhile_is_not_stored,
        an_edit_for_one_architecture_redoes_no_other: "full",
        concatenated_entries: "pip-13.5",
    ];
    all.push(test("every_spelling_of_a_library", every_spelling_of_a_library).needs("conda-13.2 strace"));
    let of_lto = on_each_toolkit("every_file_of_an_lto_link", every_file_of_an_lto_link);
    // PyPI's nvcc cannot do this link.
    all.extend(full_only(of_lto).into_iter().skip(1).map(|test| test.needs("strace")));
    all
}

const LINK: &str = "nvcc -arch=sm_80 -dlink answer.o";

/// Compiles `twice.o` so that it multiplies by `factor`.
fn twice(t: &Bench, factor: u32, flags: &str) {
    t.write("twice.cu", format!("__device__ int twice(int x) {{ return {factor} * x; }}"));
    t.ok(&format!("nvcc -dc {flags} twice.cu"));
}

/// The files that `program` reads in `command`, without the system's libraries and temporary files.
/// `None` if it does not run.
fn files_read_by(t: &Bench, program: &str, command: &str) -> Option<BTreeSet<String>> {
    let traces = t.ok(&format!(
        "rm -rf traces; mkdir traces; strace -ff -qq -z -y -e trace=execve,open,openat -o traces/of env {command}
        grep -l '^execve(\"[^\"]*/{program}\"' traces/* | xargs -r grep -h '^open' || true"
    ));
    let opened = traces.stdout.lines().filter(|call| call.contains("O_RDONLY"));
    let files = opened.filter_map(|call| call.rsplit_once('<')?.1.strip_suffix('>'));
    let is_own = |file: &&str| std::path::Path::new(file).is_file() && !file.starts_with("/proc");
    let is_system = |file: &str| file.contains(".so.") && !file.contains("libnvvm") || file.starts_with("/etc");
    let files: BTreeSet<_> = files.filter(is_own).filter(|file| !is_system(file)).map(str::to_owned).collect();
    if traces.stdout.is_empty() { None } else { Some(files) }
}

/// If `link` comes from the cache, cudald has read every file that nvlink would. Returns whether it does.
#[track_caller]
fn is_cached_by_what_nvlink_opens(t: &Bench, variables: &str, link: &str) -> bool {
    let by_nvlink = files_read_by(t, "nvlink", &format!("{variables} {link}")).unwrap();
    // On one core, all reading is done by the first thread, whose trace shows the program.
    let cached = format!("{variables} taskset -c {} cudald {link}", first_core(t));
    t.ok(&cached);
    let by_cudald = files_read_by(t, "cudald", &cached).unwrap();
    let is_cached = t.sh("grep -q '^execve(\"[^\"]*/nvlink\"' traces/*").code != Some(0);
    let unread: Vec<_> = by_nvlink.difference(&by_cudald).collect();
    assert!(by_nvlink.len() > 1 && (!is_cached || unread.is_empty()), "{link}: the key lacks {unread:?}");
    is_cached
}

fn first_core(t: &Bench) -> String {
    t.ok("sed -n 's/^Cpus_allowed_list:\\s*\\([0-9]*\\).*/\\1/p' /proc/self/status").stdout.trim().into()
}

fn every_spelling_of_a_library(t: &Bench) {
    t.rdc("answer unused");
    t.ok("mkdir lib empty; ar rcs lib/libother.a unused.o; echo -Llib -ltwice > more; echo -optf more > nested");
    t.write("lines", "-L\"lib\"\n\t-ltwice\n");
    let archives = "rm -f lib/lib{twice,thin}.a; ar rcs lib/libtwice.a twice.o; ar rcsT lib/libthin.a twice.o";
    let cached = [
        ("", "-Llib -ltwice"),
        ("", "-Llib -lthin"),
        ("", "lib/libtwice.a"),
        ("", "-optf more"),
        ("", "-Xnvlink -optf=more"),
        ("", "-Xnvlink --options-file,lines"),
        ("", "-Xnvlink -L=lib,-l=twice"),
        ("", "-Xnvlink -L,lib,-l,twice"),
        ("", "-Xnvlink --library-path=lib,--library,twice"),
        ("", r#"-Xnvlink '"-Lempty,lib","-lother,twice"'"#),
        ("", "-Xnvlink twice.o"),
        ("LIBRARY_PATH=empty:lib", "-ltwice"),
        ("NVLINK_FLAGS=-Llib", "-ltwice"),
        ("NVCC_APPEND_FLAGS=-Llib", "-ltwice"),
    ];
    let left_to_nvcc = [("", "-Xnvlink -optf=nested")];
    twice(t, 2, "-arch=sm_80");
    t.ok(archives);
    // nvlink may or may not read thin archives.
    let links = |(variables, flags): &&(&str, &str)| t.sh(&format!("{variables} {LINK} {flags}")).code == Some(0);
    let lines: Vec<_> = cached.iter().chain(&left_to_nvcc).filter(links).collect();
    assert!(lines.len() >= cached.len(), "nvcc links only {lines:?}");
    for line @ (variables, flags) in &lines {
        let is_cached = is_cached_by_what_nvlink_opens(t, variables, &format!("{LINK} {flags}"));
        assert_eq!(is_cached, cached.contains(line), "{line:?}");
    }
    twice(t, 3, "-arch=sm_80");
    t.ok(archives);
    for (variables, flags) in lines {
        same_as_nvccs(t, variables, &format!("{LINK} {flags}"));
    }
}

fn every_file_of_an_lto_link(t: &Bench) {
    t.nvcc("answer twice", "-dc -dlto -arch=sm_80");
    assert!(is_cached_by_what_nvlink_opens(t, "", &format!("{LINK} twice.o -dlto")));
}

fn a_library_that_appears_earlier_on_the_path(t: &Bench) {
    t.rdc("answer");
    t.ok("mkdir first second");
    for (factor, dir) in [(2, "second"), (3, "first")] {
        twice(t, factor, "-arch=sm_80");
        t.ok(&format!("ar rcs {dir}/libtwice.a twice.o"));
        same_as_nvccs(t, "", &format!("{LINK} -Lfirst -Lsecond -ltwice")).says("cache: miss");
    }
}

fn another_libnvvm(t: &Bench) {
    t.nvcc("answer twice", "-dc -dlto -arch=sm_80");
    t.ok("cp -rs $CUDA toolkit; cp --remove-destination $CUDA/bin/nvcc toolkit/bin");
    // The profile looks for libnvvm behind this link.
    t.ok("rm toolkit/targets/*/nvvm; ln -s ../../nvvm toolkit/targets/*/");
    let link = format!("CUDALD_TRACE=debug cudald toolkit/bin/{LINK} twice.o -dlto");
    t.ok(&link);
    t.ok(&link).says("cache: hit");
    t.ok(&format!("NVVM_IR_VER_CHK=0 {link}")).says("cache: miss");
    t.ok("cd toolkit/nvvm/lib64; cp -L --remove-destination $CUDA/nvvm/lib64/libnvvm.so .; echo >> libnvvm.so");
    t.ok(&link).says("cache: miss");
}

fn the_compilers_programs_and_headers(t: &Bench) {
    t.rdc("answer twice");
    let link = format!("{LINK} twice.o");
    same_as_nvccs(t, "", &link);
    same_as_nvccs(t, "", &link).says("cache: hit");
    script(t, "tools/as", "exec /usr/bin/as --defsym added=1 \"$@\"");
    t.write("headers/stddef.h", "#include_next <stddef.h>\n#pragma weak atexit\n");
    for variables in ["PATH=$PWD/tools:$PATH", "COMPILER_PATH=tools", "CPATH=headers"] {
        same_as_nvccs(t, variables, &link).says("cache: miss");
        t.ok("cudald cache clear");
        same_as_nvccs(t, "", &link);
    }
    t.ok("mkdir prefix");
    same_as_nvccs(t, "", &format!("{link} -Xcompiler -Bprefix/"));
    t.ok("gcc -dumpspecs | sed '/^.cc1plus:$/{n;s/$/ -fno-ident/}' > prefix/specs");
    same_as_nvccs(t, "", &format!("{link} -Xcompiler -Bprefix/")).says("cache: miss");
}

/// nvcc's commands and the compiler's headers are remembered.
fn answers_last_while_their_files_do(t: &Bench) {
    crate::harness::samples::vendor(t);
    t.ok("mkdir first second; cp -rs $CUDA toolkit; cp --remove-destination $CUDA/bin/nvcc{,.profile} toolkit/bin");
    let link =
        "CPATH=$PWD/first:$PWD/absent:$PWD/second CUDALD_TOOLKIT=$PWD/toolkit cudald g++ main.o libvendor.a $CUDART";
    let header = |name: &str, symbol: &str| format!("echo '#include_next <stddef.h>\nint {symbol};' > {name}/stddef.h");
    let flag =
        "echo 'INCLUDES += -include '$PWD'/more.h $(_SPACE_)' >> toolkit/bin/nvcc.profile; echo 'int e;' > more.h";
    let probing = "printf '#if __has_include(<probed.h>)\\nint f;\\n#endif\\n' > more.h";
    for (change, is_remembered) in [
        (header("second", "a"), true),
        (header("second", "b"), true),
        (format!("mkdir absent; {}", header("absent", "c")), true),
        (header("first", "d"), true),
        ("rm first/stddef.h".into(), true),
        (flag.into(), true),
        (probing.into(), false),
        ("touch first/probed.h".into(), false),
    ] {
        // An answer about files that have only just changed is not kept.
        t.ok(&format!("{change}; sleep 0.05; {link} -o app; env -u HOME {link} -o uncached; cmp app uncached"));
        let again = t.ok(&format!("CUDALD_TRACE=debug {link} -o app; cmp app uncached"));
        again.says("cache: hit").does_not_say("-dryrun");
        again.check(again.stderr.contains(" -dD ") != is_remembered, "only a probing header should be read again");
    }
}

fn another_build_of_cudald(t: &Bench) {
    t.rdc("answer twice");
    t.ok("mkdir other; cp -L $(which cudald) other; echo >> other/cudald");
    for (program, outcome) in [("cudald", "miss"), ("other/cudald", "miss"), ("cudald", "hit")] {
        t.ok(&format!("CUDALD_TRACE=debug {program} {LINK} twice.o")).says(&format!("cache: {outcome}"));
    }
}

/// This nvlink fixes the moment at which another build replaces an object, or writes into it.
fn an_input_that_changes_meanwhile_is_not_stored(t: &Bench) {
    t.rdc("answer twice");
    t.nvcc_text("thrice", "__device__ int twice(int x) { return 3 * x; }", "-dc -arch=sm_80");
    toolkit_with(t, "nvlink", "(cd $work; eval \"$CHANGE\"); exec $real \"$@\"");
    let link = format!("toolkit/bin/{LINK} input.o");
    for change in ["cp thrice.o new; mv new input.o", "dd if=thrice.o of=input.o conv=notrunc status=none"] {
        t.ok(&format!("cudald cache clear; cp twice.o input.o; CHANGE='{change}' cudald {link}; cp twice.o input.o"));
        same_as_nvccs(t, "", &link).says("cache: miss").does_not_say("cache: reusing /");
    }
}

fn an_edit_for_one_architecture_redoes_no_other(t: &Bench) {
    let flags = sass("80 90") + " -gencode=arch=compute_90,code=compute_90";
    for (round, value) in [1, 2].into_iter().enumerate() {
        t.write(
            "k.cu",
            format!("__global__ void k(int *out) {{\n#if __CUDA_ARCH__ >= 900\n*out = {value};\n#endif\n}}"),
        );
        t.ok(&format!("nvcc -dc {flags} k.cu"));
        let run = same_as_nvccs(t, "", &format!("nvcc -dlink {flags} k.o"));
        let runs = |arch: &str| run.stderr.contains(&format!("nvlink -m64 --arch={arch}"));
        assert!(runs("sm_90") && runs("sm_80") == (round == 0), "{}", run.stderr);
    }
}

fn concatenated_entries(t: &Bench) {
    let flags = sass("80 90") + " --concat";
    t.nvcc("answer", &format!("-dc {flags}"));
    for factor in [2, 3] {
        twice(t, factor, &flags);
        for outcome in ["cache: miss", "cache: hit"] {
            same_as_nvccs(t, "", &format!("nvcc -dlink {flags} answer.o twice.o")).says(outcome);
        }
    }
}
