//! `CUDALD_LTO=thin`: a device link in parts, which compile side by side and are cached one by one.
//!
//! LTO code is summarised module by module, partitioned, and linked part by part. PTX needs less:
//! nvlink compiles it one module at a time anyway, so that is done beforehand.

mod commands;
mod evidence;
mod partition;
mod parts;
mod registration;
mod summary;

pub(in super::super) use evidence::as_rewrite;
pub(super) use evidence::{note_all_reused, note_whole};

use super::key::Selection;
use super::nvlink::{Outcome, is_lto_option};
use super::site::{Linked, Site};
use super::verify::verify;
use crate::base::text::{os, show};
use crate::device::Module;
use crate::device::fatbin::{Image, Kind};
use crate::device::module::module_ids;
use crate::device::symbols::DeviceSymbols;
use crate::execute::steps;
use crate::formats::{Contents, Elf, Store};
use crate::host::jobs::Workers;
use crate::plan::recipe::input_name;
use crate::plan::{DeviceJob, Evidence, Origin, Step};
use anyhow::{Context, Result, bail, ensure};
use commands::Template;
use partition::Node;
use std::path::PathBuf;
use summary::Summary;

/// Whether `job` has code that nvlink must compile.
pub(super) fn applies_to(job: &DeviceJob) -> bool {
    let lto = match &job.origin {
        Origin::Injected(recipe) => recipe.lto,
        Origin::Requested(request) => request.commands.nvlinks.iter().flatten().any(is_lto_option),
    };
    let kinds =
        |&target| job.modules.iter().filter_map(move |module| Some(image_for(module, Selection { target, lto })?.kind));
    job.targets.iter().flat_map(kinds).any(|kind| kind == Kind::Ptx || kind == Kind::Lto && lto)
}

/// The image that nvlink takes.
fn image_for<'m>(module: &'m Module, Selection { target, lto }: Selection) -> Option<&'m Image<'m>> {
    let ir = module.fatbin.images.iter().filter(|image| lto && image.kind == Kind::Lto && image.serves(target));
    ir.max_by_key(|image| image.arch).or_else(|| module.fatbin.best_for(target))
}

/// A link in parts, once its modules are staged.
struct Thin<'t, 'a> {
    site: &'t Site<'t>,
    modules: &'t [Module<'a>],
    /// One for each architecture.
    templates: Vec<Template>,
}

/// Any error means that the link is to be done whole.
pub(super) fn link(site: &Site, job: &DeviceJob, evidence: &mut Evidence) -> Result<Linked> {
    registration::check_form(site)?;
    let thin = Thin { site, modules: &job.modules, templates: Template::all(site)? };
    match &job.origin {
        Origin::Injected(recipe) => {
            ensure!(recipe.exported.is_empty(), "some modules lie in shared libraries");
            ensure!(recipe.keep_only_launched.is_none(), "a kernel that nothing launches has an undefined symbol");
        }
        Origin::Requested(_) => thin.stage()?,
    }
    let is_lto = thin.templates.iter().any(|template| template.selection.lto);
    let assembled = thin.assemble()?;
    let linked = thin.link_parts(&thin.nodes(is_lto)?)?;
    site.progress.begin("packing the parts", 0);
    let object = registration::object(site, &linked.parts, &linked.fatbins)?;
    verify(job, &object)?;

    let reused = if is_lto {
        linked.reused
    } else {
        assembled.iter().map(|runs| runs.iter().all(|run| run.is_reused)).collect()
    };
    evidence::note_parts(&reused, if is_lto { linked.reasons } else { Vec::new() }, evidence);
    let messages = assembled.into_iter().flatten().flat_map(|run| run.messages).chain(linked.messages).collect();
    Ok(Linked { object: Some(object), messages })
}

impl Thin<'_, '_> {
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

    /// The file from which a part takes `module`.
    fn input(&self, module: usize, template: &Template) -> PathBuf {
        match self.image(module, template) {
            Ok(image) if image.kind == Kind::Ptx => {
                self.site.own_file(format!("m{module}.{}.cubin", template.selection.target))
            }
            _ => self.site.own_file(input_name(module)),
        }
    }

    /// Each module and architecture for which nvlink takes an image of `kind`, the largest first.
    fn all_with(&self, kind: Kind) -> Result<Vec<(usize, &Template)>> {
        let mut found = Vec::new();
        for module in 0..self.modules.len() {
            for template in &self.templates {
                let image = self.image(module, template)?;
                found.extend((image.kind == kind).then_some((image.size, module, template)));
            }
        }
        found.sort_by_key(|(size, ..)| std::cmp::Reverse(*size));
        Ok(found.into_iter().map(|(_, module, template)| (module, template)).collect())
    }

    /// Compiles the modules that have only PTX, and returns the runs of each.
    fn assemble(&self) -> Result<Vec<Vec<Outcome>>> {
        let (site, wanted) = (self.site, self.all_with(Kind::Ptx)?);
        let run_for = |&(module, template): &(usize, &Template)| {
            let (image, cubin) = (self.image(module, template)?, self.input(module, template));
            let (text, ptx) = (image.code()?, cubin.with_extension("in.ptx"));
            std::fs::write(site.cwd.join(&ptx), text.split(|&byte| byte == 0).next().unwrap_or_default())?;
            template.assemble(&self.modules[module], image, &ptx, &cubin)
        };
        let runs = wanted.iter().map(run_for).collect::<Result<Vec<_>>>()?;
        site.progress.begin("compiling PTX", runs.len());
        let mut by_module: Vec<_> = self.modules.iter().map(|_| Vec::new()).collect();
        for ((module, _), outcome) in
            wanted.iter().zip(Workers::acquire(runs.len()).map(runs.len(), |index| runs[index].run(site)))
        {
            let outcome = outcome?;
            check_success(&outcome)?;
            by_module[*module].push(outcome);
        }
        by_module.retain(|runs| !runs.is_empty());
        Ok(by_module)
    }

    /// Summarises every module, over all architectures. Without LTO they are all machine code by now.
    fn nodes(&self, is_lto: bool) -> Result<Vec<Node>> {
        let (site, wanted) = (self.site, self.all_with(Kind::Lto)?);
        let probe_for = |&(module, template): &(usize, &Template)| {
            let output = site.own_file(format!("m{module}.{}.ptx", template.selection.target));
            template.probe(&self.modules[module], &self.input(module, template), output)
        };
        let probes: Vec<_> = wanted.iter().map(probe_for).collect();
        site.progress.begin("reading the modules", probes.len());
        let run = |index: usize| probes[index].run(site).inspect(|_| site.progress.step());
        let mut summaries: Vec<_> = self.modules.iter().map(|_| Summary::default()).collect();
        for (&(module, _), summary) in wanted.iter().zip(Workers::acquire(probes.len()).map(probes.len(), run)) {
            summaries[module]
                .extend(summary.with_context(|| format!("cannot summarise {}", self.modules[module].label()))?);
        }

        let node = |(index, mut summary): (usize, Summary)| {
            let module = &self.modules[index];
            let images =
                self.templates.iter().map(|template| self.image(index, template)).collect::<Result<Vec<_>>>()?;
            if images.iter().any(|image| image.kind != Kind::Lto) {
                let mut symbols = DeviceSymbols::default();
                images
                    .iter()
                    .filter(|image| is_lto && image.kind != Kind::Lto)
                    .try_for_each(|image| symbols.read(image))?;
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
