//! The closed set of changes that a repair may make to a line.
//!
//! A rule cannot edit arguments. It chooses among the constructors of [`Change`], each of which has
//! the duty of its [`Kind`]. The planner asks [`Duties::check`] after every repair, and makes none
//! that breaks a duty.

mod device_links;
mod duties;
mod exports;
mod layout;
mod libraries;
mod objects;
mod options;
mod removal;
mod run_path;

pub(crate) use device_links::front;
pub(crate) use duties::{Duties, forced_loss_of_properties};
pub(crate) use layout::{device_code_script, is_laid_out};
pub(crate) use libraries::Keep;
pub(crate) use run_path::RunPath;

use super::Artifact;
use crate::base::text::prefixed;
use crate::device::traits::Trait;
use crate::formats::Source;
use crate::resolve::Resolution;
use std::ffi::OsString;
use std::ops::Range;
use std::path::PathBuf;

/// What a change does, and so which duty it has. A new kind needs a duty of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Kind {
    /// The object has the link's hardening, and defines nothing that the user defines.
    AddObject,
    /// Every kernel keeps every architecture that it can be linked for.
    AddDeviceLink,
    /// A replaced device link's kernels are out of date, or for GPUs that the user's settings leave out.
    DiscardKernels,
    /// Adds, moves or keeps a library. No bound symbol binds elsewhere, except those being mended.
    PlaceLibrary,
    /// Uses another file for a named library. It has the same soname, or the name was not found.
    SwapLibrary,
    /// All that the input defined is still defined, once.
    RemoveInput,
    /// Adds or respells an option. Every other option keeps its meaning.
    SetOption,
    /// The loader finds all that it found before.
    AddRunPath,
    /// The entry holds a stub of NVIDIA's that would load, and without it the loader finds the real library.
    RemoveRunPath,
    /// The copy of an input differs only in what the rule names.
    Copy,
    /// A copy in which the weak definitions that are being mended are references.
    Undefine,
    /// A copy that lacks the device code which the user's settings leave out.
    Shrink,
    /// RELRO, `-z now` and the permissions of segments stay as asked.
    Layout,
}

impl Kind {
    /// What the output may lose through a change of this kind.
    fn changes(self) -> &'static [Trait] {
        match self {
            Self::RemoveRunPath => &[Trait::RunPath],
            Self::DiscardKernels => &[Trait::Kernels],
            Self::Undefine => &[Trait::Exports],
            Self::Shrink => &[Trait::Kernels, Trait::Modules],
            Self::AddObject
            | Self::AddDeviceLink
            | Self::PlaceLibrary
            | Self::SwapLibrary
            | Self::RemoveInput
            | Self::SetOption
            | Self::AddRunPath
            | Self::Copy
            | Self::Layout => &[],
        }
    }
}

/// One change to a line.
pub(crate) struct Change<'a> {
    edits: Vec<Edit<'a>>,
    duties: Duties<'a>,
}

/// The harm that a change would do. The text completes "it would …".
#[derive(Clone, Debug)]
pub(crate) struct Breach(String);

/// Replaces some arguments, or with an empty range inserts before one.
struct Edit<'a> {
    range: Range<usize>,
    with: Vec<Arg<'a>>,
}

enum Arg<'a> {
    Text(OsString),
    /// The path of a file that cudald makes.
    Made(Artifact<'a>),
}

/// The new words for ranges of a line.
pub(crate) type Splices = Vec<(Range<usize>, Vec<OsString>)>;

impl<'a> Change<'a> {
    fn new(kind: Kind, edits: Vec<Edit<'a>>) -> Self {
        Self { edits, duties: Duties::of(kind) }
    }

    fn insert(kind: Kind, at: usize, with: Vec<Arg<'a>>) -> Self {
        Self::new(kind, vec![Edit { range: at..at, with }])
    }

    /// A change that is known to break its duty.
    fn breaking(kind: Kind, harm: String) -> Self {
        let mut change = Self::new(kind, Vec::new());
        change.duties.breach = Some(Breach(harm));
        change
    }

    /// Lets the symbols of `inputs` come from other files. A whole archive stands for its members.
    fn replacing(mut self, inputs: impl IntoIterator<Item = Source<'a>>) -> Self {
        self.duties.replaced.extend(inputs.into_iter().map(|input| input.place()));
        self
    }

    /// Names the symbols that are meant to bind elsewhere.
    fn mending(mut self, symbols: impl IntoIterator<Item = &'a [u8]>) -> Self {
        self.duties.mended.extend(symbols);
        self
    }

    /// Turns the changes of one repair into words. `place` gives each artifact its path.
    pub(crate) fn spell<E>(
        changes: Vec<Self>,
        mut place: impl FnMut(Artifact<'a>) -> Result<PathBuf, E>,
    ) -> Result<(Splices, Duties<'a>), E> {
        let (mut splices, mut duties) = (Splices::new(), Duties::default());
        for change in changes {
            duties.join(change.duties);
            for edit in change.edits {
                let words = edit.with.into_iter().map(|arg| match arg {
                    Arg::Text(text) => Ok(text),
                    Arg::Made(artifact) => Ok(prefixed(artifact.prefix, place(artifact)?)),
                });
                splices.push((edit.range, words.collect::<Result<_, E>>()?));
            }
        }
        Ok((splices, duties))
    }

    /// The link as it would be after this change. `None` if that takes an artifact, or is past a limit.
    pub(crate) fn preview(&self, link: &Resolution<'a>) -> Option<Resolution<'a>> {
        let mut edits: Vec<_> = self.edits.iter().collect();
        edits.sort_by_key(|edit| (edit.range.start, edit.range.end));
        let mut args = link.line.args.clone();
        for edit in edits.into_iter().rev() {
            let words = edit.with.iter().map(|arg| if let Arg::Text(text) = arg { Some(text.clone()) } else { None });
            args.splice(edit.range.clone(), words.collect::<Option<Vec<_>>>()?);
        }
        link.with_args(args).ok()
    }

    /// The harm that the planner would find, for a rule that can still choose otherwise.
    pub(crate) fn harm(&self, link: &Resolution<'a>) -> Option<Breach> {
        self.duties.breach.clone().or_else(|| self.duties.check(link, &self.preview(link)?).err())
    }
}

impl std::fmt::Display for Breach {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.0)
    }
}

fn texts<'a>(words: impl IntoIterator<Item = impl Into<OsString>>) -> Vec<Arg<'a>> {
    words.into_iter().map(|word| Arg::Text(word.into())).collect()
}

/// `args`, read under `flags` and leaving the state as it was.
fn under<'a>(flags: &[&str], args: Vec<Arg<'a>>) -> Vec<Arg<'a>> {
    if flags.is_empty() {
        return args;
    }
    [texts(["--push-state"]), texts(flags), args, texts(["--pop-state"])].into_iter().flatten().collect()
}
