//! The command line, the admin API, and the wiring of all other parts.

mod admin;
mod cli;
mod commands;
mod data_dir;
mod input;
mod up;

use std::process::ExitCode;

use clap::Parser;
use wakeline_process::shim;

use crate::cli::{Cli, Verb};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// mimalloc gives freed memory back at some later allocation, which an idle Wakeline never makes, so what it
/// took to read a large file would stay resident.
#[expect(unsafe_code, reason = "the call has no safe wrapper")]
fn return_freed_memory() {
    // SAFETY: it has no preconditions, and any thread may call it.
    unsafe { libmimalloc_sys::mi_collect(true) }
}

fn main() -> ExitCode {
    let mut arguments = std::env::args_os().skip(1);
    let outcome = match (arguments.next(), arguments.next()) {
        (Some(verb), Some(folder)) if verb == shim::VERB => {
            shim::run(folder.into()).map_err(Into::into)
        }
        _ => run(Cli::parse()),
    };
    let Err(error) = outcome else { return ExitCode::SUCCESS };
    commands::eprint(format_args!("error: {error:#}"));
    ExitCode::FAILURE
}

fn run(Cli { verb, data_dir }: Cli) -> anyhow::Result<()> {
    match verb {
        Verb::Up(up) => up::up(up, data_dir),
        Verb::Run(run) => up::run(run, data_dir),
        Verb::Check(check) => commands::check(&check),
        Verb::Convert(convert) => commands::convert(&convert),
        Verb::Probe(probe) => on_one_thread(commands::probe(probe, data_dir)),
        Verb::Simulate(simulate) => commands::simulate(&simulate),
        Verb::Schema => commands::schema(),
        Verb::Completions { shell } => commands::completions(shell),
        Verb::Man { dir } => commands::man(&dir),
        Verb::Sample(options) => wakeline_sample::run(options),
        Verb::Remote(verb) => on_one_thread(commands::remote(verb, data_dir)),
    }
}

fn on_one_thread(verb: impl Future<Output = anyhow::Result<()>>) -> anyhow::Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let outcome = runtime.block_on(verb);
    // A lookup of a name may still be hanging.
    runtime.shutdown_background();
    outcome
}
