//! Which members and libraries each linker takes, and who needs what.

mod bfd;
pub(crate) mod dependencies;
mod gold;
pub(crate) mod inputs;
mod lazy;
mod linker;
mod liveness;
mod lld;
mod mold;
pub(crate) mod search;
mod symbol;
mod table;

pub(crate) use dependencies::{Hints, Library, Process, expand_origin};
pub(crate) use inputs::{Input, Inputs, Step};
pub use linker::Linker;
pub(crate) use search::SearchPath;
pub(crate) use symbol::{Strength, SymbolState};
pub(crate) use table::InputFile;

use crate::base::limits::LimitExceeded;
use crate::base::text::split_dirs;
use crate::cmdline::Flavor;
use crate::cmdline::LinkLine;
use crate::formats::{Contents, Elf, Source, Store};
use crate::host::Target;
use foldhash::{HashMap, HashSet};
use std::cell::OnceCell;
use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use table::Table;

/// A question of the form "and if the link were a little different?".
#[derive(Clone, Default)]
pub struct Variation<'a> {
    /// Symbols needed from the start, as with `-u`.
    pub wanted: Vec<&'a [u8]>,
    /// Objects that bring no symbols.
    pub without: Vec<Source<'a>>,
}

/// What a linker will make of a line.
pub struct Resolution<'a> {
    pub line: LinkLine,
    pub inputs: Inputs<'a>,
    pub units: Vec<InputFile<'a>>,
    pub store: &'a Store,
    linker: &'a Linker,
    symbols: HashMap<&'a [u8], SymbolState>,
    process: OnceCell<Process<'a>>,
    live_references: OnceCell<HashSet<&'a [u8]>>,
}

impl<'a> Resolution<'a> {
    /// Resolves `line` by the rules of `linker`.
    pub fn new(line: LinkLine, linker: &'a Linker, store: &'a Store) -> Result<Self, LimitExceeded> {
        Self::resolve(line, &Variation::default(), linker, store)
    }

    /// The same link with other arguments.
    pub fn with_args(&self, args: Vec<OsString>) -> Result<Self, LimitExceeded> {
        Self::new(LinkLine::parse(args, self.line.flavor), self.linker, self.store)
    }

    /// The same line under a variation.
    pub fn vary(&self, variation: &Variation<'a>) -> Result<Self, LimitExceeded> {
        Self::resolve(self.line.clone(), variation, self.linker, self.store)
    }

    fn resolve(
        line: LinkLine,
        variation: &Variation<'a>,
        linker: &'a Linker,
        store: &'a Store,
    ) -> Result<Self, LimitExceeded> {
        let mut inputs = Inputs::load(&line, linker, store)?;
        let mut table = Table::new(&line, &inputs, variation, store);
        match line.flavor {
            Flavor::Bfd => bfd::resolve(&mut table),
            Flavor::Gold => gold::resolve(&mut table),
            Flavor::Lld => lld::resolve(&mut table, linker),
            Flavor::Mold => mold::resolve(&mut table, linker),
        }
        table.finish();
        let (units, symbols, unreadable) = (table.files, table.symbols, table.unreadable);
        inputs.unreadable.extend(unreadable);
        Ok(Self {
            line,
            inputs,
            units,
            store,
            linker,
            symbols,
            process: OnceCell::new(),
            live_references: OnceCell::new(),
        })
    }

    /// The processor that the output is for.
    pub(crate) fn target(&self) -> Target {
        self.inputs.machine.and_then(Target::of).unwrap_or(Target::HOST)
    }

    /// The linker that will run.
    pub(crate) fn linker(&self) -> &'a Linker {
        self.linker
    }

    /// The objects and members that go into the output, each with its index in `units`.
    pub fn objects(&self) -> impl Iterator<Item = (usize, &InputFile<'a>)> {
        self.units.iter().enumerate().filter(|(_, file)| !file.is_shared())
    }

    /// The shared libraries that the output will name as its dependencies.
    pub fn kept_libraries(&self) -> impl Iterator<Item = &InputFile<'a>> {
        self.units.iter().filter(|file| file.is_shared() && file.kept)
    }

    /// The inputs that are shared libraries and that `--as-needed` drops.
    pub fn dropped_libraries(&self) -> impl Iterator<Item = (usize, Library<'a>)> {
        let kept: HashSet<_> = self.kept_libraries().map(InputFile::soname).collect();
        let inputs = self.inputs.files.iter().enumerate();
        inputs.filter_map(move |(index, input)| match input.file.contents() {
            Contents::Shared(elf) => {
                let library = Library::new(input.file, elf);
                (!kept.contains(library.soname())).then_some((index, library))
            }
            _ => None,
        })
    }

    /// Whether the link itself compiles `elf`. Without gcc's plugin, a linker takes the machine code of a fat object.
    pub(crate) fn compiles(&self, elf: Elf) -> bool {
        elf.is_bitcode() || self.line.options.plugin && elf.is_gcc_lto()
    }

    /// What is known of a symbol.
    pub(crate) fn symbol(&self, name: &[u8]) -> SymbolState {
        self.symbols.get(name).copied().unwrap_or_default()
    }

    /// The file whose definition of `name` wins.
    pub fn definer(&self, name: &[u8]) -> Option<usize> {
        self.symbol(name).definition.map(|(file, _)| file as usize)
    }

    /// Every symbol of the link, in no particular order.
    pub fn symbols(&self) -> impl Iterator<Item = (&'a [u8], &SymbolState)> {
        self.symbols.iter().map(|(&name, state)| (name, state))
    }

    /// Whether a reference to the undefined symbol `name` is still there after `--gc-sections`.
    pub fn reference_survives(&self, name: &[u8]) -> bool {
        let traceable = |(_, file): (usize, &InputFile)| !file.elf.is_lto();
        if !self.line.options.gc_sections {
            return true;
        }
        let live = self.live_references.get_or_init(|| liveness::live_references(self));
        live.contains(name) || !self.objects().all(traceable)
    }

    /// The directories of the output's `-rpath`.
    pub fn rpath_dirs(&self) -> impl Iterator<Item = PathBuf> {
        let options = &self.line.options;
        let dirs = options.rpaths.iter().flat_map(|(list, _)| split_dirs(list.as_bytes()));
        dirs.map(|dir| expand_origin(dir, &options.output))
    }

    /// The shared libraries that get loaded with the output.
    pub fn process(&self) -> &Process<'a> {
        self.process.get_or_init(|| {
            let links = self.line.options.rpath_links.iter();
            let links = links.flat_map(|list| split_dirs(list.as_bytes())).map(PathBuf::from);
            let mut hints = Hints {
                at_hand: self.dropped_libraries().map(|(_, library)| library).collect(),
                dirs: links.chain(self.rpath_dirs()).collect(),
                search: Some(&self.inputs.search),
            };
            // Only GNU ld insists on finding dependencies, and it does not look in -L.
            if self.line.flavor != Flavor::Bfd || self.line.options.shared {
                hints.dirs.extend(self.line.options.library_dirs.iter().cloned());
            }
            let kept = self.kept_libraries().map(|file| Library::new(file.source.file, file.elf));
            Process::load(kept.collect(), &hints, self.store)
        })
    }
}

/// The names that `--undefined-glob` asks for.
fn matching_globs<'a>(table: &Table, names: impl Iterator<Item = &'a [u8]>) -> Vec<&'a [u8]> {
    let globs = table.line.options.undefined_globs.iter();
    let patterns: Vec<_> = globs.filter_map(|glob| glob::Pattern::new(str::from_utf8(glob).ok()?).ok()).collect();
    if patterns.is_empty() {
        return Vec::new();
    }
    let matches = |name: &str| patterns.iter().any(|pattern| pattern.matches(name));
    let mut names: Vec<_> = names.filter(|name| str::from_utf8(name).is_ok_and(matches)).collect();
    names.sort_unstable();
    names
}
