//! Getting the commands of a device link from nvcc, and having nvcc run them.

use super::super::cache::{Answer, Cache, Key, Query};
use super::super::steps;
use super::site::Linked;
use crate::base::text::{prefixed, show, starts_with_any};
use crate::host::{process, tool};
use crate::plan::recipe::OUTPUT;
use crate::plan::{DeviceJob, Origin, Step};
use crate::toolkit::listing::{Commands, Listing};
use crate::toolkit::nvcc;
use crate::toolkit::nvlink::{NvlinkLine, Role};
use anyhow::{Context, Result};
use std::ffi::OsString;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

/// The `nvcc -dlink` command of a device link of cudald's own.
pub(super) struct OwnNvcc<'d> {
    words: Vec<OsString>,
    /// Holds its inputs.
    dir: &'d Path,
    has_users_options: bool,
}

impl<'d> OwnNvcc<'d> {
    /// Puts the job's inputs into `dir`. `None` for a device link on the user's own line.
    pub(super) fn staged(job: &DeviceJob, dir: &'d Path) -> Result<Option<Self>> {
        let Origin::Injected(recipe) = &job.origin else { return Ok(None) };
        let call = job.nvcc_call(recipe)?;
        call.staging.iter().try_for_each(|step| steps::run(step, dir))?;
        Ok(Some(Self { words: call.command, dir, has_users_options: !recipe.options.is_empty() }))
    }

    fn command(&self, options: &[OsString]) -> Command {
        let mut command = nvcc::command(&self.dir.join(&self.words[0]));
        command.arg0(&self.words[0]).args(&self.words[1..]).args(options).current_dir(self.dir).env("TMPDIR", ".");
        command
    }

    fn list(&self) -> Result<Commands> {
        let listing = Listing::ask(|options| self.command(options), self.dir, Path::new("."));
        let listing = listing.context("nvcc -dryrun fails")?;
        let commands = listing.device_link().filter(|(_, rest)| rest.is_empty());
        Ok(commands.context("nvcc would run other steps than nvlink, fatbinary and the host compiler")?.0)
    }

    /// As [`Self::list`]. The line is cudald's own and names no file of options, so the commands follow from
    /// it, nvcc, its profile, the host compiler and the environment.
    fn list_once(&self, cache: &Cache) -> Result<Commands> {
        let compiler = self.words.iter().skip_while(|word| *word != "-ccbin").nth(1);
        let programs = Vec::from_iter(self.words[..1].iter().chain(compiler).map(|word| self.dir.join(word)));
        if self.has_users_options || programs.iter().any(|program| tool::is_wrapper(program)) {
            return self.list();
        }
        let mut key = Key::new("listing");
        key.add_words(&self.words);
        // nvcc looks around in its toolkit, which the line names only by a link.
        key.add_words(programs.iter().flat_map(|program| program.canonicalize()));
        programs.iter().for_each(|program| key.add_program(program));
        let query = Query { key: key.finish(), circumstances: environment(), cwd: self.dir, private_dir: self.dir };
        let ask = || {
            let profile = Path::new(&self.words[0]).with_file_name("nvcc.profile");
            Some(Answer { text: serde_json::to_vec(&self.list().ok()?).ok()?, files: Some(vec![profile]) })
        };
        cache.answer(&query, ask).and_then(|text| serde_json::from_slice(&text).ok()).map_or_else(|| self.list(), Ok)
    }

    /// The result, and what nvcc said.
    pub(super) fn link(&self) -> Result<(Linked, Vec<u8>)> {
        let _ = fs::remove_file(self.dir.join(OUTPUT));
        let run =
            process::capture(&mut self.command(&[])).with_context(|| format!("cannot run {}", show(&self.words[0])))?;
        let mut messages = [run.stdout, run.stderr].concat();
        if run.status.success() && self.dir.join(OUTPUT).is_file() {
            return Ok((Linked::Object, messages));
        }
        messages.extend(format!("\nnvcc -dlink made no object ({})", run.status).bytes());
        Ok((Linked::Failed, messages))
    }
}

/// A digest of the environment, without what make, the shell and cudald change from run to run.
fn environment() -> Vec<u8> {
    let mut variables = Vec::from_iter(std::env::vars_os());
    variables.retain(|(name, _)| !starts_with_any(name.as_bytes(), "MAKE MFLAGS CUDALD_ COLLECT_ OLDPWD SHLVL"));
    variables.sort();
    let mut digest = Key::new("environment");
    digest.add_words(variables.into_iter().flat_map(|(name, value)| [name, value]));
    digest.finish().as_bytes().into()
}

/// The commands of `job`, which run in `cwd`.
pub(super) fn commands(
    job: &DeviceJob,
    own: Option<&OwnNvcc>,
    cache: Option<&Cache>,
    cwd: &Path,
    dir: &Path,
) -> Result<Commands> {
    let mut commands = match &job.origin {
        Origin::Requested(request) if !request.supplies_libnvvm => return Ok(request.commands.clone()),
        Origin::Requested(request) => request.commands.clone(),
        Origin::Injected(_) => {
            let own = own.context("the device link is not staged")?;
            cache.map_or_else(|| own.list(), |cache| own.list_once(cache))?
        }
    };
    let named = NvlinkLine::parse(&commands.nvlinks[0]).file(Role::NvvmDir).map(|named| cwd.join(named));
    let Some((libnvvm, named)) = named.and_then(|named| Some((job.toolkit.misplaced_libnvvm(&named)?, named))) else {
        return Ok(commands);
    };
    // libnvvm is not where nvcc says, so nvlink is pointed to a directory that has it.
    let staging = [
        Step::MakeDir("nvvm/lib64".into()),
        Step::Symlink { target: libnvvm, link: "nvvm/lib64/libnvvm.so".into() },
        Step::Symlink { target: named.join("libdevice"), link: "nvvm/libdevice".into() },
    ];
    staging.iter().try_for_each(|step| steps::run(step, dir))?;
    let nvvm = dir.join("nvvm");
    let option = || vec![prefixed("-nvvmpath=", nvvm.strip_prefix(cwd).unwrap_or(&nvvm))];
    let pointed = |line: NvlinkLine| line.replacing(|argument| (argument.role == Role::NvvmDir).then(option));
    commands.nvlinks = commands.nvlink_lines().map(pointed).collect();
    Ok(commands)
}
