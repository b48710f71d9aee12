//! `cudald --help` and `cudald --version`. People want cudald's own answer, while libtool, Meson,
//! CMake and Bazel search it for the words of the real tool.

use super::Cli;
use crate::driver::Question;
use crate::host::{Tool, process};
use crate::report;
use anyhow::Result;
use clap::CommandFactory;
use std::ffi::OsString;
use std::io::IsTerminal;
use std::process::ExitCode;

/// Answers `question`, which `args` spell.
pub(crate) fn answer(question: Question, args: &[OsString]) -> Result<ExitCode> {
    let is_person = std::io::stdout().is_terminal();
    let option = args.first().map(OsString::as_os_str).unwrap_or_default();
    let tools = if is_person { &[] } else { question.meant_for(option) };
    if question == Question::Help {
        let _ = Cli::command().print_help();
    }
    for tool in tools.iter().filter_map(|name| Tool::find(name.as_ref()).ok()) {
        if question == Question::Help {
            report::print(format!("\nAll other options are those of {}:\n\n", tool.program.display()));
        }
        let _ = process::run(&mut tool.command(args));
    }
    // libtool would take a version 0.x after -v for an ancient ld, and do without version scripts.
    if question == Question::Version && (is_person || option == "--version") {
        report::print(Cli::command().render_version());
    }
    Ok(ExitCode::SUCCESS)
}
