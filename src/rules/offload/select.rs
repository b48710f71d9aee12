//! Which of clang's modules a link needs: those of its objects, and those that their device code,
//! or that of nvcc's modules, needs from archives.

use super::lost;
use crate::base::Diagnostic;
use crate::device::libraries;
use crate::device::offload::ClangModule;
use crate::device::symbols::{DeviceSymbols, Names, is_built_in};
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
    let mut closure = Closure::default();
    present.iter().for_each(|module| closure.add(module.symbols()));
    // LTO code shows its needs only when nvlink complains.
    closure.wanted.extend(context.failures.iter().flat_map(|failure| &failure.undefined).map(|(name, _)| name.clone()));
    closure.wanted.retain(|name| !closure.defined.contains(name));
    let of_taken: Vec<_> = taken.iter().map(|it| it.module.symbols()).collect();
    if !has_entries && !of_taken.iter().any(|symbols| closure.wants(symbols)) {
        // They may yet be needed by a member, so they go back among the candidates.
        let idle = std::mem::take(&mut taken);
        closure.pull(context, idle, &ids, &mut taken);
        return Ok(taken);
    }
    of_taken.iter().for_each(|symbols| closure.add(symbols));
    closure.pull(context, Vec::new(), &ids, &mut taken);
    Ok(taken)
}

/// The device symbols of a growing set of modules.
#[derive(Default)]
struct Closure {
    defined: Names,
    wanted: Names,
}

impl Closure {
    fn add(&mut self, symbols: &DeviceSymbols) {
        for name in symbols.unique.iter().chain(&symbols.shareable) {
            self.wanted.remove(name);
            self.defined.insert(name.clone());
        }
        let needs = symbols.undefined.iter().filter(|name| !self.defined.contains(*name) && !is_built_in(name));
        self.wanted.extend(needs.cloned());
    }

    fn wants(&self, symbols: &DeviceSymbols) -> bool {
        self.wanted.iter().any(|name| symbols.defines(name))
    }

    /// Moves to `taken` each of `idle` and of clang's spare modules that defines a wanted symbol.
    /// nvcc's spare modules are for `device-link` to take, but their needs count here.
    fn pull<'a>(
        &mut self,
        context: &Context<'a, '_>,
        idle: Vec<Taken<'a>>,
        known: &HashSet<Vec<u8>>,
        taken: &mut Vec<Taken<'a>>,
    ) {
        if self.wanted.is_empty() {
            return;
        }
        let spare = spare_modules_of_clang(context.link).filter(|it| !known.contains(it.module.id.as_bytes()));
        let mut of_clang: Vec<_> = idle.into_iter().chain(spare).map(|it| (it.module.symbols(), it)).collect();
        if of_clang.is_empty() {
            return;
        }
        let mut of_nvcc = spare_modules(context.link, context.survey());
        while !self.wanted.is_empty() {
            if let Some(index) = of_nvcc.iter().position(|module| self.wants(module.symbols())) {
                self.add(of_nvcc.remove(index).symbols());
            } else if let Some(index) = of_clang.iter().position(|(symbols, _)| self.wants(symbols)) {
                // The modules of one object share its entries.
                let source = of_clang[index].1.module.source;
                for (symbols, module) in of_clang.extract_if(.., |(_, it)| it.module.source.is(&source)) {
                    self.add(&symbols);
                    taken.push(module);
                }
            } else {
                break;
            }
        }
    }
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
