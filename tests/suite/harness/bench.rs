//! A directory in which one test runs shell commands.

use super::needs::{Cuda, project_dir};
use super::traits::PlainLink;
use cudald::testing::Loss;
use serde_json::Value;
use std::ffi::OsString;
use std::fs;
use std::os::unix::fs::symlink;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::Mutex;
use tempfile::TempDir;

/// Commands see `cudald` and the test's `nvcc` on `PATH`, and these variables:
///
/// - `CUDA`, `CUDA_LIB`, `CUDA_INCLUDE`: the toolkit's directories
/// - `CUDART`: the arguments that link the shared runtime
/// - `FUSE_LD`, `LINKER`: the test's linker, as a driver's option and as a program
/// - `PROJECT`, `TOOLKITS`: this repository, and its `.toolkits`
pub struct Bench {
    pub cuda: Cuda,
    /// As in [`super::LINKERS`].
    pub linker: String,
    root: TempDir,
    pub(super) plain_link: Mutex<Option<PlainLink>>,
}

/// How a command ended.
pub struct Run {
    pub(super) script: String,
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
    /// The lines that it added to the log.
    pub log: Vec<Value>,
}

impl Bench {
    pub(super) fn new(needs: &[String]) -> Self {
        let cuda = needs.iter().find_map(|need| Cuda::named(need)).or_else(Cuda::usual).unwrap();
        let bench = Self::with(cuda, needs.iter().find_map(|need| need.strip_prefix("ld.")).unwrap_or("bfd"));
        // The quicker ar cannot index bitcode.
        let may_have_bitcode = needs.iter().any(|need| need.contains("clang") || need.contains("llvm"));
        if !may_have_bitcode && Path::new("/usr/lib/bfd-plugins/liblto_plugin.so").exists() {
            symlink(project_dir().join("tests/suite/harness/ar"), bench.beside("bin/ar")).unwrap();
        }
        bench
    }

    /// Another empty bench with the same tools, for another thread.
    pub fn sibling(&self) -> Self {
        Self::with(self.cuda.clone(), &self.linker)
    }

    fn with(cuda: Cuda, linker: &str) -> Self {
        let root = tempfile::Builder::new().prefix("link-test-").tempdir().unwrap();
        let bench = Self { cuda, linker: linker.to_owned(), root, plain_link: Mutex::default() };
        for dir in ["work", "home", "tmp", "bin"] {
            fs::create_dir(bench.beside(dir)).unwrap();
        }
        symlink(env!("CARGO_BIN_EXE_cudald"), bench.beside("bin/cudald")).unwrap();
        bench
    }

    /// A path in the working directory.
    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.beside("work").join(name)
    }

    /// A path next to the working directory, where `home`, `tmp` and `log` are.
    pub fn beside(&self, name: &str) -> PathBuf {
        self.root.path().join(name)
    }

    pub fn write(&self, name: impl AsRef<Path>, contents: impl AsRef<[u8]>) {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, contents).unwrap();
    }

    pub fn read(&self, name: impl AsRef<Path>) -> Vec<u8> {
        fs::read(self.path(&name)).unwrap_or_else(|error| panic!("{}: {error}", name.as_ref().display()))
    }

    /// `program` in the test's directory and environment.
    pub fn command(&self, program: impl Into<OsString>) -> Command {
        let inherited = std::env::var_os("PATH").unwrap();
        let path =
            [self.beside("bin"), self.cuda.root.join("bin")].into_iter().chain(std::env::split_paths(&inherited));
        let (path, program) = (std::env::join_paths(path).unwrap(), program.into());
        // To search another PATH than its own, Rust would fork this large process.
        let mut command =
            Command::new(which::which_in(&program, Some(&path), self.path("")).unwrap_or(program.clone().into()));
        command.arg0(program);
        command.current_dir(self.path("")).stdin(Stdio::null()).env_clear();
        command.env("PATH", path).env("LC_ALL", "C");
        command.env("CPLUS_INCLUDE_PATH", project_dir().join("tests/suite/harness/include"));
        command.env("HOME", self.beside("home")).env("TMPDIR", self.beside("tmp"));
        command.env("CUDALD_LOG", self.beside("log"));
        command.env("CUDA", &self.cuda.root).env("CUDA_LIB", &self.cuda.lib).env("CUDA_INCLUDE", &self.cuda.include);
        command
            .env("CUDART", format!("{} -Wl,-rpath,{}", self.cuda.shared_runtime().display(), self.cuda.lib.display()));
        command.env("FUSE_LD", format!("-fuse-ld={}", self.linker)).env("LINKER", format!("ld.{}", self.linker));
        command.env("PROJECT", project_dir()).env("TOOLKITS", project_dir().join(".toolkits"));
        command
    }

    /// Runs a bash script, which stops at its first failure.
    #[track_caller]
    pub fn sh(&self, script: &str) -> Run {
        let (run, lost) = self.sh_with_losses(script);
        run.check(lost.is_empty(), &format!("it should keep all that the plain link gave: {lost:#?}"));
        run
    }

    /// As [`Self::sh`], but returns what a repair lost against the plain link before it.
    pub fn sh_with_losses(&self, script: &str) -> (Run, Vec<Loss>) {
        let _ = fs::remove_file(self.beside("log"));
        // File times come from a coarser clock than `SystemTime::now`.
        let started = fs::File::create(self.beside("started")).unwrap().metadata().unwrap().modified().unwrap();
        let output = self.command("bash").args(["-euo", "pipefail", "-c", script]).output().unwrap();
        let log = fs::read_to_string(self.beside("log")).unwrap_or_default();
        let run = Run {
            script: script.to_owned(),
            code: output.status.code(),
            stdout: String::from_utf8_lossy(&output.stdout).into(),
            stderr: String::from_utf8_lossy(&output.stderr).into(),
            log: log.lines().map(|line| serde_json::from_str(line).unwrap()).collect(),
        };
        let lost = self.lost_against_the_plain_link(&run, started).unwrap_or_default();
        (run, lost)
    }

    #[track_caller]
    pub fn ok(&self, script: &str) -> Run {
        let run = self.sh(script);
        run.check(run.code == Some(0), "it should succeed");
        run
    }

    #[track_caller]
    pub fn fails(&self, script: &str) -> Run {
        let run = self.sh(script);
        run.check(run.code != Some(0), "it should fail");
        run
    }

    /// Shows that cudald neither speaks nor changes a byte when `link` makes `output`.
    #[track_caller]
    pub fn leaves_alone(&self, link: &str, output: &str) {
        self.leaves_alone_with("", link, output);
    }

    /// As [`Self::leaves_alone`], with `settings` before cudald's name.
    #[track_caller]
    pub fn leaves_alone_with(&self, settings: &str, link: &str, output: &str) {
        let plain = self.ok(link);
        let expected = self.read(output);
        fs::remove_file(self.path(output)).unwrap();
        let run = self.ok(&format!("{settings} cudald {link}"));
        run.check(
            run.log.is_empty() && run.stderr == plain.stderr && run.stdout == plain.stdout,
            "cudald should be silent",
        );
        run.check(self.read(output) == expected, "the output should be the same");
    }

    /// `text` without the paths of this machine and this run, for a snapshot.
    pub fn portable(&self, text: &str) -> String {
        let places = [
            (self.path("x").with_file_name(""), ""),
            (self.cuda.lib.clone(), "$CUDA_LIB"),
            (self.cuda.root.clone(), "$CUDA"),
        ];
        let toolkits = project_dir().join(".toolkits").canonicalize().ok().map(|dir| (dir, "$TOOLKITS"));
        places
            .into_iter()
            .chain(toolkits)
            .fold(text.to_owned(), |text, (path, name)| text.replace(path.to_str().unwrap(), name))
    }

    /// Compares `text` with `tests/suite/snapshots/NAME.snap`.
    #[track_caller]
    pub fn snapshot(&self, name: &str, text: &str) {
        insta::with_settings!({ snapshot_path => "../snapshots", prepend_module_to_snapshot => false, omit_expression => true }, {
            insta::assert_snapshot!(name, self.portable(text));
        });
    }
}

impl Drop for Bench {
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.root.disable_cleanup(true);
            eprintln!("the test's files are in {}", self.root.path().display());
            return;
        }
        let names = fs::read_dir(self.beside("tmp")).unwrap().map(|entry| entry.unwrap().file_name());
        let left: Vec<_> = names.filter(|name| name.to_string_lossy().starts_with("cudald")).collect();
        assert!(left.is_empty(), "cudald left temporary files: {left:?}");
    }
}

impl Run {
    /// Fails the test, showing the command and its output, unless `condition` holds.
    #[track_caller]
    pub fn check(&self, condition: bool, expectation: &str) -> &Self {
        let Self { script, code, stdout, stderr, .. } = self;
        assert!(condition, "{expectation}\n$ {script}\n{stdout}{stderr}(exit code {code:?})");
        self
    }

    /// Its stdout or stderr has `text`.
    #[track_caller]
    pub fn says(&self, text: &str) -> &Self {
        self.check(self.stdout.contains(text) || self.stderr.contains(text), &format!("it should say {text:?}"))
    }

    #[track_caller]
    pub fn does_not_say(&self, text: &str) -> &Self {
        self.check(!self.stdout.contains(text) && !self.stderr.contains(text), &format!("it should not say {text:?}"))
    }

    /// Every rewrite that it logged.
    pub fn rewrites(&self) -> Vec<&Value> {
        self.log.iter().flat_map(|line| line["rewrites"].as_array().unwrap()).collect()
    }

    /// The first rewrite by `rule`.
    #[track_caller]
    pub fn rewrite(&self, rule: &str) -> &Value {
        let found = self.rewrites().into_iter().find(|rewrite| rewrite["rule"] == rule);
        self.check(found.is_some(), &format!("{rule} should apply"));
        found.unwrap()
    }

    /// Exactly the space-separated `rules` applied, in this order, each once or more.
    #[track_caller]
    pub fn applies(&self, rules: &str) -> &Self {
        let mut applied: Vec<_> = self.rewrites().iter().map(|rewrite| rewrite["rule"].as_str().unwrap()).collect();
        applied.dedup();
        self.check(applied.join(" ") == rules, &format!("the rules should be {rules:?}, not {applied:?}"))
    }

    /// The lines of stderr from cudald's first message on.
    pub fn message(&self) -> String {
        let lines = self.stderr.lines().skip_while(|line| !line.starts_with("cudald: "));
        lines.filter(|line| line.starts_with("cudald: ") || line.starts_with("  ")).collect::<Vec<_>>().join("\n")
    }
}
