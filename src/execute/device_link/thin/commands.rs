//! The nvlink runs of a link in parts, derived from those of the whole link.

use super::super::key::{Key, Selection};
use super::super::nvlink::{self, MODULE_LIST, Nvlink, REPORT_ARCH, is_lto_option};
use super::super::site::Site;
use super::summary::Summary;
use crate::base::text::{os, prefixed, show};
use crate::device::Module;
use crate::device::fatbin::Image;
use crate::formats::Store;
use anyhow::{Context, Result, bail, ensure};
use blake3::Hash;
use std::ffi::OsString;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

const DEVICE_RUNTIME: &str = "libcudadevrt.a";
/// Parts drop nothing of their own, since one module may launch the kernels of another.
const KEEP_ALL: &str = "--ignore-host-info";
/// With these of nvlink's options, the user has asked for something that parts cannot give.
const NEED_THE_WHOLE: &[&str] =
    &["g", "debug", "r", "relocatable-link", "kernels-used", "variables-used", "use-host-info", "l", "dump-callgraph"];

/// Those that nvlink is known to keep from its own ptxas, and the first two, which cudald passes on.
const NOT_FOR_PTXAS: &[&str] =
    &["m64", "arch", "cpu-arch", "host-ccbin", "shared", "ignore-host-info", "nvvmpath", "split-compile", "Xnvvm"];

/// nvlink's command for one architecture, without its files.
pub(super) struct Template {
    pub selection: Selection,
    /// The cubin that fatbinary's command names.
    pub whole_output: PathBuf,
    options: Vec<OsString>,
    /// The words that name libcudadevrt.a. nvlink takes it only if it is needed.
    runtime: Vec<OsString>,
    /// Has the tools and the options, apart from where libraries are.
    key: Key,
    /// Has all that, and libcudadevrt.a.
    link_key: Key,
}

impl Template {
    pub(super) fn all(site: &Site) -> Result<Vec<Self>> {
        let (inputs, tools, store) = (site.commands.inputs(), Key::new(site.toolkit), Store::default());
        let runtime_files: Vec<_> = site.inputs().into_iter().filter(|file| file.ends_with(DEVICE_RUNTIME)).collect();
        let of = |words: &Vec<OsString>| {
            let selection = nvlink::selection_of(words).context("nvlink would get no single architecture")?;
            let whole_output = nvlink::output_of(words)?.to_owned();
            let (mut options, mut runtime) = (Vec::new(), Vec::new());
            for word in words.iter().filter(|word| *word != "-o" && *word != whole_output.as_os_str()) {
                let text = word.to_string_lossy();
                let is_library = inputs.libraries.iter().any(|library| *word == prefixed("-l", library));
                if name_of(word).is_some_and(|name| NEED_THE_WHOLE.contains(&name)) {
                    bail!("nvlink would get {text}");
                } else if word == "-lcudadevrt" || Path::new(word).ends_with(DEVICE_RUNTIME) {
                    runtime.push(word.clone());
                } else if !is_library
                    && !inputs.files.iter().any(|file| file == word)
                    && !text.starts_with(MODULE_LIST)
                    && ![REPORT_ARCH, KEEP_ALL].contains(&&*text)
                {
                    options.push(word.clone());
                }
            }
            options.push(KEEP_ALL.into());
            let mut key = tools.clone();
            site.add_options(&mut key, &without_library_dirs(&options));
            let mut link_key = key.clone();
            site.add_options(&mut link_key, &options);
            link_key.add_inputs(&runtime_files, &store, Some(Selection { lto: false, ..selection }));
            Ok(Self { selection, whole_output, options, runtime, key, link_key })
        };
        site.commands.nvlinks.iter().map(of).collect()
    }

    /// The key of a run that does `what` with `modules`.
    fn key<'m>(&self, start: &Key, what: &[&[u8]], modules: impl IntoIterator<Item = &'m Module<'m>>) -> Hash {
        let mut key = start.clone();
        what.iter().for_each(|word| key.add(word));
        for module in modules {
            key.add(module.id);
            key.add_fatbin(&module.fatbin, self.selection);
        }
        key.finish()
    }

    /// Compiles `image`, the PTX of `module` that lies in `input`, as the whole link would before it links.
    ///
    /// `nvlink -r` would not do: it fixes the addresses of constants, as if no other module had any.
    pub(super) fn assemble(&self, module: &Module, image: &Image, input: &Path, output: &Path) -> Result<Nvlink> {
        let is_unknown = |word: &&OsString| {
            let is_harmless = is_lto_option(word) || word.as_bytes().starts_with(b"-L");
            !is_harmless && name_of(word).is_some_and(|name| !NOT_FOR_PTXAS.contains(&name))
        };
        if let Some(option) = self.options.iter().find(is_unknown) {
            bail!("nvlink would get {}, which may bear on how it compiles PTX", show(option));
        }
        let options = image.ptxas_options().with_context(|| format!("the PTX of {} has no options", module.label()))?;
        let options = options.split(|byte| b" \0".contains(byte)).filter(|word| !word.is_empty());
        let ptxas = Path::new(&self.options[0]).with_file_name("ptxas");
        let mut words = vec![ptxas.into(), format!("-arch={}", self.selection.target).into(), "-m64".into()];
        words.extend(options.map(|word| os(word).to_owned()));
        words.extend([input.into(), "-o".into(), output.into()]);
        Ok(Nvlink { words, key: Some(self.key(&self.key, &[b"ptxas"], [module])) })
    }

    /// Has nvlink print a module's LTO code as PTX.
    pub(super) fn probe(&self, module: &Module, input: &Path, output: PathBuf) -> Probe {
        // Partial LTO keeps whatever another module could refer to.
        let more = ["-emit-ptx".into(), "--force-partial-lto".into(), input.into(), "-o".into(), output.clone().into()];
        Probe { words: [&self.options[..], &more].concat(), output, key: self.key(&self.key, &[b"summary"], [module]) }
    }

    /// Links `inputs`, which are the files of `modules`.
    pub(super) fn link<'m>(
        &self,
        modules: impl IntoIterator<Item = &'m Module<'m>>,
        inputs: impl Iterator<Item = PathBuf>,
        options: &PartOptions,
        output: &Path,
    ) -> Nvlink {
        let mut words = self.options.clone();
        let has_own = words.iter().any(|word| word.to_string_lossy().contains("-split-compile"));
        let threads = if has_own { 1 } else { options.threads };
        words.extend((threads > 1).then(|| format!("-split-compile={threads}").into()));
        words.extend(options.used.iter().flat_map(|(file, _)| ["--options-file".into(), file.into()]));
        words.push(MODULE_LIST.into());
        // Without this option, the nvlink of CUDA 13.2 fails when it finds no libcudadevrt.a to remove.
        let runtime =
            if options.offers_runtime { self.runtime.clone() } else { vec!["--keep-system-libraries".into()] };
        words.extend(inputs.map(OsString::from).chain(runtime).chain(["-o".into(), output.into()]));
        let used = options.used.as_ref().map_or("", |(_, text)| text);
        Nvlink {
            words,
            key: Some(self.key(
                &self.link_key,
                &[b"link", &[threads as u8, options.offers_runtime.into()], used.as_bytes()],
                modules,
            )),
        }
    }
}

/// An option without its dashes and its value.
fn name_of(word: &OsString) -> Option<&str> {
    word.to_str()?.strip_prefix('-')?.trim_start_matches('-').split('=').next()
}

fn without_library_dirs(options: &[OsString]) -> Vec<OsString> {
    options.iter().filter(|word| word.len() == 2 || !word.as_bytes().starts_with(b"-L")).cloned().collect()
}

/// What is the same for a part on every architecture.
pub(super) struct PartOptions {
    pub threads: usize,
    /// With libcudadevrt.a at hand, any undefined name in a helper makes nvlink keep all of both.
    pub offers_runtime: bool,
    /// A file of options that name all that the part keeps, and its text.
    pub used: Option<(PathBuf, String)>,
}

/// A run of nvlink that gives a module's summary.
pub(super) struct Probe {
    words: Vec<OsString>,
    output: PathBuf,
    key: Hash,
}

impl Probe {
    pub(super) fn run(&self, site: &Site) -> Result<Summary> {
        let mut claim = site.cache.and_then(|cache| cache.claim(&self.key));
        if let Some(summary) =
            claim.as_mut().and_then(|claim| claim.read()).and_then(|[json]| serde_json::from_slice(&json).ok())
        {
            return Ok(summary);
        }
        // Unoptimised it takes a tenth of the time, but the nvlink of CUDA 12.1 has no such option.
        let mut run = site.run(&[&self.words[..], &["-Xnvvm=-opt=0".into()]].concat())?;
        if !run.status.success() {
            run = site.run(&self.words)?;
        }
        ensure!(run.status.success(), "{}", show(os(run.stderr.trim_ascii())));
        let ptx = fs::read(site.cwd.join(&self.output)).context("nvlink printed no PTX")?;
        let _ = fs::remove_file(site.cwd.join(&self.output));
        let summary = Summary::of_ptx(&String::from_utf8_lossy(&ptx))?;
        if let Some(mut claim) = claim {
            claim.write(&[&serde_json::to_vec(&summary)?]);
        }
        Ok(summary)
    }
}
