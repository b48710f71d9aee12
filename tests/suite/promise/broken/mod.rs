//! A repair never makes anything worse: a healthy link is broken in a known way, and what cudald
//! makes of it must load, register its kernels, and have every trait of the healthy original.

mod case;
mod parts;
mod recipe;

use super::pool::announced;
use super::search::{Verdict, search};
use crate::harness::traits::losses;
use crate::harness::{Bench, LINKERS, Test, is_quick, test, tests};
use case::{Case, SEEDS_FOR_ALL_PAIRS};
use cudald::testing::{Loss, Trait};
use recipe::Recipe;
use std::fs;

const CROSS: &str = "aarch64-linux-gnu-";
/// This processor ignores BTI and PAC, which qemu is slow to emulate.
const QEMU: [&str; 5] = ["qemu-aarch64", "-cpu", "cortex-a57", "-L", "/usr/aarch64-linux-gnu"];

pub fn tests() -> Vec<Test> {
    let mut all = tests![every_setting_is_varied, a_poor_repair_is_noticed];
    for (turn, linker) in (0..).zip(LINKERS) {
        let native = test(format!("x86_64::{linker}"), move |t| links(t, "", turn));
        let cross = test(format!("aarch64::{linker}"), move |t| links(t, CROSS, turn));
        let cross = cross.needs("cross-13.2 aarch64-linux-gnu-g++ qemu-aarch64");
        all.extend([native, cross].map(|test| test.needs(&format!("ld.{linker}"))));
    }
    all
}

/// The linkers take the seeds in turn, so that together they soon meet every pair of settings.
fn links(t: &Bench, prefix: &str, turn: u64) {
    if let Ok(words) = std::env::var("CUDALD_TEST_BROKEN_CASE") {
        return match judge(&Recipe::new(t, prefix, &Case::of(&words)), "cudald") {
            Verdict::Differs(how) => panic!("{how}"),
            Verdict::Unhealthy(why) => panic!("the case {why}"),
            _ => (),
        };
    }
    let count = if is_quick() || prefix == CROSS { 5 } else { SEEDS_FOR_ALL_PAIRS.div_ceil(LINKERS.len() as u64) };
    let generate = |seed| Case::new(seed * LINKERS.len() as u64 + turn, &t.linker, prefix != CROSS);
    let judge = |t: &Bench, case: &Case| judge(&Recipe::new(t, prefix, case), "cudald");
    search(t, ("CUDALD_TEST_BROKEN_LINKS", count), generate, |case| case.smaller(&t.linker, prefix != CROSS), judge);
}

fn every_setting_is_varied(_: &Bench) {
    let names = Vec::from_iter(cudald::testing::settings().filter(|name| *name != "CUDALD_LOG"));
    let cases = Vec::from_iter((0..SEEDS_FOR_ALL_PAIRS).map(|seed| Case::new(seed, "bfd", true)));
    for (one, other) in names.iter().flat_map(|one| names.iter().map(move |other| (one, other))) {
        assert!(cases.iter().any(|case| case.has(one) && case.has(other)), "SETTINGS should give {one} with {other}");
    }
}

/// The control: each of these stands in for cudald, and lets it mend a line that has lost something.
fn a_poor_repair_is_noticed(t: &Bench) {
    let case = Case::of("-shared whole hardened dependency -Wl,-z,relro,-z,now no-search-path");
    let recipe = Recipe::new(t, "", &case);
    for (script, complaint) in [
        ("exec \"$@\"", "it fails"),
        ("exec cudald \"$@\" -Wl,-z,lazy", "BIND_NOW"),
        ("exec cudald \"$@\" -fcf-protection=none -xc /dev/null", "its IBT property"),
        (
            "exec cudald \"$@\" -Wl,--wrap=__cudaRegisterFunction,--defsym=__wrap___cudaRegisterFunction=main",
            "register",
        ),
    ] {
        crate::harness::samples::script(t, "poor", script);
        let verdict = judge(&recipe, t.path("poor").to_str().unwrap());
        assert!(matches!(verdict, Verdict::Differs(how) if how.contains(complaint)), "{script}");
    }
    assert!(matches!(judge(&recipe, "cudald"), Verdict::Same));
}

/// What came of one link.
struct Linked {
    output: Option<Vec<u8>>,
    stderr: String,
}

fn link(recipe: &Recipe, words: &[String], settings: &[(&str, String)]) -> Linked {
    let t = recipe.parts.t;
    let _ = fs::remove_file(t.path("linked"));
    let mut command = t.command(&words[0]);
    command.args(&words[1..]).args(["-o", "linked"]).env("CUDA_HOME", recipe.parts.library("cuda"));
    let mut run = command.envs(settings.iter().cloned()).output().unwrap();
    let mut stderr = String::from_utf8_lossy(&run.stderr).into_owned();
    if run.status.success() && settings.iter().any(|(name, _)| *name == "CUDALD_DRY_RUN") && !t.path("linked").exists()
    {
        t.write("script", &run.stdout);
        run = t.command("bash").args(["-e", "script"]).output().unwrap();
        stderr += &String::from_utf8_lossy(&run.stderr);
    }
    Linked { output: fs::read(t.path("linked")).ok().filter(|_| run.status.success()), stderr }
}

/// Loads the last output with every symbol bound, and returns the kernels that it registered.
fn load(recipe: &Recipe) -> Result<Vec<String>, String> {
    let Recipe { case, parts } = recipe;
    let mut words = if parts.prefix == CROSS { QEMU.map(String::from).to_vec() } else { Vec::new() };
    if case.has("-shared") {
        words.push(parts.host(recipe.sanitizer()));
    }
    words.push(parts.t.path("linked").to_str().unwrap().to_owned());
    let mut command = parts.t.command(&words[0]);
    command.args(&words[1..]).env("LD_BIND_NOW", "1").env("ASAN_OPTIONS", "detect_leaks=0");
    if case.has("cuda-by-environment CUDALD_RUN_PATH") {
        command.env("LD_LIBRARY_PATH", parts.library("cuda/lib"));
    }
    let run = command.output().map_err(|error| format!("it does not start: {error}"))?;
    let [held, registered] = ["holds", "registers"].map(|verb| announced(&run.stdout, verb));
    if !run.status.success() {
        return Err(format!("it does not load: {}", String::from_utf8_lossy(&run.stderr)));
    }
    if held != registered {
        return Err(format!("it holds {held:?}, and registers {registered:?}"));
    }
    Ok(registered)
}

/// Whether the case's settings ask for `loss`. No other is allowed against the plain link.
fn is_asked_for(case: &Case, loss: &Loss) -> bool {
    match loss.kind {
        Trait::Kernels => case.has("CUDALD_ARCH") && !loss.what.starts_with("the sm_90 code"),
        Trait::Modules => case.has("CUDALD_ARCH CUDALD_REMOVE"),
        _ => false,
    }
}

/// Whether `loss` is asked for, or the case's faults leave cudald a choice that causes it.
fn is_expected(case: &Case, loss: &Loss) -> bool {
    let is_of_cuda = loss.what.contains("libcu") || loss.what.contains("/cuda/lib");
    let lacks_library = case.has("no-runtime no-blas no-companion no-libraries");
    // LTO IR hides which modules depend on each other, so they get only their common architectures.
    let shares_a_link = case.has("device-lto") && case.has("pair") && case.has("single");
    match loss.kind {
        _ if is_asked_for(case, loss) => true,
        Trait::Kernels if loss.what.starts_with("the sm_90 code") => shares_a_link && case.has("single-for-80"),
        Trait::Kernels => shares_a_link && case.has("single-for-90 callee-for-90"),
        // cudald adds the shared form, and only the static one may need the C library.
        Trait::Libraries if loss.what.contains("libc.so") => {
            lacks_library && case.has("static-libraries") && case.has("-Wl,--as-needed")
        }
        Trait::Libraries => is_of_cuda && lacks_library,
        Trait::LibraryOrder => is_of_cuda && (lacks_library || case.has("libraries-first")),
        // A shared library's first run path is an RPATH, since a RUNPATH would hide its program's.
        Trait::RunPath if loss.what.starts_with("its RUNPATH") => {
            case.has("no-run-path") && case.has("-shared") && !case.has("dependency vendor")
        }
        Trait::RunPath => is_of_cuda && case.has("no-run-path"),
        _ => false,
    }
}

/// What is wrong with `linked`, which is the last output, against the healthy one and its kernels.
fn fault_of(recipe: &Recipe, linked: &Linked, healthy: &[u8], kernels: &[String]) -> Result<(), String> {
    let output = linked.output.as_ref().ok_or("it fails")?;
    if recipe.is_stale(output) {
        return Err("it runs the old code".into());
    }
    keeps_all(healthy, output, |loss| is_expected(recipe.case, loss))
        .map_err(|lost| format!("against the healthy link it loses {lost}"))?;
    let registered = load(recipe)?;
    if registered == kernels { Ok(()) } else { Err(format!("it registers {registered:?}, not {kernels:?}")) }
}

fn keeps_all(before: &[u8], after: &[u8], may_lose: impl Fn(&Loss) -> bool) -> Result<(), String> {
    let lost = losses(before, after, &[]).into_iter().filter(|loss| !may_lose(loss));
    let lost = Vec::from_iter(lost.map(|loss| loss.what));
    if lost.is_empty() { Ok(()) } else { Err(lost.join("; ")) }
}

/// An audit leaves the link as it is. Traits stand for the bytes, which gcc's LTO does not reproduce.
fn is_unchanged(plain: &Linked, audited: &Linked) -> Result<(), String> {
    let changes = match (&plain.output, &audited.output) {
        (Some(plain), Some(audited)) => [losses(plain, audited, &[]), losses(audited, plain, &[])].concat(),
        (None, None) => Vec::new(),
        _ => return Err("the audit changes how it ends".into()),
    };
    if changes.is_empty() { Ok(()) } else { Err(format!("the audit changes {changes:?}")) }
}

fn judge(recipe: &Recipe, cudald: &str) -> Verdict {
    let Recipe { case, parts } = recipe;
    // Without device code, a shared library's line may not show which CUDA it is for.
    if !case.has("pair single whole") {
        return Verdict::Unhealthy("has no device code");
    }
    let (healthy_line, broken_line) = (recipe.line(false), recipe.line(true));
    let Some(healthy) = link(recipe, &healthy_line, &[]).output else { return Verdict::Unhealthy("does not link") };
    let Ok(kernels) = load(recipe) else { return Verdict::Unhealthy("does not load") };
    let plain = link(recipe, &broken_line, &[]);
    let has_all_code = |output: &Vec<u8>| {
        !recipe.is_stale(output) && losses(&healthy, output, &[]).iter().all(|loss| loss.kind != Trait::Kernels)
    };
    if plain.output.as_ref().is_some_and(has_all_code) && load(recipe).as_ref() == Ok(&kernels) {
        return Verdict::Unhealthy("is not broken");
    }

    let settings = case.words().filter(|word| word.starts_with("CUDALD_")).filter_map(|word| word.split_once('='));
    let toolkit = parts.t.cuda.root.to_str().unwrap();
    let settings = Vec::from_iter(settings.map(|(name, value)| (name, value.replace("$CUDA", toolkit))));
    let ours = link(recipe, &[&[cudald.to_owned()], &broken_line[..]].concat(), &settings);
    let judged = if ours.stderr.contains("internal failure") {
        Err("cudald fails".to_owned())
    } else if case.has("CUDALD_AUDIT") && !case.has("CUDALD_DRY_RUN") {
        is_unchanged(&plain, &ours)
    } else {
        fault_of(recipe, &ours, &healthy, &kernels).and_then(|()| match plain.output.zip(ours.output) {
            Some((plain, ours)) => keeps_all(&plain, &ours, |loss| is_asked_for(case, loss))
                .map_err(|lost| format!("against the plain link it loses {lost}")),
            None => Ok(()),
        })
    };
    let Err(how) = judged else { return Verdict::Same };
    let [healthy_line, broken_line] = [healthy_line, broken_line].map(shell_words::join);
    let home = parts.library("cuda");
    let said = Vec::from_iter(ours.stderr.lines().filter(|line| !line.contains("DEBUG"))).join("\n");
    Verdict::Differs(format!("{how}\nhealthy: {healthy_line}\nbroken: CUDA_HOME={home} {broken_line}\n{said:.1500}"))
}
