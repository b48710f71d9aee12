//! Modules: the relocatable device code of one source file each.

use super::fatbin::{Fatbin, Image, Kind, Unknown};
use super::libraries::WRAPPER_PREFIX;
use super::symbols::{DeviceSymbols, cubin_toolkit, is_built_in};
use crate::base::text::{list, os, show};
use crate::base::version::leading_number;
use crate::base::{Arch, Version};
use crate::formats::{Archive, File, Store};
use crate::formats::{Elf, Section, Source, Symbol};
use crate::host::jobs::Workers;
use anyhow::{Context, Result, anyhow};
use object::LittleEndian as LE;
use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, OnceLock};

/// Holds the fatbins of modules.
pub const MODULE_CODE: &[u8] = b"__nv_relfatbin";
/// Holds the id of each module, and `def <id>` for each module that a device link covers.
pub(crate) const MODULE_IDS: &[u8] = b"__nv_module_id";
/// Starts the second kind of entry in [`MODULE_IDS`].
pub(crate) const COVERED: &[u8] = b"def ";
/// Stands in [`MODULE_IDS`] for code compiled without `-rdc`, unless the host compiler optimises it away.
const NO_MODULE: &[u8] = b"__NV_MODULE_ID";
/// Holds finished fatbins: those of device links and of code compiled without `-rdc`.
pub const LINKED_CODE: &[u8] = b".nv_fatbin";
/// Holds the records through which fatbins are registered.
pub(crate) const WRAPPERS: &[u8] = b".nvFatBinSegment";
/// Starts each such record.
pub(crate) const WRAPPER_MAGIC: u32 = 0x4662_43B1;
/// The offset of the fatbin's address in a record.
const WRAPPER_POINTER: u64 = 8;
const WRAPPER_SIZE: usize = 24;
/// Precedes the id in the mangled name of the constructor of the module that `nvcc -r` adds.
const PRELINKED_CONSTRUCTOR: &[u8] = b"__sti__cudaRegisterLocal_";
/// A thread for fewer bytes of fatbins would save no time.
const BYTES_PER_WORKER: usize = 2_000_000;

/// One module, in an object or in a shared library.
#[derive(Clone)]
pub(crate) struct Module<'a> {
    pub id: &'a [u8],
    /// `__fatbinwrap<id>`
    pub wrapper: &'a [u8],
    pub source: Source<'a>,
    pub elf: Elf<'a>,
    pub fatbin: Fatbin<'a>,
    /// Whether it has its object to itself, as nvlink requires.
    pub alone: bool,
    /// Whether `nvcc -r` made it from the other modules of its object. It repeats their code, so a
    /// device link of them takes only its id.
    pub is_prelinked: bool,
    details: Arc<OnceLock<Details>>,
}

/// What only a module's decompressed code tells.
struct Details {
    symbols: DeviceSymbols,
    toolkit: Result<Option<Version>>,
}

impl<'a> Module<'a> {
    /// The modules of an object, or those that a linked file exports.
    pub(crate) fn all_in(source: Source<'a>, elf: Elf<'a>) -> Result<Vec<Self>> {
        let Some(code) = elf.section(MODULE_CODE) else {
            return Ok(Vec::new());
        };
        let wrappers = Vec::from_iter(Wrappers::all_in(elf));
        let is_wrapper = |s: &Symbol| s.is_defined() && s.name.starts_with(WRAPPER_PREFIX);
        let mut symbols: Vec<_> = elf.symbols().filter(is_wrapper).collect();
        symbols.sort_by_key(|symbol| symbol.value);
        let (held, covered) = module_ids(elf);
        let alone = elf.is_relocatable() && held.len() == 1 && covered.is_empty() && elf.section(LINKED_CODE).is_none();
        let prelinked = if held.len() > 1 { prelinked_ids(elf) } else { BTreeSet::new() };
        let read = |symbol: &Symbol<'a>| {
            let id = &symbol.name[WRAPPER_PREFIX.len()..];
            let own = wrappers.iter().find(|it| Some(it.section.index) == symbol.section).or(wrappers.first());
            let fatbin = own.and_then(|own| own.fatbin(symbol.value, code));
            Ok(Self {
                id,
                wrapper: symbol.name,
                source,
                elf,
                fatbin: fatbin.with_context(|| format!("{} has a damaged fatbin", source.label()))?,
                alone,
                is_prelinked: prelinked.contains(id),
                details: Arc::default(),
            })
        };
        symbols.iter().map(read).collect()
    }

    /// The readable modules of a file, or of its members.
    pub(crate) fn all_of(file: &'a File, store: &'a Store) -> Vec<Self> {
        let sources = match Archive::parse(file) {
            Some(archive) => archive.members(store).flatten().collect(),
            None => vec![Source::whole(file)],
        };
        sources.into_iter().filter_map(|source| Self::all_in(source, Elf::parse(source.data)?).ok()).flatten().collect()
    }

    /// Its file, and its id where the file holds others too.
    pub(crate) fn label(&self) -> String {
        if self.alone {
            return self.source.label();
        }
        format!("{} (module {})", self.source.label(), show(os(self.id)))
    }

    /// Its label and what it has: `a.o has sm_80, compute_80`.
    pub(crate) fn inventory(&self) -> String {
        let mut images = self.fatbin.images.clone();
        images.sort_by_key(|image| (image.kind, image.arch));
        let unknown = self.fatbin.unknown.map(|unknown| unknown.to_string());
        format!("{} has {}", self.label(), list(images.iter().map(|image| image.name()).chain(unknown)))
    }

    /// Whether it may go into a device link for `target`.
    pub(crate) fn serves(&self, target: Arch) -> bool {
        self.fatbin.best_for(target).is_some()
    }

    /// Whether it is known to define nothing on the device, so that no link can lose anything of it.
    pub(crate) fn is_empty(&self) -> bool {
        let DeviceSymbols { unique, shareable, kernels, .. } = self.symbols();
        let is_known = |name: &Vec<u8>| is_built_in(name);
        self.fatbin.smallest_readable().is_some() && unique.iter().chain(shareable).chain(kernels).all(is_known)
    }

    /// Its device symbols, from its smallest and its newest image. What only another
    /// architecture needs, or only LTO IR, comes to light when nvlink complains of it.
    pub(crate) fn symbols(&self) -> &DeviceSymbols {
        &self.details().symbols
    }

    /// The [`Self::symbols`] of each, read side by side.
    pub(crate) fn symbols_of<'m>(modules: &[&'m Self]) -> Vec<&'m DeviceSymbols> {
        let unread = modules.iter().filter(|module| module.details.get().is_none());
        let bytes: usize = unread.map(|module| module.fatbin.bytes.len()).sum();
        Workers::acquire(modules.len().min(bytes / BYTES_PER_WORKER))
            .map(modules.len(), |index| modules[index].symbols())
    }

    /// The release that compiled it, if that can be told.
    pub(crate) fn toolkit(&self) -> Result<Option<Version>> {
        self.details().toolkit.as_ref().copied().map_err(|error| anyhow!("cannot read {}: {error:#}", self.label()))
    }

    fn details(&self) -> &Details {
        self.details.get_or_init(|| {
            let mut symbols = DeviceSymbols::default();
            if self.is_prelinked {
                return Details { symbols, toolkit: self.fatbin.toolkit() };
            }
            if self.fatbin.smallest_readable().is_none() {
                // nvcc gives each device symbol a host twin of the same name.
                let defined = self.elf.symbols().filter(Symbol::is_defined);
                symbols.shareable.extend(defined.map(|symbol| symbol.name.to_vec()));
            }
            let Some(smallest) = self.fatbin.smallest_known() else { return Details { symbols, toolkit: Ok(None) } };
            let code = smallest.code();
            if let Ok(code) = &code {
                let _ = symbols.read_code(smallest, code);
            }
            // A damaged cubin is reported by `toolkit`, which every device link consults.
            let toolkit = match smallest.kind {
                Kind::Sass => code.map(|code| cubin_toolkit(&code)),
                _ => Ok(smallest.oldest_toolkit()),
            };
            let alike = self.fatbin.images.iter().filter(|image| image.kind == smallest.kind);
            if let Some(newest) = alike.max_by_key(|image| image.arch).filter(|it| it.arch != smallest.arch) {
                let _ = symbols.read(newest);
            }
            Details { symbols, toolkit }
        })
    }
}

fn prelinked_ids(elf: Elf<'_>) -> BTreeSet<&[u8]> {
    let constructors = elf.all_symbols().filter_map(|symbol| symbol.name.strip_prefix(b"_ZL")?.strip_suffix(b"v"));
    constructors.filter_map(|name| leading_number(name)?.1.strip_prefix(PRELINKED_CONSTRUCTOR)).collect()
}

/// Whether `id` is that of libcudadevrt's module.
pub(crate) fn is_device_runtime(id: &[u8]) -> bool {
    memchr::memmem::find(id, b"_cuda_device_runtime_").is_some()
}

/// The ids of the modules that a file holds, and of those that its device links cover.
pub fn module_ids(elf: Elf<'_>) -> (Vec<&[u8]>, Vec<&[u8]>) {
    let text = elf.section(MODULE_IDS).map_or(&[][..], |section| section.data);
    let (mut held, mut covered) = (Vec::new(), Vec::new());
    for entry in text.split(|&byte| byte == 0).filter(|entry| !entry.is_empty() && *entry != NO_MODULE) {
        match entry.strip_prefix(COVERED) {
            Some(id) => covered.push(id),
            None => held.push(entry),
        }
    }
    (held, covered)
}

/// Every fatbin in one section of a file.
pub(crate) fn fatbins_in<'a>(elf: Elf<'a>, section: &[u8]) -> impl Iterator<Item = Fatbin<'a>> + use<'a> {
    Fatbin::all_in(elf.section(section).map_or(&[], |section| section.data))
}

/// The first thing in the fatbins of a file that cudald does not understand.
pub(crate) fn unknown_code(elf: Elf) -> Option<Unknown> {
    [MODULE_CODE, LINKED_CODE].into_iter().find_map(|name| Fatbin::unknown_in(elf.section(name)?.data))
}

/// The fatbins that device links made, as opposed to those compiled without `-rdc`.
pub fn device_linked_fatbins(elf: Elf<'_>) -> Vec<Fatbin<'_>> {
    let Some(code) = elf.section(LINKED_CODE) else { return Vec::new() };
    let start_of_linked = [WRAPPER_MAGIC.to_le_bytes(), 2_u32.to_le_bytes()].concat();
    let mut fatbins = Vec::new();
    for wrappers in Wrappers::all_in(elf) {
        let records = wrappers.section.data.windows(WRAPPER_SIZE).enumerate().step_by(8);
        let linked = records.filter(|(_, record)| record.starts_with(&start_of_linked));
        fatbins.extend(linked.filter_map(|(at, _)| wrappers.fatbin(wrappers.section.address() + at as u64, code)));
    }
    fatbins
}

/// The targets that every fatbin serves, out of those that any was compiled for.
pub fn common_targets<'f>(fatbins: impl Iterator<Item = &'f Fatbin<'f>> + Clone) -> Vec<Arch> {
    common_targets_in(Version::OLDEST, fatbins)
}

/// As [`common_targets`], with the nvlink of `release`.
pub(crate) fn common_targets_in<'f>(
    release: Version,
    fatbins: impl Iterator<Item = &'f Fatbin<'f>> + Clone,
) -> Vec<Arch> {
    let sound = |with_ptx: bool| -> BTreeSet<Arch> {
        let images = fatbins.clone().flat_map(|fatbin| {
            let only_ptx = fatbin.images.iter().all(|image| image.kind == Kind::Ptx);
            fatbin.images.iter().filter(move |i| i.kind != Kind::Ptx || only_ptx || with_ptx)
        });
        let named: BTreeSet<_> = images.map(|image| image.arch).collect();
        let served = |&target: &Arch| fatbins.clone().all(|fatbin| fatbin.best_in(release, target).is_some());
        named.into_iter().filter(served).collect()
    };
    let targets = Some(sound(false)).filter(|set| !set.is_empty()).unwrap_or_else(|| sound(true));
    // sm_90 beside sm_90a, or sm_100 beside sm_100f, serves no further GPU. It is worth a cubin
    // only where the modules were compiled for both.
    let is_redundant = |target: Arch| {
        let is_borrowed = |image: &Image| image.kind == Kind::Ptx || image.arch.suffix > target.suffix;
        targets.iter().any(|other| other.number == target.number && other.suffix > target.suffix)
            && fatbins.clone().any(|fatbin| fatbin.best_in(release, target).is_some_and(is_borrowed))
    };
    targets.iter().copied().filter(|&target| !is_redundant(target)).collect()
}

/// The registration records of one section, with their pointers relocated.
struct Wrappers<'a> {
    section: Section<'a>,
    pointers: HashMap<u64, u64>,
}

impl<'a> Wrappers<'a> {
    /// mold keeps the read-only records of code that is not position independent in a second section.
    fn all_in(elf: Elf<'a>) -> impl Iterator<Item = Self> {
        elf.sections().filter(|section| section.name == WRAPPERS).filter_map(move |section| Self::of(elf, section))
    }

    fn of(elf: Elf<'a>, section: Section<'a>) -> Option<Self> {
        let range = section.address()..section.address().checked_add(section.data.len() as u64)?;
        let tables = elf.relocations().filter(|&(to, _)| to == section.index || !elf.is_relocatable());
        let pointers = tables
            .flat_map(|(_, relocations)| relocations)
            .filter(|relocation| range.contains(&relocation.r_offset.get(LE)))
            .map(|relocation| {
                let symbol = elf.symbol_at(relocation.r_sym(LE, false) as usize);
                let base = symbol.map_or(0, |symbol| symbol.value);
                (relocation.r_offset.get(LE), base.wrapping_add_signed(relocation.r_addend.get(LE)))
            });
        Some(Self { section, pointers: pointers.collect() })
    }

    /// The fatbin in `code` that the record at `address` points to.
    fn fatbin(&self, address: u64, code: Section<'a>) -> Option<Fatbin<'a>> {
        let from = |section: Section<'a>, address: u64| {
            section.data.get(usize::try_from(address.checked_sub(section.address())?).ok()?..)
        };
        let pointer = address.checked_add(WRAPPER_POINTER)?;
        let in_place = || Some(u64::from_le_bytes(*from(self.section, pointer)?.first_chunk()?));
        Fatbin::parse(from(code, self.pointers.get(&pointer).copied().or_else(in_place)?)?)
    }
}
