//! `CUDALD_LTO=thin`: a device link in parts, which compile side by side and are cached one by one.
//!
//! LTO code is summarised module by module, partitioned, and linked part by part.

mod commands;
mod evidence;
mod partition;
mod parts;
mod registration;
mod summary;

pub(in super::super) use evidence::as_rewrite;
pub(super) use evidence::{note_all_reused, note_parts, note_whole};

use super::schedule::image_for;
use super::site::{Linked, Site};
use super::task::Outcome;
use super::verify::verify;
use crate::base::text::{os, show};
use crate::device::Module;
use crate::device::fatbin::{Image, Kind};
use crate::device::module::module_ids;
use crate::device::symbols::DeviceSymbols;
use crate::execute::steps;
use crate::formats::{Contents, Elf, File, Store};
use crate::host::jobs::Workers;
use crate::plan::recipe::input_name;
use crate::plan::{DeviceJob, Evidence, Origin, Step};
use crate::toolkit::nvlink::{Role, Selection};
use anyhow::{Context, Result, bail, ensure};
use commands::Template;
use partition::Node;
use std::path::PathBuf;
use summary::Summary;

/// Whether `job` has code that nvlink must compile.
pub(super) fn applies_to(job: &DeviceJob) -> bool {
    let lto = match &job.origin {
        Origin::Injected(recipe) => recipe.lto,
        Origin::Requested(request) => request.commands.nvlink_lines().any(|line| line.has(Role::Lto)),
    };
    let kinds =
        |&target| job.modules.iter().filter_map(move |module| Some(image_for(module, Selection { target, lto })?.kind));
    job.targets.iter().flat_map(kinds).any(|kind| kind == Kind::Ptx || kind == Kind::Lto && lto)
}

/// A link in parts, once its modules are staged.
struct Thin<'t, 'a> {
    site: &'t Site<'t>,
    modules: &'t [Module<'a>],
    /// One for each architecture.
    templates: Vec<Template>,
}

/// Any error means that the link is to be done whole.
pub(super) fn link(
    site: &Site,
    job: &DeviceJob,
    is_stub_ours: bool,
    evidence: &mut Evidence,
) -> Result<(Linked, Vec<u8>)> {
    ensure!(is_stub_ours, "the host compiler has to write the output itself");
    registration::check_form(site)?;
    for Module { fatbin, source, .. } in &job.modules {
        let is_known = fatbin.unknown.is_none() && fatbin.images.iter().all(|image| image.kind != Kind::Tile);
        ensure!(is_known, "{} has code that cannot be summarised", source.label());
    }
    let templates = site.commands.nvlink_lines().map(Template::of).collect::<Result<_>>()?;
    let thin = Thin { site, modules: &job.modules, templates };
    thin.templates.iter().try_for_each(|template| thin.check_options(template))?;
    match &job.origin {
        Origin::Injected(recipe) => {
            ensure!(recipe.exported.is_empty(), "some modules lie in shared libraries");
            ensure!(recipe.keep_only_launched.is_none(), "a kernel that nothing launches has an undefined symbol");
        }
        Origin::Requested(_) => thin.stage()?,
    }
    let linked = thin.link_parts(&thin.nodes()?)?;
    site.progress.begin("packing the parts", 0);
    let object = registration::write_object(site, &linked.parts, &linked.fatbins)?;
    verify(job, File::open(&site.object())?.data())?;

    let reused = linked.reused.iter().filter(|is_reused| **is_reused).count();
    note_parts(linked.reused.len(), reused, linked.reasons, evidence);
    Ok((object, linked.messages))
}

impl Thin<'_, '_> {
    /// nvlink compiles all LTO code with one set of options, which it merges from those of the modules.
    /// So a part comes to the same set only if they all agree. PTX gets that set's register limit too.
    fn check_options(&self, template: &Template) -> Result<()> {
        let (mut first, mut with_ptx) = (None, None);
        for (index, module) in self.modules.iter().enumerate() {
            let image = self.image(index, template)?;
            if image.kind == Kind::Ptx {
                with_ptx = Some(module);
            }
            if image.kind != Kind::Lto {
                continue;
            }
            let options = image.ptxas_options().with_context(|| format!("{} shows no options", module.label()))?;
            let options = String::from_utf8_lossy(options).trim_matches([' ', '\0']).to_owned();
            let (other, others) = first.get_or_insert((module, options.clone()));
            ensure!(
                options == *others,
                "{} was compiled with `{others}` and {} with `{options}`, and nvlink applies such options to all",
                other.label(),
                module.label()
            );
        }
        match (first, with_ptx) {
            (Some((limited, options)), Some(module)) if options.contains("-maxreg") => {
                bail!("the register limit of {} may apply to the PTX of {}", limited.label(), module.label())
            }
            _ => Ok(()),
        }
    }

    /// Gives each module of the user's line a file, after making sure that nvlink would take just those.
    fn stage(&self) -> Result<()> {
        let store = Store::default();
        let mut held = 0;
        let mut files = self.site.inputs();
        files.retain(|file| !file.ends_with("libcudadevrt.a"));
        for path in files {
            let objects = match store.open(&path)?.contents() {
                Contents::Object(elf) => vec![Some(elf)],
                Contents::Archive(archive) => archive.members(&store).map(|member| Elf::parse(member?.data)).collect(),
                Contents::Shared(elf) if elf.machine() != object::elf::EM_CUDA => Vec::new(),
                _ => vec![None],
            };
            for object in objects {
                let ids = object.filter(|elf| elf.machine() != object::elf::EM_CUDA).map(module_ids);
                match ids {
                    Some((modules, covered)) if covered.is_empty() && modules.len() < 2 => held += modules.len(),
                    _ => bail!("{} holds other things than single modules and host code", show(&path)),
                }
            }
        }
        ensure!(held == self.modules.len(), "nvlink would leave out some modules");
        let extract = |(index, module): (usize, &Module)| {
            steps::run(&Step::Extract { source: module.source, to: input_name(index).into() }, self.site.dir)
        };
        self.modules.iter().enumerate().try_for_each(extract)
    }

    fn image(&self, module: usize, template: &Template) -> Result<&Image<'_>> {
        let module = &self.modules[module];
        image_for(module, template.selection)
            .with_context(|| format!("{} has no code for {}", module.label(), template.selection.target))
    }

    /// The file that holds `module`.
    fn input(&self, module: usize) -> PathBuf {
        self.site.own_file(input_name(module))
    }

    /// Summarises every module, over all architectures.
    fn nodes(&self) -> Result<Vec<Node>> {
        let (site, mut wanted) = (self.site, Vec::new());
        for module in 0..self.modules.len() {
            for template in &self.templates {
                let image = self.image(module, template)?;
                if image.kind == Kind::Lto {
                    wanted.push((image.size, module, template));
                }
            }
        }
        wanted.sort_by_key(|(size, ..)| std::cmp::Reverse(*size));
        site.progress.begin("reading the modules", wanted.len());
        let inputs: Vec<_> = (0..self.modules.len()).map(|module| self.input(module)).collect();
        let summarise = |index: usize| {
            let (_, module, template) = wanted[index];
            let output = site.own_file(format!("m{module}.{}.ptx", template.selection.target));
            template.summarise(site, &inputs[module], &output).inspect(|_| site.progress.step())
        };
        let mut summaries: Vec<_> = self.modules.iter().map(|_| Summary::default()).collect();
        for (&(_, module, _), summary) in wanted.iter().zip(Workers::acquire(wanted.len()).map(wanted.len(), summarise))
        {
            let summary = summary.with_context(|| format!("cannot summarise {}", self.modules[module].label()))?;
            summaries[module].extend(summary);
        }

        let node = |(index, mut summary): (usize, Summary)| {
            let module = &self.modules[index];
            let images =
                self.templates.iter().map(|template| self.image(index, template)).collect::<Result<Vec<_>>>()?;
            if images.iter().any(|image| image.kind != Kind::Lto) {
                let mut symbols = DeviceSymbols::default();
                images.iter().filter(|image| image.kind != Kind::Lto).try_for_each(|image| symbols.read(image))?;
                summary.extend(Summary::opaque(&symbols));
            }
            let symbols = || module.elf.symbols().map(|symbol| String::from_utf8_lossy(symbol.name));
            let launches =
                module.elf.symbols().any(|symbol| symbol.is_defined() && !symbol.weak && is_kernel_stub(symbol.name));
            ensure!(
                summary.has_roots() || !launches || !module.alone,
                "the summary of {} lacks its kernels",
                module.label()
            );
            Ok(Node { label: module.label(), summary, host_symbols: symbols().map(String::from).collect() })
        };
        summaries.into_iter().enumerate().map(node).collect()
    }
}

/// Whether a host function is the one that launches a kernel.
fn is_kernel_stub(name: &[u8]) -> bool {
    memchr::memmem::find(name, b"__device_stub__").is_some()
}

fn check_success(outcome: &Outcome) -> Result<()> {
    let first_line = outcome.messages.split(|&byte| byte == b'\n').next().unwrap_or_default();
    ensure!(outcome.succeeded, "a part does not link: {}", show(os(first_line)));
    Ok(())
}
