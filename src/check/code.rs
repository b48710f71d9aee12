//! The device code of a file, and how much of it there is.

use super::Finding;
use super::offloaded::{self, Offloaded};
use crate::base::Diagnostic;
use crate::base::text::{brief_list, list};
use crate::device::fatbin::{Fatbin, Image, Kind};
use crate::device::module::{LINKED_CODE, MODULE_CODE, device_linked_fatbins};
use crate::device::offload::has_gcc_offload;
use crate::device::symbols::{DeviceSymbols, Names};
use crate::formats::{Elf, File};
use std::collections::{BTreeMap, BTreeSet};

/// All images of one kind and architecture.
pub(crate) struct Row {
    pub name: String,
    pub relocatable: bool,
    pub images: usize,
    /// `None` if they were not counted, or cannot be.
    pub kernels: Option<usize>,
    pub bytes: u64,
}

/// The fatbins of one file.
pub(super) struct Code<'a> {
    pub file: &'a File,
    /// The linked file, if it is one.
    pub program: Option<Elf<'a>>,
    /// Those that the driver can load as they are, apart from `device_links`.
    pub whole: Vec<Fatbin<'a>>,
    pub device_links: Vec<Fatbin<'a>>,
    pub modules: Vec<Fatbin<'a>>,
    /// The images outside fatbins, by object.
    pub offloaded: Vec<Vec<Offloaded>>,
    /// The parts that may hold further device code, each with what it is.
    pub unread: Vec<String>,
    pub damage: Option<String>,
}

/// The kernels in `fatbin`; `None` if its code cannot be read, as LTO IR cannot.
pub(super) fn kernels(fatbin: &Fatbin) -> Option<Names> {
    let mut symbols = DeviceSymbols::default();
    match fatbin.smallest_readable() {
        Some(image) => symbols.read(image).ok().map(|()| symbols.kernels),
        None => fatbin.images.is_empty().then_some(symbols.kernels),
    }
}

fn may_have_kernels(fatbin: &Fatbin) -> bool {
    kernels(fatbin).is_none_or(|names| !names.is_empty())
}

impl<'a> Code<'a> {
    /// No code yet.
    pub(super) fn new(file: &'a File) -> Self {
        let (whole, device_links, modules, offloaded, unread) = Default::default();
        Self { file, program: None, whole, device_links, modules, offloaded, unread, damage: None }
    }

    /// Adds the code of the file or of a member, which messages call `label`.
    pub(super) fn add(&mut self, elf: Elf<'a>, label: impl Fn() -> String) {
        let device_links = device_linked_fatbins(elf);
        let starts: BTreeSet<_> = device_links.iter().map(|fatbin| fatbin.bytes.as_ptr()).collect();
        let [linked, modules] = [LINKED_CODE, MODULE_CODE].map(|name| {
            let data = elf.section(name).map_or(&[][..], |section| section.data);
            let fatbins: Vec<_> = Fatbin::all_in(data).collect();
            let end = fatbins.last().map_or(0, |last| last.bytes.as_ptr_range().end.addr() - data.as_ptr().addr());
            if data[end..].iter().any(|&byte| byte != 0) {
                self.damage = Some(format!("{} has a damaged fatbin", label()));
                self.unread.push(format!("{} (a damaged fatbin)", label()));
            }
            fatbins
        });
        match offloaded::images(elf) {
            Ok(images) => self.offloaded.extend(Some(images).filter(|images| !images.is_empty())),
            Err(error) => self.unread.push(format!("{} (it {error})", label())),
        }
        if has_gcc_offload(elf) {
            self.unread.push(format!("{} (it is in gcc's own format)", label()));
        }
        self.program = Some(elf).filter(|elf| !elf.is_relocatable());
        self.whole.extend(linked.into_iter().filter(|fatbin| !starts.contains(&fatbin.bytes.as_ptr())));
        self.device_links.extend(device_links);
        self.modules.extend(modules);
    }

    pub(super) fn unread_note(&self) -> Option<Finding> {
        let message = format!("cannot read, and so did not check, the device code in {}", brief_list(&self.unread));
        (!self.unread.is_empty()).then(|| Finding::note("unread", message))
    }

    pub(super) fn table(&self, counting_limit: usize) -> Vec<Row> {
        let mut groups: BTreeMap<_, Vec<&Image>> = BTreeMap::new();
        for (relocatable, fatbins) in [(false, &self.whole), (false, &self.device_links), (true, &self.modules)] {
            for image in fatbins.iter().flat_map(|fatbin| &fatbin.images) {
                groups.entry((relocatable, image.kind, image.arch)).or_default().push(image);
            }
        }
        let bytes = |images: &[&Image]| images.iter().map(|image| image.size).sum::<usize>();
        let may_count = groups.values().map(|images| bytes(images)).sum::<usize>() < counting_limit;
        let rows = groups.iter().map(|(&(relocatable, kind, _), images)| Row {
            name: images[0].name(),
            relocatable,
            images: images.len(),
            kernels: (may_count && kind != Kind::Lto)
                .then(|| images.iter().map(|image| DeviceSymbols::kernels_of(image).len()).sum()),
            bytes: bytes(images) as u64,
        });
        let mut rows: Vec<_> = rows.collect();
        let relocatable = self.program.is_none();
        for image in self.offloaded.iter().flatten() {
            let bytes = image.bytes as u64;
            match rows.iter_mut().find(|row| row.name == image.name && row.relocatable == relocatable) {
                Some(row) => (row.images, row.kernels, row.bytes) = (row.images + 1, None, row.bytes + bytes),
                None => rows.push(Row { name: image.name.clone(), relocatable, images: 1, kernels: None, bytes }),
            }
        }
        rows
    }

    /// Finds modules that suit none of the architectures that were device-linked.
    pub(super) fn misfit(&self) -> Option<Finding> {
        let linked: BTreeSet<_> = self.device_links.iter().flat_map(Fatbin::sass_archs).collect();
        let is_served = |module: &&Fatbin| linked.iter().any(|&arch| module.best_for(arch).is_some());
        let unserved = self.modules.iter().filter(|module| !linked.is_empty() && !is_served(module));
        let images = unserved.filter(|module| may_have_kernels(module)).flat_map(|module| &module.images);
        let left_out: BTreeMap<_, _> = images.map(|image| ((image.kind, image.arch), image.name())).collect();
        let message = format!("the device link in {} is for an architecture that its modules lack", self.file.label());
        let finding = Diagnostic::error(message)
            .detail(format!("it is for {}; modules have {}", list(&linked), list(left_out.values())))
            .detail("their kernels are missing from it, so launches may fail with `invalid device function`")
            .help("give the device link the -arch of the compiles, or link through cudald");
        (!left_out.is_empty()).then(|| Finding::fault("architecture", finding))
    }
}
