//! Standing in for nvcc: mending its arguments, doing its device link faster, and steering its
//! host link to cudald for the other rules. What a line means is for `nvcc -dryrun` to say.

mod dry_run;
mod examine;

use super::call::{Call, Next, see_through};
use super::steer;
use crate::base::Diagnostic;
use crate::base::settings::{NVCC_OPTIONS, Settings, variable};
use crate::base::text::{os, path, quote};
use crate::cmdline::nvcc_line::{Kind, NvccLine, NvccOption, Part, items, split_options, suits_nvcc};
use crate::execute::{self, Builder};
use crate::formats::Store;
use crate::host::scratch::Scratch;
use crate::host::{Tool, process, shims};
use crate::plan::{Observations, PassReason, Plan, Question};
use crate::report;
use crate::resolve::Linker;
use crate::rules;
use crate::toolkit::Discovery;
use crate::toolkit::listing::{self, Listing};
use anyhow::{Context, Result};
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::process::{Command, ExitCode};
use std::rc::Rc;

/// Stands in for `nvcc`. Returns only if that is not run.
pub(super) fn run(nvcc: &Tool, args: Vec<OsString>, settings: &Settings) -> Result<ExitCode> {
    let (line, from_variables) = (NvccLine::parse(&args)?, flags_from_variables());
    if line.only_compiles() || from_variables.only_compiles() {
        return steer::pass_through(nvcc, args, settings, PassReason::NotALink);
    }
    if line.is_question() || from_variables.uses(NvccOption::Question) {
        return steer::answer(nvcc, &args);
    }
    let is_whole_link = !line.uses(NvccOption::DeviceLink) && !from_variables.uses(NvccOption::DeviceLink);
    let output = line.values_of(NvccOption::Output).last();
    let scratch =
        Scratch::such_that(|dir| suits_nvcc(dir) && shims::fits_in_a_list(dir) && quote(dir).starts_with('/'));
    // nvcc compiles sources to temporary objects, so it does their device link itself. An options
    // file that is still on the line may be a pipe, which only one nvcc can read.
    let is_worth_asking = (!line.has_sources() || !line.refused().is_empty()) && !line.uses(NvccOption::OptionsFile);
    let temporary = if is_worth_asking { scratch.path().ok().map(Path::to_owned) } else { None };
    let call = NvccCall {
        nvcc,
        args: &args,
        from_variables: &from_variables,
        output: output.unwrap_or(if is_whole_link { "a.out" } else { "a_dlink.o" }.as_ref()).as_ref(),
        is_whole_link,
        temporary: temporary.as_deref(),
        machine: &Discovery::new(settings.toolkit.clone()),
        linker: &Linker::new("ld.bfd".as_ref()),
        settings,
        may_repair: true,
        supplies_libnvvm: false,
        has_corrected_architectures: false,
        device_linker: DeviceLinker::Nvcc,
    };
    see_through(&call, Builder::new(settings, scratch))
}

/// The options that nvcc takes from its variables.
fn flags_from_variables() -> NvccLine {
    let texts = ["NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS"].map(variable);
    let words: Vec<_> = texts.iter().flatten().flat_map(|text| split_options(text.as_bytes())).collect();
    NvccLine::parse(&words).unwrap_or_default()
}

/// A call of nvcc that links.
#[derive(Clone)]
struct NvccCall<'a> {
    nvcc: &'a Tool,
    args: &'a [OsString],
    from_variables: &'a NvccLine,
    output: &'a Path,
    is_whole_link: bool,
    /// Where a listing has nvcc's temporary files; `None` if nvcc is not asked for one.
    temporary: Option<&'a Path>,
    machine: &'a Discovery,
    linker: &'a Linker,
    settings: &'a Settings,
    may_repair: bool,
    supplies_libnvvm: bool,
    has_corrected_architectures: bool,
    device_linker: DeviceLinker,
}

/// Who does the device link of the line that a plan ends with.
#[derive(Clone)]
enum DeviceLinker {
    Nvcc,
    /// cudald's engine, with the commands of this listing.
    Engine(Rc<Listing>),
    /// The `device-link` rule, when the host link reaches cudald. It is given these words.
    HostLink(Vec<OsString>),
}

impl<'a> Call<'a> for NvccCall<'a> {
    fn as_given(&self) -> Plan<'a> {
        // A whole link's ld line reports them.
        let findings = if self.is_whole_link { Vec::new() } else { self.settings.mistakes(&rules::names()) };
        let plan = Plan::unchanged(self.nvcc.words(), self.args.to_vec(), PassReason::NothingToMend);
        Plan { output: self.output.into(), findings, ..plan }
    }

    fn examine(&mut self, plan: &mut Plan<'a>, store: &'a Store, seen: &Observations) -> Result<Next<'a>, Diagnostic> {
        if self.temporary.is_none() || plan.is_refused() {
            return Ok(Next::Done);
        }
        let Some(listing) = seen.listings.get(&plan.args) else { return Ok(Next::Ask(Question::Listing)) };
        let line = NvccLine::parse(&plan.args)?;
        let next = self.consult(&line, listing.as_ref(), plan, store, seen);
        // Edits refer to the line with its options files expanded.
        if matches!(next, Next::Repair(..)) && plan.args != line.args() {
            plan.set_args(line.args());
        }
        Ok(next)
    }

    fn without_repairs(self) -> Self {
        Self { may_repair: false, ..self }
    }

    fn list(&self, args: &[OsString]) -> Option<Listing> {
        let has_threads = [&NvccLine::parse(args).ok()?, self.from_variables].map(|it| it.uses(NvccOption::Threads));
        let tool = self.nvcc.clone().launched_by(Vec::new());
        let command = |options: &[OsString]| {
            let mut nvcc = tool.command(&[options, args].concat());
            if has_threads.contains(&true) {
                listing::on_one_thread(&mut nvcc);
            }
            process::as_helper(&mut nvcc);
            nvcc
        };
        Listing::ask(command, "".as_ref(), self.temporary?)
    }

    fn command(&self, plan: &Plan, builder: &Builder) -> Result<Option<Command>> {
        let made = plan.artifacts.last().and_then(|planned| builder.made(&planned.dir));
        if let (DeviceLinker::Engine(listing), Some(made)) = (&self.device_linker, made) {
            let (commands, _) = listing.device_link().context("nvcc lists no device link")?;
            match execute::deliver(made, &commands, self.is_whole_link) {
                Ok(messages) => {
                    report::replay(&[], &[&listing.warnings[..], &messages].concat());
                    return Ok(self.is_whole_link.then(|| self.host_link(listing, plan, builder)));
                }
                Err(reason) => tracing::debug!("nvcc does the device link: {reason:#}"),
            }
        }
        Ok(Some(self.nvcc_command(plan, builder)))
    }

    fn is_counted(&self, plan: &Plan) -> bool {
        // In an audit, a line that needs a rewrite may never reach its host link.
        !self.is_whole_link || self.settings.audit && !plan.rewrites.is_empty()
    }

    fn print_dry_run(&self, plan: Plan, builder: Builder) -> Result<ExitCode> {
        dry_run::print(self, plan, builder)
    }
}

impl NvccCall<'_> {
    /// nvcc on the plan's line, with its host link led to cudald.
    fn nvcc_command(&self, plan: &Plan, builder: &Builder) -> Command {
        if !self.is_whole_link {
            return self.nvcc.command(&plan.args);
        }
        let mut command = match shims::linker_dir(self.settings, &builder.scratch) {
            Ok(dir) => steer::steered(self.nvcc, &plan.args, &dir, &[]),
            Err(error) => steer::unsteered(self.nvcc, &plan.args, &error),
        };
        if let DeviceLinker::HostLink(words) = &self.device_linker {
            command.env(NVCC_OPTIONS, shell_words::join(words.iter().map(|word| word.to_string_lossy())));
        }
        command
    }

    /// The last command of `listing`, as nvcc would run it. Starting nvcc again for it would take
    /// as long as a small device link.
    fn host_link(&self, listing: &Listing, plan: &Plan, builder: &Builder) -> Command {
        let mut shell = Command::new("/bin/sh");
        process::tune_heap(&mut shell);
        shell.envs(self.nvcc_command(plan, builder).get_envs().filter_map(|(name, value)| Some((name, value?))));
        shell.envs(listing.settings.iter().cloned()).arg("-c").args(listing.commands.last());
        shell
    }
}

/// An option that bears on the device link, as one word that means the same in another directory.
fn as_device_option(part: &Part) -> Option<OsString> {
    let (Kind::Option(name, value), Some(NvccOption::Device)) = (&part.kind, part.option()) else { return None };
    if value.is_empty() {
        return Some(format!("-{name}").into());
    }
    let anchored = |item: &OsStr| {
        let bytes = item.as_bytes();
        let start = if bytes.starts_with(b"-L") { 2 } else { memchr::memchr(b'=', bytes).map_or(0, |at| at + 1) };
        let (option, file) = (os(&bytes[..start]), path(&bytes[start..]));
        match std::path::absolute(file) {
            Ok(absolute) if name.starts_with('X') && file.exists() => [option, absolute.as_os_str()].join(os(b"")),
            _ => item.to_owned(),
        }
    };
    let value = items(value).map(anchored).collect::<Vec<_>>().join(os(b","));
    Some([format!("-{name}=").into(), value].join(os(b"")))
}
