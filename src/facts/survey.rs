//! The device code of a link: its modules, its device links, and those of its libraries.

use super::Context;
use crate::base::{Arch, Version};
use crate::device::Module;
use crate::device::fatbin::{Fatbin, Kind};
use crate::device::libraries::{self, REGISTER_PREFIX, WRAPPER_PREFIX};
use crate::device::module::{LINKED_CODE, MODULE_CODE, MODULE_IDS, device_linked_fatbins, fatbins_in, module_ids};
use crate::device::objects::{self, properties};
use crate::device::registration::{self, Ids, LinkedFile};
use crate::formats::{Contents, Elf, Source};
use crate::resolve::{InputFile, Resolution};
use foldhash::HashMap;
use std::cell::OnceCell;
use std::ffi::OsString;

/// An object that holds the result of a device link.
#[derive(Clone)]
pub(crate) struct DeviceLink<'a> {
    pub unit: InputFile<'a>,
    pub covers: Ids<'a>,
    /// Those of `covers` whose registration functions shared libraries can reach.
    pub exports: Ids<'a>,
    pub fatbins: Vec<Fatbin<'a>>,
}

impl DeviceLink<'_> {
    /// Whether this link's plan has added it. A copy of the user's archive may hold one of theirs.
    pub(crate) fn is_added(&self) -> bool {
        self.unit.source.file.is_artifact() && self.unit.source.member.is_none()
    }

    /// The architectures that it has, or will have once it is made.
    pub(crate) fn targets(&self) -> Vec<Arch> {
        let made = || self.fatbins.iter().flat_map(Fatbin::sass_archs).collect();
        objects::planned_targets(self.unit.elf).unwrap_or_else(made)
    }

    /// Whether `gpu` loads its machine code. If not, the driver links the modules by itself.
    pub(crate) fn has_cubin_for(&self, gpu: Arch) -> bool {
        let has_it = |fatbin: &Fatbin| fatbin.images.iter().any(|it| it.kind == Kind::Sass && it.runs_on(gpu));
        match self.fatbins.is_empty() {
            true => self.targets().iter().any(|target| target.runs_on(gpu, false)),
            false => self.fatbins.iter().all(has_it),
        }
    }
}

/// See the module's description.
#[derive(Default)]
pub(crate) struct Survey<'a> {
    /// The modules that go into the output, in the order of the line.
    pub modules: Vec<Module<'a>>,
    pub links: Vec<DeviceLink<'a>>,
    /// One for each library of the process.
    pub libraries: Vec<LinkedFile<'a>>,
    /// Why some device code could not be read.
    pub damage: Vec<String>,
    by_id: HashMap<&'a [u8], usize>,
    newest_object: OnceCell<Option<(Source<'a>, Version)>>,
}

impl<'a> Survey<'a> {
    pub(crate) fn of(link: &Resolution<'a>) -> Self {
        let mut survey = Self::default();
        for (_, unit) in link.objects().filter(|(_, unit)| unit.elf.section(MODULE_IDS).is_some()) {
            match Module::all_in(unit.source, unit.elf) {
                Ok(modules) => survey.modules.extend(modules),
                Err(error) => survey.damage.push(error.to_string()),
            }
            // A registration function without its record is the user's own.
            let covered = Ids::from_iter(module_ids(unit.elf).1);
            let functions = unit.elf.symbols().filter(|symbol| !covered.is_empty() && symbol.is_defined());
            let functions = functions.filter_map(|it| Some((it.name.strip_prefix(REGISTER_PREFIX)?, it)));
            let functions: Vec<_> = functions.filter(|(id, _)| covered.contains(id)).collect();
            let visible = functions.iter().filter(|(_, symbol)| !symbol.is_hidden());
            if !functions.is_empty() {
                survey.links.push(DeviceLink {
                    unit: *unit,
                    covers: functions.iter().map(|(id, _)| *id).collect(),
                    exports: visible.map(|(id, _)| *id).collect(),
                    fatbins: device_linked_fatbins(unit.elf),
                });
            }
        }
        let ids = survey.modules.iter().enumerate().rev().map(|(index, module)| (module.id, index));
        survey.by_id = ids.collect();
        let libraries: Vec<_> = link.process().libraries.iter().map(|library| library.elf).collect();
        let covered = survey.links.iter().flat_map(|existing| &existing.covers).copied().collect();
        survey.libraries = registration::behind_output(&libraries, &covered, |name| is_defined_in_output(link, name));
        survey
    }

    /// The first module of the output with this id.
    pub(crate) fn module(&self, id: &[u8]) -> Option<&Module<'a>> {
        self.by_id.get(id).map(|&index| &self.modules[index])
    }

    /// The modules of the output that `link` covers.
    pub(crate) fn modules_of(&self, link: &DeviceLink) -> Vec<&Module<'a>> {
        link.covers.iter().filter_map(|id| self.module(id)).collect()
    }

    /// The output's part in registration.
    pub(crate) fn output(&self, link: &Resolution) -> LinkedFile<'a> {
        let holds: Ids = self.modules.iter().map(|module| module.id).collect();
        let covers: Ids = self.links.iter().flat_map(|it| &it.covers).copied().collect();
        let exports = self.links.iter().flat_map(|it| &it.exports).copied();
        let may_be_hidden = |id: &&[u8]| link.line.options.limits_exports && holds.contains(id);
        LinkedFile {
            exports: exports.filter(|id| !may_be_hidden(id)).collect(),
            imports: holds.difference(&covers).copied().collect(),
            has_several_links: self.links.len() > 1,
            holds,
            covers,
        }
    }

    /// The user's object that the latest CUDA release compiled.
    pub(crate) fn newest_object(&self, link: &Resolution<'a>) -> Option<(Source<'a>, Version)> {
        *self.newest_object.get_or_init(|| {
            let is_users = |unit: &&InputFile| libraries::of_input(unit.source.file, link.store).is_none();
            let is_device_link = |unit: &InputFile| self.links.iter().any(|it| it.unit.source.is(&unit.source));
            let units = link.objects().map(|(_, unit)| unit).filter(is_users);
            let versions = units.filter(|unit| !is_device_link(unit)).filter_map(|unit| {
                let mut fatbins = fatbins_in(unit.elf, MODULE_CODE).chain(fatbins_in(unit.elf, LINKED_CODE));
                Some((unit.source, fatbins.next()?.toolkit_at_least()?))
            });
            versions.reduce(|first, next| if next.1 > first.1 { next } else { first })
        })
    }
}

/// Whether an object of the link defines `name`.
pub(crate) fn is_defined_in_output(link: &Resolution, name: &[u8]) -> bool {
    link.definer(name).is_some_and(|unit| !link.units[unit].is_shared())
}

impl Context<'_, '_> {
    /// The flag with which code that cudald adds keeps the output's GNU properties.
    pub(crate) fn hardening(&self) -> Option<&'static str> {
        properties::flag(self.link.target(), self.link.objects().map(|(_, unit)| unit.elf))
    }

    /// The command that compiles the code which cudald adds.
    pub(crate) fn hardened_compiler(&self) -> anyhow::Result<Vec<OsString>> {
        let compiler = self.machine.host_compiler(self.link.target())?;
        Ok(compiler.into_iter().chain(self.hardening().map(OsString::from)).collect())
    }
}

/// The modules in the line's archives and `--start-lib` groups that the link does not take.
pub(crate) fn spare_modules<'a>(link: &Resolution<'a>, survey: &Survey<'a>) -> Vec<Module<'a>> {
    let mut sources: Vec<Source> = Vec::new();
    for input in &link.inputs.files {
        match input.file.contents() {
            Contents::Archive(archive) => {
                let definitions = archive.definitions(link.store).into_iter();
                let ids = definitions.filter_map(|(name, at)| Some((name.strip_prefix(WRAPPER_PREFIX)?, at)));
                let mut offsets: Vec<_> = ids.filter(|(id, _)| survey.module(id).is_none()).map(|it| it.1).collect();
                offsets.dedup();
                sources.extend(offsets.into_iter().filter_map(|at| archive.member(at, link.store)));
            }
            Contents::Object(_) if input.lazy => sources.push(Source::whole(input.file)),
            _ => {}
        }
    }
    let modules = sources.into_iter().filter_map(|it| Module::all_in(it, Elf::parse(it.data)?).ok());
    modules.flatten().filter(|module| survey.module(module.id).is_none()).collect()
}
