//! From names on the line to open files, with scripts replaced by what they name.

use super::{Linker, SearchPath};
use crate::base::limits::{LimitExceeded, Nesting};
use crate::base::text::{base_name, os, path};
use crate::cmdline::{Entry, Flavor, Item, LinkLine, Name, State};
use crate::formats::script::{self, Assignment, Command};
use crate::formats::{Contents, File, FileKind, Source, Store};
use crate::host::Target;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

/// An object, archive or shared library that the linker will open.
#[derive(Clone, Copy)]
pub struct Input<'a> {
    pub file: &'a File,
    /// The entry of the line that names it, perhaps through a script.
    pub entry: usize,
    pub state: State,
    pub from_script: bool,
    /// Whether it stands between `--start-lib` and `--end-lib`.
    pub lazy: bool,
    /// What an output calls it, if it is a shared library without a soname.
    pub default_soname: &'a [u8],
}

/// The inputs, and what scripts say about symbols, in the linker's order.
#[derive(Clone, Debug)]
pub enum Step<'a> {
    Input(usize),
    /// The objects of one `--start-lib`.
    Lib(Vec<usize>),
    StartGroup,
    EndGroup,
    /// `EXTERN`
    Need(&'a [u8]),
    Assign(Assignment<'a>),
}

/// Everything that a line brings to the link.
pub struct Inputs<'a> {
    pub files: Vec<Input<'a>>,
    pub steps: Vec<Step<'a>>,
    pub search: SearchPath,
    pub machine: Option<u16>,
    /// Inputs that are not there, each with its entry.
    pub missing: Vec<(usize, Name)>,
    /// Inputs that are there and that cudald cannot read.
    pub unreadable: Vec<String>,
    /// Symbols that options ask for.
    pub undefined: Vec<&'a [u8]>,
    pub entry_symbol: Option<&'a [u8]>,
}

impl<'a> Inputs<'a> {
    /// Opens what `line` names.
    pub fn load(line: &LinkLine, linker: &'a Linker, store: &'a Store) -> Result<Self, LimitExceeded> {
        let options = &line.options;
        let keep = |name: &Vec<u8>| store.keep(name.as_slice());
        let mut loader = Loader {
            inputs: Self {
                files: Vec::new(),
                steps: Vec::new(),
                search: SearchPath::for_target(options, line.flavor, target_of(line, store)),
                machine: options.machine,
                missing: Vec::new(),
                unreadable: Vec::new(),
                undefined: options.undefined.iter().map(keep).collect(),
                entry_symbol: options.entry.as_ref().map(keep),
            },
            store,
            linker,
            flavor: line.flavor,
            early: Vec::new(),
            entry: 0,
            lib: None,
            nesting: Nesting::default(),
            may_ask_for_dirs: line.flavor == Flavor::Bfd && !options.no_default_dirs && !store.is_sealed(),
        };
        let mut defsyms = options.assignments.iter().peekable();
        for (index, entry) in line.entries.iter().enumerate() {
            while let Some((_, text)) = defsyms.next_if(|(place, _)| *place < entry.span.start) {
                loader.add_defsym(keep(text));
            }
            loader.entry = index;
            loader.add_item(&entry.item, entry.state)?;
        }
        defsyms.for_each(|(_, text)| loader.add_defsym(keep(text)));
        loader.end_lib();
        loader.inputs.steps.splice(..0, loader.early);
        Ok(loader.inputs)
    }

    /// The assignments of options and scripts.
    pub fn assignments(&self) -> impl Iterator<Item = &Assignment<'a>> {
        self.steps.iter().filter_map(|step| if let Step::Assign(assignment) = step { Some(assignment) } else { None })
    }
}

/// The processor that `-m` names, or else that of the first object, as lld and mold decide it.
fn target_of(line: &LinkLine, store: &Store) -> Target {
    let of_file = |entry: &Entry| match &entry.item {
        Item::Input(Name::Path(path)) => Some(Source::whole(store.open(path).ok()?).elf()?.machine()),
        _ => None,
    };
    let machine = line.options.machine.or_else(|| line.entries.iter().find_map(of_file));
    machine.and_then(Target::of).unwrap_or(Target::HOST)
}

/// The script that names a file.
#[derive(Clone, Copy)]
struct Script<'p> {
    path: &'p Path,
    /// It comes from `-T`, not from among the inputs.
    is_option: bool,
}

struct Loader<'a> {
    inputs: Inputs<'a>,
    store: &'a Store,
    linker: &'a Linker,
    flavor: Flavor,
    /// What the linker learns of symbols from its options, before it opens any input.
    early: Vec<Step<'a>>,
    entry: usize,
    lib: Option<Vec<usize>>,
    nesting: Nesting,
    may_ask_for_dirs: bool,
}

impl<'a> Loader<'a> {
    fn add_item(&mut self, item: &Item, state: State) -> Result<(), LimitExceeded> {
        match item {
            Item::Input(name) => return self.add_name(name, None, state),
            Item::Script(name) => return self.add_script_named(name, state),
            Item::StartGroup => self.inputs.steps.push(Step::StartGroup),
            Item::EndGroup => self.inputs.steps.push(Step::EndGroup),
            Item::StartLib => self.lib = Some(Vec::new()),
            Item::EndLib => self.end_lib(),
        }
        Ok(())
    }

    fn add_defsym(&mut self, text: &'a [u8]) {
        if let Some(Command::Assign(assignment)) = script::parse(text).and_then(|mut commands| commands.pop()) {
            // gold reads `--defsym` with the options, the others at its place among the inputs.
            let steps = if self.flavor == Flavor::Gold { &mut self.early } else { &mut self.inputs.steps };
            steps.push(Step::Assign(Assignment { is_option: true, ..assignment }));
        }
    }

    fn end_lib(&mut self) {
        self.inputs.steps.extend(self.lib.take().map(Step::Lib));
    }

    fn add_name(&mut self, name: &Name, script: Option<Script>, state: State) -> Result<(), LimitExceeded> {
        let search = &self.inputs.search;
        let found = match (name, script) {
            (Name::Path(name), None) => self.store.open(&search.expand_sysroot(name)).ok(),
            (Name::Path(name), Some(script)) => self.first(self.script_candidates(name, script)),
            (Name::Library(name), _) => self.first(search.candidates(name, state.static_only)),
        };
        if found.is_none() && matches!(name, Name::Library(_)) && self.ask_for_built_in_dirs() {
            return self.add_name(name, script, state);
        }
        let Some(file) = found else {
            self.inputs.missing.push((self.entry, name.clone()));
            return Ok(());
        };
        let is_object = match file.contents() {
            Contents::Other => return self.add_script(file, state, false),
            Contents::Archive(_) => false,
            Contents::Object(elf) | Contents::Shared(elf) => {
                if *self.inputs.machine.get_or_insert(elf.machine()) != elf.machine() {
                    self.inputs.unreadable.push(Source::whole(file).label_as_unreadable());
                }
                elf.is_relocatable()
            }
        };
        let default_soname = self.default_soname(name, script, file);
        let index = self.inputs.files.len();
        let lib = if is_object { self.lib.as_mut() } else { None };
        self.inputs.files.push(Input {
            file,
            entry: self.entry,
            state,
            from_script: script.is_some(),
            lazy: lib.is_some(),
            default_soname,
        });
        match lib {
            Some(lib) => lib.push(index),
            None => {
                // A library between `--start-lib` and `--end-lib` keeps its place among the objects.
                self.inputs.steps.extend(self.lib.as_mut().map(std::mem::take).map(Step::Lib));
                self.inputs.steps.push(Step::Input(index));
            }
        }
        Ok(())
    }

    /// The directories built into GNU ld depend on how it was configured: conda's searches its own
    /// prefix. So it is asked, once, before a library counts as missing. Returns whether it was.
    fn ask_for_built_in_dirs(&mut self) -> bool {
        let asks = std::mem::take(&mut self.may_ask_for_dirs);
        if asks {
            self.inputs.search.add_built_in(self.linker.built_in_dirs());
        }
        asks
    }

    /// Without a soname, `DT_NEEDED` gets the base name of a library that was searched for, and else
    /// the path. The linkers differ in what counts as a search, and in which path.
    fn default_soname(&self, name: &Name, script: Option<Script>, file: &'a File) -> &'a [u8] {
        let is_searched = |name: &Path| {
            name.is_relative()
                && name != file.path
                && script.is_some_and(|script| script.path.with_file_name(name) != file.path)
        };
        match (name, self.flavor) {
            (Name::Library(_), Flavor::Mold) if script.is_some() => file.path.as_os_str().as_bytes(),
            (Name::Library(_), _) => base_name(&file.path),
            (Name::Path(name), Flavor::Lld) if is_searched(name) => base_name(&file.path),
            (Name::Path(name), Flavor::Gold) => self.store.keep(name.as_os_str().as_bytes()),
            (Name::Path(_), _) => file.path.as_os_str().as_bytes(),
        }
    }

    /// The first candidate that exists. All but lld pass over one for another machine.
    fn first(&self, candidates: impl IntoIterator<Item = PathBuf>) -> Option<&'a File> {
        let mut files = candidates.into_iter().filter_map(|path| self.store.open(&path).ok());
        files.find(|file| self.flavor == Flavor::Lld || !self.is_foreign(file))
    }

    fn is_foreign(&self, file: &'a File) -> bool {
        let source = match file.contents() {
            Contents::Archive(archive) => match archive.members(self.store).next() {
                Some(Some(member)) => member,
                _ => return false,
            },
            _ => Source::whole(file),
        };
        match FileKind::of(source.data) {
            FileKind::ForeignElf => true,
            // glibc's libc.so for 32 bits, which may lie in an earlier directory.
            FileKind::Text => memchr::memmem::find(source.data, b"OUTPUT_FORMAT(elf32").is_some(),
            _ => source.elf().zip(self.inputs.machine).is_some_and(|(elf, machine)| elf.machine() != machine),
        }
    }

    /// Where a file that a script names may be, best first. Only some linkers look beside the script,
    /// and gold never in the working directory.
    fn script_candidates(&self, name: &Path, script: Script) -> Vec<PathBuf> {
        let search = &self.inputs.search;
        if name.is_absolute() && search.is_sysrooted(script.path) {
            return vec![search.in_sysroot(name)];
        }
        let name = search.expand_sysroot(name);
        let beside = script.path.parent().map(|dir| dir.join(&name));
        let first = match self.flavor {
            Flavor::Bfd if script.is_option => [None, Some(name.clone())],
            Flavor::Gold => [beside, None],
            Flavor::Mold if self.linker.major_version() < 2 => [None, Some(name.clone())],
            _ => [beside, Some(name.clone())],
        };
        let searched = search.dirs().iter().map(|dir| dir.join(&name));
        first.into_iter().flatten().chain(searched).collect()
    }

    fn add_script_named(&mut self, name: &Path, state: State) -> Result<(), LimitExceeded> {
        let searched = self.inputs.search.dirs().iter().map(|dir| dir.join(name));
        match self.first(std::iter::once(name.to_owned()).chain(searched)) {
            Some(file) => self.add_script(file, state, true),
            None => {
                self.inputs.missing.push((self.entry, Name::Path(name.into())));
                Ok(())
            }
        }
    }

    fn add_script(&mut self, file: &'a File, state: State, is_option: bool) -> Result<(), LimitExceeded> {
        if !script::is_text(file.data()) {
            self.inputs.unreadable.push(Source::whole(file).label_as_unreadable());
            return Ok(());
        }
        let identity = file.path.canonicalize().unwrap_or_else(|_| file.path.clone());
        self.nesting.enter(&identity, file.data())?;
        match script::parse(file.data()) {
            Some(commands) => self.follow(commands, Script { path: &file.path, is_option }, state)?,
            None => self.inputs.unreadable.push(Source::whole(file).label_as_unreadable()),
        }
        self.nesting.leave();
        Ok(())
    }

    fn follow(
        &mut self,
        mut commands: Vec<Command<'a>>,
        script: Script,
        mut state: State,
    ) -> Result<(), LimitExceeded> {
        let is_gold = self.flavor == Flavor::Gold;
        // GNU ld and gold read a script to the end before they open what it names.
        commands.sort_by_key(|command| match command {
            Command::Need(_) => false,
            Command::Assign(_) => !is_gold,
            _ => true,
        });
        for command in commands {
            let inputs = &mut self.inputs;
            match command {
                Command::Input { name, as_needed } => {
                    let name = match name.strip_prefix(b"-l") {
                        Some(library) => Name::Library(os(library).into()),
                        None => Name::Path(path(name).into()),
                    };
                    self.add_name(&name, Some(script), State { as_needed: as_needed || state.as_needed, ..state })?;
                    // After `AS_NEEDED`, gold turns the flag off instead of restoring it.
                    state.as_needed &= !(is_gold && as_needed);
                }
                Command::Include(name) => self.add_script_named(path(name), state)?,
                Command::StartGroup => inputs.steps.push(Step::StartGroup),
                Command::EndGroup => inputs.steps.push(Step::EndGroup),
                // gold has fixed its search path by the time it reads an input.
                Command::SearchDir(_) if is_gold && !script.is_option => {}
                Command::SearchDir(dir) => inputs.search.add(path(dir)),
                Command::Entry(symbol) => _ = inputs.entry_symbol.get_or_insert(symbol),
                Command::Need(symbol) if script.is_option => self.early.push(Step::Need(symbol)),
                Command::Assign(assignment) if is_gold && script.is_option => self.early.push(Step::Assign(assignment)),
                Command::Need(symbol) => inputs.steps.push(Step::Need(symbol)),
                Command::Assign(assignment) => inputs.steps.push(Step::Assign(assignment)),
            }
        }
        Ok(())
    }
}
