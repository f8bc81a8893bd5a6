//! The commands that ask the running service: `bans` through its control socket, and `health` for an image without curl.

use std::io::{ErrorKind, Write};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use http::StatusCode;
use http_body_util::{BodyExt, Limited};

use super::args::{BanAction, BansArgs, Health};
use super::output::{say, say_json};
use crate::config::{Address, Config, Document};
use crate::daemon::CONTROL_TIMEOUT;
use crate::handlers::{BanCommand, ControlAnswer, ControlRequest};
use crate::policy::Ban;
use crate::state::control_socket;
use crate::upstream::fetch::Trust;

const TIMEOUT: Duration = Duration::from_secs(5);
const MAX_ANSWER_BYTES: usize = 4096;

pub fn bans(args: BansArgs) -> Result<ExitCode> {
    let socket = control_socket(&Config::parse(&Document::read(&args.config)?)?);
    let socket = socket
        .context("the service has no control socket; set `state_dir`, or `socket` under [admin], and restart it")?;
    let (action, verb) = match args.action {
        BanAction::List => (BanCommand::List, ""),
        BanAction::Add { address, length } => {
            (BanCommand::Add { address, seconds: length.0.as_secs().max(1) }, "banned ")
        }
        BanAction::Remove { address } => (BanCommand::Remove { address }, "lifted "),
    };
    let lifted_network = if let BanCommand::Remove { address } = action { Some(address.network()) } else { None };
    let bans = ask(&socket, &ControlRequest { site: args.site.clone(), action })?;
    if let Some(network) = lifted_network {
        let remaining = ask(&socket, &ControlRequest { site: args.site, action: BanCommand::List })?;
        for wider in remaining.iter().filter(|ban| ban.network.contains(&network)) {
            eprintln!("warning: {} is still banned on {}, and includes it", wider.network, wider.sites_in_words());
        }
    }
    if args.json {
        say_json(&bans, true)?;
    } else if bans.is_empty() {
        say("nobody is banned\n")?;
    }
    for ban in bans.iter().filter(|_| !args.json) {
        let evidence = ban.evidence().map(|evidence| format!(", for {evidence}")).unwrap_or_default();
        let observed = if ban.observed { ", only observed" } else { "" };
        say(&format!(
            "{verb}{} on {} until {:.0} ({}{observed}){evidence}\n",
            ban.network,
            ban.sites_in_words(),
            ban.until,
            ban.cause.as_str()
        ))?;
    }
    Ok(ExitCode::SUCCESS)
}

fn ask(socket: &Path, request: &ControlRequest) -> Result<Vec<Ban>> {
    let mut stream = UnixStream::connect(socket).map_err(|error| match error.kind() {
        ErrorKind::PermissionDenied => {
            anyhow!("only root and robotgate's own user may open {}; use sudo", socket.display())
        }
        _ => anyhow!("cannot reach robotgate at {}: {error}; is it running?", socket.display()),
    })?;
    stream.set_read_timeout(Some(CONTROL_TIMEOUT))?;
    let line = serde_json::to_string(request)? + "\n";
    stream.write_all(line.as_bytes()).context("robotgate has not taken the command")?;
    let answer: ControlAnswer =
        serde_json::from_reader(std::io::BufReader::new(stream)).context("robotgate gave no answer")?;
    answer.map_err(anyhow::Error::msg)
}

pub fn health(args: Health) -> Result<ExitCode> {
    let address = match &args.config {
        Some(path) => {
            let address = Config::parse(&Document::read(path)?)?.admin.address;
            address.context("the service has no admin address; set `address` under [admin]")?
        }
        None => args.admin,
    };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let (status, answer) = runtime
        .block_on(ask_for_health(&address))
        .map_err(|error| anyhow!("cannot reach robotgate at {address}: {}", error.root_cause()))?;
    ensure!(status == StatusCode::OK && answer == "ready", "robotgate at {address} is not ready: {answer}");
    say("ready\n")?;
    Ok(ExitCode::SUCCESS)
}

async fn ask_for_health(address: &Address) -> Result<(StatusCode, String)> {
    let client = Trust::of(None).client(false).timeout(TIMEOUT);
    let (client, url) = match address {
        Address::Tcp(tcp) => (client, format!("http://{tcp}/readyz")),
        Address::Unix(path) => (client.unix_socket(path.as_path()), "http://localhost/readyz".into()),
    };
    let (head, body) = http::Response::from(client.build()?.get(url).send().await?).into_parts();
    let body = Limited::new(body, MAX_ANSWER_BYTES).collect().await.map_err(anyhow::Error::from_boxed)?;
    Ok((head.status, String::from_utf8_lossy(&body.to_bytes()).trim().into()))
}
