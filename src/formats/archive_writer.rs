//! Writing a GNU archive one member at a time, with the index of the archive that they came from.

use super::patch::{Pieces, length_of};
use super::{Archive, Source, Store};
use crate::base::text::{base_name, path};
use std::collections::HashMap;
use std::io::{self, Seek, SeekFrom, Write};

const MAGIC: &[u8] = b"!<arch>\n";
const HEADER_SIZE: u64 = 60;

/// Writes a member, and pads it to an even length.
fn put(out: &mut impl Write, name: &str, pieces: &Pieces) -> io::Result<u64> {
    let size = length_of(pieces);
    writeln!(out, "{name:<16}{:<12}{:<6}{:<6}{:<8}{size:<10}`", 0, 0, 0, 644)?;
    pieces.iter().try_for_each(|piece| out.write_all(piece))?;
    out.write_all(&b"\n"[..size % 2])?;
    Ok(HEADER_SIZE + size.next_multiple_of(2) as u64)
}

/// Writes `members`, each as `contents` gives it. `definitions` is their old index.
pub(crate) fn write<'a>(
    out: &mut (impl Write + Seek),
    members: &[Source<'a>],
    definitions: &[(&[u8], u64)],
    contents: impl Fn(Source<'a>) -> io::Result<Pieces<'a>>,
) -> io::Result<()> {
    let mut places: HashMap<u64, u64> = members.iter().map(|source| (source.member_offset(), 0)).collect();
    let definitions: Vec<_> = definitions.iter().filter(|(_, offset)| places.contains_key(offset)).collect();
    // The 64-bit form of the index, which every linker reads and no size outgrows.
    let index = |places: &HashMap<u64, u64>| {
        let numbers =
            [definitions.len() as u64].into_iter().chain(definitions.iter().map(|(_, offset)| places[offset]));
        let names = definitions.iter().flat_map(|(name, _)| name.iter().copied().chain([0]));
        vec![numbers.flat_map(u64::to_be_bytes).chain(names).collect::<Vec<_>>().into()]
    };
    let names: Vec<_> = members.iter().map(|source| [base_name(path(source.name())), b"/\n"].concat()).collect();

    out.write_all(MAGIC)?;
    let mut end =
        MAGIC.len() as u64 + put(out, "/SYM64/", &index(&places))? + put(out, "//", &vec![names.concat().into()])?;
    let mut name_offset = 0;
    for (source, name) in members.iter().zip(&names) {
        places.insert(source.member_offset(), end);
        end += put(out, &format!("/{name_offset}"), &contents(*source)?)?;
        name_offset += name.len();
    }
    out.seek(SeekFrom::Start(MAGIC.len() as u64))?;
    put(out, "/SYM64/", &index(&places))?;
    Ok(())
}

/// Writes `members`, which are of one archive, as they are.
pub(crate) fn copy(out: &mut (impl Write + Seek), members: &[Source]) -> io::Result<()> {
    let store = Store::default();
    let old = members.first().and_then(|member| Archive::parse(member.file));
    let definitions = old.map(|old| old.definitions(&store)).unwrap_or_default();
    write(out, members, &definitions, |member| Ok(vec![member.data.into()]))
}
