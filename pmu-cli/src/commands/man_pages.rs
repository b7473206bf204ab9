//! `pmuctl man-pages`: generates the manual pages from the same clap definition as `--help`.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use clap::CommandFactory;
use clap_mangen::Man;

use crate::args::Cli;

/// The sections that are appended to pmuctl(1) alone.
const REFERENCE: &str = include_str!("../../man/reference.roff");

fn write_pages(command: &clap::Command, folder: &Path, appendix: &str) -> std::io::Result<()> {
    let page = Man::new(command.clone()).source(concat!("pmuctl ", env!("CARGO_PKG_VERSION"))).manual("pmuctl manual");
    let mut text = Vec::new();
    page.render(&mut text)?;
    fs::write(folder.join(page.get_filename()), [&text, appendix.as_bytes()].concat())?;
    let mut commands = command.get_subcommands().filter(|command| !command.is_hide_set());
    commands.try_for_each(|command| write_pages(command, folder, ".SH \"SEE ALSO\"\n.BR pmuctl (1)\n"))
}

pub fn run(folder: &Path) -> Result<()> {
    let mut cli = Cli::command().disable_help_subcommand(true).after_help(None);
    cli.build();
    fs::create_dir_all(folder)
        .and_then(|()| write_pages(&cli, folder, REFERENCE))
        .with_context(|| format!("cannot write the pages to {}", folder.display()))
}
