//! Making a fatbin smaller: leaving images out, editing their code, and compressing them.

mod code;
mod unread;

use super::fatbin::{Compression, Entry, Fatbin, Image, Kind, Packing};
use super::symbols::Names;
use crate::base::settings::{Removal, Removals, Settings};
use crate::base::{Arch, Suffix};
use anyhow::Result;
use code::Edit;
use std::borrow::Cow;

/// NVIDIA compresses harder than cudald has time for. Tables of less than this share of an entry do not make up for that.
const LEAST_SHARE: u64 = 32;

/// What the user wants done to device code.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Policy {
    pub compress: bool,
    /// The GPUs to keep code for; all if empty.
    pub gpus: Vec<Arch>,
    pub remove: Removals,
}

/// What only the files around a fatbin show.
#[derive(Clone, Debug, Default, Hash)]
pub(crate) struct Surroundings {
    /// The variables that host code registers and never uses.
    pub unused_by_host: Names,
    /// The architectures for which the modules' device links have cubins.
    pub linked_for: Vec<Arch>,
    /// The kernels that another file keeps.
    pub folded: Names,
}

/// Whether a fatbin is loaded as it is, or goes into a device link.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    Finished,
    Module,
}

/// An entry that stays, whole or in part.
pub(crate) struct Kept<'a> {
    pub entry: Entry<'a>,
    /// For each of its images; `None` for one that goes.
    edits: Vec<Option<Edit>>,
    compress: bool,
}

/// The closest image of one kind, of those that are `usable`.
fn closest(fatbin: &Fatbin, kind: Kind, usable: impl Fn(&Image) -> bool) -> Option<(Kind, Arch)> {
    fatbin.images.iter().filter(|image| image.kind == kind && usable(image)).map(|image| (kind, image.arch)).max()
}

/// What the driver loads of `fatbin` on `gpu`: machine code, or else PTX or Tile IR.
pub(crate) fn loaded_on(fatbin: &Fatbin, gpu: Arch) -> Option<(Kind, Arch)> {
    [Kind::Sass, Kind::Ptx, Kind::Tile].into_iter().find_map(|kind| closest(fatbin, kind, |image| image.runs_on(gpu)))
}

/// The architectures for which each of the device links has a cubin.
pub(crate) fn linked_by_all(links: impl IntoIterator<Item = Vec<Arch>>) -> Vec<Arch> {
    let common = |all: Vec<Arch>, next: Vec<Arch>| all.into_iter().filter(|arch| next.contains(arch)).collect();
    links.into_iter().reduce(common).unwrap_or_default()
}

impl Policy {
    pub(crate) fn of(settings: &Settings) -> Self {
        Self { compress: settings.compress, gpus: settings.gpus.clone(), remove: settings.remove.clone() }
    }

    pub(crate) fn removes(&self, removal: Removal) -> bool {
        self.remove.contains(&removal)
    }

    /// The entries of `fatbin` that stay.
    pub(crate) fn kept<'a>(&self, fatbin: &Fatbin<'a>, role: Role, around: &Surroundings) -> Result<Vec<Kept<'a>>> {
        let entries = fatbin.entries()?;
        let mut edits = self.edits(fatbin, role, around)?.into_iter();
        let keep = |entry: Entry<'a>| {
            let mut edits: Vec<_> = edits.by_ref().take(entry.images.len()).collect();
            if edits.iter().all(Option::is_none) {
                return None;
            }
            if !entry.is_rewritable() {
                edits.fill(Some(Edit::default()));
            }
            let compress = self.compress && entry.compression() == Compression::None && entry.is_rewritable();
            Some(Kept { entry, edits, compress })
        };
        Ok(entries.into_iter().filter_map(keep).collect())
    }

    /// Whether it may change `fatbin`. Code is not decompressed to find out.
    pub(crate) fn may_change(&self, fatbin: &Fatbin, role: Role, around: &Surroundings) -> bool {
        let Ok(entries) = fatbin.entries() else { return false };
        let may_edit = self.removes(Removal::Debug) && !fatbin.images.is_empty()
            || self.removes(Removal::Unused)
                && role == Role::Finished
                && (!around.unused_by_host.is_empty()
                    || fatbin.images.iter().any(|it| it.arch.suffix == Suffix::Exact));
        may_edit
            || self.chosen(fatbin, role, around).contains(&false)
            || self.compress && entries.iter().any(|it| it.compression() == Compression::None && it.is_rewritable())
    }

    /// Whether each image is one that a wanted GPU may load. LTO IR is, since libraries such as cuFFT link it at run time.
    fn chosen(&self, fatbin: &Fatbin, role: Role, around: &Surroundings) -> Vec<bool> {
        // The driver reads a module only on a GPU for which its device link has no cubin.
        let linked_for = if role == Role::Module { &around.linked_for[..] } else { &[] };
        let is_linked = |gpu: Arch| linked_for.iter().any(|arch| arch.runs_on(gpu, false));
        let wanted_by = |&gpu: &Arch| {
            // Orin's newer drivers may load older releases' code too, so that is better than none.
            let last_resort = || closest(fatbin, Kind::Sass, |image| image.arch.runs_on_newer_orin(gpu));
            [loaded_on(fatbin, gpu).or_else(last_resort), closest(fatbin, Kind::Lto, |image| image.runs_on(gpu))]
        };
        let wanted: Vec<_> = self.gpus.iter().filter(|&&gpu| !is_linked(gpu)).flat_map(wanted_by).flatten().collect();
        let is_superseded = |image: &Image| {
            let covers = |arch: &Arch| arch.number == image.arch.number && arch.suffix <= image.arch.suffix;
            self.removes(Removal::Unused) && image.kind == Kind::Sass && linked_for.iter().any(covers)
        };
        let is_wanted = |image: &Image| self.gpus.is_empty() || wanted.contains(&(image.kind, image.arch));
        fatbin.images.iter().map(|image| is_wanted(image) && !is_superseded(image)).collect()
    }

    /// For each image, what goes from its code; `None` if all of it goes.
    fn edits(&self, fatbin: &Fatbin, role: Role, around: &Surroundings) -> Result<Vec<Option<Edit>>> {
        let images = &fatbin.images;
        let mut edits: Vec<_> =
            self.chosen(fatbin, role, around).into_iter().map(|it| it.then(Edit::default)).collect();
        if self.removes(Removal::Unused) && role == Role::Finished && edits.iter().any(Option::is_some) {
            for (index, image) in images.iter().enumerate().filter(|(_, image)| image.arch.suffix == Suffix::Exact) {
                if let Some(twin) = plain_twin(images, image)
                    && edits[index].is_some()
                    && edits[twin].is_some()
                    && code::is_same(image, &images[twin])?
                {
                    edits[index] = None;
                }
            }
            for ((image, edit), unread) in
                images.iter().zip(&mut edits).zip(unread::tables(images, &around.unused_by_host)?)
            {
                let is_worthwhile =
                    image.compression == Compression::None || unread.bytes >= image.size as u64 / LEAST_SHARE;
                if let Some(edit) = edit
                    && is_worthwhile
                {
                    edit.tables = unread.names;
                }
            }
        }
        for (_, edit) in images.iter().zip(&mut edits).filter(|(image, _)| super::fold::is_editable(image)) {
            if let Some(edit) = edit {
                edit.kernels = around.folded.clone();
            }
        }
        if self.removes(Removal::Debug) {
            for (image, edit) in images.iter().zip(&mut edits).filter(|(image, _)| image.kind.is_readable()) {
                if let Some(edit) = edit {
                    edit.debug = code::has_debug(image, &image.code()?);
                }
            }
        }
        Ok(edits)
    }
}

/// The one image that is for the same GPU as `image`, without its suffix.
fn plain_twin(images: &[Image], image: &Image) -> Option<usize> {
    let plain = (image.kind, Arch::plain(image.arch.number));
    let twins: Vec<_> = (0..images.len()).filter(|&index| (images[index].kind, images[index].arch) == plain).collect();
    match twins[..] {
        [twin] if image.kind.is_readable() => Some(twin),
        _ => None,
    }
}

impl<'a> Kept<'a> {
    pub(crate) fn is_changed(&self) -> bool {
        self.compress || self.edits.iter().any(|edit| edit.as_ref().is_none_or(|edit| !edit.is_empty()))
    }

    /// Its header and payload in the smaller fatbin.
    pub(crate) fn bytes(&self) -> Result<Cow<'a, [u8]>> {
        let entry = &self.entry;
        if !self.is_changed() {
            return Ok(entry.bytes.into());
        }
        if self.compress {
            return Ok(self.packed(Packing::quick(entry.best_compression()))?.into());
        }
        let [usual, highest] = Packing::again(entry.compression());
        let new = self.packed(usual)?;
        Ok(if new.len() < entry.bytes.len() {
            new.into()
        } else if self.edits.iter().all(|edit| edit.as_ref().is_some_and(|edit| !edit.debug)) {
            // Tables and kernels go only to save space.
            entry.bytes.into()
        } else {
            self.packed(highest)?.into()
        })
    }

    fn packed(&self, packing: Packing) -> Result<Vec<u8>> {
        let (mut edits, mut failure) = (self.edits.iter(), None);
        let new = self.entry.rewritten(packing, |image, code| match edits.next()?.as_ref()? {
            edit if edit.is_empty() => Some(code.into()),
            edit => edit.apply(image, code).map_err(|error| failure = Some(error)).ok().map(Cow::Owned),
        });
        failure.map_or(new, Err)
    }
}
