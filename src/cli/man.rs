//! `cudald man`: the text of `--help` as one manual page. clap_mangen alone would refer to a page
//! for each command, and run the examples together.

use super::{Cli, EXAMPLES, USAGE, environment};
use clap::CommandFactory;
use clap_mangen::Man;
use clap_mangen::roff::{Roff, roman};
use std::io::{Result, Write};

pub(super) fn render(out: &mut impl Write) -> Result<()> {
    let mut cli = Cli::command().disable_help_subcommand(true);
    cli.build();
    let man = Man::new(cli.clone());
    man.render_title(out)?;
    man.render_name_section(out)?;
    verbatim(&["SH", "SYNOPSIS"], USAGE.lines().map(str::trim_start), out)?;
    man.render_options_section(out)?;
    Roff::new().control("SH", ["COMMANDS"]).to_writer(out)?;
    for command in cli.get_subcommands_mut().filter(|command| !command.is_hide_set()) {
        let help = command.render_help().to_string();
        verbatim(&["SS", command.get_name()], help.lines(), out)?;
    }
    for (heading, text) in [("ENVIRONMENT", &*environment()), ("EXAMPLES", EXAMPLES)] {
        verbatim(&["SH", heading], text.lines().map(str::trim_start), out)?;
    }
    Ok(())
}

/// Writes a heading, and lines that keep their layout.
fn verbatim<'a>(
    &[level, heading]: &[&str; 2],
    lines: impl Iterator<Item = &'a str>,
    out: &mut impl Write,
) -> Result<()> {
    let mut roff = Roff::new();
    roff.control(level, [heading]).control("nf", []);
    for line in lines {
        roff.text([roman(line)]);
    }
    roff.control("fi", []).to_writer(out)
}
