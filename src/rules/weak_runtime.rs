//! `weak-runtime`: weak fallbacks keep the runtime's functions out.
//!
//! Static NCCL defines some of the runtime's functions weakly, to return an error on an older
//! runtime. A weak definition beats a shared library's, and pulls no member from an archive.

use super::{Proposal, Rule};
use crate::base::Diagnostic;
use crate::base::text::{brief_list, demangle, quote, unicode};
use crate::device::libraries::{self, CudaLibrary};
use crate::facts::Context;
use crate::facts::advice::{self, LinkItems};
use crate::facts::supply::is_archive;
use crate::formats::tables::{self, Definition};
use crate::formats::{Archive, Elf, File, patch};
use crate::plan::{Change, Repair};
use crate::resolve::{InputFile, Process, Resolution, Strength};
use object::LittleEndian as LE;
use object::elf::{EM_AARCH64, EM_X86_64, STB_GLOBAL};
use serde_json::json;
use std::ffi::OsStr;

pub(super) const RULE: Rule = Rule { repair, ..Rule::named("weak-runtime") };

const STATIC_RUNTIME: &str = "libcudart_static.a";
/// `cudaErrorStubLibrary`
const STUB_LIBRARY: u32 = 34;
/// Enough for a function that stores its arguments and returns, as at -O0.
const LONGEST_FALLBACK: usize = 96;

/// A weak definition that is in use.
struct Fallback<'a> {
    name: &'a [u8],
    object: InputFile<'a>,
}

fn is_runtime(file: &File) -> bool {
    libraries::of_file(&file.path).is_some_and(CudaLibrary::is_runtime)
}

fn is_runtime_function(name: &[u8]) -> bool {
    name.strip_prefix(b"cuda").and_then(<[u8]>::first).is_some_and(u8::is_ascii_uppercase)
}

/// The constant that a short function ends by returning.
fn returned_constant(function: &Definition, file: Elf) -> Option<u32> {
    const MOV_W0: u32 = 0x5280_0000;
    const IMMEDIATE_SHIFT: u32 = 5;
    const IMMEDIATE: u32 = 0xffff << IMMEDIATE_SHIFT;
    let code = Some(function.bytes(file)).filter(|code| code.len() <= LONGEST_FALLBACK)?;
    let value = match (file.machine(), code) {
        // mov $value, %eax; perhaps pop %rbp or leave; ret
        (EM_X86_64, [.., 0xb8, low, high, 0, 0, 0xc3] | [.., 0xb8, low, high, 0, 0, 0x5d | 0xc9, 0xc3]) => {
            u16::from_le_bytes([*low, *high]).into()
        }
        (EM_AARCH64, _) => {
            let mut instructions = code.as_chunks().0.iter().map(|&bytes| u32::from_le_bytes(bytes));
            (instructions.rfind(|instruction| instruction & !IMMEDIATE == MOV_W0)? & IMMEDIATE) >> IMMEDIATE_SHIFT
        }
        _ => return None,
    };
    Some(value)
}

/// Whether `name` only stands in for an absent function: it is NCCL's, or hidden and made like NCCL's,
/// whose objects end up in other archives. A wrapper or a test's mock is meant to win, even if it fails.
fn is_fallback(name: &[u8], object: &InputFile) -> bool {
    let only_fails = |function: Definition| {
        let extent = function.address..function.address.saturating_add(function.size);
        let mut relocations =
            object.elf.relocations().filter(|&(to, _)| to == function.section).flat_map(|(_, all)| all);
        returned_constant(&function, object.elf) == Some(STUB_LIBRARY)
            && !relocations.any(|relocation| extent.contains(&relocation.r_offset.get(LE)))
    };
    libraries::of_file(&object.source.file.path).is_some_and(|library| library.name == "nccl")
        || object.elf.symbols().any(|symbol| symbol.name == name && symbol.is_hidden())
            && tables::definitions(object.elf).find(|function| function.name == name).is_some_and(only_fails)
}

fn fallbacks<'a>(link: &Resolution<'a>) -> Vec<Fallback<'a>> {
    let found = link.symbols().filter(|(name, _)| is_runtime_function(name)).filter_map(|(name, state)| {
        let (unit, _) = state.definition.filter(|&(_, strength)| strength == Strength::Weak)?;
        let object = link.units[unit as usize];
        let is_used = state.users.is_some() || tables::imports(object.elf).any(|import| import.name == name);
        (is_used && !is_runtime(object.source.file) && is_fallback(name, &object)).then_some(Fallback { name, object })
    });
    let mut found: Vec<_> = found.collect();
    found.sort_by_key(|fallback| fallback.name);
    found
}

fn repair<'a>(context: &Context<'a, '_>) -> Proposal<'a> {
    let link = context.link;
    if context.is_probe() {
        return Ok(None);
    }
    let Some(runtime) = link.inputs.files.iter().find(|input| is_runtime(input.file)) else {
        return Ok(None);
    };
    let mut fallbacks = fallbacks(link);
    let offered = if fallbacks.is_empty() { Vec::new() } else { runtime.file.definitions(link.store) };
    fallbacks.retain(|fallback| offered.contains(&fallback.name));
    let Some(first) = fallbacks.first() else {
        return Ok(None);
    };
    let names = || fallbacks.iter().map(|fallback| demangle(fallback.name));
    let (library, holder) = (runtime.file.label(), first.object.source.label());
    let fault =
        format!("weak fallbacks in {holder}, which only return an error, would replace {}", brief_list(names()));
    let (changes, action) = if is_archive(runtime.file) {
        // Once the runtime's definitions are in the link, they beat weak ones.
        let symbols: Vec<_> = fallbacks.iter().map(|fallback| fallback.name).collect();
        let change = Change::take_whole(link, runtime, &symbols);
        let is_possible = !runtime.state.whole_archive && change.harm(link).is_none();
        (is_possible.then(|| vec![change]), format!("took all of {library}"))
    } else {
        (
            undefine(link, &fallbacks).or_else(|| forestall(link, runtime.file, &fallbacks)),
            format!("bound the calls to {library}"),
        )
    };
    let archive = if is_archive(runtime.file) {
        runtime.file.name().into()
    } else {
        runtime.file.path.with_file_name(STATIC_RUNTIME)
    };
    let flags = ["-Wl,--whole-archive".into(), archive.into_os_string(), "-Wl,--no-whole-archive".into()];
    let advice = format!("link the runtime as {}", flags.iter().map(quote).collect::<Vec<_>>().join(" "));
    let spelling = link.line.args[link.line.entries[runtime.entry].span.clone()].join(OsStr::new(""));
    Ok(Some(Repair::new(
        format!("{action}: {fault}"),
        json!({ "library": unicode(runtime.file.name()), "symbols": Vec::from_iter(names()), "defined_in": holder }),
        changes.ok_or_else(|| Diagnostic::warning(&fault).help(&advice))?,
        advice::replace(&spelling, &LinkItems::flags(flags)),
    )))
}

/// Turns each fallback into a reference, in a copy of its file.
fn undefine<'a>(link: &Resolution<'a>, fallbacks: &[Fallback<'a>]) -> Option<Vec<Change<'a>>> {
    let mut changes = Vec::new();
    let symbols: Vec<_> = fallbacks.iter().map(|fallback| fallback.name).collect();
    for input in &link.inputs.files {
        let mut patches = Vec::new();
        for Fallback { name, object } in fallbacks.iter().filter(|fallback| fallback.object.source.file.is(input.file))
        {
            let is_thin = Archive::parse(input.file).is_some_and(|archive| archive.is_thin());
            if is_thin || input.from_script || object.elf.is_lto() {
                return None;
            }
            let undefined = patch::undefine(object.elf, STB_GLOBAL, |symbol| !symbol.local && symbol.name == *name);
            patches.extend(patch::in_file(object.source, undefined));
        }
        if !patches.is_empty() {
            changes.push(Change::undefine(link, input, patches, &symbols));
        }
    }
    Some(changes)
}

/// For fallbacks in a file that cannot be copied. It works unless their members are pulled for something else.
fn forestall<'a>(link: &Resolution<'a>, runtime: &File, found: &[Fallback<'a>]) -> Option<Vec<Change<'a>>> {
    let symbols: Vec<_> = found.iter().map(|fallback| fallback.name).collect();
    let entry = found.iter().map(|fallback| link.inputs.files[fallback.object.input].entry).min()?;
    let change = Change::put_ahead(link, runtime, entry, &symbols);
    let is_cured = fallbacks(&change.preview(link)?).iter().all(|fallback| !symbols.contains(&fallback.name));
    (is_cured && change.harm(link).is_none()).then(|| vec![change])
}

/// Finds the fallbacks that have won in the first file of `process`, unless it is stripped.
pub(crate) fn in_process(process: &Process) -> Option<Diagnostic> {
    let file = process.libraries.first().filter(|library| !is_runtime(library.file))?;
    let functions =
        tables::definitions(file.elf).filter(|symbol| symbol.is_function && is_runtime_function(symbol.name));
    let (mut fallbacks, real): (Vec<_>, Vec<_>) =
        functions.partition(|function| returned_constant(function, file.elf) == Some(STUB_LIBRARY));
    match process.libraries.iter().find(|library| is_runtime(library.file)) {
        Some(shared) => fallbacks.retain(|fallback| shared.elf.symbols().any(|symbol| symbol.name == fallback.name)),
        // Beside the static runtime, only those remain that it lacks.
        None if !real.is_empty() => return None,
        // An exported function is a stub library's, and no fallback.
        None => fallbacks.retain(|fallback| fallback.is_local),
    }
    let names = brief_list(fallbacks.iter().map(|fallback| demangle(fallback.name)));
    (!fallbacks.is_empty()).then(|| {
        Diagnostic::warning(format!("{} holds weak fallbacks in place of the runtime's {names}", file.label()))
            .detail("each call fails with `CUDA driver is a stub library`")
            .help("link it through cudald, or with -Wl,--whole-archive -lcudart_static -Wl,--no-whole-archive")
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::facts::fake::{Binary, FakeMachine, archive};
    use object::elf::{STB_WEAK, STV_HIDDEN};

    fn machine() -> FakeMachine {
        let weak = Binary::object().symbols("cudaUserObjectCreate", STB_WEAK, STV_HIDDEN, true);
        FakeMachine::default()
            .file("main.o", Binary::object().needs("cudaUserObjectCreate"))
            .file("libnccl_static.a", archive([("compat.o", weak.clone())]))
            .file("wrapper.o", weak)
            .file("libcudart_static.a", archive([("all.o", Binary::object().defines("cudaUserObjectCreate"))]))
            .file("libcudart.so", Binary::shared("libcudart.so.12").defines("cudaUserObjectCreate"))
            .file("old/libcudart.so", Binary::shared("libcudart.so.11.0").defines("cudaMalloc"))
    }

    #[test]
    fn each_form_of_the_runtime_gets_its_repair() {
        let repaired = |runtime| machine().repaired(repair, &format!("main.o libnccl_static.a {runtime}")).unwrap();
        assert!(
            repaired("libcudart_static.a").ends_with("--push-state --whole-archive libcudart_static.a --pop-state")
        );
        assert_eq!(repaired("libcudart.so"), "main.o <artifact> libcudart.so");
    }

    #[test]
    fn a_fallback_that_is_needed_or_beaten_stays() {
        let lines =
            ["libnccl_static.a old/libcudart.so", "libcudart_static.a libnccl_static.a", "wrapper.o libcudart.so"];
        for line in lines {
            assert_eq!(machine().repaired(repair, &format!("main.o {line}")), None, "{line}");
        }
    }
}
