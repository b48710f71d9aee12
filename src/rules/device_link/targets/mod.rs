//! How the modules of an output are shared out among device links, each with a toolkit and architectures.

pub(crate) mod choice;
pub(crate) mod lowering;
pub(crate) mod ties;

use super::{by_name, explain};
use crate::base::{Arch, Diagnostic, Version};
use crate::device::Module;
use crate::facts::Context;
use crate::toolkit::Toolkit;
use crate::toolkit::discovery::FROM_LINE;
use choice::{Choice, Chooser, Wishes};
use std::cell::OnceCell;
use std::ffi::OsString;

/// The modules of one device link, ordered by id.
pub(super) struct Group<'a> {
    pub modules: Vec<Module<'a>>,
    pub toolkit: &'a Toolkit,
    pub choice: Choice,
    /// The first failure of these modules was for a doubtful target, which they no longer have.
    pub has_tried_more: bool,
    /// The virtual architecture for each target.
    lowest: Vec<Option<u32>>,
    is_lowered: bool,
}

/// Starts a word of [`Wishes::words`] for an architecture that the user has not named.
const UNNAMED: &str = "default=";

impl Wishes {
    /// The words by which the cudald that stands in for nvcc tells the architectures of its line to the host link.
    pub(crate) fn words(targets: Vec<Arch>, are_named: bool) -> impl Iterator<Item = OsString> {
        targets.into_iter().map(move |target| format!("{}{target}", if are_named { "" } else { UNNAMED }).into())
    }

    /// What the user's nvcc line and settings say, with the architectures of the `replaced` device links.
    pub(super) fn of(context: &Context, replaced: impl Iterator<Item = Arch>) -> Self {
        let words = || context.settings.nvcc_options.iter().filter_map(|word| word.to_str());
        Self {
            asked: words().flat_map(str::parse).collect(),
            kept: words().filter_map(|word| word.strip_prefix(UNNAMED)?.parse().ok()).chain(replaced).collect(),
            gpus: listed_gpus(context).to_vec(),
        }
    }
}

/// Those of `CUDALD_ARCH`.
pub(super) fn listed_gpus<'r>(context: &Context<'_, 'r>) -> &'r [Arch] {
    if context.settings.enables("shrink") { &context.settings.gpus } else { &[] }
}

/// One device link, unless that would cost a kernel an architecture or lower its virtual one.
pub(super) fn partition<'a>(
    context: &Context<'a, '_>,
    modules: &[Module<'a>],
    wishes: &Wishes,
) -> Result<Vec<Group<'a>>, Diagnostic> {
    if modules.is_empty() {
        return Ok(Vec::new());
    }
    let uses_cub = modules.iter().any(lowering::uses_cub);
    let sharing = Sharing { context, all: modules, wishes, uses_cub, sets: OnceCell::new() };
    let groups = with_best_toolkit(context, modules, |toolkit| sharing.groups(toolkit)).or_else(|error| {
        if sharing.sets().len() == 1 {
            return Err(error);
        }
        // Old and new modules may need a toolkit each.
        let alone = |set: &Vec<_>| {
            let chooser = |toolkit: &Toolkit| Chooser::new(toolkit.version, wishes, set);
            with_best_toolkit(context, set, |toolkit| Ok(vec![sharing.group(set, toolkit, &chooser(toolkit))?]))
        };
        Ok(sharing.sets().iter().map(alone).collect::<Result<Vec<_>, _>>()?.into_iter().flatten().collect())
    })?;
    Ok(merged(groups))
}

/// The architectures that a toolkit has dropped, when it leaves a kernel without any.
type Unserved = Vec<Arch>;

struct Sharing<'s, 'a, 'r> {
    context: &'s Context<'a, 'r>,
    all: &'s [Module<'a>],
    wishes: &'s Wishes,
    uses_cub: bool,
    sets: OnceCell<Vec<Vec<Module<'a>>>>,
}

impl<'a> Sharing<'_, 'a, '_> {
    fn sets(&self) -> &[Vec<Module<'a>>] {
        self.sets.get_or_init(|| ties::independent_sets(self.all, self.context.failures))
    }

    fn groups(&self, toolkit: &'a Toolkit) -> Result<Vec<Group<'a>>, Unserved> {
        let chooser = Chooser::new(toolkit.version, self.wishes, self.all);
        let costs_nothing = |Group { choice, is_lowered, .. }: &Group| {
            !is_lowered
                && choice.loss.targets.is_empty()
                && choice.targets.iter().all(|&it| chooser.is_complete(self.all, it))
        };
        match self.group(self.all, toolkit, &chooser) {
            Ok(whole) if costs_nothing(&whole) => Ok(vec![whole]),
            _ => self.sets().iter().map(|set| self.group(set, toolkit, &chooser)).collect(),
        }
    }

    fn group(&self, modules: &[Module<'a>], toolkit: &'a Toolkit, chooser: &Chooser) -> Result<Group<'a>, Unserved> {
        let mut choice = chooser.choose(modules, true)?;
        let has_tried_more = choice.is_doubtful && self.context.failures.iter().any(|failure| failure.is_of(modules));
        if has_tried_more {
            choice = chooser.choose(modules, false)?;
        }
        let (lowest, is_lowered) = lowering::of(modules, &choice.targets, self.uses_cub);
        Ok(Group { modules: modules.to_vec(), toolkit, choice, has_tried_more, lowest, is_lowered })
    }
}

/// Joins the groups that gain nothing from being apart. A failure is known by its modules, so a doubtful group stays as it is.
fn merged(groups: Vec<Group>) -> Vec<Group> {
    let mut merged: Vec<Group> = Vec::new();
    for group in groups {
        let is_plain = |it: &Group| !it.choice.is_doubtful && !it.has_tried_more;
        let is_alike = |other: &&mut Group| {
            std::ptr::eq(other.toolkit, group.toolkit)
                && (&other.choice.targets, &other.lowest) == (&group.choice.targets, &group.lowest)
                && is_plain(other)
                && is_plain(&group)
        };
        match merged.iter_mut().find(is_alike) {
            Some(other) => {
                other.modules.extend(group.modules);
                other.choice.dropped.extend(group.choice.dropped);
                other.choice.loss.join(group.choice.loss);
            }
            None => merged.push(group),
        }
    }
    for group in &mut merged {
        group.modules.sort_by_key(|module| module.id);
    }
    // The order of ids depends on where the sources were compiled.
    merged.sort_by_cached_key(|group| group.modules.iter().map(Module::label).min());
    merged
}

/// What `arrange` gives for the first toolkit that suits the modules fully, or else for the one that suits them best.
fn with_best_toolkit<'a>(
    context: &Context<'a, '_>,
    modules: &[Module],
    arrange: impl Fn(&'a Toolkit) -> Result<Vec<Group<'a>>, Unserved>,
) -> Result<Vec<Group<'a>>, Diagnostic> {
    let mut newest = None;
    for module in modules {
        if let Some(version) = module.toolkit()?.filter(|&it| newest.is_none_or(|(_, max)| it > max)) {
            newest = Some((module, version));
        }
    }
    let dropped = |groups: &Vec<Group>| groups.iter().map(|group| group.choice.dropped.len()).sum::<usize>();
    let (mut rejected, mut too_old, mut unsuited, mut usable) = (Vec::new(), Vec::new(), None, Vec::new());
    for install in context.installs() {
        let toolkit = match context.machine.toolkit_of(&install) {
            None => continue,
            Some(Ok(toolkit)) => toolkit,
            Some(Err(reason)) => {
                rejected.push(reason.clone());
                continue;
            }
        };
        if newest.is_some_and(|(_, version)| version > toolkit.version) {
            too_old.push(toolkit);
            continue;
        }
        // A later major version writes cubins that the objects' own driver may not load.
        let is_foreign = newest.is_some_and(|(_, it)| it.major != toolkit.version.major) && install.origin != FROM_LINE;
        match arrange(toolkit) {
            Ok(groups) if dropped(&groups) == 0 && !is_foreign => return Ok(groups),
            Ok(groups) => usable.push(groups),
            Err(dropped) => _ = unsuited.get_or_insert((toolkit, dropped)),
        }
    }
    usable.into_iter().min_by_key(dropped).ok_or_else(|| match (unsuited, newest) {
        (Some((toolkit, dropped)), _) => no_architecture(toolkit, &dropped, modules),
        (None, Some((module, version))) if !too_old.is_empty() => explain::old_toolkits(module, version, &too_old),
        _ => explain::no_toolkit(context, &modules[0], rejected),
    })
}

fn no_architecture(toolkit: &Toolkit, dropped: &[Arch], modules: &[Module]) -> Diagnostic {
    if let Some((module, unknown)) = modules.iter().find_map(|module| Some((module, module.fatbin.unknown?))) {
        return Diagnostic::error(format!("{} needs a device link, and has {unknown}", module.label()))
            .help("add the output of nvcc -dlink to this link");
    }
    if !dropped.is_empty() {
        return explain::dropped_architectures(toolkit, dropped, &by_name(modules));
    }
    let finding = explain::no_common_architecture(&by_name(modules));
    let release = Version::LINKS_ACROSS_TEGRA;
    match toolkit.version < release && Chooser::new(release, &Wishes::default(), modules).choose(modules, false).is_ok()
    {
        true => {
            finding.help(format!("or set CUDALD_TOOLKIT to CUDA {release} or later, whose nvlink accepts this mix"))
        }
        false => finding,
    }
}
