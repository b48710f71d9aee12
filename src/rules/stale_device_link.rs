//! `stale-device-link`: a device link that was made before a module changed runs the old kernels.

use super::nvcc_arguments::architectures::suits;
use super::{Proposal, Rule, device_link};
use crate::base::text::{brief_list, demangle, os, show};
use crate::base::{Arch, Diagnostic};
use crate::device::cubin::{Comparison, Linked};
use crate::device::fatbin::{Image, Kind};
use crate::device::symbols::DeviceSymbols;
use crate::device::{Module, libraries};
use crate::facts::Context;
use crate::facts::survey::DeviceLink;
use crate::formats::Elf;
use crate::plan::{LastingFix, Repair};
use foldhash::HashSet;
use std::cell::LazyCell;

pub(super) const RULE: Rule = Rule { repair, ..Rule::named("stale-device-link") };

/// How many stored bytes are compared of modules whose files are older than their device link.
/// Such a module has hardly ever changed, and reading them all would slow every healthy link.
const UNSUSPECTED_BYTES: usize = 256 * 1024;
/// These hold patterns for the names of the kernels that a module's host code launches.
const LAUNCHED_KERNELS: [&[u8]; 2] = [b".nvHRKE", b".nvHRKI"];

/// A module whose code is not that of its device link, with a symbol that shows it.
type Changed<'m, 'a> = (&'m Module<'a>, Vec<u8>);

fn repair<'a>(context: &Context<'a, '_>) -> Proposal<'a> {
    let (mut misfits, mut proofs) = (Vec::new(), Vec::new());
    for link in context.survey().links.iter().filter(|link| !link.is_added()) {
        let mut changed = changed_modules(context, link);
        changed.sort_by_cached_key(|(module, _)| module.label());
        let Some((first, symbol)) = changed.first() else { continue };
        let labels = brief_list(changed.iter().map(|(module, _)| module.label()));
        proofs.push(format!("its {} differs from that of {}", demangle(symbol), first.label()));
        misfits.push((link.clone(), format!("is older than {labels}")));
    }
    let Some((link, reason)) = misfits.first() else { return Ok(None) };
    let label = link.unit.source.label();
    let fault = Diagnostic::warning(format!("the device link {label} {reason}"))
        .detail(&proofs[0])
        .detail("the kernels that run are the device link's, so later changes to device code have no effect")
        .help("make the device link depend on its objects");
    let names = brief_list(misfits.iter().map(|(link, _)| link.unit.source.label()));
    let lasting_fix = LastingFix::everywhere(&format!("make {names} again whenever one of its objects changes"));
    for ((_, reason), proof) in misfits.iter_mut().zip(proofs) {
        *reason += &format!(" ({proof})");
    }
    let repair = device_link::replace(context, misfits, fault)?;
    Ok(repair.map(|repair| device_link::discarding_kernels(Repair { lasting_fix, ..repair })))
}

/// File times prove nothing, and only bound the search. One cubin is compared with the modules that are
/// not older than `link`, and with some of the rest. The other cubins are compared with the newer modules.
fn changed_modules<'c, 'a>(context: &'c Context<'a, '_>, link: &DeviceLink<'a>) -> Vec<Changed<'c, 'a>> {
    let modules = context.survey().modules_of(link);
    // An `ld -r` output may hold several, and then which covers what is not known.
    let [fatbin] = &link.fatbins[..] else { return Vec::new() };
    if fatbin.unknown.is_some() || modules.iter().any(|module| module.fatbin.unknown.is_some()) {
        return Vec::new();
    }
    let mut cubins: Vec<_> = fatbin.images.iter().filter(|image| image.kind == Kind::Sass).collect();
    cubins.sort_by_cached_key(|image| modules.iter().filter(|it| copied_image(it, image.arch).is_some()).count());

    let made = link.unit.source.file.modified;
    let mut budget = UNSUSPECTED_BYTES;
    for (turn, cubin) in cubins.into_iter().rev().enumerate() {
        let is_worth_reading = |module: &&Module| {
            let file = module.source.file;
            let mut is_affordable = |own: &Image| budget.checked_sub(own.size).map(|rest| budget = rest).is_some();
            let is_due = file.modified > made
                || turn == 0
                    && copied_image(module, cubin.arch).is_some_and(|it| file.modified == made || is_affordable(it));
            is_due && libraries::of_input(file, context.link.store).is_none()
        };
        let chosen: Vec<_> = modules.iter().copied().filter(is_worth_reading).collect();
        if chosen.is_empty() {
            continue;
        }
        if let Some(changed) = compare(link, &modules, cubin, chosen).filter(|changed| !changed.is_empty()) {
            return changed;
        }
    }
    Vec::new()
}

/// Those of `chosen` whose code is not that of `cubin`.
fn compare<'m, 'a>(
    link: &DeviceLink,
    modules: &[&Module],
    cubin: &Image,
    chosen: Vec<&'m Module<'a>>,
) -> Option<Vec<Changed<'m, 'a>>> {
    let code = cubin.code().ok()?;
    let linked = Linked::of(Elf::parse(&code)?);
    let compare = |module: &Module| match suits(module, cubin.arch, true) {
        true => Some(linked.compare(Elf::parse(&copied_image(module, cubin.arch)?.code().ok()?)?)),
        false => Some(Vec::new()),
    };
    // Of an inline function or a template, nvlink may have kept the copy of any module.
    let unchanged = LazyCell::new(|| {
        let all = modules.iter().map(|module| compare(module)).collect::<Option<Vec<_>>>();
        let all = all.filter(|all| all.len() == link.covers.len())?.into_iter().flatten();
        Some(all.filter(|symbol| symbol.is_same).map(|symbol| symbol.name).collect::<HashSet<_>>())
    });
    let has_changed = |symbol: &Comparison| {
        !symbol.is_same && (symbol.is_unique || unchanged.as_ref().is_some_and(|same| !same.contains(&symbol.name)))
    };
    let change = |module: &'m Module<'a>| {
        let in_code = || Some(compare(module)?.into_iter().find(has_changed)?.name);
        let is_newer = module.source.file.modified > link.unit.source.file.modified;
        let in_kernels = || if is_newer { changed_kernel(module, modules, cubin.arch, &linked) } else { None };
        Some((module, in_code().or_else(in_kernels)?))
    };
    Some(chosen.into_iter().filter_map(change).collect())
}

/// A kernel that `module` launches and the cubin lacks, or one that the cubin has although
/// `module` has no code for `target` any more.
fn changed_kernel(module: &Module, modules: &[&Module], target: Arch, linked: &Linked) -> Option<Vec<u8>> {
    if !suits(module, target, true) {
        let symbols = module.symbols();
        let is_of_another =
            |kernel: &[u8]| modules.iter().any(|it| suits(it, target, true) && it.symbols().defines(kernel));
        return symbols.kernels.intersection(&symbols.unique).find(|it| linked.has(it) && !is_of_another(it)).cloned();
    }
    let is_only_ptx = module.fatbin.images.iter().all(|image| image.kind == Kind::Ptx);
    let image = if is_only_ptx { module.fatbin.best_for(target) } else { copied_image(module, target) }?;
    let sections = LAUNCHED_KERNELS.iter().filter_map(|name| module.elf.section(name));
    let patterns = sections.flat_map(|section| section.data.split(|&byte| byte == 0));
    let patterns = LazyCell::new(|| Vec::from_iter(patterns.flat_map(|it| glob::Pattern::new(&show(os(it))))));
    let is_launched = |kernel: &[u8]| patterns.iter().any(|pattern| pattern.matches(&show(os(kernel))));
    DeviceSymbols::kernels_of(image).into_iter().find(|kernel| !linked.has(kernel) && is_launched(kernel))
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

    /// What is said, for want of a toolkit, of modules with these versions of one function. The device link has version 1.
    fn said(versions: &[u8], is_inline: bool) -> String {
        let code = |version| fatbin(80, 80, "work", version, is_inline);
        let ids = &["_a", "_b"][..versions.len()];
        let mut machine = FakeMachine::default().file("dlink.o", device_link(ids, &code(1)));
        for (id, &version) in ids.iter().zip(versions) {
            machine = machine.file(id, module(id, &code(version), &format!("host{id}")));
        }
        machine.with_context(&format!("dlink.o {}", ids.join(" ")), |context| {
            super::repair(context).err().map(|finding| finding.diagnostic.to_string()).unwrap_or_default()
        })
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
