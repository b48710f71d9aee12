//! `examples/cmake`, with the system's CMake and the newest, for Makefiles and Ninja.

use crate::harness::example::{Example, snippet};
use crate::harness::{Bench, Test, test, tests};

pub fn tests() -> Vec<Test> {
    let mut all = tests![
        cmake_link_rule: "cmake make full",
        cmake_with_clang_and_an_odd_path: "cmake ninja clang++ ld.lld",
        cmake_preset_and_package: "cmake make full",
        cmake_keeps_rules_with_shell_syntax: "cmake ninja clang full",
        cmake_linker_types: "tools make ld.lld",
    ];
    for (release, choice, need) in [("system", SYSTEM, "cmake"), ("newest", NEWEST, "tools")] {
        for (tool, generator) in [("make", "Unix Makefiles"), ("ninja", "Ninja")] {
            let setup = format!("{choice}; export CMAKE_GENERATOR='{generator}'");
            let case = |name: &str, body: fn(&Bench, Example), needs: &str| {
                let setup = setup.clone();
                test(format!("{name}::{release}::{tool}"), move |t| body(t, Example::new(t, "cmake").with(&setup)))
                    .needs(&format!("{need} {tool} {needs}"))
            };
            all.push(case(
                "cmake_launcher",
                launcher,
                if (release, tool) == ("system", "ninja") { "" } else { "full" },
            ));
            // CMake cannot use PyPI's nvcc, which does not find its own libraries.
            all.push(case("cmake_project_include", project_include, "gfortran conda-12.8"));
        }
        for (compiler, id) in [("cc", "GNU"), ("clang", "Clang")] {
            let name = format!("cmake_detects_the_same::{release}::{compiler}");
            all.push(
                test(name, move |t| detects_the_same(t, choice, compiler, id))
                    .needs(need)
                    .needs(compiler)
                    .needs("full"),
            );
        }
    }
    all.push(test("cmake_fortran_launcher", fortran_launcher).needs("tools make gfortran"));
    all
}

const SYSTEM: &str = ":";
pub const NEWEST: &str = "mkdir -p ~/cmake; ln -sf $TOOLKITS/tools/bin/cmake ~/cmake; PATH=~/cmake:$PATH";

fn launcher(_: &Bench, example: Example) {
    example.lacks_device_link("cmake -B build; cmake --build build");
    assert_eq!(example.follows("cmake-launcher").log.len(), 2);
    example.registers("build/app build/app-cxx");
    example.ok("cmake --build build").does_not_say("Linking");
}

fn fortran_launcher(t: &Bench) {
    let example = Example::new(t, "cmake").with(NEWEST);
    example.ok("cmake -B build -DWITH_FORTRAN=ON -DCMAKE_Fortran_LINKER_LAUNCHER=cudald; make -C build app-fortran");
    example.registers("build/app-fortran");
}

fn project_include(_: &Bench, example: Example) {
    example.ok("cmake -B build -DWITH_FORTRAN=ON -DWITH_CUDA=ON -DCMAKE_CUDA_ARCHITECTURES=80-real");
    example.lacks_device_link("cmake --build build --target app-cuda");
    example.ok("cmake --build build --target app-separable");
    let device_code = "objcopy -O binary -j .nv_fatbin build/app-separable";
    example.ok(&format!("{device_code} expected; rm build/app-separable $(find build -name cmake_device_link.o)"));

    let run = example.follows("cmake-include");
    run.check(run.log.len() == 4, "one link in each language is mended");
    example.registers("build/app build/app-cxx build/app-fortran build/app-cuda build/app-separable");
    example.ok(&format!("{device_code} actual; cmp expected actual"));
    example.ok(&snippet("cmake-include")).does_not_say("Linking");
}

fn cmake_link_rule(t: &Bench) {
    let example = Example::new(t, "cmake");
    example
        .ok("cmake -B build -DWITH_LINK_RULE=ON -DCMAKE_LINKER=cudald; make -C build app-cxx")
        .applies("device-link");
    example.registers("build/app-cxx");
    example.lacks_device_link("make -C build app");
}

fn cmake_with_clang_and_an_odd_path(t: &Bench) {
    let settings = "CC=clang CXX=clang++ LDFLAGS=-fuse-ld=lld CMAKE_GENERATOR=Ninja XDG_DATA_HOME=~/'a b,c'";
    let example = Example::new(t, "cmake").with(&format!("export {settings}"));
    example.follows("cmake-include");
    example.registers("build/app build/app-cxx");
    assert_eq!(crate::harness::samples::linker_of(t, "cmake/build/app"), "lld");

    // The project's own launcher still gets the compiler first, as Kokkos's needs.
    crate::harness::samples::script(t, "launcher", "echo launched ${1##*/}; exec \"$@\"");
    let by_path = "-DCMAKE_EXE_LINKER_FLAGS=--ld-path=$(command -v ld.gold) -DCMAKE_C_LINKER_LAUNCHER=$OLDPWD/launcher";
    example.ok(&format!("cmake build {by_path}; cmake --build build")).applies("device-link").says("launched clang");
    example.registers("build/app build/app-cxx");
    assert_eq!(crate::harness::samples::linker_of(t, "cmake/build/app"), "gold");
    example.ok("cudald doctor build");
    example
        .ok("cmake build -DCMAKE_EXE_LINKER_FLAGS=-fuse-ld=$(command -v ld.lld); ninja -C build")
        .applies("device-link");
    assert_eq!(crate::harness::samples::linker_of(t, "cmake/build/app"), "lld");

    let versioned = "mkdir ~/bin; ln -s $(command -v ld.lld) ~/bin/ld.lld-0; PATH=~/bin:$PATH; cudald cmake";
    example
        .ok(&format!("{versioned}; cmake build -DCMAKE_EXE_LINKER_FLAGS=-fuse-ld=lld-0; ninja -C build"))
        .applies("device-link");
    example.ok("cudald doctor build");
    // This one escapes, and doctor knows.
    example.lacks_device_link("cmake build -DCMAKE_EXE_LINKER_FLAGS=-B/usr/bin; ninja -C build");
    let doctor = t.sh("cd cmake; cudald doctor build");
    example
        .ok(&format!("{}; ninja -C build", crate::commands::doctor::advice(doctor.says("0 of 2 reach"))))
        .applies("device-link");
}

fn cmake_preset_and_package(t: &Bench) {
    let example = Example::new(t, "cmake");
    t.write("cmake/CMakePresets.json", snippet("cmake-preset"));
    example.ok("cudald install-shims ~/cudald-shims; cmake --preset cudald; make -C build").applies("device-link");
    example.registers("build/app build/app-cxx");

    // Late, twice, and with a target that overwrites its options.
    let lines =
        format!("{0}\n{0}\nset_target_properties(app PROPERTIES LINK_OPTIONS -Wl,-z,now)\n", snippet("cmake-package"));
    t.write("more", lines);
    example.ok(
        "cat ../more >>CMakeLists.txt; rm build/app*; cmake -UCMAKE_PROJECT_INCLUDE -Dcudald_DIR=~/cudald-shims build",
    );
    example.ok("make -C build; readelf -d build/app").applies("device-link").says("NOW");
    example.registers("build/app build/app-cxx");
}

fn cmake_keeps_rules_with_shell_syntax(t: &Bench) {
    crate::harness::samples::plain_program(t);
    let mut project = "cmake_minimum_required(VERSION 3.5)\nproject(healthy C)\n".to_owned();
    for (dir, setting) in [
        ("rule", "set(CMAKE_C_LINK_EXECUTABLE \"cd . && ${CMAKE_C_LINK_EXECUTABLE}\")"),
        ("launcher", "set_property(DIRECTORY PROPERTY RULE_LAUNCH_LINK LC_ALL=C)"),
        ("ranlib", "set(CMAKE_RANLIB :)"),
    ] {
        let targets = format!("add_library(lib{dir} ../plain.c)\nadd_executable({dir} ../plain.c)");
        t.write(format!("{dir}/CMakeLists.txt"), format!("{setting}\n{targets}\n"));
        project += &format!("add_subdirectory({dir})\n");
    }
    t.write("CMakeLists.txt", project);
    let run =
        t.ok(&format!("export CC=clang CMAKE_GENERATOR=Ninja\n{}\ncudald doctor build", snippet("cmake-include")));
    run.says("3 of 3 reach cudald").check(run.stderr.is_empty(), "nothing should complain");
}

fn cmake_linker_types(t: &Bench) {
    let example = Example::new(t, "cmake").with(NEWEST);
    let types = "set_property(TARGET app PROPERTY LINKER_TYPE cudald)";
    example.ok(&format!("echo '{types}' >>CMakeLists.txt; cmake -B build -DCMAKE_LINKER_TYPE=LLD -DCMAKE_PROJECT_INCLUDE=$(cudald cmake)"));
    example.follows("cmake-include");
    example.registers("build/app build/app-cxx");
    assert_eq!(
        ["app", "app-cxx"].map(|name| crate::harness::samples::linker_of(t, &format!("cmake/build/{name}"))),
        ["bfd", "lld"]
    );

    let early = "-DCMAKE_LINKER_TYPE=cudald -DCMAKE_PROJECT_TOP_LEVEL_INCLUDES=$(cudald cmake)";
    example.ok(&format!("cmake -B early {early}; make -C early app")).applies("device-link");
}

fn detects_the_same(t: &Bench, choice: &str, compiler: &str, id: &str) {
    t.write("CMakeLists.txt", "cmake_minimum_required(VERSION 3.18)\nproject(probe C)\n");
    // CMake would take the harness's ar, which lies beside cudald.
    t.ok("rm -f ../bin/ar");
    let detect = |configure: &str| {
        let run = t.ok(&format!(
            "{choice}; export CC={compiler}; rm -rf build; {configure} >&2; cat build/CMakeFiles/*/CMakeCCompiler.cmake"
        ));
        run.does_not_say("cudald: warning: ").does_not_say("cudald: error: ");
        // These only repeat the programs that were named.
        let paths = ["CMAKE_LINKER ", "CMAKE_C_COMPILER ", "CMAKE_C_COMPILER_ARG1 "];
        let lines = run.stdout.lines().filter(|line| !paths.iter().any(|name| line.contains(name)));
        lines.map(str::to_owned).collect::<Vec<_>>()
    };
    let plain = detect("cmake -B build");
    assert!(plain.iter().any(|line| line.contains(&format!("CMAKE_C_COMPILER_ID \"{id}\""))));
    let snippets = ["cmake-include", "cmake-launcher"].map(snippet);
    let mut ways: Vec<_> = snippets.iter().filter_map(|text| text.lines().next()?.split(" && ").next()).collect();
    ways.extend(["CC=\"cudald $CC\" cmake -B build", "cudald run -- cmake -B build"]);
    ways.extend((compiler == "cc").then_some("CC=cudald cmake -B build"));
    for configure in ways {
        let through = detect(configure);
        let changed: Vec<_> = plain.iter().zip(&through).filter(|(a, b)| a != b).collect();
        assert!(changed.is_empty() && plain.len() == through.len(), "{configure}: {changed:#?}");
    }
}
