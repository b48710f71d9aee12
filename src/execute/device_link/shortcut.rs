//! The commands that nvcc would list for a recipe, worked out without asking it.

use crate::base::text::{os, prefixed};
use crate::base::{Arch, Version};
use crate::host::Target;
use crate::plan::recipe::{DEVICE_RUNTIME, OUTPUT, TOOLKIT, input_name, toolkit_root};
use crate::plan::{DeviceJob, Recipe};
use crate::toolkit::listing::{Commands, stub_options};
use anyhow::{Context, Result};
use std::env::consts::ARCH;
use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

pub(super) struct Shortcut<'j, 'a> {
    pub job: &'j DeviceJob<'a>,
    pub recipe: &'j Recipe<'a>,
    pub host_compiler: &'j Path,
}

fn words<const N: usize>(words: [&str; N]) -> impl Iterator<Item = OsString> {
    words.into_iter().map(OsString::from)
}

impl Shortcut<'_, '_> {
    /// Whether [`Self::commands`] is known to be right. 12.1 spells suffixes in its own way.
    pub(super) fn is_known(&self) -> bool {
        let version = self.job.toolkit.version;
        let has_suffix = self.job.targets.iter().any(|target| *target != Arch::plain(target.number));
        version.is_tested()
            && self.job.target == Target::HOST
            && self.recipe.options.is_empty()
            && !(has_suffix && version == Version::new(12, 1))
    }

    /// The commands that [`Recipe::nvcc_command`] would run. Asking nvcc for them takes as long as
    /// a small device link does.
    pub(super) fn commands(&self) -> Result<Commands> {
        let cubin = |target: &Arch| format!("{target}.cubin");
        let nvlinks = self.job.targets.iter().map(|target| self.nvlink(*target, cubin(target)));
        let mut fatbinary: Vec<_> = words(["fatbinary", "-64"]).collect();
        if self.recipe.lto {
            fatbinary.push("--ident=lto".into());
        }
        if self.recipe.debug {
            fatbinary.push(format!("--ident={} ", self.inputs().collect::<Vec<_>>().join(" ")).into());
            let flags = "--cmdline=--compile-only  -g --dont-merge-basicblocks --return-at-end ";
            fatbinary.extend(words([flags, "-g"]));
        } else {
            fatbinary.push("--cmdline=--compile-only  ".into());
        }
        fatbinary.push("-link".into());
        for target in &self.job.targets {
            let (name, file) = (target.short_name(), cubin(target));
            fatbinary.push(format!("--image3=kind=elf,sm={name},file={file}").into());
        }
        fatbinary.push("--embedded-fatbin=fatbin.c".into());
        Ok(Commands {
            settings: self.job.toolkit.environment(),
            nvlinks: nvlinks.collect::<Result<_>>()?,
            fatbinary,
            stub: self.stub()?,
        })
    }

    fn inputs(&self) -> impl Iterator<Item = String> + use<> {
        (0..self.job.modules.len()).map(input_name)
    }

    /// The order of the options matters: CUDA 13 records them in the cubin.
    fn nvlink(&self, target: Arch, cubin: String) -> Result<Vec<OsString>> {
        let mut args = vec!["nvlink".into()];
        args.extend(self.recipe.keep_only_launched.is_none().then(|| "--ignore-host-info".into()));
        let arch = format!("--arch={target}");
        args.extend(words(["-m64", &arch, "--register-link-binaries=modules.c"]));
        args.extend(self.recipe.debug.then(|| "-g".into()));
        args.extend(self.recipe.device_runtime.is_some().then(|| format!("-L{DEVICE_RUNTIME}").into()));
        args.extend(self.profile_words("LIBRARIES"));
        args.push(format!("-cpu-arch={}", ARCH.to_uppercase()).into());
        args.extend((self.job.targets.len() > 1).then(|| "-report-arch".into()));
        if self.recipe.lto {
            let libdevice = self.job.toolkit.setting("NVVMIR_LIBRARY_DIR").map(crate::base::text::path);
            let nvvm = libdevice.and_then(Path::parent).context("its profile names no NVVM")?;
            args.extend(["-dlto".into(), self.relocate(prefixed("-nvvmpath=", nvvm))]);
        }
        args.extend(self.inputs().map(OsString::from));
        args.extend(self.recipe.device_runtime.is_some().then(|| "-lcudadevrt".into()));
        args.extend(words(["-o", &cubin]));
        Ok(args)
    }

    fn stub(&self) -> Result<Vec<OsString>> {
        let source: PathBuf = self.job.toolkit.bin_dir().join("crt/link.stub");
        anyhow::ensure!(source.is_file(), "it has no crt/link.stub");
        let mut args = vec![self.host_compiler.into()];
        args.extend(words(["-c", "-xc++", "-pipe"]));
        args.extend(stub_options("fatbin.c".as_ref(), "modules.c".as_ref()));
        args.extend(self.recipe.host_flags().iter().map(OsString::from));
        args.extend(self.profile_words("INCLUDES"));
        args.extend([self.relocate(source.into()), "-o".into(), OUTPUT.into()]);
        Ok(args)
    }

    fn profile_words(&self, name: &str) -> impl Iterator<Item = OsString> {
        self.job.toolkit.words(name).into_iter().map(|word| self.relocate(word))
    }

    /// The word as nvcc would give it when called through [`TOOLKIT`].
    fn relocate(&self, word: OsString) -> OsString {
        let (bin, bytes) = (self.job.toolkit.bin_dir().as_os_str().as_bytes(), word.as_bytes());
        match toolkit_root(self.job.toolkit).and(memchr::memmem::find(bytes, bin)) {
            Some(at) => {
                let parts = [&bytes[..at], TOOLKIT.as_bytes(), b"/bin", &bytes[at + bin.len()..]];
                os(&parts.concat()).to_owned()
            }
            None => word,
        }
    }
}
