//! `robotgate health`: a health check for an image that has no curl.

use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use http::StatusCode;
use http_body_util::{BodyExt, Limited};

use super::args::Health;
use super::output::say;
use crate::config::{Address, Config, Document};
use crate::upstream::fetch::Trust;

const TIMEOUT: Duration = Duration::from_secs(5);
const MAX_ANSWER_BYTES: usize = 4096;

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
        .block_on(ask(&address))
        .map_err(|error| anyhow!("cannot reach robotgate at {address}: {}", error.root_cause()))?;
    ensure!(status == StatusCode::OK && answer == "ready", "robotgate at {address} is not ready: {answer}");
    say("ready\n")?;
    Ok(ExitCode::SUCCESS)
}

async fn ask(address: &Address) -> Result<(StatusCode, String)> {
    let client = Trust::of(None).client(false).timeout(TIMEOUT);
    let (client, url) = match address {
        Address::Tcp(tcp) => (client, format!("http://{tcp}/readyz")),
        Address::Unix(path) => (client.unix_socket(path.as_path()), "http://localhost/readyz".into()),
    };
    let (head, body) = http::Response::from(client.build()?.get(url).send().await?).into_parts();
    let body = Limited::new(body, MAX_ANSWER_BYTES).collect().await.map_err(anyhow::Error::from_boxed)?;
    Ok((head.status, String::from_utf8_lossy(&body.to_bytes()).trim().into()))
}
