//! Certificates from pebble, Let's Encrypt's small CA for tests.

use std::net::SocketAddr;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixDatagram;
use std::path::PathBuf;
use std::process::Command;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::programs::shell;
use crate::support::released::SECOND;
use crate::support::*;

const YEAR: u32 = 365 * 86_400;

struct Pebble {
    process: Process,
    _dns: Process,
    directory: String,
    /// Where it looks for the answers to its challenges.
    http_port: u16,
    /// Of its own HTTPS.
    authority: Authority,
}

impl Pebble {
    /// Every name leads to loopback. Writes `api.pem`, which its API needs, and `root.pem`, which its certificates need.
    fn start(setup: &Setup, valid_seconds: u32) -> Self {
        let [api, management, http_port, dns, dns_management] = [(); 5].map(|()| free_port());
        let authority = Authority::new();
        let (certificate, key) = authority.issue("localhost", 2100);
        [("api.pem", authority.pem()), ("api.crt", certificate), ("api.key", key)]
            .iter()
            .for_each(|(name, pem)| setup.write(name, pem));
        let settings = json!({"pebble": {
            "listenAddress": format!("127.0.0.1:{api}"), "managementListenAddress": format!("127.0.0.1:{management}"),
            "httpPort": http_port, "tlsPort": free_port(), "certificate": "api.crt", "privateKey": "api.key",
            "certificateValidityPeriod": valid_seconds,
        }});
        setup.write("pebble.json", settings.to_string());
        let mut command = Command::new("pebble-challtestsrv");
        command.args(["-dns01", &format!("127.0.0.1:{dns}"), "-management", &format!("127.0.0.1:{dns_management}")]);
        command.args(["-defaultIPv6", "", "-http01", "", "-https01", "", "-tlsalpn01", ""]);
        let dns_process = Process::start(&mut command, &setup.path("dns.out")).wait_for_port(dns);
        let mut command = Command::new("pebble");
        command.args(["-config", "pebble.json", "-dnsserver", &format!("127.0.0.1:{dns}")]).current_dir(setup.path(""));
        command.envs([("PEBBLE_VA_NOSLEEP", "1"), ("PEBBLE_WFE_NONCEREJECT", "0"), ("PEBBLE_AUTHZREUSE", "0")]);
        let process =
            Process::start(&mut command, &setup.path("pebble.out")).wait_for_port(api).wait_for_port(management);
        shell(setup, &format!("curl -sSf --cacert api.pem -o root.pem https://localhost:{management}/roots/0"))
            .success();
        Self { process, _dns: dns_process, directory: format!("https://localhost:{api}/dir"), http_port, authority }
    }

    /// Listener 1 is for the CA, and listener 2 for HTTPS.
    fn configure(&self, setup: &Setup, directory: &str) {
        let listeners = format!(
            "[[listen]]\naddress = '127.0.0.1:{}'\n[[listen]]\naddress = '127.0.0.1:0'\ntls = true",
            self.http_port
        );
        setup.write_main(
            "",
            &format!("{listeners}\n[acme]\nemail = 'ops@example.org'\ndirectory = '{directory}'\nca = 'api.pem'"),
        );
    }

    fn orders(&self) -> usize {
        self.process.log().matches("Added order").count()
    }

    /// A CA that is pebble, but for these of its URLs.
    fn with_own(&self, setup: &Setup, urls: &[(&str, &str)]) -> (Origin, String) {
        let own = Origin::on(0, Some(self.authority.server("localhost")));
        let url = |path: &str| format!("https://localhost:{}{path}", own.address.port());
        let mut directory = shell(setup, &format!("curl -sSf --cacert api.pem {}", self.directory)).json();
        urls.iter().for_each(|(name, path)| directory[name] = url(path).into());
        own.serve("/dir", 200, "", &directory.to_string());
        let directory = url("/dir");
        (own, directory)
    }
}

/// curl checks the certificate's chain, name and dates.
fn over_https(setup: &Setup, address: SocketAddr, host: &str, user_agent: &str) -> String {
    let port = address.port();
    let flags = format!("-s -o /dev/null -w '%{{http_code}}' --cacert root.pem --resolve {host}:{port}:127.0.0.1");
    shell(setup, &format!("curl {flags} -A '{user_agent}' https://{host}:{port}/")).stdout
}

fn acme_file(setup: &Setup, name: &str) -> PathBuf {
    std::fs::read_dir(setup.path("state/acme")).unwrap().next().unwrap().unwrap().path().join(name)
}

/// Where the state directory keeps what comes from the CA at this URL.
fn acme_folder(directory: &str) -> String {
    let digest = ring::digest::digest(&ring::digest::SHA256, directory.as_bytes());
    format!("state/acme/localhost-{}", data_encoding::HEXLOWER.encode(&digest.as_ref()[..4]))
}

fn site_problems(gate: &Robotgate, site: &str) -> String {
    gate.report(&format!("?site={site}"))["sites"][0]["problems"].to_string()
}

#[test]
fn a_certificate_is_obtained_under_disallow_all_and_renewed_under_load() {
    let setup = Setup::new("User-agent: *\nDisallow: /\n");
    setup.write_site("example", "hosts = ['example.org', 'www.example.org']\nwildcard = ['ai', 'crawler', 'script', 'fetcher']\n[tls]\nacme = true\nredirect = true");
    let pebble = Pebble::start(&setup, 30);
    pebble.configure(&setup, &pebble.directory);
    let gate = setup.start();
    gate.wait_for_metric("acme_ok", &[], 1.0);
    assert_eq!(
        [FIREFOX, GPTBOT].map(|who| over_https(&setup, gate.listeners[2], "www.example.org", who)),
        ["200", "403"]
    );
    assert_eq!(gate.status(FIREFOX, "/"), 301);
    for secret in ["account.key", "certificates/example.pem"] {
        assert_eq!(std::fs::metadata(acme_file(&setup, secret)).unwrap().permissions().mode() & 0o777, 0o600);
    }
    assert_eq!(gate.status("certbot's CA", "/.well-known/acme-challenge/not-ours"), 200);
    assert_eq!(setup.origin.last().path(), "/.well-known/acme-challenge/not-ours");

    let first = gate.metric("certificate_expiry_timestamp_seconds", &[]);
    eventually("it is renewed", || {
        assert_eq!(over_https(&setup, gate.listeners[2], "example.org", FIREFOX), "200");
        gate.metric("certificate_expiry_timestamp_seconds", &[]) > first
    });
    assert_eq!((&*over_https(&setup, gate.listeners[2], "example.org", FIREFOX), pebble.orders()), ("200", 2));
}

#[test]
fn a_certificate_outlasts_a_restart_and_a_ca_that_is_down() {
    let setup = Setup::new("").site("tls.acme = true");
    let mut pebble = Pebble::start(&setup, YEAR);
    pebble.configure(&setup, &pebble.directory);
    setup.start().wait_for_metric("acme_ok", &[], 1.0);
    let gate = setup.start();
    assert_eq!((&*over_https(&setup, gate.listeners[2], "example.org", FIREFOX), pebble.orders()), ("200", 1));
    drop(gate);

    pebble.process.stop();
    setup.write_site("example", "hosts = ['example.org', 'new.example.org']\ntls.acme = true");
    setup.write_site("other", "tls.acme = true\ntls.redirect = true");
    let gate = setup.start();
    for site in ["example", "other"] {
        gate.process.wait_for_log(&format!("site {site}: cannot get a certificate: the CA cannot be reached"));
        eventually("the page says so", || site_problems(&gate, site).contains("check the network"));
        assert!(gate.admin(&format!("/?site={site}")).text().contains("check the network"));
    }
    assert_eq!(
        (gate.metric("acme_ok", &[]), &*over_https(&setup, gate.listeners[2], "example.org", FIREFOX)),
        (0.0, "200")
    );
    assert_eq!(gate.on("other.org", FIREFOX, "/"), 200, "no redirect leads to a failed handshake");
    setup.command(&["check"]).success();
}

#[test]
fn a_restart_loop_makes_no_burst_of_orders() {
    let setup = Setup::new("").site("tls.acme = true");
    let mut pebble = Pebble::start(&setup, YEAR);
    // The CA finds nobody where it looks.
    pebble.http_port = free_port();
    pebble.configure(&setup, &pebble.directory);
    for _ in 0..8 {
        let mut gate = setup.start();
        gate.process.wait_for_log("open port 80 to the internet");
        gate.process.signal(Signal::HUP);
        gate.process.stop();
    }
    assert_eq!(pebble.orders(), 1);
}

#[test]
fn no_order_is_spent_while_its_key_cannot_be_saved() {
    let setup = Setup::new("").site("tls.acme = true");
    let pebble = Pebble::start(&setup, YEAR);
    pebble.configure(&setup, &pebble.directory);
    setup.write("state/acme", "a file where the folder should be");
    let gate = setup.start();
    gate.process.wait_for_log("write to the state directory");
    assert_eq!((pebble.orders(), gate.status(FIREFOX, "/")), (0, 200));
}

#[test]
fn the_cas_renewal_window_is_obeyed() {
    let setup = Setup::new("").site("tls.acme = true");
    let pebble = Pebble::start(&setup, YEAR);
    let (own, directory) = pebble.with_own(&setup, &[("renewalInfo", "/renewal")]);
    pebble.configure(&setup, &directory);
    let mut gate = setup.start();
    let asked = || own.seen().iter().map(|seen| seen.path().to_owned()).find(|path| path.starts_with("/renewal/"));
    eventually("it asks about its certificate", || asked().is_some());
    gate.process.stop();
    let (path, pem) = (asked().unwrap(), acme_file(&setup, "certificates/example.pem"));
    let serial = data_encoding::BASE64URL_NOPAD.decode(path.rsplit('.').next().unwrap().as_bytes()).unwrap();
    let by_openssl = shell(&setup, &format!("openssl x509 -noout -serial -in {}", pem.display())).success();
    assert!(data_encoding::HEXUPPER.encode(&serial).ends_with(by_openssl.trim().trim_start_matches("serial=")));

    let past = json!({"suggestedWindow": {"start": "2020-01-01T00:00:00Z", "end": "2020-01-02T00:00:00Z"}});
    own.serve(&path, 200, "Retry-After: 3600\r\n", &past.to_string());
    // This stands for the day that must pass after a success.
    std::fs::remove_file(acme_file(&setup, "orders/example.json")).unwrap();
    let first = std::fs::read(&pem).unwrap();
    setup.start().process.wait_for_log("the CA has issued a certificate");
    assert_ne!(std::fs::read(&pem).unwrap(), first);
}

#[test]
fn the_cas_retry_after_is_obeyed() {
    let setup = Setup::new("").site("tls.acme = true");
    let pebble = Pebble::start(&setup, YEAR);
    let (own, directory) = pebble.with_own(&setup, &[("newOrder", "/order")]);
    let problem =
        json!({"type": "urn:ietf:params:acme:error:rateLimited", "detail": "too many\u{1b}[2J", "status": 429});
    own.serve("/order", 429, "Retry-After: 200000\r\n", &problem.to_string());
    pebble.configure(&setup, &directory);
    let gate = setup.start();
    eventually("the page says so", || site_problems(&gate, "example").contains("the CA says: too many"));
    let problems: Value = serde_json::from_str(&site_problems(&gate, "example")).unwrap();
    let next: jiff::Timestamp = problems[1].as_str().unwrap().rsplit(' ').next().unwrap().parse().unwrap();
    assert!(next.duration_since(jiff::Timestamp::now()).as_secs() > 199_000 && !gate.process.log().contains('\u{1b}'));
}

#[test]
fn flags_give_one_site_https() {
    let setup = Setup::new("User-agent: *\nDisallow: /\n");
    let pebble = Pebble::start(&setup, YEAR);
    let mut command = Command::new(BINARY);
    command.args(["run", "--upstream", &setup.origin.url(), "--host", "example.org", "--acme", "ops@example.org"]);
    command.args(["--listen", &format!("127.0.0.1:{}", pebble.http_port), "--listen-tls", "127.0.0.1:0"]);
    command.args(["--acme-directory", &pebble.directory, "--acme-ca", &setup.arg("api.pem")]);
    let gate = setup.start_with(command.env("XDG_STATE_HOME", setup.path("")).env_remove("STATE_DIRECTORY"));
    eventually("it serves HTTPS", || over_https(&setup, gate.listeners[1], "example.org", FIREFOX) == "200");
    let redirect = gate.get(FIREFOX, "/a");
    assert_eq!(redirect.header("location").unwrap(), format!("https://example.org:{}/a", gate.listeners[1].port()));
    assert!(setup.path("robotgate/acme").is_dir());
}

#[test]
fn a_disk_that_stalls_during_orders_holds_up_no_watchdog_command_or_stop() {
    let setup = Setup::new("");
    let pebble = Pebble::start(&setup, YEAR);
    pebble.configure(&setup, &pebble.directory);
    // The certificate's draft is a pipe that nobody reads. The other sites never get past their saved attempts.
    let folder = acme_folder(&pebble.directory);
    let stalled: Vec<String> = (0..20).map(|number| format!("stalled{number}")).collect();
    let pipes = format!("certificates/example.pem.new orders/{}.json", stalled.join(".json orders/"));
    shell(&setup, &format!("mkdir -p {folder} && cd {folder} && mkdir certificates orders && mkfifo {pipes}"))
        .success();
    setup.write_site("example", "tls.acme = true");
    let systemd = UnixDatagram::bind(setup.path("notify")).unwrap();
    let mut command = Command::new("sh");
    command.args(["-c", &format!("WATCHDOG_PID=$$ exec {BINARY} run --config {}", setup.arg("robotgate.toml"))]);
    let mut gate = setup.start_with(command.env("NOTIFY_SOCKET", setup.path("notify")).env("WATCHDOG_USEC", "600000"));
    let certificates = std::fs::File::open(setup.path(&format!("{folder}/certificates"))).unwrap();
    eventually("it is saving the certificate", || certificates.try_lock().map(|()| certificates.unlock()).is_err());
    stalled.iter().for_each(|site| setup.write_site(site, "tls.acme = true"));
    eventually("it has the new sites", || gate.on("stalled19.org", FIREFOX, "/") == 200);

    systemd.set_nonblocking(true).unwrap();
    let mut message = [0; 64];
    while systemd.recv(&mut message).is_ok() {}
    for _ in 0..2 {
        eventually("the watchdog is fed", || systemd.recv(&mut message).is_ok() && message.starts_with(b"WATCHDOG=1"));
    }
    setup.command(&["bans", "add", "192.0.2.1"]).success();
    assert!(gate.process.stop().success() && !gate.process.log().contains("has issued"));
}

#[test]
fn a_released_account_certificate_and_back_off_go_on() {
    let setup = Setup::new("").site("tls.acme = true");
    let pebble = Pebble::start(&setup, YEAR);
    pebble.configure(&setup, &pebble.directory);
    let (from, to) = (acme_folder(SECOND.read("acme-directory").trim()), acme_folder(&pebble.directory));
    let released = |name: &str| SECOND.read(&format!("{from}/{name}"));
    let kept = ["account.key", "certificates/example.pem", "orders/failing.key"];
    for name in kept.into_iter().chain(["orders/example.json", "orders/failing.json"]) {
        setup.write(&format!("{to}/{name}"), SECOND.as_if_just_written(&released(name)));
    }
    ["failing", "new"].into_iter().for_each(|site| setup.write_site(site, "tls.acme = true"));
    let gate = setup.start();
    gate.wait_for_metric("acme_ok", &[("site", "new")], 1.0);
    let expiry: jiff::Timestamp = "2055-12-24T10:55:30Z".parse().unwrap();
    assert_eq!(gate.metric("certificate_expiry_timestamp_seconds", &[("site", "example")]), expiry.as_second() as f64);
    assert!(site_problems(&gate, "failing").contains("could not resolve") && pebble.orders() == 1);
    assert_eq!(kept.map(|name| setup.read(&format!("{to}/{name}"))), kept.map(released));
}
