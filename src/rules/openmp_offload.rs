//! `openmp-offload`: warnings about links that drop the device code of OpenMP's target regions.
//! Only the compiler's own link step can keep it.

use super::Rule;
use crate::base::text::{brief_list, split_dirs};
use crate::base::{Diagnostic, Version};
use crate::cmdline::Flavor;
use crate::device::offload::{RELINK_CLANG_OPENMP, RELINK_GCC_OPENMP, has_gcc_offload, kernels, without_code};
use crate::facts::Context;
use crate::formats::offload::{IMAGES, Producer, entries, images};
use crate::plan::Finding;
use crate::resolve::InputFile;
use std::os::unix::ffi::OsStrExt;

pub(crate) const RULE: Rule = Rule { review, ..Rule::named("openmp-offload") };

/// No earlier mold shows gcc's plugin the objects with device code. The fix came soon after 2.4.0.
const MOLD_WITH_OFFLOAD: Version = Version { major: 2, minor: 4 };
const GCC_TARGET: &str = "nvptx-none";

fn review(context: &Context) -> Vec<Finding> {
    super::certain(lost_by_gcc(context).into_iter().chain(lost_by_clang(context)))
}

/// gcc compiles device code during the link, from its linker plugin.
fn lost_by_gcc(context: &Context) -> Option<Diagnostic> {
    let link = context.link;
    let is_used = |function: &[u8]| link.symbol(function).users.is_some() && link.reference_survives(function);
    let launchers: [&[u8]; 2] = [b"GOMP_target_ext", b"GOACC_parallel_keyed"];
    if !launchers.into_iter().any(is_used) || !gcc_would_offload(context) {
        return None;
    }
    let cause = match link.line.flavor {
        Flavor::Lld => "lld cannot run",
        _ if !link.line.options.plugin => "-fno-lto and -fno-use-linker-plugin switch off",
        Flavor::Mold if link.linker().version() < MOLD_WITH_OFFLOAD => "mold before 2.4 does not show such objects to",
        _ => return None,
    };
    let files = link.objects().map(|(_, file)| file).filter(|file| has_gcc_offload(file.elf));
    let labels: Vec<_> = files.map(|file| file.source.label()).collect();
    (!labels.is_empty()).then(|| {
        Diagnostic::warning(format!(
            "the target regions of {} will run on the host, not on the GPU",
            brief_list(&labels)
        ))
        .detail(format!("{cause} gcc's linker plugin, which compiles their device code"))
        .help(RELINK_GCC_OPENMP)
        .help("if the host is meant, link with -foffload=disable")
    })
}

/// gcc names the wanted targets to the linker. Those that it wants only by default, it skips
/// where their compiler is not installed.
fn gcc_would_offload(context: &Context) -> bool {
    let variable = |name| context.machine.variable(name).unwrap_or_default();
    let is_installed = || {
        let program = format!("accel/{GCC_TARGET}/mkoffload");
        split_dirs(variable("COMPILER_PATH").as_bytes()).any(|dir| context.machine.exists(&dir.join(&program)))
    };
    split_dirs(variable("OFFLOAD_TARGET_NAMES").as_bytes()).any(|name| name.as_os_str() == GCC_TARGET)
        && (variable("OFFLOAD_TARGET_DEFAULT").is_empty() || is_installed())
}

/// clang's linker wrapper adds an object with the linked image, and may skip archive members.
fn lost_by_clang(context: &Context) -> Option<Diagnostic> {
    let link = context.link;
    let launcher = b"__tgt_target_kernel";
    if link.symbol(launcher).users.is_none() || !link.reference_survives(launcher) {
        return None;
    }
    let registers = |file: &&InputFile| file.elf.symbols().any(|symbol| symbol.name == b"__tgt_register_lib");
    let objects = link.objects().map(|(_, file)| file);
    let (wrappers, files): (Vec<&InputFile>, Vec<_>) =
        objects.filter(|file| file.elf.section(IMAGES).is_some()).partition(registers);
    // Older releases keep the linked image elsewhere.
    if wrappers.is_empty() && link.symbol(b"__tgt_register_lib").users.is_some() {
        return None;
    }
    let is_lost = |file: &&&InputFile| {
        let regions = kernels(&entries(file.elf), Producer::OpenMp);
        let lost =
            wrappers.iter().fold(regions, |regions, wrapper| without_code(regions, Producer::OpenMp, wrapper.elf));
        !lost.is_empty() && images(file.elf).is_ok_and(|images| images.iter().any(|image| image.is_nvidias()))
    };
    let lost: Vec<&&InputFile> = files.iter().filter(is_lost).collect();
    let cause = match lost.first()?.source.member {
        Some(_) => "clang reads archives only for the architectures of the objects named beside them",
        None => "only clang's own link step keeps it",
    };
    let labels = brief_list(lost.iter().map(|file| file.source.label()));
    let finding =
        Diagnostic::warning(format!("the device code of the target regions of {labels} is lost in this link"));
    Some(
        finding
            .detail(format!("{cause}, and without it the program may crash at such a region"))
            .help(RELINK_CLANG_OPENMP),
    )
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::facts::fake::{Binary, FakeMachine};

    fn machine() -> FakeMachine {
        let object = Binary::object().needs("GOMP_target_ext").section(b".gnu.offload_lto_.opts", "x");
        let machine = FakeMachine::default().file("work.o", object.section(b".gnu.offload_funcs", [0; 8]));
        machine.set("OFFLOAD_TARGET_NAMES", "amdgcn-amdhsa:nvptx-none").set("COMPILER_PATH", "/gcc")
    }

    #[test]
    fn gcc_needs_its_plugin() {
        assert!(machine().reviewed(review, "work.o").contains("-fno-lto"));
        assert!(machine().linker(Flavor::Lld).reviewed(review, "-plugin lto.so work.o").contains("lld cannot"));
        assert_eq!(machine().reviewed(review, "-plugin lto.so work.o"), "");
    }

    #[test]
    fn a_default_target_counts_only_if_installed() {
        let machine = machine().set("OFFLOAD_TARGET_DEFAULT", "1");
        assert_eq!(machine.reviewed(review, "work.o"), "");
        assert!(machine.file("/gcc/accel/nvptx-none/mkoffload", "").reviewed(review, "work.o").contains("work.o"));
    }
}
