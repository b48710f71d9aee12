//! The projects in `examples/`, and the commands that the manual gives for them.

use super::{Bench, Run, project_dir};
use std::fs;
use std::path::{Path, PathBuf};

/// A copy of one example, with the shared archive built.
pub struct Example<'a> {
    t: &'a Bench,
    dir: &'static str,
    /// Runs before every script.
    prelude: String,
}

impl<'a> Example<'a> {
    pub fn new(t: &'a Bench, dir: &'static str) -> Self {
        t.ok(&format!("cp -R $PROJECT/examples/{dir} .; mkdir common; cd $PROJECT/examples/common; cp *.cu main.* Makefile ~-/common"));
        for name in ["answer", "twice"] {
            t.nvcc_text(name, &text_of(&format!("examples/common/{name}.cu")), "-dc -arch=sm_80");
        }
        t.ok("mv answer.o twice.o common; make -C common");
        Self { t, dir, prelude: format!("cd {dir}") }
    }

    pub fn with(self, line: &str) -> Self {
        Self { prelude: format!("{}\n{line}", self.prelude), ..self }
    }

    #[track_caller]
    pub fn ok(&self, script: &str) -> Run {
        self.t.ok(&format!("{}\n{script}", self.prelude))
    }

    /// Shows that `script` fails for want of a device link.
    #[track_caller]
    pub fn lacks_device_link(&self, script: &str) {
        self.t.fails(&format!("{}\n{script}", self.prelude)).says("__cudaRegisterLinkedBinary");
    }

    /// Runs the manual's snippet `name`, which must need a device link and nothing else.
    #[track_caller]
    pub fn follows(&self, name: &str) -> Run {
        let run = self.ok(&snippet(name));
        run.applies("device-link");
        run
    }

    /// Each of the space-separated `programs` registers the kernel.
    #[track_caller]
    pub fn registers(&self, programs: &str) {
        for program in programs.split(' ') {
            self.t.load(&format!("{}/{program}", self.dir)).expect("answer", "sm_80");
        }
    }
}

pub fn text_of(file: &str) -> String {
    fs::read_to_string(project_dir().join(file)).unwrap()
}

/// The commands that follow `<!-- test: NAME -->` in the manual: a code block, or a line for each code span of a table's cell.
pub fn snippet(name: &str) -> String {
    let manual = text_of("docs/setup.md");
    let (_, rest) = manual.split_once(&format!("<!-- test: {name} -->")).expect("the manual has the snippet");
    let lines: Vec<_> = match rest.strip_prefix("\n```") {
        Some(block) => block.lines().skip(1).take_while(|line| *line != "```").collect(),
        None => rest.split(" |").next().unwrap().split('`').skip(1).step_by(2).collect(),
    };
    lines.join("\n")
}

/// A line that gives a script the cargo that runs the tests, in spite of the test's own `HOME`.
pub fn with_cargo() -> String {
    let home =
        std::env::var_os("CARGO_HOME").map_or_else(|| std::env::home_dir().unwrap().join(".cargo"), PathBuf::from);
    let bin = Path::new(env!("CARGO")).parent().unwrap();
    format!("export CARGO_HOME='{}' CARGO_NET_OFFLINE=true PATH='{}':$PATH", home.display(), bin.display())
}
