//! Adding objects, and replacing inputs with copies.

use super::{Arg, Change, Edit, Kind, under};
use crate::base::Diagnostic;
use crate::base::text::{base_name, os, show};
use crate::cmdline::{Flavor, LdOption};
use crate::formats::patch::Patch;
use crate::formats::{Archive, Source};
use crate::plan::{Artifact, Step};
use crate::resolve::{Input, InputFile, Resolution};
use std::ops::Range;
use std::path::Path;

/// This many members get one file together. GNU ld's time grows with the square of the files that it has open.
const MANY_MEMBERS: usize = 100;

impl<'a> Change<'a> {
    /// Links `objects`, which cudald makes, just before `entry`.
    pub(crate) fn add_objects(link: &Resolution, entry: usize, objects: Vec<Artifact<'a>>) -> Self {
        Self::insert(Kind::AddObject, link.line.before(entry).0, objects.into_iter().map(Arg::Made).collect())
    }

    /// Makes the link take `member` just before `entry`.
    pub(crate) fn take_member_before(link: &Resolution, entry: usize, member: Source<'a>) -> Self {
        let args = in_the_place_of(link, member, Artifact::extracted(member));
        Self::insert(Kind::PlaceLibrary, link.line.before(entry).0, args)
    }

    /// Links `object`, which cudald makes, after all else.
    pub(crate) fn append_object(link: &Resolution, object: Artifact<'a>) -> Self {
        Self::insert(Kind::AddObject, link.line.args.len(), vec![Arg::Made(object)])
    }

    /// Makes the link take `members`, in this order, just after `entry`, or before their first archive if that
    /// comes earlier. So nothing that a later repair adds can pull them a second time.
    pub(crate) fn take_members(link: &Resolution, entry: usize, members: &[Source<'a>]) -> Self {
        let of_one_archive = |members: &[Source<'a>]| -> Vec<Arg<'a>> {
            if members.len() < MANY_MEMBERS && !hides_by_archive(link, &members[0]) {
                return members.iter().map(|&member| Arg::Made(Artifact::extracted(member))).collect();
            }
            under(&["--whole-archive"], vec![Arg::Made(Artifact::bundled(members[0].file, members.to_vec()))])
        };
        let is_same_archive = |a: &Source, b: &Source| a.member.is_some() && a.file.is(b.file);
        let args = members.chunk_by(is_same_archive).flat_map(of_one_archive).collect();
        let files: foldhash::HashSet<_> = members.iter().map(|member| member.place().0).collect();
        let first = link.inputs.files.iter().find(|input| input.entry < entry && files.contains(&*input.file.path));
        let (at, _) = first.map_or_else(|| link.line.after(entry), |input| link.line.before(input.entry));
        Self::insert(Kind::PlaceLibrary, at, args)
    }

    /// Links each copy in the place of its object or member, which comes with the index of its input.
    /// The link need not have taken that member so far.
    pub(crate) fn replace_objects(
        link: &Resolution<'a>,
        copies: Vec<(usize, Source<'a>, Artifact<'a>)>,
    ) -> Result<Self, Diagnostic> {
        let originals: foldhash::HashSet<_> = copies.iter().map(|(_, original, _)| original.place()).collect();
        let units = link.objects().map(|(_, unit)| unit);
        let taken: Vec<&InputFile> = units.filter(|unit| originals.contains(&unit.source.place())).collect();
        let mut change = Self::leave_out(link, &taken, &[])?.with_kind(Kind::Copy);
        for (input, original, copy) in copies {
            let (at, _) = link.line.before(link.inputs.files[input].entry);
            change.edits.push(Edit { range: at..at, with: in_the_place_of(link, original, copy) });
        }
        Ok(change)
    }

    /// Links `copy` in the place of `input`, which the line itself must name.
    fn replace_file(link: &Resolution, input: &Input<'a>, copy: Artifact<'a>) -> Self {
        debug_assert!(!input.from_script);
        Self::replace_argument(link.line.entries[input.entry].span.clone(), copy).replacing([Source::whole(input.file)])
    }

    /// Links a copy of `input` with `patches`, which turn its weak definitions of `symbols` into references.
    pub(crate) fn undefine(link: &Resolution, input: &Input<'a>, patches: Vec<Patch>, symbols: &[&'a [u8]]) -> Self {
        let copy = Artifact::patched(input.file, patches);
        Self::replace_file(link, input, copy).with_kind(Kind::Undefine).mending(symbols.iter().copied())
    }

    /// As [`Self::replace_file`], for a smaller copy. The copy of an archive has only the members
    /// that the link takes. The archive stays behind it, in case the linker wants one that the model did not foresee.
    pub(crate) fn shrink_file(link: &Resolution, input: &Input<'a>, copy: Artifact<'a>, drops_code: bool) -> Self {
        let mut change =
            Self::replace_file(link, input, copy).with_kind(if drops_code { Kind::Shrink } else { Kind::Copy });
        if Archive::parse(input.file).is_some() && !input.state.whole_archive {
            change.edits.iter_mut().for_each(|edit| edit.range.end = edit.range.start);
        }
        change
    }

    /// Gives nvcc `copy` in the place of the arguments `span`, which name its original.
    pub(crate) fn replace_argument(span: Range<usize>, copy: Artifact<'a>) -> Self {
        Self::new(Kind::Copy, vec![Edit { range: span, with: vec![Arg::Made(copy)] }])
    }

    fn with_kind(mut self, kind: Kind) -> Self {
        self.duties.kinds = vec![kind];
        self
    }
}

/// Whether `--exclude-libs` may hide the symbols of `source`, which it would not do for a loose object.
fn hides_by_archive(link: &Resolution, source: &Source) -> bool {
    // gold forgets which archive its plugin's code came from.
    let is_forgotten = || link.line.flavor == Flavor::Gold && source.elf().is_some_and(|elf| link.compiles(elf));
    source.member.is_some() && link.line.uses(&[LdOption::ExcludeLibs]).next().is_some() && !is_forgotten()
}

/// The arguments that link `copy` as `original` would be linked.
fn in_the_place_of<'a>(link: &Resolution, original: Source, mut copy: Artifact<'a>) -> Vec<Arg<'a>> {
    if !hides_by_archive(link, &original) {
        return vec![Arg::Made(copy)];
    }
    let archive = Path::new("packed").join(os(base_name(&original.file.path)));
    let object = Path::new(".").join(std::mem::replace(&mut copy.output, archive.clone()));
    let command = vec!["ar".into(), "rcD".into(), archive.into(), object.into()];
    let purpose = format!("put the copy of {} into an archive", show(&copy.label));
    copy.steps.extend([Step::MakeDir("packed".into()), Step::Run { purpose, command }]);
    copy.label = original.file.name().into();
    under(&["--whole-archive"], vec![Arg::Made(copy)])
}
