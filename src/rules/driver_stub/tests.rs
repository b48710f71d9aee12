use super::RULE;
use crate::base::Version;
use crate::facts::fake::{Binary, FakeMachine};

const STUB: &str = "/cuda/lib/stubs/libcuda.so";

fn mock() -> Binary {
    Binary::shared("libcuda.so.1").defines("cuInit")
}

fn stub() -> Binary {
    mock().defines("cuNew").section(b".rodata", "You are running using the stub version of cuda")
}

fn machine() -> FakeMachine {
    FakeMachine::default()
        .install("/cuda", Version::new(12, 8))
        .file(STUB, stub())
        .file("/old/libcuda.so", mock())
        .file("/test/stubs/libcuda.so.1", mock())
        .file("main.o", Binary::object().needs("cuInit"))
        .file("new.o", Binary::object().needs("cuNew"))
        .file("CMakeFiles/app.dir/main.o", Binary::object())
        .file("app.p/main.o", Binary::object())
}

fn with_loadable_stub() -> FakeMachine {
    machine().file("/cuda/lib/stubs/libcuda.so.1", stub())
}

#[test]
fn only_nvidias_stubs_leave_the_run_path() {
    let line = "main.o -rpath /a:/cuda/lib/stubs:/test/stubs:/gone/cuda/stubs -rpath /cuda/lib/stubs";
    assert_eq!(machine().repaired(RULE.repair, line).unwrap(), "main.o -rpath /a:/test/stubs:/gone/cuda/stubs");
}

#[test]
fn a_directory_that_serves_another_library_stays() {
    let machine = machine().file("/cuda/lib/stubs/libown.so", Binary::shared("libown.so"));
    assert_eq!(machine.repaired(RULE.repair, "/cuda/lib/stubs/libown.so -rpath /cuda/lib/stubs"), None);
}

#[test]
fn a_run_path_that_the_install_rewrites_stays() {
    for rest in ["main.o -rpath /cuda/lib/stubs:", "app.p/main.o -rpath /cuda/lib/stubs"] {
        let line = format!("{STUB} {rest}");
        assert_eq!(with_loadable_stub().repaired(RULE.repair, &line), None);
        assert!(with_loadable_stub().reviewed(RULE.review, &line).contains("would load the stub"));
        assert_eq!(machine().reviewed(RULE.review, &line), "");
    }
    let mock_first = format!("{STUB} -rpath /test/stubs:/cuda/lib/stubs:");
    assert_eq!(with_loadable_stub().reviewed(RULE.review, &mock_first), "");
}

#[test]
fn cmakes_other_run_paths_change_only_for_a_stub_that_would_load() {
    let line = format!("CMakeFiles/app.dir/main.o {STUB} -rpath /cuda/lib/stubs");
    assert_eq!(machine().repaired(RULE.repair, &line), None);
    assert!(with_loadable_stub().repaired(RULE.repair, &line).is_some());
}

#[test]
fn the_stub_replaces_every_mention_of_an_old_driver() {
    let line = "new.o -L/old -lcuda -lcuda";
    assert_eq!(machine().repaired(RULE.repair, line).unwrap(), format!("new.o -L/old {STUB} {STUB}"));
    for healthy in ["main.o -L/old -lcuda", &format!("{line} -o conftest"), &format!("{line} -shared -z undefs")] {
        assert_eq!(machine().repaired(RULE.repair, healthy), None);
    }
}

#[test]
fn the_environments_run_path_is_overridden() {
    let machine = machine().set("LD_RUN_PATH", "/cuda/lib/stubs:/other");
    assert_eq!(machine.repaired(RULE.repair, "main.o").unwrap(), "main.o -rpath /other");
}
