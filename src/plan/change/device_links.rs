//! Adding device links.

use super::{Arg, Change, Kind};
use crate::device::module::MODULE_IDS;
use crate::formats::{Contents, File};
use crate::plan::{Artifact, DeviceJob};
use crate::resolve::Resolution;

/// The entry before which a device link stands. GNU ld and gold need it before the archives that hold its modules.
pub(crate) fn front(link: &Resolution) -> usize {
    let is_plain = |file: &File| matches!(file.contents(), Contents::Object(elf) if elf.section(MODULE_IDS).is_none());
    link.inputs.files.iter().find(|input| input.lazy || !is_plain(input.file)).map_or(0, |input| input.entry)
}

impl<'a> Change<'a> {
    /// Links the result of each of `jobs`, at the [`front`].
    pub(crate) fn add_device_links(link: &Resolution, jobs: Vec<DeviceJob<'a>>) -> Self {
        let objects = jobs.into_iter().map(|job| Arg::Made(Artifact::device_link(job)));
        Self::insert(Kind::AddDeviceLink, link.line.before(front(link)).0, objects.collect())
    }

    /// Lets new device links do without code that the replaced ones had.
    pub(crate) fn discard_kernels() -> Self {
        Self::new(Kind::DiscardKernels, Vec::new())
    }
}
