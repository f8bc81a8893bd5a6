use super::*;
use crate::programs::{self, Server, blocks};

fn example() -> String {
    blocks("forward-auth.md", "Traefik", "yaml").remove(0)
}

fn for_any_host() -> String {
    example().replace("Host(`example.org`)", "PathPrefix(`/`)")
}

/// Takes the static configuration from the snippet's comments.
fn start(judge: &Judge, site: &str, more_flags: &[&str]) -> Option<Server> {
    let snippet = judge.setup.read("snippets/traefik.yml");
    judge.setup.write("traefik/robotgate.yml", &snippet);
    judge.setup.write("traefik/site.yml", judge.localize(site));
    let flags = snippet.split_whitespace().filter(|word| word.starts_with("--"));
    let traefik = programs::traefik(&judge.setup, &flags.chain(more_flags.iter().copied()).collect::<Vec<_>>())?;
    // No site has this host, so robotgate counts no request.
    let host = if site.contains("Host(") { "" } else { "Host: other.org\r\n" };
    eventually("Traefik has its routes", || get(traefik.address, FIREFOX, "/private/", host).status == 200);
    Some(traefik)
}

#[test]
fn relays_refusals() {
    let judge = Judge::new();
    let setup = &judge.setup;
    let gate = setup.start();
    let Some(Server { address, process: _traefik }) = start(&judge, &for_any_host(), &[]) else { return };
    sees_every_status(address, &gate);
    eventually("Traefik has logged it", || {
        let replayed = setup.command(&["replay", "--json", &setup.arg("traefik.log")]).json();
        replayed["refused"] == serde_json::json!({"403": 1, "429": 1, "503": 1})
    });
    applies_the_sites_own_settings(address, setup, &gate);

    // Traefik needs its health check to notice, as the snippet says.
    drop(gate);
    eventually("traffic passes", || get(address, GOOGLEBOT, "/private", "").status == 200);
    let _gate = setup.start();
    eventually("it judges again", || get(address, GOOGLEBOT, "/private", "").status == 403);
}

#[test]
fn the_manuals_example_refuses_a_crawler() {
    let judge = Judge::new();
    let _gate = judge.setup.start();
    let Some(traefik) = start(&judge, &example(), &[]) else { return };
    assert_eq!(statuses(traefik.address, "/private", ""), [200, 403]);
}

#[test]
fn odd_requests_stop_robots_and_not_people() {
    let judge = Judge::new();
    let _gate = judge.setup.start();
    let Some(traefik) = start(&judge, &for_any_host(), &[]) else { return };
    no_odd_request_gets_a_robot_through(traefik.address);
    people_notice_nothing(traefik.address, &judge.setup.origin);
    a_star_in_hosts_binds_any_name(traefik.address, &judge);
}

#[test]
fn the_path_is_judged_before_it_is_stripped() {
    let on_entry_point = ["--entryPoints.web.http.middlewares=robotgate@file"];
    for (middlewares, flags) in [("[robotgate@file, strip]", &[][..]), ("[strip]", &on_entry_point)] {
        let judge = Judge::new();
        let _gate = judge.setup.start();
        let strip = "  middlewares: {strip: {stripPrefix: {prefixes: [/private]}}}";
        let site = example().replace("[robotgate@file]", middlewares) + strip;
        let Some(traefik) = start(&judge, &site, flags) else { return };
        assert_eq!(statuses(traefik.address, "/private/a", ""), [200, 403]);
        assert_eq!(judge.setup.origin.last().path(), "/a");
    }
}

#[test]
fn a_router_on_every_entry_point_keeps_its_password_and_gets_no_question() {
    let judge = Judge::new();
    let gate = judge.setup.start();
    let staff = "    staff:
      rule: PathPrefix(`/`) && !PathPrefix(`/private/`)
      middlewares: [robotgate@file, password]
      service: example
  middlewares:
    password: {basicAuth: {users: ['staff:{SHA}5en6G6MezRroT3XKqkdPOmY/BfQ=']}}
  services:";
    let Some(traefik) = start(&judge, &for_any_host().replace("  services:", staff), &[]) else { return };
    assert_eq!(access(traefik.address, "/"), [401, 200, 401]);
    assert_eq!(statuses(traefik.address, "/private", PASSWORD), [200, 403]);
    drop(gate);
    eventually("traffic passes", || get(traefik.address, GOOGLEBOT, "/private", PASSWORD).status == 200);
    assert_eq!(access(traefik.address, "/"), [401, 200, 401]);
}

#[test]
fn the_origin_gets_robotgates_findings_and_not_the_clients() {
    let judge = Judge::new();
    let (gate, origin) = (judge.setup.start(), &judge.setup.origin);
    let Some(traefik) = start(&judge, &example(), &[]) else { return };
    no_forged_finding_reaches_the_origin(traefik.address, origin);
    get(traefik.address, GOOGLEBOT, "/forged", "Robotgate-Forwarded-For: 192.0.2.1\r\n");
    let headers = origin.last().headers;
    assert_eq!((headers.all("robotgate-class"), headers.get("robotgate-forwarded-for")), (vec!["search"], None));
    assert_eq!(judge.logged_address("/forged"), "127.0.0.1");
    drop(gate);
    eventually("traffic passes", || get(traefik.address, GOOGLEBOT, "/private", "").status == 200);
    no_forged_finding_reaches_the_origin(traefik.address, origin);
}

#[test]
fn the_client_behind_a_cdn_is_seen() {
    let judge = Judge::new();
    let trust = format!("--entryPoints.web.forwardedHeaders.trustedIPs={CDN}");
    let Some(traefik) = start(&judge, &example(), &[&trust]) else { return };
    believes_only_the_cdn(traefik.address, &judge);
}

#[test]
fn the_browser_check_works() {
    let judge = Judge::new();
    let gate = judge.setup.start();
    let Some(traefik) = start(&judge, &for_any_host(), &[]) else { return };
    carries_the_browser_check(traefik.address, &judge.setup, &gate);
}

#[test]
fn signatures_and_additions_work() {
    let (judge, lines) = (Judge::new(), blocks("policies.md", "With forward-auth", "yaml").remove(0));
    judge.setup.write("traefik/robots.yml", lines);
    let _gate = judge.setup.start();
    let Some(traefik) = start(&judge, &for_any_host(), &[]) else { return };
    verifies_signatures(traefik.address, &judge);
    serves_the_additions(traefik.address, &judge);
}

/// Traefik gets its flags from the Compose file, and the labels from a stand-in for Docker's API.
#[test]
fn the_compose_files_labels_and_variables_work() {
    let (judge, docker, own_port) = (Judge::new(), Origin::start(), free_port());
    let (setup, compose) = (&judge.setup, shipped("front-ends/traefik-compose.yaml", &[(8082, own_port)]));
    let items = || compose.lines().filter_map(|line| line.trim().strip_prefix("- "));
    let mut labels: serde_json::Value =
        items().filter(|item| item.starts_with("traefik.")).filter_map(|label| label.split_once('=')).collect();
    labels["traefik.http.services.example.loadbalancer.server.port"] = setup.origin.address.port().to_string().into();
    let container = serde_json::json!({
        "Id": "1", "Name": "/app", "State": {"Running": true, "Status": "running"}, "Config": {"Labels": labels}, "HostConfig": {},
        "NetworkSettings": {"Networks": {"default": {"IPAddress": "127.0.0.1"}}},
    });
    for (path, body) in
        [("/version", "{}"), ("/containers/json", r#"[{"Id": "1"}]"#), ("/containers/1/json", &container.to_string())]
    {
        for query in ["", "?all=1"] {
            docker.serve(&format!("/v1.44{path}{query}"), 200, "Content-Type: application/json\r\n", body);
        }
    }
    docker.serve("/_ping", 200, "Api-Version: 1.44\r\n", "OK");
    setup.write("traefik/robotgate.yml", shipped("front-ends/traefik.yml", &[(8082, own_port), (8081, judge.port)]));
    let endpoint = format!("--providers.docker.endpoint=tcp://{}", docker.address);
    let flags = items().filter(|item| item.starts_with("--") && !item.contains(".web.") && !item.contains(".file."));
    let flags: Vec<_> = flags.chain([&endpoint, "--providers.docker.watch=false"]).collect();

    let mut command = std::process::Command::new(BINARY);
    let variables = compose.lines().filter_map(|line| line.trim().split_once(": "));
    command.arg("run").envs(variables.filter(|(name, _)| name.starts_with("ROBOTGATE_")));
    command.args([
        "--listen",
        &format!("127.0.0.1:{}", judge.port),
        "--admin",
        "127.0.0.1:0",
        "--trusted-proxy",
        "127.0.0.1",
    ]);
    let _gate = setup.start_with(command.args(["--robots", &setup.arg("robots.txt")]).env_remove("ROBOTGATE_OBSERVE"));
    let Some(Server { address, process: _traefik }) = programs::traefik(setup, &flags) else { return };
    eventually("Traefik has its routes", || statuses(address, "/private", "") == [200, 403]);
    let ask = |who| Client::connect_from(STRANGER, address).get(who, "/", "X-Forwarded-For: 192.0.2.1\r\n");
    assert_eq!([GPTBOT, GPTBOT, "CCBot/2.0"].map(|who| ask(who).status), [200, 429, 503]);
    assert!(ask(GPTBOT).text().contains("Your address is 127.0.0.3."));
}
