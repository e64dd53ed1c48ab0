//! The `waypost` command.

mod commands;
mod exit;
mod output;
mod serve;

use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Service discovery: services are called by name, and a dead instance gets no traffic.
#[derive(Parser)]
#[command(name = "waypost", version, after_help = exit::HELP)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run the registry, with its HTTP API and DNS server
    Serve(Box<serve::Settings>),
    #[command(flatten)]
    Client(Box<commands::Command>),
}

fn main() -> ExitCode {
    exit::report(run())
}

fn run() -> anyhow::Result<()> {
    let matches = Cli::command().get_matches();
    match Cli::from_arg_matches(&matches)?.command {
        Command::Serve(settings) => {
            let settings = settings.with_file(Cli::command())?;
            tokio::runtime::Runtime::new()?.block_on(serve::run(settings))
        }
        Command::Client(command) => {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
            runtime.block_on(command.run())
        }
    }
}
