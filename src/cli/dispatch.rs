//! From the command line and the environment to a command, and from its error to an exit code.

use std::ffi::OsString;
use std::io::Write;
use std::process::ExitCode;

use clap::{Arg, ArgAction, CommandFactory, Parser};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use super::args::{Cli, Command, generate};
use super::output::has_reader_left;
use super::{check, clients, draft, explain, replay, run, service};
use crate::config::Problem;
use crate::logging::{FlushOnExit, Stderr, buffer_stderr};
use crate::text::printable;

pub fn main() -> ExitCode {
    raise_descriptor_limit();
    let _flush = FlushOnExit;
    execute(Cli::parse_from(arguments()).command).unwrap_or_else(|error| report(&error))
}

fn execute(command: Command) -> anyhow::Result<ExitCode> {
    if matches!(command, Command::Run(_) | Command::Demo(_)) {
        buffer_stderr()?;
    }
    match command {
        Command::Run(args) => run::run(*args),
        Command::Demo(args) => run::demo(args),
        Command::Check(args) => check::check(&args),
        Command::Explain(args) => explain::explain(&args),
        Command::Replay(args) => replay::replay(&args),
        Command::Draft(args) => draft::draft(&args),
        Command::Clients(args) => clients::clients(&args),
        Command::Bans(args) => service::bans(args),
        Command::Health(args) => service::health(args),
        Command::Generate { folder } => generate(&folder),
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

/// Flags from the environment, as containers are given them: `ROBOTGATE_STATE_DIR=/x` is `--state-dir /x`.
///
/// The command line, and for `run` and `health` each flag that only the environment has.
fn arguments() -> Vec<OsString> {
    let (mut arguments, cli): (Vec<_>, _) = (std::env::args_os().collect(), Cli::command());
    let name = arguments.get(1).filter(|name| *name == "run" || *name == "health");
    let Some(command) = name.and_then(|name| cli.find_subcommand(name)) else { return arguments };
    let is_given = |flag: &str| {
        let mut names =
            arguments.iter().filter_map(|argument| argument.to_str()?.strip_prefix("--")?.split('=').next());
        names.any(|name| name == flag)
    };
    // A configuration file says all, so an image's own defaults must not clash with it.
    let takes = |flag: &str| match variable("config") {
        _ if is_given("config") || is_given(flag) => false,
        Some(_) => (flag == "config") != (["upstream", "forward-auth", "admin"].into_iter().any(is_given)),
        None => true,
    };
    let more: Vec<_> =
        command.get_arguments().filter(|arg| arg.get_long().is_some_and(takes)).flat_map(flags_for).collect();
    arguments.extend(more.into_iter().map(OsString::from));
    arguments
}

fn flags_for(arg: &Arg) -> Vec<String> {
    let Some((flag, value)) = arg.get_long().and_then(|flag| Some((flag, variable(flag)?))) else { return Vec::new() };
    match (arg.get_action(), &*value.to_lowercase()) {
        (ArgAction::SetTrue, "false" | "no" | "0") => Vec::new(),
        (_, "false") if flag == "forward-auth" => Vec::new(),
        (ArgAction::SetTrue, "true" | "yes" | "1") => vec![format!("--{flag}")],
        (ArgAction::Append, _) => value
            .split(',')
            .map(str::trim)
            .filter(|item| !item.is_empty())
            .map(|item| format!("--{flag}={item}"))
            .collect(),
        _ => vec![format!("--{flag}={value}")],
    }
}

/// An empty one counts as unset, since that is what Compose passes for a variable that it lacks.
fn variable(flag: &str) -> Option<String> {
    let value = std::env::var(format!("ROBOTGATE_{}", flag.to_uppercase().replace('-', "_"))).ok()?;
    Some(value.trim().to_owned()).filter(|value| !value.is_empty())
}
