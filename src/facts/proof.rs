//! Which faults the model is certain of, and which premises a trial has to show.

use super::Context;
use super::needs::Need;
use crate::cmdline::{Flavor, Item};
use crate::device::libraries::{REGISTER_PREFIX, is_registration_symbol};
use crate::device::module::{WRAPPERS, module_ids};
use crate::formats::Elf;
use crate::plan::Premise;
use crate::resolve::{Resolution, SymbolState};
use foldhash::{HashMap, HashSet};
use object::LittleEndian as LE;
use object::elf::{SHF_ALLOC, SHF_EXCLUDE, SHF_GROUP};
use std::cell::LazyCell;

impl<'a> Context<'a, '_> {
    /// Whether `premise` holds for this line; `None` until a trial tells.
    pub(crate) fn verdict(&self, premise: &Premise) -> Option<bool> {
        self.seen.verdict(premise, &self.line)
    }

    /// `premise`, unless a trial has refuted it. A rule with several cures uses this to go on to the next.
    pub(crate) fn unless_refuted(&self, premise: Premise) -> Option<Premise> {
        (self.verdict(&premise) != Some(false)).then_some(premise)
    }

    /// The premise of a fault of registration that the model sees.
    pub(crate) fn unregistered(&self) -> Premise {
        // A line that is rewritten anyway gives other bytes in any case.
        if self.line.is_some() || self.is_registration_certain() { Premise::Certain } else { Premise::Unregistered }
    }

    /// Whether the linker surely takes the members that the model does.
    pub(crate) fn knows_members(&self) -> bool {
        self.link.linker().is_certain() && knows_members(self.link)
    }

    /// Whether the model is certain that the linker fails on this line.
    pub(crate) fn is_sure_to_fail(&self) -> bool {
        let (link, options) = (self.link, &self.link.line.options);
        let forbids_undefined = (!options.shared || options.no_undefined) && !options.ignore_unresolved;
        let lacks_device_link = || link.symbols().any(|(name, state)| is_open_registration(name, state));
        let lacks_symbol = || self.needs().iter().any(|need| need.is_certain && !need.of_library);
        !link.inputs.missing.is_empty() || forbids_undefined && (lacks_device_link() || lacks_symbol())
    }

    /// Whether the model knows every module and device link of the output, or one module that is
    /// surely there lacks its device link. Nothing removes a module's constructor.
    fn is_registration_certain(&self) -> bool {
        let (link, knows_members) = (self.link, knows_members(self.link));
        let is_surely_taken = |(index, _): (u32, u32)| {
            let unit = &link.units[index as usize];
            // lld ignores gcc's plugin, and may make a sound output without the object's code.
            knows_members || unit.cause.is_none() && !(link.line.flavor == Flavor::Lld && unit.elf.is_gcc_lto())
        };
        let mut open = link.symbols().filter(|(name, state)| is_open_registration(name, state));
        link.linker().is_certain()
            && (knows_members && !link.line.options.gc_sections
                || open.any(|(_, state)| state.users.is_some_and(is_surely_taken)))
    }

    /// Marks the certain ones among `needs`, and drops those that a trial has refuted.
    pub(super) fn unrefuted(&self, mut needs: Vec<Need<'a>>) -> Vec<Need<'a>> {
        let (link, options) = (self.link, &self.link.line.options);
        let has_script = link.line.entries.iter().any(|entry| matches!(entry.item, Item::Script(_)));
        let drops_sections = options.gc_sections || has_script;
        // A linker that may leave a program's symbol undefined can bind it to address zero.
        let may_bind_to_zero = options.ignore_unresolved && !options.shared;
        let trusts_model = LazyCell::new(|| !may_bind_to_zero && self.knows_members());
        let merged = LazyCell::new(|| merged_references(link));
        let mut firm = HashMap::default();
        needs.retain_mut(|need| {
            let user = need.user;
            let is_of_cudalds_own = user.file.is_artifact() && user.member.is_none() && is_device_link(user.data);
            // A trial for each companion of a static library would take far longer than the link.
            let is_of_companion = self.line.is_some() && !need.of_library && need.user_library().is_some();
            let references = || firm_references(user.data, drops_sections);
            need.is_certain = is_of_cudalds_own
                || is_of_companion
                || is_plain(need)
                    && *trusts_model
                    && !merged.contains(need.symbol)
                    && firm.entry(user.data.as_ptr()).or_insert_with(references).contains(need.symbol);
            self.verdict(&need.premise()) != Some(false)
        });
        needs
    }
}

fn is_open_registration(name: &[u8], state: &SymbolState) -> bool {
    name.starts_with(REGISTER_PREFIX) && state.users.is_some() && state.definition.is_none() && !state.assigned
}

/// Whether the model takes the same members as the linker. LTO may drop the reference that pulls one,
/// and each linker has its own time for looking at `--defsym` and `--export-dynamic-symbol`.
fn knows_members(link: &Resolution) -> bool {
    let pulls_to_export = link.line.flavor == Flavor::Gold && link.line.options.export_dynamic;
    link.line.options.assignments.is_empty() && !pulls_to_export && link.objects().all(|(_, unit)| !unit.elf.is_lto())
}

/// Whether it is an object's reference, without a version. The model does not match versions, and
/// the linkers differ in which libraries they keep, and in what they export to them.
fn is_plain(need: &Need) -> bool {
    !need.of_library && !need.symbol.contains(&b'@')
}

/// The names whose plain references may become one with others, which the loader finds or does
/// without. lld and mold merge them with versioned ones, and mold with weak ones too.
fn merged_references<'a>(link: &Resolution<'a>) -> HashSet<&'a [u8]> {
    let plain_name = |(name, state): (&'a [u8], &SymbolState)| match memchr::memchr(b'@', name) {
        Some(at) => state.users.is_some().then(|| &name[..at]),
        None => (state.weakly_used && link.line.flavor == Flavor::Mold).then_some(name),
    };
    link.symbols().filter_map(plain_name).collect()
}

/// Whether it is a device link, all of whose references are needed once a module calls it.
fn is_device_link(data: &[u8]) -> bool {
    Elf::parse(data).is_some_and(|elf| !module_ids(elf).1.is_empty())
}

/// The symbols that an object refers to in a way that no linker removes. LTO may remove any
/// reference, and so may the choice of another file's COMDAT group. Section collection, or a script's
/// `/DISCARD/`, may remove all but those by which nvcc's constructors register.
fn firm_references(data: &[u8], drops_sections: bool) -> HashSet<&[u8]> {
    let Some(elf) = Elf::parse(data).filter(|elf| !elf.is_lto()) else { return HashSet::default() };
    let stays = |section: usize| {
        elf.section_at(section).is_some_and(|section| {
            let flags = section.header.sh_flags.get(LE) & u64::from(SHF_ALLOC | SHF_GROUP | SHF_EXCLUDE);
            flags == u64::from(SHF_ALLOC) && !section.name.starts_with(b".gnu.linkonce.")
        })
    };
    let relocations = elf.relocations().filter(|&(section, _)| stays(section)).flat_map(|(_, list)| list);
    let mut indices: Vec<_> = relocations.map(|relocation| relocation.r_sym(LE, false) as usize).collect();
    indices.sort_unstable();
    indices.dedup();
    let registers = |name: &[u8]| name == b"__cudaRegisterFatBinary" || is_registration_symbol(name);
    let names = indices.into_iter().filter_map(|index| elf.symbol_at(index)).map(|symbol| symbol.name);
    // A device link has no constructor: it runs only if a module calls it.
    let has_constructor = elf.section(WRAPPERS).is_some() && !is_device_link(data);
    names.filter(|name| !drops_sections || has_constructor && registers(name)).collect()
}

#[cfg(test)]
mod tests {
    use crate::facts::fake::{Binary, FakeMachine};

    #[test]
    fn a_reference_needs_proof_where_the_linker_may_drop_its_section() {
        let machine =
            FakeMachine::default().file("a.o", Binary::object().needs("cudaFree")).file("s.ld", "SECTIONS { }");
        let is_certain = |line| machine.with_context(line, |context| context.needs()[0].is_certain);
        assert_eq!(["a.o", "a.o -T s.ld"].map(is_certain), [true, false]);
    }
}
