//! GNU ld: one pass from left to right, in which an archive or an `--as-needed` library serves
//! only what came before it, and only a group is read again.

use super::Step;
use super::lazy::LazySymbols;
use super::symbol::{Binding, Strength, SymbolState};
use super::table::{Candidate, InputFile, Offer, Table};
use crate::cmdline::Item;
use crate::formats::script::Assignment;
use crate::formats::{Elf, Presence, Symbol};
use foldhash::{HashMap, HashSet};
use object::LittleEndian as LE;
use object::elf::SHT_NOBITS;
use std::ops::Range;

pub(super) fn resolve(table: &mut Table) {
    let steps = &table.inputs.steps;
    let mut resolver = Resolver {
        table,
        lazy: LazySymbols::default(),
        reachable: HashMap::default(),
        undefined_count: 0,
        dependencies: HashSet::default(),
    };
    let line = resolver.table.line;
    // `_start` is named by the built-in script, which `-T` replaces.
    let has_own_script = line.entries.iter().any(|entry| matches!(entry.item, Item::Script(_)));
    let names_entry = !has_own_script || resolver.table.inputs.entry_symbol.is_some();
    let has_entry = line.options.entry.is_some() || !line.options.shared && names_entry;
    for name in resolver.table.undefined_options().chain(has_entry.then(|| resolver.table.entry_symbol())) {
        resolver.need(name);
    }
    // Each open group's first step, and the count of undefined symbols when its current round began.
    let mut groups = Vec::new();
    let mut next = 0;
    while next < steps.len() || !groups.is_empty() {
        // A group that is never closed ends with the line.
        match steps.get(next).unwrap_or(&Step::EndGroup) {
            Step::StartGroup => groups.push((next, resolver.undefined_count)),
            Step::EndGroup => match groups.pop() {
                // ld reads a group again for as long as its list of undefined symbols grows.
                Some((start, undefined_count)) if undefined_count != resolver.undefined_count => {
                    next = start;
                    continue;
                }
                _ => {}
            },
            Step::Need(name) => resolver.need(name),
            Step::Assign(assignment) => resolver.assign(assignment),
            step => resolver.read(next, step),
        }
        if groups.is_empty() {
            (resolver.lazy, resolver.reachable) = Default::default();
        }
        next += 1;
    }
}

struct Resolver<'a, 'l, 't> {
    table: &'t mut Table<'a, 'l>,
    lazy: LazySymbols<'a>,
    /// What each step of the open group still has to offer in the next round.
    reachable: HashMap<usize, Remainder<'a>>,
    /// Grows with ld's list of undefined symbols, which decides on another round.
    undefined_count: usize,
    /// The `DT_NEEDED` entries of the libraries kept so far.
    dependencies: HashSet<&'a [u8]>,
}

/// What a later round of a group can still take from a file.
enum Remainder<'a> {
    Nothing,
    Archive(Range<usize>),
    Library(Range<usize>, Box<InputFile<'a>>),
}

impl<'a> Resolver<'a, '_, '_> {
    fn read(&mut self, index: usize, step: &Step) {
        let remainder = match self.reachable.remove(&index).unwrap_or_else(|| self.open(step)) {
            Remainder::Archive(range) => {
                self.search_archive(&range);
                Remainder::Archive(range)
            }
            Remainder::Library(range, library) if self.is_needed_now(range.clone(), &library) => {
                self.keep(*library);
                Remainder::Nothing
            }
            remainder => remainder,
        };
        self.reachable.insert(index, remainder);
    }

    fn open(&mut self, step: &Step) -> Remainder<'a> {
        let offer = self.table.offer(step);
        let is_wanted = |name: &[u8]| may_bind(&self.table.get(name));
        match offer {
            Offer::Objects(objects) => objects.into_iter().for_each(|object| self.take(object, None)),
            Offer::Lazy(definitions) => return Remainder::Archive(self.lazy.add(definitions, is_wanted)),
            Offer::Shared(library) if library.kept || self.needs_itself(&library) => self.keep(library),
            Offer::Shared(library) => {
                let symbols = library.elf.symbols().filter(|symbol| symbol.is_defined() && !symbol.versioned);
                let definitions = symbols.map(|symbol| (symbol.name, library.candidate())).collect();
                return Remainder::Library(self.lazy.add(definitions, is_wanted), library.into());
            }
        }
        Remainder::Nothing
    }

    fn take(&mut self, candidate: Candidate, cause: Option<&'a [u8]>) {
        if let Some(file) = self.table.take(candidate, cause) {
            self.add_symbols(file);
        }
    }

    /// ld goes through the index in order, and again if that has left new symbols undefined.
    fn search_archive(&mut self, range: &Range<usize>) {
        let mut undefined_count = None;
        while undefined_count.replace(self.undefined_count) != Some(self.undefined_count) {
            let mut ahead = range.clone();
            while let Some((name, member)) = self.lazy.pop_in(&mut ahead) {
                let state = self.table.get(name);
                // A member is also pulled to give a common symbol real data, as Fortran's BLOCK DATA does.
                let has_data = |symbol: Symbol| symbol.presence == Presence::Defined && is_strong_variable(&symbol);
                if state.is_open()
                    || state.is_common() && self.table.peek_definition(member, name).is_some_and(has_data)
                {
                    self.take(member, Some(name));
                }
            }
        }
    }

    /// ld decides on the spot whether it needs a library, and forgets one that it does not.
    fn is_needed_now(&mut self, mut range: Range<usize>, library: &InputFile<'a>) -> bool {
        // A library that a kept one depends on is loaded anyway, so only objects can make it needed.
        let comes_anyway = self.dependencies.contains(self.table.needed_name(library));
        while let Some((name, _)) = self.lazy.pop_in(&mut range) {
            let state = self.table.get(name);
            let binds = state.is_open() || state.is_common() && self.displaces_common(library, name);
            if binds && !state.hidden && (state.regular || state.needed_by_shared && !comes_anyway) {
                return true;
            }
        }
        false
    }

    /// `--wrap` can turn a library's reference into one to a definition that it lists later.
    fn needs_itself(&self, library: &InputFile<'a>) -> bool {
        if self.table.wrapped.is_empty() || self.dependencies.contains(self.table.needed_name(library)) {
            return false;
        }
        let mut references = HashSet::default();
        library.elf.symbols().filter(|symbol| !symbol.versioned).any(|symbol| {
            let name = self.table.name_of(&symbol);
            references.extend(symbol.is_needed().then_some(name));
            let state = self.table.get(name);
            symbol.is_defined()
                && references.contains(name)
                && state.definition.is_none()
                && !state.assigned
                && !state.hidden
        })
    }

    fn keep(&mut self, library: InputFile<'a>) {
        if let Some(file) = self.table.take_shared(InputFile { kept: true, ..library }) {
            self.dependencies.extend(library.elf.dynamic().needed);
            self.add_symbols(file);
        }
    }

    /// Whether a shared library has initialised data of that name, which beats a common symbol.
    fn displaces_common(&mut self, library: &InputFile<'a>, name: &[u8]) -> bool {
        let definition = self.table.peek_definition(library.candidate(), name);
        definition.is_some_and(|symbol| is_strong_variable(&symbol) && !is_zeroed(&symbol, library.elf))
    }

    fn add_symbols(&mut self, index: usize) {
        let file = self.table.files[index];
        let in_shared = file.is_shared();
        for symbol in file.elf.symbols().filter(|symbol| !symbol.versioned) {
            let name = self.table.name_of(&symbol);
            let before = self.table.get(name);
            let mut state = before;
            state.note(index, &symbol, in_shared);
            // `--as-needed` heeds strong references and common symbols of objects, not their definitions.
            state.regular |= !in_shared && !symbol.weak && symbol.presence != Presence::Defined;
            state.enforce_visibility();
            let strength = Strength::of(&symbol, in_shared);
            match (symbol.presence, state.library()) {
                (Presence::Undefined, _) => state.binding = state.binding.max(Binding::of(&symbol)),
                // A shared library cannot define what a script defines or an object hides.
                _ if in_shared && (state.assigned || state.hidden) => {}
                // An assignment that has overridden an object's definition stays.
                (Presence::Defined, None) if state.assigned && state.definition.is_some() => {}
                // Until the last input is read, an assignment only stands in for a definition.
                _ if state.assigned => (state.assigned, state.definition) = (false, Some((index as u32, strength))),
                // A shared library's data beats a common symbol whichever comes first, so that both use one copy.
                (Presence::Common, Some(library)) if self.displaces_common(&{ self.table.files[library] }, name) => {}
                _ if in_shared && state.is_common() && self.displaces_common(&file, name) => {
                    state.definition = Some((index as u32, strength));
                }
                _ => state.define(index, strength),
            }
            self.update(name, before, state);
        }
    }

    fn update(&mut self, name: &'a [u8], before: SymbolState, after: SymbolState) {
        *self.table.symbol(name) = after;
        // A new common symbol joins the list of undefined ones too, since a member may hold its data.
        self.undefined_count +=
            usize::from(after.is_open() && !before.is_open() || after.is_common() && is_new(&before));
        let standing = |state: SymbolState| (state.is_open(), state.is_common(), state.regular, state.needed_by_shared);
        if may_bind(&after) && standing(after) != standing(before) {
            self.lazy.requeue(name);
        }
    }

    /// Unlike a reference in an object, this does not strengthen an earlier weak one.
    fn need(&mut self, name: &'a [u8]) {
        let state = self.table.get(name);
        if is_new(&state) {
            self.update(name, state, SymbolState { binding: Binding::Strong, ..state });
        }
    }

    /// An assignment counts from its place on the line, unless it has to wait for a value there.
    fn assign(&mut self, assignment: &Assignment<'a>) {
        let is_defined = |state: SymbolState| state.assigned || state.definition.is_some() && !state.is_common();
        let target = self.table.get(assignment.symbol);
        // `PROVIDE` acts only on a symbol that is referenced and still undefined.
        if assignment.provided && (is_new(&target) || target.definition.is_some()) {
            return;
        }
        let mut has_value = true;
        for &name in &assignment.reads {
            let name = self.table.meaning(name);
            self.need(name);
            has_value &= is_defined(self.table.get(name));
        }
        if has_value || is_new(&target) {
            let state = self.table.symbol(assignment.symbol);
            state.assigned = true;
            state.definition.take_if(|(_, strength)| *strength == Strength::Common);
        }
    }
}

fn may_bind(state: &SymbolState) -> bool {
    state.is_open() || state.is_common()
}

fn is_new(state: &SymbolState) -> bool {
    state.binding == Binding::Unreferenced && state.definition.is_none() && !state.assigned
}

fn is_strong_variable(symbol: &Symbol) -> bool {
    !symbol.weak && !symbol.is_function()
}

/// ld takes data in a library's `.bss` for what was a common symbol when that was linked.
fn is_zeroed(symbol: &Symbol, elf: Elf) -> bool {
    let section = symbol.section.and_then(|index| elf.section_at(index));
    section.is_some_and(|section| section.header.sh_type.get(LE) == SHT_NOBITS)
}
