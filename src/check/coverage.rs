//! Which GPUs run the device code of a file.

use super::Finding;
use super::code::{Code, kernels};
use crate::base::text::{base_name, list, starts_with_any};
use crate::base::{Arch, Diagnostic};
use crate::device::fatbin::{Fatbin, Kind};
use crate::device::libraries;
use crate::formats::Elf;
use crate::formats::tables::definitions;
use foldhash::HashSet;
use std::collections::{BTreeMap, BTreeSet};

/// Whether code runs on a GPU, from best to worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Runs {
    Yes,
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
            Self::AfterJit => "jit",
            Self::Unknown => "unknown",
            Self::Partly => "partly",
            Self::No => "no",
        }
    }

    pub(crate) fn describe(self) -> &'static str {
        match self {
            Self::Yes => "runs",
            Self::AfterJit => "runs once the driver has compiled its PTX",
            Self::Unknown => "cannot tell",
            Self::Partly => "some kernels have no code for it",
            Self::No => "does not run",
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Role {
    Whole,
    DeviceLink,
    Module,
}

/// The name of each image of a fatbin.
type Images = BTreeMap<(Kind, Arch), String>;

/// The fatbins with kernels that have one role and the same images. A library has thousands of
/// fatbins and few groups.
struct Group {
    role: Role,
    images: Images,
    /// All are NVIDIA's, whose libraries choose among fatbins that each serve a few GPUs.
    is_nvidias: bool,
}

/// All that decides which GPUs run a file.
pub(super) struct Coverage {
    label: String,
    is_linked: bool,
    /// One of NVIDIA's libraries that has been linked in statically.
    static_library: Option<&'static str>,
    groups: Vec<Group>,
}

/// What a file's code does on one GPU.
pub(super) struct Answer {
    pub runs: Runs,
    pub finding: Option<Finding>,
}

/// One of the libraries that cudald knows, a relative such as libcusparseLt, or a part of the driver or TensorRT.
fn is_named_as_nvidias(code: &Code) -> bool {
    let name = base_name(code.file.name()).strip_prefix(b"lib").unwrap_or_default();
    starts_with_any(name, "cuda.so nvidia- nvoptix. nvcuvid. nvinfer")
        || libraries::LIBRARIES.iter().any(|library| !library.is_driver() && name.starts_with(library.name.as_bytes()))
}

/// A static NVIDIA library with kernels in `program`, and the names of all of the program's functions.
/// A user's kernel has a host function of its name; in NVIDIA's archives those are renamed.
fn static_library<'a>(program: Elf<'a>) -> Option<(&'static str, HashSet<&'a [u8]>)> {
    let functions = || definitions(program).filter(|symbol| symbol.is_function);
    // Without its local symbols, a file does not show whose kernels it holds.
    functions().find(|function| function.is_local)?;
    let public = functions().filter(|function| libraries::is_cuda_symbol(function.name));
    let mut suppliers = public.filter_map(|function| libraries::suggest(function.name).first().copied());
    let has_kernels =
        |name: &str| !["cuda", "culibos", "nvidia", "nvT", "nvtx"].iter().any(|none| name.starts_with(none));
    let library = suppliers.find(|library| has_kernels(library.name))?;
    Some((library.name, functions().map(|function| function.name).collect()))
}

/// Whether one of `functions` is the host's side of `kernel`.
fn has_host_function(kernel: &[u8], functions: &HashSet<&[u8]>) -> bool {
    // The name of a static kernel has an `L` on the host only, and with -rdc a prefix on the device only.
    let as_static = |at: usize| [&kernel[..at], b"L", &kernel[at..]].concat();
    let mut lengths = (0..kernel.len()).filter(|&at| kernel[at].is_ascii_digit());
    functions.contains(kernel)
        || kernel.starts_with(b"__nv_static_")
        || lengths.any(|at| functions.contains(as_static(at).as_slice()))
}

impl Coverage {
    pub(super) fn of(code: &Code) -> Self {
        let mut alike: BTreeMap<(Role, Images), Vec<&Fatbin>> = BTreeMap::new();
        let roles = [(Role::Whole, &code.whole), (Role::DeviceLink, &code.device_links), (Role::Module, &code.modules)];
        for (role, fatbin) in roles.into_iter().flat_map(|(role, all)| all.iter().map(move |fatbin| (role, fatbin))) {
            let images = fatbin.images.iter().map(|image| ((image.kind, image.arch), image.name()));
            alike.entry((role, images.collect())).or_default().push(fatbin);
        }
        let is_all_nvidias = is_named_as_nvidias(code);
        let mixed = code.program.filter(|_| !is_all_nvidias && !alike.is_empty()).and_then(static_library);
        let groups = alike.into_iter().filter_map(|((role, images), fatbins)| {
            // Device functions in an object count too: some other object's kernel will call them.
            let counts = |names: &Option<BTreeSet<_>>| {
                names.as_ref().is_none_or(|names| !names.is_empty()) || role == Role::Module && code.program.is_none()
            };
            let mut with_kernels = fatbins.into_iter().map(kernels).filter(counts).peekable();
            with_kernels.peek()?;
            let is_nvidias = mixed.as_ref().map_or(is_all_nvidias, |(_, functions)| {
                !with_kernels.flatten().flatten().any(|kernel| has_host_function(&kernel, functions))
            });
            Some(Group { role, images, is_nvidias })
        });
        let offloaded = code.offloaded.iter().map(|images| Group {
            role: Role::Whole,
            images: images.iter().map(|image| ((image.kind, image.arch), image.name.clone())).collect(),
            is_nvidias: false,
        });
        Self {
            groups: groups.chain(offloaded).collect(),
            label: code.file.label(),
            is_linked: code.program.is_some(),
            static_library: mixed.map(|(name, _)| name),
        }
    }

    /// The architectures that any of its kernels was compiled for.
    pub(super) fn archs(&self) -> impl Iterator<Item = Arch> {
        self.groups.iter().flat_map(|group| group.images.keys().map(|&(_, arch)| Arch::plain(arch.number)))
    }

    /// The groups that `gpu` needs, and what becomes of each.
    fn needed_on(&self, gpu: Arch) -> Vec<(&Group, Runs)> {
        let loadable = |group: &Group, wanted: Kind| -> Vec<Arch> {
            let of_kind = group.images.keys().filter(|(kind, _)| *kind == wanted).map(|&(_, arch)| arch);
            of_kind.filter(|arch| arch.runs_on(gpu, wanted != Kind::Sass)).collect()
        };
        let has = |group: &Group, kind| !loadable(group, kind).is_empty();
        let device_links = self.groups.iter().filter(|group| group.role == Role::DeviceLink);
        let linked: Vec<_> = device_links.flat_map(|group| loadable(group, Kind::Sass)).collect();
        let judged = self.groups.iter().filter_map(|group| {
            let went_into =
                |&target: &Arch| group.images.keys().any(|&(kind, arch)| arch.serves(target, kind != Kind::Sass));
            let runs = match group.role {
                // Where a device link has no cubin, the driver links the modules by itself.
                Role::DeviceLink if linked.is_empty() && self.groups.iter().any(|it| it.role == Role::Module) => {
                    return None;
                }
                // nvlink leaves out, without a word, a module that lacks the architecture.
                Role::Module if !linked.is_empty() => {
                    return (!linked.iter().any(went_into)).then_some((group, Runs::No));
                }
                _ if has(group, Kind::Sass) || !self.is_linked && has(group, Kind::Lto) => Runs::Yes,
                _ if has(group, Kind::Ptx) => Runs::AfterJit,
                _ => Runs::No,
            };
            Some((group, runs))
        });
        judged.collect()
    }

    /// `None` if it has no kernels.
    pub(super) fn on(&self, gpu: Arch) -> Option<Answer> {
        let (nvidias, mut deciding): (Vec<_>, Vec<_>) =
            self.needed_on(gpu).into_iter().partition(|(group, _)| group.is_nvidias);
        let lacks_code = |(_, runs): &(&Group, Runs)| *runs == Runs::No;
        match nvidias.iter().min_by_key(|(_, runs)| *runs) {
            Some(best) if !lacks_code(best) => deciding.push(*best),
            _ => deciding.extend(&nvidias),
        }
        let worst = deciding.iter().map(|(_, runs)| *runs).max()?;
        let label = &self.label;
        if worst != Runs::No {
            let usual = self.static_library.filter(|_| nvidias.iter().any(lacks_code)).map(|name| {
                let message = format!("some kernels of lib{name} in {label} have no code for {gpu}, which is usual");
                Finding::note("architecture", message)
            });
            return Some(Answer { runs: if usual.is_some() { Runs::Partly } else { worst }, finding: usual });
        }
        let is_partly = deciding.iter().any(|judged| !judged.0.is_nvidias && !lacks_code(judged));
        let failing = deciding.iter().filter(|judged| lacks_code(judged));
        let images: BTreeMap<_, _> = failing.clone().flat_map(|(group, _)| &group.images).collect();
        let which = if is_partly { format!("some kernels in {label} have") } else { format!("{label} has") };
        let help = match failing.clone().all(|(group, _)| group.is_nvidias) {
            true => format!("use a release of NVIDIA's library that supports {gpu}"),
            false => format!("compile with -gencode arch=compute_{0},code=sm_{0}", gpu.short_name()),
        };
        let finding = Diagnostic::error(format!("{which} no code for {gpu}"))
            .detail(format!("there is code for {}", list(images.values())))
            .help(help);
        let runs = if is_partly { Runs::Partly } else { Runs::No };
        Some(Answer { runs, finding: Some(Finding::fault("architecture", finding)) })
    }
}
