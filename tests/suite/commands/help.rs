//! Help, version, colour, completions and the manual page.

use crate::harness::example::snippet;
use crate::harness::{Bench, Run, Test, tests};

pub fn tests() -> Vec<Test> {
    tests![
        help_for_people: "script",
        help_for_probes,
        version_for_people: "script",
        version_for_probes,
        colour_follows_the_terminal: "script",
        completions_and_manual_page: "man",
    ]
}

/// Runs `command` on a pseudo-terminal.
fn on_terminal(t: &Bench, command: &str) -> Run {
    t.sh(&format!("TERM=xterm script -qec '{command}' /dev/null | tr -d '\\r'"))
}

fn help_for_people(t: &Bench) {
    let help = on_terminal(t, "NO_COLOR=1 cudald --help");
    help.says("Examples:").says("cudald run -- make").does_not_say("supported targets");
    for other in ["cudald -h", "cudald help", "cudald 2>&1 || true"] {
        assert_eq!(t.ok(other).stdout, help.stdout, "{other}");
    }
    t.ok("cudald run --help").says("Usage: cudald run");
}

fn help_for_probes(t: &Bench) {
    let piped = t.ok("cudald --help | cat");
    piped
        .says(&t.ok("ld --help").stdout)
        .check(piped.stdout.starts_with(&t.ok("cudald help").stdout), "its own is first");
    t.ok("CC=cudald cudald --help").says(&t.ok("cc --help").stdout);
}

fn version_for_people(t: &Bench) {
    for option in ["--version", "-v", "-V"] {
        let run = on_terminal(t, &format!("CC=cudald cudald {option}"));
        assert_eq!(run.stdout, format!("cudald {}\n", env!("CARGO_PKG_VERSION")));
    }
}

fn version_for_probes(t: &Bench) {
    for (variable, tool) in [("CC", "cc"), ("CXX", "c++"), ("LD", "ld")] {
        let real = t.ok(&format!("{tool} --version")).stdout;
        assert!(t.ok(&format!("{variable}=cudald cudald --version")).stdout.starts_with(&real));
    }
    t.ok("cudald --version").says(&format!("cudald {}\n", env!("CARGO_PKG_VERSION")));
    assert_eq!(t.ok("cudald -v 2>&1").stdout, t.ok("ld -v").stdout);
}

fn colour_follows_the_terminal(t: &Bench) {
    for command in ["cudald --help", "cudald run true", "cudald gcc-0 a.o"] {
        on_terminal(t, command).says("\x1b[");
        on_terminal(t, &format!("NO_COLOR=1 {command}")).says("cudald").does_not_say("\x1b[");
        t.sh(&format!("TERM=xterm {command}")).says("cudald").does_not_say("\x1b[");
    }
}

fn completions_and_manual_page(t: &Bench) {
    t.ok(&snippet("extras"));
    let complete = "COMP_WORDS=(cudald do); COMP_CWORD=1; _cudald cudald do cudald; echo ${COMPREPLY[@]}";
    assert_eq!(t.ok(&format!(". ~/.local/share/bash-completion/completions/cudald; {complete}")).stdout, "doctor\n");
    for shell in ["zsh", "fish"] {
        t.ok(&format!("cudald completions {shell}")).says("install-shims");
    }
    let page = t.ok("MANWIDTH=120 man --warnings -M ~/.local/share/man cudald");
    page.check(page.stderr.is_empty(), "the page is well formed");
    page.says("cudald [--dry-run] TOOL ARGS...").says("ENVIRONMENT").says("CUDALD_TOOLKIT").says("--arch");
    for setting in ["TRACE", "AUDIT", "LTO", "COMPRESS", "ARCH", "LIBRARIES"] {
        page.says(&format!("CUDALD_{setting}="));
    }
    // There are no such pages to refer to.
    page.does_not_say("cudald-run(1)");
}
