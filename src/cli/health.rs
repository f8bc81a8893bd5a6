//! `robotgate health`: a health check for an image that has no curl.

use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use socket2::Socket;

use super::args::Health;
use super::output::say;
use crate::config::{Address, Config, Document};

const TIMEOUT: Duration = Duration::from_secs(5);

pub fn health(args: Health) -> Result<ExitCode> {
    let address = match &args.config {
        Some(path) => {
            let bytes = std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
            let address = Config::parse(&Document::new(path, &bytes)?)?.admin.address;
            address.context("the service has no admin address; set `address` under [admin]")?
        }
        None => args.admin,
    };
    let response = ask(&address).with_context(|| format!("cannot reach robotgate at {address}"))?;
    let answer = response.split_once("\r\n\r\n").map_or("", |(_, body)| body.trim());
    ensure!(
        response.starts_with("HTTP/1.1 200 ") && answer == "ready",
        "robotgate at {address} is not ready: {answer}"
    );
    say("ready\n")?;
    Ok(ExitCode::SUCCESS)
}

fn ask(address: &Address) -> std::io::Result<String> {
    let mut socket = match address {
        Address::Tcp(tcp) => Socket::from(std::net::TcpStream::connect_timeout(tcp, TIMEOUT)?),
        Address::Unix(path) => UnixStream::connect(path)?.into(),
    };
    socket.set_read_timeout(Some(TIMEOUT))?;
    socket.write_all(b"GET /readyz HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n")?;
    std::io::read_to_string(socket.take(4096))
}
