//! `virtual-architecture`: a device link gives all its kernels the lowest virtual architecture of its
//! modules. Host code that asks the runtime for it, as CUB's does, then picks the wrong tuning.

use super::device_link::targets::lowering::{uses_cub, virtual_architecture_of};
use super::device_link::targets::ties::independent_sets;
use super::{Proposal, Rule, device_link};
use crate::base::text::brief_list;
use crate::base::{Arch, Diagnostic, Severity, Version};
use crate::device::Module;
use crate::device::cubin::virtual_architecture;
use crate::device::fatbin::{Image, Kind};
use crate::device::module::is_device_runtime;
use crate::facts::Context;
use crate::facts::survey::DeviceLink;
use crate::plan::Finding;
use crate::plan::recipe::gencode;

pub(crate) const RULE: Rule = Rule { repair, review, ..Rule::named("virtual-architecture") };

/// CUDA 12 lowers no link for this architecture or a later one.
const BLACKWELL: u32 = 100;

/// A lowered virtual architecture that does harm.
struct Lowering<'m, 'a> {
    modules: Vec<&'m Module<'a>>,
    target: Arch,
    lowest: u32,
    /// The modules whose kernels suffer.
    victims: Vec<&'m Module<'a>>,
    misleads_cub: bool,
}

/// cudald's own device links are already as separate as their modules allow.
fn repair<'a>(context: &Context<'a, '_>) -> Proposal<'a> {
    for link in context.survey().links.iter().filter(|link| !link.is_added()) {
        if let Some(lowering) = Lowering::of(context, link).filter(|lowering| lowering.is_curable(context)) {
            return device_link::replace(context, vec![(link.clone(), lowering.effect())], lowering.describe());
        }
    }
    Ok(None)
}

fn review(context: &Context) -> Vec<Finding> {
    super::certain(context.survey().links.iter().filter_map(|link| Some(Lowering::of(context, link)?.describe())))
}

fn is_from_cuda_13(modules: &[&Module]) -> bool {
    modules.iter().any(|module| module.fatbin.toolkit_at_least() >= Some(Version::new(13, 0)))
}

/// The virtual architecture that `link` has, or will have, for each target.
fn virtual_architectures(link: &DeviceLink, modules: &[&Module]) -> Vec<(Arch, u32)> {
    let read = |image: &Image| Some((image.arch, virtual_architecture(&image.code().ok()?)?));
    let predict = |target: Arch| {
        let own = modules.iter().filter(|module| !is_device_runtime(module.id));
        let lowest = own.filter_map(|module| virtual_architecture_of(module, target, false)).min()?;
        let is_lowered = lowest < target.number && (target.number < BLACKWELL || is_from_cuda_13(modules));
        Some((target, if is_lowered { lowest } else { target.number }))
    };
    match &link.fatbins[..] {
        [] => link.targets().into_iter().filter_map(predict).collect(),
        [fatbin] => fatbin.images.iter().filter(|image| image.kind == Kind::Sass).filter_map(read).collect(),
        // An `ld -r` output may hold several, and then which covers what is not known.
        _ => Vec::new(),
    }
}

impl<'m, 'a> Lowering<'m, 'a> {
    fn of(context: &'m Context<'a, '_>, link: &DeviceLink<'a>) -> Option<Self> {
        if link.covers.len() < 2 {
            return None;
        }
        let modules = context.survey().modules_of(link);
        let mut lowered = virtual_architectures(link, &modules).into_iter().filter(|&(it, lowest)| lowest < it.number);
        lowered.find_map(|(target, lowest)| Self::harmful(&modules, target, lowest))
    }

    /// Lowering alone harms nothing, so this wants a module that uses CUB, or a sign of a mistake.
    fn harmful(modules: &[&'m Module<'a>], target: Arch, lowest: u32) -> Option<Self> {
        // Its machine code is for an earlier generation of GPUs, and only its PTX lets it in.
        let is_for_other_gpus = |module: &&Module| {
            let image = module.fatbin.best_for(target).filter(|image| image.kind == Kind::Ptx);
            image.is_some_and(|image| image.arch.number == lowest) && module.fatbin.sass_archs().next().is_some()
        };
        let is_higher =
            |it: &Module| !is_device_runtime(it.id) && virtual_architecture_of(it, target, true) > Some(lowest);
        let mut victims: Vec<_> = modules.iter().copied().filter(|it| uses_cub(it) && is_higher(it)).collect();
        let misleads_cub = !victims.is_empty();
        if !misleads_cub && modules.iter().any(is_for_other_gpus) && is_from_cuda_13(modules) {
            victims = modules.iter().copied().filter(|it| is_higher(it) && !it.symbols().kernels.is_empty()).collect();
        }
        victims.sort_by_cached_key(|module| module.label());
        victims.first()?;
        Some(Self { modules: modules.to_vec(), target, lowest, victims, misleads_cub })
    }

    fn is_cause(&self, module: &Module) -> bool {
        virtual_architecture_of(module, self.target, true) == Some(self.lowest)
    }

    /// Whether a victim is tied to none of the modules that cause it.
    fn is_curable(&self, context: &Context) -> bool {
        let modules: Vec<_> = self.modules.iter().copied().cloned().collect();
        let victims: foldhash::HashSet<_> = self.victims.iter().map(|module| module.id).collect();
        let is_free = |set: &Vec<Module>| {
            set.iter().any(|module| victims.contains(module.id)) && !set.iter().any(|module| self.is_cause(module))
        };
        self.modules.iter().any(|module| self.is_cause(module))
            && independent_sets(&modules, context.failures).iter().any(is_free)
    }

    /// What the device link does.
    fn effect(&self) -> String {
        let kernels = brief_list(self.victims.iter().map(|module| module.label()));
        format!("lowers the virtual architecture of the kernels in {kernels} to compute_{}", self.lowest)
    }

    fn describe(&self) -> Diagnostic {
        let (severity, harm) = match self.misleads_cub {
            true => (
                Severity::Warning,
                "CUB and Thrust then launch them with the tuning of another GPU, and may fail or miscompute",
            ),
            false => {
                (Severity::Note, "that misleads any host code that goes by cudaFuncAttributes::ptxVersion, as CUB does")
            }
        };
        Diagnostic::new(severity, format!("the device link for {} {}", self.target, self.effect()))
            .details(self.modules.iter().find(|module| self.is_cause(module)).map(|module| module.inventory()))
            .detail(harm)
            .help(format!("compile every module with {}, or those that use CUB without -rdc", gencode(self.target)))
    }
}

#[cfg(test)]
mod tests {
    use crate::device::samples::{device_link, fatbin, module};
    use crate::facts::fake::FakeMachine;

    /// What is said of an sm_86 module with this host symbol, beside one for `other`.
    fn said(host_symbol: &str, other: u32) -> String {
        FakeMachine::default()
            .file("a.o", module("_a", &fatbin(86, 86, "first", 1, false), host_symbol))
            .file("b.o", module("_b", &fatbin(other, other, "second", 1, false), "plain"))
            .file("dlink.o", device_link(&["_a", "_b"], &fatbin(86, other, "first", 1, false)))
            .reviewed(super::review, "dlink.o a.o b.o")
    }

    #[test]
    fn warns_only_where_cub_is_misled() {
        let probe = "_ZN3cub11EmptyKernelIvEEvv";
        assert!(said(probe, 80).contains("kernels in a.o to compute_80\n  b.o has sm_80"));
        assert_eq!(said(probe, 86), "");
        assert_eq!(said("launch", 80), "");
    }
}
