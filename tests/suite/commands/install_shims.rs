//! Installing cudald, and what it installs.

use crate::harness::example::{Example, snippet, with_cargo};
use crate::harness::samples::{plain_program, script, vendor};
use crate::harness::{Bench, Test, tests};

pub fn tests() -> Vec<Test> {
    tests![
        installed_crate_needs_no_sources: "make cmake git full",
        install_shims_is_repeatable,
        install_shims_replaces_no_tool,
        install_shims_follows_a_moved_program,
        bazel_wrapper_needs_no_home: "clang",
    ]
}

fn installed_crate_needs_no_sources(t: &Bench) {
    // The builds are unoptimised and kept from run to run, to save time. The repository has only the crate's
    // files, and the examples with their further programs.
    t.ok(&format!(
        "{}
        export CARGO_TARGET_DIR='{}/install' CARGO_INSTALL_ROOT=$PWD/from-path CARGO_INCREMENTAL=0
        export CARGO_PROFILE_RELEASE_OPT_LEVEL=0 CARGO_PROFILE_RELEASE_LTO=off
        (cd $PROJECT; {})
        mkdir checkout cudald-under-test
        cp -R $PROJECT/{{Cargo.*,LICENSE-*,README.md,src,shims,docs,tests}} checkout
        (cd checkout; cargo package --no-verify)
        tar xf $CARGO_TARGET_DIR/package/cudald-{}.crate -C cudald-under-test --strip-components=1 --touch
        cp -R $PROJECT/examples cudald-under-test
        (cd cudald-under-test; git init -q; git add .; git -c user.name=test -c user.email=test@invalid commit -qm all)
        (export URL=file://$PWD/cudald-under-test CARGO_INSTALL_ROOT=$PWD/prefix CARGO_NET_OFFLINE=false; {})
        rm -rf cudald-under-test checkout $CARGO_HOME/git/*/cudald-under-test-*",
        with_cargo(),
        env!("CARGO_TARGET_TMPDIR"),
        snippet("install"),
        env!("CARGO_PKG_VERSION"),
        snippet("install-git"),
    ));
    vendor(t);
    for prefix in ["from-path", "prefix"] {
        t.ok(&format!("{prefix}/bin/cudald g++ main.o libvendor.a -o app")).says("cudald: device-link: ");
        t.load("app").expect("answer", "sm_80");
    }
    let example = Example::new(t, "cmake").with("PATH=$OLDPWD/prefix/bin:$PATH");
    example.follows("cmake-include");
    example.registers("build/app");
    let compare = "for file in $PROJECT/shims/{bazel-gcc,*.cmake,launch-*}; do cmp $file shims/${file##*/}; done; readlink shims/gcc";
    example.ok(&format!("cudald install-shims shims; {compare}")).says("/prefix/bin/cudald");
}

fn install_shims_is_repeatable(t: &Bench) {
    t.fails("cudald --dry-run install-shims shims").says("--dry-run is only for links");
    assert!(!t.path("shims").exists());
    let list = "stat -c '%N %i %y' shims/*";
    t.ok("cudald install-shims shims").says("cudald-ld, cudald-cc, cudald-c++, cudald-nvcc");
    let before = t.ok(list).stdout;
    t.ok("PATH=$PWD/shims:$PATH cudald install-shims shims");
    assert_eq!(t.ok(list).stdout, before);

    t.ok("mkdir few; ln -s $(command -v gcc) few; program=$(command -v cudald); PATH=$PWD/few $program install-shims some");
    assert!(t.path("some/gcc").exists() && !t.path("some/g++").exists(), "only installed tools get a shim");
}

fn install_shims_replaces_no_tool(t: &Bench) {
    script(t, "bin/g++", "echo mine");
    t.fails("cudald install-shims bin").says("bin/g++ exists and is not a link to cudald");
    assert_eq!(t.ok("ls bin; bin/g++").stdout, "g++\nmine\n");
}

fn install_shims_follows_a_moved_program(t: &Bench) {
    plain_program(t);
    t.ok("mkdir old; cp $(command -v cudald) old; old/cudald install-shims shims; mv old new");
    t.ok("new/cudald install-shims shims; shims/gcc plain.o; new/cudald install-shims new; new/bazel-gcc plain.o");
    assert!(!t.path("new/cudald").is_symlink());
}

fn bazel_wrapper_needs_no_home(t: &Bench) {
    vendor(t);
    t.ok("cudald install-shims shims; ln -s $CUDA shims/cuda");
    for compiler in ["gcc", "clang"] {
        let link = format!(
            "env -i PATH=/usr/bin:/bin TMPDIR=$TMPDIR shims/bazel-{compiler} main.o libvendor.a $CUDART -lstdc++"
        );
        t.ok(&format!("{link} -o app; {link} -o again; cmp app again")).says("cudald: device-link: ");
        t.load("app").expect("answer", "sm_80");
    }
}
