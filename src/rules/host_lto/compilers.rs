//! The commands that turn one LTO object into machine code.

use crate::base::Diagnostic;
use crate::base::text::{os, path, prefixed, show, split_dirs};
use crate::base::version::leading_number;
use crate::cmdline::{Flavor, LdOption};
use crate::facts::Context;
use crate::formats::Source;
use crate::formats::bitcode::Bitcode;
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
        return Ok(gcc.into_iter().chain(flags).collect());
    };
    let Some(clang) = clang_for(context, &bitcode) else {
        let message = format!("{} is LLVM bitcode, in which nvlink finds no device code", source.label());
        return Err(Diagnostic::error(message)
            .detail(format!("no clang is at hand to compile this bitcode of LLVM {}", show(os(bitcode.producer))))
            .help("put that clang on PATH, or compile the CUDA file with -Xcompiler -fno-lto"));
    };
    // Without the target, clang would replace the module's by its own.
    let flags = ["-c", "-O2", "-fPIC", "-x", "ir"].map(OsString::from);
    Ok([clang.into(), prefixed("--target=", os(bitcode.triple))].into_iter().chain(flags).collect())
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
