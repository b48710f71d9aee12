//! One run of nvlink, whose cubin the cache keeps.

use super::clock::Run;
use super::key::{Key, Selection};
use super::site::{Site, replace, value_of};
use crate::base::text::show;
use crate::formats::Elf;
use anyhow::{Context, Result};
use blake3::Hash;
use std::ffi::OsString;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::{Duration, Instant};

pub(super) const MODULE_LIST: &str = "--register-link-binaries=";
/// nvcc passes it when there are several architectures.
pub(super) const REPORT_ARCH: &str = "-report-arch";

/// A command for nvlink, or for the ptxas that does a share of its work.
pub(super) struct Nvlink {
    pub words: Vec<OsString>,
    /// `None` keeps the result out of the cache.
    pub key: Option<Hash>,
}

/// How it ended. The cubin is in the file that the command names.
pub(super) struct Outcome {
    pub succeeded: bool,
    pub messages: Vec<u8>,
    /// The list of modules that the registration stub includes.
    pub modules: Vec<u8>,
    pub is_reused: bool,
}

/// The file that follows `-o`.
pub(super) fn output_of(words: &[OsString]) -> Result<&Path> {
    let pair = words.windows(2).rfind(|pair| pair[0] == "-o");
    Ok(Path::new(&pair.context("nvcc would not name nvlink's output")?[1]))
}

pub(super) fn is_lto_option(word: &OsString) -> bool {
    matches!(word.as_bytes(), b"-dlto" | b"--dlto" | b"-lto" | b"--link-time-opt")
}

pub(super) fn selection_of(words: &[OsString]) -> Option<Selection> {
    let target = value_of(words, "--arch=").ok()?.to_str()?.parse().ok()?;
    // With a second architecture from -Xnvlink, it is for nvlink to say which counts.
    let is_arch = |word: &&OsString| word.as_bytes().starts_with(b"-arch") || word.as_bytes().starts_with(b"--arch");
    (words.iter().filter(is_arch).count() == 1).then(|| Selection { target, lto: words.iter().any(is_lto_option) })
}

impl Site<'_> {
    /// Adds the words that bear on nvlink's result. A libnvvm that cudald supplies is the toolkit's own.
    pub(super) fn add_options(&self, key: &mut Key, words: &[OsString]) {
        let is_supplied = |word: &OsString| {
            value_of(std::slice::from_ref(word), "-nvvmpath=").is_ok_and(|nvvm| nvvm.starts_with(self.dir))
        };
        key.add_words(words.iter().filter(|word| *word != REPORT_ARCH && !is_supplied(word)));
    }
}

impl Nvlink {
    pub(super) fn run(&self, site: &Site) -> Result<Outcome> {
        let outcome = self.reuse_or_run(site);
        site.progress.step();
        outcome
    }

    fn reuse_or_run(&self, site: &Site) -> Result<Outcome> {
        let output = output_of(&self.words)?;
        let reports_arch = [u8::from(self.words.iter().any(|word| word == REPORT_ARCH))];
        let target = selection_of(&self.words).map(|selection| selection.target);
        let count = |time, is_reused| target.map(|target| site.clock.add(Run { target, time, is_reused }));
        let mut claim = site.cache.zip(self.key).and_then(|(cache, key)| cache.claim(&key));
        if let Some([cubin, modules, messages, reported_arch, time]) = claim.as_mut().and_then(|claim| claim.read())
            && (reported_arch == reports_arch || messages.is_empty() && !records_options(&cubin))
        {
            tracing::debug!("cache: reusing {}", show(output));
            count(Duration::from_micros(time.try_into().map_or(0, u64::from_le_bytes)), true);
            fs::write(site.cwd.join(output), cubin)?;
            return Ok(Outcome { succeeded: true, messages, modules, is_reused: true });
        }

        // nvlink leaves an existing list alone, so each run gets a file of its own.
        let list = output.with_extension("modules");
        let _ = fs::remove_file(site.cwd.join(&list));
        let start = Instant::now();
        let run = site.run(&replace(&self.words, MODULE_LIST, MODULE_LIST, &list))?;
        let time = start.elapsed();
        count(time, false);
        let (succeeded, messages) = (run.status.success(), [run.stdout, run.stderr].concat());
        let has_list = succeeded && value_of(&self.words, MODULE_LIST).is_ok();
        let modules = if has_list { fs::read(site.cwd.join(list))? } else { Vec::new() };
        if succeeded && let Some(mut claim) = claim {
            let cubin = crate::formats::File::open(&site.cwd.join(output))?;
            claim.write(&[cubin.data(), &modules, &messages, &reports_arch, &(time.as_micros() as u64).to_le_bytes()]);
        }
        Ok(Outcome { succeeded, messages, modules, is_reused: false })
    }
}

/// Whether a cubin has the note in which newer releases keep nvlink's options.
fn records_options(cubin: &[u8]) -> bool {
    Elf::parse(cubin).is_none_or(|elf| elf.section(b".note.nv.tkinfo").is_some())
}
