//! The architectures of one device link.
//!
//! nvlink leaves a module out of the cubin for an architecture that the module does not serve. So
//! a device link can have an architecture for some of its kernels, if those need none of the rest.

use crate::base::text::{brief_list, list};
use crate::base::{Arch, Suffix, Version};
use crate::device::Module;
use crate::device::fatbin::Kind;
use crate::device::module::{common_targets_in, is_device_runtime};
use crate::device::symbols::DeviceSymbols;
use std::collections::BTreeSet;

/// From this architecture on, plain code runs on more GPUs than code with the suffix `a`.
const FIRST_FAMILY: u32 = 100;

/// What a build has said about architectures.
#[derive(Default)]
pub(crate) struct Wishes {
    /// Those of the user's nvcc line. A kernel that serves one of them gets no other.
    pub asked: Vec<Arch>,
    /// Those of the device links that are being replaced.
    pub kept: Vec<Arch>,
    /// The only GPUs to link for; any if empty.
    pub gpus: Vec<Arch>,
}

#[derive(Default)]
pub(crate) struct Choice {
    pub targets: Vec<Arch>,
    /// Only nvlink can tell whether one of the targets links.
    pub is_doubtful: bool,
    pub loss: Loss,
    /// Kernels were compiled for these, but the toolkit no longer links them.
    pub dropped: Vec<Arch>,
}

/// Architectures that kernels were compiled for, but that a module which they need was not.
#[derive(Default)]
pub(crate) struct Loss {
    pub targets: BTreeSet<Arch>,
    /// The labels of the kernels' modules.
    victims: BTreeSet<String>,
    /// The inventories of the needed modules.
    causes: BTreeSet<String>,
}

impl Loss {
    pub(crate) fn join(&mut self, other: Self) {
        self.targets.extend(other.targets);
        self.victims.extend(other.victims);
        self.causes.extend(other.causes);
    }

    /// The part of a rewrite's line that names the GPUs and the modules; `None` if nothing is lost.
    pub(crate) fn describe(&self) -> Option<String> {
        self.targets.first()?;
        let (targets, victims) = (list(&self.targets), brief_list(&self.victims));
        Some(format!("could not link {victims} for {targets}, because the needed {}", brief_list(&self.causes)))
    }
}

/// Chooses architectures for the modules of an output, or for some of them.
pub(crate) struct Chooser<'w> {
    release: Version,
    wishes: &'w Wishes,
    /// What any module of the output was compiled for.
    compiled: BTreeSet<Arch>,
}

/// Whether `module` has a kernel, or cannot be read.
pub(crate) fn may_have_kernels(module: &Module) -> bool {
    module.fatbin.smallest_readable().is_none() || !module.symbols().kernels.is_empty()
}

/// The modules that a device link is for: those with kernels, or else those with anything.
pub(crate) fn carriers<'m, 'a>(modules: impl IntoIterator<Item = &'m Module<'a>>) -> Vec<&'m Module<'a>> {
    let mut own: Vec<_> = modules.into_iter().filter(|module| !is_device_runtime(module.id)).collect();
    own.retain(|module| !module.is_empty());
    if own.iter().any(|module| may_have_kernels(module)) {
        own.retain(|module| may_have_kernels(module));
    }
    own
}

/// PTX counts only where it is all that a module has. Beside other code it is meant for the driver.
fn compiled_for<'m>(module: &'m Module) -> impl Iterator<Item = Arch> + 'm {
    let images = &module.fatbin.images;
    let is_finished = |kind| matches!(kind, Kind::Sass | Kind::Lto);
    let has_finished = images.iter().any(|image| is_finished(image.kind));
    images.iter().filter(move |it| is_finished(it.kind) || it.kind == Kind::Ptx && !has_finished).map(|it| it.arch)
}

impl<'w> Chooser<'w> {
    pub(crate) fn new(release: Version, wishes: &'w Wishes, all: &[Module]) -> Self {
        let own = all.iter().filter(|module| !is_device_runtime(module.id));
        Self { release, wishes, compiled: own.flat_map(compiled_for).collect() }
    }

    pub(crate) fn serves(&self, module: &Module, target: Arch) -> bool {
        module.fatbin.best_in(self.release, target).is_some()
    }

    /// Whether every module serves `target`.
    pub(crate) fn is_complete(&self, modules: &[Module], target: Arch) -> bool {
        modules.iter().all(|module| self.serves(module, target))
    }

    /// The targets for one device link of `modules`. If a kernel would have none, the error lists
    /// those that the toolkit has dropped. With `may_try`, nvlink is left to judge a doubtful target.
    pub(crate) fn choose(&self, modules: &[Module], may_try: bool) -> Result<Choice, Vec<Arch>> {
        let Wishes { asked, kept, .. } = self.wishes;
        let carriers = carriers(modules);
        let is_named = |target: Arch| asked.contains(&target) || kept.contains(&target);
        let (mut choice, mut lost) = (Choice::default(), Vec::new());
        let mut consider = |wanted: &BTreeSet<Arch>, by: &[&Module]| {
            let mut taken = Vec::new();
            for &target in wanted.iter().filter(|&&it| by.iter().any(|module| self.serves(module, it))) {
                let is_own = is_named(target) || by.iter().any(|module| compiled_for(module).any(|it| it == target));
                if !self.release.links(target) {
                    choice.dropped.extend(is_own.then_some(target));
                    continue;
                }
                match self.has_all_needs(modules, target) {
                    Some(true) => {}
                    known if may_try && (known.is_none() || is_named(target)) => choice.is_doubtful = true,
                    _ => {
                        lost.extend(is_own.then_some(target));
                        continue;
                    }
                }
                taken.push(target);
            }
            taken
        };
        let unserved = |targets: &[Arch]| {
            Vec::from_iter(carriers.iter().copied().filter(|module| !targets.iter().any(|&it| self.serves(module, it))))
        };
        let mut targets = consider(&asked.iter().copied().collect(), &carriers);
        targets.extend(consider(&self.usual(modules), &unserved(&targets)));
        targets.extend(consider(&kept.iter().copied().collect(), &carriers));
        for list in [&mut targets, &mut lost, &mut choice.dropped] {
            list.sort();
            list.dedup();
        }
        if !unserved(&targets).is_empty() {
            return Err(choice.dropped);
        }
        if carriers.is_empty() {
            targets = self.without_code(modules);
        }
        let has_better_twin = |target: Arch| {
            let is_borrowed = |module: &Module| {
                let image = module.fatbin.best_in(self.release, target);
                image.map_or(target.number < FIRST_FAMILY, |image| {
                    !is_named(target) && (image.kind == Kind::Ptx || image.arch.suffix > target.suffix)
                })
            };
            targets.iter().any(|other| other.number == target.number && other.suffix > target.suffix)
                && modules.iter().any(is_borrowed)
        };
        // Its GPU has the twin's code, so nothing is lost with it.
        lost.retain(|lost| !targets.iter().any(|it| it.number == lost.number && it.number < FIRST_FAMILY));
        for target in lost {
            choice.loss.join(self.loss_of(target, modules, &carriers));
        }
        choice.targets = targets.iter().copied().filter(|&target| !has_better_twin(target)).collect();
        Ok(self.for_listed_gpus(modules, choice))
    }

    /// What `modules` are linked for if the build names nothing.
    fn usual(&self, modules: &[Module]) -> BTreeSet<Arch> {
        let own = modules.iter().filter(|module| !is_device_runtime(module.id));
        let images = || own.clone().flat_map(|module| module.fatbin.images.iter().map(move |image| (module, image)));
        // Another module's suffix would only narrow the GPUs that these run on.
        let suited = |&arch: &Arch| match arch.suffix == Suffix::None || images().any(|(_, it)| it.arch == arch) {
            true => arch,
            false => Arch::plain(arch.number),
        };
        let mut usual: BTreeSet<_> = self.compiled.iter().map(suited).collect();
        usual.extend(common_targets_in(self.release, own.clone().map(|module| &module.fatbin)));
        // A GPU that loads a cubin without a module no longer falls back on that module's PTX.
        let hidden = images().filter(|(module, image)| {
            let hides = |&target: &Arch| target.runs_on(image.arch, false) && !self.serves(module, target);
            image.kind == Kind::Ptx && self.compiled.iter().any(hides)
        });
        usual.extend(hidden.map(|(_, image)| image.arch));
        usual
    }

    /// Modules that define nothing still register, with a device link for any architecture.
    fn without_code(&self, modules: &[Module]) -> Vec<Arch> {
        let usual = self.usual(modules);
        let suitable = |targets: &mut dyn Iterator<Item = &Arch>| {
            Vec::from_iter(targets.copied().filter(|&it| self.release.links(it) && self.is_complete(modules, it)))
        };
        let lists = [suitable(&mut self.wishes.asked.iter()), suitable(&mut usual.iter())];
        lists.into_iter().find(|list| !list.is_empty()).unwrap_or_else(|| vec![self.release.default_arch()])
    }

    /// Whether the modules that serve `target` need nothing of the others; `None` if their code cannot be read.
    fn has_all_needs(&self, modules: &[Module], target: Arch) -> Option<bool> {
        Some(self.missed(modules, target)?.is_empty())
    }

    /// The modules that do not serve `target`, and define something that those which do serve it need.
    fn missed<'m, 'a>(&self, modules: &'m [Module<'a>], target: Arch) -> Option<Vec<&'m Module<'a>>> {
        let (serving, mut others): (Vec<_>, Vec<_>) = modules.iter().partition(|module| self.serves(module, target));
        others.retain(|module| !module.is_empty());
        if others.is_empty() {
            return Some(others);
        }
        let mut symbols = DeviceSymbols::default();
        for module in serving {
            let readable = module.fatbin.images.iter().filter(|image| image.kind.is_readable());
            let usable = readable.filter(|image| image.serves_in(self.release, target));
            symbols.read(usable.min_by_key(|image| (image.kind, std::cmp::Reverse(image.arch)))?).ok()?;
        }
        let is_lacking = |name: &Vec<u8>| symbols.undefined.contains(name) && !symbols.defines(name);
        others.retain(|module| module.symbols().unique.iter().chain(&module.symbols().shareable).any(is_lacking));
        Some(others)
    }

    fn loss_of(&self, target: Arch, modules: &[Module], carriers: &[&Module]) -> Loss {
        let suspects = || modules.iter().filter(|it| !self.serves(it, target) && !it.is_empty()).collect();
        Loss {
            targets: [target].into(),
            victims: carriers.iter().filter(|it| self.serves(it, target)).map(|it| it.label()).collect(),
            causes: self.missed(modules, target).unwrap_or_else(suspects).iter().map(|it| it.inventory()).collect(),
        }
    }

    /// The best of the targets for each listed GPU, or else the GPU's own if the kernels serve that.
    fn for_listed_gpus(&self, modules: &[Module], choice: Choice) -> Choice {
        let carriers = carriers(modules);
        let has_every_kernel = |&target: &Arch| carriers.iter().all(|module| self.serves(module, target));
        let for_gpu = |&gpu: &Arch| {
            let usable = choice.targets.iter().copied().filter(|target| target.runs_on(gpu, false));
            let is_linkable = |&it: &Arch| self.release.knows(it) && self.has_all_needs(modules, it) == Some(true);
            let own = || [gpu, gpu.as_gpu()].into_iter().filter(has_every_kernel).find(is_linkable);
            usable.filter(has_every_kernel).max().or_else(own)
        };
        let chosen: BTreeSet<_> = self.wishes.gpus.iter().filter_map(for_gpu).collect();
        // If no GPU is served, the shrink rule names the file that lacks code.
        if chosen.is_empty() {
            return choice;
        }
        Choice { targets: chosen.into_iter().collect(), is_doubtful: choice.is_doubtful, ..Choice::default() }
    }
}
