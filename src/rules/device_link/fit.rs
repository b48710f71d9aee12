//! Whether a device link that is on the line suits the link.

use super::targets::choice::{carriers, may_have_kernels};
use super::targets::listed_gpus;
use crate::base::Arch;
use crate::base::text::list;
use crate::device::Module;
use crate::device::libraries::{self, WRAPPER_PREFIX};
use crate::device::module::is_device_runtime;
use crate::device::registration::module_name;
use crate::device::shrink::loaded_on;
use crate::facts::Context;
use crate::facts::survey::{DeviceLink, Survey};
use crate::resolve::{Library, Resolution};

/// A device link that has to go, and why. The reason follows "which".
pub(crate) type Misfit<'a> = (DeviceLink<'a>, String);

/// The modules that `existing` covers and that will never register with it.
pub(super) fn absent_modules<'a>(existing: &DeviceLink<'a>, survey: &Survey<'a>, link: &Resolution) -> Vec<&'a [u8]> {
    // It may serve shared libraries that have no device link, or replace one's entirely.
    let served: Vec<_> =
        survey.libraries.iter().filter(|library| library.exports.is_subset(&existing.covers)).collect();
    let is_borrowed =
        |id: &[u8]| existing.exports.contains(id) && served.iter().any(|library| library.imports.contains(id));
    let ids = existing.covers.iter().copied();
    let absent: Vec<_> = ids.filter(|id| survey.module(id).is_none() && !is_borrowed(id)).collect();
    // A library that holds just a device link gets its modules when the program is linked.
    let is_unknown = |id: &&[u8]| survey.libraries.iter().all(|library| !library.holds.contains(id));
    let is_for_later = link.line.options.shared
        && existing.exports.len() == existing.covers.len()
        && existing.covers.iter().all(|id| survey.module(id).is_none_or(|_| is_device_runtime(id)))
        && absent.iter().all(is_unknown);
    // One that no module reports to does nothing, and harms nothing if its references resolve.
    let is_idle = || {
        let is_called = |id: &[u8]| {
            survey.module(id).is_some() || survey.libraries.iter().any(|library| library.imports.contains(id))
        };
        let resolves = |id: &[u8]| link.definer(&[WRAPPER_PREFIX, id].concat()).is_some();
        existing.covers.iter().all(|id| !is_called(id) && resolves(id))
    };
    if absent.is_empty() || is_for_later || is_idle() { Vec::new() } else { absent }
}

/// Why `existing` cannot stay, if it cannot.
pub(super) fn misfit<'a>(existing: &DeviceLink<'a>, survey: &Survey<'a>, link: &Resolution) -> Option<String> {
    if let Some(id) = absent_modules(existing, survey, link).first() {
        return Some(format!("covers {}, which is not in this link", module_name(id)));
    }
    let others = || survey.links.iter().filter(|other| !std::ptr::eq(*other, existing));
    let modules = survey.modules_of(existing);
    let of_one_module = modules.iter().find_map(|module| {
        if let Some(other) = others().find(|other| other.covers.contains(module.id)) {
            return Some(format!("covers {}, as does {}", module.label(), other.unit.source.label()));
        }
        let library = rival(module.id, survey, link)?;
        let is_exported = existing.exports.contains(module.id) && !link.line.options.limits_exports;
        is_exported.then(|| format!("would also get the copy of {} in {}", module.label(), library.label()))
    });
    of_one_module.or_else(|| wrong_architecture(existing, &modules))
}

/// The library that has a copy of the output's module `id`, and would register it with a device link that exports it.
fn rival<'l, 'a>(id: &[u8], survey: &Survey, link: &'l Resolution<'a>) -> Option<&'l Library<'a>> {
    survey.module(id)?;
    let index = survey.libraries.iter().position(|library| library.imports.contains(id))?;
    link.process().libraries.get(index)
}

/// A device link that holds any of its modules' kernels works for those, and so stays.
fn wrong_architecture(existing: &DeviceLink, modules: &[&Module]) -> Option<String> {
    // An `ld -r` output may hold several, and then which covers what is not known.
    let [fatbin] = &existing.fatbins[..] else { return None };
    let targets: Vec<_> = fatbin.sass_archs().collect();
    // nvlink overlooks suffixes.
    let is_in = |it: &Module| it.fatbin.unknown.is_some() || targets.iter().any(|target| it.serves(target.as_gpu()));
    if targets.is_empty() || fatbin.unknown.is_some() {
        return None;
    }
    let module = left_out(modules, is_in)?;
    Some(format!("was made for {}, but {}", list(&targets), module.inventory()))
}

/// One of `modules`, if no kernel of theirs `is_in` a device link. NVIDIA's have code for every
/// architecture, so they count only where there is nothing else.
pub(crate) fn left_out<'m, 'a>(modules: &[&'m Module<'a>], is_in: impl Fn(&Module) -> bool) -> Option<&'m Module<'a>> {
    let is_users = |module: &&Module| libraries::of_file(module.source.file.name()).is_none();
    // Both tests spare most links the reading of every module.
    if modules.iter().all(|it| is_in(it)) || modules.iter().any(|it| is_in(it) && is_users(it) && may_have_kernels(it))
    {
        return None;
    }
    let mut carriers = carriers(modules.iter().copied());
    if carriers.iter().any(is_users) {
        carriers.retain(is_users);
    }
    if carriers.iter().any(|module| is_in(module)) {
        return None;
    }
    carriers.into_iter().min_by_key(|module| module.label())
}

/// The user's device links that lack a GPU of `CUDALD_ARCH`, for which only another device link can make code.
/// That is so for LTO IR, which the driver does not link.
pub(super) fn without_listed_gpus<'a>(context: &Context<'a, '_>) -> Vec<Misfit<'a>> {
    let survey = context.survey();
    let misfit = |existing: &DeviceLink<'a>| {
        let is_lacking = |&&gpu: &&Arch| {
            let modules = || survey.modules_of(existing).into_iter();
            !existing.has_cubin_for(gpu)
                && modules().any(|module| loaded_on(&module.fatbin, gpu).is_none() && !module.is_empty())
                && modules().all(|module| module.serves(gpu.as_gpu()) || module.is_empty())
        };
        let gpu = listed_gpus(context).iter().find(is_lacking)?;
        Some((existing.clone(), format!("lacks {gpu} of CUDALD_ARCH")))
    };
    let is_known = |link: &&DeviceLink| link.fatbins.iter().all(|fatbin| fatbin.unknown.is_none());
    survey.links.iter().filter(|link| !link.is_added()).filter(is_known).filter_map(misfit).collect()
}
