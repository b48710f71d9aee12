//! One object that registers several parts, each as the toolkit's stub registers a whole link.

use super::super::site::{Linked, Site, value_of};
use super::super::stub;
use crate::device::module::{LINKED_CODE, WRAPPER_MAGIC, WRAPPERS};
use crate::formats::{Elf, patch};
use anyhow::{Context, Result, ensure};
use object::LittleEndian as LE;
use std::collections::BTreeSet;
use std::fmt::Write;
use std::fs;

/// What the toolkit's stub calls in the runtime. One that calls anything else is not understood.
const RUNTIME_CALLS: [&str; 3] = ["__cudaRegisterFatBinary", "__cudaRegisterFatBinaryEnd", "__cudaUnregisterFatBinary"];
/// Its names for its own functions and variables start with these.
const OWN_NAMES: [&str; 4] =
    ["__cudaRegisterLinkedBinary", "__cudaUnregisterBinaryUtil", "__cudaFatCubinHandle", "__cudaPrelinkedFatbins"];

/// A part registers when the constructor of its last module has run.
const COMMON: &str = r#"
struct Record { int magic, version; const void *code; const void **sources; };
typedef void (*Callback)(void **);
extern "C" {
void **__cudaRegisterFatBinary(void *);
void __cudaRegisterFatBinaryEnd(void **);
void __cudaUnregisterFatBinary(void **);
int atexit(void (*)());
extern const char fatbinData[];
}
asm(".pushsection .nv_fatbin, \"a\"\n.balign 8\nfatbinData:\n.popsection\n");
struct Part {
  const Record *record, *const *sources;
  Callback *callbacks;
  void (*unregister)();
  int modules, arrived;
  void **handle;
};
static void arrive(Part *part, Callback callback) {
  part->callbacks[part->arrived++] = callback;
  if (part->arrived < part->modules) return;
  for (int i = 0; part->sources[i]; i++) part->record->sources[i] = part->sources[i]->code;
  part->handle = __cudaRegisterFatBinary((void *)part->record);
  atexit(part->unregister);
  for (int i = 0; i < part->modules; i++) part->callbacks[i](part->handle);
  __cudaRegisterFatBinaryEnd(part->handle);
}
"#;

/// How a part registers. Modules go by their ids.
pub(super) struct Registered {
    /// The modules that register with it.
    pub modules: Vec<String>,
    /// Those from which the driver links it anew, for a GPU that the fatbin does not serve.
    pub sources: Vec<String>,
}

/// Fails unless the toolkit's stub does no more than the one written here.
pub(super) fn check_form(site: &Site) -> Result<()> {
    let command = &site.commands.stub;
    let source = command.iter().rev().nth(2).context("nvcc names no registration stub")?;
    let text = String::from_utf8_lossy(&fs::read(site.cwd.join(source))?).into_owned();
    let names = text.split(|letter: char| !letter.is_ascii_alphanumeric() && letter != '_');
    let is_call = |name: &&str| name.starts_with("__cuda") && !OWN_NAMES.iter().any(|own| name.starts_with(own));
    let is_empty = |option| value_of(command, option).is_ok_and(|value| value.as_os_str().is_empty());
    ensure!(
        names.filter(is_call).collect::<BTreeSet<_>>() == RUNTIME_CALLS.into()
            && is_empty("-D__NV_EXTRA_INITIALIZATION=")
            && is_empty("-D__NV_EXTRA_FINALIZATION="),
        "the toolkit's registration stub has an unknown form"
    );
    Ok(())
}

/// Writes the registration of `parts` with their `fatbins` in it.
pub(super) fn write_object(site: &Site, parts: &[Registered], fatbins: &[Vec<u8>]) -> Result<Linked> {
    let mut compiled = compile(site, parts)?;
    point_at_fatbins(&mut compiled, fatbins)?;
    stub::write_object(site, &compiled, &Vec::from_iter(fatbins.iter().map(Vec::as_slice)))
}

/// Compiles the registration as the toolkit's stub would be compiled, unless the cache has it.
pub(super) fn compile(site: &Site, parts: &[Registered]) -> Result<Vec<u8>> {
    let source = source(parts)?;
    stub::reuse_or_compile(site, Some(blake3::hash(source.as_bytes())), || {
        let file = site.own_file("parts.cpp");
        fs::write(site.cwd.join(&file), &source)?;
        let mut command = site.commands.stub.clone();
        let place = command.len() - 3;
        command.splice(place..=place, ["-w".into(), file.into()]);
        Ok(command)
    })
}

/// The source has each part's number in place of its fatbin's offset, which every edit would change.
/// This puts the offsets in.
fn point_at_fatbins(object: &mut [u8], fatbins: &[Vec<u8>]) -> Result<()> {
    ensure!(fatbins.iter().all(|fatbin| fatbin.len().is_multiple_of(8)), "a fatbin has an odd size");
    let elf = Elf::parse(object).context("the compiled registration stub is not an object")?;
    let [code, records] = [LINKED_CODE, WRAPPERS].map(|name| elf.section(name).map(|section| section.index));
    let mut addends = Vec::new();
    for (target, relocations) in elf.relocations() {
        for relocation in relocations {
            let symbol = elf.symbol_at(relocation.r_sym(LE, false) as usize);
            if symbol.is_some_and(|symbol| symbol.section == code && code.is_some()) {
                let number = (Some(target) == records).then_some(relocation.r_addend.get(LE));
                addends.push((number, &relocation.r_addend));
            }
        }
    }
    addends.sort_by_key(|&(number, _)| number);
    let numbers = (0..fatbins.len() as i64).map(Some);
    ensure!(
        addends.iter().map(|(number, _)| *number).eq(numbers),
        "the compiled registration stub has an unknown form"
    );
    let (mut offset, mut patches) = (0, Vec::new());
    for ((_, field), fatbin) in addends.into_iter().zip(fatbins) {
        patches.push(patch::field(elf, field, offset as u64));
        offset += fatbin.len();
    }
    patch::apply(object, patches);
    Ok(())
}

fn source(parts: &[Registered]) -> Result<String> {
    let mut text = COMMON.to_owned();
    for id in parts.iter().flat_map(|part| &part.modules) {
        let is_name = id.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_$".contains(&byte));
        ensure!(is_name, "a module's id is not a name");
        writeln!(text, "extern \"C\" const Record __fatbinwrap{id};")?;
    }
    for (number, part) in parts.iter().enumerate() {
        let records: String = part.sources.iter().map(|id| format!("&__fatbinwrap{id}, ")).collect();
        let (modules, room) = (part.modules.len(), part.sources.len() + 1);
        writeln!(
            text,
            r#"static const Record *const sources{number}[] = {{{records}0}};
static const void *source_code{number}[{room}];
__attribute__((aligned(8), section(".nvFatBinSegment")))
static const Record record{number} = {{{WRAPPER_MAGIC:#x}, 2, fatbinData + {number}, source_code{number}}};
static Callback callbacks{number}[{modules}];
static void unregister{number}();
static Part part{number} = {{&record{number}, sources{number}, callbacks{number}, unregister{number}, {modules}}};
static void unregister{number}() {{ __cudaUnregisterFatBinary(part{number}.handle); }}"#
        )?;
        for id in &part.modules {
            // Passing the id on keeps it, and the module's record, through --gc-sections.
            writeln!(
                text,
                r#"__attribute__((aligned(1), section("__nv_module_id"))) static const char id{id}[] = "def {id}";
extern "C" void __cudaRegisterLinkedBinary{id}(Callback callback, void *, void *, void (*keep)(void *)) {{
  static const void *kept[] = {{id{id}, &__fatbinwrap{id}}};
  keep(kept);
  arrive(&part{number}, callback);
}}"#
            )?;
        }
    }
    Ok(text)
}
