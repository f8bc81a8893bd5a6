//! Load and faults against the release binary, bounded and on loopback. Each test prints what held.

#[path = "../support/mod.rs"]
mod support;

use std::io::Write;
use std::process::Command;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use rustix::process::Signal;
use support::*;

const RULES: &str =
    "User-agent: CCBot\nRequest-rate: 1/1d\n\nUser-agent: *\nDisallow: /private\nRequest-rate: 1000000/1s\n";
const QUIET: &str = "[log]\ndecisions = 'off'";

/// No loop of load runs longer than this.
const LONGEST: Duration = Duration::from_secs(600);

/// Runs `fault` under mixed load, in which a passing request may get any of `passes`. Gives the number of requests.
fn under_load(gate: &Robotgate, passes: &[u16], fault: impl FnOnce()) -> u64 {
    struct Stop<'a>(&'a AtomicBool);
    impl Drop for Stop<'_> {
        fn drop(&mut self) {
            self.0.store(true, Relaxed);
        }
    }
    let (stopped, requests, start) = (AtomicBool::new(false), AtomicU64::new(0), Instant::now());
    gate.get("CCBot", "/");
    std::thread::scope(|scope| {
        for (who, path, expected) in [
            (FIREFOX, "/private", passes),
            (GPTBOT, "/page", passes),
            (GPTBOT, "/private", &[403]),
            ("CCBot", "/", &[429]),
        ] {
            let (stopped, requests) = (&stopped, &requests);
            scope.spawn(move || {
                let mut client = Client::connect(gate.proxy);
                while !stopped.load(Relaxed) && start.elapsed() < LONGEST {
                    let response = client.get(who, path, "");
                    assert!(expected.contains(&response.status), "{who} at {path} got {}", response.status);
                    if requests.fetch_add(1, Relaxed) % 200 == 0 || response.header("connection") == Some("close") {
                        client = Client::connect(gate.proxy);
                    }
                    std::thread::sleep(Duration::from_micros(200));
                }
            });
        }
        let _stop = Stop(&stopped);
        fault();
    });
    requests.into_inner()
}

/// Memory in MiB and descriptors, once connections and pools have gone.
fn at_rest(gate: &Robotgate) -> (u64, usize) {
    gate.wait_for_metric("connections", &[], 0.0);
    std::thread::sleep(Duration::from_secs(2));
    (gate.process.memory("VmRSS") >> 10, gate.process.descriptors())
}

fn start_under(setup: &Setup, wrapper: &[&str]) -> Robotgate {
    setup.start_with(Command::new(wrapper[0]).args(&wrapper[1..]).args([
        BINARY,
        "run",
        "--config",
        &setup.arg("robotgate.toml"),
    ]))
}

#[test]
fn a_thousand_reloads() {
    let setup = Setup::new(RULES).main("", QUIET);
    let gate = setup.start();
    let mut slowest = Duration::ZERO;
    let mut reload = |rounds: std::ops::Range<u32>| {
        for round in rounds {
            let (text, start) =
                (format!("{}{RULES}Disallow: /{round}/\n", "# moved\n".repeat(round as usize % 7)), Instant::now());
            if round % 2 == 0 {
                // In two writes, the first of which ends in `Disallow: /`.
                let (mut file, (half, rest)) = (
                    std::fs::File::create(setup.path("robots.txt")).unwrap(),
                    text.split_at(text.find("private").unwrap()),
                );
                [half, rest].into_iter().for_each(|part| file.write_all(part.as_bytes()).unwrap());
            } else {
                setup.write("draft", text);
                std::fs::rename(setup.path("draft"), setup.path("robots.txt")).unwrap();
            }
            if round % 10 == 0 {
                setup.write_site("example", if round % 20 == 0 { "broken =" } else { "" });
                gate.process.signal(Signal::HUP);
            }
            gate.wait_for_status(GPTBOT, &format!("/{round}/"), 403);
            slowest = slowest.max(start.elapsed());
        }
    };
    let mut requests = under_load(&gate, &[200], || reload(0..100));
    let before = at_rest(&gate);
    requests += under_load(&gate, &[200], || reload(100..1000));
    let after = at_rest(&gate);
    assert!(after.0 <= before.0 + 4 && after.1 <= before.1, "{before:?} grew to {after:?}");
    say(&format!(
        "held: 1,000 reloads (slowest {slowest:.0?}) failed or misjudged none of {requests} requests; MiB and descriptors {before:?} to {after:?}"
    ));
}

#[test]
fn a_million_invented_names_and_addresses() {
    let setup = Setup::new("User-agent: *\nRequest-rate: 1/1d\nDisallow: /no").site("[bans]\nstrikes = 1");
    let door = free_port();
    setup.write_main("", &format!("[[listen]]\naddress = '127.0.0.1:{door}'\nmode = 'forward-auth'\n{QUIET}"));
    let gate = setup.start();
    assert_eq!(gate.status(GPTBOT, "/"), 200);
    let mut client = Client::connect(gate.listeners[1]);
    let mut flood = |batches: std::ops::Range<u32>| {
        for batch in batches {
            let request = |number: u32| {
                let (address, path) = (
                    std::net::Ipv4Addr::from_bits(0x1100_0000 + number),
                    if number.is_multiple_of(10) { "/no" } else { "/" },
                );
                format!(
                    "GET / HTTP/1.1\r\nHost: example.org\r\nUser-Agent: N{number}Bot\r\nX-Forwarded-For: {address}\r\nX-Forwarded-Uri: {path}\r\n\r\n"
                )
            };
            client.send((batch * 20..batch * 20 + 20).map(request).collect::<String>());
            (0..20).for_each(|place| assert_eq!(client.response().status, if place % 10 == 0 { 403 } else { 200 }));
        }
        gate.process.memory("VmRSS") >> 10
    };
    let (midway, end, peak) = (flood(0..30_000), flood(30_000..50_000), gate.process.memory("VmHWM") >> 10);
    assert!(peak < 150, "{peak} MiB");
    assert_eq!((gate.status(GPTBOT, "/"), gate.status(FIREFOX, "/")), (429, 200));
    let (budgets, bans) =
        (gate.metric("table_entries", &[("table", "budgets")]), gate.metric("table_entries", &[("table", "bans")]));
    say(&format!(
        "held: a million invented clients; {midway} MiB at 600,000, {end} at the end, {peak} at most; {budgets} budgets, {bans} bans; GPTBot's budget intact"
    ));
}

#[test]
fn the_origin_is_killed_and_comes_back() {
    let setup = Setup::new(RULES).main("", QUIET);
    let gate = setup.start();
    let (before, mut origin) = (at_rest(&gate), setup.origin.clone());
    let requests = under_load(&gate, &[200, 502], || {
        for _ in 0..20 {
            origin.stop();
            assert_eq!(gate.status(FIREFOX, "/"), 502);
            origin = Origin::on(origin.address.port(), None);
            assert_eq!(gate.status(FIREFOX, "/"), 200);
            std::thread::sleep(Duration::from_millis(100));
        }
    });
    assert_eq!(at_rest(&gate).1, before.1);
    say(&format!(
        "held: the origin died 20 times in {requests} requests; 502 while it was gone, 200 at once after, no descriptor left"
    ));
}

#[test]
fn the_logs_disk_is_full() {
    let setup = Setup::new(RULES).main("", "[log]\nfile = 'decisions'");
    std::os::unix::fs::symlink("/dev/full", setup.path("decisions")).unwrap();
    let gate = setup.start();
    let requests = under_load(&gate, &[200], || {
        eventually("lines are dropped", || gate.metric("decision_log_dropped_total", &[]) > 5000.0);
        std::fs::remove_file(setup.path("decisions")).unwrap();
        eventually("the log resumes", || setup.read("decisions").contains("GPTBot"));
    });
    assert_eq!(gate.process.log().matches("No space left").count(), 1);
    say(&format!("held: a full disk failed none of {requests} requests, was said once, and the log resumed"));
}

#[test]
fn the_state_directory_is_read_only_and_its_files_damaged() {
    let setup = Setup::new(RULES).main("", QUIET).site("[bans]\nstrikes = 1");
    ["state/bans.json", "state/robots/example.copy"].into_iter().for_each(|name| setup.write(name, [0xff; 4096]));
    // A mount, since root writes through any mode.
    let script = format!("mount -o bind,ro {0} {0} && exec \"$@\"", setup.arg("state"));
    let gate = start_under(&setup, &["unshare", "--map-root-user", "--mount", "sh", "-c", &script, "sh"]);
    let requests = under_load(&gate, &[200], || {
        gate.from("192.0.2.1", GPTBOT, "/private");
        setup.write("robots.txt", format!("{RULES}Disallow: /new"));
        gate.wait_for_status(GPTBOT, "/new", 403);
        ["a restart will start without this copy", "new bans will not survive a restart"]
            .into_iter()
            .for_each(|text| gate.process.wait_for_log(text));
    });
    assert_eq!(gate.from("192.0.2.1", FIREFOX, "/").status, 403);
    say(&format!(
        "held: with damaged, read-only state it started, reloaded, banned, said so, and failed none of {requests} requests"
    ));
}

#[test]
fn descriptors_run_out_and_are_freed() {
    let setup = Setup::new(RULES).main("", QUIET);
    let gate = setup.start();
    let before = at_rest(&gate);
    let limit = |soft: usize| {
        run(Command::new("prlimit").args([format!("--pid={}", gate.process.id()), format!("--nofile={soft}:")]), b"")
            .success()
    };
    let mut early = Client::connect(gate.proxy);
    early.get(GPTBOT, "/private", "");
    limit(before.1 + 20);
    let mut flood: Vec<Client> = (0..200).map(|_| Client::connect(gate.proxy)).collect();
    gate.process.wait_for_log("cannot accept connections");
    setup.write("robots.txt", format!("{RULES}Disallow: /new"));
    gate.process.wait_for_log("keeps its last good rules");
    assert_eq!(early.get(GPTBOT, "/private", "").status, 403);
    let mut queued = flood.pop().unwrap();
    drop((flood, early));
    assert_eq!(queued.get(GPTBOT, "/private", "").status, 403);
    gate.wait_for_status(GPTBOT, "/new", 403);
    drop(queued);
    assert_eq!((gate.status(FIREFOX, "/"), at_rest(&gate).1), (200, before.1));
    say(
        "held: out of descriptors it kept its rules and open connections; once freed it served the queue and caught up with the file",
    );
}

#[test]
fn it_is_killed_at_any_moment() {
    let setup = Setup::new(RULES).main("", QUIET).site("[bans]\nstrikes = 1");
    let mut random = fastrand::Rng::with_seed(9);
    for round in 0..30 {
        let gate = setup.start();
        assert!(!gate.process.log().contains("cannot be used"));
        assert_eq!(
            [gate.status(GPTBOT, "/private"), gate.from("2001:db8::1", FIREFOX, "/").status],
            [403, if round == 0 { 200 } else { 403 }]
        );
        gate.from("2001:db8::1", GPTBOT, "/private");
        eventually("the first ban is saved", || setup.read("state/bans.json").contains("2001:db8::/64"));
        let (mut client, end) =
            (Client::connect(gate.proxy), Instant::now() + Duration::from_millis(random.u64(950..1100)));
        setup.write("robots.txt", format!("{RULES}# {round}"));
        for number in (1..1000).take_while(|_| Instant::now() < end) {
            client.get(GPTBOT, "/private", &format!("X-Forwarded-For: 2001:db8:{round}:{number}::1\r\n"));
            std::thread::sleep(Duration::from_millis(1));
        }
    }
    say("held: 30 kills around the moment of saving left no damaged file, and each restart kept its rules and bans");
}

#[test]
fn the_wall_clock_is_stepped() {
    let setup = Setup::new(RULES).main("", QUIET);
    setup.write("offset", "+0");
    let library = run(Command::new("faketime").args(["-m", "now", "sh", "-c", "echo $LD_PRELOAD"]), b"").success();
    let (preload, file) =
        (format!("LD_PRELOAD={}", library.trim()), format!("FAKETIME_TIMESTAMP_FILE={}", setup.arg("offset")));
    let gate = start_under(
        &setup,
        &["env", &preload, &file, "FAKETIME_CACHE_DURATION=1", "FAKETIME_DONT_FAKE_MONOTONIC=1", "NO_FAKE_STAT=1"],
    );
    let requests = under_load(&gate, &[200], || {
        for days in [400, -400, 0] {
            setup.write("offset", format!("{days:+}d"));
            let clock = || {
                serde_json::from_slice::<serde_json::Value>(&gate.admin("/status.json").body).unwrap()["to"]
                    .as_str()
                    .unwrap()
                    .parse::<jiff::Timestamp>()
                    .unwrap()
            };
            eventually("the clock has stepped", || {
                (clock().as_second() - jiff::Timestamp::now().as_second() - days * 86_400).abs() < 60
            });
            setup.write("robots.txt", format!("{RULES}Disallow: /{days}/"));
            gate.wait_for_status(GPTBOT, &format!("/{days}/"), 403);
        }
    });
    say(&format!("held: steps of 400 days each way misjudged none of {requests} requests, and reloads went on"));
}

#[test]
fn files_at_their_limits_under_a_cap_on_memory_and_time() {
    const LIMIT: usize = 16 << 20;
    let setup = Setup::new("");
    let numbered = |line: fn(usize) -> String| (0..).map(line).flat_map(String::into_bytes);
    let shapes: [(&str, Box<dyn Iterator<Item = u8>>); 8] = [
        ("plain rules", Box::new(numbered(|number| format!("Disallow: /{number}\n")))),
        ("starred rules", Box::new(numbered(|number| format!("Disallow: /*{number}*x\n")))),
        ("starred hashes", Box::new(numbered(|_| format!("Disallow: /*{:x}\n", fastrand::u128(..1 << 96))))),
        ("names", Box::new(numbered(|number| format!("User-agent: N{number}\n")))),
        (
            "groups",
            Box::new(numbered(|number| {
                format!("User-agent: *\nUser-agent: N{number}\nDisallow: /{number}\nCrawl-delay: 1\n")
            })),
        ),
        ("one rule of stars", Box::new(b"Disallow: /".iter().chain(b"*a".iter().cycle()).copied())),
        ("line ends", Box::new(std::iter::repeat(b'\n'))),
        ("junk", Box::new(std::iter::repeat_with(|| fastrand::u8(..)))),
    ];
    let check = |option: &str, name: &str| {
        let limits = ["--data=2147483648", "--cpu=30", BINARY, "check", option, &setup.arg(name)];
        run(Command::new("prlimit").args(limits), b"")
    };
    for (shape, bytes) in shapes {
        setup.write("robots.txt", b"User-agent: *\n".iter().copied().chain(bytes).take(LIMIT).collect::<Vec<u8>>());
        let start = Instant::now();
        let outcome = check("--robots", "robots.txt");
        assert_eq!(outcome.code, Some(0), "16 MiB of {shape} failed, or passed the cap on memory or time");
        assert!(outcome.stdout.contains("ok: "), "16 MiB of {shape} was not reported as ok");
        let took = start.elapsed();
        setup.write_site("example", "robots_add = ['ai-training']");
        let peak = setup.start().process.memory("VmHWM") >> 10;
        assert!(peak < 160, "16 MiB of {shape} took {peak} MiB");
        std::fs::remove_dir_all(setup.path("state")).unwrap();
        say(&format!("held: 16 MiB of {shape} checks in {took:.1?}, and runs with a preset in {peak} MiB"));
    }
    for (option, name, size) in [
        ("--robots", "robots.txt", LIMIT as u64 + 1),
        ("--robots", "robots.txt", 1 << 40),
        ("--config", "sites.d/example.toml", 1 << 40),
    ] {
        std::fs::File::create(setup.path(name)).unwrap().set_len(size).unwrap();
        assert!(
            check(option, if option == "--config" { "robotgate.toml" } else { name }).stdout.contains("over the limit")
        );
    }
    assert!(robotgate(&["check", "--robots", "/dev/zero"], b"").stdout.contains("over the limit"));
    say("held: one byte more, a terabyte and an endless file are each refused with the limit");
}
