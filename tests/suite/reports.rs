//! The dry run and the log.

use crate::device_link::{mains, vendor};
use crate::harness::{Bench, Test, tests};
use crate::misfits::DLINK;

pub fn tests() -> Vec<Test> {
    tests![
        dry_run_is_ready_to_paste,
        dry_run_shows_evidence_and_lasting_fix: "pip-13.0",
        dry_run_of_a_hopeless_link,
        log_has_the_documented_fields,
        rewritten_line_needs_no_more,
        rules_can_be_turned_off,
        dependency_file_names_no_file_of_cudalds,
        every_rule_is_documented,
    ]
}

fn dry_run_is_ready_to_paste(t: &Bench) {
    vendor(t);
    t.rdc("seven");
    t.ok(&format!("{DLINK} answer.o twice.o seven.o -o dlink.o; ar rcs libold.a dlink.o answer.o twice.o"));
    t.ok("ld -r answer.o twice.o -o merged.o; mkdir a b; cp answer.o a/x.o; cp twice.o b/x.o; ar qcs libsame.a a/x.o b/x.o");
    for inputs in ["libvendor.a", "merged.o", "libsame.a", "-Wl,--whole-archive libold.a -Wl,--no-whole-archive"] {
        let run = t.ok(&format!("echo old > app; cudald --dry-run g++ main.o {inputs} -o app > script"));
        assert!(t.read("app") == b"old\n" && run.log.is_empty() && run.stderr.is_empty());
        t.ok("bash -e script");
        t.load("app").expect("answer", "sm_80");
    }
}

fn dry_run_shows_evidence_and_lasting_fix(t: &Bench) {
    vendor(t);
    let link = "CUDALD_DRY_RUN=1 cudald ld -shared answer.o libvendor.a $CUDA_LIB/libcudart.so.13 -o lib.so";
    t.ok(link).says("the device link needs atexit").does_not_say("tmp/cudald-");
    // The host's libraries are in other places on other systems.
    let run = t.ok(&format!("CUDALD_DISABLE=missing-library {link}"));
    let compiler = t.ok("command -v g++").stdout;
    t.snapshot("dry_run", &run.stdout.replace(compiler.trim(), "g++"));
}

fn dry_run_of_a_hopeless_link(t: &Bench) {
    t.rdc("answer");
    mains(t);
    t.fails("echo old > app; cudald --dry-run g++ main.o answer.o $CUDART -o app").says("# cudald: error: 1 undefined");
    assert_eq!(t.read("app"), b"old\n");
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
        let run = t.ok(&format!("cudald g++ -fno-use-linker-plugin main.o {inputs} -o app; mv app first"));
        let words = run.log[0]["rewritten"].as_array().unwrap().iter().map(|word| word.as_str().unwrap());
        t.leaves_alone(&shell_words::join(words), "app");
        assert!(t.read("app") == t.read("first"));
    }
}

fn rules_can_be_turned_off(t: &Bench) {
    vendor(t);
    for rules in ["all", "missing-library,device-link"] {
        let run = t.fails(&format!("CUDALD_DISABLE={rules} cudald g++ main.o libvendor.a"));
        run.says("__cudaRegisterLinkedBinary").does_not_say("cudald");
    }
}

fn dependency_file_names_no_file_of_cudalds(t: &Bench) {
    vendor(t);
    for setting in ["", "-u HOME"] {
        let link = format!("env {setting} cudald g++ main.o libvendor.a $CUDART -Wl,--dependency-file=app.d -o app");
        t.ok(&format!("{link} 2> /dev/null; cat app.d")).says("libvendor.a").does_not_say("cudald");
    }
}

fn every_rule_is_documented(t: &Bench) {
    let headings = t.ok("grep -h '^#' $PROJECT/docs/*rules.md");
    for name in cudald::rules::RULES.iter().map(|rule| rule.name).chain([cudald::rules::nvcc_arguments::NAME]) {
        headings.says(name);
    }
}
