//! The symbol table that every linker builds, whatever its way of choosing members.

use super::Variation;
use crate::frontend::LinkLine;
use crate::inputs::{Archive, Contents, Elf, Inputs, Presence, Source, Step, Store, Symbol};
use crate::text::base_name;
use foldhash::{HashMap, HashSet};

/// An object that the link takes, or a shared library that it reads.
#[derive(Clone, Copy)]
pub struct Unit<'a> {
    pub source: Source<'a>,
    pub elf: Elf<'a>,
    /// Its index in [`Inputs::files`].
    pub input: usize,
    /// The symbol for which it was pulled from its archive.
    pub cause: Option<&'a [u8]>,
    /// False for a shared library that `--as-needed` drops.
    pub kept: bool,
}

impl<'a> Unit<'a> {
    /// Whether it is a shared library.
    pub fn is_shared(&self) -> bool {
        !self.elf.is_relocatable()
    }

    pub(super) fn soname(&self) -> &'a [u8] {
        self.elf.dynamic().soname.unwrap_or(base_name(&self.source.file.path))
    }
}

/// A stronger definition replaces a weaker one; among equals the first stays.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Strength {
    Shared,
    Weak,
    Common,
    Strong,
}

impl Strength {
    pub(super) fn of(symbol: &Symbol, in_shared: bool) -> Self {
        match symbol.presence {
            _ if in_shared => Self::Shared,
            Presence::Common => Self::Common,
            _ if symbol.weak => Self::Weak,
            _ => Self::Strong,
        }
    }
}

/// What the link knows of one symbol.
#[derive(Clone, Copy, Default)]
pub struct Slot {
    /// The unit whose definition wins.
    pub definition: Option<(u32, Strength)>,
    /// The first and the last object that need it.
    pub users: Option<(u32, u32)>,
    pub weakly_used: bool,
    pub needed_by_shared: bool,
    /// An option or a script asks for it.
    pub wanted: bool,
    /// An option or a script defines it.
    pub assigned: bool,
    /// Some object forbids binding it to a shared library.
    pub hidden: bool,
}

impl Slot {
    /// Whether an archive member that defines it would be pulled.
    pub(super) fn is_open(&self) -> bool {
        let needed = self.users.is_some() || self.needed_by_shared || self.wanted;
        needed && self.definition.is_none() && !self.assigned
    }

    pub(super) fn is_common(&self) -> bool {
        matches!(self.definition, Some((_, Strength::Common)))
    }
}

/// An archive member or `--start-lib` object that the link may take.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(super) struct Candidate {
    pub input: usize,
    pub offset: u64,
}

/// What one step of the line brings.
#[expect(clippy::large_enum_variant, reason = "it is passed once and never stored")]
pub(super) enum Offer<'a> {
    /// Objects that are taken whatever they define.
    Objects(Vec<Candidate>),
    Shared(Unit<'a>),
    /// Definitions whose objects are taken on demand.
    Lazy(Vec<(&'a [u8], Candidate)>),
}

pub(super) struct Table<'a, 'l> {
    pub line: &'l LinkLine,
    pub inputs: &'l Inputs<'a>,
    pub units: Vec<Unit<'a>>,
    pub slots: HashMap<&'a [u8], Slot>,
    pub unreadable: Vec<String>,
    /// Grows whenever a symbol comes to be needed.
    pub demand: usize,
    store: &'a Store,
    variation: &'l Variation<'a>,
    taken: HashSet<Candidate>,
    sonames: HashMap<&'a [u8], usize>,
    /// `--wrap`: the name that each reference really means.
    renamed: HashMap<&'a [u8], &'a [u8]>,
}

impl<'a, 'l> Table<'a, 'l> {
    pub fn new(line: &'l LinkLine, inputs: &'l Inputs<'a>, variation: &'l Variation<'a>, store: &'a Store) -> Self {
        let mut renamed = HashMap::default();
        for name in &line.options.wrapped {
            let with = |prefix: &[u8]| store.keep([prefix, name].concat());
            renamed.insert(with(b""), with(b"__wrap_"));
            renamed.insert(with(b"__real_"), with(b""));
        }
        let mut table = Self {
            line,
            inputs,
            units: Vec::new(),
            slots: HashMap::with_capacity_and_hasher(16_000, Default::default()),
            unreadable: Vec::new(),
            demand: 0,
            store,
            variation,
            taken: HashSet::default(),
            sonames: HashMap::default(),
            renamed,
        };
        for &name in inputs.wanted.iter().chain(&variation.wanted) {
            table.slot(name).wanted = true;
        }
        table
    }

    pub fn slot(&mut self, name: &'a [u8]) -> &mut Slot {
        self.slots.entry(name).or_default()
    }

    pub fn get(&self, name: &[u8]) -> Slot {
        self.slots.get(name).copied().unwrap_or_default()
    }

    /// The entry point, which a linker looks for in archives too.
    pub fn entry_symbol(&self) -> Option<&'a [u8]> {
        let default = (!self.line.options.shared).then_some(b"_start".as_slice());
        self.inputs.entry_symbol.or(default)
    }

    /// Records the definitions that options and scripts make.
    pub fn assign(&mut self, provided_too: bool) {
        for &(name, provided) in &self.inputs.assigned {
            self.slot(name).assigned |= provided_too || !provided;
        }
    }

    pub fn offer(&mut self, step: &Step) -> Option<Offer<'a>> {
        let whole = |input| Candidate { input, offset: 0 };
        let input = match step {
            Step::Input(input) => *input,
            Step::Lib(objects) if objects.iter().any(|&i| self.inputs.files[i].state.whole_archive) => {
                return Some(Offer::Objects(objects.iter().copied().map(whole).collect()));
            }
            Step::Lib(objects) => {
                let candidates = objects.iter().copied().map(whole);
                let definitions = candidates.flat_map(|candidate| {
                    let symbols = self.peek(candidate).filter(Symbol::is_defined);
                    symbols.map(move |symbol| (symbol.name, candidate))
                });
                return Some(Offer::Lazy(definitions.collect()));
            }
            Step::StartGroup | Step::EndGroup => return None,
        };
        let given = self.inputs.files[input];
        Some(match given.file.contents() {
            Contents::Archive(archive) => self.offer_archive(archive, input),
            Contents::Shared(elf) => Offer::Shared(Unit {
                source: Source::whole(given.file),
                elf,
                input,
                cause: None,
                kept: !given.state.as_needed,
            }),
            _ => Offer::Objects(vec![whole(input)]),
        })
    }

    fn offer_archive(&mut self, archive: Archive<'a>, input: usize) -> Offer<'a> {
        let candidate = |offset| Candidate { input, offset };
        if !self.inputs.files[input].state.whole_archive {
            let definitions = archive.definitions(self.store).into_iter();
            return Offer::Lazy(definitions.map(|(name, at)| (unversioned(name), candidate(at))).collect());
        }
        // A member that cannot be found gets an offset that cannot be either.
        let offsets = archive.members(self.store).map(|source| Some(source?.member?.offset));
        Offer::Objects(offsets.map(|at| candidate(at.unwrap_or(u64::MAX))).collect())
    }

    fn source(&self, candidate: Candidate) -> Option<Source<'a>> {
        let file = self.inputs.files[candidate.input].file;
        match candidate.offset {
            0 => Some(Source::whole(file)),
            offset => Archive::parse(file)?.member(offset, self.store),
        }
    }

    /// The symbols of a candidate, without taking it.
    pub fn peek(&self, candidate: Candidate) -> impl Iterator<Item = Symbol<'a>> + use<'a> {
        let elf = self.source(candidate).and_then(|source| Elf::parse(source.data));
        elf.into_iter().flat_map(Elf::symbols)
    }

    /// How a candidate defines `name`.
    pub fn peek_definition(&self, candidate: Candidate, name: &[u8]) -> Option<Symbol<'a>> {
        self.peek(candidate).find(|symbol| symbol.name == name && symbol.is_defined())
    }

    /// Makes a candidate a unit, once. Its symbols are for the caller to add.
    pub fn take(&mut self, candidate: Candidate, cause: Option<&'a [u8]>) -> Option<usize> {
        if !self.taken.insert(candidate) {
            return None;
        }
        let source = self.source(candidate);
        let fits = |elf: &Elf| elf.is_relocatable() && self.inputs.machine.is_none_or(|it| it == elf.machine());
        let elf = source.and_then(|source| Elf::parse(source.data)).filter(fits);
        let (Some(source), Some(elf)) = (source, elf) else {
            let archive = Source::whole(self.inputs.files[candidate.input].file);
            self.unreadable.push(source.unwrap_or(archive).label());
            return None;
        };
        if self.variation.without.iter().any(|left_out| left_out.is(&source)) {
            return None;
        }
        Some(self.push(Unit { source, elf, input: candidate.input, cause, kept: true }))
    }

    fn push(&mut self, unit: Unit<'a>) -> usize {
        self.units.push(unit);
        self.units.len() - 1
    }

    /// Adds every symbol of a unit.
    pub fn add_symbols(&mut self, unit: usize) {
        for symbol in self.units[unit].elf.symbols() {
            self.add_symbol(unit, &symbol);
        }
    }

    /// Adds one symbol of a unit, and returns the name that it went under.
    pub fn add_symbol(&mut self, unit: usize, symbol: &Symbol<'a>) -> &'a [u8] {
        let in_shared = self.units[unit].is_shared();
        let name = match symbol.presence {
            _ if symbol.versioned => return b"",
            Presence::Undefined if !in_shared => self.meaning(symbol.name),
            _ => unversioned(symbol.name),
        };
        let unit = unit as u32;
        let slot = self.slots.entry(name).or_default();
        let was_open = slot.is_open();
        slot.hidden |= symbol.is_hidden() && !in_shared;
        match symbol.presence {
            Presence::Undefined if in_shared => slot.needed_by_shared |= !symbol.weak,
            Presence::Undefined if symbol.weak => slot.weakly_used = true,
            Presence::Undefined => {
                slot.users = Some((slot.users.map_or(unit, |(first, _)| first), unit));
            }
            _ => {
                let strength = Strength::of(symbol, in_shared);
                if slot.definition.is_none_or(|(_, existing)| strength > existing) {
                    slot.definition = Some((unit, strength));
                }
            }
        }
        if slot.hidden && matches!(slot.definition, Some((_, Strength::Shared))) {
            slot.definition = None;
        }
        self.demand += usize::from(!was_open && slot.is_open() || symbol.presence == Presence::Common);
        name
    }

    /// The symbol that an object's reference to `name` binds to.
    pub fn meaning(&self, name: &'a [u8]) -> &'a [u8] {
        if self.renamed.is_empty() {
            return name;
        }
        self.renamed.get(name).copied().unwrap_or(name)
    }

    /// Makes a shared library a unit, unless one of its name is there already. Naming it
    /// again without `--as-needed` keeps the first.
    pub fn take_shared(&mut self, library: Unit<'a>) -> Option<usize> {
        if let Some(&twin) = self.sonames.get(library.soname()) {
            self.units[twin].kept |= library.kept;
            return None;
        }
        self.sonames.insert(library.soname(), self.units.len());
        Some(self.push(library))
    }

    /// Keeps each `--as-needed` library that defines a symbol for which `counts` holds.
    pub fn keep_used_libraries(&mut self, counts: impl Fn(&Slot) -> bool) {
        for slot in self.slots.values() {
            if let Some((unit, Strength::Shared)) = slot.definition {
                self.units[unit as usize].kept |= counts(slot);
            }
        }
    }
}

/// `name@@VERSION` defines `name`.
fn unversioned(name: &[u8]) -> &[u8] {
    match memchr::memchr(b'@', name) {
        Some(at) if name.get(at + 1) == Some(&b'@') => &name[..at],
        _ => name,
    }
}
