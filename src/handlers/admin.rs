//! The admin address: metrics, health, and the status page with its JSON. It changes nothing.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use flate2::Compression;
use flate2::write::GzEncoder;
use http::header::{ALLOW, CONTENT_ENCODING, CONTENT_SECURITY_POLICY, RETRY_AFTER};
use http::uri::Authority;
use http::{HeaderValue, Method};
use jiff::{SignedDuration, Timestamp};

use super::app::{App, RenderQueue};
use super::reply::{HTML, Reply};
use crate::config::{FrontEnd, ListenMode, Span};
use crate::crowd::ClientLeft;
use crate::gate::Via;
use crate::history::Search;
use crate::message::names::{ACCEPT_ENCODING, HOST};
use crate::message::{RequestHead, list_items, normal_host};
use crate::report::{MetricsInput, Report, ReportInput, View, error_page, status_page};
use crate::site::{Site, Snapshot};
use crate::text::printable;

/// Nobody can register a name below these.
const PRIVATE_SUFFIXES: [&str; 5] = [".localhost", ".local", ".internal", ".lan", ".home.arpa"];

const FOREIGN_HOST: &str = "The status page is not shown under this host name. \
    Ask by IP address, or add the name to admin.hosts in robotgate.toml.\n";

const STORE_IS_DOWN: &str =
    "the shared store cannot be reached, so this node keeps budgets and bans by itself; the journal has the cause";

/// With more sites than this, the first page lists them and each has a page of its own.
const SITES_ON_ONE_PAGE: usize = 3;

const MAX_PARAMETER_BYTES: usize = 4096;

/// A site with an upstream may be the proxy's, and only quiet, so it gets this long for its first request.
const TIME_FOR_A_FIRST_REQUEST: SignedDuration = SignedDuration::from_mins(1);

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
        visitors: &gate.visitors,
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

#[derive(Clone, Copy, PartialEq)]
enum Format {
    Page,
    Json,
}

fn status(app: &App, query: &str, format: Format) -> Reply {
    let snapshot = app.gate.current.load_full();
    let parameter = |name: &str| {
        let value = url::form_urlencoded::parse(query.as_bytes()).find(|(key, _)| key == name)?.1;
        let value = value.replace(['\r', '\n'], " ");
        Some(printable(value.trim().as_bytes(), MAX_PARAMETER_BYTES).into_owned()).filter(|value| !value.is_empty())
    };
    let view = View {
        site: parameter("site"),
        period: parameter("period"),
        query: parameter("q"),
        started: app.started,
        is_in_a_fleet: app.gate.redis.is_some(),
        keep_addresses: snapshot.config.history.keep_addresses.0,
    };
    let is_unknown = |name: &&String| !snapshot.sites.iter().any(|site| *site.name == **name);
    if let Some(name) = view.site.as_ref().filter(is_unknown) {
        return failure(
            format,
            404,
            &format!("There is no site {name}. A site has the name of its file, without .toml."),
        );
    }
    let Ok(period) = view.period().parse() else {
        return failure(format, 400, "The period must be a length of time up to 30d, such as 90m, 24h or 7d.");
    };
    match (report(app, &snapshot, &view, period, format), format) {
        (Ok(report), Format::Page) => page(200, status_page(&report, &view)),
        (Ok(report), Format::Json) => {
            Reply::new(200, "application/json", serde_json::to_vec(&report).unwrap_or_default())
        }
        (Err(error), _) => failure(format, 500, &format!("The history cannot be read: {error}")),
    }
}

fn report(app: &App, snapshot: &Snapshot, view: &View, period: Span, format: Format) -> anyhow::Result<Report> {
    app.save_history();
    let (history, now) = (&app.history, Timestamp::now());
    let (window, site) = (history.window(now, period.0)?, view.site.as_deref());
    let search = view.query.as_deref().and_then(Search::new);
    let found = search.as_ref().map(|search| history.find_refusals(site, search)).transpose()?;
    let bans = app.gate.bans.active(now);
    let found_bans: Vec<_> =
        bans.iter().filter(|ban| search.as_ref().is_some_and(|search| search.finds_ban(ban))).collect();

    let mut failure = None;
    let traffic = |each: &Site| {
        let found_here = found.as_ref().map(|found| found.of_site(&each.name));
        let is_detailed = match &found_here {
            _ if format == Format::Json => true,
            Some(refusals) => !refusals.is_empty() || found_bans.iter().any(|ban| ban.applies_to(&each.name)),
            None => site.is_some() || snapshot.sites.len() <= SITES_ON_ONE_PAGE,
        };
        let read = history.activity(&window, &each.name, is_detailed);
        let (mut activity, chart) = read.map_err(|error| failure = Some(error)).unwrap_or_default();
        activity.refusals = found_here.unwrap_or(activity.refusals);
        (activity, is_detailed.then_some(chart))
    };
    let input = ReportInput { snapshot, bans: &bans, from: window.from, to: now, site, search: search.as_ref() };
    let mut report = Report::new(&input, traffic);
    report.problems.extend(history.problems().into_iter().chain(app.listener_problem.lock().clone()));
    report.problems.extend(app.counts.recent_unreadable_question(now).map(|question| question.message()));
    let lacks_store = app.gate.redis.as_ref().is_some_and(|store| !store.is_up());
    report.problems.extend(lacks_store.then(|| STORE_IS_DOWN.into()));
    report.sites.iter_mut().for_each(|site| site.problems.extend(app.gate.acme.failure(&site.name)));
    let uptime = now.duration_since(app.started);
    report.sites.iter_mut().for_each(|site| site.problems.extend(unasked_problem(snapshot, &site.name, uptime)));
    (report.found, report.found_elsewhere) = found.map(|found| (found.count, found.elsewhere)).unzip();
    failure.map_or(Ok(report), Err)
}

/// A front end that does not ask lets everything pass, and nothing else would show it.
fn unasked_problem(snapshot: &Snapshot, site: &str, uptime: SignedDuration) -> Option<String> {
    let site = snapshot.loaded().find(|loaded| *loaded.name == *site)?;
    let awaits_questions = Via::of(snapshot, Some(site)) == Via::FrontEnd
        || snapshot.config.listens_as(ListenMode::ForwardAuth) && uptime > TIME_FOR_A_FIRST_REQUEST;
    let remedy = match snapshot.config.listen.iter().find_map(|listen| listen.front_end) {
        None | Some(FrontEnd::Nginx) => {
            "for nginx, install libnginx-mod-http-lua, copy /usr/share/robotgate/front-ends/nginx-http.conf to \
             /etc/nginx/conf.d/robotgate.conf, and reload nginx"
        }
        Some(_) => {
            "give the front end its file from /usr/share/robotgate/front-ends, and list the site's names in `hosts`"
        }
    };
    (awaits_questions && !site.stats.proxy_warnings.has_had_a_request()).then(|| {
        format!(
            "no front end has asked about this site since robotgate started, so its requests are not judged; {remedy}"
        )
    })
}

fn page(status: u16, html: String) -> Reply {
    let policy = "default-src 'none'; style-src 'unsafe-inline'; img-src data:; form-action 'self'";
    Reply::new(status, HTML, html).with(CONTENT_SECURITY_POLICY, HeaderValue::from_static(policy))
}

fn failure(format: Format, status: u16, message: &str) -> Reply {
    match format {
        Format::Page => page(status, error_page(message)),
        Format::Json => Reply::new(status, "application/json", serde_json::json!({ "error": message }).to_string()),
    }
}
