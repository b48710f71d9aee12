//! A link that was run to settle a doubt, and what its result shows.

use super::examiner::LastRound;
use crate::base::text::{demangle, os};
use crate::check;
use crate::device::libraries::{is_cuda_symbol, is_registration_symbol};
use crate::facts::{Trials, TriedLink};
use crate::formats::{Contents, Elf, Store};
use crate::plan::{Doubt, Plan};
use crate::report;
use crate::resolve::{Hints, Library, Process};
use foldhash::HashSet;
use object::LittleEndian as LE;
use std::ffi::OsString;
use std::path::Path;
use std::process::{ExitStatus, Output};

pub(super) struct Trial {
    /// With response files expanded.
    pub line: Vec<OsString>,
    run: Output,
}

impl Trial {
    /// Adds to `trials` what `run`, the link of `plan`, has shown.
    pub(super) fn judge(run: Output, plan: &Plan, round: &LastRound, trials: &mut Trials) -> Self {
        let messages = String::from_utf8_lossy(&[&run.stdout[..], &run.stderr].concat()).into_owned();
        let failed = !run.status.success();
        let store = Store::default();
        let process = (!failed).then(|| process_of(&plan.output, round, &store)).flatten();
        let unresolved = process.as_ref().map(unresolved_in).unwrap_or_default();
        let is_lacking = |symbol: &&[u8]| match failed {
            true => messages.contains(&*os(symbol).to_string_lossy()) || messages.contains(&demangle(symbol)),
            false => unresolved.contains(*symbol),
        };
        let lacks_registration = unresolved.iter().any(|symbol| is_registration_symbol(symbol));
        let registers = !lacks_registration && process.as_ref().is_some_and(check::registers);
        let (lacking, done_without): (Vec<_>, Vec<_>) = round.doubted.iter().copied().partition(is_lacking);
        trials.is_broken |= match plan.doubt {
            Some(Doubt::Registration) if !registers => true,
            Some(Doubt::UnknownLinker) => failed || lacks_registration,
            Some(Doubt::Unreadable(_)) if failed => round.has_modules || names_cuda_symbol(&messages),
            Some(Doubt::Unreadable(_)) => {
                lacks_registration || !round.is_shared && unresolved.iter().any(|it| is_cuda_symbol(it))
            }
            _ => !lacking.is_empty(),
        };
        // A linker that fails may stop before it has named every undefined symbol.
        if !failed || !trials.is_broken {
            trials.dismissed.extend(done_without.into_iter().map(Vec::from));
        }
        tracing::debug!(status = %run.status, lacking = lacking.len(), is_broken = trials.is_broken, "tried the link");
        let failure = failed.then_some(messages);
        trials.links.push(TriedLink { line: round.line.clone(), failure, unresolved, registers });
        Self { line: round.line.clone(), run }
    }

    pub(super) fn was_killed(&self) -> bool {
        self.run.status.code().is_none()
    }

    /// Makes it the link that the user sees.
    pub(super) fn stand(self) -> ExitStatus {
        report::replay(&self.run.stdout, &self.run.stderr);
        self.run.status
    }

    /// Removes its broken output, which would pass for up to date if the next link left it there.
    pub(super) fn discard(self, output: &Path) {
        if self.run.status.success() && output.is_file() {
            let _ = std::fs::remove_file(output);
        }
    }
}

fn names_cuda_symbol(messages: &str) -> bool {
    let lines = messages.lines().filter(|line| line.contains("undefined"));
    let mut words = lines.flat_map(|line| line.split(|letter: char| !letter.is_ascii_alphanumeric() && letter != '_'));
    words.any(|word| is_cuda_symbol(word.as_bytes()))
}

/// The output and the libraries that get loaded with it.
fn process_of<'s>(output: &Path, round: &LastRound<'s>, store: &'s Store) -> Option<Process<'s>> {
    let file = store.open(output).ok()?;
    let output = Library::new(file, Elf::parse(file.data())?);
    let at_hand = round.inputs.iter().chain(&round.libraries).filter_map(|&file| match file.contents() {
        Contents::Shared(elf) => Some(Library::new(file, elf)),
        _ => None,
    });
    Some(Process::load(vec![output], &Hints { at_hand: at_hand.collect(), ..Hints::default() }, store))
}

/// The symbols that the loader would miss. A name that no relocation uses is never looked up.
fn unresolved_in(process: &Process) -> HashSet<Vec<u8>> {
    let elf = process.libraries[0].elf;
    let relocations = elf.relocations().flat_map(|(_, list)| list);
    let used = relocations.filter_map(|relocation| elf.symbol_at(relocation.r_sym(LE, false) as usize));
    let of_libraries = process.libraries.iter().skip(1).flat_map(|library| library.elf.symbols());
    let needed =
        used.chain(of_libraries.filter(|symbol| is_cuda_symbol(symbol.name))).filter(|symbol| symbol.is_needed());
    let mut unresolved: HashSet<_> = needed.map(|symbol| symbol.name).collect();
    for symbol in
        process.libraries.iter().flat_map(|library| library.elf.symbols()).filter(|symbol| symbol.is_defined())
    {
        unresolved.remove(symbol.name);
    }
    unresolved.into_iter().map(Vec::from).collect()
}
