//! `offload`: clang's new driver keeps relocatable device code in a section that ordinary links
//! drop. This rule gives it the form of nvcc's modules, and `device-link` does the rest.

mod select;
#[cfg(test)]
mod tests;

use super::host_lto::compilers::{clang_for, command_for};
use super::{Proposal, Rule};
use crate::base::Diagnostic;
use crate::base::text::{brief_list, count, demangle, os, quote, show};
use crate::device::module::WRAPPERS;
use crate::device::offload::{ClangModule, STUB_CALL, kernels, without_code};
use crate::facts::Context;
use crate::facts::advice::cmake_target;
use crate::formats::bitcode::Bitcode;
use crate::formats::offload::{IMAGES, ImageKind, Producer, TABLE_STARTS, entries};
use crate::plan::{Artifact, Change, Finding, LastingFix, Repair, offload};
use crate::resolve::{InputFile, Resolution};
use select::Taken;
use serde_json::json;
use std::path::PathBuf;

pub(crate) const RULE: Rule = Rule { repair, review, ..Rule::named("offload") };

fn repair<'a>(context: &Context<'a, '_>) -> Proposal<'a> {
    let link = context.link;
    if clangs_device_link(link).is_some() || !context.settings.enables(super::device_link::RULE.name) {
        return Ok(None);
    }
    if let Some(repair) = compile_host_bitcode(context)? {
        return Ok(Some(repair));
    }
    let taken = select::select(context)?;
    let Some(first_input) = taken.iter().map(|it| it.input).min() else { return Ok(None) };
    if !context.installs().any(|install| matches!(context.machine.toolkit_of(&install), Some(Ok(_)))) {
        // The program may not launch them, and then it has always worked.
        let finding = lost(&taken[0].module.source.label(), "needs a device link, and no CUDA toolkit is found");
        return Err(finding.help("or put nvcc on PATH").into());
    }
    let entry_of = |input: usize| link.inputs.files[input].entry;
    let compiler = context.hardened_compiler();
    let compiler =
        compiler.map_err(|error| lost(&taken[0].module.source.label(), format!("needs a device link: {error}")))?;

    let modules: Vec<_> = taken.iter().map(|it| it.module.clone()).collect();
    let mut objects = vec![offload::registration(&modules, &compiler)];
    for module in &modules {
        objects.push(offload::module_object(module, &compiler, clang_for_images(context, module)?.as_deref()));
    }
    let mut changes = vec![Change::add_objects(link, entry_of(first_input), objects)];
    // Kernels and variables have a host side, which has to be in the output to be registered.
    let members = taken.iter().filter(|it| it.is_device_only && !it.module.entries.is_empty());
    changes.extend(members.map(|it| Change::take_member_before(link, entry_of(it.input), it.module.source)));

    let label = |taken: &Taken| taken.module.source.label();
    let labels: Vec<_> = taken.iter().map(label).collect();
    let device_only: Vec<_> = taken.iter().filter(|it| it.is_device_only).map(label).collect();
    let summary = format!(
        "kept the device code of {} of clang ({}), which the linker drops",
        count(labels.len(), "module"),
        brief_list(&labels)
    );
    let evidence = json!({ "modules": labels, "device_only": device_only });
    Ok(Some(Repair::new(summary, evidence, changes, lasting_fix(context))))
}

/// The object with which clang's linker wrapper registers the device link that it has done.
fn clangs_device_link<'l, 'a>(link: &'l Resolution<'a>) -> Option<&'l InputFile<'a>> {
    let users =
        TABLE_STARTS.iter().filter_map(|start| link.symbol(start).users).flat_map(|(first, last)| [first, last]);
    users.map(|unit| &link.units[unit as usize]).find(|object| object.elf.section(WRAPPERS).is_some())
}

/// Under `-flto` the images lie within the host's bitcode, where only LLVM can read them.
fn compile_host_bitcode<'a>(context: &Context<'a, '_>) -> Proposal<'a> {
    let link = context.link;
    if link.symbol(STUB_CALL).users.is_none() {
        return Ok(None);
    }
    let bitcode: Vec<_> = link.objects().map(|(_, file)| file).filter(|file| file.elf.is_bitcode()).collect();
    let has_images = |file: &&InputFile| memchr::memmem::rfind(file.source.data, IMAGES).is_some();
    let has = |file: &InputFile, prefix: &[u8]| file.elf.symbols().any(|symbol| symbol.name.starts_with(prefix));
    let has_kernels = |file: &&InputFile| has(file, STUB_CALL) && has(file, b".offloading.entry.");
    if !bitcode.iter().any(has_kernels) && link.objects().all(|(_, file)| file.elf.section(IMAGES).is_none()) {
        return Ok(None);
    }
    let files: Vec<_> = bitcode.into_iter().filter(has_images).filter(|file| !has(file, b"__tgt_")).collect();
    if files.is_empty() {
        return Ok(None);
    }
    let mut copies = Vec::new();
    for file in &files {
        let command =
            command_for(context, &file.source).map_err(|_| no_clang(&file.source.label(), file.source.data))?;
        copies.push((file.input, file.source, Artifact::compiled(file.source, command)));
    }
    let changes = vec![Change::replace_objects(link, copies)?];
    let labels: Vec<_> = files.iter().map(|file| file.source.label()).collect();
    let summary = format!("compiled {} ahead of the link, to reach the device code in them", brief_list(&labels));
    Ok(Some(Repair::new(summary, json!({ "objects": labels }), changes, lasting_fix(context))))
}

/// The clang for those images of `module` that are bitcode, if any is.
fn clang_for_images(context: &Context, module: &ClangModule) -> Result<Option<PathBuf>, Diagnostic> {
    let bitcode = module.images.iter().find(|(_, image)| image.kind == ImageKind::Bitcode);
    let Some((_, image)) = bitcode else { return Ok(None) };
    let clang = Bitcode::parse(image.bytes).ok().and_then(|bitcode| clang_for(context, &bitcode));
    clang.map(Some).ok_or_else(|| no_clang(&module.source.label(), image.bytes))
}

fn no_clang(label: &str, bitcode: &[u8]) -> Diagnostic {
    let version = Bitcode::parse(bitcode).map(|it| format!(" {}", show(os(it.producer)))).unwrap_or_default();
    lost(label, format!("is bitcode of LLVM{version}, and no clang is at hand to compile it"))
        .help("or put that clang on PATH, or compile without -flto and -foffload-lto")
}

/// The link goes ahead, as it would without cudald. `reason` completes "it …".
fn lost(label: &str, reason: impl std::fmt::Display) -> Diagnostic {
    let example = quote(label.rsplit_once('(').map_or(label, |(_, member)| member.trim_end_matches(')')));
    Diagnostic::warning(format!("the device code of {label} is lost in this link, so its kernels cannot be launched"))
        .detail(format!("it {reason}"))
        .help(format!("run `clang++ --offload-link -r {example} ... -o device.o` on all of clang's CUDA objects, and link device.o in their place"))
}

/// clang's linker wrapper reads archives only for the architectures of the objects named beside them.
fn review(context: &Context) -> Vec<Finding> {
    let link = context.link;
    let Some(device_link) = clangs_device_link(link) else { return Vec::new() };
    let members = link.objects().filter(|(_, file)| file.source.member.is_some() && file.elf.section(IMAGES).is_some());
    let members: Vec<_> = members.map(|(_, file)| (file, kernels(&entries(file.elf), Producer::Cuda))).collect();
    let all = members.iter().flat_map(|(_, kernels)| kernels).copied().collect();
    let lost = without_code(all, Producer::Cuda, device_link.elf);
    let holders = members.iter().filter(|(_, kernels)| kernels.iter().any(|kernel| lost.contains(kernel)));
    let labels: Vec<_> = holders.map(|(file, _)| file.source.label()).collect();
    let finding = || {
        Diagnostic::warning(format!("clang's device link has left out {}", brief_list(&labels)))
            .detail(format!("launches of {} will fail", brief_list(lost.iter().map(|kernel| demangle(kernel)))))
            .help("compile all of the objects with the same --offload-arch")
    };
    super::certain((!labels.is_empty()).then(finding))
}

/// clang's own device link loses archive members, so it has to get the objects.
fn lasting_fix(context: &Context) -> LastingFix {
    LastingFix::new(
        format!(
            "link with clang++, add `target_link_options({} PRIVATE --offload-link)`, and make libraries of CUDA code OBJECT libraries",
            cmake_target(context)
        ),
        "link with clang++, append `\"--offload-link\"` to linkopts, and give libraries of CUDA code `alwayslink = True`",
        "link with `clang++ --offload-link`, and name the CUDA objects themselves, not their archives",
    )
}
