//! Keeping objects out of a link, wherever on the line they come from.

use super::{Arg, Change, Edit, Kind};
use crate::base::Diagnostic;
use crate::device::libraries::{REGISTER_PREFIX, WRAPPER_PREFIX};
use crate::device::module::{COVERED, module_ids};
use crate::device::objects;
use crate::formats::patch::{self, Patch};
use crate::formats::{Archive, Source};
use crate::plan::Artifact;
use crate::resolve::{InputFile, Resolution};
use object::elf::STB_WEAK;
use std::collections::BTreeMap;

impl<'a> Change<'a> {
    /// Leaves `dropped` out, and `unlinked` in but without their device links. The caller puts
    /// replacements earlier on the line, so a member that waits to be pulled needs no edit.
    pub(crate) fn leave_out(
        link: &Resolution<'a>,
        dropped: &[&InputFile<'a>],
        unlinked: &[&InputFile<'a>],
    ) -> Result<Self, Diagnostic> {
        let mut by_input: BTreeMap<usize, (Vec<&InputFile>, Vec<&InputFile>)> = BTreeMap::new();
        for &unit in dropped.iter().filter(|unit| unit.cause.is_none() || link.inputs.files[unit.input].lazy) {
            by_input.entry(unit.input).or_default().0.push(unit);
        }
        for &unit in unlinked {
            by_input.entry(unit.input).or_default().1.push(unit);
        }
        let edit = |(input, (dropped, unlinked)): (usize, (Vec<&InputFile<'a>>, Vec<&InputFile<'a>>))| {
            let input = &link.inputs.files[input];
            let archive = Archive::parse(input.file);
            let is_thin = archive.is_some_and(|archive| archive.is_thin());
            if input.from_script || is_thin && !unlinked.is_empty() {
                let object = dropped.iter().chain(&unlinked).map(|unit| unit.source.label());
                let container = if input.from_script { "a linker script" } else { "a thin archive" };
                let message =
                    format!("{} must be replaced, but comes from {container}", crate::base::text::list(object));
                return Err(Diagnostic::error(message).help("name it on the link line itself"));
            }
            let with = match archive {
                None if unlinked.is_empty() => Vec::new(),
                Some(archive) if is_thin => {
                    let is_kept = |member: &Source| !dropped.iter().any(|unit| unit.source.is(member));
                    let kept = archive.members(link.store).flatten().filter(is_kept);
                    // A member of a nested archive has no file of its own.
                    kept.map(|member| {
                        member
                            .own_path()
                            .map_or_else(|| Arg::Made(Artifact::extracted(member)), |path| Arg::Text(path.into()))
                    })
                    .collect()
                }
                _ => {
                    let mut patches = Vec::new();
                    for unit in dropped {
                        patches.push((unit.source.offset(), objects::empty(unit.elf.machine())?));
                    }
                    patches.extend(unlinked.into_iter().flat_map(undefine_device_link));
                    vec![Arg::Made(Artifact::patched(input.file, patches))]
                }
            };
            Ok(Edit { range: link.line.entries[input.entry].span.clone(), with })
        };
        let copied: Vec<_> = by_input.keys().map(|&input| Source::whole(link.inputs.files[input].file)).collect();
        let edits = by_input.into_iter().map(edit).collect::<Result<_, _>>()?;
        Ok(Self::new(Kind::RemoveInput, edits).replacing(copied).replacing(dropped.iter().map(|unit| unit.source)))
    }
}

/// Turns an object's registration functions into references, so that its modules call the new
/// device link, and lets it do without the modules that its old one asked for.
fn undefine_device_link(unit: &InputFile) -> Vec<Patch> {
    let undefined = patch::undefine(unit.elf, STB_WEAK, |symbol| {
        let prefix = if symbol.is_defined() { REGISTER_PREFIX } else { WRAPPER_PREFIX };
        !symbol.local && symbol.name.starts_with(prefix)
    });
    // Left as they are, its `def <id>` records would claim modules that it no longer covers.
    let erased = |id: &[u8]| {
        let record = id.as_ptr().addr() - unit.elf.data.as_ptr().addr() - COVERED.len();
        (record, vec![0; COVERED.len() + id.len()])
    };
    patch::in_file(unit.source, undefined.into_iter().chain(module_ids(unit.elf).1.into_iter().map(erased))).collect()
}
