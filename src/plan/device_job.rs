//! One device link: cudald's own, or one that was asked of nvcc.

use super::{Recipe, Step};
use crate::base::Arch;
use crate::base::text::prefixed;
use crate::device::{Module, objects};
use crate::host::Target;
use crate::toolkit::Toolkit;
use crate::toolkit::compiler::HostCompiler;
use crate::toolkit::listing::Commands;
use anyhow::Result;
use std::ffi::OsString;
use std::hash::{Hash, Hasher};
use std::path::Path;

/// The engine, the cache and the verification serve both origins alike.
pub(crate) struct DeviceJob<'a> {
    pub toolkit: &'a Toolkit,
    /// The processor of the host link.
    pub target: Target,
    /// What the result is expected to cover, apart from libcudadevrt.
    pub modules: Vec<Module<'a>>,
    /// The id of libcudadevrt's module, if the result is expected to cover it too.
    pub runtime_module: Option<&'a [u8]>,
    pub targets: Vec<Arch>,
    /// Why only nvlink can tell how this link ends, worded to follow "because".
    pub unpredictable: Option<&'static str>,
    pub origin: Origin<'a>,
}

/// Who wants a device link.
pub(crate) enum Origin<'a> {
    /// cudald, for a host link that lacks it.
    Injected(Recipe<'a>),
    /// The user, of nvcc. The result must be nvcc's own.
    Requested(Request),
}

/// A device link on the user's own line.
#[derive(Hash)]
pub(crate) struct Request {
    /// The `nvcc -dlink` command that does the same, without `-o`.
    pub nvcc_command: Vec<OsString>,
    /// What `nvcc -dryrun` lists. They run in the user's directory.
    pub commands: Commands,
    /// nvlink is pointed to a libnvvm that is not where nvcc says.
    pub supplies_libnvvm: bool,
}

/// Why a device link failed.
#[derive(Clone, Debug, Default)]
pub(crate) struct DeviceLinkFailure {
    /// The ids of the job's modules.
    pub modules: Vec<Vec<u8>>,
    /// Each undefined device symbol, with the id of a module that needs it if nvlink says.
    pub undefined: Vec<(Vec<u8>, Option<Vec<u8>>)>,
    pub duplicates: Vec<Vec<u8>>,
    /// What the tools printed, with the real names of their inputs.
    pub output: Vec<String>,
}

impl DeviceLinkFailure {
    /// Whether it was a device link of exactly `modules`.
    pub(crate) fn is_of(&self, modules: &[Module]) -> bool {
        self.modules.iter().eq(modules.iter().map(|module| module.id))
    }
}

/// All that nvcc needs to do a device link of cudald's own, in the artifact's directory.
pub(crate) struct NvccCall<'a> {
    pub staging: Vec<Step<'a>>,
    pub command: Vec<OsString>,
}

impl<'a> DeviceJob<'a> {
    /// How nvcc does `recipe` for this job's target. Fails if the toolkit or this machine lacks that target.
    pub(crate) fn nvcc_call(&self, recipe: &Recipe<'a>) -> Result<NvccCall<'a>> {
        let target_dir = self.toolkit.cross_target_dir(self.target)?;
        let HostCompiler { program, alias } = HostCompiler::for_target(self.target)?;
        let mut staging = recipe.staging(self);
        // nvcc takes the target, and nvlink's -cpu-arch, from what the compiler is by itself.
        let compiler = alias.as_ref().map_or(program.clone(), |alias| Path::new(".").join(alias));
        staging.extend(alias.map(|alias| Step::Symlink { target: program, link: alias.into() }));
        let mut command = recipe.nvcc_command(self, &compiler);
        command.extend(target_dir.map(|name| prefixed("--target-directory=", name)));
        Ok(NvccCall { staging, command })
    }

    /// An object with the host symbols that the result will have.
    pub(crate) fn preview(&self) -> Result<Vec<u8>> {
        let is_hidden = |id: &[u8]| match &self.origin {
            Origin::Injected(recipe) => !recipe.exported.contains(&id),
            Origin::Requested(request) => request.commands.stub.iter().any(|arg| arg == "-fvisibility=hidden"),
        };
        let ids = self.modules.iter().map(|module| module.id).chain(self.runtime_module);
        let claims = if let Origin::Injected(recipe) = &self.origin { &recipe.claims[..] } else { &[] };
        objects::device_link_outline(self.target.machine(), &self.targets, ids.map(|id| (id, is_hidden(id))), claims)
    }
}

impl Hash for DeviceJob<'_> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (&self.toolkit.nvcc, self.target.machine(), &self.targets).hash(state);
        self.modules.iter().for_each(|module| (module.id, &module.source.file.path).hash(state));
        match &self.origin {
            Origin::Injected(recipe) => recipe.hash(state),
            Origin::Requested(request) => request.hash(state),
        }
    }
}
