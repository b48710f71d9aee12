//! How to device-link a set of modules, in the light of the attempts that have failed.

use super::select::needs_of;
use super::targets::Group;
use super::{by_name, explain};
use crate::base::Diagnostic;
use crate::device::fatbin::Kind;
use crate::device::module::is_device_runtime;
use crate::device::symbols::Names;
use crate::device::{Module, claims};
use crate::facts::Context;
use crate::formats::Store;
use crate::plan::{DeviceJob, Origin, Recipe};
use crate::resolve::Resolution;
use foldhash::HashSet;
use std::ffi::OsString;
use std::path::Path;

pub(super) fn job<'a>(
    context: &Context<'a, '_>,
    group: Group<'a>,
    may_defer: bool,
) -> Result<DeviceJob<'a>, Diagnostic> {
    let Group { modules, toolkit, choice, has_tried_more, .. } = group;
    let (asked, targets) = (Asked::by_nvcc(&context.settings.nvcc_options), choice.targets);
    let images =
        targets.iter().flat_map(|&target| modules.iter().filter_map(move |module| module.fatbin.best_for(target)));
    let lto = asked.lto || images.clone().any(|image| image.kind == Kind::Lto);
    let debug = !lto && (asked.debug || images.clone().any(|image| image.is_debug()));

    let ids = || modules.iter().map(|module| module.id);
    let on_line = || context.cuda_inputs().find(|(it, _)| it.name == "cudadevrt").map(|(_, file)| file.path.clone());
    let runtime = if ids().any(is_device_runtime) { None } else { context.device_runtime(toolkit).or_else(on_line) };
    let forecast = Forecast::of(&modules, runtime.as_deref(), context.link.store);

    let failures: Vec<_> =
        context.failures.iter().filter(|it| it.is_of(&modules)).skip(has_tried_more.into()).collect();
    // A failed attempt without libcudadevrt would have compiled LTO code for nothing.
    let offered_at_first = lto || forecast.has_undefined;
    let lacked_runtime =
        !offered_at_first && runtime.is_some() && failures.first().is_some_and(|first| !first.undefined.is_empty());
    let keep_only_launched = match failures[usize::from(lacked_runtime)..] {
        [] => None,
        [first, ..] if !first.undefined.is_empty() && may_defer => {
            return Err(explain::deferred(context, &by_name(&modules), first));
        }
        // nvcc tolerates an undefined symbol in a kernel that nothing launches.
        [only] if !only.undefined.is_empty() => Some(launched_from_outside(context.link, &modules)),
        [first, ..] => return Err(explain::failed(context, &by_name(&modules), first, toolkit)),
    };
    let in_libraries = modules.iter().filter(|module| !module.elf.is_relocatable());
    let exported: Vec<_> = in_libraries.map(|module| module.id).collect();
    let is_claimable = context.link.line.options.shared && exported.is_empty();
    let recipe = Recipe {
        lto,
        debug,
        device_runtime: if offered_at_first || lacked_runtime { runtime } else { None },
        exported,
        claims: if is_claimable { claims::names(&ids().collect::<Vec<_>>()) } else { Vec::new() },
        keep_only_launched,
        hardening: context.hardening(),
        options: asked.options,
    };
    let Forecast { runtime_module, unpredictable, .. } = forecast;
    let unpredictable = unpredictable.or(choice.is_doubtful.then_some("some modules lack one of its architectures"));
    let target = context.link.target();
    Ok(DeviceJob { toolkit, target, modules, runtime_module, targets, unpredictable, origin: Origin::Injected(recipe) })
}

/// What the user's nvcc line asks of a device link that cudald does in nvcc's place.
#[derive(Default)]
struct Asked {
    lto: bool,
    debug: bool,
    options: Vec<OsString>,
}

impl Asked {
    /// Each word is an architecture, or a whole option.
    fn by_nvcc(words: &[OsString]) -> Self {
        let mut asked = Self::default();
        for word in words {
            match word.to_str().unwrap_or_default() {
                "-dlto" | "-lto" => asked.lto = true,
                "-G" => asked.debug = true,
                name if !name.is_empty() && !name.starts_with('-') => {}
                _ => asked.options.push(word.clone()),
            }
        }
        asked
    }
}

/// What the symbols of some modules tell of their device link.
pub(crate) struct Forecast<'a> {
    /// They need a symbol that none of them defines.
    has_undefined: bool,
    pub runtime_module: Option<&'a [u8]>,
    pub unpredictable: Option<&'static str>,
}

impl<'a> Forecast<'a> {
    /// `runtime` is the libcudadevrt.a that nvlink may take a module from.
    pub(crate) fn of(modules: &[Module<'a>], runtime: Option<&Path>, store: &'a Store) -> Self {
        let mut defined = HashSet::default();
        let mut has_duplicate = false;
        for module in modules {
            // A variable of a template may stand in many modules, and then its host twin is weak.
            let is_strong = |name: &[u8]| module.elf.symbols().any(|it| it.name == name && it.is_defined() && !it.weak);
            for name in &module.symbols().unique {
                has_duplicate |= !defined.insert(name) && !has_duplicate && is_strong(name);
            }
        }
        defined.extend(modules.iter().flat_map(|module| &module.symbols().shareable));
        let undefined: Vec<_> =
            modules.iter().flat_map(|it| needs_of(it, &[])).filter(|name| !defined.contains(name)).collect();
        let runtime =
            if undefined.is_empty() { None } else { runtime.and_then(|archive| runtime_module(archive, store)) };
        let in_runtime = |name: &&Vec<u8>| runtime.as_ref().is_some_and(|module| module.symbols().defines(name));
        let unpredictable = if modules.iter().any(|module| module.fatbin.smallest_readable().is_none()) {
            Some("the symbols of LTO code cannot be read")
        } else if !undefined.iter().all(in_runtime) {
            Some("a device symbol is undefined, which is a fault only if it is used")
        } else {
            has_duplicate.then_some("a device symbol seems to be defined twice")
        };
        let runtime_module =
            if undefined.iter().any(in_runtime) { runtime.as_ref().map(|module| module.id) } else { None };
        Self { has_undefined: !undefined.is_empty(), runtime_module, unpredictable }
    }
}

fn runtime_module<'a>(archive: &Path, store: &'a Store) -> Option<Module<'a>> {
    Module::all_of(store.open(archive).ok()?, store).into_iter().find(|module| is_device_runtime(module.id))
}

/// The kernels that other files refer to, which nvlink cannot see.
pub(super) fn launched_from_outside(link: &Resolution, modules: &[Module]) -> Names {
    let kernels = modules.iter().flat_map(|module| &module.symbols().kernels);
    let is_used = |kernel: &&Vec<u8>| link.symbol(kernel).users.is_some() || link.symbol(kernel).needed_by_shared;
    kernels.filter(is_used).cloned().collect()
}
