//! Turns the gate's action into HTTP, and records it.

use std::sync::atomic::Ordering::Relaxed;

use http::HeaderValue;
use http::header::{CONTENT_SECURITY_POLICY, LOCATION};
use percent_encoding::{AsciiSet, CONTROLS, percent_encode};

use super::app::App;
use super::record::{Record, Sent, log_unjudged};
use super::reply::{HTML, PROBLEM_JSON, Reply, TEXT};
use crate::browser_check::{BAD_LINK_PAGE, CheckAnswer, CheckLinks, SANDBOX_POLICY, StepAnswer};
use crate::client::Class;
use crate::gate::{Action, SiteDecision, Via};
use crate::logging::Throttle;
use crate::message::{RefusalFormat, Request};
use crate::policy::{Reason, Refusal, RefusalFacts};
use crate::runtime::now;
use crate::site::{Site, Snapshot};
use crate::stats::{CheckResult, Rejection};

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
