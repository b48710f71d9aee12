//! The artifacts that give clang's modules the form of nvcc's, so that one device link serves both.

use super::{Artifact, Step};
use crate::base::Arch;
use crate::base::text::{list, os, prefixed};
use crate::device::fatbin;
use crate::device::module::WRAPPER_MAGIC;
use crate::device::objects::properties;
use crate::device::offload::ClangModule;
use crate::formats::Elf;
use crate::formats::offload::{Image, ImageKind};
use std::ffi::OsString;
use std::path::Path;

/// The name of the object that holds one of clang's modules.
pub(crate) const MODULE_OBJECT: &str = "clang-module.o";
const REGISTRATION: &str = include_str!("registration.c");
const MODULE: &str = include_str!("module.s");

fn run<'a>(purpose: String, program: &[OsString], args: &[&str]) -> Step<'a> {
    Step::Run { purpose, command: program.iter().cloned().chain(args.iter().map(Into::into)).collect() }
}

/// An object with the images of `module` as a relocatable fatbin. `compiler` is for the link's
/// target, and `clang` compiles the images that are bitcode.
pub(crate) fn module_object<'a>(module: &ClangModule<'a>, compiler: &[OsString], clang: Option<&Path>) -> Artifact<'a> {
    let (source, label) = (module.source, module.source.label());
    let mut steps = vec![Step::Extract { source, to: "host.o".into() }];
    let mut entries = Vec::new();
    for (arch, image) in &module.images {
        if let (Some(clang), ImageKind::Bitcode) = (clang, image.kind) {
            steps.extend(compile_to_ptx(clang, *arch, image, &label));
            let header = fatbin::ptx_header(*arch, ptx_version(image.feature).unwrap_or_default(), 0);
            entries.push((header, format!(".incbin \"{arch}.ptx\"\n.byte 0")));
        } else {
            let offset = image.bytes.as_ptr().addr() - source.data.as_ptr().addr();
            let is_debug = Elf::parse(image.bytes).is_some_and(|it| it.section(b".nv_debug_info_reg_sass").is_some());
            let header = fatbin::cubin_header(*arch, image.bytes, is_debug);
            entries.push((header, format!(".incbin \"host.o\", {offset}, {}", image.bytes.len())));
        }
    }
    let text = MODULE.replace("@ID@", &module.id).replace("@WRAPPER_MAGIC@", &format!("{WRAPPER_MAGIC:#x}"));
    let mut text = text.replace("@FATBIN@", &fatbin::assembly(&entries));
    if let Some(note) = source.elf().and_then(|host| properties::note(host.machine())) {
        text += &format!("\n.section {}, \"a\", %note\n.balign 8\n.byte {}\n", properties::SECTION, list(note));
    }
    steps.push(Step::Write { contents: text.into(), to: "module.s".into() });
    steps.push(run(format!("make a module of {label}"), compiler, &["-c", "module.s", "-o", MODULE_OBJECT]));
    Artifact { replaces: Artifact::extracted(source).replaces, ..Artifact::new(label, MODULE_OBJECT, steps) }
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
