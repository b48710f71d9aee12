//! What the dynamic loader cannot bind once it has found the libraries.

use super::Process;
use crate::formats::Elf;
use crate::formats::exports::{Exports, Reference};
use crate::formats::tables::{self, versions_defined, versions_needed};
use foldhash::HashSet;
use object::LittleEndian as LE;

impl<'a> Process<'a> {
    /// Each symbol version that one of its libraries requires of `soname` and that `provider` lacks, after
    /// the index of that library. The loader only warns of a provider that has no versions at all.
    pub(crate) fn unmet_versions(&self, soname: &[u8], provider: Elf) -> Vec<(usize, &'a [u8])> {
        let defined = versions_defined(provider);
        let mut unmet = Vec::new();
        if defined.is_empty() {
            return unmet;
        }
        for (user, library) in self.libraries.iter().enumerate() {
            let needed = versions_needed(library.elf).into_iter();
            let lacking = needed.filter(|(file, version)| *file == soname && !defined.contains(version));
            unmet.extend(lacking.map(|(_, version)| (user, version)));
        }
        unmet
    }
}

/// The references of `user` that no file of `scope` meets, as `RTLD_NOW` finds them. `scope[own]` is `user`'s.
pub(crate) fn unbound<'a>(user: Elf<'a>, own: usize, scope: &[Exports<'a>]) -> Vec<Reference<'a>> {
    let is_met = |reference: &Reference| {
        scope.iter().enumerate().any(|(index, exports)| index != own && exports.meets(reference))
    };
    let relocations = || user.relocations().flat_map(|(_, table)| table);
    let mut unbound: Vec<_> = scope[own].needs().filter(|reference| !is_met(reference)).collect();
    if !unbound.is_empty() {
        // The loader looks up only what a relocation names.
        let named: HashSet<_> = relocations().map(|entry| entry.r_sym(LE, false) as usize).collect();
        unbound.retain(|reference| named.contains(&reference.index));
    }
    if tables::is_program(user) {
        let strong = tables::copied(user).filter(|&index| user.symbol_at(index).is_some_and(|symbol| !symbol.weak));
        unbound.extend(strong.filter_map(|index| scope[own].reference(index)).filter(|reference| !is_met(reference)));
    }
    unbound
}
