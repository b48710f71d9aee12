//! The commands that turn one LTO object into machine code.

use crate::base::Diagnostic;
use crate::base::text::{os, path, prefixed, show, split_dirs, starts_with_any};
use crate::base::version::leading_number;
use crate::cmdline::{Flavor, LdOption};
use crate::facts::Context;
use crate::formats::Source;
use crate::formats::bitcode::Bitcode;
use crate::resolve::Resolution;
use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

/// How many releases after the bitcode's own are sought by name. Every later clang reads it.
const LATER_RELEASES: u32 = 12;

/// The command for `source`, but for its `-o OUTPUT INPUT`.
pub(crate) fn command_for(context: &Context, source: &Source) -> Result<Vec<OsString>, Diagnostic> {
    let Ok(bitcode) = Bitcode::parse(source.data) else {
        let gcc = context.machine.host_compiler(context.link.target())?;
        let flags = ["-r", "-nostdlib", "-flinker-output=nolto-rel", "-flto-partition=one"].map(OsString::from);
        return Ok(gcc.into_iter().chain(gcc_options_of_link(context)).chain(flags).collect());
    };
    if let Some(feature) = whole_program_feature(context.link, source, &bitcode) {
        return Err(Diagnostic::error(format!("{} cannot be compiled ahead of the link", source.label()))
            .detail(format!("it is LLVM bitcode that takes part in {feature}, which only the link's own LTO can do"))
            .help("compile the CUDA file with -Xcompiler -fno-lto, and without that option"));
    }
    let Some(clang) = clang_for(context, &bitcode) else {
        let message = format!("{} is LLVM bitcode, in which nvlink finds no device code", source.label());
        return Err(Diagnostic::error(message)
            .detail(format!("no clang is at hand to compile this bitcode of LLVM {}", show(os(bitcode.producer))))
            .help("put that clang on PATH, or compile the CUDA file with -Xcompiler -fno-lto"));
    };
    // Without the target, clang would replace the module's by its own.
    let flags = ["-c", llvm_level(context.link), "-fPIC", "-ffunction-sections", "-fdata-sections", "-x", "ir"]
        .map(OsString::from);
    Ok([clang.into(), prefixed("--target=", os(bitcode.triple))].into_iter().chain(flags).collect())
}

/// gcc's LTO takes sanitizers, hardening and optimisation from the line of the link as well as from the object.
fn gcc_options_of_link(context: &Context) -> Vec<OsString> {
    // These concern the link as a whole, or leave files beside the output.
    const NOT_FOR_ONE_OBJECT: &str = "-flto -fno-lto -fuse-l -fno-use-linker-plugin -flinker-output -fwhole-program \
        -foffload -fdump- -fopt-info -gsplit-dwarf";
    let options = context.machine.variable("COLLECT_GCC_OPTIONS").unwrap_or_default();
    let mut words = shell_words::split(&options.to_string_lossy()).unwrap_or_default();
    words.retain(|word| {
        starts_with_any(word.as_bytes(), "-f -m -O -g -pg --param=")
            && !starts_with_any(word.as_bytes(), NOT_FOR_ONE_OBJECT)
    });
    words.into_iter().map(OsString::from).collect()
}

/// The level at which the link's LTO optimises.
fn llvm_level(link: &Resolution) -> &'static str {
    let named = |arg: &OsString| {
        let level = arg.as_bytes().strip_prefix(b"-plugin-opt=O").or(arg.as_bytes().strip_prefix(b"--lto-O"))?;
        ["-O0", "-O1", "-O2", "-O3"].into_iter().find(|flag| flag.as_bytes()[2..] == *level)
    };
    link.line.args.iter().rev().find_map(named).unwrap_or("-O2")
}

/// LLVM instruments code before it writes bitcode, except for what needs the whole program. Alone, such
/// a file would lose its checks, and the others would no longer know its functions and classes.
fn whole_program_feature(link: &Resolution, source: &Source, bitcode: &Bitcode) -> Option<&'static str> {
    // The names of intrinsics and of module flags stand in bitcode as plain text.
    const CHECKS: [&str; 3] = ["llvm.type.test", "llvm.public.type.test", "llvm.type.checked.load"];
    const FLAGS: [&str; 2] = ["CFI Canonical Jump Tables", "Cross-DSO CFI"];
    let holds =
        |data: &[u8], marks: &[&str]| marks.iter().any(|mark| memchr::memmem::find(data, mark.as_bytes()).is_some());
    let has_class = bitcode.symbols.iter().any(|symbol| symbol.is_defined() && symbol.name.starts_with(b"_ZTV"));
    let is_checked = || link.objects().any(|(_, unit)| unit.elf.is_bitcode() && holds(unit.source.data, &CHECKS));
    if holds(source.data, &CHECKS) || holds(source.data, &FLAGS) || has_class && is_checked() {
        return Some("-fsanitize=cfi or -fwhole-program-vtables");
    }
    let profiles = link.line.args.iter().any(|arg| arg.as_bytes().ends_with(b"cs-profile-generate"));
    profiles.then_some("-fcs-profile-generate")
}

/// A clang that is at least as new as `bitcode`, as far as names and places tell.
pub(crate) fn clang_for(context: &Context, bitcode: &Bitcode) -> Option<PathBuf> {
    let (link, machine) = (context.link, context.machine);
    let search_path = machine.variable("PATH").unwrap_or_default();
    let on_path = |name: String| split_dirs(search_path.as_bytes()).map(move |dir| dir.join(&name));
    let release = leading_number(bitcode.producer).map(|(major, _)| major);
    let numbered =
        |later: u32| release.into_iter().flat_map(move |own| on_path(format!("clang-{}", own.saturating_add(later))));

    // The LLVM that is to do the link's LTO can read its inputs.
    let plugins = link.line.uses(&[LdOption::Plugin]).map(|plugin| path(plugin.value));
    let plugins = plugins.filter(|plugin| plugin.ends_with("LLVMgold.so"));
    let lld = (link.line.flavor == Flavor::Lld).then(|| link.linker().path());
    let of_install = |part: &Path| Some(machine.real_path(part)?.parent()?.parent()?.join("bin/clang"));

    let of_link = plugins.chain(lld).filter_map(of_install);
    let others = (1..=LATER_RELEASES).flat_map(numbered).chain(on_path("clang".into()));
    let clang = numbered(0).chain(of_link).chain(others).find(|program| machine.exists(program))?;
    // The step runs in a directory of its own. Only the folder is resolved, as clang heeds its own name.
    Some(machine.real_path(clang.parent()?)?.join(clang.file_name()?))
}
