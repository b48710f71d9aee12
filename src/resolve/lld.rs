//! lld: an archive's definitions are remembered, so that later inputs can extract from it too.
//! A member is read the moment it is needed, before the rest of the file that needs it.

use super::symbol::{Binding, Strength};
use super::table::{Candidate, Offer, Table};
use super::{Linker, Step};
use crate::formats::{Presence, Symbol};
use foldhash::{HashMap, HashSet};

pub(super) fn resolve(table: &mut Table, linker: &Linker) {
    let steps = &table.inputs.steps;
    let externs = steps.iter().filter_map(|step| if let Step::Need(name) = step { Some(*name) } else { None });
    let undefined: HashSet<_> = table.undefined_options().chain(externs).collect();
    // lld enters these before it reads any input, so they extract a member as soon as it is seen.
    for name in &undefined {
        table.symbol(name).binding = Binding::Strong;
    }
    let mut resolver = Resolver { table, linker, undefined, lazy: HashMap::default(), reading: Vec::new() };
    for step in steps {
        match resolver.table.offer(step) {
            Offer::Objects(objects) => objects.into_iter().for_each(|object| resolver.take(object, None)),
            Offer::Lazy(definitions) => {
                definitions.into_iter().for_each(|(name, member)| resolver.add_lazy(name, member))
            }
            Offer::Shared(library) => {
                let file = resolver.table.take_shared(library);
                resolver.read(file);
            }
        }
    }
    resolver.finish();
}

struct Resolver<'a, 'l, 't> {
    table: &'t mut Table<'a, 'l>,
    linker: &'t Linker,
    /// What `-u` and `EXTERN` ask for.
    undefined: HashSet<&'a [u8]>,
    /// The first member that defines each symbol that has no definition yet.
    lazy: HashMap<&'a [u8], Candidate>,
    /// The files being read, innermost last, with the symbols still to come, last first.
    reading: Vec<(usize, Vec<Symbol<'a>>)>,
}

impl<'a> Resolver<'a, '_, '_> {
    fn take(&mut self, candidate: Candidate, cause: Option<&'a [u8]>) {
        let file = self.table.take(candidate, cause);
        self.read(file);
    }

    fn add_lazy(&mut self, name: &'a [u8], member: Candidate) {
        let state = self.table.get(name);
        if state.is_open() || state.is_common() && self.replaces_common(member, name) {
            self.take(member, Some(name));
        } else if state.definition.is_none() {
            self.lazy.entry(name).or_insert(member);
        }
    }

    /// `--fortran-common` extracts a member for a common symbol's data, as GNU ld does. Up to
    /// version 14 that was the default.
    fn replaces_common(&mut self, member: Candidate, name: &[u8]) -> bool {
        let definition = self.table.peek_definition(member, name);
        let enabled = self.table.line.options.fortran_common;
        definition.is_some_and(|symbol| symbol.presence == Presence::Defined && !symbol.weak)
            && enabled.unwrap_or_else(|| self.linker.major_version() < 15)
    }

    /// lld recurses into each member that it extracts. A stack keeps long chains from overflowing ours.
    fn read(&mut self, file: Option<usize>) {
        self.begin(file);
        while let Some((file, symbols)) = self.reading.last_mut() {
            let file = *file;
            match symbols.pop() {
                Some(symbol) if symbol.is_defined() => self.define(file, &symbol),
                Some(symbol) => {
                    let extracted = self.refer(file, &symbol);
                    self.begin(extracted);
                }
                None => _ = self.reading.pop(),
            }
        }
    }

    /// An object's definitions go in before its references; a shared library's come as listed.
    fn begin(&mut self, file: Option<usize>) {
        let Some(file) = file else { return };
        let mut symbols: Vec<_> = self.table.files[file].elf.symbols().filter(|symbol| !symbol.versioned).collect();
        if !self.table.files[file].is_shared() {
            symbols.sort_by_key(|symbol| !symbol.is_defined());
        }
        symbols.reverse();
        self.reading.push((file, symbols));
    }

    fn define(&mut self, file: usize, symbol: &Symbol<'a>) {
        let in_shared = self.table.files[file].is_shared();
        let name = self.table.name_of(symbol);
        let state = self.table.symbol(name);
        state.note(file, symbol, in_shared);
        state.regular |= !in_shared;
        // A shared library cannot satisfy a hidden reference, so a member still may.
        if in_shared && state.hidden {
            return;
        }
        let was_lazy = self.lazy.remove(name).is_some();
        // A definition keeps the binding of the entry that it replaces, and a lazy symbol's is strong.
        if state.binding == Binding::Unreferenced {
            state.binding = if was_lazy { Binding::Strong } else { Binding::of(symbol) };
        }
        state.define(file, Strength::of(symbol, in_shared));
    }

    /// Returns the member that the reference pulls. `--wrap` has no say in that.
    fn refer(&mut self, file: usize, symbol: &Symbol<'a>) -> Option<usize> {
        let in_shared = self.table.files[file].is_shared();
        let name = symbol.name;
        let meaning = if in_shared { name } else { self.table.meaning(name) };
        self.table.symbol(meaning).note(file, &Symbol { other: 0, ..*symbol }, in_shared);
        let state = self.table.symbol(name);
        state.hidden |= symbol.is_hidden() && !in_shared;
        let lazy = self.lazy.get(name).copied();
        // An object's first reference sets the binding, and later ones can only strengthen it. A shared
        // library's reference sets it only on a new or lazy entry.
        let is_first = !state.regular && !self.undefined.contains(name);
        if state.binding == Binding::Unreferenced || lazy.is_some() || !in_shared && (is_first || !symbol.weak) {
            state.binding = Binding::of(symbol);
        }
        state.regular |= !in_shared;
        // A hidden reference turns a shared library's definition back into an undefined symbol.
        if symbol.is_hidden() && state.library().is_some() {
            (state.definition, state.binding) = (None, Binding::of(symbol));
        }
        if symbol.weak { None } else { self.table.take(lazy?, Some(name)) }
    }

    fn extract(&mut self, name: &'a [u8]) {
        if let Some(&member) = self.lazy.get(name) {
            self.take(member, Some(name));
        }
    }

    /// Scripts, the entry point and `--wrap` have their turn when every input has been read.
    fn finish(&mut self) {
        let order_matters = !self.table.wrapped.is_empty() || self.table.inputs.assignments().next().is_some();
        // Older versions declare the symbols of scripts before they wrap. The version costs a process,
        // so it is asked only if that shows.
        if order_matters && self.linker.major_version() < 16 {
            self.extract_for_assignments();
            self.extract_entry();
            self.assign();
            self.wrap(false);
        } else {
            self.extract_entry();
            self.extract_for_assignments();
            self.wrap(true);
        }
        self.assign();
        // `--as-needed` is decided last, by the strong references of objects that a library has won.
        for state in self.table.symbols.values().filter(|state| state.regular && !state.assigned) {
            if let Some(library) = state.library() {
                self.table.files[library].kept |= state.binding == Binding::Strong;
            }
        }
    }

    fn extract_entry(&mut self) {
        let entry = self.table.entry_symbol();
        let globbed = super::matching_globs(self.table, self.lazy.keys().copied());
        for name in [entry].into_iter().chain(globbed) {
            let state = self.table.symbol(name);
            state.wanted = true;
            state.regular |= state.definition.is_some();
            self.extract(name);
        }
    }

    fn extract_for_assignments(&mut self) {
        for assignment in self.table.inputs.assignments() {
            let target = self.table.get(assignment.symbol);
            // `PROVIDE` needs its operands only if an object needs the symbol and none defines it.
            let is_used = target.regular && target.definition.is_none_or(|(_, strength)| strength == Strength::Shared);
            if assignment.provided && !is_used {
                continue;
            }
            for name in &assignment.reads {
                self.add_reference(name, Binding::Strong);
                self.table.symbol(name).regular = true;
            }
        }
    }

    fn assign(&mut self) {
        for assignment in self.table.inputs.assignments() {
            if !assignment.provided || self.binding(assignment.symbol).is_some() {
                let state = self.table.symbol(assignment.symbol);
                (state.assigned, state.regular) = (true, true);
                self.lazy.remove(assignment.symbol);
            }
        }
    }

    fn add_reference(&mut self, name: &'a [u8], binding: Binding) {
        let state = self.table.symbol(name);
        if binding == Binding::Strong || !state.regular && !self.undefined.contains(name) {
            state.binding = binding;
        }
        if binding == Binding::Strong {
            self.extract(name);
        }
    }

    /// The binding that lld's table holds for `name`, if the name is there at all.
    fn binding(&self, name: &[u8]) -> Option<Binding> {
        let state = self.table.get(name);
        match (state.definition, state.binding) {
            _ if state.assigned => Some(Binding::Strong),
            (Some((_, Strength::Weak)), _) => Some(Binding::Weak),
            (Some((_, Strength::Common | Strength::Strong)), _) => Some(Binding::Strong),
            (_, Binding::Unreferenced) => self.lazy.contains_key(name).then_some(Binding::Strong),
            (_, binding) => Some(binding),
        }
    }

    /// Any trace of `name` makes lld want `__wrap_name`, even one in a member that is not extracted.
    fn wrap(&mut self, is_recent: bool) {
        for [name, wrapper, real] in self.table.wrapped.clone() {
            let Some(binding) = self.binding(name) else { continue };
            self.add_reference(wrapper, binding);
            // Recent versions extract `name` for a reference to `__real_name`, and give it that binding.
            if is_recent && let Some(real_binding) = self.binding(real) {
                self.add_reference(name, self.binding(name).unwrap_or(binding));
                self.table.symbol(name).binding = real_binding;
            }
            let state = self.table.get(name);
            self.table.symbol(wrapper).regular |= state.regular || self.undefined.contains(name);
            self.table.symbol(name).regular = !is_recent || self.table.get(real).regular;
        }
    }
}
