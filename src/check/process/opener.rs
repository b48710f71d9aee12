//! Finding a file's libraries as the process would that opens it: a Python interpreter has libraries of its
//! own, and a framework loads its libraries before any extension. A package is not on this machine at all.

use crate::base::settings::variable;
use crate::base::text::{os, path, starts_with_any};
use crate::check::facts::is_nvidias;
use crate::check::home::{Environment, Package, Requirement, Tree};
use crate::check::{Request, Subject};
use crate::device::libraries::{self, CudaLibrary};
use crate::formats::{Elf, Store, tables};
use crate::resolve::dependencies::{Loader, Open, Surroundings};
use crate::resolve::{Library, Process};
use std::os::unix::ffi::OsStringExt;
use std::path::Path;

/// A framework that its extensions rely on to have been imported.
struct Framework {
    /// What the names of its libraries start with.
    libraries: &'static str,
    dir: &'static str,
    /// What it opens with `RTLD_GLOBAL`, and what it opens next.
    global: &'static str,
    local: &'static str,
}

const FRAMEWORKS: [Framework; 2] = [
    Framework {
        libraries: "libtorch libc10",
        dir: "torch/lib",
        global: "libtorch_global_deps.so",
        local: "libtorch_python.so",
    },
    Framework {
        libraries: "libtensorflow_",
        dir: "tensorflow",
        global: "libtensorflow_framework.so.2",
        local: "libtensorflow_cc.so.2",
    },
];

pub(super) fn is_of_framework(soname: &[u8]) -> bool {
    FRAMEWORKS.iter().any(|framework| starts_with_any(soname, framework.libraries))
}

pub(super) fn is_of_driver(soname: &[u8]) -> bool {
    libraries::of_file(path(soname)).is_some_and(CudaLibrary::is_driver)
}

/// Whether it is a module that Python imports.
pub(super) fn is_extension(file: Elf) -> bool {
    file.symbols().any(|symbol| symbol.is_defined() && symbol.name.starts_with(b"PyInit_"))
}

pub(super) struct Opener<'a, 'o> {
    pub loader: Loader<'a, 'o>,
    pub request: &'o Request,
    pub subject: &'o Subject,
    pub environment: Option<&'o Environment>,
    pub store: &'a Store,
    /// The libraries that are there before the file is opened, the interpreter first.
    loaded: Vec<Library<'a>>,
    /// How many of those, from the start, lend their symbols to all that is opened later.
    global: usize,
    pub has_interpreter: bool,
}

impl<'a, 'o> Opener<'a, 'o> {
    pub(super) fn new(
        root: &Library<'a>,
        subject: &'o Subject,
        environment: Option<&'o Environment>,
        request: &'o Request,
        store: &'a Store,
        open: Open<'a, 'o>,
    ) -> Self {
        let loader = Loader::new(&request.sysroot, root.elf, open);
        let (loaded, global, has_interpreter) = Default::default();
        let mut opener = Self { loader, request, subject, environment, store, loaded, global, has_interpreter };
        if let Some(package) = &subject.package {
            opener.loader.surroundings = Surroundings { package: Some(package.dir.clone()), ..Surroundings::default() };
        } else if let Some(environment) = environment
            && !tables::is_program(root.elf)
        {
            opener.start_python(root, environment);
        }
        opener
    }

    fn start_python(&mut self, root: &Library<'a>, environment: &Environment) {
        let interpreter = environment.interpreter.as_deref().filter(|it| self.is_local() && is_for(root, it));
        if let Some(interpreter) = interpreter.and_then(|path| self.open(path, root)) {
            self.has_interpreter = true;
            if interpreter.dynamic.runpath.is_none() {
                self.loader.surroundings.program_dirs = self.loader.run_path(interpreter.dynamic.rpath, &interpreter);
            }
            self.load(interpreter);
        }
        self.loader.surroundings.preloaded_dirs = environment.preloaded_dirs.clone();
        let mut local = Vec::new();
        for framework in &FRAMEWORKS {
            let wanted = root.dynamic.needed.iter().filter(|soname| starts_with_any(soname, framework.libraries));
            let mut dirs = environment.preloaded_dirs.iter().filter(|dir| dir.ends_with(framework.dir));
            if let (Some(dir), Some(_)) = (dirs.next(), wanted.clone().next()) {
                if let Some(library) = self.open(&dir.join(framework.global), root) {
                    self.load(library);
                }
                local.push(dir.join(framework.local));
                local.extend(wanted.map(|soname| dir.join(os(soname))));
            }
        }
        self.global = self.loaded.len();
        for path in local {
            if let Some(library) = self.open(&path, root) {
                self.load(library);
            }
        }
    }

    /// Whether the file is checked for this machine.
    pub(super) fn is_local(&self) -> bool {
        self.request.sysroot.as_os_str().is_empty() && self.subject.package.is_none()
    }

    fn open(&self, path: &Path, like: &Library) -> Option<Library<'a>> {
        let file = self.subject.open(path, self.store).ok()?;
        let elf = Elf::parse(file.data()).filter(|elf| elf.machine() == like.elf.machine() && !elf.is_relocatable())?;
        Some(Library::new(file, elf))
    }

    fn load(&mut self, root: Library<'a>) {
        for library in
            Process::follow(vec![root], &[], |process, soname, user| self.find(process, soname, user)).libraries
        {
            if !self.loaded.iter().any(|earlier| earlier.file.is(library.file)) {
                self.loaded.push(library);
            }
        }
    }

    /// `root` and all that it needs.
    pub(super) fn start(&self, root: Library<'a>) -> Process<'a> {
        let list = if self.is_local() { variable("LD_PRELOAD").unwrap_or_default() } else { Default::default() };
        let preloaded = self.store.keep(list.into_vec()).split(|byte| b" :".contains(byte));
        let preloaded: Vec<_> = preloaded.filter(|name| !name.is_empty()).collect();
        Process::follow(vec![root], &preloaded, |process, soname, user| {
            self.find(process, soname, user).or_else(|| self.find_for_loader(process, soname, user))
        })
    }

    /// The files whose symbols every library sees, besides those of its own process.
    pub(super) fn global_scope(&self) -> &[Library<'a>] {
        &self.loaded[..self.global]
    }

    /// The library that `user` gets when it asks for `soname`.
    pub(super) fn find(&self, process: &Process<'a>, soname: &[u8], user: usize) -> Option<Library<'a>> {
        if let Some(library) = self.loaded.iter().find(|library| library.soname() == soname) {
            return Some(library.clone());
        }
        if self.request.driver.is_some() && is_of_driver(soname) {
            return None;
        }
        let found = self.loader.find(process, soname, user)?;
        // The machine on which a package is installed has a C library and a driver, but need not have CUDA.
        let is_foreign = self.is_substitute(&found) && !is_of_driver(soname);
        let is_dependencys = self.requirement_for(soname).is_some() || is_nvidias(soname) || is_of_framework(soname);
        (!(is_foreign && is_dependencys)).then_some(found)
    }

    /// A library that other files load may rely on their run paths, or on what they have loaded.
    fn find_for_loader(&self, process: &Process<'a>, soname: &[u8], user: usize) -> Option<Library<'a>> {
        let (root, tree) = (&process.libraries[0], self.tree()?);
        if is_of_driver(soname) || !tree.needs(root.soname()) {
            return None;
        }
        let path = tree.nearest(soname, &process.libraries[user].file.path)?;
        self.open(path, root).filter(|library| !libraries::is_stub(library.elf))
    }

    /// Whether `library` is this machine's, and stands for that of the machine on which a package is installed.
    pub(super) fn is_substitute(&self, library: &Library) -> bool {
        self.request.sysroot.as_os_str().is_empty()
            && self.package().is_some_and(|package| !library.file.path.starts_with(&package.dir))
    }

    pub(super) fn package(&self) -> Option<&'o Package> {
        self.subject.package.as_deref()
    }

    /// The dependency of the file's package that brings `soname`.
    pub(super) fn requirement_for(&self, soname: &[u8]) -> Option<&'o Requirement> {
        self.package()?.requirements.iter().find(|requirement| !is_of_driver(soname) && requirement.brings(soname))
    }

    pub(super) fn tree(&self) -> Option<&'o Tree> {
        self.environment.and_then(|environment| environment.tree.as_ref()).or(self.subject.tree.as_deref())
    }

    /// Whether the file is one of a Python package.
    pub(super) fn is_pythons(&self) -> bool {
        self.environment.is_some_and(|it| it.site.is_some()) || self.package().is_some_and(|it| it.is_wheel)
    }
}

/// Whether `interpreter`, named like `python3.12`, may import `extension`, named like `x.cpython-312-x86_64.so`.
fn is_for(extension: &Library, interpreter: &Path) -> bool {
    let digits = |text: &str| text.chars().filter(char::is_ascii_digit).collect::<String>();
    let name = |path: &Path| path.file_name().unwrap_or_default().to_string_lossy().into_owned();
    let tag = name(&extension.file.path)
        .split_once(".cpython-")
        .map(|(_, rest)| digits(rest.split('-').next().unwrap_or(rest)));
    tag.is_none_or(|tag| tag.starts_with(&digits(&name(interpreter))))
}
