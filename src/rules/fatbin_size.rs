//! `fatbin-size`: device code pushes code and data further apart than their relocations reach.
//! Nothing refers to a fatbin by a short relocation, so it can stand after everything else.

use super::{Proposal, Rule, Stage};
use crate::base::Diagnostic;
use crate::base::text::{list, show, size};
use crate::cmdline::Flavor;
use crate::device::module::{LINKED_CODE, MODULE_CODE, fatbins_in};
use crate::facts::Context;
use crate::formats::Section;
use crate::plan::change::{device_code_script, is_laid_out};
use crate::plan::{Change, Finding, LastingFix, Premise, Repair};
use crate::resolve::Resolution;
use object::LittleEndian as LE;
use object::elf::SHF_ALLOC;
use serde_json::json;
use std::collections::BTreeMap;

pub(super) const RULE: Rule = Rule { stage: Stage::Layout, repair, review, ..Rule::named("fatbin-size") };

/// How far a 32-bit relative relocation reaches.
const REACH: u64 = 1 << 31;
/// How each linker says that one does not.
const SYMPTOMS: [&str; 6] =
    ["truncated to fit", "out of range", "overflow", "failed to convert GOTPCREL", "too large", "cannot reach"];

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
    if is_laid_out(&link.line) {
        return Ok(None);
    }
    let Some(device) = oversized(link) else { return Ok(None) };
    let Some(change) = Change::place_device_code_last(link) else { return Ok(None) };
    let overflows = Premise::link_fails("its relocations reach across the device code", |messages| {
        SYMPTOMS.iter().any(|symptom| messages.contains(symptom))
    });
    let (code, reach) = (size(device), size(REACH));
    let summary = format!("placed {code} of device code after everything else, since relocations reach only {reach}");
    let repair = Repair::new(summary, json!({ "device_bytes": device }), vec![change], lasting_fix(link));
    Ok(Some(repair.resting_on(overflows)))
}

/// gold and mold read no such script, so their users have to change the linker.
fn lasting_fix(link: &Resolution) -> LastingFix {
    let (flavor, switch) = match link.line.flavor {
        Flavor::Gold | Flavor::Mold => (Flavor::Bfd, "-fuse-ld=bfd "),
        flavor => (flavor, ""),
    };
    let (name, text) = device_code_script(&link.line, flavor);
    LastingFix::everywhere(&format!(
        "save `{text}` as {name}, and link with `{switch}-Wl,-T,{name}`, ahead of any script of your own"
    ))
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
            let placed = machine.repaired(
                |context| {
                    let changes = Vec::from_iter(Change::place_device_code_last(context.link));
                    Ok(Some(Repair::new(String::new(), json!({}), changes, LastingFix::everywhere(""))))
                },
                line,
            );
            placed.unwrap().contains("--section-order==0x")
        };
        assert_eq!(["a.o", "-pie a.o", "-shared a.o"].map(has_base), [true, false, false]);
    }
}
