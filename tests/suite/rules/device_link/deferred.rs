//! Libraries that leave their device link to a final one, as in Celeritas.

use crate::harness::samples::{DLINK, mains, vendor};
use crate::harness::{Bench, Test, on_each_linker, on_each_toolkit, tests};

pub fn tests() -> Vec<Test> {
    let mut all = tests![
        deferred_with_undefined_symbols,
        deferred_with_dynamic_parallelism: "full",
        deferred_leaves_other_copies_alone: "full",
        deferred_link_is_supplied_by_the_program,
        underlinked_library_gets_its_device_link,
    ];
    all.extend(on_each_linker("deferred_under_a_version_script", deferred_under_a_version_script));
    all.extend(on_each_linker("deferred_across_stacked_libraries", stacked_libraries));
    all.extend(on_each_toolkit("deferred_across_stacked_libraries", stacked_libraries).into_iter().skip(1));
    all
}

fn deferred_with_undefined_symbols(t: &Bench) {
    vendor(t);
    let run = t.ok("cudald g++ -shared answer.o $CUDART -o libmiddle.so");
    t.snapshot("deferred_device_link", &run.applies("").message());
    t.ok(&format!("{DLINK} answer.o twice.o -o dlink.o"));
    t.leaves_alone("g++ -shared dlink.o twice.o ./libmiddle.so $CUDART -o libfinal.so", "libfinal.so");
    t.leaves_alone("g++ main.o -Wl,--no-as-needed ./libfinal.so ./libmiddle.so -o app", "app");
    t.load("app").expect("answer", "sm_80");
}

/// The kernel of `libmiddle.so` reads the device variable of `libbase.so`.
fn stack(t: &Bench) {
    t.rdc("shop stock");
    mains(t);
    t.ok("cudald g++ $FUSE_LD -shared stock.o $CUDART -o libbase.so").applies("device-link");
    t.ok("cudald g++ $FUSE_LD -shared shop.o ./libbase.so $CUDART -o libmiddle.so").applies("");
}

/// A second registration of the variable would give it a second home on the device.
#[track_caller]
fn registers_as_one(t: &Bench) {
    let loaded = t.load("app");
    assert!(loaded.expect("shop restock", "sm_80").variables.contains("stock"));
    t.ok("test $(ls ../record/*.fatbin | wc -l) = 1; cudald check app");
}

fn stacked_libraries(t: &Bench) {
    stack(t);
    t.ok(&format!("{DLINK} shop.o stock.o -o dlink.o"));
    let link = "g++ $FUSE_LD -Wl,--no-as-needed";
    let (libraries, handed_over) = ("./libmiddle.so ./libbase.so $CUDART", "handed 1 module of ./libbase.so over");

    t.ok(&format!("cudald {link} -shared dlink.o {libraries} -o libfinal.so"))
        .says(handed_over)
        .does_not_say("warning");
    for order in [format!("./libfinal.so {libraries}"), format!("{libraries} ./libfinal.so")] {
        t.leaves_alone(&format!("{link} main.o {order} -o app"), "app");
        registers_as_one(t);
    }

    t.ok(&format!("cudald {link} main.o dlink.o {libraries} -o app")).says(handed_over).does_not_say("warning");
    registers_as_one(t);

    // This final library never sees the others, so the program makes the claim.
    t.leaves_alone(&format!("{link} -shared dlink.o $CUDART -o libfinal.so"), "libfinal.so");
    t.ok(&format!("cudald {link} main.o ./libfinal.so {libraries} -o app")).says(handed_over).does_not_say("warning");
    registers_as_one(t);
}

fn deferred_link_is_supplied_by_the_program(t: &Bench) {
    stack(t);
    let link = "g++ main.o ./libmiddle.so ./libbase.so $CUDART -o app";
    t.fails(link).says("__cudaRegisterLinkedBinary");
    t.ok(&format!("cudald {link}")).says("link ./libmiddle.so again").does_not_say("warning");
    registers_as_one(t);
}

/// The middle library and the final one each hold libcudadevrt's module.
fn deferred_with_dynamic_parallelism(t: &Bench) {
    t.rdc("parent seven");
    mains(t);
    t.ok(&format!("cudald g++ -shared parent.o $CUDART -o libmiddle.so; {DLINK} parent.o seven.o -o dlink.o"));
    t.ok("cudald g++ both.o dlink.o seven.o ./libmiddle.so $CUDA_LIB/libcudadevrt.a $CUDART -o app")
        .does_not_say("warning");
    assert_eq!(t.load("app").expect("parent child seven", "sm_80").device_links, 1);
    t.ok("cudald check app");
}

fn deferred_leaves_other_copies_alone(t: &Bench) {
    vendor(t);
    t.rdc("seven");
    t.ok(&format!(
        "cudald g++ -shared twice.o $CUDART -o libmiddle.so; cudald g++ -shared twice.o seven.o $CUDART -o libother.so
        {DLINK} answer.o twice.o -o dlink.o
        cudald g++ both.o dlink.o answer.o ./libmiddle.so ./libother.so $CUDART -o app"
    ));
    assert_eq!(t.load("app").expect("answer seven", "sm_80").device_links, 2);
}

/// The script would hide the claims, so the linker gets a copy that exports them.
fn deferred_under_a_version_script(t: &Bench) {
    stack(t);
    t.ok(&format!("{DLINK} shop.o stock.o -o dlink.o"));
    let (link, libraries) = ("g++ $FUSE_LD -Wl,--no-as-needed", "./libmiddle.so ./libbase.so $CUDART");
    for version in ["", "/* { */ V1"] {
        t.write("exports", format!("{version} {{ global: __cudaRegisterLinkedBinary*; local: *; }};"));
        t.ok(&format!("cudald {link} -shared -Wl,--version-script=exports dlink.o {libraries} -o libfinal.so"))
            .says("handed 1 module");
        t.leaves_alone(&format!("{link} main.o ./libfinal.so {libraries} -o app"), "app");
        registers_as_one(t);
    }
    t.write("exports", "{ local: *; };");
    t.ok(&format!("cudald {link} main.o -Wl,--version-script=exports {libraries} -o app"));
    registers_as_one(t);
}

fn underlinked_library_gets_its_device_link(t: &Bench) {
    vendor(t);
    t.ok("cudald g++ -shared -Wl,-z,undefs answer.o twice.o -o libanswer.so")
        .applies("device-link")
        .does_not_say("warning");
    t.ok("g++ main.o ./libanswer.so -Wl,--no-as-needed $CUDART -o app");
    t.load("app").expect("answer", "sm_80");
}
