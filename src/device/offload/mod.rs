//! Device code that nvcc did not make: that of clang's new driver, and of OpenMP offloading.

mod module;

pub(crate) use module::ClangModule;

use super::module::{LINKED_CODE, MODULE_CODE, WRAPPERS, fatbins_in, unknown_code};
use super::symbols::DeviceSymbols;
use crate::base::Diagnostic;
use crate::base::text::{brief_list, demangle};
use crate::formats::Elf;
use crate::formats::offload::{Entry, EntryKind, Producer, entries, images};
use memchr::memmem;

/// Every kernel's host stub calls it, and nothing else does.
pub(crate) const STUB_CALL: &[u8] = b"__cudaPopCallConfiguration";
/// The addresses of the host versions of gcc's target regions.
const GCC_REGIONS: &[u8] = b".gnu.offload_funcs";
/// Starts the names of the sections with gcc's intermediate code for devices.
const GCC_CODE: &[u8] = b".gnu.offload_lto_";

pub(crate) const RELINK_CLANG_CUDA: &str =
    "link it through cudald, or with clang++ --offload-link and the objects themselves";
pub(crate) const RELINK_CLANG_OPENMP: &str = "link it with clang -fopenmp and the --offload-arch that it was compiled with; \
    name the objects themselves, or put -Wl,--whole-archive and -Wl,--no-whole-archive around their archive";
pub(crate) const RELINK_GCC_OPENMP: &str =
    "link it with gcc -fopenmp -fuse-ld=bfd, without -fno-lto and -fno-use-linker-plugin";

/// Whether an object has gcc's code for target regions, or a linked file registers such code.
pub(crate) fn has_gcc_offload(elf: Elf) -> bool {
    has_gcc_regions(elf)
        && match elf.is_relocatable() {
            true => elf.sections().any(|section| section.name.starts_with(GCC_CODE)),
            false => elf.imports().any(|name| name.starts_with(b"GOMP_offload_register")),
        }
}

fn has_gcc_regions(elf: Elf) -> bool {
    elf.section(GCC_REGIONS).is_some() && elf.sections().any(|it| it.name == GCC_REGIONS && !it.data.is_empty())
}

/// The names of the kernels of `producer` among `entries`.
pub(crate) fn kernels<'a>(entries: &[Entry<'a>], producer: Producer) -> Vec<&'a [u8]> {
    let kernels = entries.iter().filter(|entry| entry.producer == producer && entry.kind == EntryKind::Kernel);
    let mut names: Vec<_> = kernels.filter_map(|entry| entry.name).filter(|name| !name.is_empty()).collect();
    names.sort_unstable();
    names.dedup();
    names
}

/// Those of `kernels` for which `holder` has no code. It is a linked file, or the object that
/// clang's linker wrapper adds to a link. Code that cannot be read may hold any kernel.
pub(crate) fn without_code<'k>(mut kernels: Vec<&'k [u8]>, producer: Producer, holder: Elf) -> Vec<&'k [u8]> {
    if producer == Producer::OpenMp {
        // An image may be bitcode or another vendor's, but each has the names as text.
        let Ok(images) = images(holder) else { return Vec::new() };
        kernels.retain(|name| !images.iter().any(|image| memmem::find(image.bytes, name).is_some()));
        return kernels;
    }
    if unknown_code(holder).is_some() {
        return Vec::new();
    }
    for fatbin in fatbins_in(holder, LINKED_CODE).chain(fatbins_in(holder, MODULE_CODE)) {
        // A kernel may exist for some architectures only.
        for image in &fatbin.images {
            let mut symbols = DeviceSymbols::default();
            if kernels.is_empty() || symbols.read(image).is_err() {
                return Vec::new();
            }
            kernels.retain(|name| !symbols.kernels.contains(*name));
        }
    }
    kernels
}

/// Whether a linked file has the host side of device code that its link dropped. The message
/// completes "FILE …". An error is proof; a warning may also be a host-only build made on purpose.
pub(crate) fn lost_in_output(elf: Elf) -> Option<Diagnostic> {
    let imports = |wanted: &[u8]| elf.imports().any(|name| name.starts_with(wanted));
    let entries = entries(elf);
    let lost = without_code(kernels(&entries, Producer::Cuda), Producer::Cuda, elf);
    // `--gc-sections` drops the entries, and leaves the stubs.
    let has_bare_stubs = || elf.section(WRAPPERS).is_none() && imports(STUB_CALL) && !imports(b"__cudaRegister");
    if !lost.is_empty() || has_bare_stubs() {
        let names =
            (!lost.is_empty()).then(|| format!("there is no code for {}", brief_list(lost.into_iter().map(demangle))));
        let finding =
            Diagnostic::error("has lost the device code of clang's objects, so their kernels cannot be launched");
        return Some(finding.details(names).help(RELINK_CLANG_CUDA));
    }
    // Older releases keep a registered image outside the section for images.
    let is_readable = !imports(b"__tgt_register_lib") || images(elf).is_ok_and(|images| !images.is_empty());
    if imports(b"__tgt_target") && is_readable {
        let lost = without_code(kernels(&entries, Producer::OpenMp), Producer::OpenMp, elf);
        if !lost.is_empty() {
            let finding = Diagnostic::error("has lost the device code of OpenMP target regions that clang compiled");
            let names = format!("there is no code for {}", brief_list(lost.into_iter().map(demangle)));
            return Some(finding.detail(names).help(RELINK_CLANG_OPENMP));
        }
    }
    let runs_regions = || imports(b"GOMP_target") || imports(b"GOACC_parallel");
    (has_gcc_regions(elf) && runs_regions() && !has_gcc_offload(elf)).then(|| {
        Diagnostic::warning("has no device code for the target regions that gcc compiled, so they run on the host")
            .help(RELINK_GCC_OPENMP)
    })
}
