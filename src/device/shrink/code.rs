//! Editing the code of one image, and telling whether two images have the same.

use crate::device::cubin::Cubin;
use crate::device::fatbin::{Image, Kind};
use crate::device::symbols::Names;
use crate::device::{fold, ptx};
use anyhow::{Context, Result};
use memchr::memmem;
use std::ops::Range;

/// A cubin's sections that name its target and the options of ptxas.
const ABOUT_THE_TARGET: [&[u8]; 2] = [b".note.nv.tkinfo", b".nv.compat"];

/// What goes from the code of one image.
#[derive(Clone, Debug, Default)]
pub(crate) struct Edit {
    pub tables: Names,
    pub kernels: Names,
    pub debug: bool,
}

impl Edit {
    pub(crate) fn is_empty(&self) -> bool {
        self.tables.is_empty() && self.kernels.is_empty() && !self.debug
    }

    /// The new code of `image`.
    pub(crate) fn apply(&self, image: &Image, code: &[u8]) -> Result<Vec<u8>> {
        if image.kind == Kind::Ptx {
            return self.apply_to_ptx(code);
        }
        let mut cubin = Cubin::parse(code).with_context(|| format!("its {} code is damaged", image.name()))?;
        cubin.remove_tables(&self.tables);
        if self.debug {
            // They stay as empty sections, because the rest of the cubin refers to sections by number.
            debug_sections(&cubin).into_iter().for_each(|index| cubin.sections[index].data = Vec::new().into());
        }
        if !self.kernels.is_empty() {
            cubin.remove_kernels(&self.kernels);
        }
        Ok(cubin.write())
    }

    fn apply_to_ptx(&self, text: &[u8]) -> Result<Vec<u8>> {
        let mut cuts = if self.debug { debug_directives(text) } else { Vec::new() };
        if !self.kernels.is_empty() {
            cuts.extend(fold::comments_on_kernels(text));
        }
        for statement in ptx::statements(text) {
            let statement = statement?;
            let name = statement.name().unwrap_or_default().as_bytes();
            if self.tables.contains(name) || self.kernels.contains(name) || self.debug && is_debug_section(&statement) {
                cuts.push(statement.range);
            }
        }
        Ok(ptx::without(text, cuts))
    }
}

/// Whether `image` has line or debug information that an [`Edit`] can remove.
pub(crate) fn has_debug(image: &Image, code: &[u8]) -> bool {
    match image.kind {
        Kind::Sass => Cubin::parse(code).is_some_and(|cubin| !debug_sections(&cubin).is_empty()),
        Kind::Ptx => !debug_directives(text_of(code)).is_empty(),
        Kind::Lto | Kind::Tile => false,
    }
}

/// Those that have contents, and their relocations. `.debug_frame` is in every cubin, for unwinding.
fn debug_sections(cubin: &Cubin) -> Vec<usize> {
    let is_debug = |index: usize| {
        let name = cubin.sections.get(index).map_or(&[][..], |section| section.name);
        let name = name.strip_prefix(b".nv.merc").unwrap_or(name);
        name != b".debug_frame" && (name.starts_with(b".debug_") || name.starts_with(b".nv_debug"))
    };
    let goes = |&index: &usize| {
        let section = &cubin.sections[index];
        is_debug(index) && !section.data.is_empty()
            || section.relocations().next().is_some() && is_debug(section.info())
    };
    (0..cubin.sections.len()).filter(goes).collect()
}

fn is_debug_section(statement: &ptx::Statement) -> bool {
    let mut head = ptx::tokens(statement.head);
    head.next() == Some(".section") && head.next().is_some_and(|name| name.starts_with(".debug_"))
}

/// The lines of `.loc` and `.file`, and the word of `.target` that promises debug information.
fn debug_directives(text: &[u8]) -> Vec<Range<usize>> {
    const WORD: &[u8] = b", debug";
    let cut = |(line, place): (&[u8], Range<usize>)| match line.split(u8::is_ascii_whitespace).next()? {
        b".loc" | b".file" => Some(place),
        b".target" => {
            let start = place.start + memmem::find(&text[place], WORD)?;
            Some(start..start + WORD.len())
        }
        _ => None,
    };
    ptx::lines(text).filter_map(cut).collect()
}

/// PTX without the zeros that pad it.
fn text_of(code: &[u8]) -> &[u8] {
    &code[..memchr::memchr(0, code).unwrap_or(code.len())]
}

/// Whether two images of one kind differ only in what they say about their target.
pub(crate) fn is_same(one: &Image, other: &Image) -> Result<bool> {
    let (ours, theirs) = (one.code()?, other.code()?);
    if one.kind == Kind::Ptx {
        fn around_target(code: &[u8]) -> Option<(&[u8], &[u8])> {
            let (before, rest) = text_of(code).split_at(memmem::find(text_of(code), b"\n.target sm_")? + 1);
            let name = b".target sm_".len();
            Some((before, &rest[name + rest[name..].iter().position(|byte| !byte.is_ascii_alphanumeric())?..]))
        }
        let is_same_text = around_target(&ours).is_some_and(|ours| Some(ours) == around_target(&theirs));
        return Ok(is_same_text && one.ptxas_options() == other.ptxas_options());
    }
    let (Some(ours), Some(theirs)) = (Cubin::parse(&ours), Cubin::parse(&theirs)) else { return Ok(false) };
    let mut pairs = ours.sections.iter().zip(&theirs.sections);
    Ok(ours.sections.len() == theirs.sections.len()
        && pairs.all(|(ours, theirs)| {
            let mut header = ours.header;
            header.sh_offset = theirs.header.sh_offset;
            let is_equal = object::pod::bytes_of(&header) == object::pod::bytes_of(&theirs.header);
            ours.name == theirs.name && (ABOUT_THE_TARGET.contains(&ours.name) || is_equal && ours.data == theirs.data)
        }))
}
