//! Which of clang's modules a link needs: those of its objects, and those that their device code,
//! or that of nvcc's modules, needs from archives.

use super::lost;
use crate::base::Diagnostic;
use crate::device::offload::ClangModule;
use crate::device::pull::{Spare, pull};
use crate::device::symbols::{DeviceSymbols, is_built_in};
use crate::device::{Module, libraries};
use crate::facts::Context;
use crate::facts::survey::spare_modules;
use crate::formats::offload::{IMAGES, Producer, entries};
use crate::formats::{Contents, Elf, Source};
use crate::resolve::Resolution;
use foldhash::HashSet;

/// A module that is to join the device link.
pub(super) struct Taken<'a> {
    pub module: ClangModule<'a>,
    /// Its index in the link's input files.
    pub input: usize,
    /// It is a member that the host link does not pull.
    pub is_device_only: bool,
}

/// The modules that have yet to get the form of nvcc's. There are none if nothing would miss them.
pub(super) fn select<'a>(context: &Context<'a, '_>) -> Result<Vec<Taken<'a>>, Diagnostic> {
    let (link, survey) = (context.link, context.survey());
    let mut ids: HashSet<Vec<u8>> = survey.modules.iter().map(|module| module.id.into()).collect();
    let mut taken = Vec::new();
    for (_, file) in link.objects().filter(|(_, file)| file.elf.section(IMAGES).is_some()) {
        let modules = match ClangModule::all_in(file.source, file.elf) {
            Ok(modules) => modules,
            Err(reason) if entries(file.elf).iter().any(|entry| entry.producer == Producer::Cuda) => {
                return Err(lost(&file.source.label(), reason));
            }
            Err(reason) => {
                tracing::debug!("{} {reason}", file.source.label());
                continue;
            }
        };
        let new = modules.into_iter().filter(|module| ids.insert(module.id.clone().into()));
        taken.extend(new.map(|module| Taken { module, input: file.input, is_device_only: false }));
    }

    let has_entries = taken.iter().any(|it| !it.module.entries.is_empty());
    let is_covered = |id: &[u8]| survey.links.iter().any(|existing| existing.covers.contains(id));
    // A finished device link needs nothing, unless new modules make it be done again.
    let present: Vec<_> = survey.modules.iter().filter(|module| has_entries || !is_covered(module.id)).collect();
    if !has_entries && present.is_empty() {
        return Ok(Vec::new());
    }
    let mut symbols = Module::symbols_of(&present);
    // LTO code shows its needs only when nvlink complains.
    let reported = context.failures.iter().flat_map(|failure| &failure.undefined).map(|(name, _)| name);
    let wanted = lacking(&symbols, reported.clone());
    let of_taken: Vec<_> = taken.iter().map(|it| it.module.symbols()).collect();
    // Modules that nothing needs so far go back among the candidates, since a member may need them.
    let is_idle = !has_entries && !of_taken.iter().any(|it| wanted.iter().any(|name| it.defines(name)));
    let mut candidates = Vec::new();
    if is_idle {
        candidates.append(&mut taken);
    } else {
        symbols.extend(&of_taken);
    }
    let wanted = lacking(&symbols, reported);
    if !wanted.is_empty() {
        candidates.extend(spare_modules_of_clang(link).filter(|it| !ids.contains(it.module.id.as_bytes())));
        taken.extend(needed_of(candidates, context, wanted, symbols));
    }
    Ok(taken)
}

fn needs_of(symbols: &DeviceSymbols) -> impl Iterator<Item = &Vec<u8>> {
    symbols.undefined.iter().filter(|name| !is_built_in(name))
}

/// What `modules` need and do not define, with the like of `more`.
fn lacking<'s>(modules: &[&'s DeviceSymbols], more: impl Iterator<Item = &'s Vec<u8>>) -> Vec<&'s Vec<u8>> {
    let defined: HashSet<_> = modules.iter().flat_map(|it| it.unique.iter().chain(&it.shareable)).collect();
    modules.iter().flat_map(|it| needs_of(it)).chain(more).filter(|name| !defined.contains(name)).collect()
}

/// The `candidates` that `wanted` leads to. nvcc's spare modules are for `device-link` to take, but their needs count.
fn needed_of<'a>(
    candidates: Vec<Taken<'a>>,
    context: &Context<'a, '_>,
    wanted: Vec<&Vec<u8>>,
    present: Vec<&DeviceSymbols>,
) -> Vec<Taken<'a>> {
    if candidates.is_empty() {
        return candidates;
    }
    let of_nvcc = spare_modules(context.link, context.survey());
    let symbols: Vec<_> = candidates.iter().map(|it| it.module.symbols()).collect();
    // The modules of one of clang's objects share its entries.
    let of_clang = symbols.iter().zip(candidates.iter().map(|it| Some(it.module.source)));
    let all = of_nvcc.iter().map(|module| (module.symbols(), None)).chain(of_clang);
    let spare = all.map(|(symbols, together)| Spare { symbols, needs: needs_of(symbols).collect(), together });
    let pulled = pull(wanted, present, &Vec::from_iter(spare));
    let mut candidates: Vec<_> = candidates.into_iter().map(Some).collect();
    pulled.into_iter().filter_map(|index| candidates[index.checked_sub(of_nvcc.len())?].take()).collect()
}

/// The modules in archives and `--start-lib` groups. One with device functions alone has no host
/// symbol, so no index shows it and every member has to be looked at.
fn spare_modules_of_clang<'a, 'l>(link: &'l Resolution<'a>) -> impl Iterator<Item = Taken<'a>> + 'l {
    let inputs = link.inputs.files.iter().enumerate();
    inputs.filter(|(_, input)| libraries::of_input(input.file, link.store).is_none()).flat_map(|(index, input)| {
        let sources = match input.file.contents() {
            Contents::Archive(archive) => archive.members(link.store).flatten().collect(),
            Contents::Object(_) if input.lazy => vec![Source::whole(input.file)],
            _ => Vec::new(),
        };
        let modules =
            sources.into_iter().filter_map(|source| ClangModule::all_in(source, Elf::parse(source.data)?).ok());
        modules.flatten().map(move |module| Taken { module, input: index, is_device_only: true })
    })
}
