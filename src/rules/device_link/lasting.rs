//! How a build does by itself the device links that cudald has done. Each command comes from the job's recipe.

use super::job::launched_from_outside;
use crate::base::text::{base_name, extension, list, os, prefixed, quote, show};
use crate::device::Module;
use crate::device::module::MODULE_IDS;
use crate::facts::Context;
use crate::facts::advice::{self, DeviceLinkStep, bazel_word, cmake_target, cmake_word, make_word};
use crate::formats::{Archive, Elf, Source};
use crate::host::Target;
use crate::plan::offload::MODULE_OBJECT;
use crate::plan::recipe::{KEEP_KERNELS, gencode};
use crate::plan::{DeviceJob, LastingFix, Origin, Recipe};
use foldhash::{HashMap, HashSet};
use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::path::{Path, PathBuf};

/// `replaced` names the device links that the build must leave out.
pub(super) fn device_links(context: &Context, jobs: &[DeviceJob], replaced: &[String]) -> LastingFix {
    if let Some(fix) = beyond_nvcc(jobs) {
        return fix;
    }
    let steps: Vec<_> = jobs.iter().enumerate().filter_map(|(index, job)| Step::of(context, job, index)).collect();
    let output = show(os(base_name(&context.link.line.options.output)));
    let removal = (!replaced.is_empty()).then(|| format!("leave out {}", list(replaced)));
    let text = |step: &dyn Fn(&Step) -> String| {
        Vec::from_iter(removal.iter().cloned().chain(steps.iter().map(step))).join("; ")
    };
    let fix = LastingFix::new(
        text(&|step| step.for_cmake(context, steps.len() == 1)),
        text(&|step| step.for_bazel(&output)),
        text(&|step| step.for_make(&output)),
    );
    advice::with_device_links(context, fix, &Vec::from_iter(steps.iter().map(Step::as_one_command)), replaced)
}

/// The fix if some module is in a file that nvcc cannot read it from.
fn beyond_nvcc(jobs: &[DeviceJob]) -> Option<LastingFix> {
    let modules = || jobs.iter().flat_map(|job| &job.modules);
    let files = |is_meant: fn(&Module) -> bool| {
        let labels: BTreeSet<_> = modules().filter(|it| is_meant(it)).map(|module| module.source.label()).collect();
        (!labels.is_empty()).then(|| list(labels))
    };
    if let Some(objects) = files(|it| it.source.file.is_artifact() && it.source.file.path.ends_with(MODULE_OBJECT)) {
        return Some(LastingFix::everywhere(&format!("let clang device-link {objects}, as the offload rule advises")));
    }
    let again = match files(|module| !module.elf.is_relocatable()) {
        Some(libraries) => format!("link the objects of {libraries} into one library, with a device link"),
        None => format!("link the objects that make {} themselves, with a device link", files(|it| !it.alone)?),
    };
    Some(LastingFix::new(
        format!("{again} (CUDA_RESOLVE_DEVICE_SYMBOLS)"),
        format!("{again} (cuda_library's rdc = True)"),
        format!("{again} (nvcc -dlink)"),
    ))
}

/// One run of `nvcc -dlink`.
struct Step<'j, 'a> {
    name: String,
    job: &'j DeviceJob<'a>,
    recipe: &'j Recipe<'a>,
    /// Up to the inputs.
    command: Vec<OsString>,
    inputs: BTreeMap<PathBuf, Input>,
    /// The libcudadevrt.a that the host link then needs.
    runtime: Option<PathBuf>,
}

/// How nvcc gets the job's modules out of one file.
struct Input {
    /// The ending that nvcc wants for it.
    ending: &'static str,
    /// The members that nvlink would take too, or stop at. Each has its number among those of its name.
    surplus: Vec<(OsString, usize)>,
}

impl Input {
    fn of(context: &Context, modules: &[Module], source: Source) -> (PathBuf, Self) {
        let Some(archive) = Archive::parse(source.file).filter(|archive| !archive.is_thin()) else {
            let path = if source.member.is_some() { source.own_path() } else { None };
            return (path.unwrap_or(source.file.name().into()), Self { ending: "o", surplus: Vec::new() });
        };
        let taken: HashSet<_> = modules.iter().map(|module| module.source.place()).collect();
        let (mut surplus, mut counts) = (Vec::new(), HashMap::default());
        for member in archive.members(context.link.store).flatten() {
            let number = *counts.entry(member.name()).and_modify(|count| *count += 1).or_insert(1);
            let is_plain = || Elf::parse(member.data).is_some_and(|elf| elf.section(MODULE_IDS).is_none());
            if !taken.contains(&member.place()) && !is_plain() {
                surplus.push((os(member.name()).into(), number));
            }
        }
        (source.file.name().into(), Self { ending: "a", surplus })
    }

    fn needs_copy(&self, path: &Path) -> bool {
        !self.surplus.is_empty() || extension(path.as_ref()) != self.ending.as_bytes()
    }
}

impl<'j, 'a> Step<'j, 'a> {
    fn of(context: &Context, job: &'j DeviceJob<'a>, index: usize) -> Option<Self> {
        let Origin::Injected(recipe) = &job.origin else { return None };
        let mut command = vec![job.toolkit.nvcc.clone().into(), "-dlink".into()];
        if job.target != Target::HOST {
            command.push(format!("-ccbin={}-g++", job.target.multiarch()).into());
        }
        command.extend(job.targets.iter().map(|&target| gencode(target).into()));
        command.extend(recipe.nvcc_options());
        // PyPI's nvcc does not know where its libraries are.
        let runtime = job.runtime_module.and(recipe.device_runtime.as_deref());
        let runtime = runtime.and_then(|archive| context.machine.real_path(archive));
        command.extend(runtime.as_deref().and_then(Path::parent).map(|dir| prefixed("-L", dir)));

        let mut archives = HashSet::default();
        let is_new = |source: &Source<'a>| source.own_path().is_some() || archives.insert(source.place().0);
        let sources = job.modules.iter().map(|module| module.source).filter(is_new);
        let inputs = sources.map(|source| Input::of(context, &job.modules, source)).collect();
        let name = if index == 0 { "dlink".into() } else { format!("dlink{}", index + 1) };
        Some(Self { name, job, recipe, command, inputs, runtime })
    }

    fn needs_copies(&self) -> bool {
        self.inputs.iter().any(|(path, input)| input.needs_copy(path))
    }

    /// The shell's commands. `text` writes any word for them, `input` an input by its index, and `output` the output.
    fn script(&self, text: fn(&OsString) -> String, input: impl Fn(usize, &Path) -> String, output: &str) -> String {
        let (mut commands, mut nvcc) = (Vec::new(), Vec::from_iter(self.command.iter().map(text)));
        for (index, (path, how)) in self.inputs.iter().enumerate() {
            if !how.needs_copy(path) {
                nvcc.push(input(index, path));
                continue;
            }
            let copy = format!("{output}.{index}.{}", how.ending);
            commands.push(format!("cat {} >{copy}", input(index, path)));
            let (first, later): (Vec<_>, Vec<_>) = how.surplus.iter().partition(|(_, number)| *number == 1);
            commands.extend(later.iter().rev().map(|(name, number)| format!("ar dN {number} {copy} {}", text(name))));
            if !first.is_empty() {
                commands.push(format!("ar d {copy} {}", Vec::from_iter(first.iter().map(|it| text(&it.0))).join(" ")));
            }
            nvcc.push(copy);
        }
        commands.push(format!("{} -o {output}", nvcc.join(" ")));
        commands.join(" && ")
    }

    /// With a command that the inputs, `-o` and the output complete.
    fn as_one_command(&self) -> DeviceLinkStep {
        let mut command = self.command.clone();
        if self.needs_copies() {
            let argument = |index: usize| format!("\"${{{}}}\"", index + 1);
            let script = self.script(|word| quote(word), |index, _| argument(index), &argument(self.inputs.len() + 1));
            command = ["sh", "-c", &script, "sh"].map(OsString::from).into();
        }
        let (inputs, libraries) = (self.inputs.keys().cloned().collect(), Vec::from_iter(self.runtime.clone()));
        DeviceLinkStep { name: self.name.clone(), command, inputs, libraries }
    }

    fn for_make(&self, output: &str) -> String {
        let name = &self.name;
        let inputs = self.inputs.keys().map(make_word).collect::<Vec<_>>().join(" ");
        let script = self.script(|word| quote(word).replace('$', "$$"), |_, path| quote(path).replace('$', "$$"), "$@");
        let runtime =
            self.runtime.as_ref().map(|path| format!(", with `{}` in LDLIBS", make_word(path))).unwrap_or_default();
        format!(
            "add the rule `{name}.o: {inputs} ; {script}`, and put `{name}.o` first among the inputs of {output}{runtime}"
        )
    }

    fn for_bazel(&self, output: &str) -> String {
        let name = &self.name;
        let input = |_, path: &Path| match path.is_absolute() {
            true => quote(path).replace('$', "$$"),
            false => format!("$(location {})", bazel_label(path)),
        };
        let script = self.script(|word| quote(word).replace('$', "$$"), input, "$@");
        let inside = self.inputs.keys().filter(|path| path.is_relative());
        let sources = list(inside.map(|path| format!("{:?}", bazel_label(path))));
        let runtime = self.runtime.as_ref().map(|path| format!(", with `{}` in its linkopts", bazel_word(path)));
        format!(
            "add `genrule(name = \"{name}\", srcs = [{sources}], outs = [\"{name}.o\"], cmd = {script:?})`, \
             and `\"{name}.o\"` to the srcs of {output}{}",
            runtime.unwrap_or_default()
        )
    }

    /// CMake gives a target one device link by itself, of whole archives. Separate ones take a command each, and so
    /// does a part of an archive from outside the project, whose other members may not link.
    fn for_cmake(&self, context: &Context, is_the_only: bool) -> String {
        let target = cmake_target(context);
        let words = |words: Vec<OsString>| words.iter().map(cmake_word).collect::<Vec<_>>().join(" ");
        let is_foreign_part = |(path, input): (&PathBuf, &Input)| path.is_absolute() && input.needs_copy(path);
        let mut commands = if is_the_only && !self.inputs.iter().any(is_foreign_part) {
            let architectures = Vec::from_iter(self.job.targets.iter().map(|target| target.short_name())).join(";");
            let mut options = self.recipe.nvcc_options();
            // CMake gives nvlink every member, and an unused one may link only if its kernels are dropped.
            if self.needs_copies() && launched_from_outside(context.link, &self.job.modules).is_empty() {
                options.retain(|option| option != KEEP_KERNELS);
            }
            let options = words(options.iter().map(|it| format!("$<DEVICE_LINK:{}>", show(it)).into()).collect());
            vec![
                "enable_language(CUDA)".into(),
                format!(
                    "set_target_properties({target} PROPERTIES CUDA_RESOLVE_DEVICE_SYMBOLS ON CUDA_ARCHITECTURES \"{architectures}\")"
                ),
                format!("target_link_options({target} PRIVATE {options})"),
            ]
        } else {
            let DeviceLinkStep { name, command, inputs, .. } = self.as_one_command();
            let absolute = |path: PathBuf| context.machine.real_path(&path).unwrap_or(path).into();
            let (command, inputs) = (words(command), words(inputs.into_iter().map(absolute).collect()));
            vec![
                format!(
                    "add_custom_command(OUTPUT {name}.o COMMAND {command} {inputs} -o {name}.o DEPENDS {inputs} VERBATIM)"
                ),
                format!("target_sources({target} PRIVATE {name}.o)"),
            ]
        };
        // CMake adds libcudadevrt by itself only to a target that has CUDA sources.
        let runtime = self.runtime.iter().map(cmake_word);
        commands.extend(runtime.map(|it| format!("set_property(TARGET {target} APPEND PROPERTY LINK_LIBRARIES {it})")));
        format!("add `{}`", commands.join("` and `"))
    }
}

/// The label of a file in the workspace, or below `bazel-out/CONFIGURATION/bin`.
fn bazel_label(path: &Path) -> String {
    let in_workspace: PathBuf = path.iter().skip(if path.starts_with("bazel-out") { 3 } else { 0 }).collect();
    format!("//{}:{}", show(in_workspace.parent().unwrap_or(Path::new(""))), show(os(base_name(path))))
}
