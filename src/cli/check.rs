//! `cudald check`: its options, and its results as text or JSON.

mod json;
mod text;

use crate::base::settings::Settings;
use crate::base::text::{brief_list, parse_size, show};
use crate::base::{Arch, Diagnostic};
use crate::check::{Checked, Checker, Request, Subjects, Summary, Verdict, installed_gpus};
use crate::host::jobs::Workers;
use crate::report;
use glob::Pattern;
use std::path::PathBuf;
use std::process::ExitCode;

/// More files than this are summed up.
const MANY_FILES: usize = 20;

/// Tell whether built programs, libraries and packages will load and launch, without running them
#[derive(clap::Args)]
#[command(after_help = "Exits 0 when no file has a fault, 1 on a fault, and 2 when a file cannot be read.")]
pub(super) struct Args {
    /// Also tell whether the code runs on these GPUs, such as sm_80,sm_90; `native` means this machine's
    #[arg(long, value_name = "LIST", value_delimiter = ',', value_parser = gpus)]
    arch: Vec<Gpus>,
    /// Answer for this driver, such as 535, instead of the installed one
    #[arg(long, value_name = "RELEASE", value_parser = driver)]
    driver: Option<u32>,
    /// Also exit 1 if anything was not checked, or if a GPU's answer is `jit` or `unknown`
    #[arg(long)]
    strict: bool,
    /// Leave out the files that match, or that lie in a directory that does
    #[arg(long, value_name = "GLOB")]
    exclude: Vec<Pattern>,
    /// Look for libraries as the machine would whose files are in this directory
    #[arg(long, value_name = "DIR", value_parser = directory)]
    sysroot: Option<PathBuf>,
    /// Count and compare kernels even in large files, which takes longer
    #[arg(long)]
    kernels: bool,
    /// Print every file's result before the summary of a directory, a package or many files
    #[arg(long)]
    each: bool,
    /// Refuse a package that unpacks to more than this
    #[arg(long, value_name = "SIZE", default_value = "10G", value_parser = bytes)]
    unpack_limit: u64,
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Programs, libraries, objects, directories, environments, wheels and conda packages
    #[arg(required = true)]
    files: Vec<PathBuf>,
}

/// What one word of `--arch` stands for.
#[derive(Clone)]
struct Gpus(Vec<Arch>);

fn gpus(word: &str) -> Result<Gpus, String> {
    match word.trim() {
        "native" => installed_gpus().map(|all| Gpus(all.into_iter().collect())).map_err(|error| format!("{error:#}")),
        name => Ok(Gpus(vec![name.parse()?])),
    }
}

fn driver(text: &str) -> Result<u32, String> {
    let numbers: Result<Vec<u32>, _> = text.split('.').map(str::parse).collect();
    match numbers.as_deref() {
        Ok([number, ..]) if *number >= 100 => Ok(*number),
        _ => Err("it must be a driver's release, like 535 or 535.104.05".into()),
    }
}

fn directory(text: &str) -> Result<PathBuf, String> {
    let dir = PathBuf::from(text);
    if dir.is_dir() { Ok(dir) } else { Err("it is not a directory".into()) }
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
    excluded: usize,
}

pub(super) fn run(args: Args, settings: &Settings) -> ExitCode {
    let mut subjects = Subjects::gather(&args.files, &args.exclude, args.unpack_limit);
    let sums_up = subjects.has_container || subjects.files.is_empty() || subjects.files.len() > MANY_FILES;
    let shows_each = args.each || args.kernels || args.json || !sums_up;
    let mut archs = Vec::new();
    for arch in args.arch.iter().flat_map(|gpus| &gpus.0) {
        if !archs.contains(arch) {
            archs.push(*arch);
        }
    }
    let checker = Checker::new(Request {
        archs: archs.clone(),
        driver: args.driver,
        reads_all_kernels: args.kernels,
        counts_kernels: shows_each,
        sysroot: args.sysroot.unwrap_or_default(),
        toolkit: settings.toolkit.clone(),
    });
    let files = &subjects.files;
    let results = Workers::acquire(files.len()).map(files.len(), |at| (files[at].name(), checker.check(&files[at])));
    let refused = subjects.refused.drain(..).map(|(name, error)| (name, Err(error)));

    let (mut checked, mut records, mut unreadable) = (Vec::new(), Vec::new(), 0);
    for (name, result) in refused.chain(results) {
        if args.json {
            records.push(json::record(&name, &result));
        }
        match result {
            Ok(file) => {
                if shows_each && !args.json {
                    report::print(text::file(&name, &file));
                }
                checked.push((name, file));
            }
            Err(error) => {
                report::emit(&Diagnostic::error(format!("cannot read {}: {error:#}", show(name))));
                unreadable += 1;
            }
        }
    }
    let faulty = checked.iter().filter(|(_, file)| file.faults() > 0).count();
    let Subjects { passed_over, excluded, .. } = subjects;
    let counts = Counts { sound: checked.len() - faulty, faulty, unreadable, passed_over, excluded };
    let summary = Summary::of(&checked, &archs, unreadable > 0);
    if args.json {
        report::print(json::document(records, &summary, sums_up.then_some(&counts)));
    } else if sums_up {
        if !shows_each {
            report::print(text::findings(&summary.findings));
        }
        report::print(text::summary(&summary, &checked, &counts));
    }
    let objection = if args.strict && unreadable + faulty == 0 { strict_objection(&summary, &checked) } else { None };
    if let Some(objection) = &objection {
        report::emit(&Diagnostic::error(format!("--strict: {objection}")));
    }
    ExitCode::from(if unreadable > 0 { 2 } else { u8::from(faulty > 0 || objection.is_some()) })
}

fn strict_objection(summary: &Summary, files: &[(PathBuf, Checked)]) -> Option<String> {
    if !summary.is_complete {
        return Some("not everything was checked".into());
    }
    let arch = summary.verdicts.iter().find(|verdict| !verdict.is_certain())?.arch;
    let is_unfinished = |verdict: &Verdict| verdict.arch == arch && verdict.needs_driver_to_finish;
    let unfinished = files.iter().filter(|(_, file)| file.verdicts.iter().any(is_unfinished));
    Some(match brief_list(unfinished.map(|(name, _)| show(name))).as_str() {
        "" => format!("there is no kernel to judge for {arch}"),
        names => format!("on {arch}, the driver has to compile or link code for {names}"),
    })
}
