//! The log and the trace.

use crate::harness::samples::vendor;
use crate::harness::{Bench, Test, tests};

pub fn tests() -> Vec<Test> {
    tests![
        log_has_the_documented_fields,
        rewritten_line_needs_no_more,
        trace_gives_decisions_and_commands,
        log_that_cannot_grow,
    ]
}

fn log_has_the_documented_fields(t: &Bench) {
    vendor(t);
    let run = t.ok("cudald g++ main.o libvendor.a $CUDART -o app");
    let [line] = &run.log[..] else { panic!("one line for one link") };
    let keys: Vec<_> = line.as_object().unwrap().keys().collect();
    assert_eq!(keys, ["cwd", "original", "output", "rewrites", "rewritten", "version"]);
    assert!(
        line["version"] == 1
            && line["output"] == "app"
            && t.path("") == std::path::Path::new(line["cwd"].as_str().unwrap())
    );
    assert_eq!(line["original"].as_array().unwrap().len() + 1, line["rewritten"].as_array().unwrap().len());
}

fn rewritten_line_needs_no_more(t: &Bench) {
    vendor(t);
    t.rdc("parent");
    for inputs in ["libvendor.a", "parent.o", "-shared libvendor.a"] {
        let link = format!("g++ -fno-use-linker-plugin main.o {inputs} -o app");
        t.ok(&format!("cudald {link}; mv app first; cudald --dry-run {link} > script"));
        // The script's last line is the rewritten one.
        t.ok("sed '$s/^/cudald /' script | bash -e; cmp first app").applies("").does_not_say("cudald");
    }
}

fn trace_gives_decisions_and_commands(t: &Bench) {
    vendor(t);
    t.host("run.c", "int run(void) { return 1; }");
    t.ok("CUDALD_TRACE=debug cudald gcc main.o run.o").says("it has no CUDA code").says("reason=NoCuda");
    let run = t.ok("CUDALD_TRACE=debug cudald g++ main.o libvendor.a $CUDART");
    run.says("rule=\"device-link\"").says("cache: miss").says("verdict=Rewrite");
    run.check(
        run.stderr.lines().any(|line| line.contains("ran in ") && line.contains("s: ") && line.contains("nvlink ")),
        "nvlink's time",
    );
    t.ok("CUDALD_TRACE=cudald::host=debug cudald gcc main.o run.o").says("exec").does_not_say("NoCuda");
}

fn log_that_cannot_grow(t: &Bench) {
    vendor(t);
    let run = t.ok(
        "head -c 300000 /dev/zero > big; ulimit -f 200; CUDALD_LOG=big cudald g++ main.o libvendor.a $CUDART -o app",
    );
    run.says("warning: cannot write the log");
    assert_eq!(t.read("big").len(), 300_000);
    t.load("app").expect("answer", "sm_80");
}
