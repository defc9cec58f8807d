//! The command line, the admin API, and the wiring of all other parts.

mod admin;
mod cli;
mod commands;
mod data_dir;
mod memory;
mod output;
mod server;

use std::process::ExitCode;

use clap::Parser;
use wakeline_process::shim;

use crate::cli::{Cli, Command};

fn main() -> ExitCode {
    let mut arguments = std::env::args_os().skip(1);
    let outcome = match (arguments.next(), arguments.next()) {
        (Some(verb), Some(folder)) if verb == shim::VERB => {
            shim::run(folder.into()).map_err(Into::into)
        }
        _ => run(Cli::parse()),
    };
    let Err(error) = outcome else { return ExitCode::SUCCESS };
    output::eprint(format_args!("error: {error:#}"));
    ExitCode::FAILURE
}

fn run(Cli { verb, data_dir }: Cli) -> anyhow::Result<()> {
    match verb {
        Command::Up(up) => server::up(*up, data_dir),
        Command::Run(run) => server::run(run, data_dir),
        Command::Check(check) => commands::check(&check),
        Command::Convert(convert) => commands::convert(&convert),
        Command::Probe(probe) => on_one_thread(commands::probe(probe, data_dir)),
        Command::Simulate(simulate) => commands::simulate(&simulate),
        Command::Schema => commands::schema(),
        Command::Completions { shell } => commands::completions(shell),
        Command::Man { dir } => commands::man(&dir),
        Command::Sample(options) => wakeline_sample::run(options),
        Command::Remote(verb) => on_one_thread(commands::remote(verb, data_dir)),
    }
}

fn on_one_thread(verb: impl Future<Output = anyhow::Result<()>>) -> anyhow::Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let outcome = runtime.block_on(verb);
    // A lookup of a name may still be hanging.
    runtime.shutdown_background();
    outcome
}
