//! How a build does by itself the device links that cudald has done.

use crate::base::text::{base_name, list, os, prefixed, quote, show};
use crate::facts::Context;
use crate::facts::advice::{DeviceLinkStep, bazel_word, cmake_target, cmake_word, make_word, with_device_links};
use crate::plan::{DeviceJob, LastingFix, Origin, Recipe};
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

/// `replaced` names the device links that the build must leave out.
pub(super) fn device_links(context: &Context, jobs: &[DeviceJob], replaced: &[String]) -> LastingFix {
    let modules = || jobs.iter().flat_map(|job| &job.modules);
    let libraries: BTreeSet<_> =
        modules().filter(|module| !module.elf.is_relocatable()).map(|module| module.source.label()).collect();
    if !libraries.is_empty() {
        // nvcc reads no module from a shared library.
        let again = format!("link the objects of {} into one library, with a device link", list(libraries));
        return LastingFix::new(
            format!("{again} (CUDA_RESOLVE_DEVICE_SYMBOLS)"),
            format!("{again} (cuda_library's rdc = True)"),
            format!("{again} (nvcc -dlink)"),
        );
    }
    let targets: BTreeSet<_> = jobs.iter().flat_map(|job| &job.targets).collect();
    let architectures = targets.iter().map(|target| target.short_name()).collect::<Vec<_>>().join(";");
    let mut cmake = format!(
        "add `enable_language(CUDA)` and `set_target_properties({} PROPERTIES CUDA_RESOLVE_DEVICE_SYMBOLS ON CUDA_ARCHITECTURES \"{architectures}\")`",
        cmake_target(context)
    );
    if jobs.iter().filter_map(recipe_of).any(|recipe| recipe.lto) {
        cmake += &format!(" and `target_link_options({} PRIVATE $<DEVICE_LINK:-dlto>)`", cmake_target(context));
    }
    // CMake adds libcudadevrt by itself only to a target that has CUDA sources.
    if let Some(runtime) = jobs.iter().find_map(|job| runtime_of(context, job)) {
        let (target, runtime) = (cmake_target(context), cmake_word(runtime));
        cmake += &format!(" and `set_property(TARGET {target} APPEND PROPERTY LINK_LIBRARIES {runtime})`");
    }
    let steps: Vec<_> = jobs.iter().enumerate().map(|(index, job)| step_of(context, job, index)).collect();
    let output = show(os(base_name(&context.link.line.options.output)));
    let (bazel, make) = steps.iter().map(|step| (for_bazel(step, &output), for_make(step, &output))).unzip();
    let removal = (!replaced.is_empty()).then(|| format!("leave out {}", list(replaced)));
    let complete = |steps: Vec<String>| removal.iter().cloned().chain(steps).collect::<Vec<_>>().join("; ");
    let fix = LastingFix::new(complete(vec![cmake]), complete(bazel), complete(make));
    with_device_links(context, fix, &steps, replaced)
}

fn recipe_of<'j>(job: &'j DeviceJob) -> Option<&'j Recipe<'j>> {
    if let Origin::Injected(recipe) = &job.origin { Some(recipe) } else { None }
}

/// The libcudadevrt.a that the job takes a module from.
fn runtime_of(context: &Context, job: &DeviceJob) -> Option<PathBuf> {
    context.machine.real_path(recipe_of(job)?.device_runtime.as_ref().filter(|_| job.runtime_module.is_some())?)
}

fn step_of(context: &Context, job: &DeviceJob, index: usize) -> DeviceLinkStep {
    let mut command = vec![job.toolkit.nvcc.clone().into(), "-dlink".into(), "-Xcompiler=-fPIC".into()];
    for name in job.targets.iter().map(|target| target.short_name()) {
        command.push(format!("-gencode=arch=compute_{name},code=sm_{name}").into());
    }
    if let Some(recipe) = recipe_of(job) {
        command.extend(
            [recipe.lto.then_some("-dlto"), recipe.debug.then_some("-G")].into_iter().flatten().map(Into::into),
        );
    }
    // PyPI's nvcc does not know where its libraries are.
    let runtime = runtime_of(context, job);
    command.extend(runtime.as_deref().and_then(Path::parent).map(|dir| prefixed("-L", dir)));
    let inputs: BTreeSet<_> = job.modules.iter().map(|module| module.source.file.name().to_owned()).collect();
    DeviceLinkStep {
        name: if index == 0 { "dlink".into() } else { format!("dlink{}", index + 1) },
        command,
        inputs: inputs.into_iter().collect(),
        libraries: runtime.into_iter().collect(),
    }
}

fn for_make(step: &DeviceLinkStep, output: &str) -> String {
    let name = &step.name;
    let command = step.command.iter().map(quote).collect::<Vec<_>>().join(" ").replace('$', "$$");
    let inputs = step.inputs.iter().map(make_word).collect::<Vec<_>>().join(" ");
    let runtime: String = step.libraries.iter().map(|path| format!(", with `{}` in LDLIBS", make_word(path))).collect();
    format!(
        "add the rule `{name}.o: {inputs} ; {command} $^ -o $@`, and put `{name}.o` first among the inputs of {output}{runtime}"
    )
}

fn for_bazel(step: &DeviceLinkStep, output: &str) -> String {
    let name = &step.name;
    let (outside, inside): (Vec<_>, Vec<_>) = step.inputs.iter().partition(|path| path.is_absolute());
    let words: Vec<_> = step.command.iter().map(quote).chain(outside.iter().map(quote)).collect();
    let command = words.join(" ").replace('$', "$$") + " $(SRCS) -o $@";
    let sources = list(inside.iter().map(|path| format!("{:?}", bazel_label(path))));
    let runtime: String =
        step.libraries.iter().map(|path| format!(", with `{}` in its linkopts", bazel_word(path))).collect();
    format!(
        "add `genrule(name = \"{name}\", srcs = [{sources}], outs = [\"{name}.o\"], cmd = {command:?})`, \
         and `\"{name}.o\"` to the srcs of {output}{runtime}"
    )
}

/// The label of a file in the workspace, or below `bazel-out/CONFIGURATION/bin`.
fn bazel_label(path: &Path) -> String {
    let in_workspace: PathBuf = path.iter().skip(if path.starts_with("bazel-out") { 3 } else { 0 }).collect();
    format!("//{}:{}", show(in_workspace.parent().unwrap_or(Path::new(""))), show(os(base_name(path))))
}
