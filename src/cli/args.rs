//! Commands and flags. The man pages and shell completions are made from these.

use std::net::IpAddr;
use std::num::NonZeroU8;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::builder::{PossibleValue, PossibleValuesParser, TypedValueParser};
use clap::{Args, CommandFactory, Parser, Subcommand};
use clap_complete::Shell;
use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::TimeZone;

use crate::access_log::LogFormat;
use crate::config::{
    AdditionSource, Address, AddressSource, Classes, DirectoryUrl, Email, FrontEnd, HostPattern, Location, Span,
    StoreUrl, Upstream, parse_duration,
};
use crate::policy::BanTarget;

/// A reverse proxy that makes a site's robots.txt binding
///
/// Crawlers get 403 for Disallow, 429 over Request-rate or Crawl-delay, and 503 outside Visit-time.
/// People pass. Start with `robotgate demo`.
#[derive(Parser)]
#[command(name = "robotgate", version, max_term_width = 100)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Run the proxy, from a configuration file or for one site from flags
    ///
    /// Changes to robots.txt, site files and certificates come into force by themselves.
    /// SIGHUP reads everything again. SIGTERM finishes open requests and stops. SIGUSR2 hands
    /// over to the binary that is now on disk, and drops nothing.
    ///
    /// Each flag can also be set in the environment: ROBOTGATE_STATE_DIR is --state-dir.
    #[command(
        after_help = "Examples:\n  robotgate run --upstream http://127.0.0.1:3000\n  robotgate run --upstream http://127.0.0.1:3000 --host example.org --acme ops@example.org\n  robotgate run --forward-auth --robots /var/www/html/robots.txt\n  robotgate run --config /etc/robotgate/robotgate.toml"
    )]
    Run(Box<Run>),
    /// Run the proxy in front of a built-in site, and print commands to try
    Demo(Demo),
    /// Find mistakes in the configuration and in robots.txt
    ///
    /// Exits with 1 if there is an error, and with --strict also if there is a warning.
    Check(Check),
    /// Say what a request would get, and why
    #[command(after_help = "Example:\n  robotgate explain --robots robots.txt --user-agent GPTBot/1.2 /private")]
    Explain(Explain),
    /// Run access logs through the rules, and report what would have been refused
    ///
    /// Reads the logs of nginx, Apache, Caddy, Traefik, HAProxy, Envoy, IIS, AWS, Cloudflare and robotgate,
    /// plain or gzipped, and also from syslog or Docker. Files may be named in any order.
    #[command(after_help = "Example:\n  robotgate replay --robots robots.txt /var/log/nginx/access.log*")]
    Replay(Replay),
    /// Write a robots.txt that keeps robots out of the endless and costly URLs in access logs
    ///
    /// Reads the same logs as replay. The file goes to standard output, and what it would have spared to standard error.
    #[command(
        after_help = "Examples:\n  robotgate draft /var/log/nginx/access.log* > robots.txt\n  robotgate draft --robots robots.txt /var/log/nginx/access.log* > new-robots.txt"
    )]
    Draft(DraftArgs),
    /// List or search the clients that are known by name
    #[command(after_help = "Examples:\n  robotgate clients openai\n  robotgate clients ai-training --json")]
    Clients(ClientsArgs),
    /// List, add or lift bans in the running service
    Bans(BansArgs),
    /// Exit with 0 if the running service is ready, as a container's health check
    Health(Health),
    /// Write the man pages and shell completions, for packaging
    #[command(hide = true)]
    Generate { folder: PathBuf },
}

#[derive(Args)]
#[command(group = clap::ArgGroup::new("what").args(["config", "upstream", "forward_auth"]).required(true).multiple(true))]
pub struct Run {
    /// The main configuration file
    #[arg(long, value_name = "FILE", conflicts_with = "RunFlags")]
    pub config: Option<PathBuf>,
    #[command(flatten)]
    pub flags: RunFlags,
}

#[derive(Args)]
#[command(next_help_heading = "One site, with no configuration file")]
#[command(group = clap::ArgGroup::new("rules").args(["robots", "robots_add", "upstream"]).multiple(true))]
pub struct RunFlags {
    /// The site's own server: http://HOST:PORT, https://HOST or unix:PATH
    #[arg(long, value_name = "URL")]
    pub upstream: Option<Upstream>,
    /// Only answer a front end's questions, by the rules of --robots or of the upstream [default: as nginx, Caddy and Traefik ask]
    #[arg(long, value_name = "FRONT_END", num_args = 0..=1, default_missing_value = "nginx",
        value_parser = asking_front_end(), conflicts_with = "acme", requires = "rules")]
    pub forward_auth: Option<FrontEnd>,
    /// Where to take requests [default: 127.0.0.1:8080, with --forward-auth 127.0.0.1:8081, or with --acme port 80 of every address]
    #[arg(long, value_name = "ADDR")]
    pub listen: Option<Address>,
    /// A name of the site; may be repeated [default: every name]
    #[arg(long, value_name = "NAME")]
    pub host: Vec<HostPattern>,
    /// Serve HTTPS with a certificate from Let's Encrypt, whose terms you thereby accept, and redirect HTTP to it
    #[arg(long, value_name = "EMAIL", requires = "host")]
    pub acme: Option<Email>,
    /// The directory of another ACME CA
    #[arg(long, value_name = "URL", requires = "acme")]
    pub acme_directory: Option<DirectoryUrl>,
    /// A PEM file with the CA behind that URL [default: the system's]
    #[arg(long, value_name = "FILE", requires = "acme")]
    pub acme_ca: Option<PathBuf>,
    /// Where to take HTTPS requests [default: port 443 of every address]
    #[arg(long, value_name = "ADDR", requires = "acme")]
    pub listen_tls: Option<Address>,
    /// The rules to enforce and serve [default: follow the upstream's /robots.txt]
    #[arg(long, value_name = "FILE|URL")]
    pub robots: Option<Location>,
    /// Add a preset (ai-training, ai-search, ai-input, seo), a file or a list to the rules; may be repeated
    #[arg(long, value_name = "PRESET|FILE|URL")]
    pub robots_add: Vec<AdditionSource>,
    /// Leave this name out of the additions; may be repeated
    #[arg(long, value_name = "NAME", requires = "robots_add")]
    pub robots_add_except: Vec<String>,
    /// Refuse crawlers whose every purpose a Content-Signal or Content-Usage line forbids
    #[arg(long)]
    pub enforce_signals: bool,
    /// Where to serve the status page, /metrics, /healthz and /readyz [default: nowhere]
    #[arg(long, value_name = "ADDR")]
    pub admin: Option<Address>,
    /// Log and count refusals, but let everything pass
    #[arg(long)]
    pub observe: bool,
    /// The classes that `User-agent: *` binds [default: search,ai,crawler] [also: fetcher, script, browser]
    #[arg(long, value_name = "CLASS,…|all")]
    pub wildcard: Option<Classes>,
    /// A proxy whose X-Forwarded-For is believed, or a file or URL that lists some; may be repeated [default: this machine, if --listen is on loopback or a Unix socket]
    #[arg(long, value_name = "CIDR")]
    pub trusted_proxy: Vec<AddressSource>,
    /// Worker threads [default: one for each core]
    #[arg(long, value_name = "N")]
    pub threads: Option<NonZeroU8>,
    /// Share budgets with other nodes through Redis or Valkey: redis://HOST:PORT
    #[arg(long, value_name = "URL")]
    pub store: Option<StoreUrl>,
    /// Where to keep the history, certificates and the last good robots.txt [default: nowhere, or with --acme ~/.local/state/robotgate]
    #[arg(long, value_name = "DIR")]
    pub state_dir: Option<PathBuf>,
}

#[derive(Args)]
pub struct Health {
    /// The service's admin address
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:9464")]
    pub admin: Address,
    /// The service's configuration, which has its admin address
    #[arg(long, value_name = "FILE", conflicts_with = "admin")]
    pub config: Option<PathBuf>,
}

#[derive(Args)]
pub struct Demo {
    /// Where to take requests [default: 127.0.0.1:8080, or any free port]
    #[arg(long, value_name = "ADDR")]
    pub listen: Option<std::net::SocketAddr>,
    /// Where to serve the status page [default: 127.0.0.1:9464, or any free port]
    #[arg(long, value_name = "ADDR")]
    pub admin: Option<std::net::SocketAddr>,
}

#[derive(Args)]
#[group(required = true, multiple = false)]
pub struct RulesArgs {
    /// The main configuration file, with all of its sites
    #[arg(long, value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// One robots.txt, with a site's default settings
    #[arg(long, value_name = "FILE")]
    pub robots: Option<Location>,
}

#[derive(Args)]
pub struct Scope {
    #[command(flatten)]
    pub rules: RulesArgs,
    /// With --robots, the classes that `User-agent: *` binds [default: search,ai,crawler]
    #[arg(long, value_name = "CLASS,…|all", conflicts_with = "config")]
    pub wildcard: Option<Classes>,
    /// With --config, the site of requests that name no host
    #[arg(long, value_name = "NAME", conflicts_with = "robots")]
    pub site: Option<String>,
}

#[derive(Args)]
pub struct Check {
    #[command(flatten)]
    pub rules: RulesArgs,
    /// Fail on warnings too
    #[arg(long)]
    pub strict: bool,
    /// Print every finding as JSON
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
pub struct Explain {
    #[command(flatten)]
    pub scope: Scope,
    /// The request's User-Agent header
    #[arg(long, value_name = "UA", required_unless_present = "batch")]
    pub user_agent: Option<String>,
    /// The client's address
    #[arg(long)]
    pub ip: Option<IpAddr>,
    /// The request's method [default: GET]
    #[arg(long)]
    pub method: Option<String>,
    /// A further header, such as 'Cookie: session=1'; may be repeated
    #[arg(long, value_name = "NAME: VALUE", value_parser = header_line)]
    pub header: Vec<(String, String)>,
    /// When the request comes, such as 2026-01-05T02:00:00Z [default: now]
    #[arg(long, value_name = "TIME")]
    pub at: Option<Timestamp>,
    /// Answer in JSON
    #[arg(long)]
    pub json: bool,
    /// Answer each JSON line of standard input (user_agent, url, ip, method, headers, at), keeping budgets from line to line
    #[arg(long, conflicts_with_all = ["user_agent", "ip", "method", "header", "at", "url"])]
    pub batch: bool,
    /// A path, or a full URL
    #[arg(required_unless_present = "batch")]
    pub url: Option<String>,
}

#[derive(Args)]
#[command(group = clap::ArgGroup::new("proxies").args(["config", "trusted_proxy"]))]
pub struct Replay {
    #[command(flatten)]
    pub scope: Scope,
    /// Also report what this proposed robots.txt would change
    #[arg(long, value_name = "OTHER.txt")]
    pub against: Option<PathBuf>,
    #[command(flatten)]
    pub logs: LogArgs,
    /// Print the whole report as JSON
    #[arg(long)]
    pub json: bool,
    /// Write the report as one self-contained page
    #[arg(long, value_name = "FILE", conflicts_with = "json")]
    pub html: Option<PathBuf>,
}

#[derive(Args)]
pub struct DraftArgs {
    /// The site's present robots.txt, which is kept and added to
    #[arg(long, value_name = "FILE|URL")]
    pub robots: Option<Location>,
    /// Leave out the requests for other hosts; may be repeated
    #[arg(long, value_name = "NAME")]
    pub host: Vec<HostPattern>,
    #[command(flatten)]
    pub logs: LogArgs,
    /// Print the file, its rules and their evidence as JSON
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
pub struct LogArgs {
    /// Leave out earlier requests: a time in UTC such as 2026-01-05 or 2026-01-05T02:00, or an age such as 7d
    #[arg(long, value_name = "TIME", value_parser = time_or_age)]
    pub since: Option<Timestamp>,
    /// Leave out requests from this time on
    #[arg(long, value_name = "TIME", value_parser = time_or_age)]
    pub until: Option<Timestamp>,
    /// The log's own format, as nginx's log_format gives it, such as '$remote_addr $msec "$request" "$http_user_agent"'
    #[arg(long, value_name = "FORMAT")]
    pub log_format: Option<LogFormat>,
    /// A proxy whose X-Forwarded-For in the log is believed; may be repeated
    #[arg(long, value_name = "CIDR")]
    pub trusted_proxy: Vec<AddressSource>,
    /// Access logs; none, or -, reads standard input
    #[arg(value_name = "LOG")]
    pub logs: Vec<PathBuf>,
}

#[derive(Args)]
pub struct ClientsArgs {
    /// Only clients with this text in their name, class, purposes or operator
    pub search: Option<String>,
    /// Include the registry that this configuration names with `clients`
    #[arg(long, value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// Answer in JSON, with each operator's page
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
pub struct BansArgs {
    /// The service's configuration, which says where its control socket is
    #[arg(long, value_name = "FILE", global = true, default_value = "/etc/robotgate/robotgate.toml")]
    pub config: PathBuf,
    /// Only this site [default: every site]
    #[arg(long, value_name = "NAME", global = true)]
    pub site: Option<String>,
    /// Answer in JSON
    #[arg(long, global = true)]
    pub json: bool,
    #[command(subcommand)]
    pub action: BanAction,
}

#[derive(Subcommand)]
pub enum BanAction {
    /// List the bans that hold
    List,
    /// Ban an address or a network, such as 192.0.2.0/24; an IPv6 address stands for its /64
    Add {
        address: BanTarget,
        /// For how long, such as 30m, 12h or 7d
        #[arg(long = "for", value_name = "TIME", default_value = "1h")]
        length: Span,
    },
    /// Lift the ban of an address or a network
    Remove { address: BanTarget },
}

/// `true` is for the environment, where a variable must have a value.
fn asking_front_end() -> impl TypedValueParser<Value = FrontEnd> {
    let names = ["nginx", "caddy", "traefik", "envoy", "ingress-nginx"].map(PossibleValue::new);
    let names = PossibleValuesParser::new(names.into_iter().chain([PossibleValue::new("true").hide(true)]));
    names.map(|name| name.parse().unwrap_or(FrontEnd::Nginx))
}

fn header_line(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = text.split_once(':').ok_or("write the name, a colon and the value")?;
    Ok((name.trim().into(), value.trim().into()))
}

fn time_or_age(text: &str) -> Result<Timestamp, &'static str> {
    let in_utc = || TimeZone::UTC.to_timestamp(text.parse::<DateTime>().ok()?).ok();
    let age = || Timestamp::now().checked_sub(parse_duration(text)?).ok();
    let time = text.parse().ok().or_else(in_utc).or_else(age);
    time.ok_or("write a date as 2026-01-05, a time as 2026-01-05T02:00, or an age as 12h or 7d")
}

/// Man pages and shell completions, from the definitions of the commands.
pub fn generate(folder: &Path) -> anyhow::Result<ExitCode> {
    std::fs::create_dir_all(folder)?;
    clap_mangen::generate_to(Cli::command(), folder)?;
    for shell in [Shell::Bash, Shell::Fish, Shell::Zsh] {
        clap_complete::generate_to(shell, &mut Cli::command(), "robotgate", folder)?;
    }
    Ok(ExitCode::SUCCESS)
}
