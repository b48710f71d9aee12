//! mold: every file competes for every symbol at once, by kind of definition and then by
//! position. The link takes whatever can be reached from the objects through the winners.

use super::Linker;
use super::table::{Candidate, Offer, Table};
use crate::inputs::{Presence, Symbol};
use foldhash::HashMap;

/// Who offers a definition.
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
    let mut contest = Contest { table, leaders: HashMap::default() };
    for step in &contest.table.inputs.steps {
        if let Some(offer) = contest.table.offer(step) {
            contest.enter_all(offer);
        }
    }
    contest.reach(linker);
    // Among the files that were reached, position alone decides between equals.
    table.units.sort_by_key(|unit| (unit.input, unit.source.member.map(|member| member.offset)));
    for unit in 0..table.units.len() {
        if table.units[unit].kept {
            table.add_symbols(unit);
        }
    }
}

struct Contest<'a, 'l, 't> {
    table: &'t mut Table<'a, 'l>,
    /// A member's rank is read only once it has a rival.
    leaders: HashMap<&'a [u8], (Owner, Option<Rank>)>,
}

impl<'a> Contest<'a, '_, '_> {
    fn enter_all(&mut self, offer: Offer<'a>) {
        let units: Vec<_> = match offer {
            Offer::Objects(all) => all.iter().filter_map(|&o| self.table.take(o, None)).collect(),
            Offer::Shared(library) => self.table.take_shared(library).into_iter().collect(),
            Offer::Lazy(definitions) => {
                let mut ranks = Ranks::default();
                for (name, member) in definitions {
                    self.enter(name, Owner::Lazy(member), None, &mut ranks);
                }
                return;
            }
        };
        let mut ranks = Ranks::default();
        for index in units {
            let unit = self.table.units[index];
            for symbol in unit.elf.symbols().filter(|s| s.is_defined() && !s.versioned) {
                let rank = Rank::of(&symbol, unit.is_shared());
                self.enter(symbol.name, Owner::Unit(index), Some(rank), &mut ranks);
            }
        }
    }

    fn enter(&mut self, name: &'a [u8], owner: Owner, rank: Option<Rank>, ranks: &mut Ranks<'a>) {
        let Some(leader) = self.leaders.get_mut(name) else {
            self.leaders.insert(name, (owner, rank));
            return;
        };
        let leading = *leader.1.get_or_insert_with(|| ranks.of(leader.0, name, self.table));
        if rank.is_some() || leading > Rank::OptionalStrong {
            let rank = rank.unwrap_or_else(|| ranks.of(owner, name, self.table));
            if rank < leading {
                *leader = (owner, Some(rank));
            }
        }
    }

    fn reach(&mut self, linker: &Linker) {
        let units = 0..self.table.units.len();
        let mut pending: Vec<_> = units.filter(|&unit| self.table.units[unit].kept).collect();
        let mut roots = super::matching_globs(self.table, self.leaders.keys().copied());
        roots.extend(self.table.slots.keys());
        roots.extend(self.table.entry_symbol());
        for name in roots {
            pending.extend(self.wake(name, true));
        }
        while let Some(index) = pending.pop() {
            let unit = self.table.units[index];
            for symbol in unit.elf.symbols() {
                let woken = match symbol.presence {
                    Presence::Defined => None,
                    Presence::Common => self.wake_for_common(symbol.name),
                    _ if unit.is_shared() && symbol.weak => None,
                    _ if unit.is_shared() => self.wake(symbol.name, false),
                    _ if symbol.weak => self.wake_for_weak(symbol.name, linker),
                    _ => self.wake(self.table.meaning(symbol.name), true),
                };
                pending.extend(woken);
            }
        }
    }

    /// Brings the leader for `name` into the link, and returns it if it was not in yet.
    fn wake(&mut self, name: &'a [u8], shared_too: bool) -> Option<usize> {
        match self.leaders.get(name)?.0 {
            Owner::Lazy(member) => self.table.take(member, Some(name)),
            Owner::Unit(unit) if shared_too => {
                (!std::mem::replace(&mut self.table.units[unit].kept, true)).then_some(unit)
            }
            Owner::Unit(_) => None,
        }
    }

    fn wake_for_common(&mut self, name: &'a [u8]) -> Option<usize> {
        let (owner, rank) = *self.leaders.get(name)?;
        let rank = rank.unwrap_or_else(|| Ranks::default().of(owner, name, self.table));
        (rank < Rank::Common).then(|| self.wake(name, true))?
    }

    /// From version 2 on, a weak reference keeps a shared library.
    fn wake_for_weak(&mut self, name: &'a [u8], linker: &Linker) -> Option<usize> {
        let dropped = matches!(self.leaders.get(name)?.0, Owner::Unit(u) if !self.table.units[u].kept);
        (dropped && linker.major_version() >= 2).then(|| self.wake(name, true))?
    }
}

/// The ranks of members' definitions, each member read once.
#[derive(Default)]
struct Ranks<'a>(HashMap<Candidate, HashMap<&'a [u8], Rank>>);

impl<'a> Ranks<'a> {
    fn of(&mut self, owner: Owner, name: &[u8], table: &Table<'a, '_>) -> Rank {
        let Owner::Lazy(member) = owner else {
            return Rank::OptionalStrong;
        };
        let ranks = self.0.entry(member).or_insert_with(|| {
            let definitions = table.peek(member).filter(Symbol::is_defined);
            definitions.map(|symbol| (symbol.name, Rank::of(&symbol, true))).collect()
        });
        ranks.get(name).copied().unwrap_or(Rank::OptionalStrong)
    }
}
