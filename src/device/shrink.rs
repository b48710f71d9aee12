//! Making fatbins smaller: leaving out images, and compressing the rest.

use super::fatbin::{Compression, Entry, Fatbin, Image, Kind, Packing, Unknown};
use crate::base::Arch;
use anyhow::Result;
use std::borrow::Cow;

/// What to do with the fatbins of a link.
#[derive(Clone, Debug, Default, Hash)]
pub(crate) struct Policy {
    pub compress: bool,
    /// The GPUs to keep code for; all if empty.
    pub gpus: Vec<Arch>,
}

/// An entry that stays, whole or in part.
pub(crate) struct Kept<'a> {
    pub entry: Entry<'a>,
    /// The images of a concatenated entry that go.
    dropped: Vec<(Kind, Arch)>,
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

impl Policy {
    /// The entries of `fatbin` that stay. LTO IR does, since libraries such as cuFFT link it at run time.
    pub(crate) fn kept<'a>(&self, fatbin: &Fatbin<'a>) -> Result<Vec<Kept<'a>>, Unknown> {
        let wanted_by = |&gpu: &Arch| {
            // Orin's newer drivers may load older releases' code too, so that is better than none.
            let last_resort = || closest(fatbin, Kind::Sass, |image| image.arch.runs_on_newer_orin(gpu));
            [loaded_on(fatbin, gpu).or_else(last_resort), closest(fatbin, Kind::Lto, |image| image.runs_on(gpu))]
        };
        let wanted: Vec<_> = self.gpus.iter().flat_map(wanted_by).flatten().collect();
        let keep = |entry: Entry<'a>| {
            let images = entry.images.iter().map(|image| (image.kind, image.arch));
            let mut dropped: Vec<_> = images.filter(|image| !self.gpus.is_empty() && !wanted.contains(image)).collect();
            if dropped.len() == entry.images.len() {
                return None;
            }
            if !entry.is_rewritable() {
                dropped.clear();
            }
            let compress = self.compress && entry.compression() == Compression::None && entry.is_rewritable();
            Some(Kept { entry, dropped, compress })
        };
        Ok(fatbin.entries()?.into_iter().filter_map(keep).collect())
    }

    /// Whether it would change `fatbin`.
    pub(crate) fn changes(&self, fatbin: &Fatbin) -> bool {
        let images = |kept: &[Kept]| kept.iter().map(|kept| kept.entry.images.len()).sum::<usize>();
        self.kept(fatbin).is_ok_and(|kept| images(&kept) < fatbin.images.len() || kept.iter().any(Kept::is_changed))
    }
}

impl<'a> Kept<'a> {
    pub(crate) fn is_changed(&self) -> bool {
        self.compress || !self.dropped.is_empty()
    }

    /// Its header and payload in the smaller fatbin.
    pub(crate) fn bytes(&self) -> Result<Cow<'a, [u8]>> {
        let Self { entry, dropped, compress } = self;
        if !self.is_changed() {
            return Ok(entry.bytes.into());
        }
        let packing = Packing::quick(if *compress { entry.best_compression() } else { entry.compression() });
        let stays = |image: &Image| !dropped.contains(&(image.kind, image.arch));
        Ok(entry.rewritten(packing, |image, code| stays(image).then_some(code.into()))?.into())
    }
}
