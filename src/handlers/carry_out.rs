//! Turns the gate's action into HTTP, and logs and counts it: first for its decision, and then for its response.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use http::header::{CONTENT_SECURITY_POLICY, LOCATION};
use http::{HeaderValue, StatusCode};
use percent_encoding::{AsciiSet, CONTROLS, percent_encode};

use super::app::App;
use super::reply::{HTML, PROBLEM_JSON, Reply, TEXT};
use crate::browser_check::{BAD_LINK_PAGE, CheckAnswer, CheckLinks, SANDBOX_POLICY, StepAnswer};
use crate::client::Class;
use crate::config::Decisions;
use crate::gate::{Action, SiteDecision, Via};
use crate::logging::{Line, OpenLine, ResponseFacts, Throttle};
use crate::message::{RefusalFormat, Request};
use crate::policy::{Ban, Reason, Refusal, RefusalFacts};
use crate::runtime::now;
use crate::site::{Site, Snapshot};
use crate::stats::{CheckResult, Cost, Counted, Person, Rejection, SERVED_WITHIN};

const EMPTY_IMAGE: &str = "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"1\" height=\"1\"/>\n";

const NOT_IN_A_LOCATION: &AsciiSet = &CONTROLS.add(b' ');

/// What an action comes to, for the proxy and for forward-auth alike.
pub(super) enum Answer<'a> {
    Own(Reply),
    Pass(Box<SiteDecision<'a>>, Record),
    /// A front end may have sites that robotgate does not guard.
    NotOurs,
}

/// A refusal page over `max_page_bytes` gives way to the plain text.
pub(super) fn carry_out<'a>(
    app: &App,
    snapshot: &Snapshot,
    via: Via,
    request: &Request,
    action: Action<'a>,
    max_page_bytes: usize,
) -> Answer<'a> {
    let sent = |reply: &Reply| Sent {
        status: Some(reply.status),
        bytes: (via == Via::Proxy).then(|| if request.method == "HEAD" { 0 } else { reply.body.len() as u64 }),
        origin_time: None,
    };
    let unjudged = |reply| {
        log_unjudged(app, snapshot, request, sent(&reply));
        Answer::Own(reply)
    };
    let (reply, decided) = match action {
        Action::UnknownHost => {
            app.counts.reject(Rejection::NoSite);
            return if via == Via::Proxy { unjudged(Reply::unknown_host()) } else { Answer::NotOurs };
        }
        Action::BreakLoop(site) => return unjudged(report_loop(app, site)),
        Action::RedirectToHttps => return unjudged(Reply::redirect_to_https(request, app.https_port.load(Relaxed))),
        Action::AnswerAcmeChallenge(answer) => return unjudged(Reply::new(200, TEXT, answer)),
        Action::AnswerCheck(site, answer) => return unjudged(answer_check(site, answer, request, max_page_bytes)),
        Action::Forward(decided) => {
            let record = Record::start(app, snapshot, request, &decided);
            return Answer::Pass(decided, record);
        }
        Action::Refuse(decided, refusal) => (refusal_reply(&decided, refusal, request, max_page_bytes), decided),
        Action::CheckBrowser(decided, links) => {
            decided.site.stats.count_check(CheckResult::Given);
            let reason = decided.decision.verdict.refusal().map_or(Reason::BrowserCheck, |refusal| refusal.reason);
            (Reply::check_page(reason, check_page(decided.site, &links, max_page_bytes)), decided)
        }
        Action::ServeRobotsTxt(decided, bytes) => (Reply::robots_txt(bytes), decided),
        Action::ServeTrap(decided, link) => (Reply::trap(&link), decided),
    };
    Record::start(app, snapshot, request, &decided).finish(decided.site, sent(&reply));
    Answer::Own(reply)
}

fn refusal_reply(decided: &SiteDecision, refusal: Refusal, request: &Request, max_page_bytes: usize) -> Reply {
    let contact = decided.site.config.contact.as_ref().map(|contact| contact.0.as_str());
    let facts = RefusalFacts::new(&decided.decision, refusal, request.address, contact);
    let format = request.headers.map(RefusalFormat::preferred_by).unwrap_or_default();
    if format == RefusalFormat::Json {
        return Reply::refusal(refusal, PROBLEM_JSON, serde_json::to_string(&facts).unwrap_or_default() + "\n");
    }
    if format == RefusalFormat::Html && refusal.reason != Reason::BrowserCheck {
        let own = decided.site.refusal_page.as_ref().map(|page| facts.as_html(page));
        let for_a_person = || (decided.decision.identity.class == Class::Browser).then(|| facts.as_built_in_page());
        if let Some(page) = own.filter(|page| page.len() <= max_page_bytes).or_else(for_a_person) {
            return Reply::refusal(refusal, HTML, page);
        }
    }
    Reply::refusal(refusal, TEXT, facts.into_text())
}

fn report_loop(app: &App, site: &Site) -> Reply {
    static LOOPING: Throttle = Throttle::every(60);
    app.counts.reject(Rejection::Loop);
    if LOOPING.allows(now()) {
        tracing::error!(
            "site {}: its upstream sends requests back to robotgate, so they get 508; point `upstream` at the server that has the site's pages",
            site.name
        );
    }
    Reply::text(508, "The site's proxies send this request round in a loop.\n")
}

fn check_page(site: &Site, links: &CheckLinks, max_page_bytes: usize) -> String {
    let contact = site.config.contact.as_ref().map(|contact| contact.0.as_str());
    site.browser_check.page(links, contact, max_page_bytes)
}

fn answer_check(site: &Site, step: CheckAnswer, request: &Request, max_page_bytes: usize) -> Reply {
    let CheckAnswer { answer, cookies, passed } = step;
    passed.inspect(|result| site.stats.count_check(*result));
    if matches!(passed, Some(CheckResult::PassedByButton)) {
        site.crowd.note_press();
    }
    let page = |html| Reply::check_page(Reason::BrowserCheck, html);
    let reply = match answer {
        StepAnswer::Stylesheet => Reply::new(200, "text/css", "/**/\n"),
        StepAnswer::GoOn(to) => {
            // A form on a page that a ticket has opened may post to that URL, and must keep its body.
            let status = if passed.is_some() || matches!(request.method, "GET" | "HEAD") { 303 } else { 307 };
            Reply::text(status, "").with(LOCATION, location_on_this_site(&to))
        }
        StepAnswer::Button(links) => page(check_page(site, &links, max_page_bytes)),
        StepAnswer::Sandbox(links) => {
            page(links.as_built_in_page()).with(CONTENT_SECURITY_POLICY, HeaderValue::from_static(SANDBOX_POLICY))
        }
        StepAnswer::IsSaved(true) => Reply::new(200, "image/svg+xml", EMPTY_IMAGE),
        StepAnswer::IsSaved(false) => Reply::text(404, ""),
        StepAnswer::TooManyPasses(wait) => {
            let seconds = wait.ceil_seconds().max(1);
            let refusal = Refusal { reason: Reason::Rate, line: None, retry_after: Some(seconds) };
            Reply::refusal(
                refusal,
                TEXT,
                format!("Too many browsers at your address have just been checked. Reload this page in {seconds} s.\n"),
            )
        }
        StepAnswer::BadLink => page(BAD_LINK_PAGE.into()),
    };
    cookies.into_iter().fold(reply, Reply::with_cookie)
}

/// A browser takes `//host` and `/\host` for another site, and `/.//host` for a path on this one.
fn location_on_this_site(target: &[u8]) -> HeaderValue {
    let guard = if matches!(target, [b'/', b'/' | b'\\', ..]) { "/." } else { "" };
    HeaderValue::try_from(format!("{guard}{}", percent_encode(target, NOT_IN_A_LOCATION))).expect("it is escaped")
}

/// A request whose decision is recorded, and whose response is not yet.
pub struct Record {
    pub(super) counted: Counted,
    is_avoidable: bool,
    /// With its wait for a place.
    page_of: Option<(Person, Duration)>,
    line: Option<Box<OpenLine>>,
}

/// What a client got.
#[derive(Clone, Copy)]
pub struct Sent {
    /// `None` if it left before it got anything.
    pub status: Option<StatusCode>,
    /// Of the body. `None` where a front end sends it.
    pub bytes: Option<u64>,
    /// `None` if the origin was not asked.
    pub origin_time: Option<Duration>,
}

impl Record {
    fn start(app: &App, snapshot: &Snapshot, request: &Request, decided: &SiteDecision) -> Self {
        if let Some(ban) = &decided.new_ban {
            log_new_ban(ban);
        }
        let refusal = decided.decision.verdict.refusal();
        let is_logged = match snapshot.config.log.decisions {
            Decisions::All => true,
            Decisions::Refusals => refusal.is_some(),
            Decisions::Off => false,
        };
        let line = || app.decision_log.open_line(&Line::judged(&decided.site.name, request, &decided.decision));
        Self {
            counted: decided.count(request, snapshot.networks.as_deref()),
            // A browser that is checked mostly gets its page after all.
            is_avoidable: refusal.is_some_and(|refusal| refusal.reason != Reason::BrowserCheck),
            page_of: decided
                .guard_notes
                .page_of
                .map(|person| (person, decided.decision.queued.unwrap_or_default().into())),
            line: is_logged.then(line),
        }
    }

    pub(super) fn finish(self, site: &Site, sent: Sent) {
        if let Some(bytes) = sent.bytes {
            let cost = Cost { bytes, origin_time: sent.origin_time, is_avoidable: self.is_avoidable };
            site.stats.count_cost(&self.counted, cost);
        }
        if let Some((person, queued)) = self.page_of {
            let is_answered = sent.status.is_some_and(|status| !status.is_server_error());
            let is_in_time = sent.origin_time.is_some_and(|time| queued + time <= SERVED_WITHIN);
            site.stats.top.count_page(person, is_answered && is_in_time);
        }
        if let Some(mut line) = self.line {
            line.response = sent.into();
        }
    }
}

/// For a request that was answered before it came to a site's rules.
fn log_unjudged(app: &App, snapshot: &Snapshot, request: &Request, sent: Sent) {
    if snapshot.config.log.decisions == Decisions::All {
        let site = snapshot.route(request.host).map_or("", |site| &site.name);
        let line = Line::unjudged(site, request, &snapshot.registry.identify(request.user_agent));
        app.decision_log.open_line(&line).response = sent.into();
    }
}

impl From<Sent> for ResponseFacts {
    fn from(sent: Sent) -> Self {
        Self::new(sent.status, sent.bytes, sent.origin_time)
    }
}

fn log_new_ban(ban: &Ban) {
    tracing::info!(
        "site {}: {} {} banned until {:.0} ({}); its last request was for {} as {}",
        ban.site,
        ban.network,
        if ban.observed { "would be" } else { "is" },
        ban.until,
        ban.cause.as_str(),
        ban.path.as_deref().unwrap_or_default(),
        ban.user_agent.as_deref().unwrap_or_default()
    );
}
