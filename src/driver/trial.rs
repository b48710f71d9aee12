//! Trials: links that run with their messages held back, until it is known whether they stand.

use crate::base::Diagnostic;
use crate::base::text::{path, show};
use crate::check;
use crate::device::libraries::{is_cuda_symbol, is_registration_symbol};
use crate::formats::{Contents, Elf, File, Store};
use crate::host::process::{self, cannot_run};
use crate::plan::{Line, Plan, Trial, TrialOutput};
use crate::report;
use crate::resolve::{Hints, Library, Process};
use anyhow::Result;
use foldhash::HashSet;
use object::LittleEndian as LE;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileTypeExt;
use std::path::Path;
use std::process::{Command, ExitStatus, Output};
use std::rc::Rc;

/// A trial that has run.
pub(super) struct Run {
    /// `None` if it ran only for comparison, and so cannot stand.
    line: Option<Line>,
    output: Output,
}

impl Run {
    pub(super) fn of(command: Option<Command>, line: Line) -> Result<Self> {
        let output = match command {
            Some(mut command) => process::run_quietly(&mut command).map_err(|error| cannot_run(&command, error))?,
            None => Output { status: ExitStatus::default(), stdout: Vec::new(), stderr: Vec::new() },
        };
        tracing::debug!(status = %output.status, "tried the link");
        Ok(Self { line: Some(line), output })
    }

    /// Runs `command` as without cudald, which a compiler driver would otherwise call again.
    pub(super) fn as_given(mut command: Option<Command>) -> Result<Self> {
        if let Some(command) = &mut command {
            process::as_helper(command).env("CUDALD_DISABLE", "all");
        }
        Ok(Self { line: None, ..Self::of(command, None)? })
    }

    /// What the messages and the output show. The libraries of `plan` may get loaded with that.
    pub(super) fn observe(&self, plan: &Plan) -> Trial {
        let Output { status, stdout, stderr } = &self.output;
        if !status.success() {
            return Trial::Failed(String::from_utf8_lossy(&[&stdout[..], stderr].concat()).into_owned());
        }
        let store = Store::default();
        let output = process_of(plan, &store).map(|process| {
            let unresolved = unresolved_in(&process);
            let registers = !unresolved.iter().any(|it| is_registration_symbol(it)) && check::registers(&process);
            TrialOutput { unresolved, registers, file: keep(&plan.output) }
        });
        Trial::Linked(Rc::new(output.unwrap_or_default()))
    }

    pub(super) fn was_killed(&self) -> bool {
        self.output.status.code().is_none()
    }

    pub(super) fn is_of(&self, line: &Line) -> bool {
        self.line.as_ref() == Some(line)
    }

    /// Makes it the link that the user sees.
    pub(super) fn stand(self) -> ExitStatus {
        report::replay(&self.output.stdout, &self.output.stderr);
        self.output.status
    }

    /// Removes its output, which would pass for up to date if the next link left it there.
    pub(super) fn discard(self, output: &Path) {
        if self.output.status.success() && output.symlink_metadata().is_ok_and(|meta| meta.is_file()) {
            let _ = std::fs::remove_file(output);
        }
    }
}

/// A plain file can stay mapped, since it is removed before the next link. One behind a symbolic link is overwritten.
fn keep(output: &Path) -> Option<File> {
    let file = File::open(output).ok()?;
    Some(if output.is_symlink() { File::in_memory(output, file.data().to_vec()) } else { file })
}

/// Why a second link would not find the inputs of the first, worded to follow "because".
pub(super) fn why_only_once(plan: &Plan) -> Option<String> {
    if File::open(&plan.output).is_ok_and(|output| plan.libraries.iter().any(|input| input.is(&output))) {
        return Some(format!("it reads its own output {}", show(&plan.output)));
    }
    pipe_on(plan).map(|pipe| format!("it uses the pipe {}", show(pipe)))
}

/// A pipe or a terminal that the line names, as an input or as the value of an option.
fn pipe_on<'p>(plan: &'p Plan) -> Option<&'p Path> {
    let names = plan.args.iter().chain(&plan.expanded).map(|arg| arg.as_bytes()).flat_map(|arg| {
        let value = memchr::memchr(b'=', arg).map(|at| &arg[at + 1..]);
        [Some(arg), value, arg.strip_prefix(b"@"), arg.strip_prefix(b"-T")].into_iter().flatten().map(path)
    });
    // A trial has a stdout and a stderr of its own.
    let mut names = names.filter(|name| !["/dev/null", "/dev/stdout", "/dev/stderr"].map(Path::new).contains(name));
    let is_pipe = |kind: std::fs::FileType| kind.is_fifo() || kind.is_socket() || kind.is_char_device();
    names.find(|name| name.metadata().is_ok_and(|meta| is_pipe(meta.file_type())))
}

/// The warning for a trial that has shown a fault, in a link that runs only once for `reason`.
pub(super) fn cannot_run_again(reason: &str) -> Diagnostic {
    Diagnostic::warning(format!("this link has a fault, but cannot run again, because {reason}"))
        .help("give it a file that stays as it is, and cudald mends the link or says what is wrong")
}

/// The output and the libraries that get loaded with it.
fn process_of<'s>(plan: &Plan<'s>, store: &'s Store) -> Option<Process<'s>> {
    let file = store.open(&plan.output).ok()?;
    let output = Library::new(file, Elf::parse(file.data())?);
    let at_hand = plan.libraries.iter().filter_map(|&file| match file.contents() {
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
