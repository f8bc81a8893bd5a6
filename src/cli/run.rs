//! `robotgate run` and `robotgate demo`: the commands that start the proxy.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, UdpSocket};
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, bail};

use super::args::{Demo, Run, RunFlags};
use super::output::say;
use crate::config::{
    AcmeConfig, Address, Config, HostPattern, Listen, ListenMode, Location, SiteConfig, StoreConfig, Tls,
};
use crate::daemon::Server;
use crate::net::demo_origin;
use crate::policy::Mode;
use crate::reload::Setup;

pub fn run(args: Run) -> Result<ExitCode> {
    Server::start(args.config.map_or_else(|| from_flags(args.flags), |path| Ok(Setup::File(path)))?)?.run();
    Ok(ExitCode::SUCCESS)
}

fn from_flags(flags: RunFlags) -> Result<Setup> {
    let uses_acme = flags.acme.is_some();
    let mut config = Config {
        trusted_proxies: flags.trusted_proxy,
        threads: flags.threads.map(NonZeroUsize::from),
        store: flags.store.map(StoreConfig::new),
        state_dir: flags.state_dir,
        acme: AcmeConfig { email: flags.acme, directory: flags.acme_directory.unwrap_or_default(), ca: flags.acme_ca },
        ..Config::default()
    };
    config.admin.address = flags.admin;
    if uses_acme {
        let secure = Listen { tls: true, ..Listen::plain(flags.listen_tls.unwrap_or_else(|| every_address(443))) };
        config.listen = vec![Listen::plain(flags.listen.unwrap_or_else(|| every_address(80))), secure];
        config.state_dir = Some(config.state_dir.map_or_else(usual_state_dir, Ok)?);
    } else if flags.forward_auth.is_some() {
        let address = flags.listen.unwrap_or(Address::Tcp((Ipv4Addr::LOCALHOST, 8081).into()));
        config.listen =
            vec![Listen { mode: ListenMode::ForwardAuth, front_end: flags.forward_auth, ..Listen::plain(address) }];
    } else if let Some(address) = flags.listen {
        config.listen = vec![Listen::plain(address)];
    }
    if config.trusted_proxies.is_empty() {
        config.trusted_proxies = config.default_trusted_proxies();
        config.trusts_by_default = true;
    }
    let site = SiteConfig {
        hosts: if flags.host.is_empty() { vec![HostPattern::Any] } else { flags.host },
        upstream: flags.upstream.into_iter().collect(),
        robots: flags.robots,
        robots_add: flags.robots_add,
        robots_add_except: flags.robots_add_except,
        enforce_signals: flags.enforce_signals,
        mode: if flags.observe { Mode::Observe } else { Mode::Enforce },
        wildcard: flags.wildcard.unwrap_or_default(),
        tls: uses_acme.then(|| Tls { acme: true, redirect: true, ..Tls::default() }),
        ..SiteConfig::default()
    };
    if let Some(Err(mistake)) = site.tls.as_ref().map(|tls| tls.validate(&site.hosts)) {
        bail!("{}; name each host with --host", mistake.cause);
    }
    Ok(Setup::Flags(Box::new((config, site))))
}

/// `[::]` takes IPv4 too, but a machine may have IPv6 switched off.
fn every_address(port: u16) -> Address {
    let has_ipv6 = UdpSocket::bind((Ipv6Addr::UNSPECIFIED, 0)).is_ok();
    let address: IpAddr = if has_ipv6 { Ipv6Addr::UNSPECIFIED.into() } else { Ipv4Addr::UNSPECIFIED.into() };
    Address::Tcp((address, port).into())
}

/// Without a place for certificates, each start would order a new one.
fn usual_state_dir() -> Result<PathBuf> {
    let variable = |name| std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    let of_the_user = || variable("XDG_STATE_HOME").or_else(|| Some(variable("HOME")?.join(".local/state")));
    let dir = variable("STATE_DIRECTORY").or_else(|| Some(of_the_user()?.join("robotgate")));
    let dir = dir.context("--acme needs a place for certificates; name one with --state-dir")?;
    crate::logging::start_logging(Default::default(), true);
    tracing::info!("certificates are kept in {}; --state-dir chooses another place", dir.display());
    Ok(dir)
}

/// `robotgate demo`: the real proxy in front of a built-in site.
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

    let mut config = Config { listen: vec![Listen::plain(demo_address(args.listen, 8080))], ..Config::default() };
    config.admin.address = Some(demo_address(args.admin, 9464));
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

fn demo_address(asked: Option<SocketAddr>, usual_port: u16) -> Address {
    let usual = SocketAddr::from((Ipv4Addr::LOCALHOST, usual_port));
    Address::Tcp(
        asked.unwrap_or_else(|| if TcpListener::bind(usual).is_ok() { usual } else { (Ipv4Addr::LOCALHOST, 0).into() }),
    )
}
