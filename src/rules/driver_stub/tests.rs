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
        .file("app.p/main.o", Binary::object())
}

/// Somebody has given the stub its soname.
fn without_driver() -> FakeMachine {
    machine().file("/cuda/lib/stubs/libcuda.so.1", stub())
}

fn with_driver() -> FakeMachine {
    without_driver().file("/usr/lib/libcuda.so.1", mock())
}

#[test]
fn only_nvidias_stubs_leave_the_run_path() {
    let line = format!("{STUB} -rpath /a:/cuda/lib/stubs:/test/stubs:/gone/cuda/stubs -rpath /cuda/lib/stubs");
    let expected = format!("{STUB} -rpath /a:/test/stubs:/gone/cuda/stubs");
    assert_eq!(without_driver().repaired(RULE.repair, &line).unwrap(), expected);
}

#[test]
fn a_stub_that_cannot_load_is_not_spoken_of() {
    let line = format!("{STUB} -rpath /cuda/lib/stubs");
    let mock_first = format!("{STUB} -rpath /test/stubs:/cuda/lib/stubs");
    let unused = "app.p/main.o -rpath /cuda/lib/stubs";
    for (machine, line) in [(machine(), line.as_str()), (with_driver(), &mock_first), (with_driver(), unused)] {
        assert_eq!((machine.repaired(RULE.repair, line), machine.reviewed(RULE.review, line)), (None, String::new()));
    }
}

#[test]
fn a_stub_that_has_to_stay_draws_a_warning() {
    let with_own = || with_driver().file("/cuda/lib/stubs/libown.so", Binary::shared("libown.so"));
    let cases = [
        (without_driver(), "-rpath /cuda/lib/stubs", "without a real libcuda.so.1"),
        (with_own(), "/cuda/lib/stubs/libown.so -rpath /cuda/lib/stubs", "without a real libown.so"),
        (with_driver(), "-rpath /cuda/lib/stubs:", "CMake's install"),
        (with_driver(), "app.p/main.o -rpath /cuda/lib/stubs", "Meson's install"),
        (with_driver().set("LD_LIBRARY_PATH", "/usr/lib"), "-rpath /cuda/lib/stubs", "only LD_LIBRARY_PATH"),
    ];
    for (machine, rest, why) in cases {
        let line = format!("{STUB} {rest}");
        assert_eq!(machine.repaired(RULE.repair, &line), None);
        assert!(machine.reviewed(RULE.review, &line).contains(why), "{why}");
    }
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
    let machine = with_driver().set("LD_RUN_PATH", "/cuda/lib/stubs:/other");
    assert_eq!(machine.repaired(RULE.repair, STUB).unwrap(), format!("{STUB} -rpath /other"));
}
