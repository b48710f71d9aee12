//! The nvlink runs of a link in parts, derived from those of the whole link.

use super::super::site::Site;
use super::super::task::Task;
use super::summary::Summary;
use crate::base::text::{os, show};
use crate::toolkit::nvlink::{Argument, NvlinkLine, Role, Selection};
use anyhow::{Context, Result, bail, ensure};
use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};

/// Parts drop nothing of their own, since one module may launch the kernels of another.
const KEEP_ALL: &str = "--ignore-host-info";

/// nvlink's command for one architecture, without its files.
pub(super) struct Template {
    pub selection: Selection,
    /// The cubin that fatbinary's command names.
    pub whole_output: PathBuf,
    options: Vec<OsString>,
    /// The words that name libcudadevrt.a. nvlink takes it only if it is needed.
    runtime: Vec<OsString>,
}

/// What is the same for a part on every architecture.
pub(super) struct PartOptions {
    pub threads: usize,
    /// With libcudadevrt.a at hand, any undefined name in a helper makes nvlink keep all of both.
    pub offers_runtime: bool,
    /// A file of options that name all that the part keeps.
    pub used: Option<PathBuf>,
}

fn is_runtime(argument: &Argument) -> bool {
    match argument.role {
        Role::Library => argument.value.split(|&byte| byte == b',').any(|name| name == b"cudadevrt"),
        Role::Input => argument.path().ends_with("libcudadevrt.a"),
        _ => false,
    }
}

impl Template {
    pub(super) fn of(line: NvlinkLine) -> Result<Self> {
        let needs_the_whole = |role| matches!(role, Role::Whole | Role::OptionsFile | Role::Other);
        if let Some(option) = line.arguments.iter().find(|argument| needs_the_whole(argument.role)) {
            bail!("nvlink would get {}", show(&option.words[0]));
        }
        let is_left_out = |argument: &Argument| {
            matches!(argument.role, Role::Input | Role::Library | Role::Output | Role::ModuleList | Role::ReportArch)
                || argument.words == [KEEP_ALL]
        };
        let mut options = line.replacing(|argument| is_left_out(argument).then(Vec::new));
        options.push(KEEP_ALL.into());
        let word_for = |it: &Argument| if it.role == Role::Input { it.path().into() } else { "-lcudadevrt".into() };
        Ok(Self {
            selection: line.selection().context("nvlink would get no single architecture")?,
            whole_output: line.file(Role::Output).context("nvcc would not name nvlink's output")?.into(),
            options,
            runtime: line.arguments.iter().filter(|argument| is_runtime(argument)).map(word_for).collect(),
        })
    }

    /// Summarises the LTO code in `input`, which nvlink prints as PTX to `output`.
    pub(super) fn summarise(&self, site: &Site, input: &Path, output: &Path) -> Result<Summary> {
        // Partial LTO keeps whatever another module could refer to.
        let more = ["-emit-ptx".into(), "--force-partial-lto".into(), input.into(), "-o".into(), output.into()];
        let command = [&self.options[..], &more].concat();
        let mut hold = site.hold(site.nvlink_key(&command));
        let stored = hold.as_mut().and_then(|hold| hold.read());
        if let Some(summary) = stored.and_then(|[json]| serde_json::from_slice(&json).ok()) {
            return Ok(summary);
        }
        // Unoptimised it takes a tenth of the time, but the nvlink of CUDA 12.1 has no such option.
        let mut run = site.run(&[&command[..], &["-Xnvvm=-opt=0".into()]].concat())?;
        if !run.status.success() {
            run = site.run(&command)?;
        }
        ensure!(run.status.success(), "{}", show(os(run.stderr.trim_ascii())));
        let ptx = fs::read(site.cwd.join(output)).context("nvlink printed no PTX")?;
        let _ = fs::remove_file(site.cwd.join(output));
        let summary = Summary::of_ptx(&String::from_utf8_lossy(&ptx))?;
        site.store(hold, &[&serde_json::to_vec(&summary)?]);
        Ok(summary)
    }

    /// Links the modules in `inputs`.
    pub(super) fn link(&self, site: &Site, inputs: &[PathBuf], options: &PartOptions, output: &Path) -> Result<Task> {
        let mut command = self.options.clone();
        if options.threads > 1 && !command.iter().any(|word| word.to_string_lossy().contains("-split-compile")) {
            command.push(format!("-split-compile={}", options.threads).into());
        }
        command.extend(options.used.iter().flat_map(|file| ["--options-file".into(), file.into()]));
        command.push("--register-link-binaries=".into());
        command.extend(inputs.iter().map(OsString::from));
        if options.offers_runtime {
            command.extend_from_slice(&self.runtime);
        } else {
            // Without this option, the nvlink of CUDA 13.2 fails when it finds no libcudadevrt.a to remove.
            command.push("--keep-system-libraries".into());
        }
        command.extend(["-o".into(), output.into()]);
        Task::nvlink(&command, site.nvlink_key(&command))
    }
}
