//! Standing in for nvcc: mending its arguments, doing its device link faster, and steering its
//! host link to cudald for the other rules. What a line means is for `nvcc -dryrun` to say.

mod dry_run;
mod examiner;
mod listings;

use super::planner::Planner;
use super::steer;
use crate::base::settings::{NVCC_OPTIONS, Settings};
use crate::base::text::{os, path, quote};
use crate::cmdline::nvcc_line::{Kind, NvccLine, NvccOption, Part, items, suits_nvcc};
use crate::execute::{self, Builder};
use crate::host::scratch::Scratch;
use crate::host::{Tool, process, shims};
use crate::plan::{PassReason, Plan};
use crate::resolve::Linker;
use crate::toolkit::Discovery;
use crate::toolkit::listing::Listing;
use crate::{report, rules};
use anyhow::{Context, Result};
use examiner::{Ending, NvccExaminer, flags_from_variables};
use listings::Listings;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::process::{Command, ExitCode};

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
    if !is_whole_link && report::mistakes(settings, &rules::names()) {
        return Ok(ExitCode::FAILURE);
    }
    let output = line.values_of(NvccOption::Output).last();
    let output = output.unwrap_or(if is_whole_link { "a.out" } else { "a_dlink.o" }.as_ref());
    let start =
        || Plan { output: output.into(), ..Plan::unchanged(nvcc.words(), args.clone(), PassReason::NothingToMend) };

    let scratch =
        Scratch::such_that(|dir| suits_nvcc(dir) && shims::fits_in_a_list(dir) && quote(dir).starts_with('/'));
    let (machine, linker) = (Discovery::new(settings.toolkit.clone()), Linker::new("ld.bfd".as_ref()));
    let mut planner = Planner::new(Builder::new(settings, scratch));
    // nvcc compiles sources to temporary objects, so it does their device link itself. An options
    // file that is still on the line may be a pipe, which only one nvcc can read.
    let is_worth_asking = (!line.has_sources() || !line.refused().is_empty()) && !line.uses(NvccOption::OptionsFile);
    let (plan, ending) = match planner.builder.scratch.path().map(Path::to_owned) {
        Ok(temporary) if is_worth_asking => {
            let mut examiner = NvccExaminer::new(nvcc, &machine, &linker, settings, Listings::new(nvcc, temporary));
            (planner.settle(&mut examiner, start), examiner.ending)
        }
        _ => (start(), Ending::Nvcc),
    };
    let call = Call { nvcc, plan, ending, is_whole_link, builder: planner.builder };
    if !is_whole_link || settings.is_audit() && !call.plan.rewrites.is_empty() {
        report::count(&call.plan, settings);
    }
    match settings {
        _ if settings.dry_run => dry_run::print(call),
        _ if settings.is_audit() => {
            report::audit(&call.plan, settings);
            Call { plan: start(), ending: Ending::Nvcc, ..call }.carry_out()
        }
        _ => {
            report::announce(&call.plan, settings);
            call.carry_out()
        }
    }
}

/// A planned call of nvcc.
struct Call<'a> {
    nvcc: &'a Tool,
    plan: Plan<'a>,
    ending: Ending,
    is_whole_link: bool,
    builder: Builder<'a>,
}

impl Call<'_> {
    fn carry_out(self) -> Result<ExitCode> {
        if self.plan.is_refused() {
            return Ok(ExitCode::FAILURE);
        }
        let made = self.plan.artifacts.last().and_then(|planned| self.builder.made(&planned.dir));
        let command = match (&self.ending, made) {
            (Ending::Engine(listing), Some(made)) => {
                let (commands, _) = listing.device_link().context("nvcc lists no device link")?;
                match execute::deliver(made, &commands, self.is_whole_link) {
                    Ok(messages) => {
                        report::replay(&[], &[&listing.warnings[..], &messages].concat());
                        if !self.is_whole_link {
                            return Ok(ExitCode::SUCCESS);
                        }
                        self.host_link(listing)
                    }
                    Err(reason) => {
                        tracing::debug!("nvcc does the device link: {reason:#}");
                        self.nvcc_command()
                    }
                }
            }
            _ => self.nvcc_command(),
        };
        match execute::supervise(command, &self.plan, self.builder)? {}
    }

    /// nvcc on the plan's line, with its host link led to cudald.
    fn nvcc_command(&self) -> Command {
        if !self.is_whole_link {
            return self.nvcc.command(&self.plan.args);
        }
        let mut command = match shims::linker_dir(self.builder.settings, &self.builder.scratch) {
            Ok(dir) => steer::steered(self.nvcc, &self.plan.args, &dir, &[]),
            Err(error) => steer::unsteered(self.nvcc, &self.plan.args, &error),
        };
        if let Ending::HostLink(words) = &self.ending {
            command.env(NVCC_OPTIONS, shell_words::join(words.iter().map(|word| word.to_string_lossy())));
        }
        command
    }

    /// The last command of `listing`, as nvcc would run it. Starting nvcc again for it would take
    /// as long as a small device link.
    fn host_link(&self, listing: &Listing) -> Command {
        let mut shell = Command::new("/bin/sh");
        process::tune_heap(&mut shell);
        shell.envs(self.nvcc_command().get_envs().filter_map(|(name, value)| Some((name, value?))));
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
        let absolute = std::path::absolute(file).ok().filter(|_| name.starts_with('X') && file.exists());
        absolute.map_or(item.to_owned(), |file| [option, file.as_os_str()].join(os(b"")))
    };
    let value = items(value).map(anchored).collect::<Vec<_>>().join(os(b","));
    Some([format!("-{name}=").into(), value].join(os(b"")))
}
