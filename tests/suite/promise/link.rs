//! A link as a few lines of text, made with and without cudald.
//!
//! ```text
//! object main.o main:f f/h:cudaMalloc   see `objects`
//! archive libx.a x.o %/a.o              `%` is the pool
//! text exports { global: f; local: *; };
//! output -shared                        or -pie, or -no-pie
//! through gcc                           else the linker is called itself
//! environment LD_LIBRARY_PATH=%/cuda/lib
//! link main.o libx.a --gc-sections
//! ```

use super::outcome::Outcome;
use super::search::{Verdict, search};
use super::{link_lines, objects, pool};
use crate::harness::{Bench, is_quick};
use std::fs;
use std::path::Path;
use std::process::Command;

/// With these, as with `--allow-shlib-undefined`, a shared library is meant for a host that has loaded CUDA's libraries.
const UNDERLINKED_ON_PURPOSE: [&str; 2] = ["undefs", "--unresolved-symbols=ignore-all"];

pub fn links(t: &Bench) {
    let pool = pool::for_links(t);
    let count = ("CUDALD_TEST_LINKS", if is_quick() { 40 } else { 150 });
    let generate = |seed| link_lines::case(seed, &t.linker);
    search(t, count, generate, |case| smaller(case), |t, case| Link::new(t, &pool, case).judge());
}

/// The control: the judge calls a broken link unhealthy, and would notice what cudald does to it.
pub fn broken_links_are_told_from_healthy_ones(t: &Bench) {
    let pool = pool::for_links(t);
    let runtime = "-L%/cuda/lib -rpath %/cuda/lib -lcudart";
    for (output, main, broken, cure, fault) in [
        ("-pie", "main:cudaMalloc", String::new(), runtime, "does not link"),
        ("-shared", "main", "%/c.o %/dlink_c.o".into(), runtime, "does not load"),
        ("-shared", "main", format!("%/c.o {runtime}"), "%/dlink_c.o", "does not load"),
        (
            "-pie",
            "main",
            format!("%/c.o %/dlink_c.o %/libc_linked.so -rpath % {runtime}"),
            "--as-needed",
            "does not register",
        ),
    ] {
        let case = format!("object main.o {main}\noutput {output}\nlink main.o {broken}");
        let link = Link::new(t, &pool, &case);
        assert!(matches!(link.judge(), Verdict::Unhealthy(why) if why == fault), "{case}");
        assert!(matches!(link.run(false).compare(&link.run(true), || link.run(false)), Verdict::Differs(_)), "{case}");
        if fault != "does not register" {
            let case = format!("{case} {cure}");
            assert!(matches!(Link::new(t, &pool, &case).judge(), Verdict::Same), "{case}");
        }
    }
}

/// The case without a line, a word or two, or a reference.
fn smaller(case: &str) -> Vec<String> {
    let lines: Vec<Vec<&str>> = case.lines().map(|line| line.split_whitespace().collect()).collect();
    let with = |index: usize, words: &[&str]| {
        let all = lines.iter().enumerate().map(|(at, line)| if at == index { words } else { line });
        all.filter(|line| !line.is_empty()).map(|line| line.join(" ")).collect::<Vec<_>>().join("\n")
    };
    let mut cases: Vec<_> = (0..lines.len()).rev().map(|index| with(index, &[])).collect();
    for (index, line) in lines.iter().enumerate().filter(|(_, line)| line[0] != "text") {
        for at in if line[0] == "link" { 1 } else { 2 }..line.len() {
            let after = [line.get(at + 1..), line.get(at + 2..)];
            cases.extend(after.into_iter().flatten().map(|rest| with(index, &[&line[..at], rest].concat())));
            let Some((head, references)) = line[at].split_once(':').filter(|_| line[0] == "object") else { continue };
            for dropped in references.split(',').filter(|name| !name.is_empty()) {
                let kept: Vec<_> = references.split(',').filter(|name| *name != dropped).collect();
                let word = format!("{head}:{}", kept.join(","));
                cases.push(with(index, &[&line[..at], &[word.as_str()], &line[at + 1..]].concat()));
            }
        }
    }
    // Without gcc's plugin, objects for LTO are only an oddity.
    cases.retain(|case| case.contains("through gcc") || !case.contains("lto"));
    cases
}

struct Link<'a> {
    t: &'a Bench,
    pool: &'a Path,
    output: String,
    through_gcc: bool,
    environment: Vec<(String, String)>,
    arguments: Vec<String>,
}

impl<'a> Link<'a> {
    /// Writes the files of `case` into the working directory.
    fn new(t: &'a Bench, pool: &'a Path, case: &str) -> Self {
        fs::remove_dir_all(t.path("")).unwrap();
        fs::create_dir(t.path("")).unwrap();
        let (environment, arguments) = Default::default();
        let mut link = Self { t, pool, output: "-pie".into(), through_gcc: false, environment, arguments };
        for line in case.lines() {
            let words: Vec<_> = line.split_whitespace().map(|word| word.replace('%', pool.to_str().unwrap())).collect();
            let words: Vec<_> = words.iter().map(String::as_str).collect();
            match words[..] {
                ["object", name, ref definitions @ ..] => t.write(name, objects::object(definitions)),
                ["archive", name, ref members @ ..] => {
                    let read = |path: &&'_ str| fs::read(t.path(path)).ok();
                    let members = members.iter().filter_map(|path| Some((path.rsplit('/').next()?, read(path)?)));
                    t.write(name, objects::archive(&members.collect::<Vec<_>>()));
                }
                ["text", name, ref text @ ..] => t.write(name, text.join(" ") + "\n"),
                ["output", kind] => link.output = kind.into(),
                ["through", "gcc"] => link.through_gcc = true,
                ["environment", setting] => {
                    link.environment.extend(setting.split_once('=').map(|(name, value)| (name.into(), value.into())))
                }
                ["link", ref arguments @ ..] => link.arguments.extend(arguments.iter().map(|&word| word.into())),
                _ => panic!("{line}"),
            }
        }
        link
    }

    fn judge(&self) -> Verdict {
        let plain = self.run(false);
        if !plain.succeeded || !plain.files.contains_key("linked") {
            return Verdict::Unhealthy("does not link");
        }
        let started = self.start().output();
        let Some(started) = started.ok().filter(|started| started.status.success()) else {
            return Verdict::Unhealthy("does not load");
        };
        if pool::announced(&started.stdout, "holds") != pool::announced(&started.stdout, "registers") {
            return Verdict::Unhealthy("does not register");
        }
        plain.compare(&self.run(true), || self.run(false))
    }

    fn line(&self) -> Vec<String> {
        let linker = &self.t.linker;
        // Starting threads is most of such a small link's time.
        let one_thread = match linker.as_str() {
            "lld" => Some("--threads=1"),
            "mold" => Some("--no-threads"),
            _ => None,
        };
        let arguments = self.arguments.iter().map(String::as_str).chain(one_thread);
        let mut line: Vec<String> = Vec::new();
        if self.through_gcc {
            line.extend(["gcc".into(), format!("-fuse-ld={linker}"), self.output.clone()]);
            // gcc must see the objects itself, to know the options of LTO.
            let is_file = |word: &str| word.ends_with(".o") && !word.starts_with('-');
            line.extend(
                arguments.flat_map(|word| ["-Xlinker", word].into_iter().skip(is_file(word).into())).map(Into::into),
            );
        } else {
            let pooled = |name: &str| self.pool.join(name).to_str().unwrap().to_owned();
            line.extend([format!("ld.{linker}"), "-m".into(), "elf_x86_64".into(), self.output.clone()]);
            if self.output != "-shared" {
                line.extend(["-dynamic-linker".into(), fs::read_to_string(pooled("interpreter")).unwrap()]);
                line.push(pooled(if self.output == "-pie" { "Scrt1.o" } else { "crt1.o" }));
            }
            line.extend(["crti.o", "crtbeginS.o"].map(pooled));
            line.extend(arguments.map(Into::into));
            line.extend(["libc.so", "crtendS.o", "crtn.o"].map(pooled));
        }
        line.extend(["-o".into(), "out/linked".into()]);
        line
    }

    fn run(&self, through_cudald: bool) -> Outcome {
        let out = self.t.path("out");
        let _ = fs::remove_dir_all(&out);
        fs::create_dir(&out).unwrap();
        let mut line = through_cudald.then(|| "cudald".to_owned()).into_iter().chain(self.line());
        let mut command = self.t.command(line.next().unwrap());
        command.args(line).env("CUDA_HOME", self.pool.join("cuda")).envs(self.environment.clone());
        Outcome::of(&mut command, &out)
    }

    /// The command that loads the output with every symbol bound, on a machine that has a driver.
    fn start(&self) -> Command {
        let output = self.t.path("out/linked");
        let mut command =
            self.t.command(if self.output == "-shared" { self.pool.join("host") } else { output.clone() });
        let searched = self.environment.iter().filter(|(name, _)| name == "LD_LIBRARY_PATH").map(|(_, dir)| dir.into());
        let searched = std::env::join_paths(searched.chain([self.pool.join("driver")])).unwrap();
        command.arg(output).env("LD_BIND_NOW", "1").env("LD_LIBRARY_PATH", searched);
        let last = self.arguments.iter().rfind(|word| word.ends_with("allow-shlib-undefined"));
        let is_on_purpose = last.is_some_and(|word| !word.starts_with("--no-"))
            || self.arguments.iter().any(|word| UNDERLINKED_ON_PURPOSE.contains(&word.as_str()));
        if self.output == "-shared" && is_on_purpose {
            let loaded = ["cuda/lib/libcudart.so", "cuda/lib/libcublas.so", "driver/libcuda.so.1"];
            command.env("LD_PRELOAD", std::env::join_paths(loaded.map(|name| self.pool.join(name))).unwrap());
        }
        command
    }
}
