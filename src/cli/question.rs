//! `cudald --help` and `cudald --version`. People want cudald's own answer, while libtool, Meson,
//! CMake and Bazel search it for the words of the real tool.

use super::Cli;
use crate::execute::process;
use crate::frontend::{Question, Tool};
use crate::report;
use crate::settings::variable;
use crate::text::{base_name, os};
use anyhow::Result;
use clap::CommandFactory;
use std::ffi::OsString;
use std::io::IsTerminal;
use std::os::unix::ffi::OsStrExt;
use std::process::ExitCode;

/// Answers `question`, which `args` spell.
pub fn answer(question: Question, args: &[OsString]) -> Result<ExitCode> {
    let tools: &[&str] = match (names_cudald("CC") || names_cudald("CXX"), names_cudald("LD")) {
        _ if std::io::stdout().is_terminal() => &[],
        (true, false) => &["cc"],
        (false, true) => &["ld"],
        _ if question == Question::Help => &["ld"],
        // CMake asks its linker with -v, and Meson its compiler with --version.
        _ if args[0] == "-v" => &["ld", "cc"],
        _ => &["cc", "ld"],
    };
    if question == Question::Help {
        let _ = Cli::command().print_help();
    }
    for tool in tools.iter().filter_map(|name| Tool::find(name.as_ref()).ok()) {
        if question == Question::Help {
            report::print(format!("\nAll other options are those of {}:\n\n", tool.program.display()));
        }
        let _ = process::run(&mut tool.command(args));
    }
    if question == Question::Version {
        report::print(Cli::command().render_version());
    }
    Ok(ExitCode::SUCCESS)
}

fn names_cudald(name: &str) -> bool {
    let value = variable(name).unwrap_or_default();
    value.as_bytes().split(|&byte| byte == b' ').any(|word| base_name(os(word)) == b"cudald")
}
