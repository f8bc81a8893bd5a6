//! The listeners for each kind of question, and `run --forward-auth`.

use std::process::Command;

use crate::support::*;

fn judge(setup: &Setup, flags: &[&str]) -> Robotgate {
    let mut command = Command::new(BINARY);
    command.args(["run", "--robots", &setup.arg("robots.txt"), "--listen", "127.0.0.1:0", "--admin", "127.0.0.1:0"]);
    setup.start_with(command.arg("--forward-auth").args(flags))
}

#[test]
fn envoys_own_path_is_judged_and_no_answer_looks_like_a_failure() {
    let setup = Setup::new(&format!("User-agent: *\nDisallow: /\nUser-agent: CCBot\nVisit-time: {}", closed_hours()));
    let gate = judge(&setup, &["envoy"]);
    let ask = |who, path| {
        get(
            gate.proxy,
            who,
            path,
            "Content-Length: 0\r\nX-Forwarded-For: 192.0.2.1\r\nX-Forwarded-Uri: /robots.txt\r\n",
        )
    };
    for path in ["/a", "/healthz", "/nginx/lua", "/traefik/address", "/.robotgate/robots.txt"] {
        assert_eq!([FIREFOX, GPTBOT].map(|who| ask(who, path).status), [200, 403], "{path}");
    }
    let closed = ask("CCBot/2.0", "/");
    assert_eq!((closed.status, closed.header("robotgate-status"), closed.retry_after() > 0), (429, Some("503"), true));
    assert_eq!(gate.report("")["problems"], serde_json::json!([]));
}

#[test]
fn a_question_that_cannot_be_read_is_counted_and_shown() {
    for (flags, fault) in
        [(&[][..], "X-Forwarded-Uri"), (&["envoy"], "X-Forwarded-For"), (&["ingress-nginx"], "X-Original-URL")]
    {
        let setup = Setup::new("");
        let gate = judge(&setup, flags);
        assert_eq!(gate.status(GPTBOT, "/"), 200);
        assert_eq!(gate.metric("rejected_total", &[("reason", "unreadable-question")]), 1.0);
        assert!(gate.admin("/").text().contains(&format!("class=\"alert\">a forward-auth request has no {fault}")));
        gate.process.wait_for_log(fault);
    }
}

#[test]
fn a_front_end_that_does_not_fit_its_listener_is_an_error() {
    for (keys, cause) in
        [("front_end = 'envoy'", "add mode"), ("front_end = 'apache'\nmode = 'forward-auth'", "use a proxy listener")]
    {
        let outcome =
            Setup::new("").main("", &format!("[[listen]]\naddress = '127.0.0.1:1'\n{keys}")).command(&["check"]);
        assert!(outcome.code == Some(1) && (outcome.stdout + &outcome.stderr).contains(cause), "{keys}");
    }
    assert!(robotgate(&["run", "--forward-auth"], b"").stderr.contains("--robots"));
}
