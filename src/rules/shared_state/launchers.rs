//! An inline function or template that launches a kernel is a weak symbol. The loader binds every
//! library to the first copy, which launches the kernel as that library compiled it.

use crate::base::text::{brief_list, demangle, list};
use crate::base::{Arch, Diagnostic, Severity};
use crate::device::CUB_PROBE;
use crate::device::fatbin::{Fatbin, Image, Kind};
use crate::device::libraries;
use crate::device::module::{LINKED_CODE, fatbins_in, unknown_code};
use crate::device::symbols::{DeviceSymbols, Names};
use crate::formats::calls::Callee;
use crate::formats::tables::{self, Definition};
use crate::resolve::{Library, Process};
use foldhash::{HashMap, HashSet};
use std::cell::OnceCell;
use std::collections::{BTreeMap, BTreeSet};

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

/// One image for each architecture and kind, with whether it is machine code.
type Code<'a> = BTreeMap<(Arch, bool), Image<'a>>;

fn code_of<'a>(fatbins: impl Iterator<Item = Fatbin<'a>>) -> Code<'a> {
    fatbins.flat_map(|fatbin| fatbin.images).map(|image| ((image.arch, image.kind == Kind::Sass), image)).collect()
}

fn gpus(code: &Code) -> BTreeSet<Arch> {
    code.keys().map(|(arch, _)| Arch::plain(arch.number)).collect()
}

fn serves(code: &Code, gpu: Arch) -> bool {
    code.values().any(|image| image.runs_on(gpu))
}

/// A library with device code of its own. Each thing about it is read once, and only if asked for.
struct Holder<'p, 'a> {
    library: &'p Library<'a>,
    code: OnceCell<Code<'a>>,
    kernels: OnceCell<Names>,
    functions: OnceCell<HashMap<&'a [u8], Definition<'a>>>,
    launch: OnceCell<Option<Callee<'a>>>,
}

impl<'p, 'a> Holder<'p, 'a> {
    fn of(library: &'p Library<'a>) -> Option<Self> {
        let (code, kernels, functions, launch) = Default::default();
        let has_own_code =
            libraries::of_file(&library.file.path).is_none() && library.elf.section(LINKED_CODE).is_some();
        has_own_code.then_some(Self { library, code, kernels, functions, launch })
    }

    fn code(&self) -> &Code<'a> {
        self.code.get_or_init(|| code_of(fatbins(self.library)))
    }

    fn has_kernel(&self, name: &[u8]) -> bool {
        self.kernels.get_or_init(|| fatbins(self.library).flat_map(|fatbin| kernels(&fatbin)).collect()).contains(name)
    }

    fn launches_in(&self, function: &[u8]) -> bool {
        let elf = self.library.elf;
        let Some(launch) = self.launch.get_or_init(|| Callee::named(elf, b"__cudaPushCallConfiguration")) else {
            return false;
        };
        let functions = self.functions.get_or_init(|| tables::definitions(elf).map(|it| (it.name, it)).collect());
        functions.get(function).is_some_and(|function| launch.is_called_by(function))
    }
}

/// One finding for each pair of libraries in which the first takes launches that it has no code for.
pub(super) fn interposed(process: &Process, scope: Scope) -> Vec<Diagnostic> {
    let holders: Vec<_> = process.libraries.iter().map(Holder::of).collect();
    if holders.iter().flatten().count() < 2 || scope == Scope::NoCommonGpu && share_gpus(&holders) {
        return Vec::new();
    }
    let findings = borrowed_functions(process).into_iter().filter_map(|((first, second), names)| {
        describe(holders[first].as_ref()?, holders[second].as_ref()?, names, scope)
    });
    findings.collect()
}

/// Whether the first fatbin of each library serves a GPU of each later one. Few of those differ in their architectures.
fn share_gpus(holders: &[Option<Holder>]) -> bool {
    let mut earlier = BTreeMap::new();
    for code in
        holders.iter().flatten().map(|holder| code_of(fatbins(holder.library).take(1))).filter(|code| !code.is_empty())
    {
        if !earlier.values().all(|other| gpus(&code).into_iter().any(|gpu| serves(other, gpu))) {
            return false;
        }
        earlier.insert(Vec::from_iter(code.keys().copied()), code);
    }
    true
}

/// For each pair of libraries, the functions that both define, and for which the second gets those of the first.
fn borrowed_functions<'a>(process: &Process<'a>) -> BTreeMap<(usize, usize), BTreeSet<&'a [u8]>> {
    let (mut providers, mut borrowed) = (HashMap::default(), BTreeMap::<_, BTreeSet<_>>::new());
    for (index, library) in process.libraries.iter().enumerate() {
        let bound: HashSet<_> = tables::imports(library.elf).map(|import| import.name).collect();
        for symbol in library.elf.symbols().filter(|symbol| symbol.is_defined() && symbol.is_function()) {
            let provider = *providers.entry(symbol.name).or_insert(index);
            if provider != index && bound.contains(symbol.name) {
                borrowed.entry((provider, index)).or_default().insert(symbol.name);
            }
        }
    }
    borrowed
}

fn describe(first: &Holder, second: &Holder, mut names: BTreeSet<&[u8]>, scope: Scope) -> Option<Diagnostic> {
    let (kept, lost): (Vec<_>, Vec<_>) = gpus(second.code()).into_iter().partition(|&gpu| serves(first.code(), gpu));
    if lost.is_empty() || scope == Scope::NoCommonGpu && !kept.is_empty() {
        return None;
    }
    // A kernel that matters is in both, so the smaller one is enough to decompress.
    let code_size = |holder: &Holder| holder.library.elf.section(LINKED_CODE).map_or(0, |section| section.data.len());
    let is_kernel =
        |name| if code_size(first) < code_size(second) { first.has_kernel(name) } else { second.has_kernel(name) };
    // CUB asks for the attributes of this kernel, and never launches it.
    let is_probe = |name: &[u8]| memchr::memmem::find(name, CUB_PROBE).is_some();
    names.retain(|name| !is_probe(name) && (is_kernel(name) || first.launches_in(name)));
    if names.is_empty() || unknown_code(first.library.elf).is_some() {
        return None;
    }
    let (first, second) = (first.library.label(), second.library.label());
    let message = format!("{second} uses the copy in {first} of {}", brief_list(names.into_iter().map(demangle)));
    let finding = Diagnostic::new(if kept.is_empty() { Severity::Warning } else { Severity::Note }, message)
        .detail(format!("{first} has no code for {}, where those launches fail with `no kernel image`", list(lost)))
        .help(format!("link {second} with -Wl,-Bsymbolic-functions, or give those functions hidden visibility"));
    Some(finding)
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
