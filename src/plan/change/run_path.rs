//! The output's run path: what the loader finds through it, and how it may change.

use super::{Change, Edit, Kind, texts};
use crate::base::text::{os, path, show, split_dirs};
use crate::cmdline::{Flavor, LdOption};
use crate::device::libraries::{self, CudaLibrary, is_stub};
use crate::formats::{Contents, Elf, File};
use crate::resolve::{Library, Resolution, expand_origin};
use std::ffi::{OsStr, OsString};
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

/// The static runtime opens the driver by this name, through the output's run path.
const DRIVER: &[u8] = b"libcuda.so.1";

/// The run path of a link, and the other places in which this machine's loader looks.
pub(crate) struct RunPath<'l, 'a> {
    pub link: &'l Resolution<'a>,
    /// `LD_RUN_PATH`
    pub from_environment: Option<OsString>,
    /// `LD_LIBRARY_PATH`
    pub library_path: Vec<PathBuf>,
    pub system_dirs: Vec<PathBuf>,
}

/// CMake ends a run path with a colon when it will replace it at install, and then insists on finding it.
fn is_padded_by_cmake(list: &OsStr) -> bool {
    list.as_bytes().ends_with(b":")
}

impl<'a> RunPath<'_, 'a> {
    /// `LD_RUN_PATH`, which GNU ld takes for the run path only as long as the line has no `-rpath`.
    fn implied(&self) -> Option<&OsString> {
        let line = &self.link.line;
        if line.flavor == Flavor::Bfd && line.options.rpaths.is_empty() { self.from_environment.as_ref() } else { None }
    }

    /// Each list of directories, with the arguments that spell it.
    fn lists(&self) -> impl Iterator<Item = (&OsString, Range<usize>)> {
        let (line, end) = (&self.link.line, self.link.line.args.len());
        let named = line.options.rpaths.iter().map(|(list, span)| (list, span.clone()));
        named.chain(self.implied().map(|list| (list, end..end)))
    }

    fn expand(&self, dir: &Path) -> PathBuf {
        expand_origin(dir, &self.link.line.options.output)
    }

    fn dirs_of(&self, list: &OsStr) -> Vec<PathBuf> {
        split_dirs(list.as_bytes()).map(|dir| self.expand(dir)).collect()
    }

    fn dirs(&self) -> Vec<PathBuf> {
        self.lists().flat_map(|(list, _)| self.dirs_of(list)).collect()
    }

    /// Whether the line asks for an RPATH. That precedes `LD_LIBRARY_PATH` and serves indirect dependencies too.
    fn is_rpath(&self) -> bool {
        let last = self.link.line.uses(&[LdOption::DisableNewDtags, LdOption::EnableNewDtags]).last();
        last.is_some_and(|word| word.option == LdOption::DisableNewDtags)
    }

    /// The library that the loader would take for `soname` from the first of `dirs` that has one.
    fn find<'d>(&self, soname: &[u8], dirs: impl IntoIterator<Item = &'d PathBuf>) -> Option<(&'a File, Elf<'a>)> {
        dirs.into_iter().find_map(|dir| {
            let file = self.link.store.open(&dir.join(path(soname))).ok()?;
            let Contents::Shared(elf) = file.contents() else { return None };
            self.link.inputs.machine.is_none_or(|machine| machine == elf.machine()).then_some((file, elf))
        })
    }

    /// As [`Self::find`], for all of the loader's search if the run path were `dirs`.
    fn load(&self, soname: &[u8], dirs: &[PathBuf]) -> Option<(&'a File, Elf<'a>)> {
        let (first, second) =
            if self.is_rpath() { (dirs, &self.library_path[..]) } else { (&self.library_path[..], dirs) };
        self.find(soname, first.iter().chain(second).chain(&self.system_dirs))
    }

    /// The library that the run path has for `soname`.
    pub(crate) fn library(&self, soname: &[u8]) -> Option<&'a File> {
        Some(self.find(soname, &self.dirs())?.0)
    }

    /// The libraries that the loader seeks through the run path, if that is an RPATH or if not.
    fn served(&self, is_rpath: bool) -> impl Iterator<Item = &Library<'a>> {
        let libraries = &self.link.process().libraries;
        let inherits = move |parent: usize| is_rpath && libraries[parent].dynamic.runpath.is_none();
        libraries.iter().filter(move |library| library.parent.is_none_or(inherits))
    }

    /// The sonames of those libraries, and the driver's if the runtime will seek it in the same way.
    fn sought(&self) -> Vec<&'a [u8]> {
        let is_rpath = self.is_rpath();
        let is_runtime = |file: &File| libraries::of_file(&file.path).is_some_and(CudaLibrary::is_runtime);
        let opens_driver = self.link.objects().any(|(_, object)| is_runtime(object.source.file))
            || is_rpath && self.link.process().libraries.iter().any(|library| is_runtime(library.file));
        self.served(is_rpath).map(Library::soname).chain(opens_driver.then_some(DRIVER)).collect()
    }

    /// A stub of NVIDIA's that the output can load through its run path.
    pub(crate) fn stub(&self) -> Option<&'a File> {
        let dirs = self.dirs();
        if dirs.is_empty() {
            return None;
        }
        let sonames = self.sought().into_iter().filter(|soname| libraries::of_file(path(soname)).is_some());
        sonames.filter_map(|soname| self.find(soname, &dirs)).find(|&(_, elf)| is_stub(elf)).map(|(file, _)| file)
    }

    /// A library's first RUNPATH would switch off the RPATH of the program that loads it.
    fn turns_to_rpath(&self) -> bool {
        self.link.line.options.shared && self.lists().next().is_none() && !self.is_rpath()
    }

    /// The libraries for which the loader would take another file if `dirs` were added: the old one and the new.
    fn hidden_by(&self, dirs: &[PathBuf]) -> Vec<(&'a File, &'a File)> {
        let (ahead, behind): (Vec<_>, Vec<_>) = self.lists().partition(|(_, span)| span.end <= self.place());
        let [ahead, behind] =
            [ahead, behind].map(|lists| Vec::from_iter(lists.iter().flat_map(|(list, _)| self.dirs_of(list))));
        let is_rpath = self.turns_to_rpath() || self.is_rpath();
        let change = |library: &Library<'a>| {
            let (new, _) = self.find(library.soname(), dirs)?;
            let old = match self.find(library.soname(), behind.iter().chain(&self.system_dirs)) {
                Some((old, _)) => old,
                // An RPATH also comes before whatever led to that library at run time.
                None if is_rpath => library.file,
                None => return None,
            };
            let differs = |file: &File| !file.is(new) && file.data() != new.data();
            (differs(old) && differs(library.file)).then_some((old, new))
        };
        self.served(is_rpath)
            .filter(|library| self.find(library.soname(), &ahead).is_none())
            .filter_map(change)
            .collect()
    }

    /// The entries by which the loader finds `soname` in `dir`. If that also holds a copy of one of the
    /// system's libraries, as conda's lib/ does of libstdc++, the system's directory goes first.
    pub(crate) fn entries_for(&self, soname: &[u8], dir: PathBuf) -> Vec<PathBuf> {
        let mut entries = vec![dir];
        // In an RPATH, that directory would beat LD_LIBRARY_PATH.
        if !self.turns_to_rpath() && !self.is_rpath() {
            let hidden = self.hidden_by(&entries);
            let holds_hidden = |dir: &Path| hidden.iter().any(|(old, _)| old.path.parent() == Some(dir));
            let shields =
                self.system_dirs.iter().filter(|&dir| holds_hidden(dir) && self.find(soname, [dir]).is_none());
            entries.splice(..0, shields.cloned());
        }
        entries
    }

    /// The linker's options that add `dirs`. A lasting fix gives the same ones.
    pub(crate) fn options_to_add(&self, dirs: &[PathBuf]) -> Vec<OsString> {
        let mut options = Vec::new();
        if self.turns_to_rpath() {
            options.push("--disable-new-dtags".into());
        }
        let new = Vec::from_iter(dirs.iter().map(|dir| dir.as_os_str())).join(OsStr::new(":"));
        options.extend(self.implied().cloned().into_iter().chain([new]).flat_map(|list| ["-rpath".into(), list]));
        options
    }

    /// A new entry follows the user's own, so that theirs win. After CMake's padded list, the install
    /// would leave it behind an empty entry, which means the working directory.
    fn place(&self) -> usize {
        let line = &self.link.line;
        let padded = line.options.rpaths.iter().find(|(list, _)| is_padded_by_cmake(list));
        padded.map_or(line.args.len(), |(_, span)| span.start)
    }
}

impl<'a> Change<'a> {
    /// Adds `dirs` to the run path.
    pub(crate) fn add_run_path(run_path: &RunPath, dirs: &[PathBuf]) -> Self {
        if let Some((old, new)) = run_path.hidden_by(dirs).first() {
            let harm = format!("load {} instead of {}, by way of the run path", new.label(), old.label());
            return Self::breaking(Kind::AddRunPath, harm);
        }
        Self::insert(Kind::AddRunPath, run_path.place(), texts(run_path.options_to_add(dirs)))
    }

    /// Takes out the entries from which a stub would load, and returns them. `None` if no stub would.
    pub(crate) fn remove_stubs(run_path: &RunPath<'_, 'a>) -> Option<(Self, Vec<PathBuf>)> {
        let breaking = |harm| Some((Self::breaking(Kind::RemoveRunPath, harm), Vec::new()));
        run_path.stub()?;
        let (sought, dirs) = (run_path.sought(), run_path.dirs());
        let is_nvidias_stub = |found: Option<(&File, Elf)>| found.is_some_and(|(_, elf)| is_stub(elf));
        let stubbed: Vec<_> = sought.iter().filter(|soname| is_nvidias_stub(run_path.load(soname, &dirs))).collect();
        stubbed.first()?;
        let holds_stub = |dir: &PathBuf| stubbed.iter().any(|soname| is_nvidias_stub(run_path.find(soname, [dir])));

        let rest: Vec<_> = dirs.iter().filter(|dir| !holds_stub(dir)).cloned().collect();
        for soname in &sought {
            let (Some((old, old_elf)), new) = (run_path.load(soname, &dirs), run_path.load(soname, &rest)) else {
                continue;
            };
            if !new.is_some_and(|(new, elf)| if is_stub(old_elf) { !is_stub(elf) } else { new.is(old) }) {
                return breaking(format!("leave the loader without a real {}", show(os(soname))));
            }
        }

        let (mut edits, mut removed) = (Vec::new(), Vec::<PathBuf>::new());
        for (list, range) in run_path.lists() {
            let entries = list.as_bytes().split(|&byte| byte == b':');
            let (stubs, kept): (Vec<_>, Vec<_>) =
                entries.partition(|dir| !dir.is_empty() && holds_stub(&run_path.expand(path(dir))));
            if stubs.is_empty() {
                continue;
            }
            if is_padded_by_cmake(list) {
                return breaking("break CMake's install, which looks for this very run path".into());
            }
            removed.extend(stubs.into_iter().map(|dir| path(dir).to_owned()));
            // Without any -rpath left, GNU ld would go back to LD_RUN_PATH.
            let stays = !kept.is_empty() || run_path.from_environment.is_some();
            let with = if stays { texts(["-rpath".as_ref(), os(&kept.join(&b':'))]) } else { Vec::new() };
            edits.push(Edit { range, with });
        }
        Some((Self::new(Kind::RemoveRunPath, edits), removed))
    }
}
