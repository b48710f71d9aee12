//! Where a CUDA library that is not on the line may come from.

use super::Context;
use crate::base::text::{list, path, show};
use crate::base::{Diagnostic, Version};
use crate::device::libraries::{self, CudaLibrary};
use crate::formats::{Contents, Elf, File, Store};
use crate::host::Target;
use crate::toolkit::Toolkit;
use crate::toolkit::discovery::{FROM_LINE, major_in_name};
use crate::toolkit::install::{Install, distinct};
use std::collections::HashSet;
use std::path::{Path, PathBuf};

/// Which kinds of library will do, best first.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kinds {
    Static,
    StaticThenShared,
    SharedThenStatic,
    Shared,
}

impl Kinds {
    fn static_flags(self) -> &'static [bool] {
        match self {
            Self::Static => &[true],
            Self::StaticThenShared => &[true, false],
            Self::SharedThenStatic => &[false, true],
            Self::Shared => &[false],
        }
    }
}

/// Whether `file` is a static library.
pub(crate) fn is_archive(file: &File) -> bool {
    matches!(file.contents(), Contents::Archive(_))
}

impl<'a> Context<'a, '_> {
    /// The directory that a file really lies in.
    pub(crate) fn real_dir(&self, file: &File) -> Option<PathBuf> {
        Some(self.machine.real_path(&file.path)?.parent()?.to_owned())
    }

    /// The libcudadevrt.a that `toolkit` has for this link's target.
    pub(crate) fn device_runtime(&self, toolkit: &Toolkit) -> Option<PathBuf> {
        let install = Install { root: toolkit.bin_dir().join(".."), origin: String::new() };
        let for_target = std::iter::once_with(|| self.machine.library_dirs(&install, self.link.target())).flatten();
        let for_target = for_target.map(|dir| dir.join("libcudadevrt.a"));
        let mut paths = self.machine.device_runtime(toolkit).into_iter().chain(for_target);
        paths.find(|path| self.link.store.open(path).is_ok_and(|file| self.suits_machine(file)))
    }

    /// The CUDA libraries that the line names.
    pub(crate) fn cuda_inputs(&self) -> impl Iterator<Item = (&'static CudaLibrary, &'a File)> {
        let files = self.link.inputs.files.iter().map(|input| input.file);
        files.filter_map(|file| Some((libraries::of_input(file, self.link.store)?, file)))
    }

    /// The file that stands for `library` or its alternative in this link, on the line or as a dependency.
    pub(crate) fn present(&self, library: &CudaLibrary) -> Option<&'a File> {
        let on_line = self.cuda_inputs().find(|(named, _)| named.excludes(library)).map(|(_, file)| file);
        let loaded = || self.link.process().libraries.iter().map(|loaded| loaded.file);
        let is_it = |file: &&File| libraries::of_input(file, self.link.store).is_some_and(|it| it.excludes(library));
        on_line.or_else(|| loaded().find(is_it))
    }

    /// The installs in order of preference, those that the line points to first.
    pub(crate) fn installs(&self) -> impl Iterator<Item = Install> + use<'a> {
        self.machine.installs(self.cuda_dirs_of_line())
    }

    /// The directories of the line's CUDA libraries, then those of its `-L` options that hold some.
    fn cuda_dirs_of_line(&self) -> Vec<PathBuf> {
        let named = self.cuda_inputs().filter_map(|(library, file)| {
            self.real_dir(file).filter(|dir| !library.is_driver() || dir.ends_with("stubs"))
        });
        let searched = self
            .link
            .line
            .options
            .library_dirs
            .iter()
            .filter(|dir| !self.machine.is_system_dir(dir) && !self.machine.libraries_in(dir).is_empty());
        distinct(named.chain(searched.filter_map(|dir| self.machine.real_path(dir))))
    }

    /// The directories that may hold `library`, best first.
    fn supply_dirs(&self, library: &CudaLibrary, near: Option<PathBuf>) -> impl Iterator<Item = SupplyDir> {
        let is_driver = library.is_driver();
        let dirs = move |install: Install| {
            let mut dirs = self.machine.library_dirs(&install, self.link.target());
            // One toolkit may serve Arm servers and Jetson, and only the line tells which is meant.
            let of_line = self.cuda_dirs_of_line();
            dirs.sort_by_key(|dir| !of_line.iter().any(|named| named == dir || *named == dir.join("stubs")));
            dirs.into_iter().map(move |dir| if is_driver { dir.join("stubs") } else { dir })
        };
        let pinned = self.machine.is_pinned();
        let is_pointed_to = move |install: &Install| pinned || install.origin == FROM_LINE;
        let pointed_to = self.installs().take_while(is_pointed_to).flat_map(dirs);
        let elsewhere = move || self.installs().skip_while(is_pointed_to).flat_map(dirs);
        let is_new_enough = move |dir: &PathBuf| {
            let versions = self.machine.release_in(dir).1.zip(self.objects_release());
            versions.is_none_or(|(runtime, objects)| runtime >= objects)
        };

        let searched = self.link.inputs.search.dirs().iter().filter_map(|dir| self.machine.real_path(dir));
        let system = self.machine.system_dirs(self.link.target()).into_iter();
        let system = system.filter_map(|dir| self.machine.real_path(&self.link.inputs.search.in_sysroot(&dir)));
        // A machine's own driver is the last resort, since a stub asks nothing of the machine.
        let searched_early = searched.clone().filter(move |dir| match is_driver {
            true => dir.ends_with("stubs"),
            false => !self.machine.is_system_dir(dir),
        });
        let others = searched_early.chain(elsewhere().filter(is_new_enough)).chain(searched).chain(system);

        let near = if is_driver { None } else { near.map(|path| SupplyDir { path, any_release: true }) };
        let pointed_to = pointed_to.map(move |path| SupplyDir { path, any_release: pinned || is_driver });
        let others = others.chain(elsewhere()).map(move |path| SupplyDir { path, any_release: is_driver });
        let mut seen = HashSet::new();
        let all = near.into_iter().chain(pointed_to).chain(others);
        all.filter(move |dir| (is_driver || !dir.path.ends_with("stubs")) && seen.insert(dir.path.clone()))
    }

    /// The files of `library` in `dir` that are built for this link's target, best first.
    pub(crate) fn files_in(&self, dir: &Path, library: &'static CudaLibrary, kinds: Kinds) -> Vec<&'a File> {
        self.files_for_any_target(dir, library, kinds).into_iter().filter(|file| self.suits_machine(file)).collect()
    }

    fn files_for_any_target(&self, dir: &Path, library: &'static CudaLibrary, kinds: Kinds) -> Vec<&'a File> {
        let files = self.machine.libraries_in(dir);
        let of_kind = move |&is_static: &bool| {
            files.iter().filter(move |file| file.library == library && file.is_static == is_static)
        };
        let files = kinds.static_flags().iter().flat_map(of_kind);
        let files = files.filter_map(|file| self.link.store.open(&file.path).ok());
        files.filter(|file| libraries::of_input(file, self.link.store).is_some()).collect()
    }

    /// Whether `file` is built for this link's machine, as far as one can tell.
    pub(crate) fn suits_machine(&self, file: &'a File) -> bool {
        self.link.inputs.machine.zip(machine_of(file, self.link.store)).is_none_or(|(link, file)| link == file)
    }

    /// The files that could be added for `library`, best first, starting with those in `near`.
    pub(crate) fn suppliers(
        &self,
        library: &'static CudaLibrary,
        kinds: Kinds,
        near: Option<PathBuf>,
    ) -> impl Iterator<Item = &'a File> {
        let major = self.wanted_major();
        self.supply_dirs(library, near).flat_map(move |dir| {
            let files = self.files_in(&dir.path, library, kinds).into_iter();
            files.filter(move |file| dir.any_release || self.is_for(major, file))
        })
    }

    /// Every file of `library` on this machine, whatever its release.
    pub(crate) fn all_files(&self, library: &'static CudaLibrary, kinds: Kinds) -> impl Iterator<Item = &'a File> {
        self.supply_dirs(library, None).flat_map(move |dir| self.files_in(&dir.path, library, kinds))
    }

    /// Where [`Self::suppliers`] looks and what it passes over, for messages.
    pub(crate) fn searched_for(&self, library: &'static CudaLibrary) -> Vec<String> {
        let dirs = self.supply_dirs(library, None).map(|dir| dir.path);
        let dirs = dirs.filter(|dir| !self.machine.libraries_in(dir).is_empty());
        let dirs: Vec<_> = dirs.map(show).chain(["the link's and the system's library directories".into()]).collect();
        let mut lines = vec![
            format!("looked in: {}", list(dirs)),
            format!("toolkits sought in: {}", self.machine.places_searched()),
        ];
        let usable: Vec<_> = self.suppliers(library, Kinds::SharedThenStatic, None).collect();
        let mut all = self.all_files(library, Kinds::SharedThenStatic);
        let passed_over = all.find(|file| !usable.iter().any(|other| other.is(file))).zip(self.wanted_major());
        lines.extend(passed_over.map(|(file, major)| format!("{} is not for CUDA {major}", file.label())));
        lines
    }

    /// Adds to `finding` where `library` was sought, and what would bring it.
    pub(crate) fn explain_absence(
        &self,
        finding: Diagnostic,
        library: &'static CudaLibrary,
        name: &[u8],
    ) -> Diagnostic {
        let finding = finding.details(self.searched_for(library));
        if let Some(retired) = libraries::retired(name) {
            return finding.detail(format!("lib{} {}", retired.name, retired.fate)).help(retired.help);
        }
        let target = self.link.target();
        match self.copy_for_another_target(library) {
            Some(file) => {
                finding.detail(format!("the link is for {}, and {} is not", target.name(), file.label())).help(format!(
                    "add the toolkit's targets/{}, or set CUDALD_TOOLKIT to an install that has it",
                    target.toolkit_dirs().join(" or targets/")
                ))
            }
            None => {
                finding.help(format!("install lib{}, or set CUDALD_TOOLKIT to an install that has it", library.name))
            }
        }
    }

    fn copy_for_another_target(&self, library: &'static CudaLibrary) -> Option<&'a File> {
        if self.all_files(library, Kinds::SharedThenStatic).next().is_some() {
            return None;
        }
        let dirs = self.installs().flat_map(|install| self.machine.library_dirs(&install, Target::HOST));
        let mut dirs = dirs.map(|dir| if library.is_driver() { dir.join("stubs") } else { dir });
        dirs.find_map(|dir| self.files_for_any_target(&dir, library, Kinds::SharedThenStatic).first().copied())
    }

    fn is_for(&self, major: Option<u32>, file: &File) -> bool {
        major.is_none_or(|major| self.machine.major_of(&file.path).is_none_or(|own| own == major))
    }

    fn objects_release(&self) -> Option<Version> {
        Some(self.survey().newest_object(self.link)?.1)
    }

    /// The soname by which a shared library asks for `library` in vain.
    pub(crate) fn lost_soname(&self, library: &CudaLibrary) -> Option<&'a [u8]> {
        let mut sonames = self.link.process().lost.iter().map(|&(_, soname)| soname);
        sonames.find(|soname| libraries::of_file(path(soname)) == Some(library))
    }

    /// The CUDA major version that additions must share: the runtime's, else the objects', else
    /// that of the other libraries.
    pub(crate) fn wanted_major(&self) -> Option<u32> {
        let runtime = libraries::named(b"cudart")?;
        let major_of = |file: &File| self.machine.major_of(&file.path);
        (self.present(runtime).and_then(major_of))
            .or_else(|| major_in_name(path(self.lost_soname(runtime)?)))
            .or_else(|| Some(self.objects_release()?.major))
            .or_else(|| {
                let loaded = self.link.process().libraries.iter().map(|loaded| loaded.file);
                let loaded = loaded.filter_map(|file| Some((libraries::of_input(file, self.link.store)?, file)));
                self.cuda_inputs()
                    .chain(loaded)
                    .filter(|(library, _)| !library.is_driver())
                    .find_map(|(_, file)| major_of(file))
            })
    }
}

struct SupplyDir {
    path: PathBuf,
    /// Its files need not be for the link's CUDA major version.
    any_release: bool,
}

fn machine_of<'a>(file: &'a File, store: &'a Store) -> Option<u16> {
    match file.contents() {
        Contents::Shared(elf) | Contents::Object(elf) => Some(elf.machine()),
        Contents::Archive(archive) => Some(Elf::parse(archive.members(store).next()??.data)?.machine()),
        Contents::Other => None,
    }
}
