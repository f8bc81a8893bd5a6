//! `robot_concurrency` and `rate_wait`, with requests that really wait.

use std::io::Write;
use std::net::Shutdown;

use crate::support::*;

const ONE_PLACE: &str = "[origin]\nrobot_concurrency = 1\nrobot_wait = '25s'";

/// Sends a request, and leaves its response unread.
fn send(gate: &Robotgate, user_agent: &str, path: &str) -> Client {
    let mut client = Client::connect(gate.proxy);
    client.send(format!("GET {path} HTTP/1.1\r\nHost: example.org\r\nUser-Agent: {user_agent}\r\n\r\n"));
    client
}

#[track_caller]
fn wait_for_robots(gate: &Robotgate, state: &str, requests: u8) {
    gate.wait_for_metric("robot_requests", &[("state", state)], requests.into());
}

/// Takes the one place until the origin is released.
fn occupy(setup: &Setup, gate: &Robotgate) -> Client {
    let client = send(gate, "FirstBot", "/hold");
    eventually("the origin has the request", || setup.origin.times_asked("/hold") == 1);
    client
}

#[test]
fn robots_queue_and_take_turns_while_people_pass() {
    let setup =
        Setup::new("User-agent: Wget\nDisallow: /no").site(&format!("spare_search_engines = true\n{ONE_PLACE}"));
    let gate = setup.start();
    let mut clients = vec![occupy(&setup, &gate)];
    let arrivals = [(GPTBOT, "/gpt1"), (GPTBOT, "/gpt2"), ("Wget/1.21", "/wget"), (GOOGLEBOT, "/google")];
    for ((user_agent, path), queued) in arrivals.into_iter().zip(1..) {
        clients.push(send(&gate, user_agent, path));
        wait_for_robots(&gate, "queued", queued);
    }
    assert_eq!([FIREFOX, "curl/8"].map(|who| gate.status(who, "/person")), [200; 2]);
    assert_eq!(gate.status(GPTBOT, "/robots.txt"), 200);

    setup.origin.release();
    assert!(clients.iter_mut().all(|client| client.response().status == 200));
    let seen: Vec<String> = setup.origin.seen().iter().map(|seen| seen.path().into()).collect();
    assert_eq!(seen, ["/hold", "/person", "/person", "/google", "/gpt1", "/wget", "/gpt2"]);
    wait_for_robots(&gate, "active", 0);
    assert_eq!(gate.metric("queued_requests_total", &[]), 4.0);
}

#[test]
fn a_robot_that_finds_no_place_in_time_is_shed_and_keeps_its_budget() {
    let site = "exempt.headers = 'Authorization'\n[origin]\nrobot_concurrency = 1\nrobot_wait = '50ms'";
    let setup = Setup::new("User-agent: *\nCrawl-delay: 3600").site(site);
    let gate = setup.start();
    let mut first = occupy(&setup, &gate);
    let shed = gate.get(GPTBOT, "/");
    assert_eq!((shed.status, shed.header("robotgate-reason"), shed.retry_after()), (503, Some("busy"), 1));
    assert_eq!(get(gate.proxy, "OwnBot/1", "/", "Authorization: token\r\n").status, 200);

    setup.origin.release();
    first.response();
    wait_for_robots(&gate, "active", 0);
    assert_eq!([gate.status(GPTBOT, "/"), gate.status(GPTBOT, "/")], [200, 429]);
    assert_eq!(gate.metric("requests_total", &[("outcome", "busy")]), 1.0);
    let status: serde_json::Value = serde_json::from_slice(&gate.admin("/status.json").body).unwrap();
    assert_eq!([&status["sites"][0]["waiting"]["queued"], &status["sites"][0]["waiting"]["shed"]], [1, 1]);
    assert!(gate.admin("/").text().contains("<b>1</b>503 shed"));
}

#[test]
fn a_client_that_leaves_gives_up_its_position_but_not_the_origins_work() {
    let setup = Setup::new("").site(ONE_PLACE);
    let gate = setup.start();
    let first = occupy(&setup, &gate);
    let queued = send(&gate, GPTBOT, "/left");
    wait_for_robots(&gate, "queued", 1);
    drop((first, queued));
    wait_for_robots(&gate, "queued", 0);

    let mut next = send(&gate, GPTBOT, "/next");
    wait_for_robots(&gate, "queued", 1);
    setup.origin.release();
    assert_eq!((next.response().status, setup.origin.times_asked("/left")), (200, 0));
}

#[test]
fn over_http2_a_cancelled_request_leaves_the_queue_but_keeps_its_place() {
    let (setup, authority) =
        (Setup::new("").main("", "[[listen]]\naddress = '127.0.0.1:0'\ntls = true"), Authority::new());
    setup.write_site("example", &format!("{ONE_PLACE}\n{}", authority.install(&setup, "example", 2100)));
    let gate = setup.start();
    let mut connection = authority.http2(gate.listeners[1]);
    let working = connection.start(GPTBOT, "/hold");
    eventually("the origin has the request", || setup.origin.times_asked("/hold") == 1);
    let queued = connection.start(GPTBOT, "/left");
    wait_for_robots(&gate, "queued", 1);
    drop((working, queued));
    wait_for_robots(&gate, "queued", 0);

    let mut next = send(&gate, GPTBOT, "/next");
    wait_for_robots(&gate, "queued", 1);
    setup.origin.release();
    assert_eq!((next.response().status, setup.origin.times_asked("/left")), (200, 0));
}

#[test]
fn slow_robots_cannot_keep_the_places_or_pile_up_at_the_origin() {
    let setup = Setup::new("").site(ONE_PLACE);
    let gate = setup.start();
    let mut reader = send(&gate, "SlowBot", "/bytes/64000000");
    wait_for_robots(&gate, "slow", 1);
    let mut sender = Client::connect(gate.proxy);
    sender.send("POST / HTTP/1.1\r\nHost: example.org\r\nUser-Agent: SenderBot\r\nContent-Length: 9\r\n\r\na");
    wait_for_robots(&gate, "active", 1);

    assert_eq!(gate.status(GPTBOT, "/"), 200);
    assert_eq!(sender.response().status, 408);
    assert_eq!(gate.metric("slow_robots_cut_off_total", &[]), 1.0);
    assert_eq!(reader.response().body.len(), 64_000_000);
    wait_for_robots(&gate, "slow", 0);
}

#[test]
fn a_response_that_the_origin_is_still_making_keeps_its_place_but_a_stream_does_not() {
    let setup = Setup::new("").site(ONE_PLACE);
    let gate = setup.start();
    let mut events = send(&gate, "EventBot", "/events");
    events.head();
    let mut half = send(&gate, "HalfBot", "/half");
    half.head();
    let mut next = send(&gate, GPTBOT, "/");
    wait_for_robots(&gate, "queued", 1);
    setup.origin.release();
    assert_eq!(next.response().status, 200);
}

#[test]
fn a_reload_counts_the_requests_under_way_and_frees_the_queue_when_the_limit_goes() {
    let setup = Setup::new("").site(ONE_PLACE);
    let gate = setup.start();
    let _first = occupy(&setup, &gate);
    setup.write_site("example", &format!("{ONE_PLACE}\nrobot_classes = ['script']"));
    gate.wait_for_metric("reloads_total", &[("result", "success")], 2.0);
    let mut script = send(&gate, "curl/8", "/");
    wait_for_robots(&gate, "queued", 1);
    assert_eq!(gate.status(GPTBOT, "/"), 200);
    setup.write_site("example", "");
    assert_eq!(script.response().status, 200);
}

#[test]
fn observe_mode_counts_and_lets_nothing_wait() {
    let setup = Setup::new("User-agent: CCBot\nCrawl-delay: 100")
        .site(&format!("mode = 'observe'\nrate_wait = '2m'\n{ONE_PLACE}"));
    let gate = setup.start();
    assert_eq!([gate.status("CCBot", "/"), gate.status("CCBot", "/")], [200; 2]);
    wait_for_robots(&gate, "active", 0);
    let shed = || gate.metric("requests_total", &[("outcome", "busy"), ("applied", "false")]);
    let (before, _first) = (shed(), occupy(&setup, &gate));
    assert_eq!(gate.status(GPTBOT, "/"), 200);
    assert_eq!([shed() - before, gate.metric("held_requests_total", &[])], [1.0; 2]);
}

#[test]
fn an_early_request_is_held_and_then_passes() {
    let setup =
        Setup::new("User-agent: *\nCrawl-delay: 0.5").main("", "[log]\ndecisions = 'all'").site("rate_wait = '10s'");
    let gate = setup.start();
    let mut clients = [(); 3].map(|()| send(&gate, GPTBOT, "/"));
    assert_eq!(clients.each_mut().map(|client| client.response().status), [200; 3]);
    assert!(gate.metric("held_requests_total", &[]) >= 1.0);
    eventually("the log shows a hold", || {
        gate.process.log().lines().any(|line| line.contains("held_ms") && !line.contains("\"held_ms\":0,"))
    });
}

#[test]
fn waiting_robots_leave_half_of_the_connections_and_a_half_close_gets_an_answer() {
    let site = format!("rate_wait = '2m'\n{ONE_PLACE}");
    let setup = Setup::new("User-agent: CCBot\nCrawl-delay: 25").main("", "[limits]\nconnections = 8").site(&site);
    let gate = setup.start();
    assert_eq!(gate.status("CCBot", "/"), 200);
    let _first = occupy(&setup, &gate);
    let _queued = [(); 2].map(|()| send(&gate, GPTBOT, "/"));
    let _held = send(&gate, "CCBot", "/");
    let mut socket = Client::socket(gate.proxy);
    socket.write_all(b"GET / HTTP/1.1\r\nHost: example.org\r\nUser-Agent: CCBot\r\n\r\n").unwrap();
    wait_for_robots(&gate, "queued", 2);
    gate.wait_for_metric("held_requests_waiting", &[], 2.0);

    for (user_agent, status) in [(GPTBOT, 503), ("CCBot", 429)] {
        let mut further = send(&gate, user_agent, "/");
        assert_eq!((further.response().status, further.rest()), (status, String::new()), "it is answered and closed");
    }
    assert_eq!(gate.status(FIREFOX, "/"), 200);

    socket.shutdown(Shutdown::Write).unwrap();
    assert_eq!(Client::over(socket).response().status, 429);
    gate.wait_for_metric("held_requests_waiting", &[], 1.0);
}

#[test]
fn a_stop_answers_every_request_that_waits() {
    let setup = Setup::new("User-agent: CCBot\nCrawl-delay: 100").site(&format!("rate_wait = '2m'\n{ONE_PLACE}"));
    let gate = setup.start();
    gate.get("CCBot", "/");
    let _first = occupy(&setup, &gate);
    let mut waiting = [GPTBOT, "CCBot"].map(|user_agent| send(&gate, user_agent, "/"));
    wait_for_robots(&gate, "queued", 1);
    gate.wait_for_metric("held_requests_waiting", &[], 1.0);
    gate.process.signal(rustix::process::Signal::TERM);
    assert_eq!(waiting.each_mut().map(|client| client.response().status), [503, 429]);
}

#[test]
fn a_robots_waiting_upload_does_not_block_a_persons_on_the_same_http2_connection() {
    let (setup, authority) =
        (Setup::new("").main("", "[[listen]]\naddress = '127.0.0.1:0'\ntls = true"), Authority::new());
    setup.write_site("example", &format!("{ONE_PLACE}\n{}", authority.install(&setup, "example", 2100)));
    let gate = setup.start();
    let _first = occupy(&setup, &gate);
    let (connection, body): (_, &str) = (authority.http2(gate.listeners[1]), "x".repeat(200_000).leak());
    let upload = |user_agent| connection.request("POST", "/", &[("user-agent", user_agent)], &[body]).unwrap().status;
    std::thread::scope(|scope| {
        let robot = scope.spawn(|| upload(GPTBOT));
        wait_for_robots(&gate, "queued", 1);
        assert_eq!(upload(FIREFOX), 200);
        assert_eq!(gate.metric("robot_requests", &[("state", "queued")]), 1.0);
        setup.origin.release();
        assert_eq!(robot.join().unwrap(), 200);
    });
}
