//! The symbol table that every linker builds, whatever its way of choosing members.

use super::symbol::SymbolState;
use super::{Inputs, Step, Variation};
use crate::base::text::base_name;
use crate::cmdline::{Flavor, LinkLine};
use crate::formats::{Archive, Contents, Elf, Source, Store, Symbol};
use foldhash::{HashMap, HashSet};

/// An object that the link takes, or a shared library that it reads.
#[derive(Clone, Copy)]
pub struct InputFile<'a> {
    pub source: Source<'a>,
    pub elf: Elf<'a>,
    /// Its index in [`Inputs::files`].
    pub input: usize,
    /// The symbol for which it was pulled from its archive.
    pub cause: Option<&'a [u8]>,
    /// False for a shared library that `--as-needed` drops.
    pub kept: bool,
}

impl<'a> InputFile<'a> {
    /// Whether it is a shared library.
    pub fn is_shared(&self) -> bool {
        !self.elf.is_relocatable()
    }

    /// The name by which the loader knows this shared library.
    pub fn soname(&self) -> &'a [u8] {
        self.elf.dynamic().soname.unwrap_or(base_name(&self.source.file.path))
    }

    pub(super) fn candidate(&self) -> Candidate {
        Candidate { input: self.input, offset: self.source.member_offset() }
    }
}

/// An archive member or `--start-lib` object that the link may take.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(super) struct Candidate {
    pub input: usize,
    pub offset: u64,
}

impl Candidate {
    /// An input that is a file of its own.
    pub(super) fn whole(input: usize) -> Self {
        Self { input, offset: 0 }
    }
}

/// What one step of the line brings.
#[expect(clippy::large_enum_variant, reason = "it is passed once and never stored")]
pub(super) enum Offer<'a> {
    /// Objects that are taken whatever they define.
    Objects(Vec<Candidate>),
    Shared(InputFile<'a>),
    /// Definitions whose objects are taken on demand.
    Lazy(Vec<(&'a [u8], Candidate)>),
}

pub(super) struct Table<'a, 'l> {
    pub line: &'l LinkLine,
    pub inputs: &'l Inputs<'a>,
    pub files: Vec<InputFile<'a>>,
    pub symbols: HashMap<&'a [u8], SymbolState>,
    pub unreadable: Vec<String>,
    /// `--wrap`: each name, then the same with `__wrap_` and with `__real_`.
    pub wrapped: Vec<[&'a [u8]; 3]>,
    store: &'a Store,
    variation: &'l Variation<'a>,
    taken: HashSet<Candidate>,
    sonames: HashMap<&'a [u8], usize>,
    /// `--wrap`: the name that each reference really means.
    renamed: HashMap<&'a [u8], &'a [u8]>,
    peeked: HashMap<Candidate, HashMap<&'a [u8], Symbol<'a>>>,
}

impl<'a, 'l> Table<'a, 'l> {
    pub(super) fn new(
        line: &'l LinkLine,
        inputs: &'l Inputs<'a>,
        variation: &'l Variation<'a>,
        store: &'a Store,
    ) -> Self {
        let spellings =
            |name: &Vec<u8>| ["", "__wrap_", "__real_"].map(|prefix| store.keep([prefix.as_bytes(), name].concat()));
        let wrapped: Vec<_> = line.options.wrapped.iter().map(spellings).collect();
        Self {
            line,
            inputs,
            files: Vec::new(),
            symbols: symbol_map(),
            unreadable: Vec::new(),
            store,
            variation,
            taken: HashSet::default(),
            sonames: HashMap::default(),
            renamed: wrapped.iter().flat_map(|&[name, wrapper, real]| [(name, wrapper), (real, name)]).collect(),
            wrapped,
            peeked: HashMap::default(),
        }
    }

    /// Forgets every file and symbol.
    pub(super) fn clear(&mut self) {
        (self.files, self.symbols, self.unreadable, self.taken, self.sonames) = Default::default();
    }

    pub(super) fn symbol(&mut self, name: &'a [u8]) -> &mut SymbolState {
        self.symbols.entry(name).or_default()
    }

    pub(super) fn get(&self, name: &[u8]) -> SymbolState {
        self.symbols.get(name).copied().unwrap_or_default()
    }

    /// The entry point, which a linker looks for in archives too.
    pub(super) fn entry_symbol(&self) -> &'a [u8] {
        self.inputs.entry_symbol.unwrap_or(b"_start")
    }

    /// The symbols that are needed from the start, as with `-u`.
    pub(super) fn undefined_options(&self) -> impl Iterator<Item = &'a [u8]> + use<'a, 'l> {
        self.inputs.undefined.iter().chain(&self.variation.wanted).copied()
    }

    /// Records what options and scripts ask for and define, whenever the linker came to know it.
    pub(super) fn finish(&mut self) {
        self.undefined_options().for_each(|name| self.symbol(name).wanted = true);
        for step in &self.inputs.steps {
            match step {
                Step::Need(name) => self.symbol(name).wanted = true,
                Step::Assign(assignment) => {
                    self.symbol(assignment.symbol).assigned = true;
                    assignment.reads.iter().for_each(|name| self.symbol(name).wanted = true);
                }
                _ => {}
            }
        }
        for name in &self.line.options.tolerated {
            self.symbol(self.store.keep(name.as_slice())).assigned = true;
        }
        self.symbols.values_mut().for_each(SymbolState::enforce_visibility);
    }

    pub(super) fn offer(&mut self, step: &Step) -> Offer<'a> {
        let input = match step {
            Step::Input(input) => *input,
            Step::Lib(objects) => {
                let candidates = objects.iter().copied().map(Candidate::whole);
                let definitions = candidates
                    .flat_map(|candidate| self.definitions(candidate).map(move |(name, _)| (name, candidate)));
                return Offer::Lazy(definitions.collect());
            }
            _ => return Offer::Objects(Vec::new()),
        };
        let given = self.inputs.files[input];
        match given.file.contents() {
            Contents::Archive(archive) => self.offer_archive(archive, input),
            Contents::Shared(elf) => Offer::Shared(InputFile {
                source: Source::whole(given.file),
                elf,
                input,
                cause: None,
                kept: !given.state.as_needed,
            }),
            _ => Offer::Objects(vec![Candidate::whole(input)]),
        }
    }

    fn offer_archive(&mut self, archive: Archive<'a>, input: usize) -> Offer<'a> {
        let candidate = |offset| Candidate { input, offset };
        if self.inputs.files[input].state.whole_archive {
            return Offer::Objects(archive.offsets().map(candidate).collect());
        }
        let definitions = match self.line.flavor {
            Flavor::Bfd | Flavor::Gold => archive.definitions(self.store),
            Flavor::Lld | Flavor::Mold => archive.definitions_with_bitcode(self.store),
        };
        Offer::Lazy(definitions.into_iter().map(|(name, offset)| (unversioned(name), candidate(offset))).collect())
    }

    fn source(&self, candidate: Candidate) -> Option<Source<'a>> {
        let file = self.inputs.files[candidate.input].file;
        match candidate.offset {
            0 => Some(Source::whole(file)),
            offset => Archive::parse(file)?.member(offset, self.store),
        }
    }

    /// An object as this linker sees it.
    fn read(&self, source: Source<'a>) -> Option<Elf<'a>> {
        let elf = source.elf()?;
        // lld ignores gcc's plugin. An object with a fatbin counts all the same, as `host-lto` will compile it.
        let has_fatbin = || elf.is_gcc_lto() && elf.symbols().any(|symbol| symbol.name.starts_with(b"__cudaRegister"));
        let is_compiled = self.line.options.plugin && (self.line.flavor != Flavor::Lld || has_fatbin());
        Some(if is_compiled { elf } else { elf.without_gcc_plugin() })
    }

    fn definitions(&self, candidate: Candidate) -> impl Iterator<Item = (&'a [u8], Symbol<'a>)> + use<'a> {
        let elf = self.source(candidate).and_then(|source| self.read(source));
        let symbols = elf.into_iter().flat_map(Elf::symbols).filter(|symbol| symbol.is_defined() && !symbol.versioned);
        symbols.map(|symbol| (unversioned(symbol.name), symbol))
    }

    /// How a candidate defines `name`, without taking it. Each candidate is read once.
    pub(super) fn peek_definition(&mut self, candidate: Candidate, name: &[u8]) -> Option<Symbol<'a>> {
        if !self.peeked.contains_key(&candidate) {
            self.peeked.insert(candidate, self.definitions(candidate).collect());
        }
        self.peeked[&candidate].get(name).copied()
    }

    /// Adds a candidate to the link, once. Its symbols are for the caller to add.
    pub(super) fn take(&mut self, candidate: Candidate, cause: Option<&'a [u8]>) -> Option<usize> {
        if !self.taken.insert(candidate) {
            return None;
        }
        let source = self.source(candidate);
        let fits =
            |elf: &Elf| elf.is_relocatable() && self.inputs.machine.is_none_or(|machine| machine == elf.machine());
        let elf = source.and_then(|source| self.read(source)).filter(fits);
        let (Some(source), Some(elf)) = (source, elf) else {
            let archive = Source::whole(self.inputs.files[candidate.input].file);
            self.unreadable.push(source.unwrap_or(archive).label_as_unreadable());
            return None;
        };
        if self.variation.without.iter().any(|left_out| left_out.is(&source)) {
            return None;
        }
        Some(self.push(InputFile { source, elf, input: candidate.input, cause, kept: true }))
    }

    fn push(&mut self, file: InputFile<'a>) -> usize {
        self.files.push(file);
        self.files.len() - 1
    }

    /// The name under which a symbol enters the table.
    pub(super) fn name_of(&self, symbol: &Symbol<'a>) -> &'a [u8] {
        if symbol.is_defined() { unversioned(symbol.name) } else { self.meaning(symbol.name) }
    }

    /// The symbol that an object's reference to `name` binds to.
    pub(super) fn meaning(&self, name: &'a [u8]) -> &'a [u8] {
        if self.renamed.is_empty() {
            return name;
        }
        self.renamed.get(name).copied().unwrap_or(name)
    }

    /// The `DT_NEEDED` entry for a shared library. Without a soname, that depends on how it was named.
    pub(super) fn needed_name(&self, library: &InputFile<'a>) -> &'a [u8] {
        library.elf.dynamic().soname.unwrap_or(self.inputs.files[library.input].default_soname)
    }

    /// Adds a shared library to the link, unless one of its name is there already. Naming it
    /// again without `--as-needed` keeps the first, except in mold.
    pub(super) fn take_shared(&mut self, library: InputFile<'a>) -> Option<usize> {
        if let Some(&twin) = self.sonames.get(self.needed_name(&library)) {
            self.files[twin].kept |= library.kept && self.line.flavor != Flavor::Mold;
            return None;
        }
        self.sonames.insert(self.needed_name(&library), self.files.len());
        Some(self.push(library))
    }
}

/// An empty map with room for the symbols of the C and C++ libraries, which nearly every link reads.
pub(super) fn symbol_map<'a, T>() -> HashMap<&'a [u8], T> {
    HashMap::with_capacity_and_hasher(14_000, Default::default())
}

/// `name@@VERSION` defines `name`.
fn unversioned(name: &[u8]) -> &[u8] {
    match memchr::memchr(b'@', name) {
        Some(at) if name.get(at + 1) == Some(&b'@') => &name[..at],
        _ => name,
    }
}
