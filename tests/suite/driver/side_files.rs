//! The files that a linker writes beside its output.

use crate::harness::samples::{DLINK, vendor};
use crate::harness::{Bench, Test, on_each_linker};

pub fn tests() -> Vec<Test> {
    on_each_linker("dependency_file_names_the_users_files_only", dependency_file_names_the_users_files_only)
}

fn dependency_file_names_the_users_files_only(t: &Bench) {
    vendor(t);
    t.rdc("seven");
    t.ok(&format!("{DLINK} answer.o twice.o seven.o -o old.o; ar rcs libold.a old.o answer.o twice.o; mkdir 'a $#b'"));
    for (setting, inputs, replaced) in [
        ("", "libvendor.a", "libvendor.a"),
        ("-u HOME TMPDIR='./a $#b/../a $#b/'", "old.o libvendor.a", "old.o"),
        ("CUDALD_CACHE_DIR='a $#b//../a $#b/cache'", "-Wl,--whole-archive libold.a -Wl,--no-whole-archive", "libold.a"),
    ] {
        t.ok(&format!("env {setting} cudald g++ $FUSE_LD main.o {inputs} $CUDART -Wl,--dependency-file=app.d -o app"));
        let text = String::from_utf8(t.read("app.d")).unwrap();
        let first_rule = text.replace("\\\n", " ").lines().next().unwrap().to_owned();
        assert!(first_rule.split(' ').any(|word| word == replaced), "{replaced} is not in {text}");
        assert!(!["cudald-", "device-links", "#b", "dlink.o"].iter().any(|own| text.contains(own)), "{text}");
    }
}
