//! Which GPUs run the device code of a file, and with which driver.

use super::groups::{Absent, Form, Group, Groups, Role, Shape, Sorter};
use super::host_side::HostSide;
use super::{ARCHITECTURE, Code, KERNEL};
use crate::base::text::{brief_list, demangle, list};
use crate::base::{Arch, Version};
use crate::check::finding::{Finding, says};
use crate::check::{Need, Request};
use crate::device::fatbin::{Fatbin, Kind};
use crate::device::symbols::Names;
use std::collections::BTreeSet;

/// Whether code runs on a GPU, from best to worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Runs {
    Yes,
    /// The driver has to link the modules.
    AfterLink,
    /// The driver has to compile PTX.
    AfterJit,
    Unknown,
    Partly,
    No,
}

impl Runs {
    /// For JSON.
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Yes => "yes",
            Self::AfterLink | Self::AfterJit => "jit",
            Self::Unknown => "unknown",
            Self::Partly => "partly",
            Self::No => "no",
        }
    }

    pub(crate) fn describe(self) -> &'static str {
        match self {
            Self::Yes => "runs",
            Self::AfterLink => "the driver has to link its modules at load",
            Self::AfterJit => "runs once the driver has compiled its PTX",
            Self::Unknown => "cannot tell",
            Self::Partly => "some kernels have no code for it",
            Self::No => "does not run",
        }
    }
}

/// All that decides which GPUs run a file.
pub(in crate::check) struct Coverage {
    label: String,
    is_linked: bool,
    /// One of NVIDIA's libraries that has been linked in statically.
    static_library: Option<&'static str>,
    groups: Groups,
    /// The architectures of the device links' machine code, with kernels or without.
    linked_for: Option<BTreeSet<Arch>>,
    /// The kernels that the host registers and no image holds.
    pruned: Names,
}

/// What a file's code does on one GPU.
pub(in crate::check) struct Answer {
    pub runs: Runs,
    pub finding: Option<Finding>,
    pub driver: Option<Need>,
    pub needs_driver_to_finish: bool,
    /// The driver links the modules, and so takes nothing from the device link.
    pub is_linked_at_load: bool,
}

/// What becomes of one group on a GPU.
#[derive(Clone, Copy)]
struct Fate<'a> {
    shape: &'a Shape,
    group: &'a Group,
    runs: Runs,
    loaded: Option<&'a Form>,
}

impl Coverage {
    pub(in crate::check) fn of(code: &Code, is_nvidias: bool, request: &Request) -> (Self, Absent) {
        let host = HostSide::of(code);
        let static_library = if is_nvidias || code.is_empty() { None } else { host.static_library() };
        let (groups, mut absent) = Sorter::new(code, &host, is_nvidias, static_library.is_some(), request).sort();
        let linked_for = code.device_links.iter().flat_map(Fatbin::sass_archs).collect();
        let coverage = Self {
            label: code.file.label(),
            is_linked: code.program.is_some(),
            static_library,
            groups,
            linked_for: (!code.device_links.is_empty()).then_some(linked_for),
            pruned: std::mem::take(&mut absent.pruned),
        };
        (coverage, absent)
    }

    /// The architectures that any of its kernels was compiled for.
    pub(in crate::check) fn archs(&self) -> impl Iterator<Item = Arch> {
        self.groups.keys().flat_map(|shape| &shape.forms).map(|form| Arch::plain(form.arch.number))
    }

    /// A note for each set of registered kernels that some images lack.
    pub(in crate::check) fn uneven_kernels(&self) -> Vec<Finding> {
        let uneven = self.groups.iter().filter(|(shape, _)| !shape.without.is_empty());
        let uneven = uneven.map(|(shape, group)| (&group.kernels, list(shape.without.iter().map(|form| &form.name))));
        let pruned = (!self.pruned.is_empty()).then(|| (&self.pruned, "every architecture".to_owned()));
        let note = |(kernels, images): (&Names, String)| {
            let kernels = brief_list(kernels.iter().map(|kernel| demangle(kernel)));
            let finding = says(format!("{} registers {kernels}, which its code for {images} lacks", self.label));
            Finding::note(KERNEL, finding.detail("a launch there fails with `named symbol not found`"))
        };
        uneven.chain(pruned).map(note).collect()
    }

    /// The oldest driver that loads the least demanding image of each group.
    pub(in crate::check) fn least_driver(&self) -> Option<Need> {
        let mut needs = Vec::new();
        for (shape, group) in &self.groups {
            let built = |release| Need::of_release(release, |cuda| format!("{} is built with {cuda}", self.label));
            needs.extend(group.toolkit.map(built));
            if !shape.is_nvidias && (shape.role != Role::Module || self.linked_for.is_none()) {
                let each = shape.forms.iter().map(|form| self.driver_for(form));
                needs.extend(each.min_by_key(|need| need.as_ref().map(|need| need.cuda)).flatten());
            }
        }
        Need::greatest(needs.iter()).cloned()
    }

    fn driver_for(&self, form: &Form) -> Option<Need> {
        let (label, name) = (&self.label, &form.name);
        let (cuda, what) = [
            (form.ptx_release, "is PTX that the driver must compile"),
            (form.is_zstd.then_some(Version::new(12, 4)), "is compressed with zstd"),
            ((form.kind == Kind::Tile).then_some(Version::new(13, 1)), "is Tile IR"),
            (form.is_concatenated.then_some(Version::new(13, 4)), "is concatenated"),
        ]
        .into_iter()
        .max()?;
        let cuda = cuda?;
        Some(Need { cuda, reason: format!("the {name} code in {label} {what}, which takes CUDA {cuda}") })
    }

    /// What becomes of each group that `gpu` needs.
    fn fates(&self, gpu: Arch) -> Vec<Fate<'_>> {
        let of_role = |role| self.groups.iter().filter(move |(shape, _)| shape.role == role);
        let cubin = |(shape, group): (&Shape, &Group)| {
            shape.loaded_on(gpu, group.toolkit).filter(|form| form.kind == Kind::Sass).map(|form| form.arch)
        };
        let mut linked: Vec<_> = of_role(Role::DeviceLink).filter_map(cubin).collect();
        if of_role(Role::DeviceLink).next().is_none() {
            // A cubin without kernels still keeps the driver from linking the modules.
            linked.extend(self.linked_for.iter().flatten().filter(|arch| arch.runs_on(gpu, false)));
        }
        // For a device link that has no cubin for the GPU, the driver links the modules itself.
        let driver_links = of_role(Role::Module).next().is_some()
            && (linked.is_empty() || of_role(Role::DeviceLink).any(|link| cubin(link).is_none()));
        let fates = self.groups.iter().filter_map(|(shape, group)| {
            let is_module = shape.role == Role::Module;
            let release = group.toolkit.unwrap_or(Version::OLDEST);
            let went_into =
                |&target: &Arch| shape.forms.iter().any(|it| it.arch.serves_in(release, target, it.kind != Kind::Sass));
            if is_module && linked.iter().any(went_into) {
                return None;
            }
            let mut loaded = shape.loaded_on(gpu, group.toolkit);
            let has_lto = shape.forms.iter().any(|form| form.kind == Kind::Lto && form.arch.runs_on(gpu, true));
            let runs = match loaded {
                _ if shape.role == Role::DeviceLink && driver_links && cubin((shape, group)).is_none() => {
                    loaded = None;
                    Runs::AfterLink
                }
                // nvlink leaves out, without a word, a module that lacks the architecture.
                _ if is_module && !driver_links => Runs::No,
                Some(form) if shape.without.contains(form) => Runs::No,
                Some(form) if form.kind == Kind::Sass && is_module && self.linked_for.is_some() => Runs::AfterLink,
                Some(form) if form.kind == Kind::Sass => Runs::Yes,
                _ if has_lto && !self.is_linked => {
                    loaded = None;
                    Runs::Yes
                }
                Some(_) => Runs::AfterJit,
                None => Runs::No,
            };
            Some(Fate { shape, group, runs, loaded })
        });
        fates.collect()
    }

    /// `None` if it has no kernels.
    pub(in crate::check) fn on(&self, gpu: Arch) -> Option<Answer> {
        let (nvidias, mut deciding): (Vec<_>, Vec<_>) =
            self.fates(gpu).into_iter().partition(|fate| fate.shape.is_nvidias);
        let driver_for = |fate: &Fate| self.driver_for(fate.loaded?);
        // A device link that the driver redoes does what its modules do.
        let is_redone = |fate: &Fate| fate.shape.role == Role::DeviceLink && fate.runs == Runs::AfterLink;
        let candidates = nvidias.iter().filter(|fate| !is_redone(fate));
        match candidates.min_by_key(|fate| (fate.runs, driver_for(fate).map(|need| need.cuda))) {
            Some(best) if best.runs != Runs::No => deciding.push(*best),
            _ => deciding.extend(&nvidias),
        }
        let (failing, running): (Vec<_>, Vec<_>) = deciding.into_iter().partition(|fate| fate.runs == Runs::No);
        let needs: Vec<_> = running.iter().filter_map(driver_for).collect();
        let worst = running.iter().map(|fate| fate.runs).max();
        let (runs, finding) = if !failing.is_empty() || !self.pruned.is_empty() {
            let is_partly = running.iter().any(|fate| !fate.shape.is_nvidias && !is_redone(fate));
            (if is_partly { Runs::Partly } else { Runs::No }, Some(self.no_code(gpu, &failing, is_partly)))
        } else if let Some(name) = self.static_library
            && nvidias.iter().any(|fate| fate.runs == Runs::No)
        {
            let message = format!("some kernels of lib{name} in {} have no code for {gpu}, which is usual", self.label);
            (Runs::Partly, Some(Finding::note(ARCHITECTURE, says(message))))
        } else {
            (worst?, None)
        };
        let driver = Need::greatest(needs.iter()).cloned();
        let is_linked_at_load = running.iter().any(is_redone);
        Some(Answer { runs, finding, driver, needs_driver_to_finish: worst > Some(Runs::Yes), is_linked_at_load })
    }

    fn no_code(&self, gpu: Arch, failing: &[Fate], is_partly: bool) -> Finding {
        let label = &self.label;
        let which = if is_partly { format!("some kernels in {label} have") } else { format!("{label} has") };
        let mut finding = says(format!("{which} no code for {gpu}"));
        let is_uneven = |fate: &Fate| fate.loaded.is_some_and(|form| fate.shape.without.contains(form));
        let kernels: BTreeSet<_> = failing.iter().flat_map(|it| &it.group.kernels).chain(&self.pruned).collect();
        if !kernels.is_empty() && (is_partly || failing.iter().all(is_uneven)) {
            finding = finding.detail(format!("such as {}", brief_list(kernels.into_iter().map(|it| demangle(it)))));
        }
        let forms = failing.iter().flat_map(|fate| fate.shape.forms.difference(&fate.shape.without));
        let mut names: Vec<_> = forms.collect::<BTreeSet<_>>().into_iter().map(|form| &form.name).collect();
        names.dedup();
        if !names.is_empty() {
            finding = finding.detail(format!("there is code for {}", list(names)));
        }
        let help = if failing.iter().all(is_uneven) {
            "define each kernel for every architecture, and test __CUDA_ARCH__ only within its body".into()
        } else if failing.iter().all(|fate| fate.shape.is_nvidias) {
            format!("use a release of NVIDIA's library that supports {gpu}")
        } else {
            how_to_compile(gpu, failing.iter().filter_map(|fate| fate.group.toolkit).max())
        };
        Finding::fault(ARCHITECTURE, finding.help(help))
    }
}

/// The first CUDA release that supports `gpu`.
pub(in crate::check) fn first_release_for(gpu: Arch) -> Version {
    match gpu.number {
        89 | 90 => Version::new(11, 8),
        100 | 101 | 120 => Version::new(12, 8),
        103 | 121 => Version::new(12, 9),
        88 | 110 => Version::new(13, 0),
        _ => Version::OLDEST,
    }
}

/// The advice for code that `toolkit` has built without `gpu`.
fn how_to_compile(gpu: Arch, toolkit: Option<Version>) -> String {
    let option = format!("-gencode arch=compute_{0},code=sm_{0}", gpu.short_name());
    let first_release = first_release_for(gpu);
    match toolkit {
        Some(toolkit) if !toolkit.links(gpu) => {
            let last = (9..toolkit.major).rfind(|&major| Version::new(major, 0).links(gpu));
            let older = last.map_or("an older toolkit".into(), |major| format!("CUDA {major}"));
            format!("CUDA {}, which built it, has dropped this GPU; build it with {older}", toolkit.major)
        }
        Some(toolkit) if toolkit < first_release => format!("compile with CUDA {first_release} or later, and {option}"),
        _ => format!("compile with {option}"),
    }
}
