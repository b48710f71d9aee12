//! One round on an nvcc line: ask nvcc what it would run, and see what is wrong with that.

use super::listings::Listings;
use crate::base::Diagnostic;
use crate::base::settings::{Settings, variable};
use crate::base::text::path;
use crate::cmdline::nvcc_line::{NvccLine, NvccOption, split_options};
use crate::cmdline::{Flavor, LinkLine};
use crate::driver::planner::{Examiner, Next};
use crate::facts::{Context, Trials};
use crate::formats::Store;
use crate::host::{Target, Tool};
use crate::plan::{Artifact, DeviceJob, DeviceLinkFailure, Origin, PassReason, Plan, Repair, Request};
use crate::resolve::{Linker, Resolution};
use crate::rules::device_link::{explain, job::Forecast};
use crate::rules::nvcc_arguments::architectures::{self, Asked};
use crate::rules::nvcc_arguments::{Modules, NAME, device_step, host_arguments};
use crate::toolkit::listing::{Commands, Listing};
use crate::toolkit::{Discovery, Toolkit};
use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;

pub(super) struct NvccExaminer<'a> {
    nvcc: &'a Tool,
    machine: &'a Discovery,
    linker: &'a Linker,
    settings: &'a Settings,
    listings: Listings<'a>,
    /// The lines of the device links that have been planned, and how many rewrites each had.
    /// All but the last have failed.
    attempts: Vec<(Vec<OsString>, usize)>,
    supplies_libnvvm: bool,
    pub ending: Ending,
}

/// Who does the device link of the line that a plan ends with.
#[derive(Default)]
pub(super) enum Ending {
    #[default]
    Nvcc,
    /// cudald's engine, with the commands of this listing.
    Engine(Rc<Listing>),
    /// The `device-link` rule, when the host link reaches cudald. It is given these words.
    HostLink(Vec<OsString>),
}

/// The options that nvcc takes from its variables.
pub(super) fn flags_from_variables() -> NvccLine {
    let texts = ["NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS"].map(variable);
    let words: Vec<_> = texts.iter().flatten().flat_map(|text| split_options(text.as_bytes())).collect();
    NvccLine::parse(&words).unwrap_or_default()
}

impl<'a> Examiner<'a> for NvccExaminer<'a> {
    fn examine(&mut self, plan: &mut Plan<'a>, store: &'a Store, trials: &Trials) -> Next<'a> {
        self.ending = Ending::Nvcc;
        self.supplies_libnvvm &= !plan.rewrites.is_empty();
        let Ok(line) = NvccLine::parse(&plan.args) else { return Next::Done };
        let listing = self.listings.of(&plan.args);
        let next = self.consult(&line, listing, plan, store, trials);
        // Edits refer to the line with its options files expanded.
        if matches!(next, Next::Repair(..)) && plan.args != line.args() {
            plan.set_args(line.args());
        }
        next
    }
}

impl<'a> NvccExaminer<'a> {
    pub(super) fn new(
        nvcc: &'a Tool,
        machine: &'a Discovery,
        linker: &'a Linker,
        settings: &'a Settings,
        listings: Listings<'a>,
    ) -> Self {
        let (attempts, supplies_libnvvm, ending) = Default::default();
        Self { nvcc, machine, linker, settings, listings, attempts, supplies_libnvvm, ending }
    }

    fn consult(
        &mut self,
        line: &NvccLine,
        listing: Option<Rc<Listing>>,
        plan: &mut Plan<'a>,
        store: &'a Store,
        trials: &Trials,
    ) -> Next<'a> {
        // nvcc lists a name that the shell then changes, so that is a fault only if the file exists as named.
        let is_mangled = || line.parts.iter().any(|part| part.is_mangled() && Path::new(&part.args[0]).exists());
        if plan.rewrites.is_empty()
            && (listing.is_none() || is_mangled())
            && self.settings.enables(NAME)
            && let Some(repair) = host_arguments::repair(line, store)
        {
            return Next::Repair(NAME, repair);
        }
        let Some(listing) = listing else {
            plan.pass_reason = PassReason::NotListed;
            return Next::Done;
        };
        let from_variables = flags_from_variables();
        let uses = |option| line.uses(option) || from_variables.uses(option);
        let is_whole_link = !uses(NvccOption::DeviceLink);
        let may_hand_over = is_whole_link && !uses(NvccOption::KeepsDeviceLink) && !uses(NvccOption::NoDeviceLink);
        if may_hand_over && !plan.rewrites.is_empty() {
            return self.hand_over(line, &listing, plan);
        }
        let (Some((commands, rest)), Ok(toolkit)) = (listing.device_link(), self.machine.toolkit(&self.nvcc.program))
        else {
            return Next::Done;
        };
        let files = commands.inputs().opened();
        let step =
            DeviceStep { line, toolkit, modules: Modules::of(files.iter(), store), files, commands, store, trials };
        let asked = Asked { targets: listing.targets(), lto: step.is_lto(), release: toolkit.version };
        let may_rewrite = self.settings.enables(NAME) && (!may_hand_over || self.settings.enables("device-link"));
        match self.correct_architectures(&step, &asked).filter(|_| may_rewrite && plan.rewrites.len() < 2) {
            Some(Ok(repair)) => return Next::Repair(NAME, repair),
            Some(Err(_)) if may_hand_over => return self.hand_over(line, &listing, plan),
            Some(Err(warning)) => plan.findings.push(warning),
            None => {}
        }

        let attempt = (plan.args.clone(), plan.rewrites.len());
        let known = self.attempts.iter().position(|earlier| *earlier == attempt);
        if let Some(failure) = known.and_then(|index| trials.device_links.get(index)) {
            // The rule would let a shared library with undefined symbols pass, which nvcc does not.
            let would_defer = uses(NvccOption::Shared) && !failure.undefined.is_empty();
            if may_hand_over && !would_defer && self.settings.enables("device-link") {
                return self.hand_over(line, &listing, plan);
            }
            return self.mend_failure(&step, failure, !is_whole_link && may_rewrite, plan);
        }
        if uses(NvccOption::Unlisted) || rest.len() != usize::from(is_whole_link) || !step.commands.are_self_contained()
        {
            tracing::debug!("nvcc does the device link: its commands are not all that it would do");
            return Next::Done;
        }
        self.attempts.truncate(trials.device_links.len());
        self.attempts.push(attempt);
        self.ending = Ending::Engine(Rc::clone(&listing));
        Next::Make(Artifact::device_link(self.job(step, asked)))
    }

    /// The `device-link` rule knows which modules the host link takes, and explains what it cannot mend.
    fn hand_over(&mut self, line: &NvccLine, listing: &Listing, plan: &mut Plan<'a>) -> Next<'a> {
        let from_variables = flags_from_variables();
        let device_options = line.parts.iter().chain(&from_variables.parts).filter_map(super::as_device_option);
        let targets = listing.targets().into_iter().map(|target| target.to_string().into());
        self.ending = Ending::HostLink(targets.chain(device_options).collect());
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
        Some(question(&Context::new(&link, self.machine, self.settings, step.trials)))
    }

    /// An archive may well hold modules that this link does not use, so only those that it pulls count.
    fn correct_architectures(
        &self,
        step: &DeviceStep<'a, '_>,
        asked: &Asked,
    ) -> Option<Result<Repair<'a>, Diagnostic>> {
        let Modules { loose, in_archives } = &step.modules;
        let mut deciding = loose.clone();
        let is_chosen =
            step.line.uses(NvccOption::Architecture) || flags_from_variables().uses(NvccOption::Architecture);
        if loose.is_empty()
            && !is_chosen
            && !in_archives.is_empty()
            && in_archives.iter().all(|it| architectures::is_left_out(it, asked))
        {
            deciding = self.with_context(step, |context| {
                let has_objects = context.link.objects().next().is_some();
                in_archives
                    .iter()
                    .filter(|module| !has_objects || device_step::is_pulled(context.link, module))
                    .cloned()
                    .collect()
            })?;
        }
        architectures::repair(step.line, &deciding, asked).transpose()
    }

    /// Without a repair nvcc runs, fails in its own words, and cudald explains.
    fn mend_failure(
        &mut self,
        step: &DeviceStep<'a, '_>,
        failure: &DeviceLinkFailure,
        may_rewrite: bool,
        plan: &mut Plan<'a>,
    ) -> Next<'a> {
        let libnvvm =
            step.nvvm().filter(|_| may_rewrite && !self.supplies_libnvvm && device_step::lacks_libnvvm(failure));
        if let Some((libnvvm, nvvm)) = libnvvm.and_then(|nvvm| Some((step.toolkit.misplaced_libnvvm(nvvm)?, nvvm))) {
            self.supplies_libnvvm = true;
            return Next::Repair(NAME, device_step::supply_libnvvm(&libnvvm, &nvvm.join("lib64/libnvvm.so")));
        }
        let next = self.with_context(step, |context| {
            let repair = || {
                device_step::leave_out_duplicates(context, step.line, &step.modules, failure)
                    .or_else(|| device_step::add_device_library(context, step.line, failure))
            };
            let repair = may_rewrite.then(repair).flatten();
            if repair.is_none() && (!failure.undefined.is_empty() || !failure.duplicates.is_empty()) {
                let modules: Vec<_> = step.modules.all().cloned().collect();
                let finding = explain::failed(context, &modules, failure, step.toolkit);
                plan.findings.push(Diagnostic { only_on_failure: true, ..finding });
            }
            repair
        });
        next.flatten().map_or(Next::Done, |repair| Next::Repair(NAME, repair))
    }

    fn job(&self, step: DeviceStep<'a, '_>, asked: Asked) -> DeviceJob<'a> {
        let members = step.modules.in_archives.iter().filter(|module| !architectures::is_left_out(module, &asked));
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
            targets: asked.targets,
            unpredictable: forecast.unpredictable,
            origin: Origin::Requested(Request {
                nvcc_command,
                commands: step.commands,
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
    trials: &'r Trials,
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
