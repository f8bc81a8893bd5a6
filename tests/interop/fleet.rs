use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use rustix::process::Signal;

use crate::programs::redis;
use crate::support::*;

/// For tests of exactness: on a busy machine the usual deadline would send charges to the fallback.
const PATIENT: &str = "timeout = '10s'";

fn node(robots: &str, port: u16, settings: &str) -> (Setup, Robotgate) {
    let setup = Setup::new(robots)
        .main("", &format!("[store]\nurl = 'redis://127.0.0.1:{port}'\n{settings}\n[log]\ndecisions = 'off'"));
    let setup = setup.site("[bans]\ntrap = '/trap'");
    let gate = setup.start();
    (setup, gate)
}

fn fleet<const N: usize>(robots: &str, port: u16, settings: &str) -> [(Setup, Robotgate); N] {
    [(); N].map(|()| node(robots, port, settings)).map(|node| {
        node.1.wait_for_metric("store_up", &[], 1.0);
        node
    })
}

#[test]
fn three_nodes_under_load_pass_exactly_the_budget() {
    let (folder, port) = (Setup::new(""), free_port());
    let _redis = redis(&folder, port, &[]);
    let nodes = fleet::<3>("User-agent: *\nRequest-rate: 50/1d", port, PATIENT);
    std::thread::scope(|scope| {
        for (_, gate) in nodes.iter().cycle().take(12) {
            scope.spawn(|| {
                let mut client = Client::connect(gate.proxy);
                assert!((0..100).all(|_| matches!(client.get(GPTBOT, "/", "").status, 200 | 429)));
            });
        }
    });
    assert_eq!(nodes.iter().map(|(setup, _)| setup.origin.count()).sum::<u64>(), 50);
    let asked =
        || nodes.iter().map(|(_, gate)| gate.metric("store_charges_total", &[("result", "shared")])).sum::<f64>();
    let so_far = asked();
    assert!(so_far <= 62.0, "a crawler known to be over its budget is refused locally: {so_far}");
    assert_eq!([nodes[0].1.status(FIREFOX, "/"), nodes[0].1.status(GPTBOT, "/robots.txt")], [200; 2]);
    assert_eq!(asked(), so_far);
}

#[test]
fn no_request_fails_while_the_store_is_killed_frozen_and_restarted() {
    let (folder, port) = (Setup::new(""), free_port());
    let mut store = redis(&folder, port, &[]);
    let robots = "User-agent: *\nRequest-rate: 1/1d\nUser-agent: GPTBot\nRequest-rate: 1000000/1s";
    let nodes = fleet::<2>(robots, port, "timeout = '500ms'");
    let all_say = |up: f64| nodes.iter().for_each(|(_, gate)| gate.wait_for_metric("store_up", &[], up));
    let shares = |who: &str| assert_eq!(nodes.each_ref().map(|(_, gate)| gate.status(who, "/")), [200, 429], "{who}");
    let running = AtomicBool::new(true);
    std::thread::scope(|scope| {
        for ((_, gate), who) in nodes.iter().flat_map(|node| [(node, GPTBOT), (node, FIREFOX)]) {
            let (running, mut client) = (&running, Client::connect(gate.proxy));
            scope.spawn(move || {
                (0..200_000)
                    .take_while(|_| running.load(Relaxed))
                    .for_each(|_| assert_eq!(client.get(who, "/", "").status, 200))
            });
        }
        shares("CCBot");
        store.process.freeze();
        all_say(0.0);
        assert_eq!(
            nodes.each_ref().map(|(_, gate)| gate.status("CCBot", "/")),
            [429; 2],
            "the fallback does not start fresh"
        );
        store.process.signal(Signal::CONT);
        all_say(1.0);
        shares("ClaudeBot");
        store.process.signal(Signal::KILL);
        all_say(0.0);
        store = redis(&folder, port, &[]);
        all_say(1.0);
        shares("Amazonbot");
        running.store(false, Relaxed);
    });
    assert!(nodes[0].1.metric("store_charges_total", &[("result", "fallback")]) > 0.0);
}

#[test]
fn bans_and_trap_links_reach_every_node_and_outlive_the_store() {
    let (folder, port) = (Setup::new(""), free_port());
    let store = redis(&folder, port, &[]);
    let robots = "User-agent: *\nDisallow: /trap";
    let [(first_setup, first), (second_setup, second)] = fleet(robots, port, PATIENT);
    let becomes = |gate: &Robotgate, address: &str, status: u16| {
        eventually(address, || gate.from(address, FIREFOX, "/").status == status)
    };
    first_setup.command(&["bans", "add", "192.0.2.2"]).success();
    becomes(&second, "192.0.2.2", 403);
    let link = trap_link(&first.from("192.0.2.1", FIREFOX, "/trap"));
    assert_eq!(second.from("192.0.2.1", FIREFOX, &link).status, 403);
    becomes(&first, "192.0.2.1", 403);
    second_setup.command(&["bans", "remove", "192.0.2.2"]).success();
    becomes(&first, "192.0.2.2", 200);

    drop(store);
    let _empty_store = redis(&folder, port, &[]);
    let (_setup, newcomer) = node(robots, port, PATIENT);
    becomes(&newcomer, "192.0.2.1", 403);
    assert_eq!(newcomer.from("192.0.2.2", FIREFOX, "/").status, 200);
}

#[test]
fn the_store_is_reached_with_a_password_over_tls_or_a_unix_socket() {
    let (setup, authority, tls_port) = (Setup::new("User-agent: *\nCrawl-delay: 3600"), Authority::new(), free_port());
    let (certificate, key) = authority.issue("127.0.0.1", 2100);
    [("ca.pem", authority.pem()), ("redis.crt", certificate), ("redis.key", key), ("password", "s3cret\r\n".into())]
        .into_iter()
        .for_each(|(name, text)| setup.write(name, text));
    let flags = format!(
        "--requirepass s3cret --unixsocket redis.sock --tls-port {tls_port} --tls-cert-file redis.crt --tls-key-file redis.key --tls-auth-clients no"
    );
    let store = redis(&setup, free_port(), &flags.split(' ').collect::<Vec<_>>());
    for (url, status) in [
        (format!("'rediss://127.0.0.1:{tls_port}'\nca = 'ca.pem'"), 200),
        (format!("'unix://{}'", setup.arg("redis.sock")), 429),
    ] {
        setup.write_main("", &format!("[store]\nurl = {url}\npassword_file = 'password'\n{PATIENT}"));
        let gate = setup.start();
        gate.wait_for_metric("store_up", &[], 1.0);
        assert_eq!(gate.status(GPTBOT, "/"), status);
    }
    setup.write_main("", &format!("[store]\nurl = 'redis://:wrong-word@{}'", store.address));
    let gate = setup.start();
    gate.process.wait_for_log("cannot use the store");
    assert!(!gate.process.log().contains("wrong-word") && gate.status(GPTBOT, "/") == 200);
}

const DAILY: &str = "User-agent: *\nRequest-rate: 1/1d";

fn ask<T: redis::FromRedisValue>(port: u16, words: &[&str]) -> T {
    let mut connection = redis::Client::open(format!("redis://127.0.0.1:{port}")).unwrap().get_connection().unwrap();
    redis::cmd(words[0]).arg(&words[1..]).query(&mut connection).unwrap()
}

fn wait_for_budget(port: u16, name: &str) {
    eventually("the store has the debt", || {
        ask(port, &["EXISTS", &format!("robotgate:v1:budget:example:name:{name}")])
    });
}

#[test]
fn debts_are_given_back_to_a_store_that_has_lost_or_missed_them() {
    let (folder, port) = (Setup::new(""), free_port());
    let store = redis(&folder, port, &[]);
    let [(_first_setup, first), (_second_setup, second)] = fleet("User-agent: *\nRequest-rate: 2/1d", port, PATIENT);
    assert_eq!([first.status("CCBot", "/"), first.status("CCBot", "/")], [200; 2]);
    drop(store);
    first.wait_for_metric("store_up", &[], 0.0);
    second.wait_for_metric("store_up", &[], 0.0);
    assert_eq!(first.status(GPTBOT, "/"), 200);

    let _empty_store = redis(&folder, port, &[]);
    second.wait_for_metric("store_up", &[], 1.0);
    wait_for_budget(port, "ccbot");
    wait_for_budget(port, "gptbot");
    assert_eq!(["CCBot", GPTBOT, GPTBOT].map(|who| second.status(who, "/")), [429, 200, 429]);

    assert_eq!([first.status("ClaudeBot", "/"), first.status("ClaudeBot", "/")], [200; 2]);
    ask::<()>(port, &["FLUSHALL"]);
    wait_for_budget(port, "claudebot");
    assert_eq!(second.status("ClaudeBot", "/"), 429);
    assert!(ask::<i64>(port, &["TTL", "robotgate:v1:budget:example:name:claudebot"]) > 0);
}

fn wait_for_ban_in_store(port: u16, address: &str) {
    eventually("the store has the ban", || {
        let records: Vec<(String, Vec<String>)> = ask(port, &["XRANGE", "robotgate:v1:bans", "-", "+"]);
        records.iter().any(|(_, fields)| fields[1].contains(address))
    });
}

#[test]
fn bans_are_given_back_to_a_store_that_has_evicted_or_trimmed_them() {
    let (folder, port) = (Setup::new(""), free_port());
    let _store = redis(&folder, port, &[]);
    let robots = "User-agent: *\nDisallow: /trap";
    let [(setup, first)] = fleet(robots, port, PATIENT);
    setup.command(&["bans", "add", "192.0.2.1"]).success();
    wait_for_ban_in_store(port, "192.0.2.1");
    first.from("192.0.2.2", FIREFOX, &trap_link(&first.from("192.0.2.2", FIREFOX, "/trap")));
    wait_for_ban_in_store(port, "192.0.2.2");
    // As a flood of earned bans does.
    ask::<()>(port, &["XTRIM", "robotgate:v1:bans", "MAXLEN", "1"]);
    wait_for_ban_in_store(port, "192.0.2.1");

    ask::<()>(port, &["DEL", "robotgate:v1:bans"]);
    let (_setup, newcomer) = node(robots, port, PATIENT);
    let statuses = || ["192.0.2.1", "192.0.2.2"].map(|address| newcomer.from(address, FIREFOX, "/").status);
    eventually("a node that joins has both", || statuses() == [403; 2]);
    assert_eq!(ask::<usize>(port, &["XLEN", "robotgate:v1:bans"]), 2);
}

#[test]
fn a_node_that_stops_first_shares_its_bans_and_their_exceptions() {
    let (folder, port) = (Setup::new(""), free_port());
    let _store = redis(&folder, port, &[]);
    let mut nodes = fleet::<2>("", port, PATIENT);
    for (setup, gate) in &nodes {
        setup.write_site("other", "");
        eventually("it has both sites", || gate.on("other.org", FIREFOX, "/") == 200);
    }
    let [(setup, first), (_, second)] = &mut nodes;
    setup.command(&["bans", "add", "192.0.2.1"]).success();
    setup.command(&["bans", "remove", "192.0.2.1", "--site", "other"]).success();
    first.process.stop();
    let status =
        |host| get(second.proxy, FIREFOX, "/", &format!("Host: {host}\r\nX-Forwarded-For: 192.0.2.1\r\n")).status;
    eventually("it holds on one site", || ["example.org", "other.org"].map(status) == [403, 200]);
}

#[test]
fn a_store_that_asks_for_a_client_certificate_gets_one() {
    let (setup, authority, tls_port) = (Setup::new(DAILY), Authority::new(), free_port());
    setup.write("ca.pem", authority.pem());
    for (name, host) in [("redis", "127.0.0.1"), ("node", "node.internal")] {
        let (certificate, key) = authority.issue(host, 2100);
        setup.write(&format!("{name}.crt"), certificate);
        setup.write(&format!("{name}.key"), key);
    }
    let flags =
        format!("--tls-port {tls_port} --tls-cert-file redis.crt --tls-key-file redis.key --tls-ca-cert-file ca.pem");
    let _store = redis(&setup, free_port(), &flags.split(' ').collect::<Vec<_>>());
    let configure = |more: &str| {
        setup.write_main(
            "",
            &format!("[store]\nurl = 'rediss://127.0.0.1:{tls_port}'\nca = 'ca.pem'\n{PATIENT}\n{more}"),
        );
    };
    configure("");
    setup.start().process.wait_for_log("cannot use the store");
    for (more, said) in
        [("certificate = 'node.crt'", "set both"), ("certificate = 'node.crt'\nkey = 'redis.key'", "does not belong")]
    {
        configure(more);
        assert!(setup.command(&["check"]).stdout.contains(said), "{said}");
    }
    configure("certificate = 'node.crt'\nkey = 'node.key'");
    let gate = setup.start();
    gate.wait_for_metric("store_up", &[], 1.0);
    assert_eq!((gate.status(GPTBOT, "/"), gate.metric("store_charges_total", &[("result", "shared")])), (200, 1.0));
}

#[test]
fn the_acl_user_of_the_manual_may_do_all_that_a_node_needs_and_no_more() {
    let (folder, port) = (Setup::new(""), free_port());
    let _store = redis(&folder, port, &[]);
    let manual = std::fs::read_to_string(repository().join("docs/fleet.md")).unwrap();
    let rule: Vec<&str> = manual.lines().find(|line| line.starts_with("ACL SETUSER")).unwrap().split(' ').collect();
    ask::<()>(port, &rule);
    let [(first_setup, first), (_second_setup, second)] = [(); 2].map(|()| {
        let store = format!("[store]\nurl = 'redis://robotgate:PASSWORD@127.0.0.1:{port}/1'\n{PATIENT}");
        let setup = Setup::new(DAILY).main("", &store);
        let gate = setup.start();
        gate.wait_for_metric("store_up", &[], 1.0);
        (setup, gate)
    });
    assert_eq!(first.status(GPTBOT, "/"), 200);
    ask::<()>(port, &["FLUSHALL"]);
    // Each node gives back its debts before it sends the bans that come after.
    for address in ["192.0.2.1", "192.0.2.2"] {
        first_setup.command(&["bans", "add", address]).success();
        eventually("the ban arrives", || second.from(address, FIREFOX, "/").status == 403);
    }
    assert_eq!(second.status(GPTBOT, "/"), 429);

    // The client library names itself where it may, and does without where it may not.
    let denied: Vec<HashMap<String, redis::Value>> = ask(port, &["ACL", "LOG"]);
    assert!(denied.iter().all(|entry| format!("{:?}", entry["object"]).contains("client")), "{denied:?}");
    let used: String = ask(port, &["INFO", "commandstats"]);
    for command in rule.iter().filter_map(|word| word.strip_prefix('+')) {
        assert!(used.contains(&format!("cmdstat_{command}:")), "{command} is not needed");
    }
}

#[test]
fn the_keys_of_the_first_release_are_read_whole() {
    let (folder, port) = (Setup::new(""), free_port());
    let _store = redis(&folder, port, &[]);
    for line in released::read("store.jsonl").lines() {
        let mut words: Vec<String> = serde_json::from_str(line).unwrap();
        let is_budget = words[0] == "HSET";
        for word in &mut words {
            *word = match word.parse::<i128>() {
                Ok(microseconds) if is_budget => (microseconds + released::age().as_micros()).to_string(),
                _ => released::as_if_just_written(word),
            };
        }
        ask::<()>(port, &words.iter().map(String::as_str).collect::<Vec<_>>());
    }
    let secret = || ask::<String>(port, &["GET", "robotgate:v1:secret"]);
    let released_secret = secret();
    let [(_setup, gate)] = fleet(DAILY, port, PATIENT);
    let status = |(address, who)| gate.from(address, who, "/").status;
    let crawlers =
        [("20.171.207.1", GPTBOT), ("192.0.2.9", "MadeUpBot"), ("198.51.100.2", "OtherBot"), ("192.0.2.9", "CCBot")];
    assert_eq!(crawlers.map(status), [429, 429, 429, 200]);
    let people = ["192.0.2.1", "2001:db8::7", "192.0.2.2"].map(|address| (address, FIREFOX));
    eventually("two bans hold and one is lifted", || people.map(status) == [403, 403, 200]);
    assert_eq!(secret(), released_secret);
}

#[test]
fn a_page_behind_an_uncharged_path_is_charged_to_the_fleet() {
    let (folder, port) = (Setup::new(""), free_port());
    let _redis = redis(&folder, port, &[]);
    let [(setup, first), (_other, second)] = fleet::<2>("User-agent: *\nCrawl-delay: 600", port, PATIENT);
    setup.origin.serve("/blame/app.js", 200, "Content-Type: text/html\r\n", "<p>");
    setup.write_site("example", "uncharged = ['*.js$']\nhosts = ['example.org', 'new.org']");
    eventually("the change is in force", || first.on("new.org", FIREFOX, "/") == 200);
    assert_eq!([(); 3].map(|()| first.status(GPTBOT, "/blame/app.js")), [200, 200, 429]);
    assert_eq!(second.status(GPTBOT, "/"), 429);
}

#[test]
fn a_sites_own_rates_and_its_bans_of_networks_hold_across_nodes() {
    let (folder, port) = (Setup::new(""), free_port());
    let _redis = redis(&folder, port, &[]);
    let rates =
        ["[[rates]]\npaths = '/dear'\nrate = '2/1h'\nper = 'site'\n", "[[rates]]\nclasses = 'script'\nrate = '1/1h'\n"];
    let [(first_setup, first), (_setup, second)] = [[0, 1], [1, 0]].map(|order| {
        let store = format!("[store]\nurl = 'redis://127.0.0.1:{port}'\ntimeout = '20s'");
        let setup = Setup::new("").main("", &store).site(&order.map(|at| rates[at]).concat());
        let gate = setup.start();
        gate.wait_for_metric("store_up", &[], 1.0);
        (setup, gate)
    });
    assert_eq!(
        [first.status(GPTBOT, "/dear"), second.status("CCBot", "/dear"), first.status("NewBot", "/dear")],
        [200, 200, 429]
    );
    assert_eq!([&first, &second].map(|node| node.from("192.0.2.1", "curl/8", "/").status), [200, 429]);
    first_setup.command(&["bans", "add", "198.51.100.0/24"]).success();
    eventually("the ban has spread", || second.from("198.51.100.7", FIREFOX, "/").status == 403);
}

#[test]
fn a_pass_from_one_node_is_good_on_another() {
    let (folder, port) = (Setup::new(""), free_port());
    let _redis = redis(&folder, port, &[]);
    let nodes = fleet::<2>("User-agent: *\nDisallow: /private", port, "");
    for (setup, gate) in &nodes {
        setup.write_site("example", "browser_check.when = 'always'");
        gate.wait_for_status(FIREFOX, "/private", 403);
    }
    let pass = take_pass(nodes[0].1.proxy, "/private", "");
    assert_eq!(get(nodes[1].1.proxy, FIREFOX, "/private", &pass).status, 200);
}

#[test]
fn an_upgrade_that_would_lose_the_store_is_declined() {
    let (setup, port) = (Setup::new(""), free_port());
    let _redis = redis(&setup, port, &["--requirepass", "s3cret"]);
    setup.write("password", "s3cret\n");
    setup.write_main("", &format!("[store]\nurl = 'redis://127.0.0.1:{port}'\npassword_file = 'password'\n{PATIENT}"));
    let gate = setup.start();
    gate.wait_for_metric("store_up", &[], 1.0);
    setup.write("password", "");
    gate.process.signal(Signal::USR2);
    gate.process.wait_for_log("upgrade has failed");
    assert!(gate.process.log().contains("check the files under [store]"));
    assert_eq!(gate.metric("store_up", &[]), 1.0);
}

#[test]
fn each_nodes_page_has_the_fleets_bans_and_says_when_the_store_is_lost() {
    let (folder, port) = (Setup::new(""), free_port());
    let mut store = redis(&folder, port, &[]);
    let [(first_setup, first), (_second_setup, second)] = fleet("", port, PATIENT);
    first_setup.command(&["bans", "add", "192.0.2.1"]).success();
    eventually("the other node refuses it", || second.from("192.0.2.1", FIREFOX, "/").status == 403);
    let page = second.admin("/?q=192.0.2.1").text();
    assert!(page.contains("1 refusal found") && page.contains("robotgate bans remove 192.0.2.1"), "{page}");
    let page = first.admin("/?q=192.0.2.1").text();
    assert!(page.contains("0 refusals found") && page.contains("1 ban") && page.contains("each node"), "{page}");

    let says_it_is_lost = || first.admin("/").text().contains("the shared store cannot be reached");
    assert!(!says_it_is_lost());
    store.process.stop();
    eventually("the page says so", says_it_is_lost);
}
