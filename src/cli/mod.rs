//! cudald's own commands.

mod cache;
mod check;
mod doctor;
mod extract;
mod man;
mod question;
mod route;
mod setup;
mod shrink;

pub(crate) use question::answer;

use crate::base::settings::{Settings, TABLE};
use crate::report::{self};
use anyhow::Result;
use clap::error::ErrorKind;
use clap::{CommandFactory, Parser, Subcommand};
use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;

const USAGE: &str = "\
cudald [--dry-run] TOOL ARGS...    link with g++, gfortran, clang, nvcc, ld, ...
       cudald [--dry-run] ARGS...         stand in for $CC or $LD
       cudald COMMAND";

const EXAMPLES: &str = "  \
  cudald g++ main.o libvendor.a -lcudart    mend one link
  cudald --dry-run g++ main.o libvendor.a   show what would change, and the lasting fix
  cudald run -- make -j8                    mend every link of a build
  cudald run --audit -- make -j8            build as without cudald, and list what would change
  cmake -DCMAKE_PROJECT_INCLUDE=\"$(cudald cmake)\" ..
  cudald doctor build                       tell whether a configured build uses cudald
  cudald check --arch sm_90 app             tell whether a built program will load and launch
  cudald shrink libbig.so libsmall.so       leave out the device code that no GPU can use";

fn environment() -> String {
    let rows = TABLE.iter().map(|it| format!("  {:27}{}", format!("{}={}", it.name, it.value), it.help));
    rows.collect::<Vec<_>>().join("\n")
}

/// A linker wrapper that mends CUDA links, or says why it cannot
#[derive(Parser)]
#[command(name = "cudald", version, override_usage = USAGE, arg_required_else_help = true)]
#[command(after_help = format!("Examples:\n{EXAMPLES}\n\nEnvironment:\n{}", environment()))]
struct Cli {
    /// Print the findings and the rewritten commands, and write no output
    #[arg(long)]
    dry_run: bool,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run a build with every link going through cudald
    Run(route::Args),
    /// Print the settings that send a shell's compilers to cudald: eval "$(cudald env)"
    Env,
    /// Print the path of the file for CMAKE_PROJECT_INCLUDE
    Cmake,
    Check(check::Args),
    Shrink(shrink::Args),
    /// Show the toolkits and tools found, and try a link
    Doctor {
        /// Instead, tell whether the links of this CMake, Meson or make build reach cudald
        build_dir: Option<PathBuf>,
    },
    /// Show or clear the cache of device links
    Cache {
        #[command(subcommand)]
        action: Option<cache::Action>,
    },
    /// Fill a directory with links named ld, cc, g++, nvcc, ... and the files for build systems
    InstallShims {
        dir: PathBuf,
    },
    /// Print a completion script for a shell
    Completions {
        shell: clap_complete::Shell,
    },
    /// Print the manual page
    Man,
    /// Write one module of a file as an object for nvlink; the scripts of dry runs use this
    #[command(hide = true)]
    Extract {
        file: PathBuf,
        module: OsString,
        output: PathBuf,
    },
}

/// Runs the command in `args`, which lack the program's name.
pub(crate) fn run(args: Vec<OsString>, settings: &Settings) -> Result<ExitCode> {
    let mut text = Vec::new();
    let Cli { dry_run, command } = Cli::parse_from(std::iter::once("cudald".into()).chain(args));
    if dry_run && !matches!(command, Command::Run(_) | Command::Shrink(_)) {
        Cli::command()
            .error(ErrorKind::ArgumentConflict, "--dry-run is only for links, cudald run and cudald shrink")
            .exit();
    }
    match command {
        Command::Run(mut args) => {
            args.dry_run |= dry_run;
            return route::run(&args, settings);
        }
        Command::Doctor { build_dir: None } => return doctor::run(settings),
        Command::Doctor { build_dir: Some(dir) } => return doctor::examine_build(&dir),
        Command::Check(args) => return Ok(check::run(args, settings)),
        Command::Env => route::print_env(settings)?,
        Command::Cmake => setup::print_cmake_file(settings)?,
        Command::InstallShims { dir } => setup::install_shims(&dir)?,
        Command::Cache { action } => cache::run(action.unwrap_or_default(), settings)?,
        Command::Completions { shell } => clap_complete::generate(shell, &mut Cli::command(), "cudald", &mut text),
        Command::Man => man::render(&mut text)?,
        Command::Extract { file, module, output } => extract::run(&file, &module, &output)?,
        Command::Shrink(args) => shrink::run(args, dry_run || settings.dry_run)?,
    }
    report::print(text);
    Ok(ExitCode::SUCCESS)
}
