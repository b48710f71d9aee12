//! The cheap way through: ruling out CUDA without resolving a single symbol.

mod signs;

use crate::base::text::{os, path, split_dirs};
use crate::cmdline::{Item, LinkLine, Name, is_system_input};
use crate::device::libraries;
use crate::formats::names::is_system_file;
use crate::formats::script::{self, Command};
use crate::formats::{Contents, FileKind, Store};
use crate::host::system::is_system_dir;
use crate::resolve::{Hints, Library, Process, SearchPath, expand_origin};
use foldhash::{HashMap, HashSet};
use signs::Object;
use std::borrow::Cow;
use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

/// A larger script is left to the full analysis, which has limits for it.
const LARGE_SCRIPT: usize = 64 * 1024;

/// Whether the line needs a closer look. `false` is certain; `true` may be a false alarm.
pub fn may_involve_cuda(line: &LinkLine) -> bool {
    // Unmapping the files one by one costs more than leaving them to `exec`.
    let store = std::mem::ManuallyDrop::new(Store::default());
    rule_out_all_but_objects(line, &store)
        .and_then(|objects| signs::rule_out_objects(&objects))
        .inspect_err(trace)
        .is_err()
}

fn trace(Suspect(name): &Suspect) {
    tracing::debug!("{} may involve CUDA", name.display());
}

/// The first input that could not be ruled out.
struct Suspect(PathBuf);

impl Suspect {
    fn unless(is_clear: bool, name: impl AsRef<Path>) -> Result<(), Self> {
        if is_clear { Ok(()) } else { Err(Self(name.as_ref().into())) }
    }
}

/// Returns the objects, in archives or not, which have yet to be read.
fn rule_out_all_but_objects<'a>(line: &'a LinkLine, store: &'a Store) -> Result<Vec<Object<'a>>, Suspect> {
    for dir in line.options.rpaths.iter().flat_map(|(list, _)| split_dirs(list.as_bytes())) {
        Suspect::unless(!dir.ends_with("stubs"), dir)?;
    }
    let mut sniffer = Sniffer {
        search: SearchPath::new(&line.options, line.flavor),
        store,
        searched: HashSet::default(),
        system_dirs: HashMap::default(),
        read: HashSet::default(),
        libraries: Vec::new(),
        objects: Vec::new(),
    };
    // Names first: they can settle it before any file is opened.
    let mut others = Vec::new();
    for entry in &line.entries {
        let static_only = entry.state.static_only;
        match &entry.item {
            Item::Input(Name::Path(path)) if path.as_os_str().as_bytes().ends_with(b".o") => {
                sniffer.objects.push(Object::File(path.into()))
            }
            Item::Input(name) => others.extend(sniffer.locate(name, static_only)?.map(|path| (path, static_only))),
            Item::Script(path) => others.push((path.into(), static_only)),
            _ => {}
        }
    }
    others.iter().try_for_each(|(path, static_only)| sniffer.read(path, *static_only))?;
    let objects = std::mem::take(&mut sniffer.objects);
    sniffer.read_dependencies(line).map(|()| objects)
}

struct Sniffer<'a> {
    search: SearchPath,
    store: &'a Store,
    /// Each `-l` so far, with whether it stood under `-Bstatic`.
    searched: HashSet<(OsString, bool)>,
    system_dirs: HashMap<PathBuf, bool>,
    read: HashSet<PathBuf>,
    /// The shared libraries that need more than the system's.
    libraries: Vec<Library<'a>>,
    objects: Vec<Object<'a>>,
}

impl<'a> Sniffer<'a> {
    /// The file that `name` means, if that has to be read.
    fn locate<'n>(&mut self, name: &'n Name, static_only: bool) -> Result<Option<Cow<'n, Path>>, Suspect> {
        let has_system_name = is_system_input(name);
        let is_cuda = libraries::named_by(name).is_some();
        let path = match name {
            Name::Path(path) => Suspect::unless(!is_cuda, path).map(|()| Cow::from(path))?,
            Name::Library(library) if !self.searched.insert((library.clone(), static_only)) => return Ok(None),
            Name::Library(library) => {
                Suspect::unless(!is_cuda, library)?;
                match self.search.candidates(library, static_only).find(|path| path.is_file()) {
                    Some(path) => path.into(),
                    // A compiler driver has yet to add the system's directories.
                    None => return Suspect::unless(has_system_name, library).map(|()| None),
                }
            }
        };
        // A project may have a libutil.a of its own, so the place must fit too.
        Ok(Some(path).filter(|path| !(has_system_name && self.lies_in_system_dir(path))))
    }

    fn lies_in_system_dir(&mut self, file: &Path) -> bool {
        file.parent().is_some_and(|dir| *self.system_dirs.entry(dir.into()).or_insert_with(|| is_system_dir(dir)))
    }

    fn read(&mut self, path: &Path, static_only: bool) -> Result<(), Suspect> {
        if !self.read.insert(path.into()) {
            return Ok(());
        }
        let file = self.store.open(path).map_err(|_| Suspect(path.into()))?;
        let has_signs = match file.contents() {
            Contents::Object(elf) => signs::in_object(elf),
            Contents::Archive(archive) if archive.is_thin() => {
                for member in archive.member_files() {
                    self.objects.push(Object::File(member.ok_or_else(|| Suspect(path.into()))?.into()));
                }
                false
            }
            Contents::Archive(archive) => {
                let members = archive.members(self.store).flatten();
                self.objects.extend(members.map(|member| Object::Member { archive: &file.path, data: member.data }));
                false
            }
            Contents::Shared(elf) => {
                let library = Library::new(file, elf);
                let has_signs = signs::in_library(&library);
                if !library.dynamic.needed.iter().all(|soname| is_system_file(soname)) {
                    self.libraries.push(library);
                }
                has_signs
            }
            Contents::Other => return self.read_script(path, file.data(), static_only),
        };
        Suspect::unless(!has_signs, path)
    }

    fn read_script(&mut self, script: &Path, text: &[u8], static_only: bool) -> Result<(), Suspect> {
        Suspect::unless(text.len() < LARGE_SCRIPT, script)?;
        let commands = script::parse(text).ok_or_else(|| Suspect(script.into()))?;
        let mut names = Vec::new();
        for command in commands {
            match command {
                Command::Input { name: [b'-', b'l', library @ ..], .. } => {
                    names.push(Name::Library(os(library).into()))
                }
                Command::Input { name, .. } => {
                    names.extend(self.meanings(path(name), script)?.into_iter().map(Name::Path))
                }
                Command::Include(_) | Command::SearchDir(_) => return Err(Suspect(script.into())),
                _ => {}
            }
        }
        for name in &names {
            let Some(file) = self.locate(name, static_only)? else { continue };
            // Scripts that name scripts may form a cycle, which the full analysis reports.
            let is_script = self.store.open(&file).is_ok_and(|file| FileKind::of(file.data()) == FileKind::Text);
            Suspect::unless(!is_script, &file)?;
            self.read(&file, static_only)?;
        }
        Ok(())
    }

    /// Every file that `name` in `script` could stand for. The linkers differ on which it does.
    fn meanings(&self, name: &Path, script: &Path) -> Result<Vec<PathBuf>, Suspect> {
        if name.is_absolute() {
            return Ok(vec![if self.search.is_sysrooted(script) { self.search.in_sysroot(name) } else { name.into() }]);
        }
        let searched = self.search.dirs().iter().map(|dir| dir.join(name)).find(|file| file.is_file());
        let nearby = [script.with_file_name(name), name.into()].into_iter().filter(|file| file.is_file());
        let files: Vec<_> = nearby.chain(searched).collect();
        Suspect::unless(!files.is_empty(), name).map(|()| files)
    }

    /// A library may need one that needs CUDA.
    fn read_dependencies(self, line: &LinkLine) -> Result<(), Suspect> {
        if self.libraries.is_empty() {
            return Ok(());
        }
        let options = &line.options;
        let lists = options.rpath_links.iter().chain(options.rpaths.iter().map(|(list, _)| list));
        let dirs = lists.flat_map(|list| split_dirs(list.as_bytes())).map(|dir| expand_origin(dir, &options.output));
        let dirs = dirs.chain(options.library_dirs.iter().cloned()).collect();
        let hints = Hints { at_hand: Vec::new(), dirs, search: Some(&self.search) };
        let process = Process::load(self.libraries, &hints, self.store);
        let mut dependencies = process.libraries.iter().filter(|library| library.parent.is_some());
        dependencies.try_for_each(|library| Suspect::unless(!signs::in_dependency(library), &library.file.path))
    }
}
