//! `cudald shrink`, the command by which the script of a dry run makes a smaller copy.

use crate::base::Arch;
use crate::base::settings::Settings;
use crate::device::shrink::Policy;
use crate::execute::shrink;
use crate::plan::Shrinking;
use anyhow::Result;
use std::path::PathBuf;

/// Write a copy of an object or archive with less device code
#[derive(clap::Args)]
#[command(hide = true)]
pub(super) struct Args {
    #[arg(long)]
    compress: bool,
    #[arg(long, value_delimiter = ',')]
    arch: Vec<Arch>,
    #[arg(long, value_delimiter = ',')]
    members: Vec<u64>,
    #[arg(long, value_delimiter = ',')]
    linked: Vec<u64>,
    file: PathBuf,
    output: PathBuf,
}

pub(super) fn run(Args { compress, arch, members, linked, file, output }: Args, _: &Settings) -> Result<()> {
    shrink::run(&file, &Shrinking { policy: Policy { compress, gpus: arch }, members, linked }, &output)
}
