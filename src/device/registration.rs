//! How modules find their device links across the files of one process.
//!
//! Each module's constructor calls `__cudaRegisterLinkedBinary<id>`. A device link counts these
//! calls and registers its kernels after the last, so each of its functions must be called
//! exactly once. The dynamic loader may send a call to another file's device link.

use super::claims;
use super::libraries::REGISTER_PREFIX;
use super::module::{device_linked_fatbins, is_device_runtime, module_ids};
use crate::base::version::leading_number;
use crate::formats::Elf;
use object::LittleEndian as LE;
use object::read::elf::ElfFile64;
use std::collections::{BTreeMap, BTreeSet};

/// A set of module ids.
pub(crate) type Ids<'a> = BTreeSet<&'a [u8]>;

/// One linked file's part in registration.
#[derive(Clone, Default)]
pub struct LinkedFile<'a> {
    /// The modules whose constructors it runs.
    pub holds: Ids<'a>,
    /// The modules that its device links cover.
    pub covers: Ids<'a>,
    /// Whether it has more than one device link. Nothing in a linked file says which covers what.
    pub has_several_links: bool,
    /// Those of `covers` whose functions other files can call.
    pub exports: Ids<'a>,
    /// Those of `holds` whose call the dynamic loader directs.
    pub imports: Ids<'a>,
}

impl<'a> LinkedFile<'a> {
    /// Reads an executable or shared library.
    pub fn of(elf: Elf<'a>) -> Self {
        let (holds, covers) = module_ids(elf);
        if holds.is_empty() && covers.is_empty() {
            return Self::default();
        }
        let mut participant =
            Self { holds: holds.into_iter().collect(), covers: covers.into_iter().collect(), ..Self::default() };
        participant.has_several_links = device_linked_fatbins(elf).len() > 1;
        for symbol in elf.symbols() {
            let id = symbol.name.strip_prefix(REGISTER_PREFIX);
            match symbol.is_defined() {
                true => participant.exports.extend(id),
                false => participant.imports.extend(id),
            }
        }
        if !participant.exports.is_empty() {
            // With -Bsymbolic, or in an executable, no relocation names the function.
            let relocations = elf.relocations().flat_map(|(_, list)| list);
            let named = relocations.map(|r| r.r_sym(LE, false) as usize).filter(|&i| i != 0);
            let names = named.filter_map(|index| Some(elf.symbol_at(index)?.name));
            participant.imports.extend(names.filter_map(|n| n.strip_prefix(REGISTER_PREFIX)));
        }
        participant
    }
}

/// The parts of linked files that are in the loader's search order. Unlike [`LinkedFile::of`], this
/// minds what they do to each other by claims, routers and symbol versions.
pub(crate) fn in_process<'a>(elfs: &[Elf<'a>]) -> Vec<LinkedFile<'a>> {
    behind_output(elfs, &Ids::new(), |_| false)
}

/// As [`in_process`], behind a file that is not linked yet, of which `covered` and its symbols are known.
pub(crate) fn behind_output<'a>(
    elfs: &[Elf<'a>],
    covered: &Ids,
    output_defines: impl Fn(&[u8]) -> bool,
) -> Vec<LinkedFile<'a>> {
    let mut files: Vec<_> = elfs.iter().map(|&elf| LinkedFile::of(elf)).collect();
    follow_claims(&mut files, elfs, &output_defines);

    let mut exporters: BTreeMap<&[u8], Vec<usize>> = BTreeMap::new();
    for (index, file) in files.iter().enumerate() {
        file.exports.intersection(&file.covers).for_each(|id| exporters.entry(id).or_default().push(index));
    }
    exporters.retain(|_, indices| indices.len() > 1);
    // Only files before the first of two exporters can be routers.
    let before = exporters.values().map(|indices| indices[0]).max().unwrap_or(0);
    let functions: Vec<_> = elfs[..before].iter().map(|&elf| defined_functions(elf)).collect();
    let versions: BTreeMap<_, _> = exporters
        .values()
        .flatten()
        .map(|&index| (index, std::cell::LazyCell::new(move || versions_of(elfs[index]))))
        .collect();
    for (id, indices) in &exporters {
        let router = (0..indices[0]).find(|&index| functions[index].contains(id));
        if let Some(router) = router {
            files[router].exports.remove(id);
        }
        let is_routed = router.is_some() || !covered.contains(id) && output_defines(&[REGISTER_PREFIX, id].concat());
        let version = |index: usize| versions[&index].get(id);
        for (position, &index) in indices.iter().enumerate() {
            // A reference with a version passes over the definitions that have another.
            let passes_over =
                |&earlier: &usize| version(earlier).zip(version(index)).is_some_and(|(theirs, own)| theirs != own);
            if is_routed || position > 0 && indices[..position].iter().all(passes_over) {
                files[index].imports.remove(id);
            }
        }
    }
    files
}

/// A library whose claims are all made is as one without a device link.
fn follow_claims<'a>(files: &mut [LinkedFile<'a>], elfs: &[Elf<'a>], output_defines: impl Fn(&[u8]) -> bool) {
    let offered = |(file, &elf): (&LinkedFile, &Elf<'a>)| match file.covers.is_empty() {
        true => Vec::new(),
        false => claims::offered_by(elf).collect(),
    };
    let offers: Vec<_> = files.iter().zip(elfs).map(offered).collect();
    if offers.iter().all(Vec::is_empty) {
        return;
    }
    let mut made = Ids::new();
    for (file, &elf) in files.iter_mut().zip(elfs) {
        for claim in claims::made_by(elf) {
            made.insert(claim.symbol);
            // A program exports the claim, but need not export the function that it leads to.
            file.exports.extend(file.covers.get(claim.id));
        }
    }
    for (file, offer) in files.iter_mut().zip(offers).filter(|(_, offer)| !offer.is_empty()) {
        if offer.iter().all(|claim| made.contains(claim.symbol) || output_defines(claim.symbol)) {
            file.imports.extend(offer.iter().map(|claim| claim.id));
            file.holds.retain(|id| !is_device_runtime(id) || file.imports.contains(id));
            file.covers.clear();
        }
    }
}

/// The modules whose registration functions a file exports.
fn defined_functions(elf: Elf<'_>) -> Ids<'_> {
    elf.symbols()
        .filter(|symbol| symbol.is_defined())
        .filter_map(|symbol| symbol.name.strip_prefix(REGISTER_PREFIX))
        .collect()
}

/// The symbol version of each registration function that has one, by module.
fn versions_of(elf: Elf<'_>) -> BTreeMap<&[u8], &[u8]> {
    let table =
        ElfFile64::<LE>::parse(elf.data).ok().and_then(|file| file.elf_section_table().versions(LE, elf.data).ok()?);
    let versioned = |index| {
        let id = elf.symbol_at(index)?.name.strip_prefix(REGISTER_PREFIX)?;
        let table = table.as_ref()?;
        Some((id, table.version(table.version_index(LE, object::SymbolIndex(index))).ok()??.name()))
    };
    (1..elf.symbol_count()).filter_map(versioned).collect()
}

/// A reason why kernels will not register. Files are indices into the list of participants.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Fault {
    /// No device link covers these modules.
    Unlinked { holder: usize },
    /// Modules of `holder` register with the device link of `linker`, as do another file's.
    Shared { linker: usize, holder: usize },
    /// A device link waits for modules that never call it.
    Incomplete { linker: usize },
}

/// The faults among files that are in the loader's search order, with the modules concerned.
pub(crate) fn faults<'a>(files: &[LinkedFile<'a>]) -> BTreeMap<Fault, Ids<'a>> {
    let mut faults: BTreeMap<Fault, Ids> = BTreeMap::new();
    let mut callers: BTreeMap<(usize, &[u8]), Vec<usize>> = BTreeMap::new();
    let exports =
        files.iter().enumerate().rev().flat_map(|(index, file)| file.exports.iter().map(move |&id| (id, index)));
    let first_exporter: foldhash::HashMap<_, _> = exports.collect();
    for (holder, file) in files.iter().enumerate() {
        for &id in &file.holds {
            let linker = if file.imports.contains(id) { first_exporter.get(id).copied() } else { Some(holder) };
            match linker {
                Some(linker) => callers.entry((linker, id)).or_default().push(holder),
                None => _ = faults.entry(Fault::Unlinked { holder }).or_default().insert(id),
            }
        }
    }
    for (&(linker, id), holders) in callers.iter().filter(|(_, holders)| holders.len() > 1) {
        for &holder in holders.iter().filter(|&&holder| holder != linker) {
            faults.entry(Fault::Shared { linker, holder }).or_default().insert(id);
        }
    }
    let registered: Ids = callers.keys().map(|&(_, id)| id).collect();
    for (linker, file) in files.iter().enumerate() {
        let is_called = |id: &&[u8]| callers.contains_key(&(linker, *id));
        let is_explained = |id: &&[u8]| faults.values().any(|ids| ids.contains(id));
        // One that nothing calls has been superseded as a whole, which is harmless.
        if file.covers.iter().any(is_called) {
            let silent = file.covers.iter().copied().filter(|id| !is_called(id) && !is_explained(id));
            let silent: Ids = silent.collect();
            // The same may go for one of several, if its modules register in another file.
            let may_be_superseded = file.has_several_links && silent.is_subset(&registered);
            if !silent.is_empty() && !may_be_superseded {
                faults.insert(Fault::Incomplete { linker }, silent);
            }
        }
    }
    faults
}

/// The source file that an id was made from, else the id: `_c2de202b_4_a_cu_x` is `a.cu`.
pub fn module_name(id: &[u8]) -> String {
    let source = || {
        let after_hash = id.get(9..)?.strip_prefix(b"_")?;
        let (length, rest) = leading_number(after_hash)?;
        let name = rest.strip_prefix(b"_")?.get(..length as usize)?;
        let (stem, extension) = name.split_at(memchr::memrchr(b'_', name)?);
        Some([stem, b".", &extension[1..]].concat())
    };
    crate::base::text::show(crate::base::text::os(&source().unwrap_or_else(|| id.to_vec())))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn file(holds: &'static str, covers: &'static str, visible: bool) -> LinkedFile<'static> {
        let ids = |text: &'static str| text.as_bytes().chunks(1).collect::<Ids>();
        LinkedFile {
            holds: ids(holds),
            covers: ids(covers),
            has_several_links: false,
            exports: ids(if visible { covers } else { "" }),
            imports: ids(if visible { holds } else { "" }),
        }
    }

    fn kinds(files: &[LinkedFile<'static>]) -> Vec<Fault> {
        faults(files).into_keys().collect()
    }

    #[test]
    fn a_module_in_two_libraries_is_a_fault_unless_hidden() {
        let shared = Fault::Shared { linker: 0, holder: 1 };
        assert_eq!(kinds(&[file("ax", "ax", true), file("bx", "bx", true)]), [shared]);
        assert_eq!(kinds(&[file("ax", "ax", false), file("bx", "bx", true)]), []);
    }

    #[test]
    fn a_deferred_device_link_is_sound_until_a_middle_library_gets_its_own() {
        let last = file("a", "ab", true);
        assert_eq!(kinds(&[last.clone(), file("b", "", true)]), []);
        assert_eq!(kinds(&[last, file("b", "b", false)]), [Fault::Incomplete { linker: 0 }]);
    }

    #[test]
    fn one_of_several_device_links_may_be_superseded() {
        let several = LinkedFile { has_several_links: true, ..file("a", "ab", true) };
        assert_eq!(kinds(&[several.clone(), file("b", "b", false)]), []);
        assert_eq!(kinds(&[several]), [Fault::Incomplete { linker: 0 }]);
    }

    #[test]
    fn ids_name_their_source() {
        assert_eq!(module_name(b"_c2de202b_8_my_io_cu__Z1kPi"), "my_io.cu");
        assert_eq!(module_name(b"__nv_1234"), "__nv_1234");
    }
}
