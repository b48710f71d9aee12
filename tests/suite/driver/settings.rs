//! cudald's settings, and the variables of other tools.

use crate::harness::samples::vendor;
use crate::harness::{Bench, Test, tests};

pub fn tests() -> Vec<Test> {
    tests![
        nvcc_variables_change_nothing,
        switches_are_off_when_they_say_so,
        rules_can_be_turned_off,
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

/// The names come from the program, which lists them when it is given one that is no rule.
fn every_rule_is_documented(t: &Bench) {
    let doctor = t.sh("CUDALD_DISABLE=none,device-link PATH=$(dirname $(command -v cudald)) cudald doctor").stdout;
    let names = doctor.lines().find_map(|line| line.strip_prefix("  help: the rules are ")).unwrap().split(", ");
    let (headings, list) =
        (t.ok("grep -h '^## ' $PROJECT/docs/*.md").stdout, t.ok("cat $PROJECT/docs/reference.md").stdout);
    let mut listed: Vec<_> =
        list.lines().filter_map(|line| Some(line.strip_prefix("| [`")?.split_once("`](")?.0)).collect();
    let mut names: Vec<_> = names.collect();
    names.sort();
    listed.sort();
    assert_eq!(listed, names);
    for name in names {
        assert!(headings.lines().any(|heading| heading[3..] == *name), "{name} has no section");
    }
}
