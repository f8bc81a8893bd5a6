//! `robotgate demo`: the real proxy in front of a built-in site.

use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::process::ExitCode;

use anyhow::Result;

use super::args::Demo;
use super::output::say;
use crate::config::{Address, Config, HostPattern, Listen, Location, SiteConfig};
use crate::daemon::Server;
use crate::net::demo_origin;
use crate::reload::Setup;

pub fn demo(args: Demo) -> Result<ExitCode> {
    let folder = tempfile::Builder::new().prefix("robotgate-demo-").tempdir()?;
    let robots = folder.path().join("robots.txt");
    // The hour before last, so that the door is shut whenever the demo is tried.
    let hour = (jiff::Timestamp::now().as_second() / 3600 - 2).rem_euclid(24);
    let rules = format!(
        "User-agent: *\nDisallow: /private\n\n\
         User-agent: GPTBot\nDisallow: /private\nRequest-rate: 1/10s\n\n\
         User-agent: CCBot\nDisallow: /private\nVisit-time: {hour:02}00-{hour:02}59\n"
    );
    std::fs::write(&robots, &rules)?;

    let mut config = Config { listen: vec![Listen::plain(address(args.listen, 8080))], ..Config::default() };
    config.admin.address = Some(address(args.admin, 9464));
    let site = SiteConfig {
        hosts: vec![HostPattern::Any],
        upstream: vec![format!("http://{}", demo_origin::start()?).parse()?],
        robots: Some(Location::File(robots.clone())),
        ..SiteConfig::default()
    };
    let server = Server::start(Setup::Flags(Box::new((config, site))))?;

    let addresses = server.addresses();
    let (proxy, admin) = (&addresses[0], &addresses[1]);
    let rules: String = rules.lines().map(|line| format!("    {line}\n")).collect();
    let commands = [
        ("'Mozilla/5.0 Gecko/20100101 Firefox/140.0'", "private", "200: people always pass"),
        ("Googlebot/2.1", "private", "403: Disallow"),
        ("GPTBot/1.2", "page", "200: its first page"),
        ("GPTBot/1.2", "page", "429: over Request-rate"),
        ("CCBot/2.0", "page", "503: outside Visit-time"),
    ];
    let commands: String = commands
        .iter()
        .map(|(agent, path, result)| format!("    curl -i -A {agent} http://{proxy}/{path}   # {result}\n"))
        .collect();
    say(&format!(
        "\nrobotgate is enforcing this robots.txt in front of a built-in site:\n\n{rules}\n\
         Try these in another terminal:\n\n{commands}\n\
         Then see the status page at http://{admin}/\n\
         Edit {} and the change is in force at once.\n\
         Each refusal is logged below. Ctrl-C stops the demo.\n\n",
        robots.display()
    ))?;
    server.run();
    Ok(ExitCode::SUCCESS)
}

fn address(asked: Option<SocketAddr>, usual_port: u16) -> Address {
    let usual = SocketAddr::from((Ipv4Addr::LOCALHOST, usual_port));
    Address::Tcp(
        asked.unwrap_or_else(|| if TcpListener::bind(usual).is_ok() { usual } else { (Ipv4Addr::LOCALHOST, 0).into() }),
    )
}
