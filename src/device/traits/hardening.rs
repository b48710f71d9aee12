//! What protects a process: properties, read-only memory, and checks in its code.

use crate::base::text::{brief_list, os, show, size, starts_with_any};
use crate::formats::tables::{binds_now, definitions, has_flag, segments};
use crate::formats::{Elf, Section};
use foldhash::HashMap;
use object::LittleEndian as LE;
use object::elf::{self, FileHeader64, ProgramHeader64};
use object::read::elf::SectionHeader;
use std::collections::BTreeSet;
use std::ops::Range;

/// The smallest page of the processors that run CUDA programs.
const PAGE: u64 = 4096;

/// Each kind of instrumentation, and how the names start that instrumented code uses.
/// A sanitizer's `_init` is no sign: the link's own start file calls it.
const SIGNS: [(&str, &str); 12] = [
    ("AddressSanitizer's checks", "__asan_report_ __asan_load __asan_store asan.module_ctor"),
    ("HWAddressSanitizer's checks", "__hwasan_check __hwasan_load __hwasan_store __hwasan_tag_mismatch"),
    ("ThreadSanitizer's checks", "__tsan_func_entry __tsan_read __tsan_write"),
    ("MemorySanitizer's checks", "__msan_warning __msan_maybe_warning"),
    ("UndefinedBehaviorSanitizer's checks", "__ubsan_handle_"),
    ("its CFI checks", "__cfi_check __cfi_slowpath __typeid_"),
    ("its safe stack", "__safestack_"),
    ("its stack protector", "__stack_chk_fail"),
    ("its counters for coverage and profiles", "__gcov_init __llvm_profile_runtime __profc_"),
    ("its hooks for fuzzing", "__sanitizer_cov_"),
    ("its hooks for profilers", "__cyg_profile_func_ __fentry__ _mcount mcount"),
    ("its fortified calls", "__memcpy_chk __memmove_chk __memset_chk __strcpy_chk __snprintf_chk __printf_chk"),
];

pub(super) fn properties(before: Elf, after: Elf) -> Vec<String> {
    let (property, names): (_, &[_]) = match before.machine() {
        elf::EM_X86_64 => (elf::GNU_PROPERTY_X86_FEATURE_1_AND, &["IBT", "SHSTK"]),
        elf::EM_AARCH64 => (elf::GNU_PROPERTY_AARCH64_FEATURE_1_AND, &["BTI", "PAC", "GCS"]),
        _ => return Vec::new(),
    };
    let bits = |file: Elf| {
        let mut notes = file.section(b".note.gnu.property")?.header.notes(LE, file.data).ok()??;
        while let Ok(Some::<object::read::elf::Note<FileHeader64<LE>>>(note)) = notes.next() {
            let mut properties = note.gnu_properties(LE).into_iter().flatten().map_while(Result::ok);
            if let Some(found) = properties.find(|it| it.pr_type() == property) {
                return found.data_u32(LE).ok();
            }
        }
        None
    };
    let lost = bits(before).unwrap_or(0) & !bits(after).unwrap_or(0);
    let lost = names.iter().enumerate().filter(|(bit, _)| lost & 1 << bit != 0);
    lost.map(|(_, name)| format!("its {name} property")).collect()
}

/// The sections that take room in the process, with their addresses.
fn loaded(file: Elf<'_>) -> impl Iterator<Item = (Section<'_>, Range<u64>)> {
    file.sections().filter_map(|section| {
        let has = |flag: u32| section.header.sh_flags(LE) & u64::from(flag) != 0;
        let is_per_thread = has(elf::SHF_TLS) && section.header.sh_type(LE) == elf::SHT_NOBITS;
        let range = section.address()..section.address().checked_add(section.header.sh_size(LE))?;
        (has(elf::SHF_ALLOC) && !is_per_thread && !range.is_empty()).then_some((section, range))
    })
}

fn extent(segment: &ProgramHeader64<LE>) -> Range<u64> {
    let start = segment.p_vaddr.get(LE);
    start..start.saturating_add(segment.p_memsz.get(LE))
}

fn of_type(file: Elf<'_>, kind: u32) -> impl DoubleEndedIterator<Item = &ProgramHeader64<LE>> {
    segments(file).iter().filter(move |segment| segment.p_type.get(LE) == kind)
}

fn names<'a>(sections: impl IntoIterator<Item = &'a [u8]>) -> Option<String> {
    let list = brief_list(sections.into_iter().map(|name| show(os(name))));
    (!list.is_empty()).then_some(list)
}

pub(super) fn relro(before: Elf, after: Elf) -> Vec<String> {
    // glibc heeds only the last such header, and protects only the pages that end within it.
    fn split(file: Elf<'_>) -> [BTreeSet<&[u8]>; 2] {
        let asked = of_type(file, elf::PT_GNU_RELRO).next_back().map_or(0..0, extent);
        let [mut protected, mut writable] = Default::default();
        for (section, range) in loaded(file).filter(|(it, _)| it.header.sh_flags(LE) & u64::from(elf::SHF_WRITE) != 0) {
            let is_protected = asked.start <= range.start && range.end <= asked.end / PAGE * PAGE;
            BTreeSet::insert(if is_protected { &mut protected } else { &mut writable }, section.name);
        }
        [protected, writable]
    }
    let ([mut protected, _], [_, writable]) = (split(before), split(after));
    // Under lazy binding only its first entries are protected, which may be all that it has.
    if !binds_now(before) {
        protected.remove(b".got.plt".as_slice());
    }
    Vec::from_iter(names(protected.intersection(&writable).copied()).map(|list| format!("RELRO for {list}")))
}

pub(super) fn stack(before: Elf, after: Elf) -> Vec<String> {
    // Without the header the stack is executable, and has the usual size.
    let read = |file| {
        let header = of_type(file, elf::PT_GNU_STACK).next_back();
        header.map_or((true, 0), |it| (it.p_flags.get(LE) & elf::PF_X != 0, it.p_memsz.get(LE)))
    };
    let ((was_executable, old_size), (is_executable, new_size)) = (read(before), read(after));
    let mut lost = Vec::new();
    if was_executable != is_executable {
        lost.push(format!("its {}executable stack", if was_executable { "" } else { "non-" }));
    }
    if new_size < old_size {
        lost.push(format!("its stack size of {}", size(old_size)));
    }
    lost
}

/// The permissions of the segment that holds each section.
fn mapped(file: Elf<'_>) -> impl Iterator<Item = (Section<'_>, u32)> {
    let mut loads: Vec<_> = of_type(file, elf::PT_LOAD).map(|load| (extent(load), load.p_flags.get(LE))).collect();
    loads.sort_by_key(|(extent, _)| extent.start);
    loaded(file).map(move |(section, range)| {
        let load = loads[..loads.partition_point(|(extent, _)| extent.start <= range.start)].last();
        (section, load.filter(|(extent, _)| range.end <= extent.end).map_or(0, |&(_, flags)| flags))
    })
}

pub(super) fn permissions(before: Elf, after: Elf) -> Vec<String> {
    let old: HashMap<_, _> = mapped(before).map(|(section, flags)| (section.name, flags)).collect();
    let changes = Vec::from_iter(mapped(after).filter_map(|(it, flags)| Some((it, *old.get(it.name)?, flags))));
    let mut lost = Vec::new();
    // Constants may lose a permission that they had only because they shared a segment.
    for (permission, needed_by, protection, access) in [
        (elf::PF_R, elf::SHF_ALLOC, None, "the mapping of"),
        (elf::PF_W, elf::SHF_WRITE, Some("the write protection of"), "the right to write"),
        (elf::PF_X, elf::SHF_EXECINSTR, Some("the protection against executing"), "the right to execute"),
    ] {
        let gained = changes.iter().filter(|(_, old, new)| new & !old & permission != 0);
        let gained = protection.zip(names(gained.map(|(section, ..)| section.name)));
        lost.extend(gained.map(|(protection, list)| format!("{protection} {list}")));
        let needs = |section: &Section| section.header.sh_flags(LE) & u64::from(needed_by) != 0;
        let taken = changes.iter().filter(|(section, old, new)| old & !new & permission != 0 && needs(section));
        lost.extend(names(taken.map(|(section, ..)| section.name)).map(|list| format!("{access} {list}")));
    }
    let patches_code = |file| has_flag(file, elf::DT_FLAGS, elf::DF_TEXTREL);
    if patches_code(after) && !patches_code(before) {
        lost.push("the write protection of its code, which gets text relocations".into());
    }
    let page = |file| of_type(file, elf::PT_LOAD).map(|load| load.p_align.get(LE)).min().unwrap_or(0);
    if page(after) < page(before) {
        lost.push(format!("the alignment of its segments to {} bytes", page(before)));
    }
    lost
}

pub(super) fn instrumentation(before: Elf, after: Elf) -> Vec<String> {
    let signs = |file: Elf| {
        // A static runtime's names are not imports, and only an unstripped file shows them.
        let names = file.imports().chain(definitions(file).map(|symbol| symbol.name));
        let rare = names.filter(|name| matches!(name, [b'_', b'_' | b'm', ..] | [b'a', b's', ..] | [b'm', b'c', ..]));
        let found = rare.filter_map(|name| SIGNS.iter().position(|(_, starts)| starts_with_any(name, starts)));
        found.collect::<BTreeSet<_>>()
    };
    let old = signs(before);
    if old.is_empty() {
        return Vec::new();
    }
    old.difference(&signs(after)).map(|&index| SIGNS[index].0.to_owned()).collect()
}
