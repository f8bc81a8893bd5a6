//! The annotation `auth-url`, in a real nginx with the directives that the controller writes for it.

use super::proxy_hops::ingress;
use super::*;
use crate::programs::blocks;

#[test]
fn auth_url_refuses_robots_and_locks_no_person_out() {
    let judge = Judge::asked_by("ingress-nginx");
    let (setup, annotations) = (&judge.setup, blocks("front-ends.md", "ingress-nginx", "yaml").remove(0));
    let annotation =
        |name: &str| annotations.split(&format!("/{name}: ")).nth(1).unwrap().lines().next().unwrap().trim_matches('"');
    let url = annotation("auth-url").replace("robotgate.default.svc.cluster.local", "127.0.0.1");
    let asking = format!(
        "location = /_external-auth {{ internal; proxy_pass_request_body off; proxy_set_header Content-Length '';
            proxy_set_header X-Forwarded-Proto ''; proxy_set_header Host robotgate.default.svc.cluster.local;
            proxy_set_header X-Original-URL $scheme://$http_host$request_uri; proxy_set_header X-Original-Method $request_method;
            proxy_set_header X-Sent-From nginx-ingress-controller; proxy_set_header X-Real-IP $remote_addr;
            proxy_set_header X-Forwarded-For $remote_addr; proxy_set_header X-Auth-Request-Redirect $request_uri;
            proxy_buffering off; proxy_buffer_size 4k; proxy_http_version 1.1; set $target {}; proxy_pass $target; }}",
        judge.localize(&url)
    );
    let copied = annotation("auth-response-headers").split(',').zip(0..).map(|(name, number)| {
        let variable = name.to_lowercase().replace('-', "_");
        format!("auth_request_set $copied{number} $upstream_http_{variable}; proxy_set_header {name} $copied{number};")
    });
    let more =
        format!("satisfy {}; auth_request /_external-auth; {}", annotation("satisfy"), copied.collect::<String>());
    let (gate, nginx) = (setup.start(), ingress(setup, setup.origin.address.port(), &more, &asking));
    let front = nginx.address;

    let forged = "X-Forwarded-Uri: /\r\nX-Forwarded-Host: other.org\r\nX-Forwarded-For: 192.0.2.1\r\nX-Original-URL: http://other.org/\r\n";
    let ask = |(who, path)| Client::connect_from(STRANGER, front).get(who, path, forged).status;
    assert_eq!(
        [(GPTBOT, "/"), (GOOGLEBOT, "/private/a"), (GPTBOT, "/"), ("CCBot/2.0", "/")].map(ask),
        [200, 403, 403, 403]
    );
    assert_eq!(judge.logged_address("/private/a"), STRANGER);
    for (target, host) in
        [("http://example.org/private", "other.org"), ("/private", "example.org:1?a"), ("/private", "EXAMPLE.org.")]
    {
        let request = format!("GET {target} HTTP/1.1\r\nHost: {host}\r\nUser-Agent: {GOOGLEBOT}\r\n\r\n");
        assert!(matches!(Client::connect(front).send(request).head().status, 400 | 403), "{host}");
    }
    assert_eq!(access(front, "/staff"), [403, 403, 200]);
    people_notice_nothing(front, &setup.origin);
    no_forged_finding_reaches_the_origin(front, &setup.origin);

    with_browser_check(setup, &gate);
    assert_eq!(get(front, FIREFOX, "/private", NAVIGATION).status, 200);
    assert!(setup.command(&["check"]).stdout.contains("can show no page"));
    setup.write("robots.txt", "User-agent: Googlebot\nRequest-rate: 1/1h");
    eventually("a search engine is told to come back", || get(front, GOOGLEBOT, "/", "").status == 500);
}
