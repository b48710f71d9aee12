//! Device links that are there and do not fit, and registration across shared libraries.

use crate::harness::samples::{DLINK, libraries_with_device_runtime, mains, vendor};
use crate::harness::{Bench, Test, on_each_linker, tests};

pub fn tests() -> Vec<Test> {
    let mut all = tests![
        made_for_another_architecture,
        fewer_architectures_are_sound: "full",
        modules_may_have_only_some_of_the_targets: "full",
        device_runtime_is_added,
        library_that_hides_its_modules,
        prebuilt_library_with_its_own_runtime,
        idle_device_link,
        whole_program_code_hides_no_fault,
    ];
    for (name, body) in [
        ("covers_too_much", covers_too_much as fn(&Bench)),
        ("covers_a_module_twice", covers_a_module_twice),
        ("new_code_calls_into_it", new_code_calls_into_it),
        ("stands_after_its_archive", stands_after_its_archive),
        ("prebuilt_library", prebuilt_library),
        ("program_and_library_share_a_module", program_and_library_share_a_module),
        ("library_has_a_copy_of_a_member", library_has_a_copy_of_a_member),
        ("beside_read_only_records", beside_read_only_records),
        ("not_position_independent", not_position_independent),
    ] {
        all.extend(on_each_linker(name, body));
    }
    all
}

/// Has cudald replace a device link, and shows that the new line needs nothing more.
#[track_caller]
fn replace(t: &Bench, link: &str, reason: &str) {
    let run = t.ok(&format!("cudald {link} -o app"));
    run.check(run.rewrite("device-link")["replaced"].to_string().contains(reason), reason);
    t.ok("cudald check app");
}

fn covers_too_much(t: &Bench) {
    vendor(t);
    t.rdc("seven");
    t.ok(&format!("{DLINK} answer.o twice.o seven.o -o dlink.o; ar rcs libold.a answer.o dlink.o twice.o"));
    t.ok("ar rcsT libthin.a answer.o dlink.o twice.o; ld -r answer.o twice.o dlink.o -o merged.o");
    t.host("other.c", "int other(void) { return 1; }");
    t.ok("ld -r other.o dlink.o -o with-other.o");
    let other = "with-other.o answer.o twice.o -Wl,--defsym=alias=other";
    let whole = |archive| format!("-Wl,--whole-archive {archive} -Wl,--no-whole-archive");
    for inputs in ["dlink.o answer.o twice.o", "libold.a", &whole("libold.a"), &whole("libthin.a"), "merged.o", other] {
        let link = format!("g++ $FUSE_LD main.o {inputs} $CUDART");
        t.fails(&link).says("__fatbinwrap");
        replace(t, &link, "covers seven.cu, which is not in this link");
        t.load("app").expect("answer", "sm_80");
    }
}

fn covers_a_module_twice(t: &Bench) {
    vendor(t);
    t.rdc("seven");
    t.ok(&format!("{DLINK} answer.o twice.o -o one.o; {DLINK} seven.o twice.o -o two.o"));
    let link = "g++ $FUSE_LD both.o one.o two.o answer.o twice.o seven.o $CUDART";
    t.fails(link);
    replace(t, link, "covers twice.o, as does");
    assert_eq!(t.load("app").expect("answer seven", "sm_80").device_links, 1);
}

fn new_code_calls_into_it(t: &Bench) {
    vendor(t);
    t.rdc("seven");
    t.ok(&format!("{DLINK} twice.o seven.o -o dlink.o; ar rcs libold.a twice.o seven.o dlink.o"));
    for old in ["dlink.o twice.o seven.o", "libold.a", "-Wl,--whole-archive libold.a -Wl,--no-whole-archive"] {
        let link = format!("g++ $FUSE_LD both.o answer.o {old} $CUDART");
        t.fails(&link).says("__cudaRegisterLinkedBinary");
        replace(t, &link, "holds twice(int), which new device code uses");
        assert_eq!(t.load("app").expect("answer seven", "sm_80").device_links, 1);
    }
}

fn stands_after_its_archive(t: &Bench) {
    vendor(t);
    t.ok(&format!("{DLINK} answer.o twice.o -o dlink.o"));
    let link = "g++ $FUSE_LD main.o libvendor.a dlink.o $CUDART -o app";
    if ["bfd", "gold"].contains(&t.linker.as_str()) {
        t.fails(link).says("__fatbinwrap");
        t.ok(&format!("cudald {link}")).applies("device-link");
    } else {
        t.leaves_alone(link, "app");
    }
    t.load("app").expect("answer", "sm_80");

    // It has to be replaced as well.
    t.ok(&format!("mv dlink.o sound.o; nvcc -dlink -arch=sm_75 answer.o twice.o -o dlink.o; cudald {link}"));
    t.load("app").expect("answer", "sm_80");
    t.loses_nothing("app", "g++ $FUSE_LD main.o sound.o libvendor.a $CUDART");
}

fn made_for_another_architecture(t: &Bench) {
    vendor(t);
    t.ok("nvcc -dlink -arch=sm_75 answer.o twice.o -o dlink.o");
    let link = "g++ main.o dlink.o answer.o twice.o $CUDART";
    t.ok(&format!("{link} -o app"));
    assert!(t.load("app").kernels["answer"].is_empty());
    replace(t, link, "was made for sm_75");
    t.load("app").expect("answer", "sm_80");
}

fn fewer_architectures_are_sound(t: &Bench) {
    t.nvcc("answer twice", "-dc -gencode=arch=compute_80,code=sm_80 -gencode=arch=compute_90,code=sm_90");
    mains(t);
    for arch in ["sm_80", "sm_86", "sm_90"] {
        t.ok(&format!("nvcc -dlink -arch={arch} answer.o twice.o -o dlink.o"));
        t.leaves_alone("g++ main.o dlink.o answer.o twice.o $CUDART -o app", "app");
    }
}

fn modules_may_have_only_some_of_the_targets(t: &Bench) {
    t.nvcc("answer twice", "-dc -gencode=arch=compute_80,code=sm_80");
    t.nvcc("seven", "-dc -gencode=arch=compute_90,code=sm_90");
    t.nvcc_text("empty", "int on_the_host() { return 1; }", "-dc -gencode=arch=compute_75,code=sm_75");
    mains(t);
    let objects = "answer.o twice.o seven.o empty.o";
    t.ok(&format!(
        "nvcc -dlink -gencode=arch=compute_80,code=sm_80 -gencode=arch=compute_90,code=sm_90 {objects} -o dlink.o"
    ));
    t.leaves_alone(&format!("g++ both.o dlink.o {objects} $CUDART -o app"), "app");
    t.load("app").expect("answer", "sm_80").expect("seven", "sm_90");
}

/// Its modules are all in a library that keeps them to itself.
fn idle_device_link(t: &Bench) {
    vendor(t);
    t.ok(&format!(
        "{DLINK} answer.o twice.o -o dlink.o; {DLINK} -Xcompiler -fvisibility=hidden answer.o twice.o -o hidden.o"
    ));
    t.ok("g++ -shared answer.o twice.o hidden.o $CUDART -o libanswer.so");
    t.leaves_alone("g++ main.o dlink.o ./libanswer.so $CUDART -o app", "app");
    t.load("app").expect("answer", "sm_80");

    // Beside a device link that is called, also where LTO hides that one's module.
    t.ok("cp $PROJECT/tests/cuda/{seven.cu,report.h} .; nvcc -rdc=true -arch=sm_80 -cuda seven.cu -o seven.ii");
    t.ok("g++ -fPIC -c seven.ii; g++ -fPIC -flto -c seven.ii -o lto.o");
    t.ok(&format!("{DLINK} seven.o -o seven-dlink.o"));
    for seven in ["seven.o", "lto.o"] {
        let inputs = format!("dlink.o {seven} seven-dlink.o ./libanswer.so $CUDART");
        t.leaves_alone(&format!("g++ -shared -flto-partition=none {inputs} -o libboth.so"), "libboth.so");
        t.leaves_alone("g++ both.o ./libboth.so ./libanswer.so -o app", "app");
        t.ok("cudald check app");
        t.load("app").expect("answer seven", "sm_80");
    }
}

/// Code compiled without `-rdc` has a module id that is no module's.
fn whole_program_code_hides_no_fault(t: &Bench) {
    vendor(t);
    t.nvcc("seven", "-c -arch=sm_80");
    t.ok("nvcc -dlink -arch=sm_75 answer.o twice.o -o dlink.o; ld -r dlink.o seven.o -o merged.o");
    // With section collection, only a trial shows the fault.
    for inputs in ["dlink.o seven.o -Wl,--gc-sections", "merged.o"] {
        let link = format!("g++ both.o answer.o twice.o {inputs} $CUDART");
        t.ok(&format!("{link} -o app"));
        t.fails("cudald check app").says("is for an architecture that its modules lack");
        replace(t, &link, "was made for sm_75");
        t.load("app").expect("answer", "sm_80");
    }
}

/// The records of such modules are read-only, and those of the device link are not.
fn beside_read_only_records(t: &Bench) {
    t.nvcc("answer twice", "-dc -arch=sm_80 -Xcompiler -fno-pic");
    mains(t);
    t.ok("nvcc -dlink -arch=sm_75 -Xcompiler -fPIC answer.o twice.o -o dlink.o");
    let link = "g++ $FUSE_LD -no-pie -Wl,--gc-sections main.o answer.o twice.o dlink.o $CUDART";
    t.ok(&format!("{link} -o app"));
    t.fails("cudald check app").says("is for an architecture that its modules lack");
    replace(t, link, "was made for sm_75");
    t.load("app").expect("answer", "sm_80");
}

fn not_position_independent(t: &Bench) {
    vendor(t);
    t.ok("nvcc -dlink -arch=sm_80 -Xcompiler -fno-pie answer.o twice.o -o fixed.o; ar rcs libfixed.a answer.o twice.o fixed.o");
    for inputs in ["fixed.o answer.o twice.o", "libfixed.a"] {
        let link = format!("g++ $FUSE_LD -pie main.o {inputs} $CUDART");
        t.fails(&link).says("-fPI");
        replace(t, &link, "is not position independent");
        t.load("app").expect("answer", "sm_80");
    }
    t.leaves_alone("g++ $FUSE_LD -no-pie main.o libfixed.a $CUDART -o app", "app");

    // Code for a PIE suits a library just if that binds the modules' symbols to itself.
    t.ok("nvcc -dlink -arch=sm_80 -Xcompiler -fPIE answer.o twice.o -o pie.o");
    t.write("exports", "{ global: run; local: *; };");
    let library = "g++ $FUSE_LD -shared pie.o answer.o twice.o $CUDART -o libanswer.so";
    for option in ["-Wl,-Bsymbolic", "-Wl,--version-script=exports"] {
        t.leaves_alone(&format!("{library} {option}"), "libanswer.so");
    }
    t.fails(library).says("-fPIC");
    t.ok(&format!("cudald {library}; g++ main.o ./libanswer.so -o app"))
        .applies("device-link")
        .does_not_say("recompile");
    t.load("app").expect("answer", "sm_80");

    t.nvcc("seven", "-c -arch=sm_80 -Xcompiler -fno-pie,-fno-pic");
    t.fails("cudald g++ $FUSE_LD -shared seven.o $CUDART").says("compile it with nvcc -Xcompiler -fPIC");
}

fn device_runtime_is_added(t: &Bench) {
    t.rdc("parent");
    mains(t);
    t.ok(&format!("{DLINK} parent.o -o dlink.o"));
    let link = "g++ main.o dlink.o parent.o $CUDART -o app";
    t.fails(link).says("cuda_device_runtime");
    t.ok(&format!("cudald {link}")).says("libcudadevrt.a");
    t.load("app").expect("parent child", "sm_80");
}

fn prebuilt_library(t: &Bench) {
    vendor(t);
    t.rdc("seven");
    t.ok("g++ -shared answer.o twice.o $CUDART -o libanswer.so");
    for inputs in ["main.o", "both.o seven.o"] {
        let link = format!("g++ $FUSE_LD {inputs} ./libanswer.so $CUDART -o app");
        t.fails(&format!("{link}; LD_BIND_NOW=1 ./app")).says("__cudaRegisterLinkedBinary");
        t.ok(&format!("cudald {link}")).says("link ./libanswer.so again, through cudald");
        t.load("app").expect("answer", "sm_80");
        t.ok("cudald check app");
    }
}

fn prebuilt_library_with_its_own_runtime(t: &Bench) {
    vendor(t);
    t.ok("g++ -shared answer.o twice.o $CUDA_LIB/libcudart_static.a -o libanswer.so");
    t.snapshot("library_with_its_own_runtime", &t.fails("cudald g++ main.o ./libanswer.so $CUDART").message());
    t.ok("cudald g++ main.o ./libanswer.so -o app").says("libcudart_static.a");
    t.ok("readelf -d app").does_not_say("libcudart");
    t.load("app").expect("answer", "sm_80");
}

fn library_that_hides_its_modules(t: &Bench) {
    vendor(t);
    t.write("exports", "{ global: run; local: *; };");
    t.ok("g++ -shared answer.o twice.o -Wl,--version-script=exports $CUDART -o libanswer.so");
    let run = t.fails("cudald g++ main.o ./libanswer.so $CUDART -o app");
    run.says("./libanswer.so has no device link, and cannot be given one from outside").says("answer.cu");
}

fn program_and_library_share_a_module(t: &Bench) {
    libraries_with_device_runtime(t);
    let link = "g++ $FUSE_LD both.o seven.o seven-dlink.o $CUDA_LIB/libcudadevrt.a ./libparent.so $CUDART -o app";
    t.ok(link);
    assert!(!t.load("app").has("parent", "sm_80"));
    t.fails("cudald check app").says("hold the same modules");
    t.ok(&format!("cudald {link}")).applies("device-link");
    t.load("app").expect("parent parent_seven", "sm_80");
    t.ok("cudald check app");
}

/// The library's `__fatbinwrap` symbol keeps the linker from pulling the member.
fn library_has_a_copy_of_a_member(t: &Bench) {
    libraries_with_device_runtime(t);
    t.ok("cudald g++ $FUSE_LD both.o ./libparent.so seven.o $CUDART -o app").applies("device-link");
    t.load("app").expect("parent parent_seven", "sm_80");
    t.ok("cudald check app");
}
