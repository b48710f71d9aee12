//! An inline function or template that launches a kernel is a weak symbol. The loader binds every
//! library to the first copy, which launches the kernel as that library compiled it.

use crate::base::text::{brief_list, demangle, list};
use crate::base::{Arch, Diagnostic, Severity};
use crate::device::fatbin::Fatbin;
use crate::device::libraries;
use crate::device::module::{LINKED_CODE, fatbins_in, unknown_code};
use crate::device::symbols::{DeviceSymbols, Names};
use crate::formats::calls::Callee;
use crate::formats::tables;
use crate::resolve::{Library, Process};
use foldhash::HashSet;
use std::collections::BTreeSet;

/// An image that is larger is taken to hold kernels. nvcc's empty device links are smaller.
const EMPTY_IMAGE: usize = 2_000;

/// Which pairs of libraries are looked into.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Scope {
    /// The first has code for no GPU of the second. A glance rules that out for nearly all pairs.
    NoCommonGpu,
    AnyGpuLost,
}

fn kernels(fatbin: &Fatbin) -> Names {
    fatbin.smallest_readable().map(DeviceSymbols::kernels_of).unwrap_or_default()
}

fn fatbins<'a>(library: &Library<'a>) -> impl Iterator<Item = Fatbin<'a>> + use<'a> {
    let is_large = |fatbin: &Fatbin| fatbin.smallest_readable().is_some_and(|image| image.size > EMPTY_IMAGE);
    fatbins_in(library.elf, LINKED_CODE).filter(move |fatbin| is_large(fatbin) || !kernels(fatbin).is_empty())
}

fn archs<'a>(library: &Library<'a>) -> impl Iterator<Item = Arch> + use<'a> {
    fatbins(library).flat_map(|fatbin| fatbin.images).map(|image| Arch::plain(image.arch.number))
}

fn serves(library: &Library, gpu: Arch) -> bool {
    fatbins(library).flat_map(|fatbin| fatbin.images).any(|image| image.runs_on(gpu))
}

/// One finding for each pair of libraries in which the first takes launches that it has no code for.
pub(super) fn interposed(process: &Process, scope: Scope) -> Vec<Diagnostic> {
    let has_own_code = |(_, library): &(usize, &Library)| {
        libraries::of_file(&library.file.path).is_none() && library.elf.section(LINKED_CODE).is_some()
    };
    let with_code: Vec<_> = process.libraries.iter().enumerate().filter(has_own_code).collect();
    let pairs = with_code.iter().flat_map(|first| with_code.iter().map(move |second| (first, second)));
    let findings = pairs.filter(|(first, second)| first.0 < second.0).filter_map(|(&(place, first), &(_, second))| {
        if scope == Scope::NoCommonGpu && serves(first, archs(second).next()?) {
            return None;
        }
        let (kept, lost): (Vec<_>, Vec<_>) =
            BTreeSet::from_iter(archs(second)).into_iter().partition(|&gpu| serves(first, gpu));
        if lost.is_empty() || scope == Scope::NoCommonGpu && !kept.is_empty() || unknown_code(first.elf).is_some() {
            return None;
        }
        let names = launchers(first, second, &process.libraries[..place]);
        let (first, second, count) = (first.label(), second.label(), names.len());
        let message = format!("{second} uses the copy in {first} of {}", brief_list(names.into_iter().map(demangle)));
        let finding = Diagnostic::new(if kept.is_empty() { Severity::Warning } else { Severity::Note }, message)
            .detail(format!("{first} has no code for {}, where those launches fail with `no kernel image`", list(lost)))
            .help(format!("link {second} with -Wl,-Bsymbolic-functions, or give those functions hidden visibility"));
        (count > 0).then_some(finding)
    });
    findings.collect()
}

/// The kernels and launchers that both define, and for which `second` gets those of `first`.
fn launchers<'a>(first: &Library<'a>, second: &Library<'a>, earlier: &[Library<'a>]) -> BTreeSet<&'a [u8]> {
    let exports =
        |library: &Library<'a>| library.elf.symbols().filter(|symbol| symbol.is_defined() && symbol.is_function());
    let bound: HashSet<_> = tables::imports(second.elf).map(|import| import.name).collect();
    let own: HashSet<_> = exports(second).map(|symbol| symbol.name).filter(|name| bound.contains(name)).collect();
    let mut taken: HashSet<_> = exports(first).map(|symbol| symbol.name).filter(|name| own.contains(name)).collect();
    for symbol in earlier.iter().flat_map(exports) {
        taken.remove(symbol.name);
    }
    if taken.is_empty() {
        return BTreeSet::new();
    }
    // A kernel that matters is in both, so the smaller one is enough to decompress.
    let code_size = |library: &Library| library.elf.section(LINKED_CODE).map_or(0, |section| section.data.len());
    let smaller = if code_size(first) < code_size(second) { first } else { second };
    let in_device_code: Names = fatbins(smaller).flat_map(|fatbin| kernels(&fatbin)).collect();
    let launch = Callee::named(first.elf, b"__cudaPushCallConfiguration");
    let functions = tables::definitions(first.elf).filter(|function| taken.contains(function.name));
    let launching = functions.filter(|function| {
        in_device_code.contains(function.name) || launch.as_ref().is_some_and(|launch| launch.is_called_by(function))
    });
    // CUB asks for the attributes of this kernel, and never launches it.
    let is_probe = |name: &[u8]| memchr::memmem::find(name, b"11EmptyKernel").is_some();
    launching.map(|function| function.name).filter(|name| !is_probe(name)).collect()
}

#[cfg(test)]
mod tests {
    use super::super::RULE;
    use crate::facts::fake::{Binary, FakeMachine};

    fn said(first: &[u32], second: &[u32]) -> String {
        let library =
            |archs, soname| Binary::whole_program(archs, ".weak .entry each(\n").into_shared(soname).defines("each");
        let machine = FakeMachine::default()
            .file("lib1.so", library(first, "lib1.so"))
            .file("lib2.so", library(second, "lib2.so").needs("each"));
        machine.reviewed(RULE.review, "lib1.so lib2.so")
    }

    #[test]
    fn a_link_is_warned_only_if_the_first_copy_serves_none_of_the_seconds_gpus() {
        assert!(said(&[90], &[80]).contains("lib2.so uses the copy in lib1.so of each"));
        assert_eq!(said(&[80], &[90]), "");
        assert_eq!(said(&[90], &[80, 90]), "");
    }
}
