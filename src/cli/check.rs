//! `cudald check`: its options, and its audits as text or JSON.

mod json;
mod text;

use crate::base::settings::Settings;
use crate::base::text::{parse_size, show};
use crate::base::{Arch, Diagnostic};
use crate::check::{self, Request, Subjects, Summary};
use crate::host::jobs::Workers;
use crate::report;
use std::path::PathBuf;
use std::process::ExitCode;

/// More files than this are summed up.
const MANY_FILES: usize = 20;
/// Without `--kernels`, kernels are counted in a file with fewer bytes of device code than this.
const COUNTING_LIMIT: usize = 20_000_000;

/// Tell whether built programs, libraries and packages will load and launch, without running them
#[derive(clap::Args)]
#[command(after_help = "Exits 0 when no file has a fault, 1 on a fault, and 2 when a file cannot be read.")]
pub(super) struct Args {
    /// Also tell whether the code runs on a GPU of this architecture, such as sm_90
    #[arg(long)]
    arch: Option<Arch>,
    /// Look for libraries as the machine would whose files are in this directory
    #[arg(long, value_name = "DIR", value_parser = directory)]
    sysroot: Option<PathBuf>,
    /// Count kernels even in large files, which takes longer
    #[arg(long)]
    kernels: bool,
    /// Print every file's audit before the summary of a directory, a package or many files
    #[arg(long)]
    each: bool,
    /// Refuse a package that unpacks to more than this
    #[arg(long, value_name = "SIZE", default_value = "10G", value_parser = bytes)]
    unpack_limit: u64,
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Programs, libraries, objects, directories, wheels and conda packages
    #[arg(required = true)]
    files: Vec<PathBuf>,
}

fn directory(text: &str) -> Result<PathBuf, String> {
    Some(PathBuf::from(text)).filter(|dir| dir.is_dir()).ok_or_else(|| "it is not a directory".into())
}

fn bytes(text: &str) -> Result<u64, String> {
    parse_size(text).ok_or_else(|| "it must be like 500M or 2G".into())
}

/// How many files ended in which way.
struct Counts {
    sound: usize,
    faulty: usize,
    unreadable: usize,
    passed_over: usize,
}

pub(super) fn run(args: Args, settings: &Settings) -> ExitCode {
    let mut subjects = Subjects::gather(&args.files, args.unpack_limit);
    let sums_up = subjects.has_container || subjects.files.len() > MANY_FILES;
    let shows_each = args.each || args.kernels || args.json || !sums_up;
    let counting_limit = match (args.kernels, shows_each) {
        (true, _) => usize::MAX,
        (_, true) => COUNTING_LIMIT,
        _ => 0,
    };
    let request = Request {
        arch: args.arch,
        counting_limit,
        sums_up,
        sysroot: args.sysroot.unwrap_or_default(),
        toolkit: settings.toolkit.clone(),
    };
    let files = &subjects.files;
    let results =
        Workers::acquire(files.len()).map(files.len(), |at| (files[at].name(), check::of(&files[at], &request)));
    let refused = subjects.refused.drain(..).map(|(name, error)| (name, Err(error)));

    let (mut audits, mut records, mut unreadable) = (Vec::new(), Vec::new(), 0);
    for (name, result) in refused.chain(results) {
        records.extend(args.json.then(|| json::record(&name, &result)));
        match result {
            Ok(audit) => {
                if shows_each && !args.json {
                    report::print(text::audit(&name, &audit));
                }
                audits.push((name, audit));
            }
            Err(error) => {
                report::emit(&Diagnostic::error(format!("cannot read {}: {error:#}", show(name))));
                unreadable += 1;
            }
        }
    }
    let faulty = audits.iter().filter(|(_, audit)| audit.faults() > 0).count();
    let counts = Counts { sound: audits.len() - faulty, faulty, unreadable, passed_over: subjects.passed_over };
    let summary = sums_up.then(|| Summary::of(&audits, unreadable == 0));
    if args.json {
        report::print(json::document(records, summary.as_ref(), &counts));
    } else if let Some(summary) = &summary {
        if !shows_each {
            report::print(text::findings(summary.findings.iter().copied().chain(&summary.not_found)));
        }
        report::print(text::summary(summary, &audits, &counts));
    }
    ExitCode::from(if unreadable > 0 { 2 } else { u8::from(faulty > 0) })
}
