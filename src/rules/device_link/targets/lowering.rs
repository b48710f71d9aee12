//! nvlink gives all kernels of a device link the lowest virtual architecture of its modules.

use super::choice::carriers;
use crate::base::Arch;
use crate::device::CUB_PROBE;
use crate::device::Module;
use crate::device::cubin::virtual_architecture;
use crate::device::fatbin::Kind;
use crate::device::module::is_device_runtime;

pub(crate) fn uses_cub(module: &Module) -> bool {
    let probe = memchr::memmem::Finder::new(CUB_PROBE);
    module.elf.all_symbols().any(|symbol| probe.find(symbol.name).is_some())
}

/// The virtual architecture of the code that `module` brings to a device link for `target`. Machine
/// code nearly always has that of its own number, and `is_exact` decompresses it to make sure.
pub(crate) fn virtual_architecture_of(module: &Module, target: Arch, is_exact: bool) -> Option<u32> {
    let image = module.fatbin.best_for(target)?;
    let cubin = if is_exact && image.kind == Kind::Sass { image.code().ok() } else { None };
    Some(cubin.and_then(|code| virtual_architecture(&code)).unwrap_or(image.arch.number))
}

/// The virtual architecture that a device link of `modules` has for each of `targets`, and whether
/// any kernel was compiled for a higher one.
pub(super) fn of(modules: &[Module], targets: &[Arch], is_exact: bool) -> (Vec<Option<u32>>, bool) {
    let carriers: foldhash::HashSet<_> = carriers(modules).iter().map(|module| module.id).collect();
    let mut is_lowered = false;
    let lowest_for = |&target: &Arch| {
        let own = modules.iter().filter(|module| !is_device_runtime(module.id));
        let all = Vec::from_iter(own.filter_map(|it| Some((virtual_architecture_of(it, target, is_exact)?, it.id))));
        let &(lowest, _) = all.iter().min()?;
        is_lowered |= all.iter().any(|(number, id)| *number > lowest && carriers.contains(id));
        Some(lowest)
    };
    (targets.iter().map(lowest_for).collect(), is_lowered)
}
