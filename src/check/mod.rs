//! Finding faults in built files, without running them.

mod code;
mod coverage;
mod linked;
mod loading;
mod offloaded;
mod package;
mod summary;
mod unlinked;
mod unresolved;

pub(crate) use coverage::Runs;
pub(crate) use linked::registers;
pub(crate) use package::{Subject, Subjects};
pub(crate) use summary::Summary;

use crate::base::text::{brief_list, os, show};
use crate::base::{Arch, Diagnostic, Severity};
use crate::formats::kind::{FileKind, why_unreadable};
use crate::formats::{Contents, Elf, Source, Store, tables};
use crate::resolve::dependencies::Loader;
use crate::resolve::{Library, Process};
use anyhow::{Context, Result, bail};
use code::{Code, Row};
use coverage::Coverage;
use std::path::{Path, PathBuf};

/// The kinds of fault with which a program may still run.
const RISKS: [&str; 4] = ["driver-stub", "runtime-version", "shared-state", "weak-runtime"];

/// What to find out beyond the faults.
pub(crate) struct Request {
    pub arch: Option<Arch>,
    /// Counting kernels means decompressing, so it is done only below this many stored bytes.
    pub counting_limit: usize,
    /// Whether a [`Summary`] is to be made.
    pub sums_up: bool,
    /// Empty for this machine.
    pub sysroot: PathBuf,
    /// `CUDALD_TOOLKIT`
    pub toolkit: Option<PathBuf>,
}

/// A fault or a note, with the name of its kind.
pub(crate) struct Finding {
    pub kind: &'static str,
    pub diagnostic: Diagnostic,
}

impl Finding {
    fn fault(kind: &'static str, diagnostic: Diagnostic) -> Self {
        Self { kind, diagnostic: Diagnostic { severity: Severity::Error, ..diagnostic } }
    }

    fn note(kind: &'static str, message: String) -> Self {
        Self::graded(kind, Diagnostic::new(Severity::Note, message))
    }

    /// A rule's finding: a note stays one, and all else is a fault.
    fn graded(kind: &'static str, diagnostic: Diagnostic) -> Self {
        if diagnostic.severity == Severity::Note { Self { kind, diagnostic } } else { Self::fault(kind, diagnostic) }
    }

    pub(crate) fn is_fault(&self) -> bool {
        self.diagnostic.severity == Severity::Error
    }
}

/// The answer for one GPU.
pub(crate) struct Verdict {
    pub arch: Arch,
    pub runs: Runs,
    /// Why, where the device code does not tell.
    pub reason: Option<String>,
    /// False if the answer is unknown only for want of kernels.
    has_bearing: bool,
}

/// The result for one file.
pub(crate) struct Audit {
    pub code: Vec<Row>,
    /// It holds device code, or may, in a form that is not in `code`.
    pub has_unread_code: bool,
    pub verdict: Option<Verdict>,
    pub findings: Vec<Finding>,
    /// The dependencies that were not found.
    lost: Vec<String>,
    /// Of the file alone, if a summary needs it.
    coverage: Option<Coverage>,
}

impl Audit {
    pub(crate) fn faults(&self) -> usize {
        self.findings.iter().filter(|finding| finding.is_fault()).count()
    }
}

/// Audits a file, and the libraries that it loads.
pub(crate) fn of(subject: &Subject, request: &Request) -> Result<Audit> {
    let store = Store::default();
    let mut file = subject.open(&subject.path, &store)?;
    // The loader takes $ORIGIN from the real path of a program, and from a library's as it was found.
    if subject.path.is_symlink() && Elf::parse(file.data()).is_some_and(tables::is_program) {
        file = subject.open(&subject.path.canonicalize()?, &store)?;
    }
    let mut lost = Vec::new();
    let (code, mut findings) = match (file.contents(), Elf::parse(file.data())) {
        (_, Some(elf)) if elf.machine() == object::elf::EM_CUDA => bail!("it is a cubin, which no host link takes"),
        (Contents::Archive(archive), _) => {
            let members: Option<Vec<_>> = archive.members(&store).collect();
            unlinked::audit(file, &members.context("the archive is damaged, or lacks a member")?)?
        }
        (Contents::Object(_), _) => unlinked::audit(file, &[Source::whole(file)])?,
        (_, Some(elf)) if elf.sections().next().is_none() => bail!("it has no section headers"),
        (_, Some(elf)) => {
            let open = |path: &Path| subject.open(path, &store).ok();
            let loader = Loader::new(&request.sysroot, elf, &open);
            let process = Process::start(Library::new(file, elf), &linked::preloaded(request, &store), &loader);
            lost.extend(process.lost.iter().map(|(_, soname)| show(os(soname))));
            linked::audit(&process, &loader, request, &store)
        }
        _ if FileKind::of(file.data()) == FileKind::Bitcode => bail!("{}", why_unreadable(file.data())),
        _ if file.data().starts_with(b"\x7fELF") => bail!("it is damaged, or not a 64-bit little-endian ELF file"),
        _ => bail!("it is not an executable, a library or an object"),
    };
    let own = code.first().context("it holds nothing")?;
    if let Some(damage) = &own.damage {
        bail!("{damage}");
    }
    findings.extend(code.iter().filter_map(Code::unread_note));
    if !lost.is_empty() {
        findings.push(not_found(&lost));
    }
    Ok(Audit {
        code: own.table(request.counting_limit),
        has_unread_code: !own.unread.is_empty(),
        verdict: request.arch.map(|arch| verdict(arch, &code, &lost, &mut findings)),
        coverage: request.sums_up.then(|| Coverage::of(own)),
        findings,
        lost,
    })
}

fn not_found(sonames: impl IntoIterator<Item = impl ToString>) -> Finding {
    Finding::note("not-found", format!("not found here, and so not checked: {}", brief_list(sonames)))
}

/// A file runs only if its code suits the GPU, it has no fault, and all that it loads was seen.
fn verdict(arch: Arch, code: &[Code], lost: &[String], findings: &mut Vec<Finding>) -> Verdict {
    let faults = findings.iter().filter(|finding| finding.is_fault());
    let gravest = faults.map(|fault| if RISKS.contains(&fault.kind) { Runs::Unknown } else { Runs::No }).max();
    let answers: Vec<_> = code.iter().filter_map(|code| Coverage::of(code).on(arch)).collect();
    let by_code = answers.iter().map(|answer| answer.runs).max();
    findings.extend(answers.into_iter().filter_map(|answer| answer.finding));
    let has_unread = code.iter().any(|code| !code.unread.is_empty());
    let unknown = |reason: String| (Runs::Unknown, Some(reason));
    let (runs, reason) = match (by_code, gravest) {
        (Some(runs @ Runs::No), _) | (Some(runs @ Runs::Partly), None | Some(Runs::Unknown)) => (runs, None),
        (_, Some(runs)) => (runs, Some("of the faults below".into())),
        _ if has_unread => unknown("some device code cannot be read".into()),
        _ if !lost.is_empty() => unknown(format!("check did not find {}", brief_list(lost))),
        (None, _) => unknown("there is no kernel to judge".into()),
        (Some(runs), _) => (runs, None),
    };
    let has_bearing = by_code.is_some() || gravest.is_some() || has_unread || !lost.is_empty();
    Verdict { arch, runs, reason, has_bearing }
}
