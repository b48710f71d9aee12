//! Which modules a new device link takes. They must be exactly those in the output that no
//! sound device link covers, and each one that device code pulls in may pull in more.

use super::fit::{self, Misfit};
use super::{claim, explain};
use crate::base::Diagnostic;
use crate::base::text::demangle;
use crate::device::Module;
use crate::device::libraries::{REGISTER_PREFIX, WRAPPER_PREFIX, is_registration_symbol};
use crate::device::module::{LINKED_CODE, fatbins_in, is_device_runtime, module_ids};
use crate::device::pull::{Spare, pull};
use crate::device::symbols::{Names, is_built_in};
use crate::facts::Context;
use crate::facts::survey::{DeviceLink, Survey, spare_modules};
use crate::formats::{Source, Symbol};
use crate::plan::DeviceLinkFailure;
use crate::resolve::{Resolution, Variation};
use foldhash::HashSet;

/// The outcome of the selection.
#[derive(Default)]
pub(super) struct Selection<'a> {
    pub modules: Vec<Module<'a>>,
    pub replaced: Vec<Misfit<'a>>,
    /// The members that only device code needs.
    pub device_only: Vec<Module<'a>>,
    /// Whether the device link may take modules over from libraries.
    may_claim: bool,
}

/// `replaced` are device links that have to go in any case.
pub(super) fn select<'a>(context: &Context<'a, '_>, replaced: Vec<Misfit<'a>>) -> Result<Selection<'a>, Diagnostic> {
    let mut selection = Selection { replaced, may_claim: claim::is_possible(context), ..Selection::default() };
    if selection.replaced.is_empty() && !selection.advance(context.link, context.survey(), context.failures)? {
        return Ok(selection);
    }
    loop {
        // The members that a replaced device link has pulled stay in the output.
        let covered = selection.replaced.iter().flat_map(|(it, _)| context.survey().modules_of(it));
        let staying = covered.filter(|module| !is_device_runtime(module.id));
        let link = context.link.vary(&Variation {
            wanted: staying.chain(&selection.device_only).map(|module| module.wrapper).collect(),
            without: selection.replaced.iter().filter_map(|(it, _)| own_object(it)).collect(),
        })?;
        if !selection.advance(&link, &Survey::of(&link), context.failures)? {
            return Ok(selection);
        }
    }
}

/// The object of a device link, unless `ld -r` has merged other code into it.
pub(super) fn own_object<'a>(link: &DeviceLink<'a>) -> Option<Source<'a>> {
    let elf = link.unit.elf;
    let is_foreign = |symbol: Symbol| symbol.is_defined() && !symbol.weak && !is_registration_symbol(symbol.name);
    let is_merged = !module_ids(elf).0.is_empty()
        || fatbins_in(elf, LINKED_CODE).count() > link.fatbins.len()
        || elf.symbols().any(is_foreign);
    (!is_merged).then_some(link.unit.source)
}

/// Whether the user supplies the registration function of the module `id`, as a test that needs no GPU may.
fn is_registered_by_user(link: &Resolution, survey: &Survey, id: &[u8]) -> bool {
    let name = [REGISTER_PREFIX, id].concat();
    let is_own = |unit: usize| match link.units[unit].is_shared() {
        true => survey.libraries.iter().all(|library| !library.covers.contains(id)),
        false => survey.links.iter().all(|existing| !existing.covers.contains(id)),
    };
    link.symbol(&name).assigned || link.definer(&name).is_some_and(is_own)
}

/// The device symbols that `module` needs, as read from it or as nvlink has reported.
pub(super) fn needs_of<'m>(module: &'m Module, failures: &'m [DeviceLinkFailure]) -> impl Iterator<Item = &'m Vec<u8>> {
    let reported = failures.iter().flat_map(|failure| &failure.undefined).filter(|(_, user)| match user {
        Some(user) => user == module.id,
        // Under LTO, nvlink cannot say whose reference it is.
        None => module.fatbin.smallest_readable().is_none(),
    });
    let all = module.symbols().undefined.iter().chain(reported.map(|(symbol, _)| symbol));
    all.filter(|symbol| !is_built_in(symbol))
}

impl<'a> Selection<'a> {
    /// Takes one step, and tells whether it changed what the host link would pull.
    fn advance(
        &mut self,
        link: &Resolution<'a>,
        survey: &Survey<'a>,
        failures: &[DeviceLinkFailure],
    ) -> Result<bool, Diagnostic> {
        let mut sound = Vec::new();
        let replaced = self.replaced.len();
        for existing in &survey.links {
            if self.replaced.iter().any(|(it, _)| it.unit.source.is(&existing.unit.source)) {
                continue;
            }
            match fit::misfit(existing, survey, link) {
                Some(reason) => self.replaced.push((existing.clone(), reason)),
                None => sound.push(existing),
            }
        }
        if self.replaced.len() > replaced {
            return Ok(true);
        }
        self.modules = self.uncovered(link, survey, &sound)?;
        if self.modules.is_empty() {
            return Ok(false);
        }
        let mut spare = spare_modules(link, survey);
        spare.retain(|module| !is_device_runtime(module.id));
        // A shared library leaves that to the final link, as it would without cudald.
        if self.may_claim && (!link.line.options.shared || !self.replaced.is_empty()) {
            spare.extend(claim::claimable_modules(link, survey));
        }
        if sound.is_empty() && spare.is_empty() {
            return Ok(false);
        }
        let (unique, wanted) = self.device_symbols(failures);
        for existing in sound {
            let symbols = existing.covers.iter().filter_map(|id| survey.module(id)).map(Module::symbols);
            let mut defined = symbols.flat_map(|it| it.unique.iter().chain(it.shareable.intersection(&wanted)));
            if let Some(symbol) = defined.find(|it| wanted.contains(*it) || unique.contains(*it)) {
                let reason = format!("holds {}, which new device code uses", demangle(symbol));
                self.replaced.push((existing.clone(), reason));
                return Ok(true);
            }
        }
        Ok(self.pull(wanted, spare, failures))
    }

    /// The variables and functions that the modules own, and the symbols that they lack.
    fn device_symbols(&self, failures: &[DeviceLinkFailure]) -> (HashSet<Vec<u8>>, Names) {
        let symbols = || self.modules.iter().map(Module::symbols);
        let unique: HashSet<_> = symbols().flat_map(|it| &it.unique).cloned().collect();
        let shareable: HashSet<_> = symbols().flat_map(|it| &it.shareable).collect();
        let needs = self.modules.iter().flat_map(|module| needs_of(module, failures));
        let wanted = needs.filter(|it| !unique.contains(*it) && !shareable.contains(it)).cloned().collect();
        (unique, wanted)
    }

    /// Takes the first spare module that defines each wanted symbol, and so on for theirs.
    fn pull(&mut self, wanted: Names, spare: Vec<Module<'a>>, failures: &[DeviceLinkFailure]) -> bool {
        if wanted.is_empty() {
            return false;
        }
        let mut ids: HashSet<_> = self.modules.iter().map(|module| module.id).collect();
        let candidates = spare.iter().map(|module| Spare {
            symbols: module.symbols(),
            needs: needs_of(module, failures).collect(),
            together: (!module.elf.is_relocatable()).then_some(module.source),
        });
        let pulled = pull(&wanted, self.modules.iter().map(Module::symbols), &Vec::from_iter(candidates));
        let before = self.device_only.len();
        self.device_only.extend(pulled.into_iter().map(|index| spare[index].clone()).filter(|it| ids.insert(it.id)));
        self.device_only.len() > before
    }

    fn uncovered(
        &self,
        link: &Resolution<'a>,
        survey: &Survey<'a>,
        sound: &[&DeviceLink<'a>],
    ) -> Result<Vec<Module<'a>>, Diagnostic> {
        let mut covered: HashSet<_> = sound.iter().flat_map(|it| &it.covers).copied().collect();
        // A library's device link covers a module of this link only if it has no copy of it.
        covered.extend(survey.libraries.iter().flat_map(|it| it.exports.difference(&it.holds)));
        let is_left_to_nvlink = |module: &Module| {
            let cause = link.definer(module.wrapper).and_then(|unit| link.units[unit].cause);
            is_device_runtime(module.id) && cause.is_some_and(|it| it.starts_with(WRAPPER_PREFIX))
        };
        let mut modules = survey.modules.clone();
        modules.extend(self.device_only.iter().filter(|it| survey.module(it.id).is_none()).cloned());
        let wrapped = link.line.options.wrapped.iter().filter_map(|name| name.strip_prefix(REGISTER_PREFIX));
        let calls_original = |id: &[u8]| link.symbol(&[REGISTER_PREFIX, id].concat()).users.is_some();
        let wrapped: HashSet<_> = wrapped.filter(|id| !calls_original(id)).collect();
        let is_users = |id: &[u8]| wrapped.contains(id) || is_registered_by_user(link, survey, id);
        modules.retain(|module| !covered.contains(module.id) && !is_left_to_nvlink(module) && !is_users(module.id));

        covered.extend(survey.libraries.iter().flat_map(|library| &library.exports));
        let was_covered = |id: &[u8]| self.replaced.iter().any(|(it, _)| it.exports.contains(id));
        for (participant, library) in survey.libraries.iter().zip(&link.process().libraries) {
            // A shared library may leave its own libraries to the program's link.
            let orphans = participant.imports.iter().filter(|id| !link.line.options.shared || was_covered(id));
            let orphans: Vec<_> = orphans
                .filter(|id| !covered.contains(**id) || survey.module(id).is_some() && participant.exports.is_empty())
                .filter(|id| !is_users(id))
                .collect();
            if orphans.is_empty() {
                continue;
            }
            let exported = Module::all_in(Source::whole(library.file), library.elf)?;
            let mut exported: foldhash::HashMap<_, _> =
                exported.into_iter().map(|module| (module.id, module)).collect();
            for id in orphans {
                modules.push(exported.remove(id).ok_or_else(|| explain::hidden_module(library, id))?);
            }
        }
        modules.sort_by_key(|module| module.id);
        match modules.windows(2).find(|pair| pair[0].id == pair[1].id) {
            Some(pair) => Err(explain::clashing_ids(&pair[0], &pair[1])),
            None => Ok(modules),
        }
    }
}
