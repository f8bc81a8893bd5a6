//! Turns the gate's action into HTTP, and records it.

use std::sync::atomic::Ordering::Relaxed;

use super::app::App;
use super::check_replies::{answer_check, check_page};
use super::record::{Record, Sent, log_unjudged};
use super::reply::{HTML, PROBLEM_JSON, Reply, TEXT};
use crate::gate::{Action, SiteDecision, Via};
use crate::logging::Throttle;
use crate::message::{RefusalFormat, Request};
use crate::policy::{Reason, Refusal, RefusalFacts};
use crate::runtime::now;
use crate::site::{Site, Snapshot};
use crate::stats::{CheckResult, Rejection};

/// What an action comes to, for the proxy and for forward-auth alike.
#[expect(clippy::large_enum_variant, reason = "a box would cost every request that passes an allocation")]
pub(super) enum Answer<'a> {
    Own(Reply),
    Pass(SiteDecision<'a>, Record),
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
            (check_page(decided.site, &links, max_page_bytes), decided)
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
    if format == RefusalFormat::Html
        && refusal.reason != Reason::BrowserCheck
        && let Some(page) = decided.site.refusal_page.as_ref().map(|page| facts.as_html(page))
        && page.len() <= max_page_bytes
    {
        return Reply::refusal(refusal, HTML, page);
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
