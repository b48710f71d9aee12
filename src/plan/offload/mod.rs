//! The artifacts that give clang's modules the form of nvcc's, so that one device link serves both.

use super::{Artifact, Step};
use crate::base::text::{os, prefixed};
use crate::base::{Arch, Suffix};
use crate::device::module::WRAPPER_MAGIC;
use crate::device::offload::ClangModule;
use crate::formats::Elf;
use crate::formats::offload::{Image, ImageKind};
use std::ffi::OsString;
use std::path::Path;

const REGISTRATION: &str = include_str!("registration.c");
const MODULE: &str = include_str!("module.s");

// The kinds and flags of a fatbin's entries.
const PTX: u16 = 1;
const CUBIN: u16 = 2;
const FOR_64_BIT_LINUX: u64 = 0x11;
const DEBUG: u64 = 0x2;
const EXACT: u64 = 0x10_0000;
const FAMILY: u64 = 0x20_0000;
/// The byte of an ELF header that holds the version of its ABI.
const ABI_VERSION: usize = 8;

fn run<'a>(purpose: String, program: &[OsString], args: &[&str]) -> Step<'a> {
    Step::Run { purpose, command: program.iter().cloned().chain(args.iter().map(Into::into)).collect() }
}

/// An object with the images of `module` as a relocatable fatbin. `compiler` is for the link's
/// target, and `clang` compiles the images that are bitcode.
pub(crate) fn module_object<'a>(module: &ClangModule<'a>, compiler: &[OsString], clang: Option<&Path>) -> Artifact<'a> {
    let (source, label) = (module.source, module.source.label());
    let mut steps = vec![Step::Extract { source, to: "host.o".into() }];
    let mut images = String::new();
    for (arch, image) in &module.images {
        match clang.filter(|_| image.kind == ImageKind::Bitcode) {
            Some(clang) => {
                steps.extend(compile_to_ptx(clang, *arch, image, &label));
                let (major, minor) = ptx_version(image.feature).unwrap_or_default();
                images += &format!(
                    "image {PTX}, {major}, {minor}, {}, {:#x}, {arch}.ptx\n",
                    arch.number,
                    flags(*arch, image)
                );
            }
            None => {
                let offset = image.bytes.as_ptr().addr() - source.data.as_ptr().addr();
                let abi = image.bytes.get(ABI_VERSION).copied().unwrap_or_default();
                let (flags, size) = (flags(*arch, image), image.bytes.len());
                images += &format!("image {CUBIN}, 1, {abi}, {}, {flags:#x}, host.o, {offset}, {size}\n", arch.number);
            }
        }
    }
    let text = MODULE.replace("@ID@", &module.id).replace("@WRAPPER_MAGIC@", &format!("{WRAPPER_MAGIC:#x}"));
    steps.push(Step::Write { contents: text.replace("@IMAGES@\n", &images).into(), to: "module.s".into() });
    steps.push(run(format!("make a module of {label}"), compiler, &["-c", "module.s", "-o", "module.o"]));
    Artifact { replaces: Artifact::extracted(source).replaces, ..Artifact::new(label, "module.o", steps) }
}

/// PTX needs no toolkit, and nvlink compiles it further.
fn compile_to_ptx<'a>(clang: &Path, arch: Arch, image: &Image, label: &str) -> [Step<'a>; 2] {
    let (input, output) = (format!("{arch}.bc"), format!("{arch}.ptx"));
    let mut program = vec![clang.into(), "--target=nvptx64-nvidia-cuda".into(), format!("-march={arch}").into()];
    program.extend(ptx_version(image.feature).map(|_| prefixed("--cuda-feature=", os(image.feature))));
    let args = ["-nogpulib", "-O2", "-S", "-x", "ir", &input, "-o", &output];
    let compile = run(format!("compile the device bitcode of {label}"), &program, &args);
    [Step::Write { contents: image.bytes.into(), to: input.into() }, compile]
}

/// `+ptx87` is 8.7.
fn ptx_version(feature: &[u8]) -> Option<(u16, u16)> {
    let number: u16 = str::from_utf8(feature.strip_prefix(b"+ptx")?).ok()?.parse().ok()?;
    Some((number / 10, number % 10))
}

fn flags(arch: Arch, image: &Image) -> u64 {
    let is_debug = Elf::parse(image.bytes).is_some_and(|cubin| cubin.section(b".nv_debug_info_reg_sass").is_some());
    let suffix = match arch.suffix {
        Suffix::None => 0,
        Suffix::Family => FAMILY,
        Suffix::Exact => EXACT,
    };
    FOR_64_BIT_LINUX | suffix | if is_debug { DEBUG } else { 0 }
}

/// An object whose constructor announces `modules` to their device links, and registers their
/// entries when those call back.
pub(crate) fn registration<'a>(modules: &[ClangModule], compiler: &[OsString]) -> Artifact<'a> {
    let mut text = REGISTRATION.to_owned();
    let mut numbers = 0..;
    for module in modules {
        let mut table = String::new();
        for (symbol, number) in module.entries.iter().zip(&mut numbers) {
            text += &format!("ENTRY(entry{number}, \"{symbol}\")\n");
            table += &format!("&entry{number}, ");
        }
        text += &format!("MODULE({}, {table}0)\n", module.id);
    }
    let args = ["-x", "c", "-fPIC", "-c", "registration.c", "-o", "registration.o"];
    let steps = vec![
        Step::Write { contents: text.into(), to: "registration.c".into() },
        run("compile the registration of clang's modules".into(), compiler, &args),
    ];
    Artifact::new("the registration of clang's modules", "registration.o", steps)
}
