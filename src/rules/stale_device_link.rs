//! `stale-device-link`: a device link that was made before a module changed runs the old kernels.

use super::Rule;
use crate::base::text::{brief_list, demangle};
use crate::base::{Arch, Diagnostic};
use crate::device::cubin::{Comparison, Linked};
use crate::device::fatbin::{Image, Kind};
use crate::device::{Module, libraries};
use crate::facts::Context;
use crate::facts::survey::DeviceLink;
use crate::formats::Elf;
use crate::plan::Finding;
use foldhash::HashSet;

pub(super) const RULE: Rule = Rule { review, ..Rule::named("stale-device-link") };

/// How many stored bytes are compared of modules whose files are older than their device link.
/// Such a module has hardly ever changed, and reading them all would slow every healthy link.
const UNSUSPECTED_BYTES: usize = 256 * 1024;

fn review<'a>(context: &Context<'a, '_>) -> Vec<Finding> {
    let is_users = |link: &&DeviceLink| !link.unit.source.file.is_artifact() || link.unit.source.member.is_some();
    let finding = |link: &DeviceLink<'a>| {
        let changed = changed_modules(context, link)?;
        let (first, symbol) = changed.first()?;
        let labels = brief_list(changed.iter().map(|(module, _)| module.label()));
        Some(
            Diagnostic::warning(format!("the device link {} is older than {labels}", link.unit.source.label()))
                .detail(format!("its {} differs from that of {}", demangle(symbol), first.label()))
                .detail("the kernels that run are the device link's, so later changes to device code have no effect")
                .help("make the device link depend on its objects, or drop it and let cudald do it"),
        )
    };
    super::certain(context.survey().links.iter().filter(is_users).filter_map(finding))
}

/// The modules whose code is not that of `link`, each with a symbol that shows it.
fn changed_modules<'c, 'a>(
    context: &'c Context<'a, '_>,
    link: &DeviceLink<'a>,
) -> Option<Vec<(&'c Module<'a>, Vec<u8>)>> {
    let modules: Vec<_> = link.covers.iter().filter_map(|id| context.survey().module(id)).collect();
    // An `ld -r` output may hold several, and then which covers what is not known.
    let [fatbin] = &link.fatbins[..] else { return None };
    let comparable =
        |image: &&Image| modules.iter().filter(|module| copied_image(module, image.arch).is_some()).count();
    let image = fatbin.images.iter().filter(|image| image.kind == Kind::Sass).max_by_key(comparable)?;

    let mut budget = UNSUSPECTED_BYTES;
    let is_worth_reading = |module: &&&Module| {
        let Some(own) = copied_image(module, image.arch) else { return false };
        let file = module.source.file;
        let mut is_affordable = || budget.checked_sub(own.size).map(|rest| budget = rest).is_some();
        libraries::of_input(file, context.link.store).is_none()
            && (file.modified >= link.unit.source.file.modified || is_affordable())
    };
    let chosen: Vec<_> = modules.iter().filter(is_worth_reading).copied().collect();
    let code = image.code().ok().filter(|_| !chosen.is_empty())?;
    let linked = Linked::of(Elf::parse(&code)?);
    let compare = |module: &Module| Some(linked.compare(Elf::parse(&copied_image(module, image.arch)?.code().ok()?)?));

    // Of an inline function or a template, nvlink may have kept the copy of any module.
    let unchanged = std::cell::LazyCell::new(|| {
        let all = modules.iter().map(|module| compare(module)).collect::<Option<Vec<_>>>();
        let all = all.filter(|all| all.len() == link.covers.len())?.into_iter().flatten();
        Some(all.filter(|symbol| symbol.is_same).map(|symbol| symbol.name).collect::<HashSet<_>>())
    });
    let has_changed = |symbol: &Comparison| {
        !symbol.is_same && (symbol.is_unique || unchanged.as_ref().is_some_and(|same| !same.contains(&symbol.name)))
    };
    let mut changed: Vec<_> = chosen
        .into_iter()
        .filter_map(|module| Some((module, compare(module)?.into_iter().find(has_changed)?.name)))
        .collect();
    changed.sort_by_cached_key(|(module, _)| module.label());
    Some(changed)
}

/// The machine code that nvlink is certain to have copied from `module` for `target`.
fn copied_image<'m, 'a>(module: &'m Module<'a>, target: Arch) -> Option<&'m Image<'a>> {
    let own = module.fatbin.best_for(target).filter(|image| image.kind == Kind::Sass)?;
    let is_rival = |other: &Image| {
        let is_as_close = (own.arch.number..=target.number).contains(&other.arch.number);
        other.kind == Kind::Lto || is_as_close && other.arch != own.arch
    };
    (!module.fatbin.images.iter().any(is_rival)).then_some(own)
}

#[cfg(test)]
mod tests {
    use crate::device::samples::{device_link, fatbin, module};
    use crate::facts::fake::FakeMachine;

    /// What is said of modules with these versions of one function, when the device link has version 1.
    fn said(versions: &[u8], is_inline: bool) -> String {
        let code = |version| fatbin(80, 80, "work", version, is_inline);
        let ids = &["_a", "_b"][..versions.len()];
        let mut machine = FakeMachine::default().file("dlink.o", device_link(ids, &code(1)));
        for (id, &version) in ids.iter().zip(versions) {
            machine = machine.file(id, module(id, &code(version), &format!("host{id}")));
        }
        machine.reviewed(super::review, &format!("dlink.o {}", ids.join(" ")))
    }

    #[test]
    fn goes_by_the_code() {
        assert_eq!(said(&[1], false), "");
        assert!(said(&[2], false).contains("dlink.o is older than _a"));
    }

    #[test]
    fn an_inline_function_may_come_from_any_module() {
        assert_eq!(said(&[2, 1], true), "");
        assert!(said(&[2, 2], true).contains("older than _a, _b"));
    }
}
