//! `host-lto`: LTO of host code, gcc's or LLVM's, hides a module from nvlink. It may also merge
//! objects that each define the local label `fatbinData`.

pub(crate) mod compilers;

use super::{Proposal, Rule, resting_on};
use crate::base::text::brief_list;
use crate::cmdline::Flavor;
use crate::device::libraries::is_registration_symbol;
use crate::facts::{Context, advice};
use crate::formats::{Archive, Elf, Source};
use crate::plan::{Artifact, Change, Premise, Repair};
use crate::resolve::{InputFile, Resolution, Strength};
use serde_json::json;
use std::collections::BTreeSet;

pub(super) const RULE: Rule = Rule { repair, ..Rule::named("host-lto") };

fn repair<'a>(context: &Context<'a, '_>) -> Proposal<'a> {
    let link = context.link;
    let is_nvccs = |name: &[u8]| name == b"__cudaRegisterFatBinary" || is_registration_symbol(name);
    let objects = link.objects().map(|(_, file)| file);
    let files: Vec<_> = objects.filter(|file| link.compiles(file.elf) && mentions(file.elf, is_nvccs)).collect();
    let premises =
        [hide_a_module(link, &files).then(|| context.unregistered()), clash(&files), missed_by_lld(link, &files)];
    match premises.into_iter().flatten().find_map(|premise| context.unless_refuted(premise)) {
        Some(premise) => {
            let sources = files.iter().map(|file| (file.input, file.source)).collect();
            resting_on(premise, compile_early(context, sources))
        }
        None => compile_early(context, wanted_by_device_code(context)),
    }
}

/// Compiles `sources`, each of which comes with its input.
fn compile_early<'a>(context: &Context<'a, '_>, sources: Vec<(usize, Source<'a>)>) -> Proposal<'a> {
    let link = context.link;
    if sources.is_empty() {
        return Ok(None);
    }
    let mut copies = Vec::new();
    for &(input, source) in &sources {
        let compiled = Artifact::compiled(source, compilers::command_for(context, &source)?);
        copies.push((input, source, compiled));
    }
    let labels: Vec<_> = sources.iter().map(|(_, source)| source.label()).collect();
    Ok(Some(Repair::new(
        format!("compiled {} ahead of the link: -flto cannot carry fatbins", brief_list(&labels)),
        json!({ "objects": labels }),
        vec![Change::replace_objects(link, copies)?],
        advice::compile_with(
            context,
            &Vec::from_iter(sources.iter().map(|&(_, source)| source)),
            "-Xcompiler=-fno-lto",
        ),
    )))
}

fn mentions(elf: Elf, test: fn(&[u8]) -> bool) -> bool {
    elf.symbols().any(|symbol| test(symbol.name))
}

/// Whether a device link is due, and would have to read one of `files`. No LTO removes a module's
/// call to its device link, which a constructor makes.
fn hide_a_module(link: &Resolution, files: &[&InputFile]) -> bool {
    files.iter().any(|file| mentions(file.elf, is_registration_symbol))
        && link.symbols().any(|(name, state)| {
            let is_defined_here = state.definition.is_some_and(|(_, strength)| strength != Strength::Shared);
            state.users.is_some() && !is_defined_here && is_registration_symbol(name)
        })
}

/// LTO may put the assembly of two files into one. That depends on how it splits the program.
fn clash(files: &[&InputFile]) -> Option<Premise> {
    (files.len() > 1)
        .then(|| Premise::link_fails("LTO merges two objects' fatbins", |text| text.contains("fatbinData")))
}

/// The link may fail for want of what slim objects define, which lld cannot compile.
fn missed_by_lld(link: &Resolution, files: &[&InputFile]) -> Option<Premise> {
    let is_slim = |file: &&InputFile| mentions(file.elf.without_gcc_plugin(), |name| name == b"__gnu_lto_slim");
    (link.line.flavor == Flavor::Lld && files.iter().any(is_slim))
        .then(|| Premise::link_fails("lld misses the code of gcc's -flto objects", |text| text.contains("undefined")))
}

/// The LTO members, with their inputs, that have a host twin for a device symbol which
/// nvlink has missed.
fn wanted_by_device_code<'a>(context: &Context<'a, '_>) -> Vec<(usize, Source<'a>)> {
    let link = context.link;
    let missed = context.failures.iter().flat_map(|failure| &failure.undefined).map(|(symbol, _)| symbol.as_slice());
    let mut missed: foldhash::HashSet<_> = missed.filter(|symbol| link.definer(symbol).is_none()).collect();
    let is_module = |elf: Elf| link.compiles(elf) && mentions(elf, is_registration_symbol);
    let mut members = Vec::new();
    for (index, input) in link.inputs.files.iter().enumerate() {
        if missed.is_empty() {
            break;
        }
        let Some(archive) = Archive::parse(input.file) else { continue };
        let definitions = archive.definitions_with_bitcode(link.store).into_iter();
        let offsets: BTreeSet<_> = definitions.filter(|(name, _)| missed.remove(name)).map(|(_, at)| at).collect();
        let found = offsets.into_iter().filter_map(|at| archive.member(at, link.store));
        members.extend(found.filter(|member| member.elf().is_some_and(is_module)).map(|member| (index, member)));
    }
    members
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::facts::fake::{Binary, FakeMachine};
    use crate::formats::bitcode::sample;

    fn machine() -> FakeMachine {
        FakeMachine::default()
            .set("PATH", "/bin")
            .file("module.o", sample("19.1.7", &["__fatbinwrap_a"], &["__cudaRegisterLinkedBinary_a"]))
            .file("whole.o", sample("19.1.7", &[], &["__cudaRegisterFatBinary"]))
            .file("dlink.o", Binary::object().defines("__cudaRegisterLinkedBinary_a"))
    }

    #[test]
    fn a_module_is_compiled_only_for_a_device_link() {
        let machine = machine().file("/bin/clang", "");
        assert!(machine.summary(repair, "module.o").unwrap().starts_with("compiled module.o ahead"));
        assert_eq!(machine.summary(repair, "module.o dlink.o"), None);
    }

    #[test]
    fn only_the_linker_can_tell_whether_fatbins_clash() {
        let machine = machine().file("/bin/clang", "");
        let question = |line| machine.with_context(line, |context| Some(repair(context).unwrap()?.premise.question()));
        assert_eq!(question("whole.o"), None);
        assert_eq!(question("whole.o whole.o").unwrap().unwrap(), "LTO merges two objects' fatbins");
    }

    #[test]
    fn the_clang_is_no_older_than_the_bitcode() {
        let clang = |machine: &FakeMachine, line| {
            let command = |context: &Context| compilers::command_for(context, &context.link.units[0].source);
            machine.with_context(line, command).map(|mut command| command.remove(0)).map_err(|error| error.message)
        };
        let mut machine = machine().file("/bin/clang-14", "");
        assert!(clang(&machine, "module.o").unwrap_err().contains("module.o is LLVM bitcode"));
        machine = machine.file("/llvm/lib/LLVMgold.so", "");
        for better in ["/bin/clang", "/bin/clang-22", "/llvm/bin/clang", "/bin/clang-19"] {
            machine = machine.file(better, "");
            assert_eq!(clang(&machine, "module.o -plugin /llvm/lib/LLVMgold.so").unwrap(), better);
        }
    }
}
