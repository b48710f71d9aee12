//! A link and its files as a few lines of text, and what cudald and a real linker make of it.
//!
//! ```text
//! object main.o T:_start U:f        a path, then symbols (see `binaries::Symbol`)
//! member f.o T:f                    the same, only for archives to hold
//! archive lib/libf.a f.o            or `thin`
//! shared lib/libg.so soname=libg.so.1 needed=libh.so T:g
//! script all.ld GROUP ( -lf -lg )
//! link %/main.o -L%/lib %/all.ld    `%` is the directory of the case
//! ```
//!
//! An object or shared library with the word `foreign` is for another machine.

use super::binaries::{self, Symbol};
use cudald::testing::LinkLine;
use cudald::testing::{Elf, Store};
use cudald::testing::{Flavor, Linker, Resolution};
use object::{Architecture, elf};
use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

/// Links that leave symbols open or define them twice still show what the linker took.
const LENIENT: &str = "-m elf_x86_64 --allow-multiple-definition --warn-unresolved-symbols";
const MARK: &str = "mark of ";

/// What went into an output.
#[derive(Debug, PartialEq)]
pub struct Taken {
    /// Sorted, each as often as it was taken.
    pub objects: Vec<String>,
    /// Sorted.
    pub needed: Vec<String>,
}

pub enum Verdict {
    Agreed,
    /// The linker's message.
    Rejected(String),
    Mismatch(String),
}

/// A real linker, and cudald's idea of it.
pub struct Judge {
    pub linker: Linker,
    program: PathBuf,
    dir: PathBuf,
}

impl Judge {
    /// Each case replaces the contents of `dir`.
    pub fn new(program: &Path, dir: PathBuf) -> Self {
        Self { linker: Linker::new(program), program: program.into(), dir }
    }

    pub fn compare(&self, case: &str) -> Verdict {
        if self.linker.flavor() == Flavor::Mold && self.linker.major_version() < 2 && may_relocate_hidden_import(case) {
            return Verdict::Rejected("mold 1 may overwrite parts of its output".into());
        }
        let args = self.lay_out(case);
        let run = Command::new(&self.program).args(&args).current_dir(self.dir.join("empty")).output().unwrap();
        if !run.status.success() {
            return Verdict::Rejected(format!("{} {}", run.status, String::from_utf8_lossy(&run.stderr)));
        }
        let output = fs::read(self.dir.join("out")).unwrap_or_default();
        let Some(elf) = Elf::parse(&output) else { return Verdict::Rejected("it wrote no ELF file".into()) };
        let real = Taken::new(marks(&output), elf.dynamic().needed);
        match self.predict(&args) {
            Ok(predicted) if predicted == real => Verdict::Agreed,
            predicted => Verdict::Mismatch(format!("the linker: {real:?}\ncudald: {predicted:?}")),
        }
    }

    fn predict(&self, args: &[String]) -> Result<Taken, String> {
        let store = Store::default();
        let line = LinkLine::parse(args.iter().map(Into::into).collect(), self.linker.flavor());
        if let Some(reason) = line.declined {
            return Err(reason.into());
        }
        let link = Resolution::new(line, &self.linker, &store).map_err(|limit| limit.to_string())?;
        if !link.inputs.missing.is_empty() || !link.inputs.unreadable.is_empty() {
            return Err(format!("missing {:?}, unreadable {:?}", link.inputs.missing, link.inputs.unreadable));
        }
        let objects = link.objects().flat_map(|(_, unit)| marks(unit.source.data)).collect();
        Ok(Taken::new(objects, link.kept_libraries().map(|unit| unit.soname()).collect()))
    }

    /// Writes the files of `case`, and returns the linker's arguments.
    fn lay_out(&self, case: &str) -> Vec<String> {
        let _ = fs::remove_dir_all(&self.dir);
        fs::create_dir_all(self.dir.join("empty")).unwrap();
        let write = |path: &Path, bytes: &[u8]| {
            fs::create_dir_all(self.dir.join(path).parent().unwrap()).unwrap();
            fs::write(self.dir.join(path), bytes).unwrap();
        };
        let case = format!("link {LENIENT} -o %/out\n{case}").replace('%', self.dir.to_str().unwrap());
        let mut members = HashMap::new();
        let mut args = Vec::new();
        for line in case.lines() {
            let words: Vec<_> = line.split_whitespace().collect();
            let [kind, name, ref rest @ ..] = words[..] else { continue };
            let symbols: Vec<_> = rest.iter().copied().filter_map(Symbol::parse).collect();
            let values = |key| rest.iter().filter_map(|word| word.strip_prefix(key)).collect::<Vec<_>>();
            let (architecture, machine) = match rest.contains(&"foreign") {
                true => (Architecture::Aarch64, elf::EM_AARCH64),
                false => (Architecture::X86_64, elf::EM_X86_64),
            };
            let object = || binaries::object(&format!("{MARK}{name};"), &symbols, architecture);
            let path = Path::new(name);
            match kind {
                "object" => write(path, &object()),
                "member" => _ = members.insert(name, (name, object(), symbols)),
                "archive" | "thin" => {
                    let members: Vec<_> = rest.iter().filter_map(|name| members.get(name).cloned()).collect();
                    for (member, bytes, _) in members.iter().filter(|_| kind == "thin") {
                        write(&path.with_file_name(member), bytes);
                    }
                    write(path, &binaries::archive(&members, kind == "thin"));
                }
                "shared" => {
                    write(path, &binaries::shared(values("soname=").pop(), &values("needed="), &symbols, machine))
                }
                "script" => write(path, format!("{}\n", rest.join(" ")).as_bytes()),
                "link" => args.extend(words[1..].iter().map(|word| word.to_string())),
                "#" => {}
                _ => panic!("{line}"),
            }
        }
        args
    }

    /// Removes lines and words from a case for as long as it stays a mismatch.
    pub fn shrink(&self, case: &str, mut difference: String) -> (String, String) {
        let mut lines: Vec<Vec<&str>> = case.lines().map(|line| line.split_whitespace().collect()).collect();
        let text = |lines: &[Vec<&str>]| {
            lines.iter().filter(|line| !line.is_empty()).map(|line| line.join(" ") + "\n").collect::<String>()
        };
        loop {
            let before = text(&lines);
            for line in (0..lines.len()).rev() {
                let first = if lines[line].first() == Some(&"link") { 1 } else { 2 };
                let length = lines[line].len();
                let words = (first..length).rev().flat_map(|at| [at..at + 2, at..at + 1]);
                for cut in std::iter::once(0..length).chain(words) {
                    if cut.is_empty() || cut.end > lines[line].len() {
                        continue;
                    }
                    let mut smaller = lines.clone();
                    smaller[line].drain(cut);
                    if let Verdict::Mismatch(found) = self.compare(&text(&smaller)) {
                        (lines, difference) = (smaller, found);
                    }
                }
            }
            if text(&lines) == before {
                return (before, difference);
            }
        }
    }
}

impl Taken {
    fn new(mut objects: Vec<String>, needed: Vec<&[u8]>) -> Self {
        // A library without a soname is recorded under the path by which it was named.
        let file_name = |name| String::from_utf8_lossy(name).rsplit('/').next().unwrap().to_owned();
        let mut needed: Vec<_> = needed.into_iter().map(file_name).collect();
        objects.sort();
        needed.sort();
        needed.dedup();
        Self { objects, needed }
    }
}

/// Whether a symbol is hidden in one object, used plainly in another, and defined by a shared library.
fn may_relocate_hidden_import(case: &str) -> bool {
    let symbols = |in_shared: bool| {
        let lines = case.lines().filter(move |line| line.starts_with("shared") == in_shared);
        lines.flat_map(str::split_whitespace).filter_map(Symbol::parse)
    };
    symbols(false).filter(|symbol| symbol.hidden).any(|Symbol { name, .. }| {
        symbols(false).any(|it| it.name == name && !it.hidden && !it.is_defined())
            && symbols(true).any(|it| it.name == name && it.is_defined())
    })
}

/// The names of the objects whose data is in `bytes`.
fn marks(bytes: &[u8]) -> Vec<String> {
    let starts = memchr::memmem::find_iter(bytes, MARK).map(|at| &bytes[at + MARK.len()..]);
    starts.map(|rest| String::from_utf8_lossy(rest.split(|&byte| byte == b';').next().unwrap()).into()).collect()
}
