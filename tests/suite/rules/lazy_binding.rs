//! The `lazy-binding` rule.

use crate::harness::{Bench, Test, mock, tests};

pub fn tests() -> Vec<Test> {
    tests![nvml_bound_at_start]
}

fn nvml_bound_at_start(t: &Bench) {
    mock::shared(t, "libnvidia-ml.so.1", "nvmlInit_v2=0", "");
    let open = "dlopen(\"./libnvidia-ml.so.1\", RTLD_LAZY | RTLD_GLOBAL)";
    t.host(
        "main.c",
        &format!("#include <dlfcn.h>\nint nvmlInit_v2(void);\nint main(void) {{ {open}; return nvmlInit_v2(); }}"),
    );
    let link = "gcc main.o -ldl -Wl,--export-dynamic,--unresolved-symbols=ignore-in-object-files,-z,now -o app";
    t.ok(&format!("cudald {link}")).applies("").says("app leaves nvmlInit_v2 undefined").says("-Wl,-z,lazy");
    t.fails("./app").says("undefined symbol: nvmlInit_v2");
    t.fails("cudald check app").says("-Wl,-z,lazy");
    t.leaves_alone(&format!("{link} -Wl,-z,lazy"), "app");
    t.ok("./app; cudald check app").says("must open the driver's library");
}
