//! What a file must not lose when cudald mends or shrinks it, and the comparison that finds a loss.
//!
//! A gain is never a loss: a mended link may define more, need more libraries and hold more code.

mod hardening;
mod kernels;
mod loading;

use crate::formats::Elf;
use std::fmt;

/// A kind of loss. A change that is made on purpose excuses its kinds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trait {
    /// The kernels that the driver can load, by architecture.
    Kernels,
    /// The same in modules, which a later device link reads.
    Modules,
    /// The processor, the type of the file, its soname and its interpreter.
    Identity,
    /// Exported symbols and their versions.
    Exports,
    /// Needed libraries.
    Libraries,
    /// The order in which the loader searches those for a symbol.
    LibraryOrder,
    /// The directories of the run path, their order, and whether it is an RPATH or a RUNPATH.
    RunPath,
    /// The GNU properties that every input must have: IBT, SHSTK, BTI, PAC and GCS.
    Properties,
    /// The sections that the loader makes read-only.
    Relro,
    /// `-z now`, and the other flags for the loader.
    LoaderFlags,
    /// The stack's permissions and size.
    Stack,
    /// The permissions and the alignment of segments.
    Segments,
    /// Signs of sanitizers, CFI, stack protection, fortification and profiling.
    Instrumentation,
}

/// Something that one file has and another lacks. It completes "the output would lose …".
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Loss {
    pub kind: Trait,
    pub what: String,
}

impl fmt::Display for Loss {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.what)
    }
}

/// The traits of a program, a shared library or an object. Each is read only when it is compared.
#[derive(Clone, Copy)]
pub struct Traits<'a>(Elf<'a>);

/// Names what the first file has and the second lacks.
type Comparison = fn(Elf, Elf) -> Vec<String>;

const COMPARISONS: [(Trait, Comparison); 13] = [
    (Trait::Kernels, kernels::finished),
    (Trait::Modules, kernels::relocatable),
    (Trait::Identity, loading::identity),
    (Trait::Exports, loading::exports),
    (Trait::Libraries, loading::libraries),
    (Trait::LibraryOrder, loading::library_order),
    (Trait::RunPath, loading::run_path),
    (Trait::Properties, hardening::properties),
    (Trait::Relro, hardening::relro),
    (Trait::LoaderFlags, loading::flags),
    (Trait::Stack, hardening::stack),
    (Trait::Segments, hardening::permissions),
    (Trait::Instrumentation, hardening::instrumentation),
];

impl<'a> Traits<'a> {
    /// `None` unless `file` is a 64-bit ELF file.
    pub fn of(file: &'a [u8]) -> Option<Self> {
        Elf::parse(file).map(Self)
    }

    /// What this file has and `other` lacks, apart from the `excused` kinds.
    pub fn lost_in(&self, other: &Traits, excused: &[Trait]) -> Vec<Loss> {
        let wanted = COMPARISONS.iter().filter(|(kind, _)| !excused.contains(kind));
        wanted
            .flat_map(|&(kind, lost)| lost(self.0, other.0).into_iter().map(move |what| Loss { kind, what }))
            .collect()
    }
}
