//! Logs and counts a request, first for its decision and then for its response.

use std::time::Duration;

use http::StatusCode;

use super::app::App;
use crate::config::Decisions;
use crate::gate::SiteDecision;
use crate::logging::{Line, OpenLine, ResponseFacts};
use crate::message::Request;
use crate::policy::{Ban, Reason};
use crate::site::{Site, Snapshot};
use crate::stats::{Cost, Counted, Person, SERVED_WITHIN};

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
    pub(super) fn start(app: &App, snapshot: &Snapshot, request: &Request, decided: &SiteDecision) -> Self {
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
pub(super) fn log_unjudged(app: &App, snapshot: &Snapshot, request: &Request, sent: Sent) {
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
