//! `cudald shrink`, the command by which the script of a dry run makes a smaller copy.

use crate::base::Arch;
use crate::device::shrink::Policy;
use crate::execute::shrink;
use crate::plan::Shrinking;
use anyhow::Result;
use std::path::PathBuf;

#[derive(clap::Args)]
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

pub(super) fn run(Args { compress, arch, members, linked, file, output }: Args) -> Result<()> {
    shrink::run(&file, &Shrinking { policy: Policy { compress, gpus: arch }, members, linked }, &output)
}
