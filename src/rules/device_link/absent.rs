//! Supplying the modules that a device link covers and that the host link would not take.

use super::fit;
use crate::base::text::{brief_list, unicode};
use crate::device::libraries::{self, WRAPPER_PREFIX};
use crate::device::module::is_device_runtime;
use crate::device::registration::module_name;
use crate::facts::Context;
use crate::facts::advice::{self, LinkItems};
use crate::facts::supply::Kinds;
use crate::facts::survey::spare_modules;
use crate::formats::{Archive, File, Source};
use crate::plan::change::Keep;
use crate::plan::{Change, LastingFix, Repair};
use foldhash::HashMap;
use serde_json::json;
use std::cell::LazyCell;

/// A device link is short of a module if that stays in its archive, because the archive
/// stands earlier or a shared library has a copy, or if libcudadevrt is not on the line.
pub(super) fn supply<'a>(context: &Context<'a, '_>) -> Option<Repair<'a>> {
    let (link, survey) = (context.link, context.survey());
    // Of two members with one id, the first counts.
    let spare = LazyCell::new(|| {
        spare_modules(link, survey)
            .into_iter()
            .rev()
            .map(|module| (module.id, module.source))
            .collect::<HashMap<_, _>>()
    });
    survey.links.iter().find_map(|existing| {
        let absent = fit::absent_modules(existing, survey, link);
        if absent.is_empty() {
            return None;
        }
        let entry = link.inputs.files[existing.unit.input].entry;
        let label = existing.unit.source.label();
        let (summary, evidence, change, lasting_fix) = if absent.iter().all(|id| spare.contains_key(id)) {
            let mut sources: Vec<_> = absent.iter().map(|id| spare[id]).collect();
            sources.sort_by_key(Source::place);
            sources.dedup_by(|a, b| a.is(b));
            let labels: Vec<_> = sources.iter().map(|source| source.label()).collect();
            (
                format!(
                    "linked {} as objects: the device link covers them, and the linker would not pull them",
                    brief_list(&labels)
                ),
                json!({ "device_link": label, "members": labels }),
                Change::take_members(link, entry, &sources),
                LastingFix::new(
                    "let CMake do the device link (CUDA_RESOLVE_DEVICE_SYMBOLS), and link each module once",
                    "make the device link depend on its modules, with alwayslink = True",
                    "name the device link, then its archives, then shared libraries",
                ),
            )
        } else {
            let id = absent.iter().find(|id| is_device_runtime(id) && !spare.contains_key(**id))?;
            let archive = device_runtime_with(context, id)?;
            (
                format!("added {}: the device link covers {}", archive.label(), module_name(id)),
                json!({ "device_link": label, "library": unicode(archive.name()) }),
                Change::add_library(link, archive, entry, Keep::AsTheLineSays),
                advice::append(context, &LinkItems::of(context, &[archive]), None),
            )
        };
        Some(Repair::new(summary, evidence, vec![change], lasting_fix))
    })
}

/// The id of libcudadevrt's module differs from toolkit to toolkit.
fn device_runtime_with<'a>(context: &Context<'a, '_>, id: &[u8]) -> Option<&'a File> {
    let store = context.link.store;
    let has_it = |file: &&'a File| {
        let definitions = Archive::parse(file).map(|it| it.definitions(store)).unwrap_or_default();
        definitions.iter().any(|(name, _)| name.strip_prefix(WRAPPER_PREFIX) == Some(id))
    };
    let library = libraries::named(b"cudadevrt")?;
    let of_toolkits =
        context.installs().filter_map(|it| context.device_runtime(context.machine.toolkit_of(&it)?.ok()?));
    let of_toolkits = of_toolkits.filter_map(|path| store.open(&path).ok());
    context.suppliers(library, Kinds::Static, None).chain(of_toolkits).find(has_it)
}
