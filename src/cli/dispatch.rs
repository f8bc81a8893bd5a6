//! Runs the command that was asked for, and turns its error into an exit code.

use std::io::Write;
use std::process::ExitCode;

use clap::Parser;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use super::args::{Cli, Command};
use super::output::has_reader_left;
use super::{bans, check, clients, demo, environment, explain, generate, health, replay, run};
use crate::config::Problem;
use crate::logging::{FlushOnExit, Stderr, buffer_stderr};
use crate::text::printable;

pub fn main() -> ExitCode {
    raise_descriptor_limit();
    let _flush = FlushOnExit;
    execute(Cli::parse_from(environment::arguments()).command).unwrap_or_else(|error| report(&error))
}

fn execute(command: Command) -> anyhow::Result<ExitCode> {
    if matches!(command, Command::Run(_) | Command::Demo(_)) {
        buffer_stderr()?;
    }
    match command {
        Command::Run(args) => run::run(*args),
        Command::Demo(args) => demo::demo(args),
        Command::Check(args) => check::check(&args),
        Command::Explain(args) => explain::explain(&args),
        Command::Replay(args) => replay::replay(&args),
        Command::Clients(args) => clients::clients(&args),
        Command::Bans(args) => bans::bans(args),
        Command::Health(args) => health::health(args),
        Command::Generate { folder } => generate::generate(&folder),
    }
}

fn report(error: &anyhow::Error) -> ExitCode {
    if has_reader_left(error) {
        return ExitCode::SUCCESS;
    }
    let one_line = || format!("error: {}\n", printable(format!("{error:#}").as_bytes(), 4096));
    _ = Stderr.write_all(error.downcast_ref().map_or_else(one_line, Problem::rendered).as_bytes());
    ExitCode::FAILURE
}

/// The usual soft limit of 1,024 is too few for a busy proxy, or for the logs of a few years.
fn raise_descriptor_limit() {
    let most = getrlimit(Resource::Nofile).maximum;
    _ = setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most });
}
