//! Decides for a front end that does its own proxying. Its headers are read on this listener alone.

use http::header::{CONTENT_TYPE, LOCATION};
use http::{HeaderValue, StatusCode};
use jiff::SignedDuration;

use super::app::App;
use super::carry_out::{Answer, carry_out};
use super::reply::Reply;
use crate::config::ListenMode;
use crate::gate::{ClientLeft, Via};
use crate::logging::Throttle;
use crate::message::names::USER_AGENT;
use crate::message::{
    AuthRequest, FrontEnd, IdentityHeaders, KEPT_HOPS, LoopMark, Peer, Request, RequestHead, normal_host,
};
use crate::policy::Reason;
use crate::runtime::now;
use crate::site::{Site, Snapshot};
use crate::stats::Rejection;

/// With `auth_request`, nginx takes an answer whose header is over its buffer for a failure, and lets the request pass.
const MAX_NGINX_MESSAGE_BYTES: usize = 14 << 10;

/// Tells nginx's handler what to do. It takes an answer without this header for a failure.
const VERDICT: &str = "robotgate-verdict";

/// A site with an upstream may be the proxy's, and only quiet, so it gets this long for its first request.
const TIME_FOR_A_FIRST_REQUEST: SignedDuration = SignedDuration::from_mins(1);

enum Verdict {
    /// With the request's digest, if the front end is to mark it as judged.
    Pass(IdentityHeaders, Option<u64>),
    /// No site has this host, or the question does not say what is asked for.
    NotJudged,
    /// It has passed this process on its way to the front end. The reply has the findings of that time.
    JudgedBefore(Reply),
    /// What the client gets in place of the page.
    Reply(Reply),
}

pub(super) async fn handle(app: &App, head: RequestHead<'_>, peer: &Peer, client_left: ClientLeft<'_>) -> Reply {
    let front_end = match head.path() {
        "/healthz" => return Reply::text(200, "ok\n"),
        "/.robotgate/robots.txt" => return served_robots_txt(app, head).await,
        "/traefik/address" => {
            let hops = AuthRequest { head, front_end: FrontEnd::Traefik }.hops();
            return pass().with(KEPT_HOPS, HeaderValue::try_from(hops).unwrap_or(HeaderValue::from_static("")));
        }
        "/traefik" => FrontEnd::Traefik,
        "/nginx/lua" => FrontEnd::NginxLua,
        "/nginx" => FrontEnd::NginxAuthRequest,
        _ => FrontEnd::Other,
    };
    let asked = AuthRequest { head, front_end };
    match decide(app, &asked, peer, client_left).await {
        verdict if front_end == FrontEnd::NginxLua => for_nginx_lua(verdict, &app.gate.loop_mark),
        Verdict::Pass(mut identity, _) => {
            // All three are always there, so that a front end that copies them overwrites a client's own.
            identity.crawler.get_or_insert_with(|| "-".into());
            pass_with(identity.headers())
        }
        Verdict::NotJudged => pass(),
        Verdict::JudgedBefore(reply) => reply,
        Verdict::Reply(reply) if front_end == FrontEnd::NginxAuthRequest => for_auth_request(reply),
        Verdict::Reply(reply) if reply.status.is_redirection() => with_whole_location(reply, &asked),
        // Any 2xx would let the request through, so a trap's page goes out as a refusal.
        Verdict::Reply(reply) if reply.status.is_success() => Reply { status: StatusCode::FORBIDDEN, ..reply },
        Verdict::Reply(reply) => reply,
    }
}

async fn decide(app: &App, asked: &AuthRequest<'_>, peer: &Peer, client_left: ClientLeft<'_>) -> Verdict {
    static NO_URI: Throttle = Throttle::every(60);
    if !asked.has_uri() {
        if NO_URI.allows(now()) {
            tracing::error!(
                "a forward-auth request has no X-Forwarded-Uri, so it passes unjudged; make the front end send that header"
            );
        }
        return Verdict::NotJudged;
    }
    if asked.has_forged_headers() {
        app.counts.reject(Rejection::Malformed);
        return Verdict::Reply(Reply::text(400, "A client may not send a header whose name starts with Robotgate.\n"));
    }
    let snapshot = app.gate.current.load_full();
    let is_named = |host: &str| snapshot.site_name(host) != snapshot.site_name("");
    let Some(url) = asked.url(is_named) else { return Verdict::Reply(app.reject_malformed()) };
    let (mark, headers) = (&app.gate.loop_mark, asked.head.headers);
    let digest_for = |host: &str| mark.digest(asked.method(), host, &url.target, headers);
    let digest = (asked.front_end == FrontEnd::NginxLua).then(|| digest_for(&url.host));
    if let Some(digest) = digest {
        let proven = |digest| mark.proven_findings(digest, headers, now().wall);
        // The proxy knows only the name that was sent, for which nginx's own may stand in here.
        if let Some(findings) = proven(digest).or_else(|| proven(digest_for(&normal_host(url.authority)?))) {
            return Verdict::JudgedBefore(pass_with(findings.into_iter()));
        }
    }
    let client = asked.client(peer.address, snapshot.config.client_address_header.0.as_str(), &snapshot.trusted);
    let request = Request {
        scheme: asked.scheme(),
        is_behind_a_proxy: true,
        ..Request::with_headers(now(), asked.method(), &url, asked.head.headers, client)
    };
    let mut max_page_bytes = usize::MAX;
    if asked.front_end == FrontEnd::NginxAuthRequest {
        max_page_bytes = MAX_NGINX_MESSAGE_BYTES;
        warn_of_auth_request(&snapshot, &request);
    }

    let snapshot = app.gate.snapshot_for(snapshot, Via::FrontEnd, &request).await;
    let action = app.gate.decide_live(&snapshot, Via::FrontEnd, &request, client_left).await;

    match carry_out(app, &snapshot, Via::FrontEnd, &request, action, max_page_bytes) {
        Answer::Own(reply) => Verdict::Reply(reply),
        Answer::NotOurs => Verdict::NotJudged,
        Answer::Pass(decided, _) => Verdict::Pass(decided.decision.identity_headers(), digest),
    }
}

/// The harm is the same for a host that no site has, so then every site shows the warning.
fn warn_of_auth_request(snapshot: &Snapshot, request: &Request) {
    let warn = |site: &Site| site.stats.proxy_warnings.note_auth_request(request.time.wall);
    match snapshot.route(request.host) {
        Some(site) => warn(site),
        None => snapshot.loaded().for_each(|site| warn(site)),
    }
}

/// For the status page. A front end that does not ask lets everything pass, and nothing else would show it.
pub(super) fn unasked_problem(snapshot: &Snapshot, site: &str, uptime: SignedDuration) -> Option<String> {
    let site = snapshot.loaded().find(|loaded| *loaded.name == *site)?;
    let awaits_questions = Via::of(snapshot, Some(site)) == Via::FrontEnd
        || snapshot.config.listens_as(ListenMode::ForwardAuth) && uptime > TIME_FOR_A_FIRST_REQUEST;
    (awaits_questions && !site.stats.proxy_warnings.has_had_a_request()).then(|| {
        "no front end has asked about this site since robotgate started, so its requests are not judged; \
         for nginx, install libnginx-mod-http-lua, copy /usr/share/robotgate/front-ends/nginx-http.conf to \
         /etc/nginx/conf.d/robotgate.conf, and reload nginx"
            .into()
    })
}

/// For a front end that proxies `/robots.txt` here, so that crawlers can read the additions.
async fn served_robots_txt(app: &App, head: RequestHead<'_>) -> Reply {
    if head.headers.get(USER_AGENT).is_some_and(|agent| agent.starts_with(b"robotgate/")) {
        return Reply::text(
            508,
            "robotgate would take its own answer for the site's file. Name that file with `robots`.\n",
        );
    }
    let Some(url) = head.url() else { return Reply::unknown_host() };
    let request = Request { host: &url.host, ..Request::new(now(), b"", b"/robots.txt", None) };
    let snapshot = app.gate.snapshot_for(app.gate.current.load_full(), Via::FrontEnd, &request).await;
    let Some(site) = snapshot.route(request.host) else { return Reply::unknown_host() };
    match site.policy.rules.as_ref().filter(|_| !site.policy.is_unpublished) {
        Some(rules) => Reply::robots_txt(&rules.bytes),
        // A 404 would tell crawlers that everything is allowed.
        None => Reply::text(503, "The site's robots.txt has not been read, or serve_robots is false.\n"),
    }
}

/// Traefik would resolve a path against robotgate's own address.
fn with_whole_location(reply: Reply, asked: &AuthRequest) -> Reply {
    let Some((origin, path)) = asked.public_origin().zip(reply.header(&LOCATION)) else { return reply };
    let location = HeaderValue::try_from([origin.as_bytes(), path.as_bytes()].concat()).expect("both parts are valid");
    reply.with(LOCATION, location)
}

fn pass() -> Reply {
    Reply::text(200, "")
}

fn pass_with<'a>(headers: impl Iterator<Item = (&'static str, &'a str)>) -> Reply {
    let headers = headers.filter_map(|(name, value)| Some((name, value.try_into().ok()?)));
    headers.fold(pass(), |reply, (name, value)| reply.with(name, value))
}

fn for_nginx_lua(verdict: Verdict, loop_mark: &LoopMark) -> Reply {
    let (name, reply) = match verdict {
        Verdict::Pass(identity, digest) => {
            let mark = digest.map(|digest| loop_mark.with_proof(digest, identity.headers().collect(), now().wall));
            let findings = identity.headers().chain(mark.as_deref().map(|mark| ("cdn-loop", mark)));
            ("pass", pass_with(findings))
        }
        Verdict::NotJudged => ("not-judged", pass()),
        Verdict::JudgedBefore(reply) => ("judged-before", reply),
        Verdict::Reply(reply) => ("reply", reply),
    };
    reply.with(VERDICT, HeaderValue::from_static(name))
}

/// `auth_request` takes only the status from an answer, so the real one goes in headers.
fn for_auth_request(mut reply: Reply) -> Reply {
    let is_a_check = reply.status.is_redirection() || reply.has_reason(Reason::BrowserCheck);
    if is_a_check {
        reply = reply.with("Robotgate-Check", HeaderValue::from_static("1"));
    }
    let status = std::mem::replace(&mut reply.status, StatusCode::FORBIDDEN);
    let body = std::mem::take(&mut reply.body);
    let message = body[..body.len().min(MAX_NGINX_MESSAGE_BYTES)].trim_ascii();
    let one_line: Vec<u8> = message.iter().map(|byte| if byte.is_ascii_control() { b' ' } else { *byte }).collect();
    let message = HeaderValue::try_from(one_line).unwrap_or(HeaderValue::from_static(""));
    let kind = reply.remove(&CONTENT_TYPE).unwrap_or(HeaderValue::from_static(""));
    reply
        .with("Robotgate-Status", status.as_u16().into())
        .with("Robotgate-Message", message)
        .with("Robotgate-Type", kind)
}
