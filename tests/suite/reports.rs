//! The dry run and the log.

use crate::device_link::{mains, vendor};
use crate::engines::toolkit_with;
use crate::harness::{Bench, Test, on_each_linker, tests};
use crate::misfits::DLINK;

pub fn tests() -> Vec<Test> {
    let mut all = tests![
        dry_run_is_ready_to_paste,
        dry_run_shows_evidence_and_lasting_fix: "pip-13.0",
        dry_run_of_a_hopeless_link,
        log_has_the_documented_fields,
        rewritten_line_needs_no_more,
        rules_can_be_turned_off,
        dry_run_starts_nvlink_only_where_it_must: "conda-12.8",
        trace_gives_decisions_and_commands,
        every_rule_is_documented,
    ];
    all.extend(on_each_linker(
        "dependency_file_names_the_users_files_only",
        dependency_file_names_the_users_files_only,
    ));
    all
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
    // The header names the modules' ids, which depend on where the sources lie.
    let header = run.stdout.lines().find_map(|line| line.strip_suffix(r#" > "$work"/1/claims.h"#)).unwrap();
    t.snapshot("dry_run", &run.stdout.replace(compiler.trim(), "g++").replace(header, "printf …"));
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

fn dry_run_starts_nvlink_only_where_it_must(t: &Bench) {
    mains(t);
    toolkit_with(t, "nvlink", "echo nvlink runs >> $work/said; exec $real \"$@\"");
    let links =
        ["g++ main.o answer.o twice.o $CUDART", "toolkit/bin/nvcc -arch=sm_80 -L$CUDA_LIB main.o answer.o twice.o"];
    let said = |link: &str| {
        t.ok(&format!(": > said; CUDALD_TOOLKIT=toolkit cudald --dry-run {link} 2>> said > script; cat said")).stdout
    };
    t.nvcc("answer twice", "-dc -gencode=arch=compute_80,code=compute_80");
    assert_eq!(links.map(said), ["", ""]);
    t.nvcc("answer twice", "-dc -gencode=arch=compute_80,code=lto_80");
    assert!(said(links[0]).starts_with(
        "cudald: note: this dry run has to run nvlink, because the symbols of LTO code cannot be read\nnvlink runs"
    ));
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
