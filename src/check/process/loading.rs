//! What keeps the dynamic loader from taking a file, most often after patchelf has packaged it.

use super::Loaded;
use super::opener::is_extension;
use crate::base::text::{os, show};
use crate::base::{Diagnostic, Version};
use crate::check::facts::glibc_release;
use crate::check::finding::{Finding, says};
use crate::formats::tables;
use crate::resolve::{Library, Process};
use object::LittleEndian as LE;
use object::elf::{PF_X, PT_GNU_STACK, PT_LOAD};

/// The smallest of any processor that CUDA supports.
const PAGE_SIZE: u64 = 4096;
/// From this glibc on, `dlopen` does not make the stack executable.
const KEEPS_STACK: Version = Version::new(2, 41);

pub(super) fn faults(loaded: &Loaded) -> Vec<Finding> {
    let process = &loaded.process;
    let mut findings = Vec::new();
    // A file of debugging information has headers without contents.
    for file in process.libraries.iter().filter(|file| !file.dynamic.needed.is_empty()) {
        let found = [
            misaligned(file),
            stale_version_table(file, process),
            bundled_driver(file),
            executable_stack(file, loaded),
        ];
        findings.extend(found.into_iter().flatten().map(|finding| Finding::graded("loading", finding)));
    }
    findings
}

fn misaligned(file: &Library) -> Option<Diagnostic> {
    let mut loaded = tables::segments(file.elf).iter().filter(|segment| segment.p_type.get(LE) == PT_LOAD);
    loaded.find(|segment| segment.p_vaddr.get(LE) % PAGE_SIZE != segment.p_offset.get(LE) % PAGE_SIZE)?;
    let finding =
        Diagnostic::error(format!("{} has a segment whose address and offset differ within a page", file.label()));
    Some(finding.detail("the loader refuses it").help("strip it before patchelf or auditwheel changes it, not after"))
}

fn stale_version_table(file: &Library, process: &Process) -> Option<Diagnostic> {
    let is_known = |soname: &[u8]| {
        process.users_of(soname).next().is_some() || process.libraries.iter().any(|library| library.soname() == soname)
    };
    let (soname, _) = tables::versions_needed(file.elf).into_iter().find(|(soname, _)| !is_known(soname))?;
    let finding = Diagnostic::error(format!(
        "{} requires versions of {}, which it does not load",
        file.label(),
        show(os(soname))
    ))
    .detail("the loader stops with `Inconsistency detected by ld.so`")
    .help("a renaming of that dependency went wrong; leave it out of the repair, as with auditwheel --exclude");
    Some(finding)
}

/// auditwheel and maturin rename what they bundle to `libNAME-HASH.so`.
fn bundled_driver(file: &Library) -> Option<Diagnostic> {
    let (soname, driver) = file.dynamic.needed.iter().find_map(|soname| {
        let driver = ["libcuda", "libnvidia-ml"].into_iter().find(|driver| {
            let hash =
                soname.strip_prefix(driver.as_bytes()).and_then(|rest| rest.strip_prefix(b"-")?.strip_suffix(b".so.1"));
            hash.is_some_and(|hash| hash.len() == 8 && hash.iter().all(u8::is_ascii_hexdigit))
        });
        Some((soname, driver?))
    })?;
    let finding =
        Diagnostic::error(format!("{} loads a bundled copy of the driver, {}", file.label(), show(os(soname))))
            .detail("it works only with the very kernel module that it came with, and a stub with none")
            .help(format!("repair the wheel with --exclude {driver}.so.1"));
    Some(finding)
}

/// A fault only where the file is sure to be opened by a glibc that refuses it.
fn executable_stack(file: &Library, loaded: &Loaded) -> Option<Diagnostic> {
    let stack = tables::segments(file.elf).iter().find(|segment| segment.p_type.get(LE) == PT_GNU_STACK)?;
    let root = loaded.process.libraries[0].elf;
    if stack.p_flags.get(LE) & PF_X == 0 || tables::is_program(root) {
        return None;
    }
    let c_library = loaded.scope().find(|it| it.soname() == b"libc.so.6" && !loaded.opener.is_substitute(it));
    let glibc = c_library.and_then(|it| tables::versions_defined(it.elf).into_iter().filter_map(glibc_release).max());
    let message = format!("{} asks for an executable stack, so glibc 2.41 and later refuse to dlopen it", file.label());
    let finding =
        if glibc >= Some(KEEPS_STACK) && is_extension(root) { Diagnostic::error(message) } else { says(message) };
    Some(finding.help("link it with -Wl,-z,noexecstack"))
}
