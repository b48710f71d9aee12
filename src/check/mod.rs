//! Telling whether built files will load and launch, without running them.

mod device;
mod driver;
mod facts;
mod finding;
mod home;
mod package;
mod process;
mod summary;
mod unlinked;
mod verdict;

pub(crate) use device::Runs;
pub(crate) use driver::{Need, installed_gpus};
pub(crate) use finding::Finding;
pub(crate) use package::{Subject, Subjects};
pub(crate) use process::registers;
pub(crate) use summary::{Gpu, Summary};
pub(crate) use verdict::Verdict;

use crate::base::{Arch, Version};
use crate::formats::kind::{FileKind, why_unreadable};
use crate::formats::{Contents, Elf, Source, Store, tables};
use crate::resolve::Library;
use anyhow::{Context, Result, bail};
use device::{Code, Row};
use facts::{Facts, Memo};
use home::Environment;
use process::Missing;
use std::path::PathBuf;
use std::sync::Arc;

/// Counting and comparing kernels means decompressing. Unasked, that is done for less device code than this.
const SMALL_CODE: usize = 20_000_000;

/// What the user asks.
pub(crate) struct Request {
    /// The GPUs to answer for.
    pub archs: Vec<Arch>,
    /// The driver to answer for, such as 535. Without it, the installed one counts.
    pub driver: Option<u32>,
    /// Whether the kernels of large files are counted and compared too.
    pub reads_all_kernels: bool,
    /// Whether each file's table will be shown.
    pub counts_kernels: bool,
    /// Empty for this machine.
    pub sysroot: PathBuf,
    /// `CUDALD_TOOLKIT`
    pub toolkit: Option<PathBuf>,
}

/// The result for one file.
pub(crate) struct Checked {
    pub code: Vec<Row>,
    /// One for each GPU of the request.
    pub verdicts: Vec<Verdict>,
    pub findings: Vec<Finding>,
    /// The oldest driver with which it and all that it loads may run.
    pub driver: Option<Need>,
    /// The oldest glibc for it and the NVIDIA libraries that it loads.
    pub glibc: Option<Version>,
    missing: Vec<Missing>,
    own: Arc<Facts>,
}

impl Checked {
    pub(crate) fn faults(&self) -> usize {
        self.findings.iter().filter(|finding| finding.is_fault()).count()
    }

    /// Whether all of it, and all that it loads, was checked.
    pub(crate) fn is_complete(&self) -> bool {
        !self.findings.iter().any(|finding| finding.is_gap)
    }

    /// What was not checked, as a clause.
    pub(crate) fn gap(&self) -> Option<String> {
        verdict::gap(&self.findings, &self.missing)
    }
}

/// What was found out about a file before any GPU is considered.
struct Survey {
    /// Of the file, then of each library that it loads.
    facts: Vec<Arc<Facts>>,
    findings: Vec<Finding>,
    missing: Vec<Missing>,
    /// The driver that it would meet, if that is known.
    driver: Option<u32>,
}

/// Checks files, on any number of threads. What they share is read once.
pub(crate) struct Checker {
    request: Request,
    facts: Memo<Facts>,
    /// By the directory of a file.
    environment_roots: Memo<Option<PathBuf>>,
    environments: Memo<Environment>,
}

impl Checker {
    pub(crate) fn new(request: Request) -> Self {
        Self { request, facts: Memo::default(), environment_roots: Memo::default(), environments: Memo::default() }
    }

    /// Checks a file, and the libraries that it loads.
    pub(crate) fn check(&self, subject: &Subject) -> Result<Checked> {
        let (store, request) = (Store::default(), &self.request);
        let mut file = subject.open(&subject.path, &store)?;
        // The loader takes $ORIGIN from the real path of a program, and from a library's as it was found.
        if subject.path.is_symlink() && Elf::parse(file.data()).is_some_and(tables::is_program) {
            file = subject.open(&subject.path.canonicalize()?, &store)?;
        }
        let (code, mut survey) = match (file.contents(), Elf::parse(file.data())) {
            (_, Some(elf)) if elf.machine() == object::elf::EM_CUDA => bail!("it is a cubin, which no host link takes"),
            (Contents::Archive(archive), _) => {
                let members: Option<Vec<_>> = archive.members(&store).collect();
                unlinked::survey(file, &members.context("the archive is damaged, or lacks a member")?, request)?
            }
            (Contents::Object(_), _) => unlinked::survey(file, &[Source::whole(file)], request)?,
            (_, Some(elf)) if elf.sections().next().is_none() => bail!("it has no section headers"),
            (_, Some(elf)) => {
                let library = Library::new(file, elf);
                (Code::of(&library), process::survey(library, subject, self, &store))
            }
            _ if FileKind::of(file.data()) == FileKind::Bitcode => bail!("{}", why_unreadable(file.data())),
            _ if file.data().starts_with(b"\x7fELF") => bail!("it is damaged, or not a 64-bit little-endian ELF file"),
            _ => bail!("it is not an executable, a library or an object"),
        };
        if let Some(damage) = &code.damage {
            bail!("{damage}");
        }
        let own = survey.facts.first().context("it holds nothing")?.clone();
        survey.findings.extend(survey.facts.iter().flat_map(|facts| &facts.notes).cloned());
        survey.findings.extend(process::not_found(&survey.missing));
        let driver = Need::greatest(survey.facts.iter().filter_map(|facts| facts.driver.as_ref())).cloned();
        if survey.findings.iter().all(|finding| finding.kind != driver::KIND) {
            survey.findings.extend(driver.as_ref().and_then(|need| need.fault(survey.driver?)));
        }
        let verdicts = verdict::for_each(&request.archs, &mut survey);
        let shipped_with = survey.facts.iter().filter(|facts| facts.is_nvidias);
        let counting_limit = match (request.reads_all_kernels, request.counts_kernels) {
            (true, _) => usize::MAX,
            (_, true) => SMALL_CODE,
            _ => 0,
        };
        Ok(Checked {
            code: code.table(counting_limit),
            verdicts,
            driver,
            glibc: shipped_with.chain([&own]).filter_map(|facts| facts.glibc).max(),
            findings: survey.findings,
            missing: survey.missing,
            own,
        })
    }
}
