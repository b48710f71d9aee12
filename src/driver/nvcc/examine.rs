//! One round on an nvcc line: ask nvcc what it would run, and see what is wrong with that.

use super::{DeviceLinker, NvccCall};
use crate::base::Diagnostic;
use crate::base::text::path;
use crate::cmdline::nvcc_line::{NvccLine, NvccOption};
use crate::cmdline::{Flavor, LinkLine};
use crate::device::Module;
use crate::driver::call::Next;
use crate::facts::Context;
use crate::formats::Store;
use crate::host::Target;
use crate::plan::{Artifact, DeviceJob, DeviceLinkFailure, Observations, Origin, PassReason, Plan, Repair, Request};
use crate::resolve::Resolution;
use crate::rules::device_link::{explain, job::Forecast, targets::choice::Wishes};
use crate::rules::nvcc_arguments::architectures::{self, Asked};
use crate::rules::nvcc_arguments::{Modules, NAME, device_step, host_arguments};
use crate::toolkit::Toolkit;
use crate::toolkit::listing::{Commands, Listing};
use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;

impl<'a> NvccCall<'a> {
    pub(super) fn consult(
        &mut self,
        line: &NvccLine,
        listing: Option<&Rc<Listing>>,
        plan: &mut Plan<'a>,
        store: &'a Store,
        seen: &Observations,
    ) -> Next<'a> {
        // nvcc lists a name that the shell then changes, so that is a fault only if the file exists as named.
        let is_mangled = || line.parts.iter().any(|part| part.is_mangled() && Path::new(&part.args[0]).exists());
        if plan.rewrites.is_empty()
            && (listing.is_none() || is_mangled())
            && self.enables(NAME)
            && let Some(repair) = host_arguments::repair(line, store)
        {
            return Next::Repair(NAME, repair.into());
        }
        let Some(listing) = listing else {
            plan.pass_reason = PassReason::NotListed;
            return Next::Done;
        };
        let (from_variables, is_whole_link) = (self.from_variables, self.is_whole_link);
        let uses = |option| line.uses(option) || from_variables.uses(option);
        let may_hand_over = is_whole_link && !uses(NvccOption::KeepsDeviceLink) && !uses(NvccOption::NoDeviceLink);
        if may_hand_over && !plan.rewrites.is_empty() {
            return self.hand_over(line, listing, plan);
        }
        let (Some((commands, rest)), Ok(toolkit)) = (listing.device_link(), self.machine.toolkit(&self.nvcc.program))
        else {
            return Next::Done;
        };
        let files = commands.inputs().opened();
        let step =
            DeviceStep { line, toolkit, modules: Modules::of(files.iter(), store), files, commands, store, seen };
        let asked = Asked { targets: listing.targets(), lto: step.is_lto(), release: toolkit.version };
        let may_rewrite = self.enables(NAME) && (!may_hand_over || self.enables("device-link"));
        let device_link = Artifact::device_link(self.job(&step, &asked));
        let failure = seen.failure_of(&device_link);
        if may_rewrite
            && !self.has_corrected_architectures
            && let Some(correction) = self.correct_architectures(&step, &asked, failure)
        {
            // nvcc links such a line, though it leaves kernels out.
            plan.may_link_as_given |= plan.rewrites.is_empty();
            match correction {
                Ok(repair) => {
                    self.has_corrected_architectures = true;
                    return Next::Repair(NAME, repair.into());
                }
                Err(_) if may_hand_over => return self.hand_over(line, listing, plan),
                Err(warning) => plan.findings.push(warning),
            }
        }

        if let Some(failure) = failure {
            // The rule would let a shared library with undefined symbols pass, which nvcc does not.
            let would_defer = uses(NvccOption::Shared) && !failure.undefined.is_empty();
            if may_hand_over && !would_defer && self.enables("device-link") {
                return self.hand_over(line, listing, plan);
            }
            return self.mend_failure(&step, failure, !is_whole_link && may_rewrite, plan);
        }
        if uses(NvccOption::Unlisted) || rest.len() != usize::from(is_whole_link) || !step.commands.are_self_contained()
        {
            tracing::debug!("nvcc does the device link: its commands are not all that it would do");
            return Next::Done;
        }
        self.device_linker = DeviceLinker::Engine(Rc::clone(listing));
        Next::Make(device_link)
    }

    fn enables(&self, rule: &str) -> bool {
        self.may_repair && self.settings.enables(rule)
    }

    /// Whether the user has chosen the architectures of `line`.
    fn names_architectures(&self, line: &NvccLine) -> bool {
        !self.has_corrected_architectures
            && (line.uses(NvccOption::Architecture) || self.from_variables.uses(NvccOption::Architecture))
    }

    /// The `device-link` rule knows which modules the host link takes, and explains what it cannot mend.
    fn hand_over(&mut self, line: &NvccLine, listing: &Listing, plan: &mut Plan<'a>) -> Next<'a> {
        let device_options = line.parts.iter().chain(&self.from_variables.parts).filter_map(super::as_device_option);
        let targets = Wishes::words(listing.targets(), self.names_architectures(line));
        self.device_linker = DeviceLinker::HostLink(targets.chain(device_options).collect());
        plan.args.push("-nodlink".into());
        plan.is_added.push(true);
        Next::Done
    }

    /// Asks `question` of the host link that the step's files would make.
    fn with_context<T>(&self, step: &DeviceStep<'a, '_>, question: impl FnOnce(&Context<'a, '_>) -> T) -> Option<T> {
        let start = ["-u", "main", "--start-group"].map(OsString::from);
        let files = step.files.iter().map(OsString::from);
        let line = LinkLine::parse(start.into_iter().chain(files).chain(["--end-group".into()]).collect(), Flavor::Bfd);
        let link = Resolution::new(line, self.linker, step.store).ok()?;
        Some(question(&Context::new(&link, self.machine, self.settings, step.seen)))
    }

    /// The architectures are wrong if they leave out every kernel, or a module for want of which nvlink fails.
    /// An archive may well hold modules that this link does not use.
    fn correct_architectures(
        &self,
        step: &DeviceStep<'a, '_>,
        asked: &Asked,
        failure: Option<&DeviceLinkFailure>,
    ) -> Option<Result<Repair<'a>, Diagnostic>> {
        let is_left_out = |module: &Module| architectures::is_left_out(module, asked);
        let Modules { loose, in_archives } = &step.modules;
        // nvlink does not cover a member that it leaves out, so the host link can still give it a device link.
        let suspects = if self.names_architectures(step.line) { &[] } else { &in_archives[..] };
        let undefined = failure.map_or(&[][..], |failure| &failure.undefined);
        if !loose.iter().chain(suspects).any(is_left_out) {
            return None;
        }
        let used = self.with_context(step, |context| device_step::used_modules(context.link, &step.modules))?;
        let is_missed = |it: &Module| is_left_out(it) && undefined.iter().any(|(name, _)| it.symbols().defines(name));
        if !architectures::links_no_kernel(&used, asked) && !used.iter().any(is_missed) {
            return None;
        }
        Some(architectures::repair(step.line, &used, asked))
    }

    /// Without a repair nvcc runs, fails in its own words, and cudald explains.
    fn mend_failure(
        &mut self,
        step: &DeviceStep<'a, '_>,
        failure: &DeviceLinkFailure,
        may_rewrite: bool,
        plan: &mut Plan<'a>,
    ) -> Next<'a> {
        if may_rewrite
            && !self.supplies_libnvvm
            && device_step::lacks_libnvvm(failure)
            && let Some(nvvm) = step.nvvm()
            && let Some(libnvvm) = step.toolkit.misplaced_libnvvm(nvvm)
        {
            self.supplies_libnvvm = true;
            return Next::Repair(NAME, device_step::supply_libnvvm(&libnvvm, &nvvm.join("lib64/libnvvm.so")).into());
        }
        let next = self.with_context(step, |context| {
            let repair = || {
                device_step::leave_out_duplicates(context, step.line, &step.modules, failure)
                    .or_else(|| device_step::add_device_library(context, step.line, failure))
            };
            let repair = if may_rewrite { repair() } else { None };
            if repair.is_none() && explain::is_known(failure) {
                let modules: Vec<_> = step.modules.all().cloned().collect();
                let finding = explain::failed(context, &modules, failure, step.toolkit);
                plan.findings.push(Diagnostic { only_on_failure: true, ..finding });
            }
            repair
        });
        next.flatten().map_or(Next::Done, |repair| Next::Repair(NAME, repair.into()))
    }

    fn job(&self, step: &DeviceStep<'a, '_>, asked: &Asked) -> DeviceJob<'a> {
        let members = step.modules.in_archives.iter().filter(|module| !architectures::is_left_out(module, asked));
        let modules: Vec<_> = step.modules.loose.iter().chain(members).cloned().collect();
        // Only a dry run needs the forecast, which means decompressing every module.
        let runtime = step.files.iter().find(|file| file.ends_with("libcudadevrt.a")).map(PathBuf::as_path);
        let forecast = Forecast::of(if self.settings.dry_run { &modules } else { &[] }, runtime, step.store);
        let is_left_out = |option| matches!(option, Some(NvccOption::Output | NvccOption::DeviceLink));
        let args = step.line.parts.iter().filter(|part| !is_left_out(part.option())).flat_map(|part| part.args.clone());
        let nvcc_command = self.nvcc.words().into_iter().chain(["-dlink".into()]).chain(args).collect();
        DeviceJob {
            toolkit: step.toolkit,
            target: modules.first().and_then(|module| Target::of(module.elf.machine())).unwrap_or(Target::HOST),
            modules,
            runtime_module: forecast.runtime_module,
            targets: asked.targets.clone(),
            unpredictable: forecast.unpredictable,
            origin: Origin::Requested(Request {
                nvcc_command,
                commands: step.commands.clone(),
                supplies_libnvvm: self.supplies_libnvvm,
            }),
        }
    }
}

/// The device link of an nvcc line, as nvcc lists it.
struct DeviceStep<'a, 'r> {
    line: &'r NvccLine,
    toolkit: &'a Toolkit,
    commands: Commands,
    /// What nvlink opens.
    files: Vec<PathBuf>,
    modules: Modules<'a>,
    store: &'a Store,
    seen: &'r Observations,
}

impl DeviceStep<'_, '_> {
    fn nvlink_words(&self) -> impl Iterator<Item = &[u8]> {
        self.commands.nvlinks.iter().flatten().map(|word| word.as_bytes())
    }

    fn is_lto(&self) -> bool {
        self.nvlink_words().any(|word| matches!(word, b"-dlto" | b"--dlto" | b"-lto" | b"--link-time-opt"))
    }

    /// Where nvlink is told to look for NVVM.
    fn nvvm(&self) -> Option<&Path> {
        self.nvlink_words().find_map(|word| word.strip_prefix(b"-nvvmpath=")).map(path)
    }
}
