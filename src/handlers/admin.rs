//! The admin address: metrics, health and the status page. It changes nothing.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use flate2::Compression;
use flate2::write::GzEncoder;
use http::header::{ALLOW, CONTENT_ENCODING, RETRY_AFTER};
use http::uri::Authority;
use http::{HeaderValue, Method};
use jiff::Timestamp;

use super::app::{App, RenderQueue};
use super::reply::Reply;
use super::status::{Format, status};
use crate::crowd::ClientLeft;
use crate::message::names::{ACCEPT_ENCODING, HOST};
use crate::message::{RequestHead, list_items, normal_host};
use crate::report::MetricsInput;

/// Nobody can register a name below these.
const PRIVATE_SUFFIXES: [&str; 5] = [".localhost", ".local", ".internal", ".lan", ".home.arpa"];

const FOREIGN_HOST: &str = "The status page is not shown under this host name. \
    Ask by IP address, or add the name to admin.hosts in robotgate.toml.\n";

pub(super) async fn handle(app: &Arc<App>, head: RequestHead<'_>, client_left: ClientLeft<'_>) -> Reply {
    if !matches!(*head.method, Method::GET | Method::HEAD) {
        return Reply::text(405, "The admin address is read-only.\n")
            .with(ALLOW, HeaderValue::from_static("GET, HEAD"));
    }
    let format = match head.path() {
        "/healthz" => return Reply::text(200, "ok\n"),
        "/readyz" => return readiness(app),
        "/metrics" => {
            let is_gzipped = accepts_gzip(head);
            return render(app, &app.scrapes, client_left, move |app| metrics(app, is_gzipped)).await;
        }
        "/" | "/status.json" if may_be_rebound(app, head) => return Reply::text(403, FOREIGN_HOST),
        "/" => Format::Page,
        "/status.json" => Format::Json,
        _ => return Reply::text(404, "Try /, /status.json, /metrics, /healthz or /readyz.\n"),
    };
    let query = head.query().to_owned();
    render(app, &app.status_views, client_left, move |app| status(app, &query, format)).await
}

/// A thousand sites take a while to render, and the worker has clients to serve.
async fn render(
    app: &Arc<App>,
    queue: &RenderQueue,
    client_left: ClientLeft<'_>,
    page: impl FnOnce(&App) -> Reply + Send + 'static,
) -> Reply {
    let busy = || {
        let reply = Reply::text(503, "Other requests for this page are waiting. Try again shortly.\n");
        reply.with(RETRY_AFTER, HeaderValue::from_static("5"))
    };
    let Ok(_place) = queue.places.try_acquire() else { return busy() };
    let _turn = tokio::select! {
        biased;
        turn = queue.turn.acquire() => turn,
        () = client_left => return busy(),
    };
    let app = Arc::clone(app);
    tokio::task::spawn_blocking(move || page(&app)).await.unwrap_or_else(|_| Reply::text(500, "The page failed.\n"))
}

fn accepts_gzip(head: RequestHead) -> bool {
    list_items(head.headers.get_all(ACCEPT_ENCODING)).any(|coding| coding == b"gzip")
}

/// DNS rebinding: a foreign web page points its own name at this address, and so may read the answer.
///
/// Its requests carry that name and our port. Those that come through a front end carry the front end's port.
fn may_be_rebound(app: &App, head: RequestHead) -> bool {
    let Some(authority) = head.headers.get(HOST).filter(|host| !host.is_empty()) else { return false };
    if Authority::try_from(authority).is_ok_and(|parsed| parsed.port_u16() != Some(app.admin_port.load(Relaxed))) {
        return false;
    }
    let Some(host) = normal_host(authority) else { return true };
    let is_listed = app.gate.current.load().config.admin.hosts.iter().any(|pattern| pattern.matches(&host));
    !is_listed && can_be_registered(&host)
}

fn can_be_registered(host: &str) -> bool {
    let is_address = host.starts_with('[') || host.parse::<std::net::Ipv4Addr>().is_ok();
    !is_address && host.contains('.') && !PRIVATE_SUFFIXES.iter().any(|suffix| host.ends_with(suffix))
}

fn readiness(app: &App) -> Reply {
    if app.is_stopping.load(Relaxed) {
        Reply::text(503, "stopping\n")
    } else if app.gate.current.load().loaded().next().is_none() {
        Reply::text(503, "no site is loaded\n")
    } else {
        Reply::text(200, "ready\n")
    }
}

fn metrics(app: &App, is_gzipped: bool) -> Reply {
    let gate = &app.gate;
    let sources = MetricsInput {
        snapshot: &gate.current.load_full(),
        budgets: &gate.budgets,
        bans: &gate.bans,
        redis: gate.redis.as_ref(),
        held_requests: gate.waiting_room.held(),
        reloads: &app.reloads,
        server: &app.counts,
        decision_log: &app.decision_log,
        acme: &gate.acme,
        listeners_are_ok: app.listener_problem.lock().is_none(),
        history_is_ok: app.history.is_ok(),
    };
    let reply = |body| Reply::new(200, "text/plain; version=0.0.4; charset=utf-8", body);
    // Writing to memory cannot fail.
    let mut body = Vec::new();
    if is_gzipped {
        _ = sources.write(Timestamp::now(), &mut GzEncoder::new(&mut body, Compression::fast()));
        return reply(body).with(CONTENT_ENCODING, HeaderValue::from_static("gzip"));
    }
    _ = sources.write(Timestamp::now(), &mut body);
    reply(body)
}
