//! mold: every file competes for every symbol at once, by kind of definition and then by
//! position. The link takes whatever can be reached from the objects through the winners.

use super::symbol::{Strength, SymbolState};
use super::table::{Candidate, InputFile, Offer, Table, symbol_map};
use super::{Linker, Step};
use crate::base::Version;
use crate::cmdline::{Item, Name};
use crate::formats::{Contents, Presence, Symbol};
use foldhash::{HashMap, HashSet};

/// The oldest version in which the rules of the latest have been seen.
const RECENT: Version = Version { major: 2, minor: 40 };

/// The file that has a definition.
#[derive(Clone, Copy)]
enum Owner {
    Unit(usize),
    Lazy(Candidate),
}

/// Best first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Rank {
    Strong,
    Weak,
    OptionalStrong,
    OptionalWeak,
    Common,
    OptionalCommon,
}

impl Rank {
    /// An `optional` definition is one in an archive or a shared library.
    fn of(symbol: &Symbol, optional: bool) -> Self {
        match (symbol.presence, symbol.weak, optional) {
            (Presence::Common, _, false) => Self::Common,
            (Presence::Common, _, true) => Self::OptionalCommon,
            (_, false, false) => Self::Strong,
            (_, true, false) => Self::Weak,
            (_, false, true) => Self::OptionalStrong,
            (_, true, true) => Self::OptionalWeak,
        }
    }
}

pub(super) fn resolve(table: &mut Table, linker: &Linker) {
    let version = linker.version();
    let options = &table.line.options;
    // Recent versions report the undefined symbols of libraries, and load other libraries to do so.
    let checks_libraries =
        version >= RECENT && (options.forbid_shlib_undefined || !options.shared && !options.allow_shlib_undefined);
    let (mut local, mut reached, mut named) = (HashSet::default(), HashSet::default(), None);
    loop {
        let mut resolver =
            Resolver { table, version, checks_libraries, local: &local, reached: &reached, best: symbol_map() };
        let named = named.get_or_insert(resolver.run());
        // Among the files that were reached, position alone decides between equals.
        table.files.sort_by_key(InputFile::candidate);
        let mut ranks = symbol_map();
        for file in 0..table.files.len() {
            if table.files[file].kept {
                add_symbols(table, file, &local, &mut ranks);
            }
        }
        // A hidden symbol that has gone to a shared library makes mold start again without it.
        let misbound = table.symbols.iter().filter(|(_, state)| state.hidden && state.library().is_some());
        let misbound: Vec<_> = misbound.map(|(&name, _)| name).collect();
        if misbound.is_empty() || version < RECENT {
            if checks_libraries {
                drop_unused_libraries(table, named);
            }
            return;
        }
        local.extend(misbound);
        reached.extend(table.files.iter().filter(|file| file.kept).map(InputFile::candidate));
        table.clear();
    }
}

/// Libraries that were reached only to check other libraries leave the link again.
fn drop_unused_libraries(table: &mut Table, named: &HashSet<Candidate>) {
    for file in table.files.iter_mut().filter(|file| file.is_shared()) {
        file.kept = named.contains(&file.candidate());
    }
    for assignment in table.inputs.assignments() {
        table.symbol(assignment.symbol).assigned = true;
    }
    for library in
        table.symbols.values().filter(|state| state.regular && !state.assigned).filter_map(SymbolState::library)
    {
        table.files[library].kept = true;
    }
    for state in
        table.symbols.values_mut().filter(|state| state.library().is_some_and(|library| !table.files[library].kept))
    {
        state.definition = None;
    }
}

fn add_symbols<'a>(
    table: &mut Table<'a, '_>,
    file: usize,
    local: &HashSet<&[u8]>,
    ranks: &mut HashMap<&'a [u8], Rank>,
) {
    let in_shared = table.files[file].is_shared();
    for symbol in table.files[file].elf.symbols().filter(|symbol| !symbol.versioned) {
        let name = if in_shared { symbol.name } else { table.name_of(&symbol) };
        let state = table.symbol(name);
        state.note(file, &symbol, in_shared);
        state.regular |= !in_shared;
        let rank = Rank::of(&symbol, in_shared);
        let is_barred = in_shared && local.contains(name);
        if symbol.is_defined() && !is_barred && ranks.get(name).is_none_or(|&best| rank < best) {
            ranks.insert(name, rank);
            state.definition = Some((file as u32, Strength::of(&symbol, in_shared)));
        }
    }
}

struct Resolver<'a, 'l, 't> {
    table: &'t mut Table<'a, 'l>,
    version: Version,
    /// Whether the references of shared libraries must be met.
    checks_libraries: bool,
    /// The symbols that no shared library may define.
    local: &'t HashSet<&'a [u8]>,
    /// The files that an earlier attempt has brought into the link, where they stay.
    reached: &'t HashSet<Candidate>,
    /// A member's rank is read only once it has a rival.
    best: HashMap<&'a [u8], (Owner, Option<Rank>)>,
}

impl<'a, 'l> Resolver<'a, 'l, '_> {
    /// Returns the files that were in the link from the start.
    fn run(&mut self) -> HashSet<Candidate> {
        for step in self.first_mentions() {
            let offer = self.table.offer(step);
            self.propose_all(offer);
        }
        let named = self.table.files.iter().filter(|file| file.kept).map(InputFile::candidate).collect();
        self.mark_live_files();
        named
    }

    /// mold skips a library that is named again, whatever the flags are by then. Version 1 knows
    /// it by its path, later ones by its `-l`.
    fn first_mentions(&self) -> Vec<&'l Step<'a>> {
        let (line, inputs) = (self.table.line, self.table.inputs);
        let (mut paths, mut names) = (HashSet::default(), HashMap::default());
        let is_first = |step: &&Step| {
            let Step::Input(input) = step else { return true };
            let input = inputs.files[*input];
            match &line.entries[input.entry].item {
                _ if self.version.major < 2 => {
                    matches!(input.file.contents(), Contents::Object(_)) || paths.insert(input.file.path.as_os_str())
                }
                Item::Input(Name::Library(name)) => *names.entry(name).or_insert(input.entry) == input.entry,
                _ => true,
            }
        };
        inputs.steps.iter().filter(is_first).collect()
    }

    fn propose_all(&mut self, offer: Offer<'a>) {
        let files: Vec<_> = match offer {
            Offer::Objects(all) => all.iter().filter_map(|&object| self.table.take(object, None)).collect(),
            Offer::Shared(mut library) => {
                library.kept |= self.reached.contains(&library.candidate());
                self.table.take_shared(library).into_iter().collect()
            }
            Offer::Lazy(definitions) => {
                let mut files = Vec::new();
                for (name, member) in definitions {
                    match self.reached.contains(&member) {
                        true => files.extend(self.table.take(member, Some(name))),
                        false => self.propose(name, Owner::Lazy(member), None),
                    }
                }
                files
            }
        };
        for index in files {
            let file = self.table.files[index];
            // Recent versions give objects no precedence over members while they choose files.
            let optional = file.is_shared() || self.version >= RECENT && self.reached.is_empty();
            for symbol in file.elf.symbols().filter(|symbol| symbol.is_defined() && !symbol.versioned) {
                if file.is_shared() && self.local.contains(symbol.name) {
                    continue;
                }
                self.propose(self.table.name_of(&symbol), Owner::Unit(index), Some(Rank::of(&symbol, optional)));
            }
        }
    }

    /// Keeps the better of two definitions, or the earlier of equals.
    fn propose(&mut self, name: &'a [u8], owner: Owner, rank: Option<Rank>) {
        let Some(best) = self.best.get_mut(name) else {
            self.best.insert(name, (owner, rank));
            return;
        };
        let best_rank = *best.1.get_or_insert_with(|| lazy_rank(self.table, best.0, name));
        // A member can at best be `OptionalStrong`, so it is read only if that would win.
        if rank.is_some() || best_rank > Rank::OptionalStrong {
            let rank = rank.unwrap_or_else(|| lazy_rank(self.table, owner, name));
            if rank < best_rank {
                *best = (owner, Some(rank));
            }
        }
    }

    /// Follows references from the live files, as a garbage collector does.
    fn mark_live_files(&mut self) {
        let is_first_generation = self.version.major < 2;
        let files = 0..self.table.files.len();
        let mut worklist: Vec<_> = files.filter(|&file| self.table.files[file].kept).collect();
        let mut roots = super::matching_globs(self.table, self.best.keys().copied());
        roots.extend(self.table.undefined_options().chain([self.table.entry_symbol()]));
        for assignment in self.table.inputs.assignments() {
            // Since version 2 only `--defsym` extracts a member for its operand; a script's alias does not.
            if assignment.is_option || is_first_generation {
                roots.extend(&assignment.reads);
            }
            // Assigned symbols belong to a file of mold's own, which beats every member.
            self.best.remove(assignment.symbol);
        }
        for name in roots {
            worklist.extend(self.mark_live(name, true, true));
        }
        while let Some(index) = worklist.pop() {
            let file = self.table.files[index];
            for symbol in file.elf.symbols() {
                let newly_live = match symbol.presence {
                    Presence::Defined => None,
                    Presence::Common => self.mark_live_for_common(symbol.name),
                    // In version 1 even a library's weak reference extracts a member.
                    _ if file.is_shared() => self.mark_live(
                        symbol.name,
                        !symbol.weak || is_first_generation,
                        !symbol.weak && self.checks_libraries,
                    ),
                    // Since version 2 an object's weak reference keeps an `--as-needed` library.
                    _ => self.mark_live(
                        self.table.meaning(symbol.name),
                        !symbol.weak,
                        !symbol.weak || !is_first_generation,
                    ),
                };
                worklist.extend(newly_live);
            }
        }
    }

    /// Brings the best definer of `name` into the link if it is of a kind asked for, and returns it if
    /// it was not in yet.
    fn mark_live(&mut self, name: &'a [u8], members: bool, libraries: bool) -> Option<usize> {
        match self.best.get(name)?.0 {
            Owner::Lazy(member) => members.then(|| self.table.take(member, Some(name)))?,
            Owner::Unit(file) => {
                (libraries && !std::mem::replace(&mut self.table.files[file].kept, true)).then_some(file)
            }
        }
    }

    /// A common symbol extracts a member that has a real definition.
    fn mark_live_for_common(&mut self, name: &'a [u8]) -> Option<usize> {
        let (owner, rank) = *self.best.get(name)?;
        let rank = rank.unwrap_or_else(|| lazy_rank(self.table, owner, name));
        (rank < Rank::Common).then(|| self.mark_live(name, true, true))?
    }
}

fn lazy_rank(table: &mut Table, owner: Owner, name: &[u8]) -> Rank {
    let Owner::Lazy(member) = owner else { return Rank::OptionalStrong };
    table.peek_definition(member, name).map_or(Rank::OptionalStrong, |symbol| Rank::of(&symbol, true))
}
