//! The tables of a fatbin that no device code reads. Every image is a witness, and one reader is enough.

use crate::base::text::words;
use crate::device::cubin::{Cubin, Use};
use crate::device::fatbin::{Image, Kind};
use crate::device::ptx;
use crate::device::symbols::Names;
use anyhow::Result;
use std::collections::BTreeMap;

/// The tables that can go from one image.
#[derive(Clone, Default)]
pub(super) struct Unread {
    pub names: Names,
    pub bytes: u64,
}

/// Those of the `candidates` for each of `images`, which are all that a finished fatbin has.
pub(super) fn tables(images: &[Image], candidates: &Names) -> Result<Vec<Unread>> {
    let mut uses = vec![BTreeMap::new(); images.len()];
    let mut order: Vec<_> = (0..images.len()).filter(|&index| images[index].kind.is_readable()).collect();
    order.sort_by_key(|&index| (images[index].kind, images[index].size));
    // Code that cannot be read may be linked to the rest at run time.
    if order.len() == images.len() && !candidates.is_empty() {
        for index in order {
            let (image, code) = (&images[index], images[index].code()?);
            uses[index] = match image.kind {
                Kind::Ptx => uses_in_ptx(&code, candidates)?,
                _ => Cubin::parse(&code).map(|cubin| cubin.table_uses(image.arch, candidates)).unwrap_or_default(),
            };
            // Most fatbins have no table, and one image shows that.
            if uses.iter().all(BTreeMap::is_empty) {
                break;
            }
        }
    }
    let is_read = |name| uses.iter().any(|image| matches!(image.get(name), Some((Use::Read, _))));
    let unread = uses.iter().map(|image| {
        let unread = || image.iter().filter(|&(name, &(found, _))| found == Use::Unread && !is_read(name));
        Unread { names: unread().map(|(name, _)| name.clone()).collect(), bytes: unread().map(|(_, it)| it.1).sum() }
    });
    Ok(unread.collect())
}

/// PTX names an unread table once, where it defines it.
fn uses_in_ptx(text: &[u8], candidates: &Names) -> Result<BTreeMap<Vec<u8>, (Use, u64)>> {
    let mut uses = BTreeMap::new();
    for (_, name) in words(text).filter(|(_, word)| candidates.contains(*word)) {
        uses.entry(name.to_vec()).and_modify(|found| *found = (Use::Read, 0)).or_insert((Use::Unknown, 0));
    }
    if uses.values().any(|(found, _)| *found == Use::Unknown) {
        for statement in ptx::statements(text) {
            let statement = statement?;
            let found = statement.name().and_then(|name| uses.get_mut(name.as_bytes()));
            let is_table = statement.has(".global") && statement.body.is_some() && !statement.has(".attribute");
            if let Some(found @ (Use::Unknown, _)) = found
                && is_table
                && !statement.is_code()
            {
                *found = (Use::Unread, statement.range.len() as u64);
            }
        }
    }
    Ok(uses)
}
