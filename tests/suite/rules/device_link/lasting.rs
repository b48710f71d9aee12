//! The device link's lasting fixes, applied as printed. The build must then need no rewrite.

use super::added_objects::{HARDENED_LIBRARY, start_file};
use crate::harness::samples::{mains, sass};
use crate::harness::traits::losses;
use crate::harness::{Bench, Test, tests};

pub fn tests() -> Vec<Test> {
    tests![
        lasting_fix_in_make: "make",
        lasting_fix_in_cmake: "conda-12.8 cmake ninja",
        lasting_fix_in_bazel: "bazel",
        lasting_fix_gives_what_the_repair_gave: "make",
        lasting_fix_for_separate_device_links_in_cmake: "conda-12.8 cmake ninja",
    ]
}

/// `project/` gets a vendor's archive that needs a device link, for two architectures and with libcudadevrt.
fn project(t: &Bench) {
    let flags = "-dc -gencode=arch=compute_80,code=sm_80 -gencode=arch=compute_90,code=sm_90";
    t.nvcc("answer twice", flags);
    t.nvcc("parent", &format!("{flags} -DSEVEN"));
    t.nvcc("unused", flags);
    mains(t);
    t.ok("mkdir project; ar rcs project/libvendor.a answer.o twice.o parent.o unused.o; cp $PROJECT/tests/cuda/both.c project");
    // A compiler that saves the dry run of each link, and then links through cudald.
    let script = format!(
        "#!/bin/bash\nexport CUDALD_TOOLKIT={toolkit}\n{cudald} --dry-run /usr/bin/gcc \"$@\" >>{dry} 2>/dev/null\nexec {cudald} /usr/bin/gcc \"$@\"\n",
        toolkit = t.cuda.root.display(),
        cudald = env!("CARGO_BIN_EXE_cudald"),
        dry = t.path("dry").display()
    );
    let only_links = "\ncase \" $* \" in *\" -c \"* | *\" -E \"*) exec /usr/bin/gcc \"$@\" ;; esac\n";
    t.write("bin/gcc", script.replacen('\n', only_links, 1));
    t.ok("chmod +x bin/gcc");
}

/// Builds, and returns what is to be pasted of the device link's fix for `system`.
fn advice(t: &Bench, build: &str, system: &str) -> Vec<String> {
    t.ok(&format!("cd project; {build}")).says("cudald: device-link: ");
    let dry = String::from_utf8(t.read("dry")).unwrap();
    let mut lines = dry.lines().skip_while(|line| !line.contains("device-linked 3 modules"));
    let fix = lines.find_map(|line| line.split_once(&format!(" {system}: "))).unwrap_or_else(|| panic!("{dry}")).1;
    fix.split('`').skip(1).step_by(2).map(str::to_owned).collect()
}

fn needs_no_rewrite(t: &Bench, build: &str, program: &str) {
    t.ok(&format!("cd project; {build}")).does_not_say("cudald: ");
    t.load(&format!("project/{program}")).expect("answer parent_seven", "sm_80 sm_90");
}

fn runtime(t: &Bench) -> Vec<String> {
    t.ok("echo $CUDART -lstdc++").stdout.split_whitespace().map(str::to_owned).collect()
}

fn lasting_fix_in_make(t: &Bench) {
    project(t);
    let write = |first: &str, library: &str, rule: &str| {
        let libraries = runtime(t).join(" ");
        t.write(
            "project/Makefile",
            format!("app: {first} both.o libvendor.a\n\t../bin/gcc $^ {library} {libraries} -o $@\n{rule}\n"),
        );
    };
    write("", "", "");
    let [rule, object, library] = &advice(t, "make", "make")[..] else { panic!("other advice") };
    write(object, library, rule);
    needs_no_rewrite(t, "make", "app");
}

fn lasting_fix_in_cmake(t: &Bench) {
    project(t);
    t.ok("ar d project/libvendor.a unused.o");
    let lists = format!(
        "cmake_minimum_required(VERSION 3.18)\nproject(p C)\nadd_executable(app both.c)\n\
         target_link_libraries(app ${{CMAKE_SOURCE_DIR}}/libvendor.a {})\n",
        runtime(t).join(" ")
    );
    t.write("project/CMakeLists.txt", &lists);
    let build = "CC=$OLDPWD/bin/gcc cmake -GNinja -B out; ninja -C out";
    let commands = advice(t, build, "CMake").join("\n");
    t.write("project/CMakeLists.txt", lists + &commands);
    needs_no_rewrite(t, build, "out/app");
}

/// What is to be pasted of the fix for `system`, from the dry run of `link`.
fn fix_for(t: &Bench, link: &str, system: &str) -> Vec<String> {
    let dry = t.ok(&format!("cudald --dry-run {link}")).stdout;
    let fix =
        dry.lines().find_map(|line| line.split_once(&format!(" {system}: "))).unwrap_or_else(|| panic!("{dry}")).1;
    fix.split('`').skip(1).step_by(2).map(str::to_owned).collect()
}

/// `libk.a` needs two device links. It has a kernel that only C++ launches, a member that cannot be
/// linked, and two members of one name.
fn awkward_archive(t: &Bench, flags: &str) {
    t.nvcc("launched", &format!("-dc {} {flags}", sass("80 90")));
    t.nvcc("seven unused", &format!("-dc {} {flags}", sass("90")));
    t.ok(&format!(
        "g++ -fPIC {} -I$CUDA_INCLUDE -c $PROJECT/tests/cuda/launcher.cpp; gcc -fPIC {0} -c $PROJECT/tests/cuda/both.c
        mkdir other; cp unused.o other/seven.o; ar qcs libk.a launcher.o launched.o seven.o other/seven.o",
        flags.replace("-Xcompiler", "")
    ));
}

fn lasting_fix_gives_what_the_repair_gave(t: &Bench) {
    start_file(t, "gcc -fcf-protection");
    awkward_archive(t, "-Xcompiler -fcf-protection");
    let link = |first: &str| format!("g++ {HARDENED_LIBRARY} {first} both.o libk.a $CUDART -o lib.so");
    t.ok(&format!("cudald {}; mv lib.so mended.so", link("")));
    let [first_rule, first, second_rule, second] = &fix_for(t, &link(""), "make")[..] else { panic!("other advice") };
    t.write("Makefile", format!("{first_rule}\n{second_rule}\n"));
    t.ok(&format!("make {first} {second}"));
    t.leaves_alone(&link(&format!("{first} {second}")), "lib.so");
    let [mended, fixed] = ["mended.so", "lib.so"].map(|file| t.read(file));
    assert_eq!([losses(&mended, &fixed, &[]), losses(&fixed, &mended, &[])], [[], []]);
    t.ok("g++ ./lib.so -o app");
    t.load("app").expect("launched", "sm_80 sm_90").expect("seven", "sm_90");
}

fn lasting_fix_for_separate_device_links_in_cmake(t: &Bench) {
    awkward_archive(t, "");
    let commands = fix_for(t, "g++ both.o libk.a $CUDART -o app", "CMake").join("\n").replace("<target>", "app");
    let lists = format!(
        "cmake_minimum_required(VERSION 3.18)\nproject(p C)\nadd_executable(app $ENV{{PROJECT}}/tests/cuda/both.c)\n\
         target_link_libraries(app ${{CMAKE_SOURCE_DIR}}/libk.a {})\n{commands}",
        runtime(t).join(" ")
    );
    t.write("CMakeLists.txt", lists);
    t.ok("cmake -GNinja -B out; ninja -C out");
    t.load("out/app").expect("launched", "sm_80 sm_90").expect("seven", "sm_90");
}

const BAZEL: &str = "env JAVA_HOME=$TOOLKITS/bazel/lib/jvm CC=$OLDPWD/bin/gcc $TOOLKITS/bazel/bin/bazel \
                     --output_base=$HOME/output --max_idle_secs=300 --host_jvm_args=-XX:TieredStopAtLevel=1";

/// Ends Bazel's server, also when the test fails.
struct Server<'t>(&'t Bench);

impl Drop for Server<'_> {
    fn drop(&mut self) {
        self.0.sh(&format!("cd project; {BAZEL} shutdown; chmod -R u+w ~"));
    }
}

fn lasting_fix_in_bazel(t: &Bench) {
    project(t);
    t.ok("mkdir modules; cp -R $TOOLKITS/bazel/share/bazel/install/*/platforms modules; touch project/MODULE.bazel");
    let options = t.ok("$PROJECT/tests/suite/build_systems/bazel-modules $PWD/modules").stdout;
    t.write("project/.bazelrc", options + "build --spawn_strategy=local\n");
    let _server = Server(t);
    let write = |source: &str, option: &str, rule: &str| {
        let options: String = runtime(t).iter().map(|option| format!("{option:?}, ")).collect();
        let program = format!(
            "cc_binary(name = 'app', srcs = ['both.c', 'libvendor.a', {source}], linkopts = [{options}{option}])"
        );
        t.write("project/BUILD", format!("{program}\n{rule}\n"));
    };
    write("", "", "");
    let build = format!("{BAZEL} build //:app");
    let [rule, source, option] = &advice(t, &build, "Bazel")[..] else { panic!("other advice") };
    write(source, option, rule);
    needs_no_rewrite(t, &build, "bazel-bin/app");
}
