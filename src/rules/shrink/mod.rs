//! `shrink`: `CUDALD_COMPRESS`, `CUDALD_ARCH` and `CUDALD_REMOVE`. It comes last, when it is settled
//! which objects the link takes, and replaces each input that has device code by a smaller copy.

mod fold;

use super::device_link::targets::choice::may_have_kernels;
use super::{Proposal, Rule, Stage, certain};
use crate::base::settings::Removal;
use crate::base::text::{brief_list, list};
use crate::base::{Arch, Diagnostic};
use crate::device::fatbin::Fatbin;
use crate::device::host::unused_variables;
use crate::device::libraries;
use crate::device::module::{LINKED_CODE, MODULE_CODE, fatbins_in, module_ids, unknown_code};
use crate::device::shrink::{Policy, Role, Surroundings, linked_by_all, loaded_on};
use crate::device::symbols::{DeviceSymbols, Names};
use crate::facts::Context;
use crate::facts::survey::DeviceLink;
use crate::formats::{File, Source};
use crate::plan::{Artifact, Change, Finding, LastingFix, Repair, Shrinking};
use crate::resolve::InputFile;
use fold::Folding;
use foldhash::{HashMap, HashSet};
use serde_json::json;
use std::collections::BTreeMap;

pub(crate) const RULE: Rule = Rule { stage: Stage::Shrink, repair, review, ..Rule::named("shrink") };

fn repair<'a>(context: &Context<'a, '_>) -> Proposal<'a> {
    let (policy, link) = (Policy::of(context.settings), context.link);
    if policy == Policy::default() {
        return Ok(None);
    }
    let linked = linked_modules(context, &policy.gpus);
    check_gpus(context, &policy.gpus)?;

    // By the first input that is the file, since a line may name an archive twice.
    let first_mention = |file: &File| link.inputs.files.iter().position(|input| input.file.is(file));
    let mentions: Vec<_> =
        link.inputs.files.iter().map(|input| is_archive(input.file).then(|| first_mention(input.file))?).collect();
    let mut by_file: BTreeMap<usize, Vec<&InputFile>> = BTreeMap::new();
    for (_, object) in link.objects() {
        by_file.entry(mentions[object.input].unwrap_or(object.input)).or_default().push(object);
    }
    let unused = Unused::of(context, &policy);
    let mut folding = if policy.removes(Removal::Duplicates) { Folding::of(context)? } else { Folding::default() };
    let shrinking = |objects: &[&InputFile]| shrinking(objects, &policy, unused.around(objects), &linked, &folding);
    let shrinkings: BTreeMap<_, _> =
        by_file.iter().filter_map(|(&index, objects)| Some((index, shrinking(objects)?))).collect();

    let (mut changes, mut names) = (Vec::new(), Vec::new());
    for (index, input) in link.inputs.files.iter().enumerate().filter(|(_, input)| !input.from_script) {
        let Some(shrinking) = shrinkings.get(&mentions[index].unwrap_or(index)) else { continue };
        let copy = Artifact::shrunk(input.file, shrinking.clone());
        let drops_code = !policy.gpus.is_empty() || policy.removes(Removal::Unused);
        changes.push(Change::shrink_file(link, input, copy, drops_code));
        names.extend(mentions[index].is_none_or(|first| first == index).then(|| input.file.label()));
    }
    let folded = folding.action();
    changes.extend(folding.change.take());
    Ok((!changes.is_empty()).then(|| describe(&policy, names, changes, folded, folding.copies())))
}

fn review(context: &Context) -> Vec<Finding> {
    if Policy::of(context.settings) == Policy::default() {
        return Vec::new();
    }
    certain(context.link.objects().filter_map(|(_, object)| {
        let unknown = unknown_code(object.elf)?;
        Some(Diagnostic::warning(format!("{} is left as it is: it has {unknown}", object.source.label())))
    }))
}

/// What the whole link shows to be unused.
#[derive(Default)]
struct Unused<'a> {
    variables: Names,
    /// For each module, the architectures of its device link, unless a later link may claim the module.
    linked_for: HashMap<&'a [u8], Vec<Arch>>,
}

impl<'a> Unused<'a> {
    fn of(context: &Context<'a, '_>, policy: &Policy) -> Self {
        if !policy.removes(Removal::Unused) {
            return Self::default();
        }
        let mut linked_for = HashMap::default();
        for link in context.survey().links.iter().filter(|link| !is_claimable(context, link)) {
            let mut targets = link.targets();
            // After `ld -r` an object may hold several device links.
            targets.retain(|&arch| link.fatbins.iter().all(|fatbin| fatbin.sass_archs().any(|has| has == arch)));
            linked_for.extend(link.covers.iter().map(|&id| (id, targets.clone())));
        }
        Self { variables: unused_variables(context.link.objects().map(|(_, object)| object.elf)), linked_for }
    }

    /// The part that concerns `objects`, so that other files do not change their copy.
    fn around(&self, objects: &[&InputFile]) -> Surroundings {
        let elves = || objects.iter().map(|object| object.elf);
        let mut unused_by_host = self.variables.clone();
        // A device link has the variables that its modules register.
        if !unused_by_host.is_empty() && elves().all(|elf| module_ids(elf).1.is_empty()) {
            unused_by_host = &unused_by_host & &unused_variables(elves());
        }
        let modules = elves().filter(|elf| elf.section(MODULE_CODE).is_some()).flat_map(|elf| module_ids(elf).0);
        let linked_for = linked_by_all(modules.map(|id| self.linked_for.get(id).cloned().unwrap_or_default()));
        Surroundings { unused_by_host, linked_for, folded: Names::new() }
    }
}

/// Whether a later link may take over the modules of a shared library from its device link.
fn is_claimable(context: &Context, link: &DeviceLink) -> bool {
    context.link.line.options.shared && link.unit.source.file.is_artifact()
}

fn is_archive(file: &File) -> bool {
    crate::formats::Archive::parse(file).is_some()
}

/// How to shrink the file that holds `objects`; `None` if nothing would change.
fn shrinking(
    objects: &[&InputFile],
    policy: &Policy,
    around: Surroundings,
    linked: &HashSet<&[u8]>,
    folding: &Folding,
) -> Option<Shrinking> {
    let is_linked = |object: &&&InputFile| {
        let (held, _) = module_ids(object.elf);
        held.iter().all(|id| linked.contains(id))
            && unknown_code(object.elf).is_none()
            && fatbins_in(object.elf, MODULE_CODE).any(|fatbin| !fatbin.images.is_empty())
    };
    let linked: Vec<_> = objects.iter().filter(is_linked).map(|object| object.source.member_offset()).collect();
    let changes = |object: &&InputFile| {
        let may_change =
            |(section, role)| fatbins_in(object.elf, section).any(|it| policy.may_change(&it, role, &around));
        let has_work = [(LINKED_CODE, Role::Finished), (MODULE_CODE, Role::Module)].into_iter().any(may_change);
        let is_yet_unknown = is_planned_device_link(object)
            && (policy.compress || policy.remove.iter().any(|&it| it != Removal::Duplicates));
        is_yet_unknown || has_work && unknown_code(object.elf).is_none()
    };
    let fold =
        |object: &&InputFile| Some((object.source.member_offset(), folding.folds.get(&object.source.place())?.clone()));
    let folds: BTreeMap<_, _> = objects.iter().filter_map(fold).collect();
    if linked.is_empty() && folds.is_empty() && !objects.iter().any(changes) {
        return None;
    }
    let mut members: Vec<_> = objects.iter().filter_map(|object| Some(object.source.member?.offset)).collect();
    members.sort_unstable();
    Some(Shrinking { policy: policy.clone(), around, members, linked, folds })
}

/// Whether it is a device link that cudald is yet to make, or has made, for the listed GPUs.
fn is_planned_device_link(object: &InputFile) -> bool {
    object.source.file.is_artifact()
        && object.elf.section(LINKED_CODE).is_none()
        && !module_ids(object.elf).1.is_empty()
}

/// The modules whose device link has machine code for every one of `gpus`. On any other GPU the
/// driver links the relocatable code itself. So may a later link that claims a shared library's modules.
fn linked_modules<'a>(context: &Context<'a, '_>, gpus: &[Arch]) -> HashSet<&'a [u8]> {
    let is_complete = |link: &&DeviceLink| !gpus.is_empty() && gpus.iter().all(|&gpu| link.has_cubin_for(gpu));
    let links = context.survey().links.iter().filter(|link| !is_claimable(context, link));
    links.filter(is_complete).flat_map(|link| link.covers.iter().copied()).collect()
}

/// NVIDIA's libraries are exempt: each of their fatbins serves one GPU, and they choose among them.
fn check_gpus(context: &Context, gpus: &[Arch]) -> Result<(), Diagnostic> {
    let check = |source: Source, fatbin: &Fatbin, does_without: &dyn Fn(Arch) -> bool| {
        let is_exempt =
            fatbin.images.is_empty() || fatbin.unknown.is_some() || libraries::of_file(source.file.name()).is_some();
        let is_lacking = |&&gpu: &&Arch| !is_exempt && loaded_on(fatbin, gpu).is_none() && !does_without(gpu);
        let lacking = list(gpus.iter().filter(is_lacking));
        if lacking.is_empty() {
            return Ok(());
        }
        Err(Diagnostic::error(format!("{} has no code for {lacking}", source.label()))
            .detail(format!("it has {}", list(fatbin.images.iter().map(|image| image.name()))))
            .help("compile it for every GPU in CUDALD_ARCH, or list fewer")
            .refusal())
    };
    let survey = context.survey();
    let links = survey.links.iter().flat_map(|link| link.covers.iter().map(move |&id| (id, link)));
    let links: HashMap<_, _> = links.collect();
    survey.modules.iter().try_for_each(|module| {
        let is_in_cubin = |gpu: Arch| match links.get(module.id) {
            Some(link) => link.has_cubin_for(gpu) && (!link.is_added() || module.serves(gpu.as_gpu())),
            // A later device link can make the code.
            None => module.serves(gpu.as_gpu()),
        };
        // A module without kernels matters only to the others of its device link.
        let is_spare = |gpu: Arch| {
            let is_needed = |link: &&DeviceLink| {
                !link.has_cubin_for(gpu) && survey.modules_of(link).into_iter().any(may_have_kernels)
            };
            module.is_empty() || !may_have_kernels(module) && !links.get(module.id).is_some_and(is_needed)
        };
        check(module.source, &module.fatbin, &|gpu| is_in_cubin(gpu) || is_spare(gpu))
    })?;
    for (_, object) in context.link.objects().filter(|(_, object)| module_ids(object.elf).1.is_empty()) {
        for fatbin in fatbins_in(object.elf, LINKED_CODE) {
            let has_no_kernel =
                |_| fatbin.smallest_readable().is_some_and(|it| DeviceSymbols::kernels_of(it).is_empty());
            check(object.source, &fatbin, &has_no_kernel)?;
        }
    }
    Ok(())
}

fn describe<'a>(
    policy: &Policy,
    files: Vec<String>,
    changes: Vec<Change<'a>>,
    folded: Option<String>,
    copies: usize,
) -> Repair<'a> {
    let actions = [
        policy.compress.then(|| "compressed".to_owned()),
        (!policy.gpus.is_empty()).then(|| format!("kept for {} only", list(&policy.gpus))),
        policy.removes(Removal::Unused).then(|| "rid of what no GPU can use".to_owned()),
        policy.removes(Removal::Debug).then(|| "rid of debug information".to_owned()),
        folded,
    ];
    let actions: Vec<_> = actions.into_iter().flatten().collect();
    let numbers: Vec<_> = policy.gpus.iter().map(|gpu| gpu.short_name()).collect();
    let gencodes = numbers.iter().map(|number| format!("-gencode=arch=compute_{number},code=sm_{number}"));
    let flags = gencodes.chain(policy.compress.then(|| "-Xfatbin=-compress-all".into())).collect::<Vec<_>>().join(" ");
    let fix = |variable: &str| match policy.remove.is_empty() {
        true => format!("keep the setting, or compile and device-link with {flags} ({variable})"),
        false => "keep the setting".to_owned(),
    };
    Repair::new(
        format!("the device code of {} is {}", brief_list(&files), actions.join(" and ")),
        json!({ "files": files, "architectures": policy.gpus.iter().map(Arch::to_string).collect::<Vec<_>>(), "compressed": policy.compress, "folded": (copies > 0).then_some(copies), "removed": Vec::from_iter(policy.remove.iter().map(|it| it.name())) }),
        changes,
        LastingFix::new(fix("CMAKE_CUDA_FLAGS"), fix("copts"), fix("NVCCFLAGS")),
    )
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::facts::fake::{Binary, FakeMachine};

    const KERNEL: &str = ".visible .entry k()";

    fn archs(names: &str) -> Vec<Arch> {
        names.split(' ').map(|name| name.parse().unwrap()).collect()
    }

    #[test]
    fn it_is_off_by_default() {
        let machine = FakeMachine::default().file("a.o", Binary::whole_program(&[80, 90], KERNEL));
        assert_eq!(machine.repaired(RULE.repair, "a.o"), None);
    }

    #[test]
    fn only_the_users_kernels_must_serve_each_gpu() {
        let code = || Binary::whole_program(&[80, 90], KERNEL);
        let machine = FakeMachine::default()
            .file("a.o", code())
            .file("libcublas_static.a", crate::facts::fake::archive([("b.o", code())]));
        let complaint = |line, gpus| machine.with_context(line, |context| check_gpus(context, &archs(gpus)).err());
        assert_eq!(complaint("a.o", "sm_75 sm_86").unwrap().message, "a.o has no code for sm_75");
        assert_eq!(complaint("a.o", "sm_86"), None);
        assert_eq!(complaint("--whole-archive libcublas_static.a", "sm_75"), None);
    }
}
