//! `fatbin-size`: device code pushes code and data further apart than their relocations reach.
//! Nothing refers to a fatbin by a short relocation, so it can stand after everything else.

use super::{Proposal, Rule, Stage};
use crate::base::Diagnostic;
use crate::base::text::{list, show, size};
use crate::cmdline::{Flavor, Item, LdOption};
use crate::device::module::{LINKED_CODE, MODULE_CODE, fatbins_in};
use crate::facts::Context;
use crate::formats::{Section, patch};
use crate::host::Target;
use crate::plan::{Arg, Artifact, Edit, Finding, LastingFix, Premise, Repair};
use crate::resolve::{InputFile, Resolution};
use object::LittleEndian as LE;
use object::elf::SHF_ALLOC;
use serde_json::json;
use std::collections::BTreeMap;
use std::os::unix::ffi::OsStrExt;

pub(super) const RULE: Rule = Rule { stage: Stage::Layout, repair, review, ..Rule::named("fatbin-size") };

/// How far a 32-bit relative relocation reaches.
const REACH: u64 = 1 << 31;
/// How each linker says that one does not.
const SYMPTOMS: [&str; 6] =
    ["truncated to fit", "out of range", "overflow", "failed to convert GOTPCREL", "too large", "cannot reach"];

const SHF_X86_64_LARGE: u64 = 0x1000_0000;

const SCRIPT_NAME: &str = "fatbins-last.ld";
/// A gap of one page makes the linker start a segment, which then has the flags of the fatbins alone.
const SCRIPT: &str = "SECTIONS {
  .nv_fatbin (ALIGN(START, CONSTANT(MAXPAGESIZE)) + CONSTANT(MAXPAGESIZE)) : { *(.nv_fatbin) }
  __nv_relfatbin (ALIGN(NEXT, CONSTANT(MAXPAGESIZE)) + CONSTANT(MAXPAGESIZE)) : { *(__nv_relfatbin) }
} INSERT PLACE;
";
/// mold reads no such script, and has this option instead.
const SECTION_ORDER: &str = "EHDR PHDR RODATA TEXT DATA BSS .nv_fatbin __nv_relfatbin";

fn is_device_code(section: &Section) -> bool {
    [LINKED_CODE, MODULE_CODE].contains(&section.name)
}

/// The bytes of device code, if they may be what puts the link out of reach. A device link that is
/// yet to be made is about as large as its modules, so half of the reach is enough for a doubt.
fn oversized(link: &Resolution) -> Option<u64> {
    let objects = || link.objects().map(|(_, object)| object);
    // Zeroed data takes no room in the file, so this bound only rules out the ordinary link.
    if objects().map(|object| object.source.data.len() as u64).sum::<u64>() < REACH / 8 {
        return None;
    }
    let (mut loaded, mut device) = (0_u64, 0_u64);
    for section in objects().flat_map(|object| object.elf.sections()) {
        let is_loaded = section.header.sh_flags.get(LE) & u64::from(SHF_ALLOC) != 0;
        loaded = loaded.saturating_add(if is_loaded { section.header.sh_size.get(LE) } else { 0 });
        device += if is_device_code(&section) { section.data.len() as u64 } else { 0 };
    }
    let has_unmade_code = objects().any(|object| object.source.file.is_artifact());
    let limit = if has_unmade_code { REACH / 8 } else { REACH - REACH / 16 };
    (loaded >= limit && device >= REACH / 8).then_some(device)
}

fn repair<'a>(context: &Context<'a, '_>) -> Proposal<'a> {
    let link = context.link;
    let is_placed =
        link.line.args.iter().any(|arg| {
            arg.as_bytes().ends_with(SCRIPT_NAME.as_bytes()) || arg.as_bytes().starts_with(b"--section-order")
        });
    let Some(device) = oversized(link).filter(|_| !is_placed) else { return Ok(None) };
    let (edits, how) = match link.line.flavor {
        Flavor::Bfd | Flavor::Lld => (by_script(link), ""),
        Flavor::Gold => (by_large_flag(link), ""),
        Flavor::Mold => (by_section_order(link), "; mold then makes no RELRO segment"),
    };
    let overflows = Premise::link_fails("its relocations reach across the device code", |messages| {
        SYMPTOMS.iter().any(|symptom| messages.contains(symptom))
    });
    let fix =
        "link with GNU ld or lld and a script that puts .nv_fatbin and __nv_relfatbin after .bss, as in the dry run";
    Ok((!edits.is_empty()).then(|| {
        Repair::new(
            format!(
                "placed {} of device code after everything else, since relocations reach only {}{how}",
                size(device),
                size(REACH)
            ),
            json!({ "device_bytes": device }),
            edits,
            LastingFix::everywhere(fix),
        )
        .resting_on(overflows)
    }))
}

/// It comes first on the line: GNU ld inserts only into a script that it reads later.
fn by_script<'a>(link: &Resolution) -> Vec<Edit<'a>> {
    let has_own_script = link.line.entries.iter().any(|entry| matches!(entry.item, Item::Script(_)));
    // GNU ld's default script sets `_end` after `.bss`, and that must stay within reach too.
    let (start, next, place) = match link.line.flavor {
        Flavor::Bfd if !has_own_script => ("ABSOLUTE(_end)", "MAX(ABSOLUTE(.), ABSOLUTE(_end))", "BEFORE .comment"),
        _ => ("ABSOLUTE(.)", "ABSOLUTE(.)", "AFTER .bss"),
    };
    let script = SCRIPT.replace("START", start).replace("NEXT", next).replace("PLACE", place);
    vec![Edit::insert(
        0,
        vec!["-T".into(), Arg::Made(Artifact::written("the linker script", SCRIPT_NAME, script.into()))],
    )]
}

fn by_section_order<'a>(link: &Resolution) -> Vec<Edit<'a>> {
    let is_movable = link.line.options.shared
        || link.line.uses(&[LdOption::Pie, LdOption::NoPie]).last().is_some_and(|word| word.option == LdOption::Pie);
    let base = if is_movable { "" } else { "=0x200000 " };
    vec![Edit::insert(link.line.args.len(), vec![format!("--section-order={base}{SECTION_ORDER}").into()])]
}

/// gold has no `INSERT`, but puts sections that are marked as large into a last segment.
fn by_large_flag<'a>(link: &Resolution<'a>) -> Vec<Edit<'a>> {
    let can_be_copied = |object: &&InputFile| {
        let input = &link.inputs.files[object.input];
        !input.from_script
            && !input.file.is_artifact()
            && (object.source.member.is_none() || object.source.own_path().is_none())
    };
    let is_small = |section: &Section| section.header.sh_flags.get(LE) & SHF_X86_64_LARGE == 0;
    let mut patches: BTreeMap<usize, Vec<_>> = BTreeMap::new();
    for object in
        link.objects().map(|(_, object)| object).filter(can_be_copied).filter(|_| link.target() == Target::X86_64)
    {
        for Section { header, .. } in object.elf.sections().filter(is_device_code).filter(is_small) {
            let large = patch::field(object.elf, &header.sh_flags, header.sh_flags.get(LE) | SHF_X86_64_LARGE);
            patches.entry(object.input).or_default().extend(patch::in_file(object.source, [large]));
        }
    }
    let edit = |(input, patches): (usize, _)| {
        let input = &link.inputs.files[input];
        Edit {
            range: link.line.entries[input.entry].span.clone(),
            with: vec![Arg::Made(Artifact::patched(input.file, patches))],
        }
    };
    patches.into_iter().map(edit).collect()
}

/// For a link that fails all the same.
fn review(context: &Context) -> Vec<Finding> {
    let Some(device) = oversized(context.link) else { return Vec::new() };
    let (mut by_arch, mut by_file) = (BTreeMap::new(), BTreeMap::new());
    let mut loaded = 0_u64;
    for (_, object) in context.link.objects() {
        let headers = object.elf.sections().map(|section| section.header);
        let allocated = headers.filter(|header| header.sh_flags.get(LE) & u64::from(SHF_ALLOC) != 0);
        loaded = allocated.fold(loaded, |sum, header| sum.saturating_add(header.sh_size.get(LE)));
        let fatbins = fatbins_in(object.elf, LINKED_CODE).chain(fatbins_in(object.elf, MODULE_CODE));
        for image in fatbins.flat_map(|fatbin| fatbin.images) {
            *by_arch.entry(image.name()).or_default() += image.size as u64;
            *by_file.entry(object.source.file.label()).or_default() += image.size as u64;
        }
    }
    if loaded < REACH {
        return Vec::new();
    }
    let largest_first = |sizes: BTreeMap<String, u64>| {
        let mut sizes: Vec<_> = sizes.into_iter().collect();
        sizes.sort_by_key(|(_, bytes)| std::cmp::Reverse(*bytes));
        list(sizes.iter().take(12).map(|(name, bytes)| format!("{name} {}", size(*bytes))))
    };
    let output = show(&context.link.line.options.output);
    let message = format!("{output} holds {} of device code, and relocations reach only {}", size(device), size(REACH));
    let finding = Diagnostic::on_failure(message)
        .detail(format!("by architecture: {}", largest_first(by_arch)))
        .detail(format!("by file: {}", largest_first(by_file)))
        .help("build fewer architectures, trim libraries with nvprune, or link the largest as shared libraries")
        .help("or shrink the device code at the link, with CUDALD_ARCH or CUDALD_COMPRESS=1");
    vec![finding.into()]
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::facts::fake::{Binary, FakeMachine};

    #[test]
    fn an_ordinary_link_is_not_even_tried() {
        let machine = FakeMachine::default().file("a.o", Binary::whole_program(&[80], ".entry k()"));
        assert!(machine.with_context("a.o", |context| matches!(repair(context), Ok(None))));
    }

    #[test]
    fn mold_gets_a_base_address_for_a_fixed_program() {
        let machine = FakeMachine::default().linker(Flavor::Mold).file("a.o", Binary::object());
        let has_base = |line| {
            machine.with_context(line, |context| {
            matches!(&by_section_order(context.link)[0].with[0], Arg::Text(option) if option.as_bytes().starts_with(b"--section-order==0x"))
        })
        };
        assert_eq!(["a.o", "-pie a.o", "-shared a.o"].map(has_base), [true, false, false]);
    }
}
