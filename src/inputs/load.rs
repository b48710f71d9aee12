//! From names on the line to open files, with scripts replaced by what they name.

use super::script::{self, Command};
use super::{Contents, Elf, File, LimitExceeded, Nesting, SearchPath, Store};
use crate::frontend::{Item, LinkLine, Name, State};
use crate::resolve::Flavor;
use crate::text::{os, path, show};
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
}

/// The inputs in the linker's order.
#[derive(Clone, Debug)]
pub enum Step {
    Input(usize),
    /// The objects of one `--start-lib`.
    Lib(Vec<usize>),
    StartGroup,
    EndGroup,
}

/// Everything that a line brings to the link.
pub struct Inputs<'a> {
    pub files: Vec<Input<'a>>,
    pub steps: Vec<Step>,
    pub search: SearchPath,
    pub machine: Option<u16>,
    /// Inputs that are not there, each with its entry.
    pub missing: Vec<(usize, Name)>,
    /// Inputs that are there and that cudald cannot read.
    pub unreadable: Vec<String>,
    /// Symbols that options and scripts ask for.
    pub wanted: Vec<&'a [u8]>,
    pub entry_symbol: Option<&'a [u8]>,
    /// Symbols that options and scripts define, and whether only as a fallback.
    pub assigned: Vec<(&'a [u8], bool)>,
}

impl<'a> Inputs<'a> {
    /// Opens what `line` names.
    pub fn load(line: &LinkLine, store: &'a Store) -> Result<Self, LimitExceeded> {
        let options = &line.options;
        let keep = |name: &Vec<u8>| store.keep(name.as_slice());
        let mut loader = Loader {
            inputs: Self {
                files: Vec::new(),
                steps: Vec::new(),
                search: SearchPath::new(options, line.flavor),
                machine: options.machine,
                missing: Vec::new(),
                unreadable: Vec::new(),
                wanted: options.undefined.iter().map(keep).collect(),
                entry_symbol: options.entry.as_ref().map(keep),
                assigned: Vec::new(),
            },
            store,
            flavor: line.flavor,
            entry: 0,
            lib: None,
            nesting: Nesting::default(),
        };
        for assignment in &options.assignments {
            let commands = script::parse(keep(assignment)).unwrap_or_default();
            loader.follow(commands, Path::new(""), State::default())?;
        }
        for (index, entry) in line.entries.iter().enumerate() {
            loader.entry = index;
            loader.add_item(&entry.item, entry.state)?;
        }
        loader.end_lib();
        Ok(loader.inputs)
    }
}

struct Loader<'a> {
    inputs: Inputs<'a>,
    store: &'a Store,
    flavor: Flavor,
    entry: usize,
    lib: Option<Vec<usize>>,
    nesting: Nesting,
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

    fn end_lib(&mut self) {
        self.inputs.steps.extend(self.lib.take().map(Step::Lib));
    }

    fn add_name(&mut self, name: &Name, script: Option<&Path>, state: State) -> Result<(), LimitExceeded> {
        let search = &self.inputs.search;
        let found = match (name, script) {
            (Name::Path(name), None) => self.store.open(&search.expand_sysroot(name)).ok(),
            (Name::Path(name), Some(script)) => self.first(self.script_candidates(name, script)),
            (Name::Library(name), _) => self.first(search.candidates(name, state.static_only)),
        };
        let Some(file) = found else {
            self.inputs.missing.push((self.entry, name.clone()));
            return Ok(());
        };
        let is_object = match file.contents() {
            Contents::Other => return self.add_script(file, state),
            Contents::Archive(_) => false,
            Contents::Object(elf) | Contents::Shared(elf) => {
                if *self.inputs.machine.get_or_insert(elf.machine()) != elf.machine() {
                    self.inputs.unreadable.push(show(&file.path));
                }
                elf.is_relocatable()
            }
        };
        let index = self.inputs.files.len();
        let lib = self.lib.as_mut().filter(|_| is_object);
        self.inputs.files.push(Input {
            file,
            entry: self.entry,
            state,
            from_script: script.is_some(),
            lazy: lib.is_some(),
        });
        match lib {
            Some(lib) => lib.push(index),
            None => self.inputs.steps.push(Step::Input(index)),
        }
        Ok(())
    }

    /// The first candidate that exists. All but lld pass over one for another machine.
    fn first(&self, candidates: impl IntoIterator<Item = PathBuf>) -> Option<&'a File> {
        let mut files = candidates.into_iter().filter_map(|path| self.store.open(&path).ok());
        files.find(|file| self.flavor == Flavor::Lld || !self.is_foreign(file))
    }

    fn is_foreign(&self, file: &'a File) -> bool {
        let data = match file.contents() {
            Contents::Archive(archive) => match archive.members(self.store).next() {
                Some(Some(member)) => member.data,
                _ => return false,
            },
            _ => file.data(),
        };
        let fits = |elf: Elf| self.inputs.machine.is_none_or(|machine| machine == elf.machine());
        let is_32_bit_script = || memchr::memmem::find(data, b"OUTPUT_FORMAT(elf32").is_some();
        match data {
            [0x7f, b'E', b'L', b'F', 2, 1, ..] => Elf::parse(data).is_some_and(|elf| !fits(elf)),
            [0x7f, b'E', b'L', b'F', ..] => true,
            _ => data.len() < 4096 && is_32_bit_script(),
        }
    }

    fn script_candidates(&self, name: &Path, script: &Path) -> Vec<PathBuf> {
        let search = &self.inputs.search;
        if name.is_absolute() && search.is_sysrooted(script) {
            return vec![search.in_sysroot(name)];
        }
        let name = search.expand_sysroot(name);
        let beside = script.parent().map(|dir| dir.join(&name));
        let first = match self.flavor {
            Flavor::Bfd | Flavor::Lld | Flavor::Gold => [beside, Some(name.clone())],
            Flavor::Mold => [Some(name.clone()), beside],
        };
        let searched = search.dirs().iter().map(|dir| dir.join(&name));
        first.into_iter().flatten().chain(searched).collect()
    }

    fn add_script_named(&mut self, name: &Path, state: State) -> Result<(), LimitExceeded> {
        let searched = self.inputs.search.dirs().iter().map(|dir| dir.join(name));
        match self.first(std::iter::once(name.to_owned()).chain(searched)) {
            Some(file) => self.add_script(file, state),
            None => {
                self.inputs.missing.push((self.entry, Name::Path(name.into())));
                Ok(())
            }
        }
    }

    fn add_script(&mut self, file: &'a File, state: State) -> Result<(), LimitExceeded> {
        let Some(commands) = script::parse(file.data()) else {
            self.inputs.unreadable.push(show(&file.path));
            return Ok(());
        };
        let identity = file.path.canonicalize().unwrap_or_else(|_| file.path.clone());
        self.nesting.enter(&identity, file.data().len())?;
        self.follow(commands, &file.path, state)?;
        self.nesting.leave();
        Ok(())
    }

    fn follow(&mut self, commands: Vec<Command<'a>>, script: &Path, state: State) -> Result<(), LimitExceeded> {
        for command in commands {
            let inputs = &mut self.inputs;
            match command {
                Command::Input { name, as_needed } => {
                    let name = match name.strip_prefix(b"-l") {
                        Some(library) => Name::Library(os(library).into()),
                        None => Name::Path(path(name).into()),
                    };
                    let as_needed = as_needed || state.as_needed;
                    self.add_name(&name, Some(script), State { as_needed, ..state })?;
                }
                Command::Include(name) => self.add_script_named(path(name), state)?,
                Command::StartGroup => inputs.steps.push(Step::StartGroup),
                Command::EndGroup => inputs.steps.push(Step::EndGroup),
                Command::SearchDir(dir) => inputs.search.add(path(dir)),
                Command::Entry(symbol) => _ = inputs.entry_symbol.get_or_insert(symbol),
                Command::Need(symbol) => inputs.wanted.push(symbol),
                Command::Assign { symbol, provided } => inputs.assigned.push((symbol, provided)),
            }
        }
        Ok(())
    }
}
