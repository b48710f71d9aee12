//! cudald's settings, and the variables of other tools.

use crate::harness::samples::vendor;
use crate::harness::{Bench, Test, tests};

pub fn tests() -> Vec<Test> {
    tests![
        nvcc_variables_change_nothing,
        switches_are_off_when_they_say_so,
        rules_can_be_turned_off,
        mistakes_are_reported_where_there_is_cuda,
        every_rule_is_documented,
    ]
}

fn nvcc_variables_change_nothing(t: &Bench) {
    vendor(t);
    t.write("link.stub", "#error not this one");
    t.write("stdlib.h", "#error not this one");
    for engine in ["direct", "nvcc"] {
        let link = format!("CUDALD_CACHE_SIZE=0 CUDALD_ENGINE={engine} cudald g++ main.o libvendor.a $CUDART");
        t.ok(&format!(
            "{link} -o plain; NVCC_APPEND_FLAGS=-dryrun NVCC_PREPEND_FLAGS=-arch=sm_90 {link} -o app; cmp plain app"
        ));
    }
}

fn switches_are_off_when_they_say_so(t: &Bench) {
    t.host("main.c", "int main(void) {}");
    for off in ["''", "0", "false", "No", "OFF"] {
        let run = t.ok(&format!("rm -f app; CUDALD_DRY_RUN={off} CUDALD_TRACE={off} cudald gcc main.o -o app; ./app"));
        run.check(run.stdout.is_empty() && run.stderr.is_empty(), "it should be silent");
    }
}

fn rules_can_be_turned_off(t: &Bench) {
    vendor(t);
    for rules in ["all", "missing-library,device-link"] {
        let run = t.fails(&format!("CUDALD_DISABLE={rules} cudald g++ main.o libvendor.a"));
        run.says("__cudaRegisterLinkedBinary").does_not_say("cudald");
    }
}

fn mistakes_are_reported_where_there_is_cuda(t: &Bench) {
    vendor(t);
    t.host("plain.c", "int main(void) {}");
    let mistakes = [
        ("CUDALD_DISABLE=devicelink", "device-link"),
        ("CUDALD_LTO=thinn", "thin?"),
        ("CUDALD_ENGINE=nvc", "nvcc?"),
        ("CUDALD_CACHE_SIZE=2GiBs", "2G"),
    ];
    let doctor = t.sh(&format!("{} cudald doctor", mistakes.map(|(setting, _)| setting).join(" ")));
    for (setting, advice) in mistakes {
        let name = setting.split('=').next().unwrap();
        doctor.says(name).says(advice);
        for link in ["g++ main.o libvendor.a $CUDART -o app", "nvcc -arch=sm_80 -dlink answer.o twice.o -o dlink.o"] {
            let run = t.ok(&format!("{setting} cudald {link}"));
            run.says(advice).check(run.stderr.matches(name).count() == 1, "it should be said once");
        }
        t.ok(&format!("{setting} cudald gcc plain.o -o plain")).does_not_say("cudald");
    }
    // This one chooses the output's device code, so the default is no substitute.
    t.fails("CUDALD_ARCH=sm_9O cudald g++ main.o libvendor.a $CUDART -o app").says("CUDALD_ARCH");
    t.ok("CUDALD_ARCH=sm_9O cudald gcc plain.o -o plain").does_not_say("cudald");
}

fn every_rule_is_documented(t: &Bench) {
    let (headings, list) =
        (t.ok("grep -h '^## ' $PROJECT/docs/*.md").stdout, t.ok("cat $PROJECT/docs/reference.md").stdout);
    let mut listed: Vec<_> =
        list.lines().filter_map(|line| Some(line.strip_prefix("| [`")?.split_once("`](")?.0)).collect();
    let mut names: Vec<_> = cudald::testing::rule_names();
    names.sort();
    listed.sort();
    assert_eq!(listed, names);
    for name in names {
        assert!(headings.lines().any(|heading| heading[3..] == *name), "{name} has no section");
    }
}
