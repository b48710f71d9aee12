//! Claims: how the device link that cudald gives a shared library steps aside for a later one.
//!
//! Some projects leave their libraries without device links, and do one for all at the end. A
//! library's own link cannot know that. So each of its registration functions first looks at a weak
//! undefined symbol, the claim, and calls that if another file of the process defines it.

use super::libraries::REGISTER_PREFIX;
use super::module::is_device_runtime;
use super::objects::{is_identifier, new_object, reference};
use crate::formats::Elf;
use crate::host::Target;
use anyhow::{Result, bail};
use object::write::{Relocation, StandardSection};
use object::{RelocationFlags, elf};

/// A claim's name is this, a tag and a module's id.
const PREFIX: &str = "__cudald_claim_";
/// The tag stands for the set of modules, so that a claim leaves other libraries' copies of one alone.
const TAG_LENGTH: usize = 16;

/// `CLAIMABLE` defines the function that a module calls. A macro then renames the stub's own.
const PRELUDE: &str = r#"typedef void cudald_register(void (*)(void **), void *, void *, void (*)(void *));
#define CLAIMABLE(entry, claim, own) extern "C" { \
  static cudald_register own; \
  __attribute__((weak, visibility("default"))) cudald_register claim; \
  __attribute__((visibility("hidden"))) void entry(void (*callback)(void **), void *fatbin, void *id, void (*keep)(void *)) { \
    (claim ? claim : own)(callback, fatbin, id, keep); \
  } \
}
"#;

/// The claims of a device link of the modules `ids`. libcudadevrt has none: a later device link
/// that needs it brings its own copy.
pub(crate) fn names(ids: &[&[u8]]) -> Vec<String> {
    let tag = blake3::hash(&ids.join(&0)).to_hex();
    let claimable = ids.iter().filter(|id| is_identifier(id) && !is_device_runtime(id));
    claimable.map(|id| format!("{PREFIX}{}{}", &tag[..TAG_LENGTH], id.escape_ascii())).collect()
}

/// The header with which the toolkit's registration stub heeds the claims `names`.
pub(crate) fn header(names: &[String]) -> String {
    let lines = names.iter().map(|claim| {
        let id = &claim[PREFIX.len() + TAG_LENGTH..];
        let entry = format!("{}{id}", REGISTER_PREFIX.escape_ascii());
        format!("CLAIMABLE({entry}, {claim}, cudald_own{id})\n#define {entry} cudald_own{id}\n")
    });
    std::iter::once(PRELUDE.to_owned()).chain(lines).collect()
}

/// One claim in a linked file's symbols.
#[derive(Clone, Copy)]
pub(crate) struct Claim<'a> {
    pub symbol: &'a [u8],
    pub id: &'a [u8],
}

fn claims_in(elf: Elf<'_>, is_defined: bool) -> impl Iterator<Item = Claim<'_>> {
    let symbols = elf.symbols().filter(move |symbol| symbol.is_defined() == is_defined).map(|symbol| symbol.name);
    symbols.filter_map(|symbol| Some(Claim { symbol, id: symbol.strip_prefix(PREFIX.as_bytes())?.get(TAG_LENGTH..)? }))
}

/// The claims that a library heeds.
pub(crate) fn offered_by(elf: Elf<'_>) -> impl Iterator<Item = Claim<'_>> {
    claims_in(elf, false)
}

/// The claims that a file makes.
pub(crate) fn made_by(elf: Elf<'_>) -> impl Iterator<Item = Claim<'_>> {
    claims_in(elf, true)
}

/// An object that defines each claim as a jump to its module's registration function.
pub(crate) fn object(target: Target, claims: &[Claim]) -> Result<Vec<u8>> {
    // The code starts with a landing pad, since it is called through a pointer.
    let (code, operand, r_type, addend): (&[u8], _, _, _) = match target {
        Target::X86_64 => (b"\xf3\x0f\x1e\xfa\xe9\0\0\0\0", 5, elf::R_X86_64_PLT32, -4), // endbr64; jmp
        Target::Aarch64 => (b"\x5f\x24\x03\xd5\0\0\0\x14", 4, elf::R_AARCH64_JUMP26, 0), // bti c; b
        Target::Ppc64le => bail!("cudald cannot write code for {}", target.name()),
    };
    let mut object = new_object(target.machine());
    let text = object.section_id(StandardSection::Text);
    for claim in claims {
        let defined = object.add_symbol(reference(claim.symbol));
        let offset = object.add_symbol_data(defined, text, code, 16) + operand;
        let symbol = object.add_symbol(reference([REGISTER_PREFIX, claim.id].concat()));
        object.add_relocation(text, Relocation { offset, symbol, addend, flags: RelocationFlags::Elf { r_type } })?;
    }
    Ok(object.write()?)
}
