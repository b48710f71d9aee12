//! Which tool a bare `cudald ARGS…` stands in for. `docs/reference.md` states the rule.

mod hints;

use crate::base::settings::variable;
use crate::base::text::{base_name, os};
use crate::cmdline::driver_line::{DriverLine, Language};
use crate::cmdline::response::{self, Dialect};
use crate::cmdline::{DriverOption, Flavor, Item, LinkLine, Name};
use crate::formats::names::is_startup_file;
use crate::formats::{Contents, File};
use crate::host::Tool;
use hints::Hint;
use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

/// Whether the variable `name`, such as `CC`, names cudald and no tool after it.
pub(crate) fn is_named_by(name: &str) -> bool {
    let value = variable(name).unwrap_or_default();
    let words = value.as_bytes().split(u8::is_ascii_whitespace).filter(|word| !word.is_empty());
    words.take_while(|word| !word.starts_with(b"-")).last().is_some_and(|word| base_name(os(word)) == b"cudald")
}

/// The name of the tool to run.
pub(crate) fn tool_for(args: &[OsString]) -> &'static str {
    let args = response::expand(args, Dialect::Gnu).unwrap_or_else(|_| args.to_vec());
    let line = DriverLine::parse(&args);
    let hints: Vec<_> = line.flags.iter().map(|flag| Hint::of(flag.as_bytes())).collect();
    let has = |hint| hints.contains(&hint);
    let has_source = |language| line.sources.iter().any(|source| source.1 == language);
    if has(Hint::Nvcc) || has_source(Language::Cuda) {
        return "nvcc";
    }
    let may_be_ld = line.sources.is_empty() && !has(Hint::Driver);
    if may_be_ld && has(Hint::Linker) {
        return "ld";
    }
    let objects = Objects::of(&line);
    let leans_to_ld = objects.has_startup || has(Hint::MostlyLinker);
    let stands_for_compilers_only = ["CC", "CXX", "FC"].into_iter().any(is_named_by) && !is_named_by("LD");
    if may_be_ld && leans_to_ld && !stands_for_compilers_only {
        return "ld";
    }
    let lacks_runtime = |library: &str| {
        !line.uses(DriverOption::NoDefaultLibraries)
            && !has_source(Language::C)
            && !line.linker_args.iter().any(|arg| arg == library)
    };
    let needs_gfortran = || objects.has_fortran && lacks_runtime("-lgfortran") && is_installed("gfortran");
    let needs_cxx = || objects.has_cxx && lacks_runtime("-lstdc++") && is_installed("c++");
    let only = |name| ["CC", "CXX", "FC", "LD"].into_iter().all(|other| is_named_by(other) == (other == name));
    if has_source(Language::Fortran) || needs_gfortran() || only("FC") {
        "gfortran"
    } else if has_source(Language::Cxx) || needs_cxx() || only("CXX") {
        "c++"
    } else {
        "cc"
    }
}

fn is_installed(tool: &str) -> bool {
    Tool::find_real(tool.as_ref()).is_some()
}

/// What the objects and archives of a line say about the tool that they need.
#[derive(Default)]
struct Objects {
    has_startup: bool,
    has_fortran: bool,
    has_cxx: bool,
}

impl Objects {
    fn of(line: &DriverLine) -> Self {
        let mut objects = Self::default();
        for entry in LinkLine::parse(line.linker_args.clone(), Flavor::Bfd).entries {
            match entry.item {
                Item::Input(Name::Path(path)) => objects.read(&path),
                Item::Input(Name::Library(name)) => {
                    let file = [os(b"lib"), &name, os(b".a")].join(os(b""));
                    let mut archives = line.library_dirs.iter().map(|dir| PathBuf::from(dir).join(&file));
                    archives.find(|path| path.is_file()).inspect(|path| objects.read(path));
                }
                _ => {}
            }
        }
        objects
    }

    fn read(&mut self, path: &Path) {
        self.has_startup |= is_startup_file(base_name(path));
        let Ok(file) = File::open(path) else { return };
        match file.contents() {
            Contents::Object(elf) => elf.symbols().for_each(|symbol| {
                self.has_startup |= symbol.is_defined() && symbol.name == b"_start";
                self.see(symbol.name);
            }),
            Contents::Archive(archive) => archive.index().into_iter().flatten().for_each(|(name, _)| self.see(name)),
            _ => {}
        }
    }

    fn see(&mut self, symbol: &[u8]) {
        let is_in_module = symbol.starts_with(b"__") && memchr::memmem::find(symbol, b"_MOD_").is_some();
        self.has_fortran |= symbol.starts_with(b"_gfortran_") || is_in_module;
        self.has_cxx |= ["_Z", "__gxx_", "__cxa_guard_"].iter().any(|prefix| symbol.starts_with(prefix.as_bytes()));
    }
}
