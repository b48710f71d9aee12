//! Proof before repair: what the model of a link cannot tell, and what real links have shown.

use super::Context;
use super::needs::{self, Need};
use crate::cmdline::{Flavor, Item};
use crate::device::libraries::{REGISTER_PREFIX, is_registration_symbol};
use crate::device::module::{WRAPPERS, module_ids};
use crate::formats::Elf;
use crate::plan::{DeviceLinkFailure, Doubt};
use crate::resolve::{Resolution, SymbolState};
use foldhash::{HashMap, HashSet};
use object::LittleEndian as LE;
use object::elf::{SHF_ALLOC, SHF_EXCLUDE, SHF_GROUP};
use std::cell::LazyCell;
use std::ffi::OsString;

/// What the real tools have shown about one link so far.
#[derive(Clone, Default)]
pub(crate) struct Trials {
    /// The device links that failed, oldest first.
    pub device_links: Vec<DeviceLinkFailure>,
    pub links: Vec<TriedLink>,
    /// Symbols that a link has done without.
    pub dismissed: HashSet<Vec<u8>>,
    /// The link is broken as given, so from here on the model's word is enough.
    pub is_broken: bool,
    /// No link may run, so every doubt counts as a fault. For the dry run.
    pub assumes_the_worst: bool,
    /// The linker may be none of those that the model knows.
    pub distrusts_model: bool,
}

/// A line that the linker has run.
#[derive(Clone)]
pub(crate) struct TriedLink {
    pub line: Vec<OsString>,
    /// The linker's messages, if it failed.
    pub failure: Option<String>,
    /// The symbols that the loader would miss in the output and its libraries.
    pub unresolved: HashSet<Vec<u8>>,
    /// There is an output, and each module of its process registers.
    pub registers: bool,
}

/// The needs of a link, by how well they are proved.
pub(super) struct Needs<'a> {
    pub certain: Vec<Need<'a>>,
    doubtful: Vec<&'a [u8]>,
}

impl<'a, 'r> Context<'a, 'r> {
    /// The linker's messages, if it fails on this very line. If it has not run yet, cudald runs it
    /// and plans again. A dry run gets an empty text.
    pub(crate) fn failure(&self, doubt: Doubt) -> Option<&'r str> {
        self.tried(doubt).map_or(self.trials.assumes_the_worst.then_some(""), |tried| tried.failure.as_deref())
    }

    /// Whether the linker leaves `symbol` for the loader to miss. It is asked as by [`Self::failure`].
    pub(crate) fn leaves_undefined(&self, symbol: &[u8], doubt: Doubt) -> bool {
        self.tried(doubt).map_or(self.trials.assumes_the_worst, |tried| tried.unresolved.contains(symbol))
    }

    /// Whether a fault of registration that the model sees is proved. Unless it is certain, the
    /// linker is asked as by [`Self::failure`].
    pub(crate) fn fails_to_register(&self) -> bool {
        self.is_registration_certain()
            || self.tried(Doubt::Registration).map_or(self.trials.assumes_the_worst, |tried| !tried.registers)
    }

    /// Whether a repair of registration may go ahead. A line that is changed anyway needs no proof.
    /// Nor does a broken one, unless its output has shown that the fault lies elsewhere.
    pub(crate) fn may_mend_registration(&self) -> bool {
        let is_suspect = self.trials.is_broken && !self.trial().is_some_and(|tried| tried.registers);
        is_suspect || self.original != self.link.line.args || self.fails_to_register()
    }

    /// The linker's run of this very line, if there has been one.
    fn trial(&self) -> Option<&'r TriedLink> {
        self.trials.links.iter().find(|tried| tried.line == self.link.line.args)
    }

    fn tried(&self, doubt: Doubt) -> Option<&'r TriedLink> {
        let tried = self.trial();
        if tried.is_none() {
            self.question.set(Some(doubt));
        }
        tried
    }

    /// Whether the model knows every module and device link of the output, or one module that is
    /// surely there lacks its device link. Nothing removes a module's constructor.
    fn is_registration_certain(&self) -> bool {
        let (link, knows_members) = (self.link, knows_members(self.link));
        let is_surely_taken = |index: u32| {
            let unit = &link.units[index as usize];
            // lld ignores gcc's plugin, and may make a sound output without the object's code.
            knows_members || unit.cause.is_none() && !(link.line.flavor == Flavor::Lld && unit.elf.is_gcc_lto())
        };
        knows_members && !link.line.options.gc_sections
            || link.symbols().any(|(name, state)| {
                let is_open = state.definition.is_none() && !state.assigned && name.starts_with(REGISTER_PREFIX);
                is_open && state.users.is_some_and(|(first, _)| is_surely_taken(first))
            })
    }

    /// What a rule has asked [`Self::failure`] in vain.
    pub(crate) fn open_question(&self) -> Option<Doubt> {
        self.question.take()
    }

    /// The unresolved symbols that [`Self::needs`] leaves out for want of proof.
    pub(crate) fn doubtful_needs(&self) -> &[&'a [u8]] {
        &self.sorted_needs().doubtful
    }

    pub(super) fn sorted_needs(&self) -> &Needs<'a> {
        self.needs.get_or_init(|| {
            let trials = self.trials;
            let has_script = self.link.line.entries.iter().any(|entry| matches!(entry.item, Item::Script(_)));
            let drops_sections = self.link.line.options.gc_sections || has_script;
            // A linker that may leave a program's symbol undefined can bind it to address zero.
            let may_bind_to_zero = self.link.line.options.ignore_unresolved && !self.link.line.options.shared;
            let mut firm = HashMap::default();
            let knows_members = LazyCell::new(|| knows_members(self.link));
            let merged = LazyCell::new(|| merged_references(self.link));
            let all = needs::find(self.link).into_iter().filter(|need| !trials.dismissed.contains(need.symbol));
            let (certain, doubtful): (Vec<_>, Vec<_>) = all.partition(|need| {
                let is_firm = || firm_references(need.user.data, drops_sections);
                trials.is_broken
                    || trials.assumes_the_worst
                    || need.user.file.is_artifact() && need.user.member.is_none() && is_device_link(need.user.data)
                    || !trials.distrusts_model
                        && !may_bind_to_zero
                        && is_plain(need)
                        && *knows_members
                        && !merged.contains(need.symbol)
                        && firm.entry(need.user.data.as_ptr()).or_insert_with(is_firm).contains(need.symbol)
            });
            Needs { certain, doubtful: doubtful.into_iter().map(|need| need.symbol).collect() }
        })
    }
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
    fn a_reference_is_doubtful_where_the_linker_may_drop_its_section() {
        let machine =
            FakeMachine::default().file("a.o", Binary::object().needs("cudaFree")).file("s.ld", "SECTIONS { }");
        let counts =
            |line| machine.with_context(line, |context| (context.needs().len(), context.doubtful_needs().len()));
        assert_eq!(["a.o", "a.o -T s.ld"].map(counts), [(1, 0), (0, 1)]);
    }
}
