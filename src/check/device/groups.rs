//! Sorting a file's kernels by the images that hold them. A library has thousands of fatbins and few groups.

use super::code::{Code, kernels};
use super::host_side::HostSide;
use crate::base::{Arch, Version};
use crate::check::{Request, SMALL_CODE};
use crate::device::fatbin::{Compression, Fatbin, Image, Kind};
use crate::device::symbols::{DeviceSymbols, Names};
use std::collections::{BTreeMap, BTreeSet};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Role {
    Whole,
    DeviceLink,
    Module,
}

/// All that decides whether a GPU and its driver take an image.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Form {
    pub kind: Kind,
    pub arch: Arch,
    pub name: String,
    /// The release that wrote it, if it is PTX.
    pub ptx_release: Option<Version>,
    pub is_zstd: bool,
    pub is_concatenated: bool,
}

impl Form {
    fn of(image: &Image) -> Self {
        Self {
            ptx_release: image.oldest_toolkit(),
            is_zstd: image.compression == Compression::Zstd,
            is_concatenated: image.is_concatenated(),
            ..Self::plain(image.kind, image.arch, image.name())
        }
    }

    pub(super) fn plain(kind: Kind, arch: Arch, name: String) -> Self {
        Self { kind, arch, name, ptx_release: None, is_zstd: false, is_concatenated: false }
    }
}

/// What the kernels of one group have in common.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Shape {
    pub role: Role,
    /// The images of their fatbin.
    pub forms: BTreeSet<Form>,
    /// The images that lack these kernels, although the host registers them.
    pub without: BTreeSet<Form>,
    /// They are NVIDIA's, whose libraries choose among fatbins that each serve a few GPUs.
    pub is_nvidias: bool,
}

impl Shape {
    /// The image that the driver takes: machine code before PTX, and of each the newest that suits `gpu`.
    /// For Orin that depends on the `toolkit` that compiled it.
    pub(super) fn loaded_on(&self, gpu: Arch, toolkit: Option<Version>) -> Option<&Form> {
        let is_lenient = toolkit >= Some(Version::LINKS_ACROSS_TEGRA);
        let suits = |form: &&Form| match form.kind {
            Kind::Sass => form.arch.runs_on(gpu, false) || is_lenient && form.arch.runs_on_newer_orin(gpu),
            Kind::Ptx | Kind::Tile => form.arch.runs_on(gpu, true),
            Kind::Lto => false,
        };
        self.forms.iter().filter(suits).min_by_key(|form| (form.kind, std::cmp::Reverse(form.arch)))
    }
}

#[derive(Default)]
pub(super) struct Group {
    /// All of its kernels, or those of its first fatbin if the file was not read kernel by kernel.
    pub kernels: Names,
    /// The release that compiled its first fatbin, or an older one of the same major version.
    pub toolkit: Option<Version>,
}

pub(super) type Groups = BTreeMap<Shape, Group>;

/// The kernels that the host registers and that no loadable image holds.
#[derive(Default)]
pub(in crate::check) struct Absent {
    /// A module has them, and its device link does not.
    pub dropped: Names,
    /// Only the code for some other architecture had them, and that has been taken out.
    pub pruned: Names,
}

/// Which images are decompressed, to compare their kernels.
enum Depth<'r> {
    None,
    /// Those that the GPUs load, and the newest.
    ForGpus(&'r [Arch]),
    All,
}

pub(super) struct Sorter<'c, 'a> {
    code: &'c Code<'a>,
    host: &'c HostSide<'c, 'a>,
    depth: Depth<'c>,
    is_all_nvidias: bool,
    has_static_library: bool,
    groups: Groups,
    /// The kernels of the fatbins so far, modules aside.
    seen: Names,
    is_all_read: bool,
}

impl<'c, 'a> Sorter<'c, 'a> {
    pub(super) fn new(
        code: &'c Code<'a>,
        host: &'c HostSide<'c, 'a>,
        is_all_nvidias: bool,
        has_static_library: bool,
        request: &'c Request,
    ) -> Self {
        let size: usize = code.whole.iter().chain(&code.device_links).map(|fatbin| fatbin.bytes.len()).sum();
        let depth = match request.archs.as_slice() {
            _ if is_all_nvidias => Depth::None,
            _ if size < SMALL_CODE || request.reads_all_kernels => Depth::All,
            [] => Depth::None,
            gpus => Depth::ForGpus(gpus),
        };
        let (groups, seen) = Default::default();
        Self {
            code,
            host,
            depth,
            is_all_nvidias,
            has_static_library,
            groups,
            seen,
            is_all_read: code.unread.is_empty(),
        }
    }

    pub(super) fn sort(mut self) -> (Groups, Absent) {
        let code = self.code;
        // The order is that of registration.
        // What cudald does not understand may be code for any GPU, so no conclusion is drawn from the rest.
        code.whole.iter().filter(|fatbin| fatbin.unknown.is_none()).for_each(|fatbin| self.add(Role::Whole, fatbin));
        if code.understands_device_links() {
            code.device_links.iter().for_each(|fatbin| self.add(Role::DeviceLink, fatbin));
            code.modules.iter().for_each(|fatbin| self.add(Role::Module, fatbin));
        }
        for images in &code.offloaded {
            let forms = images.iter().map(|image| image.form.clone()).collect();
            let shape = Shape { role: Role::Whole, forms, without: BTreeSet::new(), is_nvidias: false };
            self.groups.entry(shape).or_default();
        }
        let absent = self.absent();
        (self.groups, absent)
    }

    fn add(&mut self, role: Role, fatbin: &Fatbin) {
        let forms = fatbin.images.iter().map(Form::of).collect();
        let mut shape = Shape { role, forms, without: BTreeSet::new(), is_nvidias: self.is_all_nvidias };
        if self.has_static_library {
            shape.is_nvidias = !kernels(fatbin).iter().flatten().any(|kernel| self.host.has_stub(kernel));
        }
        let by_image = self.read(&shape, fatbin);
        if by_image.is_empty() {
            self.is_all_read &= role == Role::Module || shape.is_nvidias || fatbin.is_empty();
            if self.groups.contains_key(&shape) {
                return;
            }
            let names = kernels(fatbin);
            // Device functions in an object count too: some other object's kernel will call them.
            if names.as_ref().is_none_or(|it| !it.is_empty()) || role == Role::Module && self.code.program.is_none() {
                self.group(shape, fatbin).kernels = names.unwrap_or_default();
            }
            return;
        }
        let mut by_gap: BTreeMap<BTreeSet<&Form>, Vec<&Vec<u8>>> = BTreeMap::new();
        for kernel in by_image.iter().flat_map(|(_, names)| names).collect::<BTreeSet<_>>() {
            let is_first = self.seen.insert(kernel.clone());
            // Of several registrations of one stub, the first counts.
            if !is_first && role == Role::Whole && self.host.has_one_stub(kernel) {
                continue;
            }
            let lacking = by_image.iter().filter(|(_, names)| !names.contains(kernel));
            let mut without: BTreeSet<_> = lacking.map(|(form, _)| form).collect();
            // `cudald shrink` takes a later copy out of some images, and registers its stub with the first.
            if !without.is_empty() && (!is_first || !self.host.registers(kernel)) {
                without.clear();
            }
            by_gap.entry(without).or_default().push(kernel);
        }
        for (without, kernels) in by_gap {
            let shape = Shape { without: without.into_iter().cloned().collect(), ..shape.clone() };
            self.group(shape, fatbin).kernels.extend(kernels.into_iter().cloned());
        }
    }

    fn group(&mut self, shape: Shape, fatbin: &Fatbin) -> &mut Group {
        self.groups.entry(shape).or_insert_with(|| Group { kernels: Names::new(), toolkit: fatbin.toolkit_at_least() })
    }

    /// The kernels of each image that is to be compared and can be read.
    fn read(&mut self, shape: &Shape, fatbin: &Fatbin) -> Vec<(Form, Names)> {
        let wanted: Vec<_> = match self.depth {
            _ if shape.is_nvidias || shape.role == Role::Module => return Vec::new(),
            Depth::None => return Vec::new(),
            Depth::All => shape.forms.iter().filter(|form| form.kind.is_readable()).collect(),
            Depth::ForGpus(gpus) => {
                let newest = shape.forms.iter().rfind(|form| form.kind == Kind::Sass);
                gpus.iter().filter_map(|&gpu| shape.loaded_on(gpu, None)).chain(newest).collect()
            }
        };
        let mut by_image = Vec::new();
        for image in &fatbin.images {
            let (form, mut symbols) = (Form::of(image), DeviceSymbols::default());
            if wanted.contains(&&form) {
                match symbols.read(image) {
                    Ok(()) => by_image.push((form, symbols.kernels)),
                    Err(_) => self.is_all_read = false,
                }
            }
        }
        by_image
    }

    fn absent(&self) -> Absent {
        let code = self.code;
        let mut absent = Absent::default();
        if !self.is_all_read || matches!(self.depth, Depth::None) || code.program.is_none() || code.is_empty() {
            return absent;
        }
        let Some(of_modules) = code.modules.iter().map(kernels).collect::<Option<Vec<_>>>() else { return absent };
        let of_modules: Names = of_modules.into_iter().flatten().collect();
        if code.links_all_modules() {
            absent.dropped = of_modules.difference(&self.seen).cloned().collect();
        }
        let is_compiled = |name: &[u8]| self.seen.contains(name) || of_modules.contains(name);
        if matches!(self.depth, Depth::All) {
            let is_registered = |name: &&[u8]| self.host.has_one_stub(name) && self.host.registers(name);
            let lacking = self.host.launched().filter(|names| !names.iter().any(|name| is_compiled(name)));
            absent.pruned = lacking.filter_map(|names| names.into_iter().find(is_registered)).map(Vec::from).collect();
        }
        absent
    }
}
