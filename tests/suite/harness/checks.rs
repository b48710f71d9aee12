//! What the library tests ask of a link and of its output.

use super::{Bench, Run};

/// Finds the mock toolkit at link time and at load.
pub const MOCK_DIRS: &str = "-Lcuda/lib -Wl,-rpath,$PWD/cuda/lib";

/// A test that has a toolkit in `cuda` sees no other.
fn pin(t: &Bench) -> &'static str {
    if t.path("cuda").exists() { "CUDALD_TOOLKIT=$PWD/cuda" } else { "" }
}

/// Runs `cudald ARGS`.
pub fn cudald(t: &Bench, args: &str) -> Run {
    t.sh(&format!("{} cudald {args}", pin(t)))
}

/// cudald makes `link` succeed, reports each rewrite, and has nothing to add to its own line.
#[track_caller]
pub fn mends(t: &Bench, link: &str) -> Run {
    let run = cudald(t, link);
    is_final(t, &run);
    run
}

/// As [`mends`], for a link that has been run.
#[track_caller]
pub fn is_final(t: &Bench, run: &Run) {
    run.check(run.code == Some(0) && run.log.len() == 1, "it should be rewritten and succeed");
    let is_rewrite = |line: &&str| line.starts_with("cudald: ") && !line.starts_with("cudald: warning");
    run.check(run.stderr.lines().filter(is_rewrite).count() == run.rewrites().len(), "one line for each rewrite");
    let rewritten = run.log[0]["rewritten"].as_array().unwrap().iter().map(|word| word.as_str().unwrap());
    let again = cudald(t, &shell_words::join(rewritten));
    again.check(again.code == Some(0) && again.log.is_empty(), "a second pass should change nothing");
}

/// `link` fails with `error` by itself, and cudald mends it.
#[track_caller]
pub fn cures(t: &Bench, link: &str, error: &str) -> Run {
    t.fails(link).says(error);
    mends(t, link)
}

/// As [`Bench::leaves_alone`], with the mock toolkit if the test has one.
#[track_caller]
pub fn leaves_alone(t: &Bench, link: &str, output: &str) {
    t.leaves_alone_with(pin(t), link, output);
}

/// `link` fails, and cudald has no part in it.
#[track_caller]
pub fn leaves_to_linker(t: &Bench, link: &str, error: &str) {
    let run = cudald(t, link);
    run.check(run.code != Some(0) && run.log.is_empty(), "it should fail unchanged")
        .says(error)
        .does_not_say("cudald: ");
}

/// `./app` starts with every symbol bound, and prints `value`.
#[track_caller]
pub fn prints(t: &Bench, value: u32) {
    let run = t.ok("LD_BIND_NOW=1 LD_LIBRARY_PATH=driver ./app");
    run.check(run.stdout == value.to_string(), &format!("it should print {value}"));
}

fn dynamic(t: &Bench, file: &str, tag: &str) -> Vec<String> {
    let listing = t.ok(&format!("readelf -dW {file}")).stdout;
    let entries = listing.lines().filter(|line| line.contains(tag));
    entries.map(|line| line.split(['[', ']']).nth(1).unwrap().to_owned()).collect()
}

/// Whether `file` depends on a library whose name starts with `name`.
pub fn depends_on(t: &Bench, file: &str, name: &str) -> bool {
    dynamic(t, file, "(NEEDED)").iter().any(|soname| soname.starts_with(name))
}

/// The RPATH or RUNPATH of `file`, without the test's directory.
pub fn run_path(t: &Bench, file: &str) -> String {
    t.portable(&dynamic(t, file, "PATH)").join(":"))
}

/// The libraries that the rewrites name, without the test's directory.
pub fn supplied(t: &Bench, run: &Run) -> Vec<String> {
    run.rewrites().iter().filter_map(|rewrite| rewrite["library"].as_str()).map(|path| t.portable(path)).collect()
}

/// The file names of [`supplied`], sorted and separated by spaces.
pub fn supplied_names(t: &Bench, run: &Run) -> String {
    let mut names: Vec<_> = supplied(t, run).iter().map(|path| path.rsplit('/').next().unwrap().to_owned()).collect();
    names.sort();
    names.join(" ")
}

/// The arguments of the rewritten line, without the test's directory.
pub fn rewritten(t: &Bench, run: &Run) -> String {
    let words = run.log[0]["rewritten"].as_array().unwrap().iter().map(|word| word.as_str().unwrap());
    t.portable(&words.collect::<Vec<_>>().join(" "))
}

/// Compares cudald's messages with a snapshot.
#[track_caller]
pub fn snapshot(t: &Bench, name: &str, run: &Run) {
    t.snapshot(&format!("libraries_{name}"), &run.message());
}

/// Whether the test's linker reads its line once, from left to right.
pub fn is_sequential(t: &Bench) -> bool {
    matches!(t.linker.as_str(), "bfd" | "gold")
}
