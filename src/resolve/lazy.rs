//! lld: an archive's definitions are remembered, so that later inputs can pull from it too.
//! A member is read the moment it is needed, before the rest of the file that needs it.

use super::Linker;
use super::table::{Candidate, Offer, Table};
use crate::inputs::{Presence, Symbol};
use foldhash::HashMap;

pub(super) fn resolve(table: &mut Table, linker: &Linker) {
    let mut pass = Pass { table, linker, offered: HashMap::default(), reading: Vec::new() };
    for step in &pass.table.inputs.steps {
        match pass.table.offer(step) {
            Some(Offer::Objects(objects)) => {
                for object in objects {
                    let unit = pass.table.take(object, None);
                    pass.read(unit);
                }
            }
            Some(Offer::Shared(library)) => {
                let unit = pass.table.take_shared(library);
                pass.read(unit);
            }
            Some(Offer::Lazy(definitions)) => {
                for (name, member) in definitions {
                    pass.remember(name, member);
                }
            }
            None => {}
        }
    }
    let mut wanted = super::matching_globs(pass.table, pass.offered.keys().copied());
    wanted.extend(pass.table.entry_symbol());
    for name in wanted {
        pass.table.slot(name).wanted = true;
        let unit = pass.pull(name);
        pass.read(unit);
    }
    table.keep_used_libraries(|slot| slot.users.is_some());
}

struct Pass<'a, 'l, 't> {
    table: &'t mut Table<'a, 'l>,
    linker: &'t Linker,
    /// The first member that defines each symbol.
    offered: HashMap<&'a [u8], Candidate>,
    /// The units being read, innermost last, with the symbols still to come, last first.
    reading: Vec<(usize, Vec<Symbol<'a>>)>,
}

impl<'a> Pass<'a, '_, '_> {
    fn remember(&mut self, name: &'a [u8], member: Candidate) {
        let slot = self.table.get(name);
        if slot.is_open() || slot.is_common() && self.replaces_common(member, name) {
            let unit = self.table.take(member, Some(name));
            self.read(unit);
        } else if slot.definition.is_none() {
            self.offered.entry(name).or_insert(member);
        }
    }

    fn replaces_common(&self, member: Candidate, name: &[u8]) -> bool {
        let definition = self.table.peek_definition(member, name);
        let enabled = self.table.line.options.fortran_common;
        definition.is_some_and(|symbol| symbol.presence == Presence::Defined && !symbol.weak)
            && enabled.unwrap_or_else(|| self.linker.major_version() < 15)
    }

    fn pull(&mut self, name: &'a [u8]) -> Option<usize> {
        let member = *self.offered.get(name)?;
        self.table.get(name).is_open().then(|| self.table.take(member, Some(name)))?
    }

    fn read(&mut self, unit: Option<usize>) {
        self.begin(unit);
        while let Some((unit, symbols)) = self.reading.last_mut() {
            let unit = *unit;
            match symbols.pop() {
                Some(symbol) => {
                    let name = self.table.add_symbol(unit, &symbol);
                    if symbol.is_defined() {
                        self.offered.remove(name);
                    } else {
                        let pulled = self.pull(name);
                        self.begin(pulled);
                    }
                }
                None => _ = self.reading.pop(),
            }
        }
    }

    /// An object's definitions go in before its references; a shared library's come as listed.
    fn begin(&mut self, unit: Option<usize>) {
        let Some(unit) = unit else { return };
        let mut symbols: Vec<_> = self.table.units[unit].elf.symbols().collect();
        if !self.table.units[unit].is_shared() {
            symbols.sort_by_key(|symbol| !symbol.is_defined());
        }
        symbols.reverse();
        self.reading.push((unit, symbols));
    }
}
