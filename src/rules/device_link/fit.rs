//! Whether a device link that is on the line suits the link.

use crate::base::text::list;
use crate::device::libraries::WRAPPER_PREFIX;
use crate::device::module::is_device_runtime;
use crate::device::registration::module_name;
use crate::facts::survey::{DeviceLink, Survey};
use crate::resolve::Resolution;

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
    let targets = existing.fatbins.iter().flat_map(|fatbin| fatbin.sass_archs());
    // An `ld -r` output may hold several, and then which covers what is not known.
    let targets: Vec<_> = targets.filter(|_| existing.fatbins.len() == 1).collect();
    existing.covers.iter().filter_map(|id| survey.module(id)).find_map(|module| {
        if let Some(other) = others().find(|other| other.covers.contains(module.id)) {
            return Some(format!("covers {}, as does {}", module.label(), other.unit.source.label()));
        }
        // A build may well give each module only some of the targets. And nvlink overlooks suffixes.
        if !targets.is_empty() && !targets.iter().any(|target| module.serves(target.as_gpu())) && !module.is_empty() {
            return Some(format!("was made for {}, but {}", list(&targets), module.inventory()));
        }
        let mut libraries = survey.libraries.iter().zip(&link.process().libraries);
        let (_, library) = libraries.find(|(it, _)| it.imports.contains(module.id))?;
        let is_exported = existing.exports.contains(module.id) && !link.line.options.limits_exports;
        is_exported.then(|| format!("would also get the copy of {} in {}", module.label(), library.label()))
    })
}
