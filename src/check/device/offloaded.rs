//! Device code that is in no fatbin: that of clang's new driver, and OpenMP's.

use super::groups::Form;
use crate::base::{Arch, Diagnostic, Severity};
use crate::check::Finding;
use crate::device::fatbin::Kind;
use crate::device::offload::lost_in_output;
use crate::formats::Elf;
use crate::formats::offload::{self, ImageKind, Producer};
use crate::resolve::Library;
use anyhow::{Result, anyhow};

/// The code of one source file, or of one program, for one architecture.
pub(super) struct Offloaded {
    pub form: Form,
    pub bytes: usize,
}

/// The images of `elf` for NVIDIA's GPUs. The error completes "FILE …".
pub(super) fn images(elf: Elf) -> Result<Vec<Offloaded>> {
    // Nothing loads CUDA images from this section of a linked file.
    let is_used =
        |image: &offload::Image| image.is_nvidias() && (elf.is_relocatable() || image.producer != Producer::Cuda);
    let read = |image: offload::Image| {
        let (kind, prefix) = match image.kind {
            ImageKind::Object => (Kind::Sass, "sm"),
            ImageKind::Ptx => (Kind::Ptx, "compute"),
            ImageKind::Bitcode if elf.is_relocatable() => (Kind::Lto, "lto"),
            _ => return None,
        };
        let arch: Arch = str::from_utf8(image.arch).ok()?.parse().ok()?;
        Some(Offloaded {
            form: Form::plain(kind, arch, format!("{prefix}_{}", arch.short_name())),
            bytes: image.bytes.len(),
        })
    };
    let images = offload::images(elf)?.into_iter().filter(is_used).map(read);
    images
        .collect::<Option<_>>()
        .ok_or_else(|| anyhow!("has an image of clang's whose kind or architecture is unknown"))
}

/// Finds that the link of `library` dropped its device code.
pub(in crate::check) fn lost_code(library: &Library) -> Option<Finding> {
    let finding = lost_in_output(library.elf)?;
    // gcc's -foffload=disable looks the same, so that is only a note.
    let severity = if finding.severity == Severity::Error { Severity::Error } else { Severity::Note };
    let message = format!("{} {}", library.label(), finding.message);
    Some(Finding::graded("lost-code", Diagnostic { severity, message, ..finding }))
}
