//! The `shared-modules` rule.

use crate::harness::samples::{DLINK, libraries_with_device_runtime};
use crate::harness::{Bench, Test, on_each_linker, tests};

pub fn tests() -> Vec<Test> {
    let mut all = tests![versioned_libraries_share_a_module];
    all.extend(on_each_linker("two_libraries_share_a_module", two_libraries_share_a_module));
    all
}

fn two_libraries_share_a_module(t: &Bench) {
    libraries_with_device_runtime(t);
    let link = "g++ $FUSE_LD both.o ./libparent.so ./libseven.so -o app";
    t.ok(link);
    assert!(!t.load("app").has("parent_seven", "sm_80"));
    let mended = |script: &str| {
        let run = t.ok(script);
        run.applies("shared-modules").does_not_say("warning");
        t.load("app").expect("parent parent_seven", "sm_80");
        t.ok("cudald check app");
    };
    mended(&format!("cudald {link}; cp app mended"));
    mended(
        "cudald g++ $FUSE_LD -shared both.o -L. -lparent -lseven -Wl,-rpath,$PWD -o libboth.so
        cudald g++ $FUSE_LD ./libboth.so -o app",
    );

    t.write("exports", "{ global: main; local: *; };");
    mended(&format!("cudald {link} -Wl,--version-script=exports"));
    // Each of the lasting fixes.
    let library = "g++ $FUSE_LD -shared seven.o $CUDA_LIB/libcudadevrt.a $CUDART -o libseven.so";
    t.ok(&format!("{DLINK} -Xcompiler=-fvisibility=hidden seven.o -o hidden.o"));
    for fix in ["hidden.o", "seven-dlink.o -Wl,-Bsymbolic-functions"] {
        t.ok(&library.replace("seven.o", &format!("{fix} seven.o")));
        t.loses_nothing("mended", link.trim_end_matches(" -o app"));
        t.leaves_alone(link, "app");
        t.load("app").expect("parent parent_seven", "sm_80");
    }
}

/// The loader keeps functions of different symbol versions apart.
fn versioned_libraries_share_a_module(t: &Bench) {
    libraries_with_device_runtime(t);
    t.ok("for name in parent seven; do
        echo \"V_$name { global: *; };\" >exports
        g++ -shared $name.o $name-dlink.o $CUDA_LIB/libcudadevrt.a $CUDART -Wl,--version-script=exports -o lib$name.so
    done");
    t.leaves_alone("g++ both.o ./libparent.so ./libseven.so -o app", "app");
    t.load("app").expect("parent parent_seven", "sm_80");
    t.ok("cudald check app");
}
