//! The faults of an archive or object. Lacking a device link is not one: the link that takes it
//! is meant to add that.

use super::device::Code;
use super::facts::Facts;
use super::finding::{Finding, says};
use super::{Request, Survey};
use crate::base::text::{brief_list, count, list, starts_with_any};
use crate::device::Module;
use crate::device::libraries::is_registration_symbol;
use crate::device::module::{LINKED_CODE, MODULE_CODE, is_device_runtime, module_ids};
use crate::device::registration::module_name;
use crate::formats::kind::FileKind;
use crate::formats::offload::IMAGES;
use crate::formats::{Elf, File, Source};
use anyhow::{Result, ensure};
use std::collections::BTreeMap;
use std::sync::Arc;

/// What the symbols start with by which clang's new driver and OpenMP launch device code.
const OFFLOADING: &str = "__cudaPopCallConfiguration .offloading.entry __tgt_target GOMP_target GOACC_parallel";

/// Archives also hold text and metadata, which no linker takes.
fn may_hold_code(data: &[u8]) -> bool {
    !matches!(FileKind::of(data), FileKind::Text | FileKind::Unknown)
}

/// Whether it is compiled with `-flto` and has device code that is in none of its sections.
fn hides_device_code(elf: Elf) -> bool {
    let is_offloading = |name: &[u8]| starts_with_any(name, OFFLOADING);
    let registers =
        |name: &[u8]| name == b"__cudaRegisterFatBinary" || is_registration_symbol(name) || is_offloading(name);
    elf.is_lto()
        && [LINKED_CODE, MODULE_CODE, IMAGES].iter().all(|name| elf.section(name).is_none())
        && elf.symbols().any(|symbol| registers(symbol.name))
}

/// The code of `file`, which consists of `members`, and what is wrong with it.
pub(super) fn survey<'a>(file: &'a File, members: &[Source<'a>], request: &Request) -> Result<(Code<'a>, Survey)> {
    let mut code = Code::new(file);
    let mut modules: BTreeMap<&[u8], Vec<Module>> = BTreeMap::new();
    let mut device_links: BTreeMap<&[u8], Vec<String>> = BTreeMap::new();
    for &member in members {
        let Some(elf) = member.elf() else {
            ensure!(!member.data.starts_with(b"\x7fELF\x02\x01"), "{} is damaged", member.label());
            if may_hold_code(member.data) {
                code.unread.push(member.label_as_unreadable());
            }
            continue;
        };
        if hides_device_code(elf) {
            let form = if elf.is_bitcode() { "LLVM bitcode" } else { "gcc's LTO code" };
            code.unread.push(format!("{} (it is in {form} until the link)", member.label()));
            continue;
        }
        code.add(elf, || member.label());
        Module::all_in(member, elf)?.into_iter().for_each(|module| modules.entry(module.id).or_default().push(module));
        module_ids(elf).1.into_iter().for_each(|id| device_links.entry(id).or_default().push(member.label()));
    }
    device_links.retain(|id, _| !is_device_runtime(id));
    let mut findings = Vec::new();
    for same_id in modules.values().filter(|it| it.iter().any(|module| module.fatbin.bytes != it[0].fatbin.bytes)) {
        let finding = says(format!("{} have the same module id", list(same_id.iter().map(Module::label))))
            .help("no link can take both; rename one source file, or give each its own -frandom-seed");
        findings.push(Finding::fault("module-id", finding));
    }
    let covered_twice = device_links.iter().find(|(_, links)| links.len() > 1);
    findings.extend(covered_twice.map(|(id, links)| {
        let finding = says(format!("{} cover the same module: {}", list(links), module_name(id)));
        Finding::fault("device-link", finding.help("keep one device link, or link through cudald"))
    }));
    let uncovered: Vec<_> = modules.values().flatten().filter(|it| !device_links.contains_key(it.id)).collect();
    let absent: Vec<_> = device_links.keys().filter(|id| !modules.contains_key(*id)).collect();
    let name = file.label();
    if uncovered.is_empty() {
        findings.extend(code.misfit());
    } else if device_links.is_empty() {
        let message = format!(
            "{name} has {} of relocatable device code; a link that takes it needs a device link",
            count(uncovered.len(), "module")
        );
        findings.push(Finding::note("device-link", says(message)));
    } else {
        let message =
            format!("the device link in {name} leaves out {}", brief_list(uncovered.iter().map(|it| it.label())));
        let finding = says(message).help("device-link all of its modules or none, or link through cudald");
        findings.push(Finding::fault("device-link", finding));
    }
    if !absent.is_empty() {
        let absent = brief_list(absent.iter().map(|id| module_name(id)));
        findings.push(Finding::note(
            "device-link",
            says(format!("the device link in {name} needs modules from elsewhere: {absent}")),
        ));
    }
    let facts = vec![Arc::new(Facts::of(&code, request))];
    Ok((code, Survey { facts, findings, missing: Vec::new(), driver: request.driver }))
}
