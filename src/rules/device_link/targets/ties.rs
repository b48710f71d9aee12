//! Which modules must lie in one device link.
//!
//! Each device link is a CUDA module of its own at run time. A symbol does not reach from one into
//! another, and nvlink sizes a kernel's registers and stack only for the functions that it sees.

use crate::device::Module;
use crate::device::cubin::call_graph::{self, ADDRESS_TAKEN, INDIRECT_CALLS};
use crate::device::fatbin::{Image, Kind};
use crate::formats::Elf;
use crate::plan::DeviceLinkFailure;
use crate::rules::device_link::select::needs_of;
use disjoint::DisjointSet;
use foldhash::HashMap;
use memchr::memmem;

/// What some code may do with function pointers. Virtual functions and cuFFT's callbacks count.
#[derive(Clone, Copy, Default)]
struct Pointers {
    makes: bool,
    calls: bool,
}

impl Pointers {
    const UNKNOWN: Self = Self { makes: true, calls: true };

    /// From the images that [`Module::symbols`] reads.
    fn of(module: &Module) -> Self {
        let Some(smallest) = module.fatbin.smallest_readable() else { return Self::UNKNOWN };
        let alike = module.fatbin.images.iter().filter(|image| image.kind == smallest.kind);
        let newest = alike.max_by_key(|image| image.arch).filter(|image| image.arch != smallest.arch);
        let all = std::iter::once(smallest).chain(newest).map(|image| Self::read(image).unwrap_or(Self::UNKNOWN));
        all.fold(Self::default(), |a, b| Self { makes: a.makes || b.makes, calls: a.calls || b.calls })
    }

    fn read(image: &Image) -> Option<Self> {
        let code = image.code().ok()?;
        if image.kind == Kind::Ptx {
            let has = |directive: &str| memmem::find(&code, directive.as_bytes()).is_some();
            return Some(Self { makes: has(".func"), calls: has(".callprototype") || has(".calltargets") });
        }
        let graph = Elf::parse(&code)?.section(call_graph::SECTION)?.data;
        let has = |wanted| call_graph::headings(graph).any(|heading| heading == wanted);
        Some(Self { makes: has(ADDRESS_TAKEN), calls: has(INDIRECT_CALLS) })
    }
}

/// The smallest sets of `modules` that nothing ties to each other, each in the order of `modules`.
pub(crate) fn independent_sets<'a>(modules: &[Module<'a>], failures: &[DeviceLinkFailure]) -> Vec<Vec<Module<'a>>> {
    // LTO IR may refer to anything.
    if modules.iter().any(|module| module.fatbin.smallest_readable().is_none()) {
        return vec![modules.to_vec()];
    }
    let mut sets = DisjointSet::with_len(modules.len());
    join_by_symbols(&mut sets, modules, failures);

    // The module that `nvcc -r` adds brings no code, so it cannot have a device link to itself.
    for (index, added) in modules.iter().enumerate().filter(|(_, module)| module.is_prelinked) {
        let sibling = modules.iter().position(|module| !module.is_prelinked && module.source.is(&added.source));
        sets.join(index, sibling.unwrap_or(index));
    }

    let pointers: Vec<_> = modules.iter().map(Pointers::of).collect();
    if let Some(caller) = pointers.iter().position(|it| it.calls)
        && pointers.iter().any(|it| it.makes)
    {
        for (index, _) in pointers.iter().enumerate().filter(|(_, it)| it.makes || it.calls) {
            sets.join(caller, index);
        }
    }
    sets.sets().into_iter().map(|set| set.into_iter().map(|index| modules[index].clone()).collect()).collect()
}

fn join_by_symbols(sets: &mut DisjointSet, modules: &[Module], failures: &[DeviceLinkFailure]) {
    // The first module that defines each name.
    let (mut unique, mut shareable) = (HashMap::default(), HashMap::default());
    for (index, module) in modules.iter().enumerate().rev() {
        unique.extend(module.symbols().unique.iter().map(|name| (&name[..], index)));
        shareable.extend(module.symbols().shareable.iter().map(|name| (&name[..], index)));
    }
    let mut first_outside_user = None;
    for (index, module) in modules.iter().enumerate() {
        let symbols = module.symbols();
        for name in needs_of(module, failures) {
            // What no module defines is cudadevrt's, which only one device link can have.
            let definer = unique.get(&name[..]).or(shareable.get(&name[..])).copied();
            sets.join(index, definer.unwrap_or_else(|| *first_outside_user.get_or_insert(index)));
        }
        // A strong definition wins over a weak one, and host code reaches a variable through its own module.
        let own = symbols.unique.iter().chain(&symbols.shareable).map(Vec::as_slice);
        let of_host = if module.alone { module.elf.symbols().map(|symbol| symbol.name).collect() } else { Vec::new() };
        for (name, &definer) in own.chain(of_host).filter_map(|name| unique.get_key_value(name)) {
            if symbols.defines(name) || !modules[definer].symbols().kernels.contains(*name) {
                sets.join(index, definer);
            }
        }
        // Of several registrations of one kernel template, only the first counts.
        for &definer in symbols.kernels.iter().filter_map(|name| shareable.get(&name[..])) {
            sets.join(index, definer);
        }
    }
}
