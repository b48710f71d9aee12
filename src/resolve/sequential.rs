//! GNU ld and gold: one pass from left to right, in which an archive serves only what came
//! before it, and only a group is searched again.

use super::Flavor;
use super::table::{Candidate, Offer, Table, Unit};
use crate::inputs::{Presence, Step};
use foldhash::HashSet;
use object::elf::{STT_FUNC, STT_GNU_IFUNC};

pub(super) fn resolve(table: &mut Table) {
    table.assign(false);
    if let Some(entry) = table.entry_symbol() {
        table.slot(entry).wanted = true;
    }
    let steps = &table.inputs.steps;
    let mut pass = Pass { is_bfd: table.line.flavor == Flavor::Bfd, needed_names: HashSet::default(), table };
    // Each open group's first step, and the demand when its current round began.
    let mut groups = Vec::new();
    let mut next = 0;
    while next < steps.len() || !groups.is_empty() {
        match steps.get(next).unwrap_or(&Step::EndGroup) {
            Step::StartGroup => groups.push((next, pass.table.demand)),
            Step::EndGroup => match groups.pop() {
                Some((start, demand)) if demand != pass.table.demand => {
                    next = start;
                    continue;
                }
                _ => {}
            },
            step => pass.read(step),
        }
        next += 1;
    }
    if !pass.is_bfd {
        table.keep_used_libraries(|slot| slot.users.is_some());
    }
}

struct Pass<'a, 'l, 't> {
    table: &'t mut Table<'a, 'l>,
    is_bfd: bool,
    /// The `DT_NEEDED` entries of the libraries kept so far.
    needed_names: HashSet<&'a [u8]>,
}

impl<'a> Pass<'a, '_, '_> {
    fn read(&mut self, step: &Step) {
        match self.table.offer(step) {
            Some(Offer::Objects(objects)) => {
                for object in objects {
                    self.take(object, None);
                }
            }
            Some(Offer::Shared(library)) => self.read_shared(library),
            Some(Offer::Lazy(definitions)) if matches!(step, Step::Lib(_)) => {
                self.search_lib(&definitions);
            }
            Some(Offer::Lazy(definitions)) => self.search_archive(definitions),
            None => {}
        }
    }

    fn take(&mut self, candidate: Candidate, cause: Option<&'a [u8]>) -> bool {
        let unit = self.table.take(candidate, cause);
        unit.inspect(|&unit| self.table.add_symbols(unit)).is_some()
    }

    fn search_archive(&mut self, mut definitions: Vec<(&'a [u8], Candidate)>) {
        loop {
            let demand = self.table.demand;
            definitions.retain(|&(name, member)| {
                let slot = self.table.get(name);
                if slot.is_open() || slot.is_common() && self.replaces_common(member, name) {
                    self.take(member, Some(name));
                    return false;
                }
                slot.definition.is_none()
            });
            if demand == self.table.demand {
                break;
            }
        }
    }

    /// GNU ld pulls a member that gives a common symbol real data, as Fortran's BLOCK DATA does.
    fn replaces_common(&self, member: Candidate, name: &[u8]) -> bool {
        self.is_bfd
            && self.table.peek_definition(member, name).is_some_and(|symbol| {
                symbol.presence == Presence::Defined && !symbol.weak && !matches!(symbol.kind, STT_FUNC | STT_GNU_IFUNC)
            })
    }

    /// gold fills the place of an object that it takes with the last one, and looks there next.
    fn search_lib(&mut self, definitions: &[(&'a [u8], Candidate)]) {
        let mut objects: Vec<_> = definitions.chunk_by(|a, b| a.1 == b.1).collect();
        let (mut next, mut took_any) = (0, false);
        while let Some(object) = objects.get(next) {
            match object.iter().find(|(name, _)| self.table.get(name).is_open()) {
                Some(&(name, candidate)) => {
                    objects.swap_remove(next);
                    took_any |= self.take(candidate, Some(name));
                }
                None => next += 1,
            }
            if next == objects.len() && std::mem::take(&mut took_any) {
                next = 0;
            }
        }
    }

    /// GNU ld decides on the spot whether it needs a library, and forgets one that it does not.
    fn read_shared(&mut self, mut library: Unit<'a>) {
        if self.is_bfd {
            if !library.kept && !self.is_needed_now(&library) {
                return;
            }
            library.kept = true;
            self.needed_names.extend(library.elf.dynamic().needed);
        }
        if let Some(unit) = self.table.take_shared(library) {
            self.table.add_symbols(unit);
        }
    }

    fn is_needed_now(&self, library: &Unit<'a>) -> bool {
        let comes_anyway = self.needed_names.contains(library.soname());
        let mut definitions = library.elf.symbols().filter(|s| s.is_defined() && !s.versioned);
        definitions.any(|symbol| {
            let slot = self.table.get(symbol.name);
            let needed = slot.users.is_some() || slot.needed_by_shared && !comes_anyway;
            needed && slot.is_open() && !slot.hidden
        })
    }
}
