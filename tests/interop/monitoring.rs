use std::process::Command;

use serde_json::Value;

use crate::programs::{self, shipped};
use crate::support::*;

fn promtool(arguments: &[&str], input: &[u8]) -> Outcome {
    run(Command::new("promtool").args(arguments).current_dir(repository()), input)
}

fn queries(value: &Value) -> Vec<&str> {
    match value {
        Value::Object(fields) => {
            fields.get("expr").and_then(Value::as_str).into_iter().chain(fields.values().flat_map(queries)).collect()
        }
        Value::Array(items) => items.iter().flat_map(queries).collect(),
        _ => Vec::new(),
    }
}

#[test]
fn every_query_of_the_dashboard_and_every_metric_of_the_alerts_has_data() {
    let setup = Setup::new("User-agent: *\nDisallow: /no\nCrawl-delay: 3600");
    let (redis, dns) = (programs::redis(&setup, free_port(), &[]), DnsServer::start(&[]));
    setup.write("proxies.txt", "127.0.0.1");
    let tables =
        format!("[store]\nurl = 'redis://{}'\n[verify]\ndns = true\nresolver = '{}'", redis.address, dns.address);
    let no_ca = format!("[acme]\ndirectory = 'https://127.0.0.1:{}/'", free_port());
    setup.write_main("trusted_proxies = 'proxies.txt'", &format!("{tables}\n{no_ca}"));
    let tls = Authority::new().install(&setup, "example", 2100);
    setup.write_site(
        "example",
        &format!(
            "upstream = 'http://localhost:{}'\norigin.robot_concurrency = 2\nbrowser_check = {{}}\ncrowd.guard = 'on'\n{tls}",
            setup.origin.address.port()
        ),
    );
    setup.write_site("observed", "mode = 'observe'\ntls.acme = true");
    let gate = setup.start();
    let scrape = shipped("prometheus/scrape.yml", &[(9464, gate.admin.port())]);
    setup.write("prometheus.yml", format!("global:\n  scrape_interval: 250ms\n{scrape}"));
    setup.write("robotgate-alerts.yml", shipped("prometheus/robotgate-alerts.yml", &[]));
    let prometheus = programs::prometheus(&setup);

    let dashboard: Value = serde_json::from_str(&shipped("grafana/robotgate.json", &[])).unwrap();
    let alerts = setup.read("robotgate-alerts.yml");
    let of_alerts = alerts
        .split(|character: char| !character.is_alphanumeric() && character != '_')
        .filter(|word| word.starts_with("robotgate_"));
    let queries: Vec<&str> = queries(&dashboard).into_iter().chain(of_alerts).collect();
    assert!(queries.len() > 30);
    for query in queries {
        let query = query.replace("$site", ".*").replace("$__rate_interval", "1m").replace("$__range", "1h");
        let encoded: String = url::form_urlencoded::byte_serialize(query.as_bytes()).collect();
        eventually(&query, || {
            for (who, path) in [(GOOGLEBOT, "/robots.txt"), (GOOGLEBOT, "/no"), (GPTBOT, "/"), (FIREFOX, "/")] {
                gate.from("192.0.2.1", who, path);
                gate.on("observed.org", who, path);
            }
            let answer: Value = serde_json::from_slice(
                &get(prometheus.address, "test", &format!("/api/v1/query?query={encoded}"), "").body,
            )
            .unwrap_or_default();
            answer["data"]["result"].as_array().is_some_and(|series| series.iter().any(|one| one["value"][1] != "NaN"))
        });
    }
    let check = promtool(&["check", "metrics"], &gate.admin("/metrics").body);
    assert_eq!((check.code, check.stdout + &check.stderr), (Some(0), String::new()));
}

#[test]
fn each_alert_fires() {
    promtool(&["test", "rules", "tests/interop/alerts.yml"], b"").success();
    let cases = std::fs::read_to_string(repository().join("tests/interop/alerts.yml")).unwrap();
    for alert in
        shipped("prometheus/robotgate-alerts.yml", &[]).lines().filter_map(|line| line.trim().strip_prefix("- alert: "))
    {
        assert!(cases.contains(&format!("alertname=\"{alert}\"")), "{alert} has no case");
    }
}

#[test]
fn fail2ban_finds_the_crawlers_that_were_refused_and_cannot_be_misled() {
    let dns = DnsServer::start(&[("192.0.2.6", "crawl.googlebot.com", "192.0.2.6")]);
    let verify = format!("[verify]\ndns = true\nresolver = '{}'", dns.address);
    let setup = Setup::new("User-agent: *\nUser-agent: Twitterbot\nDisallow: /no")
        .main("", &format!("{verify}\n[log]\nfile = 'log.jsonl'\ndecisions = 'all'"));
    setup.write_site("observed", "mode = 'observe'");
    let mut gate = setup.start();
    gate.from("192.0.2.6", "GoogleOther", "/");
    gate.wait_for_metric("dns_lookups_total", &[("result", "confirmed")], 1.0);
    let forged = r#"","site":"a","address":"192.0.2.66","status":403,"reason":"disallow","applied":true,"class":"ai","verification":"unknown" 2001-01-01T00:00:00Z"#;
    for (address, who, path) in [
        ("192.0.2.1", GPTBOT, "/no"),
        ("2001:db8::1", &format!("EvilCrawler {forged}"), "/no"),
        ("192.0.2.2", forged, "/"),
        ("192.0.2.3", "Twitterbot", "/no"),
        ("192.0.2.4", GOOGLEBOT, "/no"),
        ("192.0.2.6", "GoogleOther", "/no"),
    ] {
        gate.from(address, who, path);
    }
    get(gate.proxy, GPTBOT, "/no", "Host: observed.org\r\nX-Forwarded-For: 192.0.2.5\r\n");
    gate.process.stop();
    let filter = repository().join("conf/fail2ban/robotgate.conf");
    let found =
        run(Command::new("fail2ban-regex").args(["-o", "ip"]).arg(setup.path("log.jsonl")).arg(filter), b"").success();
    assert_eq!(found, "192.0.2.1\n2001:db8::1\n");
}
