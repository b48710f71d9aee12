//! The architectures and the toolkit of a device link.

use super::select::needs_of;
use super::{by_name, explain};
use crate::base::{Arch, Diagnostic, Version};
use crate::device::Module;
use crate::device::module::common_targets_in;
use crate::facts::Context;
use crate::toolkit::Toolkit;
use crate::toolkit::discovery::FROM_LINE;
use disjoint::DisjointSet;
use foldhash::HashMap;

fn targets_in(release: Version, modules: &[Module]) -> Vec<Arch> {
    common_targets_in(release, modules.iter().map(|module| &module.fatbin))
}

/// Splits the modules into as few device links as their architectures allow. One is best:
/// function pointers, such as cuFFT's callbacks, tie modules together without any symbol.
pub(super) fn partition<'a>(context: &Context, modules: &[Module<'a>]) -> Result<Vec<Vec<Module<'a>>>, Diagnostic> {
    if !targets_in(Version::OLDEST, modules).is_empty() {
        return Ok(vec![modules.to_vec()]);
    }
    // No older nvlink can be chosen than that of the newest module.
    let release = modules.iter().filter_map(|module| module.toolkit().ok()?).max().unwrap_or(Version::OLDEST);
    let mut links: Vec<Vec<Module>> = Vec::new();
    for component in connected(context, modules) {
        if targets_in(Version::LINKS_ACROSS_TEGRA, &component).is_empty() {
            return Err(explain::no_common_architecture(&by_name(&component)));
        }
        let suits = |link: &[Module]| {
            !common_targets_in(release, link.iter().chain(&component).map(|module| &module.fatbin)).is_empty()
        };
        match links.iter_mut().find(|link| suits(link)) {
            Some(link) => link.extend(component),
            None => links.push(component),
        }
    }
    links.iter_mut().for_each(|link| link.sort_by_key(|module| module.id));
    Ok(links)
}

/// The groups of modules that share device symbols.
fn connected<'a>(context: &Context, modules: &[Module<'a>]) -> Vec<Vec<Module<'a>>> {
    let mut owners: HashMap<&[u8], usize> = HashMap::default();
    for (index, module) in modules.iter().enumerate().rev() {
        let symbols = module.symbols();
        owners.extend(symbols.unique.iter().chain(&symbols.shareable).map(|it| (it.as_slice(), index)));
    }
    let mut groups = DisjointSet::with_len(modules.len());
    let mut first_outside_user = None;
    for (index, module) in modules.iter().enumerate() {
        for symbol in needs_of(module, context.failures).chain(&module.symbols().unique) {
            // What no module defines is cudadevrt's, which only one device link can have.
            let owner = owners.get(symbol.as_slice()).copied();
            let owner = owner.unwrap_or_else(|| *first_outside_user.get_or_insert(index));
            groups.join(index, owner);
        }
    }
    groups.sets().into_iter().map(|group| group.into_iter().map(|index| modules[index].clone()).collect()).collect()
}

/// A toolkit and the targets that it links, then those that it no longer does.
pub(super) type Choice<'a> = (&'a Toolkit, Vec<Arch>, Vec<Arch>);

/// The first toolkit that suits the modules fully, or else the one that suits them best.
pub(super) fn choose_toolkit<'a>(context: &Context<'a, '_>, modules: &[Module]) -> Result<Choice<'a>, Diagnostic> {
    let mut newest = None;
    for module in modules {
        if let Some(version) = module.toolkit()?.filter(|&it| newest.is_none_or(|(_, max)| it > max)) {
            newest = Some((module, version));
        }
    }
    let (mut rejected, mut too_old, mut too_new) = (Vec::new(), Vec::new(), None);
    let mut usable = Vec::new();
    for install in context.installs() {
        let toolkit = match context.machine.toolkit_of(&install) {
            None => continue,
            Some(Ok(toolkit)) => toolkit,
            Some(Err(reason)) => {
                rejected.push(reason.clone());
                continue;
            }
        };
        let targets = targets_in(toolkit.version, modules);
        let (linked, dropped): (Vec<_>, Vec<_>) = targets.iter().partition(|&&it| toolkit.version.links(it));
        // A later major version writes cubins that the objects' own driver may not load.
        let is_foreign = newest.is_some_and(|(_, it)| it.major != toolkit.version.major) && install.origin != FROM_LINE;
        if newest.is_some_and(|(_, version)| version > toolkit.version) {
            too_old.push(toolkit);
        } else if linked.is_empty() {
            too_new.get_or_insert(toolkit);
        } else if dropped.is_empty() && !is_foreign {
            return Ok((toolkit, linked, dropped));
        } else {
            usable.push((toolkit, linked, dropped));
        }
    }
    let best = usable.into_iter().min_by_key(|(_, _, dropped)| dropped.len());
    best.ok_or_else(|| match (too_new, newest.filter(|_| !too_old.is_empty())) {
        (Some(toolkit), _) => match targets_in(toolkit.version, modules) {
            targets if targets.is_empty() => explain::no_common_architecture(&by_name(modules)).help(format!(
                "or set CUDALD_TOOLKIT to CUDA {} or later, whose nvlink accepts this mix",
                Version::LINKS_ACROSS_TEGRA
            )),
            targets => explain::dropped_architectures(toolkit, &targets, &by_name(modules)),
        },
        (None, Some((module, version))) => explain::old_toolkits(module, version, &too_old),
        (None, None) => explain::no_toolkit(context, &modules[0], rejected),
    })
}
