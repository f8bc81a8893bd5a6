//! The status page and its JSON.

use anyhow::Result;
use http::HeaderValue;
use http::header::CONTENT_SECURITY_POLICY;
use jiff::{SignedDuration, Timestamp};

use super::app::App;
use super::reply::{HTML, Reply};
use crate::config::{ListenMode, Span};
use crate::gate::Via;
use crate::history::Search;
use crate::report::{Report, ReportInput, View, error_page, status_page};
use crate::site::{Site, Snapshot};
use crate::text::printable;

/// With more sites than this, the first page lists them and each has a page of its own.
const SITES_ON_ONE_PAGE: usize = 3;

const MAX_PARAMETER_BYTES: usize = 400;

/// A site with an upstream may be the proxy's, and only quiet, so it gets this long for its first request.
const TIME_FOR_A_FIRST_REQUEST: SignedDuration = SignedDuration::from_mins(1);

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Format {
    Page,
    Json,
}

pub(super) fn status(app: &App, query: &str, format: Format) -> Reply {
    let snapshot = app.gate.current.load_full();
    let parameter = |name: &str| {
        let value = url::form_urlencoded::parse(query.as_bytes()).find(|(key, _)| key == name)?.1;
        Some(printable(value.trim().as_bytes(), MAX_PARAMETER_BYTES).into_owned()).filter(|value| !value.is_empty())
    };
    let view = View {
        site: parameter("site"),
        period: parameter("period"),
        query: parameter("q"),
        started: app.started,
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

fn report(app: &App, snapshot: &Snapshot, view: &View, period: Span, format: Format) -> Result<Report> {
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
    report.sites.iter_mut().for_each(|site| site.problems.extend(app.gate.acme.failure(&site.name)));
    let uptime = now.duration_since(app.started);
    report.sites.iter_mut().for_each(|site| site.problems.extend(unasked_problem(snapshot, &site.name, uptime)));
    report.found = found.map(|found| found.count);
    failure.map_or(Ok(report), Err)
}

/// A front end that does not ask lets everything pass, and nothing else would show it.
fn unasked_problem(snapshot: &Snapshot, site: &str, uptime: SignedDuration) -> Option<String> {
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
