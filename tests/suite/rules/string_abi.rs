//! The `string-abi` rule.

use crate::harness::{Bench, Test, tests};

pub fn tests() -> Vec<Test> {
    tests![other_string_abi]
}

fn other_string_abi(t: &Bench) {
    let declarations = "#include <string>\nnamespace base { void fail(std::string); std::string name(); }\n";
    t.host(
        "base.cpp",
        &format!("{declarations}void base::fail(std::string) {{}} std::string base::name() {{ return {{}}; }}"),
    );
    let body = "extern \"C\" int cudaFree(void *); int main() { base::fail(base::name()); return cudaFree(0); }";
    t.host("new.cpp", &format!("{declarations}{body}"));
    t.host("old.cpp", &format!("#define _GLIBCXX_USE_CXX11_ABI 0\n{declarations}{body}"));
    t.ok("g++ -shared base.o -o libbase.so");
    let advice = "compile old.o with -D_GLIBCXX_USE_CXX11_ABI=1";
    t.ok("cudald g++ -shared old.o -Wl,--no-as-needed ./libbase.so $CUDART -o ext.so").applies("").says(advice);
    t.fails("cudald check ext.so").says("-D_GLIBCXX_USE_CXX11_ABI=1");
    t.fails("cudald g++ old.o ./libbase.so $CUDART -o app").says(advice);
    t.leaves_alone("g++ -shared new.o ./libbase.so $CUDART -o ext.so", "ext.so");
    t.ok("cudald check ext.so");
}
