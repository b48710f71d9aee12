//! Placing device code after everything else, in a read-only segment. Each linker has its own way.

use super::{Arg, Change, Edit, Kind, texts};
use crate::base::text::{os, show};
use crate::cmdline::{Flavor, Item, LdOption, LinkLine};
use crate::device::module::{LINKED_CODE, MODULE_CODE};
use crate::device::objects;
use crate::formats::{Section, Source, patch};
use crate::host::Target;
use crate::plan::Artifact;
use crate::resolve::{InputFile, Resolution};
use object::LittleEndian as LE;
use object::elf::{SHF_TLS, SHF_WRITE};
use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::ffi::OsStrExt;

const SHF_X86_64_LARGE: u64 = 0x1000_0000;

const SCRIPT_NAME: &str = "fatbins-last.ld";
/// A gap of one page makes the linker start a segment, which then has the flags of the fatbins alone.
const SCRIPT: &str = "SECTIONS { \
    .nv_fatbin (ALIGN(START, CONSTANT(MAXPAGESIZE)) + CONSTANT(MAXPAGESIZE)) : { *(.nv_fatbin) } \
    __nv_relfatbin (ALIGN(NEXT, CONSTANT(MAXPAGESIZE)) + CONSTANT(MAXPAGESIZE)) : { *(__nv_relfatbin) } \
    } INSERT PLACE;";

/// What mold has the loader protect, apart from sections that an input names `*.rel.ro`.
const PROTECTED: &str =
    ".tdata .tbss .preinit_array .init_array .fini_array .ctors .dtors .toc .data.rel.ro .dynamic .got";
/// The same for sections without contents, which have to come last.
const PROTECTED_ZEROS: &str = ".bss.rel.ro .copyrel.rel.ro";
/// mold takes it for part of RELRO, by its name.
const END_OF_RELRO: &str = ".end.rel.ro";

/// Whether the line places the device code already, or orders all sections itself.
pub(crate) fn is_laid_out(line: &LinkLine) -> bool {
    let mut args = line.args.iter().map(|arg| arg.as_bytes());
    args.any(|arg| arg.ends_with(SCRIPT_NAME.as_bytes()) || arg.starts_with(b"--section-order"))
}

/// The name and the text of the script for `flavor`, which is GNU ld or lld.
pub(crate) fn device_code_script(line: &LinkLine, flavor: Flavor) -> (&'static str, String) {
    let has_own_script = line.entries.iter().any(|entry| matches!(entry.item, Item::Script(_)));
    // GNU ld's default script sets `_end` after `.bss`, and that must stay within reach too.
    let (start, next, place) = match flavor {
        Flavor::Bfd if !has_own_script => ("ABSOLUTE(_end)", "MAX(ABSOLUTE(.), ABSOLUTE(_end))", "BEFORE .comment"),
        _ => ("ABSOLUTE(.)", "ABSOLUTE(.)", "AFTER .bss"),
    };
    (SCRIPT_NAME, SCRIPT.replace("START", start).replace("NEXT", next).replace("PLACE", place))
}

impl<'a> Change<'a> {
    /// Places the device code last. `None` if there is nothing that this linker lets cudald move.
    pub(crate) fn place_device_code_last(link: &Resolution<'a>) -> Option<Self> {
        match link.line.flavor {
            Flavor::Bfd | Flavor::Lld => Some(by_script(link)),
            Flavor::Gold => by_large_flag(link),
            Flavor::Mold => by_section_order(link),
        }
    }
}

/// The script comes first on the line: GNU ld inserts only into one that it reads later.
fn by_script<'a>(link: &Resolution) -> Change<'a> {
    let (name, text) = device_code_script(&link.line, link.line.flavor);
    let script = Artifact::written("the linker script", name, (text + "\n").into());
    Change::insert(Kind::Layout, 0, vec![Arg::Text("-T".into()), Arg::Made(script)])
}

/// mold reads no such script. Given an order, it neither gathers RELRO nor pads it to the end of a
/// page, and the loader protects only whole pages. So the order does both, with one added byte.
fn by_section_order<'a>(link: &Resolution) -> Option<Change<'a>> {
    let line = &link.line;
    let last_of = |options: &[LdOption]| line.uses(options).last().map(|word| word.option);
    let is_movable = line.options.shared || last_of(&[LdOption::Pie, LdOption::NoPie]) == Some(LdOption::Pie);
    let base = if is_movable { "" } else { "=0x200000 " };
    let keywords = || line.uses(&[LdOption::Z]).map(|word| word.value);
    let (mut added, mut protected) = (Vec::new(), String::new());
    if keywords().filter(|keyword| matches!(*keyword, b"relro" | b"norelro")).last() != Some(b"norelro") {
        let bound = if last_of(&[LdOption::ZNow, LdOption::ZLazy]) == Some(LdOption::ZNow) { " .got.plt" } else { "" };
        let asked = keywords().filter_map(|it| str::from_utf8(it.strip_prefix(b"max-page-size=")?).ok()).last();
        let page = asked.unwrap_or(if link.target() == Target::X86_64 { "4096" } else { "65536" });
        let (per_thread, others) = other_protected_sections(link)?;
        protected = format!("{per_thread}{PROTECTED}{bound} {others}{PROTECTED_ZEROS} %{page} {END_OF_RELRO} %{page} ");
        let end = objects::zero_byte(link.target().machine(), END_OF_RELRO).ok()?;
        added = texts(["-z", "relro"]);
        added.push(Arg::Made(Artifact::written("the end of RELRO", "relro-end.o", end)));
    }
    added.extend(texts([format!(
        "--section-order={base}EHDR PHDR RODATA TEXT {protected}DATA BSS .nv_fatbin __nv_relfatbin"
    )]));
    Some(Change::insert(Kind::Layout, line.args.len(), added))
}

/// The inputs' further sections that mold protects, thread-local ones first, each followed by a space.
/// `None` if a name cannot be written in an order.
fn other_protected_sections(link: &Resolution) -> Option<(String, String)> {
    let is_listed = |name: &[u8]| {
        let mut listed = PROTECTED.split(' ').chain(PROTECTED_ZEROS.split(' '));
        listed.any(|listed| name.strip_prefix(listed.as_bytes()).is_some_and(|rest| matches!(rest, [] | [b'.', ..])))
    };
    let (mut per_thread, mut others) = (BTreeSet::new(), BTreeSet::new());
    for section in link.objects().flat_map(|(_, object)| object.elf.sections()) {
        let has = |flag: u32| section.header.sh_flags.get(LE) & u64::from(flag) != 0;
        if has(SHF_WRITE) && (has(SHF_TLS) || section.name.ends_with(b".rel.ro")) && !is_listed(section.name) {
            if !section.name.iter().all(|byte| byte.is_ascii_alphanumeric() || b"._".contains(byte)) {
                return None;
            }
            if has(SHF_TLS) { &mut per_thread } else { &mut others }.insert(show(os(section.name)) + " ");
        }
    }
    Some((per_thread.into_iter().collect(), others.into_iter().collect()))
}

/// gold has no `INSERT`, but on x86-64 it puts sections that are marked as large into a last segment.
fn by_large_flag<'a>(link: &Resolution<'a>) -> Option<Change<'a>> {
    if link.target() != Target::X86_64 {
        return None;
    }
    let can_be_copied = |object: &&InputFile| {
        let input = &link.inputs.files[object.input];
        !input.from_script
            && !input.file.is_artifact()
            && (object.source.member.is_none() || object.source.own_path().is_none())
    };
    let flags = |section: &Section| section.header.sh_flags.get(LE);
    let is_to_move = |it: &Section| [LINKED_CODE, MODULE_CODE].contains(&it.name) && flags(it) & SHF_X86_64_LARGE == 0;
    let mut patches: BTreeMap<usize, Vec<_>> = BTreeMap::new();
    for object in link.objects().map(|(_, object)| object).filter(can_be_copied) {
        for section in object.elf.sections().filter(is_to_move) {
            let large = patch::field(object.elf, &section.header.sh_flags, flags(&section) | SHF_X86_64_LARGE);
            patches.entry(object.input).or_default().extend(patch::in_file(object.source, [large]));
        }
    }
    let mut change = Change::new(Kind::Layout, Vec::new());
    for (input, patches) in patches {
        let input = &link.inputs.files[input];
        let with = vec![Arg::Made(Artifact::patched(input.file, patches))];
        change.edits.push(Edit { range: link.line.entries[input.entry].span.clone(), with });
        change = change.replacing([Source::whole(input.file)]);
    }
    (!change.edits.is_empty()).then_some(change)
}
