//! The duties that the model can check, by comparing a link before and after a repair.
//!
//! The comparison makes one pass over the symbols, and reads only the objects that are new.

use super::{Breach, Kind};
use crate::base::text::{base_name, demangle, starts_with_any};
use crate::base::{Diagnostic, Severity};
use crate::cmdline::LdOption;
use crate::device::libraries::{self, is_registration_symbol};
use crate::device::module::{MODULE_IDS, WRAPPERS, is_device_runtime, module_ids};
use crate::device::objects::properties::features_of;
use crate::device::traits::Trait;
use crate::formats::Symbol;
use crate::formats::names::is_system_file;
use crate::host::Target;
use crate::resolve::{InputFile, Process, Resolution, Strength, SymbolState};
use foldhash::{HashMap, HashSet};
use object::LittleEndian as LE;
use object::elf::SHF_GROUP;
use std::path::Path;

/// What the changes of one repair owe, and what they may do on purpose.
#[derive(Default)]
pub(crate) struct Duties<'a> {
    pub(super) kinds: Vec<Kind>,
    /// The files and members whose symbols may come from elsewhere.
    pub(super) replaced: HashSet<(&'a Path, Option<u64>)>,
    pub(super) mended: HashSet<&'a [u8]>,
    /// One that was plain before the change was made.
    pub(super) breach: Option<Breach>,
}

/// A symbol, and the harm that is done to it.
type Harm<'a> = (&'a [u8], Breach);

impl<'a> Duties<'a> {
    pub(super) fn of(kind: Kind) -> Self {
        Self { kinds: vec![kind], ..Self::default() }
    }

    pub(super) fn join(&mut self, other: Self) {
        self.kinds.extend(other.kinds);
        self.replaced.extend(other.replaced);
        self.mended.extend(other.mended);
        self.breach = self.breach.take().or(other.breach);
    }

    /// What the output may lose on purpose.
    pub(crate) fn changed_traits(&self) -> impl Iterator<Item = Trait> {
        self.kinds.iter().flat_map(|kind| kind.changes()).copied()
    }

    /// Checks that every symbol keeps its one definition.
    pub(crate) fn check(&self, before: &Resolution<'a>, after: &Resolution<'a>) -> Result<(), Breach> {
        if let Some(breach) = &self.breach {
            return Err(breach.clone());
        }
        // With an input missing the link fails, and its bindings are not those that the line means.
        let is_partial = |link: &Resolution| !link.inputs.missing.is_empty() || !link.inputs.unreadable.is_empty();
        let keeps_symbols =
            |kind: &Kind| matches!(kind, Kind::AddRunPath | Kind::RemoveRunPath | Kind::SetOption | Kind::Shrink);
        if is_partial(before) || is_partial(after) || self.kinds.iter().all(keeps_symbols) {
            return Ok(());
        }
        let mut comparison = Comparison {
            duties: self,
            before,
            after,
            is_replaced: before.units.iter().map(|unit| self.replaces(unit)).collect(),
            with_modules: after
                .objects()
                .filter(|(_, unit)| unit.elf.section(MODULE_IDS).is_some())
                .map(|(_, unit)| unit.source.place().0)
                .collect(),
            interchangeable: HashMap::default(),
        };
        let harm = comparison.rebound().or_else(|| comparison.duplicated()).or_else(|| comparison.interposed());
        harm.map_or(Ok(()), |(_, breach)| Err(breach))
    }

    fn replaces(&self, unit: &InputFile<'a>) -> bool {
        let (file, member) = unit.source.place();
        self.replaced.contains(&(file, None)) || self.replaced.contains(&(file, member))
    }
}

/// The note for a repair that needs an archive member without the GNU properties of all other objects.
/// NVIDIA's archives have none, so a link mended by hand loses them too.
pub(crate) fn forced_loss_of_properties(before: &Resolution, after: &Resolution) -> Option<Diagnostic> {
    let machine_code = before.objects().filter(|(_, unit)| !unit.elf.is_lto());
    let common = machine_code.map(|(_, unit)| features_of(unit.elf)).reduce(|a, b| a & b).filter(|&bits| bits != 0)?;
    // cudald may have taken the device runtime out of its archive.
    let is_member = |unit: &InputFile| {
        unit.source.member.is_some() || module_ids(unit.elf).0.iter().any(|id| is_device_runtime(id))
    };
    let mut members = after.objects().map(|(_, unit)| unit).filter(|it| is_member(it) && !it.elf.is_lto());
    let member = members.find(|unit| common & !features_of(unit.elf) != 0)?.source.label();
    let features = if after.target() == Target::X86_64 { "IBT and SHSTK" } else { "BTI and PAC" };
    Some(Diagnostic::new(Severity::Note, format!("the output needs {member}, and so is not marked for {features}")))
}

struct Comparison<'c, 'a> {
    duties: &'c Duties<'a>,
    before: &'c Resolution<'a>,
    after: &'c Resolution<'a>,
    /// For each unit of `before`.
    is_replaced: Vec<bool>,
    /// The files from which `after` takes a module.
    with_modules: HashSet<&'a Path>,
    /// For some units of `after`, the definitions of which any copy will do.
    interchangeable: HashMap<usize, HashSet<&'a [u8]>>,
}

impl<'a> Comparison<'_, 'a> {
    /// The first symbol by name that loses its definition, or gets another.
    fn rebound(&mut self) -> Option<Harm<'a>> {
        let harms = self.before.symbols().filter_map(|(name, state)| Some((name, self.rebinding(name, state)?)));
        harms.min_by_key(|&(name, _)| name)
    }

    fn rebinding(&mut self, name: &'a [u8], state: &SymbolState) -> Option<Breach> {
        let (index, strength) = state.definition?;
        // An object may use its own definitions, which the model does not record.
        if strength == Strength::Shared && state.users.is_none() && !state.weakly_used {
            return None;
        }
        let (old, now) = (&self.before.units[index as usize], self.after.symbol(name));
        let new = now.definition.map(|(index, strength)| (index as usize, &self.after.units[index as usize], strength));
        if new.is_some_and(|(_, new, _)| new.source.is(&old.source)) || self.is_mended(name) {
            return None;
        }
        let Some((new_index, new, new_strength)) = new else {
            let was_always_there = strength == Strength::Strong && old.cause.is_none();
            let is_missed = !now.assigned && (now.users.is_some() || was_always_there);
            return is_missed.then(|| Breach(format!("lose {} of {}", demangle(name), old.source.label())));
        };
        let is_nvidias = |unit: &InputFile| libraries::of_input(unit.source.file, self.before.store).is_some();
        let is_systems = |unit: &InputFile| is_part_of_system(base_name(unit.source.file.name()));
        let is_harmless = self.is_replaced[index as usize]
            || strength == Strength::Common
            || strength == Strength::Weak && is_nvidias(old)
            // nvcc gives every object the same weak tables.
            || strength == Strength::Weak && new_strength == Strength::Weak && old.elf.section(WRAPPERS).is_some()
            || old.source.member.is_some() && old.source.data == new.source.data
            || is_systems(old) && (is_systems(new) || is_nvidias(new))
            // A device link needs its modules in the output, even if a shared library holds copies.
            || old.is_shared() && self.with_modules.contains(new.source.place().0)
            || self.is_interchangeable(new_index, name);
        let (old, new) = (&old.source, &new.source);
        (!is_harmless)
            .then(|| Breach(format!("take {} from {} instead of {}", demangle(name), new.label(), old.label())))
    }

    /// Which modules a device link covers is the business of the rules for device links.
    fn is_mended(&self, name: &[u8]) -> bool {
        self.duties.mended.contains(name) || is_registration_symbol(name)
    }

    fn is_interchangeable(&mut self, unit: usize, name: &[u8]) -> bool {
        let elf = self.after.units[unit].elf;
        let is_in_group = |symbol: &Symbol| {
            let section = symbol.section.and_then(|index| elf.section_at(index));
            section.is_some_and(|section| section.header.sh_flags.get(LE) & u64::from(SHF_GROUP) != 0)
        };
        let find = || elf.symbols().filter(|it| is_inline(it) || is_in_group(it)).map(|it| it.name).collect();
        self.interchangeable.entry(unit).or_insert_with(find).contains(name)
    }

    /// A symbol that a new object defines although one that stays does.
    fn duplicated(&mut self) -> Option<Harm<'a>> {
        let (before, after) = (self.before, self.after);
        let known: HashSet<_> = before.objects().map(|(_, unit)| unit.source.place()).collect();
        let staying: HashSet<_> = after.objects().map(|(_, unit)| unit.source.place()).collect();
        let new = after.objects().filter(|(_, unit)| !known.contains(&unit.source.place()));
        let mut definitions = new.flat_map(|(index, unit)| {
            let is_strong = |symbol: &Symbol| symbol.is_defined() && Strength::of(symbol, false) == Strength::Strong;
            unit.elf.symbols().filter(is_strong).map(move |symbol| (index, unit, symbol.name))
        });
        let harm = definitions.find_map(|(index, new, name)| {
            let (old_index, Strength::Strong) = before.symbol(name).definition? else { return None };
            let old = &before.units[old_index as usize].source;
            if !staying.contains(&old.place()) || self.is_interchangeable(index, name) {
                return None;
            }
            let symbol = demangle(name);
            Some((name, Breach(format!("define {symbol} twice, in {} and in {}", old.label(), new.source.label()))))
        })?;
        let first_wins = after.line.uses(&[LdOption::AllowMultipleDefinition]).next().is_some();
        (!first_wins).then_some(harm)
    }

    /// A symbol that a shared library uses, and that the loader would now find in a new dependency first.
    fn interposed(&self) -> Option<Harm<'a>> {
        let known: HashSet<_> = self.before.kept_libraries().map(InputFile::soname).collect();
        let is_new = |library: &&InputFile| !known.contains(library.soname()) && !is_part_of_system(library.soname());
        let exports = self.after.kept_libraries().filter(is_new).flat_map(|library| library.elf.symbols());
        let offered: HashSet<_> = exports.filter(|it| it.is_defined() && !is_inline(it)).map(|it| it.name).collect();
        if offered.is_empty() {
            return None;
        }
        let is_in_output = |name| self.after.definer(name).is_some_and(|unit| !self.after.units[unit].is_shared());
        let references = self.before.process().libraries.iter().flat_map(|library| library.elf.symbols());
        let references = references.filter(|it| !it.is_defined() && !it.versioned && offered.contains(it.name));
        let used: HashSet<_> =
            references.map(|it| it.name).filter(|name| !is_in_output(name) && !self.is_mended(name)).collect();
        if used.is_empty() {
            return None;
        }
        let [old, new] = [self.before, self.after].map(|link| providers(link.process(), &used));
        let harms = old.into_iter().filter_map(|(name, old)| {
            let (old, new) = (&self.before.process().libraries[old], &self.after.process().libraries[*new.get(name)?]);
            let (symbol, new_name, old_name) = (demangle(name), new.label(), old.label());
            (old.soname() != new.soname())
                .then(|| (name, Breach(format!("make the loader take {symbol} from {new_name} instead of {old_name}"))))
        });
        harms.min_by_key(|&(name, _)| name)
    }
}

/// Whether the file belongs to the C library or the compiler, whose parts agree on the symbols that they share.
fn is_part_of_system(name: &[u8]) -> bool {
    is_system_file(name)
        || starts_with_any(name, "libc_nonshared. libpthread_nonshared. libm-2. libmvec. libstdc++_nonshared.")
}

/// Whether it is an inline function or a template of C++, whose copies are all alike.
fn is_inline(symbol: &Symbol) -> bool {
    symbol.weak && symbol.name.starts_with(b"_Z")
}

/// For each of `names`, the first library of `process` that defines it.
fn providers<'a>(process: &Process<'a>, names: &HashSet<&[u8]>) -> HashMap<&'a [u8], usize> {
    let mut providers = HashMap::default();
    for (index, library) in process.libraries.iter().enumerate() {
        for symbol in library.elf.symbols().filter(|it| it.is_defined() && names.contains(it.name)) {
            providers.entry(symbol.name).or_insert(index);
        }
    }
    providers
}
