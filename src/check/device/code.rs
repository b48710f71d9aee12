//! The device code of a file, and how much of it there is.

use super::ARCHITECTURE;
use super::offloaded::{self, Offloaded};
use crate::base::text::{brief_list, demangle, list};
use crate::check::finding::{Finding, says};
use crate::device::fatbin::{Fatbin, Image};
use crate::device::module::{LINKED_CODE, MODULE_CODE, device_linked_fatbins, module_ids};
use crate::device::offload::has_gcc_offload;
use crate::device::symbols::{DeviceSymbols, Names, is_built_in};
use crate::formats::{Elf, File};
use crate::resolve::Library;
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
pub(in crate::check) struct Code<'a> {
    pub file: &'a File,
    /// The linked file, if it is one.
    pub program: Option<Elf<'a>>,
    /// The file, or those of its members that have device code.
    pub hosts: Vec<Elf<'a>>,
    /// Those that the driver can load as they are, apart from `device_links`.
    pub whole: Vec<Fatbin<'a>>,
    pub device_links: Vec<Fatbin<'a>>,
    pub modules: Vec<Fatbin<'a>>,
    /// The images outside fatbins, by object.
    pub(super) offloaded: Vec<Vec<Offloaded>>,
    /// The parts that may hold further device code, each with what it is.
    pub unread: Vec<String>,
    pub damage: Option<String>,
}

/// `None` if some of the code cannot be read, as LTO IR cannot.
fn symbols<'f>(fatbins: impl IntoIterator<Item = &'f Fatbin<'f>>) -> Option<DeviceSymbols> {
    let mut symbols = DeviceSymbols::default();
    for fatbin in fatbins.into_iter().filter(|fatbin| !fatbin.is_empty()) {
        symbols.read(fatbin.smallest_readable()?).ok()?;
    }
    Some(symbols)
}

pub(super) fn kernels(fatbin: &Fatbin) -> Option<Names> {
    Some(symbols([fatbin])?.kernels)
}

fn may_have_kernels(fatbin: &Fatbin) -> bool {
    kernels(fatbin).is_none_or(|names| !names.is_empty())
}

impl<'a> Code<'a> {
    /// No code yet.
    pub(in crate::check) fn new(file: &'a File) -> Self {
        let (hosts, whole, device_links, modules, offloaded, unread) = Default::default();
        Self { file, program: None, hosts, whole, device_links, modules, offloaded, unread, damage: None }
    }

    pub(in crate::check) fn of(library: &Library<'a>) -> Self {
        let mut code = Self::new(library.file);
        code.add(library.elf, || library.label());
        code
    }

    /// Whether it is known to have no device code.
    pub(in crate::check) fn is_empty(&self) -> bool {
        [&self.whole, &self.device_links, &self.modules].iter().all(|fatbins| fatbins.is_empty())
            && self.offloaded.is_empty()
            && self.unread.is_empty()
    }

    /// Whether nothing in its device links and modules is of an unknown format.
    pub(super) fn understands_device_links(&self) -> bool {
        self.device_links.iter().chain(&self.modules).all(|fatbin| fatbin.unknown.is_none())
    }

    /// Whether its own device links have turned all of its modules into machine code.
    pub(super) fn links_all_modules(&self) -> bool {
        let (held, covered) = self.program.map(module_ids).unwrap_or_default();
        let covered = BTreeSet::from_iter(covered);
        held.iter().all(|id| covered.contains(id))
            && self.device_links.iter().all(|fatbin| fatbin.sass_archs().next().is_some())
            && self.misfit().is_none()
    }

    /// Adds the code of the file or of a member, which messages call `label`.
    pub(in crate::check) fn add(&mut self, elf: Elf<'a>, label: impl Fn() -> String) {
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
            if let Some(unknown) = fatbins.iter().find_map(|fatbin| fatbin.unknown) {
                self.unread.push(format!("{} ({unknown})", label()));
            }
            fatbins
        });
        match offloaded::images(elf) {
            Ok(images) if images.is_empty() => {}
            Ok(images) => self.offloaded.push(images),
            Err(error) => self.unread.push(format!("{} (it {error})", label())),
        }
        if has_gcc_offload(elf) {
            self.unread.push(format!("{} (it is in gcc's own format)", label()));
        }
        self.program = (!elf.is_relocatable()).then_some(elf);
        if !linked.is_empty() {
            self.hosts.push(elf);
        }
        self.whole.extend(linked.into_iter().filter(|fatbin| !starts.contains(&fatbin.bytes.as_ptr())));
        self.device_links.extend(device_links);
        self.modules.extend(modules);
    }

    pub(in crate::check) fn unread_note(&self) -> Option<Finding> {
        let message = format!("cannot read, and so did not check, the device code in {}", brief_list(&self.unread));
        (!self.unread.is_empty()).then(|| Finding::gap("unread", says(message)))
    }

    pub(in crate::check) fn table(&self, counting_limit: usize) -> Vec<Row> {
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
            kernels: (may_count && kind.is_readable())
                .then(|| images.iter().map(|image| DeviceSymbols::kernels_of(image).len()).sum()),
            bytes: bytes(images) as u64,
        });
        let mut rows: Vec<_> = rows.collect();
        let relocatable = self.program.is_none();
        for image in self.offloaded.iter().flatten() {
            let bytes = image.bytes as u64;
            match rows.iter_mut().find(|row| row.name == image.form.name && row.relocatable == relocatable) {
                Some(row) => (row.images, row.kernels, row.bytes) = (row.images + 1, None, row.bytes + bytes),
                None => rows.push(Row { name: image.form.name.clone(), relocatable, images: 1, kernels: None, bytes }),
            }
        }
        rows
    }

    /// Finds modules that suit none of the architectures that were device-linked.
    pub(in crate::check) fn misfit(&self) -> Option<Finding> {
        let linked: BTreeSet<_> = self.device_links.iter().flat_map(Fatbin::sass_archs).collect();
        if linked.is_empty() || !self.understands_device_links() {
            return None;
        }
        let is_served = |module: &&Fatbin| linked.iter().any(|&arch| module.best_for(arch).is_some());
        let unserved = self.modules.iter().filter(|module| !is_served(module));
        let unserved: Vec<_> = unserved.filter(|module| may_have_kernels(module)).collect();
        let images = unserved.iter().flat_map(|module| &module.images);
        let left_out: BTreeMap<_, _> = images.map(|image| ((image.kind, image.arch), image.name())).collect();
        if left_out.is_empty() {
            return None;
        }
        let message = format!("the device link in {} is for an architecture that its modules lack", self.file.label());
        let finding = says(message)
            .detail(format!("it is for {}; modules have {}", list(&linked), list(left_out.values())))
            .detail("their kernels are missing from it, so launches may fail with `invalid device function`")
            .help("give the device link the -arch of the compiles, or link through cudald");
        Some(match self.unmet_need(&unserved) {
            Some(name) => {
                let why = format!("the driver cannot link them at load either, since no module defines {name}");
                Finding::fault("device-link", finding.detail(why))
            }
            None => Finding::fault(ARCHITECTURE, finding),
        })
    }

    /// A device symbol that `users` need in vain. nvlink brings in libcudadevrt only for the modules that it reads.
    fn unmet_need(&self, users: &[&Fatbin]) -> Option<String> {
        let (wanted, all) = (symbols(users.iter().copied())?, symbols(&self.modules)?);
        wanted.undefined.iter().find(|name| !all.defines(name) && !is_built_in(name)).map(|name| demangle(name))
    }
}
