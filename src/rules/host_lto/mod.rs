//! `host-lto`: LTO of host code, gcc's or LLVM's, hides a module from nvlink. It may also merge
//! objects that each define the local label `fatbinData`.

pub(crate) mod compilers;

use super::device_link::remove_object;
use super::{Proposal, Rule};
use crate::base::text::brief_list;
use crate::cmdline::Flavor;
use crate::device::libraries::is_registration_symbol;
use crate::facts::Context;
use crate::formats::{Archive, Elf, Source};
use crate::plan::{Arg, Artifact, Doubt, Edit, LastingFix, Repair};
use crate::resolve::{InputFile, Resolution, Strength};
use serde_json::json;
use std::collections::BTreeSet;

pub(super) const RULE: Rule = Rule { repair, ..Rule::named("host-lto") };

fn repair<'a>(context: &Context<'a, '_>) -> Proposal<'a> {
    let link = context.link;
    let is_nvccs = |name: &[u8]| name == b"__cudaRegisterFatBinary" || is_registration_symbol(name);
    let objects = link.objects().map(|(_, file)| file);
    let mut files: Vec<_> =
        objects.filter(|file| is_compiled_late(link, file.elf) && mentions(file.elf, is_nvccs)).collect();
    let is_in_the_way = hide_a_module(link, &files) && context.may_mend_registration();
    if !is_in_the_way && !clash(context, &files) && !are_missed_by_lld(context, &files) {
        files.clear();
    }
    let mut sources: Vec<_> = files.iter().map(|file| (file.input, file.source)).collect();
    if sources.is_empty() {
        sources = wanted_by_device_code(context);
    }
    if sources.is_empty() {
        return Ok(None);
    }
    let mut edits = remove_object(link, &files, &[])?;
    for &(input, source) in &sources {
        let (at, _) = link.line.before(link.inputs.files[input].entry);
        let compiled = Artifact::compiled(source, compilers::command_for(context, &source)?);
        edits.push(Edit::insert(at, vec![Arg::Made(compiled)]));
    }
    let labels: Vec<_> = sources.iter().map(|(_, source)| source.label()).collect();
    Ok(Some(Repair {
        summary: format!("compiled {} ahead of the link: -flto cannot carry fatbins", brief_list(&labels)),
        evidence: json!({ "objects": labels }),
        edits,
        lasting_fix: LastingFix {
            cmake: "target_compile_options(<target> PRIVATE $<$<COMPILE_LANGUAGE:CUDA>:-Xcompiler=-fno-lto>)".into(),
            bazel: "add -Xcompiler=-fno-lto to the copts of the CUDA rule".into(),
            make: "add -Xcompiler -fno-lto to NVCCFLAGS".into(),
        },
        warning: None,
    }))
}

/// Whether the link itself compiles it. Without gcc's plugin, a linker takes the machine code of a fat object.
fn is_compiled_late(link: &Resolution, elf: Elf) -> bool {
    elf.is_bitcode() || link.line.options.plugin && elf.is_gcc_lto()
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

/// Whether LTO puts the assembly of two into one file. That depends on how it splits the program.
fn clash(context: &Context, files: &[&InputFile]) -> bool {
    let failure = || context.failure(Doubt::Whether("LTO merges two objects' fatbins"));
    // A dry run has no messages, and assumes the worst.
    files.len() > 1 && failure().is_some_and(|messages| messages.is_empty() || messages.contains("fatbinData"))
}

/// Whether the link fails for want of what slim objects define, which lld cannot compile.
fn are_missed_by_lld(context: &Context, files: &[&InputFile]) -> bool {
    let is_slim = |file: &&InputFile| mentions(file.elf.without_gcc_plugin(), |name| name == b"__gnu_lto_slim");
    let failure = || context.failure(Doubt::Whether("lld misses the code of gcc's -flto objects"));
    context.link.line.flavor == Flavor::Lld
        && files.iter().any(is_slim)
        && failure().is_some_and(|messages| messages.is_empty() || messages.contains("undefined"))
}

/// The LTO members, with their inputs, that have a host stand-in for a device symbol which
/// nvlink has missed.
fn wanted_by_device_code<'a>(context: &Context<'a, '_>) -> Vec<(usize, Source<'a>)> {
    let link = context.link;
    let missed = context.failures.iter().flat_map(|failure| &failure.undefined).map(|(symbol, _)| symbol.as_slice());
    let mut missed: foldhash::HashSet<_> = missed.filter(|symbol| link.definer(symbol).is_none()).collect();
    let is_module = |elf: Elf| is_compiled_late(link, elf) && mentions(elf, is_registration_symbol);
    let mut members = Vec::new();
    for (index, input) in link.inputs.files.iter().enumerate() {
        let Some(archive) = Archive::parse(input.file).filter(|_| !missed.is_empty()) else { continue };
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
        for (line, asks) in [("whole.o", false), ("whole.o whole.o", true)] {
            machine().with_context(line, |context| {
                assert!(matches!(repair(context), Ok(None)));
                assert_eq!(context.open_question().is_some(), asks);
            });
        }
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
