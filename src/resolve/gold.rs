//! gold: one pass from left to right, in which an archive serves only what came before it. A
//! shared library stays available, and is kept from the moment that an object binds to it.

use super::Step;
use super::lazy::LazySymbols;
use super::symbol::{Binding, Strength, SymbolState};
use super::table::{Candidate, Offer, Table};
use crate::formats::{Presence, Symbol};
use foldhash::{HashMap, HashSet};
use std::collections::BTreeSet;
use std::ops::Range;

pub(super) fn resolve(table: &mut Table) {
    let mut resolver = Resolver {
        options: table.undefined_options().chain([table.entry_symbol()]).collect(),
        table,
        lazy: LazySymbols::default(),
        read_by_scripts: HashSet::default(),
        set_by_scripts: HashSet::default(),
        first_users: HashMap::default(),
        undefined_count: 0,
    };
    let (mut depth, mut undefined_count) = (0_usize, 0);
    let mut archives = Vec::new();
    for step in &resolver.table.inputs.steps {
        match step {
            Step::StartGroup => depth += 1,
            Step::EndGroup => depth = depth.saturating_sub(1),
            step => archives.extend(resolver.read(step)),
        }
        if depth == 0 {
            // At the end of a group, gold searches its archives until no new symbol is undefined.
            while std::mem::replace(&mut undefined_count, resolver.undefined_count) != resolver.undefined_count {
                archives.iter().for_each(|range| resolver.search_archive(range));
            }
            (resolver.lazy, archives) = Default::default();
        }
    }
}

struct Resolver<'a, 'l, 't> {
    table: &'t mut Table<'a, 'l>,
    lazy: LazySymbols<'a>,
    /// What `-u` and the entry point ask for.
    options: HashSet<&'a [u8]>,
    read_by_scripts: HashSet<&'a [u8]>,
    set_by_scripts: HashSet<&'a [u8]>,
    /// The shared library that was first to need a symbol. gold takes it for the symbol's home.
    first_users: HashMap<&'a [u8], usize>,
    /// Grows with each symbol that objects leave undefined, which decides on a group's next round.
    undefined_count: usize,
}

impl<'a> Resolver<'a, '_, '_> {
    /// Returns the range of an archive's lazy symbols.
    fn read(&mut self, step: &Step<'a>) -> Option<Range<usize>> {
        match (step, self.table.offer(step)) {
            (Step::Need(name), _) => self.need(name),
            (Step::Assign(assignment), _) => {
                assignment.reads.iter().for_each(|name| self.need(name));
                self.table.symbol(assignment.symbol).assigned = true;
                self.set_by_scripts.extend((!assignment.provided).then_some(assignment.symbol));
            }
            (_, Offer::Objects(objects)) => objects.into_iter().for_each(|object| self.take(object, None)),
            (_, Offer::Shared(library)) => {
                let file = self.table.take_shared(library)?;
                self.add_symbols(file);
            }
            // `--whole-archive` on any object of a `--start-lib` applies to them all.
            (Step::Lib(objects), _)
                if objects.iter().any(|&input| self.table.inputs.files[input].state.whole_archive) =>
            {
                objects.iter().for_each(|&object| self.take(Candidate::whole(object), None));
            }
            (Step::Lib(objects), Offer::Lazy(definitions)) => self.search_lib(objects, definitions),
            (_, Offer::Lazy(definitions)) => {
                let range = self.add_lazy(definitions);
                self.search_archive(&range);
                return Some(range);
            }
        }
        None
    }

    fn need(&mut self, name: &'a [u8]) {
        if self.read_by_scripts.insert(name) {
            self.lazy.requeue(name);
        }
    }

    /// Whether a member that defines `name` is extracted. gold keeps what options and scripts ask
    /// for outside its symbol table, and looks there if the table has no strong reference.
    fn pulls(&self, name: &[u8]) -> bool {
        let state = self.table.get(name);
        let is_read = || self.read_by_scripts.contains(name) && !self.set_by_scripts.contains(name);
        match state.binding {
            _ if state.definition.is_some() => false,
            Binding::Weak | Binding::Strong if state.assigned => false,
            Binding::Strong => true,
            _ => self.options.contains(name) || is_read(),
        }
    }

    fn add_lazy(&mut self, definitions: Vec<(&'a [u8], Candidate)>) -> Range<usize> {
        let mut lazy = std::mem::take(&mut self.lazy);
        let range = lazy.add(definitions, |name| self.pulls(name));
        self.lazy = lazy;
        range
    }

    fn take(&mut self, candidate: Candidate, cause: Option<&'a [u8]>) {
        if let Some(file) = self.table.take(candidate, cause) {
            self.add_symbols(file);
        }
    }

    /// gold goes through the index in order, and starts over while that extracts members.
    fn search_archive(&mut self, range: &Range<usize>) {
        let mut ahead = range.clone();
        while let Some((name, member)) = self.lazy.pop_in(&mut ahead).or_else(|| {
            ahead = range.clone();
            self.lazy.pop_in(&mut ahead)
        }) {
            if self.pulls(name) {
                self.take(member, Some(name));
            }
        }
    }

    /// gold replaces an object that it takes by the last of the list, and looks there next.
    fn search_lib(&mut self, objects: &[usize], definitions: Vec<(&'a [u8], Candidate)>) {
        let range = self.add_lazy(definitions);
        let mut list = objects.to_vec();
        let mut positions: HashMap<usize, usize> = objects.iter().copied().zip(0..).collect();
        let mut reasons: HashMap<usize, Vec<&[u8]>> = HashMap::default();
        let mut worklist = BTreeSet::new();
        let mut cursor = 0;
        loop {
            while let Some((name, Candidate { input, .. })) = self.lazy.pop_in(&mut range.clone()) {
                reasons.entry(input).or_default().push(name);
                worklist.extend(positions.get(&input));
            }
            let Some(&position): Option<&usize> = worklist.range(cursor..).next().or(worklist.first()) else { return };
            worklist.remove(&position);
            let input = list[position];
            let Some(name) = reasons.remove(&input).into_iter().flatten().find(|name| self.pulls(name)) else {
                continue;
            };
            positions.remove(&list.swap_remove(position));
            if let Some(&moved) = list.get(position) {
                positions.insert(moved, position);
                if worklist.remove(&list.len()) {
                    worklist.insert(position);
                }
            }
            cursor = position;
            self.take(Candidate::whole(input), Some(name));
        }
    }

    fn add_symbols(&mut self, file: usize) {
        let in_shared = self.table.files[file].is_shared();
        for symbol in self.table.files[file].elf.symbols() {
            let name = self.table.name_of(&symbol);
            // A reference loses its version when `--wrap` renames it.
            if symbol.versioned && name == symbol.name {
                continue;
            }
            let before = self.table.get(name);
            let mut state = before;
            state.note(file, &symbol, in_shared);
            state.regular |= !in_shared;
            match symbol.presence {
                Presence::Undefined => self.refer(name, &mut state, &symbol, in_shared.then_some(file)),
                // A library that has met only weak references gives way to the next.
                _ if in_shared
                    && state.regular
                    && state.library().is_some_and(|library| !self.table.files[library].kept) =>
                {
                    state.definition = Some((file as u32, Strength::Shared));
                }
                _ => state.define(file, Strength::of(&symbol, in_shared)),
            }
            // An object's strong reference marks the file in the symbol's entry as needed, even a library
            // that only refers to it.
            if state.regular && state.binding == Binding::Strong {
                let first_user = || state.definition.map_or_else(|| self.first_users.get(name).copied(), |_| None);
                if let Some(home) = state.library().or_else(first_user) {
                    self.table.files[home].kept = true;
                }
            }
            *self.table.symbol(name) = state;
            self.undefined_count += usize::from(state.definition.is_none() && state.regular && !before.regular);
            if state.is_open() && !before.is_open() {
                self.lazy.requeue(name);
            }
        }
    }

    /// A shared library's reference counts only if it is the first of all.
    fn refer(&mut self, name: &'a [u8], state: &mut SymbolState, symbol: &Symbol, library: Option<usize>) {
        match library {
            Some(library) if state.definition.is_none() && state.binding == Binding::Unreferenced => {
                state.binding = Binding::of(symbol);
                self.first_users.extend((!symbol.weak).then_some((name, library)));
            }
            Some(_) => {}
            // gold notes how objects refer to a symbol that a library defines, and weak ones keep no library.
            None if state.definition.is_some() && state.users.is_none() => state.binding = Binding::Weak,
            None if symbol.weak => state.binding = state.binding.max(Binding::Weak),
            None => {
                state.binding = Binding::Strong;
                self.first_users.remove(name);
            }
        }
    }
}
