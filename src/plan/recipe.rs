//! A device link of cudald's own, as steps that stage its inputs and a command for nvcc.
//!
//! It runs in a private directory, under generated names, with the toolkit linked in as `cuda`.
//! nvcc passes names through a shell, and CUDA 13 writes its search paths into the cubin.

use super::{DeviceJob, Step};
use crate::base::Arch;
use crate::base::text::base_name;
use crate::device::claims;
use crate::device::symbols::Names;
use crate::toolkit::Toolkit;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

/// The name of the result.
pub(crate) const OUTPUT: &str = "dlink.o";
/// The name of the link to the toolkit.
pub(crate) const TOOLKIT: &str = "cuda";
/// The directory that holds a link to libcudadevrt.a.
pub(crate) const DEVICE_RUNTIME: &str = "devrt";

/// Without it nvlink drops the kernels that only plain C++ launches.
pub(crate) const KEEP_KERNELS: &str = "-Xnvlink=--ignore-host-info";

/// The header that makes the registration stub heed claims.
const CLAIMS: &str = "claims.h";

/// How cudald does a device link of its own. Its job's modules are ordered by id, so that the
/// order of a link line does not change the result.
#[derive(Clone, Default, Hash)]
pub(crate) struct Recipe<'a> {
    pub lto: bool,
    pub debug: bool,
    /// The libcudadevrt.a to offer. That slows each nvlink run, so it is set only where needed.
    pub device_runtime: Option<PathBuf>,
    /// The modules whose registration functions other files may call.
    pub exported: Vec<&'a [u8]>,
    /// The claims by which a later device link may take its modules over. Only a shared library's has any.
    pub claims: Vec<String>,
    /// If set, nvlink may drop the kernels that no CUDA code launches, except for these.
    pub keep_only_launched: Option<Names>,
    /// The flag that keeps the output's GNU properties.
    pub hardening: Option<&'static str>,
    /// Further options for nvcc, from the user's own nvcc line.
    pub options: Vec<OsString>,
}

/// nvcc's option for the machine code of `target` alone.
pub(crate) fn gencode(target: Arch) -> String {
    format!("-gencode=arch=compute_{0},code=sm_{0}", target.short_name())
}

/// The name under which nvlink gets a job's module.
pub(crate) fn input_name(index: usize) -> String {
    format!("m{index}.o")
}

/// The directory to link in as [`TOOLKIT`]; none if nvcc is a wrapper for another.
pub(crate) fn toolkit_root(toolkit: &Toolkit) -> Option<&Path> {
    let bin = toolkit.bin_dir();
    if bin.ends_with("bin") && bin.join("nvcc") == toolkit.nvcc { bin.parent() } else { None }
}

impl<'a> Recipe<'a> {
    /// The steps that come before [`Self::nvcc_command`].
    pub(crate) fn staging(&self, job: &DeviceJob<'a>) -> Vec<Step<'a>> {
        let mut steps = Vec::new();
        if let Some(archive) = &self.device_runtime {
            let link = Path::new(DEVICE_RUNTIME).join("libcudadevrt.a");
            steps.extend([Step::MakeDir(DEVICE_RUNTIME.into()), Step::Symlink { target: archive.clone(), link }]);
        }
        if !self.claims.is_empty() {
            steps.push(Step::Write { contents: claims::header(&self.claims).into(), to: CLAIMS.into() });
        }
        steps.extend(toolkit_root(job.toolkit).into_iter().flat_map(|root| self.stage_toolkit(root)));
        steps.extend(job.modules.iter().enumerate().map(|(index, module)| match module.alone {
            true => Step::Extract { source: module.source, to: input_name(index).into() },
            false => Step::ExtractModule { module: module.clone().into(), to: input_name(index).into() },
        }));
        steps
    }

    /// For LTO, nvlink loads nvvm/lib64/libnvvm.so, which PyPI's toolkit keeps under another name.
    /// There a mirror of the toolkit supplies it.
    fn stage_toolkit(&self, root: &Path) -> Vec<Step<'a>> {
        let to = Path::new(TOOLKIT);
        let entries = |dir: &'static str| {
            let found = root.join(dir).read_dir().into_iter().flatten().flatten();
            found.map(move |entry| Path::new(dir).join(entry.file_name()))
        };
        let is_missed = self.lto && !root.join("nvvm/lib64").exists();
        let misplaced = || entries("lib").find(|file| base_name(file).starts_with(b"libnvvm.so"));
        let Some(libnvvm) = (if is_missed { misplaced() } else { None }) else {
            return vec![Step::Symlink { target: root.into(), link: to.into() }];
        };
        let mut steps = Vec::from(["bin", "nvvm/lib64"].map(|dir| Step::MakeDir(to.join(dir))));
        let mirrored = ["", "bin", "nvvm"].into_iter().flat_map(entries);
        let mirrored = mirrored.filter(|entry| entry != Path::new("bin") && entry != Path::new("nvvm"));
        steps.extend(mirrored.map(|entry| Step::Symlink { target: root.join(&entry), link: to.join(entry) }));
        steps.push(Step::Symlink { target: root.join(libnvvm), link: to.join("nvvm/lib64/libnvvm.so") });
        steps
    }

    /// The `nvcc -dlink` command.
    pub(crate) fn nvcc_command(&self, job: &DeviceJob, host_compiler: &Path) -> Vec<OsString> {
        let nvcc = match toolkit_root(job.toolkit) {
            Some(_) => Path::new(TOOLKIT).join("bin/nvcc"),
            None => job.toolkit.nvcc.clone(),
        };
        let mut args = vec![nvcc.into(), "-dlink".into(), "-ccbin".into(), host_compiler.into()];
        args.extend(job.targets.iter().map(|&target| gencode(target).into()));
        args.extend(self.nvcc_options());
        args.extend((!self.claims.is_empty()).then(|| format!("-Xcompiler=-include,{CLAIMS}").into()));
        args.push(match self.device_runtime {
            Some(_) => format!("-L{DEVICE_RUNTIME}").into(),
            None => "-cudadevrt=none".into(),
        });
        args.extend((0..job.modules.len()).map(|index| input_name(index).into()));
        args.extend(["-o".into(), OUTPUT.into()]);
        args
    }

    /// The options that name neither an architecture nor a staged file. A lasting fix gives the same.
    pub(crate) fn nvcc_options(&self) -> Vec<OsString> {
        let hidden = self.exported.is_empty().then_some("-fvisibility=hidden");
        let for_stub = [Some("-fPIC"), hidden, self.hardening].into_iter().flatten();
        let keep_kernels = self.keep_only_launched.is_none().then_some(KEEP_KERNELS);
        let flags = [self.lto.then_some("-dlto"), self.debug.then_some("-G"), keep_kernels].into_iter().flatten();
        let own = for_stub.map(|flag| format!("-Xcompiler={flag}").into()).chain(flags.map(OsString::from));
        own.chain(self.options.iter().cloned()).collect()
    }
}
