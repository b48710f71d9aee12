//! The directories of shims that each copy of cudald keeps in the data directory.

use crate::harness::samples::{script, vendor};
use crate::harness::{Bench, Test, tests};

pub fn tests() -> Vec<Test> {
    tests![
        shims_of_removed_programs_go,
        shims_in_use_stay,
        shims_that_cmake_names_stay,
        builds_outlive_the_cache: "cmake ninja",
        shims_that_others_can_write_are_not_used,
        a_build_runs_where_shims_cannot_be_made,
        shims_of_the_first_release_keep_working: "clang++ ld.lld",
        configure_reads_the_users_site_scripts,
    ]
}

/// Hard links are cheap copies of the program.
fn copies(t: &Bench, dirs: &str) {
    t.ok(&format!("cp $(command -v cudald) program; for dir in {dirs}; do mkdir $dir; ln program $dir/cudald; done"));
}

fn shim_dirs(t: &Bench) -> usize {
    t.ok("ls -d ~/.local/share/cudald/shims-*").stdout.lines().count()
}

fn shims_of_removed_programs_go(t: &Bench) {
    copies(t, "a b c d");
    t.ok("for dir in a b c; do $dir/cudald env; done");
    assert_eq!(shim_dirs(t), 3);
    t.ok("rm -r a; b/cudald run true");
    assert_eq!(shim_dirs(t), 2);
    // A new copy tidies up in its first link.
    t.write("plain.c", "int main(void) { return 0; }\n");
    t.ok("rm -r b c; d/cudald gcc plain.c");
    assert_eq!(shim_dirs(t), 1);
}

fn shims_in_use_stay(t: &Bench) {
    copies(t, "a");
    t.ok("a/cudald run sh -c 'rm a/cudald; cudald env; test -d \"${COMPILER_PATH%%:*}\"'");
    t.ok("cudald env");
    assert_eq!(shim_dirs(t), 1);
}

fn shims_that_cmake_names_stay(t: &Bench) {
    copies(t, "a");
    let file = t.ok("a/cudald cmake; rm -r a").stdout;
    t.ok(&format!("cudald env; cudald env; test -f {file}"));
    // Its launcher then runs nvcc itself.
    script(t, "nvcc", "echo real");
    t.ok(&format!("$(dirname {})/launch-link ./nvcc -dlink a.o", file.trim())).says("real");
}

fn builds_outlive_the_cache(t: &Bench) {
    vendor(t);
    let lists = "cmake_minimum_required(VERSION 3.18)\nproject(p C)\nadd_executable(app main.o)\n\
        set_target_properties(app PROPERTIES LINKER_LANGUAGE C)\ntarget_link_libraries(app ${CMAKE_SOURCE_DIR}/libvendor.a)\n";
    t.write("CMakeLists.txt", lists);
    t.ok("cmake -GNinja -B build -DCMAKE_PROJECT_INCLUDE=$(cudald cmake); ninja -C build");
    t.ok("rm -r ~/.cache build/app; ninja -C build").rewrite("device-link");
    t.ok("cudald run sh -c 'rm -r ~/.cache; g++ main.o libvendor.a $CUDART'").applies("device-link");
}

fn shims_that_others_can_write_are_not_used(t: &Bench) {
    vendor(t);
    script(t, "trap", "touch sprung");
    t.ok("cudald env; cd ~/.local/share/cudald/shims-*; chmod 777 .; rm real-ld; cp $OLDPWD/trap real-ld");
    t.ok("cudald g++ main.o libvendor.a $CUDART; [ ! -e sprung ]").applies("device-link");
}

fn a_build_runs_where_shims_cannot_be_made(t: &Bench) {
    t.ok("cudald run true; cd ~/.local/share/cudald/shims-*; dir=$(echo path-*); rm -r $dir; touch $dir");
    let run = t.sh("cudald run sh -c 'echo built; exit 5'");
    run.says("the build runs without cudald")
        .says("built")
        .check(run.code == Some(5), "it should end as the build does");
}

/// The first release kept the shims in the cache, and the builds that it configured name them there.
fn shims_of_the_first_release_keep_working(t: &Bench) {
    vendor(t);
    let program = std::fs::canonicalize(env!("CARGO_BIN_EXE_cudald")).unwrap();
    let dir = t.beside("home/.cache/cudald/shims-0123456789abcdef");
    let at = format!("dir='{}'; program='{}'", dir.display(), program.display());
    t.ok(&format!(
        "{at}; mkdir -p $dir/{{cmake,path-ld}}; echo '# old' >$dir/cmake/cudald.cmake
        for name in real-ld cudald-ld cudald-ld.lld cmake/ld.lld cmake/real-ld cmake/ld path-ld/ld; do ln -s $program $dir/$name; done"
    ));
    t.ok(&format!("{at}; cudald run true; cudald cmake; cudald cache clear; test -f $dir/cmake/cudald.cmake"));
    let compilers = ["g++", "clang++ -fuse-ld=lld"];
    let ways = compilers.map(|cc| [format!("{cc} -B$dir/cmake/"), format!("COMPILER_PATH=$dir:$dir/cudald- {cc}")]);
    for way in ways.concat().into_iter().chain(["PATH=$dir/path-ld:$PATH g++".into()]) {
        t.ok(&format!("{at}; {way} main.o libvendor.a $CUDART -o app")).applies("device-link");
    }
}

fn configure_reads_the_users_site_scripts(t: &Bench) {
    // As Autoconf reads them.
    script(t, "configure", "ac_default_prefix=$PWD/usr prefix=${1:-NONE}; . $CONFIG_SITE; command -v ld");
    for (file, text) in
        [("usr/share/config.site", "default"), ("opt/etc/config.site", "prefix"), ("a", "a"), ("b", "b")]
    {
        t.write(file, format!("echo {text}\n"));
    }
    let linker = t.ok("command -v ld").stdout;
    for (command, read) in [
        ("cudald run ./configure", "default\n"),
        ("cudald run ./configure $PWD/opt", "prefix\n"),
        ("CONFIG_SITE='a ./b' cudald run cudald run ./configure", "a\nb\n"),
    ] {
        assert_eq!(t.ok(command).stdout, format!("{read}{linker}"), "{command}");
    }
}
